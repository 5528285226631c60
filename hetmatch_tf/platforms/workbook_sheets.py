"""Finds the reports in the worksheets of a workbook."""

import polars as pl

from hetmatch_tf.logs.batch import DAMAGED_SCHEMA, LINE_COLUMN, Batch
from hetmatch_tf.logs.delimited import MAX_TITLE_LINES
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.layout import Layout, detect_layout
from hetmatch_tf.platforms.sections import find_header_candidates, find_sections, is_data_row
from hetmatch_tf.platforms.sheets import (
    FileContent,
    Sheet,
    UnreadPart,
    UnreadReason,
    UnrecognizedReportError,
    create_unrecognized_error,
    remove_decimal_points,
    require_layout,
)
from hetmatch_tf.platforms.vocabulary import NUMBER_FIELDS
from hetmatch_tf.platforms.workbooks import Worksheet, load_worksheets

# A numeric cell is a 64-bit float, which has rounded any integer from this value on.
_MIN_ROUNDED_INTEGER = 2.0**53


def read_workbook(path: str, mapping: ColumnMapping) -> FileContent:
    """Reads the visible worksheets of a workbook.

    Args:
        path: The workbook.
        mapping: The entries of `--columns`.

    Returns:
        Each table with a recognized header, and the names of the other worksheets and tables.

    Raises:
        InputError: The file is unreadable, exceeds a limit, or has no recognized header.
    """
    return convert_worksheets(path, load_worksheets(path), mapping)


def convert_worksheets(
    path: str, worksheets: dict[str, Worksheet | None], mapping: ColumnMapping
) -> FileContent:
    """Converts loaded worksheets.

    Args:
        path: The workbook's path.
        worksheets: The result of `load_worksheets`.
        mapping: The entries of `--columns`.

    Returns:
        The result of `read_workbook`.

    Raises:
        InputError: No worksheet has a recognized header, or one has too many tables.
    """
    content = FileContent([])
    for worksheet_name, worksheet in worksheets.items():
        name = f"{path} [{worksheet_name}]" if len(worksheets) > 1 else path
        if worksheet is None:
            content.unread_parts.append(UnreadPart(name, UnreadReason.HIDDEN))
        elif worksheet.cells.is_empty():
            content.unread_parts.append(UnreadPart(name, UnreadReason.EMPTY))
        else:
            for section_name, table in _split_worksheet(name, worksheet, mapping).items():
                if sheet := _convert_table(section_name, table, mapping):
                    content.sheets.append(sheet)
                else:
                    content.unread_parts.append(UnreadPart(section_name, UnreadReason.UNRECOGNIZED))
    if not content.sheets:
        raise _create_unrecognized_workbook_error(path, worksheets)
    return content


def _create_unrecognized_workbook_error(
    path: str, worksheets: dict[str, Worksheet | None]
) -> UnrecognizedReportError:
    top_rows = [row for worksheet in worksheets.values() if worksheet for row in _get_top_rows(worksheet)]
    widest_row = max(([cell for cell in row if cell] for row in top_rows), key=len, default=[])
    error = create_unrecognized_error(path, widest_row)
    if hidden_names := [name for name, worksheet in worksheets.items() if worksheet is None]:
        return UnrecognizedReportError(
            f"{error} To import the hidden worksheet {hidden_names[0]!r}, unhide it."
        )
    return error


def _get_top_rows(worksheet: Worksheet) -> list[list[str]]:
    """Returns the rows that could be the first header."""
    return [_trim_cells(row) for row in worksheet.cells.head(MAX_TITLE_LINES + 1).drop(LINE_COLUMN).rows()]


def _trim_cells(row: tuple[str | None, ...]) -> list[str]:
    return [(cell or "").strip() for cell in row]


def _split_worksheet(name: str, worksheet: Worksheet, mapping: ColumnMapping) -> dict[str, Worksheet]:
    """Returns each table of a worksheet by its `Sheet.name`."""
    lines = worksheet.cells[LINE_COLUMN]
    values = worksheet.cells.drop(LINE_COLUMN)

    def get_cells(line: int) -> list[str]:
        row_index = lines.search_sorted(line, "left")
        return _trim_cells(values.row(row_index)) if lines[row_index] == line else []

    candidate_lines = [*lines.head(MAX_TITLE_LINES + 1), *find_header_candidates(worksheet.cells, mapping)]
    tables = {}
    for section in find_sections(name, candidate_lines, get_cells, lines[-1], mapping):
        rows = slice(
            lines.search_sorted(section.first_line, "left"), lines.search_sorted(section.last_line, "right")
        )
        tables[section.format_name(name)] = Worksheet(worksheet.cells[rows], worksheet.is_numeric[rows])
    return tables


def _convert_table(name: str, table: Worksheet, mapping: ColumnMapping) -> Sheet | None:
    """Returns the sheet of the first recognized header, or None if there is none."""
    top_rows = _get_top_rows(table)
    header_index = next((index for index, row in enumerate(top_rows) if detect_layout(row, mapping)), None)
    if header_index is None:
        return None
    header = top_rows[header_index]
    layout = require_layout(name, header, mapping)

    leading_rows = top_rows[:header_index]
    data_indices = (index for index, row in enumerate(leading_rows) if is_data_row(row, header, layout))
    title_count = next(data_indices, header_index)
    title_lines = [" ".join(row).strip() for row in leading_rows[:title_count]]
    cells = _preserve_numbers(table, layout)
    rows = pl.concat([cells[title_count:header_index], cells[header_index + 1 :]])
    return Sheet(name, header, layout, Batch(rows, DAMAGED_SCHEMA.to_frame()), title_lines)


def _preserve_numbers(table: Worksheet, layout: Layout) -> pl.DataFrame:
    """Returns the cells, with each numeric one in a form that `read_report` cannot misinterpret."""
    cells = table.cells
    for field, index in layout.column_indices.items():
        texts = table.cells[str(index)]
        is_numeric = table.is_numeric[str(index)]
        if field in NUMBER_FIELDS:
            cells = cells.with_columns(remove_decimal_points(texts).zip_with(is_numeric, texts))
        elif field.endswith("_id"):
            # A rounded id gets the form that it has in a CSV file, by which `read_report` recognizes it.
            numbers = texts.cast(pl.Float64, strict=False)
            indices = (is_numeric & (numbers >= _MIN_ROUNDED_INTEGER)).arg_true()
            rounded_ids = [f"{number:.15E}" for number in numbers.gather(indices)]
            cells = cells.with_columns(
                texts.clone().scatter(indices, pl.Series(rounded_ids, dtype=pl.String))
            )
    return cells
