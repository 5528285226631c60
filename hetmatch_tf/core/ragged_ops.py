"""Row-wise search, scoring and selection on ragged arrays. No row's result depends on the other rows.

Where a function takes `id_count`, every value must be from 0 to `id_count` - 1. The kernels use a lookup
table of that size in place of a hash set.
"""

import numpy as np

from hetmatch_tf.core.kernels import (
    get_scratch_array,
    kernel,
    prefetch_vector,
    summing_kernel,
    validate_indices,
)
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.sorting import find_largest_indices

# `find_top_k_columns` samples a row so that this many of its top k are expected in the sample. It then takes
# twice as many sampled scores as a threshold, which about 2k columns pass.
_TOP_K_PER_SAMPLE = 12
_MIN_COLUMNS_PER_RESULT = 6


def compute_dot_products(queries: np.ndarray, keys: np.ndarray, rows: RaggedArray) -> np.ndarray:
    """Scores each value's key against its row's query.

    Args:
        queries: [rows, dimension] vectors.
        keys: [ids, dimension] float32 vectors.
        rows: Indices into `keys`.

    Returns:
        [entries] float32 dot products.

    Raises:
        IndexError: A value is not a row of `keys`.
    """
    validate_indices("rows.values", rows.values, len(keys) - 1)
    return _compute_dot_products(np.ascontiguousarray(queries, np.float32), keys, rows.starts, rows.values)


@summing_kernel
def _compute_dot_products(
    queries: np.ndarray, keys: np.ndarray, starts: np.ndarray, values: np.ndarray
) -> np.ndarray:
    products = np.empty(len(values), np.float32)
    for row in range(len(queries)):
        query = queries[row]
        for entry in range(starts[row], starts[row + 1]):
            prefetch_vector(keys, values, entry)
            key = keys[values[entry]]
            total = np.float32(0)
            for axis in range(len(query)):
                total += query[axis] * key[axis]
            products[entry] = total
    return products


def find_top_k_indices(rows: RaggedArray, limit: int) -> np.ndarray:
    """Finds the entries with the largest weights in each row.

    Args:
        rows: The weighted values.
        limit: The maximum number of entries per row.

    Returns:
        Indices into `rows.values`, by row and then by descending weight. Ties keep their order.
    """
    return _find_top_k_indices(rows.starts, np.ascontiguousarray(rows.weights), limit)


@kernel
def _find_top_k_indices(starts: np.ndarray, weights: np.ndarray, limit: int) -> np.ndarray:
    row_count = len(starts) - 1
    selected = np.empty(min(len(weights), limit * row_count), np.int64)
    selected_count = 0
    for row in range(row_count):
        for column in find_largest_indices(weights[starts[row] : starts[row + 1]], limit):
            selected[selected_count] = starts[row] + column
            selected_count += 1
    return selected[:selected_count]


def select_top_k(rows: RaggedArray, limit: int) -> RaggedArray:
    """Keeps the entries with the largest weights in each row.

    Args:
        rows: The weighted values.
        limit: The maximum number of entries per row.

    Returns:
        The same rows, by descending weight. Ties keep their order.
    """
    indices = find_top_k_indices(rows, limit)
    lengths = np.minimum(rows.lengths, limit)
    return RaggedArray.from_lengths(lengths, rows.values[indices], rows.weights[indices])


