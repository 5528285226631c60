"""The volume of the logs by table and day, as logged. A run compares it with that of the serving model."""

from collections.abc import Iterator

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory, hash_ids
from hetmatch_tf.graph.file_names import INPUT_PROFILE_FILE_NAME

PROFILE_CHANNEL_PREFIX = "profile/"

_KEY_COLUMNS = ["table", "day", "is_total"]
_ID_COLUMNS = {"ads": "ad_id", "keywords": "keyword"}
_CLICK_COLUMNS = {"ad_clicks": "count", "item_clicks": "count", "co_clicks": "count", "bids": "clicks"}
_SPLIT_TOTALS_TABLE = "profile/split_totals"


def profile_split(
    scratch: ScratchDirectory, split_index: int, table: str, rows: pl.DataFrame
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Writes the totals of one split, and emits its ids so that they can be counted across splits.

    Args:
        scratch: The job's scratch directory.
        split_index: The index of the split among all splits.
        table: The name of the split's log table.
        rows: The undamaged rows of the split.

    Yields:
        A channel that starts with `PROFILE_CHANNEL_PREFIX`, and sharded rows for `count_distinct_ids`.
    """
    time = pl.col("time") if "time" in rows.columns else pl.lit(None, pl.Datetime("us"))
    clicks = pl.col(_CLICK_COLUMNS[table]) if table in _CLICK_COLUMNS else pl.lit(0.0)
    rows = rows.with_columns(time=time, day=time.dt.date(), clicks=clicks)

    aggregations = {
        "rows": pl.len().cast(pl.Int64),
        "clicks": pl.sum("clicks"),
        "first_time": pl.min("time"),
        "last_time": pl.max("time"),
    }
    daily_totals = rows.group_by("day").agg(**aggregations)
    totals = _concat_days_and_total(table, daily_totals, rows.select(**aggregations))
    scratch.write_shard(_SPLIT_TOTALS_TABLE, split_index, totals)

    for count_column, id_column in _ID_COLUMNS.items():
        if id_column in rows.columns:
            keys = rows.select("day", key=hash_ids(id_column)).drop_nulls("key").unique()
            yield f"{PROFILE_CHANNEL_PREFIX}{table}/{count_column}", scratch.assign_shards(keys, "key")


def count_distinct_ids(channel: str, keys: pl.DataFrame) -> pl.DataFrame:
    """Counts the ids of one shard. No id is in two shards, so the counts of the shards add up.

    Args:
        channel: A channel from `profile_split`.
        keys: All the rows of one shard of that channel.

    Returns:
        The columns `table`, `day` and `is_total`, and either `ads` or `keywords`.
    """
    table, count_column = channel.removeprefix(PROFILE_CHANNEL_PREFIX).split("/")
    distinct_count = pl.col("key").n_unique().cast(pl.Int64).alias(count_column)
    return _concat_days_and_total(
        table, keys.group_by("day").agg(distinct_count), keys.select(distinct_count)
    )


def read_input_profile(scratch: ScratchDirectory) -> pl.DataFrame:
    """Adds up what the first pipeline counted.

    Args:
        scratch: The directory that the pipeline wrote.

    Returns:
        One row for each `table` and `day` (null for undated rows), and one for each table with `is_total`
        and a null `day`. `rows` counts the undamaged rows, `ads` and `keywords` the distinct ids, and
        `clicks` the logged clicks. A count is 0 if the table lacks its column. `first_time` and `last_time`
        are the range of the rows' times.
    """
    split_totals = scratch.read_table(_SPLIT_TOTALS_TABLE)
    parts = [pl.DataFrame(schema=dict.fromkeys(_ID_COLUMNS, pl.Int64)), split_totals]
    for table in split_totals["table"].unique():
        channels = [f"{PROFILE_CHANNEL_PREFIX}{table}/{count_column}" for count_column in _ID_COLUMNS]
        parts += [scratch.read_table(channel) for channel in channels if scratch.has_table(channel)]
    totals = [pl.sum("rows", *_ID_COLUMNS, "clicks"), pl.min("first_time"), pl.max("last_time")]
    return pl.concat(parts, how="diagonal").group_by(_KEY_COLUMNS).agg(totals).sort(_KEY_COLUMNS)


def write_input_profile(graph_directory: str, logged: pl.DataFrame, corrected: pl.DataFrame) -> None:
    """Stores the profile of the logs, without its time ranges.

    Two more columns, `ignored_rows` and `ignored_clicks`, have the part of each row that the click
    corrections removed or, for an outlying day, moved to the undated rows.

    Args:
        graph_directory: The graph's directory.
        logged: The result of `read_input_profile` for the rows as logged.
        corrected: Its result for the corrected rows.
    """
    kept = corrected.select(*_KEY_COLUMNS, kept_rows="rows", kept_clicks="clicks")
    profile = logged.join(kept, _KEY_COLUMNS, "left", nulls_equal=True, maintain_order="left")
    ignored = {
        f"ignored_{column}": (pl.col(column) - pl.col(f"kept_{column}").fill_null(0)).clip(lower_bound=0)
        for column in ("rows", "clicks")
    }
    profile = profile.select(*_KEY_COLUMNS, "rows", *_ID_COLUMNS, "clicks", **ignored)
    storage.write_table(f"{graph_directory}/{INPUT_PROFILE_FILE_NAME}", profile)


def _concat_days_and_total(table: str, daily_rows: pl.DataFrame, total_row: pl.DataFrame) -> pl.DataFrame:
    parts = [daily_rows.with_columns(is_total=False), total_row.with_columns(is_total=True)]
    return pl.concat(parts, how="diagonal").with_columns(table=pl.lit(table))
