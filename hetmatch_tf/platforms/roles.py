"""Decides what each row of a report describes."""

import re

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.bulk_records import build_record_role, resolve_record_ids
from hetmatch_tf.platforms.keywords import has_match_type_notation, is_automatic_target, is_product_target
from hetmatch_tf.platforms.list_downloads import mark_list_download
from hetmatch_tf.platforms.result import SkipReason
from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import PATTERNS, PLATFORMS, Platform, ReportKind, Role
from hetmatch_tf.platforms.words import list_unknown_columns

_ROLE = pl.col("role")
_KEYWORD = pl.col("keyword")
_ROLES_BY_KIND = {
    ReportKind.SEARCH_TERMS: Role.SEARCH_TERM,
    ReportKind.PRODUCT_FEED: Role.ITEM,
    ReportKind.ADVERTISED_PRODUCTS: Role.PRODUCT_AD,
    ReportKind.PORTFOLIOS: Role.PORTFOLIO,
    ReportKind.SHARED_LISTS: Role.LIST_LINK,
    ReportKind.KEYWORD_IDEAS: Role.KEYWORD_IDEA,
    ReportKind.ORGANIC_QUERIES: Role.ORGANIC_QUERY,
}
# Editor writes a negative keyword as -free, -[free] or -"free". A spreadsheet needs ' or = before a sign.
_NEGATIVE_NOTATION = r"""^['=]?-([\p{L}\["])"""
_ESCAPED_MODIFIER = r"^['=]\+"
# These timestamps sort chronologically as text.
_ISO_TIMESTAMP = r"^\d{4}-\d\d-\d\d.*"
_VERSION_KEYS = [
    *("account", "campaign", "campaign_id", "ad_group", "ad_group_id", "shared_list"),
    *("role", "keyword", "keyword_id", "match_type"),
]
# A report with one of these fields says itself which of its keywords are negative, or lists bids.
_POLARITY_FIELDS = {"negative", "negative_flag", "entity", "shared_list", "bid", "bid_micros", "clicks"}


