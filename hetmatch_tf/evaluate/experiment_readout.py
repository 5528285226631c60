"""Computes the online measures of the HetMatch paper for the two arms of an experiment."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.evaluate.experiment_logs import PAIR_COLUMNS, ExperimentLogs
from hetmatch_tf.evaluate.experiment_split import list_split_warnings
from hetmatch_tf.evaluate.lift import estimate_lift, is_baseline_useful
from hetmatch_tf.registry.experiments import BIDS_FILE, CONTROL, TREATMENT, Experiment

READOUT_SCHEMA = pl.Schema(
    {
        "metric": pl.String,
        CONTROL: pl.Float64,
        TREATMENT: pl.Float64,
        "lift": pl.Float64,
        "low": pl.Float64,
        "high": pl.Float64,
        "significant": pl.Boolean,
        "adjusted": pl.Boolean,
    }
)
_ADOPTION_METRICS = ("adoption_rate", "keywords_adopted", "clicks_on_adopted", "spend_on_adopted")


@dataclass(frozen=True)
class Readout:
    """The result of an experiment.

    Attributes:
        metrics: One row for each supported metric, with `READOUT_SCHEMA`. `control` and `treatment`
            are means for each advertiser, except for `adoption_rate`. `low` and `high` bound the relative
            `lift`. It is `adjusted` if it allows for the advertisers' values before the experiment.
        advertisers: One row for each advertiser, with its `arm` and its totals.
        notes: How the metrics were defined.
        warnings: Reasons to distrust the result.
    """

    metrics: pl.DataFrame
    advertisers: pl.DataFrame
    notes: list[str]
    warnings: list[str]


def read_experiment_logs(experiment: Experiment, logs_path: str, options: ReadOptions) -> ExperimentLogs:
    """Reads the logs of an experiment's period.

    Args:
        experiment: The experiment.
        logs_path: A logs directory that covers the period.
        options: The read options. `since` and `until` replace the experiment's start and end.

    Returns:
        The logs.

    Raises:
        InputError: The logs are invalid, or have no row in the period.
    """
    since = options.since or experiment.start_time
    until = options.until or experiment.end_time or ""
    advice = "If these logs replay another period, give it with --since and --until."
    if not options.since and dataclasses.replace(options, until=until).window[1] < _parse_time(since):
        raise InputError(f"--until={until} is before the experiment's start, {since}. {advice}")
    logs = ExperimentLogs.read(logs_path, dataclasses.replace(options, since=since, until=until))
    if logs.traffic["is_baseline"].all() and logs.new_bids.is_empty() and logs.feedback.is_empty():
        period = f"from {since} to {until}" if until else f"since {since}"
        raise InputError(f"{logs_path} has no clicks, new bids or feedback {period}. {advice}")
    return logs


def compute_readout(
    experiment: Experiment, logs: ExperimentLogs, published_lists: Iterator[pl.DataFrame]
) -> Readout:
    """Compares the arms. Every advertiser that was assigned at the start counts, even without activity.

    Args:
        experiment: The experiment.
        logs: The result of `read_experiment_logs`.
        published_lists: Shards with the `ad_id` and `keyword` of each arm's lists. Each ad is in one shard.
            They are read only if the logs have no `shown` feedback.

    Returns:
        The readout.

    Raises:
        InputError: The logs have none of the experiment's ads.
    """
    assignments = experiment.read_assignments(logs.owners).with_columns(advertiser=build_advertiser_key())
    initial_advertisers = (
        experiment.read_assignments().select("arm", advertiser=build_advertiser_key()).unique()
    )
    has_shown_rows = "shown" in logs.feedback["action"]
    known_bids = pl.concat([storage.read_table(f"{experiment.directory}/{BIDS_FILE}"), logs.earlier_bids])
    ad_totals = _sum_by_ad(logs, known_bids, iter(()) if has_shown_rows else published_lists)

    totals = ad_totals.join(assignments.select("ad_id", "advertiser"), "ad_id").drop("ad_id")
    advertisers = initial_advertisers.join(totals.group_by("advertiser").sum(), "advertiser", "left")
    advertisers = advertisers.fill_null(0).sort("advertiser")
    advertisers = advertisers.with_columns(pl.col("is_logged", "has_feedback") > 0)
    if not advertisers["is_logged"].any():
        raise InputError(
            f"The logs have no rows for the ads of experiment {experiment.number}, such as "
            f"{assignments['ad_id'][0]!r}. Check that they use the same ad_id values."
        )

    metric_names, notes = _select_metrics(logs, has_shown_rows)
    metrics = pl.DataFrame(
        [compare_arms(advertisers, name) for name in metric_names], READOUT_SCHEMA, orient="row"
    )
    counted_ads = assignments.join(initial_advertisers, "advertiser", "semi")
    if omitted_count := ad_totals.filter(pl.col("is_logged") > 0).join(counted_ads, "ad_id", "anti").height:
        notes.append(
            f"{omitted_count:,} ads are left out, because their advertisers were unknown at the start."
        )
    warnings = list_split_warnings(experiment, assignments, advertisers, logs)
    if "ad_clicks" in logs.columns and logs.traffic["is_baseline"].all():
        warnings.append(
            "ad_clicks has no row in the experiment's period, so clicks and spend say nothing about the "
            "arms. Use later logs or, for a replay, give the period with --since and --until."
        )
    return Readout(metrics.fill_nan(None), advertisers, notes, warnings)


def _parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)


def _sum_by_ad(
    logs: ExperimentLogs, known_bids: pl.DataFrame, published_lists: Iterator[pl.DataFrame]
) -> pl.DataFrame:
    """Returns `ad_id`, and the ad's part of each column of `Readout.advertisers`."""
    decisions = logs.feedback.filter(pl.col("action") != "shown").unique(PAIR_COLUMNS, keep="last")
    accepted_pairs = decisions.filter(action="accepted").select(PAIR_COLUMNS)
    # A keyword that the ad had a bid on before the start counts as neither suggested nor adopted.
    feedback_pairs = logs.feedback.select(PAIR_COLUMNS).unique().join(known_bids, PAIR_COLUMNS, "anti")
    taken_pairs = pl.concat([accepted_pairs, logs.new_bids]).unique()
    counted_pairs = pl.concat([feedback_pairs, known_bids])

    suggested_counts = [feedback_pairs.group_by("ad_id").agg(suggested=pl.len())]
    adopted_tables = [feedback_pairs.join(taken_pairs, PAIR_COLUMNS, "semi")]
    for shard in published_lists:
        pairs = shard.select(PAIR_COLUMNS)
        pairs = pairs.join(counted_pairs.join(pairs, "ad_id", "semi"), PAIR_COLUMNS, "anti")
        suggested_counts.append(pairs.group_by("ad_id").agg(suggested=pl.len()))
        adopted_tables.append(taken_pairs.join(pairs, PAIR_COLUMNS, "semi"))
    adopted_pairs = pl.concat(adopted_tables)

    traffic = logs.traffic.filter(~pl.col("is_baseline"))
    new_bids = logs.new_bids.join(known_bids, PAIR_COLUMNS, "anti")
    parts = [
        *suggested_counts,
        adopted_pairs.select("ad_id", keywords_adopted=1),
        traffic.select("ad_id", "clicks", "spend", is_logged=1),
        traffic.join(adopted_pairs, PAIR_COLUMNS, "semi").select(
            "ad_id", clicks_on_adopted="clicks", spend_on_adopted="spend"
        ),
        logs.traffic.filter("is_baseline").select("ad_id", baseline_clicks="clicks", baseline_spend="spend"),
        new_bids.select("ad_id", is_logged=1),
        logs.feedback.select("ad_id", is_logged=1, has_feedback=1),
    ]
    return pl.concat(parts, how="diagonal_relaxed").group_by("ad_id").sum()


