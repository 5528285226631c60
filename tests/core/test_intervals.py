import math

import numpy as np
import pytest
from scipy import stats

from hetmatch_tf.core.intervals import estimate_difference, estimate_proportion, estimate_ratio


def test_mean_has_the_one_sample_t_interval():
    values = np.array([3.0, 0.0, 4.0, 1.0, 9.0])
    estimate = estimate_ratio(values)
    assert estimate.value == pytest.approx(3.4)
    assert (estimate.low, estimate.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_difference_has_the_welch_interval():
    first, second = np.array([5.0, 7.0, 12.0, 6.0]), np.array([1.0, 2.0, 2.0, 3.0, 0.0, 1.0])
    estimate = estimate_difference(estimate_ratio(first), estimate_ratio(second))
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(expected)
    assert estimate.excludes_zero


@pytest.mark.parametrize("success_count", [0, 300, 5000])
def test_proportion_of_single_trials_has_the_wilson_interval(success_count):
    estimate = estimate_proportion(np.arange(5000) < success_count, np.ones(5000))
    expected = stats.binomtest(success_count, 5000).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-5)


def test_interval_covers_the_true_proportion_when_trials_of_a_unit_are_dependent():
    generator = np.random.default_rng(0)
    covered_count = 0
    for _ in range(1000):
        trials = generator.geometric(0.1, 200)
        successes = generator.binomial(trials, generator.beta(0.5, 1.5, 200))
        estimate = estimate_proportion(successes, trials)
        covered_count += estimate.low <= 0.25 <= estimate.high
    assert 925 <= covered_count <= 970


def test_too_few_units_give_no_interval():
    assert math.isnan(estimate_ratio(np.zeros(0)).value)
    single = estimate_proportion(np.array([1, 0]), np.array([2, 0]))
    assert single.value == 0.5
    assert math.isnan(single.low)
    assert not estimate_difference(single, estimate_ratio(np.array([9, 9.5]))).excludes_zero
