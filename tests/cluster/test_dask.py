import re
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pytest
from distributed import Client
from polars.testing import assert_frame_equal

from hetmatch_tf.core import storage
from tests.pipeline.support import build_arguments, read_suggestions, run_cli, start_python_process
from tests.support import find_differing_files

pytestmark = pytest.mark.slow

PROBE_PATH = Path(__file__).with_name("dask_probe.py")
STARTUP_TIMEOUT_SECONDS = 120
EXIT_TIMEOUT_SECONDS = 10

# The files that each type of task writes.
MAP_OUTPUT = r"\.arrows$"
REDUCE_OUTPUT = r"/edges/.*\.arrow$"
SAMPLE_OUTPUT = r"\.tfrecord$"
EMBED_OUTPUT = r"/states/.*\.npy$"
SCORE_OUTPUT = r"/part-\d+\.parquet$"
MODEL_LOAD = r"^opened .*/ranking\.json$"


class DaskCluster:
    """A scheduler and its workers, each a process on the loopback interface."""

    def __init__(self, directory, exit_stack):
        self._directory = directory
        self._exit_stack = exit_stack
        self._scheduler_file = f"{directory}/scheduler.json"
        self.workers = {}
        self.flags = [
            "--runner=DaskRunner",
            f"--dask_scheduler_file={self._scheduler_file}",
            "--min_shards=6",
        ]
        self._start_process("scheduler", "distributed.cli.dask_scheduler", "--port=0")

    def add_workers(self, *names):
        """Starts workers, and waits until the cluster has two."""
        for name in names:
            flags = [f"--name={name}", "--nthreads=2", "--no-nanny", f"--preload={PROBE_PATH}"]
            self.workers[name] = self._start_process(name, "distributed.cli.dask_worker", *flags)
        with Client(scheduler_file=self._scheduler_file, timeout=STARTUP_TIMEOUT_SECONDS) as client:
            client.wait_for_workers(2, timeout=STARTUP_TIMEOUT_SECONDS)

    def read_events(self, worker_name):
        return (self._directory / f"{worker_name}.events").read_text()

    def schedule_kill(self, worker_name, pattern):
        """Makes a worker kill itself just before it renames a file to a path that matches `pattern`."""
        (self._directory / f"{worker_name}.kill_pattern").write_text(pattern)

    def _start_process(self, name, module, *flags):
        arguments = ["-m", module, "--host=127.0.0.1", f"--scheduler-file={self._scheduler_file}", *flags]
        arguments += ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        (self._directory / name).mkdir()
        environment = dict.fromkeys(("TMPDIR", "DASK_TEMPORARY_DIRECTORY"), str(self._directory / name))
        environment["PROBE_DIRECTORY"] = str(self._directory)
        log_path = self._directory / f"{name}.log"
        return self._exit_stack.enter_context(start_python_process(arguments, log_path, **environment))


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as exit_stack:
        yield DaskCluster(tmp_path, exit_stack)


def assert_graphs_equal(actual_directory, expected_directory):
    # These tables have one file for each shard, and their rows are in no particular order.
    sharded_tables = ("ad_pairs", "bids", "raw_texts")
    differing_paths = find_differing_files(actual_directory, expected_directory, "graph/**/*")
    assert {Path(path).parts[1] for path in differing_paths} <= {
        *sharded_tables,
        "manifest.json",
        ".inventory.json",
    }
    for name in sharded_tables:
        actual = pl.read_parquet(actual_directory / "graph" / name)
        expected = pl.read_parquet(expected_directory / "graph" / name)
        assert_frame_equal(actual, expected, check_row_order=False, check_exact=True)


@pytest.mark.extended
def test_dask_run_equals_local_run_despite_killed_workers(
    cluster, first_run_directory, first_logs_directory, output_directory, capsys
):
    def rebuild_and_compare_stages(*stage_names):
        for name in (*stage_names, "models", "serving", "suggestions"):
            shutil.rmtree(output_directory / name)
        run_cli(capsys, *build_arguments("run", first_logs_directory, output_directory, *cluster.flags))
        assert_graphs_equal(output_directory, first_run_directory)
        assert not find_differing_files(output_directory, first_run_directory, "sample/*/*")
        assert not find_differing_files(output_directory, first_run_directory, "embed/*/*.npy")
        assert read_suggestions(output_directory).equals(read_suggestions(first_run_directory))

    cluster.add_workers("a", "b")
    rebuild_and_compare_stages("graph", "sample", "embed", "score")
    written_paths = []
    for name in ("a", "b"):
        events = cluster.read_events(name)
        for pattern in (MAP_OUTPUT, REDUCE_OUTPUT, SAMPLE_OUTPUT, EMBED_OUTPUT, SCORE_OUTPUT):
            assert re.search(pattern, events, re.MULTILINE), f"Worker {name} wrote no {pattern}"
        assert len(re.findall(MODEL_LOAD, events, re.MULTILINE)) == 1
        written_paths += re.findall("wrote (.*)", events)
    assert len(written_paths) == len(set(written_paths)), "A task ran twice."

    # At that point the worker holds map results that the reducers still need.
    cluster.schedule_kill("b", REDUCE_OUTPUT)
    rebuild_and_compare_stages("graph")
    assert cluster.workers["b"].wait(EXIT_TIMEOUT_SECONDS) == -signal.SIGKILL

    cluster.add_workers("c")
    cluster.schedule_kill("a", SCORE_OUTPUT)
    rebuild_and_compare_stages("score")
    assert cluster.workers["a"].wait(EXIT_TIMEOUT_SECONDS) == -signal.SIGKILL


@pytest.mark.extended
def test_workers_that_share_only_s3_equal_local_run(
    start_store, cluster, first_run_directory, first_logs_directory, tmp_path, capsys
):
    logs_url, output_url = (f"{start_store('s3')}/dask/{name}" for name in ("logs", "out"))
    storage.copy_directory(str(first_logs_directory), logs_url)
    cluster.add_workers("a", "b")

    run_cli(capsys, *build_arguments("run", logs_url, output_url, *cluster.flags))

    downloaded_directory = tmp_path / "downloaded"
    storage.copy_directory(output_url, str(downloaded_directory))
    assert_graphs_equal(downloaded_directory, first_run_directory)
    assert not find_differing_files(downloaded_directory, first_run_directory, "embed/*/*.npy")
    assert read_suggestions(downloaded_directory).equals(read_suggestions(first_run_directory))
    for name in ("a", "b"):
        events = cluster.read_events(name)
        assert re.search(MODEL_LOAD, events, re.MULTILINE), f"Worker {name} scored nothing"
        data_paths = re.findall(r"^opened (.*\.(?:npy|parquet|arrows?|tfrecord))$", events, re.MULTILINE)
        assert data_paths
        assert [path for path in data_paths if not path.startswith(f"{tmp_path}/{name}/")] == []
