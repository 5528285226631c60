"""The columns and expressions that the tables of an audit share."""

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.batches import METRICS

# These identify an account in an audit's tables. Two platforms may use one `advertiser_id`.
ACCOUNT_COLUMNS = ["advertiser_id", "platform", "currency"]
METRIC_SUMS = [sum_or_null(metric) for metric in METRICS]


def divide_or_null(numerator: str | pl.Expr, denominator: str | pl.Expr) -> pl.Expr:
    """Divides two columns.

    Args:
        numerator: A column's name, or a numeric expression.
        denominator: A column's name, or a numeric expression.

    Returns:
        The quotient. It is null where `denominator` is not positive.
    """
    dividend = pl.col(numerator) if isinstance(numerator, str) else numerator
    divisor = pl.col(denominator) if isinstance(denominator, str) else denominator
    return pl.when(divisor > 0).then(dividend / divisor)


# The cost per conversion, and the cost as a fraction of sales.
COST_RATIOS = [
    divide_or_null("cost", "conversions").alias("cpa"),
    divide_or_null("cost", "sales").alias("acos"),
]


def add_excess_cost(rows: pl.DataFrame, accounts: pl.DataFrame) -> pl.DataFrame:
    """Compares the cost of each row with what its account's target allows for its conversions or sales.

    Args:
        rows: A table with `account` and `METRICS`.
        accounts: `ConversionModel.accounts`.

    Returns:
        `rows` with `excess_cost`. It is negative below the target, and null without a target.
    """
    targets = accounts.filter("records_conversions").select("account", "target_cpa", "target_acos")
    allowed_cost = pl.coalesce(
        pl.col("sales") * pl.col("target_acos"), pl.col("conversions") * pl.col("target_cpa")
    )
    rows = rows.join(targets, "account", "left", maintain_order="left")
    return rows.with_columns(excess_cost=pl.col("cost") - allowed_cost).drop("target_cpa", "target_acos")
