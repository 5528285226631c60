"""Reads the columns that `--features` names, with one row for each ad, item or keyword."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.feature_specs import MAX_VECTOR_DIMENSION, NUMERIC, VECTOR, FeatureSpec
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.conversion import convert_to_text
from hetmatch_tf.logs.feature_values import FEATURE_DTYPES, convert_feature_values, infer_feature_kind
from hetmatch_tf.logs.formats import ValueFormats, infer_formats, validate_unambiguous
from hetmatch_tf.logs.header import format_header
from hetmatch_tf.logs.latest_rows import drop_superseded_rows, mark_file_columns, select_latest_rows
from hetmatch_tf.logs.splits import Split, read_split_with_columns
from hetmatch_tf.text.normalization import normalize_column_name

_MAX_EXCERPT_LENGTH = 60
_EXPECTATIONS = {NUMERIC: "a number", VECTOR: "a list of finite numbers"}


class FeatureValues(NamedTuple):
    """One column of a table.

    Attributes:
        spec: The column. Its `kind` is empty only if none was stated and every value is missing.
        ids: The distinct ids whose latest row has a valid value.
        values: Their values, of the type in `FEATURE_DTYPES`. All vectors have the same dimension.
        notes: A sentence about the invalid values, if there are any.
    """

    spec: FeatureSpec
    ids: pl.Series
    values: pl.Series
    notes: list[str]


def validate_feature_headers(splits: Sequence[Split], options: ReadOptions) -> None:
    """Checks that the logs have every column of `--features`, without reading any row.

    Args:
        splits: The splits of all tables.
        options: The read options.

    Raises:
        InputError: A table is absent, or none of its files has the column.
    """
    for spec in options.feature_specs:
        table_splits = [split for split in splits if split.table == spec.table]
        if not table_splits:
            raise InputError(f"--features names {spec.name}, but the logs have no table {spec.table}.")
        if any(_find_file_column(split, spec) for split in table_splits):
            continue
        names = list(dict.fromkeys(name for split in table_splits for name in split.header))
        similar_names = difflib.get_close_matches(spec.column, names, n=1)
        hint = f" Did you mean {spec.table}.{similar_names[0]}?" if similar_names else ""
        raise InputError(
            f"--features names {spec.name}, but {table_splits[-1].path} has no such column. "
            f"It has {format_header(names)}.{hint}"
        )


def read_feature_values(
    splits: Sequence[Split], options: ReadOptions, dimensions: Mapping[str, int] | None = None
) -> list[FeatureValues]:
    """Reads every column of `--features`. The latest row of an id counts, as for other columns.

    Args:
        splits: The splits of any tables.
        options: The read options.
        dimensions: The required dimension of vectors, by qualified name. The default is the commonest.

    Returns:
        One entry for each of `options.feature_specs`. It may have no values.

    Raises:
        InputError: A file cannot be read, a number is ambiguous, a vector has too many components, or more
            than `max_damaged_share` of a column's values are invalid.
    """
    specs = options.feature_specs
    results = {}
    for table in dict.fromkeys(spec.table for spec in specs):
        readers = [
            _ColumnReader(spec, (dimensions or {}).get(spec.name, 0)) for spec in specs if spec.table == table
        ]
        id_column = TABLES[table].required[0]
        rows = _read_latest_rows([split for split in splits if split.table == table], id_column, readers)
        for reader in readers:
            notes = reader.check_invalid_share(options.max_damaged_share)
            values = rows.get_column(reader.spec.name, default=pl.Series().clear(len(rows)))
            is_present = values.is_not_null()
            ids = rows[id_column].filter(is_present)
            results[reader.spec.name] = FeatureValues(reader.spec, ids, values.filter(is_present), notes)
    return [results[spec.name] for spec in specs]


def validate_feature_values(columns: Sequence[FeatureValues]) -> None:
    """Checks that each column of the logs has data.

    Args:
        columns: The result of `read_feature_values`.

    Raises:
        InputError: Every value of a column is missing.
    """
    for column in columns:
        if column.values.is_empty():
            raise InputError(f"--features names {column.spec.name}, but that column is empty in every row.")


@dataclass
class _ColumnReader:
    """Converts one column, split by split. The first split with values decides its kind and dimension."""

    spec: FeatureSpec
    dimension: int
    valid_count: int = 0
    invalid_count: int = 0
    first_invalid_value: str = ""

    def convert_values(self, split: Split, raw_values: pl.Series, lines: pl.Series) -> pl.Series:
        kind = self.spec.kind or infer_feature_kind(self.spec.column, raw_values)
        self.spec = self.spec._replace(kind=kind)
        if not kind:
            return pl.Series(self.spec.name).clear(len(raw_values))
        formats = _infer_number_format(split, raw_values) if kind == NUMERIC else ValueFormats()
        values, is_invalid = convert_feature_values(raw_values, kind, formats)
        if kind == VECTOR and values.count():
            is_invalid |= self._find_other_dimensions(values)
            values = pl.select(pl.when(~is_invalid).then(values)).to_series()
        if is_invalid.any() and not self.invalid_count:
            index = is_invalid.arg_true()[0]
            excerpt = convert_to_text(raw_values.slice(index, 1))[0][:_MAX_EXCERPT_LENGTH]
            self.first_invalid_value = f"{excerpt!r} at {split.path}:{lines[index]}"
        self.valid_count += values.count()
        self.invalid_count += int(is_invalid.sum())
        return values.cast(FEATURE_DTYPES[kind]).alias(self.spec.name)

    def check_invalid_share(self, max_share: float) -> list[str]:
        if not self.invalid_count:
            return []
        value_count = self.valid_count + self.invalid_count
        expectation = f"a list of {self.dimension} finite numbers" if self.dimension else None
        description = (
            f"{self.invalid_count:,} of the {value_count:,} values of {self.spec.name} are not "
            f"{expectation or _EXPECTATIONS[self.spec.kind]}, such as {self.first_invalid_value}"
        )
        if self.invalid_count > max_share * value_count:
            raise InputError(
                f"{description}. Correct them or, if the values are labels, train with "
                f"--features={self.spec.name}:categorical."
            )
        return [f"{description}. They count as missing."]

    def _find_other_dimensions(self, vectors: pl.Series) -> pl.Series:
        lengths = vectors.list.len()
        self.dimension = self.dimension or lengths.drop_nulls().mode().sort()[-1]
        if self.dimension > MAX_VECTOR_DIMENSION:
            raise InputError(
                f"The vectors of {self.spec.name} have {self.dimension:,} components; "
                f"the limit is {MAX_VECTOR_DIMENSION:,}."
            )
        return (lengths != self.dimension).fill_null(False)


def _find_file_column(split: Split, spec: FeatureSpec) -> str | None:
    """Returns the file's name for a column. `--columns` applies to the columns of the table's schema."""
    key = normalize_column_name(spec.column)
    for column, file_column in split.columns.items():
        if normalize_column_name(column) == key:
            return file_column
    names = [name for name in split.header if normalize_column_name(name) == key]
    if len(names) > 1:
        raise InputError(f"{split.path}: {names[0]!r} and {names[1]!r} both mean {spec.name}. Remove one.")
    return names[0] if names else None


def _infer_number_format(split: Split, raw_values: pl.Series) -> ValueFormats:
    """The column's own values take precedence over the file's other columns."""
    raw_rows = raw_values.to_frame("value")
    column_kinds = {"value": "number"}
    formats = infer_formats(ValueFormats(split.options.decimal_mark), split.path, raw_rows, column_kinds)
    formats = ValueFormats(formats.decimal_mark or split.formats.decimal_mark)
    validate_unambiguous(formats, split.path, raw_rows, column_kinds)
    return formats


def _read_latest_rows(splits: Sequence[Split], id_column: str, readers: list[_ColumnReader]) -> pl.DataFrame:
    """Returns `id_column`, and each column that any file has under its qualified name."""
    tables = [pl.DataFrame(schema={id_column: pl.String})]
    appended_row_count = 0
    for split in splits:
        file_columns = {reader.spec.name: _find_file_column(split, reader.spec) for reader in readers}
        columns = {name: file_column for name, file_column in file_columns.items() if file_column}
        if not columns:
            continue
        rows = read_split_with_columns(split, columns)
        values = [
            reader.convert_values(split, rows[reader.spec.name], rows[LINE_COLUMN])
            for reader in readers
            if reader.spec.name in columns
        ]
        tables.append(mark_file_columns(rows.select(id_column, pl.col("^time$")).hstack(values), columns))
        appended_row_count += len(rows)
        # Compacting only after as many new rows as retained ones keeps the total time linear.
        if appended_row_count >= len(tables[0]):
            tables = [drop_superseded_rows(pl.concat(tables, how="diagonal_relaxed"), id_column)]
            appended_row_count = 0
    return select_latest_rows(pl.concat(tables, how="diagonal_relaxed"), id_column)
