import json
import os
import shutil

import pytest

from tests.pipeline.support import (
    STAGE_NAMES,
    build_arguments,
    list_serving_versions,
    parse_built_stages,
    read_metrics,
    read_service_state,
    read_suggestions,
    run_cli,
)
from tests.support import find_differing_files

pytestmark = pytest.mark.slow


def test_run_reuses_every_stage_for_moved_logs(
    first_run_directory, first_logs_directory, output_directory, tmp_path, capsys
):
    moved_logs = shutil.copytree(first_logs_directory, tmp_path / "logs", copy_function=shutil.copy)
    output = run_cli(capsys, *build_arguments("run", moved_logs, output_directory))
    assert parse_built_stages(output) == []
    assert output.count(" reused") == len(STAGE_NAMES)
    assert list_serving_versions(output_directory) == [1]
    assert read_metrics(output_directory) == read_metrics(first_run_directory)
    assert list(read_metrics(output_directory)["seconds"]) == STAGE_NAMES


def test_new_top_k_pushes_version_and_prunes_old_one(first_logs_directory, output_directory, capsys):
    command = build_arguments("run", first_logs_directory, output_directory, "--top_k=3", "--keep_versions=1")
    assert parse_built_stages(run_cli(capsys, *command)) == ["score", "export"]
    assert read_suggestions(output_directory)["rank"].max() == 3
    assert list_serving_versions(output_directory) == [2]
    assert os.listdir(output_directory / "models") == ["2"]


def test_run_restores_deleted_files(first_run_directory, first_logs_directory, output_directory, capsys):
    next((output_directory / "sample/train").iterdir()).unlink()
    next((output_directory / "suggestions").iterdir()).unlink()
    shutil.rmtree(output_directory / "serving")
    os.truncate(output_directory / "models/1/graph/ads.parquet", 100)
    (output_directory / "models/1/export/saved_model/variables/variables.index").unlink()
    output = run_cli(capsys, *build_arguments("run", first_logs_directory, output_directory))
    assert parse_built_stages(output) == ["sample"]
    assert read_suggestions(output_directory).equals(read_suggestions(first_run_directory))
    assert not find_differing_files(output_directory, first_run_directory, "serving/**/*")
    assert not find_differing_files(output_directory, first_run_directory, "models/**/*")


@pytest.mark.extended
def test_stage_commands_in_sequence_equal_run(
    first_run_directory, second_run_directory, second_logs_directory, output_directory, capsys
):
    def run_stage_command(name, *flags):
        return run_cli(capsys, *build_arguments(name, second_logs_directory, output_directory, *flags))

    for name in ("graph", "sample", "train"):
        assert parse_built_stages(run_stage_command(name)) == [name]
    assert "`hetmatch export`" in run_stage_command("evaluate")
    assert list_serving_versions(output_directory) == [1]

    assert "still those of version 1" in run_stage_command("export", "--keep_versions=1")
    assert read_service_state(output_directory) == {"version": 2, "suggestions": 1}
    assert read_suggestions(output_directory).equals(read_suggestions(first_run_directory))

    # Omitting the run's flags must not retrain the model with the defaults.
    output = run_cli(capsys, "score", "--logs", second_logs_directory, "--out", output_directory)
    assert parse_built_stages(output) == ["score"]
    assert list_serving_versions(output_directory) == [1, 2]
    assert read_suggestions(output_directory).equals(read_suggestions(second_run_directory))

    actual_metrics = read_metrics(output_directory)
    expected_metrics = read_metrics(second_run_directory)
    compared_keys = ["version", "suggestions_version", "blessed", "verdict", "versus_serving"]
    for key in [*compared_keys, "validation", "settings"]:
        assert actual_metrics[key] == expected_metrics[key]


def test_run_rejects_directory_with_foreign_files(first_logs_directory, tmp_path, capsys):
    (tmp_path / "models").mkdir()
    command = build_arguments("run", first_logs_directory, tmp_path)
    assert "would replace it" in run_cli(capsys, *command, expected_status=2)
    assert os.listdir(tmp_path) == ["models"]


def test_run_rejects_newer_format(first_logs_directory, output_directory, capsys):
    manifest_path = output_directory / "graph/manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format_version": 99}))
    command = build_arguments("run", first_logs_directory, output_directory)
    assert "Upgrade" in run_cli(capsys, *command, expected_status=2)
