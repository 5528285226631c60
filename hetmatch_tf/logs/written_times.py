"""The general, slower time parser, for formats such as "Sat, 14 Mar 2026 10:30:00 -0500".

A regular expression splits each value into named groups, and Polars expressions assemble the time.
"""

import polars as pl

MAX_MONTH = 12
MAX_DAY = 31
_MAX_HOUR = 24  # ISO 8601 allows 24:00 for the end of a day.
_SECONDS_LIMIT = 61  # Allows a leap second.
_MINUTES_PER_HOUR = 60
_HOURS_PER_HALF_DAY = 12
_MICROSECONDS_PER_SECOND = 1e6
# Two-digit years below this are in the 2000s, and the others in the 1900s.
_CENTURY_PIVOT = 70

_MONTH_NAMES = "january february march april may june july august september october november december"
# Full names, and abbreviations of three and four letters, such as "sep" and "sept".
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name[:3], name[:4], name)
}
# Abbreviations with several meanings, such as IST and CST, are omitted.
_UTC_OFFSET_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "wet": 0,
    "bst": 1,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "edt": -4,
    "est": -5,
    "cdt": -5,
    "mdt": -6,
    "mst": -7,
    "pdt": -7,
    "pst": -8,
}

_COMPACT_ISO_TIME = r"^(\d{4})(\d\d)(\d\d)[t _-](\d\d):?(\d\d):?(\d\d)"
_COMPACT_ISO_MINUTE = r"^(\d{4})(\d\d)(\d\d)[t _-](\d\d):?(\d\d)(z?)$"
_ISO_HOUR = r"^(\d{4})-?(\d\d)-?(\d\d)[t _-](\d\d)(z?)$"
_ISO_MONTH = r"^(\d{4})[-/](\d\d)$"
# The format of C's ctime, which has the year after the time of day.
_CTIME = r"^(\w{3} \w{3} +\d+) ([\d:]{8}(?: [a-z]+| [+-]\d{4})?) (\d{4})$"
# date_1, date_2 and date_3 are the year, the month and the day, in any order.
_TIME_GROUPS = r"""(?x)^
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,\s]+)?
    (?<date_1>\d{1,4}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s年]+
    (?<date_2>\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\s月]+
    (?<date_3>\d{1,4}) [.日]?
    (?: (?:t|[,:\s]+(?:at\s)?)
        (?<hour>\d{1,2}) [:.] (?<minute>\d\d) (?:[:.](?<second>\d\d(?:[.,]\d+)?))?
        \s* (?:(?<meridiem>[ap])\.?m\.?)? )?
    \s* (?<zone>[a-z]{1,4})? \s* (?:(?<sign>[+-]) (?<zone_hour>\d\d?) :? (?<zone_minute>\d\d)?)?
    (?:\[[\w/]+\])? $"""


def parse_written_times(texts: pl.Series, date_order: str) -> pl.Series:
    """Converts strings to UTC times.

    Args:
        texts: Trimmed strings.
        date_order: "dmy", "mdy" or "ymd". If it is empty, the day is first unless that is impossible.

    Returns:
        A datetime series of the same length, null where a value is not a time.
    """
    normalized = texts.str.to_lowercase()
    normalized = normalized.str.replace(_COMPACT_ISO_TIME, "$1-$2-$3 $4:$5:$6")
    normalized = normalized.str.replace(_COMPACT_ISO_MINUTE, "$1-$2-$3 $4:$5$6")
    normalized = normalized.str.replace(_ISO_HOUR, "$1-$2-$3 $4:00$5")
    normalized = normalized.str.replace(_ISO_MONTH, "$1-$2-01")
    normalized = normalized.str.replace(_CTIME, "$1 $3 $2")
    groups = normalized.str.extract_groups(_TIME_GROUPS).struct.unnest()

    hour = _build_hour()
    minute = _parse_group("minute").fill_null(0)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
    time_of_day = pl.duration(
        minutes=hour * _MINUTES_PER_HOUR + minute - _build_utc_offset_minutes(),
        microseconds=(second * _MICROSECONDS_PER_SECOND).round().cast(pl.Int64),
    )
    is_valid = (hour <= _MAX_HOUR) & (minute < _MINUTES_PER_HOUR) & (second < _SECONDS_LIMIT)
    return groups.select(pl.when(is_valid).then(_build_date(date_order) + time_of_day)).to_series()


def _parse_group(name: str) -> pl.Expr:
    """Converts a group of digits, or a month name, to an integer."""
    month_number = pl.col(name).replace_strict(_MONTH_NUMBERS, default=None, return_dtype=pl.Int64)
    return pl.col(name).cast(pl.Int64, strict=False).fill_null(month_number)


def _build_date(date_order: str) -> pl.Expr:
    """Assigns the three date groups to the year, the month and the day."""
    first = _parse_group("date_1")
    second = _parse_group("date_2")
    third = _parse_group("date_3")
    is_first_a_name = pl.col("date_1").str.contains("[a-z]")
    is_second_a_name = pl.col("date_2").str.contains("[a-z]")

    starts_with_full_year = pl.col("date_1").str.len_bytes() == len("2026")
    is_year_first = ~is_first_a_name & (starts_with_full_year | ((date_order == "ymd") & (third <= MAX_DAY)))
    is_numeric_month_first = (date_order == "mdy") | ((date_order == "") & (second > MAX_MONTH))
    is_month_first = is_first_a_name | (~is_second_a_name & is_numeric_month_first)

    year = _expand_year(pl.when(is_year_first).then(pl.col("date_1")).otherwise(pl.col("date_3")))
    month = pl.when(is_month_first & ~is_year_first).then(first).otherwise(second)
    day = pl.when(is_year_first).then(third).when(is_month_first).then(second).otherwise(first)
    return pl.format("{}-{}-{}", year, month, day).str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)


def _expand_year(digits: pl.Expr) -> pl.Expr:
    """Adds the century to a two-digit year. A three-digit year becomes null."""
    year = digits.cast(pl.Int64, strict=False)
    return (
        pl.when(digits.str.len_bytes() == len("2026"))
        .then(year)
        .when(year < _CENTURY_PIVOT)
        .then(year + 2000)
        .when(year < 100)
        .then(year + 1900)
    )


def _build_hour() -> pl.Expr:
    """Returns the hour on the 24-hour clock: 0 for a date alone, and null for one such as 13 PM."""
    hour = _parse_group("hour")
    meridiem = pl.col("meridiem")
    converted_hour = hour % _HOURS_PER_HALF_DAY + pl.when(meridiem == "p").then(
        _HOURS_PER_HALF_DAY
    ).otherwise(0)
    return (
        pl.when(hour.is_null())
        .then(0)
        .when(meridiem.is_null())
        .then(hour)
        .when(hour <= _HOURS_PER_HALF_DAY)
        .then(converted_hour)
    )


def _build_utc_offset_minutes() -> pl.Expr:
    """Returns the numeric offset, or else that of the zone name. It is null for an unknown name."""
    magnitude = _parse_group("zone_hour") * _MINUTES_PER_HOUR + _parse_group("zone_minute").fill_null(0)
    numeric_offset = pl.when(pl.col("sign") == "-").then(-magnitude).otherwise(magnitude)
    zone_hours = pl.col("zone").fill_null("utc").replace_strict(_UTC_OFFSET_HOURS, default=None)
    return numeric_offset.fill_null(zone_hours * _MINUTES_PER_HOUR)
