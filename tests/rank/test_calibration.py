import numpy as np
import pytest
import scipy.special

from hetmatch_tf.rank.calibration import Calibration, compute_reliability, fit_calibration
from hetmatch_tf.rank.relevance import choose_score_threshold


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.5, -2), (2, 1)])
def test_fit_recovers_planted_map_and_makes_scores_reliable(slope, intercept):
    random = np.random.default_rng(0)
    log_odds = random.normal(-2, 2, 100_000)
    is_target = random.random(len(log_odds)) < scipy.special.expit(slope * log_odds + intercept)

    calibration = fit_calibration(log_odds, is_target)
    assert calibration == pytest.approx((slope, intercept), abs=0.06)
    for point in compute_reliability(calibration.apply_to(log_odds), is_target):
        standard_error = np.sqrt(point["score"] * (1 - point["score"]) / point["pairs"])
        assert point["observed"] == pytest.approx(point["score"], abs=4 * standard_error)


def test_fit_without_pairs_is_identity():
    assert fit_calibration(np.zeros(0), np.zeros(0, bool)) == Calibration(1, 0)


def test_fit_never_reverses_order():
    log_odds = np.linspace(-5, 5, 10_000)
    assert fit_calibration(log_odds, log_odds < 0).slope > 0


def test_reliability_omits_bins_with_few_pairs():
    log_odds = scipy.special.logit(np.repeat([0.25, 0.9], [40, 5]))
    is_target = np.arange(45) < 10
    assert compute_reliability(log_odds, is_target) == [
        {"pairs": 40, "score": pytest.approx(0.25), "observed": 0.25}
    ]


def test_score_threshold_respects_each_limit():
    scores = np.arange(1000) / 10_000
    assert choose_score_threshold(scores, scores + 1) == scores[3]
    assert choose_score_threshold(scores + 1, scores) == scores[20]
    assert choose_score_threshold(scores + 1, scores + 1) == 0.01
    assert choose_score_threshold(scores[:49] + 1, scores[:49] + 1) == 0
