"""Frames in place of a logs directory."""

import os
import re
import uuid
from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.logs import ReadOptions, open_logs, read_split
from hetmatch_tf.logs.frames import provide_logs_directory
from tests.support import find_differing_files, read_logs, run_in_subprocess

CLICKS = {"ad_id": ["1", "2"], "keyword": ["mug", "cup"]}
UTC_TIMES = [datetime(2026, 1, 1, 23), None]


def read_frame(table, frame):
    """Returns the `Batch` that a run reads from one frame."""
    with provide_logs_directory({"ad_clicks": pl.DataFrame(CLICKS), table: frame}) as directory:
        (split,) = [split for split in open_logs(directory, ReadOptions()).splits if split.table == table]
        return read_split(split)


def compute_fingerprint(frames, shared_directory=None):
    with provide_logs_directory(frames, shared_directory) as directory:
        return open_logs(directory, ReadOptions()).fingerprint


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([7, np.nan]), ["7", None]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), [str(2**62 + 1), None]),
        (pd.Series([2**70, None]), [str(2**70), None]),
        (pd.Series([7, None], dtype="category"), ["7", None]),
        (pd.Series(["a", None], dtype="category"), ["a", None]),
        (pd.Series([7.0, "a"], dtype="category"), ["7", "a"]),
        (pd.Series([7.0, "a", np.nan, pd.NA], dtype=object), ["7", "a", None, None]),
        (pd.Series(["007", None], dtype="string"), ["007", None]),
        (pd.Series([7, None], dtype="int64[pyarrow]"), ["7", None]),
        (pd.Series([7, np.nan], dtype="Sparse[float]"), ["7", None]),
        (pd.Series([None, None]), [None, None]),
        (pd.Series([uuid.UUID(int=1), None]), ["00000000-0000-0000-0000-000000000001", None]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
        (pl.Series(["a", None], dtype=pl.Enum(["b", "a"])), ["a", None]),
        (pl.Series([7, None], dtype=pl.Object), ["7", None]),
    ],
)
def test_ids_are_read_as_text(values, expected):
    library = pd if isinstance(values, pd.Series) else pl
    frame = library.DataFrame({"ad_id": list(range(len(values))), "item_id": values})
    assert read_frame("ads", frame).rows["item_id"].to_list() == expected


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2026-01-01 23:00", None]).as_unit("s"),
        pd.to_datetime(["2026-01-02 08:00", None]).tz_localize("Asia/Tokyo"),
        pd.to_datetime(["2026-01-02 04:30+05:30", None]).as_unit("ns"),
        pd.Categorical(pd.to_datetime(["2026-01-02 08:00", None]).tz_localize("Asia/Tokyo")),
        pd.Series([datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=1))), None], dtype=object),
        pd.PeriodIndex(["2026-01-01 23:00", None], freq="min"),
        pl.Series([datetime(2026, 1, 2, 8), None]).dt.replace_time_zone("Asia/Tokyo"),
    ],
)
def test_times_are_read_in_utc(times):
    library = pl if isinstance(times, pl.Series) else pd
    rows = read_frame("ad_clicks", library.DataFrame(CLICKS | {"time": times})).rows
    assert rows["time"].dt.replace_time_zone(None).to_list() == UTC_TIMES


@pytest.mark.parametrize(("names", "drop"), [("ad_id", True), ("ad_id", False), (["keyword", "ad_id"], True)])
def test_named_index_is_a_column(names, drop):
    frame = pd.DataFrame(CLICKS).set_index(names, drop=drop)
    original = frame.copy()
    assert read_frame("ad_clicks", frame).rows.select(*CLICKS).to_dict(as_series=False) == CLICKS
    pd.testing.assert_frame_equal(frame, original)


def test_invalid_rows_are_damaged_as_in_a_file():
    keywords = pd.Series(["mug", "cup", "\ud800"], dtype=object)
    frame = pd.DataFrame({"ad_id": [1, np.nan, 3], "keyword": keywords})
    damaged = read_frame("ad_clicks", frame).damaged
    assert damaged.select("line", pl.col("reason").str.head(14)).rows() == [
        (2, "ad_id is empty"),
        (3, "keyword has by"),
    ]


def test_fingerprint_depends_only_on_content():
    frame = pl.DataFrame(CLICKS)
    equal_frames = [
        pl.concat([frame[:1], frame[1:]], rechunk=False),
        pl.concat([frame, frame])[2:],
        frame.lazy(),
        frame.cast({"keyword": pl.Categorical}),
        pd.DataFrame(CLICKS, index=[9, 4]),
        pd.DataFrame(CLICKS).astype("category"),
    ]
    expected = compute_fingerprint({"ad_clicks": frame})
    assert {compute_fingerprint({"ad_clicks": other}) for other in equal_frames} == {expected}
    assert compute_fingerprint({"ad_clicks": frame.with_columns(keyword=pl.lit("mug"))}) != expected


