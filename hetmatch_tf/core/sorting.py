"""Kernels that order values by descending float32 weight.

A weight and a tie-breaker are packed into one int64 key, so that sorting compares plain integers.
"""

import numpy as np

from hetmatch_tf.core.kernels import kernel

_TIE_BREAKER_BITS = 31
_LOW_BITS_MASK = 0x7FFFFFFF
_MAX_INSERTION_SORT_LENGTH = 12
# `find_largest_indices` holds at most this many keys for each result.
_BUFFERED_KEYS_PER_RESULT = 4


@kernel
def order_by_row(starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Does what a stable `argsort` does, in linear time.

    Args:
        starts: [row_count + 1] offset of each row in the result.
        rows: [count] row of each entry.

    Returns:
        [count] indices into `rows`.
    """
    order = np.empty(len(rows), np.int64)
    next_offsets = starts.copy()
    for index in range(len(rows)):
        order[next_offsets[rows[index]]] = index
        next_offsets[rows[index]] += 1
    return order


@kernel
def sort_rows(
    starts: np.ndarray, rows: np.ndarray, values: np.ndarray, weights: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Orders (row, value, weight) triples by row, then by descending weight, then by value.

    Args:
        starts: [row_count + 1] offset of each row in the sorted triples.
        rows: [count] row of each triple.
        values: [count] non-negative int32 values.
        weights: [count] float32 weights.
        limit: The number of leading triples to keep in each row.

    Returns:
        The kept values and weights.
    """
    weight_bits = weights.view(np.int32)
    keys = np.empty(len(rows), np.int64)
    next_offsets = starts.copy()
    for index in range(len(rows)):
        keys[next_offsets[rows[index]]] = _pack_key(weight_bits[index], values[index])
        next_offsets[rows[index]] += 1

    sorted_values = np.empty(len(keys), np.int32)
    sorted_bits = np.empty(len(keys), np.int32)
    count = 0
    for row in range(len(starts) - 1):
        length = starts[row + 1] - starts[row]
        kept_length = min(length, limit)
        if length > 1:
            _sort_smallest_keys(keys[starts[row] : starts[row + 1]], kept_length)
        for index in range(starts[row], starts[row] + kept_length):
            sorted_values[count] = keys[index] & _LOW_BITS_MASK
            sorted_bits[count] = _flip_negative_bits(-(keys[index] >> _TIE_BREAKER_BITS))
            count += 1
    return sorted_values[:count], sorted_bits[:count].view(np.float32)


@kernel
def find_largest_indices(values: np.ndarray, limit: int) -> np.ndarray:
    """Selects the largest values.

    Args:
        values: A contiguous [count] float32 array.
        limit: How many to select.

    Returns:
        [min(limit, count)] indices into `values`, largest value first. Ties are in order of index.
    """
    value_bits = values.view(np.int32)
    count = min(limit, len(values))
    keys = np.empty(min(len(values), _BUFFERED_KEYS_PER_RESULT * count) + 1, np.int64)
    key_count = 0
    # Once the buffer has been full, nearly all later keys are above this, and are skipped.
    max_key = np.iinfo(np.int64).max
    for index in range(len(values) if count else 0):
        key = _pack_key(value_bits[index], index)
        keys[np.uint64(key_count)] = key
        key_count += key < max_key
        if key_count == len(keys):
            _sort_smallest_keys(keys, count)
            key_count = count
            max_key = keys[count - 1]
    _sort_smallest_keys(keys[:key_count], count)
    return keys[:count] & _LOW_BITS_MASK


@kernel
def _flip_negative_bits(bits: int) -> int:
    """Makes a float's bits order as the float does. The function is its own inverse."""
    sign_mask = bits >> 31
    return bits ^ (sign_mask & _LOW_BITS_MASK)


@kernel
def _pack_key(weight_bits: int, tie_breaker: int) -> int:
    """Returns an integer that increases as the weight decreases, and then with `tie_breaker`."""
    return -_flip_negative_bits(weight_bits) * 2**_TIE_BREAKER_BITS + tie_breaker


@kernel
def _sort_smallest_keys(keys: np.ndarray, count: int) -> None:
    """Partial quicksort: moves the `count` smallest keys to the front, in order."""
    pending_ranges = [(0, len(keys))]
    while pending_ranges:
        start, stop = pending_ranges.pop()
        while stop - start > _MAX_INSERTION_SORT_LENGTH:
            pivot_index = _partition_keys(keys, start, stop)
            if pivot_index + 1 < count:
                pending_ranges.append((pivot_index + 1, stop))
            stop = pivot_index

        for index in range(start + 1, stop):
            key = keys[index]
            slot = index
            while slot > start and keys[slot - 1] > key:
                keys[slot] = keys[slot - 1]
                slot -= 1
            keys[slot] = key


@kernel
def _partition_keys(keys: np.ndarray, start: int, stop: int) -> int:
    """Partitions a range around the median of three keys, and returns that pivot's final index."""
    middle = (start + stop) // 2
    last = stop - 1
    first_key = keys[start]
    middle_key = keys[middle]
    last_key = keys[last]
    pivot = max(min(first_key, middle_key), min(max(first_key, middle_key), last_key))
    # The pivot is held aside, and the last key takes its slot.
    if pivot == first_key:
        keys[start] = last_key
    elif pivot == middle_key:
        keys[middle] = last_key

    # Every key is swapped, so that the loop has no branch to mispredict.
    boundary = start
    for index in range(start, last):
        key = keys[np.uint64(index)]
        keys[np.uint64(index)] = keys[np.uint64(boundary)]
        keys[np.uint64(boundary)] = key
        boundary += key < pivot
    keys[last] = keys[boundary]
    keys[boundary] = pivot
    return boundary
