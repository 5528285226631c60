"""Splits an array into chunks of rows."""

import numpy as np

_MAX_ROWS_PER_CHUNK = 2048


def split_rows(array: np.ndarray) -> list[np.ndarray]:
    """Splits an array into chunks, which bounds the memory of a computation on each row.

    Args:
        array: An array of shape [rows, ...].

    Returns:
        At least one view. Their lengths are nearly equal, and at most `_MAX_ROWS_PER_CHUNK`.
    """
    return np.array_split(array, len(array) // _MAX_ROWS_PER_CHUNK + 1)
