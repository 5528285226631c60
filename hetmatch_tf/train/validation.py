"""Measures towers on blocks: the recall that selects a checkpoint, and the attention of each metapath."""

import functools
import math

from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.encoder.text_vectors import TextVectors
from hetmatch_tf.model.towers import TOWER_NODE_TYPES, BlockReader, Towers
from hetmatch_tf.train.block_embeddings import BlockEmbeddings
from hetmatch_tf.train.block_indexing import (
    AD_LABEL_RELATIONS,
    count_nodes,
    find_candidate_pairs,
    mark_candidates,
    select_query_pairs,
)
from hetmatch_tf.train.blocks import read_blocks
from hetmatch_tf.train.retrieval_task import exclude_pairs

VALIDATION_TOP_K = 20


class RecallValidator:
    """Computes Recall@`VALIDATION_TOP_K` of the held-out pairs, among the candidates of their blocks.

    Args:
        towers: The towers to measure. Each call reads their current weights.
        block_paths: The validation block files.
        text_vectors: The nodes' vectors, for towers with a text encoder.
        within_category: Whether only the keywords of the ad's category compete. Sampled negatives come from
            one category, so towers that were trained on them cannot compare keywords of several.
    """

    def __init__(
        self,
        towers: Towers,
        block_paths: list[str],
        text_vectors: TextVectors | None = None,
        within_category: bool = False,
    ) -> None:
        self._blocks = read_blocks(block_paths, text_vectors).cache()
        self._count_hits = tf.function(
            functools.partial(_count_hits, towers, within_category), autograph=False, reduce_retracing=True
        )

    def compute_recall(self) -> float | None:
        """Returns the fraction of held-out pairs that are hits, or None if there are no such pairs."""
        hit_count = 0
        pair_count = 0
        for block in self._blocks:
            block_hit_count, block_pair_count = self._count_hits(block)
            hit_count += int(block_hit_count)
            pair_count += int(block_pair_count)
        return hit_count / pair_count if pair_count else None


def _count_hits(
    towers: Towers, within_category: bool, block: tfgnn.GraphTensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the number of held-out pairs in their ad's top keywords, and the number of held-out pairs."""
    embeddings = BlockEmbeddings(towers, block)
    held_out = block.edge_sets["held_out"].adjacency
    query_ads, query_indices = tf.unique(held_out.source)
    view_queries = towers.compute_queries(tf.gather(embeddings.ad_states, query_ads))
    queries = towers.merge_queries(view_queries)
    scores = tf.matmul(queries, embeddings.keys, transpose_b=True)
    if within_category:
        ad_categories = tf.gather(block.node_sets["ad"]["category"], query_ads)
        key_categories = tf.boolean_mask(block.node_sets["keyword"]["category"], mark_candidates(block))
        scores = tf.where(ad_categories[:, tf.newaxis] == key_categories, scores, -math.inf)

    # An ad's known keywords do not compete with its held-out ones.
    for relation in AD_LABEL_RELATIONS:
        known_pairs = find_candidate_pairs(block, relation, is_selected=True)
        query_pairs = select_query_pairs(known_pairs, query_ads, count_nodes(block, "ad"))
        scores = exclude_pairs(scores, embeddings.reindex_pairs(query_pairs))

    # A hit must strictly exceed the best score outside the top, so a constant or NaN model has no hit.
    cutoff_rank = tf.minimum(VALIDATION_TOP_K + 1, tf.shape(embeddings.keys)[0])
    cutoff_scores = tf.math.top_k(scores, cutoff_rank).values[:, -1]
    held_out_pairs = tf.stack([query_indices, embeddings.find_key_indices(held_out.target)], 1)
    is_hit = tf.gather_nd(scores, held_out_pairs) > tf.gather(cutoff_scores, query_indices)
    return tf.math.count_nonzero(is_hit), tf.size(is_hit, tf.int64)


def compute_mean_attention(towers: Towers, block: tfgnn.GraphTensor) -> dict[str, float]:
    """Computes the attention weight of each metapath, averaged over the nodes of a block.

    Args:
        towers: The towers to measure.
        block: A graph of `schemas/graph_schema.pbtxt`.

    Returns:
        The weights by metapath, such as "ad_click > keyword_click". Those of each tower sum to 1.
    """
    reader = BlockReader(towers, block)
    mean_attention = {}
    for node_type in TOWER_NODE_TYPES:
        metapaths = towers.get_metapaths(node_type)
        if not metapaths:
            continue
        hops = towers.compute_first_hops(node_type, reader)
        graphs = reader.build_hop_graphs(reader.fuse_features(node_type), hops)
        metapath_states = towers.compute_metapath_states(node_type, graphs)
        weights = towers.attentions[node_type].compute_attention_weights(metapath_states)
        for metapath, mean_weight in zip(metapaths, tf.reduce_mean(weights, 0), strict=True):
            mean_attention[" > ".join(metapath)] = float(mean_weight)
    return mean_attention
