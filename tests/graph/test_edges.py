"""Edges and statistics, on logs that are small enough to compute the expected graph by hand."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from tests.support import build_rows, build_test_graph, get_named_edges


def create_time(day, hour=0):
    return datetime(2026, 3, day, hour)


LOGS = {
    "ads": build_rows(
        "ad_id title advertiser_id item_id",
        ("007", "Glass kettle", "x", "i1"),
        ("b", "Steel kettle", "x", None),
        ("c", None, "y", "i2"),
    ),
    "items": build_rows("item_id title", ("i1", "Glass kettle"), ("i2", "Steel pot"), ("i3", "Mug")),
    "ad_clicks": build_rows(
        "ad_id keyword count time page_id session_id impressions cost conversions quality",
        ("007", "Kettle", 1, create_time(1, 1), "p1", "s1", 10, 0.5, 0, 1.0),
        ("007", " ＫＥＴＴＬＥ", 3, create_time(2), "p2", "s2", 30, 1.5, 1, 0.2),
        ("007", "glass  kettle", 2, create_time(1, 2), "p3", "s1", 5, 1.0, 0, None),
        ("b", "kettle", 1, create_time(1, 1), "p1", "s1", 10, 1.0, 1, None),
        ("b", "mug", 0, create_time(3), "p4", "s3", 7, 0.0, 0, None),
        ("c", "pot", 5, create_time(1, 4), None, "s1", 9, 2.0, 0, None),
    ),
    "item_clicks": build_rows(
        "item_id keyword time page_id session_id",
        ("i1", "kettle", create_time(1, 1), "p1", "s1"),
        ("i1", "kettle", create_time(2), "p2", "s2"),
        ("i3", "mug", create_time(1, 3), "p5", "s1"),
        ("i3", "mug", create_time(3), "p4", "s3"),
        ("i2", "pot", create_time(1, 4), None, "s1"),
    ),
    "bids": build_rows(
        "ad_id keyword bid time",
        ("007", "kettle", 9.0, datetime(2020, 1, 1)),
        ("007", "kettle", 1.0, datetime(2021, 1, 1)),
        ("b", "kettle", 2.0, None),
        ("c", "mug", 4.0, None),
    ),
    "auctions": build_rows(
        "auction_id keyword",
        *(("1", keyword) for keyword in ("kettle", "pot", "mug", "pot")),
        *(("2", keyword) for keyword in ("kettle", "pot")),
    ),
}

CLICKS = {("007", "kettle"): 4, ("007", "glass kettle"): 2, ("b", "kettle"): 1, ("c", "pot"): 5}
BIDS = {("007", "kettle"): 1, ("b", "kettle"): 1, ("c", "mug"): 1}
LINKS = CLICKS | {("007", "kettle"): 5, ("b", "kettle"): 2, ("c", "mug"): 1}
ITEM_CLICKS = {("i1", "kettle"): 2, ("i3", "mug"): 2, ("i2", "pot"): 1}
# These come from pages p1 and p2. The ad row of p4 has no click. c and i2 have no page, but share a session.
CO_CLICKS = {("007", "i1"): 2, ("b", "i1"): 1, ("c", "i2"): 1}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_test_graph(tmp_path_factory.mktemp("edges"), LOGS)


def reverse_edges(edges):
    return {(target, source): weight for (source, target), weight in edges.items()}


@pytest.mark.parametrize(
    ("forward_relation", "reverse_relation", "expected"),
    [
        ("ad_click", "keyword_click", CLICKS),
        ("ad_bid", "keyword_bid", BIDS),
        ("ad_link", "keyword_link", LINKS),
        ("item_click", "keyword_item", ITEM_CLICKS),
        ("ad_co_click", "item_co_click", CO_CLICKS),
    ],
)
def test_relation_has_weighted_edges_in_both_directions(graph, forward_relation, reverse_relation, expected):
    source_type = forward_relation.split("_")[0]
    target_type = reverse_relation.split("_")[0]
    assert get_named_edges(graph, forward_relation, source_type, target_type) == expected
    assert get_named_edges(graph, reverse_relation, target_type, source_type) == reverse_edges(expected)


@pytest.mark.parametrize(
    ("relation", "expected"),
    [
        ("keyword_auction", {("kettle", "pot"): 2, ("kettle", "mug"): 1, ("mug", "pot"): 1}),
        ("keyword_co_click", {("kettle", "glass kettle"): 1}),
        ("keyword_session", {("kettle", "glass kettle"): 1, ("glass kettle", "mug"): 1, ("mug", "pot"): 1}),
    ],
)
def test_keyword_relation_has_symmetric_counts(graph, relation, expected):
    assert get_named_edges(graph, relation, "keyword", "keyword") == expected | reverse_edges(expected)


def test_conversion_relation_omits_pairs_without_conversions(graph):
    assert get_named_edges(graph, "ad_conversion", "ad", "keyword") == {
        ("007", "kettle"): 1,
        ("b", "kettle"): 1,
    }


def test_item_relation_links_ad_to_its_item(graph):
    assert get_named_edges(graph, "ad_item", "ad", "item") == {("007", "i1"): 1, ("c", "i2"): 1}


def test_advertiser_relations_sum_bids_of_all_its_ads(graph):
    keywords = graph.read_ids("keyword")
    (advertiser,) = graph.get_edges("ad_advertiser")[graph.read_ids("ad").index_of("b")]

    bids = graph.get_edges("advertiser_bid").take_rows([advertiser])
    assert keywords.gather(bids.values).to_list() == ["kettle"]
    assert bids.weights.tolist() == [2]

    bidders = graph.get_edges("keyword_advertiser").take_rows([keywords.index_of("kettle")])
    assert bidders.values.tolist() == [advertiser]
    assert bidders.weights.tolist() == [2]


def test_keyword_statistics_aggregate_all_pairs(graph):
    statistics = graph.keywords.filter(keyword="kettle").row(0, named=True)
    expected = {"clicks": 5, "item_clicks": 2, "impressions": 50, "cost": 3, "conversions": 2, "ads": 2}
    # The quality is (1 + 3 * 0.2) / 4. Only each ad's latest bid counts, and both ads have one advertiser.
    expected |= {"quality": 0.4, "bid_price": 1.5, "bid_count": 2, "bidders": 1}
    assert {name: statistics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("ad_id", "expected"), [("c", ["steel", "pot"]), ("007", ["glass", "kettle"])])
def test_ad_title_falls_back_to_item_title_only_if_missing(graph, ad_id, expected):
    words = graph.get_texts("ad").title[graph.read_ids("ad").index_of(ad_id)]
    assert graph.vocabulary.words.gather(words).to_list() == expected


def test_get_click_counts_excludes_bids(graph):
    ad_ids = graph.read_ids("ad")
    clicks = graph.get_click_counts(np.array([ad_ids.index_of("c"), -1, ad_ids.index_of("007")]))
    assert clicks.lengths.tolist() == [1, 0, 2]
    assert graph.read_ids("keyword").gather(clicks.values).to_list() == ["pot", "kettle", "glass kettle"]
    assert clicks.weights.tolist() == [5, 4, 2]


def test_get_edges_falls_back_to_bids_but_click_counts_do_not(tmp_path):
    graph = build_test_graph(tmp_path, {"bids": build_rows("ad_id keyword", ("a", "tea"))})
    assert graph.get_edges("ad_click").lengths.tolist() == [1]
    assert graph.get_click_counts(np.array([0])).lengths.tolist() == [0]


def test_build_graph_rejects_logs_without_clicks_or_bids(tmp_path):
    with pytest.raises(InputError, match=r"ad_clicks\.parquet: no row has a click or a bid"):
        build_test_graph(tmp_path, {"ad_clicks": build_rows("ad_id keyword count", ("a", "tea", 0))})


def test_metadata_notes_ids_missing_from_ads_table(tmp_path):
    clicks = build_rows("ad_id keyword", ("a", "tea"), ("b", "tea"), ("c", "tea"))
    graph = build_test_graph(tmp_path, {"ads": [{"ad_id": "a"}], "ad_clicks": clicks})
    assert "2 ad ids in ad_clicks are not in ads, so have no text." in graph.metadata["notes"]


def test_metadata_days_cover_only_click_times(tmp_path):
    clicks = build_rows(
        "ad_id keyword time",
        ("a", "tea", create_time(1)),
        ("a", "pot", create_time(27)),
        ("a", "tea", create_time(28)),
    )
    bids = build_rows("ad_id keyword time", ("a", "tea", datetime(2020, 1, 1)))
    assert build_test_graph(tmp_path, {"ad_clicks": clicks, "bids": bids}).metadata["days"] == 28


def test_neighbours_are_sorted_by_descending_weight_then_node_index(tmp_path):
    counts = {f"k{index}": count for index, count in enumerate([0.5, 3.0, 3.0, 3.0, 70_000.0, 1.0] * 5)}
    clicks = [{"ad_id": "a", "keyword": keyword, "count": count} for keyword, count in counts.items()]
    graph = build_test_graph(tmp_path, {"ad_clicks": clicks})
    expected = sorted(graph.read_ids("keyword"), key=lambda keyword: -counts[keyword])
    assert [keyword for _, keyword in get_named_edges(graph, "ad_click", "ad", "keyword")] == expected


# A session with more clicks is automated, and has no edges.
@pytest.mark.parametrize(("group_column", "group_size"), [("page_id", 1000), ("session_id", 50)])
def test_large_group_has_bounded_edge_count(tmp_path, group_column, group_size):
    def build_clicks(node_type):
        large_group = [(f"{node_type}{index}", f"k{index}", "large") for index in range(group_size)]
        small_group = [(f"{node_type}-x", "tea", "small")]
        return build_rows(f"{node_type}_id keyword {group_column}", *large_group, *small_group)

    auctions = [{"auction_id": "1", "keyword": f"k{index}"} for index in range(group_size)]
    tables = {"ad_clicks": build_clicks("ad"), "item_clicks": build_clicks("item"), "auctions": auctions}
    graph = build_test_graph(tmp_path, tables)

    co_clicks = get_named_edges(graph, "ad_co_click", "ad", "item")
    assert co_clicks["ad-x", "item-x"] == 1
    # A page contributes 20 ads and 20 items, and an auction contributes 10 keywords.
    assert len(co_clicks) == 20 * 20 + 1
    assert graph.metadata["edges"]["keyword_auction"] == 10 * 9


def test_keyword_relations_keep_only_top_keywords(tmp_path):
    clicks = [{"ad_id": "a", "keyword": f"k{count}", "count": count} for count in range(1, 8)]
    auctions = [
        {"auction_id": str(index), "keyword": keyword}
        for index in range(60)
        for keyword in ("hub", f"k{index}")
    ]
    graph = build_test_graph(tmp_path, {"ad_clicks": clicks, "auctions": auctions})
    co_clicks = get_named_edges(graph, "keyword_co_click", "keyword", "keyword")
    assert {source for source, _ in co_clicks} == {"k3", "k4", "k5", "k6", "k7"}
    assert len(graph.get_edges("keyword_auction")[graph.read_ids("keyword").index_of("hub")]) == 50


def test_co_clicks_table_replaces_derived_co_clicks(tmp_path):
    co_clicks = build_rows("ad_id item_id count", ("b", "i3", 2), ("b", "i3", 1), ("c", "i1", 0))
    graph = build_test_graph(tmp_path, LOGS | {"co_clicks": co_clicks})
    assert get_named_edges(graph, "ad_co_click", "ad", "item") == {("b", "i3"): 3}


def test_bid_range_requires_five_advertisers_and_averages_halves(tmp_path):
    prices = [1.0, 2.0, 6.0, 10.0, 20.0]
    # Ads a4 and a5 have the same advertiser.
    ads = [{"ad_id": f"a{index}", "advertiser_id": f"v{min(index, 4)}"} for index in range(6)]
    bids = [(f"a{index}", "five", price) for index, price in enumerate(prices)]
    bids += [(f"a{index + 1}", "four", price) for index, price in enumerate(prices)]
    graph = build_test_graph(tmp_path, {"ads": ads, "bids": build_rows("ad_id keyword bid", *bids)})
    bid_ranges = graph.keywords.select("keyword", "bidders", "bid_low", "bid_high").sort("keyword").rows()
    assert bid_ranges == [("five", 5, 3, 12), ("four", 4, None, None)]


def test_pair_metric_without_values_is_null(tmp_path):
    clicks = build_rows("ad_id keyword conversions", ("a", "tea", None), ("a", "pot", 0), ("a", "pot", None))
    graph = build_test_graph(tmp_path, {"ad_clicks": clicks})
    pairs = pl.read_parquet(f"{graph.directory}/ad_pairs")
    keywords = graph.read_ids("keyword").gather(pairs["keyword"])
    assert dict(zip(keywords, pairs["conversions"], strict=True)) == {"tea": None, "pot": 0}
