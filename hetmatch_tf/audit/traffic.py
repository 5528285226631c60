"""Finds the traffic that a change concerns."""

import polars as pl

from hetmatch_tf.audit.metrics import METRIC_SUMS
from hetmatch_tf.plan.batches import METRICS, TARGET_KEY, AccountBatch
from hetmatch_tf.plan.codes import IS_ADDITION, IS_NEGATIVE, Action
from hetmatch_tf.plan.negative_conflicts import match_negatives
from hetmatch_tf.platforms.product_ids import unwrap_asin_expression
from hetmatch_tf.text.normalization import normalize_keywords


def find_blocked_terms(negatives: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Matches negatives with the search terms of their ads.

    Args:
        negatives: A table with ad, keyword, match_type and target_kind.
        batch: The accounts.

    Returns:
        The row indices `rule`, of `negatives`, and `text_index`, of `batch.terms`, for each match.
    """
    is_product = pl.col("target_kind").eq_missing("product")
    rules = negatives.select("ad", "match_type", text="keyword", is_product=is_product)
    return match_negatives(rules, batch.terms.select("ad", "is_product", text="term"), batch.ads)


def measure_traffic(changes: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Totals the traffic that each change concerns.

    For an addition, that is its query in every ad group of the account. For a negative, it is the search
    terms that it blocks. For a bid or a pause, it is all that the keyword bought.

    Args:
        changes: A table with account, ad, action, keyword, match_type and target_kind.
        batch: The accounts.

    Returns:
        `METRICS`, with one row for each change. They are null if the reports cannot show that traffic.
    """
    changes = changes.with_row_index("change_index")
    is_query_change = pl.col("action").is_in([Action.ADD.value, Action.NEGATIVE.value])
    additions = changes.filter(IS_ADDITION)
    negatives = changes.filter(IS_NEGATIVE)
    added_terms = unwrap_asin_expression(pl.lit(normalize_keywords(additions["keyword"])))
    pairs = find_blocked_terms(negatives, batch)
    terms = batch.terms.select("account", *METRICS, text=normalize_keywords(batch.terms["term"]))
    parts = [
        additions.with_columns(text=added_terms).join(terms, ["account", "text"]),
        terms[pairs["text_index"]].with_columns(negatives["change_index"].gather(pairs["rule"])),
        _join_target_traffic(changes.filter(~is_query_change), batch),
    ]
    traffic = pl.concat(part.select("change_index", *METRICS) for part in parts)
    totals = changes.join(
        traffic.group_by("change_index").agg(METRIC_SUMS), "change_index", "left", maintain_order="left"
    )

    # Reports omit what had no traffic, so an absent row means zero if the account has such a report.
    has_terms = pl.col("account").is_in(batch.terms["account"].implode())
    has_targets = pl.col("account").is_in(batch.targets["account"].implode())
    is_absent = pl.col("clicks").is_null() & pl.when(is_query_change).then(has_terms).otherwise(has_targets)
    return totals.select(pl.when(is_absent).then(0.0).otherwise(metric).alias(metric) for metric in METRICS)


def _join_target_traffic(changes: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Takes a target's metrics from its own report, or else from the search terms that it bought."""
    term_totals = batch.terms.group_by(TARGET_KEY).agg(METRIC_SUMS)
    targets = batch.targets.join(term_totals, TARGET_KEY, "left", nulls_equal=True, suffix="_of_terms")
    targets = targets.select(
        "ad",
        "match_type",
        *(pl.coalesce(metric, f"{metric}_of_terms") for metric in METRICS),
        text=normalize_keywords(targets["target_text"]),
    )
    changes = changes.with_columns(text=normalize_keywords(changes["keyword"]))
    return changes.join(targets, ["ad", "text", "match_type"], nulls_equal=True)
