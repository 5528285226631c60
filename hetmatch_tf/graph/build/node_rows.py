"""The rows of the `nodes/NODE_TYPE` scratch tables: how a split yields them, and how they are merged."""

from collections.abc import Iterator

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory, hash_ids
from hetmatch_tf.graph.store import ID_COLUMNS
from hetmatch_tf.logs import Split
from hetmatch_tf.logs.latest_rows import mark_file_columns, select_latest_rows

# The log table that holds the attributes of each node type.
NODE_TABLES = {"ad": "ads", "item": "items", "keyword": "keywords"}


def extract_node_rows(
    split_index: int, split: Split, rows: pl.DataFrame, logged_columns: frozenset[str]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Finds the nodes that one split of the logs names.

    Args:
        split_index: The index of the split among all splits.
        split: The split.
        rows: The undamaged rows of the split.
        logged_columns: The columns that the logs have for the split's table.

    Yields:
        A node type, and rows with `key`, `in_TABLE`, the id, and the attributes if the table has them.
    """
    table = split.table
    if table == "negatives":  # A negative keyword does not create a node.
        return
    for node_type, id_column in ID_COLUMNS.items():
        if id_column not in rows.columns:
            continue
        if table == NODE_TABLES[node_type]:
            nodes = mark_file_columns(rows.select(sorted(logged_columns)), split.columns.keys() - {id_column})
        else:
            nodes = rows.select(pl.col(id_column).unique())
        nodes = nodes.drop_nulls(id_column).with_columns(
            hash_ids(id_column).alias("key"), pl.lit(True).alias(f"in_{table}")
        )
        yield node_type, nodes


def merge_node_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Keeps one row for each node, with the attributes of its latest row. See `select_latest_rows`.

    Args:
        rows: All the rows of one shard, from `extract_node_rows`, in the order of their splits.

    Returns:
        One row for each node, by ascending `key`.
    """
    # An ad has `item_id` as an attribute, and `ad_id` precedes it in `ID_COLUMNS`.
    id_column = next(column for column in ID_COLUMNS.values() if column in rows.columns)
    nodes = rows.group_by("key").agg(pl.col(id_column).first(), pl.col("^in_.*$").max())
    return nodes.sort("key").hstack(select_latest_rows(rows, "key").drop("key"))


def read_removed_ad_keys(scratch: ScratchDirectory) -> pl.Series:
    """Finds the ads whose latest `status` is "removed".

    Args:
        scratch: The directory with the first pipeline's `nodes/ad`.

    Returns:
        The UInt64 keys of those ads.
    """
    keys = [pl.Series("key", dtype=pl.UInt64)]
    for path in scratch.list_shards("nodes/ad"):
        ads = storage.read_table(path)
        if "status" in ads.columns:
            keys.append(ads.filter(status="removed")["key"])
    return pl.concat(keys)
