"""Builds the positive, visible and negative pairs of one view at one training step."""

from collections.abc import Sequence
from typing import NamedTuple

from hetmatch_tf.core import schema
from hetmatch_tf.core.settings import TrainSettings
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.train.block_indexing import (
    AD_LABEL_RELATIONS,
    count_nodes,
    find_candidate_pairs,
    mark_candidates,
    select_query_pairs,
)
from hetmatch_tf.train.masking import Masker
from hetmatch_tf.train.step_random import StepRandom


class Labels(NamedTuple):
    """The labels of one view. A pair is (index in `query_nodes`, keyword index).

    Attributes:
        query_nodes: Shape [queries]: the nodes that have a positive. The block's ads are numbered first, and
            its items follow them.
        positives: Shape [positives, 2]: the pairs to predict.
        visible: Shape [pairs, 2]: true pairs that remain in the input. They are neither positive nor
            negative.
        negatives: Shape [positives, negatives]: sampled keywords for each positive. Without columns, every
            candidate keyword is a negative.
    """

    query_nodes: tf.Tensor
    positives: tf.Tensor
    visible: tf.Tensor
    negatives: tf.Tensor


def build_labels(
    block: tfgnn.GraphTensor, view: str, masker: Masker, settings: TrainSettings, random: StepRandom
) -> Labels:
    """Builds the labels of one view.

    Args:
        block: The block before masking.
        view: "click", "bid" or "item".
        masker: The step's masks.
        settings: The positives are the masked pairs of the active seeds, or all their pairs if `hide` is 0.
            `negatives` is the number of keywords to sample for each.
        random: The step's random numbers.

    Returns:
        Labels whose keyword indices refer to the block's keyword node set.
    """
    view_relation = f"{view}_labels"
    positive_relations = [view_relation, "lone_item_labels"] if view == "item" else [view_relation]
    if settings.hide > 0:
        positives = _collect_active_pairs(block, positive_relations, masker, is_masked=True)
        known_relations = sorted({*AD_LABEL_RELATIONS, view_relation})
        visible = _collect_active_pairs(block, known_relations, masker, is_masked=False)
    else:
        # Nothing is masked, so the unmasked pairs are all pairs.
        positives = _collect_active_pairs(block, positive_relations, masker, is_masked=False)
        visible = tf.zeros([0, 2], tf.int32)

    query_nodes, query_indices = tf.unique(positives[:, 0])
    positive_keywords = positives[:, 1]
    node_count = count_nodes(block, "ad") + count_nodes(block, "item")
    return Labels(
        query_nodes=query_nodes,
        positives=tf.stack([query_indices, positive_keywords], 1),
        visible=select_query_pairs(visible, query_nodes, node_count),
        negatives=_sample_negatives(block, positive_keywords, settings.negatives, random),
    )


def _collect_active_pairs(
    block: tfgnn.GraphTensor, relations: Sequence[str], masker: Masker, is_masked: bool
) -> tf.Tensor:
    """Returns the masked or the unmasked (node, keyword) pairs of the active seeds, of shape [pairs, 2]."""
    pair_lists = []
    for relation in relations:
        node_type, _ = schema.get_endpoint_types(relation)
        is_active = tf.gather(masker.is_active[node_type], block.edge_sets[relation].adjacency.source)
        is_selected = is_active & tf.equal(masker.find_masked_edges(relation), is_masked)
        pairs = find_candidate_pairs(block, relation, is_selected)
        if node_type == "item":
            pairs += tf.stack([count_nodes(block, "ad"), 0])
        pair_lists.append(pairs)
    return tf.concat(pair_lists, 0)


def _sample_negatives(
    block: tfgnn.GraphTensor, positive_keywords: tf.Tensor, negative_count: int, random: StepRandom
) -> tf.Tensor:
    """Section 4.6: samples candidates of each positive's category, by the square root of their searches."""
    positive_count = tf.size(positive_keywords)
    if not negative_count:
        return tf.zeros([positive_count, 0], tf.int32)

    # In category order, each category is one interval of the cumulative weights.
    keywords = block.node_sets["keyword"]
    order = tf.argsort(keywords["category"], stable=True)
    sorted_categories = tf.gather(keywords["category"], order)
    weights = tf.where(mark_candidates(block), keywords["negative_weight"], 0.0)
    cumulative_weights = tf.concat([[0.0], tf.cumsum(tf.gather(weights, order))], 0)

    categories = tf.gather(keywords["category"], positive_keywords)
    starts = tf.gather(cumulative_weights, tf.searchsorted(sorted_categories, categories, "left"))[:, None]
    ends = tf.gather(cumulative_weights, tf.searchsorted(sorted_categories, categories, "right"))[:, None]
    draws = starts + (ends - starts) * random.draw_uniform(positive_count, negative_count)

    sorted_indices = tf.searchsorted(cumulative_weights[1:], tf.reshape(draws, [-1]), "right")
    # Rounding can put a draw at the end of the last interval.
    sorted_indices = tf.minimum(sorted_indices, count_nodes(block, "keyword") - 1)
    return tf.reshape(tf.gather(order, sorted_indices), tf.shape(draws))
