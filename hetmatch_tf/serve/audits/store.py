"""Keeps the audits of all callers apart, within their quotas, until they expire."""

import asyncio
import hashlib
import tempfile
from http import HTTPStatus
from pathlib import Path

from starlette.exceptions import HTTPException

from hetmatch_tf.core.storage.temporary_space import get_process_directory
from hetmatch_tf.query import Principal
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.audits.jobs import JobRunner
from hetmatch_tf.serve.audits.workspace import Workspace

_QUOTA_ADVICE = "Delete an audit that is finished, or wait until one expires."


class WorkspaceStore:
    """The audits of one server. Their directories are in the process's own, which is deleted at exit."""

    def __init__(self) -> None:
        """Creates an empty store."""
        self._job_runner = JobRunner()
        # The keys are hashes, so the time of a lookup does not reveal how much of an id matches.
        self._workspaces: dict[bytes, Workspace] = {}
        self._expiry_tasks: dict[Workspace, asyncio.Task[None]] = {}

    async def create_workspace(self, principal: Principal) -> Workspace:
        """Creates an audit. At the caller's limit, it replaces the oldest of their audits that is empty.

        Args:
            principal: The caller.

        Returns:
            An audit without files.

        Raises:
            HTTPException: 429 if the caller has `limits.MAX_AUDITS_PER_CALLER` audits that are not empty.
        """
        while len(workspaces := self._list_workspaces(principal)) >= limits.MAX_AUDITS_PER_CALLER:
            empty_workspace = next((workspace for workspace in workspaces if workspace.is_empty), None)
            if empty_workspace is None:
                detail = f"The limit of {limits.MAX_AUDITS_PER_CALLER} audits is reached. {_QUOTA_ADVICE}"
                raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, detail)
            await self.delete_workspace(empty_workspace)
        directory = Path(tempfile.mkdtemp(prefix="audit-", dir=get_process_directory()))
        workspace = Workspace(principal, directory, self._job_runner)
        self._workspaces[_hash_id(workspace.audit_id)] = workspace
        self._restart_expiry(workspace)
        return workspace

    def get_workspace(self, audit_id: str, principal: Principal) -> Workspace:
        """Finds an audit, and postpones its expiry.

        Args:
            audit_id: The audit's id.
            principal: The caller. Not even the operator may read another caller's audit.

        Returns:
            The audit.

        Raises:
            HTTPException: 404 if the id is unknown, expired or another caller's.
        """
        workspace = self._workspaces.get(_hash_id(audit_id))
        if workspace is None or workspace.principal != principal:
            detail = "The audit does not exist. It has expired, was deleted, or the server has restarted."
            raise HTTPException(HTTPStatus.NOT_FOUND, detail)
        self._restart_expiry(workspace)
        return workspace

    async def delete_workspace(self, workspace: Workspace) -> None:
        """Deletes an audit and its files.

        Args:
            workspace: An audit of this store.

        Raises:
            HTTPException: 409 if an upload or an export is in progress.
        """
        workspace.validate_no_transfer()
        self._expiry_tasks[workspace].cancel()
        await self._remove_workspace(workspace)

    def validate_free_space(self, principal: Principal, byte_count: int) -> None:
        """Checks the storage quotas.

        Args:
            principal: The caller.
            byte_count: The number of bytes that the caller is about to add.

        Raises:
            HTTPException: 507 if that would exceed the caller's quota or the server's.
        """
        quotas = [
            ("Your audits", self._list_workspaces(principal), limits.MAX_CALLER_STORED_BYTES),
            ("The server's audits", list(self._workspaces.values()), limits.MAX_STORED_BYTES),
        ]
        for subject, workspaces, max_bytes in quotas:
            if sum(workspace.byte_count for workspace in workspaces) + byte_count > max_bytes:
                detail = f"{subject} would exceed {limits.format_mebibytes(max_bytes)}. {_QUOTA_ADVICE}"
                raise HTTPException(HTTPStatus.INSUFFICIENT_STORAGE, detail)

    def _list_workspaces(self, principal: Principal) -> list[Workspace]:
        return [workspace for workspace in self._workspaces.values() if workspace.principal == principal]

    def _restart_expiry(self, workspace: Workspace) -> None:
        if workspace in self._expiry_tasks:
            self._expiry_tasks[workspace].cancel()
        self._expiry_tasks[workspace] = asyncio.create_task(self._expire_workspace(workspace))

    async def _expire_workspace(self, workspace: Workspace) -> None:
        await asyncio.sleep(limits.AUDIT_RETENTION_SECONDS)
        await self._remove_workspace(workspace)

    async def _remove_workspace(self, workspace: Workspace) -> None:
        del self._workspaces[_hash_id(workspace.audit_id)]
        try:
            await workspace.delete_directory()
        finally:
            del self._expiry_tasks[workspace]


def _hash_id(audit_id: str) -> bytes:
    return hashlib.sha256(audit_id.encode()).digest()
