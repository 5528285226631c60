"""Runs a Beam job outside this process, and cancels it if this process stops waiting for it."""

import os
from contextlib import suppress
from typing import Any

from hetmatch_tf.core import progress
from hetmatch_tf.dataflow import signals
from hetmatch_tf.dataflow.beam_logging import suppress_import_warnings
from hetmatch_tf.dataflow.flink import cancel_flink_job

with suppress_import_warnings():
    from apache_beam.options.pipeline_options import FlinkRunnerOptions, GoogleCloudOptions
    from apache_beam.pipeline import Pipeline
    from apache_beam.runners.portability.flink_runner import MAGIC_HOST_NAMES, FlinkRunner
    from apache_beam.runners.runner import PipelineState

_DATAFLOW_CONSOLE_URL = "https://console.cloud.google.com/dataflow/jobs"
_JOB_NAME_SUFFIX_BYTES = 4


class RemoteJob:
    """One execution of a pipeline on a runner that submits it and returns.

    Args:
        pipeline: The complete pipeline. On a Flink cluster, its `job_name` gets a unique suffix.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._cloud_options = pipeline.options.view_as(GoogleCloudOptions)
        self._flink_url = _get_flink_url(pipeline)
        self._result: Any = None
        self._description = "Beam job"
        if self._flink_url:
            name_prefix = self._cloud_options.job_name or "hetmatch"
            self._cloud_options.job_name = f"{name_prefix}-{os.urandom(_JOB_NAME_SUFFIX_BYTES).hex()}"

    def run_to_completion(self) -> None:
        """Submits the job and waits for it. Any exception or terminating signal cancels it.

        Raises:
            OSError: The job ended in a state other than `DONE`, and the runner raised no error itself.
            SystemExit: The process received SIGTERM, and has no handler of its own for it.
        """
        handlers = signals.get_raising_handlers()
        with signals.install_handlers(handlers):
            try:
                # The job cannot be cancelled until `run` has returned its result.
                with signals.defer_signal(handlers, "job submission"):
                    self._result = self._pipeline.run()
                    self._log_job_location()
                state = self._result.wait_until_finish()
            except BaseException as error:
                with signals.defer_signal(handlers, "cancellation request"):
                    if self._needs_cancellation(error):
                        self._cancel_job()
                raise
            finally:
                # The Dask runner leaves its client open.
                if dask_client := getattr(self._result, "client", None):
                    dask_client.close()
        if state not in (PipelineState.DONE, None):
            raise OSError(f"{self._description} ended in state {state}. Repeat the command to resume.")

    def _log_job_location(self) -> None:
        """Beam logs a Dataflow job's id and URL only at level INFO."""
        options = self._cloud_options
        if self._flink_url:
            self._description = f"Flink job {options.job_name}"
            progress.log_message(f"  {self._description}: {self._flink_url}")
        elif getattr(self._result, "has_job", False):
            job_id = self._result.job_id()
            self._description = f"Dataflow job {job_id}"
            console_url = f"{_DATAFLOW_CONSOLE_URL}/{options.region}/{job_id}?project={options.project}"
            progress.log_message(f"  {self._description}: {console_url}")

    def _needs_cancellation(self, error: BaseException) -> bool:
        if self._result is None:
            return False
        # After an interrupt, the Dask runner reports `FAILED` although its tasks are still running.
        if not isinstance(error, Exception):
            return True
        try:
            return not PipelineState.is_terminal(self._result.state)
        except Exception:  # Each runner's client has its own error types.
            return True

    def _cancel_job(self) -> None:
        """Logs a failure instead of raising it, which would replace the exception being handled."""
        try:
            if self._flink_url:
                # If the job server is still running, this stops a submission that is in progress.
                with suppress(Exception):
                    self._result.cancel()
                cancel_flink_job(self._flink_url, self._cloud_options.job_name)
            else:
                self._result.cancel()
        except Exception as error:
            progress.log_message(
                f"  {self._description} may still be running. Cancel it manually. The request failed: {error}"
            )
        else:
            progress.log_message(f"  {self._description}: cancellation requested.")


def _get_flink_url(pipeline: Pipeline) -> str | None:
    """Returns the REST endpoint of the pipeline's Flink cluster, or None if it uses no external cluster."""
    master = pipeline.options.view_as(FlinkRunnerOptions).flink_master
    if not isinstance(pipeline.runner, FlinkRunner) or master in MAGIC_HOST_NAMES:
        return None
    return FlinkRunner.add_http_scheme(master).rstrip("/")
