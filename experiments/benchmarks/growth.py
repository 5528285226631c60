"""Time and peak memory of each stage of a whole run, over all its processes.

python -m experiments.benchmarks.growth --logs DIR --out DIR [--shape SHAPE] [--until STAGE] [-- FLAGS]
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil
from absl import app, flags

from experiments.benchmarks.common import (
    SAMPLE_INTERVAL_SECONDS,
    measure_resident_bytes,
    scan_generated_tables,
)

STAGE_END_PATTERN = re.compile(r"(?P<stage>\w+) +[\d.]+ s\n")
SHAPES = ("plain", "no_categories", "one_large_category", "universal_keyword", "one_file", "one_gzip")
_LOGS = flags.DEFINE_string("logs", None, "Logs from `hetmatch generate`.", required=True)
_OUT = flags.DEFINE_string("out", None, "A new output directory for the run.", required=True)
_SHAPE = flags.DEFINE_enum("shape", "plain", SHAPES, "An unusual shape to give the logs first.")
_UNTIL = flags.DEFINE_enum("until", "run", ("graph", "sample", "train", "run"), "The command to time.")


def reshape_logs(logs: Path, shape: str, target: Path) -> None:
    """Copies the generated `logs` to `target`, changed to one of `SHAPES`."""
    tables = scan_generated_tables(logs)
    node_tables = ("ads", "items", "keywords")
    if shape == "no_categories":
        tables |= {name: tables[name].drop("category") for name in node_tables}
    elif shape == "one_large_category":
        sizes = tables["ads"].drop_nulls("category").group_by("category").len().sort("category").collect()
        merged_categories = sizes.filter(pl.col("len").cum_sum() <= pl.col("len").sum() / 2)[
            "category"
        ].to_list()
        merged = pl.col("category").replace(merged_categories, ["Everything"] * len(merged_categories))
        tables |= {name: tables[name].with_columns(merged) for name in node_tables}
    elif shape == "universal_keyword":
        sale = tables["ads"].select("ad_id", keyword=pl.lit("sale"))
        tables["bids"] = pl.concat([tables["bids"], sale], how="diagonal")
    for name, table in tables.items():
        if shape == "one_file" and name == "ad_clicks":
            table.sink_csv(target / f"{name}.csv")
        elif shape == "one_gzip" and name == "ad_clicks":
            table.sink_csv(target / f"{name}.csv.gz", compression="gzip", compression_level=1)
        else:
            table.sink_parquet(target / f"{name}.parquet")


class _Snapshot(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    sample_count: int


def monitor_run(command: Sequence[str]) -> None:
    """Runs `command`, and prints a table row whenever it reports the end of a stage."""
    process = psutil.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    memory_samples = [0]

    def sample_memory() -> None:
        while process.returncode is None:
            memory_samples.append(measure_resident_bytes(process))
            time.sleep(SAMPLE_INTERVAL_SECONDS)

    def take_snapshot() -> _Snapshot:
        times = process.cpu_times()
        cpu_seconds = times.user + times.system + times.children_user + times.children_system
        return _Snapshot(time.monotonic(), cpu_seconds, len(memory_samples))

    def print_row(name: str, start: _Snapshot, end: _Snapshot) -> None:
        seconds = end.wall_seconds - start.wall_seconds
        busy_cores = (end.cpu_seconds - start.cpu_seconds) / seconds
        peak_gigabytes = max(memory_samples[start.sample_count - 1 :]) / 1e9
        print(f"| {name} | {seconds:.0f} | {busy_cores:.1f} | {peak_gigabytes:.2f} |", flush=True)

    threading.Thread(target=sample_memory, daemon=True).start()
    print("| stage | seconds | cores busy | peak GB |\n| --- | --- | --- | --- |")
    run_start = stage_start = take_snapshot()
    stderr_lines = []
    for line in process.stderr:
        stderr_lines.append(line)
        if match := STAGE_END_PATTERN.fullmatch(line):
            stage_end = take_snapshot()
            print_row(match["stage"], stage_start, stage_end)
            stage_start = stage_end
    print_row("whole run", run_start, take_snapshot())
    if process.wait():
        raise SystemExit("".join(stderr_lines))


def main(arguments: Sequence[str]) -> None:
    """Measures one run. The `arguments` after the program name are passed to `hetmatch`."""
    with tempfile.TemporaryDirectory() as reshaped_directory:
        logs = _LOGS.value
        if _SHAPE.value != "plain":
            reshape_logs(Path(logs), _SHAPE.value, Path(reshaped_directory))
            logs = reshaped_directory
        path_flags = ["--logs", logs, "--out", _OUT.value]
        monitor_run([sys.executable, "-m", "hetmatch_tf", _UNTIL.value, *path_flags, *arguments[1:]])
    if _UNTIL.value != "run":
        return
    metrics = json.loads(Path(_OUT.value, "metrics.json").read_text(encoding="utf-8"))
    print(
        "Recall@20:",
        {name: recalls and recalls["all"]["20"] for name, recalls in metrics["validation"]["recall"].items()},
    )
    print("Candidate sets hold:", metrics["validation"]["category_coverage"]["all"])
    print("ScaNN's recall:", metrics["index"]["scann_recall"])


if __name__ == "__main__":
    app.run(main)
