"""Chooses the category to search for an ad whose own category is unknown or has no clicks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.lazy_tensorflow import tf

LEVEL_SEPARATOR = " > "
# A category outside the ad's nearest ancestor wins only with four times the votes of the best one inside.
_OUTSIDE_VOTE_WEIGHT = 0.25
# Every category gets this vote, so that the weights decide for a text without votes.
_BASE_VOTE = 1e-6
_SEARCHABLE_FILE_NAME = "searchable_categories.npy"


class CategoryFallback:
    """Maps a category path to a searchable category: one that the logs give keywords of its own.

    A path is a category or an ancestor of one. A path that is not searchable falls back to its nearest
    ancestor that is or contains a searchable category. If that ancestor is not searchable itself, the
    classifier's votes choose, with a preference for its descendants.

    Args:
        names: The category names, by index.
        is_searchable: [categories] Boolean. If none is true, every category counts as searchable.

    Attributes:
        path_indices: The index of each path. A category's path has the category's index.
        is_searchable: [categories] Boolean.
    """

    def __init__(self, names: Sequence[str], is_searchable: np.ndarray) -> None:
        self.is_searchable = is_searchable if is_searchable.any() else np.ones(len(names), bool)
        ancestors = sorted({path for name in names for path in _iterate_ancestors(name)})
        paths = dict.fromkeys([*names, *ancestors])
        self.path_indices = {path: index for index, path in enumerate(paths)}

        # In this order, the descendants of a path have consecutive ranks.
        categories = np.flatnonzero(self.is_searchable).tolist()
        order = sorted(categories, key=lambda category: names[category].split(LEVEL_SEPARATOR))
        self._ranks = np.full(len(names), MISSING_INDEX, np.int32)
        self._ranks[order] = np.arange(len(order))
        rank_ranges: dict[str, tuple[int, int]] = {}
        for rank, category in enumerate(order):
            for path in _iterate_ancestors(names[category]):
                first_rank, _ = rank_ranges.get(path, (rank, rank))
                rank_ranges[path] = (first_rank, rank)

        # For each path: its searchable category or -1, and the first and the last rank to prefer.
        self._targets = np.tile(np.array([MISSING_INDEX, 0, len(order)], np.int32), (len(paths), 1))
        searchable_indices = {names[category]: category for category in order}
        for index, path in enumerate(paths):
            ancestor = next(filter(rank_ranges.__contains__, _iterate_ancestors(path)), None)
            if ancestor is not None:
                category = searchable_indices.get(ancestor, MISSING_INDEX)
                self._targets[index] = (category, *rank_ranges[ancestor])

    def find_path(self, name: str) -> int:
        """Looks up a category that an ad gives.

        Args:
            name: The normalized, lower-case category.

        Returns:
            The index of its longest prefix that is a path, or -1 if there is none.
        """
        paths = filter(self.path_indices.__contains__, _iterate_ancestors(name))
        return next((self.path_indices[path] for path in paths), MISSING_INDEX)

    def select_categories(self, paths: tf.Tensor, votes: tf.Tensor) -> tf.Tensor:
        """Chooses each ad's category. It uses only TensorFlow ops, so it can be exported.

        Args:
            paths: [ads] int32 results of `find_path`. For -1, the category with the most votes is the path.
            votes: [ads, categories] vote totals, from `count_votes`.

        Returns:
            [ads] int32 indices of searchable categories.
        """
        paths = tf.where(paths >= 0, paths, tf.math.top_k(votes).indices[:, 0])
        categories, first_ranks, last_ranks = tf.split(tf.gather(self._targets, paths), 3, axis=1)
        ranks = tf.constant(self._ranks)
        is_descendant = (ranks >= first_ranks) & (ranks <= last_ranks)
        weights = tf.where(is_descendant, 1.0, _OUTSIDE_VOTE_WEIGHT) * tf.cast(ranks >= 0, tf.float32)
        voted_categories = tf.math.top_k((votes + _BASE_VOTE) * weights).indices
        return tf.where(categories >= 0, categories, voted_categories)[:, 0]


def write_searchable_categories(variant_directory: str, is_searchable: np.ndarray) -> None:
    """Stores which categories are searchable.

    Args:
        variant_directory: The directory of one variant of the graph.
        is_searchable: [categories] Boolean.
    """
    storage.write_array(f"{variant_directory}/{_SEARCHABLE_FILE_NAME}", is_searchable)


def read_searchable_categories(variant_directory: str) -> np.ndarray | None:
    """Reads what `write_searchable_categories` stored.

    Args:
        variant_directory: The local directory of one variant of the graph.

    Returns:
        [categories] Boolean, or None for a graph that does not store it.
    """
    path = f"{variant_directory}/{_SEARCHABLE_FILE_NAME}"
    return storage.map_array(path) if storage.path_exists(path) else None


def _iterate_ancestors(name: str) -> Iterator[str]:
    """Yields `name`, and then each of its ancestors, nearest first."""
    while name:
        yield name
        name, _, _ = name.rpartition(LEVEL_SEPARATOR)
