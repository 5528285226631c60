"""Reads JSON Lines. Every value is read as text, so that its type may differ between rows."""

import json
from dataclasses import dataclass
from typing import Any

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN, Batch, build_damaged_rows
from hetmatch_tf.logs.text_files import TextFile, TextPart

_IS_NOT_BLANK = pl.col("text").str.contains(r"\S")


@dataclass(frozen=True)
class JsonLinesPart(TextPart):
    """A `FilePart` of a JSON Lines file."""

    default_decimal_mark = "."

    def read_rows(self, columns: dict[str, str], sample_only: bool = False) -> Batch:
        """Implements `FilePart.read_rows`. A line that is not a JSON object is damaged."""
        lines = self.read_lines(sample_only).filter(_IS_NOT_BLANK)
        invalid_lines = lines.clear()
        try:
            rows = _parse_lines(lines["text"], columns)
        except pl.exceptions.PolarsError:
            # Polars does not report which line it rejected, so Python validates each one.
            texts = pl.Series([_normalize_line(text) for text in lines["text"]], dtype=pl.String)
            invalid_lines = lines.filter(texts.is_null())
            lines = lines.filter(texts.is_not_null())
            rows = _parse_lines(texts.drop_nulls(), columns)
        damaged = build_damaged_rows(self.path, invalid_lines, pl.lit("not a JSON object"), pl.col("text"))
        return Batch(rows.with_columns(lines[LINE_COLUMN]), damaged)


def open_json_lines(file: TextFile, expected_keys: list[str]) -> tuple[list[str], list[JsonLinesPart]]:
    """Finds the keys of a JSON Lines file, and divides the file into parts.

    Args:
        file: The file.
        expected_keys: Keys to search the whole file for. Other keys are found only in its first lines.

    Returns:
        The keys and the parts.

    Raises:
        InputError: The file is empty, unreadable or not JSON Lines.
    """
    spans = file.split_into_spans(start=0, first_line=1, find_record_end=_find_last_line_end)
    parts = [JsonLinesPart(file, span) for span in spans]
    sample_texts = parts[0].read_lines(sample_only=True).filter(_IS_NOT_BLANK)["text"]
    if sample_texts.is_empty():
        raise InputError(f"{file.path}: the file is empty.")

    keys = list(dict.fromkeys(key for text in sample_texts for key in _parse_object(text)))
    if not keys:
        raise InputError(f"{file.path}: is not JSON Lines, which has one whole object on each line.")
    for block in file.read_blocks():
        for key in expected_keys:
            if key not in keys and f'"{key}":'.encode() in block:
                keys.append(key)
    return keys, parts


def _find_last_line_end(block: bytes) -> int:
    return block.rfind(b"\n") + 1


def _parse_lines(texts: pl.Series, columns: dict[str, str]) -> pl.DataFrame:
    content = texts.str.join("\n").item().encode()
    rows = pl.read_ndjson(content, schema=dict.fromkeys(columns.values(), pl.String))
    # By index, because Polars would interpret a key such as "^a$" as a pattern.
    return rows.select(**{column: pl.nth(index) for index, column in enumerate(columns)})


def _normalize_line(text: str) -> str | None:
    """Rewrites a line as strict JSON, or returns None if it is not a non-empty object."""
    parsed = _parse_object(text)
    return json.dumps(parsed) if parsed else None


def _parse_object(text: str) -> dict[str, Any]:
    """Parses one line. The result is empty if the line is not a valid JSON object."""
    try:
        # Python's own writer emits NaN for a missing value.
        parsed = json.loads(text, parse_constant=lambda _: None)
        # Raises for a number that overflows, such as 1e999, and for an unpaired surrogate.
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
