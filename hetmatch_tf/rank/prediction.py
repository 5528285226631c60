"""Applies the order and the click model that the rank stage chose."""

from typing import Any, NamedTuple

import numpy as np

from hetmatch_tf.rank.blend import compute_blend_log_odds
from hetmatch_tf.rank.calibration import Calibration
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.cold_keywords import rescore_cold_pairs
from hetmatch_tf.rank.columns.inputs import ColumnInputs
from hetmatch_tf.rank.features.base import Features
from hetmatch_tf.rank.predictor import RankerPredictor

_MIN_LOG_CLICK_FACTOR = -8
_MAX_LOG_CLICK_FACTOR = 4


class Predictions(NamedTuple):
    """A model's outputs for the candidates of a batch.

    Attributes:
        log_odds: [pairs] calibrated log-odds.
        conditional_clicks: [pairs] The clicks in one click period, given that the pair occurs.
    """

    log_odds: np.ndarray
    conditional_clicks: np.ndarray


def predict_candidates(
    ranker: RankerPredictor | None,
    summary: dict[str, Any],
    candidates: Candidates,
    features: Features,
    columns: ColumnInputs | None = None,
) -> Predictions:
    """Scores pairs as if they were new to their ads.

    Args:
        ranker: The fitted ranker, if there is one.
        summary: The entries `order`, `click_model`, `calibration` and `text_model` of `ranking.json`. A
            model of format 1 lacks the last two.
        candidates: The pairs.
        features: Their features.
        columns: The inputs for the entry `feature_weights` of `summary`. None ignores that entry.

    Returns:
        The predictions.
    """
    if ranker is None:
        corrections, log_click_factors = np.zeros((2, candidates.pair_count), np.float32)
    else:
        matrix = features.to_matrix(ranker.feature_names)
        corrections, log_click_factors = ranker.predict_pairs(matrix, summary["click_model"])

    if summary["order"] == "towers":
        log_odds = features["towers/log_share"]
    elif summary["order"] == "blend":
        log_odds = compute_blend_log_odds(features)
    else:
        log_odds = compute_blend_log_odds(features) + corrections

    clicks = candidates.table.mean_clicks[candidates.keywords.values]
    if summary["click_model"]:
        clicks = clicks * np.exp(log_click_factors.clip(_MIN_LOG_CLICK_FACTOR, _MAX_LOG_CLICK_FACTOR))
    log_odds = Calibration(**summary.get("calibration", {})).apply_to(log_odds)
    if "text_model" in summary:
        log_odds = rescore_cold_pairs(summary["text_model"], candidates, features, log_odds)
    if columns and summary.get("feature_weights"):
        log_odds = columns.correct_log_odds(candidates, log_odds, summary["feature_weights"])
    return Predictions(log_odds, clicks)
