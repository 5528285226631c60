"""The route that takes accepted and rejected keywords."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import ConfigDict, Field

from hetmatch_tf.query import MAX_KEYWORDS, Principal
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.api import JSON_MEDIA_TYPE, add_post_route, get_principal
from hetmatch_tf.serve.feedback.log import FeedbackLog, is_storable_text
from hetmatch_tf.serve.messages import Message, Problem
from hetmatch_tf.serve.model import ModelGetter
from hetmatch_tf.text.normalization import normalize_keyword

FEEDBACK_PATH = "/v1/feedback"

_MAX_REQUEST_ID_CHARACTERS = 100
# The approximate size of a stored row without its ad id, keyword and request id.
_ROW_OVERHEAD_BYTES = 110
_Text = Annotated[str, Field(max_length=limits.MAX_FEEDBACK_CHARACTERS)]
_Keywords = Annotated[tuple[_Text, ...], Field(max_length=MAX_KEYWORDS, fail_fast=True)]

_ERROR_DESCRIPTIONS = {
    HTTPStatus.NOT_FOUND: "The ad is not one of the advertiser's known ads.",
    HTTPStatus.CONFLICT: "The server was started without `--feedback`.",
    HTTPStatus.TOO_MANY_REQUESTS: "The advertiser has reached the daily limit.",
    HTTPStatus.INSUFFICIENT_STORAGE: "The feedback could not be stored.",
}


class Feedback(Message):
    """The decisions on one ad's keywords. The latest decision on a keyword counts."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"ad_id": "ad-17", "accepted": ["kettle"], "rejected": ["toaster"]}]}
    )

    ad_id: _Text
    accepted: _Keywords = ()
    """Keywords that the ad adopts. Accepting a keyword lifts its rejection."""
    rejected: _Keywords = ()
    """Keywords that are not suggested to the ad again."""
    request_id: Annotated[str, Field(max_length=_MAX_REQUEST_ID_CHARACTERS)] | None = None
    """The `request_id` of the answer that had the keywords."""
    version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """The `version` of that answer or batch row. The default is the version that now answers the ad."""


class StoredFeedback(Message):
    """The confirmation that feedback is stored."""

    accepted: int
    """The number of distinct accepted keywords."""
    rejected: int
    """The number of distinct rejected keywords."""


class _DailyQuota:
    """Limits what each advertiser stores on one day, so that none can use up the directory's limit."""

    def __init__(self) -> None:
        self._day = datetime.now(UTC).date()
        self._used_bytes: Counter[Principal] = Counter()

    def reserve_bytes(self, principal: Principal, byte_count: int) -> None:
        """Raises `HTTPException` with status 429 if the bytes would exceed the limit."""
        today = datetime.now(UTC).date()
        if today != self._day:
            self._day = today
            self._used_bytes.clear()
        max_bytes = limits.MAX_DAILY_FEEDBACK_BYTES
        if not principal.is_operator and self._used_bytes[principal] + byte_count > max_bytes:
            detail = f"An advertiser may store {limits.format_mebibytes(max_bytes)} of feedback a day (UTC)."
            raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, detail)
        self._used_bytes[principal] += byte_count

    def release_bytes(self, principal: Principal, byte_count: int) -> None:
        """Undoes `reserve_bytes`."""
        self._used_bytes[principal] -= byte_count


def add_feedback_route(router: APIRouter, get_model: ModelGetter, feedback_log: FeedbackLog | None) -> None:
    """Adds the POST route `/v1/feedback`.

    Args:
        router: The application's router.
        get_model: Returns the model that is currently served.
        feedback_log: Stores the decisions. With None, the route refuses them.
    """
    quota = _DailyQuota()

    async def submit_feedback(body: Feedback, request: Request) -> Response:
        """Stores accepted and rejected keywords for the next run. After an error, none of them is stored."""
        if feedback_log is None:
            detail = "This server stores no feedback. Start it with --feedback=LOGS/feedback."
            raise HTTPException(HTTPStatus.CONFLICT, detail)
        principal = get_principal(request)
        model = get_model()
        ad_id = body.ad_id.strip()
        _validate_text("ad_id", ad_id)
        if body.request_id is not None:
            _validate_text("request_id", body.request_id)
        accepted = _normalize_keywords("accepted", body.accepted)
        rejected = _normalize_keywords("rejected", body.rejected)
        _validate_decisions(accepted, rejected)
        if not principal.is_operator and not model.has_ad(ad_id, principal):
            raise HTTPException(HTTPStatus.NOT_FOUND, f"The model does not know ad {ad_id!r}.")

        byte_count = _estimate_bytes(body, [*accepted, *rejected])
        quota.reserve_bytes(principal, byte_count)
        version = body.version or model.get_ad_version(ad_id, principal)
        # An acceptance is stored last, so that the rejection of one of its variants does not refuse it.
        keywords_by_action = {"rejected": rejected, "accepted": accepted}
        try:
            await feedback_log.store_decisions(ad_id, keywords_by_action, version, body.request_id)
        except OSError:
            quota.release_bytes(principal, byte_count)
            detail = "The feedback was not stored. Send it again later. The server's log has the cause."
            raise HTTPException(HTTPStatus.INSUFFICIENT_STORAGE, detail) from None
        confirmation = StoredFeedback(accepted=len(accepted), rejected=len(rejected))
        return Response(confirmation.model_dump_json(), media_type=JSON_MEDIA_TYPE)

    add_post_route(
        router,
        FEEDBACK_PATH,
        submit_feedback,
        {
            int(status): {"model": Problem, "description": text}
            for status, text in _ERROR_DESCRIPTIONS.items()
        },
        response_model=StoredFeedback,
    )


def _validate_text(field_path: str, text: str) -> None:
    if not is_storable_text(text):
        limit = limits.MAX_FEEDBACK_CHARACTERS
        detail = f"{field_path}: The text needs 1 to {limit:,} characters, without U+0000 and U+FFFD."
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, detail)


def _normalize_keywords(field_name: str, keywords: Sequence[str]) -> list[str]:
    """Returns the distinct normal forms. Raises `HTTPException` for one that a run could not read."""
    texts = [normalize_keyword(keyword) for keyword in keywords]
    for index, text in enumerate(texts):
        _validate_text(f"{field_name}.{index}", text)
    return list(dict.fromkeys(texts))


def _validate_decisions(accepted: Sequence[str], rejected: Sequence[str]) -> None:
    conflicts = set(accepted).intersection(rejected)
    if not accepted and not rejected:
        detail = "The body has no keyword in accepted or rejected."
    elif conflicts:
        detail = f"The keyword {min(conflicts)!r} is in both accepted and rejected."
    else:
        return
    raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, detail)


def _estimate_bytes(body: Feedback, keywords: Sequence[str]) -> int:
    row_bytes = _ROW_OVERHEAD_BYTES + len(json.dumps([body.ad_id, body.request_id]))
    return len(keywords) * row_bytes + len(json.dumps(keywords))
