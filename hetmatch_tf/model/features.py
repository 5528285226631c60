"""Table 1: embeds each feature of a node. All node types share the tables of terms and tags."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hetmatch_tf.core.ragged_tensors import compute_row_indices
from hetmatch_tf.core.tensorflow_imports import keras, tf
from hetmatch_tf.model.base import Layer, draw_initializer_seed
from hetmatch_tf.model.pooling import Edges, compute_weighted_sum

BUCKET_COUNT = 16
_INITIAL_TERM_STDDEV = 0.1
# Factors on the tag and number embeddings, relative to a title's.
_TAG_WEIGHT = 0.5
_NUMBER_WEIGHT = 0.2
_NORM_EPSILON = 1e-6
# Values below this boundary are zero or unknown, and have bucket 0.
_ZERO_BOUNDARY = 1e-9

# The features of one node set by name, as in `schemas/graph_schema.pbtxt`.
NodeFeatures = Mapping[str, Any]


class EmbeddingTable(Layer):
    """An embedding table whose gradient is sparse: it has only the rows that were read.

    Example:
        embeddings = EmbeddingTable(row_count=1000, width=128)(tf.constant([3, 7]))  # [2, 128]

    Args:
        row_count: The number of rows. An empty table gets one row.
        width: The dimension of an embedding.
        initial_stddev: The standard deviation of the initial values. 0 initializes with zeros.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, row_count: int, width: int, initial_stddev: float = 0.0, **kwargs: Any) -> None:
        super().__init__({"row_count": row_count, "width": width, "initial_stddev": initial_stddev}, **kwargs)
        initializer = "zeros"
        if initial_stddev:
            initializer = keras.initializers.RandomNormal(stddev=initial_stddev, seed=draw_initializer_seed())
        self.table = self.add_weight("table", (max(row_count, 1), width), initializer=initializer)

    def call(self, indices: tf.Tensor) -> tf.Tensor:
        """Looks up rows.

        Args:
            indices: Row indices of shape [nodes].

        Returns:
            Embeddings of shape [nodes, width].
        """
        return tf.gather(self.table, indices)

    def pool_rows(self, indices: tf.RaggedTensor, weights: tf.Tensor) -> tf.Tensor:
        """Computes a weighted sum of rows for each list of indices.

        Args:
            indices: Row indices of shape [lists, None].
            weights: One weight for each element of `indices.values`.

        Returns:
            The sums, of shape [lists, width].
        """
        distinct_indices, inverse_indices = tf.unique(indices.values)
        embeddings = tf.gather(self.table, distinct_indices)
        return _sum_embeddings(indices.with_values(inverse_indices), weights, embeddings)


class PartialEmbeddingTable(EmbeddingTable):
    """An embedding table with rows for only some nodes. The other nodes have zero embeddings.

    Args:
        row_count: The number of nodes that have a row.
        width: The dimension of an embedding.
        **kwargs: Arguments of `keras.layers.Layer`.

    Attributes:
        row_nodes: An int32 variable with the node of each row, in ascending order.
    """

    def __init__(self, row_count: int, width: int, **kwargs: Any) -> None:
        super().__init__(row_count, width, **kwargs)
        self.row_nodes = self.add_weight(
            "row_nodes", self.table.shape[:1], tf.int32, initializer="zeros", trainable=False
        )

    def call(self, indices: tf.Tensor) -> tf.Tensor:
        """Looks up nodes.

        Args:
            indices: Node indices of shape [nodes].

        Returns:
            Embeddings of shape [nodes, width].
        """
        row_nodes = self.row_nodes.value()
        nodes = tf.cast(indices, tf.int32)
        rows = tf.minimum(tf.searchsorted(row_nodes, nodes), tf.size(row_nodes) - 1)
        has_row = tf.gather(row_nodes, rows) == nodes
        return tf.gather(self.table, rows) * tf.cast(has_row, tf.float32)[:, tf.newaxis]


class WordEmbeddings(NamedTuple):
    """The embedded words of a block or a batch.

    Attributes:
        vectors: Shape [words, width]: the sum of each word's term embeddings, weighted by IDF.
        squared_norms: Shape [words]: the sum of the squared IDF of each word's terms.
    """

    vectors: tf.Tensor
    squared_norms: tf.Tensor


