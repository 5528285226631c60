"""Embeds the pretrained encoder's vector of a node's text, as one more feature beside those of Table 1."""

from typing import Any

import numpy as np

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.base import Layer, register_serializable

# Adam's steps have the same size for every weight. This factor slows the kernel, which starts out useful.
_KERNEL_FACTOR = 0.3
# The initial length of an embedding, relative to the projection of a unit vector on its principal axes.
_INITIAL_SCALE = 2.0


@register_serializable
class TextProjection(Layer):
    """A linear map. `NodeFusion` adds the hidden layer.

    Example:
        layer = TextProjection(dimension=384, width=128)
        layer.initialize_from_axes(whitening.axes)
        embeddings = layer(vectors)  # [nodes, 128]

    Args:
        dimension: The length of the encoder's vectors.
        width: The dimension of the result.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, dimension: int, width: int, **kwargs: Any) -> None:
        super().__init__({"dimension": dimension, "width": width}, **kwargs)
        self.kernel = self.add_matrix("kernel", dimension, width, zero=True)

    def initialize_from_axes(self, axes: np.ndarray) -> None:
        """Makes the untrained layer preserve the cosines of the vectors as well as its width allows.

        Args:
            axes: [dimension, dimension] principal axes as columns, by descending variance.
        """
        dimension, width = self.kernel.shape
        leading_axes = axes @ np.eye(dimension, width, dtype=np.float32)
        self.kernel.assign(leading_axes * (_INITIAL_SCALE / _KERNEL_FACTOR))

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        """Embeds the vectors. There is no bias, so a node without text gets zeros.

        Args:
            vectors: [nodes, dimension].

        Returns:
            Embeddings of shape [nodes, width].
        """
        return vectors @ (_KERNEL_FACTOR * self.kernel)
