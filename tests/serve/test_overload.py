"""Batching and load shedding. The tests block the model explicitly, so none depends on timing."""

import asyncio
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from hetmatch_tf.query import Principal, Query
from hetmatch_tf.serve import limits
from hetmatch_tf.serve.batcher import RequestBatcher
from hetmatch_tf.serve.metrics import ServerMetrics
from tests.serve.support import (
    FAILING_TITLE,
    TIMEOUT_SECONDS,
    StubModel,
    remove_request_id,
    run_test_server,
    wait_until,
)

MIB = 2**20
QUEUE_TIMEOUT_SECONDS = 30


class BlockedModel(StubModel):
    """Records the size of each batch, and blocks until `unblocked` is set."""

    def __init__(self):
        self.batch_sizes = []
        self.unblocked = threading.Event()

    def process_queries(self, queries, principal):
        self.batch_sizes.append(len(queries))
        assert self.unblocked.wait(TIMEOUT_SECONDS)
        return super().process_queries(queries, principal)


class BusyServer:
    """A server whose model is blocked on a first request, so that further requests stay in the queue."""

    def __init__(self, model, client, executor):
        self.model = model
        self.client = client
        self._executor = executor
        self._futures = []

    def enqueue_requests(self, bodies, expected_cost=None, path="/v1/suggest"):
        """Sends requests and waits until the queue has `expected_cost`, by default 1 for each request."""
        self._futures += [self._executor.submit(self.client.post, path, json=body) for body in bodies]
        expected_line = f"hetmatch_waiting_ads {expected_cost or len(bodies)}.0"
        wait_until(lambda: expected_line in self.client.get("/metrics").text, QUEUE_TIMEOUT_SECONDS)

    def collect_responses(self):
        """Unblocks the model, and returns the responses to the queued requests in order."""
        self.model.unblocked.set()
        return [future.result() for future in self._futures]


@pytest.fixture
def busy_server():
    model = BlockedModel()
    with run_test_server(lambda: model) as client, ThreadPoolExecutor(max_workers=16) as executor:
        try:
            executor.submit(client.post, "/v1/suggest", json={"title": "first"})
            wait_until(lambda: model.batch_sizes)
            yield BusyServer(model, client, executor)
        finally:
            model.unblocked.set()


def open_connection(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), QUEUE_TIMEOUT_SECONDS)


def start_upload(client, content_length, sent_bytes=1):
    """Sends the headers and the first `sent_bytes` of a body, and returns the open connection."""
    connection = open_connection(client)
    headers = f"POST /v1/suggest HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n\r\n"
    connection.sendall(headers.encode() + b" " * sent_bytes)
    return connection


def test_batcher_combines_queued_requests_and_routes_results(busy_server):
    bodies = [{"title": f"title {index}"} for index in range(8)]
    busy_server.enqueue_requests([*bodies, {"ad_id": "absent"}])
    *responses, unknown_ad_response = busy_server.collect_responses()
    assert busy_server.model.batch_sizes == [1, 9]
    assert [remove_request_id(response.json()) for response in responses] == bodies
    assert unknown_ad_response.status_code == 404


def test_batcher_limits_batch_cost_without_splitting_requests(busy_server):
    bodies = [{"ads": [{"title": title}] * 200} for title in ("mug", "cup", "jug")]
    busy_server.enqueue_requests(bodies, expected_cost=600, path="/v1/suggest/batch")
    responses = busy_server.collect_responses()
    assert busy_server.model.batch_sizes == [1, 400, 200]
    results = [list(map(remove_request_id, response.json()["results"])) for response in responses]
    assert results == [body["ads"] for body in bodies]


def test_batcher_weights_queries_by_requested_keywords(busy_server):
    bodies = [
        {"title": "mug", "top_k": 100},
        {"title": "mug", "top_k": 101},
        {"title": "mug", "top_k": 1000, "keywords": ["cup"] * 350},
    ]
    # The list has 350 keywords, which cost 4, and 1,050 characters, which cost 21.
    busy_server.enqueue_requests(bodies, expected_cost=1 + 2 + 4 + 21)
    busy_server.collect_responses()
    assert "hetmatch_waiting_ads 0.0" in busy_server.client.get("/metrics").text


def test_batcher_isolates_request_errors(busy_server):
    busy_server.enqueue_requests([{"title": title} for title in ("mug", FAILING_TITLE, "kettle")])
    responses = busy_server.collect_responses()
    assert [response.status_code for response in responses] == [200, 500, 200]
    assert "confidential" not in responses[1].json()["detail"]


