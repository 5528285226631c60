"""Scores and expected clicks on logs with click times."""

import numpy as np
import polars as pl
import pytest
import scipy.special

from hetmatch_tf.graph.click_history import Activity
from hetmatch_tf.rank.forecast import INPUT_NAMES, discount_unclicked_pairs
from hetmatch_tf.rank.forecast_fitting import ForecastExamples, fit_forecast_weights


def rank_ads(recommender, ad_nodes, top_k=100):
    ads = recommender.matcher.build_known_ad_batch(ad_nodes)
    excluded = recommender.graph.policy.get_excluded_keywords(ads.scope, "none")
    ranked = recommender.ranking.rank_keywords(ads, top_k, excluded)
    rows = ranked.keywords
    columns = {"keyword": rows.values, "score": rows.weights, "expected_clicks": ranked.expected_clicks}
    return pl.DataFrame({"ad": ad_nodes[rows.row_indices], **columns})


def test_forecast_recovers_poisson_rates():
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(-2, 1.2, 40_000))
    inputs = dict.fromkeys(INPUT_NAMES, np.zeros(len(rates)))
    inputs |= {"own/intercept": np.ones(len(rates)), "own/recent_clicks": np.log(3 * rates)}
    examples = ForecastExamples(np.stack(list(inputs.values())), random.poisson(rates), rates > 0)
    log_odds, conditional_clicks = fit_forecast_weights(examples).predict_pairs(inputs, horizon_days=14)
    scores = scipy.special.expit(log_odds)
    assert np.abs(scores - (1 - np.exp(-rates))).mean() < 0.015
    assert (scores * conditional_clicks).sum() == pytest.approx(rates.sum() / 2, rel=0.05)


def test_new_pair_estimate_is_the_mean_rate_of_simulated_pairs_without_a_click():
    generator = np.random.default_rng(0)
    rates = generator.exponential(5.0, 400_000)
    expected_rate = rates[generator.poisson(4 * rates) == 0].mean()

    def create_activity(period_counts):
        recent_clicks = np.full(len(period_counts), 100.0)
        return Activity(recent_clicks * period_counts, recent_clicks, *np.zeros((2, len(period_counts))))

    # The pair has existed for 4 periods, whether the ad or the keyword is newer. The last ad is new.
    clicks = discount_unclicked_pairs(np.full(3, 5.0), create_activity([4, 9, 0]), create_activity([9, 4, 9]))

    np.testing.assert_allclose(clicks, [expected_rate, expected_rate, 5.0], rtol=0.03)


def test_forecasts_sum_to_weekly_traffic_of_logs(recommender):
    graph = recommender.graph
    ad_nodes = np.arange(graph.counts["ad"])
    weekly_clicks = graph.get_click_counts(ad_nodes).weights.sum() * 7 / graph.metadata["days"]
    # The remainder is the clicks of keywords that no list has.
    assert 0.75 < rank_ads(recommender, ad_nodes)["expected_clicks"].sum() / weekly_clicks < 1.1


@pytest.mark.parametrize("kind", ["own", "new"])
def test_scores_agree_with_later_clicks_of_validation_ads(recommender, kind):
    points = pl.DataFrame(recommender.ranking.summary["forecast"][f"{kind}_reliability"])
    predicted, observed = (points["pairs"] * points[column] for column in ("score", "observed"))
    assert len(points) >= 3
    assert ((predicted - observed).abs() < 4 * predicted.sqrt() + 2).all()


def test_stopped_keyword_leaves_lists(recommender, monkeypatch):
    ad_nodes = np.arange(100)
    keyword = rank_ads(recommender, ad_nodes, 20)["keyword"].mode().min()
    history = recommender.graph.click_history
    activity = history._activity["keyword"].copy()
    # 200 clicks, none of them in the second half of the period since the first.
    activity[keyword] = Activity(clicks=200, recent_clicks=1, trend=-2, inactivity=np.log(2))
    monkeypatch.setitem(history._activity, "keyword", activity)
    assert keyword not in rank_ads(recommender, ad_nodes)["keyword"]


def test_converted_log_odds_rise_with_traffic_of_ad(recommender):
    ad_nodes = np.arange(recommender.graph.counts["ad"])
    activity = recommender.graph.click_history.get_activity("ad", ad_nodes)
    sorted_nodes = np.argsort(activity.recent_clicks)[(activity.clicks == 0).sum() :]
    low, high = recommender.ranking.convert_log_odds(sorted_nodes[[0, -1]], np.full(2, -3.0))
    assert low < high


def test_undated_clicks_add_no_rate(recommender, monkeypatch):
    graph = recommender.graph
    ad_nodes = np.arange(50)
    expected_total = rank_ads(recommender, ad_nodes)["expected_clicks"].sum()
    clicks = graph.get_direct_edges("ad_click")
    undated_clicks = clicks.truncate_rows(1).replace_weights(np.full((clicks.lengths > 0).sum(), 1e5))
    monkeypatch.setattr(graph, "relations", [*graph.relations, "ad_undated_click"])
    monkeypatch.setitem(graph._ragged_arrays, "full/ad_undated_click", undated_clicks)
    assert rank_ads(recommender, ad_nodes)["expected_clicks"].sum() < 1.5 * expected_total
