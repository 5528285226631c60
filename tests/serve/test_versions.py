"""Version changes in a running server."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

import hetmatch_tf
from experiments.benchmarks import load
from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.pipeline.rollback import roll_back_version
from hetmatch_tf.serve import watcher as watcher_module
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.watcher import VersionWatcher
from tests.serve.support import run_test_server, wait_until

REQUEST_INTERVAL_SECONDS = 0.02


@contextmanager
def record_response_versions(client, ad):
    """Sends requests continuously on a thread. Yields the growing list of versions; None is an error."""
    requests = [
        {field: ad[field], "rank": rank, **options}
        for field in ("ad_id", "title")
        for rank in (True, False)
        for options in ({}, {"exclude": "seen"}, {"keywords": ["mug"]})
    ]
    versions = []
    stop_event = threading.Event()

    def send_requests():
        for request in itertools.cycle(requests):
            versions.append(client.post("/v1/suggest", json=request).json().get("version"))
            if stop_event.wait(REQUEST_INTERVAL_SECONDS):
                return

    with ThreadPoolExecutor() as executor:
        future = executor.submit(send_requests)
        try:
            wait_until(lambda: versions)
            yield versions
        finally:
            stop_event.set()
        future.result()


def test_watcher_serves_without_errors_through_failed_load_swap_and_rollback(
    model_directory, tmp_path, known_ad, monkeypatch
):
    output_directory = tmp_path / "out"
    incomplete_version = tmp_path / "incomplete"
    removed_embeddings = tmp_path / "embeddings"
    storage.copy_directory(str(model_directory), str(output_directory))
    storage.copy_directory(f"{output_directory}/models/1", str(incomplete_version))
    shutil.move(incomplete_version / "embed/full", removed_embeddings)
    monkeypatch.setattr(watcher_module, "POLL_INTERVAL_SECONDS", 0.1)
    metrics = ServerMetrics()
    watcher = VersionWatcher(str(output_directory), metrics)

    with (
        run_test_server(watcher.get_model, metrics=metrics) as client,
        watcher.poll_in_background(),
        record_response_versions(client, known_ad) as versions,
    ):
        shutil.move(incomplete_version, output_directory / "models/2")
        wait_until(lambda: metrics.registry.get_sample_value("hetmatch_model_load_failures_total"))
        assert client.get("/healthz").json()["version"] == 1

        shutil.move(removed_embeddings, output_directory / "models/2/embed/full")
        wait_until(lambda: versions[-1] == 2)
        wait_until(lambda: "hetmatch_model_version 2.0" in client.get("/metrics").text)

        roll_back_version(str(output_directory))
        wait_until(lambda: versions[-1] == 1)
        wait_until(lambda: "hetmatch_model_version 1.0" in client.get("/metrics").text)
    assert [version for version, _ in itertools.groupby(versions)] == [1, 2, 1]


@pytest.mark.extended
def test_watcher_reloads_rebuilt_version_with_same_number(model_directory, tmp_path, monkeypatch):
    version_directory = f"{tmp_path}/models/1"
    shutil.copytree(model_directory / "models/1", version_directory)
    monkeypatch.setattr(watcher_module, "POLL_INTERVAL_SECONDS", 0.1)
    watcher = VersionWatcher(str(tmp_path), ServerMetrics())
    manifest = Manifest.read(version_directory)
    replace(manifest, settings=manifest.settings | {"top_k": 7}).write(version_directory)
    with watcher.poll_in_background():
        wait_until(lambda: watcher.get_model().metadata.top_k == 7, timeout_seconds=60)


def test_serving_model_works_after_its_directory_is_deleted(model_directory, tmp_path, known_ad):
    storage.copy_directory(f"{model_directory}/models/1", f"{tmp_path}/models/1")
    watcher = VersionWatcher(str(tmp_path), ServerMetrics())
    shutil.rmtree(tmp_path / "models")
    new_ad = {name: known_ad[name] for name in ("title", "category", "brand")}
    requests = [
        {**ad, **options, "rank": rank}
        for ad in ({"ad_id": known_ad["ad_id"]}, new_ad)
        for options in ({"exclude": "seen"}, {"exclude": "none", "top_k": 1000}, {"keywords": ["mug"]})
        for rank in (True, False)
    ]
    with run_test_server(watcher.get_model) as client:
        assert client.post("/v1/suggest/batch", json={"ads": requests}).status_code == 200
        assert client.get("/v1/ads", params={"q": known_ad["title"]}).json()["total"] >= 1


def test_loaded_recommender_works_after_its_directory_is_deleted(
    model_directory, recommender, tmp_path, known_ad
):
    storage.copy_directory(f"{model_directory}/models/1", f"{tmp_path}/models/1")
    loaded_recommender = hetmatch_tf.load(tmp_path)
    shutil.rmtree(tmp_path / "models")
    for field in ("ad_id", "title"):
        query = {field: known_ad[field]}
        assert loaded_recommender.suggest(**query) == recommender.suggest(**query)


@pytest.mark.extended
def test_serve_command_swaps_version_under_load_without_errors(model_directory):
    *steady_results, swap_result = load.measure_all_cases(
        str(model_directory), seconds=0.1, connections=2
    ).values()
    assert [(result.errors, result.versions) for result in steady_results] == [(0, {1})] * 4
    assert swap_result.errors == 0
    assert swap_result.versions == {1, 2}


def test_load_benchmark_counts_error_responses(client):
    def is_finished(result):
        return len(result.latencies) + result.errors == 9

    ads = [{"title": "mug"}, {"ad_id": "absent"}, {"title": "mug", "top_k": 1000}]
    result = load.send_requests(client.base_url.port, ads, is_finished, connections=1)
    assert len(result.latencies) == 6
    assert result.errors == 3
