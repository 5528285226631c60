"""Orders the files of a table from the oldest to the latest, by the dates and numbers in their paths."""

import re
from collections.abc import Sequence
from datetime import date

from hetmatch_tf.logs.written_times import MAX_MONTH

# Matches 2026-03-01, 2026_3_1, year=2026/month=3/day=1, and 20260301 with or without a time of day.
_YEAR_FIRST_DATE = re.compile(
    r"(?<![^\W_])(20\d\d)[-_./](?:month=)?(\d\d?)[-_./](?:day=)?(\d\d?)(?!\d)"
    r"|(?<!\d)(20\d\d)(?:-(\d\d)-(\d\d)(?!\d)|(\d\d)(\d\d)(?:\d\d){0,3}(?=T\d|[\W_]))"
)
# Matches 01-03-2026, with the day or the month first.
_YEAR_LAST_DATE = re.compile(r"(?<!\d)(\d\d?)[-_.](\d\d?)[-_.](20\d\d)(?!\d)")
# The writers of distributed jobs put one in each file name. Its digits are not a date.
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NUMBER = re.compile(r"(\d+)")


def compute_file_order(relative_paths: Sequence[str], date_order: str = "") -> list[int]:
    """Sorts paths by the date in them, and then in natural order, in which part-9 precedes part-10.

    Args:
        relative_paths: The paths of a table's files, relative to the table's directory.
        date_order: "dmy" or "mdy", for dates such as 01-03-2026. Otherwise the day is first, unless a path
            is valid only with the month first.

    Returns:
        Indices into `relative_paths`, oldest first. Paths without a date precede the others.
    """
    is_month_first = date_order == "mdy" or (date_order != "dmy" and _has_month_first_date(relative_paths))
    keys = [(_parse_date(path, is_month_first), _split_numbers(path), path) for path in relative_paths]
    return sorted(range(len(keys)), key=keys.__getitem__)


def _has_month_first_date(paths: Sequence[str]) -> bool:
    matches = filter(None, map(_YEAR_LAST_DATE.search, paths))
    return any(int(match[2]) > MAX_MONTH for match in matches)


def _parse_date(path: str, is_month_first: bool) -> date:
    """Returns the first date in `path`, or `date.min` if it has no valid one."""
    path = _UUID.sub("", path)
    if match := _YEAR_FIRST_DATE.search(path):
        year, month, day = (int(group) for group in match.groups() if group)
    elif match := _YEAR_LAST_DATE.search(path):
        first, second, year = map(int, match.groups())
        month, day = (first, second) if is_month_first else (second, first)
    else:
        return date.min
    try:
        return date(year, month, day)
    except ValueError:
        return date.min


def _split_numbers(path: str) -> list[str | int]:
    """Returns alternating texts and numbers, so that two results compare element by element."""
    parts = _NUMBER.split(path.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
