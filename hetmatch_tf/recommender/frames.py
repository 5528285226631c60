"""Converts the rows of a frame to queries, and their answers to one frame of the same library."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.frames import convert_frame, is_pandas_frame, list_pandas_columns
from hetmatch_tf.logs.conversion import convert_to_text
from hetmatch_tf.logs.header import format_header
from hetmatch_tf.query import Query
from hetmatch_tf.text.normalization import normalize_column_name

INPUT_ROW_COLUMN = "input_row"

_ARGUMENT_NAME = "queries"
_OWNER_COLUMN = "advertiser_id"
_TEXT_COLUMNS = ("ad_id", "title", "category", "description", "brand", "properties", "shop", _OWNER_COLUMN)
# `rank` is not among them, because a table of ads may use that name for a sales rank.
_OPTION_COLUMNS = ("top_k", "exclude", "exclude_keywords", "keywords")


class QueryFrame:
    """A caller's frame of ads.

    Args:
        frame: A Polars or pandas frame. Its columns are matched by name, as those of a file are.
        options: The fields of `Query` for the rows that have no value for them.
        is_feature: Tells whether the model has a `--features` column of this name.

    Attributes:
        queries: The query of each row.
        advertiser_ids: The `advertiser_id` of each row, or None.

    Raises:
        InputError: No column identifies the ads, or `Query` refuses a row.
        TypeError: An option is not a field of `Query`.
    """

    def __init__(self, frame: Any, options: Mapping[str, Any], is_feature: Callable[[str], bool]) -> None:
        self._frame: Any = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
        table = convert_frame(_ARGUMENT_NAME, self._frame)
        self._source_names = _match_columns(table.columns)
        rows = pl.DataFrame(
            [_convert_column(table[source].alias(name)) for name, source in self._source_names.items()]
        )
        if features := _collect_features(table, is_feature):
            rows = rows.with_columns(pl.DataFrame(features).to_struct("features"))
        self.queries: list[Query] = []
        self.advertiser_ids: list[str | None] = []
        for index, row in enumerate(rows.iter_rows(named=True)):
            self.advertiser_ids.append(row.pop(_OWNER_COLUMN, None))
            values = {name: value for name, value in row.items() if value is not None}
            try:
                self.queries.append(Query(**{**options, **values}))
            except InputError as error:
                raise add_row_to_error(error, index) from None

    def build_result(self, suggestions: pl.DataFrame, row_counts: Sequence[int]) -> Any:
        """Labels suggestions with their input rows.

        Args:
            suggestions: The suggestions of all queries, in order.
            row_counts: The number of suggestions of each query.

        Returns:
            A frame of the caller's library, with `input_row`, the caller's own `ad_id` values if there are
            any, and the columns of `suggestions`. A pandas frame has the index labels of its input rows.
        """
        input_rows = np.repeat(np.arange(len(row_counts)), row_counts)
        table = suggestions.insert_column(0, pl.Series(INPUT_ROW_COLUMN, input_rows))
        id_name = self._source_names.get("ad_id")
        if not is_pandas_frame(self._frame):
            if id_name:
                table.insert_column(1, self._frame[id_name].gather(input_rows).alias("ad_id"))
            return table

        result = table.to_pandas()
        if id_name:
            ad_ids = list_pandas_columns(_ARGUMENT_NAME, self._frame)[id_name]
            result.insert(1, "ad_id", ad_ids.array.take(input_rows))
        index = self._frame.index.take(input_rows)
        # pandas refuses to group or merge by a name that is both a column and an index level.
        result.index = index.set_names([None if name in result.columns else name for name in index.names])
        return result


def add_row_to_error(error: InputError, index: int) -> InputError:
    """Returns an error of the same type, whose message starts with the 0-based index of a frame's row."""
    return type(error)(f"{_ARGUMENT_NAME}, row {index}: {error}")


def _match_columns(header: Sequence[str]) -> dict[str, str]:
    """Returns the frame's name for each column that is read."""
    source_names = {}
    for name in (*_TEXT_COLUMNS, *_OPTION_COLUMNS):
        matches = [
            source for source in header if normalize_column_name(source) == normalize_column_name(name)
        ]
        if len(matches) > 1:
            raise InputError(
                f"{_ARGUMENT_NAME}: {matches[0]!r} and {matches[1]!r} both mean {name}. Rename or remove one."
            )
        if matches:
            source_names[name] = matches[0]
    if not source_names.keys() & {"ad_id", "title", "description"}:
        raise InputError(
            f"{_ARGUMENT_NAME} needs the column ad_id, title or description. It has {format_header(header)}."
        )
    return source_names


def _collect_features(table: pl.DataFrame, is_feature: Callable[[str], bool]) -> list[pl.Series]:
    """Returns the model's feature columns, and the fields of a struct column `features`."""
    columns = {column.name: column for column in table if is_feature(column.name)}
    if isinstance(table.schema.get("features"), pl.Struct):
        columns |= table["features"].struct.unnest().to_dict()
    return list(columns.values())


def _convert_column(column: pl.Series) -> pl.Series:
    if column.name == "category" and column.dtype == pl.List(pl.String):
        column = column.list.join(" > ")
    if column.name in _TEXT_COLUMNS:
        return convert_to_text(column).alias(column.name)
    if column.dtype.is_float():
        # pandas stores integers with NaN as floats.
        column = column.fill_nan(None)
        integers = column.cast(pl.Int64, strict=False)
        return integers if integers.eq_missing(column).all() else column
    return column
