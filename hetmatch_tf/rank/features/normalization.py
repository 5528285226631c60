"""Expresses a pair's value relative to the best of the same ad, so that it is comparable between ads."""

import numpy as np

from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.similarity import compute_row_max_and_mean

# Below the value of any feature.
_MASKED_VALUE = np.float32(-1e3)
_EPSILON = np.float32(1e-12)


def compute_gap_to_best(candidates: Candidates, values: np.ndarray) -> np.ndarray:
    """Subtracts the largest value among the keywords that are new to the ad.

    Args:
        candidates: The pairs.
        values: [pairs] float32.

    Returns:
        [pairs] differences, at most 0.
    """
    return np.minimum(values - _compute_best_values(candidates, values), 0)


def compute_ratio_to_best(candidates: Candidates, values: np.ndarray) -> np.ndarray:
    """Divides by the largest value among the keywords that are new to the ad.

    Args:
        candidates: The pairs.
        values: [pairs] non-negative float32.

    Returns:
        [pairs] ratios from 0 to 1.
    """
    return np.minimum(values / np.maximum(_compute_best_values(candidates, values), _EPSILON), 1)


def _compute_best_values(candidates: Candidates, values: np.ndarray) -> np.ndarray:
    """The ad's own keywords are masked, because training lists never contain them."""
    if candidates.has_own_pairs:
        values = np.where(candidates.is_own, _MASKED_VALUE, values)
    return candidates.repeat_per_pair(compute_row_max_and_mean(candidates.keywords, values)[0])
