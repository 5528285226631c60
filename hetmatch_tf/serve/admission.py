"""The middleware that applies access control, memory limits, security headers and metrics."""

import functools
import time
from collections.abc import Collection, Mapping
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hetmatch_tf.serve import limits
from hetmatch_tf.serve.access import Authenticator
from hetmatch_tf.serve.audits.api import AUDIT_PATH, FILES_PATH
from hetmatch_tf.serve.feedback.api import FEEDBACK_PATH
from hetmatch_tf.serve.memory_budget import CLOSE_CONNECTION_HEADERS, MemoryBudget
from hetmatch_tf.serve.metrics import ServerMetrics

# These are exempt from load shedding, because an operator needs them most during an overload.
_MONITORING_PATHS = ("/healthz", "/metrics")
_NO_SNIFF_HEADER = (b"x-content-type-options", b"nosniff")
_NO_STORE_HEADER = (b"cache-control", b"no-store")
# All unknown paths share one metric label. Otherwise each would allocate time series without limit.
_UNKNOWN_PATH_LABEL = "other"
_STATUS_NOT_SENT = 0


class AdmissionMiddleware:
    """Admits or rejects each request, reads its body, and converts exceptions to JSON responses.

    It is plain ASGI, because a framework's middleware takes more time than matching an ad does. The wrapped
    application finds the caller in `scope["principal"]`, and the complete body of a POST request in
    `scope["body"]`. A request for a public path has neither.
    """

    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        metrics: ServerMetrics,
        known_paths: Collection[str],
        public_paths: Collection[str],
    ) -> None:
        """Wraps an application.

        Args:
            app: The application that handles admitted requests.
            authenticator: Identifies the caller of each request.
            metrics: Records the status and the latency of each request.
            known_paths: The paths that have their own metric label.
            public_paths: The paths that require no token.
        """
        self._app = app
        self._authenticator = authenticator
        self._metrics = metrics
        self._known_paths = frozenset(known_paths)
        self._public_paths = frozenset(public_paths)
        self._get_memory_budget = functools.cache(MemoryBudget)  # One for each principal.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handles one HTTP request.

        Args:
            scope: The ASGI connection scope.
            receive: Returns the next ASGI event from the client.
            send: Sends an ASGI event to the client.

        Raises:
            Exception: Any unexpected error of the application, after a 500 response, for uvicorn to log.
        """
        path = scope["path"]
        start_time = time.perf_counter()
        status = _STATUS_NOT_SENT

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = int(message["status"])
                message["headers"] = [*message["headers"], _NO_SNIFF_HEADER]
                if path.startswith(AUDIT_PATH):
                    message["headers"].append(_NO_STORE_HEADER)
            await send(message)

        try:
            await self._admit_request(scope, receive, send_with_headers)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await response(scope, receive, send_with_headers)
        except Exception:
            if status == _STATUS_NOT_SENT:
                await _create_internal_error_response()(scope, receive, send_with_headers)
            raise
        finally:
            path_label = path if path in self._known_paths else _UNKNOWN_PATH_LABEL
            self._metrics.record_request(path_label, status, time.perf_counter() - start_time)

    async def _admit_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: Mapping[bytes, bytes] = dict(scope["headers"])
        self._authenticator.validate_host(headers)
        # The body of a public path is never read, so a client without a token cannot occupy any budget.
        is_public_path = scope["path"] in self._public_paths
        if not is_public_path:
            scope["principal"] = self._authenticator.authenticate_request(headers)
        if is_public_path or scope["path"] in _MONITORING_PATHS:
            await self._app(scope, receive, send)
            return

        if scope["path"].startswith((AUDIT_PATH, FEEDBACK_PATH)):
            self._authenticator.validate_origin(headers)
        # That route streams its body to disk, under its own limits.
        is_file_upload = scope["method"] == "PUT" and scope["path"] == FILES_PATH
        if not is_file_upload:
            limits.validate_body_size(int(headers.get(b"content-length", 0)))
        budget = self._get_memory_budget(scope["principal"])
        with budget.reserve_request() as reservation:
            if scope["method"] == "POST":
                scope["body"] = await budget.read_body(receive, reservation)
            await self._app(scope, receive, send)


def _create_internal_error_response() -> JSONResponse:
    """The response omits the exception, whose message may contain another client's data."""
    content = {"detail": "Internal server error. The server's log has the cause."}
    return JSONResponse(content, HTTPStatus.INTERNAL_SERVER_ERROR, CLOSE_CONNECTION_HEADERS)
