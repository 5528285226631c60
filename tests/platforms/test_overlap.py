"""Imports of several reports that describe the same ads."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetmatch_tf.platforms.result import RowTotals, SkipReason, WarningCode, WarningRecord
from tests.platforms.reports import build_daily_report, build_period_report
from tests.support import hypothesis_settings

DAY_RANGES = st.tuples(st.integers(1, 12), st.integers(1, 12)).map(sorted)


@pytest.mark.parametrize(
    ("first_report", "second_report", "expected_clicks"),
    [
        pytest.param(
            build_period_report(1, 10, 7), build_period_report(1, 10, 7).encode("utf-16"), 7, id="identical"
        ),
        pytest.param(build_period_report(1, 10, 7), build_period_report(11, 20, 5), 12, id="disjoint"),
        pytest.param(build_period_report(1, 10, 7), build_period_report(1, 31, 20), 20, id="contained"),
        pytest.param(build_period_report(1, 10, 7), build_period_report(1, 10, 5, "boots"), 12, id="terms"),
        pytest.param(build_period_report(1, 10, 7), build_period_report(5, 31, 20), 20, id="longer"),
        pytest.param(build_period_report(1, 10, 7), build_period_report(10, 19, 5), 5, id="later"),
        pytest.param(build_daily_report(1, 4), build_period_report(3, 9, 42), 1 + 2 + 42, id="partly_daily"),
        pytest.param(build_daily_report(1, 4), build_period_report(2, 3, 50), 10, id="within_daily"),
        pytest.param(build_daily_report(1, 4), build_period_report(1, 4, 50), 10, id="equal_to_daily"),
        pytest.param(build_period_report(1, 10, 7), "Search term,Clicks\nsocks,9\n", 7, id="no_ad_groups"),
    ],
)
def test_overlapping_clicks_are_counted_once_in_either_order(
    run_import, first_report, second_report, expected_clicks
):
    assert run_import(first_report, second_report).count_clicks() == expected_clicks
    assert run_import(second_report, first_report).count_clicks() == expected_clicks


@pytest.mark.slow
@settings(hypothesis_settings, max_examples=10)
@given(st.lists(DAY_RANGES, min_size=1, max_size=4))
def test_daily_reports_sum_to_union_of_days(run_import, day_ranges):
    days = {day for first_day, last_day in day_ranges for day in range(first_day, last_day + 1)}

    imported = run_import(*(build_daily_report(*day_range) for day_range in day_ranges))

    assert imported.count_clicks() == sum(days)


def test_duplicate_rows_are_reported(run_import):
    imported = run_import(build_daily_report(3, 5), build_daily_report(1, 4))

    assert [report.skipped for report in imported.result.reports] == [
        {},
        {SkipReason.DUPLICATE: RowTotals(row_count=2, clicks=3 + 4, cost=None)},
    ]
    assert "overlap or may: 2 rows, 7 clicks" in imported.text


def test_duplicate_keyword_metrics_are_counted_once(run_import):
    keywords = "Keyword,Match type,Ad group,Clicks\nsocks,Exact,Socks,4\n"

    imported = run_import(keywords, keywords)

    assert imported.read_rows("bids", "keyword", "clicks", "cost") == [("socks", 4, None)]


def test_latest_report_supplies_bid(run_import):
    header = "Day,Keyword,Match type,Ad group,Max. CPC\n"
    later = f"{header}2026-05-09,socks,Exact,Socks,0.9\n"
    earlier = f"{header}2026-05-01,socks,Exact,Socks,0.1\n2026-05-02,socks,Exact,Socks,0.2\n"

    assert run_import(later, earlier).read_rows("bids", "bid") == [(0.9,)]


def test_renamed_ad_group_is_one_ad_with_latest_name(run_import):
    header = "Day,Search term,Campaign,Ad group,Ad group ID,Clicks\n"

    imported = run_import(f"{header}2026-05-02,a,Run,New,5,1\n", f"{header}2026-05-01,a,Run,Old,5,1\n")

    assert imported.read_rows("ads", "ad_id") == [("google/Run/New",)]


def test_mixed_currencies_give_warning(run_import):
    header = "Search term,Currency code,Clicks\n"

    imported = run_import(f"{header}socks,USD,1\n", f"{header}boots,EUR,1\n")

    assert imported.result.warnings == [WarningRecord(WarningCode.MIXED_CURRENCIES, values=("EUR", "USD"))]
    assert "WARNING: costs and bids are in EUR, USD" in imported.text


def test_overlap_considers_longest_of_nested_periods(run_import):
    header = "Start Date,End Date,Customer Search Term,Clicks\n"
    nested_periods = f"{header}2026-05-01,2026-05-20,socks,7\n2026-05-05,2026-05-06,socks,2\n"
    day_after_inner_period = f"{header}2026-05-10,2026-05-10,socks,100\n"

    assert run_import(nested_periods, day_after_inner_period).count_clicks() == 7 + 2


def test_missing_account_is_filled_from_campaign(run_import):
    with_accounts = "Search term,Account,Campaign,Clicks\nsocks,A,Run,1\nhats,B,Ski,1\n"
    without_accounts = "Search term,Campaign,Clicks\ngloves,Ski,1\n"

    imported = run_import(with_accounts, without_accounts)

    assert imported.read_rows("ad_clicks", "keyword", "ad_id") == [
        ("gloves", "google/B/Ski"),
        ("hats", "google/B/Ski"),
        ("socks", "google/A/Run"),
    ]


UNDATED_HEADER = "Search term,Ad group,Clicks\n"
UNDATED_MARCH = f"{UNDATED_HEADER}socks,Socks,4\nboots,Boots,1\n"
UNDATED_APRIL = f"{UNDATED_HEADER}socks,Socks,6\nboots,Boots,1\n"


@pytest.mark.parametrize(
    ("reports", "expected_clicks", "expected_codes"),
    [
        pytest.param([UNDATED_MARCH, UNDATED_APRIL], 12, [WarningCode.SUMMED_UNDATED_REPORTS], id="months"),
        pytest.param(
            [UNDATED_MARCH, UNDATED_APRIL, UNDATED_MARCH], 12, [WarningCode.SUMMED_UNDATED_REPORTS], id="copy"
        ),
        pytest.param([UNDATED_MARCH, f"{UNDATED_HEADER}socks,Socks,4\n"], 5, [], id="filtered"),
        pytest.param([f"All time\n{UNDATED_MARCH}", f"All time\n{UNDATED_APRIL}"], 7, [], id="all_time"),
    ],
)
def test_undated_reports_are_summed_unless_their_metrics_agree(
    run_import, reports, expected_clicks, expected_codes
):
    imported = run_import(*reports)

    assert imported.count_clicks() == expected_clicks
    assert [warning.code for warning in imported.result.warnings] == expected_codes


def test_duplicate_does_not_displace_later_report(run_import):
    # Only the middle period overlaps both others.
    reports = [
        build_period_report(1, 12, 100),
        build_period_report(10, 19, 10),
        build_period_report(18, 20, 1),
    ]

    assert run_import(*reports).count_clicks() == 101


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [(("Enabled", "Removed"), [("hats",)]), (("Removed", "Enabled"), [("hats",), ("socks",)])],
)
def test_latest_report_decides_whether_keyword_is_removed(run_import, statuses, expected):
    reports = [
        f"Day,Keyword,Match type,Keyword status\n{day},socks,Exact,{status}\n{day},hats,Exact,Enabled\n"
        for day, status in zip(("2026-05-01", "2026-06-01"), statuses, strict=True)
    ]

    assert run_import(*reports).read_rows("bids", "keyword") == expected
