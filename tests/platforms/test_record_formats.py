"""XML feeds, and the Parquet and JSON files of warehouses and APIs."""

import gzip
import io
import json
from datetime import date, datetime

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import text_files

FEEDS = {
    "any root": "<stock><sock><id>s1</id><title>Wool sock</title></sock></stock>",
    "attributes": '<data><rows><r id="s1" title="Wool sock"/></rows></data>',
    "atom": (
        '<feed xmlns="http://www.w3.org/2005/Atom" xmlns:g="http://base.google.com/ns/1.0"><id>shop</id>'
        "<title>Shop</title><entry><id>urn:1</id><g:id>s1</g:id><title>Wool sock</title></entry></feed>"
    ),
    "yml": (
        '<?xml version="1.0"?><!DOCTYPE yml_catalog SYSTEM "shops.dtd"><yml_catalog><shop><name>Shop</name>'
        '<categories><category id="1">Socks</category></categories><offers><offer id="s1">'
        '<name>Wool sock</name><price>9</price><param name="Size">M</param></offer></offers>'
        "</shop></yml_catalog>"
    ),
    "categories and variants": (
        "<shop><group><id>1</id><title>Socks</title></group><group><id>2</id><title>Hats</title></group>"
        "<product><id>s1</id><title>Wool sock</title>"
        "<item><id>s1m</id><title>M</title></item></product></shop>"
    ),
    "nested markup": "<rss><item><id>s1</id><title><p>W<b>ool</b></p><p>sock</p></title></item></rss>",
    "escaped": "<rss><item><id>s1</id><title>&lt;b&gt;Wool&lt;/b&gt;&amp;nbsp;sock</title></item></rss>",
}
API_ROWS = [
    {"searchTerm": "wool socks", "campaignName": "Run", "adGroupName": "Socks", "clicks": 3, "cost": 1.125},
    {"searchTerm": 'silk "socks"', "campaignName": "Run", "adGroupName": "Socks", "clicks": 4, "cost": 2},
]
NESTED_ROWS = [
    {
        "search_term_view": {"search_term": row["searchTerm"]},
        "campaign": {"name": "Run"},
        "ad_group": {"name": "Socks"},
        "metrics": {"clicks": row["clicks"], "cost_micros": int(row["cost"] * 1_000_000)},
    }
    for row in API_ROWS
]


def build_feed(title, declared_encoding):
    item = f"<item><id>s1</id><title>{title}</title></item>"
    return f'<?xml version="1.0" encoding="{declared_encoding}"?>\r\n<rss>{item}</rss>'


def encode_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def encode_parquet(rows):
    stream = io.BytesIO()
    pl.DataFrame(rows).write_parquet(stream)
    return stream.getvalue()


@pytest.mark.parametrize("name", FEEDS)
def test_feed_is_read_with_any_structure_and_suffix(run_import, name):
    imported = run_import(FEEDS[name], suffix=".php")

    assert imported.read_rows("items", "item_id", "title") == [("s1", "Wool sock")]


@pytest.mark.parametrize(
    ("title", "declared_encoding", "codec"),
    [
        ("Носки", "windows-1251", "cp1251"),
        ("Skarpety żółte", "ISO-8859-2", "iso8859-2"),
        ("靴下", "Shift_JIS", "shift_jis"),
        ("袜子", "GB2312", "gb2312"),
        ("Носки", "UTF-16", "utf-16"),
        ("Носки", "UTF-8", "utf-16"),
        ("Носки", "windows-1251", "utf-8-sig"),
    ],
)
def test_feed_is_decoded_by_byte_order_mark_or_declaration(run_import, title, declared_encoding, codec):
    imported = run_import(gzip.compress(build_feed(title, declared_encoding).encode(codec)), suffix=".xml.gz")

    assert imported.read_rows("items", "title") == [(title,)]


def test_false_declaration_requires_encoding_option(run_import):
    feed = build_feed("Носки", "UTF-8").encode("cp1251")

    with pytest.raises(InputError, match="--encoding"):
        run_import(feed, suffix=".xml")
    assert run_import(feed, suffix=".xml", encoding="cp1251").read_rows("items", "title") == [("Носки",)]


def test_external_entity_is_refused(run_import, tmp_path):
    (tmp_path / "title.txt").write_text("Wool sock")
    doctype = f'<!DOCTYPE rss [<!ENTITY title SYSTEM "{tmp_path}/title.txt">]>'

    with pytest.raises(InputError, match="cannot be read as XML"):
        run_import(f"{doctype}<rss><item><id>s1</id><title>A &title;</title></item></rss>", suffix=".xml")


@pytest.mark.parametrize("rows", [API_ROWS, NESTED_ROWS], ids=["flat", "nested"])
@pytest.mark.parametrize(
    ("suffix", "encode_rows"),
    [
        (".parquet", encode_parquet),
        (".jsonl", encode_json_lines),
        (".json.gz", lambda rows: gzip.compress(json.dumps(rows, indent=2).encode())),
    ],
    ids=["parquet", "json lines", "json array"],
)
def test_api_table_is_read(run_import, suffix, encode_rows, rows):
    imported = run_import(encode_rows(rows), suffix=suffix)

    assert imported.read_rows("ad_clicks", "count", "cost") == [(3, 1.125), (4, 2)]
    assert imported.read_rows("ads", "campaign", "ad_group") == [("Run", "Socks")]


def test_typed_parquet_values_do_not_depend_on_options(run_import):
    rows = [API_ROWS[0] | {"date": date(2026, 3, 4), "image": b"\xff"}]

    imported = run_import(encode_parquet(rows), suffix=".parquet", decimal="comma", date_order="dmy")

    assert imported.read_rows("ad_clicks", "cost", "time") == [(1.125, datetime(2026, 3, 4))]


def test_json_key_after_the_sample_is_read(run_import, monkeypatch):
    monkeypatch.setattr(text_files, "BYTES_PER_SAMPLE", 100)
    first_row = {key: value for key, value in API_ROWS[0].items() if key != "cost"}

    imported = run_import(encode_json_lines([first_row, API_ROWS[1]]), suffix=".jsonl")

    assert imported.read_rows("ad_clicks", "count", "cost") == [(3, None), (4, 2)]
