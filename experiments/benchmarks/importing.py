"""Times the import of a generated search-term report beside `polars.read_csv` of the same file.

python -m experiments.benchmarks.importing [--rows N] [--scale 10] [--files N] [--work DIR]

Each size is measured in a new process, after a warm-up import, so that start-up is excluded and the peak
memory is its own.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from experiments.benchmarks.common import measure_seconds
from hetmatch_tf.core.process import configure_process
from hetmatch_tf.logs import ReadOptions
from hetmatch_tf.platforms import import_reports

SEED = 0
WORD_COUNT = 5_000
ROWS_PER_TERM = 4
ROWS_PER_AD_GROUP = 500
AD_GROUPS_PER_CAMPAIGN = 20
KEYWORDS_PER_AD_GROUP = 10
DAY_COUNT = 30
ROWS_PER_SMALL_FILE = 100
TABLE_HEADER = (
    "| files | rows | import (s) | Polars (s) | import / Polars | peak memory (MiB) |\n" + "| --- " * 6 + "|"
)


class Measurement(NamedTuple):
    """The median durations in seconds, and the peak resident memory of the process during the imports."""

    import_seconds: float
    read_seconds: float
    peak_mebibytes: float


def generate_phrases(count: int, word_count: int, generator: np.random.Generator) -> pl.Series:
    """Returns `count` phrases of `word_count` random words."""
    letters = generator.choice(list("abdeiklmnoprstu"), (WORD_COUNT, 5))
    words = pl.Series(["".join(word) for word in letters])
    columns = [pl.lit(words.gather(generator.integers(WORD_COUNT, size=count))) for _ in range(word_count)]
    return pl.select(pl.concat_str(columns, separator=" ")).to_series()


def generate_report(row_count: int) -> pl.DataFrame:
    """Returns a daily Google Ads search-term report in which every row has a click."""
    generator = np.random.default_rng(SEED)
    ad_group_count = max(row_count // ROWS_PER_AD_GROUP, 1)
    terms = generate_phrases(max(row_count // ROWS_PER_TERM, 1), 3, generator)
    keywords = generate_phrases(ad_group_count * KEYWORDS_PER_AD_GROUP, 2, generator)
    term_indices = generator.integers(len(terms), size=row_count)
    keyword_indices = term_indices % len(keywords)
    ad_group_indices = pl.Series(keyword_indices // KEYWORDS_PER_AD_GROUP)
    day_offsets = pl.Series(generator.integers(DAY_COUNT, size=row_count))
    clicks = generator.geometric(0.5, row_count)
    columns = {
        "Day": pl.lit(date(2026, 5, 1)) + pl.duration(days=day_offsets),
        "Search term": terms.gather(term_indices),
        "Match type": pl.Series(["Exact match", "Phrase match", "Broad match"]).gather(term_indices % 3),
        "Campaign": "Campaign " + (ad_group_indices // AD_GROUPS_PER_CAMPAIGN).cast(pl.String),
        "Ad group": "Group " + ad_group_indices.cast(pl.String),
        "Keyword": keywords.gather(keyword_indices),
        "Clicks": pl.Series(clicks),
        "Impr.": pl.Series(clicks + generator.geometric(0.05, row_count)),
        "Cost": pl.Series(clicks * generator.uniform(0.1, 2, row_count)).round(2),
        "Conversions": pl.Series(generator.binomial(clicks, 0.03)),
    }
    return pl.select(**columns)


def write_reports(directory: Path, row_count: int, file_count: int) -> list[str]:
    """Divides one generated report among `file_count` files by ad group, and returns their paths."""
    report = generate_report(row_count)
    if file_count > 1:
        report = report.sort("Ad group", "Search term")
    paths = []
    for index, rows in enumerate(report.iter_slices(row_count // file_count)):
        paths.append(str(directory / f"terms-{row_count}-{file_count}-{index}.csv"))
        rows.write_csv(paths[-1])
    return paths


def read_peak_mebibytes() -> float:
    """Returns this process's peak resident memory. Unlike `ru_maxrss`, it excludes the parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure_import(paths: list[str], warm_up_paths: list[str], run_count: int) -> Measurement:
    """Imports `paths` and reads them with Polars, `run_count` times each."""
    configure_process()  # As the `hetmatch` command does.
    run_indices = itertools.count()
    with tempfile.TemporaryDirectory(dir=Path(paths[0]).parent) as directory:

        def import_files(report_paths: list[str]) -> None:
            import_reports(report_paths, f"{directory}/{next(run_indices)}", ReadOptions())

        import_files(warm_up_paths)
        import_seconds = [measure_seconds(lambda: import_files(paths)) for _ in range(run_count)]
    peak_mebibytes = read_peak_mebibytes()
    read_seconds = [measure_seconds(lambda: list(map(pl.read_csv, paths))) for _ in range(run_count)]
    return Measurement(statistics.median(import_seconds), statistics.median(read_seconds), peak_mebibytes)


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table with a row for each size that the command-line `arguments` select."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--rows", type=int, default=1_000_000, help="default: %(default)s; 0 skips the report"
    )
    parser.add_argument(
        "--files", type=int, default=0, help=f"also import files of {ROWS_PER_SMALL_FILE} rows"
    )
    parser.add_argument(
        "--scale", type=int, default=1, help="also measure this multiple of --rows and --files"
    )
    parser.add_argument("--runs", type=int, default=3, help="the number of runs of which the median is taken")
    parser.add_argument("--work", help="the parent of the scratch directory, which is removed at the end")
    options = parser.parse_args(arguments)
    if min(options.rows, options.files) < 0 or min(options.scale, options.runs) < 1:
        parser.error("--rows and --files must not be negative, and --scale and --runs must be positive.")

    factors = sorted({1, options.scale})
    sizes = [(1, options.rows * factor) for factor in factors if options.rows]
    file_counts = [options.files * factor for factor in factors if options.files]
    sizes += [(file_count, file_count * ROWS_PER_SMALL_FILE) for file_count in file_counts]
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory(dir=options.work) as directory:
        warm_up_paths = write_reports(Path(directory), ROWS_PER_AD_GROUP, 1)
        for file_count, row_count in sizes:
            paths = write_reports(Path(directory), row_count, file_count)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                result = executor.submit(measure_import, paths, warm_up_paths, options.runs).result()
            print(
                f"| {file_count:,} | {row_count:,} | {result.import_seconds:.2f} | {result.read_seconds:.2f} "
                f"| {result.import_seconds / result.read_seconds:.1f} | {result.peak_mebibytes:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
