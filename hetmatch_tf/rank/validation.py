"""Measures the ranker and its fallbacks on the validation pairs, and chooses among them.

An "order" is a way to score candidates: the ranker's kind ("mlp" or "ffm"), "blend" or "towers".
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hetmatch_tf.rank.blend import compute_blend_log_odds
from hetmatch_tf.rank.clicks import compute_poisson_deviance
from hetmatch_tf.rank.labels import LabeledCandidateBatch
from hetmatch_tf.rank.predictor import RankerPredictor
from hetmatch_tf.rank.relevance import RelevanceMeasure

MIN_VALIDATION_PAIRS = 30
RECALL_CUTOFF = 20
FILTER_CUTOFF = 100


@dataclass(frozen=True)
class ValidationMetrics:
    """The results on the validation ads. The dictionaries are empty if there are none.

    Attributes:
        hit_counts: For each order, the targets in its top `RECALL_CUTOFF`.
        hit_relevance: For each order, the relevance of the targets in its top `FILTER_CUTOFF`.
        hit_log_odds: For each order and each of the two cutoffs, the scores of the targets within it.
        log_odds: For each order, the scores of all candidates.
        is_target: The labels of all candidates.
        click_deviance: The Poisson deviance of "keyword_mean" and of "model"; None if it was not measured.
    """

    hit_counts: dict[str, int]
    hit_relevance: dict[str, np.ndarray]
    hit_log_odds: dict[tuple[str, int], np.ndarray]
    log_odds: dict[str, np.ndarray]
    is_target: np.ndarray
    click_deviance: dict[str, float] | None


def compute_validation_metrics(
    batches: Iterable[LabeledCandidateBatch],
    ranker: RankerPredictor | None,
    measure: RelevanceMeasure,
    has_click_counts: bool,
) -> ValidationMetrics:
    """Measures every order, and the click head.

    Args:
        batches: The candidates of the validation ads.
        ranker: The fitted ranker, if there is one.
        measure: The filter.
        has_click_counts: Whether the logs support expected clicks.

    Returns:
        The metrics.
    """
    hit_counts: dict[str, int] = defaultdict(int)
    hit_relevance = defaultdict(list)
    hit_log_odds = defaultdict(list)
    log_odds = defaultdict(list)
    label_parts = [np.zeros(0, bool)]
    click_parts = []
    for batch in batches:
        blend_log_odds = compute_blend_log_odds(batch.features)
        scores_by_order = {}
        if ranker is not None:
            matrix = batch.features.to_matrix(ranker.feature_names)
            corrections, log_click_factors = ranker.predict_pairs(matrix)
            scores_by_order[ranker.kind] = blend_log_odds + corrections
            predicted_clicks = batch.baseline_clicks * np.exp(log_click_factors)
            click_columns = np.stack([batch.clicks, batch.baseline_clicks, predicted_clicks])
            click_parts.append(click_columns[:, batch.has_click_label])
        scores_by_order["blend"] = blend_log_odds
        scores_by_order["towers"] = batch.features["towers/log_share"]

        relevance = measure.compute_relevance(batch.features)
        label_parts.append(batch.is_target)
        for order, scores in scores_by_order.items():
            top_hits = batch.find_hits(scores, RECALL_CUTOFF)
            hits = batch.find_hits(scores, FILTER_CUTOFF)
            hit_counts[order] += len(top_hits)
            hit_relevance[order].append(relevance[hits])
            hit_log_odds[order, RECALL_CUTOFF].append(scores[top_hits])
            hit_log_odds[order, FILTER_CUTOFF].append(scores[hits])
            log_odds[order].append(scores)
    return ValidationMetrics(
        hit_counts=dict(hit_counts),
        hit_relevance=_concat_parts(hit_relevance),
        hit_log_odds=_concat_parts(hit_log_odds),
        log_odds=_concat_parts(log_odds),
        is_target=np.concatenate(label_parts),
        click_deviance=_compute_click_deviance(click_parts) if has_click_counts else None,
    )


def _concat_parts(parts_by_key: dict[Any, list[np.ndarray]]) -> dict[Any, np.ndarray]:
    return {key: np.concatenate(parts) for key, parts in parts_by_key.items()}


def _compute_click_deviance(click_parts: list[np.ndarray]) -> dict[str, float] | None:
    """Each part is [3, held-out pairs]: the observed, baseline and predicted clicks."""
    if sum(part.shape[1] for part in click_parts) < MIN_VALIDATION_PAIRS:
        return None
    observed, baseline, predicted = np.concatenate(click_parts, axis=1)
    return {
        "keyword_mean": compute_poisson_deviance(observed, baseline),
        "model": compute_poisson_deviance(observed, predicted),
    }


def choose_order(default_order: str, hit_counts: dict[str, int], pair_count: int) -> str:
    """Keeps the default order unless another beats it by more than sampling noise.

    Args:
        default_order: The ranker's kind, or "blend" if there is no ranker.
        hit_counts: The hits of each order.
        pair_count: The number of validation pairs.

    Returns:
        The order to use.
    """
    if pair_count < MIN_VALIDATION_PAIRS:
        return default_order
    best_order = max(hit_counts, key=lambda order: hit_counts[order])
    margin = hit_counts[best_order] - hit_counts[default_order]
    noise = np.sqrt(hit_counts[best_order]) / 2
    return best_order if margin > noise else default_order
