"""The scripts in `beam/`, with a stub `hetmatch` that prints `TF_CONFIG` and its arguments."""

import os
import subprocess
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from hetmatch_tf.cli.main import COMMANDS
from hetmatch_tf.train.workers import WorkerRole, get_worker_role

pytestmark = pytest.mark.slow

BEAM_DIRECTORY = Path(__file__).parents[2] / "beam"


def run_launcher(stub_directory, script_name, *arguments):
    """Returns the `TF_CONFIG` and the arguments that the script passes to `hetmatch`."""
    stub_path = stub_directory / "hetmatch"
    stub_path.write_text('#!/bin/sh\nprintf "%s\\n" "${TF_CONFIG:-}" "$@"\n')
    stub_path.chmod(0o755)
    environment = {"PATH": f"{stub_directory}:{os.environ['PATH']}"}
    output = subprocess.check_output([BEAM_DIRECTORY / script_name, *arguments], env=environment, text=True)
    tf_config, *argv = output.splitlines()
    return tf_config, argv


@pytest.mark.parametrize("runner", ["dask", "flink", "dataflow"])
def test_launch_script_passes_valid_runner_flags(tmp_path, runner):
    _, argv = run_launcher(tmp_path, "launch.sh", runner, "run", "--logs=my logs", "--out=out")
    assert argv[0] == "run"
    arguments = COMMANDS["run"].parse_arguments("run", argv[1:])
    assert arguments["logs"] == "my logs"
    assert arguments.settings.cluster.min_shards > 1
    assert PipelineOptions(arguments.extra_arguments).get_all_options()["runner"].lower() == f"{runner}runner"


def test_train_worker_script_sets_tf_config(tmp_path, monkeypatch):
    tf_config, argv = run_launcher(tmp_path, "train_worker.sh", "a:1,b:1,c:1", "2", "train", "--steps=5")
    monkeypatch.setenv("TF_CONFIG", tf_config)
    assert get_worker_role() == WorkerRole(3, False)
    assert argv == ["train", "--steps=5"]
