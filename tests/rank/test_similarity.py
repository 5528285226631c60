"""Checks the similarity kernels against values worked out by hand."""

import numpy as np
import pytest

from hetmatch_tf.core.kernels import get_scratch_array
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank import similarity

WORD_COUNT = 6
VECTORS = np.array([[1, 0, 9], [0, 1, 9], [0.6, 0.8, 9]], np.float32)


def build_weighted_rows(*rows):
    values = [value for row in rows for value in row]
    weights = [weight for row in rows for weight in row.values()]
    return RaggedArray.from_lengths(np.array([len(row) for row in rows]), np.array(values), np.array(weights))


def test_text_overlap_returns_product_and_coverage():
    ad_texts = build_weighted_rows({0: 0.6, 1: 0.8}, {2: 1.0})
    texts = build_weighted_rows({1: 0.6, 2: 0.8}, {0: 1.0})
    candidates = RaggedArray.from_lists([[0, 1], [0, 1]])
    overlap = similarity.compute_text_overlap(ad_texts, candidates, texts, WORD_COUNT)
    np.testing.assert_allclose(overlap, [[0.48, 0.6, 0.8, 0], [0.36, 1, 0.64, 0]], atol=1e-6)


def test_word_order_returns_counts_and_positions():
    titles = RaggedArray.from_lists([[0, 1, 2, 3]])
    keyword_words = RaggedArray.from_lists([[1, 2], [3, 0, 5], [4]])
    candidates = RaggedArray.from_lists([[0, 1, 2]])
    word_order = similarity.compute_word_order(titles, candidates, keyword_words, WORD_COUNT)
    assert dict(zip(similarity.WORD_ORDER_NAMES, word_order.tolist(), strict=True)) == {
        "missing_words": [0, 1, 1],
        "adjacent_words": [1, 0, 0],
        "last_word_found": [1, 0, 0],
        "first_place": [0.5, 0.75, 0],
        "last_place": [0.75, 1, 0],
    }


def test_vector_similarity_returns_mean_and_two_largest_products():
    own_keywords = build_weighted_rows({0: 0.25, 1: 0.75}, {})
    candidates = RaggedArray.from_lists([[0], [0]])
    actual = similarity.compute_vector_similarity(own_keywords, VECTORS, candidates, VECTORS[2:], 2)
    np.testing.assert_allclose(actual, [[0.75, 0], [0.8, 0], [0.6, 0]], atol=1e-6)


def test_row_max_and_mean_are_zero_for_empty_row():
    rows = RaggedArray.from_lists([[0, 0], [], [0]])
    actual = similarity.compute_row_max_and_mean(rows, np.array([-1, -3, 5]))
    assert actual.tolist() == [[-1, 0, 5], [-2, 0, 5]]


def test_gather_columns_returns_zeros_for_missing_index():
    assert similarity.gather_columns(VECTORS, np.array([1, -1])).tolist() == [[0, 0], [1, 0], [9, 0]]


@pytest.mark.parametrize("function", [similarity.compute_text_overlap, similarity.compute_word_order])
@pytest.mark.parametrize(
    ("ad_word", "candidate", "text_word"),
    [(-1, 0, 0), (WORD_COUNT, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, WORD_COUNT)],
)
def test_text_kernels_reject_out_of_range_ids(function, ad_word, candidate, text_word):
    arguments = [RaggedArray.from_lists([[value]]) for value in (ad_word, candidate, text_word)]
    with pytest.raises(IndexError, match="must be from 0 to"):
        function(*arguments, WORD_COUNT)
    assert not get_scratch_array(WORD_COUNT).any()


@pytest.mark.parametrize(("own_keyword", "candidate"), [(-1, 0), (3, 0), (0, -1), (0, 3)])
def test_vector_similarity_rejects_out_of_range_ids(own_keyword, candidate):
    own_keywords = RaggedArray.from_lists([[own_keyword]])
    candidates = RaggedArray.from_lists([[candidate]])
    with pytest.raises(IndexError, match="must be from 0 to 2"):
        similarity.compute_vector_similarity(own_keywords, VECTORS, candidates, VECTORS, 2)


@pytest.mark.parametrize("row_index", [-2, 3])
def test_gather_columns_rejects_out_of_range_index(row_index):
    with pytest.raises(IndexError, match="row_indices must be from -1 to 2"):
        similarity.gather_columns(VECTORS, np.array([row_index]))


def test_kernels_reject_mismatched_shapes():
    one_row = RaggedArray.from_lists([[0]])
    two_rows = RaggedArray.from_lists([[0], [0]])
    with pytest.raises(ValueError, match="ad_texts must have length 2, not 1"):
        similarity.compute_text_overlap(one_row, two_rows, one_row, WORD_COUNT)
    with pytest.raises(ValueError, match="values must have length 2, not 1"):
        similarity.compute_row_max_and_mean(two_rows, np.zeros(1))
    with pytest.raises(ValueError, match="dimension must be from 0 to 3, not 4"):
        similarity.compute_vector_similarity(one_row, VECTORS, one_row, VECTORS, 4)
