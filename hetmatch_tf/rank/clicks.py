"""The baseline of expected clicks: what a keyword brings the ads that have it. The ranker scales this."""

import numpy as np

from hetmatch_tf.graph.store import Graph

PERIOD_DAYS = 7
# The weight of the prior in a keyword's mean, as a number of ads.
_PRIOR_AD_COUNT = 1.0
_LOG_EPSILON = 1e-9


def get_click_period(graph: Graph) -> str | None:
    """Describes the period that expected clicks are counted over.

    Args:
        graph: The graph.

    Returns:
        A phrase such as "7 days"; None if the logs have no clicks, or neither times nor counts.
    """
    if "ad_click" not in graph.relations:
        return None
    if graph.metadata["days"]:
        return f"{PERIOD_DAYS} days"
    return "the period of the logs" if graph.metadata["counted"] else None


def count_logged_periods(graph: Graph) -> float:
    """Measures the length of the logs.

    Args:
        graph: The graph of the logs.

    Returns:
        The number of click periods that they span; 1 for logs without times.
    """
    return (graph.metadata["days"] or PERIOD_DAYS) / PERIOD_DAYS


def compute_keyword_mean_clicks(graph: Graph) -> np.ndarray:
    """Estimates the clicks that each keyword brings one ad in one period.

    Args:
        graph: The graph.

    Returns:
        [keywords] float32 means, smoothed toward the median keyword's.
    """
    clicks, ad_counts = _get_period_totals(graph)
    prior_clicks = _PRIOR_AD_COUNT * _compute_median_clicks_per_ad(graph)
    clicks_per_ad = (clicks + prior_clicks) / (ad_counts + _PRIOR_AD_COUNT)
    return (clicks_per_ad / count_logged_periods(graph)).astype(np.float32)


def compute_prior_mean_clicks(graph: Graph) -> float:
    """Estimates the clicks of a keyword without ads or clicks.

    Args:
        graph: The graph variant.

    Returns:
        What `compute_keyword_mean_clicks` gives such a keyword.
    """
    return float(_compute_median_clicks_per_ad(graph) / count_logged_periods(graph))


def _get_period_totals(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Returns each keyword's clicks and ad count. In logs with a dated period, undated clicks are omitted."""
    clicks = graph.get_keyword_statistic("clicks")
    ad_counts = graph.get_keyword_statistic("ads")
    if "ad_undated_click" not in graph.relations:
        return clicks, ad_counts
    dated_ad_counts = ad_counts - graph.get_keyword_statistic("undated_ads")
    dated_clicks = clicks - graph.get_keyword_statistic("undated_clicks")
    return np.where(dated_ad_counts > 0, dated_clicks, 0), dated_ad_counts


def _compute_median_clicks_per_ad(graph: Graph) -> float:
    """Keywords that few ads have get few clicks, so the mean over all pairs would be too high a prior."""
    clicks, ad_counts = _get_period_totals(graph)
    is_clicked = clicks > 0
    if not is_clicked.any():
        return 1.0
    return float(np.median(clicks[is_clicked] / ad_counts[is_clicked]))


def compute_poisson_deviance(clicks: np.ndarray, expected_clicks: np.ndarray) -> float:
    """Measures the error of predicted counts.

    Args:
        clicks: [pairs] observed counts.
        expected_clicks: [pairs] positive predictions.

    Returns:
        The mean Poisson deviance. Lower is better, and 0 is exact.
    """
    log_ratios = np.log(np.maximum(clicks, _LOG_EPSILON) / expected_clicks)
    return float(2 * np.mean(clicks * log_ratios - clicks + expected_clicks))
