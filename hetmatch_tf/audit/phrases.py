"""Totals the search terms by the phrases of one to three words that they contain."""

import numpy as np
import polars as pl
from scipy import special

from hetmatch_tf.audit.metrics import COST_RATIOS, METRIC_SUMS, divide_or_null
from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.batches import METRICS
from hetmatch_tf.text.stop_words import STOP_WORDS

MAX_PHRASE_WORDS = 3
# A phrase of one query says no more than that query does.
MIN_QUERY_COUNT = 2
# A phrase gets a verdict if traffic at the target would give so extreme a result less often than this.
MAX_P_VALUE = 0.05
_SUMS = [*METRIC_SUMS, *map(sum_or_null, ["excess_cost", "target_conversions", "settled_target_conversions"])]


def summarize_phrases(terms: pl.DataFrame) -> pl.DataFrame:
    """Totals each phrase over the queries that contain it, and compares it with the target.

    Args:
        terms: `ConversionModel.terms`, with `excess_cost`.

    Returns:
        One row for each account and phrase, by descending absolute `excess_cost`. Its `verdict` is "winner",
        "loser" or "unclear".
    """
    target_conversions = divide_or_null("cost", "max_cpa")
    queries = terms.filter(~pl.col("is_product")).with_columns(
        target_conversions=target_conversions,
        settled_target_conversions=target_conversions * divide_or_null("settled_clicks", "clicks"),
    )
    queries = queries.group_by("account", "term").agg(_SUMS).with_row_index("query_index")
    phrases = (
        _list_phrases(queries)
        .filter(pl.len().over("account", "phrase") >= MIN_QUERY_COUNT)
        .join(queries.lazy().drop("account"), "query_index")
        .group_by("account", "phrase", "word_count")
        .agg(*_SUMS, query_count=pl.len())
        .sort(
            pl.col("excess_cost").abs().round(2),
            "clicks",
            "phrase",
            descending=[True, True, False],
            nulls_last=True,
        )
        .collect()
    )
    return phrases.with_columns(verdict=_build_verdict(phrases)).select(
        "account", "phrase", "verdict", "excess_cost", "word_count", "query_count", *METRICS, *COST_RATIOS
    )


def _list_phrases(queries: pl.DataFrame) -> pl.LazyFrame:
    """Lists each query's distinct phrases, other than those that have only function words."""
    words = (
        queries.lazy().select("account", "query_index", word=pl.col("term").str.split(" ")).explode("word")
    )
    words = words.with_columns(is_stop_word=pl.col("word").is_in(sorted(STOP_WORDS)))
    phrase_tables = []
    for word_count in range(1, MAX_PHRASE_WORDS + 1):
        offsets = range(0, -word_count, -1)
        phrase = pl.concat_str([pl.col("word").shift(offset) for offset in offsets], separator=" ")
        is_in_one_query = pl.col("query_index").shift(offsets[-1]) == pl.col("query_index")
        has_only_stop_words = pl.all_horizontal(pl.col("is_stop_word").shift(offset) for offset in offsets)
        phrases = words.with_columns(phrase=phrase, word_count=word_count)
        phrases = phrases.filter(is_in_one_query & ~has_only_stop_words)
        phrase_tables.append(phrases.select("account", "query_index", "phrase", "word_count"))
    return pl.concat(phrase_tables).unique()


def _build_verdict(phrases: pl.DataFrame) -> pl.Expr:
    """Tests each phrase's conversions against a Poisson count whose mean is what the target requires."""
    conversions = phrases["conversions"].to_numpy()
    # The regularized gamma functions are the Poisson tails, and also accept fractional conversions.
    lower_tail = special.gammaincc(conversions + 1, phrases["settled_target_conversions"].to_numpy())
    upper_tail = np.where(
        conversions > 0, special.gammainc(conversions, phrases["target_conversions"].to_numpy()), 1
    )
    is_loser = (pl.col("excess_cost") > 0) & pl.lit(pl.Series(lower_tail < MAX_P_VALUE))
    is_winner = (pl.col("excess_cost") < 0) & pl.lit(pl.Series(upper_tail < MAX_P_VALUE))
    return (
        pl.when(is_loser)
        .then(pl.lit("loser"))
        .when(is_winner)
        .then(pl.lit("winner"))
        .otherwise(pl.lit("unclear"))
    )
