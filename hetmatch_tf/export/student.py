"""A small perceptron that is fitted to the ranker's log-odds (knowledge distillation).

It is fitted in NumPy, because tracing a training step would take longer than the fit of a small model.
"""

from typing import NamedTuple

import numpy as np
import scipy.special
from threadpoolctl import threadpool_limits

from hetmatch_tf.core.tensorflow_imports import tf

HIDDEN_UNITS = 48

# The loss is the cross-entropy of the log-odds divided by this. It weights a pair by about the square root
# of its probability, so that the top of a list counts most and its end still counts.
_TEMPERATURE = 2.0
_EPOCHS = 12
_MIN_STEPS = 150
_BATCH_SIZE = 512
_LEARNING_RATE = 0.01
_ADAM_DECAYS = (0.9, 0.99)
_RIDGE_PENALTY = 0.01
# A feature with a smaller standard deviation is constant, and gets no weight.
_MIN_DEVIATION = 1e-4
_EPSILON = 1e-8


class Student(NamedTuple):
    """A linear model plus one hidden layer, on standardized features. All arrays are float32.

    Attributes:
        means: [features] What is subtracted from the features.
        scales: [features] What they are then multiplied by.
        linear_weights: [features] weights.
        intercept: [1] log-odds.
        hidden_weights: [features, HIDDEN_UNITS] weights.
        hidden_biases: [HIDDEN_UNITS] biases.
        output_weights: [HIDDEN_UNITS] weights.
    """

    means: np.ndarray
    scales: np.ndarray
    linear_weights: np.ndarray
    intercept: np.ndarray
    hidden_weights: np.ndarray
    hidden_biases: np.ndarray
    output_weights: np.ndarray

    def predict_log_odds(self, features: tf.Tensor) -> tf.Tensor:
        """Applies the model with TensorFlow ops.

        Args:
            features: [..., features] float32, of rank 2 or more.

        Returns:
            [...] log-odds.
        """
        inputs = (features - self.means) * self.scales
        hidden = tf.nn.relu(tf.matmul(inputs, self.hidden_weights) + self.hidden_biases)
        linear_terms = tf.reduce_sum(inputs * self.linear_weights, axis=-1)
        return linear_terms + tf.reduce_sum(hidden * self.output_weights, axis=-1) + self.intercept


def fit_student(features: np.ndarray, log_odds: np.ndarray) -> Student:
    """Fits the linear part by ridge regression, and then all weights by Adam. It is deterministic.

    Args:
        features: [pairs, features] float32. There may be no pair.
        log_odds: [pairs] The ranker's finite log-odds.

    Returns:
        The model.
    """
    feature_count = features.shape[1]
    if len(features) == 0:
        features, log_odds = np.zeros((1, feature_count), np.float32), np.zeros(1, np.float32)
    means = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    deviations = features.std(axis=0, dtype=np.float64)
    scales = ((deviations > _MIN_DEVIATION) / np.maximum(deviations, _MIN_DEVIATION)).astype(np.float32)
    inputs = (features - means) * scales

    intercept = log_odds.mean(keepdims=True)
    penalty = _RIDGE_PENALTY * len(inputs) * np.eye(feature_count)
    linear_weights = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ (log_odds - intercept))
    random = np.random.default_rng(0)
    hidden_weights = random.normal(0, feature_count**-0.5, (feature_count, HIDDEN_UNITS))
    initial_weights = (linear_weights, intercept, hidden_weights, *np.zeros((2, HIDDEN_UNITS)))
    weights = [array.astype(np.float32) for array in initial_weights]
    # The products are so small that further threads would only wait for each other.
    with threadpool_limits(1, "blas"):
        _run_adam(weights, inputs, scipy.special.expit(log_odds / _TEMPERATURE).astype(np.float32), random)
    return Student(means, scales, *weights)


def _run_adam(
    weights: list[np.ndarray], inputs: np.ndarray, targets: np.ndarray, random: np.random.Generator
) -> None:
    """Updates `weights` in place, with a learning rate that decays linearly to 0."""
    step_count = max(_EPOCHS * len(inputs) // _BATCH_SIZE, _MIN_STEPS)
    first_decay, second_decay = _ADAM_DECAYS
    moments = [np.zeros((2, *array.shape), np.float32) for array in weights]
    for step in range(1, step_count + 1):
        rows = random.integers(len(inputs), size=min(_BATCH_SIZE, len(inputs)))
        bias_correction = (1 - second_decay**step) ** 0.5 / (1 - first_decay**step)
        learning_rate = _LEARNING_RATE * (1 - step / step_count) * bias_correction
        gradients = _compute_gradients(weights, inputs[rows], targets[rows])
        for array, gradient, (first, second) in zip(weights, gradients, moments, strict=True):
            first += (1 - first_decay) * (gradient - first)
            second += (1 - second_decay) * (gradient**2 - second)
            array -= learning_rate * first / (np.sqrt(second) + _EPSILON)


def _compute_gradients(
    weights: list[np.ndarray], inputs: np.ndarray, targets: np.ndarray
) -> list[np.ndarray]:
    """Returns the gradient of the mean cross-entropy for each of `weights`, up to a constant factor."""
    linear_weights, intercept, hidden_weights, hidden_biases, output_weights = weights
    hidden = np.maximum(inputs @ hidden_weights + hidden_biases, 0)
    log_odds = inputs @ linear_weights + hidden @ output_weights + intercept
    errors = (scipy.special.expit(log_odds / _TEMPERATURE) - targets) / len(inputs)
    hidden_errors = np.outer(errors, output_weights) * (hidden > 0)
    return [
        errors @ inputs,
        errors.sum(keepdims=True),
        inputs.T @ hidden_errors,
        hidden_errors.sum(axis=0),
        errors @ hidden,
    ]
