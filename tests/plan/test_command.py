"""`import`, `run` and `plan` in sequence."""

import csv

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetmatch_tf.cli.main import main
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.output import write_review
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.review import format_review
from hetmatch_tf.plan.settings import PlanSettings
from tests.plan import reports
from tests.support import build_directory_once

pytestmark = pytest.mark.slow

REPORTS = (reports.GOOGLE_TERMS, reports.GOOGLE_KEYWORDS)


@pytest.fixture(scope="session")
def account_model_directory(shared_directory):
    """A model trained on a search term report and a keyword report."""

    def import_and_run(directory):
        directory.mkdir()
        paths = [
            reports.write_report(directory / f"report{index}", text) for index, text in enumerate(REPORTS)
        ]
        assert main(["import", *paths, f"--out={directory}/logs"]) == 0
        assert main(["run", f"--logs={directory}/logs", f"--out={directory}/model", "--encoder=none"]) == 0

    return build_directory_once(shared_directory / "plan-account", import_and_run) / "model"


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def run_plan(model_directory, output_directory, *flags):
    """Writes plan.csv, and returns its rows."""
    assert main(["plan", f"--model={model_directory}", f"--out={output_directory}/plan.csv", *flags]) == 0
    return read_csv_rows(output_directory / "plan.csv")


def get_keywords(rows, action="add"):
    return [(row["ad_group"], row["keyword"]) for row in rows if row["action"] == action]


def test_plan_has_rows_of_reports_alone(account_model_directory, tmp_path):
    run_plan(account_model_directory, tmp_path, "--max_cpa=12")
    source = reports.read_source(tmp_path, *REPORTS)
    settings = PlanSettings(max_cpa=12)
    plans = Planner(source, settings).plan_batches(select_ads(source, settings))
    write_review(str(tmp_path / "expected.csv"), (format_review(plan.rows) for plan in plans))

    expected = pl.read_csv(tmp_path / "expected.csv")
    assert expected["action"].n_unique() == 4
    assert_frame_equal(pl.read_csv(tmp_path / "plan.csv").filter(pl.col("score").is_null()), expected)


def test_plan_prints_actions_omissions_and_notices(account_model_directory, tmp_path, capsys):
    rows = run_plan(account_model_directory, tmp_path)
    assert get_keywords(rows) == [
        ("Tents", "pop up tent"),
        ("Tents", "zelt für zwei"),
        ("Stoves", "camp kit"),
    ]
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if not line.startswith(" ")][:6] == [
        "To add: 3",
        "Negatives to add: 1",
        "Bids to change: 0",
        "To pause: 3",
        "Existing negatives to reconsider: 1",
        "Clicked queries that are not added:",
    ]
    assert lines[1].startswith(
        "  Camping > Tents: pop up tent (exact) - Brought 9 conversions from 60 clicks"
    )
    assert "  has a phone number or an e-mail address: 1" in lines
    assert any(line.startswith("No target was given") for line in lines)
    assert lines[-1] == f"Wrote {tmp_path}/plan.csv"


def test_log_days_sets_period_of_forecasts(account_model_directory, tmp_path):
    rows = run_plan(account_model_directory, tmp_path, "--log_days=15")
    (row,) = (row for row in rows if row["keyword"] == "pop up tent")
    assert (row["match_type"], row["expected_per"], float(row["expected_clicks"])) == ("exact", "day", 4)


def test_plan_applies_limits_and_protected_keywords(account_model_directory, tmp_path):
    protected_path = tmp_path / "protected.txt"
    protected_path.write_text("GROSSES  zelt\r\n+bivvy +bag\r\n", encoding="utf-16")
    flags = ["--max_add=1", "--max_bid=0.7", "--max_negatives=0", "--max_bid_change=0"]
    rows = run_plan(account_model_directory, tmp_path, *flags, f"--protected={protected_path}")
    assert [row["keyword"] for row in rows] == ["pop up tent", "camp kit", "tipi"]
    assert rows[0]["bid"] == "0.7"

    rows = run_plan(account_model_directory, tmp_path, "--max_pause=1")
    assert get_keywords(rows, "pause") == [("Tents", "Großes Zelt")]
    assert run_plan(account_model_directory, tmp_path, *flags, "--max_add=0", "--max_pause=0") == []


def test_plan_skips_keywords_over_budget(account_model_directory, tmp_path):
    # Daily spend: "pop up tent" 1.60, "zelt für zwei" 1.00 and "camp kit" 0.20.
    rows = run_plan(account_model_directory, tmp_path, "--budget=1.1")
    assert get_keywords(rows) == [("Tents", "zelt für zwei"), ("Stoves", "camp kit")]


def test_plan_omits_queries_above_max_cpa(account_model_directory, tmp_path):
    added_keywords = [
        keyword for _, keyword in get_keywords(run_plan(account_model_directory, tmp_path, "--max_cpa=8"))
    ]
    assert "pop up tent" in added_keywords  # 5.33 per conversion
    assert "zelt für zwei" not in added_keywords  # 10.00 per conversion


def test_upload_has_paused_additions_and_pauses(account_model_directory, tmp_path):
    rows = run_plan(account_model_directory, tmp_path, "--format=google")
    assert {row["Status"] for row in rows} == {"Paused"}
    assert {"pop up tent", "camp kit", "Großes Zelt", "tipi"} <= {row["Keyword"] for row in rows}
    assert "tent repair" in [row["keyword"] for row in read_csv_rows(tmp_path / "plan.refused.csv")]


def test_upload_for_other_platform_has_only_additions(account_model_directory, tmp_path):
    _format_version_row, *rows = run_plan(account_model_directory, tmp_path, "--format=microsoft")
    assert [row["Keyword"] for row in rows] == ["pop up tent", "zelt für zwei", "camp kit"]
    assert all(row["Bid"] for row in rows)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--format=amazon"], "end --out with .xlsx"),
        (["--out={}/plan.xlsx"], "end --out with .csv"),
        (["--format=amazon", "--out={}/plan.xlsx"], "bulk download"),
        (["--out={}"], "is a directory"),
        (["--advertiser=nobody"], "'account'"),
        (["--protected={}/absent.txt"], "absent.txt"),
        (["--budget=nan"], "--budget"),
        (["--max_add=-1"], "--max_add"),
        (["--max_bid=0.001"], "--max_bid"),
        (["--max_acos=30%"], "no sales"),
        (["--max_acos=30", "--max_cpa=5"], "one target"),
    ],
)
def test_plan_rejects_invalid_input_without_writing(
    account_model_directory, tmp_path, capsys, flags, expected_message
):
    flags = [flag.format(tmp_path) for flag in flags]
    assert main(["plan", f"--model={account_model_directory}", f"--out={tmp_path}/plan.csv", *flags]) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
