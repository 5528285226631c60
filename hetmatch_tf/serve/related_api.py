"""The routes and the messages of the related queries: the ads for a keyword, similar keywords and ads.

As in `api` and `messages`, the route names, class names and docstrings appear in the OpenAPI document.
"""

import asyncio
import json
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field

from hetmatch_tf.core.errors import InputError, UnknownAdError
from hetmatch_tf.query import MAX_TEXT_LENGTH
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.api import JSON_MEDIA_TYPE, add_post_route, get_principal
from hetmatch_tf.serve.batcher import RequestBatcher
from hetmatch_tf.serve.messages import AdFields, KnownAd, Message
from hetmatch_tf.serve.model import ModelGetter, ServingModel

_DEFAULT_TOP_K = 20
# The ads for a keyword are scored as one batch, which a larger `top_k` would lengthen.
_MAX_TOP_K = 100
# A similarity search of a million nodes takes about as long as this many ads.
_SEARCH_COST = 32

_Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
_TopK = Annotated[int, Field(ge=1, le=_MAX_TOP_K)]


class SimilarKeywordsRequest(Message):
    """A request for the keywords that are most like a text."""

    keyword: _Text
    """Any text, logged or not."""
    top_k: _TopK = _DEFAULT_TOP_K


class AdsForKeywordRequest(SimilarKeywordsRequest):
    """A request for the caller's ads that suit a keyword."""

    exclude: Literal["bid", "seen", "none"] = "none"
    """Excludes the ads that bid on the keyword, also those that have clicks from it, or none."""


class SimilarAdsRequest(AdFields):
    """A request for the caller's ads that are most like a known ad, or like a new ad's text."""

    top_k: _TopK = _DEFAULT_TOP_K


class SimilarAd(KnownAd):
    """A known ad, and how much it resembles the requested one."""

    rank: int
    score: float
    """A cosine, from -1 to 1."""


class AdForKeyword(KnownAd):
    """A known ad. The other fields are those that `/v1/suggest` gives the keyword in `keywords`."""

    rank: int
    score: float
    expected_clicks: float | None
    reason: str


class SimilarKeyword(Message):
    """A logged keyword, and how much it resembles the requested text. The statistics are a suggestion's."""

    keyword: str
    rank: int
    score: float
    """A cosine, from -1 to 1."""
    searches: float | None
    competition: int | None
    bid_low: float | None
    bid_high: float | None
    variants: list[str]


class AdsForKeyword(Message):
    """The ads for a keyword, best first."""

    version: int
    ads: list[AdForKeyword]


class SimilarKeywords(Message):
    """The similar keywords, most similar first."""

    version: int
    keywords: list[SimilarKeyword]


class SimilarAds(Message):
    """The similar ads, most similar first."""

    version: int
    ads: list[SimilarAd]


def add_related_routes(router: APIRouter, batcher: RequestBatcher, get_model: ModelGetter) -> None:
    """Adds the POST routes `/v1/ads_for_keyword`, `/v1/similar_keywords` and `/v1/similar_ads`.

    Args:
        router: The application's router.
        batcher: Runs the searches, under each caller's queue limit.
        get_model: Returns the model that is currently served.
    """
    index_lock = asyncio.Lock()

    async def submit_search(
        request: Request, method_name: str, body: Message, field_name: str, cost: int
    ) -> Response:
        """Calls a method of `Recommender` with the fields of `body`, and returns its rows as `field_name`."""
        principal = get_principal(request)

        def run_search(model: ServingModel) -> bytes:
            recommender = model.get_recommender(principal)
            rows = getattr(recommender, method_name)(**vars(body), principal=principal)
            return json.dumps({"version": recommender.version, field_name: rows}).encode()

        # The first search of a large version takes seconds, for which other callers' batches must not wait.
        async with index_lock:
            await asyncio.to_thread(get_model().get_recommender(principal).related_search.build_indexes)
        try:
            content = await batcher.submit_task(run_search, cost, principal)
        except UnknownAdError as error:
            raise HTTPException(HTTPStatus.NOT_FOUND, str(error)) from None
        except InputError as error:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None
        return Response(content, media_type=JSON_MEDIA_TYPE)

    async def find_ads_for_keyword(body: AdsForKeywordRequest, request: Request) -> Response:
        """Returns the caller's known ads that suit a keyword, by the score that `/v1/suggest` gives it."""
        return await submit_search(request, "find_ads_for_keyword", body, "ads", limits.TARGET_BATCH_COST)

    async def find_similar_keywords(body: SimilarKeywordsRequest, request: Request) -> Response:
        """Returns the logged keywords that are most like a text."""
        return await submit_search(request, "find_similar_keywords", body, "keywords", _SEARCH_COST)

    async def find_similar_ads(body: SimilarAdsRequest, request: Request) -> Response:
        """Returns the caller's known ads that are most like an ad."""
        return await submit_search(request, "find_similar_ads", body, "ads", _SEARCH_COST)

    add_post_route(router, "/v1/ads_for_keyword", find_ads_for_keyword, {}, response_model=AdsForKeyword)
    add_post_route(router, "/v1/similar_keywords", find_similar_keywords, {}, response_model=SimilarKeywords)
    add_post_route(router, "/v1/similar_ads", find_similar_ads, {}, response_model=SimilarAds)
