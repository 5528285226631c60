"""Adds up the weights of repeated edges. Grouping them by source is faster than hashing them."""

import numpy as np
import polars as pl

from hetmatch_tf.core.kernels import get_scratch_array, kernel, validate_indices
from hetmatch_tf.core.ragged import compute_row_starts
from hetmatch_tf.core.sorting import order_by_row

_WEIGHT_COLUMNS = ("weight", "train_weight")


def sum_duplicate_edges(edges: pl.DataFrame) -> pl.DataFrame:
    """Merges the rows that have the same `source` and `target`.

    Args:
        edges: Non-negative int32 values in `source` and `target`, and floats in `weight` and `train_weight`.

    Returns:
        The same columns with one row for each edge, in the order of `source`.

    Raises:
        IndexError: A target is negative.
    """
    edges = edges.select("source", "target", *_WEIGHT_COLUMNS)
    if edges.is_empty():
        return edges
    sources, targets = (np.array(edges[name], np.int32) for name in ("source", "target"))
    sources -= sources.min()
    last_target = int(targets.max())
    validate_indices("target", targets, last_target)

    starts = compute_row_starts(np.bincount(sources))
    order = order_by_row(starts, sources)
    edge_indices, first_rows = _number_edges(starts, order, targets, get_scratch_array(last_target))
    sums = [
        pl.Series(name, np.bincount(edge_indices, edges[name].to_numpy())).cast(edges[name].dtype)
        for name in _WEIGHT_COLUMNS
    ]
    return edges.select("source", "target")[first_rows].with_columns(sums)


@kernel
def _number_edges(
    starts: np.ndarray, order: np.ndarray, targets: np.ndarray, number_by_target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's edge and each edge's first row. The scratch array numbers edges from 1."""
    edge_indices = np.empty(len(order), np.int64)
    first_rows = np.empty(len(order), np.int64)
    edge_count = 0
    for source in range(len(starts) - 1):
        first_edge = edge_count
        for row in order[starts[source] : starts[source + 1]]:
            target = np.uint32(targets[row])
            if number_by_target[target] == 0:
                first_rows[edge_count] = row
                edge_count += 1
                number_by_target[target] = edge_count
            edge_indices[row] = number_by_target[target] - 1
        for row in first_rows[first_edge:edge_count]:
            number_by_target[np.uint32(targets[row])] = 0
    return edge_indices, first_rows[:edge_count]
