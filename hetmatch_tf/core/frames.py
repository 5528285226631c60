"""Converts a caller's Polars or pandas frame to a Polars frame of plain types. It never imports pandas."""

import sys
from collections import Counter
from typing import Any

import polars as pl
import pyarrow as pa

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.python_values import convert_value


def is_pandas_frame(value: object) -> bool:
    """Tests for a pandas `DataFrame`. A caller who has one has already imported pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def is_frame(value: object) -> bool:
    """Tests for a Polars `DataFrame` or `LazyFrame`, or a pandas `DataFrame`."""
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or is_pandas_frame(value)


def convert_frame(name: str, frame: Any) -> pl.DataFrame:
    """Converts a frame, without changing it.

    Args:
        name: The argument's name, for error messages.
        frame: A Polars or pandas frame. Each named level of a pandas index becomes a column, unless a column
            has that name.

    Returns:
        The same rows in one chunk. A categorical column has its values. A column of Python objects that have
        no common Arrow type has their text.

    Raises:
        InputError: `frame` is not a frame, or two of its columns have the same name.
    """
    if not is_frame(frame):
        raise InputError(f"{name} must be a Polars or pandas DataFrame, not {type(frame).__name__}.")
    if is_pandas_frame(frame):
        columns = list_pandas_columns(name, frame)
        return pl.DataFrame([_convert_pandas_column(*column) for column in columns.items()]).rechunk()
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    return pl.DataFrame([_convert_polars_column(column) for column in frame]).rechunk()


def list_pandas_columns(name: str, frame: Any) -> dict[str, Any]:
    """Lists the columns and the named index levels of a pandas frame.

    Args:
        name: The argument's name, for error messages.
        frame: A pandas `DataFrame`.

    Returns:
        A pandas `Series` or `Index` for each name, the index levels first.

    Raises:
        InputError: Two columns have the same name.
    """
    for label, count in Counter(map(str, frame.columns)).items():
        if count > 1:
            raise InputError(f"{name}: {count} columns are named {label!r}. Rename or remove all but one.")
    levels = {
        str(label): frame.index.get_level_values(level)
        for level, label in enumerate(frame.index.names)
        if label is not None
    }
    return levels | {str(label): column for label, column in frame.items()}


def _convert_polars_column(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Object:
        return pl.Series(column.name, [_format_object(value) for value in column], pl.String)
    # The codes of a categorical depend on what else the process has loaded, and would change the fingerprint.
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    return column


def _convert_pandas_column(name: str, column: Any) -> pl.Series:
    try:
        array = pa.array(column, from_pandas=True)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if pa.types.is_timestamp(array.type) and array.type.tz:
            # Polars refuses a fixed offset such as +05:30.
            array = array.cast(pa.timestamp(array.type.unit, "UTC"))
        # The storage of a period or a UUID is not its text.
        if not isinstance(array.type, pa.BaseExtensionType):
            return pl.Series(name, array)
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        pass
    values = zip(column, column.isna(), strict=True)
    texts = [None if is_missing else _format_object(value) for value, is_missing in values]
    return pl.Series(name, texts, pl.String)


def _format_object(value: Any) -> str | None:
    """Returns the text that a CSV file would have. The float 7.0 becomes "7"."""
    value = convert_value(value)
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list):
        return "; ".join(filter(None, map(_format_object, value)))
    # A lone surrogate becomes U+FFFD, which the readers report as damage.
    return str(value).encode(errors="surrogatepass").decode(errors="replace")
