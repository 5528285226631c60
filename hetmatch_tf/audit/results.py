"""Measures how accepted changes have done since the audit that proposed them."""

import dataclasses
from datetime import date

import polars as pl

from hetmatch_tf.audit.history import ACCEPTED_SCHEMA, ACCOUNT_KEY, AD_KEY, CHANGE_COLUMNS
from hetmatch_tf.audit.metrics import divide_or_null
from hetmatch_tf.audit.summary import total_accounts
from hetmatch_tf.audit.traffic import measure_traffic
from hetmatch_tf.plan.batches import read_account_batches
from hetmatch_tf.plan.codes import IS_ADDITION, Action
from hetmatch_tf.plan.source import AccountSource

RESULTS_NOTICE = (
    "Results compares daily figures before and since each accepted change. It does not show cause: a row was "
    "proposed for being extreme, and tends to look more ordinary afterwards even if nothing was uploaded. "
    "The latest days also lack conversions that are not reported yet."
)
# An accepted change is dropped once the reports start this long after its audit.
MAX_RESULT_AGE_DAYS = 90
# The `time` of a bid is when it was set, not when its clicks happened.
_LAST_DAY_COLUMNS = {
    **dict.fromkeys(["ad_clicks", "product_terms"], ("period_end", "time")),
    **dict.fromkeys(["bids", "ad_targets"], ("period_end",)),
}
_COMPARED_METRICS = ["clicks", "cost", "conversions"]
_LATER_SCHEMA = pl.Schema(
    dict.fromkeys(
        ["days_since", "account_cpa_since", *(f"{name}_since" for name in _COMPARED_METRICS)], pl.Float64()
    )
)


def measure_results(
    accepted: pl.DataFrame, source: AccountSource, ads: pl.DataFrame, summary: pl.DataFrame
) -> pl.DataFrame:
    """Compares the evidence for each accepted change with the traffic of the days that followed.

    Args:
        accepted: `History.accepted`.
        source: The current tables.
        ads: Rows of `select_ads`.
        summary: `Audit.summary`.

    Returns:
        One row for each change that has not expired, with a sentence in `result`, both periods' figures,
        and `ACCEPTED_SCHEMA`. The later figures are null unless the reports separate the later days.
    """
    if accepted.is_empty():
        return accepted
    first_days = summary.select(*ACCOUNT_KEY, "first_day").unique(ACCOUNT_KEY)
    ad_indices = ads.select(*AD_KEY, "ad", "account").unique(AD_KEY, keep="first")
    changes = accepted.join(first_days, ACCOUNT_KEY, "left", nulls_equal=True, maintain_order="left")
    changes = changes.join(ad_indices, AD_KEY, "left", nulls_equal=True, maintain_order="left")
    age_days = (pl.col("first_day") - pl.col("audited_until")).dt.total_days().fill_null(0)
    changes = changes.filter(age_days <= MAX_RESULT_AGE_DAYS).with_row_index("change")
    measurable = changes.drop_nulls(["ad", "audited_until"])
    parts = [pl.DataFrame(schema={"change": pl.UInt32, "is_overlapping": pl.Boolean, **_LATER_SCHEMA})]
    for (last_day,), day_changes in measurable.partition_by("audited_until", as_dict=True).items():
        parts += _measure_later_days(day_changes, source, ads, last_day)
    results = changes.join(pl.concat(parts, how="diagonal_relaxed"), "change", "left", maintain_order="left")

    figures = [
        divide_or_null(f"{metric}_{period}", f"days_{period}").alias(f"daily_{metric}_{period}")
        for metric in ("cost", "conversions")
        for period in ("before", "since")
    ]
    figures += [
        divide_or_null(f"cost_{period}", f"conversions_{period}").alias(f"cpa_{period}")
        for period in ("before", "since")
    ]
    totals = [
        f"{name}_{period}"
        for name in ("account_cpa", "days", *_COMPARED_METRICS)
        for period in ("before", "since")
    ]
    trailing_columns = [name for name in ACCEPTED_SCHEMA if name not in (*CHANGE_COLUMNS, *totals)]
    return results.select(
        *CHANGE_COLUMNS, _format_result().alias("result"), *figures, *totals, *trailing_columns
    )


def _measure_later_days(
    changes: pl.DataFrame, source: AccountSource, ads: pl.DataFrame, last_day: date
) -> list[pl.DataFrame]:
    """Measures `changes` on the rows that end after `last_day`, with one table for each batch of accounts."""
    later_tables = {
        name: source.scan_table(name).filter(pl.coalesce(columns).dt.date() > last_day)
        for name, columns in _LAST_DAY_COLUMNS.items()
    }
    later_source = dataclasses.replace(source, tables=later_tables, day_count=None)
    parts = []
    for batch in read_account_batches(later_source, ads.join(changes, "account", "semi")):
        accounts = total_accounts(batch).select(
            "account",
            is_overlapping=pl.col("first_day") <= last_day,
            days_since="day_count",
            account_cpa_since="cpa",
        )
        batch_changes = changes.join(accounts, "account")
        traffic = measure_traffic(batch_changes, batch)
        batch_changes = batch_changes.with_columns(
            traffic[name].alias(f"{name}_since") for name in _COMPARED_METRICS
        )
        later_figures = pl.when(~pl.col("is_overlapping")).then(pl.col(*_LATER_SCHEMA))
        parts.append(batch_changes.select("change", "is_overlapping", later_figures))
    return parts


def _format_result() -> pl.Expr:
    is_cut = pl.col("action").is_in([Action.NEGATIVE.value, Action.PAUSE.value])
    clicks = pl.col("clicks_since")
    cases = [
        (pl.col("ad").is_null(), "Not measured: the ad group is not in these reports."),
        (pl.col("audited_until").is_null(), "Not measured: the dates of the earlier reports are unknown."),
        (
            pl.col("is_overlapping"),
            "Not measured: the reports mix earlier and later days. Export by day, or only the later days.",
        ),
        (
            pl.col("days_since").is_null(),
            "Not measured: these reports have no dated traffic after the earlier audit.",
        ),
        (clicks.is_null(), "Not measured: these reports do not show this kind of traffic."),
        (clicks == 0, "No clicks since."),
        (is_cut, "Still had clicks. Unless they came before your upload, check that it was applied."),
        (IS_ADDITION, "Has clicks. The figures are the query's, in all ad groups."),
        (pl.lit(True), "Has clicks. The figures are all that the keyword bought."),
    ]
    return pl.coalesce(pl.when(condition).then(pl.lit(text)) for condition, text in cases)
