"""Held-back runs and refreshes. test_two_weeks.py has the same checks over consecutive nights."""

import os
import shutil

import polars as pl
import pytest

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.evaluate.input_volume import InputVolume
from hetmatch_tf.pipeline.input_check import check_input
from tests.pipeline.support import (
    build_arguments,
    list_serving_versions,
    read_metrics,
    read_suggestions,
    run_cli,
)
from tests.support import build_rows, read_logs, write_logs


def write_version(output_directory, number, row_count, force_push=False):
    """Writes the files of a version that `check_input` reads, as release 0.1.0 did, and returns its path."""
    directory = f"{output_directory}/models/{number}"
    facts = {"rows": {"ad_clicks": row_count}, "counts": {"ad": 50}, "days": None, "columns": {}}
    storage.write_json(f"{directory}/graph/facts.json", facts)
    Manifest("graph", "", {}, {"logs": str(row_count)}).write(f"{directory}/graph")
    Manifest("model", "", {"force_push": force_push}, {}).write(directory)
    return directory


@pytest.mark.parametrize(
    ("history", "is_accepted"),
    [
        ([(1000, False), (90, True)], True),
        ([(1000, False), (90, True), (90, False)], True),  # `score --top_k` pushed the same logs again.
        ([(1000, False), (90, True), (70, True)], True),
        ([(1000, False), (90, False)], False),
        ([(1000, False), (90, True), (70, False)], False),  # An ordinary night confirmed the change.
    ],
)
def test_logs_may_return_to_their_volume_before_force_push(tmp_path, history, is_accepted):
    for number, (row_count, force_push) in enumerate(history, 1):
        serving_directory = write_version(tmp_path / "out", number, row_count, force_push)
    check = check_input(f"{write_version(tmp_path / 'new', 1, 1033)}/graph", serving_directory)
    assert (not check.rejection_reasons) is is_accepted
    continued_graph = f"{write_version(tmp_path / 'continued', 1, 97)}/graph"
    assert not check_input(continued_graph, serving_directory).rejection_reasons


@pytest.mark.slow
def test_input_volume_matches_logs_and_survives_lost_profile(first_logs_directory, output_directory):
    clicks = read_logs(first_logs_directory)["ad_clicks"]
    expected = dict(clicks.group_by(pl.col("time").dt.date()).agg(pl.sum("count")).rows())
    graph_directory = f"{output_directory}/graph"
    assert InputVolume.read(graph_directory).get_daily_volumes("ad_clicks") == expected
    os.truncate(f"{graph_directory}/input_profile.parquet", 40)
    assert InputVolume.read(graph_directory).totals["ad_clicks"] == (len(clicks), None, None, None)


@pytest.mark.slow
@pytest.mark.extended
def test_tiny_model_is_held_back_even_if_only_version_is_damaged(output_directory, tmp_path, capsys):
    clicks = build_rows("ad_id keyword", ("a", "kettle"), ("b", "kettle"), ("b", "toaster"), ("c", "mixer"))
    command = build_arguments("run", write_logs(tmp_path / "logs", ad_clicks=clicks), output_directory)

    output = run_cli(capsys, *command, "--ranker=none")
    assert "The number of ads fell from 360 to 3." in output
    assert "no ranker" not in output
    assert "hetmatch score" not in output
    assert read_metrics(output_directory)["input_changes"]["version"] == 1
    assert "bids (missing)" in (output_directory / "report.html").read_text()

    shutil.rmtree(output_directory / "models/1/embed")
    for _ in range(2):  # The first run moves the version to models/damaged/.
        output = run_cli(capsys, *command, "--fail_if_held_back", expected_status=3)
        assert "The number of ads fell from 360 to 3." in output
        assert "It has no ranker, which version 1 has" in output
        assert "no version is in service" in output
        assert list_serving_versions(output_directory) == [1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "lost_name", ["models/1/train", pytest.param("models/1/manifest.json", marks=pytest.mark.extended)]
)
def test_good_model_replaces_damaged_only_version(
    second_run_directory, second_logs_directory, tmp_path, training_guard, capsys, lost_name
):
    output_directory = shutil.copytree(second_run_directory, tmp_path / "out")
    for name in ("models/2", "serving/2"):
        shutil.rmtree(output_directory / name)
    (output_directory / lost_name).rename(tmp_path / "lost")
    command = build_arguments("run", second_logs_directory, output_directory, "--fail_if_held_back")
    assert "those of version 1, which is damaged" in run_cli(capsys, *command)
    assert read_metrics(output_directory)["version"] == 2


@pytest.mark.slow
def test_run_reconstructs_lost_verdict(first_logs_directory, output_directory, training_guard, capsys):
    path = f"{output_directory}/models/1/verdict.json"
    expected = storage.read_json(path)
    os.truncate(path, 5)
    assert "Repaired" in run_cli(capsys, *build_arguments("run", first_logs_directory, output_directory))
    assert storage.read_json(path) == {
        name: expected[name] for name in ("blessed", "weak", "versus_serving", "notes")
    }


@pytest.mark.slow
def test_score_holds_back_ten_rows_but_applies_their_negatives(
    first_logs_directory, output_directory, tmp_path, training_guard, capsys
):
    suggestions = read_suggestions(output_directory)
    keyword = suggestions["keyword"][0]
    logs_directory = write_logs(
        tmp_path / "logs",
        ad_clicks=read_logs(first_logs_directory)["ad_clicks"].unique("ad_id").head(10),
        negatives=build_rows("keyword match_type", (keyword, "exact")),
    )
    output = run_cli(capsys, "score", "--logs", logs_directory, "--out", output_directory)
    assert "bids: missing" in output
    assert "The number of ads fell from 360 to 10.\nNOT BLESSED" in output
    assert "Version 1 is in service." in output
    expected_pairs = suggestions.filter(pl.col("keyword") != keyword).select("ad_id", "keyword")
    assert read_suggestions(output_directory).select("ad_id", "keyword").equals(expected_pairs)
