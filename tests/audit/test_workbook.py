import io
from dataclasses import replace

import fastexcel
import openpyxl
import polars as pl
import pytest

from hetmatch_tf.audit import sheets, write_workbook
from tests.audit.reports import read_sheet


def serialize_audit(audit):
    stream = io.BytesIO()
    write_workbook(audit, stream)
    return stream.getvalue()


def load_workbook(audit):
    return openpyxl.load_workbook(io.BytesIO(serialize_audit(audit)))


def read_summary(workbook):
    return {row[0]: row[1] for row in workbook["Summary"].iter_rows(values_only=True)}


def test_workbook_opens_with_the_summary(kitchen_audit):
    workbook = load_workbook(kitchen_audit)
    summary = read_summary(workbook)

    assert workbook.active.title == "Summary"
    assert summary["Period"] == "2026-05-01 to 2026-05-30 (30 days)"
    assert (summary["Spend"], summary["Orders"], summary["Wasted spend"]) == (1320, 108, 670)
    assert summary["Pause exact"] == "bread oven"
    assert set(kitchen_audit.notices) <= summary.keys()


def test_tables_are_frozen_filtered_and_formatted(kitchen_audit):
    workbook = load_workbook(kitchen_audit)
    (pause,) = read_sheet(workbook["Pauses"])
    (validation,) = workbook["Pauses"].data_validations.dataValidation

    assert all(sheet.freeze_panes[1:] == "2" and sheet.auto_filter.ref for sheet in workbook.worksheets[1:])
    assert (str(validation.sqref), validation.formula1) == (pause["accept"].coordinate, '"yes,no"')
    assert (pause["accept"].column, pause["accept"].value) == (1, None)
    assert (pause["cost"].value, pause["cost"].number_format) == (370, "#,##0.00")
    assert (pause["clicks"].value, pause["clicks"].number_format) == (300, "#,##0")


@pytest.mark.parametrize(
    "text",
    ["=1+1", "{=A1}", "007", "1e5", "https://example.com", "<r><t>a</r>", "a\ufffcb\x01c\uffff", "_x0041_"],
)
def test_user_text_stays_text(kitchen_audit, text):
    rows = kitchen_audit.rows.with_columns(keyword=pl.lit(text), campaign_id=pl.lit("12345678901234567890"))

    content = serialize_audit(replace(kitchen_audit, rows=rows))

    (pause,) = read_sheet(openpyxl.load_workbook(io.BytesIO(content))["Pauses"])
    assert (pause["keyword"].data_type, pause["keyword"].hyperlink) == ("s", None)
    assert pause["campaign id"].value == "12345678901234567890"
    assert fastexcel.read_excel(content).load_sheet("Pauses").to_polars()["keyword"].item() == text


def test_long_sheet_is_limited_and_the_summary_says_so(kitchen_audit, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ANALYSIS_ROWS", 20)

    workbook = load_workbook(replace(kitchen_audit, phrases=pl.concat([kitchen_audit.phrases] * 10)))

    assert len(read_sheet(workbook["Phrases"])) == 20
    assert read_summary(workbook)["Phrases"].endswith("Only the first 20 of 30 rows are shown.")


def test_row_with_decision_is_kept_beyond_limit(kitchen_audit, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ACTION_ROWS", 20)
    rows = pl.concat([kitchen_audit.rows.filter(action="add").head(1)] * 30)
    rows = rows.with_columns(accept=pl.when(pl.int_range(30) == 29).then(pl.lit("yes")))

    workbook = load_workbook(replace(kitchen_audit, rows=rows))

    assert len(read_sheet(workbook["Add"])) == 21
