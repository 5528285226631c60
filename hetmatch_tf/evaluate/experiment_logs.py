"""Reduces the logs of an experiment to the pairs and totals that its readout needs."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import polars as pl

from hetmatch_tf.core import progress
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.logs import TABLES, DamageCollector, LogDirectory, open_logs, read_split
from hetmatch_tf.logs.latest_rows import drop_superseded_rows, mark_file_columns, select_latest_rows
from hetmatch_tf.logs.validation import format_damage_notes

PAIR_COLUMNS = ["ad_id", "keyword"]
BASELINE_PERIOD = timedelta(days=28)

_TIME = pl.col("time")


@dataclass(frozen=True)
class ExperimentLogs:
    """What happened during an experiment. A row without a time counts as part of its period.

    Attributes:
        owners: The `ad_id` and `advertiser_id` of the `ads` table.
        traffic: The `clicks` and `spend` of each `ad_id`, `keyword` and `is_baseline`. That is true for
            the `BASELINE_PERIOD` before the start.
        new_bids: The `ad_id` and `keyword` of the pairs whose first bid is in the period.
        earlier_bids: The same for the pairs with a bid before it.
        feedback: The period's `ad_id`, `keyword`, `action` and `version`, without repeats, latest last.
        columns: The columns that the logs have, by table.
    """

    owners: pl.DataFrame
    traffic: pl.DataFrame
    new_bids: pl.DataFrame
    earlier_bids: pl.DataFrame
    feedback: pl.DataFrame
    columns: dict[str, frozenset[str]]

    @classmethod
    def read(cls, logs_path: str, options: ReadOptions) -> Self:
        """Reads a logs directory one split at a time.

        Args:
            logs_path: The directory. It may also hold rows from before and after the period.
            options: The read options. `since` and `until` are the period, and `since` is required.

        Returns:
            The reduced tables.

        Raises:
            InputError: The logs are invalid.
        """
        start_time, end_time = options.window
        # Logs without times have no window, and are all taken to be from the period.
        logs = open_logs(logs_path, dataclasses.replace(options, since="", until=""))
        for note in logs.notes:
            progress.log_message(note)

        def is_between(first_time: datetime) -> pl.Expr:
            return _TIME.is_between(first_time, end_time).fill_null(True)

        def sum_traffic(rows: pl.DataFrame) -> pl.DataFrame:
            rows = rows.filter(is_between(start_time - BASELINE_PERIOD))
            groups = rows.group_by(*PAIR_COLUMNS, is_baseline=~is_between(start_time))
            return groups.agg(clicks=pl.sum("count"), spend=pl.sum("cost"))

        def find_first_bids(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.group_by(PAIR_COLUMNS).agg(_TIME.min())

        def select_feedback(rows: pl.DataFrame) -> pl.DataFrame:
            columns = [*PAIR_COLUMNS, "action", "version"]
            rows = rows.filter(is_between(start_time)).sort("time", maintain_order=True)
            return rows.select(*columns, "time").unique(columns, keep="last", maintain_order=True)

        traffic = _reduce_table(logs, "ad_clicks", sum_traffic)
        bids = find_first_bids(_reduce_table(logs, "bids", find_first_bids))
        return cls(
            owners=_read_owners(logs),
            traffic=traffic.group_by(*PAIR_COLUMNS, "is_baseline").sum(),
            new_bids=bids.filter(is_between(start_time)).select(PAIR_COLUMNS),
            earlier_bids=bids.filter(start_time > _TIME).select(PAIR_COLUMNS),
            feedback=select_feedback(_reduce_table(logs, "feedback", select_feedback)).drop("time"),
            columns=logs.columns,
        )


def _read_owners(logs: LogDirectory) -> pl.DataFrame:
    def select_owners(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.select("ad_id", "advertiser_id", "time").drop_nulls("advertiser_id")
        return drop_superseded_rows(mark_file_columns(rows, ["advertiser_id"]), "ad_id")

    return select_latest_rows(_reduce_table(logs, "ads", select_owners), "ad_id")


def _reduce_table(
    logs: LogDirectory, table: str, reduce_rows: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Concatenates the result of `reduce_rows` for each split. An absent table has no rows."""
    tables = [reduce_rows(pl.DataFrame(schema=TABLES[table].dtypes))]
    damage = DamageCollector()
    valid_row_counts: Counter[str] = Counter()
    for split in logs.splits:
        if split.table == table:
            batch = read_split(split)
            valid_row_counts[split.path] += batch.valid_row_count
            damage.add_rows(batch.damaged)
            tables.append(reduce_rows(batch.rows))
    damage.validate_share(valid_row_counts, logs.options)
    for note in format_damage_notes(damage.rows, total_count=damage.row_count):
        progress.log_message(note)
    return pl.concat(tables)
