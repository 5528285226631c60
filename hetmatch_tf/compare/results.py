"""Aggregates an experiment's trials over seeds, and writes `comparison.csv` and `intervals.csv`."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NotRequired, TypedDict

import polars as pl

from hetmatch_tf.compare.experiments import Experiment
from hetmatch_tf.compare.intervals import MetricSample
from hetmatch_tf.compare.metrics import PRECISION_COLUMN, Metrics, format_recall_column
from hetmatch_tf.core import storage
from hetmatch_tf.core.intervals import Estimate
from hetmatch_tf.core.spreadsheet import escape_formulas
from hetmatch_tf.report.model_charts import TrainingSummary
from hetmatch_tf.report.samples import SuggestionSamples

# The method that the others are compared with.
REFERENCE_METHOD_NAME = "hetmatch"
_CSV_DECIMALS = 5
_INTERVAL_SCHEMA = dict.fromkeys(("method", "recipe", "metric"), pl.String) | dict.fromkeys(
    ("value", "low", "high", "gain", "gain_low", "gain_high"), pl.Float64
)


class TrialResult(TypedDict):
    """The result of one experiment with one seed. It is stored as `result.json`, so the keys must not change.

    Attributes:
        figures: The metrics; empty if the trial failed.
        seconds: The duration, which is added from the stage's manifest.
        steps: The number of training steps of a method with towers.
        failed: The error message, if training diverged.
        note: The tuned hyperparameters, or a notice that the ranker was replaced.
        training: The training summary of a method with towers and no ranker.
        samples: The example suggestions of a method with a ranker.
    """

    figures: Metrics
    seconds: NotRequired[float]
    steps: NotRequired[int]
    failed: NotRequired[str]
    note: NotRequired[str]
    training: NotRequired[TrainingSummary]
    samples: NotRequired[SuggestionSamples]


class Status(StrEnum):
    """The values of the `status` column."""

    OK = "ok"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    DUPLICATE = "same"


@dataclass(frozen=True)
class ExperimentResult:
    """An experiment with the results of all its seeds.

    Attributes:
        experiment: The experiment.
        trials: One result for each seed. A duplicate has those of its original; an unsupported one has none.
        samples: The data of each metric's interval, by column name. Empty if any trial failed.
    """

    experiment: Experiment
    trials: Sequence[TrialResult]
    samples: Mapping[str, MetricSample] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        """The status of the experiment. One failed trial makes it `FAILED`."""
        if self.experiment.unsupported_reason:
            return Status.UNSUPPORTED
        if any("failed" in trial for trial in self.trials):
            return Status.FAILED
        return Status.DUPLICATE if self.experiment.duplicate_of else Status.OK

    @property
    def note(self) -> str:
        """The reason for the status, or the distinct notes of the trials. It may be empty."""
        if self.experiment.duplicate_of:
            return f"The same as {self.experiment.duplicate_of.title} on these logs."
        if self.experiment.unsupported_reason:
            return self.experiment.unsupported_reason
        distinct_notes = dict.fromkeys(trial.get("failed") or trial.get("note") for trial in self.trials)
        return " ".join(note for note in distinct_notes if note)

    @property
    def step_count(self) -> int | None:
        """The mean number of training steps over the seeds, or None if no trial trained towers."""
        step_counts = [trial["steps"] for trial in self.trials if "steps" in trial]
        return round(statistics.fmean(step_counts)) if step_counts else None

    def estimate_gain(self, column: str, results: Sequence["ExperimentResult"]) -> Estimate | None:
        """Estimates a metric minus that of `REFERENCE_METHOD_NAME` under the same recipe.

        Args:
            column: The metric's column name.
            results: The results of all experiments. A classical method is compared under their first recipe.

        Returns:
            The difference. None for the reference itself, or if either method lacks the metric.
        """
        references = [
            result
            for result in results
            if result.experiment.method.name == REFERENCE_METHOD_NAME
            and (self.experiment.is_classical or result.experiment.recipe == self.experiment.recipe)
        ]
        if not references or references[0] is self:
            return None
        if column not in self.samples or column not in references[0].samples:
            return None
        return self.samples[column].estimate_gain(references[0].samples[column])

    def compute_mean(self, column: str) -> float | None:
        """Computes the mean of a metric over seeds.

        Args:
            column: The metric's column name.

        Returns:
            The mean, or None if there is no trial or any trial lacks the metric.
        """
        values = self._get_values(column)
        return statistics.fmean(values) if values else None

    def compute_standard_deviation(self, column: str) -> float | None:
        """Computes the sample standard deviation of a metric over seeds.

        Args:
            column: The metric's column name.

        Returns:
            The standard deviation, or None if there are fewer than two trials or any trial lacks the metric.
        """
        values = self._get_values(column)
        return statistics.stdev(values) if len(values) > 1 else None

    def _get_values(self, column: str) -> list[float]:
        values = []
        for trial in self.trials:
            value = trial["figures"].get(column)
            if value is None:
                return []  # A mean over only the successful seeds would be biased upward.
            values.append(value)
        return values


def write_comparison_csv(
    results: Sequence[ExperimentResult], pair_count: int, path: str, omitted_pair_count: int
) -> None:
    """Writes one row for each experiment. `docs/compare.md` defines the columns.

    Args:
        results: The experiments, in row order.
        pair_count: The number of validation pairs.
        path: The output file.
        omitted_pair_count: The result of `count_omitted_pairs`.
    """
    # The two main metrics come first, and are present even if no method was measured.
    columns = [format_recall_column(), PRECISION_COLUMN]
    columns += [column for result in results for trial in result.trials for column in trial["figures"]]
    metric_columns = list(dict.fromkeys(columns))

    rows = [_build_csv_row(result, pair_count, metric_columns) for result in results]
    table = pl.DataFrame(rows, infer_schema_length=None)
    _write_csv(table.with_columns(pairs_with_unknown_keyword=omitted_pair_count), path)


def write_intervals_csv(results: Sequence[ExperimentResult], path: str) -> None:
    """Writes one row for each experiment and metric. `docs/compare.md` defines the columns.

    Args:
        results: The experiments, in row order.
        path: The output file.
    """
    rows = []
    for result in results:
        for column, sample in result.samples.items():
            mean = sample.estimate_mean()
            gain = result.estimate_gain(column, results) or Estimate(math.nan)
            names = (result.experiment.method.name, result.experiment.recipe, column)
            rows.append((*names, mean.value, mean.low, mean.high, gain.value, gain.low, gain.high))
    _write_csv(pl.DataFrame(rows, _INTERVAL_SCHEMA, orient="row").fill_nan(None), path)


def _write_csv(table: pl.DataFrame, path: str) -> None:
    rounded_table = table.with_columns(pl.col(pl.Float64).round(_CSV_DECIMALS))
    storage.write_text(path, escape_formulas(rounded_table).write_csv())


def _build_csv_row(
    result: ExperimentResult, pair_count: int, metric_columns: Sequence[str]
) -> dict[str, Any]:
    experiment = result.experiment
    durations = [trial["seconds"] for trial in result.trials]
    row: dict[str, Any] = {
        "method": experiment.method.name,
        "title": experiment.method.title,
        "recipe": experiment.recipe,
        "status": result.status.value,
        "seeds": len(result.trials),
        "pairs": pair_count,
        "steps": result.step_count,
        "seconds": statistics.fmean(durations) if durations and not experiment.duplicate_of else None,
    }
    for column in metric_columns:
        row[column] = result.compute_mean(column)
        row[f"{column}_std"] = result.compute_standard_deviation(column)
    row["note"] = result.note or None
    return row
