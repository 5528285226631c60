"""The routes of the HTTP API.

A route's `name` is its OpenAPI `operationId`, and its endpoint's docstring is its OpenAPI description.
"""

import asyncio
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from http import HTTPStatus
from typing import Annotated, Any

import fastapi
import polars as pl
import prometheus_client
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from hetmatch_tf.core.errors import InputError, UnknownAdError
from hetmatch_tf.core.spreadsheet import escape_formulas, join_lists
from hetmatch_tf.query import MAX_KEYWORDS, Principal, Query
from hetmatch_tf.serve import messages
from hetmatch_tf.serve.batcher import RequestBatcher
from hetmatch_tf.serve.direct_route import DirectRoute
from hetmatch_tf.serve.feedback.log import FeedbackLog
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.model import ModelGetter, QueryResult

JSON_MEDIA_TYPE = "application/json"
_CSV_MEDIA_TYPE = "text/csv"
_CSV_HEADERS = {"Content-Disposition": 'attachment; filename="keywords.csv"'}

_REQUEST_ID_BYTES = 8
_MAX_SEARCH_CHARACTERS = 200
_DEFAULT_SEARCH_LIMIT = 20
_MAX_SEARCH_LIMIT = 100

# OpenAPI response objects by status code.
_Responses = dict[int | str, dict[str, Any]]
ERROR_RESPONSES: _Responses = {
    "4XX": {"model": messages.Problem, "description": "The request was rejected. `detail` gives the cause."},
    503: {"model": messages.Problem, "description": "Overloaded. Retry after `Retry-After` seconds."},
}
_UNKNOWN_AD_RESPONSES: _Responses = {
    404: {"model": messages.Problem, "description": "`ad_id` is unknown, and the request has no text."}
}
_CSV_RESPONSES: _Responses = {200: {"content": {_CSV_MEDIA_TYPE: {}}}}


def add_suggestion_routes(
    router: APIRouter, batcher: RequestBatcher, get_model: ModelGetter, feedback_log: FeedbackLog | None
) -> None:
    """Adds the POST routes `/v1/suggest`, `/v1/suggest/batch` and `/v1/csv`.

    Args:
        router: The application's router.
        batcher: Passes queries to the model.
        get_model: Returns the model that is currently served.
        feedback_log: Records what was shown, and has the recent rejections. None does neither.
    """

    def exclude_recent_rejections(query: Query, principal: Principal) -> Query:
        if feedback_log is None or query.ad_id is None:
            return query
        rejected = feedback_log.recent_rejections.list_keywords(query.ad_id)
        # A list must not reveal the rejections of another advertiser's ad.
        if not rejected or not (principal.is_operator or get_model().has_ad(query.ad_id, principal)):
            return query
        return replace(query, exclude_keywords=[*query.exclude_keywords, *rejected][:MAX_KEYWORDS])

    async def answer_queries(queries: Sequence[Query], request: Request) -> list[QueryResult]:
        principal = get_principal(request)
        queries = [exclude_recent_rejections(query, principal) for query in queries]
        results = await batcher.submit_queries(queries, principal)
        request_id = secrets.token_hex(_REQUEST_ID_BYTES)
        for query, result in zip(queries, results, strict=True):
            # The caller's own `keywords` are no suggestions.
            if feedback_log and isinstance(result, bytes) and query.keywords is None:
                feedback_log.record_answer(result, query.ad_id, request_id, principal)
        return [_add_request_id(result, request_id) for result in results]

    async def suggest_keywords(body: messages.Ad, request: Request) -> Response:
        """Returns the keywords for one ad, best first."""
        (result,) = await answer_queries([_create_query(body)], request)
        if isinstance(result, UnknownAdError):
            raise HTTPException(HTTPStatus.NOT_FOUND, str(result))
        if isinstance(result, InputError):
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(result))
        return Response(result, media_type=JSON_MEDIA_TYPE)

    async def suggest_batch(body: messages.Batch, request: Request) -> Response:
        """Returns the keywords for several ads, all from the same model version."""
        queries = [_create_query(ad, f"ads.{index}: ") for index, ad in enumerate(body.ads)]
        results = await answer_queries(queries, request)
        serialized_results = b",".join(map(_serialize_result, results))
        return Response(b'{"results":[%b]}' % serialized_results, media_type=JSON_MEDIA_TYPE)

    async def download_csv(body: messages.Selection, request: Request) -> Response:
        """Converts suggestions to a CSV file that is safe to open in a spreadsheet."""
        return Response(_format_csv(body.suggestions), headers=_CSV_HEADERS, media_type=_CSV_MEDIA_TYPE)

    add_post_route(
        router,
        "/v1/suggest",
        suggest_keywords,
        _UNKNOWN_AD_RESPONSES,
        name="suggest",
        response_model=messages.Answer,
    )
    add_post_route(router, "/v1/suggest/batch", suggest_batch, {}, response_model=messages.BatchAnswer)
    add_post_route(router, "/v1/csv", download_csv, _CSV_RESPONSES, name="download", response_class=Response)


