"""The result of an audit."""

from dataclasses import dataclass

import polars as pl

from hetmatch_tf.audit.metrics import ACCOUNT_COLUMNS

TOP_CHANGE_COUNT = 10


@dataclass(frozen=True)
class Audit:
    """The tables of an audit workbook.

    Every table but `unread_data` has `ACCOUNT_COLUMNS`, which identify the account. `METRICS` are
    impressions, clicks, cost, conversions and sales. An unknown value is null.

    Attributes:
        summary: One row for each account, by descending cost: first_day, last_day, day_count, `METRICS`,
            cpa, acos, search_term_cost, target (as text), wasted_spend, competing_spend, and the
            number of rows of each action, such as add_count.
        rows: The review table of `plan.review`, by descending `money_at_stake`.
        bid_advice: The targets that need another bid, but whose current bid the reports lack.
        watch_list: The queries that converted, but too rarely to add.
        harmful_negatives: The existing negatives that block a converting query or an active keyword.
        phrases: The phrases of one to three words: phrase, verdict, query_count, `METRICS` and excess_cost.
        competing_queries: One row for each query that several ad groups bought.
        term_classes: The `METRICS` of each `term_class`, such as "own brand".
        unread_data: What the platform hid or the import omitted: file, description, row_count, clicks, cost.
        results: How the changes that earlier workbooks accepted have done since.
        rejections: The changes that earlier workbooks rejected.
        notices: Sentences about the limits of this audit.
        is_trained: Whether the towers were trained, so that `rows` may have the model's suggestions.
    """

    summary: pl.DataFrame
    rows: pl.DataFrame
    bid_advice: pl.DataFrame
    watch_list: pl.DataFrame
    harmful_negatives: pl.DataFrame
    phrases: pl.DataFrame
    competing_queries: pl.DataFrame
    term_classes: pl.DataFrame
    unread_data: pl.DataFrame
    results: pl.DataFrame
    rejections: pl.DataFrame
    notices: list[str]
    is_trained: bool

    @property
    def top_changes(self) -> pl.DataFrame:
        """The ten `rows` of each account that have the most money at stake."""
        return self.rows.filter(pl.int_range(pl.len()).over(ACCOUNT_COLUMNS) < TOP_CHANGE_COUNT)
