"""Totals the search terms by the ad groups that compete for them, and by their class."""

import polars as pl

from hetmatch_tf.audit.metrics import COST_RATIOS, METRIC_SUMS, divide_or_null
from hetmatch_tf.plan.batches import METRICS
from hetmatch_tf.plan.reasons.numbers import format_ad_name

TERM_CLASSES = ["own brand", "rival brand", "generic"]
_PRODUCT_CLASS = "product page"


def find_competing_queries(terms: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Finds the search terms that brought clicks to several ad groups of one account.

    Args:
        terms: `ConversionModel.terms`.
        ads: `AccountBatch.ads`.

    Returns:
        One row for each account and such term, by descending cost. The best ad group has the most
        conversions, and among equals the lowest cost. It is null if the term did not convert.
    """
    has_conversions = pl.col("conversions").first() > 0
    cost_per_click = divide_or_null("cost", "clicks")
    return (
        terms.lazy()
        .filter(pl.col("clicks") > 0)
        .filter(pl.len().over("account", "term") > 1)
        .join(ads.lazy().select("ad", ad_name=format_ad_name()), "ad")
        .with_columns(cost_per_click=cost_per_click)
        .sort("conversions", "cost", "ad_name", descending=[True, False, False], nulls_last=True)
        .group_by("account", "term")
        .agg(
            pl.col("term_text").first().alias("query"),
            pl.len().alias("ad_group_count"),
            *METRIC_SUMS,
            lowest_cpc=pl.min("cost_per_click"),
            highest_cpc=pl.max("cost_per_click"),
            best_ad_group=pl.when(has_conversions).then(pl.col("ad_name").first()),
            best_ad_group_cost=pl.when(has_conversions).then(pl.col("cost").first()),
            best_ad_group_conversions=pl.when(has_conversions).then(pl.col("conversions").first()),
            costliest_ad_group=pl.col("ad_name").get(pl.col("cost").fill_null(0).arg_max()),
            costliest_ad_group_cost=pl.max("cost"),
        )
        .sort("cost", "clicks", "term", descending=[True, True, False], nulls_last=True)
        .drop("term")
        .collect()
    )


def summarize_term_classes(terms: pl.DataFrame) -> pl.DataFrame:
    """Totals the own-brand, rival-brand and generic queries, and the clicks on product pages.

    Args:
        terms: `ConversionModel.terms`.

    Returns:
        One row for each account and each class that it has terms of.
    """
    term_class = (
        pl.when("is_product").then(pl.lit(_PRODUCT_CLASS)).otherwise(pl.col("term_class").cast(pl.String))
    )
    totals = terms.group_by("account", term_class.alias("term_class")).agg(
        *METRIC_SUMS, query_count=pl.col("term").n_unique()
    )
    totals = totals.sort("account", pl.col("term_class").cast(pl.Enum([*TERM_CLASSES, _PRODUCT_CLASS])))
    cost_share = divide_or_null("cost", pl.sum("cost").over("account")).alias("cost_share")
    return totals.select("account", "term_class", "query_count", *METRICS, cost_share, *COST_RATIOS)
