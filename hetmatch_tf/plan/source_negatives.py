"""Proposes the exact negatives that send a moved query's traffic to its new keyword."""

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.accounts import is_active_status
from hetmatch_tf.plan.batches import METRICS, AccountBatch
from hetmatch_tf.plan.negative_conflicts import match_negatives

# With a lower bid, as a fraction of the query's cost per click, a negative would lose the traffic.
_MIN_BID_RATIO = 2 / 3
_IS_PRODUCT = pl.col("is_product")


def find_source_negatives(
    additions: pl.DataFrame, queries: pl.DataFrame, batch: AccountBatch, ads: pl.DataFrame
) -> pl.DataFrame:
    """Finds the sources in which an addition's text can be blocked safely.

    A negative must block a query that the addition serves, and neither any other converting query nor an
    active keyword. An addition without a safe negative is still made.

    Args:
        additions: The selected additions, with pool, ad, keyword, bid, clicks and cost.
        queries: The result of `add_pool_indices`.
        batch: The accounts.
        ads: The result of `add_ad_roles`.

    Returns:
        Columns: pool, ad (the source), destination, keyword, is_product, and the source's `METRICS`.
    """
    is_underbid = pl.col("bid") * pl.col("clicks") < _MIN_BID_RATIO * pl.col("cost")
    additions = additions.filter(~is_underbid.fill_null(False))
    moved_queries = queries.join(additions, "pool", "semi").filter(pl.col("ad") != pl.col("destination"))
    negatives = moved_queries.group_by("pool", "ad", "destination", "is_product").agg(
        *map(sum_or_null, METRICS)
    )
    takes_negative = pl.when(_IS_PRODUCT).then("takes_negative_products").otherwise("takes_negative_keywords")
    negatives = negatives.join(additions.select("pool", "keyword"), "pool").join(ads, "ad")
    negatives = negatives.filter(takes_negative).sort("pool", "ad")

    rules = negatives.filter(~_IS_PRODUCT).with_columns(text="keyword", match_type=pl.lit("exact"))
    safe_rules = rules[_find_safe_rules(rules, moved_queries, batch)].select(negatives.columns)
    negatives = pl.concat([safe_rules, negatives.filter(_IS_PRODUCT)])
    return negatives.select("pool", "ad", "destination", "keyword", "is_product", *METRICS)


def _find_safe_rules(rules: pl.DataFrame, moved_queries: pl.DataFrame, batch: AccountBatch) -> pl.Series:
    """Returns the indices of the rules that block something, and nothing outside their own pool."""
    if rules.is_empty():
        return pl.Series(dtype=pl.Int64)
    converting_terms = batch.terms.filter(~_IS_PRODUCT, pl.col("conversions") > 0)
    converting_terms = converting_terms.join(moved_queries, ["ad", "term"], "anti")
    is_active = is_active_status(pl.col("status"))
    keywords = batch.targets.filter(pl.col("target_kind") == "keyword", is_active)
    texts = pl.concat(
        [
            moved_queries.select("ad", text="keyword", text_pool="pool"),
            converting_terms.select("ad", text="term_text"),
            keywords.select("ad", text="target"),
        ],
        how="diagonal",
    ).join(rules, "ad", "semi")
    matches = match_negatives(rules, texts.with_columns(is_product=False), batch.ads)
    is_served = (
        texts["text_pool"].gather(matches["text_index"]).eq_missing(rules["pool"].gather(matches["rule"]))
    )
    checks = matches.with_columns(is_served=is_served).group_by("rule").agg(pl.col("is_served").all())
    return checks.filter("is_served")["rule"].sort()
