"""Identifies ads. An ad is one ad group of a campaign, which files refer to by name, by id, or by both.

The functions work on the hierarchy: the distinct tuples of `HIERARCHY_COLUMNS` in all reports.
"""

import polars as pl

from hetmatch_tf.platforms.accounts import ACCOUNT_KEYS, select_if_varying
from hetmatch_tf.platforms.grouping import fill_from_group, list_non_empty_columns, select_only_value
from hetmatch_tf.platforms.vocabulary import DETAIL_ROLES, PATTERNS, Role

CAMPAIGN_LEVELS = ["campaign", "campaign_id"]
AD_GROUP_LEVELS = ["ad_group", "ad_group_id"]
LEVELS = [*CAMPAIGN_LEVELS, *AD_GROUP_LEVELS]
_CAMPAIGN_SETTINGS = ["campaign_status", "campaign_type", "targeting", "portfolio", "attribution_days"]
_AD_GROUP_SETTINGS = ["ad_group_status", "default_bid", "bid_strategy"]
_SETTINGS = [*_CAMPAIGN_SETTINGS, *_AD_GROUP_SETTINGS]
HIERARCHY_COLUMNS = [
    *("report_rank", "platform", "role", "account", "currency", "country"),
    *LEVELS,
    *_SETTINGS,
    *("portfolio_id", "advertised_product", "implied_targeting", "is_removed"),
]
_DEFAULT_ADVERTISER_ID = "account"
# The roles whose clicks happened, even if their keyword or their ad has been removed since.
_TERM_ROLES = [Role.SEARCH_TERM, Role.PRODUCT_TERM]
_ROLE = pl.col("role")


def derive_ad_settings(entities: pl.DataFrame) -> pl.DataFrame:
    """Moves what a row's own fields say about its ad to the columns of the hierarchy.

    Args:
        entities: Report rows, after `add_bid_keywords`.

    Returns:
        The same rows with all of `HIERARCHY_COLUMNS`.
    """
    is_ad_group = _ROLE == Role.AD_GROUP
    implied_targeting = (
        pl.when(pl.col("keyword").str.contains(PATTERNS["automatic_target"]))
        .then(pl.lit("auto"))
        .when(pl.col("match_type").is_not_null())
        .then(pl.lit("manual"))
    )
    return entities.with_columns(
        campaign_status=pl.coalesce("campaign_status", pl.when(_ROLE == Role.CAMPAIGN).then("status")),
        ad_group_status=pl.coalesce("ad_group_status", pl.when(is_ad_group).then("status")),
        default_bid=pl.coalesce("default_bid", pl.when(is_ad_group).then("bid")),
        # Automatic campaigns have negative keywords with match types too.
        implied_targeting=pl.when(_ROLE.is_in(DETAIL_ROLES)).then(implied_targeting),
        is_removed=pl.col("status").eq_missing("removed"),
    )


def add_ad_ids(hierarchy: pl.DataFrame) -> pl.DataFrame:
    """Completes each row's names and ids from the other rows of its account, and derives its ad id.

    Args:
        hierarchy: The result of `assign_accounts`.

    Returns:
        The same rows with `ad_id`, such as "google/Kitchen/Kettles".
    """
    name_keys = [*ACCOUNT_KEYS, "campaign", "ad_group"]
    # Each step can use the values that the earlier ones filled in.
    for column in CAMPAIGN_LEVELS:
        hierarchy = fill_from_group(hierarchy, column, [*ACCOUNT_KEYS, "ad_group_id"])
    hierarchy = fill_from_group(hierarchy, "campaign_id", [*ACCOUNT_KEYS, "campaign"])
    hierarchy = _apply_latest_name(hierarchy, "campaign")
    hierarchy = fill_from_group(hierarchy, "campaign", [*ACCOUNT_KEYS, "ad_group"])
    hierarchy = fill_from_group(hierarchy, "campaign_id", [*ACCOUNT_KEYS, "campaign"])
    hierarchy = fill_from_group(hierarchy, "ad_group_id", name_keys)
    hierarchy = _apply_latest_name(hierarchy, "ad_group")

    levels = [
        *map(pl.col, ACCOUNT_KEYS),
        pl.coalesce(CAMPAIGN_LEVELS),
        pl.col("ad_group"),
        pl.when(pl.col("ad_group").is_null())
        .then("ad_group_id")
        .otherwise(select_if_varying("ad_group_id", name_keys)),
    ]
    escaped_levels = [level.str.replace_all("/", "%2F", literal=True) for level in levels]
    hierarchy = hierarchy.with_columns(
        ad_id=pl.concat_str(levels, separator="/", ignore_nulls=True),
        escaped_id=pl.concat_str(escaped_levels, separator="/", ignore_nulls=True),
    )
    # Names stay as the platform shows them, unless their slashes would give two ads one id.
    return hierarchy.with_columns(
        ad_id=pl.coalesce(select_if_varying("escaped_id", ["ad_id"]), "ad_id")
    ).drop("escaped_id")


