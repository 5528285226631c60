"""Converts raw values to a table's types, and records the rows where that fails as damaged."""

from typing import NamedTuple

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.tables import CHOICES, NUMBER_KINDS, Table
from hetmatch_tf.logs.batch import LINE_COLUMN, Batch, build_damaged_rows
from hetmatch_tf.logs.formats import ValueFormats
from hetmatch_tf.logs.numbers import (
    find_ambiguous_numbers,
    find_spreadsheet_errors,
    parse_numbers,
    parse_plain_numbers,
)
from hetmatch_tf.logs.times import TIME_DTYPE, convert_numbers_to_times, find_placeholders, parse_times
from hetmatch_tf.text.normalization import (
    map_distinct_values,
    normalize_category,
    normalize_column_name,
    normalize_keywords,
)

# A missing value in these columns would count as 0 or 1 in a sum, so a spreadsheet error damages the row.
SUMMED_COLUMNS = (
    "count",
    "clicks",
    "impressions",
    "cost",
    "conversions",
    "sales",
    "advertised_sales",
    "other_sales",
)
# In any other column, #N/A is a missing value, for which a row's clicks are not skipped.
_CLICK_COUNT_COLUMNS = ("count", "clicks")
# Unlike `count`, which may be a weight, these columns have no fractions.
_INTEGER_COLUMNS = ("clicks", "impressions", "searches")
_MAX_LENGTH_BY_TEXT_KIND = {"id": 1_000, "keyword": 1_000, "category": 1_000, "text": 100_000}
_MAX_EXCERPT_VALUE_LENGTH = 200
# From this size, only the distinct values of a column, or only those that may change, are converted.
_MIN_ROWS_FOR_SUBSET = 10_000
_MIN_ROWS_FOR_THREADS = 100_000
_CARDINALITY_SAMPLE_SIZE = 5_000
_MAX_DISTINCT_FRACTION = 0.3
# Conversion leaves a value unchanged if it matches: ASCII words, which have no capitals in a keyword.
_ASCII_WORDS = r"^[!-~]+(?: [!-~]+)*$"
_UNCHANGED_PATTERNS = {"id": _ASCII_WORDS, "text": _ASCII_WORDS, "keyword": r"^[!-@\[-~]+(?: [!-@\[-~]+)*$"}
# These mean "no value" for numbers, times and choices. In a keyword or an id they are ordinary text.
_NULL_WORDS = ["-", "--", "–", "—", r"\N", "na", "n/a", "nan", "nat", "null", "none", "<na>"]
_NULL_MARKERS = [*_NULL_WORDS, *map(str.upper, _NULL_WORDS), *map(str.title, _NULL_WORDS), "NaN", "NaT"]
_AMBIGUOUS_TIME_DESCRIPTION = "is not a date or time, or is ambiguous (write it like 2026-01-31)"


class _ConvertedColumn(NamedTuple):
    raw: pl.Series
    typed: pl.Series
    invalid_masks: dict[str, pl.Series]  # The result of `_find_invalid_values`.


def convert_rows(
    path: str, raw_batch: Batch, table: Table, formats: ValueFormats, keep_line_column: bool = False
) -> Batch:
    """Converts raw rows to the types of a table.

    Args:
        path: The file that the rows come from.
        raw_batch: Raw rows with `LINE_COLUMN`, and the rows that are already known to be damaged.
        table: The table's definition. Columns that it does not define are dropped.
        formats: How the file writes numbers and dates.
        keep_line_column: Whether the converted rows end with `LINE_COLUMN`.

    Returns:
        A batch whose rows have all the table's columns in schema order. An absent column is null, or has
        the table's default. A row with an invalid value is moved to `damaged`, unless the value is in one of
        `table.import_columns`.

    Raises:
        InputError: A column's type cannot be converted to text.
    """
    names = [name for name in table.columns if name in raw_batch.rows.columns]

    def convert_named_column(name: str) -> _ConvertedColumn:
        return _convert_and_validate(path, raw_batch.rows[name], table.columns[name], formats)

    # Polars uses one core for an operation on one column.
    map_names = map_in_threads if raw_batch.rows.height >= _MIN_ROWS_FOR_THREADS else map
    raw_columns = {}
    typed_columns = {}
    masks_by_reason: dict[str, pl.Series] = {}
    for name, converted in zip(names, map_names(convert_named_column, names), strict=True):
        raw_columns[name], typed_columns[name], invalid_masks = converted
        if name not in table.import_columns:
            masks_by_reason |= {f"{name} {description}": mask for description, mask in invalid_masks.items()}
        if name in table.required:
            masks_by_reason[f"{name} is empty"] = typed_columns[name].is_null()

    rows = pl.DataFrame(
        [*(column.alias(name) for name, column in typed_columns.items()), raw_batch.rows[LINE_COLUMN]]
    )
    damaged = raw_batch.damaged
    reasons = _select_first_reasons(masks_by_reason)
    if reasons is not None:
        invalid_rows = pl.DataFrame(raw_columns).with_columns(raw_batch.rows[LINE_COLUMN], reason=reasons)
        invalid_rows = invalid_rows.drop_nulls("reason")
        excerpt = _build_excerpt(invalid_rows, list(raw_columns))
        newly_damaged = build_damaged_rows(path, invalid_rows, pl.col("reason"), excerpt)
        damaged = pl.concat([damaged, newly_damaged]).sort("line")
        rows = rows.filter(reasons.is_null())

    columns = []
    for name, dtype in table.dtypes.items():
        column = rows[name] if name in typed_columns else pl.Series(name, dtype=dtype).clear(rows.height)
        if name in table.defaults and column.has_nulls():
            column = column.fill_null(table.defaults[name])
        columns.append(column)
    return Batch(pl.DataFrame([*columns, rows[LINE_COLUMN]] if keep_line_column else columns), damaged)


