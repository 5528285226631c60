"""Refuses the keywords that an ad must not get, whatever their metrics."""

from typing import TYPE_CHECKING

import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.plan.addition_codes import Omission
from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.codes import IS_NEGATIVE, select_first_code
from hetmatch_tf.plan.junk import is_junk
from hetmatch_tf.plan.negative_conflicts import match_negatives
from hetmatch_tf.plan.upload_validation import is_text_refused
from hetmatch_tf.text.contact_details import has_contact_details

if TYPE_CHECKING:
    from hetmatch_tf.match.variant_groups import VariantGroups
    from hetmatch_tf.recommender import Recommender

_IS_PRODUCT = pl.col("is_product")


def apply_exclusions(
    rows: pl.DataFrame, batch: AccountBatch, cuts: pl.DataFrame, recommender: "Recommender | None"
) -> pl.DataFrame:
    """Checks each keyword's text, and the negatives of its ad.

    Args:
        rows: A table with ad, term (normalized), keyword (as it would be uploaded) and is_product.
        batch: The accounts.
        cuts: The plan's pauses and negatives.
        recommender: The model whose eligibility policy and variant groups also apply, if there is one.

    Returns:
        `rows` with `omission_code`, which is null where the ad may get the keyword.
    """
    is_unusable = is_junk(pl.col("keyword")) | is_text_refused(pl.col("keyword"), pl.col("platform"))
    conditions = {
        Omission.CONTACT_DETAILS: ~_IS_PRODUCT & has_contact_details(pl.col("term")),
        Omission.UNUSABLE_TEXT: ~_IS_PRODUCT & is_unusable,
        Omission.INELIGIBLE: pl.lit(_mark_blocked_rows(rows, batch, cuts)),
    }
    if recommender is not None and not rows.is_empty():
        is_refused, is_variant = _check_with_recommender(rows, batch, recommender)
        conditions[Omission.INELIGIBLE] |= pl.lit(is_refused)
        conditions[Omission.VARIANT_OF_KEYWORD] = pl.lit(is_variant)
    rows = rows.join(batch.ads.select("ad", "platform"), "ad", "left", maintain_order="left")
    return rows.with_columns(omission_code=select_first_code(conditions)).drop("platform")


def find_bid_variants(rows: pl.DataFrame, bids: pl.DataFrame, groups: "VariantGroups | None") -> pl.Series:
    """Marks the pairs whose keyword is a spelling of one that their ad bids on.

    Args:
        rows: A table with ad and keyword, a node of the graph.
        bids: The same columns for the existing keywords.
        groups: `Recommender.variant_groups`. None marks no pair.

    Returns:
        A Boolean series with one value for each of `rows`.
    """
    if groups is None:
        return pl.repeat(False, len(rows), eager=True)
    row_groups, bid_groups = (
        table.select("ad", head=pl.Series(groups.heads[table["keyword"].to_numpy()]))
        for table in (rows, bids)
    )
    bid_groups = bid_groups.unique().with_columns(is_bid=True)
    return row_groups.join(bid_groups, ["ad", "head"], "left", maintain_order="left")["is_bid"].is_not_null()


def _mark_blocked_rows(rows: pl.DataFrame, batch: AccountBatch, cuts: pl.DataFrame) -> pl.Series:
    """Marks the rows that an existing or a proposed negative of their ad blocks."""
    proposed_negatives = cuts.filter(IS_NEGATIVE).select(
        "ad", "match_type", text="keyword", is_product=pl.col("target_kind").eq_missing("product")
    )
    negatives = pl.concat([batch.negatives.select(proposed_negatives.columns), proposed_negatives])
    matches = match_negatives(negatives, rows.select("ad", "is_product", text="term"), batch.ads)
    return pl.int_range(len(rows), dtype=pl.UInt32, eager=True).is_in(matches["text_index"].implode())


def _check_with_recommender(
    rows: pl.DataFrame, batch: AccountBatch, recommender: "Recommender"
) -> tuple[pl.Series, pl.Series]:
    """Marks the rows that the policy refuses, and those that the logs show to be variants of a keyword."""
    # The policy imports Numba, which a plan without a recommender must not load.
    from hetmatch_tf.policy.eligibility import Eligibility

    graph = recommender.graph

    def find_nodes(table: pl.DataFrame, text_column: str) -> pl.DataFrame:
        nodes = find_indices(table[text_column], graph.keywords["keyword"])
        pairs = table.select("ad", keyword=pl.Series(nodes)).with_row_index("row_index")
        return pairs.filter(pl.col("keyword") != MISSING_INDEX)

    pairs = find_nodes(rows, "term")
    codes = graph.policy.check_pairs(pairs["ad"].to_numpy(), pairs["keyword"].to_numpy(), own_queries=True)
    is_variant = find_bid_variants(pairs, find_nodes(batch.targets, "target"), recommender.variant_groups)
    row_indices = pl.int_range(len(rows), dtype=pl.UInt32, eager=True)
    refused_indices = pairs["row_index"].filter(codes != Eligibility.ELIGIBLE)
    variant_indices = pairs["row_index"].filter(is_variant)
    return row_indices.is_in(refused_indices.implode()), row_indices.is_in(variant_indices.implode())
