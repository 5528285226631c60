import random
from datetime import datetime

import polars as pl
import pytest

from hetmatch_tf.logs.file_order import compute_file_order
from hetmatch_tf.logs.latest_rows import drop_superseded_rows, mark_file_columns, select_latest_rows

VALUE_COLUMNS = ["budget", "shop", "title"]


@pytest.mark.parametrize(
    "expected",
    [
        ["/part-2.csv", "/part-9.csv", "/part-10.csv"],
        ["/a.csv", "/B.csv", "/c.csv"],
        ["/2026-9-30.csv", "/2026-10-1.csv", "/20261002.csv", "/2026_10_03.csv"],
        ["/base.csv", "/full_2026-03-01.csv", "/delta_2026-03-02.csv"],
        ["/full20260301.csv", "/delta20260302T0100.csv", "/all_2026030312.csv"],
        ["/year=2026/month=9/day=30/a.csv", "/year=2026/month=10/day=1/a.csv"],
        ["/dt=2026-03-01/hour=9/a.csv", "/dt=2026-03-01/hour=10/a.csv"],
        ["/31.12.2025.csv", "/02.01.2026.csv", "/01.02.2026.csv"],
        ["/12-31-2025.csv", "/01-02-2026.csv", "/02-01-2026.csv"],
        ["/part-0-20260301-aaaa-4aaa-8aaa-aaaaaaaaaaaa.csv", "/part-1.csv"],
        ["/2026-99-99.csv", "/2026-01-01.csv"],
    ],
)
def test_files_are_ordered_by_date_and_then_naturally(expected):
    for paths in (expected, expected[::-1]):
        assert [paths[index] for index in compute_file_order(paths)] == expected


def test_date_order_option_decides_ambiguous_file_names():
    paths = ["/01-02-2026.csv", "/02-01-2026.csv"]
    assert compute_file_order(paths, "mdy") == [0, 1]
    assert compute_file_order(paths, "dmy") == [1, 0]


def generate_file(generator):
    columns = generator.sample(VALUE_COLUMNS, generator.randint(0, 3))
    times = [None, datetime(2026, 1, 1), datetime(2026, 1, 2)]
    rows = [
        {"ad_id": generator.choice("abcd"), "time": generator.choice(times)}
        | {column: generator.choice([None, "x", "y", "z"]) for column in columns}
        for _ in range(generator.randint(1, 6))
    ]
    schema = {"ad_id": pl.String, "time": pl.Datetime("us")} | dict.fromkeys(columns, pl.String)
    return pl.DataFrame(rows, schema)


@pytest.mark.parametrize("seed", range(30))
def test_latest_rows_equal_updates_applied_in_time_order(seed):
    generator = random.Random(seed)
    files = [generate_file(generator) for _ in range(5)]
    logged_columns = {column for file in files for column in file.columns} - {"time"}
    rows = [row for file in files for row in file.to_dicts()]
    expected = {}
    for row in sorted(rows, key=lambda row: row["time"] or datetime.min):
        del row["time"]
        expected.setdefault(row["ad_id"], dict.fromkeys(logged_columns)).update(row)

    tables = [mark_file_columns(file, file.columns) for file in files]
    compacted = drop_superseded_rows(pl.concat(tables[:3], how="diagonal"), "ad_id")
    for parts in (tables, [compacted, *tables[3:]]):
        latest = select_latest_rows(pl.concat(parts, how="diagonal"), "ad_id")
        assert latest.to_dicts() == [expected[ad_id] for ad_id in sorted(expected)]
