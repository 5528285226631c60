"""Estimates the conversions or the sales of a click, relative to an average click on the same ad.

Conversions are Poisson counts whose rate is the product of four factors: of the ad, of the keyword's words,
of the keyword, and of the pair. Each factor has a prior with mean 1, so little data changes it little. For
sales, the size of an order has factors of its own. The ad's factors are fitted so that a keyword is not
credited for its ads, and are then omitted.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse
import scipy.special  # SciPy imports `optimize` on first use, which only fitting pays for.

from hetmatch_tf.rank.regression import minimize_with_prior

# The shape of a Gamma prior is its weight as a number of orders. At the minimum, one order raises a factor by
# at most a third.
MIN_PRIOR_ORDERS = 3.0
MAX_PRIOR_ORDERS = 1000.0
PRIOR_ORDERS_OF_SIZE = 8.0
# An order counts as at most this multiple of its ad's typical order.
MAX_RELATIVE_ORDER_SIZE = 4.0

# A rarer word's weight would repeat the evidence of its few keywords.
_MIN_KEYWORDS_PER_WORD = 5
_WORD_PRIOR_PRECISION = 10.0
_ALTERNATIONS = 2
_MIN_ORDER_RATE = 1e-12


class ClickValues(NamedTuple):
    """Factors with a prior mean of 1. A click's relative value is the product of both.

    Attributes:
        keywords: [keywords] factors.
        pairs: [pairs] factors, in the order of the outcomes.
    """

    keywords: np.ndarray
    pairs: np.ndarray


def estimate_click_values(
    outcomes: pl.DataFrame, objective: str, keyword_words: scipy.sparse.csr_array
) -> ClickValues:
    """Fits the factors.

    Args:
        outcomes: Rows of `read_pair_outcomes`.
        objective: "conversions" or "sales".
        keyword_words: A [keywords, words] matrix that is nonzero where a keyword has a word.

    Returns:
        The factors. All are 1 if no pair has an outcome.
    """
    if not (outcomes[objective] > 0).any():
        return ClickValues(np.ones(keyword_words.shape[0]), np.ones(len(outcomes)))
    ads = outcomes["ad"].to_numpy()
    keywords = outcomes["keyword"].to_numpy()
    clicks = outcomes["clicks"].to_numpy()
    orders = outcomes["conversions"].to_numpy() if objective == "conversions" else _count_orders(outcomes)
    rates = _fit_rate_factors(ads, keywords, clicks, orders, keyword_words)
    if objective == "conversions":
        return rates
    sizes = _fit_size_factors(ads, keywords, orders, outcomes["sales"].to_numpy(), len(rates.keywords))
    return ClickValues(rates.keywords * sizes.keywords, rates.pairs * sizes.pairs)


def _fit_rate_factors(
    ads: np.ndarray,
    keywords: np.ndarray,
    clicks: np.ndarray,
    orders: np.ndarray,
    keyword_words: scipy.sparse.csr_array,
) -> ClickValues:
    keyword_count = keyword_words.shape[0]
    # A conversion that is counted several times for one click is one piece of evidence.
    orders = np.minimum(orders, np.maximum(clicks, 1))
    baseline = clicks * orders.sum() / clicks.sum()
    keyword_orders = np.bincount(keywords, orders, keyword_count)
    keyword_factors = np.ones(keyword_count)
    for _ in range(_ALTERNATIONS):
        ad_factors = _shrink_ratios(
            np.bincount(ads, orders), np.bincount(ads, baseline * keyword_factors[keywords])
        )
        expected = baseline * ad_factors[ads]
        keyword_expected = np.bincount(keywords, expected, keyword_count)
        word_factors = _fit_word_factors(keyword_words, keyword_orders, keyword_expected)
        keyword_factors = word_factors * _shrink_ratios(keyword_orders, keyword_expected * word_factors)
    return ClickValues(keyword_factors, _shrink_ratios(orders, expected * keyword_factors[keywords]))


def _shrink_ratios(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The posterior means of observed / expected, under the Gamma prior with the largest likelihood."""
    counts = observed[expected > 0]
    means = expected[expected > 0]
    positive_counts = counts[counts > 0]

    def compute_negative_binomial_loss(log_shape: float) -> float:
        shape = np.exp(log_shape)
        log_coefficients = scipy.special.gammaln(positive_counts + shape) - scipy.special.gammaln(shape)
        log_powers = -shape * np.log1p(means / shape) - counts * np.log(shape + means)
        return float(-log_coefficients.sum() - log_powers.sum())

    bounds = np.log([MIN_PRIOR_ORDERS, MAX_PRIOR_ORDERS])
    result = scipy.optimize.minimize_scalar(
        compute_negative_binomial_loss, bounds=bounds, options={"xatol": 0.05}
    )
    shape = np.exp(result.x)
    return (observed + shape) / (expected + shape)


