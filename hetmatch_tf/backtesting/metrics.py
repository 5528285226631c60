"""Computes the rows of `backtest.csv`: each metric of each method on each slice, with its interval."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.forecast import ForecastTotals
from hetmatch_tf.backtesting.ground_truth import GroundTruth, PairTable
from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY, VARIANT_KEY
from hetmatch_tf.backtesting.pair_ranks import CUTOFFS, PairRanks
from hetmatch_tf.core.intervals import Estimate, estimate_proportion, estimate_ratio

HETMATCH = "hetmatch"

_SCHEMA = {
    **dict.fromkeys(("method", "slice", "metric"), pl.String),
    **dict.fromkeys(("value", "low", "high"), pl.Float64),
}
_DECIMALS = 6

# The method, the slice, the metric and its estimate.
_Row = tuple[str, str, str, Estimate]
_Slices = Mapping[str, np.ndarray]


class _Proportion(NamedTuple):
    """A metric from 0 to 1: a ratio of sums over ads. `numerators` has an [ads] array for each method."""

    name: str
    numerators: dict[str, np.ndarray]
    denominators: np.ndarray


def format_difference_metric(metric: str, other_method: str) -> str:
    """Returns the name of the paired difference in `metric` from `other_method`."""
    return f"{metric} minus {other_method}"


def compute_metrics(
    truth: GroundTruth, methods: Mapping[str, PairRanks], forecast: ForecastTotals | None, slices: _Slices
) -> pl.DataFrame:
    """Computes every metric. `docs/backtest.md` defines them.

    Args:
        truth: The ads and their new pairs.
        methods: The result of each method, by name.
        forecast: The totals of the `HETMATCH` method, if it has forecasts.
        slices: The ad indices of each slice, by name.

    Returns:
        The columns `method`, `slice`, `metric`, `value`, `low` and `high`. A metric has no row for a slice
        in which its denominator is 0. The bounds are null with fewer than two ads. Those of a count equal it.
    """
    rows = list(_generate_counts(truth, methods, slices))
    for proportion in _generate_proportions(truth, methods):
        rows += _estimate_proportions(proportion, slices)
    if forecast:
        rows += _estimate_forecasts(forecast, slices)

    records = [(*names, estimate.value, estimate.low, estimate.high) for *names, estimate in rows]
    table = pl.DataFrame(records, _SCHEMA, orient="row").fill_nan(None).drop_nulls("value")
    table = table.with_columns(pl.col(pl.Float64).round(_DECIMALS))
    order = [pl.col("slice").cast(pl.Enum(list(slices))), pl.col("method").cast(pl.Enum(list(methods)))]
    return table.sort(order, maintain_order=True)


def _generate_counts(truth: GroundTruth, methods: Mapping[str, PairRanks], slices: _Slices) -> Iterator[_Row]:
    pairs = truth.new_pairs[EXACT_KEY]
    counts = {
        "ads": np.ones(len(pairs.counts)),
        "ads_with_pairs": pairs.counts > 0,
        "pairs": pairs.counts,
        "new_keyword_pairs": pairs.sum_by_ad(pairs.rows["is_new_keyword"].to_numpy()),
        "variant_pairs": truth.new_pairs[VARIANT_KEY].counts,
    }
    for (slice_name, ads), (metric, values) in itertools.product(slices.items(), counts.items()):
        total = float(values[ads].sum())
        yield from ((method, slice_name, metric, Estimate(total, total, total)) for method in methods)


def _generate_proportions(truth: GroundTruth, methods: Mapping[str, PairRanks]) -> Iterator[_Proportion]:
    pairs = truth.new_pairs[EXACT_KEY]
    is_new_keyword = pairs.rows["is_new_keyword"].to_numpy()
    # The key that each recall compares, and the weight of each pair.
    recalls = {
        "recall": (EXACT_KEY, np.ones(len(pairs.rows))),
        "click_weighted_recall": (EXACT_KEY, pairs.rows["clicks"].to_numpy()),
        "conversion_weighted_recall": (EXACT_KEY, pairs.rows["conversions"].to_numpy()),
        "known_keyword_recall": (EXACT_KEY, ~is_new_keyword),
        "new_keyword_recall": (EXACT_KEY, is_new_keyword),
        "variant_recall": (VARIANT_KEY, np.ones(len(truth.new_pairs[VARIANT_KEY].rows))),
    }
    for name, (key, weights) in recalls.items():
        sum_by_ad = truth.new_pairs[key].sum_by_ad
        denominators = sum_by_ad(weights)
        for cutoff in CUTOFFS:
            hits = {
                method: sum_by_ad(weights * (ranks.ranks[key] <= cutoff)) for method, ranks in methods.items()
            }
            yield _Proportion(f"{name}@{cutoff}", hits, denominators)

    for cutoff in CUTOFFS:
        gains = {
            method: _compute_ndcg(pairs, ranks.ranks[EXACT_KEY], cutoff) for method, ranks in methods.items()
        }
        yield _Proportion(f"ndcg@{cutoff}", gains, (pairs.counts > 0).astype(np.float64))
    is_covered = {method: (ranks.new_row_counts > 0).astype(np.float64) for method, ranks in methods.items()}
    yield _Proportion("coverage", is_covered, np.ones(len(pairs.counts)))


def _compute_ndcg(pairs: PairTable, ranks: np.ndarray, cutoff: int) -> np.ndarray:
    """Returns the [ads] nDCG with a gain of 1 for each pair; 0 for an ad without pairs."""
    discounts = 1 / np.log2(np.arange(cutoff) + 2)
    gains = np.append(discounts, 0)[np.minimum(ranks, cutoff + 1) - 1]
    ideal_gains = np.cumsum(discounts)[pairs.counts.clip(1, cutoff) - 1]
    return pairs.sum_by_ad(gains) / ideal_gains


def _estimate_proportions(proportion: _Proportion, slices: _Slices) -> Iterator[_Row]:
    for slice_name, slice_ads in slices.items():
        ads = slice_ads[proportion.denominators[slice_ads] > 0]
        denominators = proportion.denominators[ads]
        numerators = {method: values[ads] for method, values in proportion.numerators.items()}
        for method, values in numerators.items():
            yield method, slice_name, proportion.name, estimate_proportion(values, denominators)
        for method, other_method in itertools.permutations(numerators, 2):
            difference = estimate_ratio(numerators[method] - numerators[other_method], denominators)
            yield method, slice_name, format_difference_metric(proportion.name, other_method), difference


def _estimate_forecasts(forecast: ForecastTotals, slices: _Slices) -> Iterator[_Row]:
    for (slice_name, ads), (suffix, totals) in itertools.product(slices.items(), forecast.ad_totals.items()):
        forecasts, clicks = totals[:, ads]
        if not forecasts.any():
            continue
        # These denominators sum to 1, so that the ratio is the total.
        shares = np.full(len(ads), 1 / len(ads))
        yield HETMATCH, slice_name, f"forecast_clicks{suffix}", estimate_ratio(forecasts, shares)
        yield HETMATCH, slice_name, f"actual_clicks{suffix}", estimate_ratio(clicks, shares)
        yield HETMATCH, slice_name, f"actual_to_forecast{suffix}", estimate_ratio(clicks, forecasts)
