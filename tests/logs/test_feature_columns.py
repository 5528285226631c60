"""Reading the columns of `--features`."""

import json

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.logs.feature_tables import read_feature_values


def write_files(directory, files):
    for name, content in ({"ad_clicks.csv": "ad_id,keyword\na,tea\n"} | files).items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            content.write_parquet(path)
    return str(directory)


def read_column(directory, files, features="ads.value", **options):
    """Returns the kind, and the value of each id."""
    logs = open_logs(write_files(directory, files), ReadOptions(features=features, **options))
    (column,) = read_feature_values(logs.splits, logs.options)
    return column.spec.kind, dict(zip(column.ids, column.values.to_list(), strict=True))


def build_ads(values, dtype=None):
    return pl.DataFrame({"ad_id": list("abc")[: len(values)], "value": pl.Series(values, dtype=dtype)})


@pytest.mark.parametrize(
    ("texts", "kind", "expected"),
    [
        (["$1,299.50", "N/A", "7"], "numeric", {"a": 1299.5, "c": 7}),
        (["1.299,50", "", "7,5 %"], "numeric", {"a": 1299.5, "c": 7.5}),
        ([" Red", "RED", ""], "categorical", {"a": "red", "b": "red"}),
        (["02134", "10001"], "categorical", {"a": "02134", "b": "10001"}),
        (["[0.5, -1]", "[]", "[ 2.5e-1\n 3.]"], "vector", {"a": [0.5, -1], "c": [0.25, 3]}),
        (["0.5 -1", "{1,2}", "nan nan"], "vector", {"a": [0.5, -1], "b": [1, 2]}),
        (["0,5;-1", "1|2", "null"], "vector", {"a": [0.5, -1], "b": [1, 2]}),
    ],
)
def test_kind_and_values_follow_from_csv_text(tmp_path, texts, kind, expected):
    assert read_column(tmp_path, {"ads.csv": build_ads(texts).write_csv()}) == (kind, expected)


@pytest.mark.parametrize(
    ("values", "dtype", "kind", "expected"),
    [
        ([1.5, np.nan, None], None, "numeric", {"a": 1.5}),
        ([True, None, False], None, "categorical", {"a": "true", "c": "false"}),
        (["x", "y"], pl.Categorical, "categorical", {"a": "x", "b": "y"}),
        ([[1, 2], None, []], None, "vector", {"a": [1, 2]}),
        ([[1.0, 2.0], None], pl.Array(pl.Float64, 2), "vector", {"a": [1, 2]}),
    ],
)
def test_parquet_and_json_lines_give_the_same_values(tmp_path_factory, values, dtype, kind, expected):
    ads = build_ads(values, dtype)
    for files in ({"ads.parquet": ads}, {"ads.jsonl": "\n".join(map(json.dumps, ads.to_dicts()))}):
        assert read_column(tmp_path_factory.mktemp("logs"), files) == (kind, expected)


def test_stated_kind_and_id_name_make_numbers_categorical(tmp_path):
    files = {"ads.csv": "ad_id,Size,storeId\na,38.0,7\nb,38,8\n"}
    assert read_column(tmp_path, files, "ads.size:categorical") == ("categorical", {"a": "38", "b": "38"})
    assert read_column(tmp_path, files, "ads.store_id") == ("categorical", {"a": "7", "b": "8"})


def test_schema_column_is_read_under_its_mapped_name(tmp_path):
    files = {"keywords.csv": "query,volume\nGreen  TEA,12\n"}
    columns = "query=keyword,volume=searches"
    assert read_column(tmp_path, files, "keywords.searches", columns=columns) == (
        "numeric",
        {"green tea": 12},
    )


def test_latest_file_with_the_column_counts(tmp_path):
    files = {
        "ads/1.csv": "ad_id,value\na,1\nb,2\nc,3\n",
        "ads/2.csv": "ad_id,value\na,10\nb,\nc,3\n",
        "ads/3.csv": "ad_id,title\nc,Tea\n",
    }
    assert read_column(tmp_path, files) == ("numeric", {"a": 10, "c": 3})


def test_values_stay_with_their_rows_when_others_are_dropped(tmp_path):
    rows = "ad_id,time,value\n,2026-01-01,1\na,2026-01-02,2\na,2026-01-01,3\nb,2026-03-01,4\nc,2026-01-01,5\n"
    files = {"ads.csv": rows, "ad_clicks.csv": "ad_id,keyword,time\na,tea,2026-01-01\n"}
    assert read_column(tmp_path, files, until="2026-02-01") == ("numeric", {"a": 2, "c": 5})


def test_rare_invalid_value_is_missing_and_reported(tmp_path):
    rows = "".join(f"ad-{index},{index}\n" for index in range(30))
    path = write_files(tmp_path, {"ads.csv": f"ad_id,value\na,on request\n{rows}"})
    logs = open_logs(path, ReadOptions(features="ads.value"))
    (column,) = read_feature_values(logs.splits, logs.options)
    assert len(column.ids) == 30
    assert "1 of the 31 values of ads.value are not a number, such as 'on request'" in column.notes[0]
    assert logs.notes == []


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("price", "Write TABLE.COLUMN"),
        ("bids.bid", "TABLE is one of ads, items, keywords"),
        ("ads.price:float", "must be one of numeric, categorical, vector, not 'float'"),
        ("ads.price,ads.Price", "more than once"),
        (",".join(f"ads.c{index}" for index in range(33)), "the limit is 32"),
        ("ads.prize", "has no such column.*Did you mean ads.price"),
        ("items.price", "the logs have no table items"),
        ("ads.blank", "ads.blank, but that column is empty"),
        ("ads.blank:vector", "ads.blank, but that column is empty"),
        ("ads.size", "1 of the 3 values .* not a number, such as 'XL' at .*ads.csv:4.*ads.size:categorical"),
        ("ads.image", "not a list of 2 finite numbers, such as '1 2 3'"),
    ],
)
def test_unusable_column_is_an_error(tmp_path, features, message):
    ads = "ad_id,price,blank,size,image\na,1.299,,38,1 2\nb,2,,40,3 4\nc,3,,XL,1 2 3\n"
    with pytest.raises(InputError, match=message):
        check_logs(write_files(tmp_path, {"ads.csv": ads}), ReadOptions(features=features))
