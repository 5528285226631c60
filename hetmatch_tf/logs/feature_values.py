"""Infers the kind of a `--features` column, and converts its raw values to that kind."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core.feature_specs import CATEGORICAL, NUMERIC, VECTOR
from hetmatch_tf.logs.conversion import convert_column, convert_to_text
from hetmatch_tf.logs.formats import ValueFormats

FEATURE_DTYPES: dict[str, pl.DataType] = {
    NUMERIC: pl.Float64(),
    CATEGORICAL: pl.String(),
    VECTOR: pl.List(pl.Float32),
}

_INFERENCE_SAMPLE_SIZE = 2_000
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id)$|[a-z]I[dD]$")
# A code such as the postal code 02134.
_ZERO_PADDED_INTEGER = r"^0[0-9]+$"
_VECTOR_COMPONENT = r"""[^\s,;|\[\](){}"']+"""


class ConvertedValues(NamedTuple):
    """The result of `convert_feature_values`.

    Attributes:
        values: A series of the type in `FEATURE_DTYPES`. A missing or an invalid value is null.
        is_invalid: A Boolean series. True for a value that is present but is not of the kind.
    """

    values: pl.Series
    is_invalid: pl.Series


def infer_feature_kind(column_name: str, raw_values: pl.Series) -> str:
    """Chooses the kind that most of a column's values have.

    Args:
        column_name: The column's name. One that ends in the word "id" is never numeric.
        raw_values: Unconverted values of any type.

    Returns:
        One of `FEATURE_KINDS`, or "" if every value is missing.
    """
    sample = raw_values.drop_nulls()
    sample = sample.gather_every(len(sample) // _INFERENCE_SAMPLE_SIZE + 1)
    if _has_numeric_lists(sample):
        return VECTOR if len(sample) else ""
    texts = _clean_texts(sample).drop_nulls()
    if texts.is_empty():
        return ""
    if _ID_NAME.search(column_name) or texts.str.contains(_ZERO_PADDED_INTEGER).any():
        return CATEGORICAL
    if 2 * _convert_numbers(texts, ValueFormats()).values.count() > len(texts):
        return NUMERIC
    vectors = _convert_vectors(texts)
    vector_count = (vectors.values.list.len() > 1).sum()
    present_count = (vectors.values.is_not_null() | vectors.is_invalid).sum()
    return VECTOR if 2 * vector_count > present_count else CATEGORICAL


def convert_feature_values(raw_values: pl.Series, kind: str, formats: ValueFormats) -> ConvertedValues:
    """Converts a column to a kind.

    Args:
        raw_values: Unconverted values of any type.
        kind: One of `FEATURE_KINDS`.
        formats: How the file writes numbers.

    Returns:
        The values, and which of them are invalid. Categories are in lower case. The dimensions of vectors
        are not compared.
    """
    if kind == NUMERIC:
        return _convert_numbers(raw_values, formats)
    if kind == VECTOR:
        return _convert_vectors(raw_values)
    # A table library writes the integer 7 as 7.0 if its column has a missing value.
    categories = convert_to_text(raw_values).str.to_lowercase().str.replace(r"^(-?[0-9]+)\.0$", "$1")
    return ConvertedValues(categories, pl.repeat(False, len(categories), eager=True))


def _has_numeric_lists(values: pl.Series) -> bool:
    return isinstance(values.dtype, pl.List | pl.Array) and values.dtype.inner.is_numeric()


def _clean_texts(raw_values: pl.Series) -> pl.Series:
    """Converts values to text, with null for markers such as "N/A"."""
    return convert_column("", convert_to_text(raw_values).alias("value"), "number", ValueFormats())[0]


def _convert_numbers(raw_values: pl.Series, formats: ValueFormats) -> ConvertedValues:
    if raw_values.dtype == pl.String:
        raw_values = raw_values.str.strip_chars().str.strip_suffix("%")
    cleaned, numbers = convert_column("", raw_values.alias("value"), "number", formats)
    is_valid = numbers.is_finite().fill_null(False)
    return _mask_values(numbers, is_valid, cleaned.is_not_null() & ~is_valid)


def _convert_vectors(raw_values: pl.Series) -> ConvertedValues:
    """An empty list, and a list of NaN or null, is a missing value."""
    dtype = FEATURE_DTYPES[VECTOR]
    if _has_numeric_lists(raw_values):
        vectors = raw_values.cast(dtype).list.eval(pl.element().fill_null(np.nan))
    else:
        texts = _clean_texts(raw_values)
        # Where semicolons separate the components, a comma is a decimal mark.
        texts = texts.str.replace_all(",", ".", literal=True).zip_with(
            texts.str.contains(";", literal=True).fill_null(False), texts
        )
        vectors = texts.str.extract_all(_VECTOR_COMPONENT).cast(dtype, strict=False)
    is_missing = vectors.list.eval(pl.element().is_nan().fill_null(False)).list.all().fill_null(True)
    is_finite = vectors.list.eval(pl.element().is_finite().fill_null(False)).list.all().fill_null(False)
    return _mask_values(vectors, is_finite & ~is_missing, ~is_finite & ~is_missing)


def _mask_values(values: pl.Series, is_valid: pl.Series, is_invalid: pl.Series) -> ConvertedValues:
    return ConvertedValues(pl.select(pl.when(is_valid).then(values)).to_series(), is_invalid)