class TextEmbedding(Layer):
    """Embeds a text as the sum of its term embeddings, weighted by a TF-IDF vector of unit length.

    A term is a word or a character n-gram. Terms are pooled into words first, because a block has far fewer
    distinct words than term occurrences.

    Example:
        layer = TextEmbedding(term_count=1000, width=128)
        words = layer.embed_words(tf.ragged.constant([[4, 9], [2]]))
        titles = layer.embed_texts(tf.ragged.constant([[0, 1], [1], []]), words, 1.0)  # [3, 128]

    Args:
        term_count: The size of the vocabulary.
        width: The dimension of an embedding.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, term_count: int, width: int, **kwargs: Any) -> None:
        super().__init__({"term_count": term_count, "width": width}, **kwargs)
        self.terms = EmbeddingTable(term_count, width, _INITIAL_TERM_STDDEV, name="terms")
        self.idf = self.add_weight("idf", (term_count,), initializer="ones", trainable=False)

    def embed_words(self, word_terms: tf.RaggedTensor) -> WordEmbeddings:
        """Pools terms into words.

        Args:
            word_terms: Term indices of shape [words, None].

        Returns:
            The input of `embed_texts`.
        """
        idf = tf.gather(self.idf, word_terms.values)
        return WordEmbeddings(self.terms.pool_rows(word_terms, idf), _sum_by_row(word_terms, idf * idf))

    def embed_texts(self, texts: tf.RaggedTensor, words: WordEmbeddings, weight: float) -> tf.Tensor:
        """Pools words into texts.

        Args:
            texts: Indices into `words`, of shape [texts, None].
            words: The result of `embed_words`.
            weight: A factor on the result.

        Returns:
            Embeddings of shape [texts, width]. An empty text has zeros.
        """
        squared_norms = tf.gather(words.squared_norms, texts.values)
        word_weights = weight * _compute_inverse_norms(texts, squared_norms)
        return _sum_embeddings(texts, word_weights, words.vectors)


class TagEmbedding(EmbeddingTable):
    """Embeds a node's tags: its category path, brand, properties and shop.

    Example:
        embeddings = TagEmbedding(row_count=50, width=128)(tf.ragged.constant([[4, 9], []]))  # [2, 128]
    """

    def call(self, tags: tf.RaggedTensor) -> tf.Tensor:
        """Sums each node's tag embeddings, divided by the square root of their number.

        Args:
            tags: Tag indices of shape [nodes, None].

        Returns:
            Embeddings of shape [nodes, width].
        """
        inverse_norms = _compute_inverse_norms(tags, tf.ones_like(tags.values, tf.float32))
        return self.pool_rows(tags, _TAG_WEIGHT * inverse_norms)


class NumberEmbedding(Layer):
    """Embeds numeric features as the sum of the embeddings of their quantile buckets.

    Example:
        layer = NumberEmbedding({"bid_count": compute_quantile_boundaries(bid_counts)}, width=128)
        embeddings = layer({"bid_count": tf.constant([0.0, 12.0])})  # [2, 128]

    Args:
        boundaries: The ascending bucket boundaries of each feature, fewer than `BUCKET_COUNT`.
        width: The dimension of an embedding.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, boundaries: dict[str, list[float]], width: int, **kwargs: Any) -> None:
        super().__init__({"boundaries": boundaries, "width": width}, **kwargs)
        # Sorted by name, which is the order of the rows of `buckets`.
        self._boundaries = tuple((name, tuple(values)) for name, values in sorted(boundaries.items()))
        self.buckets = self.add_matrix("buckets", len(boundaries) * BUCKET_COUNT, width, zero=True)

    def call(self, features: NodeFeatures) -> tf.Tensor:
        """Embeds the features.

        Args:
            features: A float tensor of shape [nodes] for each name in `boundaries`. Others are ignored.

        Returns:
            Embeddings of shape [nodes, width].
        """
        indicators = []
        for name, boundaries in self._boundaries:
            bucket_indices = tf.raw_ops.Bucketize(input=features[name], boundaries=list(boundaries))
            indicators.append(tf.one_hot(bucket_indices, BUCKET_COUNT))
        return (_NUMBER_WEIGHT * tf.concat(indicators, 1)) @ self.buckets


def compute_quantile_boundaries(values: np.ndarray) -> list[float]:
    """Computes the bucket boundaries of one numeric feature.

    Args:
        values: The feature's values, of shape [nodes]. Zero means zero or unknown.

    Returns:
        Distinct ascending boundaries. Bucket 0 is for zero, and the others divide the positive values evenly.
    """
    positive_values = values[values > 0]
    if not len(positive_values):
        return [_ZERO_BOUNDARY]
    positive_bucket_count = BUCKET_COUNT - 1
    quantiles = np.quantile(positive_values, np.arange(1, positive_bucket_count) / positive_bucket_count)
    return [_ZERO_BOUNDARY, *np.unique(quantiles).tolist()]


def _count_rows(lists: tf.RaggedTensor) -> tf.Tensor:
    return tf.size(lists.row_splits) - 1


def _sum_by_row(lists: tf.RaggedTensor, values: tf.Tensor) -> tf.Tensor:
    """Sums `values`, which is aligned with `lists.values`, within each row."""
    return tf.math.unsorted_segment_sum(values, compute_row_indices(lists.row_lengths()), _count_rows(lists))


def _compute_inverse_norms(lists: tf.RaggedTensor, squares: tf.Tensor) -> tf.Tensor:
    """Returns, for each element of `lists.values`, the factor that gives its row unit length."""
    inverse_norms = tf.math.rsqrt(_sum_by_row(lists, squares) + _NORM_EPSILON)
    return tf.gather(inverse_norms, compute_row_indices(lists.row_lengths()))


def _sum_embeddings(indices: tf.RaggedTensor, weights: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
    """Returns the weighted sum of the embeddings that each row of `indices` selects."""
    edges = Edges(compute_row_indices(indices.row_lengths()), indices.values, weights)
    return compute_weighted_sum(edges, embeddings, _count_rows(indices))
