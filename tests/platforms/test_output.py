"""The logs directory that an import writes."""

import errno
import os

import polars as pl
import pytest

from hetmatch_tf.cli.main import main
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from tests.platforms.reports import build_period_report


def test_second_import_replaces_only_earlier_import(run_import, tmp_path):
    (tmp_path / "items.csv").write_text("user content")
    first = run_import("Keyword,Match type\nsocks,Exact\n", output_directory=tmp_path)
    assert first.read_rows("bids", "keyword") == [("socks",)]

    second = run_import(build_period_report(1, 2, clicks=3), output_directory=tmp_path, replace=True)

    assert second.count_clicks() == 3
    assert second.read_rows("bids", "keyword") == []
    assert (tmp_path / "items.csv").read_text() == "user content"


def test_import_does_not_replace_modified_table(run_import, tmp_path):
    first = run_import(build_period_report(1, 2, clicks=3), output_directory=tmp_path)
    pl.DataFrame({"ad_id": ["edited"]}).write_parquet(tmp_path / "ads.parquet")

    with pytest.raises(InputError, match=r"ads\.parquet: is your own file"):
        run_import(build_period_report(1, 2, clicks=9), output_directory=tmp_path, replace=True)

    assert first.read_rows("ads", "ad_id") == [("edited",)]
    assert first.count_clicks() == 3


def test_damaged_rows_are_written_with_line_numbers(run_import):
    report = build_period_report(1, 2, clicks=3) + "boots,Run,Socks,many\n"

    imported = run_import(report, max_damaged_share=0.5)

    damaged = pl.read_parquet(imported.directory / "_damaged_rows.parquet")
    assert damaged.select("line", "reason").rows() == [(4, "clicks is not a number")]
    assert imported.result.damaged.equals(damaged)
    assert "report0.csv:4" in imported.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Campaign report\nCampaign,Clicks\nRun,4\n", "is not a search-term report.*'Campaign', 'Clicks'"),
        ("Search term,Keyword,Match type,Impr.\na,b,Broad,4\n", "with clicks"),
        ("Search term,Clicks\n", "has no search terms"),
        ("Search term,Campaign,Clicks\na,Run,1\nb,Ru", "1 of 2 rows are damaged"),
        ("Search term,Day,Clicks\na,03/04/2026,1\n", "--date_order"),
        (b"PK\x03\x04 not a workbook", "cannot be read as a workbook"),
        ({"Notes": [["Title"], ["Campaign", "Clicks"]]}, "is not a search-term report.*'Campaign', 'Clicks'"),
    ],
)
def test_invalid_report_writes_nothing(run_import, tmp_path, content, message):
    with pytest.raises(InputError, match=f"report0.csv: .*{message}"):
        run_import(content, output_directory=tmp_path / "logs")

    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_earlier_import", [False, True])
def test_full_disk_gives_status_1_and_changes_nothing(tmp_path, monkeypatch, capsys, has_earlier_import):
    report_path = tmp_path / "report.csv"
    argv = ["import", str(report_path), f"--out={tmp_path}/logs"]
    if has_earlier_import:
        report_path.write_text(build_period_report(1, 2, clicks=3))
        assert main(argv) == 0
    report_path.write_text(build_period_report(1, 2, clicks=9))

    def read_tree():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def create_file_until_manifest(path):
        if path.endswith("_import.json"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return create_file(path)

    expected_tree = read_tree()
    create_file = storage.create_file
    monkeypatch.setattr(storage, "create_file", create_file_until_manifest)

    assert main(argv) == 1
    assert "No space left on device, while writing" in capsys.readouterr().err
    assert read_tree() == expected_tree
