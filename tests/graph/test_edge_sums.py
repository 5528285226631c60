import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.build.edge_sums import sum_duplicate_edges


def create_edges(seed, row_count):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "source": random.integers(1000, 1020, row_count, np.int32),
            "target": random.integers(0, 60, row_count, np.int32),
            "weight": random.integers(0, 9, row_count).astype(np.float32),
            "train_weight": random.integers(0, 2, row_count).astype(np.float32),
        }
    )


@pytest.mark.parametrize(("seed", "row_count"), [(0, 0), (1, 1), (2, 50), (3, 5000)])
def test_sums_equal_those_of_a_hash_aggregation(seed, row_count):
    edges = create_edges(seed, row_count)
    expected = edges.group_by("source", "target").sum()
    assert_frame_equal(sum_duplicate_edges(edges), expected, check_row_order=False)


@pytest.mark.parametrize("limit", [1, 7, 30, 1000])
def test_limited_rows_keep_their_strongest_edges(limit):
    edges = sum_duplicate_edges(create_edges(limit, 3000))
    sources, targets, weights, _ = (column.to_numpy() for column in edges)

    rows = RaggedArray.from_weighted_pairs(sources, targets, 1020, weights, limit)

    ordered = edges.sort("source", -pl.col("weight"), "target")
    expected = ordered.group_by("source", maintain_order=True).head(limit)
    assert rows.row_indices.tolist() == expected["source"].to_list()
    assert rows.values.tolist() == expected["target"].to_list()
    assert rows.weights.tolist() == expected["weight"].to_list()
