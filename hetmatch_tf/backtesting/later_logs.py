"""Reduces the later logs to pairs, with the graph's first pipeline, so that both clean logs alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.dataflow.runner import run_pipeline
from hetmatch_tf.dataflow.shuffle import ShuffleTables
from hetmatch_tf.graph.build.click_corrections import ClickCorrections
from hetmatch_tf.graph.build.click_period import ClickPeriod
from hetmatch_tf.graph.build.extract import LogExtractor, list_extraction_tasks, read_split_reports
from hetmatch_tf.graph.build.input_profile import read_input_profile
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs import DamageCollector, LogDirectory, Split
from hetmatch_tf.logs.directory import is_table_entry
from hetmatch_tf.logs.validation import format_damage_notes
from hetmatch_tf.score.ad_features import read_ads_with_features

_ROWS_PER_SHARD = 2_000_000
_TIME_FORMAT = "%Y-%m-%d %H:%M"
_MAX_DAMAGE_EXAMPLES = 3
# An ad that lacks one of these has its item's, as in the graph.
_ITEM_COLUMNS = ("title", "description", "category")


@dataclass(frozen=True)
class LaterLogs:
    """What happened after the training period.

    Attributes:
        pairs: One row for each pair with a click or, in logs without `ad_clicks`, a bid: `ad_id`, `keyword`,
            `clicks`, `dated_clicks` and `conversions`.
        ads: One row for each ad that the logs name, with `ad_id` and the columns of their `ads` table.
        period: The period of the clicks. None if they have no times.
        day_count: Its length, which may be fractional. None without a period.
        notes: Sentences about the rows that were ignored.
    """

    pairs: pl.DataFrame
    ads: pl.DataFrame
    period: ClickPeriod | None
    day_count: float | None
    notes: list[str]


def find_training_end(graph: Graph) -> datetime | None:
    """Finds the end of the logs that a version has read.

    Args:
        graph: The version's graph.

    Returns:
        The time of the last row of `ad_clicks`. None if that table is absent or has no times.
    """
    files = storage.list_files(f"{graph.directory}/ad_pairs")
    last_times = [storage.read_table(file.path, ["last_time"]).max() for file in files]
    return pl.concat(last_times).max().item()


def read_later_logs(logs: LogDirectory, training_end: datetime | None, scratch_path: str) -> LaterLogs:
    """Reads the rows after the training period, without automated sessions.

    Args:
        logs: The opened later logs. They may include the earlier ones.
        training_end: The result of `find_training_end`.
        scratch_path: A directory for temporary files.

    Returns:
        The later logs.

    Raises:
        InputError: A file cannot be read, too many rows are damaged, or no click follows `training_end`.
    """
    target_table = "ad_clicks" if "ad_clicks" in logs.columns else "bids"
    logs = replace(
        logs, splits=[split for split in logs.splits if split.table in ("ads", "items", target_table)]
    )
    splits = logs.unpack_splits(f"{scratch_path}/decoded")
    if training_end:
        splits = _start_after(splits, training_end)
    shard_count = math.ceil(sum(split.estimated_row_count for split in splits) / _ROWS_PER_SHARD)
    scratch = ScratchDirectory(f"{scratch_path}/tables", max(shard_count, 1))

    _extract_tables(splits, LogExtractor(scratch, logs.columns))
    split_reports = read_split_reports(scratch)
    notes = _check_damaged_rows(scratch, split_reports, logs)
    profile = read_input_profile(scratch)
    kept_row_count = int(profile.filter("is_total", table=target_table)["rows"].sum())
    ignored_row_count = int(split_reports.filter(table=target_table)["rows"].sum()) - kept_row_count
    if corrections := ClickCorrections.find(scratch, profile, f"{scratch_path}/corrections"):
        storage.remove_directory(scratch.path)
        _extract_tables(splits, LogExtractor(scratch, logs.columns, corrections))
        profile = read_input_profile(scratch)
        notes += corrections.notes

    pairs = _read_pairs(scratch)
    if pairs.is_empty():
        raise _create_no_clicks_error(logs.path, training_end)
    if ignored_row_count:
        notes.insert(0, _format_overlap_note(ignored_row_count, logs, training_end))
    period = ClickPeriod.from_profile(profile)
    day_count = _measure_days(period, profile) if period else None
    return LaterLogs(pairs, _read_ads(scratch), period, day_count, notes)


def add_ad_features(ads: pl.DataFrame, logs: LogDirectory, features: str, graph: Graph) -> pl.DataFrame:
    """Adds the values that the later `ads` table has for a version's `--features`.

    Args:
        ads: Rows of `LaterLogs.ads`.
        logs: The opened later logs.
        features: The version's setting.
        graph: The version's graph.

    Returns:
        The rows, with the `features` of `read_ads_with_features` if there are any.
    """
    has_ad_rows = any(split.table == "ads" and split.estimated_row_count for split in logs.splits)
    if not features or ads.is_empty() or not has_ad_rows:
        return ads
    name = next(
        name for name in storage.list_names(logs.path) if is_table_entry(name, "ads") and name[0] not in "._"
    )
    table = read_ads_with_features(
        f"{logs.path}/{name}", replace(logs.options, features=features), graph.directory
    )
    return ads.join(table.select("ad_id", "^features$"), "ad_id", "left", maintain_order="left")


def _start_after(splits: Sequence[Split], training_end: datetime) -> list[Split]:
    """Narrows the date window of each split, so that it starts after `training_end`."""
    options = splits[0].options
    first_time, last_time = options.window
    if last_time <= training_end:
        raise InputError(
            f"--until={options.until} is not after the training logs, which end at "
            f"{training_end:{_TIME_FORMAT}}."
        )
    since = max(first_time, training_end + timedelta.resolution)
    options = replace(options, since=since.isoformat())
    return [replace(split, options=options) for split in splits]


def _extract_tables(splits: Sequence[Split], extractor: LogExtractor) -> None:
    spill_directory = extractor.scratch.spill_directory
    tasks = list_extraction_tasks(splits)
    shard_count = extractor.scratch.shard_count
    shuffle = ShuffleTables(tasks, extractor.map_splits, extractor.reduce_shard, spill_directory, shard_count)
    with run_pipeline(()) as pipeline:
        _ = pipeline | shuffle
    storage.remove_directory(spill_directory)


def _check_damaged_rows(
    scratch: ScratchDirectory, split_reports: pl.DataFrame, logs: LogDirectory
) -> list[str]:
    """Returns a note about the damaged rows, if any. Raises `InputError` if there are too many."""
    damage = DamageCollector()
    for path in scratch.list_shards("damaged"):
        for file_rows in storage.read_table(path).partition_by("file"):
            damage.add_rows(file_rows)
    damage.validate_share(dict(split_reports.group_by("file").agg(pl.sum("rows")).rows()), logs.options)
    # The examples quote private queries, so they stay out of the report.
    for line in format_damage_notes(damage.rows, _MAX_DAMAGE_EXAMPLES, damage.row_count):
        progress.log_message(line)
    return [f"Skipped {damage.row_count:,} damaged row(s) of the later logs."] if damage.row_count else []


def _read_pairs(scratch: ScratchDirectory) -> pl.DataFrame:
    if not scratch.has_table("ad_pairs"):
        return pl.DataFrame()
    shards = (
        storage.read_table(path)
        .filter((pl.col("clicks") > 0) | pl.col("is_bid"))
        .select(
            "ad",
            "clicks",
            keyword_key="keyword",
            dated_clicks=pl.col("clicks") - pl.col("undated_clicks").fill_null(0),
            conversions=pl.col("conversions").fill_null(0),
        )
        for path in scratch.list_shards("ad_pairs")
    )
    ads = _read_nodes(scratch, "ad").select("ad_id", ad="key")
    keywords = _read_nodes(scratch, "keyword").select("keyword", keyword_key="key")
    return pl.concat(shards).join(ads, "ad").join(keywords, "keyword_key").drop("ad", "keyword_key")


def _read_ads(scratch: ScratchDirectory) -> pl.DataFrame:
    ads = _read_nodes(scratch, "ad").drop("key", "in_ads", "in_ad_clicks", "in_bids", strict=False)
    if "item_id" not in ads.columns or not scratch.has_table("nodes/item"):
        return ads
    items = _read_nodes(scratch, "item")
    ad_items = ads.select("item_id").join(items, "item_id", "left", maintain_order="left")
    item_columns = [ad_items[column] for column in _ITEM_COLUMNS if column in items.columns]
    return ads.with_columns(
        ads[values.name].fill_null(values) if values.name in ads.columns else values
        for values in item_columns
    )


def _read_nodes(scratch: ScratchDirectory, node_type: str) -> pl.DataFrame:
    """A shard lacks the columns of the tables that name none of its nodes."""
    return pl.concat(
        map(storage.read_table, scratch.list_shards(f"nodes/{node_type}")), how="diagonal_relaxed"
    )


def _measure_days(period: ClickPeriod, profile: pl.DataFrame) -> float:
    days = profile.filter(table="ad_clicks", is_total=False).drop_nulls("day")
    has_daily_totals = (days["first_time"] == days["last_time"]).all()
    if has_daily_totals:
        return period.day_count
    return sum((last_time - first_time) / timedelta(days=1) for first_time, last_time in period.ranges)


def _format_overlap_note(row_count: int, logs: LogDirectory, training_end: datetime | None) -> str:
    causes = []
    if training_end:
        causes.append(f"in the training period, which ends at {training_end:{_TIME_FORMAT}}")
    if logs.options.since or logs.options.until:
        causes.append("outside --since and --until")
    return f"Ignored {row_count:,} rows of the later logs that are {', or '.join(causes)}."


def _create_no_clicks_error(logs_path: str, training_end: datetime | None) -> InputError:
    if training_end is None:
        return InputError(f"--logs={logs_path} has no click to measure on.")
    return InputError(
        f"--logs={logs_path} has no click after {training_end:{_TIME_FORMAT}}, where the version's own "
        "logs end. Pass later logs, or an earlier --version, or train with an earlier --until."
    )
