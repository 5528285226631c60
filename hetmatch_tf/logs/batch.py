"""The result of reading part of a file: its valid rows and its damaged rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

# The column of raw rows that holds the 1-based line number. In Parquet it holds the 1-based row number.
LINE_COLUMN = "#line"
DAMAGED_SCHEMA = pl.Schema({"file": pl.String, "line": pl.Int64, "reason": pl.String, "text": pl.String})
_MAX_EXCERPT_LENGTH = 500
_NO_DAMAGED_ROWS = DAMAGED_SCHEMA.to_frame()


@dataclass(frozen=True)
class Batch:
    """Rows that were read, and rows that could not be read.

    Attributes:
        rows: The valid rows. From `read_split` they have every column of the table, typed. From
            `FilePart.read_rows` they are raw, and have `LINE_COLUMN`.
        damaged: One row for each damaged row, with the columns `file`, `line`, `reason` and `text`.
        outside_window_count: The number of valid rows that `--since` or `--until` excluded.
        total_row_count: The number of total rows, which are neither valid nor damaged.
    """

    rows: pl.DataFrame
    damaged: pl.DataFrame
    outside_window_count: int = 0
    total_row_count: int = 0

    @property
    def valid_row_count(self) -> int:
        """The number of valid rows, in the date window or not: a window must not raise the damaged share."""
        return self.rows.height + self.outside_window_count


def build_damaged_rows(path: str, rows: pl.DataFrame, reason: pl.Expr, text: pl.Expr) -> pl.DataFrame:
    """Records raw rows as damaged.

    Args:
        path: The file that the rows come from.
        rows: The rows, with `LINE_COLUMN`.
        reason: An expression over `rows` that says why each row is damaged.
        text: An expression over `rows` that shows each row's content. Long text is truncated.

    Returns:
        A table with `DAMAGED_SCHEMA`.
    """
    damaged = rows.with_columns(
        file=pl.lit(path),
        line=LINE_COLUMN,
        reason=reason,
        text=text.str.head(_MAX_EXCERPT_LENGTH),
    )
    return damaged.select(DAMAGED_SCHEMA.names()).cast(DAMAGED_SCHEMA)


def list_damaged_rows(path: str, invalid_lines: Sequence[tuple[int, str, str]]) -> pl.DataFrame:
    """Records lines of text as damaged.

    Args:
        path: The file that the lines come from.
        invalid_lines: The line number, the reason and the text of each line. Long text is truncated.

    Returns:
        A table with `DAMAGED_SCHEMA`.
    """
    if not invalid_lines:
        return _NO_DAMAGED_ROWS.clone()
    records = [(path, number, reason, text[:_MAX_EXCERPT_LENGTH]) for number, reason, text in invalid_lines]
    return pl.DataFrame(records, DAMAGED_SCHEMA, orient="row")
