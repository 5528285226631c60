"""`/v1/feedback`, the log of shown keywords, and the files that both write."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.logs.check import check_logs
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.feedback.log import FeedbackOptions, open_feedback_log
from hetmatch_tf.serve.feedback.recent_rejections import RecentRejections
from hetmatch_tf.text.normalization import normalize_keyword
from tests.cluster.beam_file_system import CustomFileSystem
from tests.serve.support import StubModel, read_feedback, run_feedback_server, wait_until
from tests.support import hypothesis_settings, write_logs


def post_feedback(client, ad_id="ad-1", headers=None, **fields):
    return client.post("/v1/feedback", json={"ad_id": ad_id, **fields}, headers=headers)


def list_files(directory):
    return sorted(directory.rglob("*.jsonl"))


@pytest.fixture(scope="module")
def stub_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("feedback")


@pytest.fixture(scope="module")
def feedback_client(stub_directory):
    with run_feedback_server(StubModel, stub_directory) as client:
        yield client


def test_decisions_are_readable_when_confirmed_and_survive_restart(tmp_path):
    logs = write_logs(tmp_path / "logs", ad_clicks=[{"ad_id": "007", "keyword": "mug"}])
    with run_feedback_server(StubModel, logs / "feedback") as client:
        assert client.get("/v1/model").json()["takes_feedback"]
        assert check_logs(str(logs), ReadOptions()).tables["feedback"].row_count == 0
        response = post_feedback(client, "007", accepted=["Mug ", "mug"], rejected=["cup"], request_id="1e5")
        assert response.json() == {"accepted": 1, "rejected": 1}
        assert len(read_feedback(logs / "feedback")) == 2
    with run_feedback_server(StubModel, logs / "feedback") as client:
        post_feedback(client, "007", accepted=["cup"], version=7)

    assert read_feedback(logs / "feedback").drop("time", "rank").rows() == [
        ("007", "cup", "rejected", "1", "1e5"),
        ("007", "mug", "accepted", "1", "1e5"),
        ("007", "cup", "accepted", "7", None),
    ]
    assert check_logs(str(logs), ReadOptions()).problems == []


@settings(hypothesis_settings, max_examples=25)
@given(
    ad_id=st.text(max_size=4), keyword=st.text(max_size=6) | st.sampled_from(["null", "=1+1", '"', "\ufeff"])
)
def test_any_confirmed_decision_is_read_back(feedback_client, stub_directory, ad_id, keyword):
    shutil.rmtree(stub_directory / "decisions", ignore_errors=True)
    response = post_feedback(feedback_client, ad_id, rejected=[keyword])
    assert response.status_code in (200, 422)
    expected = [(ad_id.strip(), normalize_keyword(keyword))] if response.status_code == 200 else []
    assert read_feedback(stub_directory).select("ad_id", "keyword").rows() == expected


@pytest.mark.parametrize(
    ("fields", "expected_detail"),
    [
        ({}, "no keyword"),
        ({"accepted": ["Mug"], "rejected": ["mug"]}, "'mug' is in both"),
        ({"rejected": ["mug", " "]}, "rejected.1"),
        ({"rejected": ["\ufdfa" * 100]}, "rejected.0"),  # Its normal form has 1,800 characters.
        ({"rejected": "mug"}, "rejected"),
        ({"ad_id": " ", "rejected": ["mug"]}, "ad_id"),
        ({"rejected": ["caf\ufffd"]}, "rejected.0"),
        ({"rejected": ["mug"], "request_id": "a\0"}, "request_id"),
        ({"shown": ["mug"]}, "No such field"),
    ],
)
def test_invalid_feedback_is_refused(feedback_client, fields, expected_detail):
    response = post_feedback(feedback_client, **fields)
    assert response.status_code == 422
    assert expected_detail in response.json()["detail"]


def test_feedback_from_page_of_another_origin_is_refused(feedback_client):
    headers = {"Origin": "http://other.invalid"}
    assert post_feedback(feedback_client, headers=headers, rejected=["mug"]).status_code == 403


def test_server_without_directory_refuses_feedback(stub_client):
    response = post_feedback(stub_client, rejected=["mug"])
    assert response.status_code == 409
    assert "--feedback" in response.json()["detail"]
    assert not stub_client.get("/v1/model").json()["takes_feedback"]


def test_failed_write_is_refused_and_undone(tmp_path, monkeypatch):
    def raise_full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with run_feedback_server(StubModel, tmp_path) as client:
        post_feedback(client, rejected=["first"])
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_full_disk)
            # The first request appends to a file, and the second creates one.
            statuses = [post_feedback(client, rejected=["lost"]).status_code for _ in range(2)]
        post_feedback(client, rejected=["second"])
    assert statuses == [507, 507]
    assert read_feedback(tmp_path)["keyword"].to_list() == ["first", "second"]


def test_size_limit_counts_files_of_earlier_server(tmp_path):
    keywords = [f"{index} {'x' * 500}" for index in range(1000)]
    statuses = []
    for _ in range(2):
        with run_feedback_server(StubModel, tmp_path, max_mebibytes=1) as client:
            statuses.append(post_feedback(client, rejected=keywords).status_code)
    assert statuses == [200, 507]
    assert len(read_feedback(tmp_path)) == 1000


def test_restart_repairs_interrupted_writes(tmp_path):
    with run_feedback_server(StubModel, tmp_path) as client:
        post_feedback(client, rejected=["mug"])
    (path,) = list_files(tmp_path)
    path.write_bytes(path.read_bytes() + b'{"ad_id":"ad-1","keyw' + b"\0" * 100_000)
    path.with_name(f"0{path.name}").touch()
    with run_feedback_server(StubModel, tmp_path):
        assert read_feedback(tmp_path)["keyword"].to_list() == ["mug"]


def test_table_is_readable_while_two_servers_append(tmp_path):
    with (
        run_feedback_server(StubModel, tmp_path) as first_client,
        run_feedback_server(StubModel, tmp_path) as second_client,
        ThreadPoolExecutor(2) as executor,
    ):
        keywords = [f"keyword {index}" for index in range(200)]
        clients = [first_client, second_client] * 5
        futures = [executor.submit(post_feedback, client, rejected=keywords) for client in clients]
        row_counts = []
        while not all(future.done() for future in futures):
            row_counts.append(len(read_feedback(tmp_path)))
    assert row_counts == sorted(row_counts)
    assert len(read_feedback(tmp_path)) == 10 * 200
    assert len(list_files(tmp_path)) == 2


@pytest.mark.parametrize(
    ("directory", "max_mebibytes", "expected_message"),
    [
        ("logs", 1, "is a logs directory"),
        ("logs/feedback", 1, "feedback.parquet is already the feedback table"),
        ("logs/bids.parquet/feedback", 1, "cannot be written"),
        ("other", 0, "--max_feedback_mb"),
    ],
)
def test_unusable_directory_stops_server(tmp_path, directory, max_mebibytes, expected_message):
    write_logs(tmp_path / "logs", bids=[{"ad_id": "1"}], feedback=[{"ad_id": "1"}])
    options = FeedbackOptions(str(tmp_path / directory), True, max_mebibytes)
    with pytest.raises(InputError, match=expected_message), open_feedback_log(options, CollectorRegistry()):
        pass


def test_answers_have_request_ids_and_are_logged(serving_model, known_ad, tmp_path):
    ad_id = known_ad["ad_id"]
    ads = [
        {"ad_id": "planned", "title": known_ad["title"], "top_k": 2},
        {"title": known_ad["title"]},
        {"ad_id": ad_id, "keywords": ["mug"]},
        {"ad_id": "absent"},
    ]
    with run_feedback_server(lambda: serving_model, tmp_path) as client:
        answer = client.post("/v1/suggest", json={"ad_id": ad_id, "top_k": 3}).json()
        results = client.post("/v1/suggest/batch", json={"ads": ads}).json()["results"]

    assert answer["request_id"] != results[0]["request_id"] == results[1]["request_id"]
    expected = [
        (shown_id, row["keyword"], "shown", "1", shown["request_id"], rank)
        for shown_id, shown in ((ad_id, answer), ("planned", results[0]))
        for rank, row in enumerate(shown["suggestions"], start=1)
    ]
    assert len(expected) == 5
    assert read_feedback(tmp_path).drop("time").rows() == expected


@pytest.mark.parametrize("log_shown", [True, False])
def test_low_disk_space_stops_only_shown_rows(serving_model, known_ad, tmp_path, monkeypatch, log_shown):
    monkeypatch.setattr(limits, "MIN_FREE_BYTES_FOR_SHOWN", 2**62 if log_shown else 0)
    with run_feedback_server(lambda: serving_model, tmp_path, log_shown=log_shown) as client:
        assert client.post("/v1/suggest", json={"ad_id": known_ad["ad_id"]}).status_code == 200
        assert post_feedback(client, rejected=["mug"]).status_code == 200
        wait_until(lambda: f"hetmatch_unlogged_answers_total {log_shown:.1f}" in client.get("/metrics").text)
    assert read_feedback(tmp_path)["action"].to_list() == ["rejected"]


def test_advertiser_gives_feedback_only_for_own_ads(serving_model, recommender, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DAILY_FEEDBACK_BYTES", 200)
    ads = recommender.graph.ads.drop_nulls("advertiser_id").unique("advertiser_id").sort("ad_id")
    own_ad, other_ad = ads.head(2).to_dicts()
    tokens = {"own": own_ad["advertiser_id"], "other": other_ad["advertiser_id"]}
    with run_feedback_server(lambda: serving_model, tmp_path, advertiser_tokens=tokens) as client:
        assert post_feedback(client, own_ad["ad_id"], rejected=["mug"]).status_code == 401
        client.headers["Authorization"] = "Bearer own"
        other, absent = (
            post_feedback(client, ad_id, rejected=["mug"]) for ad_id in (other_ad["ad_id"], "absent")
        )
        assert other.status_code == absent.status_code == 404
        assert other.text.replace(other_ad["ad_id"], "absent") == absent.text
        answer = client.post(
            "/v1/suggest", json={"ad_id": other_ad["ad_id"], "title": own_ad["title"]}
        ).json()
        assert answer["suggestions"]

        statuses = [post_feedback(client, own_ad["ad_id"], rejected=["mug"]).status_code for _ in range(2)]
        assert statuses == [200, 429]
        client.headers["Authorization"] = "Bearer other"
        post_feedback(client, other_ad["ad_id"], accepted=["cup"])

    expected = [(own_ad["ad_id"], "mug"), (other_ad["ad_id"], "cup")]
    assert read_feedback(tmp_path).select(pl.col("ad_id", "keyword")).rows() == expected


def list_spellings(client, **request):
    rows = client.post("/v1/suggest", json={"top_k": 5, **request}).json()["suggestions"]
    return [[row["keyword"], *row["variants"]] for row in rows]


def test_rejection_applies_at_once_in_every_server(serving_model, recommender, tmp_path, monkeypatch):
    monkeypatch.setattr("hetmatch_tf.serve.feedback.log._LOCAL_FLUSH_INTERVAL_SECONDS", 0.02)
    ads = recommender.graph.ads.drop_nulls("advertiser_id").unique("advertiser_id").sort("ad_id")
    ad, other_ad = ads.head(2).to_dicts()
    request = {"ad_id": ad["ad_id"]}
    foreign_request = request | {"title": ad["title"]}
    options = {"token": "operator", "advertiser_tokens": {"other": other_ad["advertiser_id"]}}
    with run_feedback_server(lambda: serving_model, tmp_path, **options) as client:
        client.headers["Authorization"] = "Bearer other"
        foreign_rows = list_spellings(client, **foreign_request)
        client.headers["Authorization"] = "Bearer operator"
        initial_rows = list_spellings(client, **request)
        rejected_rows = [initial_rows[0], foreign_rows[0]]
        post_feedback(client, ad["ad_id"], rejected=[row[0].upper() for row in rejected_rows])
        rows = list_spellings(client, **request)
        assert len(rows) == 5
        assert set().union(*rows).isdisjoint(set().union(*rejected_rows))
        client.headers["Authorization"] = "Bearer other"
        assert list_spellings(client, **foreign_request) == foreign_rows

        client.headers["Authorization"] = "Bearer operator"
        with run_feedback_server(lambda: serving_model, tmp_path) as later_client:
            wait_until(lambda: list_spellings(later_client, **request) == rows)
            post_feedback(client, ad["ad_id"], accepted=[row[0] for row in rejected_rows])
            assert list_spellings(client, **request) == initial_rows
            wait_until(lambda: list_spellings(later_client, **request) == initial_rows)


def test_recent_rejections_follow_times_and_expire(tmp_path, monkeypatch):
    def write_decision(age_days, keyword, action, suffix="\n"):
        time = datetime.now(UTC) - timedelta(days=age_days)
        path = tmp_path / f"{time:%Y-%m-%d}" / "a.server.jsonl"
        path.parent.mkdir(exist_ok=True)
        row = {"ad_id": "1", "keyword": keyword, "action": action, "time": time.isoformat()}
        with path.open("a") as stream:
            stream.write(json.dumps(row) + suffix)
        return path

    write_decision(7, "expired", "rejected")
    write_decision(6, "old", "rejected", suffix='\n[]\n{"ad_id": 1\n')
    write_decision(3, "lifted", "rejected")
    write_decision(2, "lifted", "accepted")
    path = write_decision(0, "incomplete", "rejected", suffix="")
    rejections = RecentRejections(str(tmp_path))
    rejections.read_new_lines()
    assert rejections.list_keywords("1") == ["old"]

    path.write_text(path.read_text() + "\n")
    rejections.read_new_lines()
    assert rejections.list_keywords("1") == ["incomplete", "old"]
    monkeypatch.setattr(limits, "RECENT_FEEDBACK_DAYS", 6)
    rejections.read_new_lines()
    assert rejections.list_keywords("1") == ["incomplete"]

    # A version that was stored 2 days ago lacks more of the decisions.
    rejections.follow_model(lambda: datetime.now(UTC) - timedelta(days=2))
    rejections.read_new_lines()
    assert rejections.list_keywords("1") == ["incomplete", "old", "expired"]


def test_object_store_receives_file_for_each_request():
    directory = f"{CustomFileSystem.scheme()}://feedback-test/feedback"
    with run_feedback_server(StubModel, directory) as client:
        for action in ("rejected", "accepted"):
            assert post_feedback(client, **{action: ["mug"]}).status_code == 200
    assert read_feedback(directory)["action"].to_list() == ["rejected", "accepted"]
    assert len(storage.list_files(f"{directory}/decisions")) == 2
