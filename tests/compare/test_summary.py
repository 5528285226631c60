"""The aggregation of seeds, `comparison.csv`, the tables and the verdict."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.compare.experiments import NO_RECIPE, Experiment
from hetmatch_tf.compare.intervals import MetricSample
from hetmatch_tf.compare.methods import Method
from hetmatch_tf.compare.results import ExperimentResult, write_comparison_csv, write_intervals_csv
from hetmatch_tf.compare.summary import ComparisonSummary
from hetmatch_tf.compare.tables import Cell, build_tables
from hetmatch_tf.core.settings import Settings


def create_trial(recall):
    """Returns a trial with this recall, or a failed trial for None."""
    if recall is None:
        return {"figures": {}, "failed": "Training diverged.", "seconds": 1}
    return {"figures": {"recall_at_20": recall, "warm_recall_at_20": recall}, "seconds": 1}


def create_result(name, recalls, recipe="defaults", **experiment_fields):
    settings = None if recipe == NO_RECIPE else Settings()
    experiment = Experiment(Method(name, name, "", None), recipe, settings, **experiment_fields)
    samples = {}
    if recalls and None not in recalls:
        # Ten ads with the same recall, so that only the seeds widen an interval.
        sample = MetricSample(np.full(10, np.mean(recalls)), np.ones(10), np.array(recalls))
        samples = {"recall_at_20": sample, "warm_recall_at_20": sample}
    return ExperimentResult(experiment, [create_trial(recall) for recall in recalls], samples)


@pytest.fixture
def results():
    """At least one result for each status."""
    original = create_result("hetmatch", [0.5, 0.6, 0.7])
    return [
        original,
        create_result("=copy", [0.5, 0.6, 0.7], duplicate_of=original.experiment.method),
        create_result("dssm", [0.4]),
        create_result("han", [0.9, None]),
        create_result("items", [], unsupported_reason="No items."),
    ]


def test_comparison_csv_has_released_columns_and_aggregates_seeds(results, tmp_path):
    write_comparison_csv(results, 1000, str(tmp_path / "comparison.csv"), omitted_pair_count=250)
    table = pl.read_csv(tmp_path / "comparison.csv")
    assert ",".join(table.columns) == (
        "method,title,recipe,status,seeds,pairs,steps,seconds,recall_at_20,recall_at_20_std,"
        "precision_at_20,precision_at_20_std,warm_recall_at_20,warm_recall_at_20_std,note,"
        "pairs_with_unknown_keyword"
    )
    assert set(table["pairs_with_unknown_keyword"]) == {250}
    assert table.select(
        "method", "status", "seeds", "seconds", "recall_at_20", "recall_at_20_std"
    ).rows() == [
        ("hetmatch", "ok", 3, 1, 0.6, 0.1),
        ("'=copy", "same", 3, None, 0.6, 0.1),
        ("dssm", "ok", 1, 1, 0.4, None),
        ("han", "failed", 2, 1, None, None),
        ("items", "unsupported", 0, None, None, None),
    ]


@pytest.mark.parametrize(
    "expected",
    [
        # Student's t for three seeds is 4.303, and 4.303 * 0.1 / sqrt(3) = 0.248.
        "| hetmatch | 0.600 [0.352, 0.848] |",
        "| dssm | -0.200 [-0.448, 0.048] |",
        "| =copy | same |",
        "| han | failed |",
        "| items | n/a |",
        "- han: Training diverged.",
        "- items: No items.",
        "mean of 3 seeds",
        "graph: +50%",
    ],
)
def test_markdown_contains_values_and_notes(results, expected):
    markdown = ComparisonSummary(results, {"all": 1000, "cold": 0}).format_markdown()
    assert expected in " ".join(markdown.split())


def test_build_tables_repeats_columns_for_each_recipe():
    results = [
        create_result("popularity", [0.3], NO_RECIPE),
        create_result("dssm", [0.4]),
        create_result("dssm", [0.1], "paper"),
    ]
    (table,) = build_tables(results)
    assert table.column_labels == ["all", "warm", "paper's recipe: all", "paper's recipe: warm"]
    popularity, dssm, paper_dssm = (f"{value} [{value}, {value}]" for value in ("0.300", "0.400", "0.100"))
    assert table.rows == {
        "popularity": [Cell(popularity), Cell(popularity), Cell(""), Cell("")],
        "dssm": [Cell(dssm, is_best=True)] * 2 + [Cell(paper_dssm, is_best=True)] * 2,
    }


def test_intervals_csv_compares_with_hetmatch_of_same_recipe(tmp_path):
    results = [
        create_result("popularity", [0.3], NO_RECIPE),
        create_result("hetmatch", [0.5, 0.6, 0.7]),
        create_result("han", [0.9, None]),
        create_result("hetmatch", [0.25], "paper"),
        create_result("=dssm", [0.1], "paper"),
    ]
    write_intervals_csv(results, str(tmp_path / "intervals.csv"))
    table = pl.read_csv(tmp_path / "intervals.csv").filter(metric="recall_at_20").drop("metric")
    assert table.columns == ["method", "recipe", "value", "low", "high", "gain", "gain_low", "gain_high"]
    assert table.rows() == [
        ("popularity", "none", 0.3, 0.3, 0.3, -0.3, -0.54841, -0.05159),
        ("hetmatch", "defaults", 0.6, 0.35159, 0.84841, None, None, None),
        ("hetmatch", "paper", 0.25, 0.25, 0.25, None, None, None),
        ("'=dssm", "paper", 0.1, 0.1, 0.1, -0.15, -0.15, -0.15),
    ]


def test_method_notes_name_recipe_only_if_notes_differ():
    results = [
        create_result("dssm", [0.4]),
        create_result("items", [], unsupported_reason="No items."),
        create_result("dssm", [None], "paper"),
        create_result("items", [], "paper", unsupported_reason="No items."),
    ]
    notes = {entry.title: entry.notes for entry in ComparisonSummary(results, {}).list_method_notes()}
    assert notes == {"dssm": ["Recipe paper: Training diverged."], "items": ["No items."]}


def test_graph_gain_requires_same_recipe():
    results = [create_result("hetmatch", [0.6]), create_result("dssm", [0.1], "paper")]
    assert ComparisonSummary(results, {}).describe_graph_gain() == ""


# With 1,000 pairs and recalls near 0.5, the standard error of the difference is 0.022.
@pytest.mark.parametrize(
    ("trained_recall", "pair_count", "expected_is_positive", "expected_text"),
    [
        (0.55, 1000, True, "hetmatch does best"),
        (0.535, 1000, False, "not statistically significant"),
        (0.535, 4000, True, "walk, the best classical method, finds 50.0%."),
        (0.3, 1000, False, "walk does best"),
        (0.9, 10, False, "too few"),
    ],
)
def test_verdict_requires_significant_gain(trained_recall, pair_count, expected_is_positive, expected_text):
    results = [create_result("hetmatch", [trained_recall]), create_result("walk", [0.5], NO_RECIPE)]
    verdict = ComparisonSummary(results, {"all": pair_count}).create_verdict()
    assert verdict.is_positive == expected_is_positive
    assert expected_text in verdict.headline
