"""Commands on URLs, against the servers of `tests.store_servers`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core import storage
from hetmatch_tf.core.storage.object_store import ObjectStore
from hetmatch_tf.pipeline import service
from hetmatch_tf.pipeline.experiment import load_experiment, read_out_experiment
from hetmatch_tf.pipeline.rollback import roll_back_version
from hetmatch_tf.registry import versions
from hetmatch_tf.serve.feedback.recent_rejections import RecentRejections
from tests.cluster.beam_file_system import CustomFileSystem
from tests.pipeline.support import (
    STAGE_NAMES,
    build_arguments,
    install_stub_builders,
    read_suggestions,
    run_cli,
    write_minimal_logs,
)
from tests.serve.support import StubModel, run_feedback_server, wait_until
from tests.support import create_stages, run_in_subprocess

SERVER_TIMEOUT_SECONDS = 120


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    working_directory = tmp_path / "cwd"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    yield
    assert os.listdir(working_directory) == [], "A remote path was treated as a relative local path."


def inject_single_failure(monkeypatch, method_name, predicate):
    """Makes the first call of an `ObjectStore` method whose arguments satisfy `predicate` raise `OSError`."""
    original_method = getattr(ObjectStore, method_name)

    def call_or_fail(store, *arguments):
        if predicate(*arguments):
            monkeypatch.setattr(ObjectStore, method_name, original_method)
            raise OSError("The connection was lost.")
        return original_method(store, *arguments)

    monkeypatch.setattr(ObjectStore, method_name, call_or_fail)


def list_downloaded_graphs(temporary_directory):
    return list(temporary_directory.glob("hetmatch-transfers-*/*/facts.json"))


def check_server_follows_rollback(output_url, temporary_directory, capsys):
    """Serves version 2 in a subprocess, rolls it back, and checks the server's downloads."""
    temporary_directory.mkdir()
    log_path = temporary_directory.with_suffix(".log")
    command = [sys.executable, "-m", "hetmatch_tf", "serve", f"--model={output_url}", "--port=0"]
    with log_path.open("w") as log_file:
        environment = os.environ | {"TMPDIR": str(temporary_directory)}
        process = subprocess.Popen(command, env=environment, stderr=log_file)
    try:
        wait_until(lambda: "Serving version 2" in log_path.read_text(), SERVER_TIMEOUT_SECONDS)
        base_url = log_path.read_text().partition("Serving version 2 at ")[2].split()[0]
        (old_graph_path,) = list_downloaded_graphs(temporary_directory)
        run_cli(capsys, "rollback", "--model", output_url)
        wait_until(lambda: not old_graph_path.exists(), SERVER_TIMEOUT_SECONDS)
        wait_until(lambda: "Now serving version 1" in log_path.read_text(), SERVER_TIMEOUT_SECONDS)
        assert len(list_downloaded_graphs(temporary_directory)) == 1
        assert httpx.get(f"{base_url}/v1/model", trust_env=False).json()["version"] == 1
        process.terminate()
        assert process.wait(SERVER_TIMEOUT_SECONDS) == -signal.SIGTERM
        assert list(temporary_directory.glob("hetmatch-*")) == []
    finally:
        process.kill()
        process.wait()


def test_run_in_object_store_equals_local_run(
    start_store, first_run_directory, first_logs_directory, tmp_path, capsys
):
    logs_url, output_url = (f"{start_store('s3')}/run/{name}" for name in ("logs", "out"))
    storage.copy_directory(str(first_logs_directory), logs_url)

    run_cli(capsys, *build_arguments("run", logs_url, output_url))

    downloads = []
    storage.remove_local_copies(downloads.append)
    sources = [download.source for download in downloads if download.source.startswith(output_url)]
    assert [source for source in sources if "/models/" not in source] == []
    storage.copy_directory(f"{output_url}/suggestions", str(tmp_path / "suggestions"))
    assert read_suggestions(tmp_path).equals(read_suggestions(first_run_directory))
    command = ["suggest", "--title=glass kettle", "--format=json", "--model"]
    assert run_cli(capsys, *command, output_url) == run_cli(capsys, *command, first_run_directory)


@pytest.mark.extended
def test_commands_accept_object_store_paths(
    start_store, first_run_directory, first_logs_directory, tmp_path, monkeypatch, capsys
):
    logs_url, output_url = (f"{start_store('s3')}/commands/{name}" for name in ("logs", "out"))

    def download_suggestions(local_name):
        storage.copy_directory(f"{output_url}/suggestions", str(tmp_path / local_name))
        return read_suggestions(tmp_path, local_name)

    storage.copy_directory(str(first_logs_directory), logs_url)
    command = build_arguments("run", logs_url, output_url)
    saved_model_url = f"{output_url}/serving/1/saved_model.pb"
    expected_suggestions = read_suggestions(first_run_directory)

    # The first attempt fails in the refit steps, after the best checkpoint is restored.
    inject_single_failure(monkeypatch, "upload_file", lambda _, path: "/state-26/" in path)
    run_cli(capsys, *command, expected_status=1)
    # The second attempt fails while it publishes.
    inject_single_failure(monkeypatch, "copy_file", lambda _, target: target == saved_model_url)
    assert "resuming from step 20" in run_cli(capsys, *command, expected_status=1)

    assert run_cli(capsys, *command).count(" reused") == len(STAGE_NAMES)
    assert storage.path_exists(saved_model_url)
    assert [
        path for path in storage.list_relative_files(output_url) if path.startswith((".work/", ".lease"))
    ] == []
    assert download_suggestions("after-run").equals(expected_suggestions)

    suggest_command = ["suggest", "--title=glass kettle", "--format=json", "--model"]
    assert run_cli(capsys, *suggest_command, output_url) == run_cli(
        capsys, *suggest_command, first_run_directory
    )

    plan_url = f"{start_store('s3')}/commands/plan.csv"
    run_cli(capsys, "plan", "--model", output_url, "--out", plan_url)
    run_cli(capsys, "plan", "--model", first_run_directory, "--out", tmp_path / "plan.csv")
    assert storage.read_bytes(plan_url) == (tmp_path / "plan.csv").read_bytes()

    run_cli(capsys, "score", "--model", output_url, "--top_k=2")
    assert download_suggestions("after-score")["rank"].max() == 2

    check_server_follows_rollback(output_url, tmp_path / "server", capsys)
    assert download_suggestions("after-rollback").equals(expected_suggestions)
    assert storage.list_names(f"{output_url}/serving") == ["1"]
    assert hetmatch_tf.load(output_url).version == 1


