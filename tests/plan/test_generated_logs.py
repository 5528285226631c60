"""A plan for many advertisers, checked against the generated logs that the model was trained on."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetmatch_tf.plan import batches
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.addition_codes import AdditionReason
from hetmatch_tf.plan.graph_source import read_graph_source
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.text.normalization import normalize_keyword

MAX_ADD = 6


def plan_rows(recommender):
    """Returns the rows of each batch."""
    settings = PlanSettings(max_add=MAX_ADD, min_conversions=1)
    source = read_graph_source(recommender.graph)
    plans = Planner(source, settings, recommender).plan_batches(select_ads(source, settings))
    return [plan.rows for plan in plans]


def read_log_table(logs_directory, table_name):
    table = pl.read_parquet(logs_directory / f"{table_name}.parquet")
    return table.with_columns(pl.col("^keyword$").map_elements(normalize_keyword, str))


@pytest.fixture(scope="module")
def rows(recommender):
    return pl.concat(plan_rows(recommender))


@pytest.fixture(scope="module")
def additions(rows):
    return rows.filter(action="add")


def test_additions_are_unique_within_advertiser(additions, logs_directory):
    bids = read_log_table(logs_directory, "bids").join(read_log_table(logs_directory, "ads"), "ad_id")
    assert additions.join(bids, ["advertiser_id", "keyword"]).is_empty()
    assert additions.select("advertiser_id", "keyword").is_unique().all()


def test_additions_exclude_negative_keywords(additions, logs_directory):
    for rule in read_log_table(logs_directory, "negatives").iter_rows(named=True):
        rows = additions if rule["ad_id"] is None else additions.filter(ad_id=rule["ad_id"])
        assert rule["keyword"] not in rows["keyword"]
        if rule["match_type"] != "exact":
            assert not any(f" {rule['keyword']} " in f" {keyword} " for keyword in rows["keyword"])


def test_additions_respect_limits_and_order(additions, logs_directory):
    ads = additions.group_by("ad_id").agg(
        pl.len(),
        pl.sum("expected_spend"),
        is_ordered=pl.col("money_at_stake").round_sig_figs(6).diff().max().fill_null(0) <= 0,
    )
    ads = ads.join(read_log_table(logs_directory, "ads"), "ad_id")
    assert ads["len"].max() == MAX_ADD
    assert (ads["expected_spend"] <= ads["budget"] + 1e-9).all()
    assert ads["is_ordered"].all()
    assert additions["conversions"].count() > 100
    assert (additions["bid"] > 0).all()


def test_model_suggestions_are_new_to_their_ad(additions, logs_directory):
    suggestions = additions.filter(reason_code=AdditionReason.MODEL_SUGGESTION)
    assert len(suggestions) > 100
    assert suggestions["score"].count() == suggestions["reason"].count() == len(suggestions)
    assert suggestions.join(read_log_table(logs_directory, "ad_clicks"), ["ad_id", "keyword"]).is_empty()


def test_plan_is_independent_of_batch_size(recommender, rows, monkeypatch):
    monkeypatch.setattr(batches, "ADS_PER_BATCH", 250)
    batch_rows = plan_rows(recommender)
    assert len(batch_rows) == 3
    columns = ["ad_id", "action", "keyword", "match_type", "bid", "rank"]
    assert_frame_equal(pl.concat(batch_rows).select(columns), rows.select(columns), check_row_order=False)
