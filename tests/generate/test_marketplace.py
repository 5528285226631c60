"""The generated logs have the tables, the noise and the distributions of real ones."""

import itertools
from datetime import timedelta

import polars as pl
import pytest

from hetmatch_tf.generate.catalog import create_leaf_categories
from hetmatch_tf.generate.words import load_word_lists

AD_COUNT = 1500
PAIR_KEY = ["ad_id", "keyword"]
EXPECTED_COLUMNS = {
    "ads": "ad_id title description category brand properties shop advertiser_id item_id budget",
    "items": "item_id title description category brand properties shop",
    "keywords": "keyword category searches shop_count",
    "ad_clicks": "ad_id keyword time count page_id session_id impressions cost conversions quality",
    "item_clicks": "item_id keyword time count page_id session_id",
    "bids": "ad_id keyword bid match_type time",
    "co_clicks": "ad_id item_id count",
    "auctions": "auction_id keyword",
    "negatives": "keyword ad_id match_type",
}


def test_generator_reproduces_release_rows(log_tables):
    # The values are from release 0.1.0. They change if any earlier random draw of a category changes.
    assert {name: len(table) for name, table in log_tables.items()} == {
        "ads": 1500,
        "items": 1882,
        "keywords": 2377,
        "ad_clicks": 27765,
        "item_clicks": 15843,
        "bids": 13242,
        "co_clicks": 5323,
        "auctions": 5034,
        "negatives": 93,
    }
    assert log_tables["ads"]["title"][0] == "Kelvine Quiet Glass Kettle, Black (MX-8721)"
    assert log_tables["ad_clicks"]["impressions"].sum() == 676120
    assert log_tables["bids"]["bid"].sum() == pytest.approx(9431.06)


def test_tables_have_all_columns(log_tables):
    assert {name: " ".join(table.columns) for name, table in log_tables.items()} == EXPECTED_COLUMNS
    assert all(column.null_count() < len(column) / 2 for table in log_tables.values() for column in table)
    assert 45 < sum(map(len, log_tables.values())) / AD_COUNT < 55


@pytest.mark.parametrize(
    ("key", "parent_table"), [("ad_id", "ads"), ("item_id", "items"), ("keyword", "keywords")]
)
def test_ids_are_unique_and_references_resolve(log_tables, key, parent_table):
    assert log_tables[parent_table][key].is_unique().all()
    for name, table in log_tables.items():
        if key in table.columns and (name, key) != ("negatives", "keyword"):
            assert set(table[key].drop_nulls()) <= set(log_tables[parent_table][key]), name


def test_catalog_has_missing_values(log_tables):
    ads = log_tables["ads"]
    assert 0.01 < ads["category"].is_null().mean() < 0.06
    assert 0.3 < log_tables["keywords"]["category"].is_null().mean() < 0.5
    assert 0.8 < ads["item_id"].is_not_null().mean() < 0.95
    assert len(log_tables["items"]) > 1.2 * ads["item_id"].count()
    assert ads["advertiser_id"].value_counts()["count"].median() >= 3


def test_new_ads_and_their_items_have_no_edges(log_tables):
    ads_with_edges = pl.concat(
        log_tables[name].select("ad_id") for name in ("ad_clicks", "bids", "co_clicks")
    )
    new_ads = log_tables["ads"].join(ads_with_edges, on="ad_id", how="anti")
    assert 0.04 < len(new_ads) / AD_COUNT < 0.06
    assert new_ads.join(log_tables["item_clicks"], on="item_id").is_empty()


