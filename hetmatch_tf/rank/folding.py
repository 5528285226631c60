"""Folds the close variants in ranked lists into one row each.

A row takes the position and score of its group's best spelling, and shows the commonest eligible one. The
lists are ranked to one of a few fixed depths, and a row reads only the entries down to the first depth that
contains it. No row depends on `top_k`, so a shorter list is a prefix of a longer one.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.variant_groups import VariantGroups, compute_text_keys
from hetmatch_tf.policy.eligibility import AdScope, Eligibility
from hetmatch_tf.rank.ranking import MIN_HEAD_LENGTH_FOR_TAIL, TAIL_PAGE_SIZES, RankedKeywords
from hetmatch_tf.rank.reasons import MODEL_REASON, format_own_clicks_reason

DEPTHS = tuple(itertools.accumulate(TAIL_PAGE_SIZES, initial=MIN_HEAD_LENGTH_FOR_TAIL))
OTHER_SPELLING_SUFFIX = " (in another spelling)"

# Takes [count] indices into a batch and a depth. Returns the unfolded lists of those ads.
RankFunction = Callable[[np.ndarray, int], RankedKeywords]


@dataclass(frozen=True)
class FoldedKeywords:
    """Lists in which each row stands for a group of spellings.

    Attributes:
        ranked: The rows, with the shown spellings. `expected_clicks` includes the variants.
        variants: For each of `ranked.keywords.values`, the nodes of the other spellings, commonest first.
    """

    ranked: RankedKeywords
    variants: RaggedArray

    @classmethod
    def from_unfolded(cls, ranked: RankedKeywords) -> Self:
        """Wraps lists in which each spelling keeps its own row.

        Args:
            ranked: The lists.

        Returns:
            The same lists, without variants.
        """
        return cls(ranked, RaggedArray.create_empty(len(ranked.keywords.values)))


@dataclass(frozen=True)
class OwnKeywords:
    """What the ads of a batch already have. No variant of it is offered.

    Attributes:
        nodes: One row of keyword nodes for each ad.
        text_keys: For each ad that has other texts, by its index, both their keys from `compute_text_keys`.
    """

    nodes: RaggedArray
    text_keys: dict[int, list[int]]


class VariantFolder:
    """Folds the lists of one graph variant. It is thread-safe.

    Args:
        graph: The graph variant.
        groups: Its groups.
    """

    def __init__(self, graph: Graph, groups: VariantGroups) -> None:
        self._graph = graph
        self._groups = groups
        self._keyword_count = graph.counts["keyword"]
        self._keyword_texts = graph.keywords["keyword"].rechunk()

    def find_own_keywords(
        self, scope: AdScope, exclude: str, excluded_nodes: Sequence[Mapping[str, int]] = ()
    ) -> OwnKeywords:
        """Collects the keywords whose variants are not offered.

        Args:
            scope: The ads.
            exclude: "bid", "seen" or "none".
            excluded_nodes: For each ad, the node of each normalized keyword that the caller excludes, or -1.
                A private one counts as -1, so that a result does not reveal whether somebody typed it.

        Returns:
            The argument of `fold_keywords`.
        """
        nodes = self._graph.policy.get_excluded_history(exclude).take_rows(scope.nodes)
        if not any(excluded_nodes):
            return OwnKeywords(nodes, {})
        node_lists = []
        text_keys = {}
        for row, nodes_by_text in enumerate(excluded_nodes):
            sequence_keys, unordered_keys = compute_text_keys(list(nodes_by_text))
            exact_nodes = np.fromiter(nodes_by_text.values(), np.int64)
            is_shared = (exact_nodes != MISSING_INDEX) & self._graph.policy.is_shared[exact_nodes]
            shared_nodes = np.where(is_shared, exact_nodes, self._groups.find_shared_nodes(sequence_keys))
            node_lists.append(shared_nodes[shared_nodes != MISSING_INDEX].tolist())
            text_keys[row] = [*sequence_keys.tolist(), *unordered_keys.tolist()]
        return OwnKeywords(RaggedArray.concat_columns(nodes, RaggedArray.from_lists(node_lists)), text_keys)

    def fold_keywords(
        self, scope: AdScope, top_k: int, own_keywords: OwnKeywords, rank_keywords: RankFunction
    ) -> FoldedKeywords:
        """Ranks deep enough to fill each list, and folds it.

        Args:
            scope: The ads.
            top_k: The maximum number of rows for each ad.
            own_keywords: The result of `find_own_keywords`.
            rank_keywords: Computes the unfolded lists.

        Returns:
            The lists.
        """
        depths = [depth for depth in DEPTHS if depth >= top_k] or [top_k]
        ranked = rank_keywords(np.arange(len(scope.nodes)), depths[0])
        entries = self._select_first_entries(ranked, own_keywords)
        for depth, next_depth in itertools.pairwise(depths):
            rows = np.flatnonzero((entries.lengths < top_k) & (ranked.keywords.lengths >= depth))
            if len(rows) == 0:
                break
            ranked = _replace_rows(ranked, rows, rank_keywords(rows, next_depth))
            entries = self._select_first_entries(ranked, own_keywords)
        return self._merge_spellings(scope, ranked, entries.truncate_rows(top_k))

    def _select_first_entries(self, ranked: RankedKeywords, own_keywords: OwnKeywords) -> RaggedArray:
        """For each ad, the indices into `ranked` of the entries that start a row."""
        groups = self._groups
        keywords = ranked.keywords
        entries = keywords.replace_values(np.arange(len(keywords.values)))
        is_node = keywords.values != MISSING_INDEX
        logged = entries.filter_values(is_node)
        nodes = keywords.values[is_node]
        heads = logged.replace_values(groups.heads[nodes])
        own_heads = own_keywords.nodes.replace_values(groups.heads[own_keywords.nodes.values])

        is_shared = self._graph.policy.is_shared
        is_candidate = ragged_ops.find_values(heads, own_heads, self._keyword_count) < 0
        is_candidate &= is_shared[nodes] | ~is_shared[heads.values]
        heads = heads.filter_values(is_candidate)
        is_first = ragged_ops.find_values(heads, heads, self._keyword_count) == np.arange(len(heads.values))

        is_kept = np.zeros(len(is_node), bool)
        is_kept[logged.values[is_candidate][is_first]] = True
        if not is_node.all():
            is_kept[self._select_composed_entries(ranked, own_keywords)] = True
        return entries.filter_values(is_kept)

    def _select_composed_entries(self, ranked: RankedKeywords, own_keywords: OwnKeywords) -> list[int]:
        """The composed entries that are no variant of a shared keyword, an own keyword or another row."""
        keywords = ranked.keywords
        unordered_keys = self._groups.unordered_keys
        indices = np.flatnonzero(keywords.values == MISSING_INDEX)
        sequence_keys, keys = compute_text_keys(ranked.texts[indices].to_list())
        is_new = self._groups.find_shared_nodes(sequence_keys) == MISSING_INDEX
        indices = indices[is_new]
        depths = _get_depths(keywords.column_indices[indices])
        entries = zip(
            keywords.row_indices[indices].tolist(),
            depths.tolist(),
            indices.tolist(),
            np.stack([sequence_keys, keys], axis=1)[is_new].tolist(),
            strict=True,
        )

        selected_indices = []
        for row, row_entries in itertools.groupby(entries, lambda entry: entry[0]):
            used_keys = {
                *unordered_keys[own_keywords.nodes[row]].tolist(),
                *own_keywords.text_keys.get(row, ()),
            }
            for depth, depth_entries in itertools.groupby(row_entries, lambda entry: entry[1]):
                nodes = keywords[row][:depth]
                used_keys.update(unordered_keys[nodes[nodes != MISSING_INDEX]].tolist())
                for _, _, index, entry_keys in depth_entries:
                    if used_keys.isdisjoint(entry_keys):
                        selected_indices.append(index)
                        used_keys.update(entry_keys)
        return selected_indices

    def _merge_spellings(
        self, scope: AdScope, ranked: RankedKeywords, entries: RaggedArray
    ) -> FoldedKeywords:
        """Builds a row from each of `entries`, with the eligible spellings of its group."""
        rows = take_ranked_entries(ranked, entries)
        nodes = rows.keywords.values
        heads = np.where(nodes == MISSING_INDEX, MISSING_INDEX, self._groups.heads[nodes])
        spellings = self._groups.members.take_rows(heads)
        if len(spellings.values):
            codes = self._graph.policy.check_nodes(scope, _group_by_ad(spellings, entries))
            spellings = spellings.filter_values(codes == Eligibility.ELIGIBLE)
        variants = spellings.filter_values(spellings.column_indices > 0)
        folded_rows = np.flatnonzero(variants.lengths)
        if len(folded_rows) == 0:
            return FoldedKeywords(rows, variants)

        listed_indices = self._find_listed_spellings(ranked, entries, spellings)
        shown_indices = spellings.starts[folded_rows]
        shown_nodes = nodes.copy()
        shown_nodes[folded_rows] = spellings.values[shown_indices]
        expected_clicks = rows.expected_clicks
        if ranked.expected_clicks is not None and expected_clicks is not None:
            forecasts = np.where(listed_indices >= 0, ranked.expected_clicks[listed_indices], 0)
            totals = spellings.replace_weights(forecasts).sum_weights()
            expected_clicks = np.where(variants.lengths > 0, totals, expected_clicks)

        own_clicks = ragged_ops.look_up_weights(
            _group_by_ad(spellings, entries), self._graph.get_click_counts(scope.nodes), self._keyword_count
        )
        reasons = _choose_reasons(
            ranked.reasons,
            entries.values[folded_rows],
            listed_indices[shown_indices],
            spellings.replace_weights(own_clicks).sum_weights()[folded_rows],
        )
        folded = RankedKeywords(
            keywords=rows.keywords.replace_values(shown_nodes),
            expected_clicks=expected_clicks,
            reasons=rows.reasons.scatter(folded_rows, reasons),
            texts=rows.texts.scatter(folded_rows, self._keyword_texts[shown_nodes[folded_rows]]),
        )
        return FoldedKeywords(folded, variants)

    def _find_listed_spellings(
        self, ranked: RankedKeywords, entries: RaggedArray, spellings: RaggedArray
    ) -> np.ndarray:
        """The index into `ranked` of each of `spellings.values`, or -1 if it is beyond its row's depth."""
        keywords = ranked.keywords
        # The id `_keyword_count` stands for text that is not a node.
        ids = np.where(keywords.values == MISSING_INDEX, self._keyword_count, keywords.values)
        indices = ragged_ops.find_values(
            _group_by_ad(spellings, entries), keywords.replace_values(ids), self._keyword_count + 1
        )
        columns = keywords.column_indices
        depths = _get_depths(columns[entries.values]).repeat(spellings.lengths)
        return np.where((indices >= 0) & (columns[indices] < depths), indices, MISSING_INDEX)


