"""Measures by word stems how well a keyword describes what an ad sells."""

import functools

import polars as pl
import snowballstemmer

from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.text.words import extract_stems

# The fraction of an ad's clicks that makes a stem one of its frequent stems.
_MIN_FREQUENT_STEM_CLICK_FRACTION = 0.25
# Sums are rounded before they are compared, so that the order of summation cannot decide the result.
_COMPARISON_DECIMALS = 6
_CACHE_SIZE = 65_536


@functools.lru_cache(maxsize=_CACHE_SIZE)
def get_stem(word: str) -> str:
    """Stems one word.

    Args:
        word: A lower-case word.

    Returns:
        Its English Snowball stem.
    """
    # A stemmer holds state, so threads must not share one.
    return str(snowballstemmer.stemmer("english").stemWord(word))


def add_known_stem_fraction(rows: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Computes the fraction of each term's stems that are stems of its ad.

    An ad's stems are those of its title, its keywords and its converted queries. Where conversions are not
    recorded, they include the frequent stems of its queries. Each distinct text is stemmed once.

    Args:
        rows: A table with ad and term.
        batch: The accounts.

    Returns:
        `rows` with `known_stem_fraction`, which is null if the ad has no stems.
    """
    if rows.is_empty():
        return rows.with_columns(known_stem_fraction=pl.lit(None, pl.Float64))
    queries = batch.terms.filter(~pl.col("is_product")).join(rows, "ad", "semi")
    ad_texts = pl.concat(
        [
            batch.ads.select("ad", term="title"),
            batch.targets.filter(pl.col("target_kind") == "keyword").select("ad", term="target"),
            queries.filter(pl.col("conversions") > 0).select("ad", "term"),
        ]
    ).join(rows, "ad", "semi")
    queries = queries.filter(pl.col("conversions").is_null(), pl.col("clicks") > 0)
    texts = pl.concat(table.select("term") for table in (rows, ad_texts, queries)).drop_nulls().unique()
    stems = texts.with_columns(stem=extract_stems(pl.col("term"))).explode("stem").drop_nulls("stem")

    ad_stems = pl.concat([ad_texts.join(stems, "term").drop("term"), _find_frequent_stems(queries, stems)])
    term_stems = rows.select("ad", "term").unique().join(stems, "term")
    term_stems = term_stems.join(ad_stems.unique().with_columns(is_known=True), ["ad", "stem"], "left")
    fractions = term_stems.group_by("ad", "term").agg(
        known_stem_fraction=pl.col("is_known").fill_null(False).mean()
    )
    ad_has_stems = pl.col("ad").is_in(ad_stems["ad"].unique().implode())
    fraction = pl.when(ad_has_stems).then(pl.col("known_stem_fraction").fill_null(0))
    return rows.join(fractions, ["ad", "term"], "left", maintain_order="left").with_columns(fraction)


def _find_frequent_stems(queries: pl.DataFrame, stems: pl.DataFrame) -> pl.DataFrame:
    """Without conversions, the stems that several queries and many clicks share say what an ad sells."""
    queries = queries.with_columns(click_fraction=pl.col("clicks") / pl.sum("clicks").over("ad"))
    totals = (
        queries.join(stems, "term")
        .group_by("ad", "stem")
        .agg(pl.sum("click_fraction").round(_COMPARISON_DECIMALS), query_count=pl.n_unique("term"))
    )
    has_many_clicks = pl.col("click_fraction") >= _MIN_FREQUENT_STEM_CLICK_FRACTION
    return totals.filter(pl.col("query_count") > 1, has_many_clicks).select("ad", "stem")
