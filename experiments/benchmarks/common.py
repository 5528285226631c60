"""What the stage benchmarks share: their inputs, timers, and the result table."""

import os
import platform
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import psutil

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.parallel import get_cpu_count
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import open_logs

TABLE_HEADER = "| stage | peer's method | ours | peer | ratio | unit | note |\n" + "| --- " * 7 + "|"
DEFAULT_KEYWORD_COUNT = 1_000_000
# The time between two measurements of a process's memory.
SAMPLE_INTERVAL_SECONDS = 0.1
_ERROR_CHARACTERS = 2000


@dataclass(frozen=True)
class BenchmarkResult:
    """One comparison. `str` formats it as a row of a Markdown table.

    Attributes:
        stage: What was measured.
        peer_name: The peer's method.
        ours: Our measurement. None if it could not be taken; `note` then says why.
        peer: The peer's measurement, or None.
        unit: "s" for a duration; any other unit is a rate.
        note: The conditions of the measurement.
    """

    stage: str
    peer_name: str
    ours: float | None
    peer: float | None
    unit: str
    note: str = ""

    @property
    def ratio(self) -> float | None:
        """Our speed divided by the peer's."""
        if not (self.ours and self.peer):
            return None
        return self.peer / self.ours if self.unit == "s" else self.ours / self.peer

    def __str__(self) -> str:
        numbers = (_format_number(self.ours), _format_number(self.peer), _format_number(self.ratio, "x"))
        return f"| {' | '.join((self.stage, self.peer_name, *numbers, self.unit, self.note))} |"


def _format_number(value: float | None, suffix: str = "") -> str:
    if value is None:
        return "-"
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + suffix


def describe_hardware() -> str:
    """Returns the processor, the memory and the current load of this machine."""
    cpu_lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu_names = [line.partition(":")[2].strip() for line in cpu_lines if line.startswith("model name")]
    return (
        f"{get_cpu_count()} cores of {cpu_names[0] if cpu_names else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start"
    )


def measure_resident_bytes(process: psutil.Process) -> int:
    """Returns the resident memory of `process` and its children; 0 once it has exited."""
    with suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    return 0


def measure_command(command: Sequence[str]) -> tuple[float, float]:
    """Runs `command`, and returns its seconds and the peak resident gigabytes of all its processes."""
    peak_bytes = 0
    with tempfile.TemporaryFile() as log:
        start_time = time.perf_counter()
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak_bytes = max(peak_bytes, measure_resident_bytes(process))
            time.sleep(SAMPLE_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            log.seek(0)
            output = log.read().decode(errors="replace")[-_ERROR_CHARACTERS:]
            raise InputError(f"`{shlex.join(command)}` exited with status {process.returncode}:\n{output}")
    return seconds, peak_bytes / 1e9


def scan_generated_tables(logs: Path) -> dict[str, pl.LazyFrame]:
    """Returns the tables that `hetmatch generate` wrote to `logs`, by name."""
    return {path.stem: pl.scan_parquet(path) for path in logs.iterdir() if not path.name.startswith(".")}


def measure_seconds(function: Callable[[], object]) -> float:
    """Returns the wall time of one call of `function`."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_warm_seconds(function: Callable[[], object], run_count: int = 3) -> float:
    """Returns the median wall time of `run_count` calls of `function`, after one warm-up call."""
    function()
    return statistics.median(measure_seconds(function) for _ in range(run_count))


@dataclass(frozen=True)
class BenchmarkContext:
    """The inputs of the stage benchmarks.

    Attributes:
        logs_directory: The logs to measure on.
        scratch_directory: Where intermediate files go.
        model_directory: The output directory of a run, for the match and serve benchmarks.
        keyword_count: How many keyword vectors the match benchmark generates without a model.
        effort: Scales the subsets and time budgets that bound the slow peers.
        settings: The settings of our stages.
    """

    logs_directory: str
    scratch_directory: str
    model_directory: str | None = None
    keyword_count: int = DEFAULT_KEYWORD_COUNT
    effort: float = 1.0
    settings: Settings = field(default_factory=Settings)

    def build_graph(self, logs_directory: str, graph_directory: str) -> None:
        """Runs the graph stage on `logs_directory`, and writes to `graph_directory`."""
        from hetmatch_tf.graph.build.job import build_graph

        build_graph(open_logs(logs_directory, self.settings.read), graph_directory, self.settings)

    def prepare_graph(self) -> str:
        """Builds the graph of the logs on the first call, and returns its directory."""
        graph_directory = f"{self.scratch_directory}/graph"
        if not storage.path_exists(graph_directory):
            self.build_graph(self.logs_directory, graph_directory)
        return graph_directory

    def prepare_blocks(self) -> str:
        """Samples the training blocks on the first call, and returns their directory."""
        from hetmatch_tf.sample.job import write_blocks

        sample_directory = f"{self.scratch_directory}/sample"
        if not storage.path_exists(sample_directory):
            write_blocks(self.prepare_graph(), sample_directory, self.settings.sample)
        return sample_directory
