"""A table has the same rows in every file format, and for any number of splits."""

import csv
import gzip
import io
import json
import pickle
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs, open_table, read_split
from hetmatch_tf.text.normalization import normalize_keyword
from tests.support import hypothesis_settings

PLAIN_CSV = "ad_id,keyword,count\n007,Café Größe,2\n8,null,\n"

# Any encodable text without the replacement character, with extra weight on CSV's special characters.
KEYWORD_CHARACTERS = st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufffd")
KEYWORDS = st.text(KEYWORD_CHARACTERS | st.sampled_from('",;\t\n')).filter(normalize_keyword)
# With an odd number of quotation marks, a line could start a multi-line record.
SINGLE_LINE_FIELDS = st.text('a1,.-/ :\0"', max_size=12).filter(lambda text: text.count('"') % 2 == 0)


def get_pairs(batch):
    return batch.rows.select("ad_id", "keyword").rows()


def write_text_file(path, text, encoding):
    content = text.encode(encoding)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV,
        *(PLAIN_CSV.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(PLAIN_CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        *(PLAIN_CSV.replace("\n", terminator) for terminator in ("\r\n", "\r", "\n\n,,\n", ",\n")),
        PLAIN_CSV.rstrip(),
        PLAIN_CSV.replace("ad_id,keyword,count", " Ad ID ,KEYWORD,Count"),
        'Clicks, by keyword\n"March, 2026"\n\n' + PLAIN_CSV,
        "sep=,\n" + PLAIN_CSV,
        PLAIN_CSV.replace("8,", "ad_id,keyword,count\n8,"),
    ],
)
def test_csv_dialects_give_equal_rows(read_content, content):
    batch = read_content(content)

    expected = [("007", "café grösse", 2), ("8", "null", 1)]
    assert batch.rows.select("ad_id", "keyword", "count").rows() == expected
    assert batch.damaged.is_empty()


def test_gzipped_file_uses_encoding_option(read_content):
    content = gzip.compress("ad_id\tkeyword\n1\tЧайник\n".encode("cp1251"))

    assert get_pairs(read_content(content, "ad_clicks.tsv.gz", encoding="cp1251")) == [("1", "чайник")]


def test_tsv_keeps_literal_quotation_marks(read_content):
    batch = read_content('ad_id\tkeyword\n1\t27" screen\n2\t"big" screen\n', "bids.tsv")

    assert get_pairs(batch) == [("1", '27" screen'), ("2", '"big" screen')]


def test_single_column_csv_keeps_value_equal_to_header(read_content):
    batch = read_content("keyword\nkettle\nkeyword\n", "keywords.csv")

    assert batch.rows["keyword"].to_list() == ["kettle", "keyword"]


def test_csv_reports_damaged_rows_and_keeps_adjacent_rows(read_content):
    lines = [
        "title",
        "ad_id,keyword,count",
        '1,"two',
        'lines",1',
        "",
        "2,short",
        '3,"open,and long,1',
        "4,fine,1",
        "5,long,1,1",
        "6,word,many",
        "7,,1",
        "8,minus,-1",
        f"9,{'x' * 1001},1",
        "10,last,1",
    ]

    batch = read_content("\n".join(lines))

    assert get_pairs(batch) == [("1", "two lines"), ("4", "fine"), ("10", "last")]
    assert batch.damaged.select("line", "reason").rows() == [
        (6, "2 fields where the header has 3"),
        (7, "a quotation mark is out of place"),
        (9, "4 fields where the header has 3"),
        (10, "count is not a number"),
        (11, "keyword is empty"),
        (12, "count is negative"),
        (13, "keyword is over 1,000 characters long"),
    ]
    assert batch.damaged["text"][3] == "count=many, ad_id=6, keyword=word"


def test_undecodable_bytes_mark_row_as_damaged(read_content):
    batch = read_content(b"ad_id,keyword\n1,caf\xe9\n2,tea\n", encoding="utf-8")

    assert get_pairs(batch) == [("2", "tea")]
    assert batch.damaged.select("line", "reason").rows() == [
        (2, "keyword has bytes that are not text (see --encoding)")
    ]


def test_json_lines_accepts_mixed_types_and_keys(read_content):
    lines = [
        '{"ad_id": 7.0, "keyword": 15, "cost": NaN}',
        "",
        "[1]",
        '{"ad_id": "007", "keyword": "NA"',
        '{"ad_id": 12345678901234567890, "keyword": "1e5", "count": "3"}',
    ]

    batch = read_content("\n".join(lines), "ad_clicks.jsonl")

    expected = [("7", "15", 1), ("12345678901234567890", "1e5", 3)]
    assert batch.rows.select("ad_id", "keyword", "count").rows() == expected
    assert batch.damaged["line"].to_list() == [3, 4]


def test_json_lines_finds_key_after_sample(read_content, small_splits):
    lines = ['{"ad_id": 1}'] * 99 + ['{"ad_id": 2, "category": ["Home", "Kettles"]}']

    assert read_content("\n".join(lines), "ads.jsonl").rows["category"][-1] == "Home > Kettles"


