"""What pauses and negatives have in common: the test by a row's own history, and the effect of a cut."""

import polars as pl

from hetmatch_tf.plan import significance
from hetmatch_tf.plan.settings import PlanSettings


def select_by_own_history(estimates: pl.DataFrame, settings: PlanSettings) -> pl.DataFrame:
    """Finds the rows whose own settled clicks prove that they miss the target.

    Args:
        estimates: Estimates of `ConversionModel`, with `account`. All count as tested.
        settings: `confidence` sets the false discovery rate.

    Returns:
        Those rows.
    """
    # A row that has cost less than one conversion cannot be significant, so it need not count as a test.
    rows = estimates.filter(pl.col("cost") >= pl.col("max_cpa"), pl.col("rate").is_not_null())
    rows = rows.with_columns(p_value=significance.compute_high_cost_p_values(rows))
    is_discovery = significance.select_by_p_values(pl.col("p_value"), 1 - settings.confidence)
    return rows.filter(is_discovery).drop("p_value")


def add_cut_effects(estimates: pl.DataFrame, day_count: float | None) -> pl.DataFrame:
    """Adds what it changes to stop buying some traffic, if that traffic would have continued.

    Args:
        estimates: Estimates of `ConversionModel`.
        day_count: The number of days that the logs cover, or None.

    Returns:
        `estimates` with confidence, spend_change, conversion_change and money_at_stake, which is the cost
        beyond what the target allows for the expected conversions.
    """
    expected_conversions = pl.col("rate") * pl.col("clicks")
    excess_cost = pl.col("cost") - (expected_conversions * pl.col("max_cpa")).fill_null(0)
    return estimates.with_columns(
        confidence="over_target_probability",
        spend_change=-pl.col("cost") / (day_count or 1),
        conversion_change=-expected_conversions / (day_count or 1),
        money_at_stake=excess_cost.clip(0).fill_null(0),
    )
