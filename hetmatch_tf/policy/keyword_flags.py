"""The part of eligibility that is the same for every ad. The graph stores it with each keyword."""

import polars as pl

from hetmatch_tf.text.contact_details import has_contact_details

KEYWORD_FLAGS = ("contact", "blocked", "known", "offered")

# Without sessions, this many clicks show several people. In Best Buy's search logs, one session makes at most
# 5 clicks for one query.
MIN_SESSIONLESS_CLICKS = 10


def build_private_flag(has_several_advertisers: bool) -> pl.Expr:
    """Decides which queries only the ads that received them may be offered.

    Args:
        has_several_advertisers: Whether the logs name more than one advertiser. A query without a bid is
            always private if one session alone seems to have typed it. With several advertisers, it is also
            private unless `keywords` lists it or the logs show that several people typed it.

    Returns:
        A Boolean expression over these columns of a keyword: `in_keywords` (the `keywords` table lists it),
        `bid_count`, `one_session` (all its rows with a session have the same one; null if none has),
        `sessionless_clicks`, and `sessionless_advertisers` (the known advertisers that received those).
    """
    has_several_sessions = pl.col("one_session").not_().fill_null(False)
    has_many_clicks = pl.col("sessionless_clicks") >= MIN_SESSIONLESS_CLICKS
    # A `keywords` table may list every logged query, so a listing does not outweigh a single session.
    is_private = pl.col("one_session").fill_null(False) & ~has_many_clicks
    if has_several_advertisers:
        has_several_receivers = has_many_clicks & (pl.col("sessionless_advertisers") > 1)
        is_private |= ~(has_several_sessions | has_several_receivers | pl.col("in_keywords"))
    return is_private & (pl.col("bid_count") == 0)


def add_eligibility_flags(keywords: pl.DataFrame) -> pl.DataFrame:
    """Decides which keywords any ad may be offered.

    Args:
        keywords: One row for each keyword, with `text` and these Boolean columns: `blocked` (by a negative
            for every ad), `listed` (in the `keywords` or `auctions` table), and `has_pairs` and `private`
            (see `build_private_flag`), which are null if no pair of this variant has the keyword.

    Returns:
        The table with four more Boolean columns. `contact`: it has contact details. `known`: it occurs in
        this variant of the graph. `allowed`: an ad that received this query may be offered it. `offered`:
        every ad may be offered it.
    """
    keywords = keywords.with_columns(
        contact=has_contact_details(pl.col("text")),
        known=pl.col("listed") | pl.col("has_pairs").is_not_null(),
    )
    is_allowed = pl.col("known") & ~pl.col("contact") & ~pl.col("blocked")
    is_private = pl.col("private").fill_null(False)
    return keywords.with_columns(allowed=is_allowed, offered=is_allowed & ~is_private)
