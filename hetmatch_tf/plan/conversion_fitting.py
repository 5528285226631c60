"""A Poisson regression of conversions on clicks with a ridge penalty, and its check on held-out clicks.

Accounts share no feature, so one regression fits all accounts of a batch independently.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

_FOLD_COUNT = 4
_SEED = 0
_MAX_NEWTON_STEPS = 30
_CONJUGATE_GRADIENT_STEPS = 8
# A Newton step changes no log-rate by more than this, because the exponential is far from quadratic.
_MAX_LOG_RATE_STEP = 1.0
_LOG_RATE_TOLERANCE = 0.02
_EPSILON = 1e-12


class Design(NamedTuple):
    """The inputs of the regression.

    Attributes:
        matrix: [rows, features] values. Every weight has a standard normal prior.
        accounts: [rows] The index of each row's account, from 0.
        is_baseline: [rows] Boolean. These rows determine their account's mean rate.
    """

    matrix: scipy.sparse.csr_array
    accounts: np.ndarray
    is_baseline: np.ndarray

    def sum_by_account(self, values: np.ndarray) -> np.ndarray:
        """Sums [rows] values to [accounts] totals."""
        return np.bincount(self.accounts, values)

    def compute_mean_rates(self, clicks: np.ndarray, conversions: np.ndarray) -> np.ndarray:
        """Returns the [rows] mean rate of each row's account. Half a conversion keeps it above zero."""
        totals = [self.sum_by_account(values * self.is_baseline) for values in (conversions, clicks)]
        return (np.maximum(totals[0], 0.5) / np.maximum(totals[1], 1))[self.accounts]


def fit_weights(design: Design, expected_conversions: np.ndarray, conversions: np.ndarray) -> np.ndarray:
    """Finds the most probable weights, by Newton's method with conjugate gradients.

    Args:
        design: The inputs.
        expected_conversions: [rows] The conversions at the account's mean rate.
        conversions: [rows] The observed ones.

    Returns:
        [features] weights. `exp(matrix @ weights)` is each row's rate as a multiple of the mean.
    """
    matrix = design.matrix
    squared_matrix = matrix.power(2)
    # Each account takes its own step lengths, so its result does not depend on the rest of the batch.
    feature_accounts = np.zeros(matrix.shape[1], np.int64)
    feature_accounts[matrix.indices] = np.repeat(design.accounts, np.diff(matrix.indptr))
    account_count = design.accounts.max(initial=-1) + 1

    def multiply_by_account(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.bincount(feature_accounts, first * second, account_count) + _EPSILON

    weights = np.zeros(matrix.shape[1])
    log_rates = np.zeros(matrix.shape[0])
    is_active = np.ones(account_count, bool)
    for _ in range(_MAX_NEWTON_STEPS):
        means = expected_conversions * np.exp(log_rates)
        diagonal = 1 + means @ squared_matrix
        residual = (conversions - means) @ matrix - weights
        step = np.zeros_like(weights)
        direction = residual / diagonal
        norms = multiply_by_account(residual, direction)
        for _ in range(_CONJUGATE_GRADIENT_STEPS):
            curvature = direction + (means * (matrix @ direction)) @ matrix
            lengths = (norms / multiply_by_account(direction, curvature))[feature_accounts]
            step += lengths * direction
            residual -= lengths * curvature
            scaled_residual = residual / diagonal
            previous_norms, norms = norms, multiply_by_account(residual, scaled_residual)
            direction = scaled_residual + (norms / previous_norms)[feature_accounts] * direction

        changes = matrix @ step
        max_changes = np.zeros(account_count)
        np.maximum.at(max_changes, design.accounts, abs(changes))
        fractions = is_active * _MAX_LOG_RATE_STEP / np.maximum(max_changes, _MAX_LOG_RATE_STEP)
        weights += fractions[feature_accounts] * step
        log_rates += fractions[design.accounts] * changes
        is_active &= max_changes > _LOG_RATE_TOLERANCE
        if not is_active.any():
            break
    return weights


def compute_held_out_gains(
    design: Design, clicks: np.ndarray, conversions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compares the model with the account's mean rate, on clicks that it was not fitted to.

    Each click is held out once. Only the baseline rows count.

    Args:
        design: The inputs.
        clicks: [rows] counts.
        conversions: [rows] counts, which may be fractions.

    Returns:
        The [accounts] gain in log-likelihood, and its standard error.
    """
    click_folds, conversion_folds = split_clicks(clicks, conversions)
    gains = np.zeros(len(clicks))
    variances = np.zeros(len(clicks))
    for held_clicks, held_conversions in zip(click_folds, conversion_folds, strict=True):
        training_clicks = click_folds.sum(axis=0) - held_clicks
        training_conversions = conversion_folds.sum(axis=0) - held_conversions
        mean_rates = design.compute_mean_rates(training_clicks, training_conversions)
        log_ratios = design.matrix @ fit_weights(design, mean_rates * training_clicks, training_conversions)
        expected_conversions = mean_rates * held_clicks
        gains += held_conversions * log_ratios - expected_conversions * np.expm1(log_ratios)
        variances += expected_conversions * np.exp(log_ratios) * log_ratios**2
    total_gains, total_variances = (
        design.sum_by_account(values * design.is_baseline) for values in (gains, variances)
    )
    return total_gains, np.sqrt(total_variances)


def split_clicks(clicks: np.ndarray, conversions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Assigns every click to a random fold. A conversion goes with its click.

    Args:
        clicks: [rows] counts.
        conversions: [rows] counts. Those beyond one a click are divided among the converting clicks.

    Returns:
        The [folds, rows] clicks and conversions.
    """
    random = np.random.default_rng(_SEED)
    probabilities = np.full(_FOLD_COUNT, 1 / _FOLD_COUNT)
    click_counts = np.maximum(np.ceil(clicks), 1).astype(np.int64)
    converting_counts = np.minimum(np.ceil(conversions).astype(np.int64), click_counts)
    converting_folds = random.multinomial(converting_counts, probabilities).T
    other_folds = random.multinomial(click_counts - converting_counts, probabilities).T
    click_folds = (converting_folds + other_folds) * (clicks / click_counts)
    return click_folds, converting_folds * (conversions / np.maximum(converting_counts, 1))
