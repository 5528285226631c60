"""A report that a spreadsheet or Windows has saved again gives the same tables, which `check` accepts."""

import csv
import io
from datetime import date, datetime

import pytest

from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.logs.check import check_logs

ROWS = [
    ["Day", "Search term", "Campaign", "Ad group", "Clicks", "Cost"],
    [date(2026, 5, 3), "chaussettes d'été", "Café, Run", "Socks", 1200, 1234.5],
    [date(2026, 5, 24), '9" socks', "Café, Run", "Socks", 3, 0.75],
]
EXPECTED_CLICKS = [(3, 0.75, datetime(2026, 5, 24)), (1200, 1234.5, datetime(2026, 5, 3))]


def format_rows(rows=ROWS, format_number=str, date_format="%Y-%m-%d", **dialect):
    def format_cell(cell):
        if isinstance(cell, date):
            return cell.strftime(date_format)
        return cell if isinstance(cell, str) else format_number(cell)

    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows([map(format_cell, row) for row in rows])
    return stream.getvalue()


def format_german_number(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "plain": format_rows(lineterminator="\n"),
    "byte-order mark": format_rows().encode("utf-8-sig"),
    "unicode text": format_rows(delimiter="\t").encode("utf-16"),
    "code page": format_rows().encode("cp1252"),
    "decomposed accent": format_rows().replace("Café", "Cafe\u0301", 1),
    "classic mac": format_rows(lineterminator="\r"),
    "american": format_rows(format_number="{:,}".format, date_format="%m/%d/%Y"),
    "german": format_rows(format_number=format_german_number, date_format="%d.%m.%Y", delimiter=";"),
    "exponents": format_rows(format_number="{:.4E}".format),
    "separator line": "sep=;\r\n" + format_rows(delimiter=";"),
    "all quoted": format_rows(quoting=csv.QUOTE_ALL),
    "padded": format_rows([[*row, "", ""] for row in [["Report", *[""] * 5], *ROWS, [""] * 6]]),
    "reversed columns": format_rows([row[::-1] for row in ROWS]),
    "sorted": format_rows([ROWS[1], ROWS[0], ROWS[2]]),
    "workbook": {"Terms": [["Report"], [], *[[None, *row] for row in ROWS]]},
}


@pytest.fixture(scope="module")
def plain_import(run_import):
    return run_import(FORMS["plain"])


@pytest.mark.parametrize(
    "form", [pytest.param(form, marks=[pytest.mark.slow] if form == "workbook" else []) for form in FORMS]
)
def test_saved_form_gives_the_same_tables(run_import, plain_import, form):
    imported = run_import(FORMS[form])

    assert imported.read_rows("ad_clicks", "count", "cost", "time") == EXPECTED_CLICKS
    assert imported.read_rows("ads", "campaign") == [("Café, Run",)]
    assert imported.read_rows("ad_clicks", "ad_id", "keyword") == plain_import.read_rows(
        "ad_clicks", "ad_id", "keyword"
    )
    assert imported.result.damaged.is_empty()
    assert check_logs(str(imported.directory), ReadOptions()).tables["ad_clicks"].row_count == 2
