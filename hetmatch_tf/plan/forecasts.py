"""Computes the starting bid of a new keyword, and the clicks, conversions and spend to expect from it."""

import polars as pl

from hetmatch_tf.plan.batches import TARGET_KEY, AccountBatch
from hetmatch_tf.plan.bid_limits import limit_bids

# A query's cost per click is averaged with this many clicks at the usual cost per click.
_PRIOR_CLICKS = 3
# Each click lets a query's cost per click count as this fraction further above the usual one.
_MAX_PREMIUM_PER_CLICK = 0.5
# An ad with fewer clicks takes the usual cost per click of its account.
_MIN_AD_CLICKS = 10
_BID_TOLERANCE = 1e-6
_COST_PER_CLICK = pl.when(pl.col("clicks") > 0, pl.col("cost") > 0).then(pl.col("cost") / pl.col("clicks"))


def add_forecasts(candidates: pl.DataFrame, batch: AccountBatch, max_bid: float) -> pl.DataFrame:
    """Adds the bid, the forecasts and the effects of each candidate.

    Args:
        candidates: A table with ad, account, source_ad, term, clicks, cost, rate, max_cpa, market_bid, and
            two totals for the whole period of the logs: expected_clicks, and the bought_clicks that the
            account has already. source_ad and clicks are null for a suggestion of the model.
        batch: The accounts.
        max_bid: The highest bid; 0 for no limit.

    Returns:
        `candidates` with bid, is_affordable (false if the platform's minimum bid exceeds what `max_bid` or
        the target allows), money_at_stake, and for one day the `rows.FORECASTS`, spend_change and
        conversion_change. A value is null if the logs cannot give it.
    """
    ad_columns = batch.ads.select("ad", "platform", "currency", "default_bid", "bid_strategy")
    rows = candidates.join(ad_columns, "ad", "left", maintain_order="left")
    rows = _add_usual_prices(rows, batch)
    rows = rows.join(_find_source_bids(batch), ["source_ad", "term"], "left", maintain_order="left")
    max_price = pl.min_horizontal(pl.col("rate") * pl.col("max_cpa"), pl.lit(max_bid or None, pl.Float64))
    # The new keyword takes over the query's auctions. A bid of their mean price would lose the dearer ones.
    uncapped_bid = pl.max_horizontal(_estimate_price(), "source_bid")
    # An empty bid would become the ad group's default bid, which may be above `max_price`.
    rows = rows.with_columns(max_price=max_price, bid=pl.min_horizontal(uncapped_bid, max_price))
    highest_bids = limit_bids(rows.with_columns(bid="max_price"), round_down=True)
    rows = rows.with_columns(bid=pl.min_horizontal(limit_bids(rows), highest_bids))

    is_automated = pl.col("bid_strategy").eq_missing("automated")
    exceeds_max_price = (pl.col("bid") > pl.col("max_price") + _BID_TOLERANCE).fill_null(False)
    price = (
        pl.when(is_automated)
        .then(pl.coalesce(_COST_PER_CLICK, _estimate_price()))
        .when(pl.col("bid") <= pl.col("source_bid") + _BID_TOLERANCE)
        .then(pl.min_horizontal(_COST_PER_CLICK, "bid"))
        .otherwise("bid")
    )
    day_count = batch.day_count or 1
    clicks = pl.col("expected_clicks")
    new_clicks = clicks - pl.col("bought_clicks")
    # A lower bid is not counted as a saving, because it would also lose clicks.
    price_increase = (price - _COST_PER_CLICK).clip(0).fill_null(0)
    return rows.with_columns(
        bid=pl.when(~is_automated).then("bid"),
        is_affordable=is_automated | ~exceeds_max_price,
        expected_clicks=clicks / day_count,
        expected_conversions=clicks * pl.col("rate") / day_count,
        expected_spend=clicks * price / day_count,
        spend_change=(new_clicks * price + pl.col("bought_clicks") * price_increase) / day_count,
        conversion_change=new_clicks * pl.col("rate") / day_count,
        money_at_stake=pl.coalesce("cost", clicks * price, 0.0),
    ).drop(ad_columns.columns[1:])


def _find_source_bids(batch: AccountBatch) -> pl.DataFrame:
    """Returns source_ad, term and source_bid: the manual bid of the target that bought most of its clicks."""
    manual_ads = batch.ads.filter(pl.col("bid_strategy").ne_missing("automated")).select("ad", "default_bid")
    targets = batch.targets.join(manual_ads, "ad")
    bids = targets.select(*TARGET_KEY, source_bid=pl.coalesce("bid", "default_bid"))
    terms = batch.terms.select(*TARGET_KEY, "term", "clicks").join(bids, TARGET_KEY, nulls_equal=True)
    terms = terms.sort("clicks", "source_bid", descending=True, nulls_last=True)
    return terms.unique(["ad", "term"], keep="first").select("term", "source_bid", source_ad="ad")


def _add_usual_prices(rows: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Adds the median cost per click and the median bid of each row's ad and account."""
    terms = batch.terms.select("account", "ad", "clicks", price=_COST_PER_CLICK).drop_nulls().sort("price")
    median_price = pl.col("price").filter(2 * pl.col("clicks").cum_sum() >= pl.sum("clicks")).first()
    ad_prices = terms.group_by("ad").agg(pl.sum("clicks"), ad_price=median_price)
    ad_prices = ad_prices.filter(pl.col("clicks") >= _MIN_AD_CLICKS).select("ad_price", price_ad="ad")
    bids = batch.targets.filter(pl.col("bid") > 0)
    rows = rows.with_columns(price_ad=pl.coalesce("source_ad", "ad"))
    for statistics, key in (
        (ad_prices, "price_ad"),
        (terms.group_by("account").agg(account_price=median_price), "account"),
        (bids.group_by("ad").agg(ad_bid=pl.median("bid")), "ad"),
        (bids.group_by("account").agg(account_bid=pl.median("bid")), "account"),
    ):
        rows = rows.join(statistics, key, "left", maintain_order="left")
    return rows


def _estimate_price() -> pl.Expr:
    """Shrinks a query's cost per click toward the usual one. Without it, takes the most specific price."""
    clicks = pl.col("clicks")
    usual_price = pl.coalesce("ad_price", "account_price")
    own_price = _COST_PER_CLICK.clip(upper_bound=usual_price * (1 + _MAX_PREMIUM_PER_CLICK * clicks))
    shrunk_price = (clicks * own_price + _PRIOR_CLICKS * usual_price) / (clicks + _PRIOR_CLICKS)
    fallbacks = ("market_bid", "ad_bid", "ad_price", "default_bid", "account_bid", "account_price")
    return pl.coalesce(shrunk_price, *(pl.when(pl.col(name) > 0).then(name) for name in fallbacks))
