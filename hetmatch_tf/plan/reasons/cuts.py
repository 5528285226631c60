"""The reasons for pauses and for negatives."""

from enum import StrEnum, auto

import polars as pl

from hetmatch_tf.plan.reasons.numbers import format_amount, format_count, format_evidence


class PauseReason(StrEnum):
    """Why a target is paused."""

    HIGH_COST = auto()
    LOW_CLICK_THROUGH = auto()
    NO_IMPRESSIONS = auto()


class NegativeReason(StrEnum):
    """Why a negative cuts traffic."""

    WASTEFUL_TERM = auto()
    WASTEFUL_PHRASE = auto()


def format_pause_reason() -> pl.Expr:
    """Explains a pause.

    Returns:
        A string expression over an estimate with reason_code and usual_click_rate.
    """
    click_through = pl.format(
        "Poor click-through: {} in {}; {}% is usual",
        format_count("clicks", "click"),
        format_count("impressions", "impression"),
        format_amount(100 * pl.col("usual_click_rate")),
    )
    sentences = {
        PauseReason.HIGH_COST: pl.format("All its traffic had {}. {}", format_evidence(), _format_estimate()),
        PauseReason.LOW_CLICK_THROUGH: click_through,
        PauseReason.NO_IMPRESSIONS: pl.lit("No impressions, while its ad was shown"),
    }
    return pl.coalesce(
        pl.when(pl.col("reason_code") == code.value).then(text) for code, text in sentences.items()
    )


def format_negative_reason() -> pl.Expr:
    """Explains a negative.

    Returns:
        A string expression over an estimate with reason_code, and with term_count for a phrase.
    """
    is_phrase = pl.col("reason_code") == NegativeReason.WASTEFUL_PHRASE.value
    terms = pl.format("{} with this phrase had ", format_count("term_count", "search term"))
    subject = pl.when(is_phrase).then(terms).otherwise(pl.lit("It had "))
    return pl.format("{}{}. {}", subject, format_evidence(), _format_estimate())


def _format_estimate() -> pl.Expr:
    basis = (
        pl.when("is_pooled")
        .then(pl.lit("With similar traffic in the account"))
        .otherwise(pl.lit("On that evidence"))
    )
    return pl.format(
        "{}, a conversion is estimated to cost {}; the target is {}",
        basis,
        format_amount(pl.col("expected_cpa")),
        format_amount(pl.col("max_cpa")),
    )
