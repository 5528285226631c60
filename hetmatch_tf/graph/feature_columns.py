"""The columns of `--features` in a stored graph, and the values that new ads give for them.

Values are stored encoded, so that the ranker's weights depend on neither their unit nor their outliers:

    numeric      float32: the standard normal quantile of the value's rank in the column. NaN if missing.
    categorical  int32: an index into the categories, commonest first. -1 if missing or unique.
    vector       float32: the vector minus the column's mean, with unit length. Zero if missing.
"""

import difflib
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import scipy.special

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.feature_specs import CATEGORICAL, NODE_TYPES_BY_TABLE, NUMERIC, VECTOR, FeatureSpec
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.logs.feature_tables import FeatureValues
from hetmatch_tf.logs.feature_values import convert_feature_values
from hetmatch_tf.logs.formats import ValueFormats
from hetmatch_tf.text.normalization import normalize_column_name

FEATURES_DIRECTORY = "features"

_SPECS_FILE = "columns.json"
_MAX_QUANTILES = 1024
_MAX_EXCERPT_LENGTH = 60
_EPSILON = 1e-30


class FeatureColumn:
    """One stored column. It is thread-safe.

    Args:
        spec: The column, with its kind.
        directory: Its local directory.

    Attributes:
        spec: The column, with its kind.
        values: [nodes + 1] or [nodes + 1, dimension] encoded values. Index -1 reads a missing value.
    """

    def __init__(self, spec: FeatureSpec, directory: str) -> None:
        self.spec = spec
        self.values = storage.map_array(f"{directory}/values.npy")
        # The quantiles, the categories with their frequencies, or the mean vector.
        self._parameters = storage.read_table(f"{directory}/parameters.parquet")

    @property
    def dimension(self) -> int:
        """The number of components of a vector; 0 for the other kinds."""
        return self.values.shape[1] if self.spec.kind == VECTOR else 0

    @property
    def categories(self) -> pl.Series:
        """The categories of a categorical column, commonest first."""
        return self._parameters["category"]

    @functools.cached_property
    def category_frequencies(self) -> np.ndarray:
        """[categories + 1] The fraction of the values that each category has. Index -1 reads 1."""
        return np.append(self._parameters["frequency"].to_numpy(), 1)

    def find_missing_values(self, values: np.ndarray) -> np.ndarray:
        """Marks the missing ones among [count] or [count, dimension] encoded `values`."""
        if self.spec.kind == VECTOR:
            return np.logical_not(values.any(axis=1))
        return np.isnan(values) if self.spec.kind == NUMERIC else values == MISSING_INDEX

    def encode_value(self, value: Any) -> Any:
        """Encodes the value that a new ad gives.

        Args:
            value: A number, a category or a vector, or text in a form that the logs may have. None or NaN is
                a missing value.

        Returns:
            An element of the same type and shape as those of `values`. An unknown category is missing.

        Raises:
            InputError: `value` is not of the column's kind, or has another dimension.
        """
        parsed = None if value is None else self._parse_value(value)
        if parsed is None:
            return self.values[MISSING_INDEX]
        if self.spec.kind == CATEGORICAL:
            return self._category_indices.get(parsed, MISSING_INDEX)
        if self.spec.kind == NUMERIC:
            return _encode_numbers(np.array([parsed]), self._parameters)[0]
        return _encode_vectors(parsed.to_numpy()[np.newaxis], self._parameters)[0]

    @functools.cached_property
    def _category_indices(self) -> dict[str, int]:
        return {category: index for index, category in enumerate(self.categories)}

    def _parse_value(self, value: Any) -> Any:
        kind = self.spec.kind
        if (raw_values := _wrap_value(value)) is not None and (kind == VECTOR or raw_values.dtype != pl.List):
            values, is_invalid = convert_feature_values(raw_values, kind, ValueFormats())
            parsed = values[0]
            if not is_invalid[0] and (kind != VECTOR or parsed is None or len(parsed) == self.dimension):
                return parsed
        expectations = {
            NUMERIC: "a finite number",
            CATEGORICAL: "a string, a number or a Boolean",
            VECTOR: f"a list of {self.dimension} finite numbers",
        }
        excerpt = repr(value)[:_MAX_EXCERPT_LENGTH]
        raise InputError(f"features: {self.spec.name} must be {expectations[kind]}, not {excerpt}.")


class FeatureColumns:
    """All stored columns of a graph. A graph that was built without `--features` has none.

    Args:
        graph_directory: The graph's local directory.

    Attributes:
        columns: The columns, in the order of `--features`.
    """

    def __init__(self, graph_directory: str) -> None:
        self.columns = [
            FeatureColumn(spec, f"{graph_directory}/{FEATURES_DIRECTORY}/{index}")
            for index, spec in enumerate(read_feature_specs(graph_directory))
        ]
        # A bare name means the column of `ads`, if both tables have one.
        self._ad_columns = {
            normalize_column_name(name): column
            for table in ("items", "ads")
            for column in self.columns
            if column.spec.table == table
            for name in (column.spec.column, column.spec.name)
        }

    def find_column(self, name: str) -> FeatureColumn | None:
        """Returns the column of `ads` or `items` for a `name` such as "price" or "ads.price", if any."""
        return self._ad_columns.get(normalize_column_name(name))

    def encode_values(self, features: Mapping[str, Any]) -> dict[str, Any]:
        """Encodes the `features` of a new ad.

        Args:
            features: Values by column name. A model without any column ignores them, so that a client still
                works after a rollback to such a model.

        Returns:
            The result of `FeatureColumn.encode_value`, by qualified name. It omits the values that are None.

        Raises:
            InputError: A name is not a column of `ads` or `items` in the model, or a value is invalid.
        """
        encoded = {}
        for name, value in features.items() if self.columns else ():
            column = self.find_column(name)
            if column is None:
                raise InputError(self._describe_unknown_name(name))
            if value is not None:
                encoded[column.spec.name] = column.encode_value(value)
        return encoded

    def _describe_unknown_name(self, name: str) -> str:
        names = [column.spec.name for column in self.columns if column.spec.table != "keywords"]
        similar_keys = difflib.get_close_matches(normalize_column_name(name), self._ad_columns, n=1)
        hint = f" Did you mean {self._ad_columns[similar_keys[0]].spec.name!r}?" if similar_keys else ""
        return (
            f"features: the model has no column {name[:_MAX_EXCERPT_LENGTH]!r} of ads or items. "
            f"It has {', '.join(names) or 'only columns of keywords'}.{hint}"
        )


