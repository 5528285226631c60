"""Two consecutive runs on a small marketplace, and helpers that run the command and read its results."""

import dataclasses
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import psutil

import hetmatch_tf
from hetmatch_tf.cli.main import main
from hetmatch_tf.core import storage
from hetmatch_tf.generate import generate
from hetmatch_tf.pipeline import stages
from tests.support import build_directory_once, read_logs, write_logs

STAGE_NAMES = ["graph", "sample", "train", "embed", "evidence", "rank", "evaluate", "score", "export"]

# The model has few layers and no encoder, because tracing them takes most of a small run's time.
SMALL_SETTINGS = {
    "encoder": "none",
    "steps": 20,
    "width": 32,
    "latent": 4,
    "metapaths": "bid",
    "siamese": 0,
    "views": "click",
    "top_k": 10,
}
SMALL_FLAGS = [f"--{name}={value}" for name, value in SMALL_SETTINGS.items()]

# Selects the ads that only the second logs have.
IS_NEW_AD = pl.col("ad_id").str.ends_with("7")

# Runs the command, and suspends it just before the nth rename whose target matches a pattern.
_SUSPENDING_SCRIPT = """
import itertools, os, re, signal, sys
pattern = sys.argv[1]
occurrence = int(sys.argv[2])
match_counter = itertools.count(1)

def suspend_before_rename(event, arguments):
    if event == "os.rename" and re.search(pattern, str(arguments[1])) and next(match_counter) == occurrence:
        os.kill(os.getpid(), signal.SIGSTOP)

sys.addaudithook(suspend_before_rename)
from hetmatch_tf.cli.main import main
sys.exit(main(sys.argv[3:]))
"""


def build_second_logs(shared_directory):
    return build_directory_once(shared_directory / "second-logs", lambda path: generate(400, str(path)))


def build_first_logs(shared_directory):
    """Writes the second logs without their latest rows and without the ads of `IS_NEW_AD`."""

    def write_first_logs(directory):
        tables = read_logs(build_second_logs(shared_directory))
        # Without these tables a keyword is known only once it is typed, so the vocabulary grows.
        del tables["keywords"], tables["auctions"]
        cutoff_time = tables["ad_clicks"]["time"].quantile(0.85)
        for name, table in tables.items():
            if "time" in table.columns:
                table = table.filter(pl.col("time") <= cutoff_time)
            # New negatives would be published by `hetmatch graph`, under a version number of their own.
            if "ad_id" in table.columns and name != "negatives":
                table = table.filter(~IS_NEW_AD.fill_null(False))
            tables[name] = table
        write_logs(directory, **tables)

    return build_directory_once(shared_directory / "first-logs", write_first_logs)


def build_first_run(shared_directory):
    def run_first_job(directory):
        hetmatch_tf.run(build_first_logs(shared_directory), directory, **SMALL_SETTINGS)

    return build_directory_once(shared_directory / "first-run", run_first_job)


def build_second_run(shared_directory):
    def run_second_job(directory):
        shutil.copytree(build_first_run(shared_directory), directory)
        hetmatch_tf.run(build_second_logs(shared_directory), directory, **SMALL_SETTINGS)

    return build_directory_once(shared_directory / "second-run", run_second_job)


def install_stub_builders(monkeypatch):
    """Replaces each build function by one that writes a small file. Returns the list of stages built."""
    built_names = []
    file_names = {
        "export": ["saved_model/saved_model.pb", "saved_model/variables/variables.index"],
        "score": ["suggestions/part-00000.parquet"],
    }

    def build_stub(name, context):
        built_names.append(name)
        content = f"top_k={context.settings.suggest.top_k}" if name in file_names else name
        for file_name in file_names.get(name, ["content.json"]):
            path = f"{context.target_directory}/{file_name}"
            if name == "score":
                storage.write_table(path, pl.DataFrame({"content": [content]}))
            else:
                storage.write_text(path, content)

    definitions = [
        dataclasses.replace(definition, build=functools.partial(build_stub, definition.name))
        for definition in stages.STAGE_DEFINITIONS
    ]
    monkeypatch.setattr(stages, "STAGE_DEFINITIONS", definitions)
    return built_names


def write_minimal_logs(directory, keyword="kettle"):
    return write_logs(directory, ad_clicks=[{"ad_id": "a", "keyword": keyword}])


def build_arguments(command, logs_directory, output_directory, *flags):
    return [command, f"--logs={logs_directory}", f"--out={output_directory}", *SMALL_FLAGS, *flags]


def run_cli(capsys, *arguments, expected_status=0):
    """Runs the command in this process, and returns its stdout followed by its stderr."""
    capsys.readouterr()
    status = main([str(argument) for argument in arguments])
    output = "".join(capsys.readouterr())
    assert status == expected_status, output
    return output


def parse_built_stages(output):
    """Returns the stages whose progress line shows a duration and not "reused"."""
    return re.findall(r"^(\w+) +[\d.]+ s$", output, re.MULTILINE)


def read_suggestions(output_directory, name="suggestions"):
    """Reads every file in the directory, so that an extra or truncated file fails the test.

    It checks the column `version` of published rows against `service.json`, and omits that column.
    """
    tables = [pl.read_parquet(path) for path in (output_directory / name).iterdir()]
    suggestions = pl.concat(tables).sort("ad_id", "rank")
    assert not suggestions.is_empty()
    if name == "suggestions" and "version" in suggestions and (output_directory / "service.json").exists():
        assert set(suggestions["version"]) == {read_service_state(output_directory)["suggestions"]}
    return suggestions.drop("version", strict=False)


def remove_suggestions(suggestions, condition):
    """Returns the result of `read_suggestions` without some rows, and with consecutive ranks."""
    ranks = pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("ad_id")
    return suggestions.filter(~condition).with_columns(rank=ranks)


def list_serving_versions(output_directory):
    return sorted(int(path.name) for path in (output_directory / "serving").iterdir())


def read_metrics(output_directory):
    return json.loads((output_directory / "metrics.json").read_text())


def read_service_state(output_directory):
    return json.loads((output_directory / "service.json").read_text())


def replace_stages(output_directory, source_directory, *names):
    for name in names:
        shutil.rmtree(output_directory / name)
        shutil.copytree(source_directory / name, output_directory / name)


@contextmanager
def start_python_process(arguments, log_path, **environment):
    """Runs Python with its output in `log_path`. The process and its children are killed after the block."""
    with open(log_path, "w") as log_file:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=log_file, stderr=log_file, env=os.environ | environment)
    try:
        yield process
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
        process.wait()


@contextmanager
def kill_before_rename(pattern, occurrence, arguments, log_path):
    """Runs the block while the command is suspended before a rename to `pattern`. Then kills the command."""
    with start_python_process(
        ["-c", _SUSPENDING_SCRIPT, pattern, occurrence, *arguments], log_path
    ) as process:
        state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert state.si_code == os.CLD_STOPPED, log_path.read_text()
        yield
    assert process.returncode == -signal.SIGKILL
