"""Microsoft Advertising reports."""

from datetime import datetime

import pytest

from hetmatch_tf.platforms.result import WarningCode, WarningRecord

SEARCH_QUERIES = """"Report Time: 5/1/2026,5/31/2026"
"Report Aggregation: Daily"
"Rows: 2"

"TimePeriod","AccountNumber","CampaignName","AdGroupName","AdGroupId","Keyword","SearchQuery","BidMatchType","Clicks","Spend"
"5/4/2026","X1","Run","Shoes","[9007199254740993]","shoes","red shoes","Phrase","3","1.50"
"5/5/2026","X2","Run","Shoes","12","shoes","red shoes","Exact","2","1.00"

"©2026 Microsoft Corporation. All rights reserved. "
"""


def test_search_queries_keep_accounts_ids_and_days(run_import):
    imported = run_import(SEARCH_QUERIES.encode("utf-8-sig"))

    assert imported.read_rows("ads", "advertiser_id", "platform", "ad_group_id") == [
        ("X1", "microsoft", "9007199254740993"),
        ("X2", "microsoft", "12"),
    ]
    expected_clicks = [(datetime(2026, 5, 4), 3), (datetime(2026, 5, 5), 2)]
    assert imported.read_rows("ad_clicks", "time", "count") == expected_clicks
    assert imported.read_rows("bids", "keyword", "match_type") == [("shoes", "exact"), ("shoes", "phrase")]
    assert "WARNING" not in imported.text


def test_stated_row_count_mismatch_gives_warning(run_import):
    imported = run_import(SEARCH_QUERIES.replace("Rows: 2", "Rows: 3"))

    assert imported.report.warnings == [WarningRecord(WarningCode.ROW_COUNT_MISMATCH, count=3)]
    assert "WARNING: the file says that it has 3 rows" in imported.text


@pytest.mark.parametrize("date_template", ["0{}/05/2026", "{}.5.2026", "2026-05-0{}|13"])
def test_row_dates_may_differ_in_format_from_title(run_import, date_template):
    report = SEARCH_QUERIES.replace("5/4/2026", date_template.format(4))
    report = report.replace("5/5/2026", date_template.format(5))

    expected = [(datetime(2026, 5, 4),), (datetime(2026, 5, 5),)]
    assert run_import(report).read_rows("ad_clicks", "time") == expected


def test_weekly_rows_have_no_time(run_import):
    imported = run_import(SEARCH_QUERIES.replace("Daily", "Weekly"))

    assert imported.read_rows("ad_clicks", "time") == [(None,), (None,)]


def test_rounded_ids_do_not_merge_ad_groups(run_import):
    header = "SearchQuery,AdGroupName,AdGroupId,Clicks,Spend\n"

    imported = run_import(f"{header}a,One,1.2E+15,1,1\nb,Two,1.2E+15,1,1\n")

    assert imported.read_rows("ads", "ad_group", "ad_group_id") == [("One", None), ("Two", None)]
