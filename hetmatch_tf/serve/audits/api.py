"""The routes of the audit page.

An audit's id is sent in a header, because proxies and browsers record URLs.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse
from starlette.requests import ClientDisconnect

from hetmatch_tf.serve import limits
from hetmatch_tf.serve.api import ERROR_RESPONSES, JSON_MEDIA_TYPE, get_principal
from hetmatch_tf.serve.audits import messages
from hetmatch_tf.serve.audits.store import WorkspaceStore
from hetmatch_tf.serve.audits.workspace import Workspace
from hetmatch_tf.serve.direct_route import DirectRoute
from hetmatch_tf.serve.memory_budget import CLOSE_CONNECTION_HEADERS

AUDIT_PATH = "/v1/audit"
FILES_PATH = f"{AUDIT_PATH}/files"

_ID_HEADER = "Audit-Id"
_ID_PARAMETER = {"name": _ID_HEADER, "in": "header", "required": True, "schema": {"type": "string"}}
_FILE_BODY = {"required": True, "content": {"application/octet-stream": {}}}
_WORKBOOK_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_WORKBOOK_HEADERS = {"Content-Disposition": 'attachment; filename="audit.xlsx"'}
_SECONDS_PER_HOUR = 3600


def add_audit_routes(router: APIRouter, has_model: bool) -> None:
    """Adds the routes under `/v1/audit`.

    Args:
        router: The application's router.
        has_model: Whether the server also serves suggestions.
    """
    store = WorkspaceStore()

    @router.get(f"{AUDIT_PATH}/options", responses=ERROR_RESPONSES)
    async def get_audit_options() -> messages.AuditOptions:
        """Returns the limits that the page checks before an upload."""
        return messages.AuditOptions(
            has_model=has_model,
            max_file_bytes=limits.MAX_FILE_BYTES,
            retention_hours=limits.AUDIT_RETENTION_SECONDS / _SECONDS_PER_HOUR,
        )

    @router.post(AUDIT_PATH, status_code=HTTPStatus.CREATED, responses=ERROR_RESPONSES)
    async def create_audit(request: Request) -> messages.AuditStatus:
        """Creates an audit without files. The other routes take its `audit_id`."""
        workspace = await store.create_workspace(get_principal(request))
        return workspace.get_status()

    _add_input_routes(router, store)
    _add_result_routes(router, store)


def _add_input_routes(router: APIRouter, store: WorkspaceStore) -> None:
    async def get_audit_status(request: Request) -> messages.AuditStatus:
        """Returns the files, the settings and the progress of an audit."""
        return _get_workspace(store, request).get_status()

    async def delete_audit(request: Request) -> None:
        """Deletes an audit, with its files and its decisions."""
        await store.delete_workspace(_get_workspace(store, request))

    async def add_audit_file(
        request: Request, name: Annotated[str, fastapi.Query(max_length=limits.MAX_FILE_NAME_CHARACTERS)]
    ) -> messages.AuditStatus:
        """Adds a report or an earlier audit's workbook. The body is the file, and `name` is only a label."""
        workspace = _get_workspace(store, request)
        byte_count = _get_file_size(request, name)
        store.validate_free_space(workspace.principal, byte_count)
        await workspace.add_file(name, byte_count, _receive_chunks(request))
        return workspace.get_status()

    async def remove_audit_file(request: Request, file_id: str) -> messages.AuditStatus:
        """Deletes one file."""
        workspace = _get_workspace(store, request)
        workspace.remove_file(file_id)
        return workspace.get_status()

    async def start_audit(body: messages.AuditSettings, request: Request) -> Response:
        """Starts to audit the files. Poll the status until `is_running` is false."""
        workspace = _get_workspace(store, request)
        store.validate_free_space(workspace.principal, 0)
        workspace.start_run(body)
        return Response(workspace.get_status().model_dump_json(), media_type=JSON_MEDIA_TYPE)

    _add_route(router, "GET", AUDIT_PATH, get_audit_status)
    _add_route(router, "DELETE", AUDIT_PATH, delete_audit, status_code=HTTPStatus.NO_CONTENT)
    _add_route(router, "PUT", FILES_PATH, add_audit_file)
    _add_route(router, "DELETE", FILES_PATH, remove_audit_file)
    _add_route(router, "POST", f"{AUDIT_PATH}/run", start_audit, response_model=messages.AuditStatus)


