"""A graph gives the planner the same data as the logs that it was built from."""

from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetmatch_tf.plan.graph_source import read_graph_source
from hetmatch_tf.plan.source import AccountSource
from tests.plan.accounts import import_source, read_batch
from tests.support import build_rows, build_test_graph, read_logs

AMAZON_TERMS = """\
Date,Portfolio name,Campaign Name,Ad Group Name,Targeting,Match Type,Customer Search Term,\
Impressions,Clicks,Spend,7 Day Total Sales,7 Day Total Orders (#)
2026-03-01,Camp,Auto,Tents,close-match,-,Zelt Größe 2,90,9,4.50,120.00,2
2026-03-20,Camp,Auto,Tents,close-match,-,Zelt Größe 2,50,4,2.00,0,0
2026-03-10,Camp,Auto,Tents,substitutes,-,b0abcd1234,70,7,3.00,60.00,1
2026-03-19,Camp,Manual,Tents,dome tent,PHRASE,red dome tent,80,8,6.00,0,0
2026-03-10,Camp,Manual,Tents,tent,BROAD,red dome tent,60,3,1.00,0,0
"""
GOOGLE_TERMS = """\
Day,Search term,Added/Excluded,Campaign,Ad group,Clicks,Cost,Conversions
2026-03-01,gas stove,None,Camping,Stoves,12,6.00,0
2026-03-09,gas stove,None,Camping,Stoves,5,2.00,0
2026-03-09,used stove,Excluded,Camping,Stoves,2,1.00,0
"""
GOOGLE_KEYWORDS = """\
Search keyword report
1 March 2026 - 9 March 2026
Keyword status,Keyword,Match type,Campaign,Ad group,Max. CPC,Clicks,Impr.,Cost,Conversions
Enabled,Großer Kocher,Broad match,Camping,Stoves,1.20,19,800,9.00,0
"""


def read_named_tables(source):
    """Returns the tables of the only batch, with `ad_id` in place of the index `ad`."""
    batch = read_batch(source)
    ad_ids = batch.ads.select("ad", "ad_id")
    tables = {name: getattr(batch, name).join(ad_ids, "ad") for name in ("terms", "targets", "negatives")}
    return {name: table.drop("ad") for name, table in {"ads": batch.ads, **tables}.items()}


@pytest.mark.slow
def test_graph_of_reports_equals_their_import(tmp_path):
    imported_source = import_source(tmp_path, AMAZON_TERMS, GOOGLE_TERMS, GOOGLE_KEYWORDS)
    graph_source = read_graph_source(build_test_graph(tmp_path / "graph", read_logs(tmp_path / "logs")))

    assert graph_source.day_count == imported_source.day_count == 20
    actual_tables = read_named_tables(graph_source)
    for name, expected in read_named_tables(imported_source).items():
        assert not expected.is_empty()
        assert_frame_equal(actual_tables[name], expected, check_row_order=False)
    assert actual_tables["terms"].filter(term="gas stove")["conversions"].to_list() == [0]


@pytest.mark.slow
def test_marketplace_graph_stores_no_click_rows_and_masks_unrecorded_metrics(tmp_path):
    tables = {
        "ads": build_rows(
            "ad_id advertiser_id item_id status", ("a", "x", "i", None), ("b", "y", None, "removed")
        ),
        "items": build_rows("item_id title brand", ("i", "Tent", "Velmora")),
        "ad_clicks": build_rows(
            "ad_id keyword time cost conversions",
            ("a", "tent", datetime(2026, 3, 1, 9), 0.5, 1),
            ("a", "tent", datetime(2026, 3, 3, 9), 0.25, 0),
            ("a", "tipi", datetime(2026, 3, 2, 9), 0.5, 0),
            ("b", "tent", datetime(2026, 3, 2, 9), 0.5, 0),
        ),
    }
    graph = build_test_graph(tmp_path, tables)
    source = read_graph_source(graph)
    actual = read_named_tables(source)

    assert graph.metadata["account_tables"] == []
    assert source.day_count == 3
    assert sorted(actual["ads"].select("ad_id", "brand", "is_enabled").rows()) == [
        ("a", "Velmora", True),
        ("b", None, False),
    ]
    assert sorted(actual["terms"].select("ad_id", "term", "clicks", "cost", "conversions").rows()) == [
        ("a", "tent", 2, 0.75, 1),
        ("a", "tipi", 1, 0.5, 0),
        ("b", "tent", 1, 0.5, None),
    ]


@pytest.mark.parametrize(
    ("days", "expected_day_count"),
    [
        ([(1, 1), (1, 10)], 10),
        ([(1, 1), (1, 10), (6, 1), (6, 5)], 15),
        ([(1, 1), None], None),
    ],
)
def test_day_count_omits_gap_between_reports(days, expected_day_count):
    times = [day and datetime(2026, *day) for day in days]
    clicks = pl.DataFrame({"time": times}).with_columns(ad_id=pl.lit("a"), keyword=pl.lit("tent"), count=1.0)
    assert AccountSource.from_tables({"ad_clicks": clicks}).day_count == expected_day_count


@pytest.mark.parametrize(
    ("advertiser_ids", "expected_brands"),
    [(["x", "x", "x"], ["Own", "Rare", "Common"]), (["x", "x", "y"], ["Own", "Rare", None])],
)
def test_ad_has_brand_of_its_product_or_of_single_advertisers_catalogue(advertiser_ids, expected_brands):
    ads = pl.DataFrame(
        {
            "ad_id": ["a", "b", "c"],
            "advertiser_id": advertiser_ids,
            "brand": ["Own", None, None],
            "advertised_products": ["i", "absent; k", None],
        }
    )
    items = pl.DataFrame({"item_id": ["i", "j", "k"], "brand": ["Common", "Common", "Rare"]})
    assert AccountSource.from_tables({"ads": ads, "items": items}).ads["brand"].to_list() == expected_brands
