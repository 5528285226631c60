"""Converts a sheet to typed rows with canonical field names and values, and accounts for its other rows."""

from dataclasses import dataclass, replace

import polars as pl

from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import Table
from hetmatch_tf.logs.batch import Batch, build_damaged_rows
from hetmatch_tf.logs.conversion import convert_rows
from hetmatch_tf.logs.formats import ValueFormats, infer_formats, validate_unambiguous
from hetmatch_tf.platforms import periods
from hetmatch_tf.platforms.field_values import convert_fields, convert_micros, strip_annotations
from hetmatch_tf.platforms.layout import validate_layout
from hetmatch_tf.platforms.result import SkipReason, WarningCode, WarningRecord
from hetmatch_tf.platforms.roles import assign_roles
from hetmatch_tf.platforms.row_selection import select_rows
from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import FIELD_KINDS, NUMBER_FIELDS, ROW_FIELD_KINDS, ReportKind, Role
from hetmatch_tf.platforms.words import list_unknown_columns

_OTHER_ROWS_TABLE = Table(
    "other rows",
    {"reason": "text", "label": "text", "clicks": "tally", "cost": "amount", "cost_micros": "tally"},
    required=[],
)
_ROLE = pl.col("role")
_SKIP_REASONS = [reason.value for reason in SkipReason]
_FIELD_DESCRIPTIONS = {"serving_status": "status", "entity": "record type", "list_flag": "keyword or list"}
_MAX_VALUE_LENGTH = 40
_MAX_LISTED_VALUES = 10
# If this many rows determine the decimal mark, the others are not examined.
_DECIMAL_SAMPLE_SIZE = 10_000


@dataclass(frozen=True)
class Report:
    """The typed content of one sheet.

    Attributes:
        sheet: The sheet that it was read from.
        rows: The data rows. They have the fields of `ROW_FIELD_KINDS`, null where the sheet lacks one, and
            also `role` (see `Role`), `platform`, and `start` and `end`, the first and last day of the row.
        totals: The sheet's own total rows, with the columns `label`, `clicks` and `cost`.
        damaged: The rows that could not be read, as in `Batch.damaged`.
        period: The stated period, or else that of the rows. It may be `UNKNOWN_PERIOD`.
        skipped: The valid rows that are not in `rows`, for each reason that occurred. They have at least
            the columns `clicks` and `cost`.
        input_row_count: The number of rows below the header: those in `rows`, `skipped` and `damaged`.
        warnings: The warnings about the values of `rows`.
    """

    sheet: Sheet
    rows: pl.DataFrame
    totals: pl.DataFrame
    damaged: pl.DataFrame
    period: periods.Period
    skipped: dict[SkipReason, pl.DataFrame]
    input_row_count: int
    warnings: tuple[WarningRecord, ...] = ()


def read_report(sheet: Sheet, options: ReadOptions) -> Report:
    """Converts a sheet to a report.

    Args:
        sheet: The text cells and their layout.
        options: The read options. Only `decimal` and `date_order` apply here.

    Returns:
        The report.

    Raises:
        InputError: The kind of report, a date or a number is ambiguous.
    """
    validate_layout(sheet.name, sheet.header, sheet.layout)
    selected = select_rows(sheet)
    raw_rows = strip_annotations(selected.data)
    stated_dates = periods.find_stated_dates(sheet.name, sheet.title_lines)
    formats = _resolve_formats(sheet, raw_rows, selected.other, stated_dates, options)

    other = _convert_other_rows(sheet, selected.other, formats)
    data = convert_fields(sheet, Batch(raw_rows, other.damaged), formats)
    data = _reject_unknown_values(sheet, Batch(assign_roles(sheet, data.rows), data.damaged))

    rows = data.rows
    skipped_rows = other.rows
    is_skipped = rows["role"].is_in(_SKIP_REASONS)
    if is_skipped.any():
        unused_rows = rows.filter(is_skipped).select("clicks", "cost", "currency", reason="role")
        skipped_rows = pl.concat([skipped_rows, unused_rows], how="diagonal")
        rows = rows.filter(~is_skipped)
    warnings = _collect_warnings(rows)

    period = periods.parse_period(stated_dates, formats.date_order)
    rows = rows.select(*ROW_FIELD_KINDS, "role").with_columns(platform=pl.lit(sheet.layout.platform))
    rows = _add_day_ranges(rows, period)
    if period == periods.UNKNOWN_PERIOD and rows.height:
        period = periods.compute_period(rows)
    return Report(
        sheet=sheet,
        rows=rows,
        totals=other.rows.filter(reason=SkipReason.TOTAL.value).select("label", "clicks", "cost"),
        damaged=data.damaged,
        period=period,
        skipped={SkipReason(part["reason"][0]): part for part in skipped_rows.partition_by("reason")},
        input_row_count=sheet.cells.rows.height + sheet.cells.damaged.height,
        warnings=warnings,
    )


