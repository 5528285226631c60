"""Writes the first sheet of the workbook."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.format import Format

from hetmatch_tf.audit.cells import HEADER_STYLE, create_format, fit_row_height, write_cell
from hetmatch_tf.audit.columns import ValueKind
from hetmatch_tf.audit.figures import format_account_name, format_change, list_figures
from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS
from hetmatch_tf.audit.result import Audit
from hetmatch_tf.audit.sheets import ACCOUNTS_TITLE, SUMMARY_TITLE, Sheet
from hetmatch_tf.plan.reasons.numbers import format_ad_name

MAX_SUMMARY_ACCOUNTS = 20
_INSTRUCTIONS = (
    "Choose yes or no in the accept column of Add, Negatives, Bids and Pauses, and save. "
    "Then `hetmatch apply` turns the accepted rows into an upload file."
)
# The header of each column of the top changes, and its width in characters.
_COLUMN_WIDTHS = {"change": 22, "keyword": 36, "campaign > ad group": 38, "money at stake": 16, "reason": 80}
_LAST_COLUMN_INDEX = len(_COLUMN_WIDTHS) - 1
_TITLE_HEIGHT = 26


def write_summary_sheet(workbook: Workbook, audit: Audit, sheets: Sequence[Sheet]) -> None:
    """Adds a sheet with each account's figures and top changes, the notices, and an index of the sheets.

    Args:
        workbook: A workbook that has no sheet yet.
        audit: The audit.
        sheets: The sheets that will follow.
    """
    writer = _SummaryWriter(workbook)
    changes = audit.top_changes.with_columns(ad_name=format_ad_name())
    changes_by_account = changes.partition_by(ACCOUNT_COLUMNS, as_dict=True)
    for account in audit.summary.head(MAX_SUMMARY_ACCOUNTS).iter_rows(named=True):
        account_key = tuple(account[name] for name in ACCOUNT_COLUMNS)
        writer.write_figures(account)
        writer.write_changes(changes_by_account.get(account_key, changes.clear()))

    notices = list(audit.notices)
    if audit.summary.height > MAX_SUMMARY_ACCOUNTS:
        notices.append(
            f"These are the {MAX_SUMMARY_ACCOUNTS} largest accounts. {ACCOUNTS_TITLE} lists them all."
        )
    writer.write_notices(notices)
    writer.write_index(sheets)


class _SummaryWriter:
    """Appends sections to the summary sheet."""

    def __init__(self, workbook: Workbook) -> None:
        self._workbook = workbook
        self._worksheet = workbook.add_worksheet(SUMMARY_TITLE)
        self._text_format = create_format(workbook, ValueKind.TEXT, text_wrap=True)
        self._heading_format = create_format(workbook, ValueKind.TEXT, bold=True, font_size=12, bottom=1)
        for column_index, width in enumerate(_COLUMN_WIDTHS.values()):
            self._worksheet.set_column(column_index, column_index, width)
        self._worksheet.hide_gridlines(2)
        self._worksheet.set_landscape()
        self._worksheet.fit_to_pages(1, 0)
        self._worksheet.freeze_panes(1, 0)
        self._row_index = 0
        self._write_paragraph(
            "Account audit", 0, create_format(workbook, ValueKind.TEXT, bold=True, font_size=16)
        )
        self._worksheet.set_row(0, _TITLE_HEIGHT)
        self._write_paragraph(_INSTRUCTIONS, 0, self._text_format)

    def write_figures(self, account: Mapping[str, Any]) -> None:
        self._write_heading(format_account_name(account))
        note_format = create_format(self._workbook, ValueKind.TEXT, font_color="#595959", text_wrap=True)
        for figure in list_figures(account):
            value_format = create_format(
                self._workbook, figure.kind, bold=True, align="left", indent=1, shrink=True
            )
            self._write_cell(0, figure.label, self._text_format)
            self._write_cell(1, figure.value, value_format)
            self._write_paragraph(figure.note, 2, note_format)

    def write_changes(self, changes: pl.DataFrame) -> None:
        if changes.is_empty():
            return
        self._write_heading("The changes that matter most")
        header_format = create_format(self._workbook, ValueKind.TEXT, **HEADER_STYLE)
        for column_index, label in enumerate(_COLUMN_WIDTHS):
            self._write_cell(column_index, label, header_format)
        self._row_index += 1
        money_format = create_format(self._workbook, ValueKind.MONEY)
        for row in changes.iter_rows(named=True):
            values = [
                format_change(row),
                row["keyword"],
                row["ad_name"],
                row["money_at_stake"],
                row["reason"],
            ]
            for column_index, value in enumerate(values):
                self._write_cell(
                    column_index, value, self._text_format if isinstance(value, str) else money_format
                )
            fit_row_height(self._worksheet, self._row_index, values, _COLUMN_WIDTHS.values())
            self._row_index += 1

    def write_notices(self, notices: Sequence[str]) -> None:
        self._write_heading("Notices")
        for notice in notices:
            self._write_paragraph(notice, 0, self._text_format)

    def write_index(self, sheets: Sequence[Sheet]) -> None:
        self._write_heading("Sheets")
        link_format = create_format(self._workbook, ValueKind.TEXT, font_color="#0563C1", underline=1)
        for sheet in sheets:
            self._worksheet.write_url(
                self._row_index, 0, f"internal:'{sheet.title}'!A1", link_format, sheet.title
            )
            remark = "" if sheet.table.height else " The sheet is empty."
            self._write_paragraph(sheet.description + remark, 1, self._text_format)

    def _write_heading(self, text: str) -> None:
        self._row_index += 1
        self._write_paragraph(text, 0, self._heading_format)

    def _write_paragraph(self, text: str, column_index: int, cell_format: Format) -> None:
        """Fills the row from `column_index`, as one merged cell."""
        row_index = self._row_index
        self._worksheet.merge_range(row_index, column_index, row_index, _LAST_COLUMN_INDEX, "", cell_format)
        self._write_cell(column_index, text, cell_format)
        fit_row_height(
            self._worksheet, row_index, [text], [sum(list(_COLUMN_WIDTHS.values())[column_index:])]
        )
        self._row_index += 1

    def _write_cell(self, column_index: int, value: float | str | None, cell_format: Format) -> None:
        write_cell(self._worksheet, self._row_index, column_index, value, cell_format)