def _select_metrics(logs: ExperimentLogs, has_shown_rows: bool) -> tuple[list[str], list[str]]:
    """Returns the names of the metrics that the logs support, and notes on their definitions."""
    names = ["adoption_rate", "keywords_adopted", "clicks", "spend", "clicks_on_adopted", "spend_on_adopted"]
    notes = []
    if logs.columns.keys().isdisjoint(("feedback", "bids")):
        names = [name for name in names if name not in _ADOPTION_METRICS]
        notes.append("Adoption is not measured, because the logs have neither feedback nor bids.")
    else:
        source = "the feedback table shows" if has_shown_rows else "were published, as no feedback is `shown`"
        notes.append(f"The suggested keywords are those that {source}.")
    if "ad_clicks" not in logs.columns:
        names = [name for name in names if not name.startswith(("clicks", "spend"))]
        notes.append("Clicks and spend are not measured, because the logs have no ad_clicks.")
    elif "cost" not in logs.columns["ad_clicks"]:
        names = [name for name in names if not name.startswith("spend")]
        notes.append("Spend is not measured, because ad_clicks has no cost.")
    for table in ("ad_clicks", "feedback"):
        if table in logs.columns and "time" not in logs.columns[table]:
            notes.append(f"{table} has no time, so all its rows count. It must cover only the experiment.")
    return names, notes


def compare_arms(advertisers: pl.DataFrame, metric: str) -> tuple[object, ...]:
    """Computes one metric.

    Args:
        advertisers: See `Readout.advertisers`.
        metric: "adoption_rate", or a column of `advertisers`.

    Returns:
        A row of `READOUT_SCHEMA`.
    """
    is_treated = (advertisers["arm"] == TREATMENT).to_numpy()
    if metric == "adoption_rate":
        numerators = advertisers["keywords_adopted"].to_numpy()
        denominators = advertisers["suggested"].to_numpy()
    else:
        numerators = advertisers[metric].to_numpy()
        denominators = np.ones(len(advertisers))
    with np.errstate(invalid="ignore"):
        arm_values = [numerators[mask].sum() / denominators[mask].sum() for mask in (~is_treated, is_treated)]

    baselines = advertisers.get_column(f"baseline_{metric}", default=None)
    is_adjusted = baselines is not None and is_baseline_useful(numerators, baselines.to_numpy())
    if baselines is not None and is_adjusted:
        denominators = baselines.to_numpy()
    lift = estimate_lift(numerators, denominators, is_treated)
    return metric, *map(float, arm_values), *lift, lift.is_significant, is_adjusted
