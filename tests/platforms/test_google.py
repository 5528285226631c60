"""Google Ads reports and Merchant Center feeds, with the irregularities of real exports."""

from datetime import datetime

import pytest

from hetmatch_tf.platforms.periods import Period
from hetmatch_tf.platforms.result import (
    Reconciliation,
    RowTotals,
    SkipReason,
    TotalStatus,
    WarningCode,
    WarningRecord,
)

SEARCH_TERMS = """Search terms report
"May 1, 2026 - May 31, 2026"
Search term,Match type,Added/Excluded,Campaign,Ad group,Clicks,Impr.,Cost
trail shoes,Exact match,Added,Run,Shoes,"1,100","9,000",550.00
trail shoes,Phrase match (close variant),Added,Run,Shoes,10,50,5.00
total,Broad match,None,Total - Brand,Shoes,4,9,1.00
free shoes,Broad match,Excluded,Run,Shoes,2,30, --
Total: Search terms,,,,,"1,116","9,089",556.00
Total: Other search terms,,,,,400,900,100.00
Total: Account,,,,,"1,516","9,989",656.00
"""
KEYWORDS = """Keyword report
Device,Keyword status,Keyword,Campaign,Ad group,Max. CPC,Impr.,Clicks
Computers,Enabled,[Trail Shoes],Run,Shoes,auto: 0.70,100,8
Tablets,Enabled,[Trail Shoes],Run,Shoes,auto: 0.70,50,1
Tablets,Paused, +c++ +socks,Run,Shoes, --,0,0
Tablets,Removed,old,Run,Shoes,1.00,5,1
Computers,Total: Keywords,,,,,100,8
Tablets,Total: Keywords,,,,,55,2
"""
TSV_FEED = 'id\ttitle\tproduct type\tcolor\tprice\n007\tTotal 9" Boot\tShoes>Boots\tred\t9.00 USD\n'
XML_FEED = (
    '<?xml version="1.0"?><rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>'
    '<item><g:id>007</g:id><title>Total 9" Boot</title><g:color>red</g:color><g:color>blue</g:color>'
    "<g:google_product_category>Shoes &gt; Boots</g:google_product_category></item></channel></rss>"
)


def test_search_terms_give_clicks_bids_and_negatives(run_import):
    imported = run_import(SEARCH_TERMS.encode("utf-16"))

    assert imported.read_rows("ads", "ad_id", "title", "advertiser_id") == [
        ("google/Run/Shoes", "Run Shoes", "account"),
        ("google/Total - Brand/Shoes", "Total - Brand Shoes", "account"),
    ]
    assert imported.read_rows("ad_clicks", "keyword", "count", "cost", "time") == [
        ("free shoes", 2, None, None),
        ("total", 4, 1, None),
        ("trail shoes", 1110, 555, None),
    ]
    assert imported.read_rows("bids", "keyword", "clicks") == [("trail shoes", None)]
    assert imported.read_rows("negatives", "ad_id", "keyword", "match_type") == [
        ("google/Run/Shoes", "free shoes", "exact")
    ]


def test_search_terms_summary_reconciles_totals(run_import):
    imported = run_import(SEARCH_TERMS)

    assert imported.report.period == Period(datetime(2026, 5, 1), datetime(2026, 5, 31))
    assert imported.report.totals == RowTotals(row_count=4, clicks=1116, cost=556)
    assert imported.report.reconciliation == Reconciliation(
        TotalStatus.MATCH, "Total: Search terms", RowTotals(1, 1116, 556), hidden_clicks=400, hidden_cost=100
    )
    assert imported.text.splitlines()[:4] == [
        f"{imported.report.name}: Google Ads search terms, 2026-05-01 to 2026-05-31",
        "  1,116 clicks, cost 556.00",
        "  agrees with the file's 'Total: Search terms'",
        "  400 more clicks are on search terms that the platform hides",
    ]


def test_missing_row_gives_total_mismatch(run_import):
    imported = run_import(SEARCH_TERMS.replace("free shoes,Broad match,Excluded,Run,Shoes,2,30, --\n", ""))

    assert imported.report.reconciliation.status == TotalStatus.MISMATCH
    assert "WARNING: the file's 'Total: Search terms' has 1,116 clicks" in imported.text


@pytest.mark.parametrize(
    ("total_cost", "expected"), [("556.02", TotalStatus.MATCH), ("556.03", TotalStatus.MISMATCH)]
)
def test_cost_tolerance_is_half_a_cent_per_value(run_import, total_cost, expected):
    # Three rows and the total have a rounded cost.
    imported = run_import(SEARCH_TERMS.replace("556.00", total_cost))

    assert imported.report.reconciliation.status == expected


@pytest.mark.parametrize("total_row", ["Total,,,7", " --,Total - all,,7", ",,Total: Search terms,7"])
def test_total_label_is_found_in_any_column(run_import, total_row):
    header = "Report\nMatch type,Search term,Device,Interactions\n"

    imported = run_import(f"{header}Broad,socks,Tablets,7\n{total_row}\n")

    assert imported.read_rows("ad_clicks", "ad_id", "keyword", "count") == [("google", "socks", 7)]
    assert imported.report.reconciliation.status == TotalStatus.MATCH
    assert imported.report.period is None


