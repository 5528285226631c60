"""Times each stage beside its peer, in one run on the same data and cores, and prints a Markdown table.

python -m experiments.benchmarks --logs DIR [--stages graph,train] [--model DIR]
"""

import argparse
import importlib
import os
import tempfile
from collections.abc import Sequence

from experiments.benchmarks.common import (
    DEFAULT_KEYWORD_COUNT,
    TABLE_HEADER,
    BenchmarkContext,
    describe_hardware,
)
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.process import configure_process
from hetmatch_tf.logs import ReadOptions, open_logs
from hetmatch_tf.registry import versions

# Each module has a function `run_benchmark(context)`. It is imported only if its stage is requested.
STAGE_MODULES = {
    "graph": "experiments.benchmarks.graph",
    "sample": "experiments.benchmarks.sample",
    "train": "experiments.benchmarks.train",
    "embed": "experiments.benchmarks.embed",
    "match": "experiments.benchmarks.match",
    "serve": "experiments.benchmarks.serve_stage",
}


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m experiments.benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("--logs", required=True)
    parser.add_argument("--stages", default=",".join(STAGE_MODULES), help="default: %(default)s")
    parser.add_argument("--model", help="the --out of a run, for match and serve")
    parser.add_argument(
        "--keywords", type=int, default=DEFAULT_KEYWORD_COUNT, help="keyword count for match, without --model"
    )
    parser.add_argument("--effort", type=float, default=1, help="scales the peers' subsets and time budgets")
    parser.add_argument("--work", help="the parent of the scratch directory, which is removed at the end")
    return parser


def _run_benchmarks(options: argparse.Namespace) -> None:
    stages = [name for name in options.stages.split(",") if name]
    if unknown_stages := set(stages) - set(STAGE_MODULES):
        raise InputError(f"Unknown stage {min(unknown_stages)!r}. The stages are {', '.join(STAGE_MODULES)}.")
    if not 0.01 <= options.effort <= 100:
        raise InputError(f"--effort must be from 0.01 to 100, not {options.effort}.")
    if not 2000 <= options.keywords <= 10_000_000:
        raise InputError(f"--keywords must be from 2,000 to 10,000,000, not {options.keywords}.")

    # Invalid paths are reported before the first measurement.
    open_logs(options.logs, ReadOptions())
    model_directory = options.model and storage.resolve_path(options.model)
    if model_directory:
        versions.resolve_version_directory(model_directory)
    if options.work:
        os.makedirs(options.work, exist_ok=True)

    print(f"Hardware: {describe_hardware()}.\nLogs: {options.logs}.")
    print("A ratio above 1 means that HetMatch is faster. Neither side counts imports or compilation.")
    print(f"\n{TABLE_HEADER}", flush=True)
    with tempfile.TemporaryDirectory(dir=options.work) as temporary_directory:
        scratch_directory = storage.resolve_path(temporary_directory)
        context = BenchmarkContext(
            options.logs, scratch_directory, model_directory, options.keywords, options.effort
        )
        for stage in stages:
            for result in importlib.import_module(STAGE_MODULES[stage]).run_benchmark(context):
                print(result, flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the benchmarks that the command-line `arguments` select."""
    configure_process()  # As the `hetmatch` command does. The peers run in the same process.
    parser = _create_parser()
    try:
        _run_benchmarks(parser.parse_args(arguments))
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
