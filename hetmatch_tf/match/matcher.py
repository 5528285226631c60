"""Retrieves keywords for a batch of ads with the towers. Known and new ads share one batch type."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.lazy_tensorflow import tf
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.row_sets import take_field_rows
from hetmatch_tf.core.tower_config import compute_search_view_weights, read_config
from hetmatch_tf.core.view_merging import merge_view_queries
from hetmatch_tf.graph.store import FULL, Graph
from hetmatch_tf.graph.text_features import extract_tags
from hetmatch_tf.match.index import KeywordIndex
from hetmatch_tf.match.variant_groups import extend_rejections_to_groups
from hetmatch_tf.policy.eligibility import AdScope
from hetmatch_tf.text.normalization import normalize_category
from hetmatch_tf.text.tokenizer import to_string_tensor

# These modules import TensorFlow, which a known ad does not need.
if TYPE_CHECKING:
    from hetmatch_tf.match.new_ads import EncodedAds, NewAdEncoder
    from hetmatch_tf.model.towers import Towers

# A row of the `ads` table, by column name. Any column may be absent.
NewAd = Mapping[str, Any]

_AD_RELATIONS = ("ad_link", "ad_co_click")
QUERIES_FILE = "queries.npy"
KEYS_FILE = "keys.npy"
FAMILIARITY_DIRECTORY = "familiarity"
CENTROIDS_FILE = "category_centroids.npy"


@dataclass(frozen=True)
class AdBatch:
    """A batch of ads, with everything that matching and ranking read.

    Attributes:
        scope: The ads as the eligibility policy identifies them.
        categories: [ads] indices of the categories to search. See `CategoryFallback`.
        queries: [ads, views, width + 1] float32 vectors.
        words: For each ad, the vocabulary indices of its title's words, in order. Unknown words are omitted.
        terms: For each ad, the vocabulary indices of its title's terms.
        description_words: As `words`, for the description.
        text_vectors: [ads, dimension] float32 vectors of the text encoder. The dimension is 0 without one.
        is_unfamiliar: [ads] Boolean. True for an ad without edges whose text is unlike anything in the logs.
        titles: [ads] The titles as given; null for an ad without one.
        new_ad_rows: [ads] objects: the `NewAd` of each new ad, and None for a known ad.
    """

    scope: AdScope
    categories: np.ndarray
    queries: np.ndarray
    words: RaggedArray
    terms: RaggedArray
    description_words: RaggedArray
    text_vectors: np.ndarray
    is_unfamiliar: np.ndarray
    titles: pl.Series
    new_ad_rows: np.ndarray

    def take_rows(self, rows: np.ndarray) -> AdBatch:
        """Selects some of the ads.

        Args:
            rows: [count] indices into the batch.

        Returns:
            A batch of those ads.
        """
        return take_field_rows(self, rows)

    @property
    def nodes(self) -> np.ndarray:
        """[ads] node indices; -1 for a new ad."""
        return self.scope.nodes


class Matcher:
    """Builds ad batches, and retrieves and scores keywords by the towers' dot products.

        ads = matcher.build_new_ad_batch([{"title": "Glass kettle"}])
        excluded = matcher.policy.get_excluded_keywords(ads.scope, "bid")
        keywords = matcher.match_keywords(ads, 10, excluded)

    Attributes:
        graph: The graph variant.
        keyword_count: The number of keyword nodes.
        policy: The graph's eligibility policy.
        category_fallback: Chooses the category of a new ad. The graph stores the choice for each known ad.
        views: The view names, in the order of the queries' second axis.
        view_weights: The weight of each of `views` in a merged query.
        queries: [ads, views, width + 1] vectors of the known ads.
        keys: [keywords, width + 1] vectors.
        index: The search index over the keywords that any ad may be offered.
    """

    def __init__(self, graph: Graph, towers_directory: str, embeddings_directory: str) -> None:
        """Opens the embeddings of one graph variant.

        Args:
            graph: The graph variant.
            towers_directory: The train stage's directory.
            embeddings_directory: The embed stage's directory.
        """
        self.graph = graph
        self.keyword_count = graph.counts["keyword"]
        self.policy = graph.policy
        extend_rejections_to_groups(graph, embeddings_directory)
        self.category_fallback = graph.category_fallback
        self._towers_directory = f"{towers_directory}/{graph.variant}"
        view_weights = compute_search_view_weights(*read_config(self._towers_directory))
        self.views = list(view_weights)
        self.view_weights = tuple(view_weights.values())

        local_directory = storage.get_local_copy(f"{embeddings_directory}/{graph.variant}")
        self.queries = storage.map_array(f"{local_directory}/{QUERIES_FILE}")
        self.keys = storage.map_array(f"{local_directory}/{KEYS_FILE}")
        self._directory = local_directory
        self._has_familiar_title = None
        if graph.text_vectors:
            self._has_familiar_title = storage.map_array(
                f"{local_directory}/{FAMILIARITY_DIRECTORY}/is_familiar.npy"
            )
        scann_directory = local_directory if graph.variant == FULL else None
        self.index = KeywordIndex(graph.shared_category_keywords, self.keys, scann_directory)

    @functools.cached_property
    def encoder(self) -> NewAdEncoder:
        """The encoder of new ads, created on first use."""
        from hetmatch_tf.graph.category_centroids import CategoryCentroids
        from hetmatch_tf.match.familiarity import Familiarity
        from hetmatch_tf.match.new_ads import NewAdEncoder

        if self.graph.text_vectors is None:
            return NewAdEncoder(self.towers, self.graph, None, None)
        familiarity = Familiarity.load(f"{self._directory}/{FAMILIARITY_DIRECTORY}")
        centroids = CategoryCentroids(storage.map_array(f"{self._directory}/{CENTROIDS_FILE}"))
        return NewAdEncoder(self.towers, self.graph, familiarity, centroids)

    @functools.cached_property
    def towers(self) -> Towers:
        """The trained towers, with only the weights that a new ad needs. They are loaded on first use."""
        from hetmatch_tf.model.saving import load_towers

        return load_towers(self._towers_directory, for_new_ads=True)

    def merge_queries(self, view_queries: np.ndarray) -> np.ndarray:
        """Converts [ads, views, width + 1] queries to the [ads, width + 1] float32 ones that are searched."""
        return merge_view_queries(view_queries, self.view_weights)

    def build_known_ad_batch(self, nodes: np.ndarray) -> AdBatch:
        """Reads ads from the graph.

        Args:
            nodes: [ads] node indices.

        Returns:
            The ads, with their stored queries.
        """
        texts = self.graph.get_texts("ad")
        title_words = texts.title.take_rows(nodes)
        text_vectors = self.graph.text_vectors
        return AdBatch(
            scope=self.policy.create_scope(nodes),
            categories=self.graph.ad_categories[nodes],
            queries=self.queries[nodes].astype(np.float32),
            words=title_words,
            terms=title_words.expand_values(self.graph.vocabulary.word_terms),
            description_words=texts.description.take_rows(nodes),
            text_vectors=text_vectors.take_vectors("ad", nodes)
            if text_vectors
            else np.zeros((len(nodes), 0), np.float32),
            is_unfamiliar=self.find_unfamiliar_ads(nodes),
            titles=self.graph.ads["title"][nodes],
            new_ad_rows=np.full(len(nodes), None),
        )

    def build_new_ad_batch(self, ads: Sequence[NewAd], encoded: EncodedAds | None = None) -> AdBatch:
        """Encodes ads from their text alone.

        Args:
            ads: For each ad, any of `ad_id`, `advertiser_id`, `title`, `description`, `category`, `brand`,
                `properties` and `shop`. An absent category is predicted, and one that is unknown or has no
                clicks falls back. The ids only select negative keywords.
            encoded: The result of `encode_ads` for `ads`, if the caller has it.

        Returns:
            The ads, all with node index -1.
        """
        encoded = encoded or self.encode_ads(ads)
        categories = encoded.categories.numpy()
        word_splits = encoded.word_splits.numpy()
        term_splits = encoded.term_splits.numpy()
        return AdBatch(
            scope=self.policy.create_scope_from_rows(ads, categories),
            categories=categories,
            queries=encoded.queries.numpy(),
            words=self._find_known_words(encoded.words, encoded.word_splits),
            terms=RaggedArray.from_lengths(np.diff(term_splits[word_splits]), encoded.terms.numpy()),
            description_words=self._find_known_words(encoded.description_words, encoded.description_splits),
            text_vectors=encoded.text_vectors.numpy(),
            is_unfamiliar=~encoded.is_familiar.numpy(),
            titles=pl.Series("title", [ad.get("title") for ad in ads], pl.String),
            new_ad_rows=np.fromiter(ads, object, len(ads)),
        )

    def get_category_names(self, ads: AdBatch) -> list[str | None]:
        """Names the category that each ad's keywords come from.

        Args:
            ads: The ads.

        Returns:
            The lower-case category of each ad. Each is None if the logs have no categories.
        """
        names = self.graph.classifier.names
        return [names[category] or None for category in ads.categories.tolist()]

    def find_unfamiliar_ads(self, nodes: np.ndarray) -> np.ndarray:
        """Marks the known ads without edges whose text and category are unlike anything in the logs.

        Args:
            nodes: [ads] node indices.

        Returns:
            A Boolean array of shape [ads].
        """
        # An item says something about its ad only if it has clicks.
        items = self.graph.get_edges("ad_item").take_rows(nodes)
        is_unfamiliar = items.expand_values(self.graph.get_direct_edges("item_click"), 1).lengths == 0
        for relation in _AD_RELATIONS:
            is_unfamiliar &= self.graph.get_edges(relation).take_rows(nodes, 1).lengths == 0
        if is_unfamiliar.any():
            is_unfamiliar[is_unfamiliar] = ~self._has_familiar_text(nodes[is_unfamiliar])
        if is_unfamiliar.any():
            is_unfamiliar &= ~self._has_own_category[nodes]
        return is_unfamiliar

    def _has_familiar_text(self, nodes: np.ndarray) -> np.ndarray:
        if self._has_familiar_title is not None:
            return self._has_familiar_title[nodes]
        texts = self.graph.get_texts("ad").take_nodes(nodes)
        title_terms, description_terms = (
            words.expand_values(texts.word_terms, 1) for words in (texts.title, texts.description)
        )
        return title_terms.lengths + description_terms.lengths > 0

    def match_keywords(
        self, ads: AdBatch, count: int, excluded: RaggedArray, view: str | None = None
    ) -> RaggedArray:
        """Retrieves each ad's best keywords within its category.

        Args:
            ads: The ads.
            count: The maximum number of keywords for each ad.
            excluded: For each ad, the keyword nodes to skip, from `policy.get_excluded_keywords`.
            view: One of `views`, or None for all views merged.

        Returns:
            For each ad, keyword nodes weighted by their scores, best first.

        Raises:
            ValueError: `view` is not one of `views`.
        """
        queries = ads.queries[:, self.views.index(view)] if view else self.merge_queries(ads.queries)
        return self.index.search_keywords(queries, ads.categories, count, excluded)

    def score_keywords(self, ads: AdBatch, keywords: RaggedArray) -> np.ndarray:
        """Scores given keywords with the merged query. It does not check their eligibility.

        Args:
            ads: The ads.
            keywords: For each ad, keyword nodes of the graph, without -1.

        Returns:
            [len(keywords.values)] float32 dot products.
        """
        queries = self.merge_queries(ads.queries)
        return ragged_ops.compute_dot_products(queries, self.keys, keywords)

    @functools.cached_property
    def _has_own_category(self) -> np.ndarray:
        """[ads] Boolean. True where the logs have several categories, and the ad's given one is searched."""
        names = pl.Series(self.graph.classifier.names)
        if len(names) == 1:
            return np.zeros(self.graph.counts["ad"], bool)
        given_categories = find_indices(self.graph.ads["category"].str.to_lowercase(), names)
        return given_categories == self.graph.ad_categories

    @functools.cached_property
    def _encode_function(self) -> Callable[..., EncodedAds]:
        """The traced function, which skips the dispatch cost of `tf.function` on each request."""
        return self.encoder.encode.get_concrete_function()

    # Tags and categories are looked up on each request. Even on a small vocabulary, `find_indices` takes
    # about 0.4 ms, a fifth of a whole unranked request, so these two are hash tables.
    @functools.cached_property
    def _tag_indices(self) -> dict[str, int]:
        return {tag: index for index, tag in enumerate(self.graph.vocabulary.tags)}

    @functools.cached_property
    def _category_names(self) -> frozenset[str]:
        return frozenset(self.graph.classifier.names)

    def _find_known_words(self, words: tf.Tensor, row_splits: tf.Tensor) -> RaggedArray:
        word_indices = self.graph.vocabulary.word_indices
        indices = np.array([word_indices.get(word, MISSING_INDEX) for word in words.numpy()])
        texts = RaggedArray.from_lengths(np.diff(row_splits.numpy()), indices)
        return texts.filter_values(texts.values >= 0)

    def encode_ads(self, ads: Sequence[NewAd]) -> EncodedAds:
        """Runs `encoder` on new ads.

        Args:
            ads: See `build_new_ad_batch`.

        Returns:
            The encoder's tensors.
        """
        category_paths = []
        tag_lists = []
        for ad in ads:
            category_name = normalize_category(ad.get("category") or "").lower()
            category_paths.append(self.category_fallback.find_path(category_name))
            # An unknown category contributes no tags, as in the SavedModel.
            ad_tags = extract_tags(ad if category_name in self._category_names else {**ad, "category": None})
            tag_lists.append([self._tag_indices[tag] for tag in ad_tags if tag in self._tag_indices])

        tags = RaggedArray.from_lists(tag_lists)
        inputs = (
            to_string_tensor([unicodedata.normalize("NFC", ad.get("title") or "") for ad in ads]),
            to_string_tensor([ad.get("description") or "" for ad in ads]),
            tags.values,
            tags.starts,
            np.array(category_paths, np.int32),
        )
        return self._encode_function(*map(tf.convert_to_tensor, inputs))