def add_model_routes(router: APIRouter, get_model: ModelGetter, takes_feedback: bool) -> None:
    """Adds the GET routes `/v1/ads` and `/v1/model`.

    Args:
        router: The application's router.
        get_model: Returns the model that is currently served.
        takes_feedback: Whether the server stores feedback.
    """
    # Each caller runs one search at a time, so that none can occupy the whole thread pool.
    search_locks: defaultdict[Principal, asyncio.Lock] = defaultdict(asyncio.Lock)

    @router.get("/v1/ads", responses=ERROR_RESPONSES)
    async def find_ads(
        request: Request,
        q: Annotated[str, fastapi.Query(max_length=_MAX_SEARCH_CHARACTERS)] = "",
        limit: Annotated[int, fastapi.Query(ge=1, le=_MAX_SEARCH_LIMIT)] = _DEFAULT_SEARCH_LIMIT,
    ) -> messages.FoundAds:
        """Returns the caller's known ads that have every word of `q` in their id or title."""
        principal = get_principal(request)
        async with search_locks[principal]:
            return await run_in_threadpool(get_model().find_ads, q, limit, principal)

    @router.get("/v1/model", name="model", responses=ERROR_RESPONSES)
    async def get_model_metadata(request: Request) -> messages.ModelFacts:
        """Returns the version number and the default settings of the served model."""
        metadata = get_model().get_metadata(get_principal(request))
        return metadata.model_copy(update={"takes_feedback": takes_feedback})


def add_monitoring_routes(router: APIRouter, get_model: ModelGetter | None, metrics: ServerMetrics) -> None:
    """Adds the GET routes `/healthz` and `/metrics`.

    Args:
        router: The application's router.
        get_model: Returns the model that is currently served; None if the server has no model.
        metrics: The metrics that `/metrics` exports.
    """

    @router.get("/healthz", name="health", openapi_extra={"security": []})
    async def get_health() -> messages.Health:
        """A liveness and readiness probe. The port opens only after the model, if any, is loaded."""
        return messages.Health(status="ok", version=get_model().metadata.version if get_model else None)

    @router.get("/metrics", name="prometheus_metrics", response_class=PlainTextResponse)
    async def export_metrics(request: Request) -> Response:
        """Returns the server's metrics in the Prometheus text format. Only the operator may read them."""
        if not get_principal(request).is_operator:
            raise HTTPException(HTTPStatus.FORBIDDEN, "/metrics requires the operator's token.")
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4)


def add_post_route(
    router: APIRouter, path: str, endpoint: Callable[..., Any], responses: _Responses, **route_options: Any
) -> None:
    """Adds a `DirectRoute`.

    Args:
        router: The application's router.
        path: The route's path.
        endpoint: Takes `body` and `request`.
        responses: The OpenAPI responses besides `ERROR_RESPONSES`.
        **route_options: Further arguments of `add_api_route`.
    """
    router.add_api_route(
        path,
        endpoint,
        methods=["POST"],
        responses=responses | ERROR_RESPONSES,
        route_class_override=DirectRoute,
        **route_options,
    )


def get_principal(request: Request) -> Principal:
    """Returns the caller that `AdmissionMiddleware` authenticated."""
    return request.scope["principal"]


def _create_query(ad: messages.Ad, error_prefix: str = "") -> Query:
    """Converts a request message to a `Query`, which has the same fields."""
    try:
        return Query(**vars(ad))
    except InputError as error:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"{error_prefix}{error}") from None


def _add_request_id(result: QueryResult, request_id: str) -> QueryResult:
    if not isinstance(result, bytes):
        return result
    return b'{"request_id":"%b",%b' % (request_id.encode(), result.removeprefix(b"{"))


def _serialize_result(result: QueryResult) -> bytes:
    if isinstance(result, InputError):
        return json.dumps({"detail": str(result)}).encode()
    return result


def _format_csv(suggestions: list[messages.Suggestion]) -> str:
    rows = [suggestion.model_dump() for suggestion in suggestions]
    columns = {name: [row[name] for row in rows] for name in messages.Suggestion.model_fields}
    table = pl.DataFrame(columns, schema_overrides={"variants": pl.List(pl.String)})
    # Without a byte order mark, Excel decodes the file with the local code page.
    return escape_formulas(join_lists(table)).write_csv(include_bom=True)
