"""Compares each public layer with its equation, computed in NumPy on dense matrices."""

import json

import numpy as np
import pytest

from hetmatch_tf import model
from hetmatch_tf.core.tensorflow_imports import keras, tf, tfgnn

pytestmark = pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")

WIDTH = 4
LATENT = 2
HIDDEN_WIDTH = 3
GENERATOR = np.random.default_rng(0)
AD_STATES = GENERATOR.normal(size=(3, WIDTH)).astype(np.float32)
KEYWORD_STATES = GENERATOR.normal(size=(5, WIDTH)).astype(np.float32)
OTHER_AD_STATES = GENERATOR.normal(size=(3, WIDTH)).astype(np.float32)
# The second ad has no neighbour.
EDGE_WEIGHTS = np.array([[3, 0, 1, 0, 0], [0, 0, 0, 0, 0], [0, 2, 2, 0, 4]], np.float32)
POOLING_MATRICES = {"sum": EDGE_WEIGHTS > 0, "mean": EDGE_WEIGHTS / [[4], [1], [8]]}


def apply_relu(values):
    return np.maximum(values, 0)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def graph():
    sources, targets = (indices.astype(np.int32) for indices in np.nonzero(EDGE_WEIGHTS))
    node_sets = {
        name: tfgnn.NodeSet.from_fields(sizes=[len(states)], features={tfgnn.HIDDEN_STATE: states})
        for name, states in (("ad", AD_STATES), ("keyword", KEYWORD_STATES))
    }
    edge_set = tfgnn.EdgeSet.from_fields(
        sizes=[len(sources)],
        adjacency=tfgnn.Adjacency.from_indices(("ad", sources), ("keyword", targets)),
        features={"weight": EDGE_WEIGHTS[sources, targets]},
    )
    return tfgnn.GraphTensor.from_pieces(node_sets=node_sets, edge_sets={"click": edge_set})


@pytest.fixture(params=["original", "from_config", pytest.param("saved_model", marks=pytest.mark.slow)])
def layer_runner(request, tmp_path):
    """A function that randomizes a layer's weights, reloads it, and returns its output and those weights."""

    def run_layer(layer, inputs, **options):
        generator = np.random.default_rng(1)
        layer.set_weights([generator.normal(size=weight.shape) for weight in layer.weights])
        weights = {weight.name.split("/")[-1].removesuffix(":0"): weight.numpy() for weight in layer.weights}
        if request.param == "from_config":
            reloaded = keras.layers.deserialize(json.loads(json.dumps(keras.layers.serialize(layer))))
            reloaded.set_weights(layer.get_weights())
        elif request.param == "saved_model":
            symbolic_inputs = tf.nest.map_structure(
                lambda value: keras.Input(type_spec=tf.type_spec_from_value(value)), inputs
            )
            keras.Model(symbolic_inputs, layer(symbolic_inputs, **options)).save(tmp_path / "saved")
            reloaded = keras.models.load_model(tmp_path / "saved").layers[-1]
        else:
            reloaded = layer
        return reloaded(inputs, **options).numpy(), weights

    return run_layer


@pytest.mark.parametrize("residual", [False, True])
def test_node_fusion_applies_perceptron_to_concatenated_features(layer_runner, residual):
    layer = model.NodeFusion(2, WIDTH, HIDDEN_WIDTH, residual)
    actual, weights = layer_runner(layer, [tf.constant(AD_STATES), tf.constant(OTHER_AD_STATES)])
    hidden = apply_relu(np.hstack([AD_STATES, OTHER_AD_STATES]) @ weights["inner"] + weights["bias"])
    skip_connection = AD_STATES + OTHER_AD_STATES if residual else 0
    assert_close(actual, hidden @ weights["outer"] + skip_connection)


@pytest.mark.parametrize("pooling", POOLING_MATRICES)
def test_autoencoder_convolution_matches_equations_2_to_5(layer_runner, graph, pooling):
    layer = model.AutoencoderConvolution(WIDTH, LATENT, pooling, residual=False)
    actual, weights = layer_runner(layer, graph, edge_set_name="click")
    assert weights["encoder"].shape == (WIDTH, LATENT)
    decoded = apply_relu(POOLING_MATRICES[pooling] @ KEYWORD_STATES @ weights["encoder"]) @ weights["decoder"]
    assert_close(actual, apply_relu(AD_STATES @ weights["projection"] + decoded))


def test_residual_convolution_adds_gated_neighbours(layer_runner, graph):
    actual, weights = layer_runner(model.AutoencoderConvolution(WIDTH, LATENT), graph, edge_set_name="click")
    pooled = POOLING_MATRICES["mean"] @ KEYWORD_STATES
    decoded = apply_relu(pooled @ weights["encoder"]) @ weights["decoder"]
    assert_close(actual, AD_STATES + weights["gate"] * pooled + decoded)


def test_convolution_rejects_unknown_pooling(graph):
    with pytest.raises(ValueError, match="mode='max'"):
        model.AutoencoderConvolution(WIDTH, LATENT, "max")(graph, edge_set_name="click")


def test_semantic_attention_matches_equation_6(layer_runner):
    inputs = [tf.constant(AD_STATES), tf.constant(OTHER_AD_STATES)]
    actual, weights = layer_runner(model.SemanticAttention(WIDTH), inputs)
    first_weight = np.exp(AD_STATES @ weights["attention"])
    second_weight = np.exp(OTHER_AD_STATES @ weights["attention"])
    weighted_sum = first_weight * AD_STATES + second_weight * OTHER_AD_STATES
    assert_close(actual, weighted_sum / (first_weight + second_weight))


@pytest.mark.parametrize("gated", [False, True])
def test_siamese_neighbours_matches_equation_7(layer_runner, graph, gated):
    actual, weights = layer_runner(model.SiameseNeighbours(WIDTH, gated), graph, edge_set_name="click")
    gate = weights["gate"] if gated else 1
    assert_close(actual, AD_STATES + gate * (POOLING_MATRICES["mean"] @ KEYWORD_STATES))


@pytest.mark.parametrize("residual", [False, True])
def test_view_transform_applies_perceptron(layer_runner, residual):
    actual, weights = layer_runner(model.ViewTransform(WIDTH, HIDDEN_WIDTH, residual), tf.constant(AD_STATES))
    hidden = apply_relu(AD_STATES @ weights["inner"] + weights["bias"])
    skip_connection = AD_STATES if residual else 0
    assert_close(actual, hidden @ weights["outer"] + skip_connection)
