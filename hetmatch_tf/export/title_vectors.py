"""Compares a title's text vector with documents and keywords, in TensorFlow ops. See `rank/meaning.py`."""

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.chunks import split_rows
from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.meaning import SEARCH_DIMENSION, reduce_vectors

# With more documents, a search scans only those of the ad's category.
MAX_DOCUMENTS_FOR_GLOBAL_SEARCH = 50_000

_DOCUMENTS_PER_SEARCH = 60
_DOCUMENTS_PER_CHUNK = 8192
_EPSILON = 1e-6


class TitleVectors(tf.Module):
    """The text vectors of the documents, of the shared keywords, and of those keywords' centroids."""

    def __init__(self, context: RankingContext, documents: RaggedArray) -> None:
        """Copies the vectors into variables.

        Args:
            context: The data of a ranker that has a text encoder.
            documents: For each category, the documents to search.
        """
        super().__init__()
        graph = context.graph
        text_vectors = graph.text_vectors
        assert text_vectors is not None
        axes = text_vectors.whitening.axes[:, :SEARCH_DIMENSION]
        self._axes = create_frozen_variable(axes.astype(np.float32))

        # The extra row keeps the variables from being empty.
        keys = storage.allocate_array((len(documents.values) + 1, axes.shape[1]), np.float32)
        is_ad = documents.values < graph.counts["ad"]
        for node_type, is_type, offset in (("ad", is_ad, 0), ("item", ~is_ad, graph.counts["ad"])):
            type_rows = np.flatnonzero(is_type)
            for start in range(0, len(type_rows), _DOCUMENTS_PER_CHUNK):
                rows = type_rows[start : start + _DOCUMENTS_PER_CHUNK]
                vectors = text_vectors.take_vectors(node_type, documents.values[rows] - offset)
                keys[rows] = reduce_vectors(text_vectors, vectors)
        self._keys = create_frozen_variable(keys)
        self._documents = create_frozen_variable(np.append(documents.values, 0).astype(np.int32))

        ranges = np.column_stack([documents.starts[:-1], documents.starts[1:]])
        if len(documents.values) <= MAX_DOCUMENTS_FOR_GLOBAL_SEARCH:
            ranges[:] = (0, len(documents.values))
        # An empty range comes first, for category -1.
        self._ranges = create_frozen_variable(np.vstack([(0, 0), ranges]).astype(np.int32))

        table = context.node_table
        keyword_vectors = storage.allocate_array((len(table), 2, table.text_vectors.shape[1]), np.float16)
        for nodes in split_rows(np.flatnonzero(graph.policy.is_shared)):
            cohesion = np.maximum(table.text_cohesion[nodes], _EPSILON)[:, np.newaxis]
            keyword_vectors[nodes, 0] = table.text_vectors[nodes]
            keyword_vectors[nodes, 1] = table.text_centroids[nodes] / cohesion
        self._keyword_vectors = create_frozen_variable(keyword_vectors)

    def search_documents(self, vector: tf.Tensor, category: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Finds the documents whose titles are nearest to one title.

        Args:
            vector: [dimension] The title's vector.
            category: A scalar category index. -1 has no documents.

        Returns:
            [documents] int32 documents and their cosines, nearest first.
        """
        query = tf.math.l2_normalize(tf.matmul(vector[tf.newaxis], self._axes))
        start, end = tf.unstack(tf.gather(self._ranges, category + 1))
        cosines = tf.matmul(query, self._keys[start:end], transpose_b=True)[0]
        best = tf.math.top_k(cosines, tf.minimum(_DOCUMENTS_PER_SEARCH, end - start))
        return tf.gather(self._documents, start + best.indices), best.values

    def compare_keywords(self, vector: tf.Tensor, nodes: tf.Tensor) -> tf.Tensor:
        """Compares one title with keywords.

        Args:
            vector: [dimension] The title's vector.
            nodes: [keywords] int32 keyword nodes.

        Returns:
            [keywords, 2] cosines: with the keyword's text, and with its centroid.
        """
        return tf.reduce_sum(tf.cast(gather_rows(self._keyword_vectors, nodes), tf.float32) * vector, axis=2)
