"""Reports that expand far beyond their file size."""

import gzip
import io

import pytest
import xlsxwriter

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import text_files
from hetmatch_tf.platforms import record_sheets, sheets, workbooks, xml_feeds

HEADER = ["Search term", "Clicks"]
PRODUCT = "<item><id>1</id><title>Kettle</title></item>"
NESTED_ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


def build_workbook(stray_cell):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet("Terms")
        sheet.write_row("A1", HEADER)
        sheet.write_row("A2", ["kettle", 3])
        sheet.write_row("A4", ["toaster", "many"])
        sheet.write(stray_cell, " ")
        workbook.add_worksheet("Empty")
    return stream.getvalue()


@pytest.mark.slow
def test_stray_cell_at_last_address_is_refused(run_import):
    with pytest.raises(InputError, match=r"report0.xlsx \[Terms\]: cannot be loaded within 1,024 MiB.*stray"):
        run_import(build_workbook("XFD1048576"), suffix=".xlsx")


@pytest.mark.slow
@pytest.mark.parametrize("stray_cell", ["XFD2", "C1048576"])
def test_stray_cell_within_memory_limit_is_ignored(run_import, stray_cell):
    imported = run_import(build_workbook(stray_cell), suffix=".xlsx", max_damaged_share=0.5)

    assert imported.read_rows("ad_clicks", "keyword", "count") == [("kettle", 3)]
    assert imported.result.damaged["line"].to_list() == [4]


@pytest.mark.slow
def test_repeated_shared_string_is_refused(run_import, monkeypatch):
    monkeypatch.setattr(workbooks, "_BASE_MEMORY_BYTES", 64 << 20)
    rows = [HEADER, *[["x" * 32_000, 1]] * 3_000]

    with pytest.raises(InputError, match="cannot be loaded within"):
        run_import({"Terms": rows}, suffix=".xlsx")


def test_file_size_limit_applies_after_decompression(run_import, monkeypatch):
    content = b"Search term,Clicks\n" + b"kettle,1\n" * 100
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", len(content))
    assert run_import(gzip.compress(content), suffix=".csv.gz").count_clicks() == 100

    with pytest.raises(InputError, match=r"\(decompressed\): is over the limit of 919 bytes"):
        run_import(gzip.compress(content + b"\n"), suffix=".csv.gz")


@pytest.mark.parametrize("suffix", [".csv.gz", ".xml.gz"])
def test_gzip_over_compression_ratio_is_refused(run_import, monkeypatch, suffix):
    monkeypatch.setattr(text_files, "_MAX_BYTES_AT_ANY_RATIO", 1_000)

    with pytest.raises(InputError, match="100 times its size"):
        run_import(gzip.compress(PRODUCT.encode() * 10_000), suffix=suffix)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (f'<!DOCTYPE rss [<!ENTITY e0 "x">{NESTED_ENTITIES}]><rss>&e9;</rss>', "entity amplification"),
        ("<rss>" + "<a>" * 100, "100 levels"),
        ("<rss><item><title>" + "x" * 5_000, "limit of 2,000 bytes"),
        ("<rss><!--" + "x" * 5_000, "limit of 2,000 bytes"),
        ("<rss><item>" + "".join(f"<a{i}/>" for i in range(1_001)) + "</item></rss>", "1,001 columns"),
        ("<rss>" + "".join(f"<item><a{i}/></item>" for i in range(50)) + "</rss>", "50 distinct tags"),
        ("<rss>" + PRODUCT, "cannot be read as XML"),
    ],
    ids=["entity", "depth", "text", "comment", "columns", "cells", "truncated"],
)
def test_feed_over_limit_is_refused(run_import, monkeypatch, feed, message):
    monkeypatch.setattr(xml_feeds, "_BYTES_PER_PARSER_CALL", 500)
    monkeypatch.setattr(xml_feeds, "_MAX_BYTES_BETWEEN_TAGS", 2_000)
    monkeypatch.setattr(record_sheets, "_BASE_CELL_COUNT", 100)

    with pytest.raises(InputError, match=message):
        run_import(feed, suffix=".xml")


def test_feed_is_parsed_across_block_boundaries(run_import, monkeypatch):
    monkeypatch.setattr(xml_feeds, "_BYTES_PER_PARSER_CALL", 5)
    feed = (
        '\ufeff\n<?xml version="1.0"?><!DOCTYPE feed [<!ENTITY eacute "&#233;">]>'
        '<feed xmlns="http://www.w3.org/2005/Atom"><entry> <id>1</id> '
        "<title>Caf&eacute; <b>крем</b><![CDATA[ & co]]></title></entry></feed>"
    )

    assert run_import(feed, suffix=".xml").read_rows("items", "item_id", "title") == [("1", "Café крем & co")]
