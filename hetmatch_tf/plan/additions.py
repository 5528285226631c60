"""Selects the keywords and product targets to add, and the negatives at their sources."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from hetmatch_tf.plan import query_pools
from hetmatch_tf.plan.ad_group_map import resolve_ad_group_map
from hetmatch_tf.plan.ad_roles import add_ad_roles
from hetmatch_tf.plan.addition_codes import AdditionReason, Omission
from hetmatch_tf.plan.batches import METRICS, AccountBatch
from hetmatch_tf.plan.budget import apply_limits
from hetmatch_tf.plan.codes import Action, build_code_literal
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.destinations import add_destinations
from hetmatch_tf.plan.exclusions import apply_exclusions
from hetmatch_tf.plan.forecasts import add_forecasts
from hetmatch_tf.plan.model_suggestions import find_model_suggestions
from hetmatch_tf.plan.own_queries import HAS_CONVERSIONS, IS_CANDIDATE, assess_queries
from hetmatch_tf.plan.reasons import additions as reasons
from hetmatch_tf.plan.rows import conform_rows
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source_negatives import find_source_negatives

if TYPE_CHECKING:
    from hetmatch_tf.recommender import Recommender

_MOVE_ID_BYTES = 6
_SUGGESTION_SCHEMA = pl.Schema({"score": pl.Float64, "market_bid": pl.Float64, "model_reason": pl.String})
_TARGET_KIND = pl.when("is_product").then(pl.lit("product")).otherwise(pl.lit("keyword"))


@dataclass(frozen=True)
class Additions:
    """The additions to a batch of accounts.

    Attributes:
        rows: The additions and the negatives at their sources, with `rows.ROW_SCHEMA`.
        watch_list: Promising queries that are not added, best first. Columns: ad (the main source), keyword,
            target_kind, `METRICS`, reason_code (a `WatchReason`) and reason.
        omitted_queries: The other queries that have clicks. Columns: ad, keyword, omission_code (an
            `Omission`) and `METRICS`.
        notices: Sentences about data that the additions lacked.
    """

    rows: pl.DataFrame
    watch_list: pl.DataFrame
    omitted_queries: pl.DataFrame
    notices: list[str]


def find_additions(
    model: ConversionModel,
    batch: AccountBatch,
    settings: PlanSettings,
    cuts: pl.DataFrame,
    recommender: "Recommender | None" = None,
) -> Additions:
    """Selects additions from the accounts' own queries and from the recommender's suggestions.

    Args:
        model: The conversion model of `batch`.
        batch: The accounts, after `add_term_classes`.
        settings: The thresholds and limits.
        cuts: The plan's pauses and negatives. No addition is blocked by one of them.
        recommender: The model of keywords. Without it, only the accounts' own queries are added.

    Returns:
        The additions, the watch list and the omitted queries.

    Raises:
        InputError: `settings.ad_group_map` cannot be read.
    """
    ads = add_ad_roles(batch, settings.match_type)
    all_queries = assess_queries(model, batch, settings, cuts, recommender)
    mapped_ads = resolve_ad_group_map(settings.ad_group_map, batch.ads)
    queries = add_destinations(all_queries.filter(IS_CANDIDATE), batch, ads, mapped_ads)
    queries = query_pools.add_pool_indices(queries)
    pools = query_pools.assess_pools(queries, model, batch.ads, settings)
    watched_pools = pools.filter(pl.col("watch_code").is_not_null())

    # This repeats the check of the source, because the destination has its own negatives.
    ready_pools = pools.filter(IS_CANDIDATE, pl.col("watch_code").is_null())
    ready_pools = apply_exclusions(ready_pools, batch, cuts, recommender)
    candidates = _select_best_destinations(ready_pools.filter(IS_CANDIDATE))
    parts = [candidates.with_columns(expected_clicks="clicks"), _SUGGESTION_SCHEMA.to_frame()]
    if recommender is not None:
        parts.append(find_model_suggestions(recommender, model, batch, ads, settings, cuts))
    candidates = add_forecasts(pl.concat(parts, how="diagonal_relaxed"), batch, settings.max_bid)
    selected = apply_limits(
        _sort_by_priority(candidates.filter("is_affordable")), batch, cuts, settings.max_add
    )
    negatives = find_source_negatives(selected, queries, batch, ads)

    unaffordable_pools = candidates.filter(~pl.col("is_affordable")).with_columns(
        omission_code=build_code_literal(Omission.BELOW_MINIMUM_BID)
    )
    # A query with enough evidence for one ad needs no watching in the others.
    watched_pools = watched_pools.filter(pl.col("ad").is_null()).vstack(
        watched_pools.drop_nulls("ad").join(selected, ["account", "variant_key"], "anti")
    )
    unused_queries = queries.join(selected, "pool", "anti").join(watched_pools, "pool", "anti")
    return Additions(
        rows=_build_rows(selected, negatives, batch.ads, settings),
        watch_list=_build_watch_list(watched_pools, batch.ads, settings),
        omitted_queries=_list_omissions(
            all_queries, unused_queries, [pools, ready_pools, unaffordable_pools]
        ),
        notices=reasons.list_notices(selected, batch),
    )


def _select_best_destinations(pools: pl.DataFrame) -> pl.DataFrame:
    """Keeps one pool for each account and group of variants, so that no account competes with itself."""
    pools = pools.sort("conversions", "clicks", "pool", descending=[True, True, False], nulls_last=True)
    return pools.unique(["account", "variant_key"], keep="first", maintain_order=True)


def _sort_by_priority(candidates: pl.DataFrame) -> pl.DataFrame:
    keys = [HAS_CONVERSIONS, *map(pl.col, ["expected_conversions", "expected_clicks", "score"])]
    return candidates.sort(
        [*keys, "term", "ad"], descending=[True] * len(keys) + [False] * 2, nulls_last=True
    )


def _build_rows(
    selected: pl.DataFrame, negatives: pl.DataFrame, ads: pl.DataFrame, settings: PlanSettings
) -> pl.DataFrame:
    moves = selected.join(negatives, "pool", "semi").join(ads.select("ad", "ad_id"), "ad")
    move_ids = [_compute_move_id(*row) for row in moves.select("ad_id", "term").iter_rows()]
    moves = moves.select("pool", move_id=pl.Series(move_ids, dtype=pl.String))
    additions = reasons.describe_additions(selected.join(moves, "pool", "left", maintain_order="left"), ads)
    additions = additions.with_columns(
        action=pl.lit(Action.ADD.value),
        match_type=pl.when(~pl.col("is_product")).then(pl.lit(settings.match_type)),
        confidence=pl.when("records_conversions").then(1 - pl.col("over_target_probability")),
    )
    # The addition carries the effect of the move, so that totals count it once.
    negatives = reasons.describe_source_negatives(negatives.join(moves, "pool", maintain_order="left"), ads)
    negatives = negatives.with_columns(
        action=pl.lit(Action.NEGATIVE.value),
        match_type=pl.when(~pl.col("is_product")).then(pl.lit("exact")),
        reason_code=pl.lit(AdditionReason.MOVED_QUERY.value),
        spend_change=0.0,
        conversion_change=0.0,
        money_at_stake=0.0,
    )
    return pl.concat(
        conform_rows(rows.with_columns(target_kind=_TARGET_KIND)) for rows in (additions, negatives)
    )


def _compute_move_id(ad_id: str, term: str) -> str:
    """The id is the same in every plan. Its prefix keeps a spreadsheet from reading it as a number."""
    return "move-" + hashlib.blake2b(f"{ad_id}\n{term}".encode(), digest_size=_MOVE_ID_BYTES).hexdigest()


def _build_watch_list(pools: pl.DataFrame, ads: pl.DataFrame, settings: PlanSettings) -> pl.DataFrame:
    pools = pools.sort("conversions", "clicks", "pool", descending=[True, True, False], nulls_last=True)
    return reasons.describe_watched_queries(pools, ads, settings).select(
        pl.col("source_ad").alias("ad"),
        "keyword",
        _TARGET_KIND.alias("target_kind"),
        *METRICS,
        pl.col("watch_code").cast(pl.String).alias("reason_code"),
        "reason",
    )


def _list_omissions(
    all_queries: pl.DataFrame, unused_queries: pl.DataFrame, assessed_pools: list[pl.DataFrame]
) -> pl.DataFrame:
    """Gives each unused query the code of its pool, and appends the queries that were never pooled."""
    codes = pl.concat(pools.select("pool", "omission_code") for pools in assessed_pools).drop_nulls()
    unused_queries = unused_queries.drop("omission_code").join(codes, "pool", "left")
    code = pl.col("omission_code").cast(pl.String).fill_null(Omission.NOT_SELECTED.value)
    tables = (all_queries.filter(~IS_CANDIDATE), unused_queries)
    return pl.concat(table.select("ad", "keyword", code, *METRICS) for table in tables).sort("ad", "keyword")
