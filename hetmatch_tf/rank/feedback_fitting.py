"""Fits the ranker on as much of the feedback as it can take without losing recall of clicked keywords.

Advertisers may prefer other keywords than those that get clicks. A ranker that followed them all the way
would be held back by blessing every night, and no rejection would take effect.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from hetmatch_tf.rank.rankers import Ranker
from hetmatch_tf.rank.validation import ValidationMetrics

# The fractions of the ads with feedback, in the order in which they are tried.
_AD_FRACTIONS = (1, 1 / 3, 1 / 10)
# A loss of this fraction of the hits is tolerated, even if it is significant. It is half of blessing's.
_TOLERATED_LOSS = 0.01


class FittedRanker(NamedTuple):
    """A ranker with its results on the validation ads.

    Attributes:
        ranker: None if there were too few pairs to fit one.
        metrics: The results.
        decision_count: The number of accepted and rejected pairs that it was given.
    """

    ranker: Ranker | None
    metrics: ValidationMetrics
    decision_count: int

    @property
    def hit_count(self) -> int:
        """The validation targets that the ranker finds; 0 without a ranker."""
        return self.metrics.hit_counts.get(self.ranker.kind, 0) if self.ranker else 0


def fit_with_feedback(
    fit_ranker: Callable[[pl.DataFrame], FittedRanker], feedback: pl.DataFrame, max_ads: int
) -> tuple[FittedRanker, list[str]]:
    """Tries less and less feedback, until the ranker is not clearly worse than one without any.

    Args:
        fit_ranker: Fits and validates a ranker with some rows of `feedback`.
        feedback: The result of `read_feedback_labels`, ordered by the ads' hash ranks, so that its first ads
            are a uniform sample. If it is empty, one ranker is fitted.
        max_ads: The maximum number of ads whose feedback is used.

    Returns:
        The ranker, and a note for the user if it was given only a part of the feedback.
    """
    baseline = fit_ranker(feedback.clear())
    if feedback.is_empty():
        return baseline, []
    noise = math.sqrt(baseline.hit_count) / 2
    min_hit_count = baseline.hit_count - max(noise, _TOLERATED_LOSS * baseline.hit_count)
    ad_count = min(feedback["ad"].n_unique(), max_ads)
    for fraction in _AD_FRACTIONS:
        fitted = fit_ranker(feedback.filter(pl.col("ad").rle_id() < math.ceil(fraction * ad_count)))
        if fitted.hit_count >= min_hit_count:
            return fitted, [] if fraction == 1 else [_format_note(fraction)]
    return baseline, [_format_note(0)]


def _format_note(fraction: float) -> str:
    return (
        f"The ranker learned from {fraction:.0%} of the feedback, because more lowered its recall of clicked "
        "keywords. Every rejection still applies."
    )
