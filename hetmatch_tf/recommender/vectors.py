"""Exports the towers' vectors of ads and keywords, with their ids and the model version."""

import itertools
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import ID_COLUMNS
from hetmatch_tf.query import OPERATOR, Principal
from hetmatch_tf.recommender.batches import BatchRecommender
from hetmatch_tf.recommender.keyword_filter import filter_listable_keywords

NODE_TYPES = ("ad", "keyword")

_ROWS_PER_CHUNK = 50_000
_VECTOR_COLUMN = "vector"


def iterate_vectors(
    recommender: BatchRecommender, node_type: str, principal: Principal = OPERATOR
) -> Iterator[pl.DataFrame]:
    """Reads the vectors in chunks of bounded size.

    Args:
        recommender: The model.
        node_type: "ad" or "keyword".
        principal: The caller.

    Yields:
        At least one table, with the columns that `Recommender.get_vectors` lists.

    Raises:
        InputError: `node_type` is invalid.
    """
    if node_type not in NODE_TYPES:
        raise InputError(f"node_type must be one of {', '.join(NODE_TYPES)}, not {node_type!r}.")
    matcher = recommender.matcher
    if node_type == "ad":
        table, nodes = recommender.graph.ads, recommender.list_ad_nodes(principal)
    else:
        table, nodes = recommender.graph.keywords, _list_public_keywords(recommender)
    for chunk in np.array_split(nodes, len(nodes) // _ROWS_PER_CHUNK + 1):
        vectors = matcher.merge_queries(matcher.queries[chunk]) if node_type == "ad" else matcher.keys[chunk]
        yield pl.DataFrame(
            [
                table[ID_COLUMNS[node_type]].gather(chunk),
                pl.Series("version", np.full(len(chunk), recommender.version, np.int32)),
                pl.Series(_VECTOR_COLUMN, np.asarray(vectors), pl.Array(pl.Float32, vectors.shape[1])),
            ]
        )


def write_vectors(recommender: BatchRecommender, output_directory: str) -> dict[str, int]:
    """Writes `ad_vectors.parquet` and `keyword_vectors.parquet`. Each file is replaced atomically.

    Args:
        recommender: The model.
        output_directory: A local or remote directory, which need not exist.

    Returns:
        The number of rows in each file, by file name.

    Raises:
        InputError: A file of one of these names exists, and is not an earlier export.
    """
    directory = storage.resolve_path(output_directory)
    file_names = {node_type: f"{node_type}_vectors.parquet" for node_type in NODE_TYPES}
    for node_type, file_name in file_names.items():
        _validate_replaceable(f"{directory}/{file_name}", node_type)
    return {
        file_name: _write_tables(f"{directory}/{file_name}", iterate_vectors(recommender, node_type))
        for node_type, file_name in file_names.items()
    }


def _list_public_keywords(recommender: BatchRecommender) -> np.ndarray:
    """Returns the shared keyword nodes that no rule refuses for every ad."""
    policy = recommender.graph.policy
    nodes = np.flatnonzero(policy.is_shared)
    keywords = RaggedArray.from_lengths(np.array([len(nodes)]), nodes)
    return filter_listable_keywords(policy, policy.create_new_ad_scope([None]), keywords).values


def _write_tables(path: str, tables: Iterator[pl.DataFrame]) -> int:
    first_table = next(tables)
    row_count = 0
    with (
        storage.create_file(path) as stream,
        pq.ParquetWriter(stream, first_table.to_arrow().schema) as writer,
    ):
        for table in itertools.chain([first_table], tables):
            writer.write_table(table.to_arrow())
            row_count += len(table)
    return row_count


def _validate_replaceable(path: str, node_type: str) -> None:
    if not storage.path_exists(path):
        return
    try:
        with storage.open_file(path) as stream:
            column_names = list(pl.read_parquet_schema(stream))
    except (pl.exceptions.PolarsError, IsADirectoryError):
        column_names = []
    if column_names != [ID_COLUMNS[node_type], "version", _VECTOR_COLUMN]:
        raise InputError(f"{path} exists, and is not an export of vectors. Move it, or choose another --out.")
