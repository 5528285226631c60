"""Lists the clicks that the conversion model learns from, so that each click counts once."""

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan.batches import SUMMED_COLUMNS, TARGET_KEY, AccountBatch
from hetmatch_tf.text.close_variants import get_unordered_key, split_keyword
from hetmatch_tf.text.normalization import map_distinct_values

_CLICK_TOLERANCE = 1e-6


def list_observations(batch: AccountBatch) -> pl.DataFrame:
    """Combines the search terms with the clicks that only their keywords' own reports have.

    Args:
        batch: The accounts, with `term_class`.

    Returns:
        The columns of `batch.terms`, in an order that does not depend on the ads' indices, and these:

        - campaign: The ad's.
        - is_duplicate: True for a keyword's own row if its ad's terms do not name their keywords. Its clicks
          may then be among the terms' too.

        `term` is null in a row for the terms that a platform hides.
    """
    terms = _assign_to_exact_keywords(batch.terms, batch.targets)
    ads_with_unassigned_terms = terms.filter(pl.col("target").is_null())["ad"].unique()
    remainders = _subtract_terms(batch.targets, terms).with_columns(
        is_duplicate=pl.col("ad").is_in(ads_with_unassigned_terms.implode())
    )
    rows = pl.concat([terms.with_columns(is_duplicate=False), remainders], how="diagonal_relaxed")
    rows = rows.join(batch.ads.select("ad", "ad_id", "campaign"), "ad")
    return rows.sort("ad_id", "term", "target", "match_type").drop("ad_id")


def _assign_to_exact_keywords(terms: pl.DataFrame, targets: pl.DataFrame) -> pl.DataFrame:
    """Gives a term without a target to the exact keyword of which it is a close variant.

    The terms of any other match type cannot be told from the text, so such a keyword needs its own metrics.
    """
    is_unassigned = pl.col("target").is_null() & ~pl.col("is_product")
    keywords = targets.filter(pl.col("match_type") == "exact", pl.col("clicks").is_null())
    unassigned_terms = terms.filter(is_unassigned).join(keywords, "ad", "semi").select("ad", "term")
    if unassigned_terms.is_empty():
        return terms

    def add_variant_keys(rows: pl.DataFrame, column: str) -> pl.DataFrame:
        keys = map_distinct_values(rows[column], lambda text: get_unordered_key(split_keyword(text)))
        return rows.with_columns(variant_key=keys)

    keywords = add_variant_keys(keywords.select("ad", keyword="target"), "keyword")
    matches = add_variant_keys(unassigned_terms, "term").join(keywords, ["ad", "variant_key"])
    matches = matches.sort(pl.col("term") != pl.col("keyword"), "keyword").unique(
        ["ad", "term"], keep="first"
    )
    terms = terms.join(matches.drop("variant_key"), ["ad", "term"], "left")
    is_assigned = is_unassigned & pl.col("keyword").is_not_null()
    assigned_values = {
        "target": pl.col("keyword"),
        "match_type": pl.lit("exact"),
        "target_kind": pl.lit("keyword"),
    }
    return terms.with_columns(
        pl.when(is_assigned).then(value).otherwise(column).alias(column)
        for column, value in assigned_values.items()
    ).drop("keyword")


def _subtract_terms(targets: pl.DataFrame, terms: pl.DataFrame) -> pl.DataFrame:
    """Returns what each target's own metrics have beyond the totals of its terms."""
    targets = targets.filter(pl.any_horizontal(pl.col("clicks", "cost", "conversions") > 0))
    totals = terms.join(targets, TARGET_KEY, "semi", nulls_equal=True).group_by(TARGET_KEY)
    rows = targets.join(totals.agg(map(sum_or_null, SUMMED_COLUMNS)), TARGET_KEY, "left", nulls_equal=True)
    remainders = [(pl.col(name) - pl.col(f"{name}_right").fill_null(0)).clip(0) for name in SUMMED_COLUMNS]
    rows = rows.select("account", *TARGET_KEY, "target_kind", "term_class", *remainders)
    rows = rows.with_columns(
        pl.col("clicks").fill_null(0),
        settled_clicks=pl.min_horizontal("settled_clicks", "clicks").fill_null(0),
        settled_conversions=pl.min_horizontal("settled_conversions", "conversions"),
        is_product=pl.col("target_kind") == "product",
    )
    return rows.filter(pl.any_horizontal(pl.col("clicks", "conversions") > _CLICK_TOLERANCE))
