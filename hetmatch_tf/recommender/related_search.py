"""The ads for a keyword, similar keywords and similar ads. `Recommender` documents their columns."""

from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.match.matcher import AdBatch
from hetmatch_tf.policy.eligibility import AdScope, Eligibility
from hetmatch_tf.query import Principal
from hetmatch_tf.rank.ranking import RankedKeywords
from hetmatch_tf.recommender.batches import ADS_PER_BATCH, BatchRecommender
from hetmatch_tf.recommender.keyword_filter import filter_listable_keywords
from hetmatch_tf.recommender.keyword_query import KeywordQuery
from hetmatch_tf.recommender.tables import SCORE_DECIMALS
from hetmatch_tf.recommender.vector_space import VectorSpace

# The ranker scores this many ads for a keyword, or this many for each requested one if that is more.
MIN_CANDIDATE_ADS = 300
_CANDIDATES_PER_RESULT = 3
# A search fetches this many times the results that it needs, to replace those that the policy refuses.
_OVERFETCH_FACTOR = 4
# If too few are left, it is repeated with that factor again, up to this many results.
_MAX_FETCH_COUNT = 20_000
_AD_COLUMNS = ("ad_id", "title", "category")
# New text gets low scores, many of which are equal after rounding.
_UNROUNDED_SCORE = "unrounded_score"
_PAIR_COLUMNS = ("score", "expected_clicks", "reason")
_KEYWORD_COLUMNS = ("keyword", "rank", "score", "searches", "competition", "bid_low", "bid_high", "variants")


class _EmbeddedKeyword(NamedTuple):
    """A requested keyword.

    Attributes:
        node: Its node; -1 if it is not in the graph or is not shared, so that a private query is new text.
        vector: Its [dimension] vector in the `VectorSpace`.
        category: The index of its category.
        is_unfamiliar: Whether it is new text that is unlike anything in the logs.
    """

    node: int
    vector: np.ndarray
    category: int
    is_unfamiliar: bool


