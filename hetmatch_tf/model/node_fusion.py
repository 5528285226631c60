"""Section 4.1: fuses the embeddings of a node's features into one state."""

from collections.abc import Sequence
from typing import Any

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.base import Layer, register_serializable


@register_serializable
class NodeFusion(Layer):
    """Passes the concatenated feature embeddings of a node through one hidden layer.

    Example:
        layer = NodeFusion(feature_count=2, width=128, hidden_width=32)
        states = layer([title_embeddings, tag_embeddings])  # [nodes, 128]

    Args:
        feature_count: The number of embeddings of a node.
        width: The dimension of each embedding and of the result.
        hidden_width: The dimension of the hidden layer.
        residual: Whether to add the sum of the embeddings, and initialize the output matrix to zero.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(
        self, feature_count: int, width: int, hidden_width: int, residual: bool = True, **kwargs: Any
    ) -> None:
        config = {
            "feature_count": feature_count,
            "width": width,
            "hidden_width": hidden_width,
            "residual": residual,
        }
        super().__init__(config, **kwargs)
        self.residual = residual
        self.hidden_kernel = self.add_matrix("inner", feature_count * width, hidden_width)
        self.hidden_bias = self.add_vector("bias", hidden_width)
        self.output_kernel = self.add_matrix("outer", hidden_width, width, zero=residual)

    def call(self, embeddings: Sequence[tf.Tensor]) -> tf.Tensor:
        """Fuses the embeddings.

        Args:
            embeddings: `feature_count` tensors of shape [nodes, width].

        Returns:
            Node states of shape [nodes, width].
        """
        # Splitting the kernel gives the product with the concatenation without copying the embeddings.
        kernels = tf.split(self.hidden_kernel, len(embeddings))
        products = [embedding @ kernel for embedding, kernel in zip(embeddings, kernels, strict=True)]
        fused = tf.nn.relu(tf.add_n(products) + self.hidden_bias) @ self.output_kernel
        return tf.add_n([fused, *embeddings]) if self.residual else fused
