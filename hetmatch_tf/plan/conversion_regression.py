"""The fitted regression of a batch: each row's rate as a multiple of its account's, with its uncertainty."""

import numpy as np
import polars as pl
import scipy.sparse

from hetmatch_tf.plan.conversion_features import build_feature_matrix, list_features
from hetmatch_tf.plan.conversion_fitting import Design, compute_held_out_gains, fit_weights

# The held-out gain in log-likelihood must exceed this, and its own standard error. A model without any signal
# has a negative gain on average.
_MIN_GAIN = 5.0


class RateRegression:
    """Fits and checks the regression.

    Attributes:
        ratios: [rows] Each row's rate as a multiple of an arbitrary rate of its account.
        checks: One row for each account, with held_out_gain, is_predictive and mean_ratio, the mean of
            `ratios` over its baseline clicks.
    """

    def __init__(self, rows: pl.DataFrame) -> None:
        """Fits the weights.

        Args:
            rows: Observations with known conversions, and with is_baseline and exposure.
        """
        features = list_features(rows)
        self._keys = features["key"].unique().sort().to_numpy()
        self._matrix = build_feature_matrix(features, self._keys, len(rows))
        accounts, account_indices = np.unique(rows["account"].to_numpy(), return_inverse=True)
        design = Design(self._matrix, account_indices, rows["is_baseline"].to_numpy())
        clicks, conversions, exposures = rows.select("clicks", "conversions", "exposure").to_numpy().T

        expected_conversions = design.compute_mean_rates(exposures, conversions) * exposures
        self._weights = fit_weights(design, expected_conversions, conversions)
        self.ratios = np.exp(self._matrix @ self._weights)
        self._variances = 1 / (1 + (expected_conversions * self.ratios) @ self._matrix.power(2))
        self._weighted_clicks = self.ratios * clicks

        settled_counts = rows.select("settled_clicks", "settled_conversions").to_numpy().T
        gains, standard_errors = compute_held_out_gains(design, *settled_counts)
        weighted_totals, totals = (
            design.sum_by_account(values * design.is_baseline) for values in (self._weighted_clicks, clicks)
        )
        columns = {
            "account": accounts,
            "held_out_gain": gains,
            "is_predictive": gains > np.maximum(standard_errors, _MIN_GAIN),
            "mean_ratio": pl.Series(weighted_totals) / pl.Series(totals),
        }
        self.checks = pl.DataFrame(columns)

    def predict_ratios(self, rows: pl.DataFrame) -> np.ndarray:
        """Applies the regression to other rows.

        Args:
            rows: A table with the columns that `list_features` reads.

        Returns:
            [rows] values on the scale of `ratios`.
        """
        return np.exp(build_feature_matrix(list_features(rows), self._keys, len(rows)) @ self._weights)

    def compute_shapes(self, groups: np.ndarray, rows: np.ndarray, group_count: int) -> pl.Series:
        """Computes the uncertainty of groups' rates, taking the weights' posteriors to be independent.

        Args:
            groups: [members] The group of each member.
            rows: [members] Its index among the fitted rows.
            group_count: The number of groups.

        Returns:
            [group_count] The inverse of each rate's relative variance. NaN for a group without clicks.
        """
        shape = (group_count, self._matrix.shape[0])
        group_matrix = scipy.sparse.csr_array((self._weighted_clicks[rows], (groups, rows)), shape=shape)
        variances = (group_matrix @ self._matrix).power(2) @ self._variances
        return pl.Series(group_matrix.sum(axis=1) ** 2) / pl.Series(variances)
