"""Parses dates and times in common formats, and converts them to UTC."""

from datetime import datetime
from typing import Any

import polars as pl

from hetmatch_tf.logs.written_times import MAX_DAY, MAX_MONTH, parse_written_times

TIME_DTYPE = pl.Datetime("us")

_ISO_FORMATS = [
    "%Y-%m-%d",
    *(f"%Y-%m-%d{separator}%H:%M:%S%.f{zone}" for separator in " T" for zone in ("", "Z", " UTC", "%#z")),
]
# A date that starts with the day and the month as numbers, in either order, after an optional weekday.
_NUMERIC_DATE = (
    r"^(?:\pL+[.,\s]+)?(?<first>\d\d?)(?<separator>[-/.])\s?(?<second>\d\d?)[-/.]\s?(?:\d\d|\d{4})(?:\D|$)"
)

_MICROSECONDS_PER_SECOND = 1e6
_SECONDS_PER_DAY = 86_400
# Spreadsheets store a date as a serial day number. These are the years 1990 to 2100, and 1970-01-01.
_SERIAL_DAY_RANGE = (32_874, 73_050)
_SERIAL_DAY_OF_EPOCH = 25_569
# The format of a number that is a year-first date, by its range. A month before 2013 is omitted, because
# 201201 is also a date with a two-digit year.
_COMPACT_FORMATS = [
    (2013_01, 2099_12, "%Y%m"),
    (1900_01_01, 2100_01_01, "%Y%m%d"),
    (1900_01_01_0000, 2100_01_01_0000, "%Y%m%d%H%M"),
    (1900_01_01_000000, 2100_01_01_000000, "%Y%m%d%H%M%S"),
    (1900_01_01_000000_000, 2100_01_01_000000_000, "%Y%m%d%H%M%S%3f"),
]
# Ten digits may be a date and an hour, a date with a two-digit year and a time, or Unix seconds from 2032.
_HOUR_FORMAT = (1970_01_01_00, 2099_12_31_23, "%Y%m%d%H")
_SHORT_YEAR_FORMAT = (21_01_01_0000, 99_12_31_2359, "%y%m%d%H%M")
# Unix times are from 1990 to 2255. Smaller numbers are more likely counters or dates in another order.
_EPOCH_SECONDS_RANGE = (631_152_000, 9e9)
# Seconds, milliseconds, microseconds and nanoseconds.
_MICROSECONDS_PER_EPOCH_UNIT = (1e6, 1e3, 1, 1e-3)

# Databases and exporters write these for an unknown time: zero or less, the minimum or maximum of an integer
# or a date type, or only nines. Zero in another time zone is within a day of 1970-01-01.
_PLACEHOLDER_TEXT = r"""(?x)^(?:
    (?: -\d+ | 0*[01] | 9{6,} | (?:2147483647|4294967295|253402300799)(?:000|999)? | 9223372036854775807 )
        (?:\.0*)? $
    | -?infinity $
    | (?: 0000-?00-?00 | 0*1-?01-?01 | 1899-?12-?3[01] | 19[07]0-?01-?01 | [29]999-?12-?31 )
        (?: [\sT] | (?:0*|235959) (?:\.0)? $ )
    | (?: 00?[/.]00?[/.]0000 | 0?1[/.]0?1[/.]0001 ) (?:\s|$)
)"""
_FIRST_REAL_TIME = datetime(1970, 1, 2)
_END_OF_REAL_TIMES = datetime(2099, 12, 31)
_MAX_INT32_TIME = datetime(2038, 1, 19, 3, 14, 7)


def parse_times(texts: pl.Series, date_order: str) -> pl.Series:
    """Converts strings to times. A time without a zone is UTC.

    Args:
        texts: Trimmed strings, which may be null.
        date_order: "dmy", "mdy" or "ymd". If it is empty, each date determines its own order.

    Returns:
        A `TIME_DTYPE` series of the same length, null where a value is not a time.
    """
    times = _parse_iso_times(texts)
    if times.null_count() == texts.null_count():
        return times
    # With a leading zero, 040326 is a date in an unknown order, and not the spreadsheet day 40326.
    times = times.fill_null(convert_numbers_to_times(texts.set(texts.str.starts_with("0"), None)))

    unparsed = texts.filter(times.is_null()).drop_nulls().unique()
    if unparsed.is_empty():
        return times
    parsed = parse_written_times(unparsed, date_order)
    return times.fill_null(texts.replace_strict(unparsed, parsed, default=None))


def convert_numbers_to_times(numbers: pl.Series) -> pl.Series:
    """Converts numbers to times. The magnitude of each number determines its encoding.

    Args:
        numbers: Spreadsheet day numbers, year-first dates such as 202601 or 2026013115, or Unix times in
            seconds to nanoseconds. They may be strings.

    Returns:
        A `TIME_DTYPE` series of the same length, null where a number is none of those.
    """
    values = numbers.cast(pl.Float64, strict=False)
    # A float cannot hold all of 17 digits.
    integers = numbers.cast(pl.Int64, strict=False).fill_null(values.cast(pl.Int64, strict=False))
    value = pl.col("value")
    serial_seconds = ((value - _SERIAL_DAY_OF_EPOCH) * _SECONDS_PER_DAY).round()
    serial_time = _convert_epoch_time(serial_seconds, _MICROSECONDS_PER_SECOND)

    # The first range that contains a value applies. The order matters, because the range of Unix seconds
    # contains the ten-digit dates.
    time: Any = pl.when(value.is_between(*_SERIAL_DAY_RANGE)).then(serial_time)
    compact_formats = list(_COMPACT_FORMATS)
    if _is_majority_format(integers, *_HOUR_FORMAT):
        compact_formats.append(_HOUR_FORMAT)
    if _is_majority_format(integers, *_SHORT_YEAR_FORMAT):
        time = time.when(value.is_between(*_SHORT_YEAR_FORMAT[:2])).then(None)
    for minimum, maximum, time_format in compact_formats:
        is_in_range = integers.is_between(minimum, maximum)
        if is_in_range.any():
            time = time.when(is_in_range).then(_parse_digits(integers, time_format))
    for microseconds_per_unit in _MICROSECONDS_PER_EPOCH_UNIT:
        seconds = value * microseconds_per_unit / _MICROSECONDS_PER_SECOND
        epoch_time = _convert_epoch_time(value, microseconds_per_unit)
        time = time.when(seconds.is_between(*_EPOCH_SECONDS_RANGE)).then(epoch_time)
    return values.to_frame("value").select(time.alias(numbers.name)).to_series()


