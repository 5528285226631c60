"""Reads back the sheets of an audit's workbook that are not part of the review table."""

import zipfile
import zlib

import polars as pl

from hetmatch_tf.audit.columns import format_column_label
from hetmatch_tf.audit.sheets import ACTION_TITLES, SUMMARY_TITLE
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.platforms.workbooks import Worksheet

_SHEET_LIST_MEMBER = "xl/workbook.xml"
_MAX_SHEET_LIST_BYTES = 1 << 20
_ISO_DATE_LENGTH = len("2026-03-14")


def is_audit_workbook(path: str) -> bool:
    """Recognizes an audit's workbook by the names of its sheets, without loading any cells.

    Args:
        path: A resolved path. An unreadable file is no workbook.

    Returns:
        Whether it is a workbook with the summary and the sheet of at least one action.
    """
    try:
        with (
            storage.open_file(path) as stream,
            zipfile.ZipFile(stream) as archive,
            archive.open(_SHEET_LIST_MEMBER) as member,
        ):
            sheet_list = member.read(_MAX_SHEET_LIST_BYTES).decode(errors="replace")
    # RuntimeError is for an encrypted member or an unknown compression method.
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError):
        return False
    has_action_sheet = any(f'name="{title}"' in sheet_list for title in ACTION_TITLES.values())
    return has_action_sheet and f'name="{SUMMARY_TITLE}"' in sheet_list


def parse_sheet(name: str, worksheet: Worksheet | None, schema: pl.Schema) -> pl.DataFrame:
    """Converts a sheet that `write_workbook` wrote to a table.

    Args:
        name: The sheet's location, for an error message.
        worksheet: Its cells, or None if the workbook lacks it.
        schema: The columns to read, in any order on the sheet.

    Returns:
        A table with `schema`. A cell that is not of its column's type is null.

    Raises:
        InputError: The sheet has rows, but lacks a column.
    """
    if worksheet is None or worksheet.cells.height <= 1:
        return schema.to_frame()
    cells = worksheet.cells.drop(LINE_COLUMN)
    column_by_label = {
        (label or "").strip().casefold(): column for column, label in cells.row(0, named=True).items()
    }
    columns = []
    for column_name, dtype in schema.items():
        label = format_column_label(column_name)
        if label not in column_by_label:
            raise InputError(
                f"{name}: the first row lacks the column {label!r}. Restore it, or delete the sheet."
            )
        texts = pl.col(column_by_label[label]).alias(column_name)
        if dtype == pl.Date:
            columns.append(texts.str.head(_ISO_DATE_LENGTH).str.to_date("%Y-%m-%d", strict=False))
        else:
            columns.append(texts.cast(dtype, strict=False))
    return cells.slice(1).select(columns)
