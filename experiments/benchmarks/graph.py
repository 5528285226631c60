"""Log rows/s for counting pairs and finding each node's top m neighbours, in both directions.

All three ways read the same Parquet files of ids and counts, and write their result as Parquet.
"""

import functools
import math
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import polars as pl
import pyarrow as pa

from experiments.benchmarks.common import (
    BenchmarkContext,
    BenchmarkResult,
    measure_seconds,
    measure_warm_seconds,
)
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.parallel import get_cpu_count
from hetmatch_tf.dataflow.runner import beam, run_pipeline
from hetmatch_tf.graph.build import job as graph_job
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs import open_logs, read_split

BEAM_ROWS = 700_000
# Each table's two relations, with the column of their sources.
RELATIONS = {
    "ad_clicks": {"ad_click": "ad_id", "keyword_click": "keyword"},
    "item_clicks": {"item_click": "item_id", "keyword_item": "keyword"},
    "co_clicks": {"ad_co_click": "ad_id", "item_co_click": "item_id"},
}
_EDGE_SCHEMA = pa.schema({"source": pa.string(), "target": pa.string(), "weight": pa.float64()})

Tables = dict[str, pl.DataFrame]


def read_pair_tables(context: BenchmarkContext) -> Tables:
    """The click tables' ids and counts, cleaned, so that the peers have no cleaning to do."""
    logs = open_logs(context.logs_directory, context.settings.read)
    if "ad_clicks" not in logs.columns:
        raise InputError("The graph benchmark counts clicks, so its logs need an ad_clicks table.")
    return {
        table: pl.concat(
            read_split(split).rows.select(*RELATIONS[table].values(), "count").filter(pl.col("count") > 0)
            for split in logs.splits
            if split.table == table
        )
        for table in RELATIONS
        if table in logs.columns
    }


def write_tables(tables: Tables, directory: Path) -> Path:
    """Writes each of `tables` as a Parquet file in `directory`, and returns that directory."""
    directory.mkdir(parents=True)
    for name, table in tables.items():
        table.write_parquet(directory / f"{name}.parquet")
    return directory


def count_with_polars(logs: Path, target: str, neighbour_count: int) -> None:
    """The Polars peer: writes each node's top `neighbour_count` edges in `logs` to `target`."""
    sinks = []
    for file in logs.iterdir():
        relations = RELATIONS[file.stem]
        endpoint_columns = list(relations.values())
        counts = pl.scan_parquet(file).group_by(endpoint_columns).agg(weight=pl.sum("count"))
        for relation, (source, other) in zip(
            relations, (endpoint_columns, endpoint_columns[::-1]), strict=True
        ):
            edges = counts.select("weight", source=source, target=other)
            top_edges = edges.sort("weight", descending=True).group_by("source").head(neighbour_count)
            sinks.append(top_edges.sink_parquet(f"{target}/{relation}.parquet", lazy=True))
    pl.collect_all(sinks)


def _key_by_pair(row: dict[str, Any], first: str, second: str) -> tuple[tuple[str, str], float]:
    return (row[first], row[second]), row["count"]


def _key_by_endpoint(
    pair_count: tuple[tuple[str, str], float], endpoint: int
) -> tuple[str, tuple[float, str]]:
    pair, weight = pair_count
    return pair[endpoint], (weight, pair[1 - endpoint])


def _to_edge_rows(source: str, top_edges: list[tuple[float, str]]) -> list[dict[str, Any]]:
    return [{"source": source, "target": target, "weight": weight} for weight, target in top_edges]


def count_row_by_row(logs: Path, target: str, neighbour_count: int, options: Sequence[str] = ()) -> None:
    """The Beam peer: does the same as `count_with_polars`, one row per element, with Beam `options`."""
    with run_pipeline(options) as pipeline:
        for file in logs.iterdir():
            relations = RELATIONS[file.stem]
            counts = pipeline | file.stem >> (
                beam.io.ReadFromParquet(str(file))
                | beam.Map(_key_by_pair, *relations.values())
                | beam.CombinePerKey(sum)
            )
            for endpoint, relation in enumerate(relations):
                counts | relation >> (
                    beam.Map(_key_by_endpoint, endpoint)
                    | beam.combiners.Top.PerKey(neighbour_count)
                    | beam.FlatMapTuple(_to_edge_rows)
                    | beam.io.WriteToParquet(
                        f"{target}/{relation}.parquet", _EDGE_SCHEMA, shard_name_template=""
                    )
                )