def find_placeholders(raw_values: pl.Series, times: pl.Series) -> pl.Series:
    """Finds the values, such as 0 and 9999-12-31, that stand for an unknown time.

    Args:
        raw_values: Trimmed strings, numbers or times.
        times: The same values as `TIME_DTYPE`, null where they could not be converted.

    Returns:
        A Boolean series of the same length, without nulls.
    """
    is_real = times.is_between(_FIRST_REAL_TIME, _END_OF_REAL_TIMES, closed="left")
    is_placeholder = ~is_real | (times == _MAX_INT32_TIME)
    if times.null_count() > raw_values.null_count():
        is_placeholder = is_placeholder.fill_null(raw_values.cast(pl.String).str.contains(_PLACEHOLDER_TEXT))
    return is_placeholder.fill_null(False)


def _is_majority_format(integers: pl.Series, minimum: int, maximum: int, time_format: str) -> bool:
    """Tests whether at least half of the integers in a range fit a format. About 1% of Unix times do."""
    candidates = integers.filter(integers.is_between(minimum, maximum))
    return not candidates.is_empty() and 2 * _parse_digits(candidates, time_format).count() >= len(candidates)


def _parse_digits(integers: pl.Series, time_format: str) -> pl.Series:
    digits = integers.cast(pl.String)
    # Polars requires a day with a month, and minutes with an hour.
    if time_format.endswith("%m"):
        digits, time_format = digits + "01", time_format + "%d"
    elif time_format.endswith("%H"):
        digits, time_format = digits + "00", time_format + "%M"
    return digits.str.to_datetime(time_format, time_unit="us", strict=False)


def find_date_order_examples(texts: pl.Series) -> dict[str, str]:
    """Finds dates that are valid in only one order of day and month.

    Args:
        texts: Trimmed strings.

    Returns:
        For each of "dmy" and "mdy" that some date requires, the first such date.
    """
    if texts.is_empty():
        return {}
    dates = _extract_numeric_dates(texts)
    first = pl.col("first")
    second = pl.col("second")
    dates_by_order = {
        # No locale writes the month first with dots.
        "dmy": dates.filter(
            first.is_between(MAX_MONTH + 1, MAX_DAY) | pl.col("has_dots"), second <= MAX_MONTH
        ),
        "mdy": dates.filter(second.is_between(MAX_MONTH + 1, MAX_DAY), first <= MAX_MONTH),
    }
    return {order: examples["text"][0] for order, examples in dates_by_order.items() if examples.height}


def find_ambiguous_dates(texts: pl.Series) -> pl.Series:
    """Finds the values, such as 03/04/2026, that are different dates with the day or the month first.

    Args:
        texts: Trimmed strings.

    Returns:
        The ambiguous values.
    """
    if texts.is_empty():
        return texts
    first = pl.col("first")
    second = pl.col("second")
    ambiguous = _extract_numeric_dates(texts).filter(
        first != second,
        first.is_between(1, MAX_MONTH),
        second.is_between(1, MAX_MONTH),
        ~pl.col("has_dots"),
    )
    return ambiguous["text"]


def _extract_numeric_dates(texts: pl.Series) -> pl.DataFrame:
    """Returns `text`, `first`, `second` and `has_dots` for each value that matches `_NUMERIC_DATE`."""
    dates = texts.filter(texts.str.contains(_NUMERIC_DATE))
    groups = dates.str.extract_groups(_NUMERIC_DATE).struct.unnest()
    return groups.select(
        text=dates,
        first=pl.col("first").cast(pl.Int32, strict=False),
        second=pl.col("second").cast(pl.Int32, strict=False),
        has_dots=pl.col("separator") == ".",
    )


def _convert_epoch_time(amount: pl.Expr, microseconds_per_unit: float) -> pl.Expr:
    return (amount * microseconds_per_unit).round().cast(pl.Int64, strict=False).cast(TIME_DTYPE)


def _parse_iso_times(texts: pl.Series) -> pl.Series:
    """The fast path: parses the values that have the same ISO format as the first one."""
    # Polars would parse the 03 of 03-04-26 as a year.
    candidates = texts.set(~texts.str.contains(r"^\d{4}-"), None)
    first_value = candidates.drop_nulls().head(1)
    for time_format in _ISO_FORMATS:
        if first_value.str.to_datetime(time_format, strict=False).count():
            times = candidates.str.to_datetime(time_format, time_unit="us", strict=False, cache=False)
            return times.cast(TIME_DTYPE)
    return pl.Series(texts.name, dtype=TIME_DTYPE).clear(len(texts))