def test_batcher_sheds_requests_while_queue_is_full(busy_server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_COST", 3)
    client = busy_server.client
    busy_server.enqueue_requests([{"title": "mug"}] * 3)
    for _ in range(20):
        response = client.post("/v1/suggest", json={"title": "mug"}, timeout=QUEUE_TIMEOUT_SECONDS)
        assert response.status_code == 503
        assert response.headers["Retry-After"] == "1"
    assert client.get("/healthz").status_code == 200

    assert [response.status_code for response in busy_server.collect_responses()] == [200] * 3
    assert client.post("/v1/suggest", json={"title": "mug"}).status_code == 200
    assert sum(busy_server.model.batch_sizes) == 5


@pytest.mark.parametrize("sent_bytes", [1, MIB - 1])
def test_stalled_uploads_do_not_block_other_requests(stub_client, monkeypatch, sent_bytes):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 600)
    with ExitStack() as stack:
        uploads = [stack.enter_context(start_upload(stub_client, MIB, sent_bytes)) for _ in range(20)]
        if sent_bytes > 1:
            assert select.select(uploads, [], [], QUEUE_TIMEOUT_SECONDS)[0]
            assert uploads[0].recv(100).startswith(b"HTTP/1.1 503")
        assert stub_client.get("/v1/model").status_code == 200
        # Status 400 shows that the body was admitted and parsed.
        assert stub_client.post("/v1/suggest", content=b" " * MIB).status_code == 400


def test_admission_releases_memory_budget_on_disconnect(stub_client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESERVED_BYTES", MIB)
    start_upload(stub_client, MIB, MIB - 1).close()
    wait_until(
        lambda: stub_client.post("/v1/suggest", content=b" " * MIB).status_code == 400, QUEUE_TIMEOUT_SECONDS
    )


def test_admission_rejects_request_while_complete_requests_fill_budget(busy_server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESERVED_BYTES", limits.MIN_RESERVATION_BYTES)
    assert busy_server.client.get("/v1/model").status_code == 503
    assert busy_server.client.get("/metrics").status_code == 200


def test_admission_accepts_concurrent_small_chunked_requests(stub_client):
    head = b"POST /v1/suggest HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    with ExitStack() as stack:
        connections = [stack.enter_context(open_connection(stub_client)) for _ in range(32)]
        for connection in connections:
            connection.sendall(head + b"2\r\n{}\r\n")
        assert stub_client.get("/v1/model").status_code == 200
        for connection in connections:
            connection.sendall(b"0\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 422")


@pytest.mark.parametrize(("header_bytes", "expected_status"), [(65_536, 200), (65_537, 431), (MIB, 431)])
def test_header_size_limit(stub_client, header_bytes, expected_status):
    head = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Padding: ".ljust(header_bytes - 4, b"a")
    with open_connection(stub_client) as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 %d" % expected_status)


def test_stalled_headers_time_out(stub_client, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_TIMEOUT_SECONDS", 0.3)
    with open_connection(stub_client) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n")
        assert connection.recv(100) == b""


def test_batcher_serves_other_advertiser_after_one_batch_of_large_request():
    model = BlockedModel()
    model.unblocked.set()
    titles = [f"title {index}" for index in range(256)]

    async def submit_requests():
        batcher = RequestBatcher(lambda: model, ServerMetrics())
        return await asyncio.gather(
            batcher.submit_queries([Query(title=title, top_k=800) for title in titles], Principal("a")),
            batcher.submit_queries([Query(title="cup")], Principal("a")),
            batcher.submit_queries([Query(title="mug")], Principal("b")),
            return_exceptions=True,
        )

    large_results, overload_error, other_results = asyncio.run(submit_requests())
    # Each query of the large request costs 8, so it fills the queue of 2,048, and 32 fill a batch.
    assert model.batch_sizes == [32, 1] + [32] * 7
    assert large_results == [b'{"title": "%b"}' % title.encode() for title in titles]
    assert overload_error.status_code == 503
    assert other_results == [b'{"title": "mug"}']


def test_advertisers_have_separate_memory_budgets(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ADVERTISER_RESERVED_BYTES", limits.MIN_RESERVATION_BYTES)
    model = BlockedModel()
    tokens = {"token-a": "a", "token-b": "b"}
    headers_a, headers_b = ({"Authorization": f"Bearer {token}"} for token in tokens)
    with run_test_server(lambda: model, advertiser_tokens=tokens) as client, ThreadPoolExecutor() as executor:
        try:
            executor.submit(client.post, "/v1/suggest", json={"title": "mug"}, headers=headers_a)
            wait_until(lambda: model.batch_sizes, QUEUE_TIMEOUT_SECONDS)
            assert client.get("/v1/model", headers=headers_a).status_code == 503
            assert client.get("/v1/model", headers=headers_b).status_code == 200
        finally:
            model.unblocked.set()


def test_admission_times_out_stalled_upload(stub_client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.05)
    with start_upload(stub_client, 100) as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 408")
