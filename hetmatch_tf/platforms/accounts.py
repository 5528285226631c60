"""Assigns each row to an account and a market. A market is one currency, or one Amazon marketplace."""

import polars as pl

from hetmatch_tf.platforms.grouping import fill_from_group, select_only_value
from hetmatch_tf.platforms.vocabulary import PATTERNS

# Rows that differ in one of these columns never describe the same ad.
ACCOUNT_KEYS = ["platform", "account", "market"]
# On other platforms, the country is a segment of one account's traffic.
_HAS_MARKETPLACES = pl.col("platform") == "amazon"
_CODES_BY_AMBIGUOUS_SYMBOL = {
    "$": ["USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP"],
    "¥": ["JPY", "CNY"],
    "kr": ["SEK", "NOK", "DKK", "ISK"],
}
# Two campaigns of the same name are different campaigns if they differ in one of these columns.
_DISTINGUISHING_COLUMNS = ("campaign_id", "currency")


def assign_accounts(hierarchy: pl.DataFrame) -> pl.DataFrame:
    """Completes the account, currency and country of each row, where other reports give evidence of them.

    Args:
        hierarchy: The distinct hierarchy tuples of all reports, with `report_rank`.

    Returns:
        The same rows with `market`, which is null unless the account has several.
    """
    hierarchy = _resolve_currency_symbols(hierarchy, ["platform"])
    hierarchy = _fill_from_evidence(hierarchy, "account", ["platform"])
    account_keys = ["platform", "account"]
    hierarchy = _resolve_currency_symbols(hierarchy, account_keys)
    hierarchy = hierarchy.with_columns(marketplace=pl.when(_HAS_MARKETPLACES).then("country"))
    hierarchy = fill_from_group(hierarchy, "currency", [*account_keys, "marketplace"])
    hierarchy = _fill_from_evidence(hierarchy, "currency", account_keys)
    hierarchy = _fill_from_evidence(hierarchy, "marketplace", [*account_keys, "currency"])

    labels = [
        select_if_varying("currency", account_keys),
        select_if_varying("marketplace", [*account_keys, "currency"]),
    ]
    market = pl.concat_str(labels, separator=" ", ignore_nulls=True).replace("", None)
    return hierarchy.with_columns(market=market).drop("marketplace")


def select_if_varying(column: str, keys: list[str]) -> pl.Expr:
    """Selects a column where it tells the rows of a group apart.

    Args:
        column: The column's name.
        keys: The key columns of the groups.

    Returns:
        An expression that is null in each group with fewer than two distinct non-null values.
    """
    return pl.when((pl.min(column) != pl.max(column)).over(keys)).then(column)


def _resolve_currency_symbols(hierarchy: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Replaces an ambiguous symbol with the only code of its group that it can stand for."""
    currency = pl.col("currency")
    for symbol, codes in _CODES_BY_AMBIGUOUS_SYMBOL.items():
        if symbol in hierarchy["currency"]:
            hierarchy = hierarchy.with_columns(code=pl.when(currency.is_in(codes)).then(currency))
            code = pl.when(currency == symbol).then(select_only_value("code").over(keys))
            hierarchy = hierarchy.with_columns(currency=pl.coalesce(code, currency)).drop("code")
    return hierarchy


def _fill_from_evidence(hierarchy: pl.DataFrame, column: str, scope: list[str]) -> pl.DataFrame:
    """Fills `column` from the same report, from rows with the same id, and from matching campaign names."""
    for key in ("report_rank", "campaign_id", "ad_group_id", "report_rank"):
        hierarchy = fill_from_group(hierarchy, column, [*scope, key])
    if hierarchy[column].null_count() in (0, hierarchy.height):
        return hierarchy

    keys = [*scope, "report_rank", "campaign"]
    values = (
        _match_campaigns(hierarchy, column, scope).group_by(keys).agg(value=select_only_value("owner_right"))
    )
    hierarchy = hierarchy.join(values, keys, "left", nulls_equal=True, maintain_order="left")
    hierarchy = hierarchy.with_columns(pl.col(column).fill_null(pl.col("value"))).drop("value")
    return fill_from_group(hierarchy, column, [*scope, "report_rank"])


def _match_campaigns(hierarchy: pl.DataFrame, column: str, scope: list[str]) -> pl.DataFrame:
    """Pairs the campaigns of reports that lack `column` with those of a value (`owner_right`) of `column`.

    A report and a value match if they share most campaigns, and some shared name is not a common one.
    """
    is_known = pl.col(column).is_not_null()
    pairs = _list_campaigns(hierarchy.filter(~is_known), "report_rank", scope).join(
        _list_campaigns(hierarchy.filter(is_known), column, scope), [*scope, "campaign"], nulls_equal=True
    )
    shared_ad_groups = pl.col("ad_groups").list.set_intersection("ad_groups_right")
    lacks_ad_groups = pl.any_horizontal(pl.col("ad_groups", "ad_groups_right").list.len() == 0)
    pairs = pairs.filter(
        lacks_ad_groups | (shared_ad_groups.list.len() > 0),
        *(
            (pl.col(f"known_{name}") == pl.col(f"known_{name}_right")).fill_null(True)
            for name in _DISTINGUISHING_COLUMNS
        ),
    )

    pair_keys = [*scope, "owner", "owner_right"]
    shared_count = pl.len().over(pair_keys)
    covers_report = 2 * shared_count > pl.col("campaign_count")
    # A keyword report also lists the campaigns that had no clicks, so it may be much the larger.
    covers_value = (2 * shared_count > pl.col("campaign_count_right")) & (shared_count > 1)
    pairs = pairs.with_columns(
        is_specific=_is_specific_name(pl.col("campaign"))
        | shared_ad_groups.list.eval(_is_specific_name(pl.element())).list.any()
    )
    pairs = pairs.filter(covers_report | covers_value, pl.col("is_specific").any().over(pair_keys))
    return pairs.rename({"owner": "report_rank"})


def _list_campaigns(hierarchy: pl.DataFrame, owner_column: str, scope: list[str]) -> pl.DataFrame:
    """Returns one row for each `owner` and campaign, with `ad_groups` and the owner's `campaign_count`."""
    campaigns = (
        hierarchy.drop_nulls("campaign")
        .group_by(*scope, "campaign", owner=owner_column)
        .agg(
            pl.min(*_DISTINGUISHING_COLUMNS).name.prefix("known_"),
            ad_groups=pl.col("ad_group").drop_nulls().unique(),
        )
    )
    return campaigns.with_columns(campaign_count=pl.len().over(*scope, "owner"))


def _is_specific_name(name: pl.Expr) -> pl.Expr:
    return ~name.str.contains(PATTERNS["common_name"]) & ~name.str.contains(PATTERNS["unnamed_ad_group"])
