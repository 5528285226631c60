"""Collects each ad's candidates from every source. Each source is bounded, so cost is linear in the ads."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.kernels import validate_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.match.matcher import AdBatch
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.rank.bounds import validate_length
from hetmatch_tf.rank.context import AdProfiles, RankingContext
from hetmatch_tf.rank.documents import compute_document_words
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.lexicon import compute_tf_idf
from hetmatch_tf.rank.new_keywords import NewKeywordEncoder, TextLists
from hetmatch_tf.rank.similarity import gather_columns
from hetmatch_tf.rank.sources import create_sources
from hetmatch_tf.rank.walks import WalkFrontier, multiply_sparse

TOWER_CANDIDATES = 130
CANDIDATES_PER_VIEW = 20
CANDIDATES_PER_SOURCE = 20
OWN_QUERY_CANDIDATES = 200
MAX_OWN_KEYWORDS = 24
MAX_LIKELY_KEYWORDS = 8
SIMILAR_DOCUMENTS = 60
# Each requested keyword that the logs lack costs about a millisecond in the text encoder.
MAX_NEW_TEXTS_PER_AD = 500


@dataclass(frozen=True)
class SearchResults:
    """What the towers and the sources found for a batch, before any candidates are selected.

    A "keyword id" is a node id, or the number of nodes plus an index into `new_texts`. Each `RaggedArray`
    has a row for each ad.

    Attributes:
        profiles: The ads.
        linked_keywords: The nodes that the ad bids on or has clicks from.
        skipped_keywords: The nodes that no search may return: those, and the excluded ones.
        tower_keywords: The towers' best `TOWER_CANDIDATES` nodes.
        own_queries: The linked keywords that the ad may be offered, the most clicked first.
        frontiers: The keyword ids that each source proposed.
        new_texts: The proposed texts that are not nodes.
        id_count: An exclusive upper bound on keyword ids.
        has_requested_texts: Whether a caller chose some of `new_texts`. They then get text vectors.
    """

    profiles: AdProfiles
    linked_keywords: RaggedArray
    skipped_keywords: RaggedArray
    tower_keywords: RaggedArray
    own_queries: RaggedArray
    frontiers: dict[str, WalkFrontier]
    new_texts: list[str]
    id_count: int
    has_requested_texts: bool = False

    def take_rows(self, rows: np.ndarray) -> "SearchResults":
        """Selects some of the ads.

        Args:
            rows: [count] ascending, distinct indices into the batch.

        Returns:
            The results of those ads.
        """
        if len(rows) == len(self.profiles):
            return self
        return SearchResults(
            profiles=self.profiles.take_rows(rows),
            linked_keywords=self.linked_keywords.take_rows(rows),
            skipped_keywords=self.skipped_keywords.take_rows(rows),
            tower_keywords=self.tower_keywords.take_rows(rows),
            own_queries=self.own_queries.take_rows(rows),
            frontiers={name: frontier.take_rows(rows) for name, frontier in self.frontiers.items()},
            new_texts=self.new_texts,
            id_count=self.id_count,
            has_requested_texts=self.has_requested_texts,
        )


@dataclass(frozen=True)
class Candidates:
    """The (ad, keyword) pairs of a batch. A feature has one value for each of `keywords.values`.

    Attributes:
        profiles: The ads.
        table: The keywords.
        keywords: One row for each ad, of row indices of `table`.
        nodes: `keywords` as node ids; -1 for text that is not a node.
        is_own: [pairs] Boolean. True where the ad already bids on the keyword or has clicks from it.
        source_measures: For each available source, its [MEASURE_COUNT, pairs] `WalkFrontier.measures`. They
            are zero for a pair that the source did not reach.
    """

    profiles: AdProfiles
    table: KeywordTable
    keywords: RaggedArray
    nodes: RaggedArray
    is_own: np.ndarray
    source_measures: dict[str, np.ndarray]

    @property
    def pair_count(self) -> int:
        """The number of (ad, keyword) pairs."""
        return len(self.keywords.values)

    @functools.cached_property
    def has_own_pairs(self) -> bool:
        """Whether any value of `is_own` is true."""
        return bool(self.is_own.any())

    def repeat_per_pair(self, ad_values: np.ndarray) -> np.ndarray:
        """Gives each pair the value of its ad.

        Args:
            ad_values: [ads] values.

        Returns:
            [pairs] values.
        """
        return ad_values.repeat(self._pair_counts)

    def look_up_node_weights(self, weighted_nodes: RaggedArray, node_count: int) -> np.ndarray:
        """Reads the weight that each pair's keyword has in its ad's row.

        Args:
            weighted_nodes: One row for each ad, of weighted keyword nodes.
            node_count: The number of keyword nodes.

        Returns:
            [pairs] float32 weights; 0 for a keyword that the row lacks.
        """
        nodes = self.nodes
        keyword_ids = nodes.replace_values(np.where(nodes.values == MISSING_INDEX, node_count, nodes.values))
        return ragged_ops.look_up_weights(keyword_ids, weighted_nodes, node_count + 1)

    @functools.cached_property
    def _pair_counts(self) -> np.ndarray:
        return self.keywords.lengths


class CandidateGenerator:
    """Finds candidates in three steps, of which the last two may be repeated on one search.

        results = generator.search_keywords(ads, excluded)
        keyword_ids = generator.select_keywords(results)
        candidates = generator.build_candidates(results, keyword_ids)

    Attributes:
        context: The data of the graph variant.
    """

    def __init__(self, context: RankingContext, source_names: Sequence[str]) -> None:
        """Creates the sources.

        Args:
            context: The data of the graph variant.
            source_names: The sources to use, beside the towers and the ad's own queries.

        Raises:
            InputError: A source is not registered.
        """
        self.context = context
        self._matcher = context.matcher
        self._graph = context.graph
        self._node_count = len(context.node_table)
        self._sources = create_sources(context, source_names)
        self._new_keyword_encoder = NewKeywordEncoder(context)
        members = self._graph.shared_category_keywords
        member_keys = self._compute_membership_keys(members.row_indices, members.values)
        # The sentinel is what a search beyond the last key reads.
        self._membership_keys = np.append(member_keys, -1)

    def search_keywords(self, ads: AdBatch, excluded: RaggedArray) -> SearchResults:
        """Runs the towers' search and every source.

        Args:
            ads: The ads.
            excluded: One row for each ad, of the keyword nodes that must not be candidates.

        Returns:
            What they found.

        Raises:
            IndexError: A source proposed a node that the graph does not have.
            ValueError: A source did not return one row for each ad, or gave text an invalid weight.
        """
        id_count = self.context.id_count
        linked = self._graph.get_edges("ad_link").take_rows(ads.nodes)
        # The ranker is trained only on keywords that are new to the ad, so its own are collected separately.
        skipped = RaggedArray.concat_columns(linked, ragged_ops.exclude_values(excluded, linked, id_count))
        tower_keywords = self._matcher.match_keywords(ads, TOWER_CANDIDATES, skipped)
        profiles = self._build_profiles(ads, linked, tower_keywords)
        frontiers, new_texts = self._run_sources(profiles)
        return SearchResults(
            profiles=profiles,
            linked_keywords=linked,
            skipped_keywords=skipped,
            tower_keywords=tower_keywords,
            own_queries=self._find_own_queries(ads, linked, excluded),
            frontiers=frontiers,
            new_texts=new_texts,
            id_count=max(id_count, self._node_count + len(new_texts)),
        )

    def add_requested_texts(
        self, results: SearchResults, requested_nodes: RaggedArray, requested_texts: TextLists
    ) -> tuple[SearchResults, RaggedArray]:
        """Gives keyword ids to the texts that a caller asked to score.

        No text is looked up in the graph, so another advertiser's private query is treated as new text.

        Args:
            results: The result of `search_keywords`.
            requested_nodes: One row for each ad, of the requested keywords that are eligible nodes.
            requested_texts: Each ad's requested keywords. They may include those of `requested_nodes`. Of
                the others, only the first `MAX_NEW_TEXTS_PER_AD` get an id.

        Returns:
            `results` with the new texts, and `requested_nodes` with the ids of those that the policy allows.
        """
        ids_by_text = {text: self._node_count + index for index, text in enumerate(results.new_texts)}
        rows = []
        for row, texts in enumerate(requested_texts):
            node_texts = set(self.context.node_table.texts[requested_nodes[row]])
            new_texts = [text for text in dict.fromkeys(texts) if text and text not in node_texts]
            del new_texts[MAX_NEW_TEXTS_PER_AD:]
            rows.append(
                [ids_by_text.setdefault(text, self._node_count + len(ids_by_text)) for text in new_texts]
            )
        keyword_ids = RaggedArray.from_lists(rows)
        if len(keyword_ids.values) == 0:
            return results, requested_nodes
        results = dataclasses.replace(
            results,
            new_texts=list(ids_by_text),
            id_count=max(results.id_count, self._node_count + len(ids_by_text)),
            has_requested_texts=True,
        )
        scope = results.profiles.ads.scope
        is_eligible = self._new_keyword_encoder.check_eligibility(scope, keyword_ids, results.new_texts)
        return results, RaggedArray.concat_columns(requested_nodes, keyword_ids.filter_values(is_eligible))

    def select_keywords(self, results: SearchResults, requested: RaggedArray | None = None) -> RaggedArray:
        """Selects the candidate set that the ranker is trained on. It does not depend on `top_k`.

        Args:
            results: The result of `search_keywords`.
            requested: One row for each ad, of further keyword ids to add without any check.

        Returns:
            One row of distinct keyword ids for each ad.
        """
        parts = [
            results.tower_keywords,
            self._filter_proposals(results, self._select_proposals(results)),
            results.own_queries.truncate_rows(OWN_QUERY_CANDIDATES),
        ]
        if requested is not None:
            parts.append(requested)
        return ragged_ops.deduplicate_values(RaggedArray.concat_columns(*parts), results.id_count)

    def select_next_keywords(self, results: SearchResults, visited: RaggedArray, count: int) -> RaggedArray:
        """Selects candidates beyond those of `select_keywords`.

        Args:
            results: The result of `search_keywords`.
            visited: One row for each ad, of the keyword ids that were candidates already.
            count: How many nodes to take from the towers, and how many from the ad's own queries.

        Returns:
            One row of distinct keyword nodes for each ad.
        """
        visited_nodes = visited.filter_values(visited.values < self._node_count)
        skipped = RaggedArray.concat_columns(results.skipped_keywords, visited_nodes)
        tower_keywords = self._matcher.match_keywords(results.profiles.ads, count, skipped)
        own_queries = ragged_ops.exclude_values(results.own_queries, visited_nodes, results.id_count)
        return RaggedArray.concat_columns(tower_keywords, own_queries.truncate_rows(count))

    def build_candidates(self, results: SearchResults, keyword_ids: RaggedArray) -> Candidates:
        """Collects what features need to know about the selected keywords.

        Args:
            results: The result of `search_keywords`.
            keyword_ids: One row of distinct keyword ids for each ad.

        Returns:
            The candidates, in the order of `keyword_ids`.
        """
        source_measures = {}
        for name, frontier in results.frontiers.items():
            frontier_indices = ragged_ops.find_values(keyword_ids, frontier.rows, results.id_count)
            source_measures[name] = gather_columns(frontier.measures, frontier_indices)
        table, keywords = self._build_table(keyword_ids, results)
        if results.has_requested_texts:
            is_new = keyword_ids.values >= self._node_count
            for name, source in self._sources.items():
                measures = source.measure_new_keywords(
                    results.profiles, keywords.filter_values(is_new), table
                )
                if measures is not None:
                    source_measures[name][:, is_new] = measures
        return Candidates(
            profiles=results.profiles,
            table=table,
            keywords=keywords,
            nodes=keywords.replace_values(table.nodes[keywords.values]),
            is_own=ragged_ops.find_values(keyword_ids, results.linked_keywords, results.id_count) >= 0,
            source_measures=source_measures,
        )

    def _build_profiles(self, ads: AdBatch, linked: RaggedArray, tower_keywords: RaggedArray) -> AdProfiles:
        own_keywords = linked.truncate_rows(MAX_OWN_KEYWORDS)
        own_keywords = own_keywords.replace_weights(np.sqrt(own_keywords.weights)).normalize_weights()
        own_words = multiply_sparse(own_keywords, self.context.node_table.words, self.context.id_count)

        likely_keywords = tower_keywords.truncate_rows(MAX_LIKELY_KEYWORDS)
        best_scores = likely_keywords.weights[likely_keywords.starts[likely_keywords.row_indices]]
        likely_keywords = likely_keywords.replace_weights(np.exp(likely_keywords.weights - best_scores))

        similar_documents = RaggedArray.create_empty(len(ads.nodes))
        if meaning_index := self.context.meaning_index:
            similar_documents = meaning_index.search_documents(ads, SIMILAR_DOCUMENTS)

        word_idf = self._graph.vocabulary.word_idf
        title_words = compute_tf_idf(ads.words, word_idf)
        return AdProfiles(
            ads=ads,
            title_words=title_words,
            title_posting_rows=self.context.lexicon.find_posting_rows(title_words, ads.categories),
            own_keywords=own_keywords,
            own_words=own_words.normalize_weights(2),
            likely_keywords=likely_keywords.normalize_weights(),
            document_words=compute_document_words(ads.words, ads.description_words, word_idf),
            similar_documents=similar_documents,
        )

    def _run_sources(self, profiles: AdProfiles) -> tuple[dict[str, WalkFrontier], list[str]]:
        """Each source's proposals as keyword ids, and the batch's new texts."""
        frontiers = {}
        new_texts: dict[str, int] = {}
        for name, source in self._sources.items():
            proposals = source.propose_keywords(profiles)
            if isinstance(proposals, WalkFrontier):
                validate_indices(f"The nodes of source {name}", proposals.rows.values, self._node_count - 1)
                frontiers[name] = proposals
            else:
                keyword_ids = self._new_keyword_encoder.assign_keyword_ids(proposals, new_texts)
                frontiers[name] = WalkFrontier.from_nodes(keyword_ids)
            validate_length(f"The proposals of source {name}", len(frontiers[name].rows), len(profiles))
        return frontiers, list(new_texts)

    def _find_own_queries(self, ads: AdBatch, linked: RaggedArray, excluded: RaggedArray) -> RaggedArray:
        id_count = self.context.id_count
        own_queries = RaggedArray.concat_columns(self._graph.get_click_counts(ads.nodes), linked)
        own_queries = ragged_ops.exclude_values(own_queries, excluded, id_count)
        own_queries = ragged_ops.deduplicate_values(own_queries, id_count)
        return self._graph.policy.filter_eligible(ads.scope, own_queries)

    def _select_proposals(self, results: SearchResults) -> RaggedArray:
        """The best keywords of each source and of each view."""
        skipped = results.skipped_keywords
        parts = [RaggedArray.create_empty(len(results.profiles))]
        for frontier in results.frontiers.values():
            parts.append(
                ragged_ops.select_top_k_excluding(
                    frontier.rows, skipped, CANDIDATES_PER_SOURCE, results.id_count
                )
            )
        if len(self._matcher.views) > 1:
            ads = results.profiles.ads
            for view in self._matcher.views:
                parts.append(self._matcher.match_keywords(ads, CANDIDATES_PER_VIEW, skipped, view))
        return ragged_ops.deduplicate_values(RaggedArray.concat_columns(*parts), results.id_count)

    def _filter_proposals(self, results: SearchResults, keyword_ids: RaggedArray) -> RaggedArray:
        """Keeps what the policy allows. A node must also be in the ad's category."""
        ads = results.profiles.ads
        if not results.new_texts:
            return keyword_ids.filter_values(self._check_nodes(ads, keyword_ids))
        is_node = keyword_ids.values < self._node_count
        is_allowed = np.empty(len(is_node), bool)
        is_allowed[is_node] = self._check_nodes(ads, keyword_ids.filter_values(is_node))
        is_allowed[~is_node] = self._new_keyword_encoder.check_eligibility(
            ads.scope, keyword_ids.filter_values(~is_node), results.new_texts
        )
        return keyword_ids.filter_values(is_allowed)

    def _check_nodes(self, ads: AdBatch, nodes: RaggedArray) -> np.ndarray:
        keys = self._compute_membership_keys(ads.categories[nodes.row_indices], nodes.values)
        is_in_category = self._membership_keys[np.searchsorted(self._membership_keys[:-1], keys)] == keys
        return is_in_category & (self._graph.policy.check_nodes(ads.scope, nodes) == Eligibility.ELIGIBLE)

    def _compute_membership_keys(self, categories: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """One integer for each (category, keyword node) pair, ordered as the pairs are."""
        return categories.astype(np.int64) * self._node_count + nodes

    def _build_table(
        self, keyword_ids: RaggedArray, results: SearchResults
    ) -> tuple[KeywordTable, RaggedArray]:
        """The batch's table, and `keyword_ids` as indices of its rows."""
        node_table = self.context.node_table
        new_texts = results.new_texts
        if not new_texts or (keyword_ids.values < self._node_count).all():
            return node_table, keyword_ids
        distinct_ids, table_rows = np.unique(keyword_ids.values, return_inverse=True)
        is_node = distinct_ids < self._node_count
        texts = [new_texts[index] for index in distinct_ids[~is_node] - self._node_count]
        text_table = self._new_keyword_encoder.build_table(
            pl.Series("keyword", texts), results.has_requested_texts
        )
        table = node_table.take_rows(distinct_ids[is_node]).append_rows(text_table)
        return table, keyword_ids.replace_values(table_rows)
