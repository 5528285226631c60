"""Infers what a single value may not determine: a file's decimal mark and its order of day and month."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.tables import NUMBER_KINDS
from hetmatch_tf.logs.numbers import count_decimal_marks, find_ambiguous_numbers, infer_decimal_mark
from hetmatch_tf.logs.times import find_ambiguous_dates, find_date_order_examples

_TIME_KINDS = ("time",)
# A tally is an integer, so 1,234 is not ambiguous in a column of that kind.
_FRACTIONAL_KINDS = ("number", "amount")


@dataclass(frozen=True)
class ValueFormats:
    """How a file writes numbers and dates.

    Attributes:
        decimal_mark: "." or ",". Empty if unknown.
        date_order: "dmy", "mdy" or "ymd". Empty if unknown.
    """

    decimal_mark: str = ""
    date_order: str = ""


def infer_formats(
    known: ValueFormats, path: str, raw_rows: pl.DataFrame, column_kinds: dict[str, str]
) -> ValueFormats:
    """Fills in the unknown formats that some rows determine.

    Args:
        known: The formats so far. A format that is set does not change.
        path: The file, for the error message.
        raw_rows: Unconverted rows.
        column_kinds: The kind of each column, as in `schemas/tables.toml`.

    Returns:
        The updated formats. A format that the rows do not determine stays empty.

    Raises:
        InputError: The rows have both day-first and month-first dates.
    """
    date_order = known.date_order or _infer_date_order(path, raw_rows, column_kinds)
    decimal_mark = known.decimal_mark
    if not decimal_mark:
        decimal_mark = infer_decimal_mark(_collect_texts(raw_rows, column_kinds, NUMBER_KINDS))
    return ValueFormats(decimal_mark, date_order)


def infer_common_formats(
    known: ValueFormats, samples: Iterable[pl.DataFrame], column_kinds: dict[str, str]
) -> ValueFormats | None:
    """Infers the formats of many files at once, which is much faster than for each file.

    Args:
        known: The formats that the options set.
        samples: Unconverted rows. Each element may combine several files.
        column_kinds: The kind of each column.

    Returns:
        The formats, or None if two values contradict each other or one remains ambiguous.
    """
    decimal_marks: set[str] = set()
    date_orders: set[str] = set()
    has_ambiguous_number = False
    has_ambiguous_date = False
    for sample in samples:
        dates = _collect_texts(sample, column_kinds, _TIME_KINDS)
        date_orders.update(find_date_order_examples(dates))
        has_ambiguous_date |= not find_ambiguous_dates(dates).is_empty()
        counts = count_decimal_marks(_collect_texts(sample, column_kinds, NUMBER_KINDS))
        decimal_marks.update(mark for mark, count in counts.items() if count)
        if not decimal_marks:
            numbers = _collect_texts(sample, column_kinds, _FRACTIONAL_KINDS)
            has_ambiguous_number |= not find_ambiguous_numbers(numbers).is_empty()

    decimal_marks = {known.decimal_mark} if known.decimal_mark else decimal_marks
    date_orders = {known.date_order} if known.date_order else date_orders
    if len(decimal_marks) > 1 or len(date_orders) > 1:
        return None
    if (has_ambiguous_number and not decimal_marks) or (has_ambiguous_date and not date_orders):
        return None
    return ValueFormats("".join(decimal_marks), "".join(date_orders))


def describe_ambiguity(formats: ValueFormats, raw_rows: pl.DataFrame, column_kinds: dict[str, str]) -> str:
    """Looks for a value that has two interpretations under the formats.

    Args:
        formats: The known formats.
        raw_rows: Unconverted rows.
        column_kinds: The kind of each column.

    Returns:
        A message that names the first such value and the flag that resolves it. Empty if there is none.
    """
    if not formats.date_order:
        dates = find_ambiguous_dates(_collect_texts(raw_rows, column_kinds, _TIME_KINDS))
        if not dates.is_empty():
            return (
                f"the date {dates[0]} could have the day or the month first, and no other date shows which. "
                "Pass --date_order=dmy or --date_order=mdy."
            )
    if not formats.decimal_mark:
        numbers = find_ambiguous_numbers(_collect_texts(raw_rows, column_kinds, _FRACTIONAL_KINDS))
        if not numbers.is_empty():
            return (
                f"{numbers[0]} could be thousands or a fraction, and no other number shows which. "
                "Pass --decimal=point or --decimal=comma."
            )
    return ""


def validate_unambiguous(
    formats: ValueFormats, path: str, raw_rows: pl.DataFrame, column_kinds: dict[str, str]
) -> None:
    """Checks that every value has one interpretation under the formats.

    Args:
        formats: The known formats.
        path: The file, for the error message.
        raw_rows: Unconverted rows.
        column_kinds: The kind of each column.

    Raises:
        InputError: A date or a number is ambiguous.
    """
    if ambiguity := describe_ambiguity(formats, raw_rows, column_kinds):
        raise InputError(f"{path}: {ambiguity}")


def _infer_date_order(path: str, raw_rows: pl.DataFrame, column_kinds: dict[str, str]) -> str:
    examples = find_date_order_examples(_collect_texts(raw_rows, column_kinds, _TIME_KINDS))
    if len(examples) > 1:
        raise InputError(
            f"{path}: {examples['dmy']} has the day first and {examples['mdy']} the month. Correct the "
            "file, or pass --date_order=dmy or --date_order=mdy to skip the other dates as damaged."
        )
    return next(iter(examples), "")


def _collect_texts(raw_rows: pl.DataFrame, column_kinds: dict[str, str], kinds: Collection[str]) -> pl.Series:
    """Concatenates the distinct, trimmed values of each string column whose kind is in `kinds`."""
    columns = [pl.Series(dtype=pl.String)]
    for column in raw_rows:
        kind = column_kinds.get(column.name)
        if kind in kinds and column.dtype == pl.String:
            # Such values are evidence of no format, and are cheaper to exclude than to deduplicate.
            if kind in _TIME_KINDS:
                is_evidence = ~column.str.contains(r"^[0-9]{4}")
            else:
                is_evidence = column.cast(pl.Int64, strict=False).is_null()
            columns.append(column.filter(is_evidence).drop_nulls().unique(maintain_order=True))
    return pl.concat(columns).str.strip_chars()
