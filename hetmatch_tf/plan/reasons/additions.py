"""Explains additions, the negatives at their sources, the watch list and the omitted queries."""

import polars as pl

from hetmatch_tf.plan.addition_codes import AdditionReason, Omission, WatchReason
from hetmatch_tf.plan.batches import AccountBatch
from hetmatch_tf.plan.destinations import Evidence
from hetmatch_tf.plan.reasons.numbers import format_ad_name, format_amount, format_count, format_evidence
from hetmatch_tf.plan.settings import PlanSettings

OMISSION_LABELS = {
    Omission.ALREADY_IN_ACCOUNT: "already a keyword or target of the account",
    Omission.VARIANT_OF_KEYWORD: "a close variant of an existing keyword",
    Omission.CONTACT_DETAILS: "has a phone number or an e-mail address",
    Omission.UNUSABLE_TEXT: "a link, a pasted title or text that the platform refuses",
    Omission.INELIGIBLE: "refused by a negative, a rejection or a business rule",
    Omission.NO_CONVERSIONS: "no conversion yet",
    Omission.UNPROFITABLE: "too few conversions for its cost",
    Omission.TOO_FEW_CLICKS: "fewer clicks than --min_clicks",
    Omission.LOW_CLICK_THROUGH_RATE: "poor click-through",
    Omission.NO_KNOWN_STEM: "shares no word with its ad",
    Omission.INACTIVE_AD: "its ad group is paused, and no other sells the same product",
    Omission.BELOW_MINIMUM_BID: "the platform's minimum bid is above what the target or --max_bid allows",
    Omission.NOT_SELECTED: "goes to another ad group, or exceeds --max_add or the budget",
}
_EVIDENCE_CLAUSES = {
    Evidence.KEYWORDS: "its keywords name the same product",
    Evidence.PORTFOLIO: "it sells the same product in the same portfolio",
    Evidence.NAME: "it is named for the same product",
    Evidence.PRODUCT: "it advertises the same product",
    Evidence.MAP: "your ad group map says so",
}
_OBSERVED_CPA = format_amount(pl.col("cost") / pl.col("conversions"))
_TARGET_CPA = format_amount(pl.col("max_cpa"))


def describe_additions(rows: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Explains additions.

    Args:
        rows: The selected pools and suggestions, with `move_id`.
        ads: `AccountBatch.ads`.

    Returns:
        `rows` with `reason`.
    """
    evidence_clause = pl.col("destination_evidence").replace_strict(
        {int(evidence): clause for evidence, clause in _EVIDENCE_CLAUSES.items()}, default=None
    )
    move = pl.when(pl.col("source_ad") != pl.col("ad")).then(
        pl.format("This ad group gets it because {}.", evidence_clause)
    )
    is_clicked = pl.col("reason_code") == AdditionReason.CLICKED_QUERY.value
    caveat = pl.when(is_clicked).then(pl.lit("The account does not record conversions."))
    query_reason = pl.concat_str(_describe_history(), move, caveat, separator=" ", ignore_nulls=True)
    model_reason = pl.concat_str(
        pl.lit("Suggested by the model, and new to the account."),
        "model_reason",
        separator=" ",
        ignore_nulls=True,
    )
    reason = pl.when(pl.col("source_ad").is_null()).then(model_reason).otherwise(query_reason)
    return _add_ad_names(rows, ads, "source_ad").with_columns(reason=reason)


def describe_source_negatives(rows: pl.DataFrame, ads: pl.DataFrame) -> pl.DataFrame:
    """Explains the negatives at the sources of additions.

    Args:
        rows: The result of `find_source_negatives`.
        ads: `AccountBatch.ads`.

    Returns:
        `rows` with `reason`.
    """
    reason = pl.format(
        "Sends this search term to {}, where it is added. Accept both rows or neither.", "ad_name"
    )
    return _add_ad_names(rows, ads, "destination").with_columns(reason=reason)


def describe_watched_queries(rows: pl.DataFrame, ads: pl.DataFrame, settings: PlanSettings) -> pl.DataFrame:
    """Explains why queries are watched and not added.

    Args:
        rows: The pools that have a `watch_code`.
        ads: `AccountBatch.ads`.
        settings: `min_conversions` and `match_type`.

    Returns:
        `rows` with `reason`.
    """
    keywords = pl.lit(f"{settings.match_type} keywords")
    target_kind = pl.when("is_product").then(pl.lit("product targets")).otherwise(keywords)
    sentences = {
        WatchReason.TOO_FEW_CONVERSIONS: pl.lit(
            f"That may be chance: an addition needs {settings.min_conversions:g} or more clicks that convert."
        ),
        WatchReason.EXPECTED_OVER_TARGET: pl.format(
            "Judged with the rest of the account, it is expected to cost {} per conversion.",
            format_amount(pl.col("expected_cpa")),
        ),
        WatchReason.NO_AD_GROUP: pl.format(
            "No enabled ad group is known to sell the same product and take {}. "
            "Create one, or name one with --ad_group_map.",
            target_kind,
        ),
        WatchReason.NO_MAPPED_AD_GROUP: pl.format(
            "No ad group that --ad_group_map names for it is enabled and takes {}.", target_kind
        ),
    }
    cause = pl.coalesce(
        pl.when(pl.col("watch_code") == code.value).then(text) for code, text in sentences.items()
    )
    return _add_ad_names(rows, ads, "source_ad").with_columns(reason=_describe_history() + " " + cause)


def list_notices(additions: pl.DataFrame, batch: AccountBatch) -> list[str]:
    """Says where budgets could not be applied as stated.

    Args:
        additions: The selected additions, with ad and expected_spend.
        batch: The accounts.

    Returns:
        Sentences.
    """
    budgeted_ads = batch.ads.drop_nulls("budget")
    notices = []
    if len(budgeted_ads) and not batch.day_count:
        notices.append("The logs have no dates, so each budget covers their whole period. Give --log_days.")
    if additions.join(budgeted_ads, "ad", "semi")["expected_spend"].has_nulls():
        notices.append("Some additions have no expected spend, so their ads' budgets cannot limit them.")
    return notices


def _add_ad_names(rows: pl.DataFrame, ads: pl.DataFrame, ad_column: str) -> pl.DataFrame:
    names = ads.select(pl.col("ad").alias(ad_column), ad_name=format_ad_name())
    return rows.join(names, ad_column, "left", maintain_order="left")


def _describe_history() -> pl.Expr:
    """Returns a sentence such as "Brought 4 conversions from 20 clicks costing 8.00 in Kitchen > Auto."."""
    spellings = pl.when(pl.col("spelling_count") > 1).then(pl.format(", in {} spellings,", "spelling_count"))
    is_own_ad = pl.col("source_ad").eq_missing(pl.col("ad")) & (pl.col("other_source_count") == 0)
    source = pl.when(is_own_ad).then(pl.lit(" in this ad group")).otherwise(" in " + pl.col("ad_name"))
    other_sources = pl.when(pl.col("other_source_count") > 0).then(
        " and " + format_count("other_source_count", "other ad group")
    )
    comparison = pl.when(pl.col("conversions") > 0).then(
        pl.format(": {} per conversion, against a target of {}", _OBSERVED_CPA, _TARGET_CPA)
    )
    parts = [pl.lit("Brought "), format_evidence(), spellings, source, other_sources, comparison, pl.lit(".")]
    return pl.concat_str(parts, ignore_nulls=True)
