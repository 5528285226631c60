"""Derives a version's published files from its stored stages and the block store. The stages never change."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.export.block_asset import BLOCK_ASSET_PATH, format_block_asset, read_composed_texts
from hetmatch_tf.graph.store import FULL, Graph
from hetmatch_tf.match.variant_groups import extend_rejections_to_groups
from hetmatch_tf.pipeline.blocked_variants import remove_blocked_variants
from hetmatch_tf.policy.eligibility import WITHDRAWAL_CODES, Eligibility
from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.policy.rejections import match_rejections, read_decisions, select_later_decisions
from hetmatch_tf.policy.rule_tables import normalize_rules, read_graph_rules, subtract_rules
from hetmatch_tf.registry.inventory import has_lost_content
from hetmatch_tf.registry.versions import Version


class BlockedVersion:
    """A version under one revision of each store. Its graph is read only if a rule is new to it.

    Args:
        version: The version.
        stored_rules: The table of the block store.
        stored_decisions: The table of the decision store.

    Attributes:
        version: The version.
    """

    def __init__(self, version: Version, stored_rules: pl.DataFrame, stored_decisions: pl.DataFrame) -> None:
        self.version = version
        self._stored_rules = stored_rules
        self._stored_decisions = stored_decisions
        self._are_stores_empty = stored_rules.is_empty() and stored_decisions.is_empty()
        self._graph_directory = f"{version.directory}/graph"

    @functools.cached_property
    def is_graph_readable(self) -> bool:
        """False if a store has rules, and damage to the graph prevents applying them."""
        return self._are_stores_empty or not has_lost_content(self._graph_directory)

    @functools.cached_property
    def added_rules(self) -> pl.DataFrame:
        """The stored rules that the version was not built with."""
        if self._stored_rules.is_empty():
            return self._stored_rules
        self._validate_graph()
        return subtract_rules(self._stored_rules, read_graph_rules(self._graph_directory))

    @property
    def has_additions(self) -> bool:
        """Whether the stores have a rule or a rejection that the version was not built with."""
        return not (self.added_rules.is_empty() and self._later_decisions.is_empty())

    def hides_shared_keyword(self) -> bool:
        """Returns whether an addition may refuse a keyword that the stored SavedModel can return."""
        if not self._later_decisions.is_empty():
            return True
        if self.added_rules.is_empty():
            return False
        graph = self._open_graph()
        texts = graph.keywords["keyword"]
        matches = graph.policy.filter_shared(find_blocked_keywords(self.added_rules, texts))
        ad_ids = self.added_rules["ad_id"].gather(matches.row_indices)
        codes = graph.policy.check_texts(ad_ids, texts.gather(matches.values))
        return bool((codes == Eligibility.ELIGIBLE).any())

    def create_block_asset(self, saved_model_directory: str) -> str | None:
        """Computes the asset of a published SavedModel.

        Args:
            saved_model_directory: An export of the version.

        Returns:
            The content, or None if the export has no such asset.
        """
        exported_asset = read_block_asset(saved_model_directory)
        if exported_asset is None or not self.has_additions:
            return exported_asset
        # A damaged export may have a truncated file. The asset then hides all composed keywords.
        is_damaged = has_lost_content(f"{self.version.directory}/export")
        composed_texts = None if is_damaged else read_composed_texts(saved_model_directory)
        if self._later_decisions.is_empty():
            return format_block_asset(self._graph, composed_texts)
        # The asset has only rules, so each later rejection becomes an exact rule for each of its spellings.
        rules = pl.concat([self._stored_rules, self._convert_rejections(composed_texts)], how="diagonal")
        graph = self._open_graph()
        graph.policy.follow_blocks(lambda: rules)
        return format_block_asset(graph, composed_texts)

    def export_saved_model(self, target_directory: str) -> None:
        """Exports the towers again. Release 0.1.0 wrote SavedModels without the block asset or a ranker.

        Args:
            target_directory: Receives the SavedModel, without the added rules.
        """
        from hetmatch_tf.export.saved_model import export_saved_model
        from hetmatch_tf.match.matcher import Matcher

        progress.log_message(f"Exporting version {self.version.number} again, so that it supports blocks.")
        directory = self.version.directory
        settings = self.version.settings
        matcher = Matcher(self._open_graph(), f"{directory}/train", f"{directory}/embed")
        export_saved_model(matcher, target_directory, settings.suggest, settings.export.export_scann)

    def write_suggestions(
        self, source_directory: str, refill_shards: Sequence[storage.FileInfo], target_directory: str
    ) -> None:
        """Copies the version's suggestions without the refused rows and variants, and renumbers the ranks.

        Args:
            source_directory: The version's suggestions, or a copy of them.
            refill_shards: Files with the lists that replace those of some ads.
            target_directory: Receives the shards.
        """
        id_columns = [storage.read_table(shard.path, ["ad_id"]).unique() for shard in refill_shards]
        refilled_ads = pl.concat([pl.DataFrame(schema={"ad_id": pl.String}), *id_columns])
        shards = [file for file in storage.list_files(source_directory) if file.path.endswith(".parquet")]
        tables = itertools.chain(
            (
                storage.read_table(shard.path).join(refilled_ads, "ad_id", "anti", maintain_order="left")
                for shard in shards
            ),
            (storage.read_table(shard.path) for shard in refill_shards),
        )
        for index, table in enumerate(tables):
            codes = self._graph.policy.check_texts(table["ad_id"], table["keyword"])
            table = remove_blocked_variants(table.filter(~np.isin(codes, WITHDRAWAL_CODES)), self._graph)
            ranks = pl.col("rank").rank("ordinal").over("ad_id").cast(table.schema["rank"])
            storage.write_table(
                f"{target_directory}/part-{index:05d}.parquet", table.with_columns(rank=ranks)
            )

    @functools.cached_property
    def _later_decisions(self) -> pl.DataFrame:
        if self._stored_decisions.is_empty():
            return self._stored_decisions
        self._validate_graph()
        return select_later_decisions(self._stored_decisions, read_decisions(self._graph_directory))

    def _validate_graph(self) -> None:
        if not self.is_graph_readable:
            raise InputError(
                f"Cannot apply the blocks to {self._graph_directory}, which has missing or truncated files. "
                "`hetmatch run` repairs or replaces the version."
            )

    def _convert_rejections(self, composed_texts: pl.Series | None) -> pl.DataFrame:
        """Returns an exact rule for each node and each composed keyword that a later rejection refuses."""
        policy = self._graph.policy
        pairs = policy.get_rejections().list_node_pairs()
        pairs = pairs.join(policy.rejections.list_node_pairs(), pairs.columns, "anti")
        rules = pairs.select("ad_id", keyword=self._graph.keywords["keyword"].gather(pairs["node"]))
        if composed_texts is not None:
            pairs = match_rejections(self._later_decisions, composed_texts)
            composed_rules = pairs.select("ad_id", keyword=composed_texts.gather(pairs["node"]))
            codes = policy.check_texts(composed_rules["ad_id"], composed_rules["keyword"])
            rules = pl.concat([rules, composed_rules.filter(codes == Eligibility.REJECTED)])
        return normalize_rules(rules.with_columns(match_type=pl.lit("exact")))

    def _open_graph(self) -> Graph:
        """The `encode` stage revises the ads' categories. A block must apply even if it is damaged."""
        encode_directory = f"{self.version.directory}/encode"
        return Graph(
            self._graph_directory, FULL, None if has_lost_content(encode_directory) else encode_directory
        )

    @functools.cached_property
    def _graph(self) -> Graph:
        graph = self._open_graph()
        graph.policy.follow_blocks(lambda: self._stored_rules)
        graph.policy.follow_decisions(lambda: self._stored_decisions)
        embeddings_directory = f"{self.version.directory}/embed"
        if not graph.policy.get_rejections().is_empty and not has_lost_content(embeddings_directory):
            extend_rejections_to_groups(graph, embeddings_directory)
        return graph


def read_block_asset(saved_model_directory: str) -> str | None:
    """Reads the block list of a SavedModel.

    Args:
        saved_model_directory: A local or remote path. It need not exist.

    Returns:
        The asset's content, or None if it is absent.
    """
    path = f"{saved_model_directory}/{BLOCK_ASSET_PATH}"
    if not storage.path_exists(path):
        return None
    with storage.open_file(path) as stream:
        return stream.read().decode(errors="replace")
