import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.pooling import Edges, compute_weighted_sum

WIDTH = 4
MATRICES = {
    "sparse": np.array([[3, 0, 1, 0, 0], [0, 0, 0, 0, 0], [0, 2, 2, 0, 4]]),
    "no_edges": np.zeros((3, 5)),
    "no_sources": np.zeros((0, 5)),
    "no_targets": np.zeros((3, 0)),
    "no_nodes": np.zeros((0, 0)),
}


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_weighted_sum_and_gradient_match_dense_product(matrix):
    source_count, target_count = matrix.shape
    generator = np.random.default_rng(0)
    states = tf.constant(generator.normal(size=(target_count, WIDTH)), tf.float32)
    upstream = tf.constant(generator.normal(size=(source_count, WIDTH)), tf.float32)
    sources, targets = np.nonzero(matrix)
    weights = tf.constant(matrix[sources, targets], tf.float32)
    edges = Edges(tf.constant(sources), tf.constant(targets), weights)

    with tf.GradientTape() as tape:
        tape.watch(states)
        sums = compute_weighted_sum(edges, states, source_count)
    gradient = tape.gradient(sums, states, upstream)

    assert sums.shape == (source_count, WIDTH)
    assert gradient.shape == (target_count, WIDTH)
    np.testing.assert_allclose(sums, matrix @ states.numpy(), atol=1e-5)
    np.testing.assert_allclose(gradient, matrix.T @ upstream.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("limit", "expected"), [(1, [0, 3, 4]), (2, [0, 1, 3, 4, 5]), (9, [0, 1, 2, 3, 4, 5])]
)
def test_select_top_edges_keeps_first_edges_of_each_source(limit, expected):
    edges = Edges(tf.constant([0, 0, 0, 2, 5, 5]), tf.range(6), tf.ones(6))
    assert edges.select_top_edges(limit).target.numpy().tolist() == expected
