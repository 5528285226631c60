"""A new ad's candidates and their features, in TensorFlow ops. They are the input of `student.py`.

They resemble the ranker's most useful sources and features for an ad without edges, but need not equal them.
"""

from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import compute_rows
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.core.view_merging import merge_view_queries
from hetmatch_tf.export.rule_table import RuleTable
from hetmatch_tf.export.search import KeywordSearch
from hetmatch_tf.export.selection import is_first_occurrence, select_first_keywords
from hetmatch_tf.export.tables import SortedKeys, WeightedTable
from hetmatch_tf.export.text_index import DOCUMENT_INDEX, TextIndex, Title
from hetmatch_tf.export.title_vectors import TitleVectors
from hetmatch_tf.match.new_ads import EncodedAds
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.documents import get_document_keywords
from hetmatch_tf.rank.forecast import MAX_STALENESS, compute_staleness

CANDIDATES_PER_SOURCE = 30

# The first two sources are `TERM_MATCH_INDEX` and `LINEAR_INDEX`. The others are votes of similar documents.
_SIMILAR_WORDS_SOURCE, _SIMILAR_MEANING_SOURCE = 2, 3
_SOURCE_COUNT = 4
_DOCUMENTS_BY_WORDS = 40
_MAX_KEYWORDS_PER_DOCUMENT = 80
_NEAREST_DOCUMENTS = 5
# A difference in cosine of this size changes a document's vote by a factor of e.
_VOTE_TEMPERATURE = 0.12
# Most scores are so small that log(1 + x) would otherwise be linear.
_SOURCE_SCALE = 1000
_EPSILON = 1e-6


class Candidates(NamedTuple):
    """The candidates of a batch.

    Attributes:
        nodes: [ads, candidates] int32 shared keyword nodes of the ad's category, distinct within a row. -1
            replaces an unrelated or stale keyword, and pads the row.
        features: [ads, candidates, features] float32.
    """

    nodes: tf.Tensor
    features: tf.Tensor


class _Documents(NamedTuple):
    """The documents that are most similar to one title. Each tensor has the shape [documents]."""

    indices: tf.Tensor
    cosines: tf.Tensor


