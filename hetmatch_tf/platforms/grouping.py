"""Groups report rows by a 64-bit hash of their keys, which is much faster than by many string columns."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

_KEY = "#key"
_FIRST_ROW = "#first_row"


def list_non_empty_columns(rows: pl.DataFrame, columns: Iterable[str]) -> list[str]:
    """Finds the columns that have values.

    Args:
        rows: Any table.
        columns: Column names, which `rows` need not have.

    Returns:
        Those of `columns` that have a non-null value, in the same order.
    """
    null_counts = rows.null_count().row(0, named=True)
    return [column for column in columns if null_counts.get(column, rows.height) < rows.height]


def hash_rows(rows: pl.DataFrame, keys: Iterable[str]) -> pl.Series:
    """Hashes the key of each row.

    Args:
        rows: Any table.
        keys: The key columns. Those without values are ignored, so hashes of two tables are not comparable.

    Returns:
        One UInt64 value for each row.
    """
    columns = list_non_empty_columns(rows, keys)
    hashes = rows.select(columns).hash_rows() if columns else pl.zeros(rows.height, pl.UInt64, eager=True)
    return hashes.alias(_KEY)


def deduplicate_rows(rows: pl.DataFrame, keys: Sequence[str]) -> tuple[pl.DataFrame, pl.Series]:
    """Reduces rows to their distinct keys.

    Args:
        rows: A table with `keys`, `start` and `end`.
        keys: The key columns.

    Returns:
        The distinct keys in order of first occurrence, each with its earliest `start` and latest `end`, and
        for each of `rows` its index in that table.
    """
    hashed_rows = rows.select("start", "end").with_columns(hash_rows(rows, keys))
    groups = (
        hashed_rows.with_row_index(_FIRST_ROW).group_by(_KEY).agg(pl.min(_FIRST_ROW, "start"), pl.max("end"))
    )
    groups = groups.sort(_FIRST_ROW)
    distinct_rows = rows.select(keys)[groups[_FIRST_ROW]].hstack(groups.select("start", "end"))
    group_indices = groups.select(_KEY).with_row_index()
    return distinct_rows, hashed_rows.select(_KEY).join(group_indices, _KEY, "left", maintain_order="left")[
        "index"
    ]


def mark_repeated_keys(rows: pl.DataFrame, keys: Sequence[str]) -> pl.Series:
    """Finds the rows that share their key. If few do, this is much faster than a group-by.

    Args:
        rows: Any table.
        keys: The key columns.

    Returns:
        One Boolean for each row.
    """
    hashes = hash_rows(rows, keys)
    sorted_hashes = np.sort(hashes.to_numpy())
    repeated_hashes = pl.Series(sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]])
    return hashes.is_in(repeated_hashes.implode())


def merge_rows(
    rows: pl.DataFrame, keys: Sequence[str], aggregations: Sequence[pl.Expr], order: Sequence[pl.Expr] = ()
) -> pl.DataFrame:
    """Reduces the rows of each key to one. Only the repeated keys are aggregated.

    Args:
        rows: Any table.
        keys: The key columns.
        aggregations: Each must keep its column's name, and must return the value of a single row unchanged.
        order: The sort keys for the rows that are aggregated.

    Returns:
        The columns of `rows`, in a reproducible order. Those without an aggregation come from the first row.
    """
    is_repeated = mark_repeated_keys(rows, keys)
    repeated_rows = rows.filter(is_repeated)
    if order:
        repeated_rows = repeated_rows.sort(order, maintain_order=True)
    groups = (
        repeated_rows.with_row_index(_FIRST_ROW).with_columns(hash_rows(repeated_rows, keys)).group_by(_KEY)
    )
    values = groups.agg(pl.min(_FIRST_ROW), *aggregations).sort(_FIRST_ROW)
    merged_rows = repeated_rows[values[_FIRST_ROW]].with_columns(values.drop(_KEY, _FIRST_ROW))
    return pl.concat([rows.filter(~is_repeated), merged_rows])


def select_only_value(column: str) -> pl.Expr:
    """Aggregates a column to its only non-null value.

    Args:
        column: The column's name.

    Returns:
        An aggregation that is null if there are several distinct values, or none.
    """
    return pl.when(pl.min(column) == pl.max(column)).then(pl.min(column))


def fill_from_group(rows: pl.DataFrame, column: str, keys: Sequence[str]) -> pl.DataFrame:
    """Fills nulls where the rows with equal keys have one distinct value.

    Args:
        rows: A table with `column` and `keys`.
        column: The column to fill.
        keys: The key columns. Rows in which the last one is null form no group.

    Returns:
        The same rows, with `column` filled.
    """
    if rows[column].null_count() in (0, rows.height):
        return rows
    only_value = pl.when(pl.col(keys[-1]).is_not_null()).then(select_only_value(column).over(keys))
    return rows.with_columns(pl.col(column).fill_null(only_value))
