"""The Keras ranker. For each pair it corrects the blend's log-odds and the keyword's mean clicks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.tensorflow_imports import keras, tf
from hetmatch_tf.model.base import Layer, register_serializable
from hetmatch_tf.model.saving import load_weights, save_weights
from hetmatch_tf.rank.field_aware_machine import FieldAwareMachine
from hetmatch_tf.rank.network import Network
from hetmatch_tf.rank.predictor import (
    CLICK_HEAD_NAME,
    CLICK_HIDDEN_SIZES,
    PAIRS_PER_CHUNK,
    RANKER_FILE_NAME,
    RELEVANCE_HEAD_NAME,
    RELEVANCE_HIDDEN_SIZES,
    STANDARDIZER_NAME,
    Head,
    RankerPredictor,
    standardize_features,
)

_MIN_STANDARD_DEVIATION = 0.02
_CONSTANT_FEATURE_TOLERANCE = 1e-4


@register_serializable
class Perceptron(Layer):
    """HetMatch's ranker (section 4.6): a ReLU network plus a linear term. Its initial output is zero."""

    def __init__(self, features: int, hidden: list[int], **kwargs: Any) -> None:
        """Creates the weights.

        Args:
            features: The number of input features.
            hidden: The size of each hidden layer.
            **kwargs: Arguments of `keras.layers.Layer`.
        """
        super().__init__({"features": features, "hidden": hidden}, **kwargs)
        # Stored weights are matched by position, so their order of creation must not change.
        sizes = [features, *hidden]
        self.kernels = [
            self.add_matrix(f"kernel{index}", sizes[index], size) for index, size in enumerate(hidden)
        ]
        self.biases = [self.add_vector(f"bias{index}", size) for index, size in enumerate(hidden)]
        self.output_kernel = self.add_matrix("output", sizes[-1], 1, zero=True)
        self.offset = self.add_vector("offset", 1)
        self.linear = self.add_matrix("linear", features, 1, zero=True)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """Scores pairs.

        Args:
            features: [pairs, features].

        Returns:
            [pairs, 1] scores.
        """
        hidden = features
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            hidden = tf.nn.relu(tf.nn.bias_add(hidden @ kernel, bias))
        return hidden @ self.output_kernel + features @ self.linear + self.offset

    def to_network(self) -> Network:
        """Returns a copy of the current weights, for inference."""
        return Network.from_layer_weights(self.get_weights())


class Standardizer(Layer):
    """Shifts and scales each feature to zero mean and unit variance, and clips the result."""

    def __init__(self, features: int, **kwargs: Any) -> None:
        """Creates the identity transform.

        Args:
            features: The number of features.
            **kwargs: Arguments of `keras.layers.Layer`.
        """
        super().__init__({"features": features}, **kwargs)
        self.mean = self.add_weight("mean", (features,), initializer="zeros", trainable=False)
        self.scale = self.add_weight("scale", (features,), initializer="ones", trainable=False)

    def fit_moments(self, features: np.ndarray) -> None:
        """Sets the mean and the scale.

        Args:
            features: A [pairs, features] sample.
        """
        means = features.mean(0, dtype=np.float64)
        # `std` would make a float64 copy of the sample.
        mean_squares = np.einsum("ij,ij->j", features, features, dtype=np.float64) / len(features)
        deviations = np.sqrt(np.maximum(mean_squares - means**2, 0))
        self.mean.assign(means)
        # The weights of a feature that was constant in training are untrained, so its scale is zero.
        is_variable = deviations > _CONSTANT_FEATURE_TOLERANCE
        self.scale.assign(is_variable / np.maximum(deviations, _MIN_STANDARD_DEVIATION))

    def standardize_rows(self, features: np.ndarray) -> None:
        """Standardizes training examples in place.

        Args:
            features: A C-contiguous float32 array of shape [..., features].
        """
        matrix = features.reshape(-1, features.shape[-1]).T
        means, scales = self.get_weights()
        for start in range(0, matrix.shape[1], PAIRS_PER_CHUNK):
            pairs = slice(start, start + PAIRS_PER_CHUNK)
            matrix[:, pairs] = standardize_features(matrix[:, pairs], means, scales)


class Ranker(keras.layers.Layer):
    """Two heads over the same standardized features.

    Attributes:
        kind: "mlp" or "ffm", the type of `relevance_head`.
        feature_names: The input features, in order.
        standardizer: The input transform.
        relevance_head: Predicts a correction to the blend's log-odds.
        click_head: Predicts the log of a factor on the keyword's mean clicks.
    """

    def __init__(self, kind: str, feature_names: Sequence[str]) -> None:
        """Creates an untrained ranker.

        Args:
            kind: "mlp" or "ffm".
            feature_names: The input features, in order.

        Raises:
            ValueError: `kind` is not one of its choices.
        """
        super().__init__(name="ranker")
        self.kind = kind
        self.feature_names = tuple(feature_names)
        feature_count = len(feature_names)
        self.standardizer = Standardizer(feature_count, name=STANDARDIZER_NAME)
        self.relevance_head = _create_relevance_head(kind, feature_names)
        self.click_head = Perceptron(feature_count, list(CLICK_HIDDEN_SIZES), name=CLICK_HEAD_NAME)

    def freeze_weights(self) -> RankerPredictor:
        """Returns the predictor with the current weights."""
        means, scales = self.standardizer.get_weights()
        return RankerPredictor(
            kind=self.kind,
            feature_names=self.feature_names,
            means=means,
            scales=scales,
            relevance_head=_freeze_head(self.relevance_head),
            click_head=_freeze_head(self.click_head),
        )


def _freeze_head(head: Layer) -> Head:
    if isinstance(head, Perceptron):
        return head.to_network().predict_log_odds
    apply_head = tf.function(
        lambda matrix: head(tf.transpose(matrix))[:, 0],
        input_signature=[tf.TensorSpec([head.linear.shape[0], None])],
        autograph=False,
    )
    return lambda matrix: apply_head(matrix).numpy()


def _create_relevance_head(kind: str, feature_names: Sequence[str]) -> Layer:
    if kind == "mlp":
        return Perceptron(len(feature_names), list(RELEVANCE_HIDDEN_SIZES), name=RELEVANCE_HEAD_NAME)
    if kind == "ffm":
        fields = [name.split("/")[0] for name in feature_names]
        distinct_fields = sorted(set(fields))
        field_indices = [distinct_fields.index(field) for field in fields]
        return FieldAwareMachine(field_indices, name=RELEVANCE_HEAD_NAME)
    raise ValueError(f"kind must be mlp or ffm, not {kind!r}.")


def save_ranker(ranker: Ranker, output_directory: str) -> None:
    """Stores a ranker's configuration and weights.

    Args:
        ranker: The fitted ranker.
        output_directory: The directory to write.
    """
    config = {"kind": ranker.kind, "names": list(ranker.feature_names)}
    storage.write_json(f"{output_directory}/{RANKER_FILE_NAME}", config)
    save_weights(ranker, f"{output_directory}/weights")


def load_ranker(directory: str, kind: str, feature_names: Sequence[str]) -> Ranker:
    """Reads the weights that `save_ranker` wrote.

    Args:
        directory: A local directory of the rank stage.
        kind: The stored ranker's kind.
        feature_names: Its features.

    Returns:
        The ranker.
    """
    ranker = Ranker(kind, feature_names)
    load_weights(ranker, f"{directory}/weights")
    return ranker
