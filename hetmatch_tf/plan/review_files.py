"""Reads an edited review table or audit workbook, as a spreadsheet saves it."""

from collections.abc import Mapping, Sequence

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.spreadsheet import WORKBOOK_SIGNATURES, unescape_formulas
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.delimited import MAX_TITLE_LINES, open_delimited
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.plan.review import REVIEW_COLUMNS
from hetmatch_tf.plan.review_edits import LOCATION_COLUMN, NUMBER_COLUMNS, parse_review
from hetmatch_tf.platforms.sheets import remove_decimal_points
from hetmatch_tf.platforms.workbooks import Worksheet, load_worksheets
from hetmatch_tf.text.normalization import normalize_column_name

_REQUIRED_COLUMNS = ("accept", "action", "keyword")
_COLUMNS_BY_NORMAL_NAME = {normalize_column_name(column): column for column in REVIEW_COLUMNS}
_SIGNATURE_BYTES = 4


def read_review(path: str, encoding: str = "") -> pl.DataFrame:
    """Reads every row of a review table, or of a workbook's action sheets.

    Args:
        path: A delimited file or a workbook. The content decides which, not the name.
        encoding: The encoding of a delimited file. If it is empty, it is detected.

    Returns:
        The result of `parse_review`.

    Raises:
        InputError: The file is unreadable, has no review table, or has a row that cannot be interpreted.
    """
    if not storage.path_exists(path):
        raise InputError(f"{path}: no such file.")
    with storage.open_file(path) as stream:
        is_workbook = stream.read(_SIGNATURE_BYTES) in WORKBOOK_SIGNATURES
    if is_workbook:
        return parse_review_worksheets(path, load_worksheets(path))
    return parse_review(_read_delimited(path, encoding))


def _read_delimited(path: str, encoding: str) -> pl.DataFrame:
    header, parts = open_delimited(
        TextFile.from_path(path, encoding), lambda names: len(_match_columns(names))
    )
    if not _is_review_header(header):
        raise _create_missing_columns_error(path, header)
    batches = [part.read_cells() for part in parts]
    damaged = pl.concat(batch.damaged for batch in batches)
    if not damaged.is_empty():
        raise InputError(f"{path}, line {damaged['line'][0]}: {damaged['reason'][0]}. Correct or delete it.")
    cells = _select_columns(path, header, pl.concat(batch.rows for batch in batches))
    return _add_locations(unescape_formulas(cells), f"{path}, line ")


def parse_review_worksheets(path: str, worksheets: Mapping[str, Worksheet | None]) -> pl.DataFrame:
    """Reads the action sheets of a workbook that is loaded already.

    Args:
        path: The workbook, for error messages.
        worksheets: The result of `load_worksheets`.

    Returns:
        The result of `parse_review`.

    Raises:
        InputError: No sheet is a review table, or a row cannot be interpreted.
    """
    tables = []
    top_rows: list[list[str]] = []
    for sheet_name, worksheet in worksheets.items():
        if worksheet is None or worksheet.cells.is_empty():
            continue
        rows = worksheet.cells.head(MAX_TITLE_LINES + 1).drop(LINE_COLUMN).fill_null("").rows()
        top_rows += map(list, rows)
        header_index = next((index for index, row in enumerate(rows) if _is_review_header(row)), None)
        if header_index is not None:
            tables.append(
                _convert_worksheet(f"{path} [{sheet_name}]", worksheet, rows[header_index], header_index)
            )
    if not tables:
        closest_header = max(top_rows, key=lambda row: len(_match_columns(row)), default=[])
        raise _create_missing_columns_error(path, closest_header)
    return parse_review(pl.concat(tables, how="diagonal"))


def _convert_worksheet(
    name: str, worksheet: Worksheet, header: Sequence[str], header_index: int
) -> pl.DataFrame:
    cells = worksheet.cells
    for index, column in _match_columns(header).items():
        if column in NUMBER_COLUMNS:
            texts = cells[str(index)]
            cells = cells.with_columns(
                remove_decimal_points(texts).zip_with(worksheet.is_numeric[str(index)], texts)
            )
    cells = _select_columns(name, header, cells[header_index + 1 :])
    # A CSV file that was saved as a workbook keeps its escapes. `row_key` restores text that had none.
    return _add_locations(unescape_formulas(cells), f"{name}, row ")


def _match_columns(header: Sequence[str]) -> dict[int, str]:
    """Returns the review column at each index of a header that has one."""
    columns = (_COLUMNS_BY_NORMAL_NAME.get(normalize_column_name(name)) for name in header)
    return {index: column for index, column in enumerate(columns) if column}


def _is_review_header(header: Sequence[str]) -> bool:
    return set(_match_columns(header).values()).issuperset(_REQUIRED_COLUMNS)


def _select_columns(name: str, header: Sequence[str], cells: pl.DataFrame) -> pl.DataFrame:
    """Names the review columns of cells that are named by index, and drops the others."""
    indices: dict[str, str] = {}
    for index, column in _match_columns(header).items():
        if column in indices:
            raise InputError(f"{name}: has two columns named {column!r}. Rename or delete one.")
        indices[column] = str(index)
    return cells.select(LINE_COLUMN, **indices)


def _add_locations(cells: pl.DataFrame, prefix: str) -> pl.DataFrame:
    location = pl.lit(prefix) + pl.col(LINE_COLUMN).cast(pl.String)
    return cells.with_columns(location.alias(LOCATION_COLUMN)).drop(LINE_COLUMN)


def _create_missing_columns_error(path: str, header: Sequence[str]) -> InputError:
    present_columns = _match_columns(header).values()
    missing_columns = [column for column in _REQUIRED_COLUMNS if column not in present_columns]
    if missing_columns == ["accept"]:
        return InputError(f"{path}: has no `accept` column. Add one, with yes in each row to apply.")
    return InputError(
        f"{path}: is not a review table from `hetmatch plan` or a workbook from `hetmatch audit`. "
        f"It has no visible table with the columns {', '.join(_REQUIRED_COLUMNS)}."
    )
