"""Finds the days that a report covers, from its title lines or its file name."""

import re
from datetime import datetime
from typing import NamedTuple

import polars as pl

from hetmatch_tf.logs.times import find_ambiguous_dates, find_date_order_examples, parse_times
from hetmatch_tf.platforms.vocabulary import MONTH_PREFIXES, PATTERNS


class Period(NamedTuple):
    """A range of whole days.

    Attributes:
        first_day: Midnight at the start of the first day.
        last_day: Midnight at the start of the last day, which is included.
    """

    first_day: datetime
    last_day: datetime


# The period of a report without dates. It overlaps every other period, as a report of all time would.
UNKNOWN_PERIOD = Period(datetime(1900, 1, 1), datetime(2200, 1, 1))

_MONTH = f"(?:{'|'.join(MONTH_PREFIXES)})"
_DATE = re.compile(
    rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
    rf"|\d\d?\.? {_MONTH},? \d{{4}}|{_MONTH} \d\d?,? \d{{4}}"
)
_MONTH_PATTERNS = {
    month: re.compile(rf"\b(?:{'|'.join([month, *prefixes])})[^\W\d]*\.?")
    for month, prefixes in MONTH_PREFIXES.items()
}
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?年 ?(\d\d?) ?月 ?(\d\d?) ?日")
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(?:er|st|nd|rd|th|\.?[º°])(?= )")
_BULK_FILE_NAME = re.compile(r"bulk-\w+-(20\d{6})-(20\d{6})-[^/]*$")


def translate_months(text: str) -> str:
    """Replaces month names with English abbreviations, so that "3 de Enero" becomes "3 jan".

    Args:
        text: Any text.

    Returns:
        The translated text in lower case, with single spaces.
    """
    text = re.sub(r"\s+(?:del?\s+)?", " ", text.lower())
    text = _ORDINAL_SUFFIX.sub("", _EAST_ASIAN_DATE.sub(r"\1-\2-\3", text))
    for month, pattern in _MONTH_PATTERNS.items():
        text = pattern.sub(month, text)
    return text


def find_dates(text: str) -> list[str]:
    """Finds the dates in a text, such as the two of "1. März 2026 - 31. März 2026".

    Args:
        text: Any text.

    Returns:
        The unparsed dates, after `translate_months`.
    """
    return _DATE.findall(translate_months(text))


def find_stated_dates(sheet_name: str, title_lines: list[str]) -> pl.Series:
    """Finds the dates with which a report states its period.

    Args:
        sheet_name: The path, which for an Amazon bulk download contains the period.
        title_lines: The lines above the header.

    Returns:
        Unparsed strings: the first and the last day, or the only day, or none.
    """
    date_ranges = []
    single_days = []
    period_ends = []
    for title_line in title_lines:
        text = translate_months(title_line)
        dates = _DATE.findall(text)
        if len(dates) == 2:
            date_ranges.append(dates)
        elif re.search(PATTERNS["stated_period_end"], text):
            period_ends += dates
        # A single date among other words is usually the day of the download.
        elif dates == [text.strip('",;| ')]:
            single_days.append(dates)
    if len(period_ends) == 2:
        date_ranges.append(period_ends)
    candidates = [*date_ranges, *single_days, *_BULK_FILE_NAME.findall(sheet_name)]
    return pl.Series(candidates[0] if candidates else [], dtype=pl.String)


def parse_period(stated_dates: pl.Series, fallback_date_order: str) -> Period:
    """Parses a report's stated period.

    Args:
        stated_dates: The result of `find_stated_dates`.
        fallback_date_order: The date order of the rows, or "". It applies only if `stated_dates` do not
            determine their own, because a title may use another format than the rows.

    Returns:
        The period, or `UNKNOWN_PERIOD` if the dates are absent, invalid or ambiguous.
    """
    if stated_dates.is_empty():
        return UNKNOWN_PERIOD
    date_order = next(iter(find_date_order_examples(stated_dates)), fallback_date_order)
    days = parse_times(stated_dates, date_order)
    is_ambiguous = not date_order and not find_ambiguous_dates(stated_dates).is_empty()
    if days.has_nulls() or is_ambiguous:
        return UNKNOWN_PERIOD
    return Period(min(days), max(days))


def infer_date_order(day_texts: pl.Series, stated_dates: pl.Series) -> str:
    """Finds the order of day and month under which all the days are within the stated period.

    Args:
        day_texts: The unparsed dates of a report's rows.
        stated_dates: The result of `find_stated_dates`.

    Returns:
        "dmy" or "mdy" if exactly one of them fits, and otherwise "".
    """
    if stated_dates.is_empty():
        return ""
    day_texts = day_texts.unique().str.strip_chars()
    if find_ambiguous_dates(day_texts).is_empty():
        return ""
    period = parse_period(stated_dates, fallback_date_order="")
    matching_orders = [
        date_order
        for date_order in ("dmy", "mdy")
        if parse_times(day_texts, date_order).dt.truncate("1d").is_between(*period).all()
    ]
    return matching_orders[0] if len(matching_orders) == 1 else ""


def compute_period(rows: pl.DataFrame) -> Period:
    """Finds the shortest period that contains all the rows.

    Args:
        rows: At least one report row, with the columns `start` and `end`.

    Returns:
        The period.
    """
    return Period(*rows.select(pl.min("start"), pl.max("end")).row(0))
