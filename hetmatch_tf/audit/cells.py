"""Writes values to a worksheet so that text stays text."""

import math
from collections.abc import Iterable
from datetime import date
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from hetmatch_tf.audit.columns import ValueKind

HEADER_STYLE = {"bold": True, "font_color": "#FFFFFF", "bg_color": "#1F3864", "text_wrap": True}
_NUMBER_FORMATS = {
    ValueKind.TEXT: "@",
    ValueKind.DATE: "yyyy-mm-dd",
    ValueKind.COUNT: "#,##0",
    ValueKind.DECIMAL: "#,##0.00#",
    ValueKind.MONEY: "#,##0.00",
    ValueKind.PERCENT: "0.0%",
}
_LINE_HEIGHT_POINTS = 15
_MAX_LINE_COUNT = 8
# The indent, and the space that is lost where a line breaks between words.
PADDING_WIDTH = 4
_MAX_CELL_CHARACTERS = 32_767
# XlsxWriter copies a string with this prefix into the file as XML.
_RICH_TEXT_PREFIX = "<r>"


def create_format(workbook: Workbook, kind: ValueKind, **properties: Any) -> Format:
    """Adds a cell format to a workbook.

    Args:
        workbook: The workbook.
        kind: Selects the number format.
        **properties: Further XlsxWriter format properties.

    Returns:
        The format.
    """
    alignment = (
        {"valign": "top", "align": "left", "indent": 1} if kind == ValueKind.TEXT else {"valign": "top"}
    )
    return workbook.add_format({"num_format": _NUMBER_FORMATS[kind]} | alignment | properties)


def write_cell(
    worksheet: Worksheet, row_index: int, column_index: int, value: Any, cell_format: Format
) -> None:
    """Writes one value. A string never becomes a formula, a link or a number.

    Args:
        worksheet: The worksheet.
        row_index: The cell's row, from 0.
        column_index: The cell's column, from 0.
        value: A string, a number or a date. None, NaN and infinity leave the cell empty.
        cell_format: The cell's format.
    """
    if isinstance(value, str):
        text = value[:_MAX_CELL_CHARACTERS]
        if text.startswith(_RICH_TEXT_PREFIX):
            worksheet.write_rich_string(row_index, column_index, text[:1], text[1:2], text[2:], cell_format)
        else:
            worksheet.write_string(row_index, column_index, text, cell_format)
    elif isinstance(value, date):
        worksheet.write_datetime(row_index, column_index, value, cell_format)
    elif value is not None and math.isfinite(value):
        worksheet.write_number(row_index, column_index, value, cell_format)


def fit_row_height(
    worksheet: Worksheet, row_index: int, values: Iterable[Any], widths: Iterable[float]
) -> None:
    """Makes a row tall enough for its wrapped text. LibreOffice does not do that when it opens the file.

    Args:
        worksheet: The worksheet.
        row_index: The row, from 0.
        values: The values of its visible cells.
        widths: The width of each of those cells, in characters.
    """
    line_counts = (
        math.ceil(len(value) / (width - PADDING_WIDTH))
        for value, width in zip(values, widths, strict=True)
        if isinstance(value, str)
    )
    line_count = min(max(line_counts, default=1), _MAX_LINE_COUNT)
    if line_count > 1:
        worksheet.set_row(row_index, _LINE_HEIGHT_POINTS * line_count + 1)
