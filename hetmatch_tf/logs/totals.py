"""Separates the total rows of a delimited logs file from its data, and compares them with the data's sums."""

import math
from collections import Counter
from collections.abc import Iterable

import polars as pl

from hetmatch_tf.core.tables import NUMBER_KINDS, Table
from hetmatch_tf.logs.batch import DAMAGED_SCHEMA, Batch
from hetmatch_tf.logs.check_result import Problem, ProblemCode
from hetmatch_tf.logs.conversion import SUMMED_COLUMNS, convert_rows
from hetmatch_tf.logs.formats import ValueFormats

_TOTAL_LABEL = (
    r"(?i:(?:grand |overall |sub-?)?totals?(?: g[eé]n[eé]ral| geral)?|sum|summe|gesamt(?:summe|ergebnis)?"
    r"|totale|totaal|итого|合计|总计|合計|総計)(?:\s*[:：].*|\s+[-–—(].*)?"
)
_EMPTY_VALUE = r"[-–—\s]*"
# A total is computed from unrounded amounts, each of which may differ by half a cent from the written one.
_ROUNDING_ERROR_PER_AMOUNT = 0.005


def get_total_pattern(table: Table) -> str:
    """Says how a table's total rows are labeled.

    Args:
        table: The table's definition.

    Returns:
        A regular expression for a whole field. It is empty if "total" alone is a valid row: a keyword.
    """
    return "" if table.required == ["keyword"] else f"^{_TOTAL_LABEL}$"


def split_total_rows(
    raw_rows: pl.DataFrame, table: Table, allow_unlabeled: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Finds the rows that have a total's label, and no other value outside the number columns.

    Args:
        raw_rows: Unconverted rows of a delimited file.
        table: The table's definition.
        allow_unlabeled: Whether the first and the last row need no label. It may be in an unread column.

    Returns:
        The data rows and the total rows.
    """
    no_totals = raw_rows, raw_rows.clear()
    if not get_total_pattern(table):
        return no_totals
    label_or_empty = rf"^\s*(?:{_TOTAL_LABEL}|{_EMPTY_VALUE})\s*$"
    keys = raw_rows[table.required[0]]
    if not keys.has_nulls() and not keys.str.contains(label_or_empty).any():
        return no_totals

    texts = pl.col(name for name in raw_rows.columns if table.columns.get(name) not in (None, *NUMBER_KINDS))
    has_label = pl.any_horizontal(texts.str.contains(rf"^\s*{_TOTAL_LABEL}\s*$").fill_null(False))
    if allow_unlabeled:
        has_label |= pl.int_range(pl.len()).is_in([0, raw_rows.height - 1])
    is_total = has_label & pl.all_horizontal(texts.str.contains(label_or_empty).fill_null(True))
    mask = raw_rows.select(is_total).to_series()
    return raw_rows.filter(~mask), raw_rows.filter(mask)


def compare_totals(
    path: str, raw_parts: Iterable[pl.DataFrame], table: Table, formats: ValueFormats
) -> list[Problem]:
    """Compares the sums of a delimited file with its total rows.

    Args:
        path: The file.
        raw_parts: The unconverted rows of each of its parts.
        table: The table's definition.
        formats: How the file writes numbers.

    Returns:
        A `TOTAL_MISMATCH` problem for each column whose sum equals neither a total nor the sum of the totals.
    """
    sums: dict[str, float] = {}
    value_counts: Counter[str] = Counter()
    totals: dict[str, list[float]] = {}
    for raw_rows in raw_parts:
        data_rows, total_rows = split_total_rows(raw_rows, table, allow_unlabeled=True)
        for column in SUMMED_COLUMNS:
            if column in raw_rows.columns:
                numbers = _convert_numbers(path, data_rows, column, formats)
                sums[column] = sums.get(column, 0) + float(numbers.sum())
                value_counts[column] += len(numbers)
                totals.setdefault(column, []).extend(_convert_numbers(path, total_rows, column, formats))

    problems = []
    for column, stated_totals in totals.items():
        rounded_count = 1 if table.columns[column] == "tally" else value_counts[column] + 1
        tolerance = _ROUNDING_ERROR_PER_AMOUNT * rounded_count
        candidates = [*stated_totals, sum(stated_totals)]
        if stated_totals and not any(
            math.isclose(sums[column], total, abs_tol=tolerance) for total in candidates
        ):
            values = (f"{max(stated_totals):,.12g}", f"{sums[column]:,.12g}")
            problems.append(Problem(ProblemCode.TOTAL_MISMATCH, path, column, values=values))
    return problems


def _convert_numbers(path: str, raw_rows: pl.DataFrame, column: str, formats: ValueFormats) -> pl.Series:
    """Returns the valid numbers of one column."""
    table = Table("totals", {column: "amount"}, required=[])
    return (
        convert_rows(path, Batch(raw_rows, DAMAGED_SCHEMA.to_frame()), table, formats)
        .rows[column]
        .drop_nulls()
    )
