"""The routes for the ads of a keyword, similar keywords and similar ads."""

import asyncio

import pytest
from starlette.exceptions import HTTPException

from hetmatch_tf.query import OPERATOR, Principal, Query
from hetmatch_tf.serve import limits, related_api
from hetmatch_tf.serve.batcher import RequestBatcher
from hetmatch_tf.serve.metrics import ServerMetrics
from tests.serve.support import StubModel, run_test_server

ROUTES = [
    ("ads_for_keyword", {"keyword": "glass kettle", "exclude": "bid"}, "ads", related_api.AdsForKeyword),
    ("similar_keywords", {"keyword": "glass kettle"}, "keywords", related_api.SimilarKeywords),
    ("similar_ads", {"title": "Glass kettle", "top_k": 3}, "ads", related_api.SimilarAds),
]


@pytest.fixture(scope="module")
def advertiser_client(serving_model, known_ad):
    tokens = {"owner": known_ad["advertiser_id"], "other": "advertiser without ads"}
    with run_test_server(lambda: serving_model, "operator", advertiser_tokens=tokens) as client:
        client.headers["Authorization"] = "Bearer owner"
        yield client


@pytest.mark.parametrize(("name", "body", "field_name", "message_type"), ROUTES)
def test_route_equals_python_for_the_caller(
    advertiser_client, recommender, known_ad, name, body, field_name, message_type
):
    expected = getattr(recommender, f"find_{name}")(**body, principal=Principal(known_ad["advertiser_id"]))
    response = advertiser_client.post(f"/v1/{name}", json=body)
    assert expected
    assert response.json() == {"version": 1, field_name: expected}
    message_type.model_validate_json(response.content)
    unauthorized = advertiser_client.post(f"/v1/{name}", json=body, headers={"Authorization": "Bearer x"})
    assert unauthorized.status_code == 401


def test_other_advertisers_ad_is_unknown(advertiser_client, known_ad):
    body = {"ad_id": known_ad["ad_id"]}
    assert advertiser_client.post("/v1/similar_ads", json=body).status_code == 200
    response = advertiser_client.post("/v1/similar_ads", json=body, headers={"Authorization": "Bearer other"})
    assert response.status_code == 404


@pytest.mark.parametrize(
    ("name", "body", "detail"),
    [
        ("ads_for_keyword", {"keyword": "mug", "top_k": 101}, "top_k: Input should be less than or equal"),
        ("ads_for_keyword", {"keyword": " "}, "keyword must not be blank"),
        ("similar_keywords", {"keyword": "mug", "principal": None}, "principal: No such field"),
        ("similar_ads", {}, "Give an ad_id"),
    ],
)
def test_invalid_request_gets_422(advertiser_client, name, body, detail):
    response = advertiser_client.post(f"/v1/{name}", json=body)
    assert response.status_code == 422
    assert response.json()["detail"].startswith(detail)


def test_tasks_share_the_callers_queue_with_queries():
    model = StubModel()

    async def submit_requests():
        batcher = RequestBatcher(lambda: model, ServerMetrics())
        return await asyncio.gather(
            batcher.submit_queries([Query(title="first")], OPERATOR),
            batcher.submit_task(lambda _: b"task", 1, OPERATOR),
            batcher.submit_queries([Query(title="second")], OPERATOR),
            batcher.submit_task(lambda _: b"large", limits.MAX_QUEUED_COST, OPERATOR),
            batcher.submit_task(lambda _: b"other caller", 1, Principal("acme")),
            batcher.submit_task(lambda _: b"refused", 1, OPERATOR),
            return_exceptions=True,
        )

    *results, error = asyncio.run(submit_requests())
    assert results == [[b'{"title": "first"}'], b"task", [b'{"title": "second"}'], b"large", b"other caller"]
    assert isinstance(error, HTTPException)
    assert error.status_code == 503
