"""`CategoryFallback.find_path` in TensorFlow ops."""

import unicodedata

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.tables import IndexTable
from hetmatch_tf.graph.category_fallback import LEVEL_SEPARATOR, CategoryFallback


class CategoryPathTable(tf.Module):
    """Finds the nearest known ancestor of a request's category."""

    def __init__(self, fallback: CategoryFallback) -> None:
        """Indexes each path in both Unicode forms, because standard ops cannot normalize a request's text.

        Args:
            fallback: Provides the paths.
        """
        super().__init__()
        indices = {
            unicodedata.normalize(form, path): index
            for path, index in fallback.path_indices.items()
            for form in ("NFC", "NFD")
        }
        self._indices = IndexTable(list(indices), list(indices.values()))
        self._category_count = len(fallback.is_searchable)
        self._max_level_count = max(path.count(LEVEL_SEPARATOR) for path in indices) + 1

    def find_categories(self, names: tf.Tensor) -> tf.Tensor:
        """Looks up categories exactly.

        Args:
            names: [ads] normalized, lower-case categories.

        Returns:
            [ads] int32 category indices; -1 for a name that is not a category.
        """
        paths = self._indices.find_keys(names)
        return tf.where(paths < self._category_count, paths, MISSING_INDEX)

    def find_paths(self, names: tf.Tensor) -> tf.Tensor:
        """Looks up categories or their ancestors.

        Args:
            names: [ads] normalized, lower-case categories.

        Returns:
            [ads] int32 indices of each name's longest prefix that is a path; -1 if there is none.
        """
        levels = tf.strings.split(names, LEVEL_SEPARATOR).to_tensor(shape=[None, self._max_level_count])
        paths = tf.fill(tf.shape(names), MISSING_INDEX)
        for level_count in range(1, self._max_level_count + 1):
            prefixes = tf.strings.reduce_join(levels[:, :level_count], axis=1, separator=LEVEL_SEPARATOR)
            prefix_paths = self._indices.find_keys(prefixes)
            paths = tf.where(prefix_paths >= 0, prefix_paths, paths)
        return paths
