"""Finds the reports in a CSV, TSV or similar file."""

import csv
import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from hetmatch_tf.logs.batch import LINE_COLUMN, Batch
from hetmatch_tf.logs.delimited import MAX_TITLE_LINES, open_delimited
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.layout import detect_layout
from hetmatch_tf.platforms.sections import Section, find_header_candidates, find_sections
from hetmatch_tf.platforms.sheets import (
    FileContent,
    Sheet,
    UnreadPart,
    UnreadReason,
    UnrecognizedReportError,
    rename_errors,
    require_layout,
)
from hetmatch_tf.platforms.vocabulary import PATTERNS

_SEPARATORS = ",;\t|"
# Exceeds the score of any unrecognized line, which is its number of fields.
_RECOGNIZED_HEADER_SCORE = 1_000
# A header that has another number of fields than the first one is recognized by this many of them.
_SAMPLED_FIELD_COUNT = 20
_MAX_SAMPLED_LINE_LENGTH = 100_000


def read_delimited(file: TextFile, mapping: ColumnMapping) -> FileContent:
    """Reads a delimited file.

    Args:
        file: The file.
        mapping: The entries of `--columns`.

    Returns:
        Each table with a recognized header, and the names of the other tables.

    Raises:
        InputError: The file is unreadable, exceeds a limit, or has no recognized header.
    """
    sheet = _read_sheet(file, mapping)
    candidate_lines = _find_candidate_lines(sheet, mapping)
    if not candidate_lines and not any(len(_split_line(line)) > 1 for line in sheet.title_lines):
        return FileContent([sheet])

    lines = b"".join(file.read_blocks()).removesuffix(b"\n").split(b"\n")
    candidate_lines += range(1, min(MAX_TITLE_LINES + 1, len(lines)) + 1)

    def get_cells(line: int) -> list[str]:
        return _split_line(lines[line - 1].decode(errors="replace"))

    sections = find_sections(file.path, candidate_lines, get_cells, len(lines), mapping)
    if len(sections) == 1:
        return FileContent([sheet])
    return _read_sections(file.path, lines, sections, mapping)


def _read_sheet(file: TextFile, mapping: ColumnMapping) -> Sheet:
    """Reads a whole file as one table, with the first recognized header."""

    def score_header(names: list[str]) -> int:
        if detect_layout(names, mapping):
            return _RECOGNIZED_HEADER_SCORE
        # If no line is recognized, the widest one is the best guess for the error message.
        return min(len(names), _RECOGNIZED_HEADER_SCORE - 1)

    total_pattern = f"{PATTERNS['total']}|{PATTERNS['footer']}"
    header, parts = open_delimited(file, score_header, total_pattern, _RECOGNIZED_HEADER_SCORE)
    layout = require_layout(file.path, header, mapping)
    batches = [part.read_cells() for part in parts]
    cells = Batch(pl.concat(batch.rows for batch in batches), pl.concat(batch.damaged for batch in batches))
    return Sheet(file.path, header, layout, cells, list(parts[0].title_lines))


def _find_candidate_lines(sheet: Sheet, mapping: ColumnMapping) -> list[int]:
    """Returns the numbers of the valid and damaged rows that may be another header."""
    lines = find_header_candidates(sheet.cells.rows, mapping, sheet.layout)
    if sheet.cells.damaged.is_empty():
        return lines
    fields = pl.col("text").str.extract_all(f'[^"{_SEPARATORS}]+')
    damaged_fields = sheet.cells.damaged.select(pl.col("line").alias(LINE_COLUMN), fields).select(
        LINE_COLUMN,
        **{
            str(index): pl.col("text").list.get(index, null_on_oob=True)
            for index in range(_SAMPLED_FIELD_COUNT)
        },
    )
    return lines + find_header_candidates(damaged_fields, mapping)


def _split_line(line: str) -> list[str]:
    """Returns the trimmed fields of a line. Each pasted report may have its own separator."""
    text = line[:_MAX_SAMPLED_LINE_LENGTH].strip("\ufeff\r").replace("\r", " ")
    # An unclosed quotation mark would reduce a data row to one field, as a title line has.
    if text.count('"') % 2:
        text = text.replace('"', "")
    fields = next(csv.reader([text], delimiter=max(_SEPARATORS, key=text.count), skipinitialspace=True))
    return [value.strip() for value in fields]


def _read_sections(
    path: str, lines: list[bytes], sections: list[Section], mapping: ColumnMapping
) -> FileContent:
    """Reads each section as a file of its own."""
    content = FileContent([])
    with tempfile.TemporaryDirectory() as directory:
        for section in sections:
            name = section.format_name(path)
            section_path = f"{directory}/section.csv"
            Path(section_path).write_bytes(
                b"\n".join([*lines[section.first_line - 1 : section.last_line], b""])
            )
            try:
                with rename_errors(section_path, name):
                    sheet = _read_sheet(TextFile.from_path(section_path, "utf-8"), mapping)
            except UnrecognizedReportError:
                content.unread_parts.append(UnreadPart(name, UnreadReason.UNRECOGNIZED))
            else:
                content.sheets.append(_shift_lines(sheet, section.first_line - 1).rename(name))
    return content


def _shift_lines(sheet: Sheet, line_offset: int) -> Sheet:
    rows = sheet.cells.rows.with_columns(pl.col(LINE_COLUMN) + line_offset)
    damaged = sheet.cells.damaged.with_columns(pl.col("line") + line_offset)
    return replace(sheet, cells=Batch(rows, damaged))
