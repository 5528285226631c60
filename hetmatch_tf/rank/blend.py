"""A fixed linear score that needs no training.

The rankers learn a correction to it, so that a ranker fitted on little data does little harm.
"""

import numpy as np

from hetmatch_tf.rank.features.base import Features

BLEND_INTERCEPT = -3.5
# A model of format 1 is scored with these too, so only the weights of features that it lacks may change.
BLEND_WEIGHTS = {
    "towers/log_share": 0.5,
    "terms/title_terms_relative": 0.8,
    "terms/title_terms_coverage": 0.5,
    "terms/own_terms_relative": 0.8,
    "paths/rivals_relative": 1.0,
    "paths/similar_titles_relative": 0.8,
    "paths/co_clicks_relative": 0.5,
    "paths/own_item_relative": 1.0,
    "paths/similar_meanings_relative": 0.5,
    "meaning/title_gap": 1.5,
    "meaning/centroid_gap": 1.5,
    "meaning/likely": 1.5,
    "statistics/ads": 0.15,
}

# With this many clicks, an ad's own query has a probability of at least 0.5.
_CLICKS_FOR_EVEN_ODDS = 2.0
_CLICKS_PER_CONVERSION = 10.0
_MIN_ODDS = 1e-9


def compute_blend_log_odds(features: Features) -> np.ndarray:
    """Computes the weighted sum of the features in `BLEND_WEIGHTS`.

    Args:
        features: The features of a batch.

    Returns:
        [pairs] float32: approximate log-odds that each pair is relevant.

    Raises:
        UndeclaredFeatureError: A weight is for a feature that is not declared.
    """
    log_odds = np.full(features.pair_count, BLEND_INTERCEPT, np.float32)
    for name, weight in BLEND_WEIGHTS.items():
        log_odds += np.float32(weight) * features[name]
    return log_odds


def add_observed_odds(log_odds: np.ndarray, clicks: np.ndarray, conversions: np.ndarray) -> np.ndarray:
    """Scores a query that already brings the ad clicks mainly by those, and less by the model.

    Only models of format 1 use this heuristic. See `recurrence.py` for later ones.

    Args:
        log_odds: [pairs] The model's log-odds.
        clicks: [pairs] The logged clicks of each pair.
        conversions: [pairs] The logged conversions of each pair.

    Returns:
        [pairs] float32 log-odds. A pair without clicks keeps its value. For the others, the model adds at
        most 1 to the odds.
    """
    observed_odds = (clicks + _CLICKS_PER_CONVERSION * conversions) / _CLICKS_FOR_EVEN_ODDS
    model_odds = np.exp(np.minimum(log_odds, 0))
    combined_log_odds = np.log(np.maximum(observed_odds, _MIN_ODDS) + model_odds)
    return np.where(clicks > 0, combined_log_odds, log_odds).astype(np.float32)
