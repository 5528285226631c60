"""The graph stage: Beam pipelines that extract the logs, order the nodes and derive the edges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.dataflow.runner import run_pipeline
from hetmatch_tf.dataflow.shuffle import Mapper, Reducer, ShuffleTables
from hetmatch_tf.graph.account_tables import ACCOUNTS_DIRECTORY
from hetmatch_tf.graph.build.assemble import assemble_graph
from hetmatch_tf.graph.build.click_corrections import ClickCorrections
from hetmatch_tf.graph.build.click_history import write_click_history
from hetmatch_tf.graph.build.click_period import ClickPeriod, compute_undated_share
from hetmatch_tf.graph.build.edge_builder import EdgeBuilder
from hetmatch_tf.graph.build.extract import LogExtractor, list_extraction_tasks, read_split_reports
from hetmatch_tf.graph.build.features import write_features
from hetmatch_tf.graph.build.feedback import write_feedback
from hetmatch_tf.graph.build.holdout import choose_held_out_pairs, select_holdout_ads
from hetmatch_tf.graph.build.input_profile import read_input_profile, write_input_profile
from hetmatch_tf.graph.build.node_order import KeywordCategoryVotes
from hetmatch_tf.graph.build.nodes import NodeTables
from hetmatch_tf.graph.build.owners import count_owners, write_privacy_arrays
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory
from hetmatch_tf.logs import DamageCollector, LogDirectory

ROWS_PER_SHARD = 1_000_000


@dataclass(frozen=True)
class _PairSummary:
    """What the pairs of ads and keywords contain.

    Attributes:
        max_clicks: The largest click count of a pair.
        has_bids: Whether any pair has a bid.
    """

    max_clicks: float
    has_bids: bool

    @property
    def has_clicks(self) -> bool:
        return self.max_clicks > 0


def build_graph(
    logs: LogDirectory, graph_directory: str, settings: Settings, beam_options: Sequence[str] = ()
) -> None:
    """Builds both variants of the graph, which `Graph` then reads.

    Args:
        logs: The opened logs.
        graph_directory: An empty directory, local or remote, that all Beam workers can reach.
        settings: The run's settings. The groups `read`, `graph` and `cluster` apply.
        beam_options: Beam's command-line options.

    Raises:
        InputError: A file cannot be read, too many rows are damaged, no id of an event table is in its node
            table, or no row has a click or a bid.
    """
    estimated_row_count = sum(split.estimated_row_count for split in logs.splits)
    shard_count = max(math.ceil(estimated_row_count / ROWS_PER_SHARD), settings.cluster.min_shards)
    scratch = ScratchDirectory(f"{graph_directory}/work", shard_count)

    # 1. Reduce the logs to nodes, pairs and events, and validate them.
    split_reports = _extract_logs(logs, LogExtractor(scratch, logs.columns), beam_options)
    damaged_row_count = _write_damaged_rows(scratch, split_reports, settings, graph_directory)
    profile = read_input_profile(scratch)
    corrections = _correct_clicks(logs, scratch, profile, f"{graph_directory}/corrections", beam_options)
    corrected_profile = read_input_profile(scratch) if corrections else profile
    write_input_profile(graph_directory, profile, corrected_profile)
    period = ClickPeriod.from_profile(corrected_profile)
    files_by_table = dict(split_reports.select("table", "file").rows())
    nodes = NodeTables.load(scratch)
    unlisted_id_notes = nodes.check_unlisted_ids(files_by_table)
    pair_summary = _summarize_pairs(scratch)
    if not pair_summary.has_clicks and not pair_summary.has_bids:
        path = files_by_table.get("ad_clicks") or files_by_table["bids"]
        raise InputError(f"{path}: no row has a click or a bid, so there is nothing to learn from.")

    # 2. Choose the pairs that the training variant omits.
    holdout_ads = select_holdout_ads(scratch, settings.graph, nodes.tables["ad"]["key"])
    held_out, holdout_method, cutoff = choose_held_out_pairs(scratch, settings.graph, holdout_ads, period)
    storage.write_table(scratch.held_out_path, held_out)

    # 3. Number the nodes, and derive the edges, the keyword statistics and the text features.
    nodes = _order_nodes(scratch, nodes, beam_options)
    nodes.write_lookup_arrays(scratch)
    write_privacy_arrays(scratch, nodes)
    account_tables = sorted(storage.list_names(f"{scratch.path}/{ACCOUNTS_DIRECTORY}"))
    builder = EdgeBuilder(
        scratch,
        graph_directory,
        nodes.counts,
        has_clicks_and_bids=pair_summary.has_clicks and pair_summary.has_bids,
        has_several_advertisers=count_owners(nodes.tables["ad"]) > 1,
        has_period=period is not None,
        account_tables=account_tables,
    )
    _run_shuffle(builder.list_tasks(), builder.map_shard, builder.reduce_shard, scratch, beam_options)

    # 4. Concatenate the shards, and add the vocabulary, the candidate sets, feedback and click history.
    is_target = pl.col("clicks") > 0 if pair_summary.has_clicks else pl.col("linked")
    held_out = scratch.replace_keys_with_nodes(held_out).with_columns(target=is_target)
    with storage.create_local_output(graph_directory) as local_directory:
        edge_counts = assemble_graph(scratch, nodes, held_out, local_directory)
        write_feedback(scratch, nodes, holdout_ads, local_directory)
        feature_notes = write_features(logs, nodes, scratch.spill_directory, local_directory)
        half_life_days = None
        if period and cutoff:
            half_life_days = write_click_history(
                scratch, holdout_ads, cutoff, period, nodes.counts, local_directory
            )
    storage.remove_directory(scratch.path)

    metadata = {
        "rows": _sum_row_counts(split_reports, "table"),
        "damaged_rows": damaged_row_count,
        "notes": [
            *logs.notes,
            *unlisted_id_notes,
            *feature_notes,
            *(corrections.notes if corrections else []),
        ],
        "holdout": holdout_method,
        "counts": nodes.counts,
        "relations": sorted(edge_counts),
        "edges": edge_counts,
        "columns": {table: sorted(columns) for table, columns in logs.columns.items()},
        "account_tables": account_tables,
        "days": period.day_count if period else None,
        "half_life_days": half_life_days,
        "undated_share": compute_undated_share(profile),
        # False if the logs only say which pairs were clicked, and not how often.
        "counted": pair_summary.max_clicks > 1,
    }
    storage.write_json(f"{graph_directory}/facts.json", metadata)


def _extract_logs(logs: LogDirectory, extractor: LogExtractor, beam_options: Sequence[str]) -> pl.DataFrame:
    """Runs the first pipeline, and returns the result of `read_split_reports`."""
    scratch = extractor.scratch
    tasks = list_extraction_tasks(logs.unpack_splits(scratch.spill_directory))
    _run_shuffle(tasks, extractor.map_splits, extractor.reduce_shard, scratch, beam_options)
    return read_split_reports(scratch)


def _correct_clicks(
    logs: LogDirectory,
    scratch: ScratchDirectory,
    profile: pl.DataFrame,
    temporary_directory: str,
    beam_options: Sequence[str],
) -> ClickCorrections | None:
    """Replaces the first pipeline's tables with those of corrected rows, if the logs need any correction."""
    corrections = ClickCorrections.find(scratch, profile, temporary_directory)
    if corrections:
        storage.remove_directory(scratch.path)
        _extract_logs(logs, LogExtractor(scratch, logs.columns, corrections), beam_options)
        storage.remove_directory(temporary_directory)
    return corrections


