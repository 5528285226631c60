"""Selects the rows of a review table that go into one platform's upload file."""

import re
from dataclasses import dataclass
from typing import BinaryIO

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.accounts import format_advertiser_ids
from hetmatch_tf.plan.bid_limits import add_bid_limits, round_bid
from hetmatch_tf.plan.codes import IS_ADDITION, IS_BID_CHANGE, Action
from hetmatch_tf.plan.review import write_review_rows
from hetmatch_tf.plan.review_edits import NAME_COLUMNS, parse_review
from hetmatch_tf.plan.upload_conflicts import refuse_duplicates, refuse_harmful_negatives
from hetmatch_tf.plan.upload_validation import (
    ID_COLUMNS,
    IS_UNREFUSED,
    add_refusals,
    refuse_rows,
)
from hetmatch_tf.platforms.upload_files import convert_rows, write_upload_file
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS, UploadFormat

# An `advertiser_id` may end with a market. An account's name or number is not its id.
_ACCOUNT_ID = r"^([0-9]+)(?:/|$)"
_ACTION_NOUNS = {
    Action.ADD: "addition",
    Action.NEGATIVE: "negative",
    Action.BID: "bid",
    Action.PAUSE: "pause",
}


@dataclass(frozen=True)
class Upload:
    """The content of an upload file and of the files beside it.

    Attributes:
        upload_format: The format of the upload file and the undo file.
        rows: The review rows to upload, with `account_id`, and `is_reversible` if the undo file has the row.
        refused_rows: The other selected rows. `refused` says why each is left out.
        notices: Sentences for the user, such as what the undo file does not reverse.
    """

    upload_format: UploadFormat
    rows: pl.DataFrame
    refused_rows: pl.DataFrame
    notices: list[str]

    @property
    def undo_count(self) -> int:
        """The number of rows that the undo file reverses."""
        return int(self.rows["is_reversible"].sum())

    def write_file(self, stream: BinaryIO) -> None:
        """Writes the upload file.

        Args:
            stream: The file to write.

        Raises:
            InputError: The format is a workbook, and there are more rows than a sheet holds.
        """
        write_upload_file(stream, self.upload_format, convert_rows(self.upload_format, self.rows))

    def write_undo_file(self, stream: BinaryIO) -> None:
        """Writes an upload file that reverses the reversible rows.

        Args:
            stream: The file to write.
        """
        records = convert_rows(self.upload_format, self.rows.filter("is_reversible"), is_undo=True)
        write_upload_file(stream, self.upload_format, records)

    def write_refusals(self, stream: BinaryIO) -> None:
        """Writes the refused rows as a review table, in which they can be corrected and accepted again.

        Args:
            stream: The file to write.
        """
        write_review_rows(stream, self.refused_rows.with_columns(accept=pl.lit(None, pl.String)))


def prepare_upload(review: pl.DataFrame, platform: str, account_id: str = "", advertiser: str = "") -> Upload:
    """Validates the accepted rows of a review table. Additions are uploaded as enabled.

    Args:
        review: A result of `parse_review`.
        platform: A key of `UPLOAD_FORMATS`.
        account_id: Microsoft's Account ID. If it is empty, a numeric `advertiser_id` is used.
        advertiser: The `advertiser_id` whose rows to upload, or "" if there is only one.

    Returns:
        The upload. It has no rows if every accepted row is refused.

    Raises:
        InputError: No row is accepted, the rows belong to several accounts, or `account_id` is not a number.
    """
    if advertiser:
        if advertiser not in review["advertiser_id"]:
            raise InputError(
                f"No row has the advertiser {advertiser!r}. Choose from: {format_advertiser_ids(review)}."
            )
        review = review.filter(advertiser_id=advertiser)
    rows = review.filter("accept")
    if rows.is_empty():
        raise InputError("No row is accepted, so there is nothing to upload. Put yes in the `accept` column.")
    return _build_upload(rows, review, UPLOAD_FORMATS[platform], account_id, is_reviewed=True)


def prepare_unreviewed_upload(table: pl.DataFrame, platform: str, account_id: str = "") -> Upload:
    """Validates rows that nobody has reviewed. Additions are paused, and negatives and bids are refused.

    Args:
        table: A result of `format_review`.
        platform: A key of `UPLOAD_FORMATS`.
        account_id: As for `prepare_upload`.

    Returns:
        The upload.

    Raises:
        InputError: The rows belong to several accounts, or `account_id` is not a number.
    """
    review = parse_review(table)
    return _build_upload(review, review, UPLOAD_FORMATS[platform], account_id, is_reviewed=False)


