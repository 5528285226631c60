"""Answers one query from an experiment's outside table, for the server and for `hetmatch suggest`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from hetmatch_tf.notices import get_notice
from hetmatch_tf.pipeline import outside_lists
from hetmatch_tf.policy.rejections import list_spelling_keys
from hetmatch_tf.query import MAX_KEYWORDS, Query
from hetmatch_tf.text.normalization import normalize_keyword

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Answer, Recommender

_NO_LIST_NOTICE = "The ad has no list of suggestions yet."
_UNLISTED_NOTICE = "Only the keywords on this ad's list of suggestions have a score."


def answer_from_table(
    recommender: "Recommender", query: Query, ad_node: int, ad_rows: pl.DataFrame, version: int
) -> "Answer":
    """Applies a query's options and the policy to an ad's list.

    Args:
        recommender: The version of the other arm, which provides the policy and the defaults.
        query: The query.
        ad_node: The result of `recommender.find_ad_node`.
        ad_rows: `ad_id` and `keyword` of the ad's rows in the table, best first. Empty for a new ad.
        version: The table's version number.

    Returns:
        The answer, without a category.
    """
    from hetmatch_tf.recommender import Answer

    requested_texts = set(map(normalize_keyword, query.keywords or ()))
    if query.keywords is None:
        top_k = query.top_k or recommender.defaults.top_k
        exclude = query.exclude or recommender.defaults.exclude
        rows = _remove_spellings(ad_rows, query.exclude_keywords)
    else:
        top_k = MAX_KEYWORDS
        exclude = "none"
        rows = ad_rows.filter(pl.col("keyword").is_in(list(requested_texts)))
    policy = recommender.graph.policy
    rows = outside_lists.filter_eligible_rows(rows, policy, exclude)
    suggestions = outside_lists.format_suggestions(rows, top_k).drop("ad_id")

    is_removed = bool(policy.find_removed_ads(np.array([ad_node]))[0])
    notice = get_notice(is_removed, False, len(suggestions), top_k)
    if query.keywords is not None and not is_removed:
        notice = None if len(suggestions) == len(requested_texts) else _UNLISTED_NOTICE
    elif ad_rows.is_empty() and not is_removed:
        notice = _NO_LIST_NOTICE
    return Answer(suggestions, None, notice, version)


def _remove_spellings(rows: pl.DataFrame, keywords: Sequence[str]) -> pl.DataFrame:
    """Removes `keywords`, with their plurals, other spacings and other word orders."""
    if not keywords or rows.is_empty():
        return rows
    texts = filter(None, map(normalize_keyword, keywords))
    keys = {key for text in texts for key in list_spelling_keys(text)}
    return rows.filter([keys.isdisjoint(list_spelling_keys(text)) for text in rows["keyword"]])
