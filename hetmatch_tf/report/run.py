"""Writes the report of one run."""

from typing import Any

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF, MIN_PAIRS
from hetmatch_tf.evaluate.stage import BASELINES
from hetmatch_tf.graph.feedback import read_adoption_counts
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.report.adoption import summarize_adoption
from hetmatch_tf.report.page import ReportContent, Verdict, write_report_page
from hetmatch_tf.report.samples import sample_suggestions


def write_run_report(
    artifacts: Artifacts, metrics: dict[str, Any], path: str, blocks_directory: str | None = None
) -> None:
    """Loads a run's model, samples its suggestions, and writes its HTML report.

    Args:
        artifacts: The stage directories of the model.
        metrics: The content of the run's `metrics.json`.
        path: The output file.
        blocks_directory: The output directory whose blocks apply to the samples, if any.
    """
    validation = metrics["validation"]
    recommender = Recommender(artifacts, SuggestSettings(), blocks_directory=blocks_directory)
    # A method that the logs cannot support has None. The table lists it, and the charts omit it.
    recalls_by_label = {_format_method_label(name): recall for name, recall in validation["recall"].items()}
    content = ReportContent(
        verdict=_create_verdict(metrics),
        graph=recommender.graph,
        pair_counts=validation["pairs"],
        recalls={label: recall for label, recall in recalls_by_label.items() if recall},
        training_summaries={"Towers": metrics["training"]},
        samples=sample_suggestions(recommender),
        settings=metrics["settings"],
        notes=metrics["notes"],
        disabled_components=metrics["switched_off"],
        reliability=recommender.ranking.summary.get("reliability", ()) if recommender.ranking else (),
    )
    adoption = summarize_adoption(read_adoption_counts(recommender.graph.directory))
    write_report_page(
        "run.html", path, content, metrics=metrics, recalls_by_label=recalls_by_label, adoption=adoption
    )


def _format_method_label(method_name: str) -> str:
    if method_name == "towers":
        return "Towers alone"
    return method_name.replace("_", " ").capitalize()


def _create_verdict(metrics: dict[str, Any]) -> Verdict:
    """Compares the recall of the suggestions with that of the best baseline."""
    validation = metrics["validation"]
    if validation["pairs"]["all"] < MIN_PAIRS:
        return Verdict(False, "These logs are too small to measure the quality of the suggestions.")

    recalls = {
        name: recall["all"][str(BLESSING_CUTOFF)] for name, recall in validation["recall"].items() if recall
    }
    best_baseline = max((name for name in BASELINES if name in recalls), key=lambda name: recalls[name])
    baseline_label = _format_method_label(best_baseline).lower()
    baseline_recall = recalls[best_baseline]
    result = (
        f"The top {BLESSING_CUTOFF} suggestions find {recalls['suggestions']:.0%} of the held-out keywords"
    )
    if omitted_count := validation["pairs_with_unknown_keyword"]:
        result += f" ({omitted_count:,} pairs with a new keyword are left out)"
    if metrics["weak"]:
        return Verdict(False, f"{result}, not clearly better than {baseline_label} at {baseline_recall:.0%}.")
    return Verdict(True, f"{result}; the best baseline, {baseline_label}, finds {baseline_recall:.0%}.")
