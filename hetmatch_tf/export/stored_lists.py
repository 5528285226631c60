"""The ranked lists of the known ads, read from the `score` stage's files.

A keyword id is a keyword node, or the number of keyword nodes plus an index into the composed texts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX, SortedVocabulary
from hetmatch_tf.graph.store import Graph


class StoredLists(NamedTuple):
    """Every ad node's list, best first.

    Attributes:
        keyword_ids: [ads, top_k] int32. A short list is padded with -1, and a private query is -1 too.
        scores: [ads, top_k] float32.
        composed_texts: The distinct composed keywords of all lists, sorted.
    """

    keyword_ids: np.ndarray
    scores: np.ndarray
    composed_texts: pl.Series


def read_stored_lists(graph: Graph, suggestions_directory: str, top_k: int) -> StoredLists:
    """Converts suggestions to arrays, one shard at a time.

    An ad's own private queries are omitted, because any caller of a SavedModel can query any ad. A composed
    keyword that equals a private query stays: its absence would reveal the query.

    Args:
        graph: The graph that the suggestions were computed from.
        suggestions_directory: The result of `score_ads` for all ads of `graph`.
        top_k: The maximum length of a list.

    Returns:
        The lists.
    """
    composed_parts = [
        shard.filter("is_composed").select(pl.col("keyword").unique()).collect().to_series()
        for shard in _scan_shards(suggestions_directory)
    ]
    composed_texts = pl.concat(composed_parts).unique().sort()

    ad_ids = SortedVocabulary(graph.read_ids("ad"))
    keyword_texts = SortedVocabulary(graph.keywords["keyword"])
    keyword_ids = storage.allocate_array((graph.counts["ad"], top_k), np.int32)
    keyword_ids.fill(MISSING_INDEX)
    scores = storage.allocate_array(keyword_ids.shape, np.float32)
    for shard in _scan_shards(suggestions_directory):
        table = shard.collect()
        is_composed = table["is_composed"].to_numpy()
        nodes = keyword_texts.find_indices(table["keyword"])
        ids = np.where(graph.policy.is_shared[nodes], nodes, MISSING_INDEX)
        composed_indices = composed_texts.search_sorted(table["keyword"].filter(is_composed)).to_numpy()
        ids[is_composed] = graph.counts["keyword"] + composed_indices

        cells = (ad_ids.find_indices(table["ad_id"]), table["rank"].to_numpy() - 1)
        keyword_ids[cells] = ids
        scores[cells] = np.where(ids == MISSING_INDEX, 0, table["score"].to_numpy())
    return StoredLists(keyword_ids, scores, composed_texts)


def _scan_shards(suggestions_directory: str) -> Iterator[pl.LazyFrame]:
    """Yields each file's table with the column `is_composed`. A file of format 1 has no `source`."""
    for file in storage.list_files(storage.get_local_copy(suggestions_directory)):
        if file.path.endswith(".parquet"):
            table = pl.scan_parquet(file.path, glob=False)
            has_source = "source" in table.collect_schema()
            is_composed = pl.col("source") == "composed" if has_source else pl.lit(False)
            yield table.select("ad_id", "keyword", "rank", "score", is_composed=is_composed)
