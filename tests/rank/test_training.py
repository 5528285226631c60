"""Checks example sampling, the loss, the optimizer's schedule and the choice of order."""

import math
import random

import numpy as np
import pytest

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.base import seed_initializers
from hetmatch_tf.rank.clicks import compute_poisson_deviance
from hetmatch_tf.rank.examples import sample_examples
from hetmatch_tf.rank.rankers import Ranker
from hetmatch_tf.rank.training import compute_list_loss, minimize_loss
from hetmatch_tf.rank.validation import choose_order


def test_sampled_weights_estimate_negative_count_without_bias():
    ad_count = 200
    candidate_count = 300
    pairs = RaggedArray.from_lengths(
        np.full(ad_count, candidate_count), np.arange(ad_count * candidate_count)
    )
    # Every second ad has two positives.
    is_target = (pairs.column_indices < 2) & (pairs.row_indices % 2 == 0)
    prior_log_odds = np.float32(-pairs.column_indices / 50)
    matrix = np.float32([pairs.column_indices])

    examples = sample_examples(pairs, matrix, prior_log_odds, is_target, np.random.default_rng(0))

    assert examples.labels.sum(1).tolist() == [2] * (ad_count // 2)
    assert (examples.weights[examples.labels == 1] == 1).all()
    is_negative = (examples.weights > 0) & (examples.labels == 0)
    assert examples.weights[is_negative].sum() / (ad_count // 2) == pytest.approx(298, rel=0.05)
    sampled_columns = examples.features[..., 0][is_negative]
    assert np.median(sampled_columns) < 100
    np.testing.assert_allclose(examples.prior_log_odds[is_negative], -sampled_columns / 50, rtol=1e-6)


def test_list_loss_weights_negatives_and_ignores_padding():
    log_odds = tf.constant([[0.0, 0.0, 7.0]])
    loss = compute_list_loss(log_odds, labels=tf.constant([[1.0, 0, 0]]), weights=tf.constant([[1.0, 3, 0]]))
    # The positive is one of four equal candidates, and each of the four has a logistic loss of log 2.
    assert float(loss) == pytest.approx(math.log(4) + 0.5 * 4 * math.log(2))


@pytest.mark.parametrize(("example_count", "weight_decay"), [(100, 1), (10, 5), (1, 50)])
@pytest.mark.slow
def test_weight_decay_follows_schedule_and_excludes_vectors(example_count, weight_decay):
    matrix = tf.Variable([[1.0]])
    vector = tf.Variable([1.0])

    def compute_zero_loss(_):
        return 0 * (tf.reduce_sum(matrix) + tf.reduce_sum(vector))

    minimize_loss(compute_zero_loss, [matrix, vector], [np.zeros(example_count)], batch_size=1, seed=0)

    step_count = max(8 * example_count, 150)
    learning_rates = 0.003 * (1 - np.arange(step_count) / step_count)
    expected = np.prod(1 - np.minimum(learning_rates * weight_decay, 0.1))
    assert matrix.numpy().item() == pytest.approx(expected, rel=1e-3)
    assert vector.numpy().item() == 1


@pytest.mark.parametrize("kind", ["mlp", "ffm"])
def test_initial_weights_depend_only_on_initializer_seed(kind):
    def create_weights(seed):
        with seed_initializers(seed):
            head = Ranker(kind, ["towers/score", "semantic/mean"]).relevance_head
        return np.concatenate([weight.ravel() for weight in head.get_weights()])

    global_state = random.getstate()
    np.testing.assert_array_equal(create_weights(1), create_weights(1))
    assert not np.array_equal(create_weights(1), create_weights(2))
    assert random.getstate() == global_state


@pytest.mark.parametrize(
    ("ranker_hits", "pair_count", "expected"),
    [(120, 200, "mlp"), (95, 200, "mlp"), (94, 200, "blend"), (0, 29, "mlp")],
)
def test_choose_order_requires_margin_and_enough_pairs(ranker_hits, pair_count, expected):
    assert choose_order("mlp", {"mlp": ranker_hits, "blend": 100, "towers": 50}, pair_count) == expected


def test_poisson_deviance_equals_formula():
    deviance = compute_poisson_deviance(np.array([0, 2, 4]), np.array([1, 2, 2]))
    assert deviance == pytest.approx(2 * (1 + 0 + 4 * math.log(2) - 2) / 3)


def test_rejections_are_always_sampled_with_their_weight():
    pairs = RaggedArray.from_lengths(np.full(3, 300), np.arange(900))
    is_target = np.isin(pairs.values, [0])
    is_rejected = np.isin(pairs.values, [299, 301, 302])
    prior_log_odds = np.float32(-pairs.column_indices / 10)
    matrix = np.float32([pairs.values])

    examples = sample_examples(
        pairs, matrix, prior_log_odds, is_target, np.random.default_rng(0), is_rejected
    )

    # The third ad has no label, and the second has only its rejections.
    pair_indices = examples.features[..., 0]
    assert examples.labels.sum(1).tolist() == [1, 0]
    assert examples.weights[pair_indices == 299].tolist() == [5]
    assert sorted(pair_indices[1][examples.weights[1] > 0]) == [301, 302]
    assert examples.weights[1].sum() == 10
