import numpy as np

from hetmatch_tf.backtesting.key_lists import KeyLists, find_ranks
from hetmatch_tf.evaluate.recall import MISSED_RANK


def create_key_lists(lists):
    return KeyLists(np.array(list(map(len, lists))), np.concatenate(lists))


def test_ranks_equal_positions_in_the_filtered_list_when_keys_collide():
    generator = np.random.default_rng(0)
    # All keys have the last slot of the table, so that probing wraps around.
    keys = generator.integers(0, 2**64, 25, np.uint64) | np.uint64(0xFFFF)
    excluded, rows, targets = (
        [generator.choice(keys, generator.integers(20)) for _ in range(200)] for _ in range(3)
    )
    expected_row_ranks = []
    expected_target_ranks = []
    for excluded_keys, row_keys, target_keys in zip(excluded, rows, targets, strict=True):
        kept_keys = [key for key in dict.fromkeys(row_keys) if key not in excluded_keys]
        ranks = {key: rank for rank, key in enumerate(kept_keys, 1)}
        expected_target_ranks += [ranks.get(key, MISSED_RANK) for key in target_keys]
        expected_row_ranks += [ranks.pop(key, MISSED_RANK) for key in row_keys]

    row_ranks, target_ranks = find_ranks(*map(create_key_lists, (excluded, rows, targets)))
    assert row_ranks.tolist() == expected_row_ranks
    assert target_ranks.tolist() == expected_target_ranks
