"""Builds lists under business rules.

The ranker runs as it does without rules, so no rule changes a score. Its lists are read at the fixed `DEPTHS`
until enough rows remain. Boosts reorder the rows of one depth, so a shorter list is a prefix of a longer one.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.match.matcher import AdBatch, Matcher
from hetmatch_tf.policy.business_rules import MAX_ALLOWED_CANDIDATES, AllowedKeywords, compute_priorities
from hetmatch_tf.policy.rule_patterns import KeywordPairs
from hetmatch_tf.rank.folding import DEPTHS, FoldedKeywords, OwnKeywords, VariantFolder
from hetmatch_tf.rank.list_operations import append_new_entries, filter_entries, scatter_lists, sort_entries
from hetmatch_tf.rank.new_keywords import TextLists
from hetmatch_tf.rank.ranking import RankedKeywords

RAISED_SUFFIX = " (raised by a business rule)"
LOWERED_SUFFIX = " (lowered by a business rule)"

# It is larger than any list, so `Recommender.recommend_keywords` and folding truncate nothing.
_UNLIMITED_TOP_K = 100_000
# Boosts whose product is this close to 1 cancel out.
_MIN_LOG_BOOST = 1e-5

FoldFunction = Callable[[RankedKeywords], FoldedKeywords]


@dataclasses.dataclass(frozen=True)
class ListOptions:
    """The arguments of `Recommender.recommend_keywords` that hold for a whole request.

    Attributes:
        excluded: For each ad, the keyword nodes to skip.
        rank: False skips the ranker.
        has_ranker: Whether the model has a ranker.
        own_evidence_only: True gives reasons that do not depend on other ads.
        excluded_texts: Empty, or for each ad, more normalized keywords to omit.
        composes_keywords: False omits all text that is not a node.
    """

    excluded: RaggedArray
    rank: bool
    has_ranker: bool
    own_evidence_only: bool
    excluded_texts: TextLists = ()
    composes_keywords: bool = True


class RuledLists:
    """Answers one batch of ads of a model that has business rules.

    Args:
        matcher: The model's matcher, whose policy has `business_rules`.
        recommend_keywords: `Recommender.recommend_keywords`.
        ads: The ads.
        options: The request's options.
    """

    def __init__(
        self,
        matcher: Matcher,
        recommend_keywords: Callable[..., RankedKeywords],
        ads: AdBatch,
        options: ListOptions,
    ) -> None:
        assert matcher.policy.business_rules is not None and ads.scope.business_rules is not None
        self._matcher = matcher
        self._recommend_keywords = recommend_keywords
        self._options = options
        self._rules = matcher.policy.business_rules
        self._ads = ads
        self._ad_rules = ads.scope.business_rules
        self._ad_count = len(ads.nodes)
        self._min_scores = self._rules.get_min_scores(self._ad_rules)
        self._has_probabilities = options.rank and options.has_ranker

    def build_lists(
        self, top_k: int, fold_keywords: FoldFunction = FoldedKeywords.from_unfolded
    ) -> FoldedKeywords:
        """Searches, applies the rules, and refills the lists.

        Args:
            top_k: The maximum number of rows for each ad.
            fold_keywords: Folds the close variants in the lists of all the ads.

        Returns:
            Each ad's rows, by descending score times boost.
        """
        allow_lists = [
            self._rules.list_allowed_keywords(self._ad_rules[row]) for row in range(self._ad_count)
        ]
        # The first depth scores the whole allow list.
        may_continue = np.array([allowed is None for allowed in allow_lists], bool)
        target_lengths = np.minimum(self._rules.count_ranked_slots(self._ads.nodes, self._ad_rules), top_k)
        rows = np.arange(self._ad_count)
        lists = None
        for depth in DEPTHS:
            candidates = self._rank_rows(rows, depth, self._options.rank)
            may_continue &= self._count_entries_above_floor(candidates) >= depth
            page = self._build_page(candidates, allow_lists if lists is None else (), fold_keywords)
            lists = page if lists is None else append_new_entries(lists, page)
            rows = np.flatnonzero(may_continue & (lists.ranked.keywords.lengths < target_lengths))
            if len(rows) == 0:
                break
        assert lists is not None
        return filter_entries(lists, lists.ranked.keywords.column_indices < top_k)

    def build_folded_lists(
        self, top_k: int, folder: VariantFolder, own_keywords: OwnKeywords
    ) -> FoldedKeywords:
        """Does what `build_lists` does, with the arguments of `VariantFolder.fold_keywords`."""

        def fold_keywords(ranked: RankedKeywords) -> FoldedKeywords:
            return folder.fold_keywords(self._ads.scope, _UNLIMITED_TOP_K, own_keywords, lambda *_: ranked)

        return self.build_lists(top_k, fold_keywords)

    def score_keywords(self, nodes: RaggedArray, texts: TextLists) -> FoldedKeywords:
        """Scores the caller's own keywords, and applies the rules to them.

        Args:
            nodes: For each ad, the requested keywords that are eligible nodes.
            texts: For each ad, all its normalized requested keywords.

        Returns:
            Each ad's rows, by descending score times boost.
        """
        rows = np.arange(self._ad_count)
        lists = self._rank_rows(rows, _UNLIMITED_TOP_K, self._options.rank, nodes, texts)
        return self._apply_boosts(self._apply_floors(self._remove_refused_entries(lists)))

    def _build_page(
        self,
        candidates: FoldedKeywords,
        allow_lists: Sequence[AllowedKeywords | None],
        fold_keywords: FoldFunction,
    ) -> FoldedKeywords:
        allowed = self._score_allow_lists(allow_lists)
        lists = candidates
        if allowed is not None:
            is_node = allowed.ranked.keywords.values != MISSING_INDEX
            lists = _merge_lists(lists, filter_entries(allowed, is_node))
        lists = fold_keywords(self._remove_refused_entries(lists).ranked)
        if allowed is not None:
            # Folding would drop a listed text that is a variant of a logged keyword, even of a refused one.
            lists = _merge_lists(lists, self._remove_refused_entries(filter_entries(allowed, ~is_node)))
        lacks_slot = self._rules.find_missing_slots(self._ads.nodes, self._ad_rules, _list_pairs(lists))
        return self._apply_boosts(self._apply_floors(filter_entries(lists, ~lacks_slot)))

    def _rank_rows(
        self,
        rows: np.ndarray,
        top_k: int,
        rank: bool,
        nodes: RaggedArray | None = None,
        texts: TextLists = (),
    ) -> FoldedKeywords:
        """Ranks some ads without the rules. The arguments and the result have a row for every ad."""
        options = self._options
        ads = dataclasses.replace(self._ads, scope=self._ads.scope.without_business_rules()).take_rows(rows)
        ranked = self._recommend_keywords(
            ads,
            top_k,
            options.excluded.take_rows(rows),
            rank,
            None if nodes is None else nodes.take_rows(rows),
            options.own_evidence_only,
            requested_texts=[texts[row] for row in rows] if texts else None,
            excluded_texts=[options.excluded_texts[row] for row in rows] if options.excluded_texts else (),
            composes_keywords=options.composes_keywords and (nodes is None or any(texts)),
        )
        return scatter_lists(FoldedKeywords.from_unfolded(ranked), rows, self._ad_count)

    def _score_allow_lists(self, allow_lists: Sequence[AllowedKeywords | None]) -> FoldedKeywords | None:
        """Scores the allowed keywords whether or not they are candidates. Returns None if no ad has any."""
        allowed_by_row = {
            row: allowed
            for row, allowed in enumerate(allow_lists)
            if allowed is not None and not self._ads.is_unfamiliar[row]
        }
        if not allowed_by_row:
            return None
        options = self._options
        nodes = self._select_allowed_nodes(allowed_by_row)
        nodes = ragged_ops.exclude_values(nodes, options.excluded, self._matcher.keyword_count)
        nodes = self._matcher.policy.filter_eligible(self._ads.scope, nodes)
        texts: list[list[str]] = [[] for _ in allow_lists]
        if options.composes_keywords:
            for row, allowed in allowed_by_row.items():
                excluded_texts = set(options.excluded_texts[row] if options.excluded_texts else ())
                texts[row] = [text for text in allowed.texts if text not in excluded_texts]
        return self._rank_rows(np.array(list(allowed_by_row)), _UNLIMITED_TOP_K, options.rank, nodes, texts)

    def _select_allowed_nodes(self, allowed_by_row: dict[int, AllowedKeywords]) -> RaggedArray:
        """Returns each ad's allowed nodes, or the towers' best `MAX_ALLOWED_CANDIDATES` of them."""
        rows_by_list = defaultdict(list)
        for row in allowed_by_row:
            rows_by_list[tuple(self._ad_rules[row])].append(row)
        node_lists = [np.zeros(0, np.int32)] * self._ad_count
        for rows in rows_by_list.values():
            nodes = allowed_by_row[rows[0]].nodes
            columns = np.tile(np.arange(min(len(nodes), MAX_ALLOWED_CANDIDATES)), (len(rows), 1))
            if len(nodes) > MAX_ALLOWED_CANDIDATES:
                queries = np.asarray(self._matcher.merge_queries(self._ads.queries[rows]), np.float32)
                scores = queries @ self._matcher.keys[nodes].astype(np.float32).T
                columns = ragged_ops.find_top_k_columns(scores, MAX_ALLOWED_CANDIDATES)
            for row, row_columns in zip(rows, columns, strict=True):
                node_lists[row] = nodes[row_columns]
        return RaggedArray.from_lengths(np.array(list(map(len, node_lists))), np.concatenate(node_lists))

    def _remove_refused_entries(self, lists: FoldedKeywords) -> FoldedKeywords:
        refusals = self._rules.check_pairs(self._ads.nodes, self._ad_rules, _list_pairs(lists))
        return filter_entries(lists, ~refusals.is_refused)

    def _count_entries_above_floor(self, lists: FoldedKeywords) -> np.ndarray:
        keywords = lists.ranked.keywords
        if not self._has_probabilities:
            return keywords.lengths
        return keywords.filter_values(keywords.weights >= self._min_scores[keywords.row_indices]).lengths

    def _apply_floors(self, lists: FoldedKeywords) -> FoldedKeywords:
        """A request that skips the ranker has no probabilities, so the ranker scores its rows for this."""
        rows = np.flatnonzero(np.isfinite(self._min_scores))
        if len(rows) == 0:
            return lists
        keywords = lists.ranked.keywords
        scores = keywords.weights
        if not self._has_probabilities:
            scored = self._rank_rows(rows, _UNLIMITED_TOP_K, rank=True, nodes=keywords).ranked.keywords
            scores = ragged_ops.look_up_weights(keywords, scored, self._matcher.keyword_count)
        return filter_entries(lists, scores >= self._min_scores[keywords.row_indices])

    def _apply_boosts(self, lists: FoldedKeywords) -> FoldedKeywords:
        """Reorders the rows, and says so in their reasons. Scores and forecasts do not change."""
        log_boosts = self._rules.compute_log_boosts(self._ad_rules, _list_pairs(lists))
        is_boosted = np.abs(log_boosts) > _MIN_LOG_BOOST
        if not is_boosted.any():
            return lists
        ranked = lists.ranked
        suffixes = np.where(is_boosted, np.where(log_boosts > 0, RAISED_SUFFIX, LOWERED_SUFFIX), "")
        marked = dataclasses.replace(ranked, reasons=ranked.reasons + pl.Series(suffixes))
        priorities = compute_priorities(ranked.keywords.weights, log_boosts, self._has_probabilities)
        return sort_entries(FoldedKeywords(marked, lists.variants), priorities)


def _list_pairs(lists: FoldedKeywords) -> KeywordPairs:
    keywords = lists.ranked.keywords
    return KeywordPairs(keywords.row_indices, keywords.values, lists.ranked.texts)


def _merge_lists(first: FoldedKeywords, second: FoldedKeywords) -> FoldedKeywords:
    """Joins lists by descending score. A text that both have keeps its entry in `first`."""
    lists = append_new_entries(first, second)
    return sort_entries(lists, lists.ranked.keywords.weights)
