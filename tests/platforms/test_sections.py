"""Several reports in one file or worksheet, and rows above the header."""

import csv
from datetime import datetime

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.platforms import workbook_sheets
from hetmatch_tf.platforms.sheets import UnreadReason
from hetmatch_tf.platforms.workbooks import Worksheet

HEADER = "Search term,Campaign,Ad group,Clicks,Cost\n"
WOOL = "wool socks,Run,Socks,3,1.50\n"
SILK = "silk socks,Run,Socks,4,2.50\n"
EXPECTED_CLICKS = [("silk socks", 4, 2.5), ("wool socks", 3, 1.5)]
CAMPAIGN_TABLE = "Campaign,Campaign type,Impr.,Clicks,Cost\nRun,Search,900,70,40.00\n"


@pytest.fixture(params=["text", "worksheet"])
def import_lines(request, run_import, monkeypatch):
    """A function that imports CSV text as it is, or as a worksheet without the child process."""

    def import_worksheet(text, **options):
        rows = [dict(enumerate(value or None for value in row)) for row in csv.reader(text.splitlines())]
        columns = {str(index): [row.get(index) for row in rows] for index in range(max(map(len, rows)))}
        cells = (
            pl.DataFrame(columns)
            .cast(pl.String)
            .with_row_index(LINE_COLUMN, 1)
            .filter([bool(row) for row in rows])
        )
        worksheet = Worksheet(cells, cells.select(pl.exclude(LINE_COLUMN).is_null()))
        monkeypatch.setattr(workbook_sheets, "load_worksheets", lambda path: {"Sheet1": worksheet})
        return run_import(b"\xd0\xcf\x11\xe0", suffix=".xls", **options)

    return run_import if request.param == "text" else import_worksheet


@pytest.mark.parametrize(
    "text",
    [
        WOOL + HEADER + SILK,
        "Search terms report\n" + WOOL + SILK + HEADER,
        HEADER + WOOL + HEADER + SILK,
        HEADER + WOOL + "Search term,Ad group,Campaign,Cost,Clicks\nsilk socks,Socks,Run,2.50,4\n",
        HEADER + WOOL + "\nImpr.,Search term,Campaign,Ad group,Clicks,Cost\n90," + SILK,
        HEADER + WOOL + "Total: Search terms,,,3,1.50\n" + HEADER + SILK + "Total: Search terms,,,4,2.50\n",
    ],
    ids=["sorted", "header last", "repeated", "reordered", "wider", "totals"],
)
def test_every_row_is_read_by_its_own_header(import_lines, text):
    imported = import_lines(text)

    assert imported.read_rows("ad_clicks", "keyword", "count", "cost") == EXPECTED_CLICKS
    assert imported.read_rows("ads", "ad_id") == [("google/Run/Socks",)]
    assert imported.result.damaged.is_empty()


def test_each_report_has_its_own_period(import_lines):
    april = "Search terms report\nApril 1, 2026 - April 30, 2026\n" + HEADER + WOOL
    may = "Search terms report\nMay 1, 2026 - May 31, 2026\n" + HEADER + WOOL

    imported = import_lines(april + may)

    assert imported.count_clicks() == 6
    first_days = {report.period.first_day for report in imported.result.reports}
    assert first_days == {datetime(2026, 4, 1), datetime(2026, 5, 1)}


def test_reports_of_different_kinds_keep_their_line_numbers(import_lines):
    negatives = "Negative keyword,Campaign,Match type\nfree,Run,Broad match\n"

    imported = import_lines(
        negatives + "\n" + HEADER + WOOL + "hat,Run,Socks,many,1\n", max_damaged_share=0.5
    )

    assert imported.read_rows("negatives", "keyword") == [("free",)]
    assert imported.count_clicks() == 3
    assert imported.result.damaged["line"].to_list() == [6]


@pytest.mark.parametrize("text", [HEADER + WOOL + CAMPAIGN_TABLE, CAMPAIGN_TABLE + "\n" + HEADER + WOOL])
def test_unrecognized_table_is_named_and_not_read(import_lines, text):
    imported = import_lines(text)

    assert imported.read_rows("ad_clicks", "keyword", "count") == [("wool socks", 3)]
    assert [part.reason for part in imported.result.unread_parts] == [UnreadReason.UNRECOGNIZED]


def test_values_that_are_column_names_start_no_report(import_lines):
    rows = "negative keyword,Campaign,Exact match\ncost,Clicks,Exact match\n"

    imported = import_lines("Negative keyword,Campaign,Match type\n" + rows)

    assert imported.report.row_count == 2
    assert imported.result.unread_parts == []


def test_each_report_has_its_own_separator(run_import):
    imported = run_import(
        HEADER + WOOL + "Suchbegriff;Kampagne;Anzeigengruppe;Klicks;Kosten\nsilk socks;Run;Socks;4;2,50\n"
    )

    assert imported.read_rows("ad_clicks", "keyword", "count", "cost") == EXPECTED_CLICKS


def test_reports_side_by_side_are_refused(import_lines):
    with pytest.raises(InputError, match=r"side by side.*'Search term' and 'Keyword'"):
        import_lines("Search term,Clicks,,Keyword,Clicks\nwool socks,3,,hats,4\n")


def test_damaged_row_above_repeated_header_is_not_a_title(run_import):
    imported = run_import(HEADER + WOOL + '"hat,Run,Socks,5,1.00\n' + HEADER + SILK, max_damaged_share=0.5)

    assert imported.report.input_row_count == 4
