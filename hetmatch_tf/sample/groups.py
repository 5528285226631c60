"""Divides ads into groups whose neighbourhoods overlap. Each group provides the seeds of one block."""

import math

import numpy as np

from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.core.settings import SampleSettings
from hetmatch_tf.graph.store import Graph, get_first_neighbours

# A graph of up to this many times `block_nodes` is not divided.
SINGLE_BLOCK_FACTOR = 2
# A block has at least this many nodes of its budget for each seed, to leave room for the neighbourhood.
_MIN_NODES_PER_SEED = 4
# The number of ad -> keyword -> ad round trips that lead from an ad to its cluster.
_CLUSTER_WALK_ROUNDS = 4


def is_single_block(graph: Graph, settings: SampleSettings) -> bool:
    """Tests whether a graph needs sampling.

    Args:
        graph: The graph variant.
        settings: The sample settings, of which `block_nodes` is read.

    Returns:
        True if the whole graph is small enough to be one block.
    """
    node_count = sum(graph.counts[node_type] for node_type in NODE_TYPES)
    return node_count <= SINGLE_BLOCK_FACTOR * settings.block_nodes


def group_seed_ads(
    graph: Graph, ads: np.ndarray, settings: SampleSettings, max_groups: int
) -> list[np.ndarray]:
    """Groups ads by category, and within a category by cluster.

    Args:
        graph: The graph variant whose edges define the clusters.
        ads: Ad nodes in ascending order, of shape [count].
        settings: The block size and the random seed.
        max_groups: The maximum number of groups, or 0. If there are more, a random subset is returned.

    Returns:
        Disjoint, non-empty groups in random order, each with ascending ad nodes.
    """
    if not len(ads):
        return []
    if is_single_block(graph, settings):
        return [ads]
    max_group_size = min(settings.block_ads, settings.block_nodes // _MIN_NODES_PER_SEED)
    groups = np.array_split(_sort_by_cluster(graph, ads), math.ceil(len(ads) / max_group_size))
    group_order = np.random.default_rng(settings.seed).permutation(len(groups))
    return [np.sort(groups[group_index]) for group_index in group_order[: max_groups or None]]


def _sort_by_cluster(graph: Graph, ads: np.ndarray) -> np.ndarray:
    # Repeatedly following the edge of largest weight leads nearby ads to the same hub node.
    walk = [ads]
    for _ in range(_CLUSTER_WALK_ROUNDS):
        for relation in ("ad_link", "keyword_link"):
            walk.append(get_first_neighbours(graph.get_edges(relation), walk[-1]))
    # The last key of `lexsort` is the primary one: the category, then the walk from its end to its start.
    return ads[np.lexsort((*walk, graph.ad_categories[ads]))]
