"""The parts of the API that do not depend on a model: validation, CSV, OpenAPI, headers and metrics."""

import csv
import io
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.serve.support import StubModel, run_test_server

SUGGESTION = {
    "keyword": "mug",
    "rank": 1,
    "score": 0.5,
    "expected_clicks": 1.5,
    "searches": None,
    "competition": 3,
    "bid_low": 0.1,
    "bid_high": 0.2,
    "reason": "Similar ads bid on it",
}


@pytest.mark.parametrize(
    ("route", "body", "expected_status", "expected_detail"),
    [
        ("suggest", b"", 400, "JSON"),
        ("suggest", b'{"title": "\xff"}', 400, "JSON"),
        ("suggest", b'{"title": "\\ud800"}', 400, "JSON"),
        ("suggest", b"[" * 100_000, 400, "JSON"),
        ("suggest", [], 422, "object"),
        ("suggest", {}, 422, "ad_id"),
        ("suggest", {"title": " "}, 422, "title"),
        ("suggest", {"ad_id": 7}, 422, "ad_id"),
        ("suggest", {"title": "mug", "topk": 3}, 422, "topk: No such field"),
        ("suggest", {"title": "mug", "top_k": 0}, 422, "top_k"),
        ("suggest", {"title": "mug", "top_k": True}, 422, "top_k"),
        ("suggest", {"title": "mug", "top_k": 1001}, 422, "1000"),
        ("suggest", {"title": "m" * 10_001}, 422, "10000"),
        ("suggest", {"title": "mug", "exclude": "all"}, 422, "'seen'"),
        ("suggest", {"title": "mug", "keywords": "cup"}, 422, "keywords"),
        ("suggest", {"title": "mug", "keywords": ["cup"] * 5001}, 422, "5000"),
        ("suggest", {"title": "m" * 2**20}, 413, "1,048,576"),
        ("suggest/batch", {"ads": [{"title": "mug"}] * 257}, 422, "256"),
        ("suggest/batch", {"ads": [{"title": "mug"}, {}]}, 422, "ads.1"),
        ("csv", {"suggestions": [{"keyword": "mug"}]}, 422, "suggestions.0.rank"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_request_returns_status_and_cause(stub_client, route, body, expected_status, expected_detail):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = stub_client.post(f"/v1/{route}", content=content)
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]


def test_invalid_query_parameter_is_named(stub_client):
    response = stub_client.get("/v1/ads", params={"limit": 101})
    assert response.status_code == 422
    assert response.json()["detail"].startswith("limit: ")


def test_body_size_limit_applies_to_chunked_body(stub_client):
    assert stub_client.post("/v1/suggest", content=iter([b'{"title":', b'"mug"}'])).status_code == 200
    assert stub_client.post("/v1/suggest", content=iter([b" " * 2**16] * 17)).status_code == 413


@pytest.mark.parametrize("path", ["/", "/healthz", "/absent"])
def test_responses_disable_content_type_sniffing(stub_client, path):
    assert stub_client.get(path).headers["X-Content-Type-Options"] == "nosniff"


def test_health_route_returns_version(stub_client):
    assert stub_client.get("/healthz").json() == {"status": "ok", "version": 1}


def test_csv_route_escapes_formulas(stub_client):
    formula_row = SUGGESTION | {"keyword": '=HYPERLINK("x","y")', "score": -0.5}
    formula_row |= {"source": "composed", "variants": ["=1", 'a,"b";=2'], "rival_brand": True}
    response = stub_client.post("/v1/csv", json={"suggestions": [formula_row, SUGGESTION]})
    assert response.text.startswith("\ufeff")
    header, *rows = csv.reader(io.StringIO(response.content.decode("utf-8-sig")))
    assert header == [*SUGGESTION, "source", "variants", "rival_brand"]
    assert [row[-3:] for row in rows] == [["composed", "'=1 | a,\"b\";'=2", "true"], ["logs", "", ""]]
    assert [row[:-3] for row in rows] == [
        ['\'=HYPERLINK("x","y")', "1", "-0.5", "1.5", "", "3", "0.1", "0.2", "Similar ads bid on it"],
        ["mug", "1", "0.5", "1.5", "", "3", "0.1", "0.2", "Similar ads bid on it"],
    ]


def test_openapi_document_declares_limits_and_responses(stub_client):
    document = stub_client.get("/openapi.json").json()
    operation = document["paths"]["/v1/suggest"]["post"]
    schemas = document["components"]["schemas"]
    assert operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].endswith("/Ad")
    assert set(operation["responses"]) == {"200", "404", "4XX", "503"}
    assert schemas["Ad"]["properties"]["top_k"]["anyOf"][0]["maximum"] == 1000
    assert schemas["Batch"]["properties"]["ads"]["maxItems"] == 256
    assert stub_client.post("/v1/suggest", json=schemas["Ad"]["examples"][0]).status_code == 200


def test_openapi_document_keeps_released_names(stub_client):
    document = stub_client.get("/openapi.json").json()
    operation_ids = {
        path: operation["operationId"]
        for path, operations in document["paths"].items()
        for operation in operations.values()
        if not path.startswith("/v1/audit")
    }
    assert operation_ids == {
        "/v1/suggest": "suggest",
        "/v1/suggest/batch": "suggest_batch",
        "/v1/csv": "download",
        "/v1/feedback": "submit_feedback",
        "/v1/ads": "find_ads",
        "/v1/ads_for_keyword": "find_ads_for_keyword",
        "/v1/similar_keywords": "find_similar_keywords",
        "/v1/similar_ads": "find_similar_ads",
        "/v1/model": "model",
        "/healthz": "health",
        "/metrics": "prometheus_metrics",
    }
    all_schemas = document["components"]["schemas"]
    schemas = {name: schema for name, schema in all_schemas.items() if not name.startswith("Audit")}
    assert {name: " ".join(schema["properties"]) for name, schema in schemas.items()} == {
        "Ad": "ad_id title category description brand properties shop top_k exclude exclude_keywords "
        "keywords rank features",
        "Answer": "request_id version known category notice suggestions unscored",
        "AdsForKeywordRequest": "keyword top_k exclude",
        "AdsForKeyword": "version ads",
        "AdForKeyword": "ad_id title category rank score expected_clicks reason",
        "SimilarAdsRequest": "ad_id title category description brand properties shop top_k",
        "SimilarAds": "version ads",
        "SimilarAd": "ad_id title category rank score",
        "SimilarKeywordsRequest": "keyword top_k",
        "SimilarKeywords": "version keywords",
        "SimilarKeyword": "keyword rank score searches competition bid_low bid_high variants",
        "Batch": "ads",
        "BatchAnswer": "results",
        "FoundAds": "ads total",
        "Feedback": "ad_id accepted rejected request_id version",
        "StoredFeedback": "accepted rejected",
        "Health": "status version",
        "KnownAd": "ad_id title category",
        "ModelFacts": "version ads top_k exclude click_period categories takes_feedback",
        "Problem": "detail",
        "Selection": "suggestions",
        "Suggestion": "keyword rank score expected_clicks searches competition bid_low bid_high reason "
        "source variants rival_brand",
    }


@pytest.mark.parametrize("path", ["/docs", "/redoc"])
def test_documentation_pages_are_disabled(stub_client, path):
    assert stub_client.get(path).status_code == 404


def test_request_metrics_use_one_label_for_unknown_paths():
    with run_test_server(StubModel) as client:
        for request in ({"title": "mug"}, {"title": "cup"}, {"ad_id": "absent"}):
            client.post("/v1/suggest", json=request)
        client.get("/a")
        client.get("/b")
        families = {
            family.name: family for family in text_string_to_metric_families(client.get("/metrics").text)
        }
    counts = {
        (sample.labels["path"], sample.labels["status"]): sample.value
        for sample in families["hetmatch_requests"].samples
        if sample.name == "hetmatch_requests_total"
    }
    assert counts == {("/v1/suggest", "200"): 2, ("/v1/suggest", "404"): 1, ("other", "404"): 2}
    assert families.keys() >= {
        "hetmatch_request_seconds",
        "hetmatch_batch_ads",
        "hetmatch_waiting_ads",
        "hetmatch_model_version",
        "hetmatch_model_load_failures",
    }
