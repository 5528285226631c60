"""Section 4.4: maps a state into the space of one view, where equation 8 compares it."""

from typing import Any

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.base import Layer, register_serializable


@register_serializable
class ViewTransform(Layer):
    """A perceptron with one hidden layer.

    Example:
        click_vectors = ViewTransform(width=128, hidden_width=128)(ad_states)  # [ads, 128]

    Args:
        width: The dimension of the input and of the result.
        hidden_width: The dimension of the hidden layer.
        residual: Whether to add the input, and initialize the output matrix to zero.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, width: int, hidden_width: int, residual: bool = True, **kwargs: Any) -> None:
        super().__init__({"width": width, "hidden_width": hidden_width, "residual": residual}, **kwargs)
        self.residual = residual
        self.hidden_kernel = self.add_matrix("inner", width, hidden_width)
        self.hidden_bias = self.add_vector("bias", hidden_width)
        self.output_kernel = self.add_matrix("outer", hidden_width, width, zero=residual)

    def call(self, states: tf.Tensor) -> tf.Tensor:
        """Applies the transformation.

        Args:
            states: A tensor of shape [nodes, width].

        Returns:
            A tensor of shape [nodes, width].
        """
        transformed = tf.nn.relu(states @ self.hidden_kernel + self.hidden_bias) @ self.output_kernel
        return states + transformed if self.residual else transformed
