"""Random numbers that depend only on the seed and the step, so that a resumed run repeats them."""

import itertools

from hetmatch_tf.core.tensorflow_imports import tf

_MAX_DRAWS_PER_STEP = 256


class StepRandom:
    """A sequence of stateless random draws. The values of a draw depend on the number of earlier draws.

    Args:
        seed: The seed of the run.
        step: The index of the step, as an int64 scalar.
    """

    def __init__(self, seed: int, step: tf.Tensor) -> None:
        self._first_key = tf.stack([seed, step * _MAX_DRAWS_PER_STEP])
        self._draw_indices = itertools.count()

    def draw_uniform(self, *shape: tf.Tensor | int) -> tf.Tensor:
        """Draws uniform values.

        Args:
            *shape: The size of each dimension.

        Returns:
            A float32 tensor of that shape, with values in [0, 1).
        """
        key = tf.add(self._first_key, [0, next(self._draw_indices)])
        return tf.random.stateless_uniform(shape, key)
