"""Equation 7: combines a node with its highest-weight neighbours from the other tower."""

from typing import Any

from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.model.base import Layer, register_serializable
from hetmatch_tf.model.pooling import get_source_states, pool_neighbours

INITIAL_GATE = 0.3


@register_serializable
class SiameseNeighbours(Layer):
    """Adds the weighted mean of a node's neighbours to its state.

    Example:
        ad_states = SiameseNeighbours(width=128)(graph, edge_set_name="ad_link")  # [ads, 128]

    Args:
        width: The dimension of a node's state.
        gated: Whether to multiply the mean by a learned vector. The paper does not.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, width: int, gated: bool = True, **kwargs: Any) -> None:
        super().__init__({"width": width, "gated": gated}, **kwargs)
        self.gate = self.add_vector("gate", width, INITIAL_GATE) if gated else 1.0

    def call(self, graph: tfgnn.GraphTensor, *, edge_set_name: str) -> tf.Tensor:
        """Applies the layer.

        Args:
            graph: A graph whose node sets have hidden states of shape [nodes, width].
            edge_set_name: The edge set to pool over. See `pool_neighbours` for its requirements.

        Returns:
            The new states of the source nodes, of shape [sources, width].
        """
        states = get_source_states(graph, edge_set_name)
        return states + self.gate * pool_neighbours(graph, edge_set_name, "mean")
