"""Converts the text of a report's fields to typed and canonical values."""

import re

import polars as pl

from hetmatch_tf.core.tables import Table
from hetmatch_tf.logs.batch import LINE_COLUMN, Batch
from hetmatch_tf.logs.conversion import convert_rows, convert_to_text
from hetmatch_tf.logs.formats import ValueFormats
from hetmatch_tf.platforms import periods
from hetmatch_tf.platforms.currencies import build_currency
from hetmatch_tf.platforms.markup import strip_markup
from hetmatch_tf.platforms.row_selection import EMPTY_CELL_MARKERS
from hetmatch_tf.platforms.sheets import Sheet
from hetmatch_tf.platforms.vocabulary import FIELD_KINDS, PATTERNS, RANGE_MULTIPLIERS
from hetmatch_tf.platforms.words import WORD_COLUMNS, translate_words
from hetmatch_tf.text.normalization import map_distinct_values

_WORD_KIND = "word"
_ID_FIELDS = ("campaign_id", "ad_group_id", "keyword_id", "portfolio_id", "record_id", "parent_id")
# A data frame library writes the ids of a column with empty cells as floats.
_FLOAT_ID = r"^(\d+)\.0$"
_BID_FIELDS = ("bid", "default_bid")
# The click-through rate is only evidence of the decimal mark, and `build_currency` reads the currency.
_UNCONVERTED_FIELDS = ("rate", "currency", "day_range")
_FIELDS_WITH_MICROS = ("cost", "bid", "default_bid")
_MICRO_DIGITS = 6
# As in "auto: 0.50" and "0.50 (enhanced)". A bid that is words alone is empty.
_BID_ANNOTATION = r"^\s*\p{L}[\p{L} ]*[:：]\s*|\s*[(（]\D*[)）]\s*$|^\D*$"
# The window in a column name such as "7 Day Total Sales" or "purchases14d".
_ATTRIBUTION_DAYS = re.compile(r"(?<!\d)\d\d?(?!\d)")
_SEARCH_RANGE = re.compile(
    r"\d[\w\s.,]*[-–—~～〜]\s*(?P<digits>\d+(?:[\s.,]\d{3})*)\s*(?P<suffix>[^\W\d]*)\.?"
)
_MAX_RANGE_LENGTH = 40
_ATTRIBUTED_FIELDS = ("conversions", "sales")

# The types of the columns that `convert_fields` returns, whether or not the report has them.
_SCHEMA = pl.Schema(
    Table("report", {name: kind for name, kind in FIELD_KINDS.items() if kind != _WORD_KIND}, []).dtypes
    | dict.fromkeys(WORD_COLUMNS, pl.String)
)


def strip_annotations(raw_rows: pl.DataFrame) -> pl.DataFrame:
    """Removes what platforms write around ids, dates and numbers.

    Args:
        raw_rows: A report's fields as text.

    Returns:
        The same rows. A `day_range` is split into `day` and `last_day`, and a bid that is annotated as
        automatic sets `has_automated_bid`.
    """
    columns = [_strip_column(column) for column in raw_rows]
    if "bid" in raw_rows:
        is_automated = raw_rows["bid"].str.strip_chars().str.contains(PATTERNS["automated_bid"])
        columns.append(is_automated.alias("has_automated_bid"))
    rows = pl.DataFrame(columns)
    if "day_range" in rows and "day" not in rows:
        # A range without a recognizable date stays as it is, so that its row is damaged.
        rows = rows.with_columns(
            day=map_distinct_values(rows["day_range"], lambda text: (periods.find_dates(text) or [text])[0]),
            last_day=map_distinct_values(
                rows["day_range"], lambda text: (periods.find_dates(text) or [text])[-1]
            ),
        )
    return rows


def convert_fields(sheet: Sheet, raw_batch: Batch, formats: ValueFormats) -> Batch:
    """Converts a report's data rows.

    Args:
        sheet: The sheet that they come from.
        raw_batch: The result of `strip_annotations`, and the rows that are already known to be damaged.
        formats: How the sheet writes numbers and dates.

    Returns:
        The valid rows with `LINE_COLUMN`, every field, and the result of `translate_words`. A field that
        the report lacks is null.
    """
    raw_rows = raw_batch.rows
    kinds = {
        field: kind
        for field, kind in FIELD_KINDS.items()
        if field in raw_rows and kind != _WORD_KIND and field not in _UNCONVERTED_FIELDS
    }
    batch = convert_rows(sheet.name, raw_batch, Table("report", kinds, required=[]), formats)
    if batch.rows.height < raw_rows.height:
        raw_rows = raw_rows.filter(~pl.col(LINE_COLUMN).is_in(batch.damaged["line"].implode()))

    texts = [_clean_text(batch.rows[field]) for field, kind in kinds.items() if kind == "text"]
    rows = batch.rows.with_columns(*texts, *translate_words(raw_rows), raw_rows[LINE_COLUMN])
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in _SCHEMA.items() if name not in rows
    )
    return Batch(rows.with_columns(**_build_derived_fields(sheet, raw_rows)), batch.damaged)


