"""Parses single records of delimited text, including those that violate the quoting rules of CSV."""

import csv
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hetmatch_tf.text.normalization import normalize_column_name

MAX_LINES_PER_RECORD = 1_000
_LINES_PER_SAMPLE = 50
_MISPLACED_QUOTE_REASON = "a quotation mark is out of place"
_MIN_SHARED_COLUMN_NAMES = 2
_MIN_MERGED_ROWS = 2
_MIN_VALUES_PER_ROW = 2
_MAX_NUMBER_LENGTH = 40
# An approximation that classifies fields. `hetmatch_tf.logs.numbers` converts them.
_NUMBER = re.compile(r"\W*(?:[A-Z]{1,3}\W+)?\d[\d.,\s'’]*(?:[eE][+-]?\d+)?\W*(?:[A-Z]{3})?")
_NUMBER_OR_DATE = re.compile(r"(?=\D*\d)[\d\W]*$")
_ID_WITH_DIGIT = re.compile(r"(?=\D*\d)\S*$")
_DIGIT = re.compile(r"\d")
_WORD_CHARACTER = re.compile(r"\w")


class DamagedRecordError(Exception):
    """A line starts no valid record. The message is the reason."""


@dataclass(frozen=True)
class RecordParser:
    """Parses the records in consecutive lines of one file.

    Attributes:
        lines: The lines, without line terminators.
        separator: The character between fields.
        column_count: The number of columns in the header.
        total_pattern: A regular expression for the label of a total row, which may have any number of
            fields. If it is empty, every record must have `column_count` fields.
    """

    lines: Sequence[str]
    separator: str
    column_count: int
    total_pattern: str = ""

    def parse_record(self, start: int) -> tuple[list[str], int]:
        """Parses the record that starts at a line.

        Args:
            start: The index of the line in `lines`.

        Returns:
            `column_count` fields, and the number of lines in the record.

        Raises:
            DamagedRecordError: The line starts no valid record.
        """
        line = self.lines[start]
        if '"' not in line:
            return self._fit_to_header(line.split(self.separator)), 1

        stop = min(start + MAX_LINES_PER_RECORD, len(self.lines))
        lines = (self.lines[index] + "\n" for index in range(start, stop))
        reader = csv.reader(lines, delimiter=self.separator, strict=True, skipinitialspace=True)
        reason = _MISPLACED_QUOTE_REASON
        try:
            fields = next(reader)
            if reader.line_num == 1:
                return self._fit_to_header(fields), 1
            if self._has_header_width(fields) and not self._has_merged_rows(start, reader.line_num, fields):
                return fields[: self.column_count], reader.line_num
        except DamagedRecordError as error:
            reason = str(error)
        except csv.Error as error:
            if "field limit" in str(error):
                reason = "a field is too long"
        return self._parse_unescaped_line(start, reason), 1

    def find_total_label(self, fields: Sequence[str]) -> int | None:
        """Looks for the label of a total row, which precedes all values or is in an extra field.

        Args:
            fields: The fields of a record.

        Returns:
            The index of the label in `fields`, or None.
        """
        if not self.total_pattern:
            return None
        indices = [index for index, value in enumerate(fields) if _WORD_CHARACTER.search(value)]
        for index in indices:
            is_label_position = index == indices[0] or index >= self.column_count
            if is_label_position and re.match(self.total_pattern, fields[index].strip()):
                return index
        return None

    def _parse_unescaped_line(self, index: int, reason: str) -> list[str]:
        """Parses one line in which a quotation mark is ordinary text, or raises an error with `reason`."""
        line = self.lines[index]
        fields = split_line(line, self.separator)
        if self.separator == "\t" and not self._has_header_width(fields):
            # Tab-separated files often use no quoting at all.
            fields = line.split("\t")
        # An interrupted writer leaves an unclosed field at the end of the file.
        is_truncated = self.separator != "\t" and index == len(self.lines) - 1 and is_unclosed(fields[-1])
        if is_truncated or not self._has_header_width(fields):
            raise DamagedRecordError(reason)
        return fields[: self.column_count]

    def _has_header_width(self, fields: list[str]) -> bool:
        return len(fields) >= self.column_count and not "".join(fields[self.column_count :]).strip()

    def _fit_to_header(self, fields: list[str]) -> list[str]:
        if self._has_header_width(fields):
            return fields[: self.column_count]
        label_index = self.find_total_label(fields)
        if label_index is None:
            raise DamagedRecordError(f"{len(fields)} fields where the header has {self.column_count}")
        return self._align_total_row(fields, label_index)

    def _align_total_row(self, fields: list[str], label_index: int) -> list[str]:
        """Aligns the values left or right, whichever puts all numbers in numeric columns, or drops them."""
        values = [value.strip() for value in fields]
        label = values[label_index]
        values[label_index] = ""
        padding = [""] * self.column_count
        number_count = sum(map(_is_number, values))
        for aligned in ((values + padding)[: self.column_count], (padding + values)[-self.column_count :]):
            aligned_count = sum(_is_number(aligned[index]) for index in self._numeric_column_indices)
            if aligned_count == number_count and "" in aligned:
                aligned[aligned.index("")] = label
                return aligned
        return [label, *padding[1:]]

    @functools.cached_property
    def _numeric_column_indices(self) -> list[int]:
        """The columns in which at least half of the first values are numbers."""
        rows = self._split_full_width_lines(0, min(_LINES_PER_SAMPLE, len(self.lines)))
        indices = []
        for index in range(self.column_count):
            values = [row[index] for row in rows if _WORD_CHARACTER.search(row[index])]
            if 2 * sum(map(_is_number, values)) >= len(values):
                indices.append(index)
        return indices

    def _split_full_width_lines(self, start: int, stop: int) -> list[list[str]]:
        rows = (split_line(self.lines[index], self.separator) for index in range(start, stop))
        return [row[: self.column_count] for row in rows if self._has_header_width(row)]

    def _has_merged_rows(self, start: int, line_count: int, fields: list[str]) -> bool:
        """Tests whether a multi-line record is really several rows between two unescaped quotation marks."""
        rows = self._split_full_width_lines(start, start + line_count)
        non_blank_count = sum(bool(self.lines[index].strip()) for index in range(start, start + line_count))
        if len(rows) < _MIN_MERGED_ROWS or 2 * len(rows) <= non_blank_count:
            return False

        # Prose has a space after most commas. A file has one after each separator, or rarely.
        quoted_text = "".join(value for value in fields if "\n" in value)
        spaced_count = len(re.findall(rf"[{self.separator}] \w", quoted_text))
        has_spaced_fields = f'{self.separator} "' in self.lines[start]
        if spaced_count and 2 * spaced_count >= quoted_text.count(self.separator) and not has_spaced_fields:
            return False

        # Rows have their numbers in the same columns.
        pairs = [pair for pair in zip(rows[0], rows[-1], strict=True) if any(map(_is_number, pair))]
        matching_count = sum(all(map(_DIGIT.search, pair)) for pair in pairs)
        return 2 * matching_count >= len(pairs)


