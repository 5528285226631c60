"""SLPM section 3.1.4: what the logs say about a keyword, whichever ad it is a candidate for."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hetmatch_tf.graph.store import Graph

_LOGGED_NAMES = (
    "ads",
    "clicks",
    "item_clicks",
    "impressions",
    "conversions",
    "bid_count",
    "bidders",
    "searches",
    "quality",
    "bid_price",
)
_RATE_NAMES = ("click_rate", "click_cost", "conversion_rate")
STATISTIC_NAMES = (*_LOGGED_NAMES, *_RATE_NAMES, "words", "characters")

# The weight of the overall rate in a keyword's rate, in units of the denominator.
_PRIOR_COUNT = 5
_EPSILON = 1e-9


def compute_node_statistics(graph: Graph) -> pl.DataFrame:
    """Computes the statistics of every keyword node.

    Args:
        graph: The graph variant.

    Returns:
        One row for each node, and a float32 column of log(1 + value) for each of `STATISTIC_NAMES` that is
        positive for some keyword.
    """
    has_impressions = pl.col("impressions").sum() > 0
    statistics = graph.keywords.select(
        *_LOGGED_NAMES,
        click_rate=_build_relative_rate("clicks", "impressions") * has_impressions,
        click_cost=_build_relative_rate("cost", "clicks"),
        conversion_rate=_build_relative_rate("conversions", "clicks"),
        words=pl.Series(graph.get_texts("keyword").title.lengths),
        characters=pl.col("keyword").str.len_chars(),
    )
    statistics = _apply_log_scale(statistics)
    return statistics.select(column.name for column in statistics if (column > 0).any())


def compute_text_statistics(texts: pl.Series, word_counts: np.ndarray, names: Sequence[str]) -> pl.DataFrame:
    """Computes the statistics of keywords that the logs do not have: no counts, and the overall rates.

    Args:
        texts: The keywords.
        word_counts: [len(texts)] The number of words in each.
        names: The columns of `compute_node_statistics`.

    Returns:
        One row for each text, with the columns `names`.
    """
    statistics = pl.DataFrame({"words": word_counts, "characters": texts.str.len_chars()})
    statistics = statistics.with_columns(pl.lit(0).alias(name) for name in _LOGGED_NAMES)
    statistics = statistics.with_columns(pl.lit(1).alias(name) for name in _RATE_NAMES)
    return _apply_log_scale(statistics).select(names)


def _build_relative_rate(numerator: str, denominator: str) -> pl.Expr:
    """The smoothed ratio of two columns, as a multiple of the ratio of their totals."""
    overall_rate = pl.col(numerator).sum() / (pl.col(denominator).sum() + _EPSILON)
    smoothed_rate = (pl.col(numerator) + _PRIOR_COUNT * overall_rate) / (pl.col(denominator) + _PRIOR_COUNT)
    return smoothed_rate / (overall_rate + _EPSILON)


def _apply_log_scale(statistics: pl.DataFrame) -> pl.DataFrame:
    return statistics.select(pl.all().cast(pl.Float32).fill_null(0).clip(0).log1p())
