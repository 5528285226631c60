"""Partitions that are unreadable or empty, and the names of partitions."""

import errno
import os
from datetime import datetime

import pytest

from hetmatch_tf.cli.check_formatting import format_check_result
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.logs.partitions import parse_partition

FILES = {f"ad_clicks/dt=2026-03-0{day}/a.csv": f"ad_id,keyword\n{day},kettle\n" for day in (1, 2)}
FIRST_PARTITION = "ad_clicks/dt=2026-03-01"


def _inject_error(monkeypatch, module, function_name, failing_path, error_number=errno.EACCES):
    """File modes do not restrict root, so the function itself fails for one path."""
    original_function = getattr(module, function_name)

    def fail_for_path(path):
        if path == failing_path:
            raise OSError(error_number, os.strerror(error_number), path)
        return original_function(path)

    monkeypatch.setattr(module, function_name, fail_for_path)


@pytest.mark.parametrize(
    ("module", "function_name", "relative_path", "error_number"),
    [
        (os, "listdir", "", errno.EACCES),
        (os, "listdir", "/ad_clicks", errno.EACCES),
        (os, "listdir", f"/{FIRST_PARTITION}", errno.EACCES),
        (os, "listdir", f"/{FIRST_PARTITION}", errno.EIO),
        (os.path, "getsize", f"/{FIRST_PARTITION}/a.csv", errno.EACCES),
        (storage, "open_file", f"/{FIRST_PARTITION}/a.csv", errno.EACCES),
    ],
)
def test_unreadable_entry_is_named(
    write_files, monkeypatch, module, function_name, relative_path, error_number
):
    directory = write_files(FILES)
    _inject_error(monkeypatch, module, function_name, directory + relative_path, error_number)

    with pytest.raises(InputError) as error:
        check_logs(directory, ReadOptions())

    assert str(error.value) == f"{directory}{relative_path}: cannot be read: {os.strerror(error_number)}"


@pytest.mark.parametrize(
    ("link_path", "target"),
    [
        ("ad_clicks/dt=2026-03-03", "unmounted"),
        (f"{FIRST_PARTITION}/b.csv", "deleted.csv"),
        ("negatives.csv", "deleted.csv"),
        (f"{FIRST_PARTITION}/cycle", ".."),
    ],
)
def test_dangling_or_cyclic_link_is_named(write_files, link_path, target):
    directory = write_files(FILES)
    os.symlink(target, f"{directory}/{link_path}")

    with pytest.raises(InputError, match=f"{link_path}: is a link to"):
        open_logs(directory, ReadOptions())


def test_metadata_and_partitions_outside_window_are_not_accessed(write_files, monkeypatch):
    directory = write_files(FILES | {"ad_clicks/_temporary/a.csv": "", "ad_clicks/dt=2026-02-01/a.avro": ""})
    os.symlink("editor.lock", f"{directory}/ad_clicks/.#a.csv")
    os.symlink("archived", f"{directory}/ad_clicks/dt=2026-02-02")
    _inject_error(monkeypatch, os, "listdir", f"{directory}/ad_clicks/_temporary")
    _inject_error(monkeypatch, os, "listdir", f"{directory}/{FIRST_PARTITION}")

    result = check_logs(directory, ReadOptions(since="2026-03-02"))

    assert result.tables["ad_clicks"].row_count == 1
    assert result.problems == []


@pytest.mark.parametrize(
    ("relative_path", "content"),
    [
        ("dt=2026-03-03/clicks.csv", ""),
        ("dt=2026-03-03/part-0.parquet", ""),
        ("dt=2026-03-02/clicks.csv", ""),
        ("dt=2026-03-03/a.csv", "\n"),
        ("dt=2026-03-03/a.csv.zip", "x"),
        ("dt=2026-03-03/a.parquet", "truncated"),
    ],
)
def test_empty_or_unknown_file_is_named(write_files, relative_path, content):
    directory = write_files(FILES | {f"ad_clicks/{relative_path}": content})

    with pytest.raises(InputError, match=f"ad_clicks/{relative_path}: "):
        open_logs(directory, ReadOptions())


@pytest.mark.parametrize(
    ("relative_paths", "expected_path"),
    [
        (["dt=2026-03-02/part-00001.csv"], "dt=2026-03-02/part-00001.csv"),
        (["dt=2026-03-03/part-00000.csv", "dt=2026-03-03/_SUCCESS"], "dt=2026-03-03/part-00000.csv"),
        (["dt=2026-03-03/_temporary/a.csv"], "dt=2026-03-03"),
    ],
)
def test_empty_output_of_job_is_reported(write_files, relative_paths, expected_path):
    directory = write_files(FILES | {f"ad_clicks/{path}": "" for path in relative_paths})

    text = format_check_result(check_logs(directory, ReadOptions()))

    assert f"{directory}/ad_clicks/{expected_path}: is empty." in text
    assert "No problems" not in text


@pytest.mark.parametrize(
    ("name", "expected_start", "expected_end"),
    [
        *(
            (name, datetime(2026, 12, 1, 23), datetime(2026, 12, 2))
            for name in ["2026120123", "dt=2026120123", "event_hour=2026-12-01-23", "ts=2026-12-01T23"]
        ),
        *(
            (name, datetime(2026, 12, 1, 23), datetime(2026, 12, 2))
            for name in ["dt=202612012330", "dt=20261201T233000Z", "time=2026-12-01 23%3A00%3A00"]
        ),
        *(
            (name, datetime(2026, 12, 1), datetime(2027, 1, 1))
            for name in ["202612", "dt=202612", "month=2026-12", "year=2026/month=12", "2026/12"]
        ),
        *(
            (name, datetime(2026, 12, 5), datetime(2026, 12, 6))
            for name in ["any=20261205", "dt=2026-12-05/hour=3", "202612/05", "month=2026-12/dt=2026-12-05"]
        ),
        *((name, None, None) for name in ["shop=202612", "ad=2026120123", "dt=1970-01-01", "dt=9999-12-31"]),
        *((name, None, None) for name in ["dt=201201", "dt=2026-02-30", "dt=2026120124", "dt=0"]),
    ],
)
def test_partition_name_gives_time_range(name, expected_start, expected_end):
    partition = parse_partition(f"/{name}/a.csv")

    assert (partition.start, partition.end) == (expected_start, expected_end)


@pytest.mark.parametrize("name", ["dt=260301", "date=03-04-2026", "dt=2026-02-30"])
def test_ambiguous_partition_name_is_reported(write_files, name):
    directory = write_files({f"ad_clicks/{name}/a.csv": "ad_id,keyword\n1,kettle\n"})

    (note,) = open_logs(directory, ReadOptions()).notes

    assert note.startswith(f"{directory}/ad_clicks/{name}/a.csv: its rows have no time")


def test_window_opens_month_partition_that_overlaps_it(write_files, read_table):
    files = {"ad_clicks/202603/a.csv": "ad_id,keyword,time\n1,early,2026-03-02\n1,late,2026-03-20\n"}

    batch = read_table(f"{write_files(files)}/ad_clicks", since="2026-03-15")

    assert batch.rows["keyword"].to_list() == ["late"]
