"""SLPM section 3.1.1: path counts and random walks along a metapath, at a bounded cost for each ad."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.kernels import get_scratch_array, kernel, prefetch_row, validate_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.bounds import validate_length

MAX_EDGES_PER_NODE = 80
MAX_NODES_PER_HOP = 40

# The columns of `WalkFrontier.measures`.
PATH_COUNT = 0  # The number of paths from the ad to the node.
PROBABILITY = 1  # The probability that a random walk from the ad ends at the node.
PROXIMITY = 2  # The votes of the previous hop's nodes, in which the most probable ones count most.
SUPPORT = 3  # The number of the previous hop's nodes that have an edge to the node.
MEASURE_COUNT = 4

_PROXIMITY_EXPONENT = 3

# The edges of one relation, and whether they lead to ads.
Hop = tuple[RaggedArray, bool]


@dataclass(frozen=True)
class WalkFrontier:
    """The nodes that a walk from each ad has reached.

    Attributes:
        rows: One row of node ids for each ad, weighted by `PROBABILITY`.
        measures: [len(rows.values), MEASURE_COUNT] float32.
    """

    rows: RaggedArray
    measures: np.ndarray

    @classmethod
    def from_nodes(cls, nodes: RaggedArray) -> "WalkFrontier":
        """Starts a walk.

        Args:
            nodes: One row of node ids for each ad, with positive weights.

        Returns:
            A frontier in which each node has one path, and its weight as its probability and proximity.
        """
        measures = np.ones((len(nodes.values), MEASURE_COUNT), np.float32)
        measures[:, PROBABILITY] = nodes.weights
        measures[:, PROXIMITY] = nodes.weights
        return cls(nodes, measures)

    def select_top_k(self, limit: int) -> "WalkFrontier":
        """Keeps each ad's most probable nodes.

        Args:
            limit: The maximum number of nodes per ad.

        Returns:
            The frontier, with the most probable node first.
        """
        indices = ragged_ops.find_top_k_indices(self.rows, limit)
        lengths = np.minimum(self.rows.lengths, limit)
        rows = RaggedArray.from_lengths(lengths, self.rows.values[indices], self.rows.weights[indices])
        return WalkFrontier(rows, self.measures.take(indices, axis=0))

    def take_rows(self, row_indices: np.ndarray) -> "WalkFrontier":
        """Selects some of the ads.

        Args:
            row_indices: [count] indices into the batch.

        Returns:
            The frontier of those ads.
        """
        indices = self.rows.replace_values(np.arange(len(self.measures))).take_rows(row_indices)
        rows = indices.replace_values(self.rows.values[indices.values])
        return WalkFrontier(rows, self.measures.take(indices.values, axis=0))

    def follow_edges(
        self,
        edges: RaggedArray,
        id_count: int,
        max_edges: int = MAX_EDGES_PER_NODE,
        skipped_nodes: np.ndarray | None = None,
        normalize: bool = True,
    ) -> "WalkFrontier":
        """Advances the walk by one hop.

        Args:
            edges: The neighbours of each node, by descending weight.
            id_count: An exclusive upper bound on the ids in `edges`.
            max_edges: How many of each node's edges to follow.
            skipped_nodes: [ads] The node that each ad's walk must not enter; -1 for none.
            normalize: True divides an edge's weight by its node's total, which gives probabilities. False
                gives the product of two sparse matrices.

        Returns:
            The nodes reached, in order of first visit.

        Raises:
            IndexError: A node has no row in `edges`, or a followed edge leads outside [0, `id_count`).
            ValueError: `skipped_nodes` or `measures` has the wrong length, or `max_edges` is not positive.
        """
        ad_count = len(self.rows)
        if skipped_nodes is None:
            skipped_nodes = np.full(ad_count, MISSING_INDEX)
        if max_edges < 1:
            raise ValueError(f"max_edges must be at least 1, not {max_edges}.")
        validate_length("skipped_nodes", len(skipped_nodes), ad_count)
        validate_length("measures", len(self.measures), len(self.rows.values))
        validate_indices("The frontier's nodes", self.rows.values, len(edges) - 1)
        starts, nodes, probabilities, measures, has_invalid_target = _follow_edges(
            self.rows.starts,
            self.rows.values,
            self.measures,
            edges.starts,
            edges.values,
            edges.weights,
            max_edges,
            skipped_nodes.astype(np.int64, copy=False),
            normalize,
            id_count,
            get_scratch_array(id_count),
        )
        # `edges` spans the whole graph, so it is scanned only to describe an error that the kernel found.
        if has_invalid_target:
            validate_indices("edges", edges.values, id_count - 1)
        return WalkFrontier(RaggedArray(starts, nodes, probabilities), measures)


@kernel
def _follow_edges(
    starts: np.ndarray,
    nodes: np.ndarray,
    measures: np.ndarray,
    edge_starts: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    max_edges: int,
    skipped_nodes: np.ndarray,
    normalize: bool,
    id_count: int,
    scratch: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """While a row is processed, `scratch[node]` is 1 + the node's output slot, or 0 if it is unvisited."""
    capacity = 1
    for node in nodes:
        capacity += min(edge_starts[node + 1] - edge_starts[node], max_edges)
    new_starts = np.zeros(len(starts), np.int64)
    new_nodes = np.empty(capacity, np.int32)
    probabilities = np.empty(capacity, np.float32)
    totals = np.empty((capacity, MEASURE_COUNT), np.float32)
    slot_count = np.uint32(0)
    has_invalid_target = False

    for row in range(len(starts) - 1):
        max_probability = np.float32(1e-30)
        for index in range(starts[row], starts[row + 1]):
            max_probability = max(max_probability, measures[index, PROBABILITY])

        for index in range(starts[row], starts[row + 1]):
            prefetch_row(edge_starts, targets, weights, nodes, index)
            first_edge = edge_starts[nodes[index]]
            row_end = edge_starts[nodes[index] + 1]
            followed_end = min(row_end, first_edge + max_edges)
            if first_edge == followed_end:
                continue
            total_weight = np.float32(1)
            if normalize:
                # An edge that is not followed weighs at most as much as the last one that is.
                remaining_weight = np.float32(row_end - followed_end) * weights[followed_end - 1]
                total_weight = weights[first_edge:followed_end].sum() + remaining_weight
            path_count = measures[index, PATH_COUNT]
            probability_per_weight = measures[index, PROBABILITY] / total_weight
            relative_probability = measures[index, PROBABILITY] / max_probability
            degree = np.float32(row_end - first_edge)
            vote = relative_probability**_PROXIMITY_EXPONENT / np.sqrt(np.sqrt(degree))

            # Unsigned indices avoid Numba's test for negative ones.
            for edge in range(np.uint64(first_edge), np.uint64(followed_end)):
                target = np.uint32(targets[edge])
                if target >= id_count:
                    # Raising here would leave `scratch` dirty for the thread's next kernel.
                    has_invalid_target = True
                    continue
                if target == skipped_nodes[row]:
                    continue
                # The next free slot is initialized every time, because a branch would be mispredicted.
                new_nodes[slot_count] = target
                marker = scratch[target]
                for measure in range(MEASURE_COUNT):
                    totals[slot_count, measure] = 0
                is_unvisited = marker == 0
                slot = np.uint32(marker - 1 + is_unvisited * (slot_count + 1))
                scratch[target] = slot + 1
                slot_count = np.uint32(slot_count + is_unvisited)
                totals[slot, PATH_COUNT] += path_count
                totals[slot, PROBABILITY] += probability_per_weight * weights[edge]
                totals[slot, PROXIMITY] += vote
                totals[slot, SUPPORT] += 1

        for used_slot in range(np.uint64(new_starts[row]), np.uint64(slot_count)):
            scratch[np.uint32(new_nodes[used_slot])] = 0
            probabilities[used_slot] = totals[used_slot, PROBABILITY]
        new_starts[row + 1] = slot_count
    return (
        new_starts,
        new_nodes[:slot_count],
        probabilities[:slot_count],
        totals[:slot_count],
        has_invalid_target,
    )


