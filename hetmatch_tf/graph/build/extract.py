"""The first pipeline: from log rows to distinct nodes, aggregated pairs, and grouped events.

It writes these scratch tables, in which `ad`, `item`, `keyword` and `group` are keys:

    nodes/NODE_TYPE  One row for each node, by ascending `key`. `in_TABLE` marks the log tables that name it.
    ad_pairs         One row for each ad and keyword. See `merge_pairs`.
    click_times      `ad`, `keyword`, `time` and `clicks` of the dated ad clicks.
    item_pairs       One row for each item and keyword.
    bids             The bid rows.
    co_clicks        `ad`, `item` and `count`, from the logs' `co_clicks`.
    pages            Clicks with their page or session as `group`, if co-clicks must be derived.
    sessions         Clicks with their `time` and `count`, and their session as `group`.
    session_summary  What `find_excessive_sessions` reads.
    auctions         `keyword`, and its auction as `group`.
    negatives        The negative keywords, unchanged.
    feedback/*       The decisions and the adoption counts. See `reduce_feedback_shard`.
    accounts/TABLE   The rows that only a plan reads. See `graph.account_tables`.
    profile/*        The parts of the input profile. See `read_input_profile`.
    damaged          The rows that could not be read.
    split_reports    One row for each split. See `read_split_reports`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.dataflow.shuffle import SHARD_COLUMN
from hetmatch_tf.graph.account_tables import ACCOUNTS_DIRECTORY, aggregate_account_rows, list_account_tables
from hetmatch_tf.graph.build.click_corrections import CLICK_TABLES, ClickCorrections
from hetmatch_tf.graph.build.click_history import CLICK_TIMES_TABLE
from hetmatch_tf.graph.build.feedback import assign_feedback_shards, reduce_feedback_shard
from hetmatch_tf.graph.build.input_profile import PROFILE_CHANNEL_PREFIX, count_distinct_ids, profile_split
from hetmatch_tf.graph.build.node_rows import extract_node_rows, merge_node_rows
from hetmatch_tf.graph.build.pairs import aggregate_clicks, convert_bids_to_pairs, merge_pairs
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory, hash_ids
from hetmatch_tf.graph.build.session_limits import write_session_summary, write_sessionless_count
from hetmatch_tf.graph.feedback import FEEDBACK_TABLE
from hetmatch_tf.graph.store import ID_COLUMNS
from hetmatch_tf.logs import TABLES, Split
from hetmatch_tf.logs.splits import group_small_splits, read_splits

# Bid rows share a channel with click rows, and have columns of the same names, such as `clicks`.
_BID_COLUMN_PREFIX = "bid_"
# Up to this count, each split is a task. Above it, the fixed cost of a task outweighs the parallelism.
_MAX_UNGROUPED_SPLITS = 32

_ChannelTables = Iterator[tuple[str, pl.DataFrame]]


@dataclass(frozen=True)
class LogExtractor:
    """The mapper and the reducer of the first pipeline.

    Attributes:
        scratch: The directory for the results.
        logged_columns: The columns that the logs have, by table.
        corrections: What an earlier run of this pipeline found to correct. None reads the rows as logged.
    """

    scratch: ScratchDirectory
    logged_columns: dict[str, frozenset[str]]
    corrections: ClickCorrections | None = None

    def map_splits(self, indexed_splits: tuple[int, list[Split]]) -> _ChannelTables:
        """Reads consecutive splits of one table, and writes their reports and their damaged rows.

        Args:
            indexed_splits: An element of the result of `list_extraction_tasks`.

        Yields:
            The name of a scratch table, and sharded rows for it.
        """
        task_index, splits = indexed_splits
        table = splits[0].table
        reports = [{"table": table, "file": split.path, "rows": 0, "error": ""} for split in splits]
        try:
            batches = list(read_splits(splits))
        except InputError as error:
            # If it were raised, a runner would retry the task and then wrap the message in its own error.
            reports[0]["error"] = str(error)
        else:
            for report, batch in zip(reports, batches, strict=True):
                report["rows"] = batch.valid_row_count
            self.scratch.write_shard("damaged", task_index, pl.concat(batch.damaged for batch in batches))
            rows = pl.concat([batch.rows for batch in batches], rechunk=len(batches) > 1)
            rows = self.corrections.correct_rows(table, rows) if self.corrections else rows
            yield from profile_split(self.scratch, task_index, table, rows)
            if table in list_account_tables(self.logged_columns):
                yield f"{ACCOUNTS_DIRECTORY}/{table}", self._extract_account_rows(table, rows)
            if table == FEEDBACK_TABLE:
                yield FEEDBACK_TABLE, assign_feedback_shards(self.scratch, rows)
            if not TABLES[table].auxiliary:
                yield from self._extract_nodes(task_index, splits[0], rows)
                yield from self._extract_events(task_index, table, rows)
        self.scratch.write_shard("split_reports", task_index, pl.DataFrame(reports))

    def reduce_shard(self, channel: str, shard_index: int, rows: pl.DataFrame) -> None:
        """Merges duplicate nodes or pairs, and writes one shard of a scratch table.

        Args:
            channel: The name of the scratch table.
            shard_index: The index of the shard.
            rows: All the rows that `map_splits` assigned to this shard.
        """
        if channel == FEEDBACK_TABLE:
            reduce_feedback_shard(self.scratch, shard_index, rows)
            return
        if channel.startswith("nodes/"):
            rows = merge_node_rows(rows)
        elif channel.startswith(PROFILE_CHANNEL_PREFIX):
            rows = count_distinct_ids(channel, rows)
        elif channel.startswith(ACCOUNTS_DIRECTORY):
            rows = aggregate_account_rows(channel.removeprefix(f"{ACCOUNTS_DIRECTORY}/"), rows).sort(pl.all())
        elif channel == "ad_pairs":
            rows = self._merge_ad_pairs(rows, shard_index)
        elif channel == "item_pairs":
            rows = merge_pairs(rows, "item")
        elif channel == "sessions":
            write_session_summary(self.scratch, shard_index, rows)
        self.scratch.write_shard(channel, shard_index, rows)

    def _extract_account_rows(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        # `count` has a default, so it exists even if the logs lack it.
        columns = [column for column in rows.columns if column in self.logged_columns[table] | {"count"}]
        rows = aggregate_account_rows(table, rows.select(columns))
        return self.scratch.assign_shards(rows.with_columns(key=hash_ids("ad_id")), "key").drop("key")

    def _extract_nodes(self, split_index: int, split: Split, rows: pl.DataFrame) -> _ChannelTables:
        logged_columns = self.logged_columns[split.table]
        for node_type, nodes in extract_node_rows(split_index, split, rows, logged_columns):
            yield f"nodes/{node_type}", self.scratch.assign_shards(nodes, "key")

    def _extract_events(self, split_index: int, table: str, rows: pl.DataFrame) -> _ChannelTables:
        if table in CLICK_TABLES:
            yield from self._extract_clicks(split_index, rows, CLICK_TABLES[table])
        elif table == "bids":
            detail_columns = sorted(self.logged_columns[table] - {"ad_id", "keyword"})
            details = {_BID_COLUMN_PREFIX + column: column for column in detail_columns}
            bids = rows.select(**details, ad=hash_ids("ad_id"), keyword=hash_ids("keyword"), is_bid=True)
            yield "ad_pairs", self.scratch.assign_shards(bids, "ad")
        elif table == "co_clicks":
            clicked_rows = rows.filter(pl.col("count") > 0)
            co_clicks = clicked_rows.select("count", ad=hash_ids("ad_id"), item=hash_ids("item_id"))
            yield "co_clicks", self.scratch.assign_shards(co_clicks, "ad")
        elif table == "auctions":
            entries = rows.select(group=hash_ids("auction_id"), keyword=hash_ids("keyword"))
            yield "auctions", self.scratch.assign_shards(entries, "group")
        elif table == "negatives":
            yield "negatives", rows.with_columns(pl.lit(0).alias(SHARD_COLUMN))

    def _extract_clicks(self, split_index: int, rows: pl.DataFrame, node_type: str) -> _ChannelTables:
        logged_columns = self.logged_columns[f"{node_type}_clicks"]
        has_sessions = "session_id" in logged_columns
        rows = rows.with_columns(
            hash_ids(ID_COLUMNS[node_type]).alias(node_type), keyword=hash_ids("keyword")
        )
        if has_sessions:
            rows = rows.with_columns(session=hash_ids("session_id"))
        pairs = aggregate_clicks(rows, node_type, logged_columns)
        yield f"{node_type}_pairs", self.scratch.assign_shards(pairs, node_type)

        # Ad clicks and item clicks share channels, so each has the other's key column.
        absent_key = pl.lit(None, pl.UInt64).alias("item" if node_type == "ad" else "ad")
        clicked_rows = rows.filter(pl.col("count") > 0).with_columns(absent_key)
        if node_type == "ad" and "time" in logged_columns:
            click_times = clicked_rows.select(
                "ad", "keyword", "time", clicks=pl.col("count").cast(pl.Float64)
            )
            yield CLICK_TIMES_TABLE, self.scratch.assign_shards(click_times.drop_nulls("time"), "ad")
        if has_sessions:
            write_sessionless_count(self.scratch, split_index, clicked_rows["session"].null_count())
            searches = clicked_rows.select("ad", "item", "keyword", "time", "count", group="session")
            searches = searches.drop_nulls("group")
            yield "sessions", self.scratch.assign_shards(searches, "group")
        if group_columns := self._get_co_click_group_columns():
            # The salts keep a page apart from a session that has the same id.
            group = pl.coalesce(hash_ids(column, salt) for salt, column in enumerate(group_columns))
            page_clicks = clicked_rows.select("ad", "item", "keyword", group=group).drop_nulls("group")
            yield "pages", self.scratch.assign_shards(page_clicks, "group")

    def _get_co_click_group_columns(self) -> list[str]:
        """Returns the columns in which an ad click and an item click must agree, in order of preference."""
        if "co_clicks" in self.logged_columns:
            return []
        ad_columns = self.logged_columns.get("ad_clicks", frozenset())
        item_columns = self.logged_columns.get("item_clicks", frozenset())
        return [column for column in ("page_id", "session_id") if column in ad_columns & item_columns]

    def _merge_ad_pairs(self, rows: pl.DataFrame, shard_index: int) -> pl.DataFrame:
        """Merges click rows with bid rows. It also writes the bid rows unmerged, which `plan` reads."""
        if "is_bid" not in rows.columns:
            return merge_pairs(rows, "ad")
        detail_columns = [column for column in rows.columns if column.startswith(_BID_COLUMN_PREFIX)]
        details = {column.removeprefix(_BID_COLUMN_PREFIX): column for column in detail_columns}
        bids = rows.filter("is_bid").select("ad", "keyword", **details)
        self.scratch.write_shard("bids", shard_index, bids)

        clicks = rows.filter(pl.col("is_bid").is_null()).drop(detail_columns)
        return merge_pairs(pl.concat([clicks, convert_bids_to_pairs(bids)], how="diagonal"), "ad")


def list_extraction_tasks(splits: Sequence[Split]) -> list[tuple[int, list[Split]]]:
    """Divides the logs into the inputs of `LogExtractor.map_splits`.

    Args:
        splits: The splits of all tables.

    Returns:
        The index of each task, and its splits, which have the same table and the same columns.
    """
    if len(splits) <= _MAX_UNGROUPED_SPLITS:
        return [(index, [split]) for index, split in enumerate(splits)]
    return list(enumerate(group_small_splits(splits)))


def read_split_reports(scratch: ScratchDirectory) -> pl.DataFrame:
    """Reads what the first pipeline recorded about each split.

    Args:
        scratch: The directory that the pipeline wrote.

    Returns:
        One row for each split: `table`, `file`, and `rows`, the number of undamaged rows.

    Raises:
        InputError: A split could not be read. The message is that of the first such split.
    """
    reports = scratch.read_table("split_reports")
    errors = reports.filter(pl.col("error") != "")["error"]
    if not errors.is_empty():
        raise InputError(errors[0])
    return reports.drop("error")
