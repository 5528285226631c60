"""Finds the reports in a text file or a worksheet into which several have been pasted."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.delimited import MAX_TITLE_LINES
from hetmatch_tf.platforms.column_mapping import ColumnMapping, normalize_header_name
from hetmatch_tf.platforms.layout import Layout, detect_layout
from hetmatch_tf.platforms.vocabulary import METRIC_FIELDS, PATTERNS, PLATFORMS, UNSTATED, translate_value

_MAX_SECTION_COUNT = 1_000
_NUMBER_PATTERN = r"^\s*[-$€£¥]?\d[\d.,\s]*[%€]?\s*$"
# A value such as "Keyword" or "Campaign" also occurs in data rows, so a header needs several known names.
_MIN_KNOWN_NAME_COUNT = 2
# With fewer known names than this, they must be at least half of a header's names.
_SUFFICIENT_KNOWN_NAME_COUNT = 4
_MAX_NAME_LENGTH = 80
# An unquoted title such as "May 1, 2026 - May 31, 2026" has three fields.
_DATE_RANGE_PATTERN = re.compile(r"\w+\.? \d\d?,? \d{4} [-–] \w+\.? \d\d?,? \d{4}")
_MIN_DATA_CELL_COUNT = 3


class Section(NamedTuple):
    """The lines of one table, with its title lines.

    Attributes:
        first_line: The 1-based number of its first line.
        last_line: The number of its last line.
    """

    first_line: int
    last_line: int

    def format_name(self, name: str) -> str:
        """Returns the section's `Sheet.name`, given that of its file or worksheet."""
        return name if self.first_line == 1 else f"{name} [from line {self.first_line}]"


class _Header(NamedTuple):
    line: int
    cells: list[str]
    layout: Layout | None


def find_header_candidates(
    rows: pl.DataFrame, mapping: ColumnMapping, layout: Layout | None = None
) -> list[int]:
    """Selects the few rows that `find_sections` has to examine: those with column names and no number.

    Args:
        rows: `LINE_COLUMN` and string columns named by index.
        mapping: The entries of `--columns`.
        layout: The layout of most rows. Its metrics are tested first, which is faster.

    Returns:
        The line numbers.
    """
    names = [name for name in rows.columns if name != LINE_COLUMN]
    if layout and "clicks" in layout.column_indices:
        rows = rows.filter(rows[str(layout.column_indices["clicks"])].cast(pl.Int64, strict=False).is_null())
    for name in names:
        if rows.is_empty():
            return []
        rows = rows.filter(~rows[name].str.contains(_NUMBER_PATTERN).fill_null(False))
    if not names or rows.is_empty():
        return []

    known_names = [*_collect_known_names(), *mapping.renames]
    keys = pl.col(names).str.head(_MAX_NAME_LENGTH).str.normalize("NFKC")
    keys = keys.str.replace(r"\([A-Z]{3}\)\s*$", "").str.to_lowercase().str.replace_all(r"[^\w%]|_", "")
    known_count = pl.sum_horizontal(keys.is_in(known_names))
    half_count = pl.sum_horizontal(pl.col(names).str.contains(r"\S")) / 2
    required_count = half_count.clip(_MIN_KNOWN_NAME_COUNT, _SUFFICIENT_KNOWN_NAME_COUNT)
    return rows.filter(known_count >= required_count)[LINE_COLUMN].to_list()


def find_sections(
    name: str,
    candidate_lines: Iterable[int],
    get_cells: Callable[[int], list[str]],
    line_count: int,
    mapping: ColumnMapping,
) -> list[Section]:
    """Divides lines into tables.

    A copy of the header continues its table, unless it follows title lines or a total row.

    Args:
        name: The name of the file or worksheet, for the error message.
        candidate_lines: The numbers of the lines that may be headers.
        get_cells: Returns the trimmed cells of a 1-based line number, with "" for an empty cell.
        line_count: The number of the last line.
        mapping: The entries of `--columns`.

    Returns:
        At least one section. Together they cover all lines.

    Raises:
        InputError: The number of sections is over the limit.
    """
    first_lines = [1]
    previous = None
    for line in sorted(set(candidate_lines)):
        header = _parse_header(line, get_cells(line), previous, mapping)
        if header is None:
            continue
        # An unrecognized header without rows is a title line.
        if previous and (previous.layout or line > previous.line + 1):
            first_line = _find_first_title_line(line, previous, get_cells)
            is_copy = _strip_empty_tail(header.cells) == _strip_empty_tail(previous.cells)
            if not is_copy or first_line < line or _follows_total(line, get_cells):
                first_lines.append(first_line)
        previous = header
        if len(first_lines) > _MAX_SECTION_COUNT:
            raise InputError(f"{name}: has over {_MAX_SECTION_COUNT:,} tables. Divide it into several files.")
    return [Section(start, stop - 1) for start, stop in itertools.pairwise([*first_lines, line_count + 1])]


