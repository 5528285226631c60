"""Removes the rows of a plan that repeat or contradict another row."""

import polars as pl

from hetmatch_tf.plan.blocking import find_blocked_texts
from hetmatch_tf.plan.codes import IS_ADDITION, IS_NEGATIVE, IS_PAUSE
from hetmatch_tf.text.normalization import normalize_keywords

_TARGET_KEY = ["ad", "text", "match_type"]
_IS_SOURCE_NEGATIVE = IS_NEGATIVE & pl.col("move_id").is_not_null()


def remove_conflicts(rows: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Makes the rows of the four actions consistent, so that all of them can be applied together.

    A pause takes precedence over a bid change or an addition of the same target, and a negative against
    wasted spend over an addition that it blocks. An addition takes precedence over the source negative of
    another addition. A source negative is removed with its addition.

    Args:
        rows: Rows of `ROW_SCHEMA`. Of two rows with the same change, the first is kept.
        ads: Rows of `select_ads`.

    Returns:
        The remaining rows, in their order.
    """
    rows = rows.with_row_index("row").with_columns(text=normalize_keywords(rows["keyword"]))
    is_paused_target = IS_PAUSE.any().over(_TARGET_KEY)
    rows = rows.filter(IS_PAUSE | IS_NEGATIVE | ~is_paused_target)
    rows = rows.filter(~pl.col("row").is_in(_find_blocking_conflicts(rows, ads).implode()))
    has_addition = IS_ADDITION.any().over("move_id")
    rows = rows.filter(~_IS_SOURCE_NEGATIVE | has_addition)
    return rows.unique(["action", *_TARGET_KEY], keep="first", maintain_order=True).drop("row", "text")


def _find_blocking_conflicts(rows: pl.DataFrame, ads: pl.DataFrame) -> pl.Series:
    """Returns the `row` to remove from each pair of a negative and an addition that it blocks."""
    additions = rows.filter(IS_ADDITION)
    negatives = rows.filter(IS_NEGATIVE).join(additions, "ad", "semi")
    if negatives.is_empty():
        return rows["row"].clear()
    negatives = negatives.join(ads.select("ad", "platform"), "ad")
    rules = negatives.select("ad", "platform", "text", "match_type")
    pairs = find_blocked_texts(rules, additions.select("ad", "text"))
    blocking_negatives = negatives[pairs["rule"]].with_columns(
        addition_row=additions["row"].gather(pairs["text_index"])
    )
    return blocking_negatives.select(pl.when(_IS_SOURCE_NEGATIVE).then("row").otherwise("addition_row"))[
        "row"
    ]
