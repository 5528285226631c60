"""The base class of the layers, and seeding of their initial weights without global random state."""

import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hetmatch_tf.core.tensorflow_imports import keras, tf

register_serializable = keras.utils.register_keras_serializable("hetmatch")

# The range from which Keras draws the seed of an unseeded initializer.
_MAX_SEED = 10**9
_seed_source: ContextVar[random.Random | None] = ContextVar("seed_source", default=None)


@contextmanager
def seed_initializers(seed: int) -> Iterator[None]:
    """Derives the initial weights of the layers created in the `with` block from one seed.

    No global seed is set, and other threads are not affected.

    Args:
        seed: The seed of the sequence that `draw_initializer_seed` returns.
    """
    token = _seed_source.set(random.Random(seed))
    try:
        yield
    finally:
        _seed_source.reset(token)


def draw_initializer_seed() -> int:
    """Returns a seed for one Keras initializer, which would otherwise consume global random state.

    Returns:
        The next seed of the enclosing `seed_initializers`, or a nondeterministic seed outside one.
    """
    source = _seed_source.get() or random.Random()
    return source.randint(1, _MAX_SEED)


@contextmanager
def seed_library_kernels() -> Iterator[None]:
    """Initializes each Keras `kernel` created in the `with` block as `Layer.add_matrix` does.

    This is for TF-GNN's layers. GraphSAGE accepts no initializer, and GATv2 gives all its kernels one seed.
    """

    def create_variable(create_next: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        if arguments["name"] == "kernel":
            initializer = keras.initializers.GlorotUniform(draw_initializer_seed())
            arguments["initial_value"] = lambda: initializer(arguments["shape"], arguments["dtype"])
        return create_next(**arguments)

    with tf.variable_creator_scope(create_variable):
        yield


@contextmanager
def skip_initializers() -> Iterator[None]:
    """Fills the variables created in the `with` block with zeros, for a caller that then loads them.

    Drawing the random values of a term table takes a second.
    """

    def create_variable(create_next: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        arguments["initial_value"] = lambda: tf.zeros(arguments["shape"], arguments["dtype"])
        return create_next(**arguments)

    with tf.variable_creator_scope(create_variable):
        yield


class Layer(keras.layers.Layer):
    """A Keras layer that creates its weights in its constructor and serializes its constructor arguments.

    Args:
        config: The subclass's constructor arguments by name. They must be JSON values.
        **keras_arguments: Arguments of `keras.layers.Layer`, such as `name`.
    """

    def __init__(self, config: dict[str, Any], **keras_arguments: Any) -> None:
        super().__init__(**keras_arguments)
        # Stored as text, because Keras would track and wrap the lists in a dictionary.
        self._config_json = json.dumps(config)

    def get_config(self) -> dict[str, Any]:
        """Returns the arguments that recreate this layer."""
        return {**super().get_config(), **json.loads(self._config_json)}

    def add_matrix(self, name: str, row_count: int, column_count: int, zero: bool = False) -> tf.Variable:
        """Adds a trainable matrix.

        Args:
            name: The name of the variable.
            row_count: The size of the first dimension.
            column_count: The size of the second dimension.
            zero: Whether to initialize with zeros instead of Glorot uniform values.

        Returns:
            A variable of shape [row_count, column_count].
        """
        initializer = "zeros" if zero else keras.initializers.GlorotUniform(draw_initializer_seed())
        return self.add_weight(name, (row_count, column_count), initializer=initializer)

    def add_vector(self, name: str, length: int, initial_value: float = 0.0) -> tf.Variable:
        """Adds a trainable vector.

        Args:
            name: The name of the variable.
            length: The number of elements.
            initial_value: The initial value of every element.

        Returns:
            A variable of shape [length].
        """
        return self.add_weight(name, (length,), initializer=keras.initializers.Constant(initial_value))
