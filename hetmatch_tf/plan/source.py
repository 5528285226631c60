"""The tables that a plan is made from. They come from an import or from a model's graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import polars as pl

from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.ad_brands import find_item_brands

# The logs tables that describe an account's traffic and settings, other than `ads`.
ACCOUNT_TABLES = ("ad_clicks", "product_terms", "bids", "ad_targets", "negatives", "negative_products")
# A few undated clicks change a daily rate by less than its noise.
MAX_UNDATED_SHARE = 0.01
# A longer run of days without any row lies between two reports, and is not part of their period.
_MAX_GAP_DAYS = 14


@dataclass(frozen=True)
class AccountSource:
    """Logs tables, with any of their columns. An absent table or column is unknown, not zero.

    Attributes:
        ads: The `ads` table. An ad's row index is its `ad`, and also its node if the source is a graph.
        tables: Those of `ACCOUNT_TABLES` that exist, by name.
        day_count: The number of days that the tables cover, or None if it is unknown.
    """

    ads: pl.DataFrame
    tables: Mapping[str, pl.LazyFrame]
    day_count: float | None

    @classmethod
    def from_tables(cls, tables: Mapping[str, pl.DataFrame]) -> Self:
        """Wraps the tables of an import.

        Args:
            tables: Logs tables by name. `ads` must list every ad that the others name.

        Returns:
            The source.
        """
        account_tables = {name: tables[name].lazy() for name in ACCOUNT_TABLES if name in tables}
        ads = tables.get("ads", TABLES["ads"].dtypes.to_frame())
        if "items" in tables:
            ads = fill_brands(ads, find_item_brands(ads, tables["items"]))
        return cls(ads, account_tables, count_days(account_tables))

    def scan_table(self, name: str) -> pl.LazyFrame:
        """Scans one table with every column of its schema.

        Args:
            name: "ads", or one of `ACCOUNT_TABLES`.

        Returns:
            Its rows, with null in each absent column. An absent table has no rows.
        """
        dtypes = TABLES[name].dtypes
        table = self.ads.lazy() if name == "ads" else self.tables.get(name, dtypes.to_frame().lazy())
        present_columns = table.collect_schema().names()
        return table.select(
            (pl.col(column) if column in present_columns else pl.lit(None)).cast(dtype).alias(column)
            for column, dtype in dtypes.items()
        )

    def has_metric(self, metric: str, ad_ids: pl.Series) -> bool:
        """Tells whether the logs record a metric.

        Args:
            metric: A column such as "cost" or "sales".
            ad_ids: The ads to consider.

        Returns:
            Whether any of their rows has a value, which may be zero.
        """
        is_recorded = pl.col(metric).is_not_null() & pl.col("ad_id").is_in(ad_ids.implode())
        tables = (table for table in self.tables.values() if metric in table.collect_schema())
        return any(
            not table.filter(is_recorded).select("ad_id").head(1).collect().is_empty() for table in tables
        )


def fill_brands(ads: pl.DataFrame, item_brands: pl.DataFrame) -> pl.DataFrame:
    """Gives each ad without a brand that of its item.

    Args:
        ads: The `ads` table.
        item_brands: The result of `find_item_brands`.

    Returns:
        `ads`, in the same order and with the column `brand`.
    """
    ads = ads.join(item_brands.rename({"brand": "item_brand"}), "ad_id", "left", maintain_order="left")
    return ads.with_columns(brand=pl.coalesce(pl.col("^brand$"), "item_brand")).drop("item_brand")


def count_days(tables: Mapping[str, pl.LazyFrame]) -> float | None:
    """Measures the period of the search terms, or else of the keywords' metrics.

    Args:
        tables: Logs tables by name.

    Returns:
        The number of days from the first to the last, less the gaps between reports. None if over 1% of the
        clicks have no date.
    """
    for names, click_column in (
        (("ad_clicks", "product_terms"), "count"),
        (("bids", "ad_targets"), "clicks"),
    ):
        parts = [tables[name] for name in names if name in tables]
        parts = [part for part in parts if click_column in part.collect_schema()]
        if not parts:
            continue
        rows = pl.concat(parts, how="diagonal_relaxed")
        # The `time` of a bid is when it was set, not when its clicks happened.
        day_columns = ["period_start", "period_end", *(["time"] if click_column == "count" else [])]
        day_columns = [column for column in day_columns if column in rows.collect_schema()]
        if not day_columns:
            return None
        periods = rows.group_by(
            first_day=pl.min_horizontal(day_columns).dt.date(),
            last_day=pl.max_horizontal(day_columns).dt.date(),
        )
        return _measure_periods(periods.agg(clicks=pl.sum(click_column)).collect())
    return None


def _measure_periods(periods: pl.DataFrame) -> float | None:
    """Counts the days of rows with first_day, last_day and clicks."""
    dated_periods = periods.drop_nulls("first_day").sort("first_day")
    dated_clicks = float(dated_periods["clicks"].sum())
    if dated_periods.is_empty() or dated_clicks < (1 - MAX_UNDATED_SHARE) * float(periods["clicks"].sum()):
        return None
    gap_days = (pl.col("first_day") - pl.col("last_day").cum_max().shift()).dt.total_days() - 1
    span_days = (pl.max("last_day") - pl.min("first_day")).dt.total_days() + 1
    return dated_periods.select(span_days - gap_days.filter(gap_days > _MAX_GAP_DAYS).sum()).item()
