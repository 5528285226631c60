import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.autoencoder_convolution import INITIAL_GATE
from hetmatch_tf.model.baseline_convolutions import AttentionConvolution, IntentConvolution, SageConvolution
from hetmatch_tf.model.pooling import NEIGHBOURS, Edges, build_one_hop_graph

WIDTH = 8


@pytest.mark.parametrize("layer_type", [SageConvolution, AttentionConvolution, IntentConvolution])
def test_baseline_is_initialized_as_pooling_and_has_gradients(layer_type):
    sources, targets = np.random.default_rng(0).normal(size=(2, 3, WIDTH)).astype(np.float32)
    # Node 0 has one neighbour, node 1 has none, and node 2 has two.
    edges = Edges(tf.constant([0, 2, 2]), tf.constant([1, 0, 2]), tf.ones(3))
    graph = build_one_hop_graph(tf.constant(sources), edges, tf.constant(targets))
    layer = layer_type(WIDTH)

    with tf.GradientTape() as tape:
        states = layer(graph, edge_set_name=NEIGHBOURS)

    np.testing.assert_allclose(states[:2], [sources[0] + INITIAL_GATE * targets[1], sources[1]], atol=1e-5)
    message = (states[2] - sources[2]) / INITIAL_GATE
    neighbours = targets[[0, 2]]
    assert all(message > neighbours.min(0) - 1e-5)
    assert all(message < neighbours.max(0) + 1e-5)
    if layer_type is not AttentionConvolution:
        np.testing.assert_allclose(message, neighbours.mean(0), atol=1e-5)
    assert all(gradient is not None for gradient in tape.gradient(states, layer.trainable_weights))