def resolve_settings(hierarchy: pl.DataFrame) -> pl.DataFrame:
    """Gives each row the latest settings of its campaign and its ad group.

    Args:
        hierarchy: The result of `add_ad_ids`.

    Returns:
        The same rows. `is_removed` is also true in a removed campaign or ad group, and is false for terms.
    """
    has_removed_parent = pl.any_horizontal(pl.col("campaign_status", "ad_group_status").eq_missing("removed"))
    hierarchy = fill_from_group(hierarchy, "portfolio", ["platform", "portfolio_id"])
    rows = hierarchy.with_row_index().with_columns(
        portfolio=pl.coalesce("portfolio", "portfolio_id"),
        is_removed=pl.col("is_removed") | has_removed_parent,
        # Ad groups without a campaign need not belong to the same one.
        campaign_ad_id=pl.when(pl.coalesce(CAMPAIGN_LEVELS).is_null()).then("ad_id"),
    )
    # A report may list a removed campaign or ad group beside its successor of the same name.
    rows = rows.sort("end", -pl.col("report_rank"), ~has_removed_parent, maintain_order=True)
    campaign_keys = [*ACCOUNT_KEYS, *CAMPAIGN_LEVELS, "campaign_ad_id"]

    def select_latest(column: str, keys: list[str]) -> pl.Expr:
        return pl.col(column).drop_nulls().last().over(keys)

    for column in list_non_empty_columns(rows, _SETTINGS):
        value = select_latest(column, campaign_keys if column in _CAMPAIGN_SETTINGS else ["ad_id"])
        if column == "bid_strategy":
            value = value.fill_null(select_latest(column, campaign_keys))
        rows = rows.with_columns(value)
    is_removed = (pl.col("is_removed") | has_removed_parent) & ~_ROLE.is_in(_TERM_ROLES).fill_null(False)
    return rows.with_columns(is_removed=is_removed).sort("index").drop("index", "campaign_ad_id")


def build_ads(hierarchy: pl.DataFrame) -> pl.DataFrame:
    """Builds the `ads` table.

    Args:
        hierarchy: The result of `resolve_settings`.

    Returns:
        One row for each ad, sorted by `ad_id`, with the table's columns and `ACCOUNT_KEYS`.
    """
    ads = (
        hierarchy.filter(~pl.col("is_removed"), _ROLE.is_in([*DETAIL_ROLES, Role.AD_GROUP, Role.PRODUCT_AD]))
        .group_by("ad_id")
        .agg(
            pl.min(*ACCOUNT_KEYS, *LEVELS, *_SETTINGS, "implied_targeting"),
            select_only_value("currency"),
            select_only_value("country"),
            advertised_products=pl.col("advertised_product").drop_nulls().unique(),
        )
    )
    # Accounts on several platforms may share an id, and `plan --advertiser` must select one currency.
    market = pl.coalesce("market", select_if_varying("currency", ["account"]))
    account = pl.col("account").fill_null(_DEFAULT_ADVERTISER_ID)
    return ads.sort("ad_id").with_columns(
        title=_build_title(),
        advertiser_id=pl.concat_str(account, market, separator="/", ignore_nulls=True),
        targeting=pl.coalesce("targeting", "implied_targeting"),
        advertised_products=pl.col("advertised_products").list.sort().list.join("; ").replace("", None),
        status=_build_status(),
    )


def _apply_latest_name(hierarchy: pl.DataFrame, column: str) -> pl.DataFrame:
    """A renamed campaign or ad group keeps its id, so all rows with an id get the latest row's name."""
    keys = [*ACCOUNT_KEYS, f"{column}_id"]
    named_rows = hierarchy.drop_nulls([column, keys[-1]]).sort("end", column)
    names = named_rows.unique(keys, keep="last").select(*keys, latest_name=column)
    hierarchy = hierarchy.join(names, keys, "left", nulls_equal=True, maintain_order="left")
    return hierarchy.with_columns(pl.coalesce("latest_name", column).alias(column)).drop("latest_name")


def _build_status() -> pl.Expr:
    """Returns the more restrictive of the campaign's and the ad group's status."""
    return pl.coalesce(
        pl.when(pl.any_horizontal(pl.col("campaign_status", "ad_group_status") == status)).then(
            pl.lit(status)
        )
        for status in ("removed", "paused", "enabled")
    )


def _build_title() -> pl.Expr:
    """Returns the ad group's name, preceded by the campaign's if it is absent, generic or not unique."""
    ad_group = pl.col("ad_group")
    is_generic = ad_group.str.contains(PATTERNS["unnamed_ad_group"])
    is_shared = pl.len().over("platform", ad_group) > 1
    qualified_name = pl.concat_str("campaign", ad_group, separator=" ", ignore_nulls=True).replace("", None)
    return pl.when(ad_group.is_null() | is_generic | is_shared).then(qualified_name).otherwise(ad_group)
