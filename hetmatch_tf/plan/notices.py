"""Says what a plan assumes and what its logs lack, for one account or for thousands."""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.brands import BrandOrigin, TermClass
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.settings import PlanSettings

Account = Mapping[str, Any]

# A notice that applies to more accounts than this is stated once, with their number.
_MAX_LISTED_ACCOUNTS = 3
_MAX_LISTED_BRANDS = 8
_MIN_UNSETTLED_SHARE = 0.02

_IS_TOO_RECENT = (
    pl.col("records_conversions") & (pl.col("settled_clicks") < 1) & (pl.col("unsettled_clicks") > 0)
)
_HAS_CLICKS = pl.col("clicks") > 0
_HAS_CONVERSIONS = pl.col("conversions") > 0
_DATA_GAPS = {
    "Without conversions in the logs, queries are judged by clicks alone. Check that they sell.": (
        _HAS_CLICKS & ~pl.col("records_conversions")
    ),
    "No click has converted, so there is no evidence for a query. Check that conversions are tracked.": (
        _HAS_CLICKS & pl.col("records_conversions") & ~_HAS_CONVERSIONS & ~_IS_TOO_RECENT
    ),
    "Without cost in the logs, there is no target, and no bid is changed.": _HAS_CLICKS & ~pl.col("has_cost"),
    "The logs have no search terms, which are the best source of new keywords and negatives.": (
        ~pl.col("has_terms")
    ),
    "The search terms do not say which keyword bought them. Export the report with its keyword column.": (
        pl.col("has_terms") & pl.col("is_from_platform") & ~pl.col("has_term_targets")
    ),
    "To find keywords without impressions, import a keyword report too, or give `bids` impressions.": (
        ~pl.col("has_target_impressions")
    ),
    "The logs have no dates, so effects are for their whole period. For daily effects, give --log_days.": (
        _HAS_CLICKS & pl.col("day_count").is_null()
    ),
}


def summarize_accounts(batch: AccountBatch, model: ConversionModel, bid_advice: pl.DataFrame) -> pl.DataFrame:
    """Collects what the notices state. The tables of several batches can be concatenated.

    Args:
        batch: The accounts, after `add_term_classes`.
        model: Their conversion model.
        bid_advice: The result of `find_bid_advice`.

    Returns:
        One row for each account that has an enabled ad: the input of `format_notices`.
    """
    ads = batch.ads.lazy().filter("is_enabled").group_by("account")
    accounts = ads.agg(
        pl.first("currency"),
        name=pl.concat_str(
            pl.coalesce("advertiser_id", "ad_id"), " on " + pl.col("platform"), ignore_nulls=True
        ).first(),
        is_from_platform=pl.col("platform").count() > 0,
    )
    terms = (
        batch.terms.lazy()
        .group_by("account")
        .agg(has_terms=True, has_term_targets=pl.col("target").count() > 0)
    )
    targets = (
        batch.targets.lazy().group_by("account").agg(has_target_impressions=pl.col("impressions").count() > 0)
    )
    columns = ["account", "clicks", "cost", "conversions", "term_class", "brand_name", "brand_origin"]
    rows = pl.concat([batch.terms.lazy().select(columns), batch.targets.lazy().select(columns)])
    # These sums count a click twice if both tables have it. Only their signs are used.
    totals = rows.group_by("account").agg(
        pl.sum("clicks", "conversions"),
        has_cost=pl.col("cost").count() > 0,
        assumed_brands=_list_assumed_names(TermClass.OWN_BRAND),
        assumed_rivals=_list_assumed_names(TermClass.RIVAL_BRAND),
    )
    advice = bid_advice.lazy().join(batch.ads.lazy().select("ad", "account"), "ad")
    advice_counts = advice.group_by("account").len("bid_advice_count")
    for table in (model.accounts.lazy(), terms, targets, totals, advice_counts):
        accounts = accounts.join(table, "account", "left")
    accounts = accounts.with_columns(
        pl.col(pl.Boolean).fill_null(False),
        pl.col("clicks", "conversions").fill_null(0),
        day_count=pl.lit(batch.day_count, pl.Float64),
    )
    return accounts.sort("account").collect()