def _fit_word_factors(
    keyword_words: scipy.sparse.csr_array, observed: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """A Poisson regression on the common words. Returns [keywords] factors."""
    has_word = (keyword_words != 0).astype(np.float64)
    has_word = has_word[:, np.flatnonzero((expected > 0) @ has_word >= _MIN_KEYWORDS_PER_WORD)]
    if has_word.shape[1] == 0:
        return np.ones(len(observed))
    # Keywords differ beyond their words, so one with many clicks must not decide a word's weight alone.
    example_weights = MIN_PRIOR_ORDERS / (MIN_PRIOR_ORDERS + expected)

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_factors = has_word @ weights
        means = expected * np.exp(log_factors)
        loss = example_weights @ (means - observed * log_factors)
        return loss, (example_weights * (means - observed)) @ has_word

    prior = np.zeros(has_word.shape[1])
    return np.exp(
        has_word @ minimize_with_prior(compute_loss_and_gradient, prior, _WORD_PRIOR_PRECISION, None)
    )


def _count_orders(outcomes: pl.DataFrame) -> np.ndarray:
    """The orders behind each pair's sales: its conversions, or else an estimate from its clicks."""
    clicks = outcomes["clicks"].to_numpy()
    conversions = outcomes["conversions"].to_numpy()
    has_sales = outcomes["sales"].to_numpy() > 0

    def count_excess_pairs(order_rate: float) -> float:
        return float(-np.expm1(-order_rate * clicks).sum() - has_sales.sum())

    # The rate at which as many pairs would have an order as do have sales.
    order_rate = 1.0
    if count_excess_pairs(order_rate) > 0:
        order_rate = scipy.optimize.brentq(count_excess_pairs, _MIN_ORDER_RATE, order_rate)
    estimates = order_rate * clicks / -np.expm1(-order_rate * clicks)
    return np.where(conversions > 0, conversions, estimates) * has_sales


def _fit_size_factors(
    ads: np.ndarray, keywords: np.ndarray, orders: np.ndarray, sales: np.ndarray, keyword_count: int
) -> ClickValues:
    has_order = orders > 0
    sizes = np.divide(sales, orders, out=np.ones(len(sales)), where=has_order)
    log_sizes = np.log(sizes) - np.log(np.median(sizes[has_order]))
    # An ad's typical order is a geometric mean over its pairs, in which the overall median is one more pair.
    typical_log_sizes = np.bincount(ads, log_sizes * has_order) / (np.bincount(ads, has_order) + 1)
    observed = orders * np.minimum(np.exp(log_sizes - typical_log_sizes[ads]), MAX_RELATIVE_ORDER_SIZE)
    observed *= orders.sum() / observed.sum()

    keyword_observed = np.bincount(keywords, observed, keyword_count)
    keyword_orders = np.bincount(keywords, orders, keyword_count)
    keyword_factors = (keyword_observed + PRIOR_ORDERS_OF_SIZE) / (keyword_orders + PRIOR_ORDERS_OF_SIZE)
    pair_factors = (observed / keyword_factors[keywords] + PRIOR_ORDERS_OF_SIZE) / (
        orders + PRIOR_ORDERS_OF_SIZE
    )
    return ClickValues(keyword_factors, pair_factors)
