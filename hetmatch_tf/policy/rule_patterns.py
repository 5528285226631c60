"""Matches the texts of allow lists and boosts against keywords."""

from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.match_types import find_blocked_keywords

PATTERN_SCHEMA = pl.Schema(
    {"rule": pl.Int64, "keyword": pl.String, "match_type": pl.String, "weight": pl.Float32}
)
# Combines a row index and an int32 value into one int64.
KEY_STRIDE = 2**32


class KeywordPairs(NamedTuple):
    """(ad, keyword) pairs.

    Attributes:
        ad_indices: [pairs] index of each pair's ad in its batch.
        nodes: [pairs] keyword nodes; -1 for text that is not a node.
        texts: [pairs] normalized keywords. It may be None if all are nodes.
    """

    ad_indices: np.ndarray
    nodes: np.ndarray
    texts: pl.Series | None = None


class PairTable:
    """A sparse table of weights by (row, value), for vectorized lookups.

    Args:
        rows: The entries. The values of a row must be distinct.

    Attributes:
        rows: The entries.
    """

    def __init__(self, rows: RaggedArray) -> None:
        self.rows = rows
        keys = rows.row_indices.astype(np.int64) * KEY_STRIDE + rows.values
        order = np.argsort(keys)
        # The last key bounds every search.
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._weights = np.append(rows.weights[order], np.float32(0))

    def look_up_weights(self, row_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Reads entries.

        Args:
            row_indices: [count] rows.
            values: [count] values. -1 is never found.

        Returns:
            [count] float32 weights; 0 for an absent entry.
        """
        keys = row_indices.astype(np.int64) * KEY_STRIDE + values
        positions = np.searchsorted(self._keys, keys)
        return np.where(self._keys[positions] == keys, self._weights[positions], np.float32(0))


class PatternIndex:
    """The weight that each rule gives a keyword: that of its first pattern that matches, or else 0.

    Args:
        patterns: A table with `PATTERN_SCHEMA`. An exact pattern matches only its own normalized text.
        rule_count: An exclusive upper bound on `rule`.
        keyword_texts: The graph's keywords, in node order.
        groups: [keywords] The node that represents each node. A match of one node covers its whole group.

    Attributes:
        patterns: The table.
        has_patterns: [rules] Boolean.
        matches: For each rule, the representative nodes that it matches, with their weights.
    """

    def __init__(
        self, patterns: pl.DataFrame, rule_count: int, keyword_texts: pl.Series, groups: np.ndarray
    ) -> None:
        self.patterns = patterns
        self.has_patterns = np.bincount(patterns["rule"].to_numpy(), minlength=rule_count) > 0
        indexed_patterns = patterns.with_row_index("pattern")
        is_exact = pl.col("match_type") == "exact"
        self._exact_patterns = indexed_patterns.filter(is_exact)
        self._partial_patterns = indexed_patterns.filter(~is_exact)
        self._groups = groups
        self.matches = self._match_texts(keyword_texts, groups)

    def look_up_weights(self, ad_rules: RaggedArray, pairs: KeywordPairs) -> RaggedArray:
        """Evaluates the patterns of each pair's rules.

        Args:
            ad_rules: For each ad, the rules that apply to it.
            pairs: The pairs.

        Returns:
            For each pair, its ad's rules that have patterns, weighted by their match.
        """
        rules = ad_rules.filter_values(self.has_patterns[ad_rules.values]).take_rows(pairs.ad_indices)
        pair_indices = rules.row_indices
        nodes = pairs.nodes[pair_indices]
        weights = self.matches.look_up_weights(rules.values, self._groups[nodes])
        is_text = nodes == MISSING_INDEX
        if is_text.any():
            assert pairs.texts is not None
            text_pairs, text_indices = np.unique(pair_indices[is_text], return_inverse=True)
            text_matches = self._match_texts(pairs.texts[text_pairs], np.arange(len(text_pairs)))
            weights[is_text] = text_matches.look_up_weights(rules.values[is_text], text_indices)
        return rules.replace_weights(weights)

    def _match_texts(self, texts: pl.Series, ids: np.ndarray) -> PairTable:
        """Returns, for each rule, the `ids` of the texts that it matches."""
        matches = self._exact_patterns.join(pl.DataFrame({"keyword": texts, "id": ids}), "keyword")
        if not self._partial_patterns.is_empty():
            indices = find_blocked_keywords(self._partial_patterns, texts)
            partial_matches = self._partial_patterns[indices.row_indices]
            matches = pl.concat([matches, partial_matches.with_columns(id=ids[indices.values])])
        matches = matches.sort("pattern", "id").unique(["rule", "id"], keep="first", maintain_order=True)
        rules, matched_ids, weights = (matches[name].to_numpy() for name in ("rule", "id", "weight"))
        return PairTable(RaggedArray.from_pairs(rules, matched_ids, len(self.has_patterns), weights))
