"""Chooses the nodes of a block: seeds, candidate keywords, and then neighbours until the budget is used."""

import functools
from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core import schema
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.schema import NODE_TYPES, Metapath
from hetmatch_tf.core.settings import SampleSettings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.sample.groups import is_single_block

MAX_LABELS_PER_SEED = 1000
# Of a seed's labels in one view, only this many may add a keyword to a block.
_MAX_CANDIDATES_PER_SEED = 64
# A block stores more neighbours than the model pools. Training masks other edges at each step, and the
# neighbours with the next largest weights replace them.
STORED_NEIGHBOUR_FACTOR = 1.5

# Fractions of the node budget. The negatives fill up the candidates' fraction, but have their own minimum.
_MAX_POSITIVE_FRACTION = 1 / 3
_CANDIDATE_FRACTION = 0.4
_MIN_NEGATIVE_FRACTION = 1 / 8
# An inclusion probability of 0 marks a keyword that is not a candidate.
_MIN_INCLUSION_PROBABILITY = 1e-4
# The value at index i of a list scores 1 / (_RANK_OFFSET + i).
_RANK_OFFSET = 2

# For each metapath that remains to be walked, the nodes at which it starts.
_Frontier = dict[Metapath, np.ndarray]


@dataclass(frozen=True)
class Block:
    """The nodes of one training example.

    Attributes:
        nodes: For each node type, the graph's node indices in ascending order.
        seeds: The ads whose labels the block holds, in ascending order.
        inclusion_probabilities: For each of `nodes["keyword"]`, the probability that it is a candidate in
            such a block, with which the loss corrects for sampling. 0 if it is not a candidate in this one.
    """

    nodes: dict[str, np.ndarray]
    seeds: np.ndarray
    inclusion_probabilities: np.ndarray


