"""Exact maximum inner product search, by matrix multiplication."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray

_SCORES_PER_BATCH = 1 << 19
_MIN_QUERIES_PER_BATCH = 16


def search_exactly(queries: np.ndarray, keys: np.ndarray, count: int, excluded: RaggedArray) -> np.ndarray:
    """Finds the keys that have the largest dot products with each query.

    Args:
        queries: [queries, dimension] float32 vectors.
        keys: [keys, dimension] float32 vectors.
        count: The number of results for each query. It must not exceed `len(keys)`.
        excluded: For each query, indices into `keys` that rank last. They are returned only if there are
            fewer than `count` other keys.

    Returns:
        [queries, count] indices into `keys`, best first.
    """
    batch_size = max(_SCORES_PER_BATCH // len(keys), _MIN_QUERIES_PER_BATCH)
    results = []
    for start in range(0, len(queries), batch_size):
        scores = queries[start : start + batch_size] @ keys.T
        if len(excluded.values):
            batch_excluded = excluded.take_rows(np.arange(start, start + len(scores)))
            scores[batch_excluded.row_indices, batch_excluded.values] = -np.inf
        results.append(ragged_ops.find_top_k_columns(scores, count))
    return np.concatenate(results)