class CandidateFinder(tf.Module):
    """Finds and describes each ad's candidates.

    Attributes:
        find_candidates: A `tf.function` from `EncodedAds` and [ads, None] keyword nodes that the towers'
            search skips, to `Candidates`. An unfamiliar ad has none.
    """

    def __init__(
        self,
        context: RankingContext,
        search: KeywordSearch,
        relevance_threshold: float,
        rule_table: RuleTable | None = None,
    ) -> None:
        """Copies the ranker's data about shared keywords into variables.

        Args:
            context: The ranker's data.
            search: The towers' search. All its results are candidates.
            relevance_threshold: The threshold of the ranker's relevance filter.
            rule_table: The business rules that `find_ruled_candidates` applies.
        """
        super().__init__()
        graph = context.graph
        self._search = search
        self._rule_table = rule_table
        self._relevance_threshold = relevance_threshold
        self._view_weights = context.matcher.view_weights
        self._keyword_count = graph.counts["keyword"]

        members = context.matcher.index.members
        self._members = SortedKeys(
            members.row_indices.astype(np.int64) * self._keyword_count + members.values
        )

        all_keywords = get_document_keywords(graph)

        def select_keywords(rows: np.ndarray) -> RaggedArray:
            strongest = all_keywords.take_rows(rows, _MAX_KEYWORDS_PER_DOCUMENT)
            return graph.policy.filter_shared(strongest.normalize_weights())

        keywords = compute_rows(select_keywords, len(all_keywords))
        self._document_keywords = WeightedTable(keywords)
        labeled = np.flatnonzero(keywords.lengths)
        categories = np.append(graph.ad_categories, graph.item_categories)[labeled]
        has_category = categories >= 0
        documents = RaggedArray.from_pairs(categories[has_category], labeled[has_category], len(members))
        self._text_index = TextIndex(context, documents)
        self._title_vectors = TitleVectors(context, documents) if graph.text_vectors else None
        self._statistics = create_frozen_variable(_compute_keyword_statistics(context))

        encoded_specs = tf.nest.map_structure(
            tf.TensorSpec.from_tensor,
            context.matcher.encoder.encode.get_concrete_function().structured_outputs,
        )
        excluded_spec = tf.RaggedTensorSpec([None, None], tf.int32)
        self.find_candidates = tf.function(
            self._find_candidates, input_signature=[encoded_specs, excluded_spec], autograph=False
        )

    def find_ruled_candidates(
        self, ads: EncodedAds, excluded: tf.RaggedTensor, ad_rules: tf.Tensor
    ) -> Candidates:
        """Does what `find_candidates` does, and adds the result of `RuleTable.propose_keywords`.

        Args:
            ads: The ads.
            excluded: [ads, None] keyword nodes that the searches skip.
            ad_rules: The result of `RuleTable.find_rules`.

        Returns:
            The candidates. Those of an ad with an allow list need not be related to it or in its category.
        """
        return self._collect_batch(ads, excluded, ad_rules)

    def _find_candidates(self, ads: EncodedAds, excluded: tf.RaggedTensor) -> Candidates:
        return self._collect_batch(ads, excluded, ad_rules=None)

    def _collect_batch(
        self, ads: EncodedAds, excluded: tf.RaggedTensor, ad_rules: tf.Tensor | None
    ) -> Candidates:
        categories = tf.where(ads.is_familiar, ads.categories, MISSING_INDEX)
        merged_queries = merge_view_queries(ads.queries, self._view_weights)
        tower_nodes, _ = self._search.search_keywords(merged_queries, categories, excluded)
        max_count = self._search.top_k + _SOURCE_COUNT * CANDIDATES_PER_SOURCE
        skips_filter = tf.zeros_like(categories, tf.bool)
        if self._rule_table and ad_rules is not None:
            proposed_nodes = self._rule_table.propose_keywords(ad_rules, merged_queries, categories, excluded)
            nodes = tf.concat([tower_nodes, proposed_nodes], axis=1)
            is_kept = (nodes >= 0) & is_first_occurrence(nodes)
            tower_nodes, _ = select_first_keywords(
                nodes, tf.zeros_like(nodes), is_kept, 2 * self._search.top_k
            )
            max_count += self._search.top_k
            skips_filter = self._rule_table.has_allow_list(ad_rules)
        queries = tf.concat([merged_queries[:, tf.newaxis], ads.queries], axis=1)
        words = self._text_index.find_words(ads.words)
        term_splits = tf.gather(ads.term_splits, ads.word_splits)

        def describe_ad(row: tf.Tensor) -> Candidates:
            title = self._text_index.create_title(
                words[ads.word_splits[row] : ads.word_splits[row + 1]],
                ads.terms[term_splits[row] : term_splits[row + 1]],
            )
            candidates, is_relevant = self._describe_ad(
                title, ads.text_vectors[row], queries[row], categories[row], tower_nodes[row]
            )
            return _pad_candidates(candidates, is_relevant | skips_filter[row], max_count)

        return tf.map_fn(
            describe_ad, tf.range(tf.size(categories)), fn_output_signature=Candidates(tf.int32, tf.float32)
        )

    def _describe_ad(
        self, title: Title, vector: tf.Tensor, queries: tf.Tensor, category: tf.Tensor, tower_nodes: tf.Tensor
    ) -> tuple[Candidates, tf.Tensor]:
        """Returns one ad's candidates, and which pass the filter. `queries` starts with the merged query."""
        nodes, member_indices, source_scores, ad_features = self._collect_candidates(
            title, vector, category, tower_nodes
        )
        # An allowed keyword need not be a member of the ad's category.
        keys = (
            self._rule_table.gather_keys(nodes)
            if self._rule_table
            else self._search.gather_keys(member_indices)
        )
        tower_scores = tf.matmul(keys, queries, transpose_b=True)
        overlaps, word_order = self._text_index.compare_keywords(title, nodes)
        statistics = gather_rows(self._statistics, nodes)
        staleness, cohesion = statistics[:, 0], statistics[:, 1]

        _, _, term_cosines, _, centroid_products, *_ = tf.unstack(overlaps, axis=1)
        cosines = tf.stack([term_cosines, centroid_products / (cohesion + _EPSILON)], axis=1)
        score_parts = [tower_scores[:, :1], overlaps, source_scores, cosines]
        if self._title_vectors is not None:
            cosines = self._title_vectors.compare_keywords(vector, nodes)
            score_parts.append(cosines)

        # The ranker reads most scores also relative to the ad's best.
        scores = tf.concat(score_parts, axis=1)
        best_scores = tf.reduce_max(scores, axis=0)
        features = tf.concat(
            [
                scores,
                scores - best_scores,
                tf.sqrt(tf.nn.relu(scores) / tf.maximum(best_scores, _EPSILON)),
                tf.math.log1p(_SOURCE_SCALE * source_scores),
                tower_scores - tf.reduce_logsumexp(tower_scores, axis=0),
                keys[:, -1:],
                word_order,
                statistics,
                tf.ones_like(keys[:, -1:]) * ad_features,
            ],
            axis=1,
        )

        # As in `compute_ad_thresholds`, the filter is off for an ad that no candidate is related to.
        is_related = tf.reduce_max(cosines, axis=1) >= self._relevance_threshold
        is_kept = (is_related | ~tf.reduce_any(is_related)) & (staleness <= MAX_STALENESS)
        return Candidates(nodes, features), is_kept

    def _collect_candidates(
        self, title: Title, vector: tf.Tensor, category: tf.Tensor, tower_nodes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns one ad's candidate nodes, their member indices, their sources' scores, and ad features."""
        index_ids, posted_nodes, products = self._text_index.search_postings(title, category)
        is_document = tf.cast(index_ids == DOCUMENT_INDEX, tf.int32)
        index_ids, _ = tf.dynamic_partition(index_ids, is_document, 2)
        posted_nodes, posted_documents = tf.dynamic_partition(posted_nodes, is_document, 2)
        products, document_products = tf.dynamic_partition(products, is_document, 2)

        similar = _select_documents(posted_documents, document_products)
        proposals = [
            (index_ids, posted_nodes, products),
            self._count_votes(_SIMILAR_WORDS_SOURCE, similar.indices, tf.square(similar.cosines)),
        ]
        ad_features = [tf.math.log1p(tf.cast(tf.size(title.words), tf.float32)), *_summarize_cosines(similar)]
        if self._title_vectors is not None:
            similar = _Documents(*self._title_vectors.search_documents(vector, category))
            votes = tf.exp(similar.cosines / _VOTE_TEMPERATURE)
            proposals.append(self._count_votes(_SIMILAR_MEANING_SOURCE, similar.indices, votes))
            ad_features += _summarize_cosines(similar)
        sources, proposed_nodes, weights = (
            tf.concat(parts, axis=0) for parts in zip(*proposals, strict=True)
        )

        # The towers' nodes come first, so they get the lowest indices.
        tower_count = tf.math.count_nonzero(tower_nodes >= 0, dtype=tf.int32)
        nodes, indices = tf.unique(tf.concat([tower_nodes[:tower_count], proposed_nodes], axis=0))
        member_indices = self._members.find_keys(
            tf.cast(category, tf.int64) * self._keyword_count + tf.cast(nodes, tf.int64)
        )
        cells = tf.stack([sources, indices[tower_count:]], axis=1)
        # The extra column keeps `scatter_nd` from rejecting an empty shape.
        scores = tf.scatter_nd(cells, weights, [_SOURCE_COUNT, tf.size(nodes) + 1])[:, :-1]
        scores *= tf.cast(member_indices >= 0, tf.float32)

        best = tf.math.top_k(scores, tf.minimum(CANDIDATES_PER_SOURCE, tf.size(nodes)))
        best_indices = tf.gather_nd(best.indices, tf.where(best.values > 0))
        selected = tf.unique(tf.concat([tf.range(tower_count), best_indices], axis=0)).y
        return (
            tf.gather(nodes, selected),
            tf.gather(member_indices, selected),
            tf.gather(tf.transpose(scores), selected),
            tf.stack(ad_features),
        )

    def _count_votes(
        self, source: int, documents: tf.Tensor, votes: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Divides each document's share of `votes` among its keywords. Returns sources, nodes and weights."""
        rows, nodes, weights = self._document_keywords.take_weighted_entries(documents)
        shares = tf.math.divide_no_nan(votes, tf.reduce_sum(votes))
        return tf.fill(tf.shape(nodes), source), nodes, weights * tf.gather(shares, rows)


def _pad_candidates(candidates: Candidates, is_kept: tf.Tensor, count: int) -> Candidates:
    """Converts one ad's candidates to a row of `Candidates` with `count` columns."""
    nodes, features = candidates
    padding = [0, count - tf.size(nodes)]
    padded_nodes = tf.pad(tf.where(is_kept, nodes, MISSING_INDEX), [padding], constant_values=MISSING_INDEX)
    padded_features = tf.pad(features, [padding, [0, 0]])
    return Candidates(
        tf.ensure_shape(padded_nodes, [count]), tf.ensure_shape(padded_features, [count, features.shape[1]])
    )


def _select_documents(documents: tf.Tensor, products: tf.Tensor) -> _Documents:
    """Sums the postings of each document, and keeps the largest sums."""
    distinct_documents, indices = tf.unique(documents)
    cosines = tf.math.unsorted_segment_sum(products, indices, tf.size(distinct_documents))
    best = tf.math.top_k(cosines, tf.minimum(_DOCUMENTS_BY_WORDS, tf.size(cosines)))
    return _Documents(tf.gather(distinct_documents, best.indices), best.values)


def _summarize_cosines(documents: _Documents) -> list[tf.Tensor]:
    """Returns the largest cosine, and the mean of the largest `_NEAREST_DOCUMENTS`."""
    return [tf.reduce_sum(documents.cosines[:count]) / count for count in (1, _NEAREST_DOCUMENTS)]


def _compute_keyword_statistics(context: RankingContext) -> np.ndarray:
    """Returns [keywords, statistics] float32. The first two columns are staleness and cohesion."""
    table = context.node_table
    staleness = trend = np.zeros(len(table), np.float32)
    if history := context.graph.click_history:
        activity = history.get_activity("keyword", table.nodes)
        staleness, trend = compute_staleness(activity.clicks * activity.inactivity), activity.trend
    columns = [staleness, table.cohesion, trend, table.literalness, table.text_cohesion]
    if context.objective:
        columns.append(context.objective.keyword_log_values[table.nodes])
    columns = [column.astype(np.float32) for column in (*columns, np.log1p(table.mean_clicks))]
    statistics = np.column_stack([*columns, table.statistics])
    statistics[~context.graph.policy.is_shared] = 0
    return statistics