def test_german_report_parses_numbers_and_months(run_import):
    imported = run_import(
        "Bericht\n1. Mai 2026 - 31. Oktober 2026\nSuchbegriff,Anzeigengruppe,Tag,Klicks,Kosten\n"
        'schuhe,Laufen,3. Okt. 2026,2.050,"1.000,50"\nGesamt: Suchbegriffe,,,2.050,"1.000,50"\n'
    )

    assert imported.read_rows("ad_clicks", "count", "cost", "time") == [(2050, 1000.5, datetime(2026, 10, 3))]
    assert imported.report.period == Period(datetime(2026, 5, 1), datetime(2026, 10, 31))


@pytest.mark.parametrize(
    ("title", "expected"), [('"May 3, 2026"', datetime(2026, 5, 3)), ("Downloaded 3 May 2026", None)]
)
def test_single_title_date_is_period_only_without_other_words(run_import, title, expected):
    assert run_import(f"{title}\nSearch term,Clicks\nsocks,1\n").read_rows("ad_clicks", "time") == [
        (expected,)
    ]


def test_detected_code_page_gives_warning(run_import):
    content = "Search term,Clicks\ncafé crème,1\n".encode("cp1252")

    imported = run_import(content)

    assert imported.report.warnings == [WarningRecord(WarningCode.GUESSED_ENCODING, values=("cp1252",))]
    assert "report0.csv: read as cp1252" in imported.text
    assert run_import(content, encoding="cp1252").report.warnings == []


def test_keyword_report_gives_bids_and_adds_no_clicks(run_import):
    imported = run_import(KEYWORDS, SEARCH_TERMS)

    assert imported.read_rows("bids", "keyword", "keyword_text", "match_type", "status", "bid", "clicks") == [
        ("c++ socks", "+c++ +socks", "broad", "paused", None, 0),
        ("trail shoes", "Trail Shoes", "exact", "enabled", 0.7, 9),
    ]
    assert imported.count_clicks() == 1116
    assert [report.reconciliation.status for report in imported.result.reports] == [TotalStatus.MATCH] * 2
    assert imported.text.count("are not added to the search terms' clicks") == 1


def test_removed_keyword_is_reported_and_not_restored_by_search_terms(run_import):
    search_terms = "Search term,Keyword,Campaign,Ad group,Clicks\nold shoes,old,Run,Shoes,1\n"

    imported = run_import(KEYWORDS, search_terms)

    assert imported.read_rows("bids", "keyword") == [("c++ socks",), ("trail shoes",)]
    assert imported.result.reports[0].skipped == {
        SkipReason.TOTAL: RowTotals(2, clicks=10, cost=None),
        SkipReason.REMOVED: RowTotals(1, clicks=1, cost=None),
    }
    assert "left out, because they are removed or archived: 1 row" in imported.text


def test_campaign_negative_applies_to_its_own_ad_groups(run_import):
    imported = run_import(SEARCH_TERMS, 'Negative keyword,Campaign,Ad group\n"""for kids""",Run, --\n')

    assert imported.read_rows("negatives", "keyword", "ad_id", "match_type") == [
        ("for kids", "google/Run/Shoes", "phrase"),
        ("free shoes", "google/Run/Shoes", "exact"),
    ]
    assert len(imported.read_rows("ads", "ad_id")) == 2


def test_ad_id_and_title_disambiguate_ad_groups(run_import):
    imported = run_import(
        "Search term,Campaign,Ad group,Ad group ID,Clicks\n"
        "a,Run,Socks,1,1\nb,Run,Socks,2,1\nc,Run,Ad group 1,3,1\nd,Run,Hats/Caps,4,1\n"
    )

    assert imported.read_rows("ads", "ad_id", "title") == [
        ("google/Run/Ad group 1", "Run Ad group 1"),
        ("google/Run/Hats/Caps", "Hats/Caps"),
        ("google/Run/Socks/1", "Run Socks"),
        ("google/Run/Socks/2", "Run Socks"),
    ]


@pytest.mark.parametrize(("suffix", "feed"), [(".txt", TSV_FEED), (".xml", XML_FEED)], ids=["tsv", "xml"])
def test_product_feed_gives_items(run_import, suffix, feed):
    imported = run_import(feed, suffix=suffix)

    assert imported.read_rows("items", "item_id", "title", "category", "properties") == [
        ("007", 'Total 9" Boot', "Shoes > Boots", "color: red")
    ]
    assert imported.result.warnings == [WarningRecord(WarningCode.NO_CLICKS_OR_BIDS)]
    assert "A run also needs clicks or bids" in imported.text


def test_search_term_of_removed_keyword_keeps_its_ad(run_import):
    imported = run_import(
        "Search term,Keyword,Keyword status,Ad group,Clicks\nred socks,socks,Removed,Socks,2\n"
    )

    assert imported.read_rows("ads", "ad_id") == [("google/Socks",)]
    assert imported.read_rows("bids", "keyword") == []
    assert imported.count_clicks() == 2
    assert imported.report.skipped == {}


def test_slashes_are_escaped_only_where_two_ads_would_share_an_id(run_import):
    imported = run_import(
        "Search term,Campaign,Ad group,Clicks\na,Run/Men,Hats,1\nb,Run,Men/Hats,1\nc,Run,Women/Hats,1\n"
    )

    assert imported.read_rows("ads", "ad_id") == [
        ("google/Run%2FMen/Hats",),
        ("google/Run/Men%2FHats",),
        ("google/Run/Women/Hats",),
    ]
