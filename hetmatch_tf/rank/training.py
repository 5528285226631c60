"""The losses and the training loop of the ranker's two heads."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.core.tensorflow_imports import keras, tf
from hetmatch_tf.rank.examples import ListwiseExamples
from hetmatch_tf.rank.rankers import Ranker

ADS_PER_STEP = 64
CLICK_PAIRS_PER_STEP = 256
EPOCHS = 8
MIN_STEPS = 150
MAX_STEPS = 1500
LEARNING_RATE = 0.003
WEIGHT_DECAY = 1.0
# With fewer batches of examples than this, weight decay rises in inverse proportion.
MIN_BATCHES_FOR_BASE_DECAY = 50
# The largest fraction of a weight that one step's decay may remove.
MAX_DECAY_PER_STEP = 0.1

_LOGISTIC_LOSS_WEIGHT = 0.5
_PADDING_LOGIT = -1e4
_LOG_EPSILON = 1e-9
# Keeps `exp` finite.
_MAX_LOG_CLICK_FACTOR = 8.0
_STANDARDIZER_SAMPLE_ADS = 2000


def compute_list_loss(log_odds: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Adds a softmax loss, which orders each list, to a logistic loss, which calibrates the probabilities.

    Args:
        log_odds: [ads, list length] predictions.
        labels: [ads, list length] 1 for a positive, else 0.
        weights: [ads, list length] The number of candidates that an entry represents; 0 for padding.

    Returns:
        The scalar loss for each positive.
    """
    log_weights = tf.where(weights > 0, tf.math.log(weights + _LOG_EPSILON), _PADDING_LOGIT)
    log_probabilities = tf.nn.log_softmax(log_odds + log_weights)
    logistic_losses = weights * tf.nn.sigmoid_cross_entropy_with_logits(labels, log_odds)
    total_loss = tf.reduce_sum(_LOGISTIC_LOSS_WEIGHT * logistic_losses - labels * log_probabilities)
    return total_loss / tf.maximum(tf.reduce_sum(labels), 1.0)


def fit_relevance_head(ranker: Ranker, examples: ListwiseExamples, seed: int) -> None:
    """Fits the standardizer, and then the relevance head as a correction to the prior.

    Args:
        ranker: The ranker to update.
        examples: The training lists. Their features are standardized in place.
        seed: The seed of the order of examples.
    """
    # The lists are ordered by category, so the first ones are no sample.
    sample = sample_evenly(np.arange(len(examples.weights)), _STANDARDIZER_SAMPLE_ADS)
    ranker.standardizer.fit_moments(examples.features[sample][examples.weights[sample] > 0])
    ranker.standardizer.standardize_rows(examples.features)

    def compute_loss(
        features: tf.Tensor, prior_log_odds: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        rows = tf.reshape(features, [-1, features.shape[-1]])
        corrections = tf.reshape(ranker.relevance_head(rows), prior_log_odds.shape)
        return compute_list_loss(prior_log_odds + corrections, labels, weights)

    arrays = [examples.features, examples.prior_log_odds, examples.labels, examples.weights]
    minimize_loss(compute_loss, ranker.relevance_head.trainable_weights, arrays, ADS_PER_STEP, seed)


def fit_click_head(
    ranker: Ranker, features: np.ndarray, clicks: np.ndarray, baseline_clicks: np.ndarray, seed: int
) -> None:
    """Fits a Poisson regression of held-out pairs' clicks, as a factor on their baseline.

    Args:
        ranker: The ranker to update. Its standardizer must be fitted.
        features: [pairs, features].
        clicks: [pairs] observed clicks.
        baseline_clicks: [pairs] The keyword's mean clicks over the same period.
        seed: The seed of the order of examples.
    """
    overall_factor = max(clicks.sum(), 1) / baseline_clicks.sum()
    ranker.click_head.offset.assign([np.log(overall_factor)])

    def compute_loss(batch_features: tf.Tensor, observed: tf.Tensor, baseline: tf.Tensor) -> tf.Tensor:
        log_factors = ranker.click_head(batch_features)[:, 0]
        predicted = baseline * tf.exp(tf.minimum(log_factors, _MAX_LOG_CLICK_FACTOR))
        return tf.reduce_mean(predicted - observed * log_factors)

    standardized = np.array(features, np.float32, order="C")
    ranker.standardizer.standardize_rows(standardized)
    arrays = [standardized, clicks, baseline_clicks]
    minimize_loss(compute_loss, ranker.click_head.trainable_weights, arrays, CLICK_PAIRS_PER_STEP, seed)


def minimize_loss(
    compute_loss: Callable[..., tf.Tensor],
    variables: Sequence[tf.Variable],
    arrays: Sequence[np.ndarray],
    batch_size: int,
    seed: int,
) -> None:
    """Runs AdamW with a learning rate that falls linearly to zero. Vectors, such as biases, do not decay.

    Args:
        compute_loss: Takes a batch of each of `arrays`, and returns a scalar.
        variables: The variables to update.
        arrays: Arrays with one row for each example.
        batch_size: The number of examples in each step.
        seed: The seed of the order of examples.
    """
    example_count = len(arrays[0])
    step_count = int(np.clip(EPOCHS * example_count / batch_size, MIN_STEPS, MAX_STEPS))
    schedule = keras.optimizers.schedules.PolynomialDecay(LEARNING_RATE, step_count, end_learning_rate=0.0)
    # The fewer the examples, the closer the model is held to the prior.
    weight_decay = WEIGHT_DECAY * max(MIN_BATCHES_FOR_BASE_DECAY * batch_size / example_count, 1)
    step_weight_decay = tf.Variable(weight_decay, dtype=tf.float32, trainable=False)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=step_weight_decay, jit_compile=False)
    optimizer.exclude_from_weight_decay([variable for variable in variables if variable.shape.rank == 1])
    optimizer.build(variables)

    @tf.function(autograph=False)
    def run_step(*batch: tf.Tensor) -> None:
        # AdamW multiplies the decay by the learning rate.
        max_weight_decay = MAX_DECAY_PER_STEP / schedule(optimizer.iterations)
        step_weight_decay.assign(tf.minimum(max_weight_decay, weight_decay))
        with tf.GradientTape() as tape:
            loss = compute_loss(*batch)
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    random = np.random.default_rng(seed)
    epoch_count = math.ceil(step_count * batch_size / example_count)
    example_order = np.concatenate([random.permutation(example_count) for _ in range(epoch_count)])
    # The ops are so small that scheduling them on a thread pool takes longer than running them.
    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        for step in range(step_count):
            indices = example_order[step * batch_size : (step + 1) * batch_size]
            run_step(*(array[indices] for array in arrays))
