"""The responses of a server with a trained model."""

import copy
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.query import Query
from hetmatch_tf.serve import messages
from hetmatch_tf.serve.model import ServingModel
from tests.serve.support import remove_request_id
from tests.support import SMALL_MODEL_SETTINGS, hypothesis_settings

TEXT_STRATEGY = st.text(max_size=20)
TEXT_FIELDS = ("ad_id", "title", "category", "description", "brand", "properties")
KEYWORD_LIST_STRATEGY = st.lists(TEXT_STRATEGY | st.just("mug"), max_size=3)
REQUEST_STRATEGY = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(TEXT_FIELDS, st.none() | TEXT_STRATEGY),
        "keywords": KEYWORD_LIST_STRATEGY,
        "exclude_keywords": KEYWORD_LIST_STRATEGY,
        "top_k": st.integers(0, 1001),
        "rank": st.booleans(),
    },
)


def request_suggestions(client, request):
    response = client.post("/v1/suggest", json=request)
    assert response.status_code == 200, response.text
    return response.json()["suggestions"]


def request_keywords(client, request):
    return [suggestion["keyword"] for suggestion in request_suggestions(client, request)]


def search_ads(client, search_text, limit=100):
    return client.get("/v1/ads", params={"q": search_text, "limit": limit}).json()


@pytest.mark.parametrize("rank", [True, False])
@pytest.mark.parametrize("field", ["ad_id", "title"])
def test_suggest_matches_python_api_and_schema(client, recommender, known_ad, field, rank):
    request = {field: known_ad[field], "top_k": 7, "rank": rank}
    expected = recommender.suggest(**request)
    assert len(expected) == 7
    response = client.post("/v1/suggest", json=request)
    (answer,) = recommender.answer_queries([Query(**request)])
    fields = {"version": 1, "known": field == "ad_id", "category": answer.category, "notice": None}
    assert answer.category in recommender.graph.classifier.names
    assert remove_request_id(response.json()) == fields | {"suggestions": expected}
    messages.Answer.model_validate_json(response.content)


def test_suggest_returns_404_for_unknown_ad_without_text(client):
    response = client.post("/v1/suggest", json={"ad_id": "absent"})
    assert response.status_code == 404
    assert "absent" in response.json()["detail"]


def test_suggest_normalizes_exclude_keywords(client, known_ad):
    request = {"title": known_ad["title"], "rank": False}
    first_keyword, *expected = request_keywords(client, request | {"top_k": 6})
    assert len(expected) == 5
    exclusion = {"top_k": 5, "exclude_keywords": [f" {first_keyword.upper()}"]}
    assert request_keywords(client, request | exclusion) == expected


def test_suggest_scores_given_keywords_and_lists_unscored(client, known_ad):
    request = {"title": known_ad["title"], "rank": False}
    suggestions = request_suggestions(client, request)
    keywords = [suggestions[4]["keyword"].upper(), 'no "such" keyword', suggestions[1]["keyword"]]
    response = client.post("/v1/suggest", json=request | {"keywords": keywords}).json()

    scores = {row["keyword"]: row["score"] for row in response["suggestions"]}
    expected_scores = {suggestions[index]["keyword"]: suggestions[index]["score"] for index in (1, 4)}
    assert scores == pytest.approx(expected_scores, abs=1e-5)
    assert response["unscored"] == ['no "such" keyword']


def test_suggest_batch_preserves_order_and_embeds_errors(client, known_ad):
    ads = [
        {"title": known_ad["title"], "top_k": 3},
        {"ad_id": "absent"},
        {"ad_id": known_ad["ad_id"], "rank": False},
    ]
    expected = [remove_request_id(client.post("/v1/suggest", json=ad).json()) for ad in ads]
    assert ["detail" in result for result in expected] == [False, True, False]
    response = client.post("/v1/suggest/batch", json={"ads": ads})
    assert list(map(remove_request_id, response.json()["results"])) == expected
    messages.BatchAnswer.model_validate_json(response.content)


def test_suggest_batch_accepts_empty_list(client):
    assert client.post("/v1/suggest/batch", json={"ads": []}).json() == {"results": []}


def test_process_queries_matches_individual_results(serving_model, recommender):
    ads = recommender.graph.ads.head(4).to_dicts()
    requests = [{field: ad[field], "top_k": 5} for ad in ads for field in ("ad_id", "title")]
    results = serving_model.process_queries([Query(**request) for request in requests])
    for request, result in zip(requests, results, strict=True):
        expected = recommender.suggest(**request)
        actual = json.loads(result)["suggestions"]
        assert len(expected) == 5
        # `pytest.approx` does not accept a nested list.
        assert [row.pop("variants") for row in actual] == [row.pop("variants") for row in expected]
        assert actual == [pytest.approx(row, abs=2e-3) for row in expected]


@hypothesis_settings
@given(body=REQUEST_STRATEGY)
def test_suggest_response_matches_schema_for_any_request(client, body):
    response = client.post("/v1/suggest", json=body)
    assert response.status_code in (200, 404, 422)
    message_type = messages.Answer if response.status_code == 200 else messages.Problem
    message_type.model_validate_json(response.content)


def test_csv_route_accepts_suggest_response(client, known_ad):
    suggestions = request_suggestions(client, {"ad_id": known_ad["ad_id"], "top_k": 2})
    response = client.post("/v1/csv", json={"suggestions": suggestions})
    expected = [row | {"variants": " | ".join(row["variants"]) or None} for row in suggestions]
    assert pl.read_csv(response.content).to_dicts() == expected


def test_model_route_returns_run_defaults(client):
    metadata = client.get("/v1/model").json()
    assert metadata["version"] == 1
    assert metadata["ads"] == 600
    assert metadata["top_k"] == SMALL_MODEL_SETTINGS["top_k"]


def test_find_ads_requires_every_word_in_any_case(client, logs_directory):
    ads = pl.read_parquet(next(logs_directory.glob("ads*")))
    first_word, second_word = ads["title"][0].lower().split()[:2]
    texts = {row["ad_id"]: f"{row['ad_id']} {row['title']}".lower() for row in ads.to_dicts()}
    expected_ids = {ad_id for ad_id, text in texts.items() if first_word in text and second_word in text}
    matches = search_ads(client, f"{second_word.upper()}  {first_word}")["ads"]
    assert {ad["ad_id"] for ad in matches} == expected_ids


def test_find_ads_returns_exact_id_first(recommender):
    # Every title contains the id of the last ad, so all ads match, and that ad is last in node order.
    last_ad_id = recommender.graph.ads["ad_id"][-1]
    modified = copy.copy(recommender)
    modified.graph = copy.copy(recommender.graph)
    modified.graph.ads = recommender.graph.ads.with_columns(title=pl.lit(last_ad_id))
    result = ServingModel(modified).find_ads(last_ad_id, limit=3)
    assert [ad.ad_id for ad in result.ads] == [last_ad_id, *recommender.graph.ads["ad_id"][:2]]
    assert result.total == 600


def test_find_ads_counts_matches_beyond_limit(client):
    result = search_ads(client, "", limit=3)
    assert len(result["ads"]) == 3
    assert result["total"] == 600


def test_find_ads_does_not_interpret_regular_expressions(client):
    assert search_ads(client, ".*[") == {"ads": [], "total": 0}
