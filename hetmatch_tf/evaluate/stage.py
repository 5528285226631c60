"""The evaluate stage: measures a model on validation pairs that it was not trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate import baselines
from hetmatch_tf.evaluate.objective import evaluate_objective
from hetmatch_tf.evaluate.recall import (
    MISSED_RANK,
    OMITTED_COUNT_COLUMN,
    RECALL_CUTOFFS,
    RankingMethod,
    compute_hit_rate,
    compute_pair_ranks,
    compute_recalls,
    count_omitted_pairs,
    get_slice_masks,
    get_validation_pairs,
)
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.recommender import Recommender

BASELINES = ("popularity", "term_match")
# The 3 of the paper's Recall@3K: its click, bid and item views each return K keywords.
PAPER_VIEW_COUNT = 3


def evaluate_model(recommender: Recommender) -> tuple[dict[str, Any], pl.DataFrame]:
    """Measures the suggestions, the towers alone, and the baselines.

    Args:
        recommender: A model on the training variant.

    Returns:
        The `validation` section of `metrics.json`, and a table with one row for each validation pair. The
        table has `ad`, `keyword`, and the pair's rank under each method: `suggestions`, `towers`,
        `popularity` and, if ads have titles, `term_match`. It also has `OMITTED_COUNT_COLUMN`, and
        `conversions` or `sales` if that is the model's objective.
    """
    graph = recommender.graph
    pairs = get_validation_pairs(graph)
    count = max(RECALL_CUTOFFS)
    methods = {
        "suggestions": create_suggestion_method(recommender, count),
        "towers": create_tower_method(recommender.matcher, count),
        "popularity": baselines.create_popularity_method(graph, count),
        "term_match": baselines.create_term_match_method(graph, count),
    }
    ranks = {name: compute_pair_ranks(method, pairs, graph) for name, method in methods.items() if method}
    view_recalls = compute_view_recalls(recommender.matcher, pairs)
    omitted_count = count_omitted_pairs(graph)
    objective_metrics, outcomes = evaluate_objective(recommender, pairs, ranks)
    metrics = {
        "held_out": graph.metadata["holdout"],
        "target": "clicks" if "ad_click" in graph.relations else "bids",
        "pairs": {name: int(mask.sum()) for name, mask in get_slice_masks(pairs).items()},
        "pairs_with_unknown_keyword": omitted_count,
        "composed": recommender.ranking.summary.get("composed") if recommender.ranking else None,
        "category_coverage": _compute_coverage(graph.category_keywords, pairs, graph),
        "ceiling": _compute_coverage(graph.shared_category_keywords, pairs, graph),
        "recall": {name: compute_recalls(ranks[name], pairs) if name in ranks else None for name in methods},
        "recall_of_all_pairs": {
            name: _compute_recalls_of_all_pairs(ranks[name], omitted_count) if name in ranks else None
            for name in methods
        },
        "recall_by_view": view_recalls["by_view"],
        "recall_at_3k": view_recalls["at_3k"],
        **objective_metrics,
    }
    pair_ranks = pairs.select("ad", "keyword").with_columns(**ranks, **outcomes)
    return metrics, pair_ranks.with_columns(pl.lit(omitted_count).alias(OMITTED_COUNT_COLUMN))


def create_suggestion_method(recommender: Recommender, count: int, rank: bool = True) -> RankingMethod:
    """Creates the method that returns the logged keywords that a user gets with `exclude="seen"`.

    Every validation pair has a logged keyword. A composed keyword could only displace one, so a model that
    composes would compare badly with the baselines, and with a version that composes fewer.

    Args:
        recommender: The model.
        count: The maximum number of keywords for each ad.
        rank: False skips the ranker.

    Returns:
        The ranking method.
    """

    def suggest_keywords(nodes: np.ndarray) -> RaggedArray:
        ads = recommender.matcher.build_known_ad_batch(nodes)
        excluded = recommender.graph.policy.get_excluded_keywords(ads.scope, "seen")
        return recommender.recommend_keywords(ads, count, excluded, rank, composes_keywords=False).keywords

    return suggest_keywords


def create_tower_method(matcher: Matcher, count: int, view: str | None = None) -> RankingMethod:
    """Creates the method that orders keywords by the towers' scores.

    Args:
        matcher: The towers and their index.
        count: The maximum number of keywords for each ad.
        view: One of `matcher.views`, or None for all views merged.

    Returns:
        The ranking method.
    """

    def match_keywords(nodes: np.ndarray) -> RaggedArray:
        ads = matcher.build_known_ad_batch(nodes)
        excluded = matcher.policy.get_excluded_keywords(ads.scope, "seen")
        return matcher.match_keywords(ads, count, excluded, view)

    return match_keywords


def compute_view_recalls(
    matcher: Matcher, pairs: pl.DataFrame, cutoffs: Sequence[int] = RECALL_CUTOFFS
) -> dict[str, Any]:
    """Computes the paper's Recall@K for each view, and its Recall@3K for the union of the views' lists.

    Args:
        matcher: The towers and their index, on the training variant.
        pairs: The result of `get_validation_pairs`.
        cutoffs: The values of K.

    Returns:
        Under "by_view", the result of `compute_recalls` for each view. Under "at_3k", that of the union.
    """
    ranks_by_view = compute_view_ranks(matcher, pairs, max(cutoffs))
    union_ranks = compute_union_ranks(list(ranks_by_view.values()))
    return {
        "by_view": {view: compute_recalls(ranks, pairs, cutoffs) for view, ranks in ranks_by_view.items()},
        "at_3k": compute_recalls(union_ranks, pairs, cutoffs),
    }


def compute_view_ranks(
    matcher: Matcher, pairs: pl.DataFrame, max_cutoff: int = max(RECALL_CUTOFFS)
) -> dict[str, np.ndarray]:
    """Finds each pair in each view's list.

    Args:
        matcher: The towers and their index, on the training variant.
        pairs: The result of `get_validation_pairs`.
        max_cutoff: The largest K for which Recall@3K is needed.

    Returns:
        The result of `compute_pair_ranks`, by view.
    """
    count = PAPER_VIEW_COUNT * max_cutoff // len(matcher.views)
    return {
        view: compute_pair_ranks(create_tower_method(matcher, count, view), pairs, matcher.graph)
        for view in matcher.views
    }


def compute_union_ranks(ranks_by_list: Sequence[np.ndarray]) -> np.ndarray:
    """Computes the smallest K at which the paper's Recall@3K finds each pair.

    With fewer than three lists, each contributes more than K keywords, so that the budget is still 3K.

    Args:
        ranks_by_list: [pairs] ranks in each list.

    Returns:
        [pairs] values of K, which may be fractional.
    """
    best_ranks = np.minimum.reduce(list(ranks_by_list))
    return best_ranks * len(ranks_by_list) / PAPER_VIEW_COUNT


def _compute_recalls_of_all_pairs(pair_ranks: np.ndarray, omitted_count: int) -> dict[str, float | None]:
    """Returns Recall@K by K, with each omitted pair as a miss."""
    all_ranks = np.concatenate([pair_ranks, np.full(omitted_count, MISSED_RANK)])
    return {str(cutoff): compute_hit_rate(all_ranks <= cutoff) for cutoff in RECALL_CUTOFFS}


def _compute_coverage(
    category_keywords: RaggedArray, pairs: pl.DataFrame, graph: Graph
) -> dict[str, float | None]:
    """Returns, for each slice, the fraction of pairs whose keyword is in the row of the ad's category."""

    def encode_pairs(categories: np.ndarray, keywords: np.ndarray) -> np.ndarray:
        return categories.astype(np.int64) * graph.counts["keyword"] + keywords

    pair_codes = encode_pairs(graph.ad_categories[pairs["ad"].to_numpy()], pairs["keyword"].to_numpy())
    member_codes = encode_pairs(category_keywords.row_indices, category_keywords.values)
    is_covered = np.isin(pair_codes, member_codes)
    return {name: compute_hit_rate(is_covered[mask]) for name, mask in get_slice_masks(pairs).items()}
