"""Selects the ads to plan for. An account is one advertiser on one platform, in one currency."""

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource

# The names and ids by which a platform finds an ad.
PLATFORM_FIELDS = ["advertiser_id", "platform", "campaign", "ad_group", "campaign_id", "ad_group_id"]
# For a report that does not state its window. Most of a click's conversions arrive within this many days.
DEFAULT_ATTRIBUTION_DAYS = 7
_DESCRIPTIVE_COLUMNS = [
    *("ad_id", "title", "brand", "budget", "currency", "default_bid"),
    *("portfolio", "advertised_products", "campaign_type", "bid_strategy"),
]
_MONEY_SETTINGS = ("budget", "max_bid", "max_cpa")
_MAX_LISTED_ADVERTISERS = 5


def is_active_status(status: pl.Expr) -> pl.Expr:
    """Tests whether a campaign, an ad group or a target can buy traffic.

    Args:
        status: A string expression. An unknown status counts as active.

    Returns:
        A Boolean expression that is never null.
    """
    return ~status.is_in(["paused", "removed"]).fill_null(False)


def select_ads(source: AccountSource, settings: PlanSettings) -> pl.DataFrame:
    """Selects the ads of the accounts to plan for.

    Args:
        source: The tables.
        settings: `advertiser` selects the ads. `budget`, `campaign` and `ad_group` fill in missing values,
            and `attribution_days` replaces the reports' window.

    Returns:
        One row for each ad, with `PLATFORM_FIELDS`, the descriptive columns of `ads`, and these:

        - ad, account: Indices.
        - is_automatic: Whether the platform chooses its targets.
        - is_enabled: False if it, its ad group or its campaign is paused or removed. Its history still
          counts as evidence, but no action is proposed for it.
        - attribution_days: How long after a click a conversion may still be reported.

    Raises:
        InputError: No ad has the id `settings.advertiser`, or one amount in `settings` would apply to ads in
            several currencies.
    """
    account_key = pl.struct(build_advertiser_key(), pl.col("platform", "currency").fill_null(""))
    statuses = pl.col("status", "campaign_status", "ad_group_status")
    platform_days = pl.when(pl.col("platform").is_not_null()).then(DEFAULT_ATTRIBUTION_DAYS).otherwise(0)
    attribution_days = pl.coalesce("attribution_days", platform_days)
    if settings.attribution_days >= 0:
        attribution_days = pl.lit(settings.attribution_days)
    ads = source.scan_table("ads").collect()
    ads = ads.select(
        *_DESCRIPTIVE_COLUMNS,
        *PLATFORM_FIELDS,
        ad=pl.int_range(pl.len(), dtype=pl.Int32),
        account=account_key.rank("dense").cast(pl.Int32),
        is_automatic=pl.col("targeting").eq_missing("auto"),
        is_enabled=pl.all_horizontal(is_active_status(statuses)),
        attribution_days=attribution_days.cast(pl.Float64),
    )
    defaults = {"budget": settings.budget, "campaign": settings.campaign, "ad_group": settings.ad_group}
    ads = ads.with_columns(pl.col(column).fill_null(value) for column, value in defaults.items() if value)

    selected_ads = ads.filter(pl.col("advertiser_id") == settings.advertiser) if settings.advertiser else ads
    if settings.advertiser and selected_ads.is_empty():
        raise InputError(
            f"No ad has the advertiser {settings.advertiser!r}. "
            f"Values of --advertiser in the logs: {format_advertiser_ids(ads)}."
        )
    _validate_single_currency(selected_ads.filter("is_enabled"), settings)
    return selected_ads


def format_advertiser_ids(ads: pl.DataFrame) -> str:
    """Lists advertiser ids for an error message.

    Args:
        ads: A table with the column `advertiser_id`.

    Returns:
        The first few distinct ids in sorted order, or "none".
    """
    advertiser_ids = ads["advertiser_id"].drop_nulls().unique().sort()
    labels = [repr(advertiser_id) for advertiser_id in advertiser_ids.head(_MAX_LISTED_ADVERTISERS)]
    if len(advertiser_ids) > _MAX_LISTED_ADVERTISERS:
        labels.append("...")
    return ", ".join(labels) or "none"


def _validate_single_currency(ads: pl.DataFrame, settings: PlanSettings) -> None:
    currencies = ads["currency"].drop_nulls().unique().sort()
    flags = [f"--{name}" for name in _MONEY_SETTINGS if getattr(settings, name)]
    if flags and len(currencies) > 1:
        raise InputError(
            f"{flags[0]} is an amount in one currency, but the ads are in {', '.join(currencies)}. "
            f"Choose with --advertiser: {format_advertiser_ids(ads)}."
        )
