"""The columns and tables that an import keeps, and its account of every row."""

from datetime import datetime

import polars as pl
import pytest

from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.platforms.result import RowTotals, SkipReason, TotalStatus
from tests.support import build_test_graph

GOOGLE_TERMS = """1 May 2026 - 31 May 2026
Search term,Keyword,Campaign,Campaign type,Ad group,Campaign status,Currency,Clicks,Cost,Conv. value,Device
Weiße Socken,[socks],Run,Search,Socks,Paused,EUR,3,1.50,20.00,Tablets
Weiße Socken,[socks],Run,Search,Socks,Paused,EUR,1,0.50,5.00,Computers
weisse socken,wool,Run,Search,Socks,Paused,EUR,2,1.00,0.00,Tablets
,wool,Run,Search,Socks,Paused,EUR,4,2.00,0.00,Tablets
Total: Search terms,,,,,,,10,5.00,25.00,
"""
AMAZON_TERMS = """Date,Portfolio name,Campaign Name,Ad Group Name,Targeting,Match Type,Customer Search Term,\
Clicks,Spend,7 Day Total Sales,7 Day Advertised SKU Sales,7 Day Other SKU Sales
2026-05-02,Feet,Auto,Socks,close-match,-,wool socks,5,2.50,30.00,20.00,10.00
2026-05-02,Feet,Auto,Socks,substitutes,-,b0abcd1234,9,4.00,8.00,8.00,0.00
"""
AMAZON_TARGETS = """Date,Campaign Name,Ad Group Name,Targeting,Match Type,Clicks,Spend,7 Day Total Sales
2026-05-02,Hand,Socks,socks,BROAD,3,1.00,7.00
2026-05-03,Hand,Socks,socks,BROAD,1,0.50,2.00
2026-05-02,Auto,Socks,close-match,-,30,12.00,0.00
2026-05-02,Rivals,Socks,"asin=""B0ABCD1234\""",-,6,3.00,0.00
"""
AMAZON_BULK = """Product,Entity,Campaign ID,Ad Group ID,Campaign Name,Ad Group Name,State,\
Ad Group Default Bid,ASIN (Informational only),Keyword Text,Match Type,Product Targeting Expression
Sponsored Products,Campaign,1,,Auto,,enabled,,,,,
Sponsored Products,Ad Group,1,2,,Socks,paused,0.40,,,,
Sponsored Products,Product Ad,1,2,,,enabled,,B0SOCKS002,,,
Sponsored Products,Product Ad,1,2,,,enabled,,B0SOCKS001,,,
Sponsored Products,Negative Product Targeting,1,2,,,enabled,,,,,"asin=""B0RIVAL001\"""
"""
ORGANIC_QUERIES = "Top queries,Clicks,Impressions,CTR,Position\nwool socks,4,80,5%,2.5\n"
KEYWORD_IDEAS = "Keyword,Currency,Avg. monthly searches,Competition\nski socks,USD,700,Low\n"
FEED = "id,title\n1,Sock\n1,Sock again\n"


@pytest.fixture(scope="module")
def mixed_import(run_import):
    return run_import(AMAZON_TERMS, AMAZON_TARGETS, AMAZON_BULK, ORGANIC_QUERIES, KEYWORD_IDEAS, FEED)


@pytest.fixture(scope="module")
def google_import(run_import):
    return run_import(GOOGLE_TERMS)


def test_clicks_keep_sales_keyword_spelling_and_period(google_import):
    columns = ("bid_keyword", "bid_match_type", "keyword", "query_text", "count", "sales")
    assert google_import.read_rows("ad_clicks", *columns) == [
        ("socks", "exact", "weisse socken", "Weiße Socken", 4, 25),
        ("wool", "broad", "weisse socken", None, 2, 0),
    ]
    expected_period = (None, datetime(2026, 5, 1), datetime(2026, 5, 31))
    assert google_import.read_rows("ad_clicks", "time", "period_start", "period_end") == [expected_period] * 2
    assert google_import.read_rows("ads", "currency", "campaign_type", "campaign_status", "status") == [
        ("EUR", "search", "paused", "paused")
    ]


