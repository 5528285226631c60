import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hetmatch_tf
from hetmatch_tf.evaluate.blessing import find_unseen_pairs, is_worse
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.query import Query
from tests.pipeline.support import (
    build_arguments,
    list_serving_versions,
    read_metrics,
    read_suggestions,
    replace_stages,
    run_cli,
)
from tests.support import build_rows, build_test_graph, get_named_edges, read_logs, write_logs


def convert_pairs_to_ids(graph, pairs):
    """Returns the set of (ad_id, keyword) for a table of node indices."""
    ad_ids = graph.read_ids("ad")[pairs["ad"]]
    keywords = graph.read_ids("keyword")[pairs["keyword"]]
    return set(zip(ad_ids, keywords, strict=True))


def read_version_status(output_directory):
    metrics = read_metrics(output_directory)
    return {name: metrics[name] for name in ("blessed", "version", "in_service")}


@pytest.mark.parametrize(
    ("shared_hit_count", "candidate_only_count", "reference_only_count", "expected"),
    [
        (100, 0, 9, False),  # A loss of 9 does not exceed 3 * sqrt(9).
        (100, 0, 10, True),
        (100, 40, 60, False),  # A loss of 20 does not exceed 3 * sqrt(100).
        (100, 30, 70, True),
        (10_000, 0, 150, False),  # Significant, but below 2%.
        (100, 50, 0, False),
    ],
)
def test_is_worse_requires_significance_and_effect_size(
    shared_hit_count, candidate_only_count, reference_only_count, expected
):
    counts = [shared_hit_count, candidate_only_count, reference_only_count]
    assert is_worse(np.repeat([1, 1, 0], counts), np.repeat([1, 0, 1], counts)) is expected


@pytest.mark.slow
def test_blessing_compares_on_pairs_unseen_by_both_models(first_run_directory, second_run_directory):
    assert read_version_status(second_run_directory) == {"blessed": True, "version": 2, "in_service": 2}
    assert list_serving_versions(second_run_directory) == [1, 2]

    new_graph = Graph(f"{second_run_directory}/graph", TRAIN)
    old_graph = Graph(f"{first_run_directory}/graph", TRAIN)
    pairs = find_unseen_pairs([new_graph, old_graph])[0]
    assert read_metrics(second_run_directory)["versus_serving"]["pairs"] == len(pairs) > 50

    compared_pairs = convert_pairs_to_ids(new_graph, pairs.filter(pl.col("keyword") >= 0))
    for graph in (new_graph, old_graph):
        training_pairs = get_named_edges(graph, "ad_link", "ad", "keyword").keys()
        assert training_pairs
        assert training_pairs.isdisjoint(compared_pairs)


@pytest.mark.slow
def test_blessing_excludes_blocked_pairs(first_run_directory, first_logs_directory, tmp_path):
    old_graph = Graph(f"{first_run_directory}/graph", TRAIN)
    original_pairs = convert_pairs_to_ids(old_graph, find_unseen_pairs([old_graph])[0])
    ad_id, ad_negative = min(original_pairs)
    _, global_negative = max(original_pairs)

    tables = read_logs(first_logs_directory)
    negatives = build_rows(
        "keyword ad_id match_type", (ad_negative, ad_id, "exact"), (global_negative, None, "exact")
    )
    tables["negatives"] = pl.concat([tables["negatives"], pl.DataFrame(negatives)], how="diagonal")
    new_graph = Graph(build_test_graph(tmp_path, tables).directory, TRAIN)

    expected = {pair for pair in original_pairs - {(ad_id, ad_negative)} if pair[1] != global_negative}
    assert convert_pairs_to_ids(old_graph, find_unseen_pairs([old_graph, new_graph])[0]) == expected


