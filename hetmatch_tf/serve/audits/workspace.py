"""One audit's private directory: the uploaded files, the result and the decisions."""

import asyncio
import logging
import secrets
import shutil
import unicodedata
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from starlette.exceptions import HTTPException

from hetmatch_tf.query import Principal
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.audits import task_files
from hetmatch_tf.serve.audits.decisions import DecisionDatabase
from hetmatch_tf.serve.audits.jobs import JobRunner
from hetmatch_tf.serve.audits.messages import (
    AuditDecisions,
    AuditFile,
    AuditSettings,
    AuditStatus,
    AuditUploadRequest,
)

_AUDIT_ID_BYTES = 32
_FILE_ID_BYTES = 8
_DECISIONS_FILE = "decisions.sqlite"
_GZIP_SUFFIX = ".gz"
_LOGGER = logging.getLogger("uvicorn.error")


class Workspace:
    """The state of one audit. At most one upload, run or export is in progress at a time.

    Attributes:
        audit_id: The secret that identifies the audit.
        principal: The caller who created it.
    """

    def __init__(self, principal: Principal, directory: Path, job_runner: JobRunner) -> None:
        """Creates an audit without files.

        Args:
            principal: The caller.
            directory: An empty private directory, which the audit then owns.
            job_runner: Runs the worker processes.
        """
        self.audit_id = secrets.token_urlsafe(_AUDIT_ID_BYTES)
        self.principal = principal
        self._directory = directory
        self._job_runner = job_runner
        self._decisions = DecisionDatabase(directory / _DECISIONS_FILE)
        self._decisions_lock = asyncio.Lock()
        self._files: dict[Path, AuditFile] = {}
        self._settings = AuditSettings()
        self._revision = 0
        self._result_task: task_files.RunTask | None = None
        self._result_byte_count = 0
        self._incoming_byte_count = 0
        self._error: str | None = None
        self._is_transferring = False
        self._run: asyncio.Task[None] | None = None

    @property
    def byte_count(self) -> int:
        """The size of the uploaded files, of the upload in progress and of the result."""
        file_byte_count = sum(file.byte_count for file in self._files.values())
        return file_byte_count + self._incoming_byte_count + self._result_byte_count

    @property
    def is_empty(self) -> bool:
        """Whether deleting the audit would lose nothing."""
        return self.byte_count == 0

    def validate_no_transfer(self) -> None:
        """Raises status 409 during an upload or an export, which must keep counting toward the limits."""
        if self._is_transferring:
            detail = "An upload or a download of this audit is in progress. Retry when it has ended."
            raise HTTPException(HTTPStatus.CONFLICT, detail)

    def get_status(self) -> AuditStatus:
        """Returns the state that the page displays."""
        return AuditStatus(
            audit_id=self.audit_id,
            files=list(self._files.values()),
            settings=self._settings,
            is_running=self._run is not None,
            error=self._error,
            revision=self._revision,
            is_outdated=self._result_task not in (None, self._create_run_task(self._revision)),
        )

    async def add_file(self, name: str, byte_count: int, chunks: AsyncIterator[bytes]) -> None:
        """Stores a file under a generated name.

        Args:
            name: The user's name for the file. It is only displayed.
            byte_count: The size of the file.
            chunks: The content.

        Raises:
            HTTPException: 409 if the audit is busy or has `limits.MAX_FILES_PER_AUDIT` files.
        """
        if len(self._files) >= limits.MAX_FILES_PER_AUDIT:
            detail = f"An audit takes at most {limits.MAX_FILES_PER_AUDIT} files. Put them in a zip file."
            raise HTTPException(HTTPStatus.CONFLICT, detail)
        file_id = secrets.token_hex(_FILE_ID_BYTES)
        # The readers recognize gzip by the suffix, and every other format by the content.
        suffix = _GZIP_SUFFIX if name.lower().endswith(_GZIP_SUFFIX) else ""
        path = self._directory / f"{file_id}{suffix}"
        with self._track_transfer():
            self._incoming_byte_count = byte_count
            try:
                await _write_chunks(path, chunks)
            finally:
                self._incoming_byte_count = 0
        display_name = self._create_display_name(name)
        self._files[path] = AuditFile(file_id=file_id, name=display_name, byte_count=byte_count)
        self._error = None

    def remove_file(self, file_id: str) -> None:
        """Deletes an uploaded file.

        Args:
            file_id: The file's id. An unknown id has no effect.

        Raises:
            HTTPException: 409 if the audit is busy.
        """
        self._validate_idle()
        for path, file in list(self._files.items()):
            if file.file_id == file_id:
                del self._files[path]
                path.unlink()
                self._error = None

    def start_run(self, settings: AuditSettings) -> None:
        """Starts to audit the files in the background. `get_status` reports the outcome.

        Args:
            settings: The user's settings.

        Raises:
            HTTPException: 409 if the audit is busy or has no files.
        """
        self._validate_idle()
        if not self._files:
            raise HTTPException(HTTPStatus.CONFLICT, "The audit has no files. Add a search-term report.")
        self._settings = settings
        self._error = None
        self._run = asyncio.create_task(self._run_audit())

    def get_result_path(self) -> Path:
        """Returns the file that has the current `AuditResult`, or raises status 409 if there is none."""
        self._validate_revision(self._revision)
        return self._directory / task_files.RESPONSE_FILE

    async def read_decisions(self) -> str:
        """Returns the decisions that apply to the current result, as an `AuditDecisions` message."""
        async with self._decisions_lock:
            decisions_json = await asyncio.to_thread(self._decisions.read_decisions)
            return f'{{"revision":{self._revision},"decisions":{decisions_json}}}'

    async def write_decisions(self, message: AuditDecisions) -> None:
        """Stores decisions.

        Args:
            message: The decisions, and the revision that the user saw.

        Raises:
            HTTPException: 409 if that revision is not the current one.
        """
        async with self._decisions_lock:
            self._validate_revision(message.revision)
            message_json = message.model_dump_json(exclude_none=True)
            await asyncio.to_thread(self._decisions.write_decisions, message_json)

    async def export_file(self, revision: int, upload_request: AuditUploadRequest | None = None) -> bytes:
        """Writes the workbook or the upload files, with the user's decisions.

        Args:
            revision: The revision that the user saw.
            upload_request: The account and the format of the upload files; None for the workbook.

        Returns:
            The workbook, or an `AuditUpload` message.

        Raises:
            HTTPException: 409 if the audit is busy or `revision` is not current, or an error of the job.
        """
        self._validate_revision(revision)
        task = task_files.ExportTask(
            audit_path=self._directory / task_files.AUDIT_FILE,
            decisions_path=self._directory / _DECISIONS_FILE,
            upload_request=upload_request,
        )
        with self._track_transfer():
            async with self._job_runner.run_job(task, self.principal, self._directory) as job_directory:
                return await asyncio.to_thread((job_directory / task_files.RESPONSE_FILE).read_bytes)

    async def delete_directory(self) -> None:
        """Stops the run in progress, and deletes every file of the audit."""
        if self._run is not None:
            self._run.cancel()
            await asyncio.wait([self._run])
        async with self._decisions_lock:
            await asyncio.to_thread(shutil.rmtree, self._directory, ignore_errors=True)

    async def _run_audit(self) -> None:
        task = self._create_run_task(self._revision + 1)
        try:
            async with self._job_runner.run_job(task, self.principal, self._directory) as job_directory:
                await self._publish_result(task, job_directory)
        except HTTPException as error:
            self._error = error.detail
        except Exception:
            _LOGGER.exception("An audit's result could not be stored.")
            self._error = "Internal server error. The server's log has the cause."
        finally:
            self._run = None

    async def _publish_result(self, task: task_files.RunTask, job_directory: Path) -> None:
        proposals_json = await asyncio.to_thread((job_directory / task_files.PROPOSALS_FILE).read_text)
        async with self._decisions_lock:
            await asyncio.to_thread(self._decisions.replace_proposals, proposals_json)
            result_paths = [
                (job_directory / name).replace(self._directory / name)
                for name in (task_files.AUDIT_FILE, task_files.RESPONSE_FILE)
            ]
            self._result_byte_count = sum(path.stat().st_size for path in result_paths)
            self._result_task = task
            self._revision = task.revision

    def _create_run_task(self, revision: int) -> task_files.RunTask:
        file_names = {str(path): file.name for path, file in self._files.items()}
        return task_files.RunTask(file_names=file_names, settings=self._settings, revision=revision)

    def _create_display_name(self, name: str) -> str:
        """Removes control and bidirectional characters, and numbers a name that another file has."""
        printable_name = "".join(char for char in name if not unicodedata.category(char).startswith("C"))
        base_name = printable_name.strip() or "report"
        existing_names = {file.name for file in self._files.values()}
        display_name = base_name
        copy_number = 1
        while display_name in existing_names:
            copy_number += 1
            display_name = f"{base_name} ({copy_number})"
        return display_name

    def _validate_revision(self, revision: int) -> None:
        if self._revision == 0:
            raise HTTPException(HTTPStatus.CONFLICT, "The audit has no result yet. Run it first.")
        if revision != self._revision:
            detail = f"revision is {revision}, but the current result is {self._revision}. Reload the page."
            raise HTTPException(HTTPStatus.CONFLICT, detail)

    def _validate_idle(self) -> None:
        self.validate_no_transfer()
        if self._run is not None:
            raise HTTPException(HTTPStatus.CONFLICT, "The audit is running. Retry when it has ended.")

    @contextmanager
    def _track_transfer(self) -> Iterator[None]:
        self._validate_idle()
        self._is_transferring = True
        try:
            yield
        finally:
            self._is_transferring = False


async def _write_chunks(path: Path, chunks: AsyncIterator[bytes]) -> None:
    """Writes a file, and deletes it if `chunks` or the disk fails."""
    try:
        with path.open("xb") as stream:
            async for chunk in chunks:
                await asyncio.to_thread(stream.write, chunk)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
