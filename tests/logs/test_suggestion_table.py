import gzip

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.logs.suggestion_table import iterate_suggestion_rows

EXPECTED_ROWS = [("7", "café mug"), ("7", "red mug"), ("7", "tea")]


def read_ordered_rows(path, **options):
    rows = pl.concat(iterate_suggestion_rows(str(path), ReadOptions(**options)))
    return rows.sort("position", maintain_order=True).drop("position").rows()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "ad_id,keyword,rank\n7,tea,10\n7,Café  Mug,0\n7, RED mug ,2\n".encode("utf-8-sig")),
        ("a.csv", "Ad ID;Query;Score\r\n7;tea;-0,5\r\n7;café mug;10,25\r\n7;red mug;9\r\n".encode("cp1252")),
        (
            "a.tsv",
            "Export\n\nAd\tSuggestion\tPosition\n7\ttea\t3\n7\tcafé mug\t1\n7\tred mug\t2\n".encode("utf-16"),
        ),
        (
            "a.csv",
            ",ad_id,keyword,score,rank\n0,7,tea,9,3.0\n1,7,café mug,1,1.0\n2,7,red mug,5,2.0\n".encode(),
        ),
        ("a.csv", "ad_id,keyword,score\n7,tea,1e-05\n7,café mug,0.125\n7,red mug,0.125\n".encode()),
        ("a.csv.gz", gzip.compress("ad_id,keyword\n7,café mug\n7,red mug\n7,tea\n".encode(), mtime=0)),
    ],
    ids=["rank", "decimal_comma", "title_lines", "pandas_index", "tied_scores", "row_order"],
)
def test_text_files_give_the_same_lists(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_ordered_rows(tmp_path / name) == EXPECTED_ROWS


def test_directory_of_parquet_shards_with_numeric_ids_and_renamed_columns(tmp_path):
    rows = pl.DataFrame({"sku": [7.0] * 3, "keyword": ["tea", "red mug", "café mug"], "score": [1, 2, 3]})
    rows[:2].write_parquet(tmp_path / "part-0.parquet")
    rows[2:].write_parquet(tmp_path / "part-1.parquet")
    assert read_ordered_rows(tmp_path, columns="sku=ad_id") == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sku,keyword,rank\n7,tea,1\n", "the column ad_id is missing"),
        ("ad_id,keyword,distance\n7,tea,1\n", "has neither rank nor score"),
        ("ad_id,keyword,rank\n7,tea,first\n7,mug,2\n", "1 of 2 rows are damaged"),
        ("ad_id,keyword,rank\n7,tea,\n7,mug,2\n", "rank is empty"),
    ],
)
def test_invalid_table_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_ordered_rows(tmp_path / "a.csv")
