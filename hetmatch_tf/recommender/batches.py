"""Loads a model, and finds and ranks the keywords of a batch of ads."""

import functools
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.errors import InputError, UnknownAdError
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.graph.outcomes import DEFAULT_OBJECTIVE
from hetmatch_tf.graph.store import FULL, Graph
from hetmatch_tf.match.brands import BrandIndex
from hetmatch_tf.match.index import KeywordIndex
from hetmatch_tf.match.matcher import AdBatch, Matcher, NewAd
from hetmatch_tf.match.variant_groups import VariantGroups
from hetmatch_tf.query import MAX_KEYWORDS, OPERATOR, Principal, Query
from hetmatch_tf.rank.composed.composer import Composer
from hetmatch_tf.rank.composed.merging import (
    ComposedKeywords,
    merge_keywords,
    remove_texts,
    split_requested_texts,
)
from hetmatch_tf.rank.folding import FoldedKeywords, VariantFolder
from hetmatch_tf.rank.new_keywords import TextLists
from hetmatch_tf.rank.ranking import RankedKeywords, Ranking
from hetmatch_tf.rank.reasons import MODEL_REASON
from hetmatch_tf.rank.ruled_lists import ListOptions, RuledLists
from hetmatch_tf.recommender.tables import SuggestionTableBuilder
from hetmatch_tf.registry.blocks import BlockWatcher, DecisionStore, get_output_path
from hetmatch_tf.registry.versions import Version, get_trained_directory
from hetmatch_tf.text.normalization import normalize_keyword

ADS_PER_BATCH = 256