def _measure_pipeline_seconds(context: BenchmarkContext, logs: Path) -> float:
    """Times the real stage until its last pipeline ends, when the edges have been written."""
    end_times = []

    @contextmanager
    def run_timed_pipeline(arguments: Sequence[str]) -> Iterator[beam.Pipeline]:
        with run_pipeline(arguments) as pipeline:
            yield pipeline
        end_times.append(time.perf_counter())

    with (
        tempfile.TemporaryDirectory(dir=context.scratch_directory) as target,
        mock.patch.object(graph_job, "run_pipeline", run_timed_pipeline),
    ):
        start_time = time.perf_counter()
        context.build_graph(str(logs), target)
    return end_times[-1] - start_time


def _measure_row_by_row_rate(
    tables: Tables, subset_divisor: int, directory: Path, neighbour_count: int
) -> float:
    """Measures on 1/`subset_divisor` of the ads and items, in the faster of two process modes."""
    subset_tables = {
        name: table.filter(pl.nth(0).hash() % subset_divisor == 0) for name, table in tables.items()
    }
    one_row_logs = write_tables({name: table.head(1) for name, table in tables.items()}, directory / "few")
    subset_logs = write_tables(subset_tables, directory / "subset")

    def measure_peer_seconds(options: Sequence[str]) -> float:
        _, startup_seconds, total_seconds = (
            measure_seconds(
                functools.partial(
                    count_row_by_row, logs, tempfile.mkdtemp(dir=directory), neighbour_count, options
                )
            )
            for logs in (one_row_logs, one_row_logs, subset_logs)
        )
        # On all the rows it pays for its start-up, as ours does.
        return (
            total_seconds - startup_seconds
            if subset_divisor > 1 and total_seconds > startup_seconds
            else total_seconds
        )

    processes = ["--direct_running_mode=multi_processing", f"--direct_num_workers={get_cpu_count()}"]
    return sum(map(len, subset_tables.values())) / min(
        measure_peer_seconds([]), measure_peer_seconds(processes)
    )


def run_benchmark(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yields rows/s for edge counting and for the whole graph stage, each beside both peers."""
    tables = read_pair_tables(context)
    directory = Path(context.scratch_directory, "pairs")
    neighbour_count = context.settings.sample.neighbours
    logs = write_tables(tables, directory / "logs")
    row_count = sum(map(len, tables.values()))
    subset_divisor = math.ceil(row_count / (BEAM_ROWS * context.effort))
    beam_rate = _measure_row_by_row_rate(tables, subset_divisor, directory, neighbour_count)
    polars_rate = row_count / measure_warm_seconds(
        lambda: count_with_polars(logs, str(directory), neighbour_count)
    )
    _measure_pipeline_seconds(context, logs)  # Warm-up.
    our_rate = row_count / statistics.median(_measure_pipeline_seconds(context, logs) for _ in range(3))

    note = f"{row_count:,} click rows. Ours also indexes nodes, and writes statistics and a training variant."
    if subset_divisor > 1:
        note += f" The peer gets 1/{subset_divisor} of the rows, and its start-up is not counted."
    yield BenchmarkResult(
        "graph, counts and top m", "row by row in Beam", our_rate, beam_rate, "rows/s", note
    )
    yield BenchmarkResult("graph, counts and top m", "Polars alone", our_rate, polars_rate, "rows/s")

    total_rows = sum(Graph(context.prepare_graph()).metadata["rows"].values())
    stage_seconds = measure_seconds(lambda: context.build_graph(context.logs_directory, f"{directory}/whole"))
    stage_rate = total_rows / stage_seconds
    note = f"{total_rows:,} rows. Ours adds text, holdout, categories and other relations; the peers do not."
    yield BenchmarkResult("graph, whole stage", "row by row in Beam", stage_rate, beam_rate, "rows/s", note)
    yield BenchmarkResult("graph, whole stage", "Polars alone", stage_rate, polars_rate, "rows/s")
