"""The methods without towers. They select from the same candidate keywords as the towers do."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hetmatch_tf.compare.factorization import factorize_matrix
from hetmatch_tf.compare.metrics import MethodFactory
from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate import baselines
from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF
from hetmatch_tf.evaluate.recall import MAX_EVALUATED_ADS, RankingMethod, compute_pair_ranks
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.index import KeywordIndex
from hetmatch_tf.rank.walks import walk_metapath

_TUNING_SEED = 0


@dataclass(frozen=True)
class ClassicalMethod:
    """A method without towers, and its hyperparameter search space.

    Attributes:
        fit_function: Takes the graph, then a seed if `is_stochastic`, and the hyperparameters as keyword
            arguments. Returns a `MethodFactory`.
        search_space: The values to try for each hyperparameter. Tuning starts from the first of each.
        is_stochastic: Whether the result depends on a seed.
    """

    fit_function: Callable[..., Any]
    search_space: Mapping[str, Sequence[float]] = field(default_factory=dict)
    is_stochastic: bool = False

    def fit_graph(self, graph: Graph, seed: int, hyperparameters: Mapping[str, float]) -> MethodFactory:
        """Fits the method.

        Args:
            graph: The training variant of the graph.
            seed: The random seed. A deterministic method ignores it.
            hyperparameters: One value for each key of `search_space`.

        Returns:
            A function that creates the ranking method for a list length.
        """
        if self.is_stochastic:
            return self.fit_function(graph, seed, **hyperparameters)
        return self.fit_function(graph, **hyperparameters)

    def tune_hyperparameters(self, graph: Graph) -> dict[str, float]:
        """Maximizes recall with one pass of coordinate search.

        It uses the held-out pairs that also select the towers' checkpoint, and never the reported ones.

        Args:
            graph: The training variant of the graph.

        Returns:
            The best value for each key of `search_space`. A tie selects the earlier value.
        """
        pairs = graph.get_target_pairs(validation=False, max_ads=MAX_EVALUATED_ADS)

        @functools.cache
        def count_hits(**hyperparameters: float) -> int:
            create_method = self.fit_graph(graph, _TUNING_SEED, hyperparameters)
            ranks = compute_pair_ranks(create_method(BLESSING_CUTOFF), pairs, graph)
            return int((ranks <= BLESSING_CUTOFF).sum())

        best = {name: values[0] for name, values in self.search_space.items()}
        for name, values in self.search_space.items():
            candidates = [best | {name: value} for value in values]
            best = max(candidates, key=lambda candidate: count_hits(**candidate))
        return best


def fit_random_walk(graph: Graph, damping: float) -> MethodFactory:
    """Scores a keyword by the probability that the walk ad -> keyword -> ad -> keyword ends at it.

    Args:
        graph: The training variant of the graph.
        damping: The probability is divided by the keyword's number of ads, raised to this power.

    Returns:
        A function that creates the ranking method for a list length. Short lists are padded by popularity.
    """
    ad_links = graph.get_edges("ad_link")
    keyword_count = graph.counts["keyword"]
    # True marks the hop that ends at ads, where the walk must not return to its start.
    hops = [(ad_links, False), (graph.get_edges("keyword_link"), True), (ad_links, False)]
    discounts = np.maximum(graph.get_keyword_statistic("ads"), 1) ** -damping

    def encode_pairs(categories: np.ndarray, keyword_nodes: np.ndarray) -> np.ndarray:
        return categories.astype(np.int64) * keyword_count + keyword_nodes

    candidates = graph.shared_category_keywords
    candidate_keys = np.sort(encode_pairs(candidates.row_indices, candidates.values))

    def rank_keywords(ad_nodes: np.ndarray, _top_k: int) -> RaggedArray:
        reached = walk_metapath(ad_nodes, hops, max(keyword_count, len(ad_links))).rows
        keys = encode_pairs(graph.ad_categories[ad_nodes][reached.row_indices], reached.values)
        # A binary search, because `np.isin` would sort all the candidates again for each batch.
        is_candidate = np.searchsorted(candidate_keys, keys, "right") > np.searchsorted(candidate_keys, keys)
        eligible = reached.filter_values(is_candidate)
        return eligible.replace_weights(eligible.weights * discounts[eligible.values]).sort_by_weight()

    return _add_popularity_fallback(graph, rank_keywords)


def fit_matrix_factorization(
    graph: Graph, seed: int, factors: int, confidence: float, penalty: float
) -> MethodFactory:
    """Scores a keyword by the dot product of its factors and the ad's factors.

    Args:
        graph: The training variant of the graph.
        seed: The seed of the initial factors.
        factors: The rank of the factorization.
        confidence: The mean confidence that an edge has in addition to the 1 of every cell.
        penalty: The L2 regularization coefficient.

    Returns:
        A function that creates the ranking method for a list length. Short lists are padded by popularity.
    """
    ad_links = graph.get_edges("ad_link")
    log_weights = np.log1p(ad_links.weights)
    edges = ad_links.replace_weights(1 + confidence * log_weights / log_weights.mean())
    ad_factors, keyword_factors = factorize_matrix(edges, graph.counts["keyword"], seed, factors, penalty)
    index = KeywordIndex(graph.shared_category_keywords, keyword_factors)

    def rank_keywords(ad_nodes: np.ndarray, top_k: int) -> RaggedArray:
        categories = graph.ad_categories[ad_nodes]
        matches = index.search_keywords(ad_factors[ad_nodes], categories, top_k, ad_links.take_rows(ad_nodes))
        # A cold ad has zero factors, so its scores carry no information.
        return matches.filter_values(matches.weights > 0)

    return _add_popularity_fallback(graph, rank_keywords)


def _add_popularity_fallback(
    graph: Graph, rank_keywords: Callable[[np.ndarray, int], RaggedArray]
) -> MethodFactory:
    """Removes seen and blocked keywords from `rank_keywords(ad_nodes, top_k)`, and appends popular ones."""

    def create_method(top_k: int) -> RankingMethod:
        rank_by_popularity = baselines.create_popularity_method(graph, top_k)

        def rank_with_fallback(ad_nodes: np.ndarray) -> RaggedArray:
            unseen = baselines.filter_unseen_keywords(graph, ad_nodes, rank_keywords(ad_nodes, top_k), top_k)
            padded = RaggedArray.concat_columns(unseen, rank_by_popularity(ad_nodes))
            return ragged_ops.deduplicate_values(padded, graph.counts["keyword"]).truncate_rows(top_k)

        return rank_with_fallback

    return create_method


# Stored results and `comparison.csv` contain the names of the methods and of their hyperparameters.
CLASSICAL_METHODS = {
    "popularity": ClassicalMethod(lambda graph: functools.partial(baselines.create_popularity_method, graph)),
    "term_match": ClassicalMethod(lambda graph: functools.partial(baselines.create_term_match_method, graph)),
    "random_walk": ClassicalMethod(fit_random_walk, {"damping": (0, 0.15, 0.3, 0.5, 0.75)}),
    "matrix_factorisation": ClassicalMethod(
        fit_matrix_factorization,
        {"confidence": (10, 3, 30, 100), "penalty": (10, 1, 30, 100), "factors": (64, 16, 32, 128, 256)},
        is_stochastic=True,
    ),
}
