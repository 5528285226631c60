"""The columns that the rows of every action have."""

import polars as pl

from hetmatch_tf.plan.batches import METRICS

FORECASTS = ["expected_clicks", "expected_conversions", "expected_spend"]
# Effects and forecasts are for one day if the logs' period is known, and otherwise for that whole period.
ROW_SCHEMA = pl.Schema(
    {
        "ad": pl.Int32(),
        "action": pl.String(),  # A `codes.Action`.
        "keyword": pl.String(),  # As it is to be uploaded. A product is its ASIN or its target expression.
        "match_type": pl.String(),
        "target_kind": pl.String(),  # "keyword", "product" or "automatic".
        "bid": pl.Float64(),  # The bid to set.
        "current_bid": pl.Float64(),  # These three describe the existing target of a `bid` or a `pause`.
        "status": pl.String(),
        "keyword_id": pl.String(),
        "reason_code": pl.String(),
        "reason": pl.String(),
        **dict.fromkeys(METRICS, pl.Float64()),  # The evidence, over the whole period of the logs.
        "confidence": pl.Float64(),  # The model's probability that the change is in the right direction.
        "score": pl.Float64(),  # The ranker's score of a keyword that is new to the ad.
        **dict.fromkeys(FORECASTS, pl.Float64()),  # The traffic of an addition.
        "spend_change": pl.Float64(),  # The expected effect on the account. A saving is negative.
        "conversion_change": pl.Float64(),
        "money_at_stake": pl.Float64(),  # Over the whole period of the logs. It orders the rows.
        # Equal for an addition and the negatives at its sources, which must not be applied without it.
        "move_id": pl.String(),
    }
)


def conform_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Gives the rows of one action the common columns.

    Args:
        rows: A table with any of the columns of `ROW_SCHEMA`, and any others.

    Returns:
        A table with exactly `ROW_SCHEMA`. An absent column is null.
    """
    absent_columns = [pl.lit(None).alias(name) for name in ROW_SCHEMA if name not in rows.columns]
    return rows.with_columns(absent_columns).select(
        pl.col(name).cast(dtype) for name, dtype in ROW_SCHEMA.items()
    )
