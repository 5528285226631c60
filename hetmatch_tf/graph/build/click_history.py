"""Chooses the half-life of a click, and writes what `ClickHistory` reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import create_ragged_files
from hetmatch_tf.graph.build.click_period import ClickPeriod
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory
from hetmatch_tf.graph.click_history import HISTORY_DIRECTORY, Activity
from hetmatch_tf.graph.store import FULL, TRAIN

CLICK_TIMES_TABLE = "click_times"
HALF_LIVES_DAYS = (2, 4, 7, 14, 28, 56, 112, 365)
# With fewer pairs that are clicked both before and after the cutoff, no history is written.
MIN_RECURRING_PAIRS = 30
# A node's inactive period starts this long after its last click, so that a weekly pattern has none.
INACTIVITY_DELAY = timedelta(days=7)

# The weight of the undecayed clicks in the prediction that a half-life is chosen by. It bounds the loss of
# an old pair that recurs.
_UNDECAYED_WEIGHT = 0.01
# Added to both terms of a trend's ratio, in clicks.
_TREND_SMOOTHING = 0.5
_MAX_TOTALS_PER_NODE = 2
_SECONDS_PER_DAY = 86_400
_PAIR_KEY = ["ad", "keyword"]
_NODE_CLICK_TIMES_TABLE = "node_click_times"


def write_click_times(scratch: ScratchDirectory, shard_index: int, rows: pl.DataFrame) -> None:
    """Writes one shard of what `write_click_history` reads.

    Args:
        scratch: The job's scratch directory.
        shard_index: The index of a range of ad nodes.
        rows: All rows of `CLICK_TIMES_TABLE` in that range, with nodes in `ad` and hash ranks in `keyword`.
    """
    rows = rows.with_columns(scratch.find_nodes("keyword", rows["keyword"]))
    # Sums of floats must not depend on the order of the log rows.
    scratch.write_shard(_NODE_CLICK_TIMES_TABLE, shard_index, rows.sort(*_PAIR_KEY, "time", "clicks"))


def write_click_history(
    scratch: ScratchDirectory,
    holdout_ads: pl.DataFrame,
    cutoff: datetime,
    period: ClickPeriod,
    node_counts: dict[str, int],
    graph_directory: str,
) -> float | None:
    """Writes the history of both variants, and the clicks after the cutoff.

    Args:
        scratch: The directory with the results of `write_click_times`, and the node keys.
        holdout_ads: The result of `select_holdout_ads`.
        cutoff: The time after which new pairs are held out.
        period: The period of the ad clicks.
        node_counts: The number of nodes of each type.
        graph_directory: A local directory for the graph.

    Returns:
        The half-life in days. None if too few pairs recur after `cutoff`, in which case nothing is written.
    """
    if not scratch.has_table(CLICK_TIMES_TABLE):
        return None
    holdout_ads = scratch.replace_keys_with_nodes(holdout_ads.sort("ad"))
    is_later = pl.col("time") > cutoff
    is_sampled = pl.col("ad").is_in(holdout_ads["ad"].implode())
    daily_parts = []
    sampled_parts = []
    for rows in _read_shards(scratch):
        day_groups = rows.group_by(is_later=is_later, day=pl.col("time").dt.date())
        daily_parts.append(day_groups.agg(pl.sum("clicks"), pl.max("time")))
        sampled_parts.append(rows.filter(is_sampled))
    daily_clicks = pl.concat(daily_parts).group_by("is_later", "day").agg(pl.sum("clicks"), pl.max("time"))
    daily_clicks = daily_clicks.sort("time")
    sampled_rows = pl.concat(sampled_parts)
    half_life_days = choose_half_life(sampled_rows, cutoff)
    if half_life_days is None:
        return None

    directory = f"{graph_directory}/{HISTORY_DIRECTORY}"
    later_total = float(daily_clicks.filter("is_later")["clicks"].sum())
    new_ads = holdout_ads.filter("new_ad")["ad"]
    for variant, days, omitted_ads in (
        (TRAIN, daily_clicks.filter(~pl.col("is_later")), new_ads),
        (FULL, daily_clicks, new_ads.clear()),
    ):
        writer = _VariantWriter(days, half_life_days, later_total, node_counts)
        writer.write_history(scratch, omitted_ads, f"{directory}/{variant}")
    later_pairs = sampled_rows.filter(is_later).group_by(_PAIR_KEY).agg(pl.sum("clicks")).sort(_PAIR_KEY)
    _convert_to_ragged(later_pairs, node_counts["ad"]).save(f"{directory}/later_clicks")
    storage.write_table(f"{directory}/holdout_ads.parquet", holdout_ads)
    metadata = {"half_life_days": half_life_days, "horizon_days": period.measure_days_after(cutoff)}
    storage.write_json(f"{directory}/metadata.json", metadata)
    return half_life_days


def choose_half_life(rows: pl.DataFrame, cutoff: datetime) -> float | None:
    """Finds the decay with which the earlier clicks best predict how the later ones divide among pairs.

    Args:
        rows: The columns `ad`, `keyword`, `time` and `clicks`.
        cutoff: The last time of the earlier clicks.

    Returns:
        The member of `HALF_LIVES_DAYS` with the highest multinomial likelihood. None if fewer than
        `MIN_RECURRING_PAIRS` pairs have both earlier and later clicks.
    """
    is_later = pl.col("time") > cutoff
    earlier_rows = rows.filter(~is_later)
    decayed_clicks = {str(days): _decay_clicks(pl.max("time"), days) for days in HALF_LIVES_DAYS}
    shares = earlier_rows.select(*_PAIR_KEY, "clicks", **decayed_clicks).group_by(_PAIR_KEY).sum()
    shares = shares.with_columns(pl.exclude(_PAIR_KEY) / pl.exclude(_PAIR_KEY).sum())
    later_clicks = rows.filter(is_later).group_by(_PAIR_KEY).agg(later_clicks=pl.sum("clicks"))
    pairs = shares.join(later_clicks, _PAIR_KEY)
    if len(pairs) < MIN_RECURRING_PAIRS:
        return None

    def compute_log_likelihood(days: float) -> float:
        predicted_shares = pairs[str(days)] + _UNDECAYED_WEIGHT * pairs["clicks"]
        return float((pairs["later_clicks"] * predicted_shares.log()).sum())

    return max(HALF_LIVES_DAYS, key=compute_log_likelihood)


@dataclass(frozen=True)
class _VariantWriter:
    """Writes the history of one variant.

    Attributes:
        daily_clicks: For each day of the history in order, the `clicks` of all ads and their last `time`.
        half_life_days: The half-life.
        recent_total: The total of the recent clicks, including those of omitted ads.
        node_counts: The number of nodes of each type.
    """

    daily_clicks: pl.DataFrame
    half_life_days: float
    recent_total: float
    node_counts: dict[str, int]

    def write_history(self, scratch: ScratchDirectory, omitted_ads: pl.Series, directory: str) -> None:
        end_time = self.daily_clicks["time"][-1]
        decayed_clicks = _decay_clicks(pl.lit(end_time), self.half_life_days)
        is_in_history = pl.col("time") <= end_time
        decayed_total = sum(
            rows.filter(is_in_history).select(decayed_clicks.sum()).item() for rows in _read_shards(scratch)
        )
        rows_as_totals = {
            "clicks": pl.col("clicks"),
            "recent_clicks": decayed_clicks * self.recent_total / decayed_total,
            "first_time": pl.col("time"),
            "last_time": pl.col("time"),
        }

        node_totals: dict[str, list[pl.DataFrame]] = {node_type: [] for node_type in _PAIR_KEY}
        ad_count = 0
        with (
            create_ragged_files(f"{directory}/clicks") as append_clicks,
            storage.create_array_file(f"{directory}/recent_clicks.npy", np.float32) as append_recent_clicks,
        ):
            for rows in _read_shards(scratch):
                rows = rows.filter(is_in_history, ~pl.col("ad").is_in(omitted_ads.implode()))
                pairs = _add_totals(rows.select(*_PAIR_KEY, **rows_as_totals), *_PAIR_KEY).sort(_PAIR_KEY)
                clicks = _convert_to_ragged(pairs.with_columns(pl.col("ad") - ad_count), 0)
                append_clicks(clicks)
                append_recent_clicks(pairs["recent_clicks"].to_numpy())
                ad_count += len(clicks)
                for node_type, parts in node_totals.items():
                    parts.append(_add_totals(pairs, node_type))
                    # A keyword recurs in many shards, so the parts would grow with the edges.
                    if sum(map(len, parts)) > _MAX_TOTALS_PER_NODE * self.node_counts[node_type]:
                        parts[:] = [_add_totals(pl.concat(parts), node_type)]
            append_clicks(RaggedArray.create_empty(self.node_counts["ad"] - ad_count))
        for node_type, parts in node_totals.items():
            activity = self._compute_activity(_add_totals(pl.concat(parts), node_type), node_type)
            storage.write_array(f"{directory}/{node_type}s.npy", activity)

    def _compute_activity(self, nodes: pl.DataFrame, node_type: str) -> np.ndarray:
        """Converts each node's totals to [nodes + 1, fields of `Activity`] float32. The last row is zero."""
        day_ends = self.daily_clicks["time"]
        cumulative_clicks = np.append(0, self.daily_clicks["clicks"].cum_sum())
        total_clicks = cumulative_clicks[-1]
        first_days = day_ends.search_sorted(nodes["first_time"], "left").to_numpy()
        last_days = day_ends.search_sorted(nodes["last_time"] + INACTIVITY_DELAY, "left").to_numpy()
        earlier_clicks = cumulative_clicks[first_days]
        active_clicks = cumulative_clicks[np.minimum(last_days + 1, len(day_ends))] - earlier_clicks
        mean_clicks = pl.col("clicks") * self.recent_total / total_clicks
        nodes = nodes.with_columns(
            trend=((pl.col("recent_clicks") + _TREND_SMOOTHING) / (mean_clicks + _TREND_SMOOTHING)).log(),
            inactivity=np.log((total_clicks - earlier_clicks) / active_clicks),
        )
        activity = np.zeros((self.node_counts[node_type] + 1, len(Activity._fields)), np.float32)
        activity[nodes[node_type].to_numpy()] = nodes.select(Activity._fields).to_numpy()
        return activity


def _read_shards(scratch: ScratchDirectory) -> Iterator[pl.DataFrame]:
    """Yields the results of `write_click_times`, in the order of the ads."""
    return map(storage.read_table, scratch.list_shards(_NODE_CLICK_TIMES_TABLE))


def _add_totals(totals: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return totals.group_by(keys).agg(
        pl.sum("clicks", "recent_clicks"), pl.min("first_time"), pl.max("last_time")
    )


def _decay_clicks(end_time: pl.Expr, half_life_days: float) -> pl.Expr:
    age_days = (end_time - pl.col("time")).dt.total_seconds() / _SECONDS_PER_DAY
    return pl.col("clicks") * 0.5 ** (age_days / half_life_days)


def _convert_to_ragged(pairs: pl.DataFrame, ad_count: int) -> RaggedArray:
    """Converts the columns `ad`, `keyword` and `clicks`, sorted by ad, to at least `ad_count` rows."""
    lengths = np.bincount(pairs["ad"].to_numpy(), minlength=ad_count)
    return RaggedArray.from_lengths(lengths, pairs["keyword"].to_numpy(), pairs["clicks"].to_numpy())
