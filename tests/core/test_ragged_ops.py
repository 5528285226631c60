"""The selection kernels against sorting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from tests.support import hypothesis_settings, to_lists

ID_COUNT = 40
SCORES = st.sampled_from([-1.0, 0.0, 2.5]) | st.floats(-1e6, 1e6, width=32).map(lambda score: score + 0.0)
ROW = st.dictionaries(st.integers(0, ID_COUNT - 1), SCORES)
EXCLUDED_VALUES = st.lists(st.integers(0, ID_COUNT - 1), max_size=20)


def build_weighted_rows(rows):
    weights = np.array([score for row in rows for score in row.values()])
    return RaggedArray.from_lists([list(row) for row in rows]).replace_weights(weights)


def sort_by_score(row):
    return sorted(row, key=lambda value: -row[value])


@hypothesis_settings
@given(st.lists(ROW, min_size=1, max_size=3), st.integers(1, 50))
def test_select_top_k_matches_truncated_stable_sort(rows, limit):
    assert to_lists(ragged_ops.select_top_k(build_weighted_rows(rows), limit)) == [
        sort_by_score(row)[:limit] for row in rows
    ]


@hypothesis_settings
@given(st.lists(st.tuples(ROW, EXCLUDED_VALUES), min_size=1, max_size=3), st.integers(1, 10))
def test_excluded_values_are_not_selected(cases, limit):
    rows, excluded = (
        build_weighted_rows([row for row, _ in cases]),
        RaggedArray.from_lists([row_excluded for _, row_excluded in cases]),
    )
    expected = [
        [value for value in sort_by_score(row) if value not in row_excluded][:limit]
        for row, row_excluded in cases
    ]
    assert to_lists(ragged_ops.select_top_k_excluding(rows, excluded, limit, ID_COUNT)) == expected
    assert (
        to_lists(ragged_ops.select_top_k(ragged_ops.exclude_values(rows, excluded, ID_COUNT), limit))
        == expected
    )


@hypothesis_settings
@given(st.lists(EXCLUDED_VALUES, min_size=1, max_size=3))
def test_deduplicate_values_keeps_first_occurrences(lists):
    assert to_lists(ragged_ops.deduplicate_values(RaggedArray.from_lists(lists), ID_COUNT)) == [
        list(dict.fromkeys(r)) for r in lists
    ]


@hypothesis_settings
@given(st.integers(1, 3000), st.integers(1, 300), st.sampled_from([1, 3, 10**6]), st.integers(1, 9))
def test_find_top_k_columns_handles_ties_and_biased_samples(columns, limit, levels, period):
    scores = np.random.default_rng(columns).integers(levels, size=(3, columns)).astype(np.float32) - 1
    scores[1, ::period] += levels
    scores[2].sort()
    limit = min(limit, columns)
    expected = np.argsort(-scores, axis=1, kind="stable")[:, :limit]
    np.testing.assert_array_equal(ragged_ops.find_top_k_columns(scores, limit), expected)


def test_dot_products_and_weight_lookup_use_each_row():
    rows = RaggedArray.from_lists([[1, 0], [2]])
    queries = np.array([[1, 2], [3, 4]], np.float32)
    keys = np.array([[1, 0], [0, 1], [1, 1]], np.float32)
    assert ragged_ops.compute_dot_products(queries, keys, rows).tolist() == [2, 1, 7]
    reference = build_weighted_rows([{0: 5.0, 2: 6.0}, {1: 7.0}])
    assert ragged_ops.look_up_weights(rows, reference, 3).tolist() == [0, 5, 0]


@pytest.mark.parametrize("invalid_id", [-1, ID_COUNT])
def test_out_of_range_id_is_rejected_before_a_kernel_runs(invalid_id):
    valid = RaggedArray.from_lists([[0]])
    invalid = RaggedArray.from_lists([[0, invalid_id]])
    for rows, reference in ((valid, invalid), (invalid, valid)):
        with pytest.raises(IndexError, match=str(invalid_id)):
            ragged_ops.find_values(rows, reference, ID_COUNT)
        with pytest.raises(IndexError, match=str(invalid_id)):
            ragged_ops.select_top_k_excluding(rows, reference, 1, ID_COUNT)
    with pytest.raises(IndexError, match=str(invalid_id)):
        ragged_ops.compute_dot_products(np.ones((1, 2)), np.ones((ID_COUNT, 2), np.float32), invalid)


def test_arrays_with_different_row_counts_are_rejected():
    with pytest.raises(ValueError, match="not 2 and 1"):
        ragged_ops.find_values(RaggedArray.create_empty(2), RaggedArray.create_empty(1), ID_COUNT)
