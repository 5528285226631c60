"""Applies `--since` and `--until` to a report."""

from dataclasses import dataclass, replace
from datetime import timedelta

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.platforms.periods import UNKNOWN_PERIOD, compute_period
from hetmatch_tf.platforms.report import Report
from hetmatch_tf.platforms.vocabulary import DETAIL_ROLES, METRIC_FIELDS, Role

# From the start of a day to its last representable time.
_DAY_DURATION = timedelta(days=1, microseconds=-1)
_QUERY_ROLES = [Role.SEARCH_TERM, Role.PRODUCT_TERM, Role.ORGANIC_QUERY]


@dataclass(frozen=True)
class WindowedReport:
    """A report before and after the date window.

    Attributes:
        original: The whole report.
        kept: The report with only the remaining rows, and their period.
        dropped_rows: The rows outside the window.
    """

    original: Report
    kept: Report
    dropped_rows: pl.DataFrame


def apply_window(report: Report, options: ReadOptions) -> WindowedReport:
    """Drops the rows whose days are all outside the date window.

    The window applies to queries, and to keywords and targets that have metrics. Other rows,
    such as negative keywords and products, describe the account and not a period, so they are kept.

    Args:
        report: The report.
        options: The read options, with the window.

    Returns:
        The kept and the dropped rows. Without a window, every row is kept.

    Raises:
        InputError: A row that the window applies to has no dates, or is a sum over days both inside and
            outside the window.
    """
    if not options.since and not options.until:
        return WindowedReport(report, report, report.rows.clear())

    role = pl.col("role")
    has_metrics = pl.any_horizontal(
        False, *(pl.col(field).is_not_null() for field in METRIC_FIELDS if field in report.rows)
    )
    is_time_dependent = role.is_in(_QUERY_ROLES) | (role.is_in(DETAIL_ROLES) & has_metrics)
    is_time_dependent = is_time_dependent.fill_null(False)

    window_start, window_end = options.window
    row_start = pl.col("start")
    row_end = pl.col("end") + _DAY_DURATION
    is_inside = (row_start >= window_start) & (row_end <= window_end)
    is_outside = (row_end < window_start) | (row_start > window_end)

    time_dependent_rows = report.rows.filter(is_time_dependent)
    _validate_dated(report.sheet.name, time_dependent_rows, options)
    _validate_not_straddling(report.sheet.name, time_dependent_rows.filter(~is_inside, ~is_outside), options)

    is_dropped = is_time_dependent & is_outside
    dropped_rows = report.rows.filter(is_dropped)
    kept_rows = report.rows.filter(~is_dropped)
    # The period decides which of two overlapping reports is counted, so it must describe the kept rows.
    period = compute_period(kept_rows) if dropped_rows.height and kept_rows.height else report.period
    return WindowedReport(report, replace(report, rows=kept_rows, period=period), dropped_rows)


def format_window(options: ReadOptions) -> str:
    """Formats the date window for an error message.

    Args:
        options: The read options.

    Returns:
        The flags that are set, such as "--since=2026-05-01 --until=2026-05-31".
    """
    values_by_flag = {"--since": options.since, "--until": options.until}
    return " ".join(f"{flag}={value}" for flag, value in values_by_flag.items() if value)


def _validate_dated(sheet_name: str, rows: pl.DataFrame, options: ReadOptions) -> None:
    undated_count = rows.filter(pl.col("start") == UNKNOWN_PERIOD.first_day).height
    if undated_count:
        raise InputError(
            f"{sheet_name}: cannot apply {format_window(options)}, because {undated_count:,} of "
            f"{rows.height:,} rows have no date and the report states no period. Export it segmented by day, "
            "name its date column with --columns=YOURS=time, or import it without --since and --until."
        )


def _validate_not_straddling(sheet_name: str, straddling_rows: pl.DataFrame, options: ReadOptions) -> None:
    if straddling_rows.is_empty():
        return
    first_day, last_day = compute_period(straddling_rows.head(1))
    raise InputError(
        f"{sheet_name}: cannot apply {format_window(options)}, because a row is a total for "
        f"{first_day:%Y-%m-%d} to {last_day:%Y-%m-%d}, which is only partly in that window and cannot be "
        "split. Export the report segmented by day, or choose a window with all or none of those days."
    )
