import numpy as np
import pytest

from hetmatch_tf.core.dense_layer import apply_dense_layer


@pytest.mark.parametrize("seed", range(8))
def test_outputs_are_correct_and_independent_of_batch(seed):
    random = np.random.default_rng(seed)
    output_count, feature_count, example_count = random.integers(1, [10, 20, 3000])
    weights = random.normal(size=(output_count, feature_count))
    biases = random.normal(size=output_count)
    inputs = random.normal(size=(feature_count, example_count))
    subset = np.flatnonzero(random.random(example_count) < 0.3)

    outputs = apply_dense_layer(weights, biases, inputs)

    np.testing.assert_allclose(outputs, weights @ inputs + biases[:, np.newaxis], atol=1e-5)
    np.testing.assert_array_equal(apply_dense_layer(weights, biases, inputs[:, subset]), outputs[:, subset])


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match=r"weights must have shape \(2, 4\)"):
        apply_dense_layer(np.zeros((2, 3)), np.zeros(2), np.zeros((4, 1)))
