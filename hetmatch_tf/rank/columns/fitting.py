"""Fits the correction on held-out pairs, and keeps only the columns that lower the validation loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.candidates import CandidateGenerator
from hetmatch_tf.rank.cold_keywords import find_cold_pairs
from hetmatch_tf.rank.columns.comparisons import Arrays
from hetmatch_tf.rank.columns.inputs import CONTROL_INPUT_NAMES, ColumnInputs
from hetmatch_tf.rank.features import Featurizer
from hetmatch_tf.rank.labels import ADS_PER_BATCH
from hetmatch_tf.rank.prediction import predict_candidates
from hetmatch_tf.rank.predictor import RankerPredictor
from hetmatch_tf.rank.regression import fit_logistic_regression
from hetmatch_tf.rank.validation import MIN_VALIDATION_PAIRS

MAX_ADS_PER_SPLIT = 3_000
# A column must lower the validation loss by this many standard errors over ads, and by this fraction.
MIN_Z_SCORE = 1.5
MIN_LOSS_REDUCTION = 0.001

# A negative is sampled with its predicted probability times the factor, and at least with the minimum.
_SAMPLING_FACTOR = 50
_MIN_SAMPLING_PROBABILITY = 0.15
# The inverse variance of the prior on the weight of an input whose root mean square is 1.
_PRIOR_PRECISION = 4.0
_UNBOUNDED = (None, None)
_EPSILON = 1e-6

# The qualified name of a column, and the name of one of its inputs.
_InputKey = tuple[str, str]


@dataclass(frozen=True)
class ColumnExamples:
    """Sampled pairs. Each array is [pairs].

    Attributes:
        inputs: The result of `ColumnInputs.compute_inputs`.
        log_odds: The ranker's calibrated log-odds.
        is_target: Boolean labels.
        weights: The number of candidates that each pair represents.
        ads: The ad nodes.
    """

    inputs: dict[str, Arrays]
    log_odds: np.ndarray
    is_target: np.ndarray
    weights: np.ndarray
    ads: np.ndarray

    def stack_inputs(self, keys: list[_InputKey]) -> np.ndarray:
        """Returns the [len(keys), pairs] matrix of some inputs."""
        return np.array([self.inputs[column_name][name] for column_name, name in keys])

    def compute_ad_losses(self, log_odds: np.ndarray) -> np.ndarray:
        """Returns the [ads] sums of the logistic loss of [pairs] `log_odds`."""
        losses = self.weights * (np.logaddexp(0, log_odds) - log_odds * self.is_target)
        return np.bincount(np.unique(self.ads, return_inverse=True)[1], losses)


def fit_columns(
    generator: CandidateGenerator,
    columns: ColumnInputs,
    ranker: RankerPredictor | None,
    summary: dict[str, Any],
    seed: int,
) -> dict[str, Any]:
    """Fits the correction for the graph's columns.

    Args:
        generator: The candidate generator of the training variant.
        columns: The inputs of that variant. It must have a column.
        ranker: The fitted ranker, if there is one.
        summary: See `predict_candidates`. It must have `notes`.
        seed: The seed of sampling.

    Returns:
        The entries `features`, `feature_weights` and `notes` of `ranking.json`.
    """
    fitting, validation = (
        _collect_examples(generator, columns, ranker, summary, is_validation, seed)
        for is_validation in (False, True)
    )
    weights: dict[str, dict[str, float]] = {}
    loss_reductions: dict[str, float] = {}
    unused_cause = "there are too few held-out pairs to test it"
    if fitting and validation:
        weights, loss_reductions = select_columns(fitting, validation)
        unused_cause = "it does not lower the validation loss significantly"

    features = {}
    notes = list(summary["notes"])
    for spec in (column.spec for column in columns.stored.columns):
        reduction = loss_reductions.get(spec.name)
        features[spec.name] = {"kind": spec.kind, "used": spec.name in weights, "loss_reduction": reduction}
        if spec.name in weights:
            notes.append(
                f"The {spec.kind} feature {spec.name} lowers the validation loss by {reduction:.1%}."
            )
        else:
            notes.append(f"The {spec.kind} feature {spec.name} is not used: {unused_cause}.")
    return {"features": features, "feature_weights": weights, "notes": notes}


def select_columns(
    fitting: ColumnExamples, validation: ColumnExamples
) -> tuple[dict[str, dict[str, float]], dict[str, float]]:
    """Adds the columns in order, each only if it improves on the earlier ones and on its control inputs.

    Args:
        fitting: The examples to fit weights on.
        validation: Examples of other ads.

    Returns:
        The weights of the selected columns, and for every column the fraction by which it lowers the loss.
    """
    # The ranker is overconfident on the ads that it was fitted on, so it is recalibrated there first.
    calibration_inputs = np.stack([fitting.log_odds, np.ones_like(fitting.log_odds)])
    prior = np.array([1.0, 0.0])
    calibration = fit_logistic_regression(
        calibration_inputs, fitting.is_target, prior, _PRIOR_PRECISION, [_UNBOUNDED] * 2, fitting.weights
    )
    offsets = calibration @ calibration_inputs

    def fit_and_validate(keys: list[_InputKey]) -> tuple[np.ndarray, np.ndarray]:
        weights = _fit_weights(fitting, offsets, keys)
        log_odds = validation.log_odds + weights @ validation.stack_inputs(keys)
        return weights, validation.compute_ad_losses(log_odds)

    selected_weights: dict[_InputKey, float] = {}
    selected_loss = validation.compute_ad_losses(validation.log_odds).sum()
    loss_reductions = {}
    for column_name, inputs in fitting.inputs.items():
        control_keys = [(column_name, name) for name in inputs if name in CONTROL_INPUT_NAMES]
        _, control_losses = fit_and_validate([*selected_weights, *control_keys])
        keys = [*selected_weights, *((column_name, name) for name in inputs)]
        weights, losses = fit_and_validate(keys)
        gains = control_losses - losses
        loss_reductions[column_name] = float(gains.sum() / control_losses.sum())
        is_significant = gains.sum() > MIN_Z_SCORE * np.linalg.norm(gains)
        if (
            is_significant
            and loss_reductions[column_name] > MIN_LOSS_REDUCTION
            and losses.sum() < selected_loss
        ):
            selected_weights = dict(zip(keys, weights.tolist(), strict=True))
            selected_loss = losses.sum()

    weights_by_column: dict[str, dict[str, float]] = {}
    for (column_name, name), weight in selected_weights.items():
        weights_by_column.setdefault(column_name, {})[name] = weight
    return weights_by_column, loss_reductions


def _fit_weights(examples: ColumnExamples, offsets: np.ndarray, keys: list[_InputKey]) -> np.ndarray:
    """Returns [len(keys)] weights. Inputs are not centred, so that zero stays neutral."""
    inputs = examples.stack_inputs(keys).astype(np.float64)
    scales = np.maximum(np.sqrt(np.mean(inputs**2, axis=1)), _EPSILON)
    scaled_inputs = np.vstack([offsets, inputs / scales[:, np.newaxis]])
    prior = np.append(1.0, np.zeros(len(inputs)))
    bounds = [(1.0, 1.0), *[_UNBOUNDED] * len(inputs)]
    weights = fit_logistic_regression(
        scaled_inputs, examples.is_target, prior, _PRIOR_PRECISION, bounds, examples.weights
    )
    return weights[1:] / scales


def _collect_examples(
    generator: CandidateGenerator,
    columns: ColumnInputs,
    ranker: RankerPredictor | None,
    summary: dict[str, Any],
    is_validation: bool,
    seed: int,
) -> ColumnExamples | None:
    """None if there are fewer than `MIN_VALIDATION_PAIRS` target pairs."""
    graph = generator.context.graph
    pairs = graph.get_target_pairs(is_validation, MAX_ADS_PER_SPLIT)
    if len(pairs) < MIN_VALIDATION_PAIRS:
        return None
    featurizer = Featurizer(generator.context)
    targets = RaggedArray.from_pairs(pairs["ad"].to_numpy(), pairs["keyword"].to_numpy(), graph.counts["ad"])
    ad_nodes = np.flatnonzero(targets.lengths)
    ad_nodes = ad_nodes[np.argsort(graph.ad_categories[ad_nodes], kind="stable")]
    column_names = [column.spec.name for column in columns.stored.columns]

    def label_batch(start: int) -> ColumnExamples:
        nodes = ad_nodes[start : start + ADS_PER_BATCH]
        ads = generator.context.matcher.build_known_ad_batch(nodes)
        results = generator.search_keywords(ads, graph.policy.get_excluded_keywords(ads.scope, "seen"))
        keyword_ids = generator.select_keywords(results)
        candidates = generator.build_candidates(results, keyword_ids)
        features = featurizer.compute_features(candidates)
        log_odds = predict_candidates(ranker, summary, candidates, features).log_odds
        is_target = ragged_ops.find_values(keyword_ids, targets.take_rows(nodes), results.id_count) >= 0

        probabilities = (_SAMPLING_FACTOR * scipy.special.expit(log_odds)).clip(_MIN_SAMPLING_PROBABILITY, 1)
        probabilities[is_target] = 1
        is_sampled = np.random.default_rng([seed, start]).random(len(log_odds)) < probabilities
        # A cold keyword may lack clicks only because no ad was shown for it, so it is never a negative.
        is_sampled &= is_target | ~find_cold_pairs(candidates)
        inputs = {
            column_name: {name: values[is_sampled] for name, values in arrays.items()}
            for column_name, arrays in columns.compute_inputs(candidates, log_odds, column_names).items()
        }
        arrays = (log_odds, is_target, 1 / probabilities, candidates.repeat_per_pair(nodes))
        return ColumnExamples(inputs, *(values[is_sampled] for values in arrays))

    return _concat_examples(list(map_in_threads(label_batch, range(0, len(ad_nodes), ADS_PER_BATCH))))


def _concat_examples(parts: list[ColumnExamples]) -> ColumnExamples:
    return ColumnExamples(
        inputs={
            column_name: {
                name: np.concatenate([part.inputs[column_name][name] for part in parts]) for name in arrays
            }
            for column_name, arrays in parts[0].inputs.items()
        },
        log_odds=np.concatenate([part.log_odds for part in parts]),
        is_target=np.concatenate([part.is_target for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
        ads=np.concatenate([part.ads for part in parts]),
    )
