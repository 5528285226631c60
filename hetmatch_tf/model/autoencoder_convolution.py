"""Equations 2 to 5: a graph convolution that passes the neighbourhood through a bottleneck."""

from typing import Any

from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.model.base import Layer, register_serializable
from hetmatch_tf.model.pooling import get_source_states, pool_neighbours

INITIAL_GATE = 0.5


@register_serializable
class AutoencoderConvolution(Layer):
    """Updates the source nodes of an edge set. With a node's state h and its pooled neighbours n:

        the paper's:  relu(h W + relu(n V) U)
        `residual`:   h + gate * n + relu(n V) U, where U is initialized to zero

    The gate preserves what a bottleneck cannot: which of thousands of keywords the neighbours have.

    Example:
        layer = AutoencoderConvolution(width=128, latent=32)
        ad_states = layer(graph, edge_set_name="ad_click")  # [ads, 128]

    Args:
        width: The dimension of a node's state.
        latent: The dimension of the bottleneck.
        pooling: "mean" or "sum". See `pool_neighbours`.
        residual: Whether to use the residual form.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(
        self, width: int, latent: int, pooling: str = "mean", residual: bool = True, **kwargs: Any
    ) -> None:
        config = {"width": width, "latent": latent, "pooling": pooling, "residual": residual}
        super().__init__(config, **kwargs)
        self.pooling = pooling
        self.residual = residual
        self.encoder = self.add_matrix("encoder", width, latent)
        self.decoder = self.add_matrix("decoder", latent, width, zero=residual)
        if residual:
            self.gate = self.add_vector("gate", width, INITIAL_GATE)
        else:
            self.projection = self.add_matrix("projection", width, width)

    def call(self, graph: tfgnn.GraphTensor, *, edge_set_name: str) -> tf.Tensor:
        """Applies the convolution.

        Args:
            graph: A graph whose node sets have hidden states of shape [nodes, width].
            edge_set_name: The edge set to pool over. See `pool_neighbours` for its requirements.

        Returns:
            The new states of the source nodes, of shape [sources, width].
        """
        states = get_source_states(graph, edge_set_name)
        pooled = pool_neighbours(graph, edge_set_name, self.pooling)
        decoded = tf.nn.relu(pooled @ self.encoder) @ self.decoder
        if self.residual:
            return tf.add_n([states, self.gate * pooled, decoded])
        return tf.nn.relu(states @ self.projection + decoded)
