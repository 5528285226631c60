"""Approximate search with ScaNN: the searcher's configuration, and the tuning of its search parameters.

A search has two parameters. `leaves` is the number of partitions that it scans with quantized scores, and
`reorder` is the number of candidates that it rescores exactly. `scann.json` stores them under these names.
"""

import bisect
import math
from typing import Any

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.match.exact_search import search_exactly

# The result count that the parameters are tuned for.
TUNING_K = 100

_INITIAL_REORDER = 2 * TUNING_K
_REORDER_GROWTH = 1.5
_RECALL_TOLERANCE = 1e-3
# The leaf counts that tuning chooses from form a geometric sequence that ends at all leaves.
_LEAF_COUNT_RATIO = 1.2
_LEAF_COUNT_CHOICES = 32
_TRAINING_KEYS_PER_LEAF = 40

# `leaves` and `reorder`. The result of tuning also has `keywords` (the key count) and `recall`.
SearchParameters = dict[str, Any]


def create_scann_builder(binding: Any, keys: np.ndarray) -> Any:
    """Configures a deterministic searcher: partitioning, asymmetric hashing, then exact rescoring.

    Args:
        binding: `scann.scann_ops_pybind` for NumPy, or `scann.scann_ops` for TensorFlow.
        keys: [keys, dimension] float32 vectors to index.

    Returns:
        ScaNN's builder. Its `build()` trains the searcher.
    """
    leaf_count = _compute_leaf_count(keys)
    return (
        binding.builder(keys, TUNING_K, "dot_product")
        .tree(
            num_leaves=leaf_count,
            num_leaves_to_search=leaf_count,
            training_sample_size=min(len(keys), _TRAINING_KEYS_PER_LEAF * leaf_count),
            training_iterations=8,
            random_init=False,
        )
        .score_ah(
            dimensions_per_block=2,
            anisotropic_quantization_threshold=0.2,
            training_sample_size=5000,
            training_iterations=6,
        )
        .reorder(_INITIAL_REORDER)
        .set_n_training_threads(1)  # With `random_init` off, the same keys then give the same index.
    )


def search_approximately(
    searcher: Any, parameters: SearchParameters, query: np.ndarray, count: int
) -> np.ndarray:
    """Searches for one query. In a batch, ScaNN's result for a query would depend on the other queries.

    Args:
        searcher: A searcher of ScaNN's NumPy binding.
        parameters: The parameters for `TUNING_K` results. They are scaled up for a larger `count`.
        query: A [dimension] float32 vector.
        count: The number of results.

    Returns:
        At most `count` int64 indices into the searcher's keys, best first. There are fewer if the scanned
        leaves hold fewer keys.
    """
    scale = max(count / TUNING_K, 1)
    leaves = math.ceil(parameters["leaves"] * math.sqrt(scale))
    reorder = math.ceil(parameters["reorder"] * scale)
    indices, scores = searcher.search(query, count, reorder, leaves)
    # ScaNN may pad a short result with index 0 and score NaN.
    return indices[~np.isnan(scores)].astype(np.int64)


def tune_searcher(
    searcher: Any, keys: np.ndarray, queries: np.ndarray, target_recall: float
) -> SearchParameters:
    """Finds the cheapest parameters that reach a recall against exact search.

    Args:
        searcher: A searcher of ScaNN's NumPy binding, built from `keys`.
        keys: [keys, dimension] float32 vectors.
        queries: [queries, dimension] float32 vectors. The even rows choose the parameters, and the odd rows
            measure their recall.
        target_recall: The fraction of the exact top `TUNING_K` to find.

    Returns:
        `leaves`, `reorder`, `keywords` (the key count) and the measured `recall`, which may be below
        `target_recall`.
    """
    exact_results = search_exactly(queries, keys, TUNING_K, RaggedArray.create_empty(len(queries)))

    def measure_tuning_recall(parameters: SearchParameters) -> float:
        return _measure_recall(searcher, parameters, queries[0::2], exact_results[0::2])

    # With all leaves scanned, quantization may cause half of the permitted loss.
    leaf_count = _compute_leaf_count(keys)
    reorder_target = (1 + target_recall) / 2 - _RECALL_TOLERANCE
    full_scan = {"leaves": leaf_count, "reorder": _INITIAL_REORDER}
    while measure_tuning_recall(full_scan) < reorder_target and full_scan["reorder"] < len(keys):
        full_scan["reorder"] = int(full_scan["reorder"] * _REORDER_GROWTH)

    # Skipped leaves may cause the other half. The last choice, which scans all leaves, is the fallback.
    choices = [
        full_scan | {"leaves": math.ceil(leaf_count / _LEAF_COUNT_RATIO**exponent)}
        for exponent in reversed(range(_LEAF_COUNT_CHOICES))
    ]
    chosen = choices[bisect.bisect_left(choices[:-1], target_recall, key=measure_tuning_recall)]

    recall = _measure_recall(searcher, chosen, queries[1::2], exact_results[1::2])
    return chosen | {"keywords": len(keys), "recall": recall}


def _compute_leaf_count(keys: np.ndarray) -> int:
    return math.isqrt(len(keys))


def _measure_recall(
    searcher: Any, parameters: SearchParameters, queries: np.ndarray, exact_results: np.ndarray
) -> float:
    hit_count = 0
    for query, expected in zip(queries, exact_results, strict=True):
        actual = search_approximately(searcher, parameters, query, TUNING_K)
        hit_count += len(set(expected.tolist()).intersection(actual.tolist()))
    return hit_count / exact_results.size
