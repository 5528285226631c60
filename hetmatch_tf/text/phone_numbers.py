"""Distinguishes phone numbers from part numbers and sizes, when the country is unknown."""

import functools
import re
from typing import NamedTuple

import phonenumbers

# The regions whose numbers are recognized without a country code. Almost any digits are a valid number
# somewhere, so each additional region rejects more part numbers.
NATIONAL_REGIONS = (
    *("AR", "BR", "CA", "CL", "CO", "MX", "PE", "US"),
    *("AT", "BE", "CH", "CZ", "DE", "DK", "ES", "FI", "FR", "GB", "GR", "HU", "IE", "IT", "NL", "NO"),
    *("PL", "PT", "RO", "RU", "SE", "TR", "UA"),
    *("AE", "EG", "IL", "KE", "MA", "NG", "SA", "ZA"),
    *("AU", "BD", "CN", "HK", "ID", "IN", "JP", "KR", "MY", "NZ", "PH", "PK", "SG", "TH", "TW", "VN"),
)

# Layouts that count as phone numbers even if no numbering plan assigns the digits, as after a typing error.
_PHONE_LAYOUT = re.compile(
    r"(\+ ?|\(?00)[1-9]([ ()./-]{0,3}\d){7,14}"  # international
    r"|(1[ .-]?)?\(?\d{3}[ )./_-]{1,3}\d{3}[ ./_-]{0,3}\d{4}"  # North America
    r"|1?[2-9]\d{2}[2-9]\d{6}"  # North America, without separators
    r"|\(?0[1-9]\d{0,3}\)?[ ./-]?\d{3,4}[ .-]?\d{3,4}"  # with a trunk zero
    r"|0[1-9]([ .-]\d{2}){4}"  # France
    r"|1[3-9]\d[ -]?\d{4}[ -]?\d{4}"  # China, mobile
)
_NON_PHONE_LAYOUT = re.compile(
    r"[1-9]\d*[./_-]\d+"  # 90915-10003
    r"|.*\b\d{1,2}/\d{1,2}\b.*"  # 57 1/2 37 1/2
    r"|(\d+\.\d{1,2}( |$))+"  # 19.75 21.50
    r"|(19|20)\d\d(\D[0-3]\d){2}|([0-3]\d\D){2}(19|20)\d\d"  # 2024-01-15
    r"|(19|20)\d\d (19|20)\d\d"  # 2019 2020
)
_DIGIT_GROUP = re.compile(r"\d+")
_ROUND_SUFFIXES = ("00", "50")
_MIN_SIZE_LIST_LENGTH = 4
# A shorter number needs separators, because part numbers of 8 and 9 digits are common.
_MIN_UNSEPARATED_LENGTH = 10
_MIN_LENGTH_WITH_COUNTRY_CODE = 11


class _NumberingPlan(NamedTuple):
    """A region's patterns, which select the few regions for which the slower matcher must run."""

    region: str
    mobile: re.Pattern[str]
    mobile_or_fixed_line: re.Pattern[str]
    mobile_with_country_code: re.Pattern[str]


def is_phone_number(number: str) -> bool:
    """Tests whether the whole of `number` is a phone number.

    Args:
        number: At least 8 ASCII digits with their separators, and any leading "+" or "(".

    Returns:
        True if `number` has a common phone layout, or is valid in one of the `NATIONAL_REGIONS` and is
        grouped as in that region.
    """
    groups = _DIGIT_GROUP.findall(number)
    if number == " ".join(groups) and _is_size_list(groups):
        return False
    if _PHONE_LAYOUT.fullmatch(number):
        return True
    if _NON_PHONE_LAYOUT.fullmatch(number) or _is_size_list(groups):
        return False
    # Only a prefix, such as the 6 of "33 6 12 34 56 78", is a group of one digit.
    if any(len(group) == 1 for group in groups[2:]):
        return False
    if len(groups) == 1 and len(groups[0]) < _MIN_UNSEPARATED_LENGTH:
        return False
    return any(_matches_plan(groups, plan) for plan in _load_numbering_plans())


def _is_size_list(groups: list[str]) -> bool:
    """Tests for round numbers ("600 600 1200") and ascending two-digit sizes ("30 32 34 36")."""
    if len(groups) > 1 and all(group.endswith(_ROUND_SUFFIXES) for group in groups):
        return True
    has_only_sizes = all(len(group) == 2 and not group.startswith("0") for group in groups)
    return has_only_sizes and len(groups) >= _MIN_SIZE_LIST_LENGTH and groups == sorted(groups)


def _matches_plan(groups: list[str], plan: _NumberingPlan) -> bool:
    """Tests whether the digit `groups` are a number of `plan.region`."""
    digits = "".join(groups)
    if len(digits) >= _MIN_LENGTH_WITH_COUNTRY_CODE and plan.mobile_with_country_code.fullmatch(digits):
        return _has_regional_grouping("+" + " ".join(groups), plan.region)
    if len(digits) < _MIN_UNSEPARATED_LENGTH and not digits.startswith("0"):
        # The fixed-line ranges of all regions together cover nearly every short number.
        return bool(plan.mobile.fullmatch(digits)) and _has_regional_grouping(" ".join(groups), plan.region)
    if not plan.mobile_or_fixed_line.fullmatch(digits):
        return False
    if digits.startswith("0") and len(groups[0]) > 1:
        return True
    has_phone_evidence = len(groups) > 1 or bool(plan.mobile.fullmatch(digits))
    return has_phone_evidence and _has_regional_grouping(" ".join(groups), plan.region)


def _has_regional_grouping(text: str, region: str) -> bool:
    """Tests that `text` is valid in `region`, has any required trunk prefix, and splits no standard group."""
    matcher = phonenumbers.PhoneNumberMatcher(text, region, phonenumbers.Leniency.STRICT_GROUPING, 1)
    return any(match.raw_string == text for match in matcher)


@functools.cache
def _load_numbering_plans() -> list[_NumberingPlan]:
    return [_load_numbering_plan(region) for region in NATIONAL_REGIONS]


def _load_numbering_plan(region: str) -> _NumberingPlan:
    metadata = phonenumbers.PhoneMetadata.metadata_for_region(region)
    assert metadata and metadata.mobile and metadata.fixed_line
    trunk_prefix = f"(?:{metadata.national_prefix_for_parsing or ''})?"
    mobile = metadata.mobile.national_number_pattern
    fixed_line = metadata.fixed_line.national_number_pattern
    return _NumberingPlan(
        region=region,
        mobile=re.compile(f"{trunk_prefix}(?:{mobile})"),
        mobile_or_fixed_line=re.compile(f"{trunk_prefix}(?:{mobile}|{fixed_line})"),
        mobile_with_country_code=re.compile(f"{metadata.country_code}(?:{mobile})"),
    )
