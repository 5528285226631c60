"""Time and recall of each way to update a model overnight, beside a full run on the same logs.

python -m experiments.benchmarks.nightly --logs DIR [-- FLAGS]

`--logs` comes from `hetmatch generate`. Its last clicks are held out, and a backtest on them gives each
model's Recall@20. `FLAGS` go to every `hetmatch run`.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import polars as pl

import hetmatch_tf
from experiments.benchmarks.common import describe_hardware, measure_command, scan_generated_tables

HELD_OUT_FRACTION = 0.15
# The previous night's logs lack this fraction of the ads, and also this fraction of the latest clicks.
NEW_FRACTION = 0.03
WARM_START_FLAGS = ("--warm_start", "--steps=30")

Tables = dict[str, pl.LazyFrame]


def drop_latest_clicks(tables: Tables, fraction: float) -> Tables:
    """Returns the tables as they were before the last `fraction` of the ad clicks."""
    times = tables["ad_clicks"].select("time").collect()["time"].sort()
    cutoff = times[round(len(times) * (1 - fraction))]
    return tables | {
        name: tables[name].filter(pl.col("time") < cutoff) for name in ("ad_clicks", "item_clicks")
    }


def drop_ads(tables: Tables, fraction: float) -> Tables:
    """Returns the tables without any row of a random `fraction` of the ads."""
    ad_ids = tables["ads"].select("ad_id").collect()["ad_id"].sample(fraction=fraction, seed=0)
    is_kept = ~pl.col("ad_id").is_in(ad_ids.implode()).fill_null(False)
    return {
        name: table.filter(is_kept) if "ad_id" in table.collect_schema() else table
        for name, table in tables.items()
    }


def write_logs(tables: Tables, directory: Path) -> int:
    """Writes a logs directory, and returns its number of rows."""
    directory.mkdir()
    for name, table in tables.items():
        table.sink_parquet(directory / f"{name}.parquet")
    return sum(table.select(pl.len()).collect().item() for table in tables.values())


def _time_hetmatch(*arguments: str) -> float:
    seconds, _ = measure_command([sys.executable, "-m", "hetmatch_tf", *arguments])
    return seconds


def _run_benchmark(logs: Path, run_flags: Sequence[str], directory: Path) -> None:
    current_tables = drop_latest_clicks(scan_generated_tables(logs), HELD_OUT_FRACTION)
    previous_tables = drop_ads(drop_latest_clicks(current_tables, NEW_FRACTION), NEW_FRACTION)
    row_count = write_logs(current_tables, directory / "current")
    previous_row_count = write_logs(previous_tables, directory / "previous")
    print(f"Hardware: {describe_hardware()}.")
    print(f"{1 - previous_row_count / row_count:.1%} of {row_count:,} rows are new.\n")
    print(f"| job | seconds | ratio | Recall@20 |\n{'| --- ' * 4}|", flush=True)

    previous_model, model = directory / "previous_model", directory / "model"
    _time_hetmatch("run", f"--logs={directory}/previous", f"--out={previous_model}", *run_flags)
    run_arguments = ["run", f"--logs={directory}/current", f"--out={model}", *run_flags]

    def print_row(label: str, seconds: float, version: int) -> None:
        # Naming the version fails if the job's model was held back.
        result = hetmatch_tf.backtest(str(model), str(logs), version=version)
        recall = result.get_estimate("recall@20").value
        print(f"| {label} | {seconds:.0f} | {full_seconds / seconds:.1f}x | {recall:.3f} |", flush=True)

    full_seconds = _time_hetmatch(*run_arguments)
    print_row("run, in a new directory", full_seconds, version=1)
    updates = {
        "score --logs": ["score", f"--logs={directory}/current", f"--model={model}"],
        f"run {' '.join(WARM_START_FLAGS)}": [*run_arguments, *WARM_START_FLAGS],
        "run": run_arguments,
    }
    for label, arguments in updates.items():
        shutil.rmtree(model)
        shutil.copytree(previous_model, model)
        print_row(label, _time_hetmatch(*arguments), version=2)


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--logs", type=Path, required=True, help="logs from `hetmatch generate`")
    parser.add_argument("run_flags", nargs="*", metavar="FLAGS")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as directory:
        _run_benchmark(options.logs, options.run_flags, Path(directory))


if __name__ == "__main__":
    main()
