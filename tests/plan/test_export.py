"""What the `plan` command writes and prints, from reports alone."""

import openpyxl
import polars as pl
import pytest

from hetmatch_tf.cli.plan_export import PlanExporter
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan import batches
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS
from tests.plan import reports


def export_plan(source, path, platform=None, **setting_values):
    """Writes a review table or an upload file, and returns the printed lines."""
    settings = PlanSettings(**setting_values)
    exporter = PlanExporter(Planner(source, settings), settings, str(path))
    ads = select_ads(source, settings)
    return (
        exporter.export_upload(ads, UPLOAD_FORMATS[platform], "") if platform else exporter.export_review(ads)
    )


def test_summary_lists_omissions_and_data_gaps(tmp_path):
    lines = export_plan(reports.read_source(tmp_path, reports.MICROSOFT_TERMS), tmp_path / "plan.csv")
    assert lines[1].startswith("  Tents: family tents (exact) - Brought 12 clicks costing 9.00")
    assert [lines[0], *lines[2:]] == [
        "To add: 1",
        "Negatives to add: 0",
        "Bids to change: 0",
        "To pause: 0",
        "Clicked queries that are not added:",
        "  shares no word with its ad: 1",
        "Without conversions in the logs, queries are judged by clicks alone. Check that they sell.",
        "To find keywords without impressions, import a keyword report too, or give `bids` impressions.",
        f"Wrote {tmp_path}/plan.csv",
    ]


def test_summary_of_several_batches_is_truncated_and_has_no_control_characters(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "ADS_PER_BATCH", 6)
    ads = pl.DataFrame({"ad_id": [f"ad\x1b[2J{index}" for index in range(12)]})
    clicks = ads.with_columns(keyword=pl.lit("dome tent"), count=20.0, cost=10.0, conversions=4.0)
    lines = export_plan(AccountSource.from_tables({"ads": ads, "ad_clicks": clicks}), tmp_path / "plan.csv")
    assert (lines[0], lines[11]) == ("To add: 12", "  ...")
    assert "\x1b" not in "".join(lines)
    assert sum(line.startswith("No target was given") for line in lines) == 1


def test_upload_needs_campaign_name(tmp_path):
    source = reports.read_source(tmp_path, reports.MICROSOFT_TERMS)
    path = tmp_path / "plan.csv"
    with pytest.raises(InputError, match="--campaign"):
        export_plan(source, path, "google")
    assert not path.exists()

    export_plan(source, path, "microsoft", campaign="Camping")
    rows = pl.read_csv(path, infer_schema=False).filter(Type="Keyword")
    assert rows.select(
        "Status", "Parent Id", "Campaign", "Ad Group", "Keyword", "Match Type", "Bid"
    ).rows() == [("Paused", "9000000000000007", "Camping", "Tents", "family tents", "Exact", "0.75")]


def test_amazon_upload_moves_automatic_query_to_manual_ad_group(tmp_path):
    path = tmp_path / "plan.xlsx"
    export_plan(reports.read_source(tmp_path, reports.AMAZON_BULK), path, "amazon")
    header, *values = openpyxl.load_workbook(path)["Sponsored Products Campaigns"].values
    rows = [dict(zip(map(str.lower, header), row, strict=True)) for row in values]
    columns = ("operation", "campaign id", "ad group id", "keyword id", "state", "keyword text")
    # The manual ad group's negative keyword blocks "toy tent", and it sells no "lantern".
    assert [tuple(row[column] for column in columns) for row in rows] == [
        ("Create", "900000000000000012", "022", None, "paused", "beach tent"),
        ("Update", "900000000000000012", "022", "32", "paused", "tipi"),
    ]
