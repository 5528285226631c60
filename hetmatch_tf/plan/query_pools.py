"""Pools the variants and the sources of a query for each destination, and judges the pooled evidence."""

import polars as pl

from hetmatch_tf.plan.addition_codes import AdditionReason, Omission, WatchReason
from hetmatch_tf.plan.batches import METRICS
from hetmatch_tf.plan.codes import select_first_code
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.destinations import Evidence
from hetmatch_tf.plan.own_queries import HAS_CONVERSIONS
from hetmatch_tf.plan.settings import PlanSettings

# Keeps a rounding error from putting a query that is exactly on target over it.
_TARGET_TOLERANCE = 1 + 1e-9
_ESTIMATE_COLUMNS = ["rate", "expected_cpa", "max_cpa", "over_target_probability"]


def add_pool_indices(queries: pl.DataFrame) -> pl.DataFrame:
    """Gives one index to the queries that would become one keyword.

    Args:
        queries: The result of `add_destinations`.

    Returns:
        `queries` with `pool`. Without a destination, only the variants within one ad share a pool.
    """
    key = pl.struct("is_product", "variant_key", pl.col("destination").fill_null(-1 - pl.col("ad")))
    return queries.with_columns(pool=key.rank("dense"))


def assess_pools(
    queries: pl.DataFrame, model: ConversionModel, ads: pl.DataFrame, settings: PlanSettings
) -> pl.DataFrame:
    """Decides whether each pool is added, watched or omitted.

    Args:
        queries: The result of `add_pool_indices`.
        model: The conversion model.
        ads: `AccountBatch.ads`.
        settings: `min_conversions`, and `poor_ratio` for an account without costs.

    Returns:
        One row for each pool. Columns: pool, account, ad (the destination, or null), source_ad (the source
        with the most conversions), destination_evidence, variant_key, term and keyword (its commonest
        converting spelling), is_product, `METRICS`, the model's estimate, bought_clicks (those of enabled
        ads), spelling_count, other_source_count, reason_code, and either omission_code or watch_code.
    """
    queries = queries.join(ads.select("ad", "is_enabled"), "ad")
    queries = queries.with_columns(
        spelling_converts=HAS_CONVERSIONS.any().over("pool", "term"),
        spelling_clicks=pl.sum("clicks").over("pool", "term"),
    )
    queries = queries.sort("conversions", "clicks", "ad", descending=[True, True, False], nulls_last=True)
    spelling_order = [~pl.col("spelling_converts"), -pl.col("spelling_clicks"), pl.col("term")]
    pools = queries.group_by("pool").agg(
        pl.first("account", "is_product", "variant_key", "records_conversions", "destination_evidence"),
        pl.col("term", "keyword").sort_by(spelling_order).first(),
        pl.col("is_enabled").any(),
        ad=pl.first("destination"),
        source_ad=pl.first("ad"),
        bought_clicks=pl.col("clicks").filter("is_enabled").sum(),
        spelling_count=pl.n_unique("term"),
        other_source_count=pl.n_unique("ad") - 1,
    )
    observations = model.observations.join(queries.select("ad", "term", "pool"), ["ad", "term"])
    estimates = model.estimate_groups(observations, ["pool"]).select("pool", *METRICS, *_ESTIMATE_COLUMNS)
    pools = pools.join(estimates, "pool").join(model.accounts.select("account", "conversion_rate"), "account")
    pools = pools.with_columns(omission_code=_build_omission_code(settings))
    reason_code = (
        pl.when("records_conversions")
        .then(pl.lit(AdditionReason.CONVERTED_QUERY.value))
        .otherwise(pl.lit(AdditionReason.CLICKED_QUERY.value))
    )
    watch_code = pl.when(pl.col("omission_code").is_null()).then(_build_watch_code(settings))
    return pools.with_columns(reason_code=reason_code, watch_code=watch_code).sort("pool")


def _build_omission_code(settings: PlanSettings) -> pl.Expr:
    is_over_target = pl.col("cost") > pl.col("conversions") * pl.col("max_cpa") * _TARGET_TOLERANCE
    has_poor_rate = pl.col("conversions") < settings.poor_ratio * pl.col("conversion_rate") * pl.col("clicks")
    return select_first_code(
        {
            Omission.NO_CONVERSIONS: pl.col("records_conversions") & ~HAS_CONVERSIONS,
            Omission.UNPROFITABLE: pl.coalesce(is_over_target, has_poor_rate),
            Omission.INACTIVE_AD: pl.col("ad").is_null() & ~pl.col("is_enabled"),
        }
    )


def _build_watch_code(settings: PlanSettings) -> pl.Expr:
    has_no_destination = pl.col("ad").is_null()
    # Two orders from one click are still one shopper.
    converting_clicks = pl.col("conversions").clip(upper_bound=pl.col("clicks"))
    return select_first_code(
        {
            WatchReason.TOO_FEW_CONVERSIONS: converting_clicks < settings.min_conversions,
            WatchReason.NO_MAPPED_AD_GROUP: has_no_destination
            & (pl.col("destination_evidence") == Evidence.MAP),
            WatchReason.NO_AD_GROUP: has_no_destination,
            WatchReason.EXPECTED_OVER_TARGET: pl.col("expected_cpa") > pl.col("max_cpa") * _TARGET_TOLERANCE,
        }
    )
