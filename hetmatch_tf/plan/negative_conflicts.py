"""Finds the negatives, existing or proposed, that block a converting query or an active keyword."""

import polars as pl

from hetmatch_tf.plan.accounts import is_active_status
from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.blocking import find_blocked_texts
from hetmatch_tf.plan.reasons.numbers import format_count
from hetmatch_tf.text.normalization import normalize_keywords

_CONVERTING_QUERY = "converting query"
_ACTIVE_KEYWORD = "active keyword"
# An ASIN alone, or in a target expression such as asin="B0ABCD1234".
_PRODUCT_ID_PATTERN = r'^(?:ASIN[\w-]*=")?(\w{10})"?$'


def match_negatives(
    negatives: pl.DataFrame, texts: pl.DataFrame, ads: pl.DataFrame, include_misspellings: bool = True
) -> pl.DataFrame:
    """Finds what each negative keyword or product blocks in its ad, as its platform matches it.

    Args:
        negatives: A table with ad, text, match_type and is_product.
        texts: A table with ad, text and is_product.
        ads: `AccountBatch.ads`.
        include_misspellings: See `find_blocked_texts`.

    Returns:
        Rows of (rule, text_index): indices into `negatives` and `texts`.
    """
    rules = negatives.select("ad", "text", "match_type", "is_product").with_row_index("rule")
    texts = texts.select("ad", "text", "is_product").with_row_index("text_index").join(rules, "ad", "semi")
    if texts.is_empty():
        return pl.DataFrame(schema={"rule": pl.UInt32, "text_index": pl.UInt32})

    keyword_rules = rules.filter(~pl.col("is_product")).join(ads.select("ad", "account", "platform"), "ad")
    keyword_rules = keyword_rules.with_columns(text=normalize_keywords(keyword_rules["text"]))
    queries = texts.filter(~pl.col("is_product"))
    matches = find_blocked_texts(keyword_rules.drop("rule"), queries.drop("text_index"), include_misspellings)
    keyword_matches = pl.DataFrame(
        [keyword_rules["rule"][matches["rule"]], queries["text_index"][matches["text_index"]]]
    )

    product_id = pl.col("text").str.to_uppercase().str.extract(_PRODUCT_ID_PATTERN)
    product_rules, products = (
        table.filter("is_product").with_columns(product_id) for table in (rules, texts)
    )
    product_matches = product_rules.join(products, ["ad", "text"]).select("rule", "text_index")
    return pl.concat([keyword_matches, product_matches])


def find_conflicts(
    negatives: pl.DataFrame, batch: AccountBatch, include_misspellings: bool = True
) -> pl.DataFrame:
    """Finds the converting queries and the active targets that negatives block.

    Args:
        negatives: A table with ad, text, match_type and is_product.
        batch: The accounts.
        include_misspellings: See `find_blocked_texts`.

    Returns:
        Rows of rule (an index into `negatives`), blocked_text, blocked_kind, and the conversions of a query.
    """
    queries = (
        batch.terms.filter(pl.any_horizontal(pl.col("conversions", "sales") > 0))
        .group_by("ad", "is_product", text="term")
        .agg(
            pl.sum("conversions"), blocked_text=pl.first("term_text"), blocked_kind=pl.lit(_CONVERTING_QUERY)
        )
    )
    is_active = is_active_status(pl.col("status"))
    targets = batch.targets.filter(is_active, pl.col("target_kind") != "automatic").select(
        "ad",
        is_product=pl.col("target_kind") == "product",
        text="target",
        blocked_text="target_text",
        blocked_kind=pl.lit(_ACTIVE_KEYWORD),
    )
    texts = pl.concat([queries, targets.unique()], how="diagonal")
    matches = match_negatives(negatives, texts, batch.ads, include_misspellings)
    return matches.select("rule").hstack(
        texts.select("blocked_text", "blocked_kind", "conversions")[matches["text_index"]]
    )


def find_harmful_negatives(batch: AccountBatch) -> pl.DataFrame:
    """Reports the existing negatives that block a converting query or an active keyword.

    A query that an active keyword of another ad has is not reported: its negative moves it there.

    Args:
        batch: The accounts.

    Returns:
        Rows of ad, negative, match_type, blocked_text, blocked_kind, conversions and reason.
    """
    negatives = batch.negatives.join(batch.ads.filter("is_enabled"), "ad", "semi")
    conflicts = find_conflicts(negatives, batch, include_misspellings=False)
    rows = negatives.select("account", "ad", "match_type", negative="text")[conflicts["rule"]].hstack(
        conflicts
    )
    rows = rows.with_columns(target=normalize_keywords(rows["blocked_text"])).with_row_index("index")

    is_query = pl.col("blocked_kind") == _CONVERTING_QUERY
    is_active = is_active_status(pl.col("status"))
    targets = batch.targets.filter(is_active).join(batch.ads.filter("is_enabled"), "ad", "semi")
    product_id = pl.col("target").str.to_uppercase().str.extract(_PRODUCT_ID_PATTERN).str.to_lowercase()
    owners = targets.group_by("account", target=pl.coalesce(product_id, "target")).agg(
        first_ad=pl.min("ad"), last_ad=pl.max("ad")
    )
    is_moved = is_query & ((pl.col("first_ad") != pl.col("ad")) | (pl.col("last_ad") != pl.col("ad")))
    rows = rows.join(owners, ["account", "target"], "left").filter(~is_moved.fill_null(False))

    query_reason = pl.format("It blocks a search term that had {}", format_count("conversions", "conversion"))
    rows = rows.with_columns(
        reason=pl.when(is_query).then(query_reason).otherwise(pl.lit("It blocks an active keyword"))
    )
    rows = rows.sort(
        "conversions", "negative", "blocked_text", descending=[True, False, False], nulls_last=True
    )
    return rows.select(
        "ad", "negative", "match_type", "blocked_text", "blocked_kind", "conversions", "reason"
    )
