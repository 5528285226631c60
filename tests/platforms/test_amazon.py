"""Amazon Ads search-term reports and bulk downloads."""

from datetime import datetime

from hetmatch_tf.platforms.result import RowTotals, SkipReason, TotalStatus

SEARCH_TERMS_HEADER = [
    "Date",
    "Campaign Name",
    "Ad Group Name",
    "Targeting",
    "Match Type",
    "Customer Search Term",
    "Clicks",
    "Spend",
    "7 Day Total Orders (#)",
]
SEARCH_TERMS = {
    "Terms": [
        SEARCH_TERMS_HEADER,
        [datetime(2026, 5, 2), "Auto", "Socks", "close-match", "-", "wool socks", 5, 1.234, 1],
        [datetime(2026, 5, 2), "Auto", "Socks", "substitutes", "-", "b0abcd1234", 9, 2, 0],
        [datetime(2026, 5, 3), "Hand", "Socks", "socks", "BROAD", 501, 2, 1, 0],
    ]
}

CAMPAIGN_ID = 144000000000001
GROUP_ID = 288000000000001
BULK_HEADER = [
    "Product",
    "Entity",
    "Campaign ID",
    "Ad Group ID",
    "Keyword ID",
    "Campaign Name",
    "Ad Group Name",
    "State",
    "Ad Group Default Bid",
    "Keyword Text",
    "Match Type",
    "Clicks",
    "Start Date",
]
# Without the first column, which is the same in every row.
SPONSORED_PRODUCTS_ROWS = [
    ["Campaign", CAMPAIGN_ID, "", "", "Hand", "", "enabled", "", "", "", 6, "20200101"],
    ["Ad Group", CAMPAIGN_ID, GROUP_ID, "", "", "Socks", "enabled", 0.4, "", "", 6],
    ["Product Ad", CAMPAIGN_ID, GROUP_ID, "", "", "", "enabled", "", "", "", 6],
    ["Keyword", CAMPAIGN_ID, GROUP_ID, "31", "", "", "enabled", "", "Socks", "Broad", 4],
    ["Product Targeting", CAMPAIGN_ID, GROUP_ID, "", "", "", "enabled", "", "", "", 2],
    ["Campaign Negative Keyword", CAMPAIGN_ID, "", "32", "", "", "enabled", "", "free", "negativeExact"],
    ["Negative Keyword", CAMPAIGN_ID, GROUP_ID, "33", "", "", "archived", "", "wool", "Negative Phrase"],
    ["Ad Group", CAMPAIGN_ID, 5, "", "", "Old", "archived"],
    ["Keyword", CAMPAIGN_ID, 5, "34", "", "", "enabled", "", "gone", "Exact", 0],
]
BULK_DOWNLOAD = {
    "Portfolios": [["Product", "Entity", "Portfolio ID"]],
    "Empty": [],
    "Sponsored Products Campaigns": [
        BULK_HEADER,
        *(["Sponsored Products", *row] for row in SPONSORED_PRODUCTS_ROWS),
    ],
    "Sponsored Brands Campaigns": [
        BULK_HEADER,
        ["Sponsored Brands", "Keyword", 7, 8, 9, "Brand", "Banner", "enabled", "", "logo", "Exact", 50],
    ],
}


def test_search_terms_keep_products_and_automatic_targets_apart(run_import):
    imported = run_import(SEARCH_TERMS, suffix=".xlsx")

    assert imported.read_rows("ad_clicks", "keyword", "time", "count", "cost", "conversions") == [
        ("501", datetime(2026, 5, 3), 2, 1, 0),
        ("wool socks", datetime(2026, 5, 2), 5, 1.234, 1),
    ]
    assert imported.read_rows("bids", "ad_id", "keyword") == [("amazon/Hand/Socks", "socks")]
    assert imported.read_rows("product_terms", "product", "count", "cost") == [("B0ABCD1234", 9, 2)]
    assert imported.report.written["product_terms"] == RowTotals(1, clicks=9, cost=2)
    assert "9 clicks, cost 2.00 (on products and not on keywords" in imported.text


def test_bulk_download_supplies_ids_to_search_terms(run_import):
    imported = run_import(SEARCH_TERMS, BULK_DOWNLOAD, suffix=".xlsx")

    assert imported.read_rows("ads", "ad_id", "targeting", "campaign_id", "ad_group_id") == [
        ("amazon/Auto/Socks", "auto", None, None),
        ("amazon/Hand/Socks", "manual", "144000000000001", "288000000000001"),
    ]
    expected_bids = [("Socks", "31", 0.4, 4)]
    assert imported.read_rows("bids", "keyword_text", "keyword_id", "bid", "clicks") == expected_bids
    expected_negatives = [("amazon/Hand/Socks", "free", "exact")]
    assert imported.read_rows("negatives", "ad_id", "keyword", "match_type") == expected_negatives
    assert imported.count_clicks() == 7


def test_bulk_download_summary_has_skip_reasons(run_import):
    imported = run_import(BULK_DOWNLOAD, suffix=".xlsx")

    reports = {report.name.partition(".xlsx ")[2]: report for report in imported.result.reports}
    products_report = reports["[Sponsored Products Campaigns]"]
    assert products_report.period is None
    assert products_report.reconciliation.status == TotalStatus.MATCH
    assert products_report.skipped == {
        SkipReason.PRODUCT_TARGET: RowTotals(1, clicks=2, cost=None),
        # The archived negative keyword, the archived ad group, and that ad group's keyword.
        SkipReason.REMOVED: RowTotals(3, clicks=0, cost=None),
    }
    brands_report = reports["[Sponsored Brands Campaigns]"]
    assert brands_report.skipped == {SkipReason.OTHER_AD_PRODUCT: RowTotals(1, clicks=50, cost=None)}
    assert "agrees with the file's 'Campaign rows'" in imported.text
    assert "not Sponsored Products: 1 row" in imported.text


def test_window_uses_period_in_bulk_file_name(run_import):
    # The fixture appends the suffix to the file's stem.
    suffix = "-bulk-a1b2-20260501-20260531-1.xlsx"

    inside = run_import(BULK_DOWNLOAD, suffix=suffix, since="2026-05-01")
    outside = run_import(BULK_DOWNLOAD, suffix=suffix, since="2026-06-01")

    assert inside.read_rows("bids", "keyword") == [("socks",)]
    assert outside.read_rows("bids", "keyword") == []
    assert outside.read_rows("negatives", "keyword") == [("free",)]
