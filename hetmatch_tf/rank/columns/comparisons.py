"""Compares one value with a group of values, such as an ad's price with the prices of a keyword's ads.

Every result is zero if the value is missing or the group is empty.
"""

from typing import Protocol

import numpy as np

from hetmatch_tf.core.feature_specs import CATEGORICAL, NUMERIC, VECTOR
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.feature_columns import FeatureColumn

# Arrays by name.
Arrays = dict[str, np.ndarray]

# The weights of the whole column's distribution in a group's, as numbers of members.
_PRIOR_MEAN_COUNT = 1.0
_PRIOR_VARIANCE_COUNT = 2.0
_PRIOR_CATEGORY_COUNT = 2.0
_MAX_LOG_RATIO = 5.0
_PAIRS_PER_CHUNK = 2048
_EPSILON = 1e-6


class Comparison(Protocol):
    """The statistics and the inputs of one kind of column."""

    def summarize_groups(self, column: FeatureColumn, groups: RaggedArray) -> Arrays:
        """Computes the statistics of groups.

        Args:
            column: The column.
            groups: One row for each group, of nodes that have a value, with weight 1.

        Returns:
            The argument `summary` of `compare_values`.
        """

    def compare_values(
        self, column: FeatureColumn, summary: Arrays, groups: np.ndarray, values: np.ndarray, rows: np.ndarray
    ) -> Arrays:
        """Compares one value with one group for each pair.

        Args:
            column: The column.
            summary: The result of `summarize_groups`, and the [groups] numbers of members as `sizes`.
            groups: [pairs] non-negative indices of groups.
            values: Encoded values.
            rows: [pairs] indices into `values`.

        Returns:
            [pairs] values of each input.
        """


class NumericComparison:
    """Models a group as a normal distribution. The whole column is standard normal."""

    def summarize_groups(self, column: FeatureColumn, groups: RaggedArray) -> Arrays:
        """See `Comparison.summarize_groups`."""
        values = column.values[groups.values].astype(np.float64)
        sums = np.bincount(groups.row_indices, values, len(groups))
        squares = np.bincount(groups.row_indices, values**2, len(groups))
        means = sums / (groups.lengths + _PRIOR_MEAN_COUNT)
        deviations = squares - sums * means
        variances = (deviations + _PRIOR_VARIANCE_COUNT) / (groups.lengths + _PRIOR_VARIANCE_COUNT)
        return {"means": means, "variances": variances}

    def compare_values(
        self, column: FeatureColumn, summary: Arrays, groups: np.ndarray, values: np.ndarray, rows: np.ndarray
    ) -> Arrays:
        """See `Comparison.compare_values`."""
        value = values[rows].astype(np.float64)
        mean = summary["means"][groups]
        variance = summary["variances"][groups]
        log_density_ratio = (value**2 - (value - mean) ** 2 / variance - np.log(variance)) / 2
        inputs = {
            "log_ratio": log_density_ratio.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO),
            "distance": np.abs(value - mean) - np.abs(value),
            "product": value * mean,
        }
        return {name: np.nan_to_num(results) for name, results in inputs.items()}


class CategoricalComparison:
    """Counts each category in each group. Only the combinations that occur are stored."""

    def summarize_groups(self, column: FeatureColumn, groups: RaggedArray) -> Arrays:
        """See `Comparison.summarize_groups`."""
        keys = _compute_keys(column, groups.row_indices, column.values[groups.values])
        keys, counts = np.unique(keys, return_counts=True)
        # The sentinel is what a search beyond the last key reads.
        keys = np.append(keys, np.iinfo(np.int64).max)
        return {"keys": keys, "counts": np.append(counts, 0)}

    def compare_values(
        self, column: FeatureColumn, summary: Arrays, groups: np.ndarray, values: np.ndarray, rows: np.ndarray
    ) -> Arrays:
        """See `Comparison.compare_values`."""
        categories = values[rows]
        keys = _compute_keys(column, groups, categories)
        indices = np.searchsorted(summary["keys"], keys)
        counts = summary["counts"][indices] * (summary["keys"][indices] == keys)
        frequencies = column.category_frequencies[categories]
        sizes = summary["sizes"][groups]
        shares = (counts + _PRIOR_CATEGORY_COUNT * frequencies) / (sizes + _PRIOR_CATEGORY_COUNT)
        shares = np.where(categories == MISSING_INDEX, frequencies, shares)
        return {
            "log_ratio": np.log(shares / frequencies).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO),
            "share": shares - frequencies,
        }


class VectorComparison:
    """Represents a group by its mean vector."""

    def summarize_groups(self, column: FeatureColumn, groups: RaggedArray) -> Arrays:
        """See `Comparison.summarize_groups`."""
        means = groups.to_csr_matrix(len(column.values)) @ column.values
        means /= (groups.lengths + _PRIOR_MEAN_COUNT)[:, np.newaxis]
        return {"means": means, "lengths": np.linalg.norm(means, axis=1)}

    def compare_values(
        self, column: FeatureColumn, summary: Arrays, groups: np.ndarray, values: np.ndarray, rows: np.ndarray
    ) -> Arrays:
        """See `Comparison.compare_values`."""
        products = np.zeros(len(rows), np.float32)
        for start in range(0, len(rows), _PAIRS_PER_CHUNK):
            chunk = slice(start, start + _PAIRS_PER_CHUNK)
            products[chunk] = np.einsum("ij,ij->i", values[rows[chunk]], summary["means"][groups[chunk]])
        return {"cosine": products / np.maximum(summary["lengths"][groups], _EPSILON), "product": products}


COMPARISONS: dict[str, Comparison] = {
    NUMERIC: NumericComparison(),
    CATEGORICAL: CategoricalComparison(),
    VECTOR: VectorComparison(),
}


def _compute_keys(column: FeatureColumn, groups: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """One integer for each (group, category), ordered as those pairs are."""
    return groups.astype(np.int64) * len(column.category_frequencies) + categories