@pytest.mark.slow
@pytest.mark.extended
def test_run_rejects_shuffled_logs_but_applies_output_settings(
    first_run_directory, first_logs_directory, output_directory, tmp_path, capsys
):
    original_suggestions = read_suggestions(first_run_directory)
    tables = read_logs(first_logs_directory)
    for name in ("ad_clicks", "bids", "item_clicks"):
        tables[name] = tables[name].with_columns(pl.col("keyword").shuffle(0))
    has_bids = pl.col("keyword").is_in(tables["bids"]["keyword"].implode())
    blocked_keyword = original_suggestions.filter(has_bids)["keyword"][0]
    tables["negatives"] = build_rows("keyword match_type", (blocked_keyword, "exact"))
    command = build_arguments("run", write_logs(tmp_path / "logs", **tables), output_directory)

    output = run_cli(capsys, *command)
    assert "NOT BLESSED" in output
    assert "clearly worse than version 1" in output
    assert "does not know these logs' ads or bids" in output
    assert "hetmatch score" not in output
    assert read_version_status(output_directory) == {"blessed": False, "version": None, "in_service": 1}
    # The new negative applies to version 1, which is published again under the number 2.
    assert list_serving_versions(output_directory) == [1, 2]
    suggestions = read_suggestions(output_directory)
    assert blocked_keyword not in suggestions["keyword"]
    ad_ids = original_suggestions["ad_id"].unique(maintain_order=True).head(20)
    expected_tables = hetmatch_tf.load(output_directory, 1).suggest_tables([Query(ad_id) for ad_id in ad_ids])
    for ad_id, expected in zip(ad_ids, expected_tables, strict=True):
        assert_frame_equal(suggestions.filter(ad_id=ad_id).drop("ad_id"), expected, abs_tol=1e-4)

    assert "now runs with --top_k=3" in run_cli(capsys, *command, "--top_k=3")
    assert read_suggestions(output_directory).equals(suggestions.filter(pl.col("rank") <= 3))

    assert "put in service with --force_push" in run_cli(capsys, *command, "--force_push")
    assert read_version_status(output_directory) == {"blessed": False, "version": 4, "in_service": 4}
    assert blocked_keyword not in read_suggestions(output_directory)["keyword"]


@pytest.mark.slow
def test_run_rejects_zeroed_towers_despite_ranker(
    second_run_directory, second_logs_directory, output_directory, capsys
):
    replace_stages(output_directory, second_run_directory, "graph", "sample", "train", "evidence")
    for path in output_directory.glob("train/*/weights/*.npy"):
        np.save(path, np.zeros_like(np.load(path)))
    output = run_cli(capsys, *build_arguments("run", second_logs_directory, output_directory))
    assert "NOT BLESSED" in output
    assert "clearly worse" in output
    assert read_version_status(output_directory) == {"blessed": False, "version": None, "in_service": 1}
    assert list_serving_versions(output_directory) == [1]


@pytest.mark.slow
@pytest.mark.extended
def test_unmeasurable_model_replaces_only_another_unmeasurable_model(output_directory, tmp_path, capsys):
    clicks = build_rows("ad_id keyword", ("a", "kettle"), ("b", "kettle"), ("b", "toaster"), ("c", "mixer"))
    logs_directory = write_logs(tmp_path / "logs", ad_clicks=clicks)
    new_directory = tmp_path / "new"
    command = build_arguments("run", logs_directory, new_directory, "--ranker=none")

    assert "too few to tell" in run_cli(capsys, *command)
    assert read_metrics(new_directory)["weak"]
    assert read_suggestions(new_directory).height > 0
    assert "too few to compare" in run_cli(capsys, *command, "--exact_below=300")
    assert list_serving_versions(new_directory) == [1, 2]

    replace_stages(output_directory, new_directory, "graph", "sample", "train")
    output = run_cli(capsys, *build_arguments("run", logs_directory, output_directory))
    assert "too few to compare" in output
    assert "NOT BLESSED" in output
    assert list_serving_versions(output_directory) == [1]


@pytest.mark.slow
def test_rollback_restores_outputs_and_persists_across_runs(
    first_run_directory, second_run_directory, second_logs_directory, tmp_path, capsys
):
    output_directory = shutil.copytree(second_run_directory, tmp_path / "out")
    shutil.rmtree(output_directory / "models/1/score")  # As if `hetmatch export` had pushed version 1.
    run_command = build_arguments("run", second_logs_directory, output_directory)
    rollback_command = ["rollback", "--model", output_directory]

    assert "Version 1 is in service" in run_cli(capsys, *rollback_command)
    assert "version 2, which was rolled back" in run_cli(capsys, *run_command)
    assert list_serving_versions(output_directory) == [1]
    assert hetmatch_tf.load(output_directory).version == 1
    assert read_suggestions(output_directory).equals(read_suggestions(first_run_directory))
    assert "no version before 1" in run_cli(capsys, *rollback_command, expected_status=2)

    run_cli(capsys, *run_command, "--force_push")
    assert list_serving_versions(output_directory) == [1, 3]
    assert read_suggestions(output_directory).equals(read_suggestions(second_run_directory))
