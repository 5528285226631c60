"""The period that the ad clicks cover, without outlying times and long gaps."""

import calendar
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Self

import polars as pl

# An interval between logged days is a gap if it exceeds this multiple of the median interval. That is a week
# in daily logs, and seven weeks in weekly reports.
_MAX_INTERVAL_RATIO = 7
# A longer interval is always a gap. This is the longest interval of quarterly reports.
MAX_INTERVAL_DAYS = 92
# Logged days that are at most this far apart form a cluster.
_MAX_CLUSTER_INTERVAL_DAYS = 7
# A cluster is outlying if its volume is below both of these shares of the largest cluster's: in all, and per
# day. The second condition keeps the first days after an outage.
_MIN_CLUSTER_VOLUME_SHARE = 0.02
_MIN_DAILY_VOLUME_SHARE = 0.25
# With a smaller share of dated rows, the dated rows do not represent the logs.
_MIN_DATED_ROW_SHARE = 0.01
_SECONDS_PER_DAY = 86_400
_DAYS_PER_WEEK = 7

_INTERVAL_DAYS = pl.col("day").diff().dt.total_days()


@dataclass(frozen=True)
class ClickPeriod:
    """The time ranges in which ad clicks were logged.

    Attributes:
        ranges: The first and the last time of each range, in ascending order.
        is_monthly: Whether each row is a total for the month that its time starts.
        is_weekly: Whether each row is a total for the week that its time starts.
    """

    ranges: list[tuple[datetime, datetime]]
    is_monthly: bool
    is_weekly: bool

    @classmethod
    def from_profile(cls, profile: pl.DataFrame) -> Self | None:
        """Divides the logged days into ranges at each gap.

        Args:
            profile: The result of `read_input_profile` for logs without outlying days.

        Returns:
            The period, or None if no row of `ad_clicks` has a time.
        """
        days = _select_click_days(profile).drop_nulls("day")
        if days.is_empty():
            return None
        median_interval = _INTERVAL_DAYS.filter(_INTERVAL_DAYS <= MAX_INTERVAL_DAYS).median()
        max_interval = pl.min_horizontal(median_interval * _MAX_INTERVAL_RATIO, MAX_INTERVAL_DAYS)
        ranges = _assign_groups(days, max_interval).group_by("group", maintain_order=True)
        bounds = ranges.agg(pl.min("first_time"), pl.max("last_time")).drop("group").rows()

        is_month_start = days["last_time"] == days["last_time"].dt.truncate("1mo")
        is_monthly = len(days) > 1 and is_month_start.all()
        if is_monthly:
            bounds = [(first_time, _get_month_end(last_time)) for first_time, last_time in bounds]
        has_one_time_per_day = (days["first_time"] == days["last_time"]).all()
        intervals = days.select(_INTERVAL_DAYS).to_series().drop_nulls()
        has_weekly_intervals = intervals.min() == _DAYS_PER_WEEK and (intervals % _DAYS_PER_WEEK == 0).all()
        is_weekly = has_one_time_per_day and has_weekly_intervals
        if is_weekly:
            bounds = [(first_time, _get_week_end(last_time)) for first_time, last_time in bounds]
        return cls(bounds, is_monthly, is_weekly)

    @property
    def end_time(self) -> datetime:
        """The last time of the last range."""
        return self.ranges[-1][1]

    @property
    def day_count(self) -> int:
        """The length in whole days. Rows dated from the 1st to the 28th cover 28 days."""
        return sum((last_time - first_time).days + 1 for first_time, last_time in self.ranges)

    def measure_days_after(self, cutoff: datetime | None) -> float:
        """Measures the part of the period that follows a time.

        Args:
            cutoff: The time, or None for the whole period.

        Returns:
            The fractional number of days, and at least 1.
        """
        start_time = cutoff or datetime.min
        if self.is_monthly:
            start_time = _get_month_end(start_time)
        elif self.is_weekly and cutoff:
            # The week that contains `cutoff` has its row at or before `cutoff`.
            week_count = (cutoff - self.ranges[0][0]).days // _DAYS_PER_WEEK
            start_time = _get_week_end(self.ranges[0][0] + timedelta(weeks=week_count))
        durations = [last_time - max(first_time, start_time) for first_time, last_time in self.ranges]
        return max(sum(max(duration.total_seconds(), 0) for duration in durations) / _SECONDS_PER_DAY, 1.0)


def find_outlying_days(profile: pl.DataFrame) -> list[date]:
    """Finds the days of `ad_clicks` that a wrong timestamp explains better than traffic does.

    Args:
        profile: The result of `read_input_profile`.

    Returns:
        The days in clusters of negligible volume, and the single days that are over `MAX_INTERVAL_DAYS` from
        any other. All days, if hardly any row is dated.
    """
    all_days = _select_click_days(profile)
    days = all_days.drop_nulls("day")
    if days["rows"].sum() < _MIN_DATED_ROW_SHARE * float(all_days["rows"].sum()):
        return days["day"].to_list()

    # The volume counts distinct keywords, which one session with many rows does not inflate.
    days = _assign_groups(days, pl.lit(_MAX_CLUSTER_INTERVAL_DAYS)).with_columns(
        volume=pl.sum("keywords").over("group"),
        daily_volume=pl.mean("keywords").over("group"),
        is_isolated=pl.min_horizontal(_INTERVAL_DAYS, _INTERVAL_DAYS.shift(-1)) > MAX_INTERVAL_DAYS,
    )
    if len(days) <= 1:
        return []
    largest = days.sort("is_isolated", "volume", "day", descending=[False, True, True]).row(0, named=True)
    has_low_volume = pl.col("volume") < _MIN_CLUSTER_VOLUME_SHARE * largest["volume"]
    has_low_daily_volume = pl.col("daily_volume") < _MIN_DAILY_VOLUME_SHARE * largest["daily_volume"]
    is_outlying = pl.col("is_isolated") | (has_low_volume & has_low_daily_volume)
    return days.filter(is_outlying, pl.col("group") != largest["group"])["day"].to_list()


def compute_undated_share(profile: pl.DataFrame) -> float:
    """Measures how many ad clicks were logged without a time.

    Args:
        profile: The result of `read_input_profile`.

    Returns:
        Their share of all ad clicks; 0 for logs without clicks.
    """
    days = _select_click_days(profile)
    undated_clicks = days.filter(pl.col("day").is_null())["clicks"].sum()
    return float(undated_clicks) / (float(days["clicks"].sum()) or 1)


def _select_click_days(profile: pl.DataFrame) -> pl.DataFrame:
    return profile.filter(table="ad_clicks", is_total=False).sort("day")


def _assign_groups(days: pl.DataFrame, max_interval_days: pl.Expr) -> pl.DataFrame:
    """Adds `group`, an index that increases after each interval above `max_interval_days`."""
    return days.with_columns(group=(max_interval_days < _INTERVAL_DAYS).fill_null(False).cum_sum())


def _get_week_end(start_time: datetime) -> datetime:
    return start_time + timedelta(weeks=1) - timedelta.resolution


def _get_month_end(timestamp: datetime) -> datetime:
    _, last_day = calendar.monthrange(timestamp.year, timestamp.month)
    return datetime.combine(timestamp.replace(day=last_day), time.max)
