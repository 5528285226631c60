"""Scores an ad's own queries in logs without a forecast: the probability that the query is clicked again.

Such logs have no later period to learn from. Instead, a random fraction of each pair's clicks is held out
(binomial thinning), and a logistic regression predicts from the remaining clicks whether the pair has any.
"""

import numpy as np

from hetmatch_tf.rank.features.base import Features
from hetmatch_tf.rank.regression import compute_weighted_sum, fit_logistic_regression

# It equals the default fraction of held-out pairs, which puts own and new keywords on one scale.
HELD_OUT_CLICK_FRACTION = 0.15
RECURRENCE_FEATURE_NAMES = ("terms/title_terms_cosine", "meaning/title")

# For each input, the prior mean and the bounds of its weight. Clicks and relevance never lower a score.
_WEIGHTS = {
    "intercept": (-3.3, (None, None)),
    "log_clicks": (1.7, (0.5, None)),
    "has_several_clicks": (0.3, (0, None)),
    **dict.fromkeys(RECURRENCE_FEATURE_NAMES, (0.7, (0, None))),
}
_PRIOR_PRECISION = 2.0


def fit_recurrence(
    clicks: np.ndarray, feature_matrix: np.ndarray, random: np.random.Generator
) -> dict[str, float]:
    """Fits the regression.

    Args:
        clicks: [pairs] The clicks of own pairs. There may be no pair, which gives the priors.
        feature_matrix: [len(RECURRENCE_FEATURE_NAMES), pairs].
        random: Selects the held-out clicks.

    Returns:
        The weight of each input.
    """
    counts = np.round(clicks).astype(np.int64)
    held_out_counts = random.binomial(counts, HELD_OUT_CLICK_FRACTION)
    is_example = counts > held_out_counts
    inputs = _compute_inputs((counts - held_out_counts)[is_example], feature_matrix[:, is_example])
    prior, bounds = zip(*_WEIGHTS.values(), strict=True)
    weights = fit_logistic_regression(
        np.stack([inputs[name] for name in _WEIGHTS]),
        held_out_counts[is_example] > 0,
        np.array(prior),
        _PRIOR_PRECISION,
        bounds,
    )
    return dict(zip(_WEIGHTS, weights.tolist(), strict=True))


def rescore_clicked_pairs(
    weights: dict[str, float], clicks: np.ndarray, features: Features, log_odds: np.ndarray
) -> np.ndarray:
    """Applies the regression to the pairs that have clicks.

    Args:
        weights: The result of `fit_recurrence`.
        clicks: [pairs] The logged clicks of each pair.
        features: The features of the pairs.
        log_odds: [pairs] The scores of the pairs as new keywords.

    Returns:
        [pairs] float32 log-odds. A pair without clicks keeps its value, and a click never lowers one.
    """
    inputs = _compute_inputs(clicks, features.to_matrix(RECURRENCE_FEATURE_NAMES))
    clicked_log_odds = np.maximum(compute_weighted_sum(weights, inputs), log_odds)
    return np.where(clicks > 0, clicked_log_odds, log_odds).astype(np.float32)


def _compute_inputs(clicks: np.ndarray, feature_matrix: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "intercept": np.ones(len(clicks), np.float32),
        "log_clicks": np.log(np.maximum(clicks, 1)),
        "has_several_clicks": clicks > 1,
        **dict(zip(RECURRENCE_FEATURE_NAMES, feature_matrix, strict=True)),
    }
