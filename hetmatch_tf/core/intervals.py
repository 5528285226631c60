"""Confidence intervals for a ratio of sums over independent units, such as ads or advertisers.

The events of one unit may depend on each other, so the variance is that of the units' residuals (the delta
method, or cluster-robust variance). It takes linear time and uses no random numbers.

Example:
    recall = estimate_proportion(hits_by_ad, pairs_by_ad)
    paired_gain = estimate_ratio(hits_by_ad - other_hits_by_ad, pairs_by_ad)
    clicks_gain = estimate_difference(estimate_ratio(treatment_clicks), estimate_ratio(control_clicks))
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

CONFIDENCE_LEVEL = 0.95
_UPPER_QUANTILE = (1 + CONFIDENCE_LEVEL) / 2
_MIN_UNIT_COUNT = 2


@dataclass(frozen=True)
class Estimate:
    """A value with its two-sided interval at `CONFIDENCE_LEVEL`. What the data cannot support is NaN.

    Attributes:
        value: The point estimate.
        low: The lower bound.
        high: The upper bound.
        standard_error: The standard error of `value`.
        degrees_of_freedom: Those of the Student's t distribution that gives the bounds.
    """

    value: float
    low: float = math.nan
    high: float = math.nan
    standard_error: float = math.nan
    degrees_of_freedom: float = math.nan

    @property
    def excludes_zero(self) -> bool:
        """Whether the interval lies on one side of zero. False without an interval."""
        return self.low > 0 or self.high < 0


def estimate_ratio(numerators: np.ndarray, denominators: np.ndarray | None = None) -> Estimate:
    """Estimates `sum(numerators) / sum(denominators)`.

    For the paired difference of two methods on the same units, pass the difference of their numerators.

    Args:
        numerators: [units] totals.
        denominators: [units] non-negative totals. None estimates the mean of `numerators`.

    Returns:
        The estimate. It has no value if the denominators sum to 0, and no interval for fewer than two units.
        A unit whose numerator and denominator are both 0 does not count.
    """
    numerators = np.asarray(numerators, np.float64)
    denominators = np.ones(len(numerators)) if denominators is None else np.asarray(denominators, np.float64)
    total = float(denominators.sum())
    if total == 0:
        return Estimate(math.nan)
    value = float(numerators.sum()) / total
    unit_count = int(np.count_nonzero((denominators != 0) | (numerators != 0)))
    if unit_count < _MIN_UNIT_COUNT:
        return Estimate(value)
    residuals = numerators - value * denominators
    variance = float(np.square(residuals).sum()) * unit_count / (unit_count - 1) / total**2
    return _create_estimate(value, variance, unit_count - 1)


def estimate_proportion(successes: np.ndarray, trials: np.ndarray) -> Estimate:
    """Does what `estimate_ratio` does for a ratio from 0 to 1, with Wilson's interval.

    That interval stays between 0 and 1, and has a positive width even if no trial succeeds.

    Args:
        successes: [units] totals, each from 0 to the unit's trials.
        trials: [units] non-negative totals.

    Returns:
        The estimate.
    """
    estimate = estimate_ratio(successes, trials)
    if math.isnan(estimate.standard_error):
        return estimate
    proportion = min(max(estimate.value, 0.0), 1.0)
    trial_variance = proportion * (1 - proportion)
    if trial_variance > 0 and estimate.standard_error > 0:
        effective_size = trial_variance / estimate.standard_error**2
    else:
        # The sample shows no variance, so all trials of a unit count as one.
        effective_size = float(np.sum(trials)) ** 2 / float(np.square(trials, dtype=np.float64).sum())

    shrinkage = _get_critical_value(estimate.degrees_of_freedom) ** 2 / effective_size
    center = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * trial_variance + shrinkage**2 / 4) / (1 + shrinkage)
    low = min(max(center - half_width, 0.0), proportion)
    high = max(min(center + half_width, 1.0), proportion)
    return replace(estimate, low=low, high=high)


def estimate_difference(first: Estimate, second: Estimate) -> Estimate:
    """Estimates `first - second` for disjoint sets of units, with Welch's interval.

    Args:
        first: The estimate of one set, such as an experiment's treatment group.
        second: The estimate of the other.

    Returns:
        The estimate. It has no interval if either argument has none.
    """
    value = first.value - second.value
    variance = first.standard_error**2 + second.standard_error**2
    if math.isnan(variance):
        return Estimate(value)
    if variance == 0:
        return _create_estimate(value, variance, first.degrees_of_freedom + second.degrees_of_freedom)
    inverse_degrees = sum(
        (estimate.standard_error**2 / variance) ** 2 / estimate.degrees_of_freedom
        for estimate in (first, second)
    )
    return _create_estimate(value, variance, 1 / inverse_degrees)


def _create_estimate(value: float, variance: float, degrees_of_freedom: float) -> Estimate:
    standard_error = math.sqrt(variance)
    half_width = _get_critical_value(degrees_of_freedom) * standard_error
    return Estimate(value, value - half_width, value + half_width, standard_error, float(degrees_of_freedom))


def _get_critical_value(degrees_of_freedom: float) -> float:
    return float(special.stdtrit(degrees_of_freedom, _UPPER_QUANTILE))
