"""Formats the result of the `import` command as text."""

from collections.abc import Sequence

from hetmatch_tf.logs.notes import MAX_LISTED_NAMES, format_count, format_encoding_note
from hetmatch_tf.logs.validation import format_damage_notes
from hetmatch_tf.platforms.result import (
    ImportResult,
    Reconciliation,
    ReportSummary,
    RowTotals,
    SkipReason,
    TotalStatus,
    WarningCode,
    WarningRecord,
)
from hetmatch_tf.platforms.vocabulary import PLATFORMS

_MIN_TABLE_NAME_WIDTH = 10
_TABLE_NOTES = {
    "ads": " (settings)",
    "bids": " (their clicks are not added to the search terms' clicks)",
    "product_terms": " (on products and not on keywords, so left out of ad_clicks)",
    "ad_targets": " (automatic and product targets, so left out of bids)",
}
SKIP_REASON_TEXTS = {
    SkipReason.BLANK: "they are blank",
    SkipReason.TOTAL: "they are totals",
    SkipReason.REPEATED_HEADER: "they repeat the header",
    SkipReason.NO_TERM: "they have no search term, keyword or product id",
    SkipReason.OTHER_RECORD: "they are other records, such as ads",
    SkipReason.ITEM_VARIANT: "they are further variants or images of a product",
    SkipReason.OTHER_AD_PRODUCT: "they are not Sponsored Products",
    SkipReason.OUTSIDE_WINDOW: "they are before --since or after --until",
    SkipReason.PRODUCT_TARGET: "they are product targets that name no product",
    SkipReason.DUPLICATE: "another file has the same terms for days that overlap or may",
    SkipReason.REMOVED: "they are removed or archived",
    SkipReason.REPEATED_ITEM: "an earlier row has the same product id",
    SkipReason.UNLINKED_LIST: "no campaign links their shared list",
}
# The metrics of these rows repeat those of other rows.
_REASONS_WITHOUT_METRICS = (SkipReason.TOTAL, SkipReason.OTHER_RECORD)


def format_import_result(result: ImportResult) -> str:
    """Formats what was read from each report, followed by the tables that were written.

    Args:
        result: The result of `import_reports`.

    Returns:
        Lines of text, without a final line feed.
    """
    lines = []
    for report in result.reports:
        lines += _format_report(report)
    lines += [f"Not read: {part.name}, which is {part.reason}" for part in result.unread_parts]
    lines += format_damage_notes(result.damaged)
    lines += ["", f"Wrote {result.output_directory}"]
    name_width = max(_MIN_TABLE_NAME_WIDTH, *map(len, result.row_counts))
    for table, row_count in result.row_counts.items():
        clicks = f", {format_count(result.click_count, 'click')}" if table == "ad_clicks" else ""
        lines.append(f"  {table:<{name_width}} {format_count(row_count, 'row')}{clicks}")
    lines += [format_warning(warning) for warning in result.warnings]
    return "\n".join(lines)


def _format_report(report: ReportSummary) -> list[str]:
    platform_name = PLATFORMS[report.platform].name
    description = report.kind if report.is_platform_assumed else f"{platform_name} {report.kind}"
    heading = f"{report.name}: {description}"
    if report.period:
        heading += f", {report.period.first_day:%Y-%m-%d} to {report.period.last_day:%Y-%m-%d}"

    details = []
    if report.reconciliation is not None:
        details += [_format_metrics(report.totals), *_format_reconciliation(report.reconciliation)]
    details += _format_row_outcomes(report)
    if report.is_platform_assumed:
        details.append(f"no column identifies the platform, so the rows are filed under {platform_name}")
    if report.unread_columns:
        details.append(f"columns not read: {', '.join(map(repr, report.unread_columns))}")
    details += [format_warning(warning, report.name) for warning in report.warnings]
    return [heading, *(f"  {detail}" for detail in details)]


def _format_metrics(totals: RowTotals) -> str:
    costs = [f"{cost:,.2f} {currency}".strip() for currency, cost in totals.costs_by_currency.items()]
    if totals.cost is not None:
        costs.append(f"{totals.cost:,.2f}")
    clicks = format_count(totals.clicks or 0, "click")
    return f"{clicks}, cost {' and '.join(costs)}" if costs else clicks


