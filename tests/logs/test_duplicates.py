"""Files that are delivered twice."""

import gzip
import io
import os
import random

import polars as pl
import pytest

from hetmatch_tf.cli.check_formatting import format_check_result
from hetmatch_tf.logs import ReadOptions, duplicates, open_logs
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.logs.check_result import Problem, ProblemCode

DATED_CSV = "ad_id,keyword,time,cost\n1,kettle,2026-03-21 10:00:00,0.1\n2,thé,2026-03-21 11:00:00,2\n"
UNDATED_CSV = "ad_id,keyword\n1,kettle\n2,toaster\n"
ORIGINAL_PATH = "ad_clicks/dt=2026-03-21/clicks.csv"


def _convert_to_parquet(text):
    buffer = io.BytesIO()
    rows = pl.read_csv(text.encode(), try_parse_dates=True)
    rows.cast({pl.Float64: pl.Float32}).write_parquet(buffer)
    return buffer.getvalue()


def _generate_rows(seed, row_count=300):
    generator = random.Random(seed)
    return [f"{generator.randrange(10**6)},k{generator.randrange(10**6)}\n" for _ in range(row_count)]


def _format_csv(rows):
    return "ad_id,keyword\n" + "".join(rows)


COPIES = {
    "dt=2026-03-21/clicks (1).csv": DATED_CSV,
    "dt=2026-03-22/clicks.csv": DATED_CSV,
    "backup/a.csv": DATED_CSV,
    "dt=2026-03-21/clicks.csv.gz": gzip.compress(DATED_CSV.encode()),
    "dt=2026-03-21/clicks.parquet": _convert_to_parquet(DATED_CSV),
    "dt=2026-03-21/clicks.jsonl": pl.read_csv(DATED_CSV.encode()).write_ndjson(),
    "dt=2026-03-21/resaved.csv": (
        "Keyword;Ad ID;Cost;Time\r\nthé;2;2,00;21/03/2026 11:00\r\nkettle;1;0,10;21/03/2026 10:00\r\n\r\n"
    ).encode("utf-16"),
}


@pytest.mark.parametrize("copy_path", COPIES)
def test_copy_is_counted_once_and_named(write_files, copy_path):
    directory = write_files({ORIGINAL_PATH: DATED_CSV, f"ad_clicks/{copy_path}": COPIES[copy_path]})
    note = (
        f"{directory}/ad_clicks/{copy_path}: is a duplicate of {directory}/{ORIGINAL_PATH}, "
        "so its rows are counted once."
    )

    result = check_logs(directory, ReadOptions())

    assert result.tables["ad_clicks"].click_count == 2
    assert format_check_result(result).endswith(note)
    assert open_logs(directory, ReadOptions()).notes == [note]


def test_linked_file_and_linked_directory_are_counted_once(write_files, read_table):
    directory = write_files({ORIGINAL_PATH: UNDATED_CSV})
    os.symlink("dt=2026-03-21", f"{directory}/ad_clicks/latest")
    os.link(f"{directory}/{ORIGINAL_PATH}", f"{directory}/ad_clicks/hard.csv")

    rows = read_table(f"{directory}/ad_clicks").rows

    assert rows["time"].dt.day().to_list() == [21, 21]


@pytest.mark.parametrize("partition", ["dt=2026-03-0{}", "2026/03/01/0{}", "dt=20260301/hour={}", "week={}"])
def test_identical_undated_rows_are_counted_in_each_partition(write_files, partition):
    first_path, second_path = (f"ad_clicks/{partition.format(number)}/a.csv" for number in (1, 2))
    directory = write_files({first_path: UNDATED_CSV, second_path: UNDATED_CSV})

    result = check_logs(directory, ReadOptions())

    assert result.tables["ad_clicks"].click_count == 4
    assert result.problems == [
        Problem(
            ProblemCode.IDENTICAL_PARTITIONS,
            f"{directory}/{second_path}",
            values=(f"{directory}/{first_path}",),
        )
    ]


def test_identical_sessions_in_two_partitions_are_counted_once(write_files, read_table):
    text = "ad_id,keyword,session_id\n1,kettle,s1\n"
    directory = write_files({f"ad_clicks/dt=2026-03-0{day}/a.csv": text for day in (1, 2)})

    assert read_table(f"{directory}/ad_clicks").rows["time"].dt.day().to_list() == [1]


def test_unchanged_daily_snapshots_are_read_without_notes(write_files):
    directory = write_files({f"bids/dt=2026-03-0{day}/a.csv": UNDATED_CSV for day in (1, 2)})

    result = check_logs(directory, ReadOptions())

    assert result.tables["bids"].row_count == 4
    assert result.problems == []


def test_reverted_snapshot_remains_the_last(write_files, read_table):
    titles = ["old", "new", "old"]
    directory = write_files({f"ads/{n}.csv": f"ad_id,title\n1,{title}\n" for n, title in enumerate(titles)})

    assert read_table(f"{directory}/ads", "ads").rows["title"].to_list() == ["new", "old"]


@pytest.mark.parametrize(
    ("first_text", "second_text", "expected_row_count"),
    [
        ("ad_id,keyword,click_id\n1,k,a\n", "ad_id,keyword,click_id\n1,k,b\n", 2),
        ("ad_id,keyword\n1,a\n2,b\n", "ad_id,keyword\n1,b\n2,a\n", 4),
        ("ad_id,keyword\n1,a\n1,a\n2,b\n", "ad_id,keyword\n1,a\n2,b\n2,b\n", 6),
        ("ad_id,keyword,count\n1,a,2\n", "ad_id,keyword,count\n1,a,3\n", 2),
    ],
)
def test_similar_files_are_both_read(write_files, read_table, first_text, second_text, expected_row_count):
    directory = write_files({"ad_clicks/a.csv": first_text, "ad_clicks/b.csv": second_text})

    assert read_table(f"{directory}/ad_clicks").rows.height == expected_row_count


@pytest.mark.parametrize("seed", range(2))
def test_large_files_are_compared_across_splits(write_files, read_table, small_splits, monkeypatch, seed):
    monkeypatch.setattr(duplicates, "_MAX_SMALL_FILE_ROWS", 0)
    rows = _generate_rows(seed)
    shuffled_rows = random.Random(seed).sample(rows, len(rows))
    files = {
        "ad_clicks/a.csv": _format_csv(rows),
        "ad_clicks/shuffled.csv.gz": gzip.compress(_format_csv(shuffled_rows).encode()),
        "ad_clicks/converted.parquet": _convert_to_parquet(_format_csv(rows)),
        "ad_clicks/last_row_differs.csv": _format_csv([*rows[:-1], "1,other\n"]),
    }

    assert read_table(f"{write_files(files)}/ad_clicks").rows.height == 2 * len(rows)


def test_distinct_large_files_are_not_read_in_full(write_files, monkeypatch):
    monkeypatch.setattr(duplicates, "_MAX_SMALL_FILE_ROWS", 0)
    monkeypatch.setattr(duplicates, "_convert_files", lambda files: pytest.fail("was read") if files else [])
    contents = [_format_csv(_generate_rows(seed, count)) for seed, count in [(0, 300), (1, 300), (0, 200)]]
    files = {f"ad_clicks/{n}.parquet": _convert_to_parquet(text) for n, text in enumerate(contents)}

    assert len(open_logs(write_files(files), ReadOptions()).splits) == 3
