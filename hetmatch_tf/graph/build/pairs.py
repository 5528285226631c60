"""Aggregates click and bid rows into one row for each pair of an ad or an item and a keyword."""

from collections.abc import Collection
from typing import Any

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null

_SUMMED_COLUMNS = (
    *("clicks", "impressions", "cost", "conversions", "quality_sum", "quality_count"),
    *("undated_clicks", "sessionless_clicks"),
)
# A bid may be years older than the click log, so only `first_time` includes the times of bids.
TIME_COLUMNS = ("first_time", "first_click", "last_time")
# The smallest and the largest session key. They are equal if all of a pair's rows come from one session.
SESSION_COLUMNS = ("first_session", "last_session")

_PAIR_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(_SUMMED_COLUMNS, pl.Float64),
    **dict.fromkeys(TIME_COLUMNS, pl.Datetime("us")),
    **dict.fromkeys(SESSION_COLUMNS, pl.UInt64),
    "is_bid": pl.Boolean,
    "price": pl.Float64,
}

# Each aggregation is associative, because it is applied within a split and again across splits.
_AGGREGATIONS = {
    **{column: sum_or_null(column) for column in _SUMMED_COLUMNS},
    **{column: pl.min(column) for column in ("first_time", "first_click", "first_session")},
    **{column: pl.max(column) for column in ("last_time", "last_session", "is_bid", "price")},
}


def aggregate_clicks(clicks: pl.DataFrame, node_type: str, logged_columns: Collection[str]) -> pl.DataFrame:
    """Aggregates the click rows of one split, so that fewer rows are shuffled.

    Args:
        clicks: Rows of `ad_clicks` or `item_clicks`, with keys in the columns `node_type`, `keyword` and,
            if sessions are logged, `session`.
        node_type: "ad" or "item".
        logged_columns: The columns that the logs have for this table.

    Returns:
        One row for each pair: the keys, and the pair columns that the logs provide.
    """
    count = pl.col("count")
    metrics = {"clicks": count}
    metrics |= {column: pl.col(column) for column in _SUMMED_COLUMNS if column in logged_columns}
    if "quality" in logged_columns:
        metrics["quality_sum"] = pl.col("quality") * count
        metrics["quality_count"] = pl.col("quality").is_not_null() * count
    if "time" in logged_columns:
        metrics |= dict.fromkeys(TIME_COLUMNS, pl.col("time"))
        metrics["undated_clicks"] = pl.col("time").is_null() * count
    metrics["sessionless_clicks"] = pl.col("session_id").is_null() * count
    if "session_id" in logged_columns:
        metrics |= dict.fromkeys(SESSION_COLUMNS, pl.col("session"))
    return _aggregate_by_pair(clicks.select(node_type, "keyword", **metrics), node_type)


def convert_bids_to_pairs(bids: pl.DataFrame) -> pl.DataFrame:
    """Converts bid rows to input rows of `merge_pairs`.

    Args:
        bids: All the bid rows of some ads: keys in `ad` and `keyword`, and any of `bid` and `time`.

    Returns:
        One row for each bid: `ad`, `keyword`, `is_bid`, `price` and, if bids have times, `first_time`. With
        times, `price` is null except in the latest rows of a pair that have a bid amount.
    """
    price = pl.col("bid") if "bid" in bids.columns else pl.lit(None, pl.Float64)
    if "time" not in bids.columns:
        return bids.select("ad", "keyword", price=price, is_bid=True)
    price_time = pl.when(price.is_not_null()).then("time")
    is_latest = price_time.eq_missing(price_time.max().over("ad", "keyword"))
    return bids.select("ad", "keyword", price=pl.when(is_latest).then(price), is_bid=True, first_time="time")


def merge_pairs(partial_pairs: pl.DataFrame, node_type: str) -> pl.DataFrame:
    """Merges the results of `aggregate_clicks` and `convert_bids_to_pairs` for one shard.

    Args:
        partial_pairs: Any number of rows for each pair.
        node_type: "ad" or "item".

    Returns:
        One row for each pair: the keys `node_type` and `keyword`, then `clicks`, `impressions`, `cost`,
        `conversions`, `quality_sum`, `quality_count`, `undated_clicks` (null if the table has no `time`),
        `sessionless_clicks`, `TIME_COLUMNS`, `SESSION_COLUMNS`, `is_bid` and `price`. `clicks` and `is_bid`
        are never null. Any other value that no row provides is null, not 0.
    """
    pairs = _aggregate_by_pair(partial_pairs, node_type)
    absent_columns = {
        column: pl.lit(None, dtype) for column, dtype in _PAIR_SCHEMA.items() if column not in pairs.columns
    }
    pairs = pairs.with_columns(**absent_columns).select(node_type, "keyword", *_PAIR_SCHEMA)
    return pairs.with_columns(pl.col("clicks").fill_null(0), pl.col("is_bid").fill_null(False))


def _aggregate_by_pair(rows: pl.DataFrame, node_type: str) -> pl.DataFrame:
    aggregations = [aggregation for column, aggregation in _AGGREGATIONS.items() if column in rows.columns]
    return rows.group_by(node_type, "keyword").agg(aggregations)
