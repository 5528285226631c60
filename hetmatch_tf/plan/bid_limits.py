"""The minimum, maximum and unit of a bid, by platform and currency."""

import polars as pl

from hetmatch_tf.platforms.upload_formats import UPLOAD_FORMATS, build_currency_code, has_whole_bids

_DECIMAL_UNIT = 0.01
_BID_DECIMALS = 2
# Removes the error of a floating-point division, so that 0.29 / 0.01 is 29 units.
_UNIT_COUNT_DECIMALS = 6
_LIMITS = {
    f"{platform} {currency}": limits
    for platform, upload_format in UPLOAD_FORMATS.items()
    for currency, limits in upload_format.bid_limits.items()
}
_MIN_BIDS = {key: float(minimum) for key, (minimum, _) in _LIMITS.items()}
_MAX_BIDS = {key: float(maximum) for key, (_, maximum) in _LIMITS.items()}
_DEFAULT_MIN_BIDS = {platform: definition.default_min_bid for platform, definition in UPLOAD_FORMATS.items()}


def add_bid_limits(rows: pl.DataFrame) -> pl.DataFrame:
    """Looks up the limits of each row's platform and currency.

    Args:
        rows: A table with `platform` and `currency`, either of which may be null.

    Returns:
        `rows` with bid_unit, min_bid and max_bid. `max_bid` is infinite if it is unknown.
    """
    platform = pl.col("platform").cast(pl.String).str.to_lowercase()
    key = platform + " " + build_currency_code()
    unit = pl.when(has_whole_bids()).then(1.0).otherwise(_DECIMAL_UNIT)
    stated_minimum = key.replace_strict(_MIN_BIDS, default=None)
    default_minimum = platform.replace_strict(_DEFAULT_MIN_BIDS, default=None)
    return rows.with_columns(
        bid_unit=unit,
        min_bid=pl.max_horizontal(pl.coalesce(stated_minimum, default_minimum), unit),
        max_bid=key.replace_strict(_MAX_BIDS, default=None).fill_null(float("inf")),
    )


def round_bid(bid: pl.Expr, direction: str = "nearest") -> pl.Expr:
    """Rounds a bid to a multiple of the column `bid_unit`.

    Args:
        bid: A numeric expression.
        direction: "nearest", "down" or "up".

    Returns:
        The rounded bid.
    """
    unit_count = (bid / pl.col("bid_unit")).round(_UNIT_COUNT_DECIMALS)
    nearest_count = unit_count.round(mode="half_away_from_zero")
    whole_count = {"nearest": nearest_count, "down": unit_count.floor(), "up": unit_count.ceil()}[direction]
    return (whole_count * pl.col("bid_unit")).round(_BID_DECIMALS)


def limit_bids(rows: pl.DataFrame, round_down: bool = False) -> pl.Series:
    """Converts each bid to the nearest one that its platform accepts.

    Args:
        rows: A table with bid, platform and currency.
        round_down: Whether to round down. A bid below the platform's minimum is still raised to it.

    Returns:
        A series named "bid", which is null where the column is.
    """
    bid = round_bid(pl.col("bid").cast(pl.Float64), "down" if round_down else "nearest")
    return add_bid_limits(rows).select(bid.clip("min_bid", "max_bid")).to_series()
