"""Fits the forecast on the clicks after the cutoff.

The examples are the candidates of a uniform sample of ads, whether or not an ad has a held-out pair.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.graph.click_history import ClickHistory
from hetmatch_tf.rank.calibration import compute_reliability
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.columns.inputs import ColumnInputs
from hetmatch_tf.rank.features import Featurizer
from hetmatch_tf.rank.forecast import (
    INPUT_NAMES,
    MAX_LOG_CLICKS,
    PRIOR_WEIGHTS,
    ForecastWeights,
    compute_forecast_inputs,
    look_up_pair_weights,
)
from hetmatch_tf.rank.labels import ADS_PER_BATCH
from hetmatch_tf.rank.prediction import predict_candidates
from hetmatch_tf.rank.predictor import RankerPredictor
from hetmatch_tf.rank.regression import fit_logistic_regression, minimize_with_prior

MAX_ADS_PER_SPLIT = 1_500

# The weights of Gaussian priors on `PRIOR_WEIGHTS`. Click counts vary far more than a Poisson variable, so
# their likelihood overstates the evidence, and their prior is stronger.
_OCCURRENCE_PRIOR_PRECISION = 2.0
_CLICK_PRIOR_PRECISION = 20.0
# The ranker is overconfident on the ads that it was fitted on. For their new pairs, these inputs get a second
# weight, which is then discarded.
_IN_SAMPLE_INPUTS = ("new/intercept", "new/log_odds")
# Bounds on the weights of the logistic regression: relevance, clicks and recency never lower a score.
# `convert_log_odds` needs the conditional clicks to have no weight.
_OCCURRENCE_BOUNDS = {
    "new/log_odds": (0.05, None),
    "new/conditional_clicks": (0, 0),
    "new/keyword_trend": (0, None),
    "new/staleness": (None, -1),
    "own/recent_clicks": (0, None),
    "own/clicks": (0, None),
    "own/undated_clicks": (0, None),
    "own/keyword_trend": (0, None),
    "own/staleness": (None, -1),
}


@dataclass(frozen=True)
class ForecastExamples:
    """Pairs with their clicks after the cutoff.

    Attributes:
        inputs: [len(INPUT_NAMES), pairs].
        clicks: [pairs] The clicks after the cutoff.
        is_validation: [pairs] Boolean. False for an ad that the ranker was fitted on.
    """

    inputs: np.ndarray
    clicks: np.ndarray
    is_validation: np.ndarray

    def get_input(self, name: str) -> np.ndarray:
        """Returns the [pairs] values of one of `INPUT_NAMES`."""
        return self.inputs[INPUT_NAMES.index(name)]


def fit_forecast(
    generator: CandidateGenerator,
    history: ClickHistory,
    ranker: RankerPredictor | None,
    summary: dict[str, Any],
    columns: ColumnInputs,
) -> dict[str, Any]:
    """Fits the forecast, and measures it on the validation ads.

    Args:
        generator: The candidate generator of the training variant.
        history: The click history of that variant.
        ranker: The fitted ranker, if there is one.
        summary: See `predict_candidates`.
        columns: The inputs of the training variant's `--features`.

    Returns:
        The entries `forecast` and `reliability` of `ranking.json`.
    """
    examples = _collect_examples(generator, history, ranker, summary, columns)
    weights = fit_forecast_weights(examples)
    inputs = dict(zip(INPUT_NAMES, examples.inputs[:, examples.is_validation], strict=True))
    log_odds = weights.predict_pairs(inputs, history.horizon_days).log_odds
    is_clicked = examples.clicks[examples.is_validation] > 0
    is_own = inputs["own/intercept"] > 0
    forecast = {
        "horizon_days": history.horizon_days,
        "half_life_days": history.half_life_days,
        "weights": weights._asdict(),
        "own_reliability": compute_reliability(log_odds[is_own], is_clicked[is_own]),
        "new_reliability": compute_reliability(log_odds[~is_own], is_clicked[~is_own]),
    }
    return {"forecast": forecast, "reliability": compute_reliability(log_odds, is_clicked)}


def fit_forecast_weights(examples: ForecastExamples) -> ForecastWeights:
    """Fits both regressions.

    Args:
        examples: The pairs. There may be none, which gives `PRIOR_WEIGHTS`.

    Returns:
        The weights.
    """
    occurrence, further_clicks = _fit_occurrence(examples), _fit_further_clicks(examples)
    return ForecastWeights(
        *(dict(zip(INPUT_NAMES, weights.tolist(), strict=True)) for weights in (occurrence, further_clicks))
    )


def _collect_examples(
    generator: CandidateGenerator,
    history: ClickHistory,
    ranker: RankerPredictor | None,
    summary: dict[str, Any],
    columns: ColumnInputs,
) -> ForecastExamples:
    graph = generator.context.graph
    featurizer = Featurizer(generator.context)
    later_clicks = history.read_later_clicks()
    # These ads are ordered by a hash of their ids, so the first ones are a uniform sample.
    ads = history.read_holdout_ads().filter(pl.int_range(pl.len()).over("validation") < MAX_ADS_PER_SPLIT)
    ads = ads[np.argsort(graph.ad_categories[ads["ad"].to_numpy()], kind="stable")]

    def label_batch(batch: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ad_batch = generator.context.matcher.build_known_ad_batch(batch["ad"].to_numpy())
        results = generator.search_keywords(
            ad_batch, graph.policy.get_excluded_keywords(ad_batch.scope, "none")
        )
        candidates = generator.build_candidates(results, generator.select_keywords(results))
        features = featurizer.compute_features(candidates)
        predictions = predict_candidates(ranker, summary, candidates, features, columns)
        inputs = compute_forecast_inputs(graph, history, candidates, features, predictions)
        return (
            np.stack([inputs[name] for name in INPUT_NAMES]),
            look_up_pair_weights(candidates, later_clicks, graph.counts["keyword"]),
            candidates.repeat_per_pair(batch["validation"].to_numpy()),
        )

    parts = map_in_threads(label_batch, ads.iter_slices(ADS_PER_BATCH))
    return ForecastExamples(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def _fit_occurrence(examples: ForecastExamples) -> np.ndarray:
    in_sample_inputs = [examples.get_input(name) * ~examples.is_validation for name in _IN_SAMPLE_INPUTS]
    inputs = np.concatenate([examples.inputs, in_sample_inputs])
    is_clicked = examples.clicks > 0
    prior = np.array([weights[0] for weights in PRIOR_WEIGHTS.values()] + [0.0] * len(in_sample_inputs))

    bounds = [_OCCURRENCE_BOUNDS.get(name, (None, None)) for name in INPUT_NAMES]
    bounds += [(None, None)] * len(in_sample_inputs)
    fitted_weights = fit_logistic_regression(inputs, is_clicked, prior, _OCCURRENCE_PRIOR_PRECISION, bounds)
    return fitted_weights[: len(INPUT_NAMES)]


def _fit_further_clicks(examples: ForecastExamples) -> np.ndarray:
    is_clicked = examples.clicks > 0
    inputs = examples.inputs[:, is_clicked].astype(np.float64)
    further_clicks = np.maximum(examples.clicks[is_clicked] - 1, 0)
    prior = np.array([weights[1] for weights in PRIOR_WEIGHTS.values()])

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_means = np.minimum(weights @ inputs, MAX_LOG_CLICKS)
        means = np.exp(log_means)
        return (means - further_clicks * log_means).sum(), inputs @ (means - further_clicks)

    return minimize_with_prior(compute_loss_and_gradient, prior, _CLICK_PRIOR_PRECISION, None)
