"""Polars expressions that several packages share."""

import polars as pl


def sum_or_null(column: str) -> pl.Expr:
    """Sums a column, and keeps "unknown" apart from zero.

    Args:
        column: The name of a numeric column.

    Returns:
        An aggregation named `column`. It is null where every value is null; Polars's own sum is zero there.
    """
    values = pl.col(column)
    return pl.when(values.count() > 0).then(values.sum()).alias(column)


def build_advertiser_key() -> pl.Expr:
    """Identifies the owner of each row of an `ads` table.

    Returns:
        A string expression over `advertiser_id` and `ad_id`. An ad without an `advertiser_id` is its own
        advertiser. The prefixes keep such an ad apart from an advertiser with the same id.
    """
    return pl.coalesce("+" + pl.col("advertiser_id"), "-" + pl.col("ad_id"))