def is_data_row(cells: Sequence[str], header: Sequence[str], layout: Layout) -> bool:
    """Distinguishes a row that sorting has moved above its header from a title line.

    Args:
        cells: The trimmed cells of the line.
        header: The column names.
        layout: The layout of `header`.

    Returns:
        Whether the line has values of the types that `layout` expects.
    """
    value_count = sum(map(bool, cells))
    if value_count <= 1:
        return False
    if _has_typed_value(cells, layout):
        return True
    has_metrics = any(field in layout.column_indices for field in METRIC_FIELDS)
    return not has_metrics and value_count >= max(_MIN_DATA_CELL_COUNT, sum(map(bool, header)) / 2)


@functools.cache
def _collect_known_names(*fields: str) -> frozenset[str]:
    """Returns the normalized column names of `fields` on any platform, or those of all fields."""
    return frozenset(
        normalize_header_name(spelling)
        for platform in PLATFORMS.values()
        for field, spellings in platform.fields.items()
        for spelling in spellings
        if field in fields or not fields
    ) - {""}


def _parse_header(
    line: int, cells: list[str], previous: _Header | None, mapping: ColumnMapping
) -> _Header | None:
    """Returns the header of a report or of another table with metrics, or None for any other line."""
    if previous and cells == previous.cells:
        return previous._replace(line=line)
    if any(re.search(_NUMBER_PATTERN, cell) for cell in cells):
        return None
    keys = [normalize_header_name(cell) for cell in cells if cell]
    known_count = sum(key in _collect_known_names() or key in mapping.renames for key in keys)
    if previous is None and (layout := detect_layout(cells, mapping)):
        return _Header(line, cells, layout)
    if known_count < max(_MIN_KNOWN_NAME_COUNT, min(_SUFFICIENT_KNOWN_NAME_COUNT, len(keys) / 2)):
        return None
    layout = detect_layout(cells, mapping)
    if layout is None and _collect_known_names("clicks", "impressions", "cost").isdisjoint(keys):
        return None
    if previous and previous.layout and _has_typed_value(cells, previous.layout):
        return None
    return _Header(line, cells, layout)


def _has_typed_value(cells: Sequence[str], layout: Layout) -> bool:
    """Tests for a number in a metric column, or a match type in its column."""
    values = {field: cells[index] for field, index in layout.column_indices.items() if index < len(cells)}
    if any(re.search(_NUMBER_PATTERN, values.get(field, "")) for field in METRIC_FIELDS):
        return True
    return translate_value("match_type", values.get("match_type", "")) not in (None, UNSTATED)


def _find_first_title_line(header_line: int, previous: _Header, get_cells: Callable[[int], list[str]]) -> int:
    """Returns the number of the first title line above a header, or `header_line` if it has none."""
    # Without metrics, a data row may have only one value too. Only a blank line then ends the table.
    requires_blank_line = previous.layout is not None and "clicks" not in previous.layout.column_indices
    first_line = header_line
    first_line_after_blank = header_line
    for line in range(header_line - 1, max(previous.line, header_line - MAX_TITLE_LINES - 1), -1):
        values = [cell for cell in get_cells(line) if cell]
        if not values:
            first_line_after_blank = first_line
        elif _is_title(values):
            first_line = line
        else:
            break
    return first_line_after_blank if requires_blank_line else first_line


def _is_title(values: list[str]) -> bool:
    if len(values) == 1:
        return not re.search(PATTERNS["footer"], values[0])
    return bool(_DATE_RANGE_PATTERN.fullmatch(" ".join(values)))


def _follows_total(header_line: int, get_cells: Callable[[int], list[str]]) -> bool:
    """Tests whether the last non-blank line above a header is a total row or a footer."""
    lines = range(header_line - 1, max(header_line - MAX_TITLE_LINES, 0), -1)
    cells = next(filter(any, map(get_cells, lines)), [])
    return any(re.search(PATTERNS[key], cell) for key in ("total", "footer") for cell in cells)


def _strip_empty_tail(cells: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda cell: not cell, reversed(cells)))[::-1]
