"""Turns an order's log-odds into probabilities that agree with the validation pairs."""

from typing import NamedTuple

import numpy as np
import scipy.special  # SciPy imports `optimize` on first use, which only fitting pays for.

# The edges of the reliability curve's bins. Most pairs have a small probability, so the low bins are narrow.
BIN_EDGES = (0, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1)
MIN_PAIRS_PER_BIN = 20

# The weight of a Gaussian prior on the identity. It decides where there are few targets.
_PRIOR_PRECISION = 10.0
# A positive slope keeps the order.
_MIN_SLOPE = 0.05


class Calibration(NamedTuple):
    """An increasing linear map of log-odds (Platt scaling). The default is the identity."""

    slope: float = 1.0
    intercept: float = 0.0

    def apply_to(self, log_odds: np.ndarray) -> np.ndarray:
        """Calibrates scores.

        Args:
            log_odds: [pairs] An order's scores.

        Returns:
            [pairs] calibrated log-odds.
        """
        return self.slope * log_odds + self.intercept


def fit_calibration(log_odds: np.ndarray, is_target: np.ndarray) -> Calibration:
    """Fits the map by logistic regression.

    Args:
        log_odds: [pairs] An order's scores for the candidates of the validation ads.
        is_target: [pairs] Boolean labels.

    Returns:
        The map.
    """
    inputs = np.stack([log_odds, np.ones(len(log_odds))]).astype(np.float64)
    identity = np.array(Calibration())

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = parameters @ inputs
        deviations = parameters - identity
        loss = np.logaddexp(0, logits).sum() - logits[is_target].sum()
        gradient = inputs @ (scipy.special.expit(logits) - is_target)
        return loss + _PRIOR_PRECISION * (
            deviations @ deviations
        ) / 2, gradient + _PRIOR_PRECISION * deviations

    bounds = [(_MIN_SLOPE, None), (None, None)]
    result = scipy.optimize.minimize(compute_loss_and_gradient, identity, jac=True, bounds=bounds)
    return Calibration(*result.x.tolist())


def compute_reliability(log_odds: np.ndarray, is_target: np.ndarray) -> list[dict[str, float]]:
    """Compares predicted with observed frequencies.

    Args:
        log_odds: [pairs] calibrated log-odds.
        is_target: [pairs] Boolean labels.

    Returns:
        For each bin with at least `MIN_PAIRS_PER_BIN` pairs: their number as `pairs`, their mean `score`, and
        the fraction of them that are targets as `observed`.
    """
    scores = scipy.special.expit(log_odds)
    bin_indices = np.digitize(scores, BIN_EDGES[1:-1])
    points = []
    for bin_index in range(len(BIN_EDGES) - 1):
        is_in_bin = bin_indices == bin_index
        if is_in_bin.sum() >= MIN_PAIRS_PER_BIN:
            score = float(scores[is_in_bin].mean())
            observed = float(is_target[is_in_bin].mean())
            points.append({"pairs": int(is_in_bin.sum()), "score": score, "observed": observed})
    return points
