"""Checks the intervals of `hetmatch experiment` on the generated marketplace.

The second half of the logs is the experiment, and the first half its baseline. Each ad is shown the keywords
that it has clicks from, and its advertiser accepts them with a probability of their own.

    python -m experiments.benchmarks.ab_test --ads 4000 --salts 1000
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from hetmatch_tf.core import intervals, storage
from hetmatch_tf.evaluate.experiment_logs import PAIR_COLUMNS, ExperimentLogs
from hetmatch_tf.evaluate.experiment_readout import READOUT_SCHEMA, Readout, compare_arms, compute_readout
from hetmatch_tf.generate import generate
from hetmatch_tf.registry import experiments
from hetmatch_tf.registry.experiments import CONTROL, TREATMENT, Arm, Experiment

METRICS = ("adoption_rate", "keywords_adopted", "clicks", "spend")
PLANTED_LIFT = 0.2
_TREATMENT_SHARES = (0.5, 0.1)
# The parameters of the beta distribution of the advertisers' acceptance probabilities.
_ACCEPTANCE_SHAPE = (2, 8)
_SALTS_PER_PLANTED_TRIAL = 5


class Marketplace:
    """Generated logs, on which an experiment is simulated with any salt."""

    def __init__(self, logs_directory: Path, output_directory: Path) -> None:
        """Reads the logs. `output_directory` receives the experiment's files."""
        self._output_path = str(output_directory)
        self._owners = pl.read_parquet(logs_directory / "ads.parquet").select("ad_id", "advertiser_id")
        clicks = pl.read_parquet(logs_directory / "ad_clicks.parquet")
        is_baseline = pl.col("time") < pl.col("time").median()
        self._traffic = clicks.select(*PAIR_COLUMNS, is_baseline=is_baseline, clicks="count", spend="cost")
        self._shown = clicks.select(PAIR_COLUMNS).unique().join(self._owners, "ad_id").sort(PAIR_COLUMNS)
        advertiser_indices = self._shown["advertiser_id"].fill_null("").rank("dense").to_numpy()
        probabilities = np.random.default_rng(0).beta(*_ACCEPTANCE_SHAPE, advertiser_indices.max() + 1)
        self._acceptance_probabilities = probabilities[advertiser_indices]

    def simulate_readout(self, seed: int, lift: float) -> Readout:
        """Runs a 50/50 experiment in which the control arm keeps 1 / (1 + `lift`) of its events."""
        experiment = Experiment(self._output_path, 1, Arm(1), Arm(2), 0.5, f"planted-{seed}", "2026-01-01")
        assignments = experiment.assign_ads(self._owners)
        no_pairs = self._shown.select(PAIR_COLUMNS).clear()
        storage.write_table(f"{experiment.directory}/{experiments.ADS_FILE}", assignments)
        storage.write_table(f"{experiment.directory}/{experiments.BIDS_FILE}", no_pairs)
        generator = np.random.default_rng(seed)

        def draw_kept_rows(rows: pl.DataFrame) -> np.ndarray:
            is_treated = rows["ad_id"].is_in(assignments.filter(arm=TREATMENT)["ad_id"].implode()).to_numpy()
            return is_treated | (generator.random(len(rows)) < 1 / (1 + lift))

        is_accepted = draw_kept_rows(self._shown) & (
            generator.random(len(self._shown)) < self._acceptance_probabilities
        )
        shown = self._shown.select(*PAIR_COLUMNS, action=pl.lit("shown"), version=pl.lit(None, pl.String))
        logs = ExperimentLogs(
            owners=self._owners,
            traffic=self._traffic.filter(
                self._traffic["is_baseline"].to_numpy() | draw_kept_rows(self._traffic)
            ),
            new_bids=no_pairs,
            earlier_bids=no_pairs,
            feedback=pl.concat([shown, shown.filter(is_accepted).with_columns(action=pl.lit("accepted"))]),
            columns={"ad_clicks": frozenset(["time", "cost"]), "feedback": frozenset(["time"])},
        )
        return compute_readout(experiment, logs, iter(()))


def measure_false_positives(
    advertisers: pl.DataFrame, treatment_share: float, salt_count: int
) -> pl.DataFrame:
    """Returns the share of A/A tests that are significant for each metric, and the same for Welch's test."""
    rows = []
    for salt in range(salt_count):
        is_treated = experiments.hash_keys(str(salt), advertisers["advertiser"]) < treatment_share
        split = advertisers.with_columns(arm=np.where(is_treated, TREATMENT, CONTROL))
        for metric in METRICS:
            row = dict(zip(READOUT_SCHEMA, compare_arms(split, metric), strict=True))
            arms = [_estimate_mean(split.filter(arm=arm), metric) for arm in (TREATMENT, CONTROL)]
            rows.append(row | {"welch": intervals.estimate_difference(*arms).excludes_zero})
    return pl.DataFrame(rows).group_by("metric", maintain_order=True).agg(pl.mean("significant", "welch"))


def measure_recovery(marketplace: Marketplace, salt_count: int) -> pl.DataFrame:
    """Returns each metric's mean estimate of `PLANTED_LIFT`, its intervals' coverage, and its power."""
    tables = [marketplace.simulate_readout(seed, PLANTED_LIFT).metrics for seed in range(salt_count)]
    metrics = pl.concat(tables).filter(pl.col("metric").is_in(METRICS))
    return metrics.group_by("metric", maintain_order=True).agg(
        pl.mean("lift"),
        coverage=((pl.col("low") <= PLANTED_LIFT) & (pl.col("high") >= PLANTED_LIFT)).mean(),
        power=(pl.col("low") > 0).mean(),
    )


def _estimate_mean(advertisers: pl.DataFrame, metric: str) -> intervals.Estimate:
    if metric == "adoption_rate":
        return intervals.estimate_ratio(
            advertisers["keywords_adopted"].to_numpy(), advertisers["suggested"].to_numpy()
        )
    return intervals.estimate_ratio(advertisers[metric].to_numpy())


def main() -> None:
    """Prints the measurements."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ads", type=int, default=4000)
    parser.add_argument("--salts", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        generate(arguments.ads, f"{directory}/logs")
        marketplace = Marketplace(Path(directory, "logs"), Path(directory, "out"))
        advertisers = marketplace.simulate_readout(seed=0, lift=0).advertisers
        top_share = advertisers["spend"].top_k(len(advertisers) // 10).sum() / advertisers["spend"].sum()
        print(f"{len(advertisers)} advertisers. The largest tenth has {top_share:.0%} of the spend.")
        for share in _TREATMENT_SHARES:
            print(
                f"A/A with treatment_share={share}",
                measure_false_positives(advertisers, share, arguments.salts),
            )
        trial_count = arguments.salts // _SALTS_PER_PLANTED_TRIAL
        print(
            f"A lift of {PLANTED_LIFT:.0%}, {trial_count} salts", measure_recovery(marketplace, trial_count)
        )


if __name__ == "__main__":
    main()
