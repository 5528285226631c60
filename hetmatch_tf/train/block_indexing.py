"""Index operations on a block that masking, the loss and validation share."""

from hetmatch_tf.core.tensorflow_imports import tf, tfgnn

# The edge sets that hold the known keywords of a block's seed ads.
AD_LABEL_RELATIONS = ("click_labels", "bid_labels")


def count_nodes(block: tfgnn.GraphTensor, node_type: str) -> tf.Tensor:
    """Counts the nodes of one type.

    Args:
        block: A graph of `schemas/graph_schema.pbtxt`.
        node_type: "ad", "item" or "keyword".

    Returns:
        An int32 scalar.
    """
    return tf.size(block.node_sets[node_type]["id"])


def mark_candidates(block: tfgnn.GraphTensor) -> tf.Tensor:
    """Marks the keywords that are scored. The others are in the block only as neighbours.

    Args:
        block: A graph of `schemas/graph_schema.pbtxt`.

    Returns:
        A boolean tensor of shape [keywords].
    """
    return block.node_sets["keyword"]["inclusion"] > 0


def select_query_pairs(pairs: tf.Tensor, query_nodes: tf.Tensor, node_count: tf.Tensor) -> tf.Tensor:
    """Keeps the pairs of some nodes, and replaces each node by its index among them.

    Args:
        pairs: (node, keyword) pairs, as an int32 tensor of shape [pairs, 2].
        query_nodes: Distinct nodes, of shape [queries].
        node_count: An upper bound on the nodes, exclusive.

    Returns:
        (index in `query_nodes`, keyword) pairs of shape [selected pairs, 2].
    """
    # The scatter fills with 0, so indices are shifted by 1 to leave -1 for the other nodes.
    # It rejects an empty result, hence the extra element.
    shifted_indices = tf.range(tf.size(query_nodes)) + 1
    query_index_by_node = tf.scatter_nd(query_nodes[:, None], shifted_indices, [node_count + 1]) - 1
    query_indices = tf.gather(query_index_by_node, pairs[:, 0])
    query_pairs = tf.stack([query_indices, pairs[:, 1]], 1)
    return tf.gather(query_pairs, tf.where(query_indices >= 0)[:, 0])


def find_candidate_pairs(block: tfgnn.GraphTensor, relation: str, is_selected: tf.Tensor | bool) -> tf.Tensor:
    """Lists the selected edges that lead to a candidate keyword.

    Args:
        block: A graph of `schemas/graph_schema.pbtxt`.
        relation: An edge set whose targets are keywords.
        is_selected: A boolean tensor of shape [edges], or True for all edges.

    Returns:
        (source, keyword) pairs of shape [pairs, 2].
    """
    adjacency = block.edge_sets[relation].adjacency
    is_kept = tf.gather(mark_candidates(block), adjacency.target) & is_selected
    return tf.gather(tf.stack([adjacency.source, adjacency.target], 1), tf.where(is_kept)[:, 0])
