"""Equation 2: pools the states of a node's neighbours. This takes most of the time of a training step."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from hetmatch_tf.core.tensorflow_imports import tf, tfgnn

# The name of the edge set of `build_one_hop_graph`.
NEIGHBOURS = "neighbours"


class Edges(NamedTuple):
    """Weighted edges, sorted by source and then by descending weight.

    Attributes:
        source: Node indices of shape [edges].
        target: Neighbour indices of shape [edges].
        weight: Float32 weights of shape [edges].
    """

    source: tf.Tensor
    target: tf.Tensor
    weight: tf.Tensor

    @classmethod
    def from_edge_set(cls, edge_set: tfgnn.EdgeSet) -> "Edges":
        """Reads a TF-GNN edge set.

        Args:
            edge_set: Sorted edges with the feature `weight`.

        Returns:
            Its edges.
        """
        return cls(edge_set.adjacency.source, edge_set.adjacency.target, edge_set["weight"])

    def to_edge_set(self, source_name: str, target_name: str) -> tfgnn.EdgeSet:
        """Builds a TF-GNN edge set of one component, without validation.

        Args:
            source_name: The node set of the sources.
            target_name: The node set of the targets.

        Returns:
            An edge set with the feature `weight`.
        """
        adjacency = tfgnn.Adjacency.from_indices(
            (source_name, self.source), (target_name, self.target), validate=False
        )
        return tfgnn.EdgeSet.from_fields(
            sizes=tf.shape(self.source), adjacency=adjacency, features={"weight": self.weight}, validate=False
        )

    def filter_edges(self, is_kept: tf.Tensor) -> "Edges":
        """Selects edges by a mask.

        Args:
            is_kept: A boolean tensor of shape [edges].

        Returns:
            The selected edges, in their order.
        """
        indices = tf.where(is_kept)[:, 0]
        return Edges(*(tf.gather(column, indices) for column in self))

    def select_top_edges(self, limit: int) -> "Edges":
        """Selects each source's edges of highest weight.

        Args:
            limit: The maximum number of edges for each source. It must be positive.

        Returns:
            The first `limit` edges of each source.
        """
        # An edge is among the first `limit` if the edge `limit` positions earlier has another source.
        padding = tf.fill([limit], tf.constant(-1, self.source.dtype))
        earlier_sources = tf.concat([padding, self.source], 0)[:-limit]
        return self.filter_edges(earlier_sources != self.source)


def pool_neighbours(graph: tfgnn.GraphTensor, edge_set_name: str, mode: str) -> tf.Tensor:
    """Pools the hidden states of the targets of each source node.

    Args:
        graph: A graph whose node sets have hidden states of shape [nodes, width].
        edge_set_name: An edge set that is sorted by source and has the positive float feature `weight`.
        mode: "mean" for the mean weighted by `weight`, or "sum" for the unweighted sum.

    Returns:
        A tensor of shape [sources, width], with zeros for a node without neighbours.

    Raises:
        ValueError: If `mode` is neither "mean" nor "sum".
    """
    edge_set = graph.edge_sets[edge_set_name]
    edges = Edges.from_edge_set(edge_set)
    source_count = tf.shape(get_source_states(graph, edge_set_name))[0]
    if mode == "mean":
        total_weights = tf.math.unsorted_segment_sum(edges.weight, edges.source, source_count)
        weights = edges.weight / tf.gather(total_weights, edges.source)
    elif mode == "sum":
        weights = tf.ones_like(edges.weight)
    else:
        raise ValueError(f"The pooling mode must be 'mean' or 'sum'. Received: mode={mode!r}")
    target_states = graph.node_sets[edge_set.adjacency.target_name][tfgnn.HIDDEN_STATE]
    return compute_weighted_sum(edges._replace(weight=weights), target_states, source_count)


def get_source_states(graph: tfgnn.GraphTensor, edge_set_name: str) -> tf.Tensor:
    """Returns the hidden states of the node set that an edge set starts from.

    Args:
        graph: A graph whose node sets have hidden states.
        edge_set_name: An edge set of `graph`.

    Returns:
        A tensor of shape [sources, width].
    """
    source_name = graph.edge_sets[edge_set_name].adjacency.source_name
    return graph.node_sets[source_name][tfgnn.HIDDEN_STATE]


def build_one_hop_graph(
    source_states: tf.Tensor, edges: Edges, target_states: tf.Tensor
) -> tfgnn.GraphTensor:
    """Builds the graph that one convolution reads.

    Args:
        source_states: The states of the nodes to update, of shape [sources, width].
        edges: Edges from those nodes to their neighbours.
        target_states: The states of the neighbours, of shape [targets, width].

    Returns:
        A graph with two node sets and the edge set `NEIGHBOURS`.
    """
    node_sets = {
        name: tfgnn.NodeSet.from_fields(
            sizes=tf.shape(states)[:1], features={tfgnn.HIDDEN_STATE: states}, validate=False
        )
        for name, states in (("source", source_states), ("target", target_states))
    }
    edge_sets = {NEIGHBOURS: edges.to_edge_set("source", "target")}
    return tfgnn.GraphTensor.from_pieces(node_sets=node_sets, edge_sets=edge_sets, validate=False)


def compute_weighted_sum(edges: Edges, target_states: tf.Tensor, source_count: tf.Tensor) -> tf.Tensor:
    """Sums the weighted states of each source's targets.

    This is a sparse matrix product, which is far faster than a gather followed by a segment sum.

    Args:
        edges: Edges sorted by source. No gradient is computed for their weights.
        target_states: A float32 tensor of shape [targets, width], with a static width.
        source_count: The number of sources, as a scalar.

    Returns:
        A tensor of shape [source_count, width].
    """
    indices = tf.cast(tf.stack([edges.source, edges.target], 1), tf.int64)
    multiply = _create_sparse_product(target_states.shape[1])
    return multiply(indices, edges.weight, tf.cast(source_count, tf.int32), target_states)


@functools.cache
def _create_sparse_product(width: int) -> Callable[..., tf.Tensor]:
    """Returns the differentiable sparse product for one width, as a function that is traced only once.

    TensorFlow keeps every graph in which `tf.custom_gradient` was traced until the process ends. In a
    function of its own, that graph is small, and it references no model's variables.
    """
    signature = [
        tf.TensorSpec([None, 2], tf.int64),
        tf.TensorSpec([None], tf.float32),
        tf.TensorSpec([], tf.int32),
        tf.TensorSpec([None, width], tf.float32),
    ]

    @tf.function(input_signature=signature, autograph=False)
    def multiply_sparse_dense(
        indices: tf.Tensor, values: tf.Tensor, row_count: tf.Tensor, dense: tf.Tensor
    ) -> tf.Tensor:
        shape = tf.stack([row_count, tf.shape(dense)[0]])

        # TensorFlow's own gradient also differentiates `values`, and is not deterministic.
        @tf.custom_gradient
        def multiply_dense(operand: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            def compute_gradient(upstream: tf.Tensor) -> tf.Tensor:
                return _multiply_sparse(indices, values, shape, upstream, width, transpose=True)

            return _multiply_sparse(indices, values, shape, operand, width, transpose=False), compute_gradient

        return multiply_dense(dense)

    return multiply_sparse_dense


def _multiply_sparse(
    indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor, dense: tf.Tensor, width: int, transpose: bool
) -> tf.Tensor:
    """Multiplies a sparse matrix in coordinate format, or its transpose, by `dense`."""
    # The kernels reject empty operands, so those are padded with zeros. Other operands are not copied.
    # `tf.cond` cannot be used: a traced branch is specific to the executor that was active at tracing.
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=_pad_if_empty(indices),
        values=_pad_if_empty(values),
        dense_shape=tf.cast(tf.maximum(shape, 1), tf.int64),
    )
    if transpose:
        matrix = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=tf.float32)
    product = tf.raw_ops.SparseMatrixMatMul(a=matrix, b=_pad_if_empty(dense))
    row_count = shape[1] if transpose else shape[0]
    return tf.ensure_shape(product[:row_count], [None, width])


def _pad_if_empty(tensor: tf.Tensor) -> tf.Tensor:
    """Appends one row of zeros to a tensor that has no rows."""
    missing_row_count = tf.maximum(1 - tf.shape(tensor)[0], 0)
    other_paddings = [[0, 0] for _ in tensor.shape[1:]]
    padded = tf.pad(tensor, [[0, missing_row_count], *other_paddings])
    return tf.ensure_shape(padded, [None, *tensor.shape[1:]])
