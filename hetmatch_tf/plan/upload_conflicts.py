"""Finds the rows of an upload that are valid alone, but not together with the others."""

import polars as pl

from hetmatch_tf.plan.blocking import find_blocked_texts
from hetmatch_tf.plan.codes import IS_ADDITION, IS_BID_CHANGE, IS_NEGATIVE, IS_PAUSE
from hetmatch_tf.plan.upload_validation import (
    AD_GROUP_KEY,
    IS_UNREFUSED,
    refuse_rows,
)
from hetmatch_tf.text.normalization import normalize_keywords


def refuse_duplicates(rows: pl.DataFrame) -> pl.DataFrame:
    """Leaves at most one row for each target, because a platform may reject a file that repeats one.

    Args:
        rows: Review rows, with `refused`.

    Returns:
        `rows` with more refusals. A pause takes precedence over a bid, and different bids refuse each other.
    """
    text = pl.lit(normalize_keywords(rows["keyword"]))
    named_target = pl.concat_str(
        *(pl.col(name).fill_null("") for name in [*AD_GROUP_KEY, "match_type"]), text, separator="\n"
    )
    # Google's keyword ids are unique only within an ad group.
    identified_target = pl.concat_str(
        pl.coalesce("ad_group_id", "ad_group"),
        pl.col("campaign").fill_null(""),
        "target_kind",
        "keyword_id",
        separator="\n",
    )
    rows = rows.with_columns(target=pl.coalesce(identified_target, named_target), is_negative=IS_NEGATIVE)
    key = ["target", "is_negative"]
    has_pause = (IS_PAUSE & IS_UNREFUSED).any().over(key)
    rows = refuse_rows(rows, (~IS_PAUSE & has_pause, "another row pauses the same target"))
    bid_count = pl.col("bid").filter(IS_UNREFUSED).n_unique().over(key)
    rows = refuse_rows(
        rows,
        ((IS_ADDITION | IS_BID_CHANGE) & (bid_count > 1), "another row has another bid for the same target"),
        (IS_UNREFUSED.cum_sum().over(key) > 1, "repeats an earlier row"),
    )
    return rows.drop(key)


def refuse_harmful_negatives(rows: pl.DataFrame, review: pl.DataFrame, platform: str) -> pl.DataFrame:
    """Refuses the negatives that would block a keyword, or lose the traffic that they were meant to move.

    Args:
        rows: The rows of an upload, with `refused`. The `status` of an addition is the one to upload.
        review: Every row of the review table. Its `bid` rows name active keywords.
        platform: A key of `UPLOAD_FORMATS`.

    Returns:
        `rows` with more refusals.
    """
    rows = rows.with_row_index("row_index")
    negatives = rows.filter(IS_NEGATIVE, IS_UNREFUSED)
    if negatives.is_empty():
        return rows.drop("row_index")
    additions = rows.filter(IS_ADDITION, IS_UNREFUSED)
    pauses = rows.filter(IS_PAUSE, IS_UNREFUSED)
    bid_keywords = review.filter(IS_BID_CHANGE, pl.col("target_kind") != "automatic")
    bid_keywords = bid_keywords.join(
        pauses, [*AD_GROUP_KEY, "keyword", "match_type"], "anti", nulls_equal=True
    )
    keywords = pl.concat([additions, bid_keywords], how="diagonal")

    moved_indices = _find_moved_negatives(negatives, additions.filter(status="enabled"), platform)
    blocked_keywords = _find_blocked_keywords(negatives, keywords, platform)
    rows = rows.join(blocked_keywords, "row_index", "left", maintain_order="left")
    is_stranded = (
        IS_NEGATIVE & pl.col("move_id").is_not_null() & ~pl.col("row_index").is_in(moved_indices.implode())
    )
    rows = refuse_rows(
        rows,
        (is_stranded, "its query moves to a new keyword, and this file does not enable one that matches it"),
        (
            pl.col("blocked_keyword").is_not_null(),
            pl.format("would block the keyword '{}'", "blocked_keyword"),
        ),
    )
    return rows.drop("row_index", "blocked_keyword")


def _find_moved_negatives(negatives: pl.DataFrame, additions: pl.DataFrame, platform: str) -> pl.Series:
    """Returns the `row_index` of each source negative whose query one of `additions` receives."""
    is_as_planned = (pl.col("keyword") == pl.col("original_keyword")).fill_null(False)
    negatives = negatives.drop_nulls("move_id").with_columns(is_as_planned=is_as_planned)
    additions = additions.drop_nulls("move_id")
    planned_indices = negatives.filter("is_as_planned").join(
        additions.filter(is_as_planned), "move_id", "semi"
    )
    # After an edit, the keyword must still match the query. It matches at least what a negative would block.
    rules = additions.select("match_type", ad="move_id", text="keyword", platform=pl.lit(platform))
    matches = find_blocked_texts(
        rules, negatives.select(ad="move_id", text="keyword"), include_misspellings=False
    )
    return pl.concat([planned_indices["row_index"], negatives["row_index"].gather(matches["text_index"])])


def _find_blocked_keywords(negatives: pl.DataFrame, keywords: pl.DataFrame, platform: str) -> pl.DataFrame:
    """Returns the `row_index` of each negative that blocks one of `keywords`, and a `blocked_keyword`."""
    # An edited row may have lost its ids, so names come first.
    campaign = pl.coalesce("campaign", "campaign_id", pl.lit(""))
    scope = pl.concat_str(campaign, pl.coalesce("ad_group", "ad_group_id"), separator="\n", ignore_nulls=True)
    rules = negatives.select("row_index", "match_type", ad=scope, text="keyword", platform=pl.lit(platform))
    texts = pl.concat(
        [keywords.select(ad=scope, text="keyword"), keywords.select(ad=campaign, text="keyword")]
    )
    matches = find_blocked_texts(rules, texts, include_misspellings=False).unique("rule", keep="first")
    return pl.DataFrame(
        {
            "row_index": rules["row_index"].gather(matches["rule"]),
            "blocked_keyword": texts["text"].gather(matches["text_index"]),
        }
    )
