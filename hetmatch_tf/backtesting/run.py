"""Runs a backtest from the version and the later logs to its output files."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.forecast import BIN_EDGES, ForecastTotals
from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.incumbents import measure_popularity, measure_table
from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY, KeywordKeys
from hetmatch_tf.backtesting.later_logs import LaterLogs, add_ad_features, find_training_end, read_later_logs
from hetmatch_tf.backtesting.metrics import HETMATCH, compute_metrics
from hetmatch_tf.backtesting.notes import list_method_notes, list_period_notes
from hetmatch_tf.backtesting.output import validate_output_directory, write_results
from hetmatch_tf.backtesting.pair_ranks import PairRanks
from hetmatch_tf.backtesting.result import BacktestResult
from hetmatch_tf.backtesting.slices import ALL_ADS, AdColumns, list_column_slices, list_general_slices
from hetmatch_tf.backtesting.version_lists import VersionLists
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs import open_logs
from hetmatch_tf.logs.suggestion_table import SuggestionTable
from hetmatch_tf.match.variant_groups import VariantGroups
from hetmatch_tf.registry.versions import Version

POPULARITY = "popularity"
MAX_INCUMBENTS = 6

_INHERITED_READ_SETTINGS = ("columns", "date_order", "decimal", "encoding", "max_damaged_share")
_METHOD_NAME = re.compile(r"\w[\w .+-]{0,39}")


def run_backtest(
    model_path: str,
    logs_path: str,
    output_path: str | None = None,
    incumbents: Mapping[str, Any] | None = None,
    slice_by: Sequence[str] = (),
    version_number: int | None = None,
    read_settings: Mapping[str, Any] | None = None,
) -> BacktestResult:
    """Measures a version and its incumbents on later logs. `docs/backtest.md` has the rules.

    Args:
        model_path: The output directory of a run.
        logs_path: The later logs. Their rows from the training period are ignored.
        output_path: Receives `backtest.csv` and `report.html`. None writes nothing.
        incumbents: The table of each other method, by name: a path, or a Polars or pandas frame. `POPULARITY`
            may have None, for the built-in list. That list is also the default.
        slice_by: See `AdColumns`.
        version_number: The version. None selects the serving version.
        read_settings: Fields of `ReadOptions`. By default the logs have the format of the version's.

    Returns:
        The result.

    Raises:
        InputError: An argument or a file is invalid, or the later logs have no pair that is new to its ad.
    """
    incumbents = incumbents or {POPULARITY: None}
    _validate_incumbents(incumbents)
    version = Version.load(model_path, version_number)
    read_settings = read_settings or {}
    inherited_settings = {name: getattr(version.settings.read, name) for name in _INHERITED_READ_SETTINGS}
    logs = open_logs(logs_path, ReadOptions(**{**inherited_settings, **read_settings}))
    if output_path is not None:
        validate_output_directory(output_path)
    artifacts = Artifacts.from_directory(version.directory)
    graph = Graph.from_artifacts(artifacts)
    ad_columns = AdColumns(graph, logs, slice_by)

    with storage.clean_up_on_sigterm(), create_temporary_directory() as scratch_path:
        tables = _open_tables(incumbents, ReadOptions(**read_settings), scratch_path)
        training_end = find_training_end(graph)
        later_logs = read_later_logs(logs, training_end, f"{scratch_path}/logs")
        truth = GroundTruth(graph, KeywordKeys(graph, VariantGroups.load(graph, artifacts.embed)), later_logs)
        _validate_truth(truth, logs.path)
        truth.new_ads = add_ad_features(truth.new_ads, logs, version.settings.read.features, graph)

        has_weekly_forecasts = "ad_click" in graph.relations and training_end is not None
        forecast = None
        if has_weekly_forecasts and later_logs.day_count:
            forecast = ForecastTotals(truth, later_logs.day_count)
        version_lists = VersionLists(version, truth, forecast)
        version_lists.measure_lists()

        methods = {HETMATCH: version_lists.ranks}
        notes = [*later_logs.notes, *logs.notes, *list_period_notes(truth, later_logs, training_end)]
        for name in incumbents:
            unmatched_count = 0
            if name in tables:
                methods[name], unmatched_count = measure_table(
                    name, tables[name], truth, f"{scratch_path}/lists"
                )
            else:
                methods[name] = measure_popularity(graph, truth, version_lists.new_ad_categories)
            notes += list_method_notes(name, methods[name], truth, unmatched_count)
    notes += list_method_notes(HETMATCH, methods[HETMATCH], truth)

    table = compute_metrics(truth, methods, forecast, _list_slices(truth, methods, ad_columns, later_logs))
    result = BacktestResult(table, version.number, _format_period(later_logs), notes, _list_bins(forecast))
    if output_path is not None:
        write_results(result, output_path)
    return result


def _validate_incumbents(incumbents: Mapping[str, Any]) -> None:
    if len(incumbents) > MAX_INCUMBENTS:
        raise InputError(f"--suggestions names {len(incumbents)} methods. The limit is {MAX_INCUMBENTS}.")
    for name, source in incumbents.items():
        if not isinstance(name, str) or not _METHOD_NAME.fullmatch(name) or name.lower() == HETMATCH:
            raise InputError(
                f"--suggestions: {name!r} is not a valid method name. Write NAME=FILE, where NAME is not "
                f"{HETMATCH} and has up to 40 letters, digits, spaces or any of _.+-"
            )
        if source is None and name != POPULARITY:
            raise InputError(f"--suggestions {name}: write NAME=FILE. Only {POPULARITY} needs no file.")


def _open_tables(
    incumbents: Mapping[str, Any], options: ReadOptions, scratch_path: str
) -> dict[str, SuggestionTable]:
    """Validates each table's header before any long step. A frame is read through a file, like a table."""
    tables = {}
    for index, (name, source) in enumerate(incumbents.items()):
        if source is None:
            continue
        if isinstance(source, str | os.PathLike):
            path = os.fspath(source)
        else:
            path = f"{scratch_path}/frame-{index}.parquet"
            storage.write_table(path, pl.DataFrame(source))
        tables[name] = SuggestionTable(path, options)
    return tables


def _validate_truth(truth: GroundTruth, logs_path: str) -> None:
    if truth.new_pairs[EXACT_KEY].rows.is_empty():
        raise InputError(
            f"--logs={logs_path}: the version already knows all {len(truth.later_pairs.rows):,} pairs of "
            "these logs, so there is nothing to measure. Pass later logs, or an earlier --version."
        )


def _list_slices(
    truth: GroundTruth, methods: Mapping[str, PairRanks], ad_columns: AdColumns, later_logs: LaterLogs
) -> dict[str, np.ndarray]:
    slices = list_general_slices(truth, methods)
    for name in ad_columns.names:
        labels = ad_columns.read_labels(name, truth, later_logs.ads)
        slices |= list_column_slices(name, labels, truth.new_pairs[EXACT_KEY].counts, slices[ALL_ADS])
    return slices


def _format_period(later_logs: LaterLogs) -> str | None:
    period = later_logs.period
    return f"{period.ranges[0][0]:%Y-%m-%d} to {period.end_time:%Y-%m-%d}" if period else None


def _list_bins(forecast: ForecastTotals | None) -> pl.DataFrame:
    if forecast is None or not forecast.bin_totals.any():
        return pl.DataFrame(schema=dict.fromkeys(("minimum", "forecast", "actual"), pl.Float64))
    forecasts, clicks = forecast.bin_totals
    return pl.DataFrame({"minimum": BIN_EDGES, "forecast": forecasts, "actual": clicks})
