"""Resolves the rows that `ads`, `items` or `keywords` has for one id: the latest row counts.

Rows are ordered by `time`, with undated rows first, and then by their order in the table.
"""

from collections.abc import Collection

import polars as pl

_TIME_COLUMN = "time"
# `#has_COLUMN` is true in the rows whose file has COLUMN, and null in the others.
_PRESENCE_PREFIX = "#has_"
_ROW_INDEX_COLUMN = "#row_index"


def mark_file_columns(rows: pl.DataFrame, file_columns: Collection[str]) -> pl.DataFrame:
    """Records which columns a file has, so that an empty value differs from an absent column.

    Args:
        rows: Rows of one file, from `read_split`.
        file_columns: The table's columns that the file has.

    Returns:
        The rows with a marker column for each of `file_columns` except `time`. Concatenate such tables
        diagonally, in the order of their splits.
    """
    marked_columns = sorted(set(file_columns) - {_TIME_COLUMN})
    return rows.with_columns(pl.lit(True).alias(_PRESENCE_PREFIX + column) for column in marked_columns)


def drop_superseded_rows(rows: pl.DataFrame, id_column: str) -> pl.DataFrame:
    """Removes the rows that cannot affect `select_latest_rows`, even after more rows are appended.

    Args:
        rows: Concatenated results of `mark_file_columns`.
        id_column: The column that identifies an ad, an item or a keyword.

    Returns:
        The latest row for each id and each set of file columns.
    """
    key_columns = [id_column, *_list_presence_columns(rows)]
    return _sort_by_time(rows).unique(key_columns, keep="last", maintain_order=True)


def select_latest_rows(rows: pl.DataFrame, id_column: str) -> pl.DataFrame:
    """Reduces the rows of each id to one.

    The latest row counts whole, with its empty values. A column that its file lacks comes from the latest
    row whose file has it.

    Args:
        rows: Concatenated results of `mark_file_columns`.
        id_column: The column that identifies an ad, an item or a keyword.

    Returns:
        One row for each id, in ascending order, with `id_column` and the columns that any file has, except
        `time`.
    """
    rows = _sort_by_time(rows).with_row_index(_ROW_INDEX_COLUMN)
    columns = [column.removeprefix(_PRESENCE_PREFIX) for column in _list_presence_columns(rows)]
    value_columns = sorted(set(columns) - {id_column})
    latest_indices = rows.group_by(id_column).agg(
        pl.when(pl.col(_PRESENCE_PREFIX + column)).then(_ROW_INDEX_COLUMN).max().alias(column)
        for column in value_columns
    )
    latest_indices = latest_indices.sort(id_column)
    return latest_indices.with_columns(
        rows[column].gather(latest_indices[column]) for column in value_columns
    )


def _list_presence_columns(rows: pl.DataFrame) -> list[str]:
    return [column for column in rows.columns if column.startswith(_PRESENCE_PREFIX)]


def _sort_by_time(rows: pl.DataFrame) -> pl.DataFrame:
    if _TIME_COLUMN not in rows.columns:
        return rows
    return rows.sort(_TIME_COLUMN, maintain_order=True)
