"""Reads CSV, TSV and similar formats.

A "regular" line is one complete, correctly quoted data record. Polars parses those lines. `RecordParser`
parses the few others, so that each damaged row gets a line number and a reason. It also parses all lines of a
small file, for which the fixed cost of Polars would dominate.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN, Batch, list_damaged_rows
from hetmatch_tf.logs.line_index import LineIndex, trim_line
from hetmatch_tf.logs.records import (
    MAX_LINES_PER_RECORD,
    DamagedRecordError,
    RecordParser,
    is_different_header,
    is_unlabeled_total,
    resembles_rows,
    split_line,
)
from hetmatch_tf.logs.text_files import BYTES_PER_SAMPLE, TextFile, TextPart

MAX_TITLE_LINES = 50
_SEPARATORS = ",;\t|"
_MAX_COLUMNS = 1_000
# Below the field size limit of the csv module, which raises an error for a longer field.
_MAX_HEADER_LENGTH = 100_000
# Up to this size, Python parses a part faster than Polars.
_MAX_LINES_WITHOUT_POLARS = 300
# A line is compared with the header if one of its first fields is a column name. The first may be unnamed.
_HEADER_PROBE_FIELDS = 2
_MAX_HEADER_PATTERN_LENGTH = 2_000
_ROWS_PER_SAMPLE = 20
# Total rows are expected among this many lines at each end of a file.
_EDGE_LINE_COUNT = 5
# Buffered writers flush multiples of this size, without regard to line ends.
_WRITE_BUFFER_BYTES = 4_096
_INCOMPLETE_LINE_REASON = "the last line has no line feed, and the file ends at a write buffer boundary"


class _HeaderCandidate(NamedTuple):
    line_index: int
    separator: str
    names: list[str]


@dataclass
class _ParsedLines:
    """The result of parsing lines with `RecordParser`.

    Attributes:
        records: The selected fields of each record, followed by its line number.
        invalid_lines: The line number, the reason and the text of each line that starts no valid record.
        line_ranges: The indices of the lines of each record, whether it is valid, damaged or omitted.
    """

    records: list[list[str | int | None]] = field(default_factory=list)
    invalid_lines: list[tuple[int, str, str]] = field(default_factory=list)
    line_ranges: list[range] = field(default_factory=list)


@dataclass(frozen=True)
class DelimitedPart(TextPart):
    """A `FilePart` of a delimited text file.

    Attributes:
        separator: The character between fields.
        header: The file's column names.
        short_row_pattern: A regular expression for the label of a total row or a footer. Such a row may have
            any number of fields. If it is empty, no row may.
        title_lines: The lines before the header and the first row.
        header_line: The 1-based line number of the header. It is inside the part if rows precede it.
        has_total_row: Whether a line near either end of the file may be a total row.
    """

    separator: str
    header: tuple[str, ...]
    short_row_pattern: str = ""
    title_lines: tuple[str, ...] = ()
    header_line: int = 0
    has_total_row: bool = False

    @property
    def default_decimal_mark(self) -> str:
        """The point in a comma-separated file. Other separators imply no decimal mark."""
        return "." if self.separator == "," else ""

    def read_rows(self, columns: dict[str, str], sample_only: bool = False) -> Batch:
        """Implements `FilePart.read_rows`. Blank lines and repeated headers are skipped.

        A later header with other columns raises an InputError.
        """
        indices = {column: self.header.index(file_column) for column, file_column in columns.items()}
        return self._read_records(indices, sample_only, data_only=True)

    def read_cells(self, column_indices: Iterable[int] | None = None) -> Batch:
        """Reads every record, so that the caller can account for each.

        Args:
            column_indices: The columns to return. The default is all.

        Returns:
            A batch in which each record other than the header is one valid or one damaged row. The rows have
            `LINE_COLUMN` and string columns named by index. An empty cell is null, so a blank line has only
            nulls. A repeated header has the values of `header`.

        Raises:
            InputError: The file cannot be read, or has been replaced.
        """
        indices = range(len(self.header)) if column_indices is None else column_indices
        return self._read_records(
            {str(index): index for index in indices}, sample_only=False, data_only=False
        )

    def _read_records(self, indices: dict[str, int], sample_only: bool, data_only: bool) -> Batch:
        content = self.read_bytes(sample_only)
        selected_indices = list(indices.values())
        regular_rows = None
        if self.span.line_count <= _MAX_LINES_WITHOUT_POLARS or not content:
            texts = content.decode(errors="replace").removesuffix("\n").split("\n") if content else []
            lines = [trim_line(text) for text in texts]
            parsed = self._parse_lines(lines, range(len(lines)), selected_indices, data_only)
        else:
            line_index = LineIndex(content)
            parsed = self._parse_lines(
                line_index, self._find_irregular_lines(line_index), selected_indices, data_only
            )
            regular_rows = self._parse_regular_lines(line_index, parsed.line_ranges, indices)

        columns = zip(*parsed.records, strict=True) if parsed.records else [()] * (len(indices) + 1)
        dtypes = {**dict.fromkeys(indices, pl.String), LINE_COLUMN: pl.UInt32}
        rows = pl.DataFrame(
            [
                pl.Series(name, values, dtype)
                for (name, dtype), values in zip(dtypes.items(), columns, strict=True)
            ]
        )
        if regular_rows is not None:
            rows = _merge_rows(regular_rows, rows)
        return Batch(rows, list_damaged_rows(self.path, parsed.invalid_lines))

    def _find_irregular_lines(self, lines: LineIndex) -> list[int]:
        """Returns the indices of the lines that are not regular, are blank, or may be a header."""
        names = "|".join(pl.escape_regex(name.strip()) for name in self.header if name.strip())
        if len(names) > _MAX_HEADER_PATTERN_LENGTH:
            names = pl.escape_regex(
                next(filter(None, map(str.strip, self.header)))[:_MAX_HEADER_PATTERN_LENGTH]
            )
        padding = rf'[\s"{self.separator}]*'
        non_data_pattern = rf'^(?:\x{{feff}}|{padding}$|{padding}(?i:{names})[ "]*[{self.separator}])'
        is_irregular = lines.raw_lines.str.contains(non_data_pattern).to_numpy(writable=True)

        # Counting characters is several times faster than the regular expression, and decides most lines.
        needs_pattern = lines.count_character(self.separator) != len(self.header) - 1
        needs_pattern |= (lines.count_character('"') > 0) | (lines.count_character("\x1a") > 0)
        needs_pattern |= lines.count_character("\r") != lines.find_crlf_lines()
        regular_pattern = _build_regular_line_pattern(self.separator, len(self.header))
        is_regular = lines.raw_lines.filter(needs_pattern).str.contains(regular_pattern)
        is_irregular[needs_pattern] |= ~is_regular.to_numpy()

        for line_number in (self.header_line, self._get_incomplete_line_number()):
            if 0 <= line_number - self.span.first_line < len(lines):
                is_irregular[line_number - self.span.first_line] = True
        return np.flatnonzero(is_irregular).tolist()

    def _parse_lines(
        self, lines: Sequence[str], line_indices: Iterable[int], column_indices: list[int], data_only: bool
    ) -> _ParsedLines:
        """Parses the records that start at the ascending `line_indices`."""
        parser = RecordParser(lines, self.separator, len(self.header), self.short_row_pattern)
        names = {name.strip().casefold() for name in self.header} - {""}
        blank_line = re.compile(rf'[\s"{self.separator}]*')
        incomplete_line_number = self._get_incomplete_line_number()
        result = _ParsedLines()
        next_index = 0
        for index in line_indices:
            if index < next_index:
                continue
            line = lines[index]
            line_number = self.span.first_line + index
            fields: Sequence[str] | None = None
            line_count = 1
            first_values = line.casefold().split(self.separator, _HEADER_PROBE_FIELDS)[:_HEADER_PROBE_FIELDS]
            has_column_name = not names.isdisjoint([value.strip(' "') for value in first_values])
            if line_number == self.header_line:
                pass
            elif line_number == incomplete_line_number:
                result.invalid_lines.append((line_number, _INCOMPLETE_LINE_REASON, line))
            elif blank_line.fullmatch(line):
                fields = None if data_only else [""] * len(self.header)
            elif has_column_name and data_only and self._is_different_header(line):
                raise _create_different_headers_error(self.path, self.header_line, line_number)
            elif has_column_name and self._is_repeated_header(line, column_indices):
                fields = None if data_only else self.header
            else:
                try:
                    fields, line_count = parser.parse_record(index)
                except DamagedRecordError as error:
                    result.invalid_lines.append((line_number, str(error), line))
            if fields is not None:
                result.records.append([*[fields[column] or None for column in column_indices], line_number])
            next_index = index + line_count
            result.line_ranges.append(range(index, next_index))
        return result

    def _is_different_header(self, line: str) -> bool:
        return is_different_header(split_line(line, self.separator), self.header)

    def _is_repeated_header(self, line: str, column_indices: list[int]) -> bool:
        fields = split_line(line, self.separator)
        # A single column is not enough evidence: a keyword may be the word "keyword".
        compared_indices = column_indices if len(set(column_indices)) > 1 else range(len(self.header))
        return len(fields) >= len(self.header) > 1 and all(
            fields[index].strip().casefold() == self.header[index].strip().casefold()
            for index in compared_indices
        )

    def _parse_regular_lines(
        self, lines: LineIndex, excluded_ranges: list[range], indices: dict[str, int]
    ) -> pl.DataFrame:
        """Parses the lines outside `excluded_ranges`."""
        # Fields are named by index, because the file's names may be empty or repeated.
        schema = {str(index): pl.String for index in range(len(self.header))}
        # A generated header prevents Polars from skipping the first line or inferring anything from it.
        chunks: list[bytes | memoryview] = [f"{self.separator.join(schema)}\n".encode()]
        is_included = np.ones(len(lines), dtype=bool)
        view = memoryview(lines.content)
        start = 0
        for line_range in excluded_ranges:
            chunks.append(view[start : lines.offsets[line_range.start]])
            start = lines.offsets[line_range.stop]
            is_included[line_range.start : line_range.stop] = False
        chunks.append(view[start:])

        rows = pl.scan_csv(b"".join(chunks), separator=self.separator, schema=schema, null_values="")
        line_numbers = pl.Series(LINE_COLUMN, np.flatnonzero(is_included) + self.span.first_line, pl.UInt32)
        selection = {name: str(index) for name, index in indices.items()}
        return rows.select(**selection).collect().with_columns(line_numbers)

    def _get_incomplete_line_number(self) -> int:
        """Returns the number of a last line that a paused or killed writer has cut off, or else 0."""
        if (
            self.span.is_unterminated
            and self.file.is_seekable
            and self.snapshot.size % _WRITE_BUFFER_BYTES == 0
        ):
            return self.span.first_line + self.span.line_count - 1
        return 0


def open_delimited(
    file: TextFile,
    score_header: Callable[[list[str]], int],
    total_pattern: str = "",
    sufficient_score: int | None = None,
) -> tuple[list[str], list[DelimitedPart]]:
    """Finds the header and the separator of a delimited file, and divides the rest into parts.

    Args:
        file: The file. Up to `MAX_TITLE_LINES` lines may precede its header. They are titles up to the first
            one that resembles the rows below the header.
        score_header: Rates a list of fields as a header. The first of the best-rated lines is the header.
        total_pattern: The `short_row_pattern` of the parts.
        sufficient_score: A score at which no later line is rated.

    Returns:
        The column names and the parts.

    Raises:
        InputError: The file is empty or unreadable, or has too many columns or two different headers.
    """
    sample = file.read_range(0, BYTES_PER_SAMPLE)
    raw_lines = sample.split(b"\n", MAX_TITLE_LINES + _ROWS_PER_SAMPLE)[: MAX_TITLE_LINES + _ROWS_PER_SAMPLE]
    lines = [trim_line(line.decode(errors="replace")) for line in raw_lines]
    candidate = _select_header(lines[: MAX_TITLE_LINES + 1], score_header, sufficient_score)
    if candidate is None:
        raise InputError(f"{file.path}: the file is empty.")
    header_index, separator, header = candidate
    while not header[-1].strip():
        header.pop()
    validate_column_count(file.path, len(header))

    start_index = _find_first_row(file.path, lines, candidate)
    spans = file.split_into_spans(
        start=sum(len(line) + len(b"\n") for line in raw_lines[:start_index]),
        first_line=start_index + 1,
        find_record_end=lambda block: _find_last_record_end(block, separator, len(header)),
    )

    last_lines = spans[-1].tail.decode(errors="replace").rstrip().split("\n")
    edge_lines = [*lines[start_index : start_index + _EDGE_LINE_COUNT], *last_lines[-_EDGE_LINE_COUNT:]]
    parser = RecordParser(edge_lines, separator, len(header), total_pattern)
    has_total_row = is_unlabeled_total(split_line(last_lines[-1], separator)) or any(
        parser.find_total_label(split_line(line, separator)) is not None for line in edge_lines
    )
    title_lines = tuple(lines[: min(start_index, header_index)])
    return header, [
        DelimitedPart(
            file, span, separator, tuple(header), total_pattern, title_lines, header_index + 1, has_total_row
        )
        for span in spans
    ]


def validate_column_count(path: str, column_count: int) -> None:
    """Checks the width of a table.

    Args:
        path: The file, for the error message.
        column_count: The number of columns.

    Raises:
        InputError: `column_count` is over the limit.
    """
    if column_count > _MAX_COLUMNS:
        raise InputError(f"{path}: has {column_count:,} columns, over the limit of {_MAX_COLUMNS:,}.")


def _select_header(
    lines: list[str], score_header: Callable[[list[str]], int], sufficient_score: int | None
) -> _HeaderCandidate | None:
    best_candidate = None
    best_score = 0
    for candidate in _generate_header_candidates(lines):
        score = score_header(candidate.names)
        if sufficient_score is not None and score >= sufficient_score:
            return candidate
        if best_candidate is None or score > best_score:
            best_candidate = candidate
            best_score = score
    return best_candidate


def _generate_header_candidates(lines: list[str]) -> Iterator[_HeaderCandidate]:
    """Yields each non-blank line split by each separator, with the line's most frequent separator first."""
    for line_index, line in enumerate(lines):
        text = line.replace("\r", " ")
        for separator in sorted(_SEPARATORS, key=text.count, reverse=True):
            names = next(csv.reader([text[:_MAX_HEADER_LENGTH]], delimiter=separator, skipinitialspace=True))
            if any(name.strip() for name in names):
                yield _HeaderCandidate(line_index, separator, names)
            # Every other absent separator would give the same single field.
            if separator not in text:
                break


