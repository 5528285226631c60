"""Writes an audit as a workbook."""

from typing import BinaryIO

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from hetmatch_tf.audit.cells import HEADER_STYLE, PADDING_WIDTH, create_format, fit_row_height, write_cell
from hetmatch_tf.audit.columns import HIDDEN_COLUMNS, ValueKind, format_column_label, get_value_kind
from hetmatch_tf.audit.result import Audit
from hetmatch_tf.audit.sheets import Sheet, list_sheets
from hetmatch_tf.audit.summary_sheet import write_summary_sheet

_ACCEPT_COLUMN = "accept"
_INPUT_STYLE = {"bg_color": "#FFF8DC", "border": 1, "border_color": "#D9D9D9"}
_ACTION_TAB_COLOR = "#E0A800"
_RED_STYLE = {"font_color": "#9C0006", "bg_color": "#FFC7CE"}
_GREEN_STYLE = {"font_color": "#006100", "bg_color": "#C6EFCE"}
_HIGHLIGHTS = {
    _ACCEPT_COLUMN: {"yes": _GREEN_STYLE, "no": _RED_STYLE},
    "verdict": {"winner": _GREEN_STYLE, "loser": _RED_STYLE},
}
# Widths are in characters, and heights in points.
_HEADER_HEIGHT = 48
_MIN_WIDTH = 11
_MAX_TEXT_WIDTH = 36
_SENTENCE_WIDTH = 75
_SENTENCE_COLUMNS = ("reason", "description", "result", "refused", "target")
_WIDTH_QUANTILE = 0.95


def write_workbook(audit: Audit, stream: BinaryIO) -> None:
    """Writes the summary, and then the sheets of `list_sheets`.

    Args:
        audit: The audit. Any edits to its `rows`, such as `accept`, are written too.
        stream: Receives the .xlsx file.
    """
    sheets = list_sheets(audit)
    with Workbook(stream, {"in_memory": True}) as workbook:
        write_summary_sheet(workbook, audit, sheets)
        for sheet in sheets:
            _write_sheet(workbook, sheet)


def _write_sheet(workbook: Workbook, sheet: Sheet) -> None:
    table = sheet.table
    worksheet = workbook.add_worksheet(sheet.title)
    text_widths = {}
    for column_index, column in enumerate(table.iter_columns()):
        width = _compute_width(column)
        is_hidden = column.name in HIDDEN_COLUMNS or (column.name == "bid" and not column.count())
        worksheet.set_column(column_index, column_index, width, None, {"hidden": is_hidden})
        _write_column(workbook, worksheet, column_index, column)
        if column.dtype == pl.String and not is_hidden:
            text_widths[column.name] = width
    for row_index, texts in enumerate(table.select(*text_widths).iter_rows(), start=1):
        fit_row_height(worksheet, row_index, texts, text_widths.values())
    worksheet.set_row(0, _HEADER_HEIGHT)
    worksheet.autofilter(0, 0, table.height, table.width - 1)
    is_action_sheet = _ACCEPT_COLUMN in table.columns
    # On an action's sheet, `accept` and the keyword stay in view.
    worksheet.freeze_panes(1, 2 if is_action_sheet else 1)
    worksheet.ignore_errors({"number_stored_as_text": "A:XFD"})
    worksheet.set_landscape()
    worksheet.fit_to_pages(1, 0)
    worksheet.repeat_rows(0)
    if is_action_sheet:
        worksheet.set_tab_color(_ACTION_TAB_COLOR)


def _write_column(workbook: Workbook, worksheet: Worksheet, column_index: int, column: pl.Series) -> None:
    kind = get_value_kind(column)
    is_text = kind == ValueKind.TEXT
    header_format = create_format(
        workbook, ValueKind.TEXT, align="left" if is_text else "right", **HEADER_STYLE
    )
    write_cell(worksheet, 0, column_index, format_column_label(column.name), header_format)
    if column.is_empty():
        return

    cell_range = (1, column_index, len(column), column_index)
    style = {"text_wrap": is_text and column.name not in HIDDEN_COLUMNS}
    cell_format = create_format(workbook, kind, **(_INPUT_STYLE if column.name == _ACCEPT_COLUMN else style))
    if column.name == _ACCEPT_COLUMN:
        worksheet.data_validation(
            *cell_range, {"validate": "list", "source": ["yes", "no"], "show_error": False}
        )
        for row_index in range(1, len(column) + 1):
            worksheet.write_blank(row_index, column_index, None, cell_format)
    for row_index, value in enumerate((column.cast(pl.String) if is_text else column).to_list(), start=1):
        write_cell(worksheet, row_index, column_index, value, cell_format)
    for text, highlight in _HIGHLIGHTS.get(column.name, {}).items():
        rule = {
            "type": "cell",
            "criteria": "==",
            "value": f'"{text}"',
            "format": workbook.add_format(highlight),
        }
        worksheet.conditional_format(*cell_range, rule)


def _compute_width(column: pl.Series) -> float:
    """Fits every number, most texts, and the longest word of the header."""
    if get_value_kind(column) == ValueKind.TEXT:
        max_width = _SENTENCE_WIDTH if column.name in _SENTENCE_COLUMNS else _MAX_TEXT_WIDTH
        lengths = column.cast(pl.String).str.len_chars()
        value_width = min(lengths.quantile(_WIDTH_QUANTILE, "higher") or 0, max_width)
    elif column.dtype.is_temporal():
        value_width = len("yyyy-mm-dd")
    else:
        value_width = len(format(column.abs().max() or 0, ",.2f"))
    header_words = format_column_label(column.name).split()
    return max(_MIN_WIDTH, PADDING_WIDTH + max(value_width, *map(len, header_words)))
