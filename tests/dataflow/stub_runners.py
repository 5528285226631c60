"""Beam runners that execute nothing. Each calls the hooks of `STUB_SERVICE`, which a test replaces."""

from unittest.mock import Mock

from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult
from apache_beam.runners.portability.flink_runner import FlinkRunner
from apache_beam.runners.portability.job_server import StopOnExitJobServer
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState

DATAFLOW_JOB_ID = "2026-01-02_03_04_05-678"
STUB_SERVICE = Mock()


class _StubDataflowResult(DataflowPipelineResult):
    """Keeps Beam's own `has_job`, `job_id`, `state` and `cancel`."""

    def _get_job_state(self):
        return STUB_SERVICE.get_state()

    def wait_until_finish(self, duration=None):
        STUB_SERVICE.wait_for_job()
        return self.state


class StubDataflowRunner(PipelineRunner):
    dataflow_client = STUB_SERVICE

    def run_pipeline(self, pipeline, options):
        job = Mock(id=DATAFLOW_JOB_ID)
        STUB_SERVICE.get_job.return_value = job
        STUB_SERVICE.submit_job()
        return _StubDataflowResult(job, self, options)


class _StubFlinkResult(PipelineResult):
    def wait_until_finish(self, duration=None):
        STUB_SERVICE.wait_for_job()

    def cancel(self):
        raise ConnectionError("The job server has exited.")


class StubFlinkRunner(FlinkRunner):
    def run_pipeline(self, pipeline, options):
        # Beam's wrapper sets a SIGINT handler of its own, and never restores the previous one.
        StopOnExitJobServer(Mock()).start()
        STUB_SERVICE.submit_job(options.get_all_options()["job_name"])
        return _StubFlinkResult(PipelineState.RUNNING)