def walk_metapath(ad_nodes: np.ndarray, hops: Sequence[Hop], id_count: int) -> WalkFrontier:
    """Walks a metapath from each ad. A walk never returns to its own ad.

    Args:
        ad_nodes: [ads] node indices; -1 for a new ad, which reaches nothing.
        hops: The metapath. The first hop has a row for each ad node.
        id_count: An exclusive upper bound on the ids of every node type on the metapath.

    Returns:
        The nodes at the end of the metapath.

    Raises:
        IndexError: An id is out of range.
    """
    first_edges, _ = hops[0]
    neighbours = first_edges.take_rows(ad_nodes, MAX_EDGES_PER_NODE).normalize_weights()
    return extend_walk(WalkFrontier.from_nodes(neighbours), ad_nodes, hops[1:], id_count)


def extend_walk(
    frontier: WalkFrontier, ad_nodes: np.ndarray, hops: Sequence[Hop], id_count: int
) -> WalkFrontier:
    """Continues a walk, keeping `MAX_NODES_PER_HOP` nodes between hops.

    Args:
        frontier: The nodes reached so far.
        ad_nodes: [ads] The node that each walk started from, and must not return to.
        hops: The rest of the metapath.
        id_count: An exclusive upper bound on the ids of every node type on the metapath.

    Returns:
        The nodes at the end of the metapath.

    Raises:
        IndexError: An id is out of range.
    """
    for hop_index, (edges, leads_to_ads) in enumerate(hops):
        if hop_index > 0:
            frontier = frontier.select_top_k(MAX_NODES_PER_HOP)
        frontier = frontier.follow_edges(edges, id_count, skipped_nodes=ad_nodes if leads_to_ads else None)
    return frontier


def multiply_sparse(left: RaggedArray, right: RaggedArray, id_count: int) -> RaggedArray:
    """Multiplies two sparse matrices, reading the first `MAX_EDGES_PER_NODE` values of a row of `right`.

    Args:
        left: Its values are row indices of `right`.
        right: The right factor.
        id_count: An exclusive upper bound on the values of `right`.

    Returns:
        For each row of `left`, the weighted sum of the rows of `right` that it lists.

    Raises:
        IndexError: An id is out of range.
    """
    return WalkFrontier.from_nodes(left).follow_edges(right, id_count, normalize=False).rows
