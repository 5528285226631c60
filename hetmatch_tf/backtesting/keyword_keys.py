"""Converts keywords to the two keys that lists are compared by: the exact text, and its close variants."""

import numpy as np
import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.graph.build.scratch_directory import hash_ids
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.variant_groups import VariantGroups, compute_text_keys

# The two UInt64 key columns. Close variants have different exact keys and the same variant key.
EXACT_KEY = "exact_key"
VARIANT_KEY = "variant_key"
KEY_COLUMNS = (EXACT_KEY, VARIANT_KEY)


class KeywordKeys:
    """Computes the keys of any keyword, whether or not the graph has it.

    Args:
        graph: The version's full graph.
        groups: Its groups of close variants.
    """

    def __init__(self, graph: Graph, groups: VariantGroups) -> None:
        self._groups = groups
        self._exact_keys = graph.keywords.select(hash_ids("keyword")).to_series().rechunk()
        self._variant_keys = self._exact_keys.to_numpy()[groups.heads]

    def find_nodes(self, exact_keys: pl.Series) -> np.ndarray:
        """Looks up keywords in the graph.

        Args:
            exact_keys: [count] exact keys.

        Returns:
            [count] keyword nodes, with `MISSING_INDEX` for a keyword that the earlier logs did not have.
        """
        return find_indices(exact_keys, self._exact_keys)

    def get_node_keys(self, nodes: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the `KEY_COLUMNS` of keyword nodes, by name."""
        return {EXACT_KEY: self._exact_keys.to_numpy()[nodes], VARIANT_KEY: self._variant_keys[nodes]}

    def add_keys(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Replaces keyword texts with their keys.

        Args:
            rows: A table with normalized text in `keyword`.

        Returns:
            The same rows, with `KEY_COLUMNS` in place of `keyword`.
        """
        rows = rows.with_columns(hash_ids("keyword").alias(EXACT_KEY))
        distinct = rows.select("keyword", EXACT_KEY).unique(EXACT_KEY)
        nodes = self.find_nodes(distinct[EXACT_KEY])
        is_new = nodes == MISSING_INDEX
        sequence_keys, _ = compute_text_keys(distinct["keyword"].filter(is_new).to_list())
        nodes[is_new] = self._groups.find_shared_nodes(sequence_keys)

        variant_keys = np.zeros(len(distinct), np.uint64)
        variant_keys[is_new] = sequence_keys.view(np.uint64)
        has_node = nodes != MISSING_INDEX
        variant_keys[has_node] = self._variant_keys[nodes[has_node]]
        lookup = distinct.select(EXACT_KEY, pl.Series(VARIANT_KEY, variant_keys))
        return rows.drop("keyword").join(lookup, EXACT_KEY, "left", maintain_order="left")
