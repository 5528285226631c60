"""Statistics of each keyword, over all ads and items."""

import polars as pl

from hetmatch_tf.policy.keyword_flags import build_private_flag

# With fewer bidders, a bid range would come close to revealing one competitor's bid.
MIN_BIDDERS = 5
_BID_SIGNIFICANT_DIGITS = 2


def compute_keyword_statistics(pairs: pl.DataFrame, has_several_advertisers: bool) -> pl.DataFrame:
    """Aggregates pairs by keyword.

    Args:
        pairs: All the pairs of some keywords, with the columns of `merge_pairs` and three more: `advertiser`,
            which is null for a pair with an item; `has_known_owner` (see `find_ads_with_known_owner`); and
            `in_keywords`, whether the `keywords` table lists the keyword.
        has_several_advertisers: See `build_private_flag`.

    Returns:
        One row for each `keyword`, with the Boolean `private` and these float32 columns: the totals `clicks`
        and `undated_clicks` (on ads), `item_clicks`, `impressions`, `cost` and `conversions`; the counts
        `ads` (with a click or a bid), `undated_ads` (whose clicks are all undated), `bid_count` (ads with a
        bid) and `bidders` (a lower bound on the advertisers); the means `quality` (by click) and `bid_price`
        (by ad); and `bid_low` and `bid_high`, which are null unless `MIN_BIDDERS` known advertisers have a
        bid amount.
    """
    is_ad_pair = pl.col("advertiser").is_not_null()
    is_bid = pl.col("is_bid")
    clicks = pl.col("clicks")
    contributions = pairs.with_columns(
        item_clicks=clicks * ~is_ad_pair,
        clicks=clicks * is_ad_pair,
        undated_clicks=pl.col("undated_clicks") * is_ad_pair,
        ads=is_ad_pair & (is_bid | (clicks > 0)),
        undated_ads=is_ad_pair & (clicks > 0) & (pl.col("undated_clicks") == clicks),
        bid_count=is_bid,
    )
    totals = contributions.group_by("keyword").agg(
        pl.sum("clicks", "item_clicks", "impressions", "cost", "conversions", "ads", "bid_count"),
        pl.sum("undated_clicks", "undated_ads", "sessionless_clicks"),
        pl.first("in_keywords"),
        quality=pl.col("quality_sum").sum() / pl.col("quality_count").sum(),
        bid_price=pl.col("price").mean(),
        one_session=pl.col("first_session").min() == pl.col("last_session").max(),
    )

    owned_pairs = pairs.filter("has_known_owner")
    bids = owned_pairs.filter(is_bid)
    sessionless_pairs = owned_pairs.filter(pl.col("sessionless_clicks") > 0)
    statistics = totals.join(_count_advertisers(bids, "bidders"), "keyword", "left")
    statistics = statistics.join(
        _count_advertisers(sessionless_pairs, "sessionless_advertisers"), "keyword", "left"
    )
    statistics = statistics.with_columns(pl.col("sessionless_advertisers").fill_null(0)).with_columns(
        private=build_private_flag(has_several_advertisers),
        # The ads without a known owner may all have one owner, who may be one of the known bidders.
        bidders=pl.when(pl.col("bid_count") > 0).then(pl.col("bidders").fill_null(1)),
    )
    statistics = statistics.drop(
        "in_keywords", "one_session", "sessionless_clicks", "sessionless_advertisers"
    )
    statistics = statistics.with_columns(pl.exclude("keyword", "private").cast(pl.Float32).fill_nan(None))
    return statistics.join(_compute_bid_ranges(bids), "keyword", "left")


def _count_advertisers(pairs: pl.DataFrame, count_column: str) -> pl.DataFrame:
    return pairs.select("keyword", "advertiser").unique().group_by("keyword").len(count_column)


def _compute_bid_ranges(bids: pl.DataFrame) -> pl.DataFrame:
    """Averages the lower and the upper half of advertisers' bids. A quantile would reveal a bid."""
    price = pl.col("price")
    advertiser_prices = bids.drop_nulls("price").group_by("keyword", "advertiser").agg(price.mean())
    price_rank = price.rank("ordinal").over("keyword")
    bidder_count = pl.len().over("keyword")
    # With an odd count, the median bid is in both halves.
    halves = advertiser_prices.with_columns(
        is_lower=price_rank <= (bidder_count + 1) // 2,
        is_upper=price_rank > bidder_count // 2,
    ).filter(bidder_count >= MIN_BIDDERS)

    def average_half(half_column: str) -> pl.Expr:
        return price.filter(half_column).mean().cast(pl.Float32).round_sig_figs(_BID_SIGNIFICANT_DIGITS)

    return halves.group_by("keyword").agg(bid_low=average_half("is_lower"), bid_high=average_half("is_upper"))
