"""The volume of the logs that a stored graph was built from, by table and day."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import NamedTuple, Self

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import MANIFEST_FILE, Manifest
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.stored_settings import restore_group
from hetmatch_tf.graph.file_names import INPUT_PROFILE_FILE_NAME

# The event tables whose rows can have a time.
CLICK_TABLES = ("ad_clicks", "item_clicks")

# A day is active if it has this fraction of a typical day's volume. Rows with a stray timestamp do not.
_ACTIVE_DAY_FRACTION = 0.1
# The typical volume is above the median, so that weekends and a long outage do not lower it.
_TYPICAL_DAY_QUANTILE = 0.75


class Counts(NamedTuple):
    """The volume of a table, or of one of its days. A graph of release 0.1.0 stored only `rows`.

    Attributes:
        rows: The number of rows, without damaged ones and those of automated sessions.
        ads: The number of distinct ads.
        keywords: The number of distinct keywords.
        clicks: The number of clicks, after the limits on a session.
    """

    rows: int = 0
    ads: int | None = None
    keywords: int | None = None
    clicks: float | None = None


ZERO_COUNTS = Counts(0, 0, 0, 0.0)


@dataclass(frozen=True)
class InputVolume:
    """What one night's logs contained.

    Attributes:
        totals: The counts of each table that the logs have.
        daily_counts: The counts of the dated rows, by table and day.
        node_counts: The number of the graph's nodes, by node type.
        day_count: The length of the click period in days. None if the clicks have no times.
        ad_columns: The columns of the `ads` table.
        since: The day of `--since`, or None.
        until: The day of `--until`, or None.
        build_day: The day on which the graph was built, in UTC.
        fingerprint: The fingerprint of the logs and their read options.
    """

    totals: dict[str, Counts]
    daily_counts: dict[str, dict[date, Counts]]
    node_counts: dict[str, int]
    day_count: int | None
    ad_columns: Collection[str]
    since: date | None
    until: date | None
    build_day: date
    fingerprint: str

    @classmethod
    def read(cls, graph_directory: str) -> Self | None:
        """Reads the files of a `graph` stage, which may be damaged.

        Args:
            graph_directory: The stage's directory.

        Returns:
            The volume, with row counts only if the stage has no readable input profile. None if its manifest
            or its `facts.json` is unreadable.
        """
        manifest = Manifest.read_if_valid(graph_directory)
        facts = storage.read_json_object(f"{graph_directory}/facts.json")
        if manifest is None or facts is None:
            return None

        totals = {table: Counts(row_count) for table, row_count in facts["rows"].items()}
        daily_counts: dict[str, dict[date, Counts]] = {}
        profile = read_table_if_valid(f"{graph_directory}/{INPUT_PROFILE_FILE_NAME}")
        for row in [] if profile is None else profile.iter_rows(named=True):
            row_count = row["rows"] - row.get("ignored_rows", 0)
            clicks = row["clicks"] - row.get("ignored_clicks", 0)
            counts = Counts(row_count, row["ads"], row["keywords"], clicks)
            if row["is_total"]:
                totals[row["table"]] = counts
            elif row["day"] is not None:
                daily_counts.setdefault(row["table"], {})[row["day"]] = counts

        options = restore_group(ReadOptions, manifest.settings)
        first_time, last_time = options.window
        build_time = storage.list_relative_files(graph_directory)[MANIFEST_FILE].modified
        return cls(
            totals=totals,
            daily_counts=daily_counts,
            node_counts=facts["counts"],
            day_count=facts["days"],
            ad_columns=facts["columns"].get("ads", ()),
            since=first_time.date() if options.since else None,
            until=last_time.date() if options.until else None,
            build_day=datetime.fromtimestamp(build_time, UTC).date(),
            fingerprint=manifest.inputs["logs"],
        )

    @property
    def has_profile(self) -> bool:
        """Whether more than the number of rows is known."""
        return any(counts.clicks is not None for counts in self.totals.values())

    def drop_profile(self) -> Self:
        """Returns the volume as release 0.1.0 would have stored it, to compare it with such a graph's."""
        totals = {table: Counts(counts.rows) for table, counts in self.totals.items()}
        return dataclasses.replace(self, totals=totals, daily_counts={})

    def get_daily_volumes(self, table: str) -> dict[date, float]:
        """Measures each day of a table.

        Args:
            table: The name of a log table.

        Returns:
            The clicks of one of `CLICK_TABLES`, or else the rows, for each day that has any.
        """
        daily_counts = self.daily_counts.get(table, {})
        volumes = {day: get_volume(table, counts) for day, counts in daily_counts.items()}
        return {day: volume for day, volume in volumes.items() if volume}

    def list_active_days(self, table: str) -> list[date]:
        """Lists the days on which a table has more than a few stray rows.

        Args:
            table: The name of a log table.

        Returns:
            The days, in ascending order.
        """
        volumes = self.get_daily_volumes(table)
        min_volume = _ACTIVE_DAY_FRACTION * compute_typical_volume(volumes.values())
        return sorted(day for day, volume in volumes.items() if volume >= min_volume)

    def is_in_window(self, day: date) -> bool:
        """Checks a day against `--since` and `--until`.

        Args:
            day: Any day.

        Returns:
            Whether neither flag excludes the whole day.
        """
        return (self.since or date.min) <= day <= (self.until or date.max)


def get_volume(table: str, counts: Counts) -> float:
    """Selects the count that measures a table's volume.

    Args:
        table: The name of a log table.
        counts: The counts of the table or of one of its days.

    Returns:
        The clicks of one of `CLICK_TABLES` if they are known, and otherwise the rows.
    """
    return counts.clicks if table in CLICK_TABLES and counts.clicks is not None else counts.rows


def compute_typical_volume(volumes: Collection[float]) -> float:
    """Estimates the volume of an ordinary day, robustly.

    Args:
        volumes: The volume of each day.

    Returns:
        The upper quartile, or 0 without any day.
    """
    return sorted(volumes)[int(_TYPICAL_DAY_QUANTILE * (len(volumes) - 1))] if volumes else 0.0


def read_table_if_valid(path: str) -> pl.DataFrame | None:
    """Reads a Parquet file of a version that may be damaged.

    Args:
        path: A local or remote file.

    Returns:
        The table, or None if the file is missing or truncated.
    """
    if not storage.path_exists(path):
        return None
    try:
        return storage.read_table(path)
    except pl.exceptions.PolarsError:
        return None
