"""Kernels that compare an ad with each of its candidates, by shared words and by vectors.

A "pair" is one value of `candidates`, which has one row for each ad.
"""

import numpy as np

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.kernels import (
    get_scratch_array,
    kernel,
    prefetch_row,
    prefetch_vector,
    summing_kernel,
    validate_indices,
)
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.bounds import validate_length

# The rows that `compute_word_order` returns. Stored rankers have these in their feature names.
WORD_ORDER_NAMES = ("missing_words", "adjacent_words", "last_word_found", "first_place", "last_place")
_MAX_MISSING_WORDS = 4
_MAX_ADJACENT_WORDS = 3
# Copying a row is so quick that the next ones must be requested further ahead than usual.
_EXTRA_PREFETCH_DISTANCE = 16


def compute_text_overlap(
    ad_texts: RaggedArray, candidates: RaggedArray, texts: RaggedArray, id_count: int
) -> np.ndarray:
    """Compares each ad's text with the texts of its candidates.

    Args:
        ad_texts: One row of weighted word or term ids for each ad.
        candidates: One row for each ad, of row indices of `texts`.
        texts: Rows of weighted word or term ids.
        id_count: An exclusive upper bound on those ids.

    Returns:
        [2, pairs] float32: the dot product of the two texts, and the sum of the squared weights of the
        candidate's words that the ad has. For texts of unit length, these are the cosine and the coverage.

    Raises:
        IndexError: An id is out of range.
        ValueError: `ad_texts` and `candidates` differ in length.
    """
    validate_length("ad_texts", len(ad_texts), len(candidates))
    validate_indices("ad_texts", ad_texts.values, id_count - 1)
    validate_indices("candidates", candidates.values, len(texts) - 1)
    overlap, has_invalid_word = _compute_text_overlap(
        ad_texts.starts,
        ad_texts.values,
        ad_texts.weights,
        candidates.starts,
        candidates.values,
        texts.starts,
        texts.values,
        texts.weights,
        id_count,
        get_scratch_array(id_count),
    )
    # `texts` spans the whole graph, so it is scanned only to describe an error that the kernel found.
    if has_invalid_word:
        validate_indices("texts", texts.values, id_count - 1)
    return overlap


@summing_kernel
def _compute_text_overlap(
    ad_starts: np.ndarray,
    ad_words: np.ndarray,
    ad_weights: np.ndarray,
    starts: np.ndarray,
    candidates: np.ndarray,
    text_starts: np.ndarray,
    text_words: np.ndarray,
    text_weights: np.ndarray,
    id_count: int,
    scratch: np.ndarray,
) -> tuple[np.ndarray, bool]:
    overlap = np.empty((2, len(candidates)), np.float32)
    ad_weight_by_word = scratch.view(np.float32)
    max_word = np.uint32(0)
    for row in range(len(starts) - 1):
        for index in range(ad_starts[row], ad_starts[row + 1]):
            ad_weight_by_word[ad_words[index]] += ad_weights[index]
        for pair in range(starts[row], starts[row + 1]):
            prefetch_row(text_starts, text_words, text_weights, candidates, pair)
            product = np.float32(0)
            coverage = np.float32(0)
            text = candidates[pair]
            for text_index in range(np.uint64(text_starts[text]), np.uint64(text_starts[text + 1])):
                word = np.uint32(text_words[text_index])
                # An invalid word reads the table's extra entry, so the loop has no branch.
                max_word = max(max_word, word)
                ad_weight = ad_weight_by_word[min(word, np.uint32(id_count))]
                weight = text_weights[text_index]
                product += ad_weight * weight
                coverage += np.float32(ad_weight > 0) * weight * weight
            overlap[0, pair] = product
            overlap[1, pair] = coverage
        for index in range(ad_starts[row], ad_starts[row + 1]):
            ad_weight_by_word[ad_words[index]] = 0
    return overlap, bool(max_word >= max(id_count, 1))


