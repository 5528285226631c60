"""Writes the suggestions that users read. Unlike a stored `score` stage, each row names its version."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.variant_groups import extend_rejections_to_groups
from hetmatch_tf.pipeline import outside_lists
from hetmatch_tf.policy.eligibility import EligibilityPolicy
from hetmatch_tf.registry.blocks import DecisionStore, get_output_path
from hetmatch_tf.registry.experiments import TABLE_FILE, Experiment
from hetmatch_tf.registry.versions import Version

_TABLE_ADS_PER_SHARD = 8192


def iterate_shards(directory: str, version_number: int) -> Iterator[pl.DataFrame]:
    """Reads a directory of suggestions.

    Args:
        directory: The output of `score_ads`.
        version_number: The version that scored them.

    Yields:
        Each shard, with the last column `version`.
    """
    for path in sorted(file.path for file in storage.list_files(directory)):
        if path.endswith(".parquet"):
            yield _add_version(storage.read_table(path), version_number)


def write_shards(tables: Iterable[pl.DataFrame], directory: str) -> None:
    """Writes each table as one Parquet file.

    Args:
        tables: Tables with the same columns.
        directory: Receives `part-NNNNN.parquet`.
    """
    for index, table in enumerate(tables):
        storage.write_table(f"{directory}/part-{index:05d}.parquet", table)


def iterate_experiment_rows(
    experiment: Experiment,
    assignments: pl.DataFrame,
    tables_by_version: Mapping[int, Iterator[pl.DataFrame]],
    block_rules: pl.DataFrame,
    table_settings: SuggestSettings | None = None,
) -> Iterator[pl.DataFrame]:
    """Gives each ad the rows of its arm.

    Args:
        experiment: The experiment.
        assignments: The `ad_id` and `version` of the ads to include.
        tables_by_version: The result of `iterate_shards` for each of `experiment.model_numbers`.
        block_rules: The table of the block store, for an outside table.
        table_settings: The `top_k` and `exclude` of an outside table. None uses those of the other arm.

    Yields:
        Shards with the same columns, even if one arm is from a release that had fewer.
    """
    tables_by_version = dict(tables_by_version)
    if arm := experiment.table_arm:
        ads = assignments.filter(version=arm.version)
        tables = _iterate_table_rows(experiment, ads, block_rules, table_settings)
        tables_by_version[arm.version] = (_add_version(table, arm.version) for table in tables)

    first_tables = {number: next(tables) for number, tables in tables_by_version.items()}
    empty_table = pl.concat([table.clear() for table in first_tables.values()], how="diagonal_relaxed")
    schema = empty_table.select(pl.exclude("version"), "version").schema
    for number, tables in tables_by_version.items():
        ads = assignments.filter(version=number).select("ad_id")
        for table in itertools.chain([first_tables.pop(number)], tables):
            rows = table.join(ads, "ad_id", "semi", maintain_order="left")
            yield pl.concat([schema.to_frame(), rows], how="diagonal_relaxed")


def open_policy(version: Version, block_rules: pl.DataFrame) -> EligibilityPolicy:
    """Loads a version's eligibility rules, without TensorFlow.

    Args:
        version: The version.
        block_rules: The table of the block store.

    Returns:
        The policy, which also applies `block_rules` and the rejections of the latest run.
    """
    artifacts = Artifacts.from_directory(version.directory)
    graph = Graph.from_artifacts(artifacts)
    decisions = DecisionStore(get_output_path(version.directory)).read_rules()
    graph.policy.follow_blocks(lambda: block_rules)
    graph.policy.follow_decisions(lambda: decisions)
    if not graph.policy.get_rejections().is_empty:
        extend_rejections_to_groups(graph, artifacts.embed)
    return graph.policy


def _iterate_table_rows(
    experiment: Experiment, ads: pl.DataFrame, block_rules: pl.DataFrame, settings: SuggestSettings | None
) -> Iterator[pl.DataFrame]:
    """Yields at least one shard."""
    (version,) = experiment.load_versions()
    settings = settings or version.settings.suggest
    policy = open_policy(version, block_rules)
    table = storage.read_table(f"{experiment.directory}/{TABLE_FILE}")
    table = table.join(ads, "ad_id", "semi", maintain_order="left")
    shard_indices = table["ad_id"].rle_id() // _TABLE_ADS_PER_SHARD
    for rows in table.with_columns(shard=shard_indices).partition_by("shard") or [table]:
        eligible_rows = outside_lists.filter_eligible_rows(rows, policy, settings.exclude)
        yield outside_lists.format_suggestions(eligible_rows, settings.top_k)


def _add_version(table: pl.DataFrame, number: int) -> pl.DataFrame:
    return table.with_columns(version=pl.lit(number, pl.Int32))