def test_clicks_are_long_tailed_and_mostly_on_shared_keywords(log_tables):
    clicks = log_tables["ad_clicks"]
    for key in PAIR_KEY:
        totals = clicks.group_by(key).agg(pl.col("count").sum())["count"].sort(descending=True)
        assert totals.head(len(totals) // 10).sum() > 0.3 * totals.sum()
    assert clicks.select(pl.col("ad_id").n_unique().over("keyword") >= 3).to_series().mean() > 0.85


def test_first_click_times_span_four_weeks(log_tables):
    first_times = (
        log_tables["ad_clicks"]
        .filter(pl.col("count") > 0)
        .group_by(PAIR_KEY)
        .agg(pl.col("time").min())["time"]
    )
    assert timedelta(days=27) < first_times.max() - first_times.min() < timedelta(days=29)
    assert (first_times > first_times.max() - timedelta(days=3)).mean() > 0.04


def test_click_statistics_are_consistent(log_tables):
    clicks = log_tables["ad_clicks"]
    assert ((clicks["conversions"] <= clicks["count"]) & (clicks["count"] <= clicks["impressions"])).all()
    assert ((clicks["cost"] > 0) == (clicks["count"] > 0)).all()
    assert 0.01 < (clicks["count"] == 0).mean() < 0.1


def test_page_has_one_query_and_session_up_to_three(log_tables):
    events = pl.concat([log_tables["ad_clicks"], log_tables["item_clicks"]], how="diagonal").drop_nulls(
        "page_id"
    )
    pages = events.select("page_id", "session_id", "keyword", "time").unique()
    assert pages["page_id"].is_unique().all()
    assert set(pages.group_by("session_id").agg(pl.col("keyword").n_unique())["keyword"]) == {1, 2, 3}


def test_auctions_group_related_keywords(log_tables):
    auctions = log_tables["auctions"]
    camping_auctions = auctions.filter(keyword="kettle for camping")
    co_occurring_keywords = set(auctions.join(camping_auctions, on="auction_id", how="semi")["keyword"]) - {
        "kettle for camping"
    }
    assert co_occurring_keywords
    assert co_occurring_keywords < {phrase.format("kettle") for phrase in load_word_lists().traits["use"][0]}


def test_bids_include_unclicked_and_other_category_keywords(log_tables):
    bids = log_tables["bids"]
    unclicked_bids = bids.join(log_tables["ad_clicks"].filter(pl.col("count") > 0), on=PAIR_KEY, how="anti")
    assert 0.4 < len(unclicked_bids) / len(bids) < 0.8
    kettle_ads = log_tables["ads"].filter(category="Home > Kitchen > Kettles")
    is_kettle_keyword = bids.join(kettle_ads, on="ad_id")["keyword"].str.contains("kettle")
    assert 0.015 < 1 - is_kettle_keyword.mean() < 0.035
    assert not bids.select(PAIR_KEY).is_duplicated().any()


def test_negatives_cover_every_match_type_and_scope(log_tables):
    combinations = log_tables["negatives"].select(pl.col("ad_id").is_null(), "match_type").unique()
    assert set(combinations.rows()) == set(itertools.product((True, False), ("broad", "phrase", "exact")))


def test_private_and_part_number_queries_get_clicks(log_tables):
    session_counts = log_tables["ad_clicks"].group_by("keyword").agg(pl.col("session_id").n_unique())

    def get_session_counts(pattern):
        return session_counts.filter(pl.col("keyword").str.contains(pattern))["session_id"]

    assert get_session_counts(r"@example\.com").min() > 1
    assert get_session_counts(r"555-01\d\d").min() > 1
    assert get_session_counts("aunt odile").max() == 1
    assert len(get_session_counts(r"^[a-z]{2}-\d{4} ")) > 3
    assert not log_tables["bids"]["keyword"].str.contains("@|555-01|aunt odile").any()


def test_category_count_grows_and_sizes_are_skewed():
    assert len(create_leaf_categories(2000, seed=0)) == 12
    categories = create_leaf_categories(1_000_000, seed=0)
    sizes = [len(category.ad_numbers) for category in categories]
    assert len({category.path for category in categories}) == len(categories) > 200
    assert sum(sizes) == 1_000_000
    assert max(sizes) > 10 * min(sizes)


def test_word_lists_of_product_are_disjoint():
    words = load_word_lists()
    phrases = [phrase for values in words.traits.values() for value in values for phrase in value]
    shared_entries = [*words.colors, *words.sizes, *words.intents, *words.blocked_queries, *phrases]
    for product in words.products:
        entries = [*shared_entries, *product.subtypes, *product.materials, *product.features]
        modifiers = [entry.removesuffix(" {}") for entry in entries]
        assert len(set(modifiers)) == len(modifiers), product.noun
