"""A second import into the same directory."""

import pytest

from hetmatch_tf.cli.main import main
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.result import WarningCode, WarningRecord
from tests.platforms.reports import build_daily_report, build_period_report

FIRST_WEEK = build_period_report(1, 7, clicks=3)
SECOND_WEEK = build_period_report(8, 14, clicks=5)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    "report",
    [SECOND_WEEK, build_period_report(1, 7, clicks=3, term="boots"), "Keyword,Match type\nsocks,Exact\n"],
    ids=["same_term", "other_term", "other_table"],
)
def test_import_that_discards_earlier_rows_is_refused(run_import, tmp_path, report):
    first = run_import(FIRST_WEEK, output_directory=tmp_path)
    expected_files = read_files(tmp_path)

    with pytest.raises(InputError, match="--replace") as error:
        run_import(report, output_directory=tmp_path)

    assert first.report.name in str(error.value)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize(
    ("reports", "expected_click_count"), [([FIRST_WEEK], 3), ([SECOND_WEEK, FIRST_WEEK], 8)]
)
def test_import_that_names_earlier_report_succeeds(run_import, tmp_path, reports, expected_click_count):
    run_import(FIRST_WEEK, output_directory=tmp_path)

    second = run_import(*reports, output_directory=tmp_path)

    assert second.count_clicks() == expected_click_count
    assert second.result.warnings == []


def test_other_report_with_all_earlier_rows_succeeds(run_import, tmp_path):
    run_import(build_daily_report(1, 2), output_directory=tmp_path)

    second = run_import(build_daily_report(1, 4), output_directory=tmp_path)

    assert second.count_clicks() == 1 + 2 + 3 + 4
    assert second.result.warnings == []


def test_narrower_window_reports_discarded_rows(run_import, tmp_path):
    run_import(build_daily_report(1, 5), output_directory=tmp_path)

    second = run_import(build_daily_report(1, 5), output_directory=tmp_path, since="2026-05-04")

    assert second.result.warnings == [WarningRecord(WarningCode.REPLACED_ROWS, count=3)]


def test_directory_without_recorded_sources_is_protected(run_import, tmp_path):
    run_import(FIRST_WEEK, output_directory=tmp_path)
    (tmp_path / "_import_sources.json").unlink()

    with pytest.raises(InputError, match="would discard 1 of its rows"):
        run_import(build_period_report(8, 14, clicks=2), output_directory=tmp_path)

    assert run_import(FIRST_WEEK, SECOND_WEEK, output_directory=tmp_path).count_clicks() == 8


def test_command_reports_rows_of_updated_or_replaced_file(tmp_path, capsys):
    output_flag = f"--out={tmp_path}/logs"
    (tmp_path / "report.csv").write_text(build_daily_report(1, 3))
    (tmp_path / "other.csv").write_text(build_daily_report(9, 9))
    assert main(["import", f"{tmp_path}/report.csv", output_flag]) == 0
    assert "WARNING" not in capsys.readouterr().out

    (tmp_path / "report.csv").write_text(build_daily_report(3, 6))
    assert main(["import", f"{tmp_path}/report.csv", output_flag]) == 0
    assert "removed or changed 2 rows" in capsys.readouterr().out

    assert main(["import", f"{tmp_path}/other.csv", output_flag]) == 2
    assert main(["import", f"{tmp_path}/other.csv", output_flag, "--replace"]) == 0
    assert "removed or changed 4 rows" in capsys.readouterr().out