def _format_reconciliation(reconciliation: Reconciliation) -> list[str]:
    if reconciliation.stated_totals is None:
        lines = ["the file has no total to check against"]
    elif reconciliation.status == TotalStatus.MATCH:
        lines = [f"agrees with the file's {reconciliation.label!r}"]
    else:
        stated_metrics = _format_metrics(reconciliation.stated_totals)
        lines = [
            f"WARNING: the file's {reconciliation.label!r} has {stated_metrics}. "
            "Is it filtered, edited or cut short?"
        ]
    if reconciliation.hidden_clicks is not None:
        lines.append(
            f"{reconciliation.hidden_clicks:,.0f} more clicks are on search terms that the platform hides"
        )
    return lines


def _format_row_outcomes(report: ReportSummary) -> list[str]:
    """Returns lines whose row counts add up to `report.input_row_count`."""
    lines = [
        f"read into {table}: {_format_totals(totals)}{_TABLE_NOTES.get(table, '')}"
        for table, totals in report.written.items()
    ]
    for reason, totals in report.skipped.items():
        figures = (
            format_count(totals.row_count, "row")
            if reason in _REASONS_WITHOUT_METRICS
            else _format_totals(totals)
        )
        lines.append(f"left out, because {SKIP_REASON_TEXTS[reason]}: {figures}")
    if report.damaged_row_count:
        lines.append(f"damaged: {format_count(report.damaged_row_count, 'row')}")
    return [
        f"{format_count(report.input_row_count, 'row')} below the header:",
        *(f"  {line}" for line in lines),
    ]


def _format_totals(totals: RowTotals) -> str:
    rows = format_count(totals.row_count, "row")
    return rows if totals.clicks is None else f"{rows}, {_format_metrics(totals)}"


def _format_names(names: Sequence[str]) -> str:
    remainder = f" and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(map(repr, names[:MAX_LISTED_NAMES])) + remainder


def format_warning(warning: WarningRecord, report_name: str = "") -> str:
    """Formats a warning of an import.

    Args:
        warning: The warning.
        report_name: The name of the report that it is about, if it is about one.

    Returns:
        One line of text.
    """
    names = _format_names(warning.values)
    rows = format_count(warning.count, "row")
    negatives = format_count(warning.count, "negative")
    match warning.code:
        case WarningCode.ROW_COUNT_MISMATCH:
            return f"WARNING: the file says that it has {rows}"
        case WarningCode.GUESSED_ENCODING:
            return format_encoding_note(report_name, warning.values[0])
        case WarningCode.UNKNOWN_VALUES:
            return f"WARNING: unknown values were read as empty in {rows}: {names}"
        case WarningCode.MIXED_CURRENCIES:
            return (
                f"WARNING: costs and bids are in {', '.join(warning.values)}. They are not converted, "
                "and the ads of each currency have their own advertiser_id."
            )
        case WarningCode.UNMATCHED_COLUMNS:
            return f"WARNING: --columns names {', '.join(map(repr, warning.values))}, which no report has."
        case WarningCode.REPLACED_ROWS:
            return f"WARNING: this import removed or changed {rows} of the earlier import."
        case WarningCode.UNKNOWN_ACCOUNT:
            return (
                f"WARNING: no account is named in {names}, and no account evidently has the same campaigns. "
                "Those ads are a separate account. To join an account, export the account column too."
            )
        case WarningCode.INFERRED_ACCOUNT:
            return f"No account is named in {names}. Those ads joined the account that has their campaigns."
        case WarningCode.SUMMED_UNDATED_REPORTS:
            return (
                f"WARNING: without dates, {names} counted as another period than the other undated reports, "
                "because the metrics differ. If the periods overlap, export the reports with their dates."
            )
        case WarningCode.UNMATCHED_NEGATIVES:
            return (
                f"WARNING: no ad is in {names}, so {negatives} cannot block anything. "
                "Import them with a report that names the same accounts, campaigns and ad groups."
            )
        case WarningCode.WIDENED_NEGATIVES:
            return (
                f"WARNING: no ad is in {names} by name, so {negatives} went "
                "to the ads whose reports lack a campaign or ad group column."
            )
        case WarningCode.EMPTY_SHARED_LISTS:
            return (
                f"WARNING: the words of the shared lists {names} are not in the files. "
                "Download those lists, and import them too."
            )
        case WarningCode.UNLINKED_SHARED_LISTS:
            return (
                f"WARNING: no campaign links the shared lists {names}, so the import "
                f"leaves out {negatives}. Also import a report that links them."
            )
        case WarningCode.NO_CLICKS_OR_BIDS:
            return "A run also needs clicks or bids. Import a search-term or keyword report with this."
