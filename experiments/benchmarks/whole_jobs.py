"""Time, peak memory and Recall@20 of whole jobs: `hetmatch run` beside other programs, on the same logs.

python -m experiments.benchmarks.whole_jobs --set DIR --out DIR [--run NAME=FLAGS]... [--peer NAME=COMMAND]...

A data set has `logs/` and `truth.parquet`, the test pairs. In a peer's command, `{set}` stands for that
directory, and `{out}` for the Parquet file of `ad_id`, `keyword` and `rank` that it must write. The results
of other data sets in `--out` are kept, so that each set can have its own jobs.
"""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from experiments.benchmarks.common import describe_hardware, measure_command
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import ReadOptions, open_logs, read_split
from hetmatch_tf.report.charts import COLORS

RECALL_CUTOFF = 20
PAIR_COLUMNS = ["ad_id", "keyword"]
# A test pair is new to its ad, and is compared as a string.
_RUN_FLAGS = ("--exclude=seen", "--nofold_variants")
_PANEL_INCHES = 3.2


class Job(NamedTuple):
    """A program to measure.

    Attributes:
        name: Its label.
        command: Its arguments, with the placeholders `{set}` and `{out}`.
        suggestions_path: The Parquet files that it writes, with the placeholder `{out}`.
    """

    name: str
    command: list[str]
    suggestions_path: str


def create_run_job(name: str, flags: str) -> Job:
    """Returns the job of `hetmatch run` with some more `flags`."""
    command = [sys.executable, "-m", "hetmatch_tf", "run", "--logs={set}/logs", "--out={out}", *_RUN_FLAGS]
    return Job(name, [*command, *shlex.split(flags)], "{out}/suggestions/*.parquet")


def compute_recall(data_set: Path, suggestions_path: str) -> float:
    """Returns the fraction of the test pairs in their ad's first rows. Logged pairs take no row."""
    test_pairs = pl.read_parquet(data_set / "truth.parquet", columns=PAIR_COLUMNS)
    splits = open_logs(str(data_set / "logs"), ReadOptions()).splits
    logged_pairs = pl.concat(
        read_split(split).rows.select(PAIR_COLUMNS)
        for split in splits
        if split.table in ("ad_clicks", "bids")
    )
    top_pairs = (
        pl.scan_parquet(suggestions_path)
        .select(pl.col(PAIR_COLUMNS).cast(pl.String), "rank")
        .join(test_pairs.lazy(), "ad_id", "semi")
        .join(logged_pairs.lazy(), PAIR_COLUMNS, "anti")
        .filter(pl.col("rank").rank("ordinal").over("ad_id") <= RECALL_CUTOFF)
        .collect()
    )
    return len(test_pairs.join(top_pairs, PAIR_COLUMNS, "semi")) / len(test_pairs)


def measure_job(job: Job, data_set: Path) -> dict[str, str | float]:
    """Runs one job on one data set, and returns its row of the result table."""
    with tempfile.TemporaryDirectory() as directory:

        def fill_placeholders(text: str) -> str:
            return text.replace("{set}", str(data_set)).replace("{out}", f"{directory}/out")

        seconds, gigabytes = measure_command(list(map(fill_placeholders, job.command)))
        recall = compute_recall(data_set, fill_placeholders(job.suggestions_path))
    return {"set": data_set.name, "job": job.name, "seconds": seconds, "peak_gb": gigabytes, "recall": recall}


def measure_jobs(jobs: Sequence[Job], data_set: Path, run_count: int) -> list[dict[str, str | float]]:
    """Returns each job's row with its median time. The jobs alternate, as a machine's speed can drift."""
    rows = pl.DataFrame([measure_job(job, data_set) for _ in range(run_count) for job in jobs])
    summary = rows.group_by("set", "job", maintain_order=True).agg(
        pl.median("seconds"), pl.max("peak_gb"), pl.median("recall")
    )
    return summary.to_dicts()


def plot_results(results: pl.DataFrame, path: Path) -> None:
    """Draws recall against time, with a panel for each data set."""
    rows_by_set = results.partition_by("set", as_dict=True)
    job_names = results["job"].unique(maintain_order=True).to_list()
    figure = Figure((_PANEL_INCHES * len(rows_by_set), _PANEL_INCHES), layout="constrained")
    panels = figure.subplots(1, len(rows_by_set), squeeze=False)[0]
    markers = {}
    for axes, ((set_name,), rows) in zip(panels, rows_by_set.items(), strict=True):
        for name, seconds, recall in rows.select("job", "seconds", "recall").rows():
            color = COLORS[job_names.index(name) % len(COLORS)]
            markers[name] = axes.scatter(seconds, recall, color=color)
        axes.set(title=set_name, xlabel="seconds", xscale="log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(0.15)
    panels[0].set_ylabel(f"Recall@{RECALL_CUTOFF}")
    figure.legend(markers.values(), markers, loc="outside lower center", ncols=len(markers), frameon=False)
    figure.savefig(path)


def _parse_named_value(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, but received {text!r}")
    return name, value


def _run_benchmark(options: argparse.Namespace) -> None:
    for data_set in options.set:
        if not (data_set / "truth.parquet").is_file() or not (data_set / "logs").is_dir():
            raise InputError(f"--set={data_set} must contain logs/ and truth.parquet.")
    jobs = [Job(name, shlex.split(command), "{out}") for name, command in options.peer]
    jobs += [create_run_job(name, flags) for name, flags in options.run]
    if not jobs:
        raise InputError("Pass at least one --run or --peer.")
    if options.runs < 1:
        raise InputError(f"--runs must be at least 1, not {options.runs}.")

    options.out.mkdir(parents=True, exist_ok=True)
    print(f"Hardware: {describe_hardware()}.\n")
    print(f"| data set | job | seconds | peak GB | Recall@{RECALL_CUTOFF} |\n{'| --- ' * 5}|", flush=True)
    table_path = options.out / "jobs.csv"
    rows = (
        pl.read_csv(table_path, schema_overrides={"set": pl.String}).to_dicts() if table_path.exists() else []
    )
    rows = [row for row in rows if row["set"] not in {data_set.name for data_set in options.set}]
    for data_set in options.set:
        for row in measure_jobs(jobs, data_set, options.runs):
            print(
                "| {set} | {job} | {seconds:.0f} | {peak_gb:.1f} | {recall:.3f} |".format(**row), flush=True
            )
            rows.append(row)
            pl.DataFrame(rows).write_csv(table_path)
    plot_results(pl.DataFrame(rows), options.out / "jobs.png")


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table, and writes `jobs.csv` and `jobs.png`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--set", type=Path, action="append", required=True, help="a data set; repeatable")
    parser.add_argument("--out", type=Path, required=True, help="the directory for the table and the chart")
    parser.add_argument("--runs", type=int, default=1, help="runs of each job; the median time counts")
    for name, value in (("run", "FLAGS"), ("peer", "COMMAND")):
        parser.add_argument(
            f"--{name}", type=_parse_named_value, action="append", default=[], metavar=f"NAME={value}"
        )
    try:
        _run_benchmark(parser.parse_args(arguments))
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