def compute_word_order(
    titles: RaggedArray, candidates: RaggedArray, keyword_words: RaggedArray, id_count: int
) -> np.ndarray:
    """Finds which of a keyword's words the ad's title has, and at which positions.

    Args:
        titles: One row of word ids for each ad, in order.
        candidates: One row for each ad, of row indices of `keyword_words`.
        keyword_words: One row of word ids for each keyword, in order.
        id_count: An exclusive upper bound on word ids.

    Returns:
        [len(WORD_ORDER_NAMES), pairs] float32: the number of the keyword's words that the title lacks; the
        number that directly follow their predecessor in the title too; 1 if the title has the last word; the
        fraction of the title after the first match; and the fraction up to the last match.

    Raises:
        IndexError: An id is out of range.
        ValueError: `titles` and `candidates` differ in length.
    """
    validate_length("titles", len(titles), len(candidates))
    validate_indices("titles", titles.values, id_count - 1)
    validate_indices("candidates", candidates.values, len(keyword_words) - 1)
    word_order, has_invalid_word = _compute_word_order(
        titles.starts,
        titles.values,
        candidates.starts,
        candidates.values,
        keyword_words.starts,
        keyword_words.values,
        id_count,
        get_scratch_array(id_count),
    )
    if has_invalid_word:
        validate_indices("keyword_words", keyword_words.values, id_count - 1)
    return word_order


