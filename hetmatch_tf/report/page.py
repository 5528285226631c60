"""Renders the sections that the report of a run and the report of a comparison have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hetmatch_tf.core import storage
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.version import __version__
from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF
from hetmatch_tf.evaluate.recall import count_omitted_pairs, format_omitted_pairs
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.report import graph_statistics, model_charts
from hetmatch_tf.report.dropped_input import list_dropped_input
from hetmatch_tf.report.model_charts import Recalls, TrainingSummary
from hetmatch_tf.report.samples import SuggestionSamples, plot_keyword_coverage
from hetmatch_tf.report.templates import load_template


class Verdict(NamedTuple):
    """The conclusion at the top of a report.

    Attributes:
        is_positive: True shows the headline as a success, and False as a warning.
        headline: One or two sentences.
    """

    is_positive: bool
    headline: str


@dataclass(frozen=True)
class ReportContent:
    """The input of the sections in `page.html`.

    Attributes:
        verdict: The conclusion.
        graph: The graph to describe.
        pair_counts: The number of held-out pairs by slice.
        recalls: The recalls to plot, by method label.
        training_summaries: The trainings to plot, by method label.
        samples: The example suggestions; None omits their section.
        settings: The settings by flag name. The footer lists those that differ from their defaults.
        notes: Warnings to show below the verdict.
        disabled_components: Descriptions of the components that the logs have no data for.
        reliability: The result of `compute_reliability`.
    """

    verdict: Verdict
    graph: Graph
    pair_counts: Mapping[str, int]
    recalls: Mapping[str, Recalls]
    training_summaries: Mapping[str, TrainingSummary]
    samples: SuggestionSamples | None
    settings: Mapping[str, Any]
    notes: Sequence[str]
    disabled_components: Sequence[str]
    reliability: Sequence[Mapping[str, float]] = ()


def write_report_page(template_name: str, path: str, content: ReportContent, **variables: Any) -> None:
    """Renders a report and writes it.

    Args:
        template_name: A template in this package that extends `page.html`.
        path: The output file.
        content: The input of the common sections.
        **variables: The variables that only `template_name` reads.
    """
    graph = content.graph
    recall_charts = [
        model_charts.plot_recall_by_cutoff(content.recalls),
        model_charts.plot_recall_by_slice(content.recalls, content.pair_counts),
        model_charts.plot_reliability(content.reliability),
    ]
    graph_charts = [
        graph_statistics.plot_degree_distributions(graph),
        graph_statistics.plot_eligible_keywords(graph),
    ]
    if content.samples:
        graph_charts.append(plot_keyword_coverage(content.samples))
    defaults = Settings().to_flat_dict()
    changed_settings = {
        name: value for name, value in content.settings.items() if value != defaults.get(name)
    }

    template = load_template(template_name)
    html = template.render(
        content=content,
        package_version=__version__,
        cutoff=BLESSING_CUTOFF,
        graph_metadata=graph.metadata,
        sparsity=graph_statistics.compute_sparsity(graph),
        omitted_pairs_note=format_omitted_pairs(count_omitted_pairs(graph)),
        recall_charts=recall_charts,
        training_charts=model_charts.plot_training(content.training_summaries),
        graph_charts=graph_charts,
        dropped_input=list_dropped_input(graph),
        changed_settings=changed_settings,
        **variables,
    )
    storage.write_text(path, html)