def split_line(line: str, separator: str) -> list[str]:
    """Splits one line into fields. A quotation mark that does not enclose a whole field is ordinary text.

    Args:
        line: The line, without its terminator.
        separator: The character between fields.

    Returns:
        The fields, without their enclosing quotation marks.
    """
    if '"' not in line:
        return line.split(separator)
    field_pattern = (
        rf'[{separator}](?: *"((?:[^"]|"")*+)" *(?=[{separator}]|$)'  # A correctly quoted field.
        rf'| *"((?:(?![{separator}] *").)*?)" *(?=[{separator}]|$)'  # One with unescaped quotation marks.
        rf"|([^{separator}]*))"
    )
    matches = re.findall(field_pattern, separator + line)
    return [escaped.replace('""', '"') or unescaped or unquoted for escaped, unescaped, unquoted in matches]


def is_unclosed(value: str) -> bool:
    """Tests whether a field starts with a quotation mark that has no counterpart.

    Args:
        value: A field from `split_line`.

    Returns:
        Whether it does.
    """
    return value.lstrip().startswith('"') and value.count('"') % 2 == 1


def is_unlabeled_total(fields: Sequence[str]) -> bool:
    """Tests for a row such as a spreadsheet's AutoSum adds.

    Args:
        fields: The fields of a line.

    Returns:
        Whether the first field is empty, and the line has numbers and no other values.
    """
    values = [value for value in fields if value.strip()]
    return not fields[0].strip() and bool(values) and all(map(_is_number, values))


def is_different_header(fields: Sequence[str], header: Sequence[str]) -> bool:
    """Tests whether a line is the header of a concatenated file that has other columns or another order.

    Args:
        fields: The fields of the line.
        header: The file's column names.

    Returns:
        Whether most names are shared, and the number of columns or the index of a shared name differs.
    """
    indices = _index_column_names(fields)
    header_indices = _index_column_names(header)
    shared_names = indices.keys() & header_indices.keys()
    if len(shared_names) < _MIN_SHARED_COLUMN_NAMES or any(map(_is_number, fields)):
        return False
    if 2 * len(shared_names) < max(len(indices), len(header_indices)):
        return False
    if any(indices[name] != header_indices[name] for name in shared_names):
        return True
    return len(fields) < len(header) or any(value.strip() for value in fields[len(header) :])


def resembles_rows(fields: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Tests whether a line above the header is a data row and not a title.

    Args:
        fields: The fields of the line.
        rows: The first rows below the header, each with as many fields as `fields`.

    Returns:
        Whether the line has several values, with numbers or ids in the columns in which `rows` have them.
    """
    values = [value.strip() for value in fields]
    if sum(map(bool, values)) < _MIN_VALUES_PER_ROW or values[0].endswith(":"):
        return False
    for pattern in (_NUMBER_OR_DATE, _ID_WITH_DIGIT):
        matching_indices = [
            index
            for index in range(len(values))
            if rows and all(pattern.match(row[index].strip()) for row in rows)
        ]
        if matching_indices:
            present_values = [
                values[index] for index in matching_indices if _WORD_CHARACTER.search(values[index])
            ]
            return 2 * len(present_values) >= len(matching_indices) and all(
                map(pattern.match, present_values)
            )
    # Without that evidence, a title such as "Clicks, by keyword" differs only by its space.
    return all(values) and not any(value.startswith(" ") for value in fields)


def _index_column_names(names: Sequence[str]) -> dict[str, int]:
    return {normalize_column_name(name): index for index, name in enumerate(names) if name.strip()}


def _is_number(value: str) -> bool:
    return len(value) <= _MAX_NUMBER_LENGTH and _NUMBER.fullmatch(value) is not None
