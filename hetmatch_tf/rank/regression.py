"""Fits small linear models whose weights have a Gaussian prior, so that few examples change them little."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.special  # SciPy imports `optimize` on first use, which only fitting pays for.

# The minimum and the maximum of each weight. None is no limit.
Bounds = Sequence[tuple[float | None, float | None]]

# Only this many examples are converted to float64 at a time.
_EXAMPLES_PER_CHUNK = 4096


def fit_logistic_regression(
    inputs: np.ndarray,
    labels: np.ndarray,
    prior: np.ndarray,
    precision: float,
    bounds: Bounds,
    example_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Finds the most probable weights of a logistic regression.

    Args:
        inputs: [weights, examples]. There may be no example, which gives `prior`.
        labels: [examples] Boolean.
        prior: [weights] The prior means.
        precision: The inverse of the prior variance.
        bounds: The limits of each weight.
        example_weights: [examples] The number of cases that each example represents.

    Returns:
        [weights] float64.
    """
    case_counts = np.broadcast_to(example_weights, len(labels))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = 0.0, np.zeros(len(weights))
        for start in range(0, len(labels), _EXAMPLES_PER_CHUNK):
            chunk = slice(start, start + _EXAMPLES_PER_CHUNK)
            values = inputs[:, chunk].astype(np.float64)
            logits = weights @ values
            loss += case_counts[chunk] @ (np.logaddexp(0, logits) - logits * labels[chunk])
            gradient += values @ (case_counts[chunk] * (scipy.special.expit(logits) - labels[chunk]))
        return loss, gradient

    return minimize_with_prior(compute_loss_and_gradient, prior, precision, bounds)


def minimize_with_prior(
    compute_loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    prior: np.ndarray,
    precision: float,
    bounds: Bounds | None,
) -> np.ndarray:
    """Minimizes a negative log-likelihood plus the penalty of a Gaussian prior.

    Args:
        compute_loss_and_gradient: Maps [weights] to the negative log-likelihood and its gradient.
        prior: [weights] The prior means.
        precision: The inverse of the prior variance.
        bounds: The limits of each weight, if there are any.

    Returns:
        [weights] float64.
    """

    def compute_posterior(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss_and_gradient(weights)
        deviations = weights - prior
        penalty = precision * (deviations @ deviations) / 2
        return loss + penalty, gradient + precision * deviations

    return scipy.optimize.minimize(compute_posterior, prior, jac=True, method="L-BFGS-B", bounds=bounds).x


def compute_weighted_sum(weights: dict[str, float], inputs: dict[str, np.ndarray]) -> np.ndarray:
    """Applies a linear model. A pair's result does not depend on the size of the batch.

    Args:
        weights: The weight of each input, by name.
        inputs: [pairs] values for each name in `weights`.

    Returns:
        [pairs] float32.
    """
    terms = [np.float32(weight) * inputs[name] for name, weight in weights.items()]
    return np.array(terms, np.float32).sum(axis=0)
