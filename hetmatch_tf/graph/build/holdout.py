"""Chooses the pairs that the towers are not trained on. Most fit the ranker, and the rest measure the run."""

from datetime import datetime, timedelta
from typing import cast

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.settings import GraphSettings
from hetmatch_tf.graph.build.click_period import MAX_INTERVAL_DAYS, ClickPeriod
from hetmatch_tf.graph.build.node_rows import read_removed_ad_keys
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory

VALIDATION_FRACTION = 0.3
# With fewer clicked or bid pairs than this, none is held out.
MIN_PAIRS = 200
# A split by time is used only if it holds out more than this fraction of the requested number of pairs. It
# holds out fewer where many pairs have no time, or the same time.
_MIN_TEMPORAL_YIELD = 0.25

# Each decision hashes with its own salt, so that the decisions are independent.
_ELIGIBLE_AD_SALT = 1
_NEW_AD_SALT = 2
_WARM_PAIR_SALT = 3
_VALIDATION_SALT = 4

_IS_LINKED = (pl.col("clicks") > 0) | pl.col("is_bid")


def select_holdout_ads(
    scratch: ScratchDirectory, settings: GraphSettings, ad_keys: pl.Series
) -> pl.DataFrame:
    """Samples the ads whose pairs may be held out.

    Args:
        scratch: The directory with the first pipeline's ad nodes.
        settings: The size of the sample, and the fraction of new ads.
        ad_keys: The keys of all ad nodes.

    Returns:
        The columns `ad` (a key), `new_ad` (the ad loses all its edges) and `validation` (the ranker is not
        fitted on it).
    """
    # A removed ad gets no suggestions, so it can neither fit the ranker nor measure a run.
    removed_ad_keys = read_removed_ad_keys(scratch)
    sampled_fraction = settings.holdout_ads / max(len(ad_keys) - len(removed_ad_keys), 1)
    is_sampled = _sample_by_hash(pl.col("ad"), sampled_fraction, _ELIGIBLE_AD_SALT)
    ads = ad_keys.to_frame("ad").filter(is_sampled, ~pl.col("ad").is_in(removed_ad_keys.implode()))
    return ads.with_columns(
        new_ad=_sample_by_hash(pl.col("ad"), settings.cold_holdout, _NEW_AD_SALT),
        validation=_sample_by_hash(pl.col("ad"), VALIDATION_FRACTION, _VALIDATION_SALT),
    )


def choose_held_out_pairs(
    scratch: ScratchDirectory, settings: GraphSettings, ads: pl.DataFrame, period: ClickPeriod | None
) -> tuple[pl.DataFrame, str, datetime | None]:
    """Holds out all the pairs of some ads, and the latest pairs (or a sample by hash) of the other ads.

    Args:
        scratch: The directory with the first pipeline's `ad_pairs`.
        settings: The fractions to hold out.
        ads: The result of `select_holdout_ads`.
        period: The period of the ad clicks. None if they have no times.

    Returns:
        The pairs, a description of the method for the report, and the cutoff time if they are held out by
        time. The pairs are sorted, with these columns: `ad` and `keyword` (keys), `clicks`, `undated_clicks`,
        `linked` (the pair was clicked or bid on), `new_ad`, `cold` (the ad keeps no linked keyword),
        `validation`, and `days` (the length of the period in which it could collect clicks; null without
        times).
    """
    pairs = pl.concat(storage.read_table(path).join(ads, "ad") for path in scratch.list_shards("ad_pairs"))
    if period:
        # A bid dated long after the last click would move the cutoff past the clicks.
        is_plausible = pl.col("first_time") - period.end_time <= timedelta(days=MAX_INTERVAL_DAYS)
        pairs = pairs.with_columns(pl.when(is_plausible).then("first_time"))
    first_times = pairs.filter(_IS_LINKED)["first_time"]

    is_new_ad = pl.col("new_ad")
    cutoff = _find_cutoff_time(first_times, settings.warm_holdout)
    if cutoff is None:
        method = "pairs chosen by a hash of their ids"
        is_warm_pair = _sample_by_hash(pl.struct("ad", "keyword"), settings.warm_holdout, _WARM_PAIR_SALT)
    else:
        method = f"pairs that first occur after {cutoff:%Y-%m-%d %H:%M}"
        is_warm_pair = (pl.col("first_time") > cutoff).fill_null(False)

    is_held_out = is_new_ad | is_warm_pair
    if len(first_times) < MIN_PAIRS:
        method = "none: the logs are too small to hold any out"
        is_held_out = pl.lit(False)

    days = pl.lit(None, pl.Float64)
    if period:
        days = (
            pl.when(is_new_ad)
            .then(period.measure_days_after(None))
            .otherwise(period.measure_days_after(cutoff))
        )
    marked_pairs = pairs.select(
        "ad",
        "keyword",
        "clicks",
        "undated_clicks",
        linked=_IS_LINKED,
        new_ad=is_new_ad,
        cold=(is_held_out | ~_IS_LINKED).all().over("ad"),
        validation="validation",
        days=days,
        is_held_out=is_held_out,
    )
    held_out = marked_pairs.filter("is_held_out").drop("is_held_out").sort("ad", "keyword")
    return held_out, method, cutoff if len(held_out) else None


def _sample_by_hash(keys: pl.Expr, probability: float, salt: int) -> pl.Expr:
    """Selects each key with `probability`. It depends only on ids, so a later run selects the same ones."""
    return keys.hash(salt) / 2.0**64 < probability


def _find_cutoff_time(first_times: pl.Series, fraction: float) -> datetime | None:
    """Returns the time after which `fraction` of the pairs first occur, or None if too few are later."""
    cutoff = cast(datetime | None, first_times.quantile(1 - fraction, "lower"))
    if cutoff is None:
        return None
    later_count = (first_times > cutoff).sum()
    return cutoff if later_count > fraction * len(first_times) * _MIN_TEMPORAL_YIELD else None
