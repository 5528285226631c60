"""Lists what the platform hid from the reports, and what the import did not read."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from hetmatch_tf.platforms.result import (
    ImportedReports,
    Reconciliation,
    ReportSummary,
    SkipReason,
    TotalStatus,
    WarningCode,
)
from hetmatch_tf.platforms.result_formatting import SKIP_REASON_TEXTS, format_warning

_SCHEMA = pl.Schema(
    {
        "file": pl.String,
        "description": pl.String,
        "row_count": pl.Int64,
        "clicks": pl.Float64,
        "cost": pl.Float64,
    }
)
# These rows hold no traffic of their own.
_LAYOUT_REASONS = (SkipReason.BLANK, SkipReason.TOTAL, SkipReason.REPEATED_HEADER, SkipReason.OTHER_RECORD)
_MAX_HIDDEN_NOTICES = 5


class _Entry(NamedTuple):
    file: str | None
    description: str
    row_count: int | None = None
    clicks: float | None = None
    cost: float | None = None


def list_unread_data(imported: ImportedReports) -> pl.DataFrame:
    """Describes the data that an audit lacks.

    Args:
        imported: The result of `read_reports`.

    Returns:
        A table with the columns file, description, row_count, clicks and cost.
    """
    entries = [entry for report in imported.reports for entry in _list_report_entries(report)]
    entries += [_Entry(part.name, f"Not read, because it is {part.reason}") for part in imported.unread_parts]
    damage = imported.damaged.group_by("file", "reason", maintain_order=True).agg(pl.min("line"), pl.len())
    for file_name, reason, line, row_count in damage.iter_rows():
        entries.append(_Entry(file_name, f"Damaged, first on line {line}: {reason}", row_count))
    entries += [
        _Entry(None, format_warning(warning))
        for warning in imported.warnings
        if warning.code != WarningCode.NO_CLICKS_OR_BIDS
    ]
    return pl.DataFrame(entries, _SCHEMA, orient="row")


def list_import_notices(imported: ImportedReports) -> list[str]:
    """Summarizes the entries of `list_unread_data` that may change an audit's conclusions.

    Args:
        imported: The result of `read_reports`.

    Returns:
        Sentences.
    """
    checks = [report.reconciliation for report in imported.reports if report.reconciliation]
    hidden_notices = [
        _format_hidden_traffic(report.name, report.reconciliation)
        for report in imported.reports
        if report.reconciliation and report.reconciliation.hidden_clicks
    ]
    notices = hidden_notices[:_MAX_HIDDEN_NOTICES]
    if any(check.status == TotalStatus.MISMATCH for check in checks):
        notices.append("A report's rows do not add up to its own total. The Not read sheet names the file.")
    if imported.damaged.height:
        notices.append(
            f"Damaged rows that were not read: {imported.damaged.height:,}. See the Not read sheet."
        )
    warnings = [*imported.warnings, *(warning for report in imported.reports for warning in report.warnings)]
    if any(warning.code != WarningCode.NO_CLICKS_OR_BIDS for warning in warnings):
        notices.append("Reading the reports gave warnings. The Not read sheet lists them.")
    return notices


def _format_hidden_traffic(report_name: str, check: Reconciliation) -> str:
    cost = "" if check.hidden_cost is None else f", which cost {check.hidden_cost:,.2f}"
    return (
        f"{report_name}: the platform hides the search terms of {check.hidden_clicks:,.0f} more "
        f"clicks{cost}. The totals include them only if you also give a keyword report."
    )


def _list_report_entries(report: ReportSummary) -> Iterator[_Entry]:
    check = report.reconciliation
    if check and check.hidden_clicks:
        description = "Search terms that the platform hides"
        yield _Entry(report.name, description, None, check.hidden_clicks, check.hidden_cost)
    if check and check.stated_totals and check.status == TotalStatus.MISMATCH:
        description = (
            f"The file's {check.label!r}, which its rows do not add up to. Is it filtered or cut short?"
        )
        yield _Entry(report.name, description, None, check.stated_totals.clicks, check.stated_totals.cost)
    for reason, totals in report.skipped.items():
        if reason not in _LAYOUT_REASONS:
            description = f"Left out, because {SKIP_REASON_TEXTS[reason]}"
            yield _Entry(report.name, description, totals.row_count, totals.clicks, totals.cost)
    if report.unread_columns:
        yield _Entry(report.name, f"Columns not read: {', '.join(report.unread_columns)}")
    for warning in report.warnings:
        yield _Entry(report.name, format_warning(warning, report.name))
