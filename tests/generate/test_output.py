"""The logs directory is written atomically, is determined by the seed, and never replaces a user's files."""

import errno
import subprocess
import sys

import polars as pl
import pytest

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.generate import generate, output


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.mark.slow
def test_generate_is_deterministic_across_processes_without_heavy_imports(tmp_path):
    script = (
        "import sys; from hetmatch_tf.generate import generate; generate(20, sys.argv[1], seed=3);"
        "assert not {'tensorflow', 'apache_beam'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "first"], check=True)
    generate(20, str(tmp_path / "again"), seed=3)
    generate(20, str(tmp_path / "other"), seed=4)
    assert read_files(tmp_path / "first") == read_files(tmp_path / "again") != read_files(tmp_path / "other")


def test_sharded_output_equals_single_file_and_is_replaceable(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(output, "ROWS_PER_SHARD", 100)
        row_counts = generate(40, str(tmp_path))
    assert len(list((tmp_path / "ad_clicks").iterdir())) == 2
    sharded_table = pl.read_parquet(tmp_path / "ad_clicks")
    assert generate(40, str(tmp_path)) == row_counts
    assert not (tmp_path / "ad_clicks").exists()
    assert pl.read_parquet(tmp_path / "ad_clicks.parquet").equals(sharded_table)
    assert (row_counts["ads"], row_counts["ad_clicks"]) == (40, len(sharded_table))


@pytest.mark.parametrize("has_generated_output", [False, True])
@pytest.mark.parametrize("file_name", ["notes.txt", "ads.parquet"])
def test_generate_refuses_directory_with_user_file(tmp_path, has_generated_output, file_name):
    if has_generated_output:
        generate(10, str(tmp_path))
    (tmp_path / file_name).write_text("user data")
    original_files = read_files(tmp_path)
    with pytest.raises(InputError, match="not generated"):
        generate(20, str(tmp_path))
    assert read_files(tmp_path) == original_files


def test_generate_refuses_file_added_during_simulation(tmp_path, monkeypatch):
    write_json = storage.write_json

    def add_user_file(path, value):
        (tmp_path / "notes.txt").write_text("user data")
        write_json(path, value)

    monkeypatch.setattr(storage, "write_json", add_user_file)
    with pytest.raises(InputError, match="not generated"):
        generate(10, str(tmp_path))
    assert read_files(tmp_path) == {"notes.txt": b"user data"}


def test_failed_write_keeps_existing_logs_and_removes_temporary_files(tmp_path, monkeypatch):
    generate(20, str(tmp_path / "logs"))
    original_files = read_files(tmp_path)

    def raise_disk_full(path, value):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(storage, "write_json", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        generate(30, str(tmp_path / "logs"))
    assert read_files(tmp_path) == original_files


@pytest.mark.parametrize(
    ("ads", "out", "seed", "expected_message"),
    [
        (9, "logs", 0, "--ads must be at least 10, not 9"),
        (20, "logs", -1, "--seed"),
        (20, "../file", 0, "is a file"),
        (20, "../file/logs", 0, "Cannot write"),
        (20, ".", 0, "working directory"),
    ],
)
def test_generate_rejects_invalid_arguments(tmp_path, monkeypatch, ads, out, seed, expected_message):
    (tmp_path / "file").touch()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with pytest.raises(InputError, match=expected_message):
        generate(ads, out, seed)
