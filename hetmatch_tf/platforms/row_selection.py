"""Separates a sheet's data rows from its blank rows, totals, repeated headers and footers."""

import re
from dataclasses import dataclass

import polars as pl

from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.conversion import convert_to_text
from hetmatch_tf.platforms.layout import Layout
from hetmatch_tf.platforms.result import SkipReason
from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import FALLBACK_FIELDS, PATTERNS, ReportKind

EMPTY_CELL_MARKERS = ["-", "--", "–", "—"]
# The fields that a report lists. The first that it has applies, together with the fields in the same tuple.
_TERM_FIELDS = [
    ("query",),
    ("negative", "keyword"),
    ("item_id",),
    ("shared_list",),
    ("advertised_product",),
    ("portfolio",),
    ("entity",),
]
# A data row has a value in several of these fields, even if one of its values starts with "Total".
_DIMENSION_FIELDS = (
    *("query", "keyword", "negative", "campaign", "ad_group", "advertised_product"),
    *("row_match_type", "match_type", "entity"),
)


@dataclass(frozen=True)
class SelectedRows:
    """The rows of a sheet as text, with `LINE_COLUMN` and a column for each field of its layout.

    Attributes:
        data: The rows that describe a term or another record.
        other: The remaining rows. They also have `reason`, a `SkipReason`, and `label`, that of a total row.
    """

    data: pl.DataFrame
    other: pl.DataFrame


def select_rows(sheet: Sheet) -> SelectedRows:
    """Names a sheet's columns by field, and finds the rows that hold no data.

    Args:
        sheet: The text cells and their layout.

    Returns:
        Every row of `sheet.cells.rows`, in one of two tables.
    """
    cells = sheet.cells.rows
    rows = cells.select(LINE_COLUMN, **_build_fields(sheet))
    term_fields = next(filter(None, ([name for name in names if name in rows] for names in _TERM_FIELDS)))

    # Only a row without an ordinary term can be one of the others, so most rows are tested in one column.
    terms = rows.select(_select_first_value(term_fields)).to_series()
    indices = terms.str.contains(_build_unusual_term_pattern(sheet, term_fields)).fill_null(True).arg_true()
    if indices.is_empty():
        return SelectedRows(rows, rows.clear().with_columns(reason=pl.lit(""), label=pl.lit("")))

    classes = _classify_rows(sheet, cells.drop(LINE_COLUMN)[indices], term_fields)
    is_other = classes["reason"].is_not_null()
    other = rows[indices].hstack(classes).filter(is_other)
    is_data = pl.repeat(True, rows.height, eager=True).scatter(indices.filter(is_other), False)
    return SelectedRows(rows.filter(is_data), other)


def has_record_rows(layout: Layout) -> bool:
    """Tests whether a report's rows without a keyword may be campaigns, ad groups, ads or list links.

    Args:
        layout: The report's layout.

    Returns:
        True for a bulk download, an Editor export, and a keyword report with shared lists.
    """
    fields = layout.column_indices.keys()
    if layout.kind == ReportKind.BULK_DOWNLOAD:
        return True
    return (
        bool(fields & {"keyword", "negative"})
        and "query" not in fields
        and (bool(fields & {"criterion_type", "shared_list"}))
    )


def _build_fields(sheet: Sheet) -> dict[str, pl.Expr]:
    indices = sheet.layout.column_indices
    fallbacks = {fallback for names in FALLBACK_FIELDS.values() for fallback in names}
    fields = {}
    for field in indices:
        if field not in fallbacks:
            names = [name for name in (field, *FALLBACK_FIELDS.get(field, ())) if name in indices]
            fields[field] = _select_first_value(list(dict.fromkeys(str(indices[name]) for name in names)))
    # In a weekly or monthly report, the date is only the first day of the row's period.
    if any(re.search(PATTERNS["not_daily"], title_line) for title_line in sheet.title_lines):
        fields.pop("day", None)
    return fields


def _select_first_value(columns: list[str]) -> pl.Expr:
    """Returns the first cell that is not empty, or else the last cell."""
    values = [
        pl.when(~pl.col(column).str.strip_chars().is_in(["", *EMPTY_CELL_MARKERS])).then(column)
        for column in columns[:-1]
    ]
    return pl.coalesce(*values, columns[-1])


def _get_placeholder_pattern(term_fields: list[str]) -> str:
    return PATTERNS["no_query" if "query" in term_fields else "no_keyword"]


def _build_unusual_term_pattern(sheet: Sheet, term_fields: list[str]) -> str:
    """Matches at least the terms that are empty, untrimmed, a placeholder, a label or a column name."""
    names = [sheet.header[sheet.layout.column_indices[field]].strip() for field in term_fields]
    literals = "|".join(map(pl.escape_regex, [*EMPTY_CELL_MARKERS, *names]))
    patterns = [PATTERNS["total"], PATTERNS["footer"], _get_placeholder_pattern(term_fields)]
    # With one anchor before all alternatives, the search stops at the first character of most terms.
    return rf"^(?:\s|(?:{literals})?\s*$|{'|'.join(patterns)})"


def _classify_rows(sheet: Sheet, cells: pl.DataFrame, term_fields: list[str]) -> pl.DataFrame:
    """Returns `reason` and `label` for some rows of cells. Both are null for a data row."""
    cells = pl.DataFrame([convert_to_text(column) for column in cells])
    cells = cells.select(pl.all().replace(EMPTY_CELL_MARKERS, None))
    fields = _build_fields(sheet)
    first_cell = pl.coalesce(pl.all())
    is_header = pl.all_horizontal(
        pl.col(str(index)) == sheet.header[index].strip()
        for index in set(sheet.layout.column_indices.values())
    )
    label = _build_total_label(fields)
    term = pl.coalesce(fields[field] for field in term_fields)
    is_placeholder = term.str.contains(_get_placeholder_pattern(term_fields))
    lacks_term = is_placeholder.fill_null(not has_record_rows(sheet.layout))
    reason = (
        pl.when(first_cell.is_null())
        .then(pl.lit(SkipReason.BLANK.value))
        .when(first_cell.str.contains(PATTERNS["footer"]))
        .then(pl.lit(SkipReason.OTHER_RECORD.value))
        .when(is_header)
        .then(pl.lit(SkipReason.REPEATED_HEADER.value))
        .when(label.is_not_null())
        .then(pl.lit(SkipReason.TOTAL.value))
        .when(lacks_term)
        .then(pl.lit(SkipReason.NO_TERM.value))
    )
    return cells.with_columns(reason=reason, label=label).select("reason", "label")


def _build_total_label(fields: dict[str, pl.Expr]) -> pl.Expr:
    """Returns the label of a total row, which may be in any cell. It is null for a data row."""
    label = pl.coalesce(pl.when(pl.all().str.contains(PATTERNS["total"])).then(pl.all()))
    has_other_value = [
        fields[field].is_not_null() & (fields[field] != label)
        for field in _DIMENSION_FIELDS
        if field in fields
    ]
    is_data_row = pl.any_horizontal(has_other_value) if has_other_value else pl.lit(True)
    return pl.when(~is_data_row).then(label)
