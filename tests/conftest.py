import functools
import math
import uuid
from contextlib import ExitStack

import pytest

import hetmatch_tf
from hetmatch_tf.core import memory
from hetmatch_tf.generate import generate
from tests.store_servers import BUCKET_URLS, run_store_server
from tests.support import SMALL_MODEL_SETTINGS, build_directory_once


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A directory that all test processes share."""
    base_directory = tmp_path_factory.getbasetemp()
    is_xdist_worker = base_directory.name.startswith("popen-")
    return base_directory.parent if is_xdist_worker else base_directory


@pytest.fixture(scope="session")
def logs_directory(shared_directory):
    """Generated logs with every table. Read only."""
    return build_directory_once(shared_directory / "logs", lambda directory: generate(600, str(directory)))


@pytest.fixture(scope="session")
def model_directory(shared_directory, logs_directory):
    """The output directory of a run on `logs_directory`. Read only: copy it to change it."""

    def train_model(directory):
        hetmatch_tf.run(logs_directory, directory, **SMALL_MODEL_SETTINGS)

    return build_directory_once(shared_directory / "model", train_model)


@pytest.fixture(scope="session")
def recommender(model_directory):
    return hetmatch_tf.load(model_directory)


@pytest.fixture(scope="session")
def start_store(tmp_path_factory):
    """Maps a store's name to the URL of a bucket. Each server starts on first use."""
    with ExitStack() as stack:

        @functools.cache
        def start_server(store_name):
            return stack.enter_context(run_store_server(store_name, tmp_path_factory.mktemp(store_name)))

        yield start_server


@pytest.fixture(params=BUCKET_URLS)
def store_url(request, start_store):
    """An empty directory in each object store."""
    return f"{start_store(request.param)}/{uuid.uuid4().hex}"


@pytest.fixture(scope="session", autouse=True)
def disable_memory_release():
    """A test process soon looks like a large run, and would then collect garbage after each tiny stage."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(memory, "RESIDENT_BUDGET_BYTES", math.inf)
        yield


def pytest_collection_modifyitems(items):
    """Marks the tests that need the trained model or an object store as slow.

    The files without slow tests run last, so that both processes finish at about the same time.
    """
    for item in items:
        if {"model_directory", "start_store"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    slow_paths = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_paths)
