"""Vectorized random draws."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

START_TIME = np.datetime64("2026-03-02", "ms")
PERIOD_SECONDS = 28 * 24 * 3600
_SKEW_EXPONENT = 1.5


def draw_lognormal(rng: Generator, size: int, sigma: float) -> np.ndarray:
    """Draws long-tailed weights whose expected value is 1.

    Args:
        rng: The random generator.
        size: The number of draws.
        sigma: The standard deviation of a weight's logarithm.

    Returns:
        [size] positive floats.
    """
    return rng.lognormal(-(sigma**2) / 2, sigma, size)


def draw_skewed_indices(rng: Generator, option_count: int, size: int) -> np.ndarray:
    """Draws indices, with a higher probability for low ones.

    Args:
        rng: The random generator.
        option_count: The exclusive upper bound.
        size: The number of draws.

    Returns:
        [size] integers.
    """
    return (option_count * rng.random(size) ** _SKEW_EXPONENT).astype(np.int64)


def draw_weighted_indices(rng: Generator, weights: np.ndarray, size: int) -> np.ndarray:
    """Draws indices with replacement, in proportion to their weights.

    Args:
        rng: The random generator.
        weights: [options] non-negative weights.
        size: The number of draws.

    Returns:
        [size] indices into `weights`.
    """
    return rng.choice(len(weights), size, p=weights / weights.sum())


def draw_weighted_columns(rng: Generator, weights: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Draws a column for each row index, in proportion to the weights in that row.

    Args:
        rng: The random generator.
        weights: [rows, columns] non-negative weights. Each row must have a positive sum.
        row_indices: [n] row indices, which may repeat.

    Returns:
        [n] column indices.
    """
    row_count, column_count = weights.shape
    cumulative_weights = weights.cumsum(axis=1)
    # With row i scaled to the interval from i to i + 1, one search serves all rows.
    upper_bounds = cumulative_weights / cumulative_weights[:, -1:] + np.arange(row_count)[:, None]
    points = row_indices + rng.random(len(row_indices))
    return np.searchsorted(upper_bounds.ravel(), points, side="right") % column_count


def draw_groups(rng: Generator, keys: np.ndarray, size_probabilities: Sequence[float]) -> np.ndarray:
    """Partitions elements at random into small groups that each have one key.

    Args:
        rng: The random generator.
        keys: [n] non-negative integers.
        size_probabilities: The probabilities of the group sizes 1, 2, and so on. A group is also split where
            the key changes.

    Returns:
        [n] group indices, which increase with the key.
    """
    element_count = len(keys)
    # The random fraction shuffles the elements that have the same key.
    order = np.argsort(keys + rng.random(element_count), kind="stable")
    group_sizes = 1 + draw_weighted_indices(rng, np.array(size_probabilities), element_count)
    group_starts = group_sizes.cumsum()
    is_group_start = np.diff(keys[order], prepend=-1) != 0
    is_group_start[group_starts[group_starts < element_count]] = True
    groups = np.empty(element_count, np.int64)
    groups[order] = is_group_start.cumsum() - 1
    return groups


def shuffle_group_indices(rng: Generator, groups: np.ndarray) -> np.ndarray:
    """Renumbers groups at random, so that an id made from a group index does not reveal the group's key.

    Args:
        rng: The random generator.
        groups: [n] group indices from `draw_groups`.

    Returns:
        [n] indices of the same groups.
    """
    return rng.permutation(groups.max() + 1)[groups]


def draw_times(rng: Generator, size: int) -> np.ndarray:
    """Draws times uniformly from the period of the logs.

    Args:
        rng: The random generator.
        size: The number of draws.

    Returns:
        [size] datetime64 values, in whole seconds.
    """
    return START_TIME + rng.integers(PERIOD_SECONDS, size=size).astype("timedelta64[s]")
