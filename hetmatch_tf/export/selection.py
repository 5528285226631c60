"""Filters fixed-width lists of keyword ids with TensorFlow ops. The id -1 is padding."""

from hetmatch_tf.core.tensorflow_imports import tf

_KEYWORDS_SPEC = tf.TensorSpec([None, None], tf.int32)
# Combines a row index and an int32 id into one int64.
_ROW_STRIDE = 2**32


def select_first_keywords(
    keywords: tf.Tensor, scores: tf.Tensor, is_kept: tf.Tensor, top_k: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Moves each row's first `top_k` kept keywords to the left, and pads the rest.

    Args:
        keywords: [ads, candidates] int32 ids.
        scores: [ads, candidates] float32 scores.
        is_kept: [ads, candidates] Boolean.
        top_k: The width of the result.

    Returns:
        [ads, top_k] ids and scores. A short list is padded with id -1 and score 0.
    """
    output_columns = tf.cumsum(tf.cast(is_kept, tf.int64), axis=1, exclusive=True)
    sources = tf.where(is_kept & (output_columns < top_k))
    destinations = tf.stack([sources[:, 0], tf.gather_nd(output_columns, sources)], axis=1)

    shape = tf.stack([tf.shape(keywords, tf.int64)[0], top_k])
    # `scatter_nd` pads with 0, so the ids are shifted by one to pad with -1.
    top_keywords = tf.scatter_nd(destinations, tf.gather_nd(keywords, sources) + 1, shape) - 1
    top_scores = tf.scatter_nd(destinations, tf.gather_nd(scores, sources), shape)
    return top_keywords, top_scores


@tf.function(input_signature=[_KEYWORDS_SPEC, tf.RaggedTensorSpec([None, None], tf.int32)], autograph=False)
def is_excluded(keywords: tf.Tensor, excluded: tf.RaggedTensor) -> tf.Tensor:
    """Marks the keywords that are in the same row of `excluded`.

    Args:
        keywords: [ads, candidates] int32 ids.
        excluded: [ads, None] int32 ids.

    Returns:
        [ads, candidates] Boolean.
    """
    excluded_codes = excluded.value_rowids() * _ROW_STRIDE + tf.cast(excluded.values, tf.int64)
    # TensorFlow has no `isin`. `unique` indexes values by first occurrence, so the excluded codes get the
    # lowest indices.
    unique_indices = tf.unique(tf.concat([excluded_codes, _encode_pairs(keywords)], axis=0)).idx
    distinct_excluded_count = tf.size(tf.unique(excluded_codes).y)
    return tf.reshape(unique_indices[tf.size(excluded_codes) :] < distinct_excluded_count, tf.shape(keywords))


def is_first_occurrence(keywords: tf.Tensor) -> tf.Tensor:
    """Marks the ids that do not occur earlier in their row.

    Args:
        keywords: [ads, candidates] int32 ids.

    Returns:
        [ads, candidates] Boolean.
    """
    distinct_codes, unique_indices = tf.unique(_encode_pairs(keywords))
    positions = tf.range(tf.size(keywords))
    first_positions = tf.math.unsorted_segment_min(positions, unique_indices, tf.size(distinct_codes))
    return tf.reshape(tf.gather(first_positions, unique_indices) == positions, tf.shape(keywords))


def _encode_pairs(keywords: tf.Tensor) -> tf.Tensor:
    """Returns [ads * candidates] int64 codes of the (row, id) pairs."""
    rows = tf.range(tf.shape(keywords, tf.int64)[0])[:, tf.newaxis]
    return tf.reshape(rows * _ROW_STRIDE + tf.cast(keywords, tf.int64), [-1])
