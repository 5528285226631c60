"""`KeywordIndex.search_keywords` in TensorFlow ops."""

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.scann_searchers import ScannSearchers
from hetmatch_tf.export.selection import is_excluded, select_first_keywords
from hetmatch_tf.match.index import KeywordIndex

_ADS_PER_STEP = 64
# TensorFlow slices a matrix without copying it only if its rows are aligned to this many floats.
_ROW_ALIGNMENT = 16


class KeywordSearch(tf.Module):
    """Finds each ad's best keywords within its category, without its exclusions.

    The keys are stored in the order of `index.members.values`, so that a category is one contiguous slice.

    Attributes:
        top_k: The number of keywords for each ad.
    """

    def __init__(self, index: KeywordIndex, top_k: int, with_scann: bool) -> None:
        """Copies the index into variables.

        Args:
            index: The keys, and each category's keywords.
            top_k: The number of keywords for each ad.
            with_scann: Whether to use ScaNN where `index` does. Otherwise every search is exact.
        """
        super().__init__()
        members = index.members
        self.top_k = top_k
        self._dimension = index.keys.shape[1]
        self._padding = -self._dimension % _ROW_ALIGNMENT

        # The extra row lets `gather_keys` read row 0 even if no category has a keyword.
        keys = storage.allocate_array((len(members.values) + 1, self._dimension + self._padding), np.float32)
        for category in range(len(members)):
            start, end = members.starts[category : category + 2]
            keys[start:end, : self._dimension] = index.keys[members[category]]
        self._keys = create_frozen_variable(keys)
        self._member_nodes = create_frozen_variable(members.values)
        self._category_starts = create_frozen_variable(members.starts.astype(np.int32))
        self._scann = ScannSearchers(index) if with_scann and index.tuning else None

    def gather_keys(self, member_indices: tf.Tensor) -> tf.Tensor:
        """Reads keys.

        Args:
            member_indices: [keywords] indices into `index.members.values`, or -1.

        Returns:
            [keywords, dimension] vectors, with zeros for index -1.
        """
        padded_keys = gather_rows(self._keys, tf.maximum(member_indices, 0))
        is_member = tf.cast(member_indices >= 0, tf.float32)
        return padded_keys[:, : self._dimension] * is_member[:, tf.newaxis]

    def search_keywords(
        self, queries: tf.Tensor, categories: tf.Tensor, excluded: tf.RaggedTensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Searches a batch, one category at a time.

        Args:
            queries: [ads, dimension] float32 vectors.
            categories: [ads] category indices. An ad with category -1 gets no keywords.
            excluded: [ads, None] keyword nodes to skip.

        Returns:
            [ads, top_k] keyword nodes and their scores, best first. A short list is padded with node -1 and
            score 0.
        """
        handles = self._scann.create_handles() if self._scann else None

        # `pending` has the category of each ad that is not answered yet, and -1 for the others.
        def has_pending_ads(pending: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
            return tf.reduce_any(pending >= 0)

        def search_next_ads(
            pending: tf.Tensor, keywords: tf.Tensor, scores: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            category = tf.reduce_max(pending)
            # ScaNN's result for a query depends on the rest of its batch, so it gets one query at a time.
            uses_scann = self._scann.has_searcher(category) if self._scann else False
            step_size = tf.where(uses_scann, 1, _ADS_PER_STEP)
            rows = tf.where(pending == category)[:step_size]  # [step ads, 1]

            step_queries = tf.gather_nd(queries, rows)
            step_excluded = tf.gather(excluded, rows[:, 0])
            nodes, node_scores = self._find_candidates(step_queries, category, step_excluded, handles)
            is_kept = ~is_excluded(nodes, step_excluded) & ~tf.math.is_nan(node_scores)
            step_keywords, step_scores = select_first_keywords(nodes, node_scores, is_kept, self.top_k)
            return (
                tf.tensor_scatter_nd_update(pending, rows, tf.fill(tf.shape(rows)[:1], MISSING_INDEX)),
                tf.tensor_scatter_nd_update(keywords, rows, step_keywords),
                tf.tensor_scatter_nd_update(scores, rows, step_scores),
            )

        result_shape = [tf.size(categories), self.top_k]
        initial_state = (categories, tf.fill(result_shape, MISSING_INDEX), tf.zeros(result_shape))
        _, keywords, scores = tf.while_loop(has_pending_ads, search_next_ads, initial_state)
        return keywords, scores

    def _find_candidates(
        self, queries: tf.Tensor, category: tf.Tensor, excluded: tf.RaggedTensor, handles: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the nodes and scores of enough keywords that `top_k` remain without the excluded ones."""
        start = tf.gather(self._category_starts, category)
        end = tf.gather(self._category_starts, category + 1)
        max_excluded_count = tf.cast(tf.reduce_max(excluded.row_lengths()), tf.int32)
        fetch_count = tf.minimum(self.top_k + max_excluded_count, end - start)

        def search_exactly() -> tuple[tf.Tensor, tf.Tensor]:
            padded_queries = tf.pad(queries, [[0, 0], [0, self._padding]])
            all_scores = tf.matmul(padded_queries, self._keys[start:end], transpose_b=True)
            best = tf.math.top_k(all_scores, fetch_count)
            return best.indices, best.values

        def search_with_scann() -> tuple[tf.Tensor, tf.Tensor]:
            assert self._scann is not None
            indices, scores = self._scann.search_category(handles, category, queries, fetch_count)
            is_padded = tf.reduce_any(tf.math.is_nan(scores))
            return tf.cond(is_padded, search_exactly, lambda: (indices, scores))

        if self._scann:
            indices, scores = tf.cond(self._scann.has_searcher(category), search_with_scann, search_exactly)
        else:
            indices, scores = search_exactly()
        return tf.gather(self._member_nodes, start + indices), scores