def read_feature_specs(graph_directory: str) -> list[FeatureSpec]:
    """Lists a graph's columns.

    Args:
        graph_directory: The graph's directory, local or remote.

    Returns:
        The columns with their kinds, in the order of `--features`.
    """
    path = f"{graph_directory}/{FEATURES_DIRECTORY}/{_SPECS_FILE}"
    return [FeatureSpec(**entry) for entry in storage.read_json(path)] if storage.path_exists(path) else []


def write_feature_columns(
    columns: Sequence[FeatureValues], node_ids: Mapping[str, pl.Series], graph_directory: str
) -> None:
    """Encodes columns, and stores them in node order.

    Args:
        columns: The columns. Each must have a value.
        node_ids: The ids of each node type, in node order. They must include the ids of `columns`.
        graph_directory: The graph's directory.
    """
    directory = f"{graph_directory}/{FEATURES_DIRECTORY}"
    for index, column in enumerate(columns):
        ids = node_ids[NODE_TYPES_BY_TABLE[column.spec.table]]
        encoded, parameters, missing_value = _ENCODERS[column.spec.kind](column.values)
        node_values = np.full((len(ids) + 1, *encoded.shape[1:]), missing_value, encoded.dtype)
        node_values[find_indices(column.ids, ids)] = encoded
        storage.write_array(f"{directory}/{index}/values.npy", node_values)
        storage.write_table(f"{directory}/{index}/parameters.parquet", parameters)
    storage.write_json(f"{directory}/{_SPECS_FILE}", [column.spec._asdict() for column in columns])


def _wrap_value(value: Any) -> pl.Series | None:
    """Returns a series of one element, or None if `value` is neither a scalar nor a list of numbers."""
    if isinstance(value, str | bool | np.bool_):
        return pl.Series([value if isinstance(value, str) else bool(value)])
    if isinstance(value, numbers.Integral):
        return pl.Series([str(value)])
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    if array.ndim == 0:
        return pl.Series(array[np.newaxis])
    return pl.Series(array).implode() if array.ndim == 1 else None


def _fit_numbers(values: pl.Series) -> tuple[np.ndarray, pl.DataFrame, float]:
    sorted_numbers = values.sort().to_numpy()
    indices = np.linspace(0, len(values) - 1, _MAX_QUANTILES).round().astype(np.int64)
    quantiles = np.unique(sorted_numbers[indices])
    # Equal values share their mean rank.
    ranks = (sorted_numbers.searchsorted(quantiles) + sorted_numbers.searchsorted(quantiles, "right")) / 2
    parameters = pl.DataFrame({"quantile": quantiles, "probability": ranks / len(values)})
    return _encode_numbers(values.to_numpy(), parameters), parameters, np.nan


def _encode_numbers(values: np.ndarray, parameters: pl.DataFrame) -> np.ndarray:
    probabilities = np.interp(values, parameters["quantile"].to_numpy(), parameters["probability"].to_numpy())
    return scipy.special.ndtri(probabilities).astype(np.float32)


def _fit_categories(values: pl.Series) -> tuple[np.ndarray, pl.DataFrame, float]:
    counts = values.alias("category").value_counts().filter(pl.col("count") > 1)
    counts = counts.sort("count", "category", descending=[True, False])
    parameters = counts.select("category", frequency=pl.col("count") / pl.col("count").sum())
    return find_indices(values, parameters["category"]), parameters, MISSING_INDEX


def _fit_vectors(values: pl.Series) -> tuple[np.ndarray, pl.DataFrame, float]:
    vectors = values.explode().to_numpy().reshape(len(values), -1)
    # A zero vector is a common placeholder for a missing one.
    vector_count = max(vectors.any(axis=1).sum(), 1)
    parameters = pl.DataFrame({"mean": vectors.sum(axis=0, dtype=np.float64) / vector_count}).cast(pl.Float32)
    return _encode_vectors(vectors, parameters), parameters, 0


def _encode_vectors(vectors: np.ndarray, parameters: pl.DataFrame) -> np.ndarray:
    centered = vectors - parameters["mean"].to_numpy()
    lengths = np.sqrt(np.einsum("ij,ij->i", centered, centered, dtype=np.float64))
    centered *= (vectors.any(axis=1) / np.maximum(lengths, _EPSILON))[:, np.newaxis]
    return centered


# Each returns the encoded values, the parameters that encode further values, and the missing value.
_ENCODERS = {NUMERIC: _fit_numbers, CATEGORICAL: _fit_categories, VECTOR: _fit_vectors}
