"""The filter of HetMatch section 4.6: drops keywords that are unrelated to the ad, or very unlikely."""

from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.features.base import Features
from hetmatch_tf.rank.similarity import compute_row_max_and_mean

# Of the held-out pairs that the unfiltered lists contain, the fraction that each threshold may drop.
MAX_LOST_FRACTION = 0.003
MAX_LOST_TAIL_FRACTION = 0.02
MIN_CALIBRATION_PAIRS = 300
# From this many hits, one outlier does not decide the quantile at `MAX_LOST_TAIL_FRACTION`.
_MIN_PAIRS_FOR_TAIL_QUANTILE = 50
# A list ends at a score that is at most this.
MAX_SCORE_THRESHOLD = 0.01


class RelevanceMeasure(NamedTuple):
    """How the filter compares a keyword with an ad.

    Attributes:
        feature_names: Three cosines, of which the largest counts: of the keyword with the title, of the
            keyword with the ad's own keywords, and of the title with the titles of the keyword's ads.
        default_threshold: The threshold of logs with too few held-out pairs to choose one.
        max_threshold: The highest threshold that may be chosen.
        default_min_score: The score at which a list ends if there are too few held-out pairs to choose one.
    """

    feature_names: tuple[str, ...]
    default_threshold: float
    max_threshold: float
    default_min_score: float

    def compute_relevance(self, features: Features) -> np.ndarray:
        """Computes the value that the filter compares with its threshold.

        Args:
            features: The features of a batch.

        Returns:
            [pairs] cosines.
        """
        return np.maximum.reduce([features[name] for name in self.feature_names])

    def choose_threshold(self, hit_relevance: np.ndarray) -> float:
        """Chooses the highest threshold that drops at most `MAX_LOST_FRACTION` of the hits.

        Args:
            hit_relevance: [hits] The relevance of the held-out pairs that the unfiltered lists contain.

        Returns:
            The threshold. With fewer than `MIN_CALIBRATION_PAIRS` hits it is `default_threshold`, unless that
            drops over `MAX_LOST_TAIL_FRACTION` of them.
        """
        if len(hit_relevance) < _MIN_PAIRS_FOR_TAIL_QUANTILE:
            return self.default_threshold
        if len(hit_relevance) < MIN_CALIBRATION_PAIRS:
            return min(_find_quantile(hit_relevance, MAX_LOST_TAIL_FRACTION), self.default_threshold)
        return min(_find_quantile(hit_relevance, MAX_LOST_FRACTION), self.max_threshold)


# Shared terms say nothing about a synonym, so they are used only without a text encoder.
TERM_RELEVANCE = RelevanceMeasure(
    ("terms/title_terms_cosine", "terms/own_terms_cosine", "terms/holders_best"), 0.0, 0.1, 0.0
)
MEANING_RELEVANCE = RelevanceMeasure(
    ("meaning/title", "meaning/own_best", "meaning/centroid"), 0.1, 0.3, 0.003
)


def get_relevance_measure(has_encoder: bool) -> RelevanceMeasure:
    """Selects the filter of a model.

    Args:
        has_encoder: Whether the model has a text encoder.

    Returns:
        The measure.
    """
    return MEANING_RELEVANCE if has_encoder else TERM_RELEVANCE


def choose_score_threshold(top_hit_scores: np.ndarray, hit_scores: np.ndarray, default: float = 0.0) -> float:
    """Chooses the score at which a list ends.

    Args:
        top_hit_scores: The probabilities of the held-out pairs near the top of their lists.
        hit_scores: The probabilities of all held-out pairs that the lists contain.
        default: The result if there are too few hits. 0 drops nothing.

    Returns:
        The highest score that drops at most `MAX_LOST_FRACTION` of the former and `MAX_LOST_TAIL_FRACTION` of
        the latter, but at most `MAX_SCORE_THRESHOLD`.
    """
    if len(hit_scores) < _MIN_PAIRS_FOR_TAIL_QUANTILE or len(top_hit_scores) == 0:
        return default
    top_threshold = _find_quantile(top_hit_scores, MAX_LOST_FRACTION)
    return min(top_threshold, _find_quantile(hit_scores, MAX_LOST_TAIL_FRACTION), MAX_SCORE_THRESHOLD)


def compute_ad_thresholds(keywords: RaggedArray, relevance: np.ndarray, threshold: float) -> np.ndarray:
    """Turns the filter off for an ad whose text relates to no candidate, since it cannot tell any apart.

    Args:
        keywords: One row of candidates for each ad.
        relevance: [pairs] Their relevance.
        threshold: The model's threshold.

    Returns:
        [ads] float32: `threshold`, or minus infinity for an ad without a candidate that reaches it.
    """
    max_relevance, _ = compute_row_max_and_mean(keywords, relevance)
    return np.where(max_relevance < threshold, np.float32(-np.inf), np.float32(threshold))


def _find_quantile(values: np.ndarray, fraction: float) -> float:
    return float(np.sort(values)[int(fraction * len(values))])
