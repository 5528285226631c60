"""The reasons for bid changes."""

from enum import StrEnum, auto

import polars as pl

from hetmatch_tf.plan.reasons.numbers import format_amount, format_evidence


class BidReason(StrEnum):
    """Why a bid changes."""

    COST_ABOVE_TARGET = auto()
    COST_BELOW_TARGET = auto()


def format_bid_reason() -> pl.Expr:
    """Explains a bid change.

    Returns:
        A string expression over an estimate with bid_ratio, current_bid and has_blocked_terms.
    """
    ratio = pl.col("bid_ratio")
    verb = pl.when(ratio < 1).then(pl.lit("Lower")).otherwise(pl.lit("Raise"))
    percentage = (100 * (ratio - 1).abs()).round().cast(pl.Int64)
    current_bid = (" of " + format_amount(pl.col("current_bid"))).fill_null("")
    subject = (
        pl.when("has_blocked_terms")
        .then(pl.lit("After the proposed negatives, a conversion"))
        .otherwise(pl.lit("A conversion"))
    )
    return pl.format(
        "{} the bid{} by {}%. All its traffic had {}. {} is estimated to cost {}; the target is {}",
        verb,
        current_bid,
        percentage,
        format_evidence(),
        subject,
        format_amount(pl.col("expected_cpa")),
        format_amount(pl.col("max_cpa")),
    )
