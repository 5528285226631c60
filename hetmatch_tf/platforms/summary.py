"""Accounts for every row of each report: written to a table, skipped for a reason, or damaged."""

import re
from collections import defaultdict

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.platforms.combination import CombinedReports
from hetmatch_tf.platforms.periods import UNKNOWN_PERIOD
from hetmatch_tf.platforms.reconciliation import reconcile_totals
from hetmatch_tf.platforms.report import Report
from hetmatch_tf.platforms.result import ReportSummary, RowTotals, SkipReason, WarningCode, WarningRecord
from hetmatch_tf.platforms.vocabulary import DETAIL_ROLES, PATTERNS, Role
from hetmatch_tf.platforms.window import WindowedReport

_COUNTED_ROLES = [*DETAIL_ROLES, Role.ORGANIC_QUERY]
_SUMMED_SCHEMA = pl.Schema(
    {"role": pl.String, "clicks": pl.Float64, "cost": pl.Float64, "currency": pl.String}
)


def summarize_reports(reports: list[WindowedReport], combined: CombinedReports) -> list[ReportSummary]:
    """Builds the summary of each report.

    Args:
        reports: The reports, in order of `report_rank`.
        combined: The result of `add_outcomes`.

    Returns:
        The summaries, in the same order.
    """
    sums = combined.rows.group_by("entity", "outcome").agg(
        sum_or_null("clicks"), sum_or_null("cost"), row_count=pl.len()
    )
    sums = combined.add_entity_columns(sums, "report_rank", "role", "currency")
    # The metrics of other rows are subtotals, or are not written.
    sums = sums.with_columns(pl.when(pl.col("role").is_in(_COUNTED_ROLES)).then(pl.col("clicks", "cost")))
    sums = sums.group_by("report_rank", "outcome", "currency").agg(
        pl.sum("row_count"), sum_or_null("clicks"), sum_or_null("cost")
    )
    sums_by_rank: dict[int, dict[str, pl.DataFrame]] = defaultdict(dict)
    for (rank, outcome), outcome_sums in sums.sort("outcome").group_by(
        "report_rank", "outcome", maintain_order=True
    ):
        sums_by_rank[rank][outcome] = outcome_sums
    return [_summarize_report(report, sums_by_rank[rank]) for rank, report in enumerate(reports)]


def _summarize_report(windowed: WindowedReport, sums_by_outcome: dict[str, pl.DataFrame]) -> ReportSummary:
    # A report's own totals cover all its rows, so they are checked before the window.
    report = windowed.original
    rows = _select_summed_columns(report.rows)
    detail_rows = rows.filter(pl.col("role").is_in(_COUNTED_ROLES))
    totals = RowTotals.from_rows(detail_rows)

    skipped_rows = report.skipped | {SkipReason.OUTSIDE_WINDOW: windowed.dropped_rows}
    skipped_rows = {
        reason: _select_summed_columns(rows) for reason, rows in skipped_rows.items() if rows.height
    }
    skipped_sums = {reason: rows.with_columns(row_count=1) for reason, rows in skipped_rows.items()}
    for outcome, sums in sums_by_outcome.items():
        if outcome not in TABLES:
            earlier_sums = skipped_sums.get(SkipReason(outcome), sums.clear())
            skipped_sums[SkipReason(outcome)] = pl.concat([earlier_sums, sums], how="diagonal_relaxed")

    reconciliation = None
    if totals.clicks is not None:
        campaign_rows = rows.filter(pl.col("role") == Role.CAMPAIGN)
        termless_rows = skipped_rows.get(SkipReason.NO_TERM, rows.clear())
        reconciliation = reconcile_totals(report.totals, campaign_rows, detail_rows, termless_rows)
    return ReportSummary(
        name=report.sheet.name,
        platform=report.sheet.layout.platform,
        kind=report.sheet.layout.kind,
        period=None if report.period == UNKNOWN_PERIOD else report.period,
        row_count=report.rows.height,
        totals=totals,
        reconciliation=reconciliation,
        skipped={reason: _add_sums(skipped_sums[reason]) for reason in SkipReason if reason in skipped_sums},
        warnings=_collect_warnings(report),
        input_row_count=report.input_row_count,
        written={outcome: _add_sums(sums) for outcome, sums in sums_by_outcome.items() if outcome in TABLES},
        damaged_row_count=report.damaged.height,
        unread_columns=report.sheet.layout.unread_columns,
        is_platform_assumed=report.sheet.layout.is_platform_assumed,
    )


def _add_sums(sums: pl.DataFrame) -> RowTotals:
    return RowTotals.from_rows(sums, int(sums["row_count"].sum()))


def _select_summed_columns(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.lit(None, dtype).alias(column)
        for column, dtype in _SUMMED_SCHEMA.items()
        if column not in rows.columns
    ).select(_SUMMED_SCHEMA.names())


def _collect_warnings(report: Report) -> list[WarningRecord]:
    warnings = list(report.warnings)
    uncounted_reasons = (
        SkipReason.BLANK,
        SkipReason.TOTAL,
        SkipReason.REPEATED_HEADER,
        SkipReason.OTHER_RECORD,
    )
    skipped_count = sum(
        rows.height for reason, rows in report.skipped.items() if reason not in uncounted_reasons
    )
    for title_line in report.sheet.title_lines:
        match = re.match(PATTERNS["stated_rows"], title_line)
        if match and int(match[1]) != report.rows.height + skipped_count:
            warnings.append(WarningRecord(WarningCode.ROW_COUNT_MISMATCH, count=int(match[1])))
    if report.sheet.guessed_encoding:
        warnings.append(WarningRecord(WarningCode.GUESSED_ENCODING, values=(report.sheet.guessed_encoding,)))
    return warnings
