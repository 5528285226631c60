"""Files that would exhaust memory."""

import gzip
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, check, open_table, parquet, text_files

HEADER = b"ad_id,keyword\n"


@pytest.mark.parametrize("limit_name", ["_MAX_BYTES_AT_ANY_RATIO", "_MAX_LINES_AT_ANY_RATIO"])
@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("ad_clicks.csv.gz", HEADER + b"1,kettle\n" * 20_000),
        ("ad_clicks.csv.gz", HEADER + b"\n" * 200_000),
        ("ads.csv.gz", ("ad_id,title\n" + "1,kettle\n" * 20_000).encode("utf-16")),
        ("ads.jsonl.gz", b'{"ad_id": 1}\n' * 20_000),
    ],
    ids=["rows", "blank_lines", "utf16", "json"],
)
def test_gzip_over_compression_ratio_is_refused(read_content, monkeypatch, limit_name, file_name, content):
    monkeypatch.setattr(text_files, limit_name, 10_000)

    with pytest.raises(InputError, match=f"{file_name}: expands from .* 100 times its size"):
        read_content(gzip.compress(content), file_name)


def test_small_gzip_may_have_any_compression_ratio(read_content):
    content = gzip.compress(HEADER + b"1,kettle\n" * 20_000)

    assert read_content(content, "ad_clicks.csv.gz").rows.height == 20_000


def test_large_gzip_with_ordinary_compression_ratio_is_read(read_content, monkeypatch):
    monkeypatch.setattr(text_files, "_MAX_BYTES_AT_ANY_RATIO", 100)
    monkeypatch.setattr(text_files, "_MAX_LINES_AT_ANY_RATIO", 100)
    generator = random.Random(0)
    rows = "".join(f"{generator.randrange(100)},glass kettle\n" for _ in range(20_000))

    assert read_content(gzip.compress(HEADER + rows.encode()), "ad_clicks.csv.gz").rows.height == 20_000


def test_gzip_with_unterminated_line_is_refused(read_content):
    with pytest.raises(InputError, match="line 2 is over the limit"):
        read_content(gzip.compress(HEADER + b"x" * (2 << 20)), "ad_clicks.csv.gz")


@pytest.mark.parametrize("line", ["one field\n", 'unmatched "\n', "\n"])
def test_splits_are_bounded_without_valid_records(write_files, small_splits, line):
    directory = write_files({"bids.csv": HEADER + line.encode() * 3_000})

    row_counts = [
        split.estimated_row_count for split in open_table(f"{directory}/bids.csv", "bids", ReadOptions())
    ]

    assert sum(row_counts) == 3_000
    assert max(row_counts) <= 2 * 301  # Two blocks of one-byte lines.


def test_oversized_split_does_not_end_inside_quoted_field(read_content, small_splits):
    rows = "".join(f'"{index}","two\nlines","x"\n' for index in range(500))

    batch = read_content("ad_id,title,brand\n" + rows, "ads.csv")

    assert batch.damaged.is_empty()
    assert batch.rows["ad_id"].to_list() == [str(index) for index in range(500)]


def test_check_stops_reading_once_damaged_share_is_exceeded(write_files, small_splits, monkeypatch):
    monkeypatch.setattr(check, "_MIN_DAMAGED_ROWS_TO_STOP", 10)
    directory = write_files({"bids.csv": HEADER + b"123456789,\n" * 5_000})

    # 5% of the file is 250 rows.
    with pytest.raises(InputError, match=r": (\d{3}) of \1 rows are damaged"):
        check.check_logs(directory, ReadOptions())


def test_parquet_with_too_many_rows_for_its_size_is_refused(tmp_path, read_table, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_ROWS_AT_ANY_RATIO", 50_000)
    path = tmp_path / "bids.parquet"
    pl.select(ad_id=pl.repeat("1", 100_000), keyword=pl.lit("kettle")).write_parquet(path)

    with pytest.raises(InputError, match=r"bids\.parquet: has 100,000 rows in .* 10 rows for each byte"):
        read_table(path, "bids")


def test_parquet_with_repeated_long_value_is_refused(tmp_path, read_table, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_DECODED_BYTES_PER_PART", 1 << 24)
    path = tmp_path / "ads.parquet"
    titles = pa.DictionaryArray.from_arrays([0] * 100_000, ["x" * 500_000])  # 50 GB when decoded.
    pq.write_table(pa.table({"ad_id": range(100_000), "title": titles}), path, store_schema=False)

    with pytest.raises(InputError, match=r"ads\.parquet: the rows from 1 expand to over"):
        read_table(path, "ads")


def test_wide_parquet_rows_are_divided_by_size(tmp_path, read_table, monkeypatch):
    monkeypatch.setattr(parquet, "_BYTES_PER_RECORD_BATCH", 10_000)
    monkeypatch.setattr(parquet, "_ENCODED_BYTES_PER_PART", 100_000)
    path = tmp_path / "ads.parquet"
    titles = [random.Random(seed).randbytes(500).hex() for seed in range(350)]
    pl.DataFrame({"ad_id": range(350), "title": titles}).write_parquet(path)

    assert len(open_table(str(path), "ads", ReadOptions())) == 4
    assert read_table(path, "ads").rows["title"].to_list() == titles


def test_parquet_over_compression_ratio_is_refused(tmp_path, read_table, monkeypatch):
    monkeypatch.setattr(parquet, "_ENCODED_BYTES_PER_PART", 100_000)
    path = tmp_path / "ads.parquet"
    pq.write_table(
        pa.table({"ad_id": ["x" * 10_000] * 1_000}), path, use_dictionary=False, compression="zstd"
    )

    with pytest.raises(InputError, match=r"ads\.parquet: expands from .* 100 times its size"):
        read_table(path, "ads")