@pytest.mark.extended
def test_experiment_feedback_and_backtest_use_object_store(
    start_store, first_run_directory, second_logs_directory, capsys
):
    base_url = f"{start_store('s3')}/experiment"
    logs_url, output_url, table_url = (f"{base_url}/{name}" for name in ("logs", "out", "current.parquet"))
    storage.copy_directory(str(second_logs_directory), logs_url)
    storage.copy_directory(str(first_run_directory), output_url)
    ads = pl.read_parquet(second_logs_directory / "ads.parquet", columns=["ad_id"])
    storage.write_table(table_url, ads.join(pl.DataFrame({"keyword": ["oar", "mug"]}), how="cross"))
    model_flag = f"--model={output_url}"

    def read_table_rows():
        shards = storage.list_files(f"{output_url}/suggestions")
        rows = pl.concat(storage.read_table(file.path) for file in shards if file.path.endswith(".parquet"))
        return rows.filter(version=2).select("ad_id", "keyword")

    run_cli(capsys, "experiment", "start", model_flag, f"--control={table_url}", "--treatment=1")
    ad_id = read_table_rows()["ad_id"][0]
    with run_feedback_server(StubModel, f"{logs_url}/feedback") as client:
        body = {"ad_id": ad_id, "accepted": ["mug"], "rejected": ["oar"], "version": 2}
        client.post("/v1/feedback", json=body).raise_for_status()
    rejections = RecentRejections(f"{logs_url}/feedback/decisions")
    rejections.read_new_lines()
    assert rejections.list_keywords(ad_id) == ["oar"]
    readout = read_out_experiment(load_experiment(output_url), logs_url)
    assert readout.advertisers.filter(arm="control")["keywords_adopted"].sum() == 1

    flags = [f"--logs={logs_url}", f"--suggestions=current={table_url}", f"--out={base_url}/backtest"]
    run_cli(capsys, "backtest", model_flag, *flags)
    table = pl.read_csv(storage.read_bytes(f"{base_url}/backtest/backtest.csv"))
    expected = hetmatch_tf.backtest(first_run_directory, second_logs_directory).get_estimate("recall@20")
    recall = table.filter(method="hetmatch", slice="all", metric="recall@20")["value"].item()
    assert recall == pytest.approx(expected.value, abs=1e-5)
    run_cli(capsys, "experiment", "stop", model_flag)
    assert read_table_rows().is_empty()


def check_stub_job(directory_url, tmp_path, monkeypatch):
    """Pushes two versions from remote logs, and rolls the second one back."""
    install_stub_builders(monkeypatch)
    logs_url, output_url = f"{directory_url}/logs", f"{directory_url}/out"
    storage.copy_directory(str(write_minimal_logs(tmp_path / "logs")), logs_url)
    for top_k in (1, 2):
        stages = create_stages(logs_url, output_url, top_k=top_k, ranker="none")
        with stages.output_directory.acquire_lock():
            stages.run_stage("evaluate")
            service.push_version(stages.output_directory, stages, {"blessed": True}, True)
            service.publish_versions(stages.output_directory, stages.settings.push.keep_versions)
    suggestions_url = f"{output_url}/suggestions/part-00000.parquet"
    assert storage.read_table(suggestions_url).row(0) == ("top_k=2", 2)
    assert roll_back_version(output_url) == 1
    assert storage.read_table(suggestions_url).row(0) == ("top_k=1", 1)
    assert versions.list_versions(output_url) == [1]


@pytest.mark.parametrize("store_name", ["gcs", pytest.param("azure", marks=pytest.mark.extended)])
def test_stub_job_pushes_and_rolls_back(start_store, store_name, tmp_path, monkeypatch):
    check_stub_job(f"{start_store(store_name)}/stub-job", tmp_path, monkeypatch)


def test_other_scheme_uses_registered_beam_file_system(tmp_path, monkeypatch):
    check_stub_job(f"{CustomFileSystem.scheme()}://bucket", tmp_path, monkeypatch)


@pytest.mark.slow
def test_next_process_removes_directory_of_dead_process_only(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = """
        import os, sys
        from hetmatch_tf.core.storage import temporary_space
        directory = temporary_space.get_process_directory()
        temporary_space._remove_abandoned_directories()
        print(directory, os.path.isdir(directory), flush=True)
        if sys.argv[1] == "crash":
            os._exit(0)
    """
    abandoned_directory, is_kept_while_locked = run_in_subprocess(code, "crash").split()
    assert is_kept_while_locked == "True"
    assert Path(abandoned_directory).is_dir()
    run_in_subprocess(code, "exit")
    assert list(tmp_path.glob("hetmatch-*")) == []


def test_run_rejects_unknown_url_scheme(tmp_path, capsys):
    command = build_arguments("run", write_minimal_logs(tmp_path / "logs"), "nosuch://bucket/out")
    assert "no file system" in run_cli(capsys, *command, expected_status=2)
