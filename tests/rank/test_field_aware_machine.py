import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hetmatch_tf.core.tensorflow_imports import keras
from hetmatch_tf.rank.field_aware_machine import FieldAwareMachine
from tests.support import hypothesis_settings


@settings(hypothesis_settings, max_examples=15)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=7))
def test_machine_and_deserialized_copy_equal_pairwise_sum(fields):
    random = np.random.default_rng(0)
    machine = FieldAwareMachine(fields, factors=3)
    machine.set_weights([random.normal(size=weight.shape) for weight in machine.weights])
    copy = keras.layers.deserialize(keras.layers.serialize(machine))
    copy.set_weights(machine.get_weights())
    features = random.normal(size=(5, len(fields))).astype(np.float32)
    factors = machine.factors.numpy()

    expected = machine.offset.numpy() + features @ machine.linear.numpy()[:, 0]
    for i, j in itertools.combinations(range(len(fields)), 2):
        expected += factors[i, fields[j]] @ factors[j, fields[i]] * features[:, i] * features[:, j]
    for layer in (machine, copy):
        np.testing.assert_allclose(layer(features)[:, 0], expected, atol=1e-4)
