"""Moves bids toward the target, in bounded steps.

The cost per click and the number of clicks are both assumed to be proportional to the bid, and the conversion
rate not to depend on it. A bid that is 20% lower then costs 36% less, and brings 20% fewer conversions.
"""

import polars as pl

from hetmatch_tf.plan.accounts import is_active_status
from hetmatch_tf.plan.batches import TARGET_KEY, AccountBatch
from hetmatch_tf.plan.bid_limits import add_bid_limits, round_bid
from hetmatch_tf.plan.brands import TermClass
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.conversion import ConversionModel
from hetmatch_tf.plan.negative_conflicts import match_negatives
from hetmatch_tf.plan.reasons.bids import BidReason, format_bid_reason
from hetmatch_tf.plan.rows import conform_rows
from hetmatch_tf.plan.settings import PlanSettings

# The posterior probability that a target's cost is on the side of the target that the change assumes.
MIN_DIRECTION_PROBABILITY = 0.9
# However its neighbours convert, a bid changes only after this many settled clicks of its own.
MIN_BID_CLICKS = 10
MIN_RAISE_CONVERSIONS = 3
# A smaller change is not worth a review.
MIN_BID_CHANGE = 0.05
_RATIO_DECIMALS = 6
_IS_LOWERED = pl.col("over_target_probability") > 0.5


def find_bid_changes(
    model: ConversionModel, batch: AccountBatch, settings: PlanSettings, other_rows: pl.DataFrame
) -> pl.DataFrame:
    """Finds new bids for the targets whose current bids are known.

    Args:
        model: The batch's conversion model.
        batch: The accounts.
        settings: `max_bid_change`, `max_bid`, and the target. Without a target, no bid is raised.
        other_rows: The plan's other rows. A paused target keeps its bid, and negatives remove traffic.

    Returns:
        Rows with `ROW_SCHEMA`.
    """
    targets = _list_biddable_targets(model, batch).filter(pl.col("current_bid") > 0)
    targets = add_bid_limits(_select_by_evidence(targets, model, batch, other_rows))
    current_bid = pl.col("current_bid")
    affordable_bid = pl.col("max_cpa") * pl.col("rate")
    proportional_bid = current_bid * pl.col("max_cpa") / pl.col("expected_cpa")
    # The current bid may be newer than the clicks. Stopping at the affordable cost per click keeps weekly
    # plans from acting on the same evidence again and again.
    lowered_bid = pl.max_horizontal(
        proportional_bid, affordable_bid, current_bid * (1 - settings.max_bid_change), "min_bid"
    )
    raised_bid = pl.min_horizontal(
        proportional_bid,
        affordable_bid,
        current_bid * (1 + settings.max_bid_change),
        "max_bid",
        settings.max_bid or None,
    )
    # Rounding toward the current bid keeps the step within its bound.
    bid = pl.when(_IS_LOWERED).then(round_bid(lowered_bid, "up")).otherwise(round_bid(raised_bid, "down"))
    targets = targets.with_columns(bid=bid, bid_ratio=bid / current_bid)
    return _build_rows(targets.filter(pl.col("bid").is_between("min_bid", "max_bid")), batch, settings)


def find_bid_advice(
    model: ConversionModel, batch: AccountBatch, settings: PlanSettings, other_rows: pl.DataFrame
) -> pl.DataFrame:
    """Finds relative changes for the targets whose current bids the reports lack.

    No bid is derived from the cost per click. That can be far below the bid, so the step would be unbounded.

    Args:
        model: The batch's conversion model.
        batch: The accounts.
        settings: As for `find_bid_changes`.
        other_rows: As for `find_bid_changes`.

    Returns:
        Rows with `ROW_SCHEMA` and a null `bid`. Each reason states the change as a percentage.
    """
    targets = _list_biddable_targets(model, batch).filter(pl.col("current_bid").is_null())
    targets = _select_by_evidence(targets, model, batch, other_rows)
    ratio = pl.col("max_cpa") / pl.col("expected_cpa")
    ratio = ratio.clip(1 - settings.max_bid_change, 1 + settings.max_bid_change)
    return _build_rows(targets.with_columns(bid=None, bid_ratio=ratio), batch, settings)


def _list_biddable_targets(model: ConversionModel, batch: AccountBatch) -> pl.DataFrame:
    """Returns the active targets under manual bidding, with current_bid, platform and currency."""
    ads = batch.ads.filter("is_enabled", pl.col("bid_strategy").ne_missing("automated"))
    ads = ads.select("ad", "platform", "currency", "default_bid")
    # An empty bid means the ad group's default only in a report that has bids, and lists the target.
    is_listed = pl.any_horizontal(pl.col("keyword_id", "status").is_not_null())
    inherits_bid = is_listed & pl.col("bid").is_not_null().any().over("account")
    targets = model.targets.with_columns(inherits_bid=inherits_bid).join(ads, "ad", maintain_order="left")
    targets = targets.filter(is_active_status(pl.col("status")))
    return targets.with_columns(current_bid=pl.coalesce("bid", pl.when("inherits_bid").then("default_bid")))


