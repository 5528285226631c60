"""The decayed clicks that the forecast reads."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.graph.build.click_history import HALF_LIVES_DAYS, choose_half_life
from hetmatch_tf.graph.store import TRAIN, Graph
from tests.support import build_test_graph

START_TIME = datetime(2026, 1, 1)
DAY_COUNT = 60


def draw_clicks():
    """Steady traffic in daily rows, and a promotion that 20 ads get on days 25 to 29."""
    random = np.random.default_rng(0)
    draws = zip(*(random.integers(limit, size=4000).tolist() for limit in (50, 40, DAY_COUNT)), strict=True)
    rows = [(f"a{ad}", f"query {keyword}", day) for ad, keyword, day in draws]
    rows += [(f"a{ad}", "promotion", day) for ad in range(20) for day in range(25, 30)]
    clicks = pl.DataFrame(rows, ["ad_id", "keyword", "day"], orient="row")
    return clicks.with_columns(time=START_TIME + pl.duration(days="day"))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_test_graph(tmp_path_factory.mktemp("history"), {"ad_clicks": draw_clicks().drop("day")})


def convert_to_dict(graph, rows):
    pairs = zip(graph.read_ids("ad")[rows.row_indices], graph.read_ids("keyword")[rows.values], strict=True)
    return dict(zip(pairs, rows.weights.tolist(), strict=True))


def sum_by_pair(clicks, value):
    return {
        (ad_id, text): total for ad_id, text, total in clicks.group_by("ad_id", "keyword").agg(value).rows()
    }


def test_training_history_has_no_later_click_and_no_new_ad(graph):
    history = Graph(graph.directory, TRAIN).click_history
    is_later = pl.col("day") >= DAY_COUNT - history.horizon_days
    new_ad_ids = graph.read_ids("ad")[graph.held_out.filter("new_ad")["ad"]]
    assert len(new_ad_ids) > 0
    earlier_clicks = draw_clicks().filter(~is_later, ~pl.col("ad_id").is_in(new_ad_ids.implode()))
    assert convert_to_dict(graph, history.clicks) == sum_by_pair(earlier_clicks, pl.len())
    later_clicks = sum_by_pair(draw_clicks().filter(is_later), pl.len())
    assert convert_to_dict(graph, history.read_later_clicks()) == later_clicks
    assert len(history.read_holdout_ads()) == 50


def test_recent_clicks_are_decayed_and_sum_to_latest_traffic(graph):
    history = graph.click_history
    clicks = draw_clicks().with_columns(weight=2 ** (pl.col("day") / history.half_life_days))
    latest_total = (clicks["day"] >= DAY_COUNT - history.horizon_days).sum()
    expected = sum_by_pair(clicks, pl.sum("weight") * latest_total / clicks["weight"].sum())
    assert convert_to_dict(graph, history.recent_clicks) == pytest.approx(expected, rel=1e-4)
    assert convert_to_dict(graph, graph.get_click_counts(np.arange(50))) == sum_by_pair(clicks, pl.len())


def test_keyword_totals_are_merged_across_shards(graph, tmp_path):
    """Nearly every keyword is in each shard, so the totals are merged before the last shard is read."""
    sharded_graph = build_test_graph(tmp_path, {"ad_clicks": draw_clicks().drop("day")}, min_shards=6)
    keywords = np.arange(graph.counts["keyword"])
    activity = sharded_graph.click_history.get_activity("keyword", keywords)
    expected_clicks = dict(draw_clicks().group_by("keyword").len().rows())
    assert dict(zip(sharded_graph.read_ids("keyword"), activity.clicks, strict=True)) == expected_clicks
    np.testing.assert_allclose(activity, graph.click_history.get_activity("keyword", keywords), atol=1e-4)


def test_only_stopped_keyword_is_inactive(graph):
    index = graph.read_ids("keyword").index_of("promotion")
    activity = graph.click_history.get_activity("keyword", np.arange(graph.counts["keyword"]))
    days = draw_clicks()["day"]
    assert activity.inactivity[index] == pytest.approx(
        np.log((days >= 25).sum() / days.is_between(25, 36).sum())
    )
    assert np.flatnonzero(activity.inactivity).tolist() == [index]
    assert not np.any(graph.click_history.get_activity("keyword", np.array([-1])))


@pytest.mark.parametrize(
    ("is_drifting", "expected"), [(True, HALF_LIVES_DAYS[:2]), (False, HALF_LIVES_DAYS[-3:])]
)
def test_half_life_is_short_only_if_demand_drifts(is_drifting, expected):
    random = np.random.default_rng(0)
    days = random.integers(DAY_COUNT, size=30_000)
    keywords = random.integers(200, size=len(days)) + days * 20 * is_drifting
    rows = pl.DataFrame({"keyword": keywords, "day": days}).with_columns(
        ad=0, clicks=1.0, time=START_TIME + pl.duration(days="day")
    )
    assert choose_half_life(rows, START_TIME + timedelta(days=55)) in expected
    assert choose_half_life(rows, START_TIME + timedelta(days=DAY_COUNT)) is None


def test_logs_without_times_have_no_history(tmp_path):
    graph = build_test_graph(tmp_path, {"ad_clicks": draw_clicks().drop("day", "time")})
    assert graph.click_history is None
