"""The log rows that only a plan reads. A graph stores them if the logs have more than `ad_pairs` can hold.

Each table is a directory of Parquet files in `accounts/`, with the columns of its logs table.
"""

from collections.abc import Collection, Mapping

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null

ACCOUNTS_DIRECTORY = "accounts"
# The result of `logs.ad_brands.find_item_brands`, if it has any row.
AD_BRANDS_FILE = f"{ACCOUNTS_DIRECTORY}/ad_brands.parquet"

_AUXILIARY_TABLES = ("product_terms", "ad_targets", "negative_products")
# Columns of `ad_clicks` that `ad_pairs` lacks.
_DETAIL_KEYS = ("bid_keyword", "bid_match_type", "bid_target", "query_text", "period_start", "period_end")
_CLICK_KEYS = ("ad_id", "keyword", "time", *_DETAIL_KEYS)
_CLICK_METRICS = ("count", "impressions", "cost", "conversions", "sales")
# With one of these columns of `ads`, an ad has an attribution window, so a click's day matters.
_ATTRIBUTION_COLUMNS = ("platform", "attribution_days")


def list_account_tables(logged_columns: Mapping[str, Collection[str]]) -> list[str]:
    """Chooses the tables to store.

    Args:
        logged_columns: The columns that the logs have, by table.

    Returns:
        The names of logs tables. It is empty for the usual logs of a marketplace.
    """
    table_names = [name for name in _AUXILIARY_TABLES if name in logged_columns]
    if "ad_clicks" in logged_columns:
        has_details = not {*_DETAIL_KEYS, "sales"}.isdisjoint(logged_columns["ad_clicks"])
        has_attribution = not set(_ATTRIBUTION_COLUMNS).isdisjoint(logged_columns.get("ads", ()))
        if has_details or has_attribution:
            table_names.append("ad_clicks")
    return table_names


def aggregate_account_rows(table_name: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Reduces rows to their stored form. Applying it to concatenated results gives the same form.

    Args:
        table_name: One of `list_account_tables`.
        rows: Rows of that table.

    Returns:
        For `ad_clicks`, daily totals without sessions or pages. For another table, `rows`.
    """
    if table_name != "ad_clicks":
        return rows
    keys = [column for column in _CLICK_KEYS if column in rows.columns]
    metrics = [sum_or_null(column) for column in _CLICK_METRICS if column in rows.columns]
    return rows.with_columns(pl.col("^time$").dt.truncate("1d")).group_by(keys).agg(metrics)
