"""Turns the rows of an experiment's outside table into suggestions, for the server and for batch scoring."""

import polars as pl

from hetmatch_tf.policy.eligibility import Eligibility, EligibilityPolicy

TABLE_SOURCE = "table"
TABLE_REASON = "On the list of suggestions for this ad."
_SCORE_DECIMALS = 6


def filter_eligible_rows(rows: pl.DataFrame, policy: EligibilityPolicy, exclude: str) -> pl.DataFrame:
    """Applies the rules that a model's own lists obey.

    Args:
        rows: Rows of the stored table.
        policy: The policy of the experiment's model version, which follows the blocks.
        exclude: "bid", "seen" or "none".

    Returns:
        The eligible rows, in their order.
    """
    if rows.is_empty():
        return rows
    return rows.filter(policy.check_texts(rows["ad_id"], rows["keyword"], exclude) == Eligibility.ELIGIBLE)


def format_suggestions(rows: pl.DataFrame, top_k: int) -> pl.DataFrame:
    """Numbers each ad's rows from 1, and adds the other columns of a suggestion.

    Args:
        rows: `ad_id` and `keyword`, with each ad's best row first.
        top_k: The maximum number of rows for each ad.

    Returns:
        The columns of `Recommender.suggest_batch`. `score` is 1 / `rank`, and the statistics are null.
    """
    rank = pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("ad_id")
    null_number = pl.lit(None, pl.Float64)
    return (
        rows.select("ad_id", "keyword", rank=rank)
        .filter(pl.col("rank") <= top_k)
        .with_columns(
            score=(1 / pl.col("rank")).round(_SCORE_DECIMALS),
            expected_clicks=null_number,
            searches=null_number,
            competition=pl.lit(None, pl.Int32),
            bid_low=null_number,
            bid_high=null_number,
            reason=pl.lit(TABLE_REASON),
            source=pl.lit(TABLE_SOURCE),
            variants=pl.lit([], pl.List(pl.String)),
            rival_brand=pl.lit(None, pl.Boolean),
        )
    )