def test_parquet_types_are_converted_to_schema(tmp_path, read_table):
    path = tmp_path / "clicks.parquet"
    columns = {
        "ad_id": [7.0, 1e15, float("nan")],
        "keyword": pl.Series([" A ", "b", "c"], dtype=pl.Categorical),
        "time": pl.Series([datetime(2026, 1, 5, 12)] * 3).dt.replace_time_zone("Europe/Berlin"),
        "page_id": [1, None, 3],
    }
    pl.DataFrame(columns).write_parquet(path)

    batch = read_table(path)

    expected = [("7", "a", "1"), ("1000000000000000", "b", None)]
    assert batch.rows.select("ad_id", "keyword", "page_id").rows() == expected
    assert batch.rows["time"][0] == datetime(2026, 1, 5, 11)
    assert batch.rows.schema["quality"] == pl.Float64
    assert batch.damaged.select("line", "reason").rows() == [(3, "ad_id is empty")]


@pytest.mark.parametrize("file_name", ["ads.parquet", "ads.csv", "ads.csv.gz", "utf16.csv", "ads.jsonl"])
def test_splits_cover_every_row_once(tmp_path, small_splits, file_name):
    titles = ["plain é", 'two\nlines, "quoted"', "three\nshort\nlines"]
    table = pl.DataFrame(
        {
            "ad_id": [None if index == 150 else str(index) for index in range(200)],
            "title": [titles[index % 3] for index in range(200)],
        }
    )
    path = tmp_path / file_name
    if path.suffix == ".parquet":
        table.write_parquet(path, row_group_size=90)
    else:
        text = table.write_ndjson() if path.suffix == ".jsonl" else table.write_csv()
        write_text_file(path, text, "utf-16" if file_name == "utf16.csv" else "utf-8")

    # Beam pickles the splits to send them to its workers.
    splits = pickle.loads(pickle.dumps(open_table(str(path), "ads", ReadOptions())))
    batches = [read_split(split) for split in splits]

    assert len(splits) >= 4
    assert pl.concat(batch.rows for batch in batches).select("ad_id", "title").equals(table.drop_nulls())
    # In CSV, the damaged row follows a header and 50 rows each of one, two and three lines.
    expected_line = 302 if ".csv" in file_name else 151
    assert pl.concat(batch.damaged for batch in batches)["line"].to_list() == [expected_line]


@pytest.mark.parametrize(
    ("file_name", "content", "cause"),
    [
        ("bids.csv", "", "is empty"),
        ("bids.csv", "ad_id,query\n1,a\n", "keyword is missing.*'query'.*--columns=bids.YOURS=keyword"),
        ("bids.csv", "ad_id,keyword,Keyword\n", "both mean keyword"),
        ("bids.csv", "ad_id,keyword\n1," + "x" * (1 << 21), "line 2 is over the limit"),
        ("bids.csv.gz", gzip.compress(PLAIN_CSV.encode())[:-9], "cannot be read"),
        ("bids.parquet", PLAIN_CSV, "cannot be read as Parquet"),
        ("bids.jsonl", '[{"ad_id": 1}]', "not JSON Lines"),
    ],
    ids=["empty", "missing_column", "duplicate_column", "long_line", "truncated_gzip", "parquet", "json"],
)
def test_invalid_file_error_names_path_and_cause(read_content, file_name, content, cause):
    with pytest.raises(InputError, match=f"{file_name}: .*{cause}"):
        read_content(content, file_name)


@pytest.mark.slow
@settings(hypothesis_settings, max_examples=40)
@given(
    keywords=st.lists(KEYWORDS, min_size=1, max_size=6),
    dialect=st.sampled_from([",", ";", "\t", "jsonl"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_keywords_round_trip_through_every_dialect(read_content, keywords, dialect, encoding):
    stream = io.StringIO()
    if dialect == "jsonl":
        file_name = "bids.jsonl"
        for ad_id, keyword in enumerate(keywords):
            stream.write(json.dumps({"ad_id": ad_id, "keyword": keyword}, ensure_ascii=False) + "\n")
    else:
        file_name = "bids.csv"
        csv.writer(stream, delimiter=dialect).writerows([("ad_id", "keyword"), *enumerate(keywords)])

    batch = read_content(stream.getvalue().encode(encoding), file_name)

    expected = [(str(ad_id), normalize_keyword(keyword)) for ad_id, keyword in enumerate(keywords)]
    assert get_pairs(batch) == expected


@pytest.mark.slow
@settings(hypothesis_settings, max_examples=40)
@given(st.lists(SINGLE_LINE_FIELDS, max_size=8))
def test_every_line_is_valid_or_damaged(read_content, line_suffixes):
    lines = [f"id,{suffix}" for suffix in line_suffixes]

    batch = read_content("\n".join(["ad_id,keyword,count,time", *lines]), encoding="utf-8", date_order="dmy")

    assert batch.rows.height + batch.damaged.height == len(lines)


@pytest.mark.parametrize(("file_name", "encoding"), [("bids.csv.gz", "utf-8"), ("bids.csv", "utf-16")])
def test_unpack_splits_reads_non_seekable_file_from_copy(tmp_path, small_splits, file_name, encoding):
    pairs = [(str(index), "" if index == 250 else f"café {index}") for index in range(400)]
    text = "".join(f"{ad_id},{keyword}\r\n" for ad_id, keyword in [("ad_id", "keyword"), *pairs])
    path = tmp_path / file_name
    write_text_file(path, text, encoding)

    splits = open_logs(str(tmp_path), ReadOptions()).unpack_splits(str(tmp_path / "scratch"))
    path.unlink()
    batches = [read_split(split) for split in splits]

    assert [pair for batch in batches for pair in get_pairs(batch)] == pairs[:250] + pairs[251:]
    assert pl.concat(batch.damaged for batch in batches).select("file", "line").rows() == [(str(path), 252)]
