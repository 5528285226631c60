"""Looks up 64-bit hashes in constant time. A binary search would be a third of the cost of composing."""

import numpy as np

from hetmatch_tf.core.kernels import kernel

_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_HASH_BITS = 64


class HashIndex:
    """An open-addressing table over an array of hashes, which may have duplicates.

    Args:
        hashes: [count] uint64 values.

    Attributes:
        first_indices: [count] For each hash, the index of its first occurrence.
    """

    def __init__(self, hashes: np.ndarray) -> None:
        self._hashes = np.ascontiguousarray(hashes, np.uint64)
        # More than half of the slots stay empty, so every probe ends.
        bit_count = len(hashes).bit_length() + 1
        self._shift = np.uint64(_HASH_BITS - bit_count)
        self._slots = np.full(1 << bit_count, -1, np.int32)
        self.first_indices = _probe_slots(self._slots, self._hashes, self._shift, self._hashes, True)

    def find_indices(self, hashes: np.ndarray) -> np.ndarray:
        """Returns the index of the first occurrence of each of `hashes`, or -1."""
        queries = np.ascontiguousarray(hashes, np.uint64)
        return _probe_slots(self._slots, self._hashes, self._shift, queries, False)


@kernel
def _probe_slots(
    slots: np.ndarray, hashes: np.ndarray, shift: np.uint64, queries: np.ndarray, inserts: bool
) -> np.ndarray:
    indices = np.empty(len(queries), np.int32)
    for index, query in enumerate(queries):
        slot = np.int64((query * _MULTIPLIER) >> shift)
        while slots[slot] >= 0 and hashes[slots[slot]] != query:
            slot = (slot + 1) & (len(slots) - 1)
        if inserts and slots[slot] < 0:
            slots[slot] = index
        indices[index] = slots[slot]
    return indices
