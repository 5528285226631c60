"""A list must not depend on `top_k`, other than by its length."""

import itertools

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hetmatch_tf
from hetmatch_tf.query import Query
from hetmatch_tf.rank.features import Featurizer
from tests.support import read_logs

pytestmark = pytest.mark.slow

TOP_K_VALUES = (20, 130, 131, 200, 201, 330, 700)
MAX_TOP_K = 1000
ADS = [{"ad_id": "ad-0"}, {"ad_id": "ad-1"}, {"ad_id": "ad-2"}, {"title": "belta cornix"}, {"title": "hupko"}]


@pytest.fixture
def unfiltered_recommender(single_category_directory):
    recommender = hetmatch_tf.load(single_category_directory)
    recommender.ranking.summary.update(threshold=0.0, min_score=0.0)
    return recommender


def suggest_tables(recommender, ads, top_k, exclude="none"):
    return recommender.suggest_tables([Query(**ad, top_k=top_k, exclude=exclude) for ad in ads])


def assert_prefix_property(recommender, ads, exclude):
    longest_tables = suggest_tables(recommender, ads, MAX_TOP_K, exclude)
    for longest in longest_tables:
        assert longest["keyword"].is_unique().all()
        assert longest["score"].is_sorted(descending=True)
    for top_k in TOP_K_VALUES:
        for table, longest in zip(
            suggest_tables(recommender, ads, top_k, exclude), longest_tables, strict=True
        ):
            assert_frame_equal(
                table.drop("expected_clicks"),
                longest.head(top_k).drop("expected_clicks"),
                rel_tol=0,
                abs_tol=1.5e-6,
            )
            assert_frame_equal(table, longest.head(top_k), abs_tol=1.5e-3)
    return [len(table) for table in longest_tables]


@pytest.mark.parametrize("exclude", ["none", "seen"])
def test_list_is_prefix_of_longer_list(unfiltered_recommender, exclude):
    assert unfiltered_recommender.matcher.index.tuning
    assert assert_prefix_property(unfiltered_recommender, ADS, exclude) == [MAX_TOP_K] * len(ADS)


def test_filtered_list_is_prefix_of_longer_list(monkeypatch, recommender):
    monkeypatch.setitem(recommender.ranking.summary, "min_score", 0)  # It would end every list in its head.
    assert recommender.ranking.summary["threshold"] > 0
    ads = [{"ad_id": ad_id} for ad_id in recommender.graph.read_ids("ad")[::15]]
    assert max(assert_prefix_property(recommender, ads, "bid")) > 130


def test_tail_is_independent_of_batch(unfiltered_recommender):
    # `ad-0` has a long head, so the first page is computed for only a part of the batch.
    for ad, table in zip(ADS, suggest_tables(unfiltered_recommender, ADS, 280), strict=True):
        (expected,) = suggest_tables(unfiltered_recommender, [ad], 280)
        assert_frame_equal(table, expected, abs_tol=1.5e-3)


def test_tail_features_are_relative_to_head(monkeypatch, unfiltered_recommender):
    compute_features = Featurizer.compute_features
    best_scores = []

    def record_best_score(featurizer, candidates):
        features = compute_features(featurizer, candidates)
        best_scores.append(features["towers/score"][0] - features["towers/gap"][0])
        return features

    monkeypatch.setattr(Featurizer, "compute_features", record_best_score)
    # In this order, the head starts with the towers' best keyword.
    unfiltered_recommender.ranking.summary["order"] = "towers"
    unfiltered_recommender.suggest(title="belta cornix", top_k=MAX_TOP_K)
    head_score, *page_scores = best_scores
    assert page_scores == pytest.approx([head_score] * 3, abs=1e-4)


def test_tail_contains_own_queries_beyond_head(unfiltered_recommender, single_category_directory):
    clicks = read_logs(single_category_directory.parent / "logs")["ad_clicks"].filter(ad_id="ad-0")
    (table,) = suggest_tables(unfiltered_recommender, [{"ad_id": "ad-0"}], MAX_TOP_K)
    own_queries = table.filter(pl.col("reason").str.starts_with("Already"))
    assert len(own_queries) == 260
    assert set(own_queries["keyword"]) == set(clicks["keyword"])


def test_tail_applies_exclusions_and_negatives(unfiltered_recommender):
    (full_table,) = suggest_tables(unfiltered_recommender, [{"ad_id": "ad-1"}], MAX_TOP_K)
    excluded = full_table["keyword"][300:].to_list()
    query = Query("ad-1", top_k=MAX_TOP_K, exclude="none", exclude_keywords=excluded)
    (table,) = unfiltered_recommender.suggest_tables([query])
    # All keywords of the category but the excluded ones and the ad's negative.
    assert len(table) == 1431 - 700 - 1
    assert not set(table["keyword"]) & {*excluded, "belta belnix"}


def test_tail_applies_relevance_filter(unfiltered_recommender):
    lengths = []
    for threshold in (0.0, 0.05, 0.3):
        unfiltered_recommender.ranking.summary["threshold"] = threshold
        lengths.append(len(unfiltered_recommender.suggest("ad-2", top_k=MAX_TOP_K)))
    assert lengths[0] == MAX_TOP_K
    assert all(longer > shorter for longer, shorter in itertools.pairwise(lengths))
    assert lengths[1] > 210


def test_short_head_gets_no_tail(unfiltered_recommender):
    unfiltered_recommender.ranking.summary["threshold"] = 0.45
    ads = [{"ad_id": f"ad-{index}"} for index in range(1, 30)]
    head_lengths = np.array([len(table) for table in suggest_tables(unfiltered_recommender, ads, 130)])
    lengths = np.array([len(table) for table in suggest_tables(unfiltered_recommender, ads, MAX_TOP_K)])
    is_short = head_lengths < 130
    assert is_short.any()
    np.testing.assert_array_equal(lengths[is_short], head_lengths[is_short])