@kernel
def find_top_k_columns(scores: np.ndarray, limit: int) -> np.ndarray:
    """Finds the largest scores in each row of a matrix.

    Args:
        scores: A [rows, columns] float32 matrix.
        limit: The number of columns to find, from 1 to `columns`.

    Returns:
        [rows, limit] int32 column indices, by descending score.

    Raises:
        ValueError: `limit` is out of range.
    """
    row_count, column_count = scores.shape
    if not 1 <= limit <= column_count:
        raise ValueError("limit must be from 1 to the number of columns of scores.")
    top_columns = np.empty((row_count, limit), np.int32)
    passed_columns = np.empty(column_count + 1, np.int32)
    passed_scores = np.empty(column_count + 1, np.float32)
    for row in range(row_count):
        row_scores = scores[row]
        threshold = np.float32(-np.inf)
        if column_count // limit >= _MIN_COLUMNS_PER_RESULT:
            sample = row_scores[:: max(limit // _TOP_K_PER_SAMPLE, 1)].copy()
            threshold = sample[find_largest_indices(sample, 2 * _TOP_K_PER_SAMPLE)[-1]]

        while True:
            # Every column is written and only those that pass are counted, so the loop has no branch.
            passed_count = 0
            for column in range(column_count):
                passed_columns[passed_count] = column
                passed_scores[passed_count] = row_scores[column]
                passed_count += not row_scores[column] < threshold
            if passed_count >= limit:
                break
            threshold = np.float32(-np.inf)
        top_columns[row] = passed_columns[find_largest_indices(passed_scores[:passed_count], limit)]
    return top_columns


def find_values(rows: RaggedArray, reference: RaggedArray, id_count: int) -> np.ndarray:
    """Looks up each value in the same row of another array.

    Args:
        rows: The values to look up.
        reference: The array to search, with as many rows.
        id_count: The number of possible values.

    Returns:
        For each of `rows.values`, the index of its first occurrence in `reference.values`, or -1.

    Raises:
        IndexError: A value is out of range.
        ValueError: The arrays differ in their number of rows.
    """
    _validate_row_pair(rows, reference, id_count)
    scratch = get_scratch_array(id_count)
    return _find_values(rows.starts, rows.values, reference.starts, reference.values, scratch)


@kernel
def _find_values(
    starts: np.ndarray,
    values: np.ndarray,
    reference_starts: np.ndarray,
    reference_values: np.ndarray,
    scratch: np.ndarray,
) -> np.ndarray:
    indices = np.empty(len(values), np.int32)
    for row in range(len(starts) - 1):
        # In reverse, so that the first occurrence is the one that stays. Zero means absent.
        for entry in range(reference_starts[row + 1] - 1, reference_starts[row] - 1, -1):
            scratch[np.uint32(reference_values[entry])] = entry + 1
        for entry in range(starts[row], starts[row + 1]):
            indices[entry] = scratch[values[entry]] - 1
        for entry in range(reference_starts[row], reference_starts[row + 1]):
            scratch[np.uint32(reference_values[entry])] = 0
    return indices


def look_up_weights(rows: RaggedArray, reference: RaggedArray, id_count: int) -> np.ndarray:
    """Looks up each value's weight in the same row of another array.

    Args:
        rows: The values to look up.
        reference: The weighted array to search, with as many rows.
        id_count: The number of possible values.

    Returns:
        For each of `rows.values`, its float32 weight in `reference`, or 0.
    """
    # Index -1 selects the appended zero.
    return np.append(reference.weights, np.float32(0))[find_values(rows, reference, id_count)]


def exclude_values(rows: RaggedArray, excluded: RaggedArray, id_count: int) -> RaggedArray:
    """Subtracts one array from another, row by row.

    Args:
        rows: The values to filter.
        excluded: The values to remove from each row.
        id_count: The number of possible values.

    Returns:
        The remaining entries, in their order.
    """
    if not len(excluded.values):
        return rows
    return rows.filter_values(find_values(rows, excluded, id_count) < 0)


def deduplicate_values(rows: RaggedArray, id_count: int) -> RaggedArray:
    """Removes repeated values within each row.

    Args:
        rows: The values to filter.
        id_count: The number of possible values.

    Returns:
        The first entry of each value, in order.
    """
    first_indices = find_values(rows, rows, id_count)
    return rows.filter_values(first_indices == np.arange(len(rows.values)))


def select_top_k_excluding(
    rows: RaggedArray, excluded: RaggedArray, limit: int | np.ndarray, id_count: int
) -> RaggedArray:
    """Applies `exclude_values` and `select_top_k` in one pass.

    Args:
        rows: The weighted values, which are distinct within a row.
        excluded: The values to skip in each row.
        limit: The maximum number of entries per row, at least 1. It is a number, or of shape [rows].
        id_count: The number of possible values.

    Returns:
        The selected values by descending weight. Their weights are reset to 1.

    Raises:
        IndexError: A value is out of range.
        ValueError: `limit` is below 1, or the arrays differ in their number of rows.
    """
    limits = np.full(len(rows), limit, np.int64)
    if (limits < 1).any():
        raise ValueError(f"limit must be at least 1, not {limits.min()}.")
    _validate_row_pair(rows, excluded, id_count)
    lengths, values = _select_top_k_excluding(
        rows.starts,
        rows.values,
        np.ascontiguousarray(rows.weights),
        excluded.starts,
        excluded.values,
        limits,
        get_scratch_array(id_count),
    )
    return RaggedArray.from_lengths(lengths, values)


@kernel
def _select_top_k_excluding(
    starts: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    excluded_starts: np.ndarray,
    excluded_values: np.ndarray,
    limits: np.ndarray,
    is_excluded: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.zeros(len(starts) - 1, np.int64)
    selected = np.empty(min(limits.sum(), len(values)), np.int32)
    selected_count = 0
    for row in range(len(lengths)):
        row_excluded = excluded_values[excluded_starts[row] : excluded_starts[row + 1]]
        for value in row_excluded:
            is_excluded[value] = 1
        row_weights = weights[starts[row] : starts[row + 1]]
        for column in find_largest_indices(row_weights, limits[row] + len(row_excluded)):
            value = values[starts[row] + column]
            if lengths[row] < limits[row] and not is_excluded[value]:
                selected[selected_count] = value
                selected_count += 1
                lengths[row] += 1
        for value in row_excluded:
            is_excluded[value] = 0
    return lengths, selected[:selected_count]


def _validate_row_pair(rows: RaggedArray, reference: RaggedArray, id_count: int) -> None:
    if len(rows) != len(reference):
        raise ValueError(f"Both arrays must have the same row count, not {len(rows)} and {len(reference)}.")
    validate_indices("rows.values", rows.values, id_count - 1)
    validate_indices("reference.values", reference.values, id_count - 1)