def _add_result_routes(router: APIRouter, store: WorkspaceStore) -> None:
    async def get_audit_result(request: Request) -> Response:
        """Returns the summary, the proposed rows and the other tables of the last successful run."""
        path = _get_workspace(store, request).get_result_path()
        return FileResponse(path, media_type=JSON_MEDIA_TYPE)

    async def get_audit_decisions(request: Request) -> Response:
        """Returns the decisions that apply to the current result."""
        return Response(await _get_workspace(store, request).read_decisions(), media_type=JSON_MEDIA_TYPE)

    async def save_audit_decisions(body: messages.AuditDecisions, request: Request) -> Response:
        """Accepts, rejects or edits rows."""
        await _get_workspace(store, request).write_decisions(body)
        return Response(status_code=HTTPStatus.NO_CONTENT)

    async def export_audit_workbook(body: messages.AuditRevision, request: Request) -> Response:
        """Returns the workbook, with the decisions in it."""
        content = await _get_workspace(store, request).export_file(body.revision)
        return Response(content, headers=_WORKBOOK_HEADERS, media_type=_WORKBOOK_MEDIA_TYPE)

    async def export_audit_upload(body: messages.AuditUploadRequest, request: Request) -> Response:
        """Returns the upload file of one account's accepted rows, its undo file, and the refused rows."""
        content = await _get_workspace(store, request).export_file(body.revision, body)
        return Response(content, media_type=JSON_MEDIA_TYPE)

    decisions_path = f"{AUDIT_PATH}/decisions"
    _add_route(router, "GET", f"{AUDIT_PATH}/result", get_audit_result, response_model=messages.AuditResult)
    _add_route(router, "GET", decisions_path, get_audit_decisions, response_model=messages.AuditDecisions)
    _add_route(router, "POST", decisions_path, save_audit_decisions, status_code=HTTPStatus.NO_CONTENT)
    _add_route(router, "POST", f"{AUDIT_PATH}/workbook", export_audit_workbook, response_class=Response)
    _add_route(
        router, "POST", f"{AUDIT_PATH}/upload", export_audit_upload, response_model=messages.AuditUpload
    )


def _add_route(
    router: APIRouter, method: str, path: str, endpoint: Callable[..., Any], **route_options: Any
) -> None:
    """Adds a route that takes an audit's id. POST has a JSON body, and PUT has a file."""
    openapi_extra: dict[str, Any] = {"parameters": [_ID_PARAMETER]}
    if method == "PUT":
        openapi_extra["requestBody"] = _FILE_BODY
    router.add_api_route(
        path,
        endpoint,
        methods=[method],
        responses=ERROR_RESPONSES,
        route_class_override=DirectRoute if method == "POST" else None,
        openapi_extra=openapi_extra,
        **route_options,
    )


def _get_workspace(store: WorkspaceStore, request: Request) -> Workspace:
    return store.get_workspace(request.headers.get(_ID_HEADER, ""), get_principal(request))


def _get_file_size(request: Request, name: str) -> int:
    """Validates the declared size of an upload. The HTTP parser passes on no more bytes than that."""
    if "content-length" not in request.headers:
        raise HTTPException(HTTPStatus.LENGTH_REQUIRED, "A file requires the header Content-Length.")
    byte_count = int(request.headers["content-length"])
    if byte_count == 0:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"{name}: is empty.")
    if byte_count > limits.MAX_FILE_BYTES:
        detail = (
            f"{name}: exceeds the limit of {limits.format_mebibytes(limits.MAX_FILE_BYTES)} for a file. "
            "Compress it as a zip file, or download a shorter period."
        )
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)
    return byte_count


async def _receive_chunks(request: Request) -> AsyncIterator[bytes]:
    """Yields a request's body, under a timeout for each chunk and another for the whole body."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + limits.FILE_TIMEOUT_SECONDS
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, loop.time() + limits.BODY_TIMEOUT_SECONDS)):
                chunk = await anext(chunks, None)
        except TimeoutError:
            detail = "The file arrived too slowly. Compress it as a zip file, and retry."
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail, CLOSE_CONNECTION_HEADERS) from None
        except ClientDisconnect:
            detail = "The connection closed before the file was complete."
            raise HTTPException(HTTPStatus.BAD_REQUEST, detail) from None
        if chunk is None:
            return
        yield chunk
