"""Decides which of an account's own queries may become keywords, whatever their destination."""

from typing import TYPE_CHECKING

import polars as pl

from hetmatch_tf.core.expressions import sum_or_null
from hetmatch_tf.plan import exclusions
from hetmatch_tf.plan.ad_roles import extract_asin
from hetmatch_tf.plan.addition_codes import Omission
from hetmatch_tf.plan.batches import METRICS, AccountBatch
from hetmatch_tf.plan.codes import select_first_code
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.query_variants import find_variant_groups
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.significance import sum_baseline
from hetmatch_tf.plan.stems import add_known_stem_fraction

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

HAS_CONVERSIONS = pl.col("conversions").fill_null(0) > 0
IS_CANDIDATE = pl.col("omission_code").is_null()
_RECORDS_CONVERSIONS = pl.col("records_conversions")


def assess_queries(
    model: ConversionModel,
    batch: AccountBatch,
    settings: PlanSettings,
    cuts: pl.DataFrame,
    recommender: "Recommender | None",
) -> pl.DataFrame:
    """Groups the queries with their close variants, and omits those that no ad should get.

    Args:
        model: The conversion model of `batch`.
        batch: The accounts.
        settings: `min_clicks` and `poor_ratio` apply where conversions are not recorded.
        cuts: The plan's pauses and negatives.
        recommender: The model whose eligibility policy applies, if there is one.

    Returns:
        One row for each ad and term that has clicks or conversions. Columns: account, ad, term, keyword (as
        typed), is_product, `METRICS`, records_conversions, variant_key (equal for the variants of a query in
        one account) and omission_code, which is null for a candidate.
    """
    queries = batch.terms.group_by("account", "ad", "term", "is_product", maintain_order=True).agg(
        *map(sum_or_null, METRICS), keyword=pl.first("term_text")
    )
    queries = queries.join(
        model.accounts.select("account", "records_conversions"), "account", "left", maintain_order="left"
    )
    queries = _add_click_omissions(queries, batch, settings)
    queries = queries.filter((pl.col("clicks") > 0) | HAS_CONVERSIONS)
    queries = _add_variant_keys(queries, batch)

    has_converting_variant = HAS_CONVERSIONS.any().over("account", "variant_key")
    code = select_first_code(
        {
            Omission.ALREADY_IN_ACCOUNT: pl.col("is_target"),
            Omission.VARIANT_OF_KEYWORD: pl.col("is_target_variant"),
            Omission.NO_CONVERSIONS: _RECORDS_CONVERSIONS & ~has_converting_variant,
        }
    )
    queries = queries.with_columns(omission_code=pl.coalesce(code, "omission_code"))
    queries = queries.drop("is_target", "is_target_variant")
    # What its own ad must not be shown for is not moved to another ad either.
    candidates = exclusions.apply_exclusions(queries.filter(IS_CANDIDATE), batch, cuts, recommender)
    return pl.concat([candidates, queries.filter(~IS_CANDIDATE)])


def list_existing_targets(batch: AccountBatch) -> pl.DataFrame:
    """Lists the keywords and the targeted products of each account, in any status.

    Args:
        batch: The accounts.

    Returns:
        Distinct rows of account, term and is_product, in sorted order.
    """
    is_product = pl.col("target_kind") == "product"
    # The "+" of a modified broad keyword is no part of its text.
    keyword = pl.col("target").str.replace_all(r"(^|\s)\+", "${1}")
    term = pl.when(is_product).then(extract_asin(pl.col("target"))).otherwise(keyword)
    targets = batch.targets.filter(pl.col("target_kind") != "automatic")
    targets = targets.select("account", term=term, is_product=is_product)
    return targets.drop_nulls().unique().sort(pl.all())


def _add_click_omissions(queries: pl.DataFrame, batch: AccountBatch, settings: PlanSettings) -> pl.DataFrame:
    """Adds `omission_code`, which judges by clicks and words where conversions are not recorded."""
    measured_queries = queries.filter(_RECORDS_CONVERSIONS)
    measured_queries = measured_queries.with_columns(omission_code=pl.lit(None, pl.Enum(Omission)))
    if len(measured_queries) == len(queries):
        return measured_queries
    rows = add_known_stem_fraction(queries.filter(~_RECORDS_CONVERSIONS), batch)
    usual_click_rate = (sum_baseline("clicks") / sum_baseline("impressions")).fill_nan(None)
    expected_clicks = pl.col("impressions") * usual_click_rate
    code = select_first_code(
        {
            Omission.TOO_FEW_CLICKS: pl.col("clicks") < settings.min_clicks,
            Omission.LOW_CLICK_THROUGH_RATE: pl.col("clicks") < settings.poor_ratio * expected_clicks,
            Omission.NO_KNOWN_STEM: pl.col("known_stem_fraction") == 0,
        }
    )
    return pl.concat([measured_queries, rows.select(*queries.columns, omission_code=code)])


def _add_variant_keys(queries: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """Adds variant_key, is_target and is_target_variant."""
    targets = list_existing_targets(batch)
    # An exact keyword buys only what the platform takes for its close variants.
    exact_terms = batch.terms.filter(pl.col("match_type") == "exact").select(targets.columns)
    is_promising = HAS_CONVERSIONS | (~_RECORDS_CONVERSIONS & IS_CANDIDATE)
    terms = queries.group_by(targets.columns).agg(
        pl.sum("conversions", "clicks"), can_lead=is_promising.any()
    )
    terms = terms.sort("can_lead", "conversions", "clicks", "term", descending=[True, True, True, False])
    texts = pl.concat(
        [
            targets.with_columns(can_lead=True, is_target=True, is_served=True),
            exact_terms.with_columns(can_lead=False, is_target=False, is_served=True),
            terms.select(*targets.columns, "can_lead", is_target=False, is_served=False),
        ]
    ).unique(targets.columns, keep="first", maintain_order=True)

    products = texts.filter("is_product").with_columns(variant_key="term")
    phrases = texts.filter(~pl.col("is_product"))
    leaders = find_variant_groups(phrases.select("account", "can_lead", text="term"))
    phrases = phrases.with_columns(
        variant_key=pl.col("term").gather(leaders).fill_null(pl.col("term")),
        is_served=pl.col("is_served") | pl.col("is_served").gather(leaders).fill_null(False),
    )
    texts = pl.concat([phrases, products]).drop("can_lead").rename({"is_served": "is_target_variant"})
    return queries.join(texts, targets.columns, "left", maintain_order="left")
