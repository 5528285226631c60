"""Builds the papers' result tables, for the terminal and for the report."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from hetmatch_tf.compare.experiments import NO_RECIPE
from hetmatch_tf.compare.methods import PAPER_RECIPE
from hetmatch_tf.compare.metrics import PRECISION_COLUMN, format_recall_column, format_union_recall_column
from hetmatch_tf.compare.results import ExperimentResult, Status
from hetmatch_tf.core import schema
from hetmatch_tf.core.intervals import Estimate
from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF

_UNION_CUTOFFS = (5, 20, 100)
_SLPM_METHOD_NAMES = ("random_walk", "matrix_factorisation", "slpm", "pipeline")
_MISSING_VALUE_TEXTS = {Status.UNSUPPORTED: "n/a", Status.FAILED: "failed"}


@dataclass(frozen=True)
class Cell:
    """One value of a table.

    Attributes:
        text: The formatted value.
        is_best: Whether it is the maximum of its column.
    """

    text: str
    is_best: bool = False


@dataclass(frozen=True)
class Table:
    """A table with one row for each method.

    Attributes:
        title: The heading.
        column_labels: The label of each metric column.
        rows: One cell for each column, by method title.
    """

    title: str
    column_labels: list[str]
    rows: dict[str, list[Cell]]

    def format_markdown(self) -> str:
        """Returns the title and a Markdown table whose columns are aligned."""
        header = ["method", *self.column_labels]
        body = [[title, *(cell.text for cell in cells)] for title, cells in self.rows.items()]
        widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
        separator = ["-" * width for width in widths]

        lines = [self.title, ""]
        for row in (header, separator, *body):
            padded_texts = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
            lines.append(f"| {' | '.join(padded_texts)} |")
        return "\n".join(lines)


def build_tables(results: Sequence[ExperimentResult]) -> list[Table]:
    """Builds the recall tables, Tables 3 to 5 of the HetMatch paper, and Table 2 of the SLPM paper.

    Args:
        results: The results of all experiments.

    Returns:
        The tables that have at least one value.
    """
    cutoff = BLESSING_CUTOFF
    tower_results = [
        result
        for result in results
        if not result.experiment.is_classical and not result.experiment.has_ranker
    ]
    slpm_results = [result for result in results if result.experiment.method.name in _SLPM_METHOD_NAMES]

    slice_columns = {name: format_recall_column(cutoff, name) for name in ("all", "warm", "cold")}
    union_columns = {f"K={k}": format_union_recall_column(k) for k in _UNION_CUTOFFS}
    view_columns = {view: format_recall_column(cutoff, f"{view}_view") for view in schema.METAPATHS["views"]}
    cold_union_columns = {f"K={k}": format_union_recall_column(k, "cold") for k in _UNION_CUTOFFS}
    slpm_columns = {"precision": PRECISION_COLUMN, "recall": format_recall_column(cutoff)}

    def estimate_gain(result: ExperimentResult, column: str) -> Estimate | None:
        return result.estimate_gain(column, results)

    tables = [
        _build_table(f"Recall@{cutoff}", results, slice_columns),
        _build_table(f"Recall@{cutoff} minus HetMatch's", results, slice_columns, estimate_gain),
        _build_table("Recall@3K (HetMatch's Table 3)", results, union_columns),
        _build_table(f"Recall@{cutoff} of each view (HetMatch's Table 4)", tower_results, view_columns),
        _build_table("Recall@3K of cold ads (HetMatch's Table 5)", results, cold_union_columns),
        _build_table(f"Precision and recall at {cutoff} (SLPM's Table 2)", slpm_results, slpm_columns),
    ]
    return [table for table in tables if table.column_labels]


def _estimate_mean(result: ExperimentResult, column: str) -> Estimate | None:
    return result.samples[column].estimate_mean() if column in result.samples else None


def _build_table(
    title: str,
    results: Sequence[ExperimentResult],
    columns_by_label: Mapping[str, str],
    estimate_value: Callable[[ExperimentResult, str], Estimate | None] = _estimate_mean,
) -> Table:
    """Repeats the metric columns for each recipe, and omits a column in which no method has a value."""
    column_labels = []
    rows: dict[str, list[Cell]] = {result.experiment.method.title: [] for result in results}
    for recipe, results_by_title in _group_by_recipe(results).items():
        for label, column in columns_by_label.items():
            estimates = {name: estimate_value(result, column) for name, result in results_by_title.items()}
            best_value = max((estimate.value for estimate in estimates.values() if estimate), default=None)
            if best_value is None:
                continue
            column_labels.append(f"paper's recipe: {label}" if recipe == PAPER_RECIPE else label)
            for name, cells in rows.items():
                cells.append(_build_cell(results_by_title.get(name), estimates.get(name), best_value))
    return Table(title, column_labels, rows)


def _group_by_recipe(results: Sequence[ExperimentResult]) -> dict[str, dict[str, ExperimentResult]]:
    """Indexes the results by recipe and method title. The classical methods join the first recipe."""
    recipes = [result.experiment.recipe for result in results if result.experiment.recipe != NO_RECIPE]
    first_recipe = recipes[0] if recipes else NO_RECIPE
    groups: dict[str, dict[str, ExperimentResult]] = {}
    for result in results:
        recipe = first_recipe if result.experiment.recipe == NO_RECIPE else result.experiment.recipe
        groups.setdefault(recipe, {})[result.experiment.method.title] = result
    return groups


def _build_cell(result: ExperimentResult | None, estimate: Estimate | None, best_value: float) -> Cell:
    if result is None:
        return Cell("")
    if estimate is None:
        return Cell(_MISSING_VALUE_TEXTS.get(result.status, "-"))
    if result.status == Status.DUPLICATE:
        return Cell("same")

    text = f"{estimate.value:.3f}"
    if not math.isnan(estimate.low):
        text += f" [{estimate.low:.3f}, {estimate.high:.3f}]"
    return Cell(text, is_best=estimate.value == best_value)
