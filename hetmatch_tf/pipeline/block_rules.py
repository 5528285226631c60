"""Changes the rules in the block store: those of `hetmatch block`, and the negatives that runs have read."""

from enum import StrEnum, auto

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.graph.feedback import read_decisions_to_store
from hetmatch_tf.policy import rule_tables
from hetmatch_tf.policy.rule_tables import RULE_COLUMNS
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.blocks import BlockStore, DecisionStore, get_output_path


class RuleSource(StrEnum):
    """Where a rule was first seen."""

    COMMAND = auto()  # `hetmatch block`.
    LOGS = auto()  # A `negatives` table.
    VERSION = auto()  # A version of release 0.1.0, which stores only the keywords that its negatives block.


def read_rules(output_path: str) -> pl.DataFrame:
    """Lists the rules of an output directory, without writing to it.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        The table of the block store. Before its first revision, that is the serving version's negatives.
    """
    store = BlockStore(output_path)
    has_revision = store.find_revision() is not None
    rules = store.read_rules()
    if has_revision or not (numbers := versions.list_versions(output_path)):
        return rules
    return _merge_graph_rules(rules, f"{output_path}/{versions.MODELS}/{numbers[-1]}/graph")


def initialize_store(output_path: str) -> None:
    """Stores the serving version's negatives if the store has no revision, so that they outlive it.

    Args:
        output_path: The resolved path of an output directory.
    """
    store = BlockStore(output_path)
    if store.find_revision() is None and not read_rules(output_path).is_empty():
        store.update_rules(lambda _: read_rules(output_path))


def record_negatives(
    output_path: str, graph_directory: str, base_version_directory: str | None = None
) -> None:
    """Adds the negatives of a graph's logs to the block store, and their rejections to the decision store.

    Args:
        output_path: The resolved path of an output directory.
        graph_directory: The graph that was built from the logs.
        base_version_directory: A version that the run continues from. If it is in another output directory,
            that directory's rules are added too.
    """
    initialize_store(output_path)
    store = BlockStore(output_path)
    if base_version_directory and get_output_path(base_version_directory) != output_path:
        base_rules = read_rules(get_output_path(base_version_directory))
        if not base_rules.is_empty():
            store.update_rules(lambda rules: _merge_rules(rules, base_rules))
    if not rule_tables.has_rule_table(graph_directory):
        return
    _record_decisions(output_path, graph_directory)
    if store.find_revision() or not rule_tables.read_graph_rules(graph_directory).is_empty():
        store.update_rules(lambda rules: _merge_graph_rules(rules, graph_directory))


def add_rules(output_path: str, new_rules: pl.DataFrame, graph_directory: str) -> pl.DataFrame:
    """Stores rules of `hetmatch block`.

    Args:
        output_path: The resolved path of an output directory.
        new_rules: A table from `normalize_rules`.
        graph_directory: A graph that has the advertisers of ads.

    Returns:
        Those of `new_rules` that the store did not have.
    """
    added_rules = new_rules

    def merge_new_rules(rules: pl.DataFrame) -> pl.DataFrame:
        nonlocal added_rules
        added_rules = rule_tables.subtract_rules(new_rules, rules)
        rules = _merge_rules(rules, new_rules.with_columns(source=pl.lit(RuleSource.COMMAND.value)))
        return _update_owners(rules, graph_directory)

    initialize_store(output_path)
    BlockStore(output_path).update_rules(merge_new_rules)
    return added_rules


def remove_rules(output_path: str, lifted_rules: pl.DataFrame) -> pl.DataFrame:
    """Deletes rules, and the rules from a version of release 0.1.0 that they cover.

    Args:
        output_path: The resolved path of an output directory.
        lifted_rules: A table from `normalize_rules`.

    Returns:
        The `RULE_COLUMNS` of the rules that were deleted.
    """
    removed_rules = lifted_rules

    def subtract_lifted_rules(rules: pl.DataFrame) -> pl.DataFrame:
        nonlocal removed_rules
        kept_rules = _drop_covered_rules(rule_tables.subtract_rules(rules, lifted_rules), lifted_rules)
        removed_rules = rule_tables.subtract_rules(rules, kept_rules).select(RULE_COLUMNS)
        return kept_rules

    initialize_store(output_path)
    BlockStore(output_path).update_rules(subtract_lifted_rules)
    return removed_rules


def _record_decisions(output_path: str, graph_directory: str) -> None:
    """Logs without a `feedback` table change nothing, because a lost table must not lift the rejections."""
    decisions = read_decisions_to_store(graph_directory)
    store = DecisionStore(output_path)
    if decisions is not None and (store.find_revision() or not decisions.is_empty()):
        store.update_rules(lambda _: decisions)


def _merge_graph_rules(rules: pl.DataFrame, graph_directory: str) -> pl.DataFrame:
    graph_rules = rule_tables.read_graph_rules(graph_directory)
    source = RuleSource.VERSION
    if rule_tables.has_rule_table(graph_directory):
        source = RuleSource.LOGS
        # Release 0.1.0 ignored these two columns, and applied such a negative to every ad.
        unscoped_rules = graph_rules.with_columns(
            pl.lit(None, pl.String).alias(name) for name in ("advertiser_id", "category")
        )
        rules = _drop_covered_rules(rules, unscoped_rules)
    rules = _merge_rules(rules, graph_rules.with_columns(source=pl.lit(source.value)))
    return _update_owners(rules, graph_directory)


def _merge_rules(rules: pl.DataFrame, new_rules: pl.DataFrame) -> pl.DataFrame:
    added_rules = rule_tables.subtract_rules(new_rules, rules)
    return pl.concat([rules, added_rules], how="diagonal").sort(RULE_COLUMNS)


def _drop_covered_rules(rules: pl.DataFrame, covering_rules: pl.DataFrame) -> pl.DataFrame:
    """A negative's own text supersedes the keywords that a version of release 0.1.0 stored for it."""
    version_rules = rules.filter(pl.col("source") == RuleSource.VERSION.value)
    return rule_tables.subtract_rules(rules, rule_tables.select_covered_rules(version_rules, covering_rules))


def _update_owners(rules: pl.DataFrame, graph_directory: str) -> pl.DataFrame:
    """Records each named ad's advertiser, so that a version without the ad can hide its rules from others."""
    if rules["ad_id"].count() == 0:
        return rules
    ads = storage.read_table(f"{graph_directory}/ads.parquet", ["ad_id", "advertiser_id"])
    owner_ids = rules.select("ad_id").join(ads, "ad_id", "left", maintain_order="left")["advertiser_id"]
    return rules.with_columns(owner_id=pl.coalesce(owner_ids, "owner_id"))
