"""Hidden worksheets and typed cells."""

import io
from datetime import date, datetime

import pytest
import xlsxwriter

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.sheets import UnreadReason

pytestmark = pytest.mark.slow

HEADER = ["Search term", "Campaign", "Ad group", "Clicks"]


def build_workbook(rows_by_name, hidden=(), very_hidden=()):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        for name, rows in rows_by_name.items():
            worksheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                worksheet.write_row(row_index, 0, row)
            if name in hidden:
                worksheet.hide()
            if name in very_hidden:
                worksheet.very_hidden()
    return stream.getvalue()


def test_unread_worksheets_are_named(run_import):
    rows_by_name = {
        "Terms": [HEADER, ["wool socks", "Run", "Socks", 3]],
        "Draft": [HEADER, ["silk socks", "Run", "Socks", 4]],
        "Lists": [["Negative keyword", "Options"], [None, "Create"]],
        "Notes": [["Sent on Monday"]],
        "Blank": [],
    }

    imported = run_import(build_workbook(rows_by_name, ["Draft"], ["Lists"]), suffix=".xlsx")

    assert imported.read_rows("ad_clicks", "keyword") == [("wool socks",)]
    assert imported.result.damaged.is_empty()
    assert [(part.name.rpartition(" ")[2], part.reason) for part in imported.result.unread_parts] == [
        ("[Draft]", UnreadReason.HIDDEN),
        ("[Lists]", UnreadReason.HIDDEN),
        ("[Notes]", UnreadReason.UNRECOGNIZED),
        ("[Blank]", UnreadReason.EMPTY),
    ]


def test_error_names_hidden_worksheet(run_import):
    workbook = build_workbook({"Notes": [["Sent"]], "Terms": [HEADER]}, hidden=["Terms"])

    with pytest.raises(InputError, match="hidden worksheet 'Terms'"):
        run_import(workbook, suffix=".xlsx")


def test_typed_cells_keep_their_values_beside_text_with_decimal_commas(run_import):
    rows = [
        ["Day", "Search term", "Ad group", "Ad group ID", "Clicks", "Cost", "CTR"],
        [date(2026, 3, 4), 1.5, "A", 123456789012345, 3, 1.125, "2,5 %"],
        [date(2026, 4, 3), "007", "B", "123456789012345678", 4, "1.234,50", "2,5 %"],
        [date(2026, 4, 3), "socks", "C", 123456789012345678, 5, "1.125", "2,5 %"],
    ]

    imported = run_import({"Terms": rows}, suffix=".xlsx")

    assert imported.read_rows("ad_clicks", "count", "keyword", "cost", "time") == [
        (3, "1.5", 1.125, datetime(2026, 3, 4)),
        (4, "007", 1234.5, datetime(2026, 4, 3)),
        (5, "socks", 1125, datetime(2026, 4, 3)),
    ]
    assert imported.read_rows("ads", "ad_group", "ad_group_id") == [
        ("A", "123456789012345"),
        ("B", "123456789012345678"),
        ("C", None),
    ]


def test_error_cell_damages_its_row(run_import):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_row("C2", ["Search term", "Clicks", "Cost"])
        worksheet.write_row("C3", ["wool socks", 3, 1.5])
        worksheet.write_row("C4", ["silk socks", 4])
        worksheet.write_formula("E4", "=1/0", None, "#DIV/0!")

    damaged = run_import(stream.getvalue(), suffix=".xlsx", max_damaged_share=0.5).result.damaged

    assert damaged["line"].to_list() == [4]
    assert "cost=#DIV/0!" in damaged["text"][0]


def test_empty_columns_separate_reports(run_import):
    rows = [
        [*HEADER, None, None, *HEADER],
        ["wool socks", "Run", "Socks", 3, None, None, "hat", "Run", "Hats", 4],
    ]

    with pytest.raises(InputError, match="side by side"):
        run_import({"Terms": rows}, suffix=".xlsx")


def test_ambiguous_text_number_is_refused(run_import):
    rows = [["Search term", "Clicks", "Cost"], ["wool socks", 3, 0.5], ["silk socks", 4, "1.999"]]

    with pytest.raises(InputError, match="--decimal"):
        run_import({"Terms": rows}, suffix=".xlsx")
