import time

import pytest

from hetmatch_tf.core import parallel
from hetmatch_tf.dataflow.runner import beam, run_pipeline
from hetmatch_tf.dataflow.threaded_dofn import ThreadedDoFn

TIMEOUT_SECONDS = 20


class BarrierDoFn(ThreadedDoFn):
    """Tasks 0 and 1 each wait until the other has started. It uses files, because Beam pickles a DoFn."""

    def __init__(self, directory):
        self._directory = directory

    def process_task(self, task):
        (self._directory / f"started-{task}").touch()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (self._directory / f"started-{1 - task}").exists():
            assert time.monotonic() < deadline, "The tasks ran sequentially."
            time.sleep(0.01)
        yield f"result-{task}-a"
        yield f"result-{task}-b"


class FailingDoFn(ThreadedDoFn):
    def process_task(self, task):
        raise OSError("Disk failure.")


def test_threaded_dofn_runs_tasks_concurrently_and_emits_every_output(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: 2)
    with run_pipeline([]) as pipeline:
        outputs = pipeline | beam.Create([0, 1]) | beam.ParDo(BarrierDoFn(tmp_path))
        outputs | beam.Map(lambda name: (tmp_path / name).touch())
    output_names = {path.name for path in tmp_path.glob("result-*")}
    assert output_names == {"result-0-a", "result-0-b", "result-1-a", "result-1-b"}


def test_threaded_dofn_propagates_task_error():
    with pytest.raises(OSError, match="Disk failure"), run_pipeline([]) as pipeline:
        pipeline | beam.Create([0, 1]) | beam.ParDo(FailingDoFn())
