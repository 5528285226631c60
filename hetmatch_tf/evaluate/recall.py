"""Recall@K (equation 1): the fraction of held-out pairs that are among their ad's first K keywords.

A pair's rank is its position in the list that a method returns, so tied scores give no advantage.
"""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph

RECALL_CUTOFFS = (5, 10, 20, 50, 100, 200)
# The rank of a pair whose keyword is not in the ad's list.
MISSED_RANK = np.iinfo(np.int32).max
# The maximum number of ads that a measurement uses.
MAX_EVALUATED_ADS = 4000
# The fraction of keywords, by ad count, that the "head" slice has.
HEAD_FRACTION = 0.2
# The constant column of `ranks.parquet` with the result of `count_omitted_pairs`. An older file lacks it.
OMITTED_COUNT_COLUMN = "omitted_pair_count"

_ADS_PER_BATCH = 256
_METRIC_DECIMALS = 5

# Takes [ads] node indices. Returns each ad's keyword nodes, best first, without those that it already has.
# A keyword that is not in the graph has node index -1.
RankingMethod = Callable[[np.ndarray], RaggedArray]


def get_validation_pairs(graph: Graph) -> pl.DataFrame:
    """Lists the held-out pairs that measure a model.

    Args:
        graph: The training variant.

    Returns:
        The rows of `Graph.get_target_pairs`, sorted by `ad` and `keyword`. The added Boolean column `head`
        marks the keywords that the most ads have.
    """
    pairs = graph.get_target_pairs(True, MAX_EVALUATED_ADS).sort("ad", "keyword")
    ad_counts = graph.get_keyword_statistic("ads")
    positive_counts = ad_counts[ad_counts > 0]
    head_threshold = np.quantile(positive_counts, 1 - HEAD_FRACTION) if len(positive_counts) else 0
    is_head = ad_counts > head_threshold
    return pairs.with_columns(head=is_head[pairs["keyword"].to_numpy()])


def count_omitted_pairs(graph: Graph) -> int:
    """Counts the pairs that `get_validation_pairs` omits because the training variant lacks their keyword.

    Args:
        graph: The training variant.

    Returns:
        Their number, among the same sample of ads.
    """
    omitted_pairs = graph.held_out.filter("target", "validation", ~pl.col("known"))
    evaluated_ads = graph.get_target_pairs(True, MAX_EVALUATED_ADS)["ad"]
    if evaluated_ads.n_unique() == MAX_EVALUATED_ADS:
        hash_ranks = graph.get_hash_ranks("ad")
        last_rank = hash_ranks[evaluated_ads.to_numpy()].max()
        omitted_pairs = omitted_pairs.filter(hash_ranks[omitted_pairs["ad"].to_numpy()] <= last_rank)
    return omitted_pairs.height


def format_omitted_pairs(omitted_count: int) -> str:
    """States what a recall on validation pairs leaves out.

    Args:
        omitted_count: The result of `count_omitted_pairs`.

    Returns:
        One sentence.
    """
    if not omitted_count:
        return "Recall leaves out no held-out pair."
    pairs = "pair" if omitted_count == 1 else "pairs"
    return f"Recall leaves out {omitted_count:,} held-out {pairs} whose keyword is not in the training data."


def compute_pair_ranks(method: RankingMethod, pairs: pl.DataFrame, graph: Graph) -> np.ndarray:
    """Finds each pair's keyword in the list that a method returns for its ad.

    Args:
        method: The ranking method. It is called from several threads.
        pairs: Node indices in the columns `ad` and `keyword`. A pair with keyword -1 is never found.
        graph: The graph variant that the indices refer to.

    Returns:
        [pairs] ranks from 1, with `MISSED_RANK` for a keyword that the list does not have.
    """
    pair_keywords = pairs["keyword"].to_numpy()
    findable_pairs = np.flatnonzero(pair_keywords >= 0)
    ads, ad_rows = np.unique(pairs["ad"].to_numpy()[findable_pairs], return_inverse=True)
    pairs_by_ad = RaggedArray.from_pairs(ad_rows, findable_pairs, len(ads))

    def rank_batch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch_pairs = pairs_by_ad.take_rows(rows)
        targets = batch_pairs.replace_values(pair_keywords[batch_pairs.values])
        return batch_pairs.values, _find_ranks(targets, method(ads[rows]), graph.counts["keyword"])

    # A batch of few categories reads few keys.
    order = np.argsort(graph.ad_categories[ads], kind="stable")
    batches = (order[start : start + _ADS_PER_BATCH] for start in range(0, len(ads), _ADS_PER_BATCH))
    ranks = np.full(len(pairs), MISSED_RANK)
    for pair_indices, batch_ranks in map_in_threads(rank_batch, batches):
        ranks[pair_indices] = batch_ranks
    return ranks


def get_slice_masks(pairs: pl.DataFrame) -> dict[str, np.ndarray]:
    """Divides pairs into the slices that recall is reported for.

    Args:
        pairs: A table with the Boolean columns `cold` (the ad has no keyword in training) and `head`.

    Returns:
        A [pairs] Boolean mask for each of "all", "warm", "cold", "head" and "tail".
    """
    is_cold = pairs["cold"].to_numpy()
    is_head = pairs["head"].to_numpy()
    return {
        "all": np.ones(len(pairs), bool),
        "warm": ~is_cold,
        "cold": is_cold,
        "head": is_head,
        "tail": ~is_head,
    }


def compute_hit_rate(hits: np.ndarray) -> float | None:
    """Averages hits for `metrics.json`.

    Args:
        hits: A [pairs] Boolean array.

    Returns:
        The fraction of true values, rounded to five decimals. None, not zero, if `hits` is empty.
    """
    return round(float(hits.mean()), _METRIC_DECIMALS) if len(hits) else None


def compute_recalls(
    pair_ranks: np.ndarray, pairs: pl.DataFrame, cutoffs: Iterable[int] = RECALL_CUTOFFS
) -> dict[str, dict[str, float | None]]:
    """Computes Recall@K for each slice.

    Args:
        pair_ranks: [pairs] ranks from `compute_pair_ranks`.
        pairs: See `get_slice_masks`.
        cutoffs: The values of K.

    Returns:
        The recall by slice name, and then by K as a string. It is None for an empty slice.
    """
    return {
        name: {str(cutoff): compute_hit_rate(pair_ranks[mask] <= cutoff) for cutoff in cutoffs}
        for name, mask in get_slice_masks(pairs).items()
    }


def _find_ranks(targets: RaggedArray, suggestions: RaggedArray, keyword_count: int) -> np.ndarray:
    """Returns the rank of each value of `targets` in the same row of `suggestions`."""
    # A suggestion with node -1 occupies a rank, but must not reach the kernel, which indexes by node.
    is_node = suggestions.values >= 0
    node_ranks = suggestions.column_indices[is_node] + 1
    value_indices = ragged_ops.find_values(targets, suggestions.filter_values(is_node), keyword_count)

    is_found = value_indices >= 0
    ranks = np.full(len(value_indices), MISSED_RANK)
    ranks[is_found] = node_ranks[value_indices[is_found]]
    return ranks
