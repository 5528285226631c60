"""Helpers that tests in several directories share."""

import os
import shutil
import subprocess
import sys
import textwrap

import filelock
import hypothesis
import polars as pl
import pytest

SMALL_MODEL_SETTINGS = {"steps": 30, "width": 32, "latent": 8, "top_k": 30}
SCORE_TOLERANCE = 1e-3
SUBPROCESS_TIMEOUT_SECONDS = 600

# The same few examples on every run.
hypothesis_settings = hypothesis.settings(max_examples=60, derandomize=True, deadline=None, database=None)


def write_logs(directory, **tables):
    """Writes a logs directory and returns it. Each table is a DataFrame or a list of dicts."""
    directory.mkdir(parents=True)
    for name, rows in tables.items():
        pl.DataFrame(rows, infer_schema_length=None).write_parquet(directory / f"{name}.parquet")
    return directory


def read_logs(directory):
    """Returns the Parquet tables of a logs directory, by name."""
    return {path.stem: pl.read_parquet(path) for path in directory.glob("*.parquet")}


def build_rows(columns, *rows):
    """Returns each row as a dict. `columns` is the names, separated by spaces."""
    return [dict(zip(columns.split(), row, strict=True)) for row in rows]


def to_lists(ragged_array):
    """Returns the values of a `RaggedArray` as a list of lists."""
    return [ragged_array[row].tolist() for row in range(len(ragged_array))]


def create_stages(logs_directory, output_directory, **settings):
    """Returns the `Stages` of a run, without running any."""
    from hetmatch_tf.core.settings import Settings
    from hetmatch_tf.logs import open_logs
    from hetmatch_tf.pipeline.output_directory import OutputDirectory
    from hetmatch_tf.pipeline.stages import Stages

    run_settings = Settings.from_values(**settings)
    logs = open_logs(str(logs_directory), run_settings.read)
    return Stages(logs, OutputDirectory(str(output_directory)), run_settings)


def build_test_graph(directory, tables, **settings):
    """Runs the graph stage on `tables`, and returns the full variant."""
    from hetmatch_tf.graph.store import Graph

    stages = create_stages(write_logs(directory / "logs", **tables), directory / "out", **settings)
    stages.run_stage("graph")
    return Graph(stages.get_path("graph"))


def get_named_edges(graph, relation, source_type, target_type):
    """Returns {(source id, target id): weight}, in stored order."""
    edges = graph.get_direct_edges(relation)
    source_ids = graph.read_ids(source_type).gather(edges.row_indices)
    target_ids = graph.read_ids(target_type).gather(edges.values)
    pairs = zip(source_ids, target_ids, strict=True)
    return dict(zip(pairs, edges.weights.tolist(), strict=True))


def find_differing_files(first_directory, second_directory, pattern="**/*"):
    """Returns the relative paths that match `pattern` and whose content differs between two directories."""
    names = set()
    for directory in (first_directory, second_directory):
        names |= {str(path.relative_to(directory)) for path in directory.glob(pattern) if path.is_file()}
    assert names, f"No file matches pattern={pattern!r}."
    return sorted(
        name for name in names if not _has_same_content(first_directory / name, second_directory / name)
    )


def _has_same_content(first_path, second_path):
    if not (first_path.exists() and second_path.exists()):
        return False
    if first_path.suffix == ".parquet":
        return pl.read_parquet(first_path).equals(pl.read_parquet(second_path))
    return first_path.read_bytes() == second_path.read_bytes()


def build_directory_once(directory, build):
    """Calls `build(directory)` in the first test process that asks for the directory, and returns it."""
    completion_marker = directory.with_suffix(".done")
    with filelock.FileLock(f"{directory}.lock"):
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            build(directory)
            completion_marker.touch()
    return directory


def run_in_subprocess(code, *arguments, **options):
    """Runs Python without the `TF_` variables that importing the package sets, and returns its stdout."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(
        command,
        env=environment,
        capture_output=True,
        text=True,
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
        **options,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def call_signature(signature, ads):
    """Returns a SavedModel signature's {keyword: score} for each (ad_id, title, category)."""
    from hetmatch_tf.text.tokenizer import to_string_tensor

    ad_ids, titles, categories = (to_string_tensor(column) for column in zip(*ads, strict=True))
    outputs = signature(ad_id=ad_ids, title=titles, category=categories)
    rankings = []
    for keywords, scores in zip(outputs["keywords"].numpy(), outputs["scores"].numpy().tolist(), strict=True):
        # Empty keywords pad a short list.
        rankings.append({text.decode(): score for text, score in zip(keywords, scores, strict=True) if text})
    return rankings


def assert_same_ranking(actual, expected):
    """Asserts that two non-empty {keyword: score}, best first, have the same keywords and scores.

    Rounding may reorder tied scores, so a minority of keywords may differ if they tie with the last one.
    """
    assert expected, "expected is empty, so the comparison would show nothing."
    assert list(actual.values()) == pytest.approx(list(expected.values()), abs=SCORE_TOLERANCE)

    common_keywords = actual.keys() & expected.keys()
    assert len(common_keywords) > len(expected) / 2, f"Keywords differ: {list(actual)} and {list(expected)}."
    for keyword in common_keywords:
        assert actual[keyword] == pytest.approx(expected[keyword], abs=SCORE_TOLERANCE), keyword

    last_score = min(expected.values())
    scores = actual | expected
    for keyword in actual.keys() ^ expected.keys():
        assert scores[keyword] == pytest.approx(last_score, abs=SCORE_TOLERANCE), keyword


def get_keyword_scores(suggestions):
    """Returns {keyword: score} for a list of suggestions."""
    return {suggestion["keyword"]: suggestion["score"] for suggestion in suggestions}
