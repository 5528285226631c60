"""Starts, stops and reads out an experiment."""

import dataclasses
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.evaluate.experiment_readout import Readout, compute_readout, read_experiment_logs
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.logs.suggestion_table import iterate_suggestion_rows
from hetmatch_tf.pipeline import batch_rows, outside_lists, publisher, repair, service
from hetmatch_tf.pipeline.output_directory import PUBLISHED_NAMES, OutputDirectory
from hetmatch_tf.pipeline.publication_lock import lock_publication
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.policy.eligibility import WITHDRAWAL_CODES
from hetmatch_tf.query import validate_text
from hetmatch_tf.registry import experiments, versions
from hetmatch_tf.registry.blocks import BlockStore
from hetmatch_tf.registry.experiments import ADS_FILE, BIDS_FILE, EXPERIMENTS, TABLE_FILE, Arm, Experiment
from hetmatch_tf.registry.versions import SUGGESTIONS, Version

_SALT_BYTES = 8


def start_experiment(
    output_path: str,
    control: int | str,
    treatment: int | str,
    treatment_share: float = 0.5,
    salt: str = "",
    read_options: ReadOptions | None = None,
) -> Experiment:
    """Splits the advertisers between two arms, in `suggestions/`, in batch scoring and in running servers.

    Args:
        output_path: The `--out` of a run.
        control: A version's number, or the path of an outside table with `ad_id`, `keyword` and `rank`.
        treatment: The same for the other arm. At most one arm may be a table.
        treatment_share: The expected fraction of the advertisers in `treatment`.
        salt: Determines the split. If it is empty, a random one is chosen.
        read_options: How to read the table.

    Returns:
        The stored experiment.

    Raises:
        InputError: An argument is invalid, an experiment is running, an arm would have no advertiser, or
            another run holds the lock.
    """
    if not 0 < treatment_share < 1:
        raise InputError(f"--treatment_share must be above 0 and below 1, not {treatment_share}.")
    validate_text("--salt", salt)
    table_paths = [arm for arm in (control, treatment) if isinstance(arm, str)]
    if len(table_paths) > 1:
        raise InputError(f"--control={control} or --treatment={treatment} must be a version number.")
    # Locking writes to the directory, so one without a model is rejected first.
    versions.resolve_version_directory(output_path)

    output_directory = OutputDirectory(output_path)
    path = output_directory.path
    with output_directory.acquire_lock(PUBLISHED_NAMES):
        if running_experiment := experiments.read_running_experiment(path):
            service.publish_versions(output_directory)  # Its start may have been interrupted.
            raise InputError(
                f"Experiment {running_experiment.number} is running. `hetmatch experiment stop` ends it."
            )
        numbers = sorted({arm for arm in (control, treatment) if isinstance(arm, int)}, reverse=True)
        arm_versions = [_prepare_version(output_directory, number) for number in numbers]
        graphs = [Graph.from_artifacts(Artifacts.from_directory(arm.directory)) for arm in arm_versions]
        files = {BIDS_FILE: _read_bids(graphs, Version.load(path))}
        if table_paths:
            files[TABLE_FILE] = _read_table(table_paths[0], read_options or ReadOptions(), graphs[0])
            _report_refused_rows(files[TABLE_FILE], arm_versions[0], path)

        with lock_publication(path):
            table_number = publisher.get_next_version_number(path)
            experiment = Experiment(
                path,
                max(versions.list_numbered_directories(f"{path}/{EXPERIMENTS}"), default=0) + 1,
                _create_arm(control, table_number),
                _create_arm(treatment, table_number),
                treatment_share,
                salt or secrets.token_hex(_SALT_BYTES),
                _format_current_time(),
            )
            files[ADS_FILE] = experiment.assign_ads(experiments.merge_owners(graph.ads for graph in graphs))
            _validate_assignments(files[ADS_FILE], treatment_share)
            for name, table in files.items():
                storage.write_table(f"{experiment.directory}/{name}", table)
            experiment.write_definition()
        service.publish_versions(output_directory)
    return experiment


def stop_experiment(output_path: str) -> Experiment:
    """Gives every advertiser the serving version again. It works while a run is in progress.

    Repeating an interrupted call completes it.

    Args:
        output_path: The `--out` of a run.

    Returns:
        The latest experiment, with its `end_time`.

    Raises:
        InputError: No experiment was ever started, or a file of another program would be replaced.
    """
    path = storage.resolve_path(output_path)
    experiment = load_experiment(path)
    if experiment.end_time is None:
        experiment = dataclasses.replace(experiment, end_time=_format_current_time())
        with lock_publication(path):
            experiment.write_definition()
    service.apply_blocks(path)
    return experiment


def load_experiment(output_path: str, number: int | None = None) -> Experiment:
    """Reads a running or a stopped experiment.

    Args:
        output_path: The `--out` of a run.
        number: The experiment's number. None or 0 selects the latest one.

    Returns:
        The experiment.

    Raises:
        InputError: There is no such experiment.
    """
    path = storage.resolve_path(output_path)
    experiment = Experiment.read(path, number) if number else experiments.read_latest_experiment(path)
    if experiment is None:
        name = f"experiment {number}" if number else "experiment"
        raise InputError(f"{path} has no {name}. `hetmatch experiment start` begins one.")
    return experiment


