"""Files that another process appends to or replaces while they are read."""

import gzip
import io
from dataclasses import dataclass

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs, read_split

CLICKS_CSV = "ad_id,keyword\n1,kettle\n"


def _read_keywords(logs):
    batches = [read_split(split) for split in logs.splits]
    assert all(batch.damaged.is_empty() for batch in batches)
    return [keyword for batch in batches for keyword in batch.rows["keyword"]]


def _create_parquet(keyword):
    buffer = io.BytesIO()
    pl.DataFrame({"ad_id": ["1"], "keyword": [keyword]}).write_parquet(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("file_name", "content", "appended"),
    [
        ("ad_clicks.csv", CLICKS_CSV.encode(), b"2,toaster\n"),
        ("ad_clicks.csv", CLICKS_CSV.encode() + b"2,toa", b"ster\n"),
        ("ad_clicks.csv", CLICKS_CSV.encode() + b"2", b",toaster\n"),
        ("ad_clicks.csv", (CLICKS_CSV + "2,toa").encode("utf-16"), "ster\n".encode("utf-16-le")),
        ("ad_clicks.csv.gz", gzip.compress(CLICKS_CSV.encode()), gzip.compress(b"2,toaster\n")),
        ("ad_clicks.jsonl", b'{"ad_id": 1, "keyword": "kettle"}\n{"ad_id": 2,', b' "keyword": "toaster"}\n'),
    ],
    ids=["row", "partial_field", "partial_row", "utf16", "gzip", "json"],
)
def test_appended_rows_are_left_to_next_run(write_files, file_name, content, appended):
    directory = write_files({file_name: content})
    original_fingerprint = open_logs(directory, ReadOptions()).fingerprint
    logs = open_logs(directory, ReadOptions())

    write_files({file_name: content + appended})
    next_logs = open_logs(directory, ReadOptions())

    assert logs.fingerprint == original_fingerprint != next_logs.fingerprint
    assert _read_keywords(logs) == ["kettle"]
    assert _read_keywords(next_logs) == ["kettle", "toaster"]


def test_unterminated_last_line_of_unchanged_file_is_read(read_content):
    assert read_content(CLICKS_CSV + "2,toaster").rows["keyword"].to_list() == ["kettle", "toaster"]


def test_line_cut_at_write_buffer_boundary_is_damaged(read_content):
    batch = read_content(("ad_id,keyword\n" + "1,kettle\n" * 500)[:4096])

    # The header has 14 bytes and each row 9, so 453 rows are complete and "1,ket" remains.
    assert batch.rows["keyword"].to_list() == ["kettle"] * 453
    assert batch.damaged.select("line", "text").rows() == [(455, "1,ket")]


@pytest.mark.parametrize(
    ("file_name", "content", "replacement"),
    [
        ("bids.csv", CLICKS_CSV, CLICKS_CSV.replace("kettle", "teapot")),
        ("bids.csv", CLICKS_CSV, "ad_id,keyword\n7,toaster\n8,mug\n"),
        ("bids.csv", CLICKS_CSV, "ad_id,keyword\n"),
        ("bids.parquet", _create_parquet("kettle"), _create_parquet("teapot")),
    ],
    ids=["same_size", "longer", "truncated", "parquet"],
)
def test_replaced_file_is_named(write_files, file_name, content, replacement):
    logs = open_logs(write_files({file_name: content}), ReadOptions())

    write_files({file_name: replacement})

    with pytest.raises(InputError, match=f"{file_name}: was replaced"):
        _read_keywords(logs)
    with pytest.raises(InputError, match=f"{file_name}: was replaced"):
        _ = logs.fingerprint


def test_edit_in_middle_of_large_file_is_detected(write_files):
    rows = "1,kettle\n" * 20_000
    logs = open_logs(write_files({"bids.csv": CLICKS_CSV + rows + "1,old\n" + rows}), ReadOptions())

    write_files({"bids.csv": CLICKS_CSV + rows + "1,new\n" + rows})

    with pytest.raises(InputError, match="was replaced or edited"):
        _read_keywords(logs)


def test_file_rewritten_with_same_content_is_read(write_files):
    logs = open_logs(write_files({"bids.csv": CLICKS_CSV}), ReadOptions())

    write_files({"bids.csv": CLICKS_CSV})

    assert _read_keywords(logs) == ["kettle"]


@dataclass(frozen=True)
class _ExtendedOptions(ReadOptions):
    def __post_init__(self):
        pass

    future_option: str = ""


@pytest.mark.parametrize("options_class", [ReadOptions, _ExtendedOptions])
def test_fingerprint_equals_that_of_format_1(write_files, options_class):
    files = {f"ad_clicks/dt=2026-03-01/{name}.csv": CLICKS_CSV for name in "ab"}
    directory = write_files(files | {"ads.csv": "ad_id\n1"})
    window_options = options_class(since="2026-03-01", max_damaged_share=0.2)

    fingerprints = [
        open_logs(directory, options).fingerprint for options in (options_class(), window_options)
    ]

    # The first release computed these values.
    assert fingerprints == [
        "f9a568a856177b7027ec0ba8d41b6bc9264b2a84a188f5a4492d75fa330e9fc5",
        "cca00219f3bfe7942144a7cff060c067fa7a835c9126f50b5a4ed0654a231476",
    ]
