from pathlib import Path

import openpyxl
import pytest

from hetmatch_tf.audit import audit_reports, training
from hetmatch_tf.cli.audit import COMMANDS
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.review_files import read_review
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.plan.uploads import prepare_upload
from hetmatch_tf.platforms import read_reports
from tests.audit.reports import MAX_CPA, TERMS, list_changes, read_sheet, save_decisions, write_report
from tests.support import run_in_subprocess

EXAMPLE_PATHS = sorted((Path(__file__).parents[2] / "docs" / "examples").glob("*.csv"))


def run_command(*arguments):
    command = COMMANDS["audit"]
    command.action(command.parse_arguments("audit", list(map(str, arguments))))


def test_examples_give_all_four_actions_and_an_upload(tmp_path, capsys):
    path = tmp_path / "audit.xlsx"

    run_command(*EXAMPLE_PATHS, "--out", path, "--max_cpa", 15)

    assert "  Spend            1,115.80\n" in capsys.readouterr().out
    workbook = openpyxl.load_workbook(path)
    assert all(read_sheet(workbook[title]) for title in ("Add", "Negatives", "Bids", "Pauses"))
    save_decisions(path, {("Pauses", "tent sale"): "yes", ("Add", "pop up tent"): "no"})
    upload = prepare_upload(read_review(str(path)), "google")
    assert upload.rows.select("action", "keyword").rows() == [("pause", "tent sale")]


@pytest.mark.slow
def test_repeated_audit_loads_no_heavy_library(tmp_path):
    code = (
        "import sys; from hetmatch_tf.cli.main import main; "
        "statuses = [main(['audit', *sys.argv[1:]]) for _ in range(2)]; "
        "print(statuses, {'tensorflow', 'numba', 'apache_beam', 'pandas'} & sys.modules.keys())"
    )

    output = run_in_subprocess(code, *map(str, EXAMPLE_PATHS), "--out", str(tmp_path / "audit.xlsx"))

    assert output.splitlines()[-1] == "[0, 0] set()"


@pytest.mark.parametrize(
    ("output_name", "flags", "message"),
    [
        ("terms.xlsx", ["--replace"], "is also an input"),
        ("link.xlsx", ["--replace"], "is also an input"),
        ("other.xlsx", ["--replace", "--previous=other.xlsx"], "is also an input"),
        ("other.xlsx", [], "is not an audit's workbook"),
        ("audit.csv", [], "end --out with .xlsx"),
    ],
)
def test_other_files_are_not_overwritten(tmp_path, monkeypatch, output_name, flags, message):
    monkeypatch.chdir(tmp_path)
    write_report(tmp_path / "terms.xlsx")
    (tmp_path / "link.xlsx").symlink_to("terms.xlsx")
    openpyxl.Workbook().save("other.xlsx")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(InputError, match=message):
        run_command("terms.xlsx", "--out", output_name, *flags)

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


@pytest.mark.parametrize(
    ("threshold", "train", "should_train"),
    [(1, None, True), (2, None, False), (1, False, False), (2, True, True)],
)
def test_training_needs_queries_that_convert_in_several_ad_groups(
    tmp_path, monkeypatch, threshold, train, should_train
):
    # "kitchen gift" has clicks in both ad groups, but only "toaster" converts in both.
    path = write_report(tmp_path / "terms.csv", [*TERMS, ("toaster", "Kettles", "kettle", 5, 5, 1)])
    source = AccountSource.from_tables(read_reports([path], ReadOptions()).tables)
    monkeypatch.setattr(training, "MIN_SHARED_QUERY_COUNT", threshold)

    decision = training.decide_training(source, select_ads(source, PlanSettings()), train)

    assert decision.should_train == should_train
    assert decision.notice.startswith("A keyword model" if should_train else "No keyword model")


@pytest.mark.slow
def test_trained_audit_keeps_the_changes_of_an_untrained_one(tmp_path, kitchen_audit):
    settings = {"encoder": "none", "ranker": "none", "steps": 1, "width": 8, "latent": 2, "max_cpa": MAX_CPA}

    audit = audit_reports(
        write_report(tmp_path / "terms.csv"), tmp_path / "audit.xlsx", train=True, **settings
    )

    assert audit.is_trained
    assert list_changes(audit) >= list_changes(kitchen_audit)
    assert audit.summary["cost"].item() == 1320
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit.xlsx", "terms.csv"]