@kernel
def _compute_word_order(
    title_starts: np.ndarray,
    title_words: np.ndarray,
    starts: np.ndarray,
    candidates: np.ndarray,
    keyword_starts: np.ndarray,
    keyword_words: np.ndarray,
    id_count: int,
    position_by_word: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Positions count from 1, so that 0 means that the title lacks the word."""
    word_order = np.zeros((len(WORD_ORDER_NAMES), len(candidates)), np.float32)
    has_invalid_word = False
    for row in range(len(starts) - 1):
        title = title_words[title_starts[row] : title_starts[row + 1]]
        title_length = max(len(title), 1)
        for index in range(len(title)):
            position_by_word[title[index]] = index + 1
        for pair in range(starts[row], starts[row + 1]):
            prefetch_row(keyword_starts, keyword_words, keyword_words, candidates, pair)
            previous_position = 0
            first_position = len(title)
            last_position = 0
            missing_count = 0
            adjacent_count = 0
            keyword = candidates[pair]
            for word_index in range(keyword_starts[keyword], keyword_starts[keyword + 1]):
                word = np.uint32(keyword_words[word_index])
                if word >= id_count:
                    has_invalid_word = True
                    break
                position = position_by_word[word]
                missing_count += position == 0
                adjacent_count += previous_position > 0 and position == previous_position + 1
                if position > 0:
                    first_position = min(first_position, position)
                last_position = max(last_position, position)
                previous_position = position
            word_order[0, pair] = min(missing_count, _MAX_MISSING_WORDS)
            word_order[1, pair] = min(adjacent_count, _MAX_ADJACENT_WORDS)
            word_order[2, pair] = previous_position > 0
            word_order[3, pair] = 1 - first_position / title_length
            word_order[4, pair] = last_position / title_length
        for title_word in title:
            position_by_word[title_word] = 0
    return word_order, has_invalid_word


def compute_vector_similarity(
    own_keywords: RaggedArray,
    own_vectors: np.ndarray,
    candidates: RaggedArray,
    vectors: np.ndarray,
    dimension: int,
) -> np.ndarray:
    """Compares each candidate's vector with those of the ad's own keywords (SLPM section 3.1.3).

    Args:
        own_keywords: One row for each ad, of row indices of `own_vectors`, with weights that sum to 1.
        own_vectors: [keywords, at least `dimension`] float32.
        candidates: One row for each ad, of row indices of `vectors`.
        vectors: [keywords, at least `dimension`] float32.
        dimension: How many leading columns of the vectors to use.

    Returns:
        [3, pairs] float32: the weighted mean, the largest and the second largest (but at least 0) of the dot
        products. Zeros for an ad without keywords.

    Raises:
        IndexError: An id is out of range.
        ValueError: `own_keywords` and `candidates` differ in length, or `dimension` is out of range.
    """
    validate_length("own_keywords", len(own_keywords), len(candidates))
    validate_indices("own_keywords", own_keywords.values, len(own_vectors) - 1)
    validate_indices("candidates", candidates.values, len(vectors) - 1)
    max_dimension = min(own_vectors.shape[1], vectors.shape[1])
    if not 0 <= dimension <= max_dimension:
        raise ValueError(f"dimension must be from 0 to {max_dimension}, not {dimension}.")
    return _compute_vector_similarity(
        own_keywords.starts,
        own_keywords.values,
        own_keywords.weights,
        own_vectors,
        candidates.starts,
        candidates.values,
        vectors,
        dimension,
    )


@summing_kernel
def _compute_vector_similarity(
    own_starts: np.ndarray,
    own_keywords: np.ndarray,
    own_weights: np.ndarray,
    own_vectors: np.ndarray,
    starts: np.ndarray,
    candidates: np.ndarray,
    vectors: np.ndarray,
    dimension: int,
) -> np.ndarray:
    similarity = np.zeros((3, len(candidates)), np.float32)
    for row in range(len(starts) - 1):
        if own_starts[row] == own_starts[row + 1]:
            continue
        for pair in range(starts[row], starts[row + 1]):
            prefetch_vector(vectors, candidates, pair)
            vector = vectors[candidates[pair]]
            mean = np.float32(0)
            largest = np.float32(-1)
            second_largest = np.float32(-1)
            for index in range(own_starts[row], own_starts[row + 1]):
                own_vector = own_vectors[own_keywords[index]]
                product = np.float32(0)
                for axis in range(np.uint64(dimension)):
                    product += vector[axis] * own_vector[axis]
                mean += own_weights[index] * product
                second_largest = max(second_largest, min(largest, product))
                largest = max(largest, product)
            similarity[0, pair] = mean
            similarity[1, pair] = largest
            similarity[2, pair] = np.maximum(second_largest, 0)
    return similarity


def compute_row_max_and_mean(rows: RaggedArray, values: np.ndarray) -> np.ndarray:
    """Reduces one number for each value of `rows` to two numbers for each row.

    Args:
        rows: Gives the row boundaries.
        values: [len(rows.values)] numbers.

    Returns:
        [2, rows] float32: the maximum and the mean. Zeros for an empty row.

    Raises:
        ValueError: `values` has the wrong length.
    """
    validate_length("values", len(values), len(rows.values))
    return _compute_row_max_and_mean(rows.starts, np.ascontiguousarray(values, np.float32))


@kernel
def _compute_row_max_and_mean(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    reductions = np.zeros((2, len(starts) - 1), np.float32)
    for row in range(len(starts) - 1):
        if starts[row] == starts[row + 1]:
            continue
        largest = values[starts[row]]
        total = np.float32(0)
        for index in range(starts[row], starts[row + 1]):
            largest = max(largest, values[index])
            total += values[index]
        reductions[0, row] = largest
        reductions[1, row] = total / (starts[row + 1] - starts[row])
    return reductions


def gather_columns(table: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Gathers rows of a table and transposes them, so that each column is contiguous.

    Args:
        table: [rows, columns] float32.
        row_indices: [pairs] row indices; -1 gives zeros.

    Returns:
        [columns, pairs] float32.

    Raises:
        IndexError: A row index is out of range.
    """
    validate_indices("row_indices", row_indices, len(table) - 1, minimum=MISSING_INDEX)
    return _gather_columns(table, row_indices)


@kernel
def _gather_columns(table: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    columns = np.zeros((table.shape[1], len(row_indices)), np.float32)
    for pair in range(len(row_indices)):
        prefetch_vector(table, row_indices, pair + _EXTRA_PREFETCH_DISTANCE)
        if row_indices[pair] >= 0:
            for column in range(table.shape[1]):
                columns[column, pair] = table[row_indices[pair], column]
    return columns
