"""Equation 6: combines the states that a node gets from its metapaths."""

from collections.abc import Sequence
from typing import Any

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.base import Layer, register_serializable


@register_serializable
class SemanticAttention(Layer):
    """Averages a node's metapath states with learned attention weights, which are initially equal.

    Example:
        states = SemanticAttention(width=128)([click_path_states, bid_path_states])  # [nodes, 128]

    Args:
        width: The dimension of a node's state.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__({"width": width}, **kwargs)
        self.attention = self.add_matrix("attention", width, 1, zero=True)

    def compute_attention_weights(self, metapath_states: Sequence[tf.Tensor]) -> tf.Tensor:
        """Computes the weight of each metapath for each node.

        Args:
            metapath_states: One tensor of shape [nodes, width] for each metapath.

        Returns:
            A tensor of shape [nodes, metapaths] whose rows sum to 1.
        """
        logits = tf.concat([states @ self.attention for states in metapath_states], 1)
        return tf.nn.softmax(logits)

    def call(self, metapath_states: Sequence[tf.Tensor]) -> tf.Tensor:
        """Combines the states.

        Args:
            metapath_states: One tensor of shape [nodes, width] for each metapath.

        Returns:
            Their weighted sum, of shape [nodes, width].
        """
        if len(metapath_states) == 1:
            return metapath_states[0]
        weights = tf.split(self.compute_attention_weights(metapath_states), len(metapath_states), 1)
        return tf.add_n([weight * states for weight, states in zip(weights, metapath_states, strict=True)])
