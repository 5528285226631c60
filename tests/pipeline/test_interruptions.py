import json
import os

import pytest

import hetmatch_tf
from tests.pipeline.support import (
    build_arguments,
    kill_before_rename,
    list_serving_versions,
    read_suggestions,
    run_cli,
)
from tests.support import find_differing_files, run_in_subprocess

pytestmark = pytest.mark.slow

# Runs commands under a file size limit, and prints the status and the last line on stderr of each.
FILE_SIZE_LIMIT_SCRIPT = """
    import contextlib, io, json, resource, sys
    from hetmatch_tf.cli.main import main
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
    for command in json.loads(sys.argv[1]):
        with contextlib.redirect_stderr(io.StringIO()) as stderr:
            print(main(command), stderr.getvalue().splitlines()[-1])
"""


def assert_first_version_intact(output_directory, first_run_directory):
    assert read_suggestions(output_directory).equals(read_suggestions(first_run_directory))
    assert not find_differing_files(output_directory, first_run_directory, "serving/**/*")
    assert not find_differing_files(output_directory, first_run_directory, "models/1/**/*")


@pytest.mark.extended
def test_repeatedly_killed_run_equals_uninterrupted_run(
    first_run_directory, second_run_directory, second_logs_directory, output_directory, tmp_path, capsys
):
    command = build_arguments("run", second_logs_directory, output_directory)
    log_path = tmp_path / "log"

    # During the graph stage.
    with kill_before_rename(r"\.arrows$", 3, command, log_path):
        rollback_command = ["rollback", "--model", output_directory]
        score_command = ["score", "--out", output_directory]
        for concurrent_command in (command, rollback_command, score_command):
            assert "Another run is using" in run_cli(capsys, *concurrent_command, expected_status=2)
    assert_first_version_intact(output_directory, first_run_directory)

    # During training, which checkpoints every 4 steps. The third checkpoint is written but not recorded.
    with kill_before_rename(r"/history\.json$", 3, command, log_path):
        pass
    assert_first_version_intact(output_directory, first_run_directory)
    # Another command must not delete the checkpoint.
    run_cli(capsys, *build_arguments("sample", second_logs_directory, output_directory))

    # During scoring.
    with kill_before_rename(r"/part-00000\.parquet$", 1, command, log_path):
        assert "resuming from step 8" in log_path.read_text()
    assert_first_version_intact(output_directory, first_run_directory)
    assert hetmatch_tf.load(output_directory).version == 1

    # Between the push and its publication.
    with kill_before_rename(r"/serving/2$", 1, command, log_path):
        pass
    assert_first_version_intact(output_directory, first_run_directory)

    run_cli(capsys, *command)
    assert list_serving_versions(output_directory) == [1, 2]
    assert not find_differing_files(output_directory, second_run_directory, "train/*/weights/*")
    assert read_suggestions(output_directory).equals(read_suggestions(second_run_directory))
    assert os.listdir(output_directory / ".work") == []


@pytest.mark.extended
def test_full_disk_is_reported_and_keeps_serving_version(
    first_run_directory, first_logs_directory, second_logs_directory, output_directory, capsys
):
    # Each command first exceeds the limit in a different library.
    beam_command = build_arguments("run", second_logs_directory, output_directory)
    numpy_command = build_arguments("run", first_logs_directory, output_directory, "--exact_below=300")
    tensorflow_command = build_arguments("run", first_logs_directory, output_directory, "--top_k=3")
    commands = [beam_command, numpy_command, tensorflow_command]
    lines = run_in_subprocess(FILE_SIZE_LIMIT_SCRIPT, json.dumps(commands)).splitlines()

    expected = f"1 hetmatch: File too large, while writing {output_directory}. The serving version is intact."
    assert [line[: len(expected)] for line in lines] == [expected] * len(commands)
    assert_first_version_intact(output_directory, first_run_directory)
    assert os.listdir(output_directory / ".work") == []

    run_cli(capsys, *tensorflow_command)
    assert read_suggestions(output_directory)["rank"].max() == 3
