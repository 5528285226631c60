"""Invented reports, and helpers that audit them and edit a workbook as an analyst does."""

from datetime import date, timedelta

import openpyxl
import polars as pl

from hetmatch_tf.audit import run_audit
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.plan.settings import PlanSettings

MAX_CPA = 10
HEADER = ["Search term", "Ad group", "Keyword", "Clicks", "Cost", "Conversions"]
# The account costs 1,320 for 108 conversions.
TERMS = [
    ("kettle", "Kettles", "kettle", 400, 320, 60),
    ("glass kettle", "Kettles", "kettle", 100, 80, 20),
    ("kettle repair", "Kettles", "kettle", 200, 200, 0),
    ("kettle repair manual", "Kettles", "kettle", 100, 100, 0),
    ("kitchen gift", "Kettles", "kettle", 4, 1, 2),
    ("toaster", "Toasters", "toaster", 250, 247, 26),
    ("kitchen gift", "Toasters", "toaster", 4, 2, 0),
    ("bread oven", "Toasters", "[bread oven]", 300, 370, 0),
]


def write_report(path, terms=TERMS, first_day=date(2026, 5, 1), day_count=30, **constant_columns):
    """Writes a Google Ads search-term report of one period, and returns its path as a string."""
    rows = pl.DataFrame(terms, HEADER, orient="row")
    constants = {"Campaign": "Kitchen", "Match type": "Broad match"} | constant_columns
    rows = rows.with_columns(pl.lit(value).alias(name) for name, value in constants.items())
    title = "Search terms report\n"
    if first_day:
        title += f"{first_day} - {first_day + timedelta(day_count - 1)}\n"
    path.write_text(title + rows.write_csv(), encoding="utf-8")
    return str(path)


def audit_files(*paths, previous=None, **settings):
    """Audits reports in memory, with a target of `MAX_CPA` unless `settings` replaces it."""
    plan_settings = PlanSettings(**{"max_cpa": MAX_CPA} | settings)
    return run_audit(list(map(str, paths)), plan_settings, ReadOptions(), previous and str(previous))


def list_changes(audit):
    """Returns the set of (action, keyword) that an audit proposes."""
    return set(audit.rows.select("action", "keyword").iter_rows())


def read_sheet(worksheet):
    """Returns each row of an openpyxl worksheet as a dict of cells by header."""
    header, *rows = worksheet.iter_rows()
    return [{label.value: cell for label, cell in zip(header, row, strict=True)} for row in rows]


def save_decisions(path, decisions):
    """Fills in `accept` from {(sheet title, keyword): value}, and saves the workbook."""
    workbook = openpyxl.load_workbook(path)
    for (title, keyword), value in decisions.items():
        row = next(row for row in read_sheet(workbook[title]) if row["keyword"].value == keyword)
        row["accept"].value = value
    workbook.save(path)