def test_shared_copy_is_reused_and_then_replaced(tmp_path):
    def list_files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.parquet")}

    fingerprint = compute_fingerprint({"ad_clicks": pl.DataFrame(CLICKS)}, str(tmp_path))
    files = list_files()
    assert compute_fingerprint({"ad_clicks": pl.DataFrame(CLICKS)}, str(tmp_path)) == fingerprint
    assert list_files() == files
    compute_fingerprint({"bids": pl.DataFrame(CLICKS)}, str(tmp_path))
    assert [path.name for path in list_files()] == ["bids.parquet"]


@pytest.mark.extended
def test_equal_frames_have_equal_fingerprints_in_an_object_store(store_url):
    frame = pl.DataFrame(CLICKS)
    fingerprint = compute_fingerprint({"ad_clicks": frame}, store_url)
    assert compute_fingerprint({"ad_clicks": frame.clone()}, store_url) == fingerprint
    assert compute_fingerprint({"ad_clicks": frame[:1]}, store_url) != fingerprint
    assert len(storage.list_files(store_url)) == 1


def test_unknown_table_is_noted_and_files_are_deleted():
    frame = pl.DataFrame(CLICKS)
    with provide_logs_directory({"Ad Clicks": frame, "negative": frame}) as directory:
        notes = open_logs(directory, ReadOptions()).notes
    assert notes == ["Not read, because no table has such a name: negative.parquet"]
    assert not os.path.exists(directory)


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ({}, "logs has no tables."),
        (pl.DataFrame(CLICKS), 'logs must be a directory, or a dict such as {"ad_clicks": frame}, not Data'),
        ({"../ads": pl.DataFrame(CLICKS)}, "A key of logs must be a table name"),
        ({"bids": CLICKS}, 'logs["bids"] must be a Polars or pandas DataFrame, not dict.'),
        ({"bids": pd.DataFrame([[1, 2]], columns=["a", "a"])}, "logs[\"bids\"]: 2 columns are named 'a'."),
        ({"bids": pd.DataFrame({"ad_id": [1]})}, 'logs["bids"]: the column keyword is missing.'),
        ({"bids": pd.DataFrame()}, 'logs["bids"]: the column ad_id and the column keyword is missing.'),
        ({"bids": pd.DataFrame(CLICKS)[:0]}, 'logs["bids"]: has no rows.'),
        ({"ads": pl.DataFrame(CLICKS)}, "logs: has neither ad_clicks nor bids"),
    ],
)
def test_run_names_the_invalid_frame(tmp_path, logs, message):
    with pytest.raises(InputError, match=f"^{re.escape(message)}"):
        hetmatch_tf.run(logs, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_polars_frames_work_without_pandas():
    script = """
        import sys
        sys.modules["pandas"] = None
        import polars as pl
        from hetmatch_tf.logs import ReadOptions, open_logs
        from hetmatch_tf.logs.frames import provide_logs_directory
        with provide_logs_directory({"bids": pl.DataFrame({"ad_id": [1], "keyword": ["mug"]})}) as directory:
            print(len(open_logs(directory, ReadOptions()).splits))
    """
    assert run_in_subprocess(script) == "1\n"


@pytest.mark.slow
@pytest.mark.extended
def test_run_on_frames_equals_run_on_files_and_is_reused(logs_directory, tmp_path, capfd):
    frames = {name: table.to_pandas() for name, table in read_logs(logs_directory).items()}
    frames["ads"] = frames["ads"].astype({"category": "category"}).set_index("ad_id")
    times = pd.to_datetime(frames["ad_clicks"]["time"], utc=True)
    frames["ad_clicks"]["time"] = times.dt.tz_convert("Asia/Kolkata")
    settings = {"encoder": "none", "ranker": "none", "steps": np.int64(5), "width": 8, "force_push": np.True_}

    hetmatch_tf.run(logs_directory, tmp_path / "files", **settings)
    hetmatch_tf.run(frames, tmp_path / "frames", **settings)
    assert find_differing_files(tmp_path / "files", tmp_path / "frames", "suggestions/*.parquet") == []

    manifest = Manifest.read_required(str(tmp_path / "frames/graph"))
    capfd.readouterr()
    hetmatch_tf.run({name: frame.copy() for name, frame in frames.items()}, tmp_path / "frames", **settings)
    assert re.search(r"train +reused", capfd.readouterr().err)
    assert Manifest.read_required(str(tmp_path / "frames/graph")) == manifest
    assert hetmatch_tf.load(tmp_path / "frames", np.int64(1)).version == 1
    result = hetmatch_tf.block(tmp_path / "frames", np.array(["mug", "cup"]), ad_id=np.int64(7))
    assert sorted(result.changed_rules.select("keyword", "ad_id").rows()) == [("cup", "7"), ("mug", "7")]
