"""`import --since` and `--until`."""

from datetime import datetime

import polars as pl
import pytest

from hetmatch_tf.cli.main import main
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.result import RowTotals, SkipReason, TotalStatus
from tests.platforms.reports import build_daily_report, build_period_report

AMAZON_HEADER = "Start Date,End Date,Customer Search Term,Clicks\n"


@pytest.mark.parametrize(
    ("window", "expected_days"),
    [
        ({"since": "2026-05-02", "until": "2026-05-04"}, [2, 3, 4]),
        ({"since": "2026-05-05"}, [5]),
        ({"until": "2026-05-01"}, [1]),
        ({"since": "2026-05-04T00:00"}, [4, 5]),
    ],
)
def test_window_keeps_its_days_and_counts_the_others(run_import, window, expected_days):
    imported = run_import(build_daily_report(1, 5), **window)

    expected_rows = [(datetime(2026, 5, day), day) for day in expected_days]
    assert imported.read_rows("ad_clicks", "time", "count") == expected_rows
    expected_totals = RowTotals(row_count=5 - len(expected_days), clicks=15 - sum(expected_days), cost=None)
    assert imported.report.skipped == {SkipReason.OUTSIDE_WINDOW: expected_totals}


def test_totals_are_reconciled_before_window(run_import):
    imported = run_import(build_daily_report(1, 4) + ",Total: Search terms,,,10\n", since="2026-05-04")

    assert imported.report.reconciliation.status == TotalStatus.MATCH
    assert imported.report.totals.clicks == 10
    assert imported.count_clicks() == 4


def test_window_keeps_or_drops_whole_periods(run_import):
    reports = [build_period_report(1, 10, 7), build_period_report(11, 20, 5), build_period_report(21, 31, 30)]

    imported = run_import(*reports, since="2026-05-11", until="2026-05-20")

    assert imported.count_clicks() == 5


def test_window_uses_period_of_each_row(run_import):
    report = f"{AMAZON_HEADER}2026-05-01,2026-05-09,socks,7\n2026-05-10,2026-05-20,boots,5\n"

    assert run_import(report, since="2026-05-10").read_rows("ad_clicks", "keyword") == [("boots",)]


def test_precedence_uses_period_after_window(run_import):
    # Without the window, the daily report would contain the other's period and take precedence.
    daily_report = "Day,Search term,Campaign,Ad group,Clicks\n2026-05-01,socks,Run,Socks,1\n"
    daily_report += "2026-05-12,socks,Run,Socks,2\n2026-05-31,socks,Run,Socks,4\n"

    imported = run_import(
        daily_report, build_period_report(10, 20, 50), since="2026-05-10", until="2026-05-20"
    )

    assert imported.count_clicks() == 50


def test_window_filters_keyword_metrics(run_import):
    report = "Day,Keyword,Match type,Clicks\n2026-05-01,socks,Exact,1\n2026-05-02,socks,Exact,2\n"

    assert run_import(report, since="2026-05-02").read_rows("bids", "keyword", "clicks") == [("socks", 2)]


def test_window_keeps_undated_rows_without_metrics(run_import):
    keywords = "Keyword,Match type,Campaign,Ad group\nwool,Exact,Run,Socks\n"
    negatives = "Negative keyword,Campaign,Clicks\nfree,Run,0\n"
    feed = "id,title\n1,Sock\n"

    imported = run_import(build_daily_report(1, 2), keywords, negatives, feed, since="2026-05-02")

    assert imported.result.row_counts == {"ads": 1, "items": 1, "ad_clicks": 1, "bids": 1, "negatives": 1}


def test_damaged_share_counts_rows_outside_window(run_import):
    imported = run_import(build_daily_report(1, 30) + "2026-05-31,socks,Run,Socks,many\n", since="2026-05-30")

    assert imported.result.damaged.height == 1


@pytest.mark.parametrize(
    ("report", "window", "message"),
    [
        (
            "Search term,Clicks\nsocks,7\n",
            {"since": "2026-05-01"},
            "--since=2026-05-01.*1 of 1 rows have no date",
        ),
        ("Keyword,Clicks\nsocks,7\n", {"until": "2300-01-01"}, "--until=2300-01-01.*have no date"),
        (
            build_daily_report(1, 2) + ",socks,Run,Socks,1\n",
            {"since": "2026-05-01"},
            "1 of 3 rows have no date",
        ),
        (build_period_report(1, 10, 7), {"since": "2026-05-10"}, "2026-05-01 to 2026-05-10.*cannot be split"),
        (build_period_report(1, 10, 7), {"until": "2026-05-09"}, "2026-05-01 to 2026-05-10.*cannot be split"),
        (build_period_report(1, 9, 7), {"since": "2026-05-03", "until": "2026-05-04"}, "cannot be split"),
        (
            build_daily_report(1, 3),
            {"since": "2026-05-02T12:00"},
            "2026-05-02 to 2026-05-02.*cannot be split",
        ),
        (
            build_daily_report(1, 3),
            {"until": "2026-05-02T12:00"},
            "2026-05-02 to 2026-05-02.*cannot be split",
        ),
        (
            build_daily_report(1, 3),
            {"since": "2026-06-01"},
            "has no search terms.* within --since=2026-06-01",
        ),
    ],
)
def test_inapplicable_window_raises_and_writes_nothing(run_import, tmp_path, report, window, message):
    with pytest.raises(InputError, match=f"report0.csv: .*{message}"):
        run_import(report, output_directory=tmp_path / "logs", **window)

    assert not list(tmp_path.iterdir())


def test_import_command_applies_columns_and_window(tmp_path, capsys):
    path = tmp_path / "report.csv"
    path.write_text(build_daily_report(1, 5).replace("Day,Search term", "Dag,Zoekterm"))
    directory = tmp_path / "logs"
    flags = ["--columns=Dag=time,Zoekterm=keyword", "--since=2026-05-02", "--until=2026-05-04"]

    assert main(["import", str(path), f"--out={directory}", *flags]) == 0

    assert pl.read_parquet(directory / "ad_clicks.parquet")["count"].to_list() == [2, 3, 4]
    assert capsys.readouterr().out.splitlines() == [
        f"{path}: Google Ads search terms, 2026-05-01 to 2026-05-05",
        "  15 clicks",
        "  the file has no total to check against",
        "  5 rows below the header:",
        "    read into ad_clicks: 3 rows, 9 clicks",
        "    left out, because they are before --since or after --until: 2 rows, 6 clicks",
        "",
        f"Wrote {directory}",
        "  ads        1 row",
        "  ad_clicks  3 rows, 9 clicks",
    ]