class BlockSampler:
    """Samples blocks from one variant of a graph.

    Args:
        graph: The graph variant.
        settings: The node budget, the number of neighbours and the random seed.

    Attributes:
        graph: The graph variant.
        stored_neighbour_count: The maximum number of neighbours of a node in each relation of a block.
        relations: The sorted names of the relations that the towers read.
    """

    def __init__(self, graph: Graph, settings: SampleSettings) -> None:
        self.graph = graph
        self.stored_neighbour_count = int(settings.neighbours * STORED_NEIGHBOUR_FACTOR)
        self._settings = settings
        self._metapaths = schema.get_tower_metapaths(graph.relations)
        self._siamese_relations = schema.get_siamese_relations(graph.relations)
        metapath_relations = {relation for metapath in self._metapaths for relation in metapath}
        self.relations = sorted(metapath_relations | set(self._siamese_relations.values()))

    @functools.cached_property
    def negative_weights(self) -> np.ndarray:
        """The sampling weight of each keyword as a negative example, or 0 if this variant lacks it.

        It is the square root of the keyword's searches or, where those are unknown, of its clicks and bids.
        """
        get_statistic = self.graph.get_keyword_statistic
        searches = get_statistic("searches")
        event_counts = get_statistic("clicks") + get_statistic("item_clicks") + get_statistic("bid_count")
        frequencies = np.where(searches > 0, searches, event_counts)
        return np.sqrt(np.maximum(frequencies, 1)) * get_statistic("known")

    @functools.cached_property
    def is_advertised(self) -> np.ndarray:
        """For each item, whether it is the item of any ad."""
        advertised_items = self.graph.get_direct_edges("ad_item").values
        return np.bincount(advertised_items, minlength=self.graph.counts["item"]) > 0

    @functools.cached_property
    def _ads_per_category(self) -> np.ndarray:
        return np.bincount(self.graph.ad_categories)

    def get_labels(self, view: str, ads: np.ndarray) -> RaggedArray:
        """Finds the keywords that some ads are trained to predict.

        Args:
            view: "click", "bid" or "item".
            ads: Ad nodes of shape [count].

        Returns:
            For each ad, up to `MAX_LABELS_PER_SEED` keyword nodes by descending weight.
        """
        reached_nodes = RaggedArray.from_lengths(np.ones(len(ads), np.int64), ads)
        for relation in schema.METAPATHS["views"][view]["labels"]:
            edges = self.graph.get_direct_edges(relation)
            reached_nodes = reached_nodes.expand_values(edges, MAX_LABELS_PER_SEED)
        return reached_nodes

    def sample_block(self, seeds: np.ndarray, required_keywords: np.ndarray | None = None) -> Block:
        """Samples the block of a group of ads. The same arguments give the same block.

        Args:
            seeds: One or more ad nodes in ascending order.
            required_keywords: Further keyword nodes that must be candidates.

        Returns:
            The block. For a small graph, it has every node but the isolated ads that are no seeds, and every
            known keyword is a candidate.
        """
        if is_single_block(self.graph, self._settings):
            all_nodes = {node_type: np.arange(self.graph.counts[node_type]) for node_type in NODE_TYPES}
            all_nodes["ad"] = np.union1d(seeds, self._find_connected_ads())
            return Block(all_nodes, seeds, self.graph.get_keyword_statistic("known"))

        if required_keywords is None:
            required_keywords = np.zeros(0, int)
        candidates, candidate_probabilities = self._sample_candidates(seeds, required_keywords)
        nodes = self._collect_neighbourhood({"ad": seeds, "keyword": candidates})
        inclusion_probabilities = np.zeros(len(nodes["keyword"]), np.float32)
        inclusion_probabilities[np.searchsorted(nodes["keyword"], candidates)] = candidate_probabilities
        return Block(nodes, seeds, inclusion_probabilities)

    def _find_connected_ads(self) -> np.ndarray:
        degrees = [self.graph.get_edges(name).lengths for name in ("ad_link", "ad_co_click", "ad_item")]
        return np.flatnonzero(np.any(degrees, axis=0))

    def _sample_candidates(
        self, seeds: np.ndarray, required_keywords: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sorted positive, negative and required keywords, and their inclusion probabilities."""
        positives = self._select_positives(seeds)
        categories = np.unique(self.graph.ad_categories[seeds])
        negatives, sampling_rate = self._sample_negatives(seeds, categories, len(positives))
        candidates = np.unique(np.concatenate([positives, negatives, required_keywords]))

        # A keyword is a positive if any of its ads is a seed.
        seed_probability = len(seeds) / self._ads_per_category[categories].sum()
        ad_counts = self.graph.get_keyword_statistic("ads")[candidates]
        positive_probabilities = 1 - (1 - seed_probability) ** ad_counts
        negative_probabilities = np.minimum(self.negative_weights[candidates] * sampling_rate, 1)
        probabilities = 1 - (1 - positive_probabilities) * (1 - negative_probabilities)
        return candidates, np.maximum(probabilities, _MIN_INCLUSION_PROBABILITY)

    def _select_positives(self, seeds: np.ndarray) -> np.ndarray:
        labels_by_view = [
            self.get_labels(view, seeds).truncate_rows(_MAX_CANDIDATES_PER_SEED)
            for view in schema.get_view_weights(self.graph.relations)
        ]
        max_positives = int(self._settings.block_nodes * _MAX_POSITIVE_FRACTION)
        return _select_top_nodes(RaggedArray.concat_rows(labels_by_view), max_positives)

    def _sample_negatives(
        self, seeds: np.ndarray, categories: np.ndarray, positive_count: int
    ) -> tuple[np.ndarray, float]:
        """Samples keywords of the seeds' categories. Also returns the probability for each unit of weight."""
        members = self.graph.category_keywords.take_rows(categories)
        # Members below full confidence passed a threshold that was tuned on held-out pairs, so they would
        # leak those pairs into training.
        population = np.unique(members.values[members.weights >= 1])
        weights = self.negative_weights[population]

        budget = self._settings.block_nodes
        expected_count = max(budget * _CANDIDATE_FRACTION - positive_count, budget * _MIN_NEGATIVE_FRACTION)
        sampling_rate = expected_count / max(weights.sum(), 1)
        # Each block has its own generator, so the result does not depend on the order of tasks.
        generator = np.random.default_rng([self._settings.seed, seeds[0]])
        is_sampled = generator.random(len(population)) < weights * sampling_rate
        return population[is_sampled], sampling_rate

    def _collect_neighbourhood(self, roots: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the roots and the nodes that their embeddings depend on, as far as the budget allows."""
        is_selected = {node_type: np.zeros(self.graph.counts[node_type], bool) for node_type in NODE_TYPES}
        frontier: _Frontier = {}
        for node_type, nodes in roots.items():
            is_selected[node_type][nodes] = True
            frontier |= dict.fromkeys(self._list_root_metapaths(node_type), nodes)
        while frontier:
            frontier = self._expand_frontier(frontier, is_selected)
        return {node_type: np.flatnonzero(mask) for node_type, mask in is_selected.items()}

    def _list_root_metapaths(self, node_type: str) -> list[Metapath]:
        """Lists the paths to a root's Siamese neighbours, along their metapaths, and along its own."""
        siamese_relation = self._siamese_relations[node_type]
        neighbour_metapaths = self._list_metapaths_from(_get_target_type(siamese_relation))
        return [
            (siamese_relation,),
            *((siamese_relation, *metapath) for metapath in neighbour_metapaths),
            *self._list_metapaths_from(node_type),
        ]

    def _list_metapaths_from(self, node_type: str) -> list[Metapath]:
        return [path for path in self._metapaths if schema.get_endpoint_types(path[0])[0] == node_type]

    def _expand_frontier(self, frontier: _Frontier, is_selected: dict[str, np.ndarray]) -> _Frontier:
        """Walks one hop of each metapath, updates `is_selected`, and returns the next frontier."""
        selected_count = sum(int(np.count_nonzero(mask)) for mask in is_selected.values())
        remaining_budget = self._settings.block_nodes - selected_count
        if remaining_budget <= 0:
            return {}
        neighbours_by_path = {
            path: self.graph.get_edges(path[0]).take_rows(nodes, self.stored_neighbour_count)
            for path, nodes in frontier.items()
        }
        _select_neighbours(neighbours_by_path, is_selected, remaining_budget)

        next_frontier: _Frontier = {}
        for path, neighbours in neighbours_by_path.items():
            remaining_path = path[1:]
            if not remaining_path:
                continue
            is_in_block = is_selected[_get_target_type(path[0])][neighbours.values]
            earlier_nodes = next_frontier.get(remaining_path, np.zeros(0, np.int32))
            next_frontier[remaining_path] = np.union1d(earlier_nodes, neighbours.values[is_in_block])
        return next_frontier


def _get_target_type(relation: str) -> str:
    return schema.get_endpoint_types(relation)[1]


def _select_neighbours(
    neighbours_by_path: dict[Metapath, RaggedArray], is_selected: dict[str, np.ndarray], max_count: int
) -> None:
    """Marks up to `max_count` further nodes in `is_selected`, preferring top and shared neighbours."""
    # All node types compete for one budget, so their indices are offset into one range.
    offsets = {}
    next_offset = 0
    for node_type, mask in is_selected.items():
        offsets[node_type] = next_offset
        next_offset += len(mask)

    unselected_lists = []
    for path, neighbours in neighbours_by_path.items():
        node_type = _get_target_type(path[0])
        unselected = neighbours.filter_values(~is_selected[node_type][neighbours.values])
        unselected_lists.append(unselected.replace_values(unselected.values + offsets[node_type]))
    top_nodes = _select_top_nodes(RaggedArray.concat_rows(unselected_lists), max_count)

    for node_type, mask in is_selected.items():
        nodes = top_nodes - offsets[node_type]
        is_of_type = (nodes >= 0) & (nodes < len(mask))
        mask[nodes[is_of_type]] = True


def _select_top_nodes(node_lists: RaggedArray, max_count: int) -> np.ndarray:
    """Returns the nodes that come earliest in the most lists, by reciprocal rank fusion."""
    scores = np.bincount(node_lists.values, 1 / (_RANK_OFFSET + node_lists.column_indices))
    listed_nodes = np.flatnonzero(scores)
    order = np.argsort(-scores[listed_nodes], kind="stable")
    return listed_nodes[order[:max_count]]
