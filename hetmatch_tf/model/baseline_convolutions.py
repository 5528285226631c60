"""The graph convolutions of the paper's baselines. Each can replace `AutoencoderConvolution`."""

import abc
from typing import Any

from hetmatch_tf.core.tensorflow_imports import gat_v2, graph_sage, tf, tfgnn
from hetmatch_tf.model.autoencoder_convolution import INITIAL_GATE
from hetmatch_tf.model.base import Layer, register_serializable, seed_library_kernels
from hetmatch_tf.model.pooling import (
    NEIGHBOURS,
    Edges,
    build_one_hop_graph,
    get_source_states,
    pool_neighbours,
)

ATTENTION_HEAD_COUNT = 4
INTENT_FILTER_COUNT = 4


class BaselineConvolution(Layer, abc.ABC):
    """Updates the source nodes of an edge set. With a node's state h and the subclass's message m:

        plain:       relu(h W + m)
        `residual`:  h + gate * m, where m is initialized to return the pooled neighbours

    The residual form matches the autoencoder's, so that a comparison measures only the message function.

    Args:
        width: The dimension of a node's state.
        pooling: "mean" or "sum".
        residual: Whether to use the residual form.
        **kwargs: Arguments of `keras.layers.Layer`.
    """

    def __init__(self, width: int, pooling: str = "mean", residual: bool = True, **kwargs: Any) -> None:
        super().__init__({"width": width, "pooling": pooling, "residual": residual}, **kwargs)
        self.width = width
        self.pooling = pooling
        self.residual = residual
        if residual:
            self.gate = self.add_vector("gate", width, INITIAL_GATE)
        else:
            self.projection = self.add_matrix("projection", width, width)
        self._create_message_parameters()
        self._build_library_layers()
        if residual:
            self._initialize_as_pooling()

    def call(self, graph: tfgnn.GraphTensor, *, edge_set_name: str) -> tf.Tensor:
        """Applies the convolution.

        Args:
            graph: A graph whose node sets have hidden states of shape [nodes, width].
            edge_set_name: The edge set to pool over. See `pool_neighbours` for its requirements.

        Returns:
            The new states of the source nodes, of shape [sources, width].
        """
        states = get_source_states(graph, edge_set_name)
        messages = self._compute_messages(graph, edge_set_name)
        if self.residual:
            return states + self.gate * messages
        return tf.nn.relu(states @ self.projection + messages)

    def _build_library_layers(self) -> None:
        """Calls the message function on one edge, because TF-GNN creates weights at the first call."""
        states = tf.zeros([1, self.width])
        endpoints = tf.zeros([1], tf.int32)
        graph = build_one_hop_graph(states, Edges(endpoints, endpoints, tf.ones([1])), states)
        with seed_library_kernels():
            self._compute_messages(graph, NEIGHBOURS)

    @abc.abstractmethod
    def _create_message_parameters(self) -> None:
        """Creates the weights or sublayers of the message function."""

    @abc.abstractmethod
    def _initialize_as_pooling(self) -> None:
        """Assigns weights for which the message is the pooled neighbours."""

    @abc.abstractmethod
    def _compute_messages(self, graph: tfgnn.GraphTensor, edge_set_name: str) -> tf.Tensor:
        """Returns the message to each source node, of shape [sources, width]."""


@register_serializable
class SageConvolution(BaselineConvolution):
    """GraphSAGE: the message is a full-rank linear map of the pooled neighbours.

    Example:
        ad_states = SageConvolution(width=128)(graph, edge_set_name="ad_click")  # [ads, 128]
    """

    def _create_message_parameters(self) -> None:
        self.aggregator = graph_sage.GraphSAGEAggregatorConv(
            receiver_tag=tfgnn.SOURCE, reduce_type=self.pooling, units=self.width
        )

    def _initialize_as_pooling(self) -> None:
        (kernel,) = self.aggregator.weights
        kernel.assign(tf.eye(self.width))

    def _compute_messages(self, graph: tfgnn.GraphTensor, edge_set_name: str) -> tf.Tensor:
        return self.aggregator(graph, edge_set_name=edge_set_name)


@register_serializable
class AttentionConvolution(BaselineConvolution):
    """HAN: the message is multi-head attention over the neighbours, which replaces `pooling`.

    Example:
        ad_states = AttentionConvolution(width=128)(graph, edge_set_name="ad_click")  # [ads, 128]
    """

    def _create_message_parameters(self) -> None:
        head_count = ATTENTION_HEAD_COUNT if self.width % ATTENTION_HEAD_COUNT == 0 else 1
        self.attention = gat_v2.GATv2Conv(
            num_heads=head_count,
            per_head_channels=self.width // head_count,
            receiver_tag=tfgnn.SOURCE,
            activation="linear",
        )

    def _initialize_as_pooling(self) -> None:
        (value_kernel,) = (weight for weight in self.attention.weights if "value_node/kernel" in weight.name)
        value_kernel.assign(tf.eye(self.width))

    def _compute_messages(self, graph: tfgnn.GraphTensor, edge_set_name: str) -> tf.Tensor:
        return self.attention(graph, edge_set_name=edge_set_name)


@register_serializable
class IntentConvolution(BaselineConvolution):
    """IntentGC: the message is a weighted sum of filters relu(a h + b n), where a and b are scalars.

    Example:
        ad_states = IntentConvolution(width=128)(graph, edge_set_name="ad_click")  # [ads, 128]
    """

    def _create_message_parameters(self) -> None:
        self.filters = self.add_matrix("filters", INTENT_FILTER_COUNT, 2)
        self.filter_weights = self.add_matrix("mix", INTENT_FILTER_COUNT, 1)

    def _initialize_as_pooling(self) -> None:
        # The first two filters give relu(n) - relu(-n) = n. The others start with weight zero.
        self.filters[:2].assign([[0.0, 1.0], [0.0, -1.0]])
        self.filter_weights.assign(tf.zeros_like(self.filter_weights))
        self.filter_weights[:2].assign([[1.0], [-1.0]])

    def _compute_messages(self, graph: tfgnn.GraphTensor, edge_set_name: str) -> tf.Tensor:
        states = get_source_states(graph, edge_set_name)
        pooled = pool_neighbours(graph, edge_set_name, self.pooling)
        responses = []
        for factors, weight in zip(tf.unstack(self.filters), tf.unstack(self.filter_weights), strict=True):
            responses.append(weight * tf.nn.relu(factors[0] * states + factors[1] * pooled))
        return tf.add_n(responses)
