"""`RaggedArray` against plain lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.core.ragged import RaggedArray
from tests.support import hypothesis_settings, to_lists

LISTS = st.lists(st.lists(st.integers(0, 3), max_size=5), min_size=4, max_size=4)


@hypothesis_settings
@given(LISTS, st.lists(st.integers(-1, 3)), st.none() | st.integers(0, 3))
def test_take_rows_truncates_and_returns_empty_row_for_minus_one(lists, row_indices, limit):
    taken = RaggedArray.from_lists(lists).take_rows(np.array(row_indices, int), limit)
    assert to_lists(taken) == [[*lists, []][row][:limit] for row in row_indices]


@pytest.mark.parametrize("row", [-2, 2])
def test_take_rows_rejects_out_of_range_index(row):
    with pytest.raises(IndexError, match="rows must be from -1 to 1"):
        RaggedArray.from_lists([[1], [2, 3]]).take_rows(np.array([0, row]))


@hypothesis_settings
@given(LISTS, LISTS)
def test_row_operations_match_list_operations(first, second):
    first_array, second_array = RaggedArray.from_lists(first), RaggedArray.from_lists(second)
    assert to_lists(RaggedArray.concat_rows([first_array, second_array])) == first + second
    assert to_lists(RaggedArray.concat_columns(first_array, second_array)) == [
        x + y for x, y in zip(first, second, strict=True)
    ]
    assert to_lists(first_array.expand_values(second_array, 2)) == [
        [end for via in row for end in second[via][:2]] for row in first
    ]
    assert to_lists(first_array.filter_values(first_array.values > 1)) == [
        [value for value in row if value > 1] for row in first
    ]
    assert to_lists(first_array.transpose_rows(4)) == [
        [n for n in range(4) for v in first[n] if v == c] for c in range(4)
    ]


def test_sort_and_normalize_use_row_weights():
    rows = RaggedArray.from_lengths(np.array([3, 0, 2]), np.array([7, 5, 6, 1, 2]), np.array([1, 1, 2, 3, 4]))
    assert to_lists(rows.sort_by_weight()) == [[6, 5, 7], [], [2, 1]]
    np.testing.assert_allclose(rows.normalize_weights().weights, [0.25, 0.25, 0.5, 3 / 7, 4 / 7], rtol=1e-6)
    np.testing.assert_allclose(rows.normalize_weights(2).weights[3:], [0.6, 0.8], rtol=1e-6)