def _build_upload(
    rows: pl.DataFrame, review: pl.DataFrame, upload_format: UploadFormat, account_id: str, is_reviewed: bool
) -> Upload:
    platform = upload_format.platform
    is_own_platform = pl.col("platform").str.to_lowercase().fill_null(platform) == platform
    # A table without any row of this platform is a request to copy its additions, by their ad groups' names.
    accepts_names = NAME_COLUMNS in upload_format.get_keyword_record(Action.ADD).required_fields
    is_copy = accepts_names and not rows.is_empty() and review.filter(is_own_platform).is_empty()
    is_included = IS_ADDITION if is_copy else is_own_platform
    _validate_single_advertiser(rows.filter(is_included))
    is_held = pl.lit(not is_reviewed) & pl.col("action").is_in([Action.NEGATIVE.value, Action.BID.value])
    rows = refuse_rows(
        rows,
        (~is_included, pl.format("is for {}, not {}", "platform", pl.lit(platform))),
        (is_held, "takes effect at once, so it needs review: accept it, and run `hetmatch apply`"),
    )
    if is_copy:
        rows = rows.with_columns(pl.when(is_own_platform).then(pl.col(*ID_COLUMNS, "advertiser_id")))
    enables_additions = is_reviewed and not is_copy
    rows = _set_uploaded_values(rows, platform, account_id, "enabled" if enables_additions else "paused")
    rows = refuse_duplicates(add_refusals(rows, platform))
    rows = refuse_harmful_negatives(rows, review, platform)

    uploaded_rows = rows.filter(IS_UNREFUSED).with_columns(is_reversible=_is_reversible(upload_format))
    notices = _list_notices(upload_format, uploaded_rows, is_copy)
    return Upload(upload_format, uploaded_rows, rows.filter(~IS_UNREFUSED), notices)


def _set_uploaded_values(
    rows: pl.DataFrame, platform: str, account_id: str, addition_status: str
) -> pl.DataFrame:
    if not re.fullmatch("[0-9]*", account_id):
        raise InputError(f"--account_id must be a number, not {account_id!r}. It is not the account number.")
    bid_units = add_bid_limits(rows.with_columns(platform=pl.lit(platform)))["bid_unit"]
    is_automated_addition = IS_ADDITION & pl.col("bid_strategy").eq_missing("automated")
    return rows.with_columns(bid_units).with_columns(
        bid=pl.when(~is_automated_addition).then(round_bid(pl.col("bid"))),
        status=pl.when(IS_ADDITION).then(pl.lit(addition_status)).otherwise("status"),
        account_id=pl.lit(account_id) if account_id else pl.col("advertiser_id").str.extract(_ACCOUNT_ID),
    )


def _is_reversible(upload_format: UploadFormat) -> pl.Expr:
    indices = [index for index, record in enumerate(upload_format.records) if record.undo]
    lacks_previous_bid = (IS_BID_CHANGE) & pl.col("current_bid").is_null()
    return upload_format.build_record_index().is_in(indices) & ~lacks_previous_bid


def _list_notices(upload_format: UploadFormat, rows: pl.DataFrame, is_copy: bool) -> list[str]:
    notices = []
    if is_copy:
        notices.append(
            f"The rows are not from {upload_format.display_name}, so the file has only the additions, "
            "for ad groups of the same names."
        )
    if not rows.filter(IS_ADDITION, status="paused").is_empty():
        notices.append("New keywords are uploaded as paused. They spend nothing until you enable them.")
    if "{account_id}" in upload_format.common_values.values() and rows["account_id"].has_nulls():
        notices.append("The Account ID column is empty, and the web upload needs it. Give --account_id.")
    irreversible_actions = rows.filter(~pl.col("is_reversible"))["action"]
    counts = {noun: (irreversible_actions == action.value).sum() for action, noun in _ACTION_NOUNS.items()}
    if descriptions := [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]:
        notices.append(
            f"No file can undo {' and '.join(descriptions)}. "
            f"Reverse such a change in {upload_format.display_name} itself."
        )
    return notices


def _validate_single_advertiser(rows: pl.DataFrame) -> None:
    if rows["advertiser_id"].drop_nulls().n_unique() > 1:
        raise InputError(
            f"An upload file is for one account. Choose with --advertiser: {format_advertiser_ids(rows)}."
        )


@dataclass(frozen=True)
class UploadAds:
    """The ads that one upload file covers.

    Attributes:
        ads: Rows of `accounts.select_ads`.
        is_from_other_platform: True if the logs have no ads on the file's platform. The ads are then another
            platform's, without their ids, so the platform must find them by name.
        has_required_fields: True if at least one ad has the fields that adding a keyword requires.
    """

    ads: pl.DataFrame
    is_from_other_platform: bool
    has_required_fields: bool


def select_upload_ads(upload_format: UploadFormat, ads: pl.DataFrame) -> UploadAds:
    """Selects the ads that belong in an upload file. An ad without a platform belongs in any file.

    Args:
        upload_format: The format of the file.
        ads: Rows of `accounts.select_ads`.

    Returns:
        The selection.
    """
    platform = upload_format.platform
    selected_ads = ads.filter(pl.col("platform").str.to_lowercase().fill_null(platform) == platform)
    is_from_other_platform = selected_ads.is_empty()
    if is_from_other_platform:
        no_id = pl.lit(None, pl.String)
        selected_ads = ads.with_columns(campaign_id=no_id, ad_group_id=no_id)

    identified_ads = selected_ads.filter(upload_format.get_keyword_record(Action.ADD).has_required_fields())
    return UploadAds(selected_ads, is_from_other_platform, has_required_fields=not identified_ads.is_empty())


def validate_single_account(upload_format: UploadFormat, selection: UploadAds) -> None:
    """Checks that the ads of an upload file belong to one account.

    Args:
        upload_format: The format of the file.
        selection: The result of `select_upload_ads`.

    Raises:
        InputError: The ads have several advertisers, or come from several other platforms.
    """
    ads = selection.ads
    _validate_single_advertiser(ads)
    if selection.is_from_other_platform and ads["platform"].n_unique() > 1:
        raise InputError(f"The logs have no ads on {upload_format.display_name}.")
