"""The variables that hold a SavedModel's arrays. Large ones are backed by files until they are saved."""

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.tensorflow_imports import tf

# TensorFlow's kernels need a tensor's address to be a multiple of this.
_ALIGNMENT_BYTES = 64


def create_frozen_variable(array: np.ndarray) -> tf.Variable:
    """Stores an array for a SavedModel. A constant would count toward the 2 GB limit of its graph.

    Args:
        array: The values, of any shape. They must not change afterwards.

    Returns:
        A variable that is not trainable. Read a large one with `gather_rows`.
    """
    if not isinstance(array, np.ndarray) or array.nbytes < storage.MIN_SPILLED_BYTES:
        return tf.Variable(array, trainable=False)
    if not storage.is_mapped(array) or not array.flags.c_contiguous or array.ctypes.data % _ALIGNMENT_BYTES:
        array = storage.concatenate_arrays([array])
    # Any other conversion copies the values, twice.
    return tf.Variable(tf.experimental.dlpack.from_dlpack(array.__dlpack__()), trainable=False)


def gather_rows(variable: tf.Variable, indices: tf.Tensor) -> tf.Tensor:
    """Does what `tf.gather` does. That would copy the whole variable, at once and at each later read."""
    return tf.gather(variable.value(), indices)
