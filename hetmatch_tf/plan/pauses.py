"""Finds the keywords and other targets to pause. One that the logs have no metrics for is never paused."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from hetmatch_tf.plan import significance
from hetmatch_tf.plan.accounts import is_active_status
from hetmatch_tf.plan.batches import TARGET_KEY, AccountBatch
from hetmatch_tf.plan.brands import TermClass
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.conversion_targets import ASSUMED_TARGET_RATIO
from hetmatch_tf.plan.cuts import add_cut_effects, select_by_own_history
from hetmatch_tf.plan.reasons.cuts import PauseReason, format_pause_reason
from hetmatch_tf.plan.rows import conform_rows
from hetmatch_tf.plan.settings import PlanSettings

# To be paused for no impressions, a keyword must be this old, in an ad with this many impressions.
MIN_KEYWORD_AGE = timedelta(days=14)
MIN_AD_IMPRESSIONS = 500
# However bad its neighbours are, a target is paused only after this many settled clicks of its own.
MIN_PAUSE_CLICKS = 5
# A target that converts is paused only at this multiple of the target cost. Below it, lower bids can help.
MIN_CONVERTING_CPA_RATIO = 2.0
_MIN_OUTLIER_CPA_RATIO = 4 / 3


def find_pauses(
    model: ConversionModel, batch: AccountBatch, settings: PlanSettings, protected_keywords: Sequence[str]
) -> pl.DataFrame:
    """Finds the targets that miss the target cost, are seldom clicked, or are never shown.

    Args:
        model: The batch's conversion model.
        batch: The accounts.
        settings: The thresholds and `max_pause`.
        protected_keywords: Normalized keywords that must not be paused.

    Returns:
        Rows with `ROW_SCHEMA`, in descending order of money at stake.
    """
    is_active = is_active_status(pl.col("status"))
    enabled_ads = batch.ads.filter("is_enabled").select("ad", "bid_strategy")
    targets = model.targets.join(enabled_ads, "ad", maintain_order="left")
    targets = targets.filter(is_active, ~pl.col("target").is_in(list(protected_keywords)))
    unconverted_targets = targets.filter(pl.col("conversions").fill_null(0) == 0)
    tables = {
        PauseReason.HIGH_COST: _find_costly_targets(targets, model.accounts, settings),
        PauseReason.LOW_CLICK_THROUGH: _find_seldom_clicked_keywords(unconverted_targets, batch, settings),
        PauseReason.NO_IMPRESSIONS: _find_unshown_keywords(unconverted_targets, batch),
    }
    pauses = pl.concat(
        (table.with_columns(reason_code=pl.lit(code.value)) for code, table in tables.items()), how="diagonal"
    )
    pauses = add_cut_effects(pauses.unique(TARGET_KEY, keep="first", maintain_order=True), batch.day_count)
    pauses = pauses.sort(
        ["money_at_stake", "impressions", "target", "match_type"],
        descending=[True, True, False, False],
        nulls_last=True,
    )
    pauses = pauses.filter(pl.int_range(pl.len()).over("ad") < settings.max_pause)
    is_about_cost = pl.col("reason_code") == PauseReason.HIGH_COST.value
    return conform_rows(
        pauses.with_columns(
            action=pl.lit(Action.PAUSE.value),
            keyword="target_text",
            current_bid="bid",
            bid=None,
            confidence=pl.when(is_about_cost).then("confidence"),
            reason=format_pause_reason(),
        )
    )


def _find_costly_targets(
    targets: pl.DataFrame, accounts: pl.DataFrame, settings: PlanSettings
) -> pl.DataFrame:
    usual_values = accounts.select("account", "is_target_assumed", "usual_cpa")
    targets = targets.join(usual_values, "account", maintain_order="left")
    is_hopeless = (pl.col("conversions") == 0) | _is_beyond_bid_change(settings)

    pooled_targets = targets.filter("is_pooled", is_hopeless, pl.col("settled_clicks") >= MIN_PAUSE_CLICKS)
    probability = pl.col("over_target_probability")
    pooled_pauses = significance.select_by_probabilities(pooled_targets, probability, 1 - settings.confidence)
    other_pauses = select_by_own_history(targets.filter(~pl.col("is_pooled")), settings).filter(is_hopeless)
    return pl.concat([pooled_pauses, other_pauses]).drop("is_target_assumed", "usual_cpa")


def _is_beyond_bid_change(settings: PlanSettings) -> pl.Expr:
    """A target that converts and is only a little too dear needs a lower bid, which keeps its conversions."""
    cpa = pl.col("expected_cpa")
    is_poor = cpa >= pl.col("max_cpa") / (settings.poor_ratio * ASSUMED_TARGET_RATIO)
    # Nothing lowers a manual bid that the reports lack. The target must then also stand out in its account.
    is_outlier = (
        pl.col("bid").is_null()
        & pl.col("bid_strategy").ne_missing("automated")
        & (cpa >= _MIN_OUTLIER_CPA_RATIO * pl.col("max_cpa"))
        & (cpa >= MIN_CONVERTING_CPA_RATIO * pl.col("usual_cpa"))
    )
    is_far_over_target = cpa >= MIN_CONVERTING_CPA_RATIO * pl.col("max_cpa")
    return pl.when("is_target_assumed").then(is_poor).otherwise(is_far_over_target | is_outlier)


def _find_seldom_clicked_keywords(
    candidates: pl.DataFrame, batch: AccountBatch, settings: PlanSettings
) -> pl.DataFrame:
    """Only keywords' own reports count. A search term is listed only if it had a click."""
    keywords = batch.targets.filter(
        pl.col("target_kind") == "keyword",
        pl.col("term_class").ne_missing(TermClass.OWN_BRAND.value),
        pl.col("impressions") > 0,
        pl.col("clicks").is_not_null(),
    )
    keywords = keywords.with_columns(
        baseline_clicks=significance.sum_baseline("clicks"),
        baseline_impressions=significance.sum_baseline("impressions"),
    )
    keywords = keywords.with_columns(
        p_value=significance.compute_low_click_p_values(keywords, settings.poor_ratio)
    )
    discoveries = keywords.filter(significance.select_by_p_values(pl.col("p_value"), 1 - settings.confidence))
    discoveries = discoveries.select(
        *TARGET_KEY, usual_click_rate=pl.col("baseline_clicks") / pl.col("baseline_impressions")
    )
    return candidates.join(discoveries, TARGET_KEY, nulls_equal=True)


