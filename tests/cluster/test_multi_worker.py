import json
import os
import shutil
import socket
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.pipeline import follower
from hetmatch_tf.pipeline.follower import FollowerDirectory
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.train.workers import WorkerRole, get_worker_role
from tests.pipeline.support import (
    build_arguments,
    read_metrics,
    read_suggestions,
    run_cli,
    start_python_process,
)

WORKER_COUNT = 2
EXIT_TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.01
HISTORY_PATTERN = ".work/checkpoints/*/history.json"


def format_tf_config(cluster, task_type, task_index):
    return json.dumps({"cluster": cluster, "task": {"type": task_type, "index": task_index}})


def create_loopback_cluster():
    """Returns the `cluster` of a `TF_CONFIG`, with a free local port for each worker."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(WORKER_COUNT)]
        return {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in sockets]}


@contextmanager
def start_workers(command, log_directory):
    cluster = create_loopback_cluster()
    with ExitStack() as stack:
        processes = []
        for index in range(WORKER_COUNT):
            tf_config = format_tf_config(cluster, "worker", index)
            log_path = log_directory / f"{index}.log"
            context = start_python_process(["-m", "hetmatch_tf", *command], log_path, TF_CONFIG=tf_config)
            processes.append(stack.enter_context(context))
        yield processes


def read_worker_logs(log_directory):
    return [(log_directory / f"{index}.log").read_text() for index in range(WORKER_COUNT)]


def count_training_pairs(output_directory):
    return sum(entry["pairs"] for entry in read_metrics(output_directory)["training"]["history"])


def read_tower_recall(output_directory):
    return read_metrics(output_directory)["validation"]["recall"]["towers"]["all"]["20"]


def build_follower_graph(directory):
    return FollowerDirectory(str(directory)).build_stage(
        "graph", {}, {}, lambda *_: pytest.fail("The follower built the stage.")
    )


@pytest.mark.slow
@pytest.mark.extended
def test_two_workers_resume_and_train_one_model(
    first_run_directory, first_logs_directory, tmp_path, monkeypatch, capsys
):
    output_directory = tmp_path / "out"
    shutil.copytree(first_run_directory / "graph", output_directory / "graph")
    shutil.copy(first_run_directory / ".hetmatch", output_directory)
    command = build_arguments("train", first_logs_directory, output_directory)

    # Kill the chief after the first checkpoint. Its training process and the follower must both exit.
    with start_workers(command, tmp_path) as (chief_process, follower_process):
        while not list(output_directory.glob(HISTORY_PATTERN)):
            assert chief_process.poll() is None, read_worker_logs(tmp_path)
            assert follower_process.poll() is None, read_worker_logs(tmp_path)
            time.sleep(POLL_INTERVAL_SECONDS)
        (training_process,) = psutil.Process(chief_process.pid).children()
        chief_process.kill()
        while training_process.is_running() and training_process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_INTERVAL_SECONDS)
        assert follower_process.wait(EXIT_TIMEOUT_SECONDS) == 1
    follower_log = read_worker_logs(tmp_path)[1]
    assert "waiting for the chief" in follower_log
    assert "Start all workers again" in follower_log

    (history_path,) = output_directory.glob(HISTORY_PATTERN)
    checkpoint_step = json.loads(history_path.read_text())[-1]["step"]
    with start_workers(command, tmp_path) as processes:
        statuses = [process.wait(EXIT_TIMEOUT_SECONDS) for process in processes]
    assert statuses == [0, 0], read_worker_logs(tmp_path)
    for log in read_worker_logs(tmp_path):
        assert f"resuming from step {checkpoint_step}\n" in log
    assert os.listdir(output_directory / ".work") == []

    # The train stage is up to date, so neither worker waits for the other. Only the chief writes.
    cluster = create_loopback_cluster()
    for index in (1, 0):
        monkeypatch.setenv("TF_CONFIG", format_tf_config(cluster, "worker", index))
        output = run_cli(capsys, *build_arguments("run", first_logs_directory, output_directory))
        assert "train     reused" in output
        assert (output_directory / "suggestions").exists() == (index == 0)

    expected_pair_count = WORKER_COUNT * count_training_pairs(first_run_directory)
    assert count_training_pairs(output_directory) == pytest.approx(expected_pair_count, rel=0.05)
    assert read_tower_recall(output_directory) > 0.85 * read_tower_recall(first_run_directory) > 0
    assert read_suggestions(output_directory).height == read_suggestions(first_run_directory).height


def test_follower_returns_stage_built_by_chief(tmp_path, monkeypatch):
    chief_directory = OutputDirectory(str(tmp_path))
    chief_manifests = []

    def build_chief_graph(_):
        manifest = chief_directory.build_stage(
            "graph", {}, {}, lambda target, _: storage.write_text(f"{target}/content", "")
        )
        chief_manifests.append(manifest)

    monkeypatch.setattr(follower.time, "sleep", build_chief_graph)
    with chief_directory.acquire_lock():
        assert [build_follower_graph(tmp_path)] == chief_manifests


def test_follower_fails_when_chief_exits(tmp_path, monkeypatch):
    sleep_count = 0

    def release_chief_lock(_):
        nonlocal sleep_count
        sleep_count += 1
        assert sleep_count == 1, "The follower kept waiting after the chief released its lock."
        chief_stack.close()

    with ExitStack() as chief_stack:
        chief_stack.enter_context(OutputDirectory(str(tmp_path)).acquire_lock())
        monkeypatch.setattr(follower.time, "sleep", release_chief_lock)
        with pytest.raises(OSError, match="No chief is writing"):
            build_follower_graph(tmp_path)


def test_follower_times_out_without_chief(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "CHIEF_TIMEOUT_SECONDS", 0)
    with pytest.raises(OSError, match="No chief is writing"):
        build_follower_graph(tmp_path)


@pytest.mark.parametrize(
    ("tf_config", "expected"),
    [
        ("", WorkerRole(1, True)),
        (format_tf_config({"worker": ["a", "b"]}, "worker", 0), WorkerRole(2, True)),
        (format_tf_config({"chief": ["a"], "worker": ["b", "c"]}, "worker", 0), WorkerRole(3, False)),
        (format_tf_config({"chief": ["a"], "worker": ["b"]}, "chief", 0), WorkerRole(2, True)),
    ],
)
def test_get_worker_role_parses_tf_config(tf_config, expected, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    assert get_worker_role() == expected


@pytest.mark.parametrize(
    "tf_config",
    [
        format_tf_config({"worker": ["a"]}, "worker", 1),
        format_tf_config({"worker": ["a"], "ps": ["b"]}, "worker", 0),
        "{",
        "[]",
    ],
)
def test_get_worker_role_rejects_invalid_tf_config(tf_config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    with pytest.raises(InputError, match="TF_CONFIG must"):
        get_worker_role()
