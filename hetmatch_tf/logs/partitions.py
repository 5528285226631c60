"""Reads the time range of a partition from the names of its directories."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta

# A key whose value is a time or a part of one, such as dt, event_date or hour.
_TIME_KEY = (
    r"(?i:(?:[^/=]*[_-])?"
    r"(?:d|ds|dt|ts|ym|ymdh?|yyyymm\w*|h|hh|hr|hour|minute|day|week|month|year|period|\w*date\w*|\w*time\w*))"
)
_YEAR = r"(?P<year>20\d\d)"
# An hour, and then optional minutes, seconds and UTC marker. Hive writes a colon as %3A.
_HOUR = r"(?:[T _-]|%20)?(?P<hour>[01]\d|2[0-3])(?:(?::|%3A|-)?[0-5]\d){0,2}Z?"
# The first pattern that matches applies. Only a whole day is recognized after any key, because a value such
# as 202601 or 2026010112 may be an id.
_PARTITION_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"[/=]{_YEAR}(?P<separator>-?)(?P<month>\d\d)(?P=separator)(?P<day>\d\d)/",
        rf"[/=]{_YEAR}/(?:month=)?(?P<month>\d\d?)/(?:day=)?(?P<day>\d\d?)/",
        rf"/(?:{_TIME_KEY}=)?{_YEAR}[-_.]?(?P<month>\d\d)[-_.]?(?P<day>\d\d)(?:{_HOUR})?/",
        rf"[/=]{_YEAR}-?(?P<month>\d\d)/(?:day=)?(?P<day>\d\d)/",
        # Before 2013, six digits are also a valid date with a two-digit year.
        rf"/(?:{_TIME_KEY}=)?(?!20(?:0\d|1[0-2])\d){_YEAR}-?(?P<month>\d\d)/",
        rf"/(?:year={_YEAR}/month=)(?P<month>\d\d?)/",
        rf"/{_YEAR}/(?P<month>\d\d)/",
    )
]
_TIME_DIRECTORY = re.compile(rf"(?<=/)(?:{_TIME_KEY}=[^/]*|\d\d?)(?=/)")
_DATE_LIKE_DIRECTORY = re.compile(rf"/{_TIME_KEY}=\d[\d._-]{{5,}}[^/]*/")
_MAX_DAYS_PER_MONTH = 31


@dataclass(frozen=True)
class Partition:
    """What the parent directories of a file say about the time of its rows.

    Attributes:
        start: The start of their month, day or hour. None if they name no date.
        end: The end of that range, exclusive. None if they name no date.
        labels: The names that denote a time, such as hour=05 or week=12, also if they set no `start`.
        has_invalid_date: Whether a name such as dt=03-04-2026 looks like a date and sets no `start`.
    """

    start: datetime | None = None
    end: datetime | None = None
    labels: tuple[str, ...] = ()
    has_invalid_date: bool = False

    @property
    def is_dated(self) -> bool:
        """Whether any directory denotes a time."""
        return bool(self.start or self.labels)

    def overlaps_window(self, first_time: datetime, last_time: datetime) -> bool:
        """Tests whether the partition may have rows in a date window.

        Args:
            first_time: The first time to keep.
            last_time: The last time to keep.

        Returns:
            False only if the partition's range is known and outside the window.
        """
        if self.start is None or self.end is None:
            return True
        return first_time < self.end and self.start <= last_time


def parse_partition(relative_path: str) -> Partition:
    """Reads the directory names of a path.

    Args:
        relative_path: The path below a table's directory, from its first slash. The text after the last
            slash is ignored.

    Returns:
        The partition.
    """
    labels = tuple(_TIME_DIRECTORY.findall(relative_path))
    for pattern in _PARTITION_PATTERNS:
        if match := pattern.search(relative_path):
            try:
                return Partition(*_compute_range(match.groupdict()), labels)
            except ValueError:
                break
    return Partition(labels=labels, has_invalid_date=bool(_DATE_LIKE_DIRECTORY.search(relative_path)))


def _compute_range(groups: dict[str, str]) -> tuple[datetime, datetime]:
    """Returns the start and the end of a month, a day or an hour. Raises ValueError for an invalid date."""
    start = datetime(int(groups["year"]), int(groups["month"]), int(groups.get("day", 1)))
    if groups.get("hour"):
        start = start.replace(hour=int(groups["hour"]))
        return start, start + timedelta(hours=1)
    if "day" in groups:
        return start, start + timedelta(days=1)
    return start, (start + timedelta(days=_MAX_DAYS_PER_MONTH)).replace(day=1)