def format_notices(accounts: pl.DataFrame, settings: PlanSettings) -> list[str]:
    """Writes the notices of a plan.

    Args:
        accounts: Results of `summarize_accounts`.
        settings: The target.

    Returns:
        Sentences, whose number does not grow with the number of accounts. If there are several accounts, a
        sentence starts with those that it applies to.
    """
    has_target = pl.col("target_cpa").is_not_null() | pl.col("target_acos").is_not_null()
    unsettled_share = pl.col("unsettled_clicks") / (pl.col("unsettled_clicks") + pl.col("settled_clicks"))
    notices = _format_given_target(settings)
    notices += _format_notice(
        accounts,
        has_target & pl.col("is_target_assumed"),
        "No target was given, so the plan assumes one from each account's own results. "
        "Give yours with --max_cpa, --max_acos or --min_roas.",
        _format_assumed_target,
    )
    notices += _format_notice(
        accounts,
        _HAS_CONVERSIONS & ~pl.col("is_predictive") & ~_IS_TOO_RECENT,
        "On held-out clicks, the model predicts conversions no better than the account's average does. "
        "So little is proposed: only what a term's or a keyword's own results justify.",
    )
    notices += _format_notice(
        accounts,
        _IS_TOO_RECENT,
        "The logs cover too few days for orders to be attributed, so no click counts as a failure yet.",
        _format_short_period,
    )
    notices += _format_notice(
        accounts,
        pl.col("records_conversions")
        & ~_IS_TOO_RECENT
        & (unsettled_share.fill_nan(0) >= _MIN_UNSETTLED_SHARE),
        "The latest clicks are inside the attribution window, so they do not count as failures yet.",
        _format_unsettled_clicks,
    )
    notices += _format_notice(
        accounts,
        pl.col("assumed_brands").list.len() > 0,
        "Own brands were assumed from campaign names or from metrics. Name them with --brand.",
        lambda account: (
            f"Assumed to be your brand: {_format_names(account['assumed_brands'])}. "
            "Brand terms do not set the baseline for other terms. Name your brands with --brand."
        ),
    )
    notices += _format_notice(
        accounts,
        pl.col("assumed_rivals").list.len() > 0,
        "Rival brands were assumed from competitor campaigns. Name them with --rival_brands.",
        lambda account: (
            f"Assumed to be rival brands: {_format_names(account['assumed_rivals'])}. "
            "Name others with --rival_brands."
        ),
    )
    notices += _format_notice(
        accounts,
        pl.col("bid_advice_count") > 0,
        "Some targets need another bid, but the logs lack their current bids.",
        lambda account: (
            "Targets that need another bid, but whose current bid the logs lack: "
            f"{account['bid_advice_count']:,}. "
            "Import the keyword report or the bulk download too."
        ),
    )
    for sentence, condition in _DATA_GAPS.items():
        notices += _format_notice(accounts, condition, sentence)
    return notices


def _list_assumed_names(term_class: TermClass) -> pl.Expr:
    is_assumed = pl.col("brand_origin").is_in([BrandOrigin.CAMPAIGNS.value, BrandOrigin.METRICS.value])
    return pl.col("brand_name").filter(is_assumed, pl.col("term_class") == term_class).unique().sort()


def _format_notice(
    accounts: pl.DataFrame,
    condition: pl.Expr,
    sentence: str,
    format_details: Callable[[Account], str] | None = None,
) -> list[str]:
    """States `sentence` for the accounts that meet `condition`, or `format_details` for each of a few."""
    selected = accounts.filter(condition)
    if selected.is_empty():
        return []
    is_few = len(selected) <= _MAX_LISTED_ACCOUNTS
    if format_details and is_few:
        if len(accounts) == 1:
            return [format_details(selected.row(0, named=True))]
        return [f"{account['name']}: {format_details(account)}" for account in selected.iter_rows(named=True)]
    if len(selected) == len(accounts):
        return [sentence]
    scope = ", ".join(selected["name"]) if is_few else f"{len(selected):,} of {len(accounts):,} accounts"
    return [f"{scope}: {sentence}"]


def _format_given_target(settings: PlanSettings) -> list[str]:
    if settings.max_cpa:
        return [f"The target is a cost per conversion of at most {settings.max_cpa:,.2f}."]
    if settings.max_acos:
        return [f"The target is a cost of at most {100 * settings.max_acos:.4g}% of sales (ACoS)."]
    if settings.min_roas:
        return [f"The target is sales of at least {settings.min_roas:g} times the cost (ROAS)."]
    return []


def _format_assumed_target(account: Account) -> str:
    if account["target_acos"] is not None:
        target = f"a cost of at most {account['target_acos']:.0%} of sales"
    else:
        target = f"a cost per conversion of at most {account['target_cpa']:,.2f} {account['currency'] or ''}"
    return (
        f"No target was given, so the plan assumes {target.rstrip()}, based on the account's own results. "
        "Give yours with --max_cpa, --max_acos or --min_roas."
    )


def _format_short_period(account: Account) -> str:
    day_count = account["day_count"]
    period = "The days of the report are"
    if day_count and day_count <= account["attribution_days"]:
        period = "1 day is" if day_count == 1 else f"{day_count:g} days are"
    return (
        f"{period} too few for orders to be attributed: an order may be reported up to "
        f"{account['attribution_days']:g} days after its click. No click counts as a failure yet. "
        "Export a longer period."
    )


def _format_unsettled_clicks(account: Account) -> str:
    clicks = account["unsettled_clicks"] + account["settled_clicks"]
    return (
        f"About {account['unsettled_clicks']:,.0f} of {clicks:,.0f} clicks are inside the attribution "
        f"window of {account['attribution_days']:g} days. They may still convert, so they do not count as "
        "failures yet."
    )


def _format_names(names: list[str]) -> str:
    listed_names = ", ".join(f"'{name}'" for name in names[:_MAX_LISTED_BRANDS])
    other_count = len(names) - _MAX_LISTED_BRANDS
    return f"{listed_names} and {other_count:,} more" if other_count > 0 else listed_names
