"""The lift and its permutation interval."""

import itertools
import math

import numpy as np
import pytest

from experiments.benchmarks import ab_test
from hetmatch_tf.evaluate.lift import estimate_lift, is_baseline_useful


def estimate_mean_lift(control, treatment):
    values = np.array([*control, *treatment], float)
    return estimate_lift(values, np.ones(len(values)), np.arange(len(values)) >= len(control))


def test_lift_of_constant_arms_is_exact():
    lift = estimate_mean_lift([10] * 30, [12] * 20)
    assert lift == pytest.approx((0.2, 0.2, 0.2))
    assert lift.is_significant
    assert not estimate_mean_lift([0.1] * 30, [0.1] * 20).is_significant


def test_bounds_have_tail_probability_of_exhaustive_permutation_test():
    generator = np.random.default_rng(0)
    control, treatment = generator.lognormal(size=8), generator.lognormal(size=7)
    lift = estimate_mean_lift(control, treatment)
    subsets = np.array(list(itertools.combinations(range(15), 7)))
    for bound, sign in ((lift.low, 1), (lift.high, -1)):
        values = sign * np.concatenate([control, treatment / (1 + bound)])
        assert np.mean(values[subsets].sum(axis=1) >= values[8:].sum()) == pytest.approx(0.025, abs=0.01)


def test_too_few_units_give_unbounded_interval():
    assert estimate_mean_lift([1, 2], [100, 200]) == (99, -1, math.inf)


def test_zero_totals_give_infinite_or_undefined_lift():
    assert estimate_mean_lift([0] * 20, [1] * 20).value == math.inf
    assert estimate_mean_lift([1] * 20, [0] * 20) == (-1, -1, -1)
    assert not estimate_mean_lift([0] * 20, [0] * 19 + [5]).is_significant
    assert math.isnan(estimate_mean_lift([0] * 20, [0] * 20).value)
    assert math.isnan(estimate_mean_lift([], [1, 2]).value)


def test_grouped_units_give_normal_interval():
    generator = np.random.default_rng(0)
    lift = estimate_mean_lift(generator.normal(10, 1, 20_001), generator.normal(10, 1, 20_000))
    # The standard error of the lift is sqrt(2 / 20,000) / 10 = 0.001.
    assert lift.high - lift.low == pytest.approx(2 * 1.96 * 0.001, rel=0.1)


def test_heavy_tails_and_small_arm_keep_error_rate():
    generator = np.random.default_rng(0)
    values = generator.lognormal(sigma=2, size=60)
    lifts = [estimate_lift(values, np.ones(60), generator.permutation(60) < 10) for _ in range(300)]
    assert 0.02 < np.mean([lift.is_significant for lift in lifts]) < 0.08


def test_baseline_is_used_only_if_it_predicts_values():
    values = np.array([1.0, 10, 100, 1000])
    assert is_baseline_useful(values, values / 2 + 1)
    assert not is_baseline_useful(values, values[::-1])
    assert not is_baseline_useful(values, np.zeros(4))


def test_readout_recovers_planted_lift(logs_directory, tmp_path):
    recovery = ab_test.measure_recovery(ab_test.Marketplace(logs_directory, tmp_path), salt_count=12)
    assert recovery.filter(metric="clicks")["lift"].item() == pytest.approx(ab_test.PLANTED_LIFT, abs=0.05)
    assert recovery["coverage"].min() > 0.7
