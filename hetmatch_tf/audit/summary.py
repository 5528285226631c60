"""Totals each account."""

import polars as pl

from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS, COST_RATIOS, METRIC_SUMS, add_excess_cost
from hetmatch_tf.audit.traffic import find_blocked_terms
from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.batches import METRICS, AccountBatch
from hetmatch_tf.plan.codes import IS_NEGATIVE, IS_PAUSE, Action
from hetmatch_tf.plan.reasons.numbers import format_amount
from hetmatch_tf.text.normalization import normalize_keywords

_PERIOD_COLUMNS = ["period_start", "period_end"]


def total_accounts(batch: AccountBatch) -> pl.DataFrame:
    """Totals the traffic of each account.

    Search terms and keywords describe the same clicks, and either may be incomplete. Each ad is therefore
    totalled from the one that has more clicks.

    Args:
        batch: The accounts.

    Returns:
        One row for each account: account, `ACCOUNT_COLUMNS`, first_day, last_day, day_count, `METRICS`, cpa,
        acos and search_term_cost.
    """
    period_bounds = [pl.min("period_start"), pl.max("period_end")]
    term_totals, target_totals = (
        table.lazy().group_by("account", "ad").agg(*METRIC_SUMS, *period_bounds)
        for table in (batch.terms, batch.targets.filter(pl.col("clicks").is_not_null()))
    )
    ad_totals = pl.concat([term_totals.with_columns(search_term_cost="cost"), target_totals], how="diagonal")
    ad_totals = ad_totals.sort("clicks", descending=True, nulls_last=True, maintain_order=True)
    # A keyword report need not have every metric that the search terms have.
    ad_totals = ad_totals.group_by("account", "ad").agg(
        pl.col(*METRICS, "search_term_cost").drop_nulls().first(), *period_bounds
    )
    totals = ad_totals.group_by("account").agg(*METRIC_SUMS, sum_or_null("search_term_cost"), *period_bounds)
    first_day, last_day = (pl.col(name).dt.date() for name in _PERIOD_COLUMNS)
    day_count = pl.coalesce((last_day - first_day).dt.total_days() + 1, pl.lit(batch.day_count, pl.Float64))
    accounts = batch.ads.lazy().select("account", *ACCOUNT_COLUMNS).unique("account")
    return (
        accounts.join(totals, "account", "left")
        .with_columns(*COST_RATIOS, first_day=first_day, last_day=last_day, day_count=day_count)
        .select(
            "account",
            *ACCOUNT_COLUMNS,
            "first_day",
            "last_day",
            "day_count",
            *METRICS,
            "cpa",
            "acos",
            "search_term_cost",
        )
        .collect()
    )


def summarize_accounts(
    totals: pl.DataFrame,
    batch: AccountBatch,
    targets: pl.DataFrame,
    rows: pl.DataFrame,
    unrejected_rows: pl.DataFrame,
    competing_queries: pl.DataFrame,
) -> pl.DataFrame:
    """Builds the rows of `Audit.summary`.

    Args:
        totals: The result of `total_accounts`.
        batch: The accounts.
        targets: `ConversionModel.accounts`.
        rows: The rows of `BatchPlan.rows` that the audit proposes.
        unrejected_rows: `rows`, and those that are withheld because they were accepted earlier. Their
            traffic is still in the reports, so it counts as wasted spend.
        competing_queries: The result of `find_competing_queries`.

    Returns:
        `totals`, with target, wasted_spend, competing_spend and each action's count.
    """
    count_columns = {f"{action}_count": (pl.col("action") == action.value).sum() for action in Action}
    parts = [
        targets.select("account", target=_format_target()),
        _compute_wasted_spend(batch, targets, unrejected_rows),
        competing_queries.group_by("account").agg(competing_spend=pl.sum("cost")),
        rows.group_by("account").agg(**count_columns),
    ]
    summary = totals
    for part in parts:
        summary = summary.join(part, "account", "left")
    has_cost = pl.col("cost").is_not_null()
    return summary.with_columns(
        pl.when(has_cost & pl.col("target").is_not_null()).then(pl.col("wasted_spend").fill_null(0)),
        pl.when(pl.col("search_term_cost").is_not_null()).then(pl.col("competing_spend").fill_null(0)),
        pl.col(*count_columns).fill_null(0),
    )


def _format_target() -> pl.Expr:
    acos = "ACoS of " + (100 * pl.col("target_acos")).round(1).cast(pl.String).str.strip_suffix(".0") + "%"
    cpa = format_amount(pl.col("target_cpa")) + " per order"
    suffix = pl.when("is_target_assumed").then(pl.lit(" (assumed)")).otherwise(pl.lit(""))
    return pl.when("records_conversions").then(pl.coalesce(acos, cpa) + suffix)


def _compute_wasted_spend(batch: AccountBatch, targets: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Sums the cost above the target in the traffic that `rows` stop. No click counts twice."""
    pauses = rows.filter(IS_PAUSE)
    # A negative that has a `move_id` redirects traffic and does not stop it.
    negatives = rows.filter(IS_NEGATIVE, pl.col("move_id").is_null())
    terms = batch.terms[find_blocked_terms(negatives, batch)["text_index"].unique()]
    paused_targets = pauses.select("ad", "match_type", target=normalize_keywords(pauses["keyword"]))
    terms = terms.with_columns(target=normalize_keywords(terms["target"]))
    terms = terms.join(paused_targets, ["ad", "target", "match_type"], "anti", nulls_equal=True)

    traffic = pl.concat(table.select("account", *METRICS) for table in (pauses, terms))
    totals = add_excess_cost(traffic, targets).group_by("account").agg(pl.sum("excess_cost"))
    return totals.select("account", wasted_spend=pl.col("excess_cost").clip(lower_bound=0))