def convert_to_text(values: pl.Series) -> pl.Series:
    """Converts a column of any type to trimmed strings.

    Args:
        values: The column. The float 7.0 becomes "7". A list or a struct becomes its items, separated by
            semicolons.

    Returns:
        A string series of the same length, null where the text is empty.
    """
    if values.dtype.is_float():
        integers = values.cast(pl.Int64, strict=False)
        fraction_texts = values.fill_nan(None).cast(pl.String)
        return integers.cast(pl.String).zip_with(integers == values, fraction_texts)
    if values.dtype.is_nested():
        values = pl.Series([_flatten_value(value) for value in values.to_list()], dtype=pl.String)
    trimmed = values.cast(pl.String).str.strip_chars()
    return trimmed.set(trimmed == "", None)


def _convert_and_validate(path: str, column: pl.Series, kind: str, formats: ValueFormats) -> _ConvertedColumn:
    if (typed := _convert_subset(path, column, kind, formats)) is not None:
        return _ConvertedColumn(column, typed, {})
    cleaned, typed = convert_column(path, column, kind, formats)
    return _ConvertedColumn(cleaned, typed, _find_invalid_values(cleaned, typed, kind))


def _convert_subset(path: str, column: pl.Series, kind: str, formats: ValueFormats) -> pl.Series | None:
    """The fast path for a large string column. Returns None if it does not apply, or a value is invalid."""
    if len(column) < _MIN_ROWS_FOR_SUBSET or column.dtype != pl.String or kind in NUMBER_KINDS:
        return None
    sample = column.gather_every(len(column) // _CARDINALITY_SAMPLE_SIZE)
    indices = None
    if sample.n_unique() <= _MAX_DISTINCT_FRACTION * len(sample):
        subset = column.unique().drop_nulls()
    elif kind in _UNCHANGED_PATTERNS:
        is_too_long = column.str.len_bytes() > _MAX_LENGTH_BY_TEXT_KIND[kind]
        indices = (is_too_long | ~column.str.contains(_UNCHANGED_PATTERNS[kind])).arg_true()
        subset = column.gather(indices)
    else:
        return None

    cleaned, typed = convert_column(path, subset, kind, formats)
    if any(mask.any() for mask in _find_invalid_values(cleaned, typed, kind).values()):
        return None
    if typed.equals(subset, check_dtypes=True):
        return column
    if indices is not None:
        return column.clone().scatter(indices, typed)
    return column.replace_strict(subset, typed, default=None, return_dtype=typed.dtype)


def convert_column(
    path: str, column: pl.Series, kind: str, formats: ValueFormats
) -> tuple[pl.Series, pl.Series]:
    """Converts one raw column.

    Args:
        path: The file, for error messages.
        column: Unconverted values.
        kind: A kind of `schemas/tables.toml`.
        formats: How the file writes numbers and dates.

    Returns:
        The cleaned values, null if missing, and the typed values, null if missing or invalid.

    Raises:
        InputError: The column's type cannot be converted to text.
    """
    if kind in NUMBER_KINDS and column.dtype == pl.String:
        numbers = parse_plain_numbers(column, formats.decimal_mark)
        if numbers.null_count() == column.null_count() and not _has_misread_thousands(column, numbers):
            return column, numbers
    try:
        cleaned = _clean_values(column, kind)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path}: {column.name} holds {column.dtype} values that are not text.") from None
    typed = _convert_values(cleaned, kind, formats)
    if kind == "time":
        is_placeholder = find_placeholders(cleaned, typed)
        return _set_null(cleaned, is_placeholder), _set_null(typed, is_placeholder)
    return cleaned, typed


