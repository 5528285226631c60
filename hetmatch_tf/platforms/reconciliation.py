"""Compares the rows of a report with the report's own totals."""

import polars as pl

from hetmatch_tf.platforms.result import Reconciliation, RowTotals, TotalStatus
from hetmatch_tf.platforms.vocabulary import PATTERNS

# The label of the total that a bulk download's campaign rows add up to.
_CAMPAIGN_ROWS_LABEL = "Campaign rows"
_CLICK_TOLERANCE = 0.5
# Each cost is rounded to a cent, and a total is not the sum of the rounded costs.
_COST_TOLERANCE_PER_ROW = 0.005
_FLOAT_TOLERANCE = 1e-6


def reconcile_totals(
    total_rows: pl.DataFrame,
    campaign_rows: pl.DataFrame,
    detail_rows: pl.DataFrame,
    termless_rows: pl.DataFrame,
) -> Reconciliation:
    """Looks for a total of a report that equals the sum of its rows, before any date window.

    Args:
        total_rows: `Report.totals`.
        campaign_rows: The report's campaign rows, with `clicks` and `cost`.
        detail_rows: Its terms, keywords and targets, with `clicks`, `cost` and `currency`.
        termless_rows: Its rows that were skipped for lack of a term, which a total may include.

    Returns:
        The outcome, with the total that it refers to.
    """
    campaign_totals = campaign_rows.select("clicks", "cost").with_columns(label=pl.lit(_CAMPAIGN_ROWS_LABEL))
    totals = pl.concat([total_rows, campaign_totals], how="diagonal").drop_nulls("clicks")

    is_hidden = pl.col("label").str.contains(PATTERNS["hidden_total"])
    hidden = RowTotals.from_rows(totals.filter(is_hidden))

    # A report by device or by day has one total for each segment, sometimes below an overall total.
    candidates = []
    for same_label_totals in totals.filter(~is_hidden).partition_by("label"):
        candidates += [same_label_totals, same_label_totals.head(1)]
    if not candidates:
        return Reconciliation(TotalStatus.ABSENT, hidden_clicks=hidden.clicks, hidden_cost=hidden.cost)

    row_sets = [detail_rows, pl.concat([detail_rows, termless_rows], how="vertical_relaxed")]
    matches = (candidate for rows in row_sets for candidate in candidates if _has_equal_sums(rows, candidate))
    match = next(matches, None)
    status = TotalStatus.MISMATCH if match is None else TotalStatus.MATCH
    stated_rows = candidates[0] if match is None else match
    stated_totals = RowTotals.from_rows(stated_rows)
    return Reconciliation(status, stated_rows["label"][0], stated_totals, hidden.clicks, hidden.cost)


def _has_equal_sums(detail_rows: pl.DataFrame, total_rows: pl.DataFrame) -> bool:
    click_difference = abs(float(detail_rows["clicks"].sum()) - float(total_rows["clicks"].sum()))
    if click_difference >= _CLICK_TOLERANCE:
        return False
    # A total over several currencies is converted to one of them.
    if not total_rows["cost"].count() or RowTotals.from_rows(detail_rows).costs_by_currency:
        return True
    cost_difference = abs(float(detail_rows["cost"].sum()) - float(total_rows["cost"].sum()))
    rounded_value_count = int((detail_rows["cost"] > 0).sum()) + total_rows.height
    return cost_difference <= _COST_TOLERANCE_PER_ROW * rounded_value_count + _FLOAT_TOLERANCE
