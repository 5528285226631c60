"""`serve --tokens`: the tokens file, and what an advertiser's token may read."""

import re

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.serve.tokens_file import read_advertiser_tokens
from tests.serve.support import remove_request_id, run_test_server

OWN_EVIDENCE_PATTERN = "^(Already brought|All its words|Its own item|Shares |The model places)"
OPERATOR_HEADERS = {"Authorization": "Bearer operator"}


@pytest.fixture(scope="module")
def ads(logs_directory):
    return pl.read_parquet(logs_directory / "ads.parquet")


@pytest.fixture(scope="module")
def own_ads(ads):
    return ads.filter(pl.col("advertiser_id") == ads["advertiser_id"][0])


@pytest.fixture(scope="module")
def advertiser_client(serving_model, own_ads):
    """A client that sends the token of the owner of `own_ads` by default."""
    tokens = {"owner": own_ads["advertiser_id"][0], "no-ads": "advertiser without ads"}
    with run_test_server(lambda: serving_model, "operator", advertiser_tokens=tokens) as client:
        client.headers["Authorization"] = "Bearer owner"
        yield client


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("tokens.csv", b"advertiser_id,token\n007,one\nacme,two"),
        ("tokens.csv", b'\xef\xbb\xbfToken; Advertiser ID;note\r\none ;007;\r\n;;\r\n"two";acme;a,b\r\n'),
        ("tokens.txt", "advertiser_id\ttoken\r\n007\tone\r\nacme\ttwo\r\n".encode("utf-16")),
        ("tokens.json", b'{"007": "one", "acme": "two"}'),
    ],
)
def test_read_advertiser_tokens_accepts_formats(tmp_path, file_name, content):
    (tmp_path / file_name).write_bytes(content)
    assert read_advertiser_tokens(str(tmp_path / file_name)) == {"one": "007", "two": "acme"}


@pytest.mark.parametrize(
    ("suffix", "content", "expected_message"),
    [
        ("csv", "advertiser_id,token\na,s3cret\nb,s3cret\n", "line 3: token is a duplicate .* line 2"),
        ("csv", "advertiser_id,token\na,s3cret-operator\n", "duplicate .* --token"),
        ("csv", "advertiser_id,token\ns3cret\n", "line 2: token is empty"),
        ("csv", "advertiser_id,token\n,s3cret\n", "advertiser_id is empty"),
        ("csv", "advertiser_id,token\na,s3cret x\n", "ASCII"),
        ("csv", "advertiser_id,token\na,s3cret,x\n", "more fields"),
        ("csv", "advertiser_id,token\n", "no tokens"),
        ("csv", "", "no tokens"),
        ("csv", "a,s3cret\n", "header"),
        ("json", '{"a": "s3cret", "b": "s3cret"}', "entry 2: token is a duplicate"),
        ("json", '{"a": null}', "must be a string"),
        ("json", '["s3cret"]', "JSON object"),
        ("json", '{"a": s3cret}', "not valid JSON"),
    ],
)
def test_read_advertiser_tokens_rejects_invalid_file(tmp_path, suffix, content, expected_message):
    path = tmp_path / f"tokens.{suffix}"
    path.write_text(content)
    with pytest.raises(InputError, match=expected_message) as error:
        read_advertiser_tokens(str(path), "s3cret-operator")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("fields", [{}, {"title": "Glass kettle"}])
def test_other_advertisers_ad_equals_absent_ad(advertiser_client, ads, own_ads, fields):
    other_id = ads.join(own_ads, on="ad_id", how="anti")["ad_id"][0]
    other = advertiser_client.post("/v1/suggest", json={"ad_id": other_id, **fields})
    absent = advertiser_client.post("/v1/suggest", json={"ad_id": "absent", **fields})
    assert other.status_code == absent.status_code == (200 if fields else 404)
    other_text, absent_text = (
        re.sub(r'"request_id":"\w+"', "", response.text) for response in (other, absent)
    )
    assert other_text.replace(other_id, "absent") == absent_text
    batch = advertiser_client.post("/v1/suggest/batch", json={"ads": [{"ad_id": other_id, **fields}]})
    assert list(map(remove_request_id, batch.json()["results"])) == [remove_request_id(other.json())]


def test_own_ad_differs_from_operator_response_only_in_reasons(advertiser_client, own_ads):
    body = {"ad_id": own_ads["ad_id"][0], "top_k": 200}
    own = advertiser_client.post("/v1/suggest", json=body).json()
    operator = advertiser_client.post("/v1/suggest", json=body, headers=OPERATOR_HEADERS).json()
    assert own["known"]
    own_rows = pl.DataFrame(own["suggestions"], infer_schema_length=None)
    operator_rows = pl.DataFrame(operator["suggestions"], infer_schema_length=None)
    assert own_rows.drop("reason").equals(operator_rows.drop("reason"))
    assert own_rows["reason"].str.contains(OWN_EVIDENCE_PATTERN).all()
    assert not operator_rows["reason"].str.contains(OWN_EVIDENCE_PATTERN).all()


def test_search_and_metadata_cover_only_own_ads(advertiser_client, ads, own_ads):
    found = advertiser_client.get("/v1/ads", params={"limit": 100}).json()
    assert sorted(ad["ad_id"] for ad in found["ads"]) == sorted(own_ads["ad_id"])
    metadata = advertiser_client.get("/v1/model").json()
    assert found["total"] == metadata["ads"] == own_ads.height
    assert metadata["categories"] == sorted(set(own_ads["category"]))

    headers = {"Authorization": "Bearer no-ads"}
    found = advertiser_client.get("/v1/ads", params={"q": own_ads["ad_id"][0]}, headers=headers).json()
    assert found == {"ads": [], "total": 0}
    metadata = advertiser_client.get("/v1/model", headers=headers).json()
    assert (metadata["ads"], metadata["categories"]) == (0, [])
    assert advertiser_client.get("/v1/model", headers=OPERATOR_HEADERS).json()["ads"] == ads.height


def test_metrics_require_operator_token(advertiser_client):
    assert advertiser_client.get("/metrics").status_code == 403
    assert advertiser_client.get("/metrics", headers={"Authorization": "Bearer"}).status_code == 401
    assert advertiser_client.get("/metrics", headers=OPERATOR_HEADERS).status_code == 200


def test_negatives_of_new_ad_apply_for_every_caller(advertiser_client, recommender, monkeypatch):
    policy = recommender.graph.policy
    rules = policy.negatives.keywords_by_rule
    rule, node = next(
        pair for pair in zip(rules.row_indices, rules.values, strict=True) if policy.is_shared[pair[1]]
    )
    keyword = recommender.graph.keywords["keyword"][int(node)]
    monkeypatch.setitem(policy.negatives.rules_by_future_ad, "future", [int(rule)])
    body = {"ad_id": "future", "title": "Glass kettle", "keywords": [keyword]}
    operator = advertiser_client.post("/v1/suggest", json=body, headers=OPERATOR_HEADERS)
    assert operator.json()["unscored"] == [keyword]
    assert advertiser_client.post("/v1/suggest", json=body).json()["unscored"] == [keyword]
    assert advertiser_client.post("/v1/suggest", json=body | {"ad_id": "other"}).json()["unscored"] == []
