"""Assembles the API, the pages and the middleware into one ASGI application."""

from collections.abc import Mapping
from http import HTTPStatus
from importlib import resources
from pathlib import PurePath

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from hetmatch_tf.core.version import __version__
from hetmatch_tf.serve import api
from hetmatch_tf.serve.access import Authenticator
from hetmatch_tf.serve.admission import AdmissionMiddleware
from hetmatch_tf.serve.audits.api import add_audit_routes
from hetmatch_tf.serve.batcher import RequestBatcher
from hetmatch_tf.serve.direct_route import create_direct_dispatcher
from hetmatch_tf.serve.feedback.api import add_feedback_route
from hetmatch_tf.serve.feedback.log import FeedbackLog
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.model import ModelGetter
from hetmatch_tf.serve.related_api import add_related_routes

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_SUGGESTION_PAGE = "index.html"
_AUDIT_PAGE = "audit.html"
_ASSETS = (
    "page.css",
    "page.js",
    "common.js",
    "audit.css",
    "audit.js",
    "audit_client.js",
    "audit_changes.js",
    "audit_summary.js",
    "audit_table.js",
    "audit_upload.js",
)
_STATIC_FILE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_PUBLIC_API_PATHS = ("/healthz", "/openapi.json")


def create_app(
    get_model: ModelGetter | None,
    metrics: ServerMetrics,
    token: str = "",
    advertiser_tokens: Mapping[str, str] | None = None,
    feedback_log: FeedbackLog | None = None,
) -> AdmissionMiddleware:
    """Creates the ASGI application.

    Args:
        get_model: Returns the model that is currently served. It is called for each request or batch.
            With None, the application has only the audit page.
        metrics: The metrics to update and to export at `/metrics`.
        token: The operator's bearer token; empty for none.
        advertiser_tokens: The advertiser id of each other token. Without any token, the application accepts
            only loopback Host headers.
        feedback_log: Stores feedback. With None, the application refuses it.

    Returns:
        The application, wrapped in its middleware.
    """
    authenticator = Authenticator(token, advertiser_tokens or {})
    app = FastAPI(
        title="HetMatch",
        summary="Tells an advertiser which search keywords to bid on.",
        version=__version__,
        # FastAPI's documentation pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        exception_handlers={RequestValidationError: _handle_invalid_parameter},
        generate_unique_id_function=lambda route: route.name,
    )
    if get_model:
        batcher = RequestBatcher(get_model, metrics)
        api.add_suggestion_routes(app.router, batcher, get_model, feedback_log)
        add_related_routes(app.router, batcher, get_model)
        api.add_model_routes(app.router, get_model, takes_feedback=feedback_log is not None)
        add_feedback_route(app.router, get_model, feedback_log)
    api.add_monitoring_routes(app.router, get_model, metrics)
    add_audit_routes(app.router, has_model=get_model is not None)
    static_files = {
        "/": _SUGGESTION_PAGE if get_model else _AUDIT_PAGE,
        "/audit": _AUDIT_PAGE,
        **{f"/{file_name}": file_name for file_name in _ASSETS},
    }
    for path, file_name in static_files.items():
        _add_static_route(app, path, file_name)

    # FastAPI caches this dictionary, so changes to it appear in /openapi.json.
    openapi_document = app.openapi()
    if authenticator.requires_token:
        openapi_document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi_document["security"] = [{"token": []}]

    public_paths = [*static_files, *_PUBLIC_API_PATHS]
    known_paths = [*openapi_document["paths"], *public_paths]
    return AdmissionMiddleware(
        create_direct_dispatcher(app), authenticator, metrics, known_paths, public_paths
    )


def _add_static_route(app: FastAPI, path: str, file_name: str) -> None:
    media_type = _MEDIA_TYPES[PurePath(file_name).suffix]
    content = resources.files("hetmatch_tf.serve").joinpath(file_name).read_bytes()

    async def send_file(request: Request) -> Response:
        return Response(content, headers=_STATIC_FILE_HEADERS, media_type=media_type)

    app.add_route(path, send_file, include_in_schema=False)


async def _handle_invalid_parameter(request: Request, error: RequestValidationError) -> Response:
    """Reports the first invalid query parameter in the API's error format."""
    first_error = error.errors()[0]
    parameter_name = first_error["loc"][-1]
    detail = f"{parameter_name}: {first_error['msg']}."
    return JSONResponse({"detail": detail}, HTTPStatus.UNPROCESSABLE_ENTITY)