def _flatten_value(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_flatten_value(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return "; ".join(filter(None, map(_flatten_value, value)))
    return "" if value is None else str(value)


def _clean_values(values: pl.Series, kind: str) -> pl.Series:
    """Replaces missing-value markers with null. Values become text unless their type fits `kind`."""
    if kind in NUMBER_KINDS and (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        return values.cast(pl.Float64).fill_nan(None)
    if kind == "time" and (values.dtype in (pl.Date, pl.Datetime) or values.dtype.is_integer()):
        return values
    if kind == "time" and values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None)
    if kind == "category":
        values = _join_category_levels(values)
    texts = convert_to_text(values)
    if kind in _MAX_LENGTH_BY_TEXT_KIND:
        return texts
    is_missing = texts.is_in(_NULL_MARKERS)
    if values.name not in _CLICK_COUNT_COLUMNS:
        is_missing |= texts.is_in(["#N/A", "#n/a"])
    if kind in NUMBER_KINDS and values.name not in SUMMED_COLUMNS:
        is_missing |= find_spreadsheet_errors(texts)
    return _set_null(texts, is_missing)


def _set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    return pl.select(pl.when(~mask).then(values).alias(values.name)).to_series() if mask.any() else values


def _join_category_levels(values: pl.Series) -> pl.Series:
    """Converts a list of levels, or a JSON array of them, to the form "A > B"."""
    if values.dtype == pl.List(pl.String):
        return values.list.join(" > ")
    if values.dtype == pl.String and values.str.starts_with('["').any():
        return values.str.replace_all(r'^\["|", ?"|"\]$', " > ")
    return values


def _convert_values(values: pl.Series, kind: str, formats: ValueFormats) -> pl.Series:
    """Converts cleaned values to the type of `kind`. An invalid value becomes null."""
    is_text = values.dtype == pl.String
    if kind in NUMBER_KINDS:
        if not is_text:
            return values
        numbers = parse_numbers(values, formats.decimal_mark)
        return parse_numbers(values, decimal_mark="") if _has_misread_thousands(values, numbers) else numbers
    if kind == "time":
        if is_text:
            return parse_times(values, formats.date_order)
        if values.dtype.is_numeric():
            return convert_numbers_to_times(values)
        return values.dt.epoch("us").cast(TIME_DTYPE)
    if kind in CHOICES:
        return _convert_choices(values, CHOICES[kind])
    if kind == "category":
        return map_distinct_values(values, normalize_category)
    if kind == "keyword":
        return normalize_keywords(values)
    return values


def _has_misread_thousands(texts: pl.Series, numbers: pl.Series) -> bool:
    """Tests whether the decimal mark of the file's other columns has made a fraction of 1,204 clicks."""
    if texts.name not in _INTEGER_COLUMNS:
        return False
    fraction_texts = texts.filter(numbers != numbers.floor())
    return not fraction_texts.is_empty() and len(find_ambiguous_numbers(fraction_texts)) == len(
        fraction_texts
    )


def _convert_choices(texts: pl.Series, aliases_by_choice: dict[str, list[str]]) -> pl.Series:
    choices_by_key = {
        normalize_column_name(spelling): choice
        for choice, aliases in aliases_by_choice.items()
        for spelling in [choice, *aliases]
    }
    return map_distinct_values(texts, lambda text: choices_by_key.get(normalize_column_name(text)))


def _find_invalid_values(raw: pl.Series, typed: pl.Series, kind: str) -> dict[str, pl.Series]:
    """Returns a Boolean mask for each way in which a value of `kind` can be invalid, by its description."""
    if kind in _MAX_LENGTH_BY_TEXT_KIND:
        max_length = _MAX_LENGTH_BY_TEXT_KIND[kind]
        return {
            f"is over {max_length:,} characters long": raw.str.len_chars() > max_length,
            "has bytes that are not text (see --encoding)": raw.str.contains(r"[\x00\x{fffd}]"),
        }
    is_unparsed = raw.is_not_null() & typed.is_null()
    if kind in CHOICES:
        return {f"is not one of {', '.join(CHOICES[kind])}": is_unparsed}
    if kind == "time":
        is_number = raw.cast(pl.Float64, strict=False).is_not_null() if is_unparsed.any() else is_unparsed
        return {_AMBIGUOUS_TIME_DESCRIPTION: is_unparsed & is_number, "is not a date or time": is_unparsed}
    masks = {}
    if is_unparsed.any():
        masks["is a spreadsheet error"] = find_spreadsheet_errors(raw)
    masks["is not a number"] = is_unparsed | ~typed.is_finite()
    if kind != "number":
        masks["is negative"] = typed < 0
    return masks


def _select_first_reasons(masks_by_reason: dict[str, pl.Series]) -> pl.Series | None:
    """Returns the first reason that applies to each row, null for a valid row. None if all rows are valid."""
    reasons = [
        pl.when(pl.lit(mask)).then(pl.lit(reason)) for reason, mask in masks_by_reason.items() if mask.any()
    ]
    return pl.select(pl.coalesce(reasons)).to_series() if reasons else None


def _build_excerpt(invalid_rows: pl.DataFrame, column_names: list[str]) -> pl.Expr:
    """Lists each row's values as name=value. The invalid one is first, so that truncation keeps it."""
    invalid_column = pl.col("reason").str.extract(r"^\w+", 0)
    invalid_entries = []
    other_entries = []
    for name in column_names:
        texts = convert_to_text(invalid_rows[name]).str.head(_MAX_EXCERPT_VALUE_LENGTH)
        entry = pl.format(f"{name}={{}}", pl.lit(texts))
        invalid_entries.append(pl.when(invalid_column == name).then(entry))
        other_entries.append(pl.when(invalid_column != name).then(entry))
    return pl.concat_str(*invalid_entries, *other_entries, separator=", ", ignore_nulls=True)
