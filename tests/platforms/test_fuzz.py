"""Seeded random corruption of reports: no reader raises an unexpected error or loses a row."""

import gzip
import io
import json
import random
import zipfile

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError

HEADER = ["Search term", "Campaign", "Ad group", "Clicks", "Cost"]
FRAGMENTS = [b'"', b",", b"\n", b"\r", b"\x00", b"\xff", b"<", b"&", b"{", b"]", b"\\", b"-", b"e9", b"Total"]
SEED_COUNT = 8


def generate_rows(row_count):
    return [[f"sock {index}", "Run", "Socks", str(index + 1), "0.5"] for index in range(row_count)]


def corrupt_row(row, generator):
    """Returns the fields of one line that a row might become."""
    return generator.choice(
        [
            [],
            [""] * len(row),
            HEADER,
            row[: generator.randrange(2, len(row))],
            [*row, "extra"],
            ['"' + row[0], *row[1:]],
            [row[0] + '"', *row[1:]],
            ["", *row[1:]],
            [*row[:3], "#DIV/0!", row[4]],
            [*row[:3], "0", "0"],
            [row[0] + "\x00", *row[1:]],
        ]
    )


def assert_rows_are_accounted_for(result):
    for report in result.reports:
        totals = [*report.written.values(), *report.skipped.values()]
        assert sum(total.row_count for total in totals) + report.damaged_row_count == report.input_row_count
    assert sum(report.damaged_row_count for report in result.reports) == result.damaged.height


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_corrupt_lines_affect_no_other_row(run_import, seed):
    generator = random.Random(seed)
    # Python parses a small file, and Polars a large one.
    rows = generate_rows(generator.choice([30, 600]))
    corrupt_indices = generator.sample(range(len(rows)), 10)
    intact_rows = {(row[0], int(row[3])) for index, row in enumerate(rows) if index not in corrupt_indices}
    for index in corrupt_indices:
        rows[index] = corrupt_row(rows[index], generator)
    separator = generator.choice(",;\t")
    line_end = generator.choice(["\n", "\r\n"])
    text = "".join(separator.join(row) + line_end for row in [HEADER, *rows])

    imported = run_import(text.encode(generator.choice(["utf-8", "utf-16"])), max_damaged_share=0.9)

    assert_rows_are_accounted_for(imported.result)
    assert imported.report.input_row_count == len(rows)
    assert intact_rows <= set(imported.read_rows("ad_clicks", "keyword", "count"))


def encode_formats():
    """Returns one report in each format, by file suffix."""
    rows = generate_rows(4)
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    text = "".join(",".join(row) + "\n" for row in [["May 1, 2026 - May 31, 2026"], HEADER, *rows])
    elements = "".join(f'<row clicks="{row[3]}"><searchTerm>{row[0]}</searchTerm></row>' for row in rows)
    archive_stream = io.BytesIO()
    with zipfile.ZipFile(archive_stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("terms.csv"), text, zipfile.ZIP_DEFLATED)
    parquet_stream = io.BytesIO()
    pl.DataFrame(records).write_parquet(parquet_stream)
    return {
        ".csv": text.encode(),
        ".pasted.csv": (text + "\n" + text.replace("May", "Mar")).encode(),
        ".csv.gz": gzip.compress(text.encode(), mtime=0),
        ".xml": f'<?xml version="1.0" encoding="UTF-8"?><report>{elements}</report>'.encode(),
        ".json": json.dumps(records).encode(),
        ".jsonl": "".join(json.dumps(record) + "\n" for record in records).encode(),
        ".zip": archive_stream.getvalue(),
        ".parquet": parquet_stream.getvalue(),
    }


def corrupt_bytes(content, generator):
    """Inserts a fragment, overwrites or deletes a few bytes, or truncates `content`."""
    start = generator.randrange(len(content))
    fragment = generator.choice(FRAGMENTS)
    stop, replacement = generator.choice(
        [(start, fragment), (start + len(fragment), fragment), (start + 8, b""), (len(content), b"")]
    )
    return content[:start] + replacement + content[stop:]


@pytest.mark.parametrize("suffix", encode_formats())
def test_corrupt_bytes_give_a_result_or_an_input_error(run_import, suffix):
    content = encode_formats()[suffix]
    assert run_import(content, suffix=suffix).count_clicks() >= 10

    for seed in range(SEED_COUNT):
        try:
            imported = run_import(
                corrupt_bytes(content, random.Random(seed)), suffix=suffix, max_damaged_share=0.9
            )
        except InputError as error:
            assert f"report0{suffix}" in str(error), seed
        else:
            assert_rows_are_accounted_for(imported.result)
