"""A test server, a stub model and a polling helper."""

import json
import threading
import time
from contextlib import contextmanager

import httpx
import polars as pl

from hetmatch_tf.core.errors import UnknownAdError
from hetmatch_tf.logs import ReadOptions, open_table, read_split
from hetmatch_tf.serve import server
from hetmatch_tf.serve.app import create_app
from hetmatch_tf.serve.feedback.log import FeedbackOptions, open_feedback_log
from hetmatch_tf.serve.messages import FoundAds, ModelFacts
from hetmatch_tf.serve.metrics import ServerMetrics

TIMEOUT_SECONDS = 180
FAILING_TITLE = "raise an error"
_POLL_INTERVAL_SECONDS = 0.01


class StubModel:
    """A `ServingModel` without a recommender. It knows no ads, and its response echoes the query's title."""

    metadata = ModelFacts(version=1, ads=0, top_k=30, exclude="bid", click_period=None, categories=[])

    def process_queries(self, queries, principal):
        if any(query.title == FAILING_TITLE for query in queries):
            raise RuntimeError("confidential detail")
        return [
            json.dumps({"title": query.title}).encode() if query.has_text else UnknownAdError(query.ad_id)
            for query in queries
        ]

    def get_metadata(self, principal):
        return self.metadata

    def get_ad_version(self, ad_id, principal):
        return self.metadata.version

    def find_ads(self, search_text, limit, principal):
        return FoundAds(ads=[], total=0)


@contextmanager
def run_test_server(get_model, token="", metrics=None, advertiser_tokens=None, feedback_log=None):
    """Runs uvicorn on a free loopback port, in a thread, and yields a client for it."""
    app = create_app(get_model, metrics or ServerMetrics(), token, advertiser_tokens, feedback_log)
    http_server = server.create_http_server(app)
    with server.bind_socket("127.0.0.1", 0) as listener:
        listener.listen()
        base_url = server.format_base_url(listener)
        # Without `verify=False`, each client loads CA certificates that plain HTTP does not use.
        client = httpx.Client(base_url=base_url, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False)
        thread = threading.Thread(target=http_server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            client.close()
            http_server.should_exit = True
            thread.join()


def remove_request_id(answer):
    """Returns a parsed answer or error without the one field that differs between requests."""
    return {name: value for name, value in answer.items() if name != "request_id"}


@contextmanager
def run_feedback_server(get_model, directory, max_mebibytes=100, log_shown=True, **options):
    """Runs a server that stores feedback in `directory`. Everything is stored when the block ends."""
    metrics = ServerMetrics()
    feedback_options = FeedbackOptions(str(directory), log_shown, max_mebibytes)
    with (
        open_feedback_log(feedback_options, metrics.registry) as feedback_log,
        run_test_server(get_model, metrics=metrics, feedback_log=feedback_log, **options) as client,
    ):
        yield client


def read_feedback(directory):
    """Reads a `feedback` table as a run does, and asserts that no row is damaged."""
    batches = [read_split(split) for split in open_table(str(directory), "feedback", ReadOptions())]
    assert [row for batch in batches for row in batch.damaged.rows()] == []
    return pl.concat(batch.rows for batch in batches).sort("time", maintain_order=True)


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    """Polls `condition()` until it is true, and fails the test after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_seconds} seconds."
        time.sleep(_POLL_INTERVAL_SECONDS)
