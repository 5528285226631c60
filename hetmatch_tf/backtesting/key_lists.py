"""Ranks lists of 64-bit keyword keys. `ragged_ops` cannot, because a key is no index into a vocabulary."""

from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.kernels import kernel
from hetmatch_tf.evaluate.recall import MISSED_RANK

# The hash table has at least this many slots for each key of the largest ad.
_SLOTS_PER_KEY = 4


class KeyLists(NamedTuple):
    """One list of keys for each ad.

    Attributes:
        lengths: [ads] The length of each list.
        keys: The concatenated lists of uint64 hashes.
    """

    lengths: np.ndarray
    keys: np.ndarray


def find_ranks(excluded: KeyLists, rows: KeyLists, targets: KeyLists) -> tuple[np.ndarray, np.ndarray]:
    """Numbers each ad's rows from 1, skipping excluded and repeated keys, and looks up its targets.

    Args:
        excluded: The keys that get no rank.
        rows: The lists, best first.
        targets: The keys to find.

    Returns:
        The rank of each of `rows.keys`, and that of each of `targets.keys`. `MISSED_RANK` stands for none.

    Raises:
        ValueError: The arguments differ in their number of ads, or their lengths do not sum to their keys.
    """
    arrays = []
    for lengths, keys in (excluded, rows, targets):
        if len(lengths) != len(rows.lengths) or lengths.sum() != len(keys):
            raise ValueError(
                f"Expected {len(rows.lengths)} lengths that sum to {len(keys)}. Received: {lengths}."
            )
        # The copy gives the kernel one signature, because arrays from Polars may be read-only.
        arrays += [np.append(0, np.cumsum(lengths)), keys.view(np.int64).copy()]
    max_key_count = int((excluded.lengths + rows.lengths).max(initial=0))
    slot_count = 1 << (_SLOTS_PER_KEY * max_key_count).bit_length()
    return _find_ranks(*arrays, slot_count)


@kernel
def _find_ranks(
    excluded_starts: np.ndarray,
    excluded_keys: np.ndarray,
    row_starts: np.ndarray,
    row_keys: np.ndarray,
    target_starts: np.ndarray,
    target_keys: np.ndarray,
    slot_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    row_ranks = np.full(len(row_keys), MISSED_RANK)
    target_ranks = np.full(len(target_keys), MISSED_RANK)
    # An open-addressing table. A slot of an earlier ad counts as empty, so it is never cleared.
    slot_ads = np.full(slot_count, -1)
    slot_keys = np.zeros(slot_count, np.int64)
    slot_ranks = np.zeros(slot_count, np.int64)

    def find_slot(ad: int, key: int) -> int:
        slot = key & (slot_count - 1)
        while slot_ads[slot] == ad and slot_keys[slot] != key:
            slot = (slot + 1) & (slot_count - 1)
        return slot

    def insert_key(ad: int, key: int, rank: int) -> bool:
        slot = find_slot(ad, key)
        is_absent = slot_ads[slot] != ad
        if is_absent:
            slot_ads[slot] = ad
            slot_keys[slot] = key
            slot_ranks[slot] = rank
        return is_absent

    for ad in range(len(row_starts) - 1):
        for index in range(excluded_starts[ad], excluded_starts[ad + 1]):
            insert_key(ad, excluded_keys[index], MISSED_RANK)
        next_rank = 1
        for index in range(row_starts[ad], row_starts[ad + 1]):
            if insert_key(ad, row_keys[index], next_rank):
                row_ranks[index] = next_rank
                next_rank += 1
        for index in range(target_starts[ad], target_starts[ad + 1]):
            slot = find_slot(ad, target_keys[index])
            if slot_ads[slot] == ad:
                target_ranks[index] = slot_ranks[slot]
    return row_ranks, target_ranks
