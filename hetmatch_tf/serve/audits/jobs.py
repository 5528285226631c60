"""Runs tasks in worker processes. A job's directory carries its input and its output."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from starlette.exceptions import HTTPException

from hetmatch_tf.query import Principal
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.audits.task_files import ERROR_FILE, TASK_FILE, Task

_WORKER_MODULE = "hetmatch_tf.serve.audits.worker"
# The stack and the buffers of each thread count toward the memory limit, so the count must not grow with the
# number of cores.
_THREAD_COUNT_VARIABLES = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
_SIZE_ADVICE = "Upload fewer or shorter reports, or run `hetmatch audit`, which has no such limit."


class JobRunner:
    """Limits the number of worker processes. A caller has at most one, so none can occupy them all."""

    def __init__(self) -> None:
        """Creates a runner without jobs."""
        self._process_slots = asyncio.Semaphore(limits.MAX_AUDIT_PROCESSES)
        self._caller_locks: defaultdict[Principal, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def run_job(self, task: Task, principal: Principal, parent_directory: Path) -> AsyncIterator[Path]:
        """Waits for a free process, and runs a task in it.

        Args:
            task: The task.
            principal: The caller.
            parent_directory: The private directory in which to create the job's directory.

        Yields:
            The job's directory, with the task's output. It is deleted on exit.

        Raises:
            HTTPException: 422 if the task's input is invalid or exceeds the timeout, and 500 if the process
                fails.
        """
        job_directory = Path(tempfile.mkdtemp(dir=parent_directory))
        try:
            (job_directory / TASK_FILE).write_text(task.model_dump_json(), "utf-8")
            async with self._caller_locks[principal], self._process_slots:
                await run_worker(job_directory)
            error_path = job_directory / ERROR_FILE
            if error_path.exists():
                raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, error_path.read_text("utf-8"))
            yield job_directory
        finally:
            await asyncio.to_thread(shutil.rmtree, job_directory, ignore_errors=True)


async def run_worker(job_directory: Path) -> None:
    """Runs one worker process to its end. Cancellation kills the process.

    Args:
        job_directory: The directory that has the task. The process also keeps its temporary files there.

    Raises:
        HTTPException: 422 after `limits.AUDIT_TIMEOUT_SECONDS`, and 500 if the process fails.
    """
    command = [sys.executable, "-m", _WORKER_MODULE, str(job_directory), str(limits.MAX_AUDIT_MEMORY_BYTES)]
    environment = {**os.environ, **_THREAD_COUNT_VARIABLES, "TMPDIR": str(job_directory)}
    # Popen uses vfork. The event loop's own subprocesses use fork, which stalls a server with a large model.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, process_group=0) as process:
        try:
            async with asyncio.timeout(limits.AUDIT_TIMEOUT_SECONDS):
                exit_status = await asyncio.to_thread(process.wait)
        except TimeoutError:
            detail = f"The audit exceeded the limit of {limits.AUDIT_TIMEOUT_SECONDS} seconds. {_SIZE_ADVICE}"
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, detail) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if exit_status != 0:
        detail = (
            "The audit failed, and the server's log has the cause. Large reports may exceed its limit of "
            f"{limits.format_mebibytes(limits.MAX_AUDIT_MEMORY_BYTES)} of memory. {_SIZE_ADVICE}"
        )
        raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, detail)
