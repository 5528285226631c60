"""Estimates the lift of an experiment's treatment arm, with an interval that inverts a permutation test.

A few advertisers have most of the spend, so a t interval is significant too often if one arm is small.
A permutation test has its nominal error rate for any distribution and any split. The interval holds the
factors by which the treatment's values can be divided so that this test finds no difference.
"""

import math
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.intervals import CONFIDENCE_LEVEL

# With the observed assignment these are 2,000, so each tail holds a whole number of them.
_PERMUTATION_COUNT = 1999
_TAIL_COUNT = round((_PERMUTATION_COUNT + 1) * (1 - CONFIDENCE_LEVEL) / 2)
# More units are summed in groups, which bounds the time and the memory of the permutations.
_MAX_GROUP_COUNT = 2000
_SEED = 0
_RELATIVE_TOLERANCE = 1e-9


class Lift(NamedTuple):
    """A relative difference: 0.1 means that the treatment is 10% above the control.

    Attributes:
        value: The estimate. It is infinite if only the control is 0, and NaN if nothing can be compared.
        low: The lower bound at `CONFIDENCE_LEVEL`, at least -1.
        high: The upper bound. It may be infinite.
    """

    value: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 0."""
        return self.low > _RELATIVE_TOLERANCE or self.high < -_RELATIVE_TOLERANCE


def estimate_lift(numerators: np.ndarray, denominators: np.ndarray, is_treated: np.ndarray) -> Lift:
    """Compares `sum(numerators) / sum(denominators)` between the arms. The result is deterministic.

    Args:
        numerators: [units] non-negative totals, such as each advertiser's adopted keywords.
        denominators: [units] non-negative totals, such as the suggested keywords. Ones compare the means.
        is_treated: [units] Boolean, assigned at random.

    Returns:
        The lift. It is NaN if an arm's denominators, or all numerators, sum to 0.
    """
    units = np.column_stack([numerators, denominators]).astype(np.float64)
    if not (denominators[is_treated].any() and denominators[~is_treated].any() and numerators.any()):
        return Lift(math.nan, math.nan, math.nan)
    generator = np.random.default_rng(_SEED)
    group_size = math.ceil(len(units) / _MAX_GROUP_COUNT)
    treatment = _sum_groups(units[is_treated], group_size, generator)
    control = _sum_groups(units[~is_treated], group_size, generator)
    treatment_numerator, treatment_denominator = treatment.sum(axis=0)
    control_numerator, control_denominator = control.sum(axis=0)

    # Each permutation exchanges some groups between the arms.
    labels = np.arange(len(treatment) + len(control)) < len(treatment)
    permuted_labels = generator.permuted(np.tile(labels, (_PERMUTATION_COUNT, 1)), axis=1)
    leaving_sums = ~permuted_labels[:, labels] @ treatment
    entering_sums = permuted_labels[:, ~labels] @ control

    # The statistic is the treatment's numerator minus its share, by denominators, of the total numerator.
    # A permutation's is at least the observed one if `factor * entering_term >= leaving_term`.
    share_changes = (entering_sums[:, 1] - leaving_sums[:, 1]) / (treatment_denominator + control_denominator)
    leaving_terms = leaving_sums[:, 0] + treatment_numerator * share_changes
    entering_terms = entering_sums[:, 0] - control_numerator * share_changes
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = np.maximum(leaving_terms, 0) / np.maximum(entering_terms, 0)
        ratio = (treatment_numerator / treatment_denominator) / (control_numerator / control_denominator)
    # A permutation with 0 / 0 rejects no factor, so it counts in both tails.
    low_factor = np.sort(np.where(np.isnan(factors), 0, factors))[_TAIL_COUNT - 1]
    high_factor = np.sort(np.where(np.isnan(factors), np.inf, factors))[-_TAIL_COUNT]
    return Lift(float(ratio - 1), float(low_factor - 1), float(high_factor - 1))


def is_baseline_useful(values: np.ndarray, baselines: np.ndarray) -> bool:
    """Decides whether earlier values should be the denominators of `estimate_lift`.

    The decision does not depend on the arms, so it does not change the test's error rate.

    Args:
        values: [units] totals during the experiment.
        baselines: [units] totals before it.

    Returns:
        Whether a multiple of `baselines` predicts `values` better than their mean does.
    """
    if not baselines.any():
        return False
    residuals = values - baselines * (values.sum() / baselines.sum())
    return bool(np.mean(np.square(residuals)) < np.var(values))


def _sum_groups(units: np.ndarray, group_size: int, generator: np.random.Generator) -> np.ndarray:
    """Sums the rows of `units` in random groups. The last group may be smaller."""
    return np.add.reduceat(generator.permutation(units), np.arange(0, len(units), group_size))
