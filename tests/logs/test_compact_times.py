"""Placeholder times, and times that are written as digits only."""

import io
import json
import random
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

FILE_FORMATS = ["csv", "jsonl", "parquet"]


@pytest.fixture(scope="session")
def read_times(read_content):
    """A function that reads values as the `time` column of a file, and returns the batch."""

    def write_and_read(values, file_format):
        rows = pl.DataFrame({"time": values}).with_columns(ad_id=1, keyword=pl.lit("k"))
        buffer = io.BytesIO()
        if file_format == "jsonl":
            buffer.write("\n".join(map(json.dumps, rows.to_dicts())).encode())
        else:
            getattr(rows, f"write_{file_format}")(buffer)
        return read_content(buffer.getvalue(), f"ad_clicks.{file_format}")

    return write_and_read


@pytest.mark.parametrize("file_format", FILE_FORMATS)
@pytest.mark.parametrize(
    "values",
    [
        [0, -1, 1, 19700101, 1970010100, 99991231, 99991231235959, 10101, 99999999, 9999999999],
        [2**31 - 1, 2**32 - 1, 2**63 - 1, -(2**63), 253402300799, 253402300799000, -62135596800],
        [0.0, -1.0],
        ["1970-01-01", "1970-01-01T01:00:00", "1969-12-31 19:00", "0001-01-01", "0001-01-01T00:00:00Z"],
        [
            "9999-12-31 23:59:59",
            "0000-00-00 00:00:00",
            "1900-01-01",
            "1899-12-30",
            "1753-01-01",
            "2099-12-31",
        ],
        ["01/01/1970", "1/1/0001 12:00:00 AM", "31/12/9999", "00000000", "infinity", "Jan 1, 1970"],
    ],
)
def test_placeholder_is_an_undated_row(read_times, values, file_format):
    assert read_times(values, file_format).rows["time"].to_list() == [None] * len(values)


@pytest.mark.parametrize("value_type", [date, datetime])
def test_typed_placeholder_is_an_undated_row(read_times, value_type):
    values = [value_type(1970, 1, 1), value_type.min, value_type.max, value_type(2026, 3, 1)]

    assert read_times(values, "parquet").rows["time"].to_list() == [None, None, None, datetime(2026, 3, 1)]


def test_placeholder_gets_partition_date(write_files, read_table):
    directory = write_files({"ad_clicks/dt=2026-03-01/a.csv": "ad_id,keyword,time\n1,k,0\n"})

    assert read_table(f"{directory}/ad_clicks").rows["time"].item() == datetime(2026, 3, 1)


@pytest.mark.parametrize("file_format", FILE_FORMATS)
@pytest.mark.parametrize("time_format", ["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_compact_integers_round_trip(read_times, time_format, file_format):
    generator = random.Random(0)
    times = [datetime(2013, 1, 1) + timedelta(seconds=generator.randrange(10**9)) for _ in range(200)]
    texts = [time.strftime(time_format) for time in [datetime(2026, 1, 1), *times]]

    batch = read_times([int(text) for text in texts], file_format)

    assert batch.rows["time"].to_list() == [datetime.strptime(text, time_format) for text in texts]


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_compact_milliseconds_are_exact(read_times, file_format):
    batch = read_times([20260314153059999], file_format)

    assert batch.rows["time"].item() == datetime(2026, 3, 14, 15, 30, 59, 999_000)


def test_compact_texts_are_read(read_times):
    expected_times = {
        "2026-03": datetime(2026, 3, 1),
        "2026031415.0": datetime(2026, 3, 14, 15),
        **dict.fromkeys(["20260314T15", "2026-03-14 15", "2026-03-14-15"], datetime(2026, 3, 14, 15)),
        **dict.fromkeys(
            ["20260314T1530Z", "20260314 15:30", "20260314_153000"], datetime(2026, 3, 14, 15, 30)
        ),
    }

    assert read_times(list(expected_times), "csv").rows["time"].to_list() == list(expected_times.values())


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_ambiguous_number_is_damaged(read_times, file_format):
    values = [2026, 260301, 201201, 202613, 2026060, 14032026, 26031415, 2603141530, 260314153000, 2026023000]

    batch = read_times([*values, 2026022800], file_format)

    assert batch.rows["time"].to_list() == [datetime(2026, 2, 28)]
    assert batch.damaged["reason"].str.contains("is ambiguous").sum() == len(values)


def test_unix_times_that_resemble_hours_stay_unix_times(read_times):
    seconds = range(2026010100, 2026110100, 500)

    batch = read_times(list(seconds), "parquet")

    expected = [datetime.fromtimestamp(value, UTC).replace(tzinfo=None) for value in seconds]
    assert batch.rows["time"].to_list() == expected