def _order_nodes(scratch: ScratchDirectory, nodes: NodeTables, beam_options: Sequence[str]) -> NodeTables:
    """Stores the nodes' keys, and sorts the nodes by category."""
    for node_type, table in nodes.tables.items():
        scratch.write_node_keys(node_type, table["key"])
    if len(nodes.category_names) == 1:
        return nodes
    votes = KeywordCategoryVotes(scratch)
    votes.write_voter_categories(nodes.categories)
    _run_shuffle(votes.list_tasks(), votes.map_shard, votes.reduce_shard, scratch, beam_options)
    return nodes.sort_by_category(votes.fill_categories(nodes.categories["keyword"]))


def _run_shuffle(
    tasks: Sequence[Any],
    mapper: Mapper,
    reducer: Reducer,
    scratch: ScratchDirectory,
    beam_options: Sequence[str],
) -> None:
    with run_pipeline(beam_options) as pipeline:
        pipeline | ShuffleTables(tasks, mapper, reducer, scratch.spill_directory, scratch.shard_count)
    storage.remove_directory(scratch.spill_directory)


def _sum_row_counts(split_reports: pl.DataFrame, group_column: str) -> dict[str, int]:
    return dict(split_reports.group_by(group_column).agg(pl.sum("rows")).sort(group_column).rows())


def _write_damaged_rows(
    scratch: ScratchDirectory, split_reports: pl.DataFrame, settings: Settings, graph_directory: str
) -> int:
    """Stores the damaged rows and returns their number. Raises `InputError` if there are too many."""
    collector = DamageCollector()
    for path in scratch.list_shards("damaged"):
        for file_rows in storage.read_table(path).partition_by("file"):
            collector.add_rows(file_rows)
    collector.validate_share(_sum_row_counts(split_reports, "file"), settings.read)
    storage.write_table(f"{graph_directory}/damaged_rows.parquet", collector.rows)
    return collector.row_count


def _summarize_pairs(scratch: ScratchDirectory) -> _PairSummary:
    if not scratch.has_table("ad_pairs"):
        return _PairSummary(max_clicks=0, has_bids=False)
    aggregations = [pl.max("clicks"), pl.max("is_bid")]
    columns = [aggregation.meta.output_name() for aggregation in aggregations]
    shard_summaries = [
        storage.read_table(path, columns).select(aggregations) for path in scratch.list_shards("ad_pairs")
    ]
    return _PairSummary(*pl.concat(shard_summaries).select(aggregations).row(0))
