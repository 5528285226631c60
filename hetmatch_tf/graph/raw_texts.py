"""The titles and descriptions of ads and items as the logs gave them, stored in shards.

A shard is the file `raw_texts/NODE_TYPE/SHARD.parquet` of the graph directory. It has the columns `node`,
`title` and `description`, and one row for each node of a contiguous range that has either text.
"""

import numpy as np
import polars as pl

from hetmatch_tf.core import storage

RAW_TEXT_NODE_TYPES = ("ad", "item")
RAW_TEXT_COLUMNS = ("title", "description")
_SHARD_SCHEMA = pl.Schema({"node": pl.Int32, "title": pl.String, "description": pl.String})


def write_raw_text_shard(graph_directory: str, node_type: str, shard_name: str, rows: pl.DataFrame) -> None:
    """Stores the texts of one shard of nodes. It writes no file if none of them has a text.

    Args:
        graph_directory: The graph's directory, local or remote.
        node_type: "ad" or "item".
        shard_name: The file name, without an extension.
        rows: The column `node` (node indices), and those of `RAW_TEXT_COLUMNS` that the logs have.
    """
    complete_rows = rows.match_to_schema(_SHARD_SCHEMA, missing_columns="insert", extra_columns="ignore")
    shard = complete_rows.filter(pl.any_horizontal(pl.col(RAW_TEXT_COLUMNS).is_not_null()))
    if not shard.is_empty():
        storage.write_table(f"{graph_directory}/raw_texts/{node_type}/{shard_name}.parquet", shard)


def read_raw_texts(graph_directory: str, node_type: str, nodes: np.ndarray) -> pl.DataFrame:
    """Reads the texts of some nodes, one shard at a time.

    Args:
        graph_directory: The graph's local directory.
        node_type: "ad" or "item".
        nodes: Node indices of shape [count], in any order and with any repeats.

    Returns:
        `RAW_TEXT_COLUMNS`, with one row for each of `nodes`. A text that is not stored is null.
    """
    requested = pl.DataFrame({"node": nodes}, schema={"node": pl.Int32})
    node = pl.col("node")
    # The range lets Polars skip a file by its statistics.
    is_in_range = node.is_between(requested["node"].min(), requested["node"].max())
    is_requested = node.is_in(requested["node"].implode())

    directory = f"{graph_directory}/raw_texts/{node_type}"
    matches = [_SHARD_SCHEMA.to_frame()]
    for file_name in storage.list_names(directory):
        if len(requested) and file_name.endswith(".parquet"):
            shard = pl.scan_parquet(f"{directory}/{file_name}", glob=False)
            matches.append(shard.filter(is_in_range, is_requested).collect())
    return requested.join(pl.concat(matches), "node", "left", maintain_order="left").drop("node")
