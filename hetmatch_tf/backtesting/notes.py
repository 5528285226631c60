"""Describes what a reader must know to interpret a backtest."""

from datetime import datetime

import polars as pl

from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY
from hetmatch_tf.backtesting.later_logs import LaterLogs
from hetmatch_tf.backtesting.pair_ranks import MAIN_CUTOFF, PairRanks

_TEXT_COLUMNS = ("title", "description")


def list_period_notes(truth: GroundTruth, later_logs: LaterLogs, training_end: datetime | None) -> list[str]:
    """Describes missing times, and new ads without text.

    Args:
        truth: The ads and their new pairs.
        later_logs: The later logs.
        training_end: The result of `find_training_end`.

    Returns:
        The sentences.
    """
    notes = []
    if training_end is None or later_logs.period is None:
        known_count = len(truth.later_pairs.rows) - len(truth.new_pairs[EXACT_KEY].rows)
        notes.append(
            f"The {'later' if training_end else 'training'} logs have no click times, so an overlap is "
            f"found by pair: the {known_count:,} pairs that the version knows do not count. Forecasts are "
            "not compared."
        )
    has_text = pl.any_horizontal(
        pl.lit(False),
        *(pl.col(name).is_not_null() for name in _TEXT_COLUMNS if name in truth.new_ads.columns),
    )
    if textless_count := len(truth.new_ads.filter(~has_text)):
        notes.append(
            f"{textless_count:,} new ad(s) have no title or description in the later logs' ads table, so "
            "HetMatch cannot match their text. Their pairs count."
        )
    return notes


def list_method_notes(name: str, ranks: PairRanks, truth: GroundTruth, unmatched_count: int = 0) -> list[str]:
    """Describes the ads for which a method has no list, or too short a list.

    Args:
        name: The method's name.
        ranks: Its result.
        truth: The ads and their new pairs.
        unmatched_count: The number of its rows whose ad is unknown.

    Returns:
        The sentences.
    """
    notes = []
    pair_counts = truth.new_pairs[EXACT_KEY].counts
    omitted_counts = pair_counts[(pair_counts > 0) & (ranks.row_counts == 0)]
    if len(omitted_counts):
        notes.append(
            f"{name} has no list for {len(omitted_counts):,} ad(s) with {omitted_counts.sum():,} new "
            "pair(s), which count as misses. The slice covered_by_all omits such ads."
        )
    is_shortened = (ranks.row_counts >= MAIN_CUTOFF) & (ranks.new_row_counts < MAIN_CUTOFF)
    shortened_counts = pair_counts[(pair_counts > 0) & is_shortened]
    if len(shortened_counts):
        notes.append(
            f"Without the ads' own keywords, {name}'s lists have under {MAIN_CUTOFF} rows for "
            f"{len(shortened_counts):,} ad(s) with {shortened_counts.sum():,} new pair(s). Longer lists "
            "could find more."
        )
    if 0 < (max_length := ranks.row_counts.max()) < MAIN_CUTOFF:
        notes.append(f"{name}'s lists have at most {max_length} row(s). Compare the methods at a smaller K.")
    if unmatched_count:
        notes.append(
            f"Ignored {unmatched_count:,} row(s) of {name} whose ad is unknown and has no later click."
        )
    return notes