def test_summary_accounts_for_every_row(google_import):
    assert google_import.report.reconciliation.status == TotalStatus.MATCH
    assert google_import.text.splitlines()[3:8] == [
        "  5 rows below the header:",
        "    read into ad_clicks: 3 rows, 6 clicks, cost 3.00",
        "    left out, because they are totals: 1 row",
        "    left out, because they have no search term, keyword or product id: 1 row, 4 clicks, cost 2.00",
        "  columns not read: 'Device'",
    ]


def test_outcomes_add_up_to_input_rows(mixed_import):
    for report in mixed_import.result.reports:
        outcomes = [*report.written.values(), *report.skipped.values()]
        assert sum(totals.row_count for totals in outcomes) == report.input_row_count


def test_targets_are_kept_apart_from_bids(mixed_import):
    assert mixed_import.read_rows("bids", "keyword", "clicks", "sales", "period_start", "period_end") == [
        ("socks", 4, 9, datetime(2026, 5, 2), datetime(2026, 5, 3))
    ]
    assert mixed_import.read_rows("ad_targets", "target_type", "target", "clicks", "bid") == [
        ("automatic", "close-match", 30, 0.4),
        ("product", 'asin="B0ABCD1234"', 6, None),
    ]
    expected = {"bids": RowTotals(2, 4, 1.5), "ad_targets": RowTotals(2, 36, 15)}
    assert expected in [report.written for report in mixed_import.result.reports]


def test_amazon_products_and_settings_are_kept(mixed_import):
    columns = ("bid_target", "sales", "advertised_sales", "other_sales")
    assert mixed_import.read_rows("ad_clicks", *columns) == [("close-match", 30, 20, 10)]
    assert mixed_import.read_rows("product_terms", "product", *columns) == [
        ("B0ABCD1234", "substitutes", 8, 8, 0)
    ]
    assert mixed_import.read_rows("negative_products", "ad_id", "target") == [
        ("amazon/Auto/Socks", 'asin="B0RIVAL001"')
    ]
    columns = (
        "portfolio",
        "advertised_products",
        "attribution_days",
        "default_bid",
        "campaign_status",
        "status",
    )
    expected = ("amazon/Auto/Socks", "Feet", "B0SOCKS001; B0SOCKS002", 7, 0.4, "enabled", "paused")
    assert mixed_import.read_rows("ads", "ad_id", *columns)[0] == expected


def test_volumes_organic_clicks_and_items_pass_check(mixed_import):
    assert mixed_import.read_rows("keywords", "keyword", "searches") == [("ski socks", 700)]
    assert mixed_import.read_rows("item_clicks", "item_id", "keyword", "count") == [("site", "wool socks", 4)]
    assert mixed_import.read_rows("items", "item_id", "title") == [("1", "Sock"), ("site", None)]
    assert any(SkipReason.REPEATED_ITEM in report.skipped for report in mixed_import.result.reports)
    assert check_logs(str(mixed_import.directory), ReadOptions()).problems == []


def test_own_columns_with_new_names_are_not_damaged(tmp_path):
    (tmp_path / "ads.csv").write_text("ad_id,default_bid,campaign_type,currency\n1,high,spring sale,points\n")
    (tmp_path / "ad_clicks.csv").write_text(
        "ad_id,keyword,sales,bid_match_type,period_start\n1,socks,team A,fuzzy,Q1\n"
    )

    result = check_logs(str(tmp_path), ReadOptions())

    assert result.damaged.is_empty()
    assert result.tables["ad_clicks"].row_count == 1


@pytest.mark.slow
def test_graph_ignores_auxiliary_tables_and_mixes_no_currencies(tmp_path):
    ad_ids = [f"ad{index}" for index in range(6)]

    graph = build_test_graph(
        tmp_path,
        {
            "ads": pl.DataFrame({"ad_id": ad_ids, "advertiser_id": ad_ids, "currency": ["EUR", "JPY"] * 3}),
            "bids": pl.DataFrame({"ad_id": ad_ids, "keyword": "socks", "bid": [1.0, 150.0] * 3}),
            "negatives": pl.DataFrame({"ad_id": ["unlisted"], "keyword": "cheap"}),
            "product_terms": pl.DataFrame({"ad_id": ["unlisted"], "product": "B0ABCD1234"}),
            "ad_targets": pl.DataFrame({"ad_id": ["ad0"], "target": "close-match"}),
        },
    )

    assert graph.counts["ad"] == len(ad_ids)
    assert graph.keywords.select("keyword", "bid_low", "bid_high").rows() == [("socks", None, None)]
