"""The last step of ranking on logs with click times: a forecast of each pair's clicks in the next period.

It is a hurdle model. A logistic regression gives the probability of any click, and a Poisson regression the
number of further clicks. Both read the same inputs, each of which is zero either for an ad's own pairs or for
its new pairs. The inputs of an own pair come only from its text and from the click history, because the
ranker's features on the training variant have seen that pair's later clicks.
"""

from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.click_history import Activity, ClickHistory
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.clicks import PERIOD_DAYS
from hetmatch_tf.rank.features.base import Features
from hetmatch_tf.rank.prediction import Predictions
from hetmatch_tf.rank.regression import compute_weighted_sum

# For each input, the prior means of its weights in the logistic and in the Poisson regression.
PRIOR_WEIGHTS = {
    "new/intercept": (0.0, -1.0),
    "new/log_odds": (1.0, 0.0),
    "new/conditional_clicks": (0.0, 1.0),
    "new/keyword_trend": (1.0, 1.0),
    "new/staleness": (-1.5, 0.0),
    "new/ad_recent_clicks": (0.0, 0.0),
    "new/ad_has_no_clicks": (0.0, 0.0),
    "own/intercept": (0.0, 0.0),
    "own/recent_clicks": (1.0, 1.0),
    "own/clicks": (0.0, 0.0),
    "own/has_one_click": (0.0, 0.0),
    "own/has_no_clicks": (0.0, 0.0),
    "own/undated_clicks": (1.0, 0.0),
    "own/keyword_recent_clicks": (0.0, 0.0),
    "own/keyword_trend": (0.0, 0.0),
    "own/staleness": (-1.5, 0.0),
    "own/ad_recent_clicks": (0.0, 0.0),
    "own/title_terms": (0.0, 0.0),
    "own/title_meaning": (0.0, 0.0),
}
INPUT_NAMES = tuple(PRIOR_WEIGHTS)

# An inactive period counts only if steady traffic has it with a probability below exp(-this).
_MIN_INACTIVITY_EVIDENCE = 3.0
# A keyword whose staleness exceeds this is in no list. Steady traffic gets there once in 10^9 keywords.
MAX_STALENESS = 3.0
# Added to a number of clicks before its logarithm is taken.
_CLICK_SMOOTHING = 0.05
# Keeps `exp` finite in float32.
MAX_LOG_CLICKS = 30.0


class ForecastWeights(NamedTuple):
    """The weights of the two regressions, by input name."""

    occurrence: dict[str, float]
    further_clicks: dict[str, float]

    def predict_pairs(self, inputs: dict[str, np.ndarray], horizon_days: float) -> Predictions:
        """Applies both regressions.

        Args:
            inputs: The result of `compute_forecast_inputs`.
            horizon_days: The length of the period that the weights were fitted on.

        Returns:
            The log-odds of a click within `horizon_days`, and the conditional clicks per `PERIOD_DAYS`.
        """
        log_odds, log_further_clicks = (compute_weighted_sum(weights, inputs) for weights in self)
        clicks = 1 + np.exp(np.minimum(log_further_clicks, MAX_LOG_CLICKS))
        return Predictions(log_odds, clicks * np.float32(PERIOD_DAYS / horizon_days))

    def convert_log_odds(self, log_odds: np.ndarray, ads: Activity) -> np.ndarray:
        """Applies the logistic regression to new pairs whose keywords have no click history.

        Args:
            log_odds: [pairs] log-odds that are calibrated on held-out pairs.
            ads: The history of each pair's ad.

        Returns:
            [pairs] log-odds of a click.
        """
        inputs = {"log_odds": log_odds, **_compute_ad_inputs(ads)}
        terms = [np.float32(self.occurrence[f"new/{name}"]) * values for name, values in inputs.items()]
        return np.sum(terms, axis=0)


