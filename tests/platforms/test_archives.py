"""Zip files of reports."""

import gzip
import io
import zipfile

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms import archives
from hetmatch_tf.platforms.sheets import UnreadReason

TERMS = "Search term,Campaign,Ad group,Clicks\nwool socks,Run,Socks,3\n"
OTHER_TERMS = "Search term,Campaign,Ad group,Clicks\nsilk socks,Run,Socks,4\n"
FEED = "<products><product><id>s1</id><title>Wool sock</title></product></products>"


def build_archive(members, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def list_unread_parts(imported):
    return {part.name.partition(".zip/")[2]: part.reason for part in imported.result.unread_parts}


def test_reports_are_read_and_other_members_are_named(run_import):
    archive = build_archive(
        {
            "May/": "",
            "May/terms.csv": TERMS.encode("utf-16"),
            "May/inner.zip": build_archive({"more.CSV.GZ": gzip.compress(OTHER_TERMS.encode())}),
            "feed.xml": FEED,
            "__MACOSX/May/._terms.csv": b"\x00\x05\x16\x07",
            "May/~$terms.xlsx": b"\x05owner",
            "logo.png": b"\x89PNG",
            "README.txt": "Exported on Monday.\n",
            "empty.csv": "",
        }
    )

    imported = run_import(archive, suffix=".zip")

    assert imported.read_rows("ad_clicks", "keyword", "count") == [("silk socks", 4), ("wool socks", 3)]
    assert imported.read_rows("items", "item_id") == [("s1",)]
    assert "report0.zip/May/inner.zip/more.CSV.GZ: " in imported.text
    assert list_unread_parts(imported) == {
        "__MACOSX/May/._terms.csv": UnreadReason.METADATA,
        "May/~$terms.xlsx": UnreadReason.METADATA,
        "logo.png": UnreadReason.OTHER_FILE_TYPE,
        "README.txt": UnreadReason.UNRECOGNIZED,
        "empty.csv": UnreadReason.EMPTY,
    }


def test_search_console_archive_gives_only_its_queries(run_import):
    metrics = "Clicks,Impressions,CTR,Position"
    archive = build_archive(
        {
            "Queries.csv": f"Top queries,{metrics}\nwool socks,3,30,10%,2.5\n",
            "Pages.csv": f"Top pages,{metrics}\nhttps://shop.example/socks,3,30,10%,2.5\n",
            "Countries.csv": f"Country,{metrics}\nIreland,3,30,10%,2.5\n",
            "Dates.csv": f"Date,{metrics}\n2026-05-01,3,30,10%,2.5\n",
            "Filters.csv": "Filter,Value\nSearch type,Web\n",
        }
    )

    imported = run_import(archive, suffix=".zip")

    assert imported.report.name.endswith("report0.zip/Queries.csv")
    assert set(list_unread_parts(imported)) == {"Pages.csv", "Countries.csv", "Dates.csv", "Filters.csv"}


def test_damaged_row_names_its_member(run_import):
    archive = build_archive({"terms.csv": TERMS + "silk socks,Run\n"})

    damaged = run_import(archive, suffix=".zip", max_damaged_share=0.5).result.damaged

    assert damaged["line"].to_list() == [3]
    assert damaged["file"][0].endswith("report0.zip/terms.csv")


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (build_archive({"notes.txt": "Nothing here.\n"}), "has no recognized report.*'notes.txt'"),
        (build_archive({}), "has no recognized report"),
        (build_archive({"terms.csv": TERMS})[:-30], "cannot be read as a workbook or a zip file"),
        (build_archive({"a.csv": TERMS}, zipfile.ZIP_STORED).replace(b"wool", b"silk"), "zip/a.csv: .*CRC"),
        (build_archive({"a.csv": TERMS, "feed.xml": FEED[:-5]}), "zip/feed.xml: cannot be read as XML"),
        (build_archive({"a.zip": build_archive({"b.zip": build_archive({"c.csv": TERMS})})}), "2 archives"),
        (build_archive({"terms.csv": TERMS}, zipfile.ZIP_BZIP2), "Deflate"),
        (build_archive({f"{index}.csv": TERMS for index in range(4)}), "over 3 files"),
        (build_archive({"terms.csv": TERMS * 10_000}), "100 times its size"),
        (build_archive({"a.zip": build_archive({"a.csv": TERMS * 10_000})}), "100 times its size"),
        (build_archive({"a.csv.gz": gzip.compress(TERMS.encode() * 10_000)}), "100 times its size"),
    ],
    ids=[
        "other",
        "empty",
        "truncated",
        "crc",
        "member",
        "depth",
        "method",
        "count",
        "ratio",
        "nested",
        "gzip",
    ],
)
def test_invalid_archive_is_refused(run_import, monkeypatch, archive, message):
    monkeypatch.setattr(archives, "_MAX_MEMBER_COUNT", 3)
    monkeypatch.setattr(archives, "_MAX_BYTES_AT_ANY_RATIO", 1_000)

    with pytest.raises(InputError, match=message):
        run_import(archive, suffix=".zip")