def _choose_reasons(
    reasons: pl.Series, best_indices: np.ndarray, shown_indices: np.ndarray, own_clicks: np.ndarray
) -> list[str]:
    """The ad's clicks from all spellings; else the shown spelling's reason; else the best spelling's."""
    is_listed = shown_indices != MISSING_INDEX
    listed_reasons = reasons[np.where(is_listed, shown_indices, best_indices)].to_list()
    return [
        format_own_clicks_reason(click_count)
        or (reason if is_own_reason or reason == MODEL_REASON else reason + OTHER_SPELLING_SUFFIX)
        for click_count, reason, is_own_reason in zip(
            own_clicks.tolist(), listed_reasons, is_listed, strict=True
        )
    ]


def _get_depths(columns: np.ndarray) -> np.ndarray:
    """The first of `DEPTHS` that contains each position of a list."""
    return np.array(DEPTHS)[np.searchsorted(DEPTHS[:-1], columns, side="right")]


def _group_by_ad(spellings: RaggedArray, entries: RaggedArray) -> RaggedArray:
    """Joins the rows of `spellings`, which has one for each of `entries.values`, into one for each ad."""
    return dataclasses.replace(spellings, starts=spellings.starts[entries.starts])


def take_ranked_entries(ranked: RankedKeywords, entries: RaggedArray) -> RankedKeywords:
    """Builds lists from rows of indices into `ranked`."""
    indices = entries.values
    return RankedKeywords(
        keywords=RaggedArray(
            entries.starts, ranked.keywords.values[indices], ranked.keywords.weights[indices]
        ),
        expected_clicks=None if ranked.expected_clicks is None else ranked.expected_clicks[indices],
        reasons=ranked.reasons[indices],
        texts=ranked.texts[indices],
    )


def _replace_rows(ranked: RankedKeywords, rows: np.ndarray, replacements: RankedKeywords) -> RankedKeywords:
    expected_clicks = None
    if ranked.expected_clicks is not None and replacements.expected_clicks is not None:
        expected_clicks = np.concatenate([ranked.expected_clicks, replacements.expected_clicks])
    combined = RankedKeywords(
        keywords=RaggedArray.concat_rows([ranked.keywords, replacements.keywords]),
        expected_clicks=expected_clicks,
        reasons=pl.concat([ranked.reasons, replacements.reasons], rechunk=True),
        texts=pl.concat([ranked.texts, replacements.texts], rechunk=True),
    )
    source_rows = np.arange(len(ranked.keywords))
    source_rows[rows] = len(ranked.keywords) + np.arange(len(rows))
    entries = combined.keywords.replace_values(np.arange(len(combined.keywords.values)))
    return take_ranked_entries(combined, entries.take_rows(source_rows))
