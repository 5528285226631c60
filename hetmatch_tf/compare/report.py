"""Writes the `report.html` of a comparison."""

from hetmatch_tf.compare.methods import PAPER_RECIPE
from hetmatch_tf.compare.metrics import format_recall_column
from hetmatch_tf.compare.results import ExperimentResult
from hetmatch_tf.compare.summary import ComparisonSummary, compute_mean_recall, format_label
from hetmatch_tf.compare.tables import build_tables
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.evaluate.recall import RECALL_CUTOFFS
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.pipeline.metrics import list_disabled_components
from hetmatch_tf.report.charts import COLORS
from hetmatch_tf.report.model_charts import Recalls
from hetmatch_tf.report.page import ReportContent, write_report_page

# A chart with more lines than colors is unreadable. These methods are plotted first, then the best others.
_PRIORITY_METHOD_NAMES = ("pipeline", "hetmatch", "dssm", "matrix_factorisation", "term_match", "popularity")
_MAX_RECALL_CURVES = len(COLORS)
_MAX_LEARNING_CURVES = 4


def write_comparison_report(summary: ComparisonSummary, graph: Graph, settings: Settings, path: str) -> None:
    """Writes the HTML report. Learning curves and example suggestions are those of the first seed.

    Args:
        summary: The results of the comparison.
        graph: The training variant of the graph.
        settings: The settings on the command line.
        path: The output file.
    """
    results_by_label = _order_results_for_charts(summary)
    plotted_results = list(results_by_label.items())[:_MAX_RECALL_CURVES]
    recalls = {label: _compute_mean_recalls(result, summary) for label, result in plotted_results}

    first_trials = {label: result.trials[0] for label, result in results_by_label.items()}
    trainings = [(label, trial["training"]) for label, trial in first_trials.items() if "training" in trial]
    samples = next((trial["samples"] for trial in first_trials.values() if "samples" in trial), None)

    content = ReportContent(
        verdict=summary.create_verdict(),
        graph=graph,
        pair_counts=summary.pair_counts,
        recalls=recalls,
        training_summaries=dict(trainings[:_MAX_LEARNING_CURVES]),
        samples=samples,
        settings=settings.to_flat_dict(),
        notes=graph.metadata["notes"],
        disabled_components=list_disabled_components(graph.metadata),
    )
    write_report_page(
        "comparison.html",
        path,
        content,
        setup_description=summary.describe_setup(),
        graph_gain=summary.describe_graph_gain(),
        tables=build_tables(summary.results),
        methods=summary.list_method_notes(),
    )


def _order_results_for_charts(summary: ComparisonSummary) -> dict[str, ExperimentResult]:
    """Returns the measured results by label, in descending order of priority."""
    results = [summary.find_result(name) for name in _PRIORITY_METHOD_NAMES]
    results.append(summary.find_result("hetmatch", PAPER_RECIPE))
    results.extend(sorted(summary.measured_results, key=compute_mean_recall, reverse=True))
    # A repeated key keeps its first position.
    return {format_label(result): result for result in results if result}


def _compute_mean_recalls(result: ExperimentResult, summary: ComparisonSummary) -> Recalls:
    return {
        slice_name: {
            str(cutoff): result.compute_mean(format_recall_column(cutoff, slice_name))
            for cutoff in RECALL_CUTOFFS
        }
        for slice_name in summary.pair_counts
    }