def _find_unshown_keywords(candidates: pl.DataFrame, batch: AccountBatch) -> pl.DataFrame:
    """The ad must have been shown in the keyword's own period, or its campaign may have been paused then."""
    period = pl.col("period_end") - pl.col("period_start") + timedelta(days=1)
    logged_period = timedelta(days=batch.day_count) if batch.day_count else MIN_KEYWORD_AGE
    keywords = candidates.filter(
        pl.col("target_kind") == "keyword",
        pl.col("impressions") == 0,
        pl.col("clicks").fill_null(0) == 0,
        (pl.col("age") >= MIN_KEYWORD_AGE).fill_null(True),
        period.fill_null(logged_period) >= MIN_KEYWORD_AGE,
    )
    periods = keywords.group_by("ad").agg(first_day=pl.max("period_start"), last_day=pl.min("period_end"))
    is_within_period = (pl.col("period_start") >= pl.col("first_day")) & (
        pl.col("period_end") <= pl.col("last_day")
    )
    terms = batch.terms.join(periods, "ad").filter(is_within_period.fill_null(pl.col("first_day").is_null()))
    ad_totals = pl.concat(table.group_by("ad").agg(pl.sum("impressions")) for table in (batch.targets, terms))
    return keywords.join(ad_totals.filter(pl.col("impressions") >= MIN_AD_IMPRESSIONS), "ad", "semi")
