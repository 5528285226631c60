"""Equations 8 and 9 on small examples. Each probability is an element of `ODDS` over the sum of its row."""

import math

import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.train.labels import Labels
from hetmatch_tf.train.objective import compute_loss_weights
from hetmatch_tf.train.retrieval_task import MultiPositiveRetrieval

ODDS = [[1, 2, 5, 100], [3, 1, 4, 2]]


def compute_loss_and_gradient(visible=(), negatives=((), (), ()), probabilities=None, loss_factor=1.0):
    labels = Labels(
        query_nodes=tf.range(2),
        positives=tf.constant([[0, 0], [0, 1], [1, 2]]),
        visible=tf.constant(np.reshape(visible, (-1, 2)), tf.int32),
        negatives=tf.constant(negatives, tf.int32),
    )
    scores = tf.constant(np.log(ODDS), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(scores)
        loss = loss_factor * MultiPositiveRetrieval()(scores, tf.eye(4), labels, probabilities)
    return float(loss), tape.gradient(loss, scores).numpy()


@pytest.mark.parametrize("loss_factor", [1.0, 0.5])
def test_loss_excludes_visible_keywords(loss_factor):
    loss, gradient = compute_loss_and_gradient(visible=[[0, 3]], loss_factor=loss_factor)
    expected_gradient = np.array([[2 / 8 - 1, 4 / 8 - 1, 10 / 8, 0], [0.3, 0.1, -0.6, 0.2]])
    assert loss == pytest.approx(loss_factor * -math.log(1 / 8 * 2 / 8 * 4 / 10))
    np.testing.assert_allclose(gradient, loss_factor * expected_gradient, atol=1e-6)


def test_loss_with_sampled_negatives_has_one_softmax_per_positive():
    loss, gradient = compute_loss_and_gradient(negatives=[[2, 2], [2, 3], [0, 1]])
    assert loss == pytest.approx(-math.log(1 / 11 * 2 / 107 * 4 / 8))
    np.testing.assert_allclose(gradient[1], [3 / 8, 1 / 8, -4 / 8, 0], atol=1e-6)


def test_loss_applies_sampling_probability_correction():
    loss, _ = compute_loss_and_gradient(visible=[[0, 3]], probabilities=tf.constant([1, 1, 1, 0.1]))
    assert loss == pytest.approx(-math.log(1 / 8 * 2 / 8 * 4 / 28))


def test_loss_weights_are_relative_to_largest_view_with_lower_bound():
    weights = compute_loss_weights({"click": 0.5, "bid": 0.4, "item": 0.0})
    assert weights == pytest.approx({"click": 1.0, "bid": 0.8, "item": 0.5})


@pytest.mark.parametrize(("seed", "query_count"), [(0, 0), (1, 1), (2, 3), (3, 8), (4, 21)])
def test_loss_and_gradients_equal_automatic_differentiation(seed, query_count):
    generator = np.random.default_rng(seed)
    queries = tf.constant(generator.normal(size=(query_count, 5)), tf.float32)
    candidates = tf.constant(generator.normal(size=(9, 5)), tf.float32)
    probabilities = tf.constant(generator.uniform(0.1, 1, 9), tf.float32)
    roles = generator.choice(["positive", "visible", "negative", "negative"], (query_count, 9))
    labels = Labels(
        query_nodes=tf.range(query_count),
        positives=tf.constant(generator.permutation(np.argwhere(roles == "positive")), tf.int32),
        visible=tf.constant(np.argwhere(roles == "visible"), tf.int32),
        negatives=tf.zeros([(roles == "positive").sum(), 0], tf.int32),
    )

    with tf.GradientTape(persistent=True) as tape:
        tape.watch([queries, candidates])
        actual_loss = MultiPositiveRetrieval()(queries, candidates, labels, probabilities)
        logits = queries @ tf.transpose(candidates) - tf.math.log(probabilities)
        log_likelihoods = tf.nn.log_softmax(tf.where(roles == "visible", -1e9, logits))
        expected_loss = -tf.reduce_sum(tf.where(roles == "positive", log_likelihoods, 0))

    assert float(actual_loss) == pytest.approx(float(expected_loss), rel=1e-5)
    for vectors in (queries, candidates):
        expected_gradient = tape.gradient(expected_loss, vectors)
        np.testing.assert_allclose(tape.gradient(actual_loss, vectors), expected_gradient, atol=1e-4)