def read_out_experiment(
    experiment: Experiment, logs_path: str, options: ReadOptions | None = None
) -> Readout:
    """Measures the arms on later logs. It writes nothing.

    Args:
        experiment: The result of `load_experiment`.
        logs_path: A logs directory that covers the experiment's period.
        options: The read options. `since` and `until` replace the experiment's start and end.

    Returns:
        The readout.

    Raises:
        InputError: The logs are invalid or cover another period, or they have no `shown` feedback and an
            arm's version has been deleted.
    """
    logs = read_experiment_logs(experiment, logs_path, options or ReadOptions())
    return compute_readout(experiment, logs, _iterate_published_lists(experiment))


def _iterate_published_lists(experiment: Experiment) -> Iterator[pl.DataFrame]:
    rules = BlockStore(experiment.output_path).read_rules()
    tables_by_version = {
        version.number: _iterate_unblocked_rows(version, rules) for version in experiment.load_versions()
    }
    yield from batch_rows.iterate_experiment_rows(
        experiment, experiment.read_assignments(), tables_by_version, rules
    )


def _iterate_unblocked_rows(version: Version, block_rules: pl.DataFrame) -> Iterator[pl.DataFrame]:
    policy = batch_rows.open_policy(version, block_rules)
    for table in batch_rows.iterate_shards(f"{version.directory}/score/{SUGGESTIONS}", version.number):
        yield table.filter(~np.isin(policy.check_texts(table["ad_id"], table["keyword"]), WITHDRAWAL_CODES))


def _create_arm(source: int | str, table_number: int) -> Arm:
    return Arm(source) if isinstance(source, int) else Arm(table_number, storage.resolve_path(source))


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _prepare_version(output_directory: OutputDirectory, number: int) -> Version:
    """Repairs and scores a version."""
    if number < 1:
        raise InputError(f"Version numbers start at 1. Received: {number}.")
    version = Version.load(output_directory.path, number)
    repair.repair_version(output_directory, version)
    if not version.has_suggestions():
        service.add_scores(
            output_directory, RescoringStages(output_directory, version, version.settings), version
        )
    return version


def _read_bids(arm_graphs: list[Graph], serving_version: Version) -> pl.DataFrame:
    """Returns the pairs that are known to have a bid at the start. They cannot be adopted."""
    tables = []
    for graph in [*arm_graphs, Graph(f"{serving_version.directory}/graph")]:
        bids = graph.get_direct_edges("ad_bid")
        ad_ids = graph.read_ids("ad").gather(bids.row_indices)
        tables.append(pl.DataFrame([ad_ids, graph.read_ids("keyword").gather(bids.values)]))
    return pl.concat(tables).unique()


def _read_table(path: str, options: ReadOptions, graph: Graph) -> pl.DataFrame:
    """Returns `ad_id` and `keyword`, sorted by ad and then by rank, for the ads whose owner `graph` has."""
    tables = list(iterate_suggestion_rows(path, options))
    if not any(table.height for table in tables):
        raise InputError(f"{path} has no rows.")
    rows = pl.concat(tables).sort("ad_id", "position", nulls_last=True, maintain_order=True)
    rows = rows.select("ad_id", "keyword").unique(maintain_order=True)
    known_rows = rows.join(graph.ads, "ad_id", "semi", maintain_order="left")
    if known_rows.is_empty():
        raise InputError(
            f"{path} has none of the model's ads. Its first ad_id is {rows['ad_id'][0]!r}, "
            f"and the model's is {graph.ads['ad_id'][0]!r}."
        )
    known_ad_count = known_rows["ad_id"].n_unique()
    progress.log_message(f"The table has lists for {known_ad_count:,} of the model's {len(graph.ads):,} ads.")
    if unknown_ad_count := rows["ad_id"].n_unique() - known_ad_count:
        progress.log_message(f"It also has {unknown_ad_count:,} ads that the model lacks. They are left out.")
    return known_rows


def _report_refused_rows(rows: pl.DataFrame, version: Version, output_path: str) -> None:
    policy = batch_rows.open_policy(version, BlockStore(output_path).read_rules())
    exclude = version.settings.suggest.exclude
    if refused_count := len(rows) - len(outside_lists.filter_eligible_rows(rows, policy, exclude)):
        progress.log_message(
            f"{refused_count:,} of its {len(rows):,} rows are not offered, as in version {version.number}: "
            f"they are blocked, rejected or private, or --exclude={exclude} omits them."
        )


def _validate_assignments(assignments: pl.DataFrame, treatment_share: float) -> None:
    if assignments["arm"].n_unique() == 1:
        advertiser_count = assignments.select(build_advertiser_key().n_unique()).item()
        raise InputError(
            f"With --treatment_share={treatment_share}, all {advertiser_count:,} advertisers are in the "
            f"{assignments['arm'][0]} arm. An experiment needs advertisers in both."
        )
