"""Times the audit of reports beside their import, as commands and after start-up.

python -m experiments.benchmarks.auditing [FILE...] [--rows N] [--runs 3] [--work DIR]

Each file is measured on its own. Without files, the report of the import benchmark is generated.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.benchmarks.common import measure_seconds
from experiments.benchmarks.importing import write_reports
from hetmatch_tf.audit import audit_reports
from hetmatch_tf.core.process import configure_process
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.platforms import import_reports

TABLE_HEADER = "| report | timed | import (s) | audit (s) | audit / import |\n" + "| --- " * 5 + "|"


def measure_alternately(functions: Sequence[Callable[[], object]], run_count: int) -> list[float]:
    """Returns each function's median wall time after a warm-up. They alternate, to share any other load."""
    rounds = [[measure_seconds(function) for function in functions] for _ in range(run_count + 1)]
    return [statistics.median(seconds) for seconds in zip(*rounds[1:], strict=True)]


def measure_report(path: str, scratch_directory: str, run_count: int) -> dict[str, list[float]]:
    """Returns the seconds of the import and of the audit, by how they were timed."""
    output_paths = (f"{scratch_directory}/{index}" for index in itertools.count())

    def run_command(name: str, output_path: str) -> None:
        command = [sys.executable, "-m", "hetmatch_tf", name, path, "--out", output_path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    commands = [
        lambda: run_command("import", next(output_paths)),
        lambda: run_command("audit", f"{next(output_paths)}.xlsx"),
    ]
    calls = [
        lambda: import_reports([path], next(output_paths), ReadOptions()),
        lambda: audit_reports([path], f"{next(output_paths)}.xlsx"),
    ]
    return {
        "as commands": measure_alternately(commands, run_count),
        "after start-up": measure_alternately(calls, run_count),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table with two rows for each report that the command-line `arguments` select."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", help="search-term reports")
    parser.add_argument("--rows", type=int, default=20_000, help="of the generated report: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="the number of runs of which the median is taken")
    parser.add_argument("--work", help="the parent of the scratch directory, which is removed at the end")
    options = parser.parse_args(arguments)
    if min(options.rows, options.runs) < 1:
        parser.error("--rows and --runs must be positive.")

    configure_process()  # As the `hetmatch` command does.
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory(dir=options.work) as directory:
        for path in options.files or write_reports(Path(directory), options.rows, 1):
            label = path if options.files else f"{options.rows:,} generated rows"
            measurements = measure_report(path, tempfile.mkdtemp(dir=directory), options.runs)
            for timing, (import_seconds, audit_seconds) in measurements.items():
                figures = f"{import_seconds:.2f} | {audit_seconds:.2f} | {audit_seconds / import_seconds:.1f}"
                print(f"| {label} | {timing} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