def _select_by_evidence(
    targets: pl.DataFrame, model: ConversionModel, batch: AccountBatch, other_rows: pl.DataFrame
) -> pl.DataFrame:
    """Keeps the targets whose direction holds both for all their traffic and for what the negatives leave.

    The estimates of the result, remaining_clicks and remaining_cost describe the traffic that is left.
    """
    probability = pl.col("over_target_probability")
    is_over_target = probability >= MIN_DIRECTION_PROBABILITY
    is_under_target = probability <= 1 - MIN_DIRECTION_PROBABILITY
    has_own_excess_cost = pl.col("cost") > pl.col("max_cpa") * pl.col("conversions")
    # Shoppers who search for the brand would mostly have bought anyway.
    may_be_raised = (
        ~pl.col("is_target_assumed")
        & pl.col("term_class").ne_missing(TermClass.OWN_BRAND.value)
        & (pl.col("conversions") >= MIN_RAISE_CONVERSIONS)
    )
    targets = targets.join(
        model.accounts.select("account", "is_target_assumed"), "account", maintain_order="left"
    )
    targets = targets.filter(
        pl.col("settled_clicks") >= MIN_BID_CLICKS,
        pl.when(has_own_excess_cost).then(is_over_target).otherwise(is_under_target & may_be_raised),
    )
    pauses = other_rows.filter(action=Action.PAUSE.value).select("ad", "match_type", target_text="keyword")
    targets = targets.join(pauses, pauses.columns, "anti", nulls_equal=True, maintain_order="left")

    remainders = _estimate_remaining_traffic(targets, model, batch, other_rows)
    targets = targets.with_columns(was_lowered=_IS_LOWERED)
    targets = targets.drop("rate", "expected_cpa", "over_target_probability")
    targets = targets.join(remainders, TARGET_KEY, nulls_equal=True, maintain_order="left")
    targets = targets.filter(pl.when("was_lowered").then(is_over_target).otherwise(is_under_target))
    return targets.with_columns(
        has_blocked_terms=(pl.col("clicks") - pl.col("remaining_clicks")).round(_RATIO_DECIMALS) > 0
    )


def _estimate_remaining_traffic(
    targets: pl.DataFrame, model: ConversionModel, batch: AccountBatch, other_rows: pl.DataFrame
) -> pl.DataFrame:
    rows = model.observations.join(targets, TARGET_KEY, "semi", nulls_equal=True, maintain_order="left")
    negatives = other_rows.filter(action=Action.NEGATIVE.value).join(targets, "ad", "semi")
    negatives = negatives.select(
        "ad", "match_type", text="keyword", is_product=pl.col("target_kind") == "product"
    )
    terms = rows.drop_nulls("term").select("row", "ad", "is_product", text="term")
    blocked_rows = terms["row"].gather(match_negatives(negatives, terms, batch.ads)["text_index"])
    estimates = model.estimate_groups(rows.filter(~pl.col("row").is_in(blocked_rows.implode())), TARGET_KEY)
    return estimates.select(
        *TARGET_KEY,
        "rate",
        "expected_cpa",
        "over_target_probability",
        remaining_clicks="clicks",
        remaining_cost="cost",
    )


def _build_rows(targets: pl.DataFrame, batch: AccountBatch, settings: PlanSettings) -> pl.DataFrame:
    """Converts the targets whose `bid_ratio` is a large enough step in the right direction."""
    ratio = pl.col("bid_ratio")
    step = pl.when(_IS_LOWERED).then(1 - ratio).otherwise(ratio - 1).round(_RATIO_DECIMALS)
    min_step = min(MIN_BID_CHANGE, settings.max_bid_change / 2)
    targets = targets.filter(step >= min_step, step > 0)

    cost = pl.col("remaining_cost")
    conversions = pl.col("rate") * pl.col("remaining_clicks")
    probability = pl.col("over_target_probability")
    day_count = batch.day_count or 1
    reason_code = (
        pl.when(_IS_LOWERED)
        .then(pl.lit(BidReason.COST_ABOVE_TARGET.value))
        .otherwise(pl.lit(BidReason.COST_BELOW_TARGET.value))
    )
    return conform_rows(
        targets.with_columns(
            action=pl.lit(Action.BID.value),
            keyword="target_text",
            reason_code=reason_code,
            reason=format_bid_reason(),
            confidence=pl.max_horizontal(probability, 1 - probability),
            spend_change=cost * (ratio**2 - 1) / day_count,
            conversion_change=conversions * (ratio - 1) / day_count,
            money_at_stake=step * (cost - conversions * pl.col("max_cpa")).abs(),
        )
    )
