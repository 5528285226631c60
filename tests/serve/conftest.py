import asyncio
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from hetmatch_tf.serve.audits import jobs, tasks
from hetmatch_tf.serve.model import ServingModel
from tests.serve.support import StubModel, run_test_server

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="session")
def serving_model(recommender):
    return ServingModel(recommender)


@pytest.fixture(scope="module")
def client(serving_model):
    """A client of a server with the trained model."""
    with run_test_server(lambda: serving_model) as http_client:
        yield http_client


@pytest.fixture(scope="module")
def stub_client():
    """A client of a server with a `StubModel`."""
    with run_test_server(StubModel) as http_client:
        yield http_client


@pytest.fixture(scope="session")
def known_ad(recommender):
    """The first row of the trained model's `ads` table."""
    return recommender.graph.ads.row(0, named=True)


@pytest.fixture(scope="module")
def client_without_model():
    with run_test_server(None) as http_client:
        yield http_client


@pytest.fixture
def audit_client(client_without_model, monkeypatch):
    """A client of a server without a model. Its tasks run in a thread, which saves the start of a process."""
    monkeypatch.setattr(jobs, "run_worker", lambda directory: asyncio.to_thread(tasks.run_task, directory))
    return client_without_model


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        assert "CI" not in os.environ, "CI must install Chromium."
        pytest.skip("chromium is not on PATH. On Debian: apt-get install chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """A browser tab. The teardown checks for script errors, injected scripts and cross-origin requests."""
    tab = browser.new_page()
    requested_urls = []
    errors = []

    def record_policy_violation(message):
        if "Content Security" in message.text:
            errors.append(message.text)

    tab.on("request", lambda request: requested_urls.append(request.url.removeprefix("blob:")))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", record_policy_violation)
    yield tab

    assert tab.evaluate("window.injected") is None
    assert errors == []
    origin = requested_urls[0]
    assert [url for url in requested_urls if not url.startswith(origin)] == []
    tab.close()
