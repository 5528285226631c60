"""Limits each ad's additions to `max_add` keywords and to its budget."""

import numpy as np
import polars as pl

from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.codes import IS_PAUSE


def apply_limits(
    candidates: pl.DataFrame, batch: AccountBatch, cuts: pl.DataFrame, max_add: int
) -> pl.DataFrame:
    """Selects each ad's candidates in order, and skips those that exceed a limit.

    All additions together must fit in the budget. Those that are new to the ad must also fit in the part of
    the budget that the ad does not spend yet; its own queries are part of its current spend.

    Args:
        candidates: A table with ad, expected_spend (per day) and clicks (null for a keyword that is new to
            the ad), in order of priority.
        batch: The accounts. Without a `day_count`, their whole period counts as one day.
        cuts: The plan's pauses and negatives. The cost of a paused keyword is no longer spent.
        max_add: The maximum number of keywords per ad.

    Returns:
        The selected rows in the same order.
    """
    budgets = _compute_budgets(batch, cuts).with_row_index("budget_index")
    rows = candidates.join(budgets.select("ad", "budget_index"), "ad", maintain_order="left")
    budget_indices = rows["budget_index"].to_numpy()
    spend = rows["expected_spend"].fill_null(0).to_numpy()
    new_spend = np.where(rows["clicks"].is_null().to_numpy(), spend, 0.0)

    remaining_budget = budgets["budget"].to_numpy().copy()
    remaining_unspent = budgets["unspent_budget"].to_numpy().copy()
    selected_counts = np.zeros(len(budgets), np.int64)
    is_selected = np.zeros(len(rows), bool)
    # Each step has at most one row per ad, so it can update all ads at once.
    for row_indices in _group_by_position_in_ad(rows):
        ad_indices = budget_indices[row_indices]
        is_within_limits = (
            (selected_counts[ad_indices] < max_add)
            & (remaining_budget[ad_indices] > 0)
            & (spend[row_indices] <= remaining_budget[ad_indices])
            & (new_spend[row_indices] <= remaining_unspent[ad_indices])
        )
        selected_rows = row_indices[is_within_limits]
        selected_ads = ad_indices[is_within_limits]
        remaining_budget[selected_ads] -= spend[selected_rows]
        remaining_unspent[selected_ads] -= new_spend[selected_rows]
        selected_counts[selected_ads] += 1
        is_selected[selected_rows] = True

    return rows.filter(is_selected).drop("budget_index")


def _group_by_position_in_ad(rows: pl.DataFrame) -> list[np.ndarray]:
    """Returns the indices of every ad's first row, then those of every ad's second row, and so on."""
    positions = rows.select(position=pl.int_range(pl.len()).over("ad"), row_index=pl.int_range(pl.len()))
    groups = positions.group_by("position").agg("row_index").sort("position")
    return [row_indices.to_numpy() for row_indices in groups["row_index"]]


def _compute_budgets(batch: AccountBatch, cuts: pl.DataFrame) -> pl.DataFrame:
    """Returns rows of (ad, budget, unspent_budget) for one day. An ad without a budget has infinity."""
    # Keywords and queries report the same clicks, and each may miss some, so the larger total counts.
    reported_costs = pl.concat(
        table.group_by("ad").agg(pl.sum("cost")) for table in (batch.terms, batch.targets)
    )
    ad_costs = reported_costs.group_by("ad").max()
    pauses = cuts.filter(IS_PAUSE)
    # Several match types of a keyword may have been given the cost of the same queries.
    paused_keyword_costs = pauses.group_by("ad", "keyword").agg(pl.max("cost"))
    paused_costs = paused_keyword_costs.group_by("ad").agg(paused_cost=pl.sum("cost"))

    ads = batch.ads.join(ad_costs, "ad", "left").join(paused_costs, "ad", "left")
    day_count = batch.day_count or 1
    daily_spend = (pl.col("cost").fill_null(0) - pl.col("paused_cost").fill_null(0)).clip(0) / day_count
    budget = pl.col("budget").cast(pl.Float64).fill_null(np.inf)
    return ads.select("ad", budget, unspent_budget=(budget - daily_spend).clip(0))