def assign_roles(sheet: Sheet, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `role`, and moves each row's values to the fields of that role.

    Args:
        sheet: The sheet that the rows come from.
        rows: The result of `convert_fields`.

    Returns:
        The same rows. `role` is a `Role`, or a `SkipReason` for a row that is not used.

    Raises:
        InputError: Only the name of the file suggests that its keywords are negative.
    """
    layout = sheet.layout
    platform = PLATFORMS[layout.platform]
    if layout.kind in _ROLES_BY_KIND:
        rows = rows.with_columns(role=_build_uniform_role(layout.kind, platform))
    else:
        rows = _assign_keyword_roles(sheet, rows)

    if rows["product"].count():
        is_other_product = pl.col("product") == "other"
        other_role = pl.lit(SkipReason.OTHER_AD_PRODUCT.value)
        rows = rows.with_columns(role=pl.when(is_other_product).then(other_role).otherwise(_ROLE))
    if (
        platform.default_match_type
        and rows["keyword"].count()
        and "plain_keyword" not in layout.column_indices
    ):
        default_match_type = pl.when(~has_match_type_notation()).then(pl.lit(platform.default_match_type))
        rows = rows.with_columns(pl.col("match_type").fill_null(default_match_type))
    return rows


def _build_uniform_role(kind: ReportKind, platform: Platform) -> pl.Expr:
    """Returns the role in a report that lists one type of record."""
    role = pl.lit(_ROLES_BY_KIND[kind])
    if kind == ReportKind.SEARCH_TERMS and platform.product_query_pattern:
        is_product = pl.col("query").str.contains(platform.product_query_pattern)
        return pl.when(is_product).then(pl.lit(Role.PRODUCT_TERM)).otherwise(role)
    if platform.has_variant_rows:
        # A product is its first row with a title, or else its first row.
        first_index = pl.col("title").is_not_null().arg_max()
        is_product_row = (pl.int_range(pl.len()) == first_index).over("item_id")
        return pl.when(is_product_row).then(role).otherwise(pl.lit(SkipReason.ITEM_VARIANT.value))
    return role


def _assign_keyword_roles(sheet: Sheet, rows: pl.DataFrame) -> pl.DataFrame:
    """Handles the reports whose rows may be keywords, negatives, targets, list links or other records."""
    is_bulk_download = sheet.layout.kind == ReportKind.BULK_DOWNLOAD
    rows = resolve_record_ids(rows) if is_bulk_download else _move_list_names(rows)
    rows = mark_list_download(sheet, rows)
    is_list_member = pl.col("shared_list").is_not_null() & pl.col("ad_group").is_null()
    is_negative = pl.any_horizontal(
        pl.col("negative", "polarity").is_not_null(),
        _KEYWORD.str.contains(_NEGATIVE_NOTATION),
        is_list_member,
    )
    keyword = pl.coalesce("negative", _KEYWORD).str.replace(_NEGATIVE_NOTATION, "$1")
    rows = rows.with_columns(
        is_negative=is_negative.fill_null(False), keyword=keyword.str.replace(_ESCAPED_MODIFIER, "+")
    )
    if _lists_only_negatives(sheet, rows):
        rows = rows.with_columns(is_negative=True)

    rows = rows.with_columns(role=build_record_role() if is_bulk_download else _build_inferred_role())
    is_keyword = _ROLE.is_in([Role.KEYWORD, Role.NEGATIVE])
    rows = rows.with_columns(
        role=pl.when(is_keyword & _KEYWORD.is_null())
        .then(pl.lit(SkipReason.NO_TERM.value))
        .when(is_keyword & pl.col("is_negative"))
        .then(pl.lit(Role.NEGATIVE))
        .otherwise(_ROLE)
    )
    if PLATFORMS[sheet.layout.platform].has_targets:
        rows = rows.with_columns(role=_build_target_role(sheet, rows))
    if "modified_time" in sheet.layout.column_indices and "clicks" not in sheet.layout.column_indices:
        rows = _skip_superseded_versions(rows)
    return _adjust_scopes(rows)


def _skip_superseded_versions(rows: pl.DataFrame) -> pl.DataFrame:
    """A history table has a row for each version of a keyword, in any order. Only the latest is current."""
    modified_time = pl.col("modified_time").str.extract(_ISO_TIMESTAMP, 0)
    is_superseded = _KEYWORD.is_not_null() & (modified_time < modified_time.max().over(_VERSION_KEYS))
    skip_reason = pl.lit(SkipReason.OTHER_RECORD.value)
    return rows.with_columns(role=pl.when(is_superseded).then(skip_reason).otherwise(_ROLE))


def _move_list_names(rows: pl.DataFrame) -> pl.DataFrame:
    """A negative keyword report has the name of a campaign's shared list in its keyword column."""
    is_list = pl.col("list_flag") == "list"
    return rows.with_columns(
        pl.when(is_list).then(None).otherwise(pl.col("negative", "keyword")).name.keep(),
        shared_list=pl.when(is_list).then(pl.coalesce("negative", "keyword")).otherwise("shared_list"),
    )


def _lists_only_negatives(sheet: Sheet, rows: pl.DataFrame) -> bool:
    """Tests whether the title says that a report's keywords are negative, although no column does."""
    layout = sheet.layout
    if layout.column_indices.keys() & _POLARITY_FIELDS or rows["is_negative"].any():
        return False
    if any(re.search(PATTERNS["negative_title"], title_line) for title_line in sheet.title_lines):
        return True
    base_name = re.split(r"[/\\\[]", sheet.name)[-1]
    if re.search(PATTERNS["negative_name"], base_name) and "keyword" not in layout.mapped_fields:
        column = sheet.header[layout.column_indices["keyword"]]
        raise InputError(
            f"{sheet.name}: is ambiguous, because its name suggests negative keywords, but no column says "
            f"so. If they are, rename {column!r} to 'Negative keyword' or pass "
            f"--columns='negatives.{column}=keyword'. If they are bids, pass "
            f"--columns='bids.{column}=keyword'."
        )
    return False


def _build_inferred_role() -> pl.Expr:
    """Infers a row's record type from the cells that it fills, as Google Ads Editor does."""
    has_campaign = pl.any_horizontal(pl.col("campaign", "campaign_id").is_not_null())
    has_ad_group = pl.any_horizontal(pl.col("ad_group", "ad_group_id").is_not_null())
    # Ads, locations and other criteria have a status of their own, and campaigns and ad groups do not.
    is_criterion = pl.any_horizontal(pl.col("status", "match_type", "polarity").is_not_null())
    return (
        pl.when(_KEYWORD.is_not_null())
        .then(pl.lit(Role.KEYWORD))
        .when(has_campaign & pl.col("shared_list").is_not_null())
        .then(pl.lit(Role.LIST_LINK))
        .when(has_ad_group & ~is_criterion)
        .then(pl.lit(Role.AD_GROUP))
        .when(has_campaign & ~has_ad_group & (~is_criterion | pl.col("campaign_type").is_not_null()))
        .then(pl.lit(Role.CAMPAIGN))
        .otherwise(pl.lit(SkipReason.OTHER_RECORD.value))
    )


def _build_target_role(sheet: Sheet, rows: pl.DataFrame) -> pl.Expr:
    """Separates the automatic and product targets that share a column with keywords."""
    may_be_target = _ROLE.is_in([Role.KEYWORD, Role.PRODUCT_TARGET])
    # "substitutes" is also an ordinary word, but a target has no record type of keyword.
    is_listed_keyword = pl.col("entity").eq_missing("keyword") & (_KEYWORD != "*")
    is_other_target = is_product_target()
    if sheet.layout.kind == ReportKind.KEYWORDS and "match_type" in sheet.layout.column_indices:
        # Every keyword has a match type, even if it is one that we do not know.
        unknown_columns = list_unknown_columns(rows)
        match_type = pl.coalesce("match_type", unknown_columns.get("match_type", "match_type"))
        is_other_target |= match_type.is_null()
    return (
        pl.when(may_be_target & is_automatic_target() & ~is_listed_keyword)
        .then(pl.lit(Role.AUTOMATIC_TARGET))
        .when(may_be_target & is_other_target & ~pl.col("is_negative"))
        .then(pl.lit(Role.PRODUCT_TARGET))
        .when((may_be_target & pl.col("is_negative")) | ((_ROLE == Role.NEGATIVE) & is_product_target()))
        .then(pl.lit(Role.NEGATIVE_PRODUCT))
        .otherwise(_ROLE)
    )


def _adjust_scopes(rows: pl.DataFrame) -> pl.DataFrame:
    """Moves the settings of campaign and ad group rows to their fields, and fixes the scope of negatives."""
    is_campaign_negative = (pl.col("polarity") == "campaign negative") | (
        pl.col("entity") == "campaign negative"
    )
    has_campaign = pl.any_horizontal(pl.col("campaign", "campaign_id").is_not_null())
    # A keyword that is listed with both its list and a campaign needs no link.
    is_list_row = (_ROLE == Role.LIST_LINK) | ((_ROLE == Role.NEGATIVE) & ~has_campaign)
    is_ad_group = _ROLE == Role.AD_GROUP
    return rows.with_columns(
        pl.when(is_campaign_negative).then(None).otherwise(pl.col("ad_group", "ad_group_id")).name.keep(),
        pl.when(is_list_row).then("shared_list"),
        pl.coalesce("campaign_status", pl.when(_ROLE == Role.CAMPAIGN).then("status")),
        pl.coalesce("ad_group_status", pl.when(is_ad_group).then("status")),
        pl.coalesce("default_bid", pl.when(is_ad_group).then("bid")),
    )
