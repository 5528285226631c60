"""The result of `check_logs`."""

import enum
from dataclasses import dataclass
from datetime import datetime

import polars as pl

# For each key column, the table that lists its values.
TABLE_BY_KEY_COLUMN = {"ad_id": "ads", "item_id": "items", "keyword": "keywords"}


class ProblemCode(enum.StrEnum):
    """A kind of problem that does not stop a run.

    Attributes:
        DUPLICATE_IDS: In the table `source`, `count` rows repeat the value of `column` of an earlier row
            that has the same split and the same time.
        UNKNOWN_IDS: In the table `source`, `count` distinct values of `column` are not in `ads` or `items`.
            `values` has one example. The rows are kept.
        DAMAGED_ROWS: `count` rows are skipped. `CheckResult.damaged` lists the first 100,000.
        GUESSED_ENCODING: The file `source` was assumed to use the code page in `values`.
        IGNORED_NAMES: The directory entries in `values` are not named after a table, and were not read.
        DUPLICATE_FILE: The file `source` is not read, because it has the same rows as the file in `values`.
        IDENTICAL_PARTITIONS: The file `source` has the same undated rows as the file in `values`, which is in
            another date partition. Both are read.
        EMPTY_ENTRY: `source` is a directory without files, or an empty file of a distributed job.
        INVALID_PARTITION_DATE: The rows of the file `source` have no time, because the date in its
            directory's name is invalid or ambiguous.
        UNRELATED_COLUMN: In the table `source`, `column` is ignored, because it holds other data.
        UNREAD_COLUMNS: Files of the table `source` have the columns in `values`, which are not read.
        TOTAL_MISMATCH: In the file `source`, the total row differs from the sum of `column`. `values` has the
            total and the sum.
        SKIPPED_TITLE_LINES: In the file `source`, `count` lines above the header were skipped as titles,
            although they have as many fields as a row. `values` has the first.
    """

    DUPLICATE_IDS = enum.auto()
    UNKNOWN_IDS = enum.auto()
    DAMAGED_ROWS = enum.auto()
    GUESSED_ENCODING = enum.auto()
    IGNORED_NAMES = enum.auto()
    DUPLICATE_FILE = enum.auto()
    IDENTICAL_PARTITIONS = enum.auto()
    EMPTY_ENTRY = enum.auto()
    INVALID_PARTITION_DATE = enum.auto()
    UNRELATED_COLUMN = enum.auto()
    UNREAD_COLUMNS = enum.auto()
    TOTAL_MISMATCH = enum.auto()
    SKIPPED_TITLE_LINES = enum.auto()


@dataclass(frozen=True)
class Problem:
    """One problem. `ProblemCode` says which attributes each code sets.

    Attributes:
        code: The kind of problem.
        source: The table or the file that has the problem.
        column: The column that has the problem.
        count: The number of affected rows or ids.
        values: The affected values, or examples of them.
    """

    code: ProblemCode
    source: str = ""
    column: str = ""
    count: int = 0
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableSummary:
    """Statistics of one table's valid rows within the date window.

    Attributes:
        row_count: The number of rows.
        file_count: The number of files that were read.
        click_count: The sum of the `count` column, or 0 if the table has none.
        distinct_counts: The number of distinct values of each key column that has any.
        time_range: The earliest and the latest `time` in UTC, or None if no row has one.
        absent_columns: The table's columns that no file has, in schema order, without `import_columns`.
        empty_columns: The columns that a file has and that are always null, sorted.
    """

    row_count: int
    file_count: int
    click_count: float
    distinct_counts: dict[str, int]
    time_range: tuple[datetime, datetime] | None
    absent_columns: list[str]
    empty_columns: list[str]


@dataclass(frozen=True)
class CheckResult:
    """What a run would find in a logs directory.

    Attributes:
        path: The absolute path or the URL of the directory.
        tables: The summary of each table that is present.
        problems: The problems, none of which stops a run.
        damaged: The damaged rows, with the columns `file`, `line`, `reason` and `text`.
    """

    path: str
    tables: dict[str, TableSummary]
    problems: list[Problem]
    damaged: pl.DataFrame
