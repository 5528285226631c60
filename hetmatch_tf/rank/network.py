"""A fitted perceptron that is applied without TensorFlow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hetmatch_tf.core.dense_layer import apply_dense_layer


class Network(NamedTuple):
    """ReLU layers plus a linear term. All arrays are float32.

    Attributes:
        kernels: [outputs, inputs] for each hidden layer.
        biases: [outputs] for each hidden layer.
        output: [outputs of the last hidden layer].
        linear: [features].
        offset: A scalar.
    """

    kernels: list[np.ndarray]
    biases: list[np.ndarray]
    output: np.ndarray
    linear: np.ndarray
    offset: np.ndarray

    @staticmethod
    def count_layer_weights(hidden_layer_count: int) -> int:
        """Returns the length of the argument of `from_layer_weights`."""
        return 2 * hidden_layer_count + 3

    @classmethod
    def from_layer_weights(cls, weights: Sequence[np.ndarray]) -> "Network":
        """Converts the `weights` of a `Perceptron`, in their order, which is also that of its files."""
        *hidden_weights, output, offset, linear = weights
        layer_count = len(hidden_weights) // 2
        kernels = [kernel.T.copy() for kernel in hidden_weights[:layer_count]]
        return cls(kernels, hidden_weights[layer_count:], output[:, 0], linear[:, 0], offset[0])

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Network":
        """Reads the result of `to_json`."""
        kernels, biases = ([np.array(part, np.float32) for part in value[name]] for name in cls._fields[:2])
        return cls(kernels, biases, *(np.array(value[name], np.float32) for name in cls._fields[2:]))

    def to_json(self) -> dict[str, Any]:
        """Returns the weights as nested lists."""
        return {
            name: [part.tolist() for part in weights] if isinstance(weights, list) else weights.tolist()
            for name, weights in self._asdict().items()
        }

    def absorb_standardization(self, means: np.ndarray, deviations: np.ndarray) -> "Network":
        """Converts a network that was fitted on `(features - means) / deviations` to one on `features`.

        Args:
            means: [features] float32.
            deviations: [features] positive float32.

        Returns:
            The equivalent network.
        """
        kernel = self.kernels[0] / deviations
        linear = self.linear / deviations
        return Network(
            kernels=[kernel, *self.kernels[1:]],
            biases=[self.biases[0] - kernel @ means, *self.biases[1:]],
            output=self.output,
            linear=linear,
            offset=self.offset - linear @ means,
        )

    def predict_log_odds(self, features: np.ndarray) -> np.ndarray:
        """Maps a [features, count] matrix to [count] log-odds, each independent of the other columns."""
        hidden = features
        for kernel, bias in zip(self.kernels, self.biases, strict=True):
            hidden = apply_dense_layer(kernel, bias, hidden)
            np.maximum(hidden, 0, out=hidden)
        hidden_term = apply_dense_layer(self.output[np.newaxis], np.zeros(1, np.float32), hidden)
        linear_term = apply_dense_layer(self.linear[np.newaxis], np.reshape(self.offset, 1), features)
        return hidden_term[0] + linear_term[0]