def _find_first_row(path: str, lines: list[str], header: _HeaderCandidate) -> int:
    """Returns the index of the first data row above the header, or else that of the line after the header."""
    if not header.line_index:
        return 1
    column_count = len(header.names)
    records = [split_line(line, header.separator) for line in lines]
    rows = [
        fields[:column_count]
        for fields in records[header.line_index + 1 :]
        if len(fields) >= column_count and 2 * sum(map(bool, fields)) > column_count
    ]
    for index, fields in enumerate(records[: header.line_index]):
        # A summary above the header repeats the names of the metrics, but not that of the first column.
        if header.names[0] in fields and is_different_header(fields, header.names):
            raise _create_different_headers_error(path, index + 1, header.line_index + 1)
        has_header_width = len(fields) >= column_count and not "".join(fields[column_count:]).strip()
        if has_header_width and resembles_rows(fields[:column_count], rows):
            return index
    return header.line_index + 1


def _create_different_headers_error(path: str, first_line: int, second_line: int) -> InputError:
    return InputError(
        f"{path}: lines {first_line:,} and {second_line:,} are headers with different columns. "
        "Save each header with its rows as a separate file."
    )


def _merge_rows(regular_rows: pl.DataFrame, other_rows: pl.DataFrame) -> pl.DataFrame:
    """Merges two tables that are sorted by `LINE_COLUMN`."""
    if other_rows.is_empty():
        return regular_rows
    rows = pl.concat([regular_rows, other_rows])
    # Total rows and blank lines usually follow all regular lines, which needs no sort.
    return rows if rows[LINE_COLUMN].is_sorted() else rows.sort(LINE_COLUMN)


def _build_regular_line_pattern(separator: str, column_count: int) -> str:
    field_pattern = rf'(?:"(?:[^"]|"")*"|[^"\r\n\x1a{separator}]*)'
    return rf"^{field_pattern}(?:[{separator}]{field_pattern}){{{column_count - 1}}}(?:\r?\n)?$"


def _find_last_record_end(block: bytes, separator: str, column_count: int) -> int:
    """Returns the offset after the last line that is regular or closes a multi-line field, or else 0."""
    text = block.decode("latin-1")  # One character for each byte, so offsets do not change.
    regular_line = re.compile(_build_regular_line_pattern(separator, column_count))
    closing_line = re.compile(rf'(?:[^"]|"")*[^"{separator}]"(?:[{separator}][^"]*)?')
    line_end = text.rfind("\n")
    for _ in range(MAX_LINES_PER_RECORD):
        previous_line_end = text.rfind("\n", 0, max(line_end, 0))
        if previous_line_end < 0:
            break
        line = text[previous_line_end + 1 : line_end].rstrip("\r")
        if regular_line.match(line) or closing_line.fullmatch(line):
            return line_end + 1
        line_end = previous_line_end
    return 0