def _resolve_formats(
    sheet: Sheet,
    raw_rows: pl.DataFrame,
    other_rows: pl.DataFrame,
    stated_dates: pl.Series,
    options: ReadOptions,
) -> ValueFormats:
    formats = ValueFormats(options.decimal_mark, options.date_order)
    if raw_rows.height > _DECIMAL_SAMPLE_SIZE:
        sample = raw_rows.head(_DECIMAL_SAMPLE_SIZE)
        formats = infer_formats(
            formats, sheet.name, sample, {name: FIELD_KINDS[name] for name in NUMBER_FIELDS}
        )
    formats = infer_formats(formats, sheet.name, raw_rows, FIELD_KINDS)
    if not formats.decimal_mark and other_rows.height:
        total_rows = strip_annotations(other_rows.filter(reason=SkipReason.TOTAL.value))
        formats = infer_formats(formats, sheet.name, total_rows, FIELD_KINDS)
    if not formats.decimal_mark:
        formats = replace(formats, decimal_mark=sheet.default_decimal_mark)
    if not formats.date_order and "day" in raw_rows.columns:
        formats = replace(formats, date_order=periods.infer_date_order(raw_rows["day"], stated_dates))
    validate_unambiguous(formats, sheet.name, raw_rows, FIELD_KINDS)
    return formats


def _convert_other_rows(sheet: Sheet, raw_rows: pl.DataFrame, formats: ValueFormats) -> Batch:
    """Converts the clicks and costs of the rows that are not data. Only totals and termless rows have any."""
    if raw_rows.is_empty():
        return Batch(pl.DataFrame(schema=_OTHER_ROWS_TABLE.dtypes), sheet.cells.damaged)
    has_metrics = pl.col("reason").is_in([SkipReason.TOTAL.value, SkipReason.NO_TERM.value])
    # A cell without a digit, such as a label or a note, is not an invalid number in these rows.
    raw_rows = raw_rows.with_columns(
        pl.when(has_metrics & pl.col(field).str.contains(r"\d")).then(field)
        for field in ("clicks", "cost", "cost_micros")
        if field in raw_rows
    )
    batch = convert_rows(sheet.name, Batch(raw_rows, sheet.cells.damaged), _OTHER_ROWS_TABLE, formats)
    cost = pl.coalesce("cost", convert_micros("cost_micros"))
    return Batch(batch.rows.with_columns(cost), batch.damaged)


def _reject_unknown_values(sheet: Sheet, batch: Batch) -> Batch:
    """Moves to `damaged` the rows that would be a bid or a negative only because a value is unknown."""
    reasons = []
    if sheet.layout.kind == ReportKind.BULK_DOWNLOAD:
        lacks_type = (_ROLE == Role.KEYWORD) & pl.col("entity").is_null()
        reasons.append(pl.when(lacks_type).then(pl.lit("the record type is empty")))
    for field, column in list_unknown_columns(batch.rows).items():
        # `--columns` translates only the header, so the values of a mapped column are often unknown.
        if field in ("status", "match_type") and field in sheet.layout.mapped_fields:
            continue
        role = Role.NEGATIVE if field == "list_flag" else Role.KEYWORD
        description = _FIELD_DESCRIPTIONS.get(field, field.replace("_", " "))
        value = pl.col(column).str.head(_MAX_VALUE_LENGTH)
        reasons.append(pl.when(_ROLE.eq(role)).then(pl.format(f"the {description} '{{}}' is unknown", value)))
    if not reasons:
        return batch
    rows = batch.rows.with_columns(reason=pl.coalesce(reversed(reasons)))
    excerpt = pl.format("keyword={}", "keyword")
    damaged = build_damaged_rows(sheet.name, rows.drop_nulls("reason"), pl.col("reason"), excerpt)
    return Batch(rows.filter(pl.col("reason").is_null()), pl.concat([batch.damaged, damaged]).sort("line"))


def _collect_warnings(rows: pl.DataFrame) -> tuple[WarningRecord, ...]:
    columns = list(list_unknown_columns(rows).values())
    if not columns:
        return ()
    values = rows.select(pl.coalesce(columns)).to_series().drop_nulls()
    listed_values = values.str.head(_MAX_VALUE_LENGTH).unique(maintain_order=True).head(_MAX_LISTED_VALUES)
    warning = WarningRecord(WarningCode.UNKNOWN_VALUES, count=len(values), values=tuple(listed_values))
    return (warning,) if len(values) else ()


def _add_day_ranges(rows: pl.DataFrame, period: periods.Period) -> pl.DataFrame:
    """Adds `start` and `end`. A row without a date covers the whole of `period`."""
    days = [pl.col(field).dt.truncate("1d") for field in ("last_day", "day") if rows[field].count()]
    first_days = days[-1:] if rows["day"].count() else []
    return rows.with_columns(
        start=pl.coalesce(*first_days, pl.lit(period.first_day)),
        end=pl.coalesce(*days, pl.lit(period.last_day)),
    )