def convert_micros(column: str) -> pl.Expr:
    """Converts millionths of a currency unit to units.

    Args:
        column: The name of a numeric column.

    Returns:
        The amounts. They are rounded, because Polars multiplies by an inexact reciprocal.
    """
    return (pl.col(column) / 10**_MICRO_DIGITS).round(_MICRO_DIGITS)


def _strip_column(column: pl.Series) -> pl.Series:
    """Removes the annotations of the field that `column` is named after."""
    if column.name in _ID_FIELDS and column.str.contains(r"\D").any():
        # A spreadsheet saves a long id as 1.2E+15, which no longer identifies anything.
        is_rounded = column.str.contains(r"\d[eE]\+\d")
        return column.str.strip_chars("[]=\"' ").str.replace(_FLOAT_ID, "$1").set(is_rounded, None)
    if column.name == "account" and column.str.ends_with(".0").any():
        return column.str.replace(_FLOAT_ID, "$1")
    if column.name in ("day", "last_day") and column.str.contains(r"[^\d/.: -]").any():
        # An hourly Microsoft report writes 2026-03-02|7.
        return map_distinct_values(column, lambda text: periods.translate_months(text.partition("|")[0]))
    if column.name in _BID_FIELDS:
        return column.str.replace_all(_BID_ANNOTATION, "")
    if column.name == "searches":
        return map_distinct_values(column, _convert_search_range)
    if column.name == "rate":
        return column.str.strip_chars("% \u00a0\u202f")
    return column


def _convert_search_range(text: str) -> str | None:
    """Converts a range such as "1K – 10K" to half its upper bound, as Keyword Planner's download does."""
    match = _SEARCH_RANGE.fullmatch(text.strip()) if len(text) <= _MAX_RANGE_LENGTH else None
    if match is None:
        return text
    multiplier = RANGE_MULTIPLIERS.get(match["suffix"].lower()) if match["suffix"] else 1
    upper_bound = int(re.sub(r"\D", "", match["digits"]))
    return None if multiplier is None else str(upper_bound * multiplier // 2)


def _clean_text(texts: pl.Series) -> pl.Series:
    """Removes markup and the placeholders for an empty cell, and composes accents."""
    texts = _compose_accents(texts)
    if texts.name in ("title", "description"):
        texts = strip_markup(texts)
    is_empty = texts.is_in(EMPTY_CELL_MARKERS)
    if texts.name == "portfolio":
        is_empty |= texts.str.contains(PATTERNS["no_portfolio"])
    return texts.set(is_empty, None) if is_empty.any() else texts


def _compose_accents(texts: pl.Series) -> pl.Series:
    """Converts to NFC, so that a name that was edited on macOS still identifies the same campaign."""
    is_ascii = texts.str.len_bytes().sum() == texts.str.len_chars().sum()
    return texts if is_ascii else texts.str.normalize("NFC")


def _build_derived_fields(sheet: Sheet, raw_rows: pl.DataFrame) -> dict[str, pl.Expr]:
    fields = {"currency": build_currency(sheet, raw_rows)}
    if "query" in raw_rows:
        fields["query_text"] = pl.lit(_compose_accents(convert_to_text(raw_rows["query"])))
    if "has_automated_bid" in raw_rows:
        is_automated = pl.lit(raw_rows["has_automated_bid"])
        fields["bid_strategy"] = pl.when(is_automated).then(pl.lit("automated")).otherwise("bid_strategy")
    for field in _FIELDS_WITH_MICROS:
        if f"{field}_micros" in raw_rows:
            amount = convert_micros(f"{field}_micros")
            # The API gives 0 for a bid that is not set.
            fields[field] = pl.coalesce(field, amount.replace(0, None) if field in _BID_FIELDS else amount)

    indices = sheet.layout.column_indices
    column_names = " ".join(sheet.header[indices[field]] for field in _ATTRIBUTED_FIELDS if field in indices)
    if "attribution_days" not in raw_rows and (match := _ATTRIBUTION_DAYS.search(column_names)):
        fields["attribution_days"] = pl.lit(float(match[0]))
    return fields
