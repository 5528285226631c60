"""Measures the lists that a version is compared with: another system's table, or the popularity list."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY
from hetmatch_tf.backtesting.pair_ranks import CUTOFFS, PairRanks
from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.evaluate.baselines import sort_keywords_by_popularity
from hetmatch_tf.graph.build.scratch_directory import hash_ids
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs.suggestion_table import SuggestionTable

_ROWS_PER_SHARD = 2_000_000
_ADS_PER_BATCH = 4096
# Longer than the largest cutoff, because close variants merge.
_POPULARITY_LIST_LENGTH = 2 * max(CUTOFFS)
# The notations of ad platforms for exact match, phrase match and the broad match modifier.
_ENCLOSED_KEYWORD = r'^(?:\[ ?(.+?) ?\]|" ?(.+?) ?")$'
_BROAD_MODIFIER = r"(^| )\+(\w)"


def measure_popularity(graph: Graph, truth: GroundTruth, new_ad_categories: np.ndarray) -> PairRanks:
    """Measures the list that gives each ad the keywords of its category that the most ads have.

    Args:
        graph: The version's full graph.
        truth: The ads and their new pairs.
        new_ad_categories: The category index of each of `truth.new_ads`.

    Returns:
        The result.
    """
    ranks = PairRanks(truth)
    category_keywords = sort_keywords_by_popularity(graph)
    categories = np.concatenate([graph.ad_categories, new_ad_categories])
    policy = graph.policy

    def measure_batch(ads: np.ndarray) -> None:
        excluded = policy.get_excluded_keywords(policy.create_scope(truth.get_nodes(ads)), "seen")
        fetch_count = _POPULARITY_LIST_LENGTH + int(excluded.lengths.max())
        keywords = category_keywords.take_rows(categories[ads], fetch_count)
        keywords = ragged_ops.exclude_values(keywords, excluded, graph.counts["keyword"])
        keywords = keywords.truncate_rows(_POPULARITY_LIST_LENGTH)
        ranks.add_lists(
            pl.DataFrame({"ad": ads[keywords.row_indices], **truth.keys.get_node_keys(keywords.values)})
        )

    all_ads = np.arange(len(categories), dtype=np.int32)
    active_ads = all_ads[~policy.find_removed_ads(truth.get_nodes(all_ads))]
    starts = range(0, len(active_ads), _ADS_PER_BATCH)
    list(map_in_threads(measure_batch, (active_ads[start : start + _ADS_PER_BATCH] for start in starts)))
    return ranks


def measure_table(
    name: str, table: SuggestionTable, truth: GroundTruth, scratch_path: str
) -> tuple[PairRanks, int]:
    """Measures another system's table. Its rows may be in any order, so they are first sharded by ad.

    Args:
        name: The method's name, for error messages.
        table: The opened table.
        truth: The ads and their new pairs.
        scratch_path: A local directory for the shards, which this function removes.

    Returns:
        The result, and the number of rows whose `ad_id` is not one of `truth.ad_ids`.

    Raises:
        InputError: The table is empty or damaged, or has none of the ads.
    """
    shard_count = math.ceil(table.estimated_row_count / _ROWS_PER_SHARD) or 1
    paths_by_shard: dict[int, list[str]] = {}
    unmatched_count = 0
    example_id = None
    for part_index, rows in enumerate(table.iterate_rows()):
        rows = rows.with_columns(ad=find_indices(rows["ad_id"], truth.ad_ids))
        example_id = example_id or rows["ad_id"].first()
        matched_rows = rows.filter(pl.col("ad") != MISSING_INDEX).drop("ad_id")
        unmatched_count += len(rows) - len(matched_rows)
        matched_rows = truth.keys.add_keys(_remove_match_notation(matched_rows, truth))
        for shard_index, shard in _partition_rows(matched_rows, shard_count):
            path = f"{scratch_path}/{shard_index}-{part_index}.arrow"
            storage.write_table(path, shard)
            paths_by_shard.setdefault(shard_index, []).append(path)
    if example_id is None:
        raise InputError(f"--suggestions {name}: the table has no rows.")
    if not paths_by_shard:
        raise InputError(
            f"--suggestions {name}: no ad_id is in the model or has a later click. "
            f"The table has {example_id!r}, and the model has {truth.ad_ids[0]!r}."
        )

    ranks = PairRanks(truth)

    def measure_shard(paths: list[str]) -> None:
        lists = pl.concat(map(storage.read_table, paths)).sort("ad", "position", maintain_order=True)
        ranks.add_lists(lists.drop("position"))

    list(map_in_threads(measure_shard, paths_by_shard.values()))
    storage.remove_directory(scratch_path)
    return ranks, unmatched_count


def _partition_rows(rows: pl.DataFrame, shard_count: int) -> Iterator[tuple[int, pl.DataFrame]]:
    rows = rows.with_columns(shard=pl.col("ad") % shard_count)
    for (shard_index,), shard in rows.partition_by("shard", as_dict=True, include_key=False).items():
        yield shard_index, shard


def _remove_match_notation(rows: pl.DataFrame, truth: GroundTruth) -> pl.DataFrame:
    """Converts `[red mug]`, `"red mug"` and `+red +mug` to `red mug`, unless a log has that very text."""
    keyword = pl.col("keyword")
    marked = rows.select(keyword.unique()).filter(
        keyword.str.contains(f"{_ENCLOSED_KEYWORD}|{_BROAD_MODIFIER}")
    )
    if marked.is_empty():
        return rows
    marked = marked.with_columns(hash_ids("keyword").alias(EXACT_KEY))
    marked = marked.filter(truth.keys.find_nodes(marked[EXACT_KEY]) == MISSING_INDEX)
    marked = marked.join(truth.later_pairs.rows, EXACT_KEY, "anti")
    plain_texts = marked["keyword"].str.replace(_ENCLOSED_KEYWORD, "${1}${2}")
    plain_texts = plain_texts.str.replace_all(_BROAD_MODIFIER, "${1}${2}")
    return rows.with_columns(keyword.replace(marked["keyword"], plain_texts))
