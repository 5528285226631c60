"""Seeded mutations of log files raise only InputError and lose no row, alone or converted together."""

import contextlib
import json
import random

import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, conversion, delimited, open_logs, read_split, splits
from hetmatch_tf.logs.check import check_logs

HEADER = ["ad_id", "keyword", "time", "clicks", "cost"]
ODD_VALUES = [
    '"oak',
    'shelf 30"',
    '"a" b',
    '""',
    "",
    " ",
    "#DIV/0!",
    "$.5",
    "1e999",
    "-1",
    "1,5",
    "Total",
    "\0",
    "é",
]
ODD_BYTES = [
    b'"',
    b",",
    b"\t",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\x1a",
    b"Total",
    b"{",
    b"ad_id",
]
OPTIONS = ReadOptions(max_damaged_share=1, encoding="utf-8", decimal="point")


def generate_rows(generator, row_count):
    return [
        [f"d{index}", f"rug {generator.randrange(10**6)}", "2026-05-04", str(generator.randrange(9)), "0.25"]
        for index in range(row_count)
    ]


def generate_mutated_file(generator, row_count):
    """Returns text with invalid values and missing or extra fields, blank lines and repeated headers."""
    separator = generator.choice(",;\t")
    lines = [separator.join(HEADER)]
    for row in generate_rows(generator, row_count):
        if generator.random() < 0.3:
            row[generator.randrange(1, len(row))] = generator.choice(ODD_VALUES)
        elif generator.random() < 0.05:
            row = generator.choice([row[:-1], [*row, "extra"]])
        lines.append(separator.join(row))
        if generator.random() < 0.05:
            lines.append(generator.choice(["", separator * 4, lines[0]]))
    return generator.choice(["\n", "\r\n"]).join(lines)


@pytest.mark.parametrize("seed", range(10))
def test_every_row_is_valid_or_damaged(write_files, monkeypatch, seed):
    monkeypatch.setattr(delimited, "_MAX_LINES_WITHOUT_POLARS", seed % 2 * 1_000)
    directory = write_files({"ad_clicks.csv": generate_mutated_file(random.Random(seed), 200)})

    result = check_logs(directory, OPTIONS)

    assert result.tables["ad_clicks"].row_count + result.damaged.height == 200


@pytest.mark.parametrize("seed", range(30))
def test_corrupt_bytes_raise_only_input_error(write_files, monkeypatch, seed):
    monkeypatch.setattr(delimited, "_MAX_LINES_WITHOUT_POLARS", seed % 2 * 1_000)
    generator = random.Random(seed)
    rows = generate_rows(generator, 8)
    lines_by_name = {
        "ad_clicks.csv": [",".join(row) for row in [HEADER, *rows]],
        "ad_clicks.jsonl": [json.dumps(dict(zip(HEADER, row, strict=True))) for row in rows],
    }
    file_name = "ad_clicks.csv" if seed % 5 else "ad_clicks.jsonl"
    content = bytearray("\n".join(lines_by_name[file_name]).encode())
    for _ in range(generator.randrange(1, 12)):
        offset = generator.randrange(len(content))
        content[offset : offset + generator.randrange(4)] = generator.choice(ODD_BYTES)

    with contextlib.suppress(InputError):
        check_logs(write_files({file_name: bytes(content)}), ReadOptions(max_damaged_share=1))


def test_small_files_give_equal_rows_together_and_alone(write_files):
    generator = random.Random(0)
    files = {f"ad_clicks/{index}.csv": generate_mutated_file(generator, index % 4) for index in range(20)}
    logs = open_logs(write_files(files), OPTIONS)

    for split, batch in zip(logs.splits, splits.read_splits(logs.splits), strict=True):
        expected = read_split(split)
        assert batch.rows.equals(expected.rows)
        assert batch.damaged.equals(expected.damaged)


@pytest.mark.parametrize("max_distinct_fraction", [0, 1])
def test_subset_conversion_equals_full_conversion(read_content, monkeypatch, max_distinct_fraction):
    text = generate_mutated_file(random.Random(0), 300).replace("rug 1", " RUG  1").replace("\0", "-")
    expected = read_content(text, encoding="utf-8")
    monkeypatch.setattr(conversion, "_MIN_ROWS_FOR_SUBSET", 10)
    monkeypatch.setattr(conversion, "_CARDINALITY_SAMPLE_SIZE", 10)
    monkeypatch.setattr(conversion, "_MAX_DISTINCT_FRACTION", max_distinct_fraction)

    batch = read_content(text, encoding="utf-8")

    assert batch.rows.equals(expected.rows)
    assert batch.damaged.select("line", "reason").equals(expected.damaged.select("line", "reason"))


def test_conversion_count_does_not_grow_with_file_count(write_files, monkeypatch):
    generator = random.Random(0)
    contents = ["\n".join(map(",".join, [HEADER, *generate_rows(generator, 3)])) for _ in range(50)]
    directory = write_files({f"ad_clicks/{index}.csv": text for index, text in enumerate(contents)})
    calls = []
    monkeypatch.setattr(
        splits, "convert_rows", lambda *args: calls.append(args) or conversion.convert_rows(*args)
    )

    assert check_logs(directory, ReadOptions()).tables["ad_clicks"].row_count == 150
    assert len(calls) == 2  # One for the duplicate check, and one for the statistics.
