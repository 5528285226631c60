"""Detects the money columns of AdWords API reports that hold micros, although their names do not say so."""

import re
from dataclasses import replace

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.platforms.column_mapping import normalize_header_name
from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import ADWORDS_API_COLUMNS, PATTERNS, find_spelling

_MONEY_FIELDS = ("cost", "bid")
# The billable unit of most currencies.
_MICROS_PER_CENT = 10_000
# Smaller round amounts are also plausible in the units of currencies such as VND and IDR.
_MIN_UNAMBIGUOUS_MICROS = 100_000


def resolve_money_units(sheet: Sheet) -> Sheet:
    """Reassigns the cost and bid columns of an AdWords API report to `cost_micros` and `bid_micros`.

    The API and its BigQuery transfer write micros. Scripts and connectors write currency units under the
    same column names, so the values decide. A column that `--columns` maps is not examined.

    Args:
        sheet: The text cells and their layout.

    Returns:
        The sheet, with another layout if a column holds micros.

    Raises:
        InputError: A column's amounts are plausible both in micros and in currency units.
    """
    if not _is_adwords_api_report(sheet):
        return sheet
    column_indices = dict(sheet.layout.column_indices)
    for field in _MONEY_FIELDS:
        micros_field = f"{field}_micros"
        is_explicit = field in sheet.layout.mapped_fields or micros_field in column_indices
        if field in column_indices and not is_explicit and _has_micros(sheet, field):
            column_indices[micros_field] = column_indices.pop(field)
    return replace(sheet, layout=replace(sheet.layout, column_indices=column_indices))


def _is_adwords_api_report(sheet: Sheet) -> bool:
    if any(re.search(PATTERNS["adwords_api_title"], title_line) for title_line in sheet.title_lines):
        return True
    keys = [normalize_header_name(name) for name in sheet.header]
    return any(find_spelling(ADWORDS_API_COLUMNS, key) is not None for key in keys)


def _has_micros(sheet: Sheet, field: str) -> bool:
    """Tests whether the amounts of `field` are multiples of a cent in micros."""
    index = sheet.layout.column_indices[field]
    amounts = sheet.cells.rows[str(index)].str.strip_chars().cast(pl.Float64, strict=False)
    amounts = amounts.filter(amounts > 0)
    if (amounts % 1 != 0).any() or (amounts >= _MICROS_PER_CENT).sum() * 2 <= len(amounts):
        return False
    if (amounts % _MICROS_PER_CENT == 0).all() and (amounts >= _MIN_UNAMBIGUOUS_MICROS).any():
        return True
    column = sheet.header[index]
    raise InputError(
        f"{sheet.name}: is ambiguous, because {column!r} has integers such as {amounts[0]:.0f}, which may be "
        f"micros. If they are, pass --columns='report.{column}={field}_micros'. If they are currency units, "
        f"pass --columns='{column}={field}'."
    )
