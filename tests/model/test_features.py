import numpy as np

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.features import (
    BUCKET_COUNT,
    NumberEmbedding,
    TagEmbedding,
    TextEmbedding,
    compute_quantile_boundaries,
)


def test_text_embedding_weights_terms_by_normalized_idf():
    layer = TextEmbedding(term_count=3, width=3)
    layer.terms.table.assign(tf.eye(3))
    layer.idf.assign([3.0, 4.0, 12.0])
    words = layer.embed_words(tf.ragged.constant([[1, 0], [2]]))
    actual = layer.embed_texts(tf.ragged.constant([[0], [], [0, 1]]), words, weight=2.0)
    expected = 2 * np.array([[3 / 5, 4 / 5, 0], [0, 0, 0], [3 / 13, 4 / 13, 12 / 13]])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_tag_embedding_divides_by_root_of_tag_count():
    layer = TagEmbedding(row_count=4, width=4)
    layer.table.assign(tf.eye(4))
    actual = layer(tf.ragged.constant([[2], [0, 1, 2, 3], []]))
    np.testing.assert_allclose(actual, [[0, 0, 0.5, 0], [0.25] * 4, [0] * 4], atol=1e-5)


def test_number_embedding_sums_buckets_in_feature_name_order():
    layer = NumberEmbedding({"price": [1e-9, 5.0], "count": [1e-9]}, width=1)
    layer.buckets.assign(np.arange(2 * BUCKET_COUNT)[:, None])
    actual = layer({"count": tf.constant([0.0, 0.0, 3.0]), "price": tf.constant([0.0, 9.0, 2.0])})
    row_sums = np.array([0 + BUCKET_COUNT, 0 + BUCKET_COUNT + 2, 1 + BUCKET_COUNT + 1])
    np.testing.assert_allclose(actual[:, 0], 0.2 * row_sums, atol=1e-5)


def test_quantile_boundaries_ignore_zeros():
    values = np.concatenate([np.zeros(100), np.arange(1, 17)])
    np.testing.assert_allclose(compute_quantile_boundaries(values), [1e-9, *range(2, 16)])
    assert compute_quantile_boundaries(np.zeros(3)) == [1e-9]
