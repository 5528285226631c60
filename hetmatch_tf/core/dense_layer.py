"""A dense layer whose result for one example does not depend on the batch. The rounding of BLAS does."""

import numba
import numpy as np

# The inputs that one pass over the examples adds to two outputs, so that most operands stay in registers.
_INPUTS_PER_PASS = 4
# The inputs of this many examples stay in the CPU's first cache.
_EXAMPLES_PER_TILE = 1024


def apply_dense_layer(weights: np.ndarray, biases: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Computes `weights @ inputs + biases[:, np.newaxis]`.

    Args:
        weights: [outputs, features] float32.
        biases: [outputs] float32.
        inputs: [features, examples] finite values.

    Returns:
        [outputs, examples] float32.

    Raises:
        ValueError: The shapes do not agree.
    """
    if weights.shape != (len(biases), len(inputs)):
        raise ValueError(f"weights must have shape {(len(biases), len(inputs))}, not {weights.shape}.")
    arrays = (np.ascontiguousarray(array, np.float32) for array in (weights, biases, inputs))
    return _apply_dense_layer(*arrays)[: len(biases)]


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def _apply_dense_layer(weights: np.ndarray, biases: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Zero weights complete the last pair of outputs and the last pass."""
    output_count, feature_count = weights.shape
    padded = np.zeros((output_count + output_count % 2, feature_count + _INPUTS_PER_PASS), np.float32)
    padded[:output_count, :feature_count] = weights
    outputs = np.empty((len(padded), inputs.shape[1]), np.float32)
    last = feature_count - 1
    for start in range(0, inputs.shape[1], _EXAMPLES_PER_TILE):
        stop = start + _EXAMPLES_PER_TILE
        for row in range(0, len(padded), 2):
            first_sums = outputs[row, start:stop]
            second_sums = outputs[row + 1, start:stop]
            first_sums[:] = biases[row]
            second_sums[:] = biases[min(row + 1, output_count - 1)]
            for feature in range(0, feature_count, _INPUTS_PER_PASS):
                x0 = inputs[feature, start:stop]
                x1 = inputs[min(feature + 1, last), start:stop]
                x2 = inputs[min(feature + 2, last), start:stop]
                x3 = inputs[min(feature + 3, last), start:stop]
                a0, a1, a2, a3 = padded[row, feature : feature + _INPUTS_PER_PASS]
                b0, b1, b2, b3 = padded[row + 1, feature : feature + _INPUTS_PER_PASS]
                for index in range(len(first_sums)):
                    v0, v1, v2, v3 = x0[index], x1[index], x2[index], x3[index]
                    first_sums[index] = first_sums[index] + a0 * v0 + a1 * v1 + a2 * v2 + a3 * v3
                    second_sums[index] = second_sums[index] + b0 * v0 + b1 * v1 + b2 * v2 + b3 * v3
    return outputs