class RelatedSearch:
    """Answers the related queries of one model. It is thread-safe, and opens no file after construction.

    Args:
        recommender: The model.
    """

    def __init__(self, recommender: BatchRecommender) -> None:
        self._recommender = recommender
        self._matcher = recommender.matcher
        self._graph = recommender.graph
        self._policy = recommender.graph.policy
        self._space = VectorSpace(recommender.matcher)
        self._ads_by_keyword = recommender.graph.get_edges("keyword_link")
        self._variant_groups = recommender.variant_groups

    def build_indexes(self) -> None:
        """Does the work that the first searches would otherwise do. Later calls return immediately."""
        self._space.ad_index.quantize_vectors()
        self._space.keyword_index.quantize_vectors()

    def find_ads_for_keyword(self, query: KeywordQuery, principal: Principal) -> pl.DataFrame:
        """Implements `Recommender.find_ads_for_keyword`, and returns a table."""
        nodes = self._select_candidate_ads(query, principal)
        if len(nodes) == 0:
            return pl.DataFrame()
        tables = []
        for batch_nodes in np.array_split(nodes, len(nodes) // ADS_PER_BATCH + 1):
            tables.append(self._score_ads(batch_nodes, query.keyword, principal))
        table = pl.concat(tables).sort(_UNROUNDED_SCORE, "ad_id", descending=[True, False])
        return _insert_ranks(table.head(query.top_k).drop(_UNROUNDED_SCORE))

    def find_similar_ads(self, ads: AdBatch, top_k: int, principal: Principal) -> pl.DataFrame:
        """Implements `Recommender.find_similar_ads` for a batch of one ad, and returns a table."""
        nodes = self._recommender.list_ad_nodes(principal)
        nodes = nodes[:0] if ads.is_unfamiliar[0] else nodes[nodes != ads.nodes[0]]
        (vector,) = self._space.embed_ad_batch(ads)
        nodes, scores = self._space.ad_index.search_nodes(vector, nodes, top_k)
        rounded_scores = pl.Series("score", scores.astype(np.float64).round(SCORE_DECIMALS))
        return _insert_ranks(self._describe_ads(nodes).with_columns(rounded_scores))

    def find_similar_keywords(self, query: KeywordQuery, principal: Principal) -> pl.DataFrame:
        """Implements `Recommender.find_similar_keywords`, and returns a table."""
        keyword = self._embed_keyword(query.keyword)
        searched_nodes = self._list_other_keywords(keyword)
        # The rules are those of a new ad that the caller would create in the keyword's category.
        scope = self._policy.create_scope_from_rows(
            [{"advertiser_id": principal.advertiser_id}], np.array([keyword.category])
        )
        for fetch_count in _list_fetch_counts(query.top_k, len(searched_nodes)):
            nodes, scores = self._space.keyword_index.search_nodes(
                keyword.vector, searched_nodes, fetch_count
            )
            keywords = RaggedArray.from_lengths(np.array([len(nodes)]), nodes, scores)
            keywords = filter_listable_keywords(self._policy, scope, keywords).truncate_rows(query.top_k)
            if len(keywords.values) == query.top_k:
                break
        texts = self._graph.keywords["keyword"].gather(keywords.values)
        ranked = RankedKeywords(keywords, expected_clicks=None, reasons=texts.clear(len(texts)), texts=texts)
        table = self._recommender.build_suggestion_table(ranked, self._list_variants(keywords.values, scope))
        return table.select(_KEYWORD_COLUMNS)

    def _embed_keyword(self, text: str) -> _EmbeddedKeyword:
        node = self._recommender.find_keyword_node(text)
        if node != MISSING_INDEX and self._policy.is_shared[node]:
            (vector,) = self._space.embed_keywords(np.array([node]))
            return _EmbeddedKeyword(node, vector, self._graph.keywords["category"][node], False)
        ads = self._matcher.build_new_ad_batch([{"title": text}])
        (vector,) = self._space.embed_new_keywords(ads)
        return _EmbeddedKeyword(MISSING_INDEX, vector, ads.categories[0], ads.is_unfamiliar[0])

    def _list_other_keywords(self, keyword: _EmbeddedKeyword) -> np.ndarray:
        """Returns the shared keyword nodes: one for each group of close variants but that of `keyword`."""
        if keyword.is_unfamiliar:
            return np.arange(0)
        nodes = np.flatnonzero(self._policy.is_shared)
        own_node = keyword.node
        if self._variant_groups:
            heads = self._variant_groups.heads
            nodes = nodes[heads[nodes] == nodes]
            own_node = MISSING_INDEX if keyword.node == MISSING_INDEX else heads[keyword.node]
        return nodes[nodes != own_node]

    def _list_variants(self, heads: np.ndarray, scope: AdScope) -> RaggedArray | None:
        """Returns the other eligible spellings of each keyword. `scope` has one ad."""
        if self._variant_groups is None:
            return None
        members = self._variant_groups.members.take_rows(heads)
        variants = members.filter_values(members.column_indices > 0)
        return filter_listable_keywords(
            self._policy, scope.take_rows(np.zeros(len(heads), np.int64)), variants
        )

    def _select_candidate_ads(self, query: KeywordQuery, principal: Principal) -> np.ndarray:
        """Returns eligible ads, alternately from the keyword's own ads and from the nearest by each part."""
        readable_nodes = self._recommender.list_ad_nodes(principal)
        candidate_count = max(MIN_CANDIDATE_ADS, _CANDIDATES_PER_RESULT * query.top_k)
        if len(readable_nodes) <= candidate_count:
            return self._filter_eligible_ads(readable_nodes, query)

        keyword_node = self._recommender.find_keyword_node(query.keyword)
        linked_nodes = self._ads_by_keyword.take_rows(np.array([keyword_node])).values
        linked_nodes = linked_nodes[np.isin(linked_nodes, readable_nodes, kind="table")]
        parts = self._space.split_parts(self._embed_keyword(query.keyword).vector)
        for fetch_count in _list_fetch_counts(candidate_count, len(readable_nodes)):
            sources = [linked_nodes[:fetch_count]]
            sources += [
                self._space.ad_index.search_nodes(part, readable_nodes, fetch_count)[0] for part in parts
            ]
            nodes = self._filter_eligible_ads(_interleave_nodes(sources), query)
            if len(nodes) >= candidate_count:
                break
        return nodes[:candidate_count]

    def _filter_eligible_ads(self, nodes: np.ndarray, query: KeywordQuery) -> np.ndarray:
        """Keeps the ads that may be offered the keyword, as a node or else as new text."""
        scope = self._policy.create_scope(nodes)
        codes = np.full(len(nodes), Eligibility.PRIVATE_QUERY, np.int8)
        keyword_node = self._recommender.find_keyword_node(query.keyword)
        if keyword_node != MISSING_INDEX:
            keywords = RaggedArray.from_lengths(np.ones_like(nodes), np.full_like(nodes, keyword_node))
            codes = self._policy.check_nodes(scope, keywords, query.exclude)
        text_rows = np.flatnonzero(codes == Eligibility.PRIVATE_QUERY)
        if len(text_rows):
            texts = pl.repeat(query.keyword, len(text_rows), eager=True)
            codes[text_rows] = self._policy.check_new_texts(scope, text_rows, texts)
        return nodes[codes == Eligibility.ELIGIBLE]

    def _score_ads(self, nodes: np.ndarray, keyword: str, principal: Principal) -> pl.DataFrame:
        ranked = self._recommender.score_keyword_lists(
            self._matcher.build_known_ad_batch(nodes),
            [[keyword]] * len(nodes),
            self._recommender.defaults.exclude,
            own_evidence_only=not principal.is_operator,
        )
        pairs = self._recommender.build_suggestion_table(ranked).select(_PAIR_COLUMNS)
        pairs = pairs.with_columns(pl.Series(_UNROUNDED_SCORE, ranked.keywords.weights, pl.Float64))
        return self._describe_ads(nodes[ranked.keywords.row_indices]).hstack(pairs)

    def _describe_ads(self, nodes: np.ndarray) -> pl.DataFrame:
        return self._graph.ads.select(pl.col(_AD_COLUMNS).gather(nodes))


def _list_fetch_counts(result_count: int, node_count: int) -> list[int]:
    """Returns the increasing sizes of a search and its repetitions. There is at least one."""
    fetch_counts = [_OVERFETCH_FACTOR * result_count]
    while fetch_counts[-1] < min(node_count, _MAX_FETCH_COUNT):
        fetch_counts.append(min(_OVERFETCH_FACTOR * fetch_counts[-1], _MAX_FETCH_COUNT))
    return fetch_counts


def _interleave_nodes(sources: list[np.ndarray]) -> np.ndarray:
    """Returns the distinct nodes of several lists, ordered by their lowest index in any of them."""
    indices = np.concatenate([np.arange(len(source)) for source in sources])
    nodes = np.concatenate(sources)[np.argsort(indices, kind="stable")]
    _, first_indices = np.unique(nodes, return_index=True)
    return nodes[np.sort(first_indices)]


def _insert_ranks(ads: pl.DataFrame) -> pl.DataFrame:
    return ads.insert_column(len(_AD_COLUMNS), pl.Series("rank", np.arange(1, len(ads) + 1), pl.Int32))
