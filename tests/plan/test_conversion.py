"""The conversion model, on invented accounts whose true rates are known."""

import numpy as np
import polars as pl
import pytest
import scipy.optimize
import scipy.sparse

from hetmatch_tf.plan import conversion_fitting, significance
from tests.plan.simulation import fit_model, simulate_report

HEADER = "Search term,Campaign,Ad group,Keyword,Clicks,Cost,Conversions\n"


def test_word_shares_evidence_between_terms_of_one_click(tmp_path):
    model, _, _ = fit_model(tmp_path, simulate_report(seed=0, rate_by_word={"free": 0.005}))
    assert model.accounts["is_predictive"].item()
    terms = model.terms.filter(clicks=1, conversions=0)
    is_free = pl.col("term").str.contains("free")
    assert terms.filter(is_free)["rate"].mean() < 0.04
    assert terms.filter(~is_free)["rate"].mean() == pytest.approx(0.1, abs=0.03)

    new_terms = pl.DataFrame(
        {"ad": 0, "term": ["free samovar", "samovar"]}, {"ad": pl.Int32, "term": pl.String}
    )
    free_rate, other_rate = model.predict_rates(new_terms)
    assert free_rate < other_rate / 2


@pytest.mark.parametrize("seed", range(3))
def test_account_with_one_true_rate_is_not_predictive(tmp_path, seed):
    model, _, _ = fit_model(tmp_path, simulate_report(seed))
    assert not model.accounts["is_predictive"].item()
    assert not model.terms["is_pooled"].any()


def test_estimate_without_model_shrinks_own_history_to_mean(tmp_path):
    report = HEADER + "kettle,C,G,[kettle],30,30,6\nteapot,C,G,[teapot],30,60,0\n"
    model, _, _ = fit_model(tmp_path, report, max_cpa=20)
    teapot = model.targets.filter(target="teapot").row(0, named=True)
    # The prior is 3 conversions from 30 clicks, so the posterior is Gamma(3, 60).
    assert (teapot["rate"], teapot["rate_shape"], teapot["expected_cpa"]) == pytest.approx((0.05, 3, 40))
    # The target needs a rate of 0.1. P(Gamma(3, 60) < 0.1) = P(Poisson(6) >= 3).
    assert teapot["over_target_probability"] == pytest.approx(1 - 25 * np.exp(-6))


@pytest.mark.parametrize(
    ("settings", "expected_max_cpa"),
    [
        ({"max_cpa": 7}, 7),
        ({"max_acos": 0.25}, 5),
        ({"min_roas": 5}, 4),
        ({}, 1.5 * 3),
        ({"brand": "x"}, 4.5),
    ],
)
def test_target_is_converted_to_cost_per_conversion(tmp_path, settings, expected_max_cpa):
    report = "Search term,Campaign,Ad group,Clicks,Cost,Conversions,Conv. value\nkettle,C,G,100,30,10,200\n"
    model, _, _ = fit_model(tmp_path, report, **settings)
    assert model.terms["max_cpa"].item() == pytest.approx(expected_max_cpa)


def test_brand_terms_do_not_set_usual_rates(tmp_path):
    report = HEADER + "zorblat,C,A,[zorblat],100,10,50\nmug,C,B,[mug],100,100,10\n"
    model, _, _ = fit_model(tmp_path, report, brand="zorblat")
    assert model.accounts.select("conversion_rate", "usual_cpa", "target_cpa").row(0) == pytest.approx(
        (0.1, 10, 15)
    )


def test_clicks_within_attribution_window_are_not_failures(tmp_path):
    rows = "2026-05-01,kettle,C,G,[kettle],50,50,5\n2026-05-25,teapot,C,G,[teapot],500,500,0\n"
    model, _, _ = fit_model(tmp_path, f"Day,{HEADER}{rows}2026-05-31,kettle,C,G,[kettle],10,10,0\n")
    assert model.accounts.select("settled_clicks", "unsettled_clicks").row(0) == (50, 510)
    assert model.terms.filter(term="teapot")["rate"].item() == pytest.approx(0.1)


def test_target_has_all_its_traffic_once(tmp_path):
    terms = HEADER + "hose,C,G,[hose],50,100,0\nhoses,C,G,[hose],100,100,40\n"
    keywords = (
        "Keyword,Match type,Campaign,Ad group,Clicks,Cost,Conversions\nhose,Exact match,C,G,170,230,41\n"
    )
    model, _, _ = fit_model(tmp_path, terms, keywords)
    assert model.targets.select("clicks", "cost", "conversions").rows() == [(170, 230, 41)]
    assert model.observations["clicks"].sum() == 170


def test_fitted_weights_match_generic_optimizer():
    random = np.random.default_rng(0)
    blocks = [0.4 * (random.random((60, 12)) < 0.3) for _ in range(2)]
    matrix = scipy.sparse.csr_array(scipy.sparse.block_diag(blocks))
    matrix.eliminate_zeros()
    expected_conversions = random.uniform(0.1, 30, 120)
    conversions = random.poisson(expected_conversions * np.exp(matrix @ random.normal(size=24)))

    def compute_loss(weights):
        log_ratios = matrix @ weights
        return (
            expected_conversions * np.exp(log_ratios) - conversions * log_ratios
        ).sum() + weights @ weights / 2

    design = conversion_fitting.Design(matrix, np.repeat([0, 1], 60), np.ones(120, bool))
    weights = conversion_fitting.fit_weights(design, expected_conversions, conversions)
    assert weights == pytest.approx(scipy.optimize.minimize(compute_loss, np.zeros(24)).x, abs=0.01)


def test_folds_partition_clicks_and_keep_conversions_with_them():
    random = np.random.default_rng(0)
    clicks = random.integers(1, 20, 500).astype(float)
    conversions = random.binomial(clicks.astype(int), 0.3) * 0.5
    click_folds, conversion_folds = conversion_fitting.split_clicks(clicks, conversions)
    assert click_folds.sum(axis=0) == pytest.approx(clicks)
    assert conversion_folds.sum(axis=0) == pytest.approx(conversions)
    assert (conversion_folds <= click_folds).all()


def test_benjamini_hochberg_applies_to_each_account():
    # The limits are 0.025, 0.05, 0.075 and 0.1 in the first account. The third value carries the second.
    rows = pl.DataFrame({"account": [0, 0, 0, 0, 0, 1], "p": [0.01, 0.06, 0.07, 0.5, None, 0.11]})
    is_selected = rows.select(significance.select_by_p_values(pl.col("p"), 0.1)).to_series()
    assert is_selected.to_list() == [True, True, True, False, False, False]


def test_expected_share_of_false_discoveries_is_limited():
    rows = pl.DataFrame({"account": 0, "probability": [0.7, 0.99, 0.85, 0.4, 0.95]})
    selected = significance.select_by_probabilities(rows, pl.col("probability"), 0.1)
    assert selected["probability"].to_list() == [0.99, 0.95, 0.85]


def test_low_click_p_value_is_binomial():
    # Each of 3 clicks belongs to the row with probability 1/3, so P(at most one) = (8 + 12) / 27.
    rows = pl.DataFrame(
        {"clicks": 1.0, "impressions": 100.0, "baseline_clicks": 2.0, "baseline_impressions": 100.0}
    )
    assert significance.compute_low_click_p_values(rows, 0.5).item() == pytest.approx(20 / 27)
