"""Routes that FastAPI documents but does not dispatch. Its overhead per request is close to the model's."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from typing import Any, get_type_hints

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

# The field path can contain an unknown field name of any length, which an error should not echo in full.
_MAX_FIELD_PATH_CHARACTERS = 100


class DirectRoute(APIRoute):
    """A POST route whose endpoint takes `body`, a pydantic model, and `request`, and returns a `Response`.

    FastAPI documents the type of `body` as usual. That type also parses and validates the bytes, in one pass.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Returns a handler that parses the body that `AdmissionMiddleware` read, and calls the endpoint."""
        endpoint = self.endpoint
        body_type = get_type_hints(endpoint)["body"]

        async def handle_request(request: Request) -> Response:
            try:
                body = body_type.model_validate_json(request.scope["body"])
            except ValidationError as error:
                raise _convert_validation_error(error) from None
            return await endpoint(body, request)

        return handle_request


def create_direct_dispatcher(app: FastAPI) -> ASGIApp:
    """Creates an application that calls each `DirectRoute` without FastAPI's middleware and router.

    Args:
        app: An application with all its routes. It handles all other requests.

    Returns:
        An ASGI application. An `HTTPException` from a direct route propagates to its caller.
    """
    handlers = {
        route.path: route.get_route_handler() for route in app.routes if isinstance(route, DirectRoute)
    }

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "POST" and scope["path"] in handlers:
            response = await handlers[scope["path"]](Request(scope))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch_request


def _convert_validation_error(error: ValidationError) -> HTTPException:
    """Reports the first error: status 400 for malformed JSON, and 422 for an invalid field."""
    first_error = error.errors(include_url=False, include_input=False)[0]
    field_path = ".".join(map(str, first_error["loc"]))[:_MAX_FIELD_PATH_CHARACTERS]
    cause = "No such field" if first_error["type"] == "extra_forbidden" else first_error["msg"]
    is_malformed = first_error["type"] == "json_invalid"
    status = HTTPStatus.BAD_REQUEST if is_malformed else HTTPStatus.UNPROCESSABLE_ENTITY
    return HTTPException(status, f"{field_path or 'The body'}: {cause}.")