def compute_forecast_inputs(
    graph: Graph, history: ClickHistory, candidates: Candidates, features: Features, predictions: Predictions
) -> dict[str, np.ndarray]:
    """Computes the inputs of the forecast.

    Args:
        graph: The graph variant.
        history: Its click history.
        candidates: The pairs.
        features: Their features.
        predictions: The result of `predict_candidates`.

    Returns:
        [pairs] float32 values for each of `INPUT_NAMES`.
    """
    ad_nodes = candidates.profiles.ads.nodes
    ad = history.get_activity("ad", candidates.repeat_per_pair(ad_nodes))
    keyword = history.get_activity("keyword", candidates.nodes.values)
    keyword_inactivity = keyword.clicks * keyword.inactivity
    # The keyword's own level is no input, so that a keyword without clicks ranks by its relevance.
    new_inputs = {
        **_compute_ad_inputs(ad),
        "log_odds": predictions.log_odds,
        "conditional_clicks": _compute_log_clicks(
            discount_unclicked_pairs(predictions.conditional_clicks, ad, keyword)
        ),
        "keyword_trend": keyword.trend,
        "staleness": compute_staleness(keyword_inactivity),
    }

    def look_up_pairs(relation: RaggedArray) -> np.ndarray:
        return look_up_pair_weights(candidates, relation, graph.counts["keyword"])

    clicks = look_up_pairs(history.clicks)
    own_inputs = {
        "intercept": np.float32(1),
        "recent_clicks": _compute_log_clicks(look_up_pairs(history.recent_clicks)),
        "clicks": np.log1p(clicks),
        "has_one_click": clicks == 1,
        "has_no_clicks": clicks == 0,
        "undated_clicks": np.log1p(look_up_pairs(graph.get_direct_edges("ad_undated_click"))),
        "keyword_recent_clicks": np.log1p(keyword.recent_clicks),
        "keyword_trend": keyword.trend,
        # The ad's own clicks are no evidence for the period in which it is inactive, such as out of stock.
        "staleness": compute_staleness(keyword_inactivity - clicks * ad.inactivity),
        "ad_recent_clicks": np.log1p(ad.recent_clicks),
        "title_terms": features["terms/title_terms_cosine"],
        "title_meaning": features["meaning/title"],
    }
    return {
        f"{kind}/{name}": np.where(is_kind, values, 0).astype(np.float32)
        for kind, is_kind, inputs in (
            ("new", ~candidates.is_own, new_inputs),
            ("own", candidates.is_own, own_inputs),
        )
        for name, values in inputs.items()
    }


def discount_unclicked_pairs(clicks: np.ndarray, ad: Activity, keyword: Activity) -> np.ndarray:
    """Lowers the click estimates of new pairs by the time for which they have had no click.

    A popular query brings its clicks to a few ads. An ad that has had none of them for weeks is not one of
    those. This is the posterior mean of a Poisson rate with an exponential prior, after no event.

    Args:
        clicks: [pairs] The prior estimates, for one period.
        ad: The history of each pair's ad.
        keyword: The history of each pair's keyword.

    Returns:
        [pairs] estimates. They are unchanged if the ad or the keyword has no clicks.
    """
    # A node's history, measured in periods of its current traffic.
    ad_periods, keyword_periods = (
        node.clicks / (node.recent_clicks + np.float32(_CLICK_SMOOTHING)) for node in (ad, keyword)
    )
    return clicks / (1 + clicks * np.minimum(ad_periods, keyword_periods))


def find_stale_pairs(inputs: dict[str, np.ndarray]) -> np.ndarray:
    """Finds the pairs whose keyword is certainly no longer searched.

    Args:
        inputs: The result of `compute_forecast_inputs`.

    Returns:
        [pairs] Boolean.
    """
    return inputs["new/staleness"] + inputs["own/staleness"] > MAX_STALENESS


def look_up_pair_weights(candidates: Candidates, relation: RaggedArray, keyword_count: int) -> np.ndarray:
    """Reads each pair's weight in a relation from ads to keywords.

    Args:
        candidates: The pairs.
        relation: One row for each ad node.
        keyword_count: The number of keyword nodes.

    Returns:
        [pairs] float32 weights; 0 for a pair that the relation lacks.
    """
    return candidates.look_up_node_weights(relation.take_rows(candidates.profiles.ads.nodes), keyword_count)


def _compute_ad_inputs(ad: Activity) -> dict[str, np.ndarray]:
    """The inputs of a new pair that do not depend on its keyword."""
    return {
        "intercept": np.ones_like(ad.clicks),
        "ad_recent_clicks": np.log1p(ad.recent_clicks),
        "ad_has_no_clicks": ad.clicks == 0,
    }


def compute_staleness(inactivity_evidence: np.ndarray) -> np.ndarray:
    """Measures the evidence that a keyword is no longer searched. It is 0 for nearly all steady keywords.

    Args:
        inactivity_evidence: [count] `Activity.clicks` times `Activity.inactivity`.

    Returns:
        [count] values. A keyword above `MAX_STALENESS` is in no list.
    """
    return np.log1p(np.maximum(inactivity_evidence - _MIN_INACTIVITY_EVIDENCE, 0))


def _compute_log_clicks(clicks: np.ndarray) -> np.ndarray:
    return np.log(clicks + np.float32(_CLICK_SMOOTHING))
