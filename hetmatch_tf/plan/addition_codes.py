"""The codes that explain why a query is added, watched or omitted."""

from enum import StrEnum, auto


class AdditionReason(StrEnum):
    """The `reason_code` of an addition, or of the negative at its source."""

    CONVERTED_QUERY = auto()
    CLICKED_QUERY = auto()  # The account does not record conversions.
    MODEL_SUGGESTION = auto()
    MOVED_QUERY = auto()  # The negative.


class WatchReason(StrEnum):
    """Why a promising query is on the watch list and not added."""

    TOO_FEW_CONVERSIONS = auto()
    EXPECTED_OVER_TARGET = auto()  # It met the target, but the conversion model does not expect that to last.
    NO_AD_GROUP = auto()
    NO_MAPPED_AD_GROUP = auto()  # `--ad_group_map` names only ad groups that cannot take it.


class Omission(StrEnum):
    """Why a query that has clicks is neither added nor watched."""

    ALREADY_IN_ACCOUNT = auto()
    VARIANT_OF_KEYWORD = auto()
    CONTACT_DETAILS = auto()
    UNUSABLE_TEXT = auto()  # Shoppers did not type it, or the platform would refuse it.
    INELIGIBLE = auto()  # A negative or the eligibility policy refuses it.
    NO_CONVERSIONS = auto()
    UNPROFITABLE = auto()
    TOO_FEW_CLICKS = auto()
    LOW_CLICK_THROUGH_RATE = auto()
    NO_KNOWN_STEM = auto()
    INACTIVE_AD = auto()
    BELOW_MINIMUM_BID = auto()
    NOT_SELECTED = auto()  # Another ad gets the keyword, or it exceeds `max_add` or the budget.