class BatchRecommender:
    """The part of `Recommender` that looks ads up and ranks the keywords of an `AdBatch`.

    Attributes:
        defaults: `fold_variants`, and the `top_k` and `exclude` of a query that does not set them.
        version: The model's version number; 0 for a model that is not a stored version.
        graph: The graph variant that the model answers from.
        matcher: The towers and their search index.
        ranking: The candidate sources, filter and ranker. None with `--ranker=none`.
    """

    def __init__(
        self,
        artifacts: Artifacts,
        defaults: SuggestSettings,
        variant: str = FULL,
        version: int = 0,
        blocks_directory: str | None = None,
    ) -> None:
        """Loads a model from its stage directories.

        Args:
            artifacts: The stage directories.
            defaults: See the attribute.
            variant: "full" for all edges, or "train" for the graph without the held-out pairs.
            version: See the attribute.
            blocks_directory: The output directory whose blocks and rejections apply, as they are at the
                time of each request. None applies only the graph's negatives.
        """
        self.defaults = defaults
        self.version = version
        self.graph = Graph.from_artifacts(artifacts, variant)
        if blocks_directory:
            self.graph.policy.follow_blocks(BlockWatcher(blocks_directory).poll_rules)
            self.graph.policy.follow_decisions(BlockWatcher(blocks_directory, DecisionStore).poll_rules)
        self.matcher = Matcher(self.graph, artifacts.train, artifacts.embed)
        self.ranking: Ranking | None = None
        self._composed_keywords: ComposedKeywords | None = None
        if artifacts.evidence and artifacts.rank:
            self.ranking = Ranking(self.matcher, artifacts.evidence, artifacts.rank, artifacts.smooth)
            if composer := Composer.load(artifacts.rank):
                min_score = self.ranking.summary["min_score"]
                self._composed_keywords = ComposedKeywords(
                    self.graph, composer, artifacts.evidence, min_score, self.ranking.convert_log_odds
                )
        self._keyword_texts = self.graph.keywords["keyword"].rechunk()
        self._table_builder = SuggestionTableBuilder(self.graph, self._keyword_texts)
        self._brands = BrandIndex.load(self.graph, artifacts.embed)
        self._embeddings_directory = artifacts.embed

    @classmethod
    def from_version(cls, version: Version, variant: str = FULL) -> Self:
        """Loads a stored version.

        Args:
            version: The version.
            variant: "full" or "train". If the version was rescored on refreshed logs, "train" is still the
                graph of the logs that it was trained on.

        Returns:
            A recommender with the version's defaults. The "full" variant follows the directory's blocks.

        Raises:
            InputError: The version has lost its `rules` or `smooth` stage.
        """
        directory = version.directory if variant == FULL else get_trained_directory(version.directory)
        blocks_directory = get_output_path(version.directory) if variant == FULL else None
        artifacts = Artifacts.from_directory(directory)
        for name, path in (("rules", artifacts.rules), ("smooth", artifacts.smooth)):
            if variant == FULL and name in version.manifest.inputs and path is None:
                raise InputError(
                    f"{directory}/{name} is missing. `hetmatch run` repairs or replaces the version."
                )
        recommender = cls(artifacts, version.settings.suggest, variant, version.number, blocks_directory)
        recommender.retain_all_categories()
        return recommender

    def retain_all_categories(self) -> None:
        """Keeps each category's search data once it is loaded, for a caller whose ads come in any order."""
        for index in self._search_indexes:
            index.retain_all_categories()

    @property
    def _search_indexes(self) -> list[KeywordIndex]:
        return [self.matcher.index, *(self.ranking.search_indexes if self.ranking else ())]

    @property
    def click_period(self) -> str | None:
        """The period that `expected_clicks` covers, such as "7 days". None if that column is null."""
        return self.ranking.summary["click_period"] if self.ranking else None

    # Ids and keywords are looked up on each request. `find_indices` would hash the whole vocabulary each
    # time, which takes tens of milliseconds for a million ids, so these two are dicts.
    @functools.cached_property
    def ad_indices(self) -> dict[str, int]:
        """The node index of every ad, by id. Unlike `find_ad_node`, it does not check ownership."""
        return dict(zip(self.graph.read_ids("ad").to_list(), itertools.count()))

    @functools.cached_property
    def _keyword_indices(self) -> dict[str, int]:
        return dict(zip(self._keyword_texts.to_list(), itertools.count()))

    @functools.cached_property
    def variant_groups(self) -> VariantGroups | None:
        """The groups of close variants that lists are folded by. None unless `defaults.fold_variants`."""
        if not self.defaults.fold_variants:
            return None
        return VariantGroups.load(self.graph, self._embeddings_directory)

    @functools.cached_property
    def _variant_folder(self) -> VariantFolder | None:
        return VariantFolder(self.graph, self.variant_groups) if self.variant_groups else None

    def find_ad_node(self, ad_id: str | None, *, principal: Principal = OPERATOR) -> int:
        """Looks up an ad for a caller. This and `list_ad_nodes` are the only ownership checks.

        Args:
            ad_id: The ad's id.
            principal: The caller. An ad without an `advertiser_id` is visible only to the operator.

        Returns:
            The ad's node index, or -1 if the graph has no such ad or the caller may not read it.
        """
        if ad_id is None or ad_id not in self.ad_indices:
            return MISSING_INDEX
        node = self.ad_indices[ad_id]
        if principal.is_operator or self.graph.ads["advertiser_id"][node] == principal.advertiser_id:
            return node
        return MISSING_INDEX

    def list_ad_nodes(self, principal: Principal = OPERATOR) -> np.ndarray:
        """Returns the ascending nodes of the ads that a caller may read, without the removed ones."""
        if principal.is_operator:
            nodes = np.arange(self.graph.counts["ad"])
        else:
            is_own = self.graph.ads["advertiser_id"] == principal.advertiser_id
            nodes = is_own.arg_true().to_numpy().astype(np.int64)
        return nodes[~self.graph.policy.find_removed_ads(nodes)]

    def find_keyword_node(self, text: str) -> int:
        """Returns the node of a normalized keyword, or -1. The keyword may be a private query."""
        return self._keyword_indices.get(text, MISSING_INDEX)

    def suggest_batch(
        self, ads: AdBatch, ad_ids: pl.Series, new_ads: Sequence[NewAd] | None = None
    ) -> pl.DataFrame:
        """Suggests keywords for an ad batch with `defaults`, as batch scoring does.

        Args:
            ads: A batch from `matcher`.
            ad_ids: [ads] ids that label the rows.
            new_ads: For a batch of new ads, the rows that it was built from. They have the ads' brands.

        Returns:
            One table for all ads, with `ad_id` and then the columns that `suggest` lists.
        """
        lists = self.build_lists(ads, self.defaults.top_k, self.defaults.exclude)
        row_ad_ids = ad_ids.gather(lists.ranked.keywords.row_indices).alias("ad_id")
        return self._describe_lists(lists, ads, new_ads).insert_column(0, row_ad_ids)

    def build_lists(
        self,
        ads: AdBatch,
        top_k: int,
        exclude: str,
        *,
        excluded_texts: Sequence[Sequence[str]] = (),
        rank: bool = True,
        own_evidence_only: bool = False,
        composes_keywords: bool = True,
    ) -> FoldedKeywords:
        """Does what `recommend_keywords` does, and folds close variants if `defaults.fold_variants` is set.

        Args:
            ads: A batch from `matcher`.
            top_k: The maximum number of rows for each ad.
            exclude: "bid", "seen" or "none".
            excluded_texts: Empty, or for each ad, more normalized keywords to omit.
            rank: False skips the ranker and the folding.
            own_evidence_only: See `recommend_keywords`.
            composes_keywords: See `recommend_keywords`.

        Returns:
            Each ad's rows, best first.
        """
        excluded = self._find_excluded_nodes(ads, exclude, excluded_texts)

        def rank_rows(rows: np.ndarray, depth: int) -> RankedKeywords:
            row_ads = ads if len(rows) == len(excluded) else ads.take_rows(rows)
            return self.recommend_keywords(
                row_ads,
                depth,
                excluded.take_rows(rows),
                rank,
                own_evidence_only=own_evidence_only,
                excluded_texts=[excluded_texts[row] for row in rows] if excluded_texts else (),
                composes_keywords=composes_keywords,
            )

        ruled_lists = None
        if self.graph.policy.business_rules:
            options = ListOptions(
                excluded, rank, self.ranking is not None, own_evidence_only, excluded_texts, composes_keywords
            )
            ruled_lists = RuledLists(self.matcher, self.recommend_keywords, ads, options)
        if not rank or self._variant_folder is None:
            if ruled_lists:
                return ruled_lists.build_lists(top_k)
            return FoldedKeywords.from_unfolded(rank_rows(np.arange(len(excluded)), top_k))
        excluded_nodes = [
            {text: self._keyword_indices.get(text, MISSING_INDEX) for text in texts}
            for texts in excluded_texts
        ]
        own_keywords = self._variant_folder.find_own_keywords(ads.scope, exclude, excluded_nodes)
        if ruled_lists:
            return ruled_lists.build_folded_lists(top_k, self._variant_folder, own_keywords)
        return self._variant_folder.fold_keywords(ads.scope, top_k, own_keywords, rank_rows)

    def compute_click_scores(self, ads: AdBatch, lists: FoldedKeywords, exclude: str) -> np.ndarray:
        """Computes the score that each row would have under the objective "clicks".

        Args:
            ads: A batch from `matcher`.
            lists: The result of `build_lists`.
            exclude: The value that `build_lists` was given.

        Returns:
            [rows] The score of each row's likeliest spelling. Under another objective, text that is not a
            node gets 0.
        """
        rows = lists.ranked.keywords
        ranking = self.ranking
        if ranking is None or ranking.objective == DEFAULT_OBJECTIVE:
            return rows.weights
        shown_nodes = RaggedArray.from_lengths(np.ones(len(rows.values), np.int64), rows.values)
        spellings = RaggedArray.concat_columns(shown_nodes, lists.variants)
        spellings = spellings.filter_values(spellings.values != MISSING_INDEX)
        spellings_by_ad = RaggedArray(spellings.starts[rows.starts], spellings.values, spellings.weights)
        excluded = self.graph.policy.get_excluded_keywords(ads.scope, exclude)
        spelling_probabilities = ranking.predict_click_probabilities(ads, excluded, spellings_by_ad)
        probabilities = np.zeros(len(rows.values))
        np.maximum.at(probabilities, spellings.row_indices, spelling_probabilities)
        return probabilities

    def score_keyword_lists(
        self,
        ads: AdBatch,
        keyword_lists: Sequence[Sequence[str]],
        exclude: str,
        *,
        excluded_texts: Sequence[Sequence[str]] = (),
        rank: bool = True,
        own_evidence_only: bool = False,
    ) -> RankedKeywords:
        """Scores the keywords that a caller names, as `Query.keywords` requests.

        Args:
            ads: A batch from `matcher`.
            keyword_lists: For each ad, keywords in any spelling.
            exclude: See `build_lists`. It affects only the candidates that the keywords are compared with.
            excluded_texts: See `build_lists`. The same holds.
            rank: False skips the ranker.
            own_evidence_only: See `recommend_keywords`.

        Returns:
            Each ad's eligible keywords, best first.
        """
        excluded = self._find_excluded_nodes(ads, exclude, excluded_texts)
        requested = self._find_keyword_nodes(keyword_lists)
        requested = ragged_ops.deduplicate_values(requested, self.matcher.keyword_count)
        # A private query is scored as new text. Its node's score would confirm that somebody typed it.
        requested = self.graph.policy.filter_eligible(ads.scope, requested)
        texts = [list(map(normalize_keyword, keywords)) for keywords in keyword_lists]
        if self.graph.policy.business_rules:
            options = ListOptions(excluded, rank, self.ranking is not None, own_evidence_only)
            ruled_lists = RuledLists(self.matcher, self.recommend_keywords, ads, options)
            return ruled_lists.score_keywords(requested, texts).ranked
        return self.recommend_keywords(
            ads, MAX_KEYWORDS, excluded, rank, requested, own_evidence_only, requested_texts=texts
        )

    def recommend_keywords(
        self,
        ads: AdBatch,
        top_k: int,
        excluded: RaggedArray,
        rank: bool = True,
        requested_keywords: RaggedArray | None = None,
        own_evidence_only: bool = False,
        *,
        requested_texts: TextLists | None = None,
        excluded_texts: TextLists = (),
        composes_keywords: bool = True,
    ) -> RankedKeywords:
        """Finds and orders the keywords of an ad batch. It checks neither ownership nor business rules.

        Args:
            ads: A batch from `matcher`.
            top_k: The maximum number of keywords for each ad.
            excluded: For each ad, the keyword nodes to skip, from `policy.get_excluded_keywords`.
            rank: False skips the ranker.
            requested_keywords: For each ad, distinct keyword nodes to score instead of searching. They are
                not filtered, so pass the result of `policy.filter_eligible`.
            own_evidence_only: True gives reasons that do not depend on other ads.
            requested_texts: For each ad, normalized keywords to score along with `requested_keywords`. Those
                that are not among these nodes are scored as new text, if the policy allows them.
            excluded_texts: For each ad, normalized keywords not to compose.
            composes_keywords: False omits composed keywords.

        Returns:
            Each ad's keywords, best first. A keyword that is not in the graph has node index -1. A removed
            ad has none.
        """
        if rank and self.ranking:
            composed = None
            if composes_keywords and self._composed_keywords:
                composed = self._composed_keywords.compose_keywords(ads)
                if requested_keywords is None:
                    composed = remove_texts(composed, excluded_texts)
                else:
                    composed, requested_texts = split_requested_texts(composed, requested_texts or ())
            ranked = self.ranking.rank_keywords(
                ads, top_k, excluded, requested_keywords, own_evidence_only, requested_texts
            )
            if composed is not None:
                ranked = merge_keywords(ranked, composed, top_k)
        else:
            ranked = self._rank_by_towers(ads, top_k, excluded, requested_keywords)
        is_refused = self.graph.policy.find_removed_ads(ads.nodes)
        if requested_keywords is None:
            is_refused = is_refused | ads.is_unfamiliar
        return _clear_rows(ranked, is_refused)

    def build_suggestion_table(
        self, ranked: RankedKeywords, variants: RaggedArray | None = None, is_rival: np.ndarray | None = None
    ) -> pl.DataFrame:
        """Converts ranked keywords to a table.

        Args:
            ranked: The result of `recommend_keywords`.
            variants: See `FoldedKeywords.variants`. None gives empty lists.
            is_rival: The column `rival_brand`. None gives nulls.

        Returns:
            One row for each value of `ranked.keywords`, with the columns that `suggest` lists. A keyword
            that is not in the graph has null `expected_clicks`, `searches`, `competition` and bids.
        """
        return self._table_builder.build_table(ranked, variants, is_rival)

    def build_empty_table(self) -> pl.DataFrame:
        """Returns a suggestion table without rows."""
        texts = self._keyword_texts.clear()
        return self.build_suggestion_table(RankedKeywords(RaggedArray.create_empty(0), None, texts, texts))

    def _resolve_ad_node(self, query: Query, principal: Principal) -> int:
        """Returns the query's ad node, or -1 for a new ad. Raises `UnknownAdError` if it is neither."""
        node = self.find_ad_node(query.ad_id, principal=principal)
        if node == MISSING_INDEX and not query.has_text:
            raise UnknownAdError(
                f"The model does not know ad {query.ad_id!r}. Give its title to treat it as new."
            )
        if node == MISSING_INDEX and query.features and self.ranking:
            self.ranking.feature_columns.encode_values(query.features)  # Validates the values.
        return node

    def _describe_lists(
        self, lists: FoldedKeywords, ads: AdBatch, new_ads: Sequence[NewAd] | None
    ) -> pl.DataFrame:
        is_rival = None
        if self._brands:
            own_brands = self._brands.find_own_brands(ads.nodes, new_ads)
            is_rival = self._brands.find_rival_keywords(own_brands, lists.ranked.keywords, lists.ranked.texts)
        return self.build_suggestion_table(lists.ranked, lists.variants, is_rival)

    def _rank_by_towers(
        self, ads: AdBatch, top_k: int, excluded: RaggedArray, requested_keywords: RaggedArray | None
    ) -> RankedKeywords:
        if requested_keywords is None:
            keywords = self.matcher.match_keywords(ads, top_k, excluded)
        else:
            scores = self.matcher.score_keywords(ads, requested_keywords)
            keywords = ragged_ops.select_top_k(requested_keywords.replace_weights(scores), top_k)
        return RankedKeywords(
            keywords=keywords,
            expected_clicks=None,
            reasons=pl.repeat(MODEL_REASON, len(keywords.values), eager=True),
            texts=self._keyword_texts[keywords.values],  # `gather` costs about 0.1 ms more per request.
        )

    def _find_excluded_nodes(
        self, ads: AdBatch, exclude: str, excluded_texts: Sequence[Sequence[str]]
    ) -> RaggedArray:
        excluded = self.graph.policy.get_excluded_keywords(ads.scope, exclude)
        if not any(excluded_texts):
            return excluded
        return RaggedArray.concat_columns(excluded, self._find_keyword_nodes(excluded_texts))

    def _find_keyword_nodes(self, keyword_lists: Sequence[Sequence[str]]) -> RaggedArray:
        """Converts each list of texts to keyword nodes, and omits the texts that are not in the graph."""
        rows = []
        for keywords in keyword_lists:
            texts = map(normalize_keyword, keywords)
            rows.append([self._keyword_indices[text] for text in texts if text in self._keyword_indices])
        return RaggedArray.from_lists(rows)


def _clear_rows(ranked: RankedKeywords, is_cleared: np.ndarray) -> RankedKeywords:
    """Empties the list of each ad for which `is_cleared` is true."""
    if not is_cleared.any():
        return ranked
    is_kept = ~is_cleared[ranked.keywords.row_indices]
    return RankedKeywords(
        keywords=ranked.keywords.filter_values(is_kept),
        expected_clicks=None if ranked.expected_clicks is None else ranked.expected_clicks[is_kept],
        reasons=ranked.reasons.filter(is_kept),
        texts=ranked.texts.filter(is_kept),
    )
