"""Reads the tables of warehouses and APIs: Parquet, JSON Lines, and a JSON array of objects."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.batch import DAMAGED_SCHEMA, LINE_COLUMN, Batch
from hetmatch_tf.logs.conversion import convert_to_text
from hetmatch_tf.logs.delimited import validate_column_count
from hetmatch_tf.logs.file_part import FilePart
from hetmatch_tf.logs.json_lines import open_json_lines
from hetmatch_tf.logs.parquet import open_parquet
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.sheets import (
    Sheet,
    remove_decimal_points,
    require_layout,
    validate_size,
)
from hetmatch_tf.platforms.vocabulary import NUMBER_FIELDS

# A table has a cell for every record and every key, so many rare keys make it much larger than its file.
_BASE_CELL_COUNT = 10_000_000
_BYTES_PER_ADDITIONAL_CELL = 8
_JSON_KEY_PATTERN = r'[{,]\s*"[^"\\]+"\s*:'


def read_parquet(path: str, mapping: ColumnMapping) -> Sheet:
    """Reads a Parquet file. The fields of a struct become columns such as "metrics.clicks".

    Args:
        path: The file.
        mapping: The entries of `--columns`.

    Returns:
        The sheet.

    Raises:
        InputError: The file is unreadable, exceeds a limit, or has no recognized columns.
    """
    names, parts = open_parquet(path)
    validate_column_count(path, len(names))
    batch = _read_parts(path, names, parts)
    columns: dict[str, pl.Series] = {}
    for index, name in enumerate(names):
        columns |= dict(_flatten_column(name, batch.rows[str(index)]))
    return create_sheet(path, columns, mapping, batch)


def read_json_lines(file: TextFile, mapping: ColumnMapping) -> Sheet:
    """Reads JSON Lines. The keys of a nested object become columns such as "metrics.clicks".

    Args:
        file: The file.
        mapping: The entries of `--columns`.

    Returns:
        The sheet.

    Raises:
        InputError: The file is unreadable, exceeds a limit, or has no recognized keys.
    """
    sampled_keys, parts = open_json_lines(file, [])
    # Exports omit null values, so a key may first occur after the sample.
    keys = dict.fromkeys(sampled_keys)
    for part in parts:
        matches = part.read_lines(sample_only=False)["text"].str.extract_all(_JSON_KEY_PATTERN).explode()
        keys |= dict.fromkeys(match.split('"')[1] for match in matches.drop_nulls().unique().sort())
    size = sum(part.span.size for part in parts)
    _validate_shape(file.path, sum(part.estimated_row_count for part in parts), len(keys), size)

    batch = _read_parts(file.path, list(keys), parts)
    columns: dict[str, pl.Series] = {}
    for index, key in enumerate(keys):
        texts = batch.rows[str(index)]
        if texts.str.starts_with('{"').any():
            records = [dict(_flatten_object(key, _parse_nested_object(text))) for text in texts]
            columns |= convert_records(file.path, records, size)
        elif key in sampled_keys or texts.is_not_null().any():
            columns[key] = texts
    return create_sheet(file.path, columns, mapping, batch)


def read_json_array(file: TextFile, mapping: ColumnMapping) -> Sheet:
    """Reads a JSON array of objects, which is the format of Amazon's API reports.

    Args:
        file: The file.
        mapping: The entries of `--columns`.

    Returns:
        The sheet. The 1-based index of an object serves as its line number.

    Raises:
        InputError: The file is not such an array, exceeds a limit, or has no recognized keys.
    """
    content = b"".join(file.read_blocks())
    try:
        objects = _parse_json(content.decode("utf-8-sig", errors="replace"))
        if not all(isinstance(value, dict) for value in objects):
            raise ValueError("an element is not an object")
        records = [dict(_flatten_object("", value)) for value in objects]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.path}: cannot be read as a JSON array of objects: {error}.") from None
    return create_sheet(file.path, convert_records(file.path, records, len(content)), mapping)


def convert_records(path: str, records: list[dict[str, str]], file_size: int) -> dict[str, pl.Series]:
    """Converts records to columns.

    Args:
        path: The file, for error messages.
        records: The text of each key that a record has.
        file_size: The size in bytes of the decompressed file, which determines the limit on cells.

    Returns:
        A string series for each key.

    Raises:
        InputError: The table would have too many columns or cells.
    """
    keys = list(dict.fromkeys(key for record in records for key in record))
    _validate_shape(path, len(records), len(keys), file_size)
    return {key: pl.Series([record.get(key) for record in records], dtype=pl.String) for key in keys}


def create_sheet(
    path: str, columns: dict[str, pl.Series], mapping: ColumnMapping, batch: Batch | None = None
) -> Sheet:
    """Creates the sheet of a file that names its columns outside its rows.

    Args:
        path: The file.
        columns: The values of any type, by column name.
        mapping: The entries of `--columns`.
        batch: Supplies the line numbers and the damaged rows. Without it, the rows are numbered from 1.

    Returns:
        The sheet.

    Raises:
        InputError: The columns are not recognized, or a recognized one cannot be converted to text.
    """
    header = list(columns)
    layout = require_layout(path, header, mapping)
    fields_by_index = {index: field for field, index in layout.column_indices.items()}
    texts = {
        str(index): _convert_column(path, name, column, fields_by_index.get(index))
        for index, (name, column) in enumerate(columns.items())
    }
    if batch:
        cells = Batch(pl.DataFrame(texts).with_columns(batch.rows[LINE_COLUMN]), batch.damaged)
    else:
        cells = Batch(pl.DataFrame(texts).with_row_index(LINE_COLUMN, offset=1), DAMAGED_SCHEMA.to_frame())
    return Sheet(path, header, layout, cells, default_decimal_mark=".")


def _convert_column(path: str, name: str, column: pl.Series, field: str | None) -> pl.Series:
    """Converts a column to text. A typed column that no `field` reads becomes null."""
    if column.dtype == pl.String:
        return column
    if field is None:
        return pl.Series(dtype=pl.String).extend_constant(None, len(column))
    try:
        texts = convert_to_text(column)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path}: {name} holds {column.dtype} values that are not text.") from None
    return remove_decimal_points(texts) if field in NUMBER_FIELDS and column.dtype.is_numeric() else texts


def _validate_shape(path: str, record_count: int, key_count: int, file_size: int) -> None:
    validate_column_count(path, key_count)
    max_cell_count = _BASE_CELL_COUNT + file_size // _BYTES_PER_ADDITIONAL_CELL
    if record_count * key_count > max_cell_count:
        raise InputError(
            f"{path}: has {record_count:,} records and {key_count:,} distinct tags or keys, over the "
            f"limit of {max_cell_count:,} cells. Remove those that few records have."
        )


def _read_parts(path: str, names: list[str], parts: Sequence[FilePart]) -> Batch:
    """Reads the columns `names` of all parts, and names them by index."""
    batches = []
    size = 0
    for part in parts:
        batches.append(part.read_rows({str(index): name for index, name in enumerate(names)}))
        size += int(batches[-1].rows.estimated_size())
        validate_size(f"{path} (decompressed)", size)
    return Batch(pl.concat(batch.rows for batch in batches), pl.concat(batch.damaged for batch in batches))


def _flatten_column(name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    if column.dtype != pl.Struct:
        yield name, column
        return
    for child in column.struct.unnest():
        yield from _flatten_column(f"{name}.{child.name}", child)


def _parse_json(text: str) -> Any:
    """Parses JSON, and keeps each number as it is written."""
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _parse_nested_object(text: str | None) -> Any:
    """Returns the value that `text` serializes, or else `text` itself."""
    try:
        return _parse_json(text) if text else None
    except (ValueError, RecursionError):
        return text


def _flatten_object(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yields the dotted key and the text of each non-null value."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _flatten_object(f"{name}.{key}" if name else key, child)
    elif value is not None:
        text = value if isinstance(value, str) else json.dumps(value)
        # An escape such as \ud83d alone is valid JSON, but not valid Unicode.
        yield name.encode(errors="replace").decode(), text.encode(errors="replace").decode()
