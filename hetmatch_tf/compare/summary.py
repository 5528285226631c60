"""States the conclusions of a comparison, and formats them with its tables as Markdown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hetmatch_tf.compare.methods import PAPER_RECIPE
from hetmatch_tf.compare.metrics import format_recall_column
from hetmatch_tf.compare.results import ExperimentResult, Status
from hetmatch_tf.compare.tables import build_tables
from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF, MIN_PAIRS, SIGNIFICANCE_Z_SCORE
from hetmatch_tf.evaluate.recall import format_omitted_pairs
from hetmatch_tf.report.page import Verdict


class MethodNotes(NamedTuple):
    """A method's entry in the report's list of methods.

    Attributes:
        title: The method's title.
        description: The method's description.
        notes: The notes of its experiments. If they differ between recipes, each names its recipe.
    """

    title: str
    description: str
    notes: list[str]


@dataclass(frozen=True)
class ComparisonSummary:
    """The results of a comparison.

    Attributes:
        results: The results of all experiments.
        pair_counts: The number of validation pairs by slice.
        omitted_pair_count: The result of `count_omitted_pairs`.
    """

    results: Sequence[ExperimentResult]
    pair_counts: dict[str, int]
    omitted_pair_count: int = 0

    @property
    def measured_results(self) -> list[ExperimentResult]:
        """The results whose status is `OK`."""
        return [result for result in self.results if result.status == Status.OK]

    def find_result(self, method_name: str, recipe: str | None = None) -> ExperimentResult | None:
        """Finds a measured result.

        Args:
            method_name: The name of the method.
            recipe: The name of the recipe; None for the first under which the method was measured.

        Returns:
            The result, or None if there is none.
        """
        for result in self.measured_results:
            if result.experiment.method.name == method_name and recipe in (None, result.experiment.recipe):
                return result
        return None

    def create_verdict(self) -> Verdict:
        """Compares the best trained method with the best classical method.

        Returns:
            A verdict that is positive if the trained method is significantly better, or if only one of the
            two kinds was measured.
        """
        measured_results = self.measured_results
        pair_count = self.pair_counts["all"]
        if not measured_results:
            return Verdict(False, "No method could be measured on these logs.")
        if pair_count < MIN_PAIRS:
            return Verdict(False, f"Only {pair_count} held-out pairs: too few to compare the methods.")

        best = max(measured_results, key=compute_mean_recall)
        best_recall = compute_mean_recall(best)
        headline = (
            f"{format_label(best)} does best: its top {BLESSING_CUTOFF} find {best_recall:.1%} of the "
            "held-out keywords."
        )
        is_best_classical = best.experiment.is_classical
        other_kind = [each for each in measured_results if each.experiment.is_classical != is_best_classical]
        if not other_kind:
            return Verdict(True, headline)

        reference = max(other_kind, key=compute_mean_recall)
        reference_recall = compute_mean_recall(reference)
        reference_kind = "trained" if is_best_classical else "classical"
        headline += (
            f" {format_label(reference)}, the best {reference_kind} method, finds {reference_recall:.1%}"
        )
        if not _is_significantly_higher(best_recall, reference_recall, pair_count):
            return Verdict(False, f"{headline}; the difference is not statistically significant.")
        return Verdict(not is_best_classical, f"{headline}.")

    def describe_graph_gain(self) -> str:
        """Compares HetMatch with DSSM, which has no graph layers, on warm ads.

        Returns:
            One sentence, or an empty string unless both methods were measured under the same recipe.
        """
        hetmatch = self.find_result("hetmatch")
        dssm = self.find_result("dssm")
        if not hetmatch or not dssm or hetmatch.experiment.recipe != dssm.experiment.recipe:
            return ""
        column = format_recall_column(slice_name="warm")
        hetmatch_recall = hetmatch.compute_mean(column)
        dssm_recall = dssm.compute_mean(column)
        if hetmatch_recall is None or not dssm_recall:
            return ""
        return (
            f"On warm ads, Recall@{BLESSING_CUTOFF} is {hetmatch_recall:.3f} for {format_label(hetmatch)} "
            f"and {dssm_recall:.3f} for DSSM, which has no graph: {hetmatch_recall / dssm_recall - 1:+.0%}."
        )

    def describe_setup(self) -> str:
        """Returns sentences that state the numbers of pairs, training steps and seeds."""
        counts = self.pair_counts
        sentences = [f"{counts['all']:,} held-out pairs, of which {counts['cold']:,} have a cold ad."]
        if self.omitted_pair_count:
            sentences.append(format_omitted_pairs(self.omitted_pair_count))
        step_counts = {result.step_count for result in self.measured_results if result.step_count}
        if len(step_counts) == 1:
            sentences.append(f"Training takes {min(step_counts):,} steps.")
        elif step_counts:
            sentences.append(f"Training takes {min(step_counts):,} to {max(step_counts):,} steps.")
        seed_count = max(len(result.trials) for result in self.results)
        if seed_count > 1:
            sentences.append(f"Values are the mean of {seed_count} seeds.")
            sentences.append("Their 95% intervals cover the sample of ads and the seeds.")
        else:
            sentences.append("The 95% intervals cover the sample of ads, but not the seed of training.")
        return " ".join(sentences)

    def list_method_notes(self) -> list[MethodNotes]:
        """Returns one entry for each method, in the order of `results`."""
        results_by_method: dict[str, list[ExperimentResult]] = {}
        for result in self.results:
            results_by_method.setdefault(result.experiment.method.name, []).append(result)

        entries = []
        for results in results_by_method.values():
            method = results[0].experiment.method
            entries.append(MethodNotes(method.title, method.description, _merge_recipe_notes(results)))
        return entries

    def format_markdown(self) -> str:
        """Returns the tables, the notes and the conclusions."""
        paragraphs = [table.format_markdown() for table in build_tables(self.results)]
        notes = [
            f"- {entry.title}: {' '.join(entry.notes)}" for entry in self.list_method_notes() if entry.notes
        ]
        if notes:
            paragraphs.append("\n".join(notes))
        conclusions = [self.describe_setup(), self.create_verdict().headline, self.describe_graph_gain()]
        paragraphs.append("\n".join(line for line in conclusions if line))
        return "\n\n".join(paragraphs)


def format_label(result: ExperimentResult) -> str:
    """Formats the label of a result in sentences and chart legends.

    Args:
        result: The result of an experiment.

    Returns:
        The method's title, with a suffix under the paper's recipe.
    """
    title = result.experiment.method.title
    return f"{title} (paper's recipe)" if result.experiment.recipe == PAPER_RECIPE else title


def compute_mean_recall(result: ExperimentResult) -> float:
    """Computes the metric by which experiments are ordered.

    Args:
        result: The result of an experiment.

    Returns:
        The mean Recall@20 over seeds, or 0 if it was not computed.
    """
    return result.compute_mean(format_recall_column()) or 0.0


def _is_significantly_higher(recall: float, reference_recall: float, pair_count: int) -> bool:
    """An unpaired two-proportion z-test."""
    variance = (recall * (1 - recall) + reference_recall * (1 - reference_recall)) / pair_count
    return recall - reference_recall > SIGNIFICANCE_Z_SCORE * math.sqrt(variance)


def _merge_recipe_notes(results: Sequence[ExperimentResult]) -> list[str]:
    """Lists the notes of one method. A note that all its recipes share is listed once."""
    distinct_notes = {result.note for result in results}
    if len(distinct_notes) == 1:
        return [note for note in distinct_notes if note]
    return [f"Recipe {result.experiment.recipe}: {result.note}" for result in results if result.note]
