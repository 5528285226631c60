"""The SavedModel's variables and signatures. docs/saved-model.md describes them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.memory import release_memory
from hetmatch_tf.core.ragged_files import iterate_row_ranges
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.core.view_merging import merge_view_queries
from hetmatch_tf.export.block_table import BlockTable
from hetmatch_tf.export.category_paths import CategoryPathTable
from hetmatch_tf.export.exclusions import ExclusionTable
from hetmatch_tf.export.keyword_lookup import KeywordLookup
from hetmatch_tf.export.ranked_lists import RankedLists, RankedModel
from hetmatch_tf.export.rule_table import RuleTable
from hetmatch_tf.export.search import KeywordSearch
from hetmatch_tf.export.selection import is_excluded, select_first_keywords
from hetmatch_tf.export.stored_lists import StoredLists
from hetmatch_tf.export.tables import Entries, IndexTable, RaggedTable
from hetmatch_tf.export.tower_lists import TowerLists
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.match.new_ads import EncodedAds
from hetmatch_tf.rank.candidates import TOWER_CANDIDATES
from hetmatch_tf.text.tokenizer import to_string_tensor

AD_INPUT_NAMES = ("ad_id", "title", "category")

_LENGTH_MISMATCH_MESSAGE = (
    "ad_id, title and category must have the same length. Give an empty string for an unknown value."
)
_BLANK_PATTERN = r"[\s\p{Z}]*"
# `normalize_category` as (pattern, replacement) steps.
_CATEGORY_REPLACEMENTS = (
    (r"[\s\p{Z}]+", " "),  # Collapses whitespace.
    (r"^[ >]+|[ >]+$", ""),  # Strips both ends.
    (r"[ >]*>[ >]*", " > "),  # Writes every separator alike.
)

_Outputs = dict[str, tf.Tensor]
_TensorPair = tuple[tf.Tensor, tf.Tensor]


class _Request(NamedTuple):
    """A request's ads. Each tensor has the shape [ads], unless it says otherwise."""

    ad_ids: tf.Tensor
    titles: tf.Tensor
    category_paths: tf.Tensor  # Normalized categories; empty for a known ad.
    rows: tf.Tensor  # Rows of the `ExclusionTable`; -1 for an id that it does not have.
    nodes: tf.Tensor  # Ad nodes; -1 for an ad that is not known.
    categories: tf.Tensor  # The category of a known ad; -1 for any other, and if it is removed or unfamiliar.
    new_ad_indices: tf.Tensor  # [new ads] The ads that are not known and have a title.


class ServingModule(tf.Module):
    """Everything that the SavedModel stores: the encoder, the embeddings and the eligibility tables."""

    def __init__(
        self,
        matcher: Matcher,
        settings: SuggestSettings,
        with_scann: bool,
        block_table: BlockTable,
        ranked_model: RankedModel | None,
        tower_lists: StoredLists | None = None,
    ) -> None:
        """Copies a model into variables and lookup tables.

        Args:
            matcher: The towers and their index, on the full variant.
            settings: The `top_k` and `exclude` of every request.
            with_scann: Whether to search large categories with ScaNN's ops.
            block_table: The rules that can change after the export.
            ranked_model: The ranker and its lists. None returns the towers' own keywords and scores.
            tower_lists: The lists of the known ads, for a model that has business rules and no ranker.
        """
        super().__init__()
        graph = matcher.graph
        policy = graph.policy
        self._encoder = matcher.encoder
        self._view_weights = matcher.view_weights
        self._top_k = settings.top_k
        search_depth = ranked_model.search_depth if ranked_model else settings.top_k
        if tower_lists:
            search_depth = max(search_depth, TOWER_CANDIDATES)  # A boost can raise any of these.
        self._search = KeywordSearch(matcher.index, search_depth, with_scann)
        rule_table = RuleTable(matcher, self._search) if policy.business_rules else None
        self._ranked_lists: RankedLists | TowerLists | None = None
        if ranked_model:
            self._ranked_lists = RankedLists(ranked_model, self._search, rule_table)
        elif tower_lists and rule_table:
            self._ranked_lists = TowerLists(tower_lists, self._search, rule_table, self._view_weights)
        release_memory()

        self._ad_count = graph.counts["ad"]
        ad_queries = storage.allocate_array((self._ad_count, matcher.queries.shape[2]), np.float32)
        is_refused = np.zeros(self._ad_count, bool)
        for nodes in iterate_row_ranges(self._ad_count):
            ad_queries[nodes] = merge_view_queries(matcher.queries[nodes], self._view_weights)
            is_refused[nodes] = policy.find_removed_ads(nodes) | matcher.find_unfamiliar_ads(nodes)
        self._ad_queries = create_frozen_variable(ad_queries)
        self._ad_categories = create_frozen_variable(np.where(is_refused, MISSING_INDEX, graph.ad_categories))
        future_ad_ids = sorted({*policy.negatives.rules_by_future_ad, *policy.rejections.future_ad_ids})
        self._ad_rows = IndexTable(
            pl.concat([graph.read_ids("ad"), pl.Series(future_ad_ids, dtype=pl.String)])
        )
        self._exclusions = ExclusionTable(policy, settings.exclude, future_ad_ids)
        self._block_table = block_table

        self._category_paths = CategoryPathTable(matcher.category_fallback)
        self._category_tags = RaggedTable(graph.get_ragged_array("categories/tags"))

        # The text of a keyword that is not shared, such as a private query, must not be in the files.
        shared_text = pl.when(pl.Series(policy.is_shared)).then("keyword").otherwise(pl.lit(""))
        texts = graph.keywords.select(shared_text).to_series()
        composed_texts = ranked_model.stored_lists.composed_texts if ranked_model else texts.clear()
        # The first entry is for id -1, which pads a short list.
        self._keyword_texts = create_frozen_variable(
            to_string_tensor(pl.concat([pl.Series([""]), texts, composed_texts]))
        )
        self._keyword_count = len(texts)
        member_nodes, member_indices = np.unique(matcher.index.members.values, return_index=True)
        self._keyword_lookup = KeywordLookup(texts[member_nodes])
        # The node and the member index of each result of the lookup. The first row is for -1.
        lookup_results = np.column_stack([member_nodes, member_indices])
        self._lookup_results = create_frozen_variable(
            np.vstack([(MISSING_INDEX, MISSING_INDEX), lookup_results]).astype(np.int32)
        )

    def create_signatures(self) -> dict[str, Callable[..., _Outputs]]:
        """Returns the `tf.function` of each signature, by name. docs/saved-model.md describes them."""
        suggest_keywords = _create_signature(self._suggest_keywords, AD_INPUT_NAMES)

        def suggest_from_examples(examples: tf.Tensor) -> _Outputs:
            optional_string = tf.io.FixedLenFeature([], tf.string, default_value="")
            features = tf.io.parse_example(examples, dict.fromkeys(AD_INPUT_NAMES, optional_string))
            return suggest_keywords(features["ad_id"], features["title"], features["category"])

        return {
            "serving_default": suggest_keywords,
            "examples": _create_signature(suggest_from_examples, ["examples"]),
            "embed_ads": _create_signature(self._embed_ads, AD_INPUT_NAMES),
            "embed_keywords": _create_signature(self._embed_keywords, ["keyword"]),
        }

    def _suggest_keywords(self, ad_id: tf.Tensor, title: tf.Tensor, category: tf.Tensor) -> _Outputs:
        request = self._parse_request(ad_id, title, category)
        if self._ranked_lists is None:
            queries, categories = self._compute_queries(request)
            excluded = self._list_excluded_keywords(ad_id, request.category_paths, request.rows, categories)
            keyword_ids, scores = self._search.search_keywords(queries, categories, excluded)
        else:
            keyword_ids, scores = self._rank_keywords(request, self._ranked_lists)
        return {"keywords": tf.gather(self._keyword_texts, keyword_ids + 1), "scores": scores}

    def _embed_ads(self, ad_id: tf.Tensor, title: tf.Tensor, category: tf.Tensor) -> _Outputs:
        queries, _ = self._compute_queries(self._parse_request(ad_id, title, category))
        return {"embeddings": queries}

    def _embed_keywords(self, keyword: tf.Tensor) -> _Outputs:
        results = tf.gather(self._lookup_results, self._keyword_lookup.find_keywords(keyword) + 1)
        nodes, member_indices = tf.unstack(results, axis=1)
        is_blocked = self._block_table.is_globally_blocked(tf.gather(self._keyword_texts, nodes + 1))
        return {"embeddings": self._search.gather_keys(tf.where(is_blocked, MISSING_INDEX, member_indices))}

    def _parse_request(self, ad_ids: tf.Tensor, titles: tf.Tensor, category_names: tf.Tensor) -> _Request:
        ad_count = tf.size(ad_ids)
        has_equal_lengths = (tf.size(titles) == ad_count) & (tf.size(category_names) == ad_count)
        with tf.control_dependencies([tf.Assert(has_equal_lengths, [_LENGTH_MISMATCH_MESSAGE])]):
            rows = self._ad_rows.find_keys(ad_ids)

        is_known = (rows >= 0) & (rows < self._ad_count)
        nodes = tf.where(is_known, rows, MISSING_INDEX)
        categories = tf.where(is_known, tf.gather(self._ad_categories, tf.maximum(nodes, 0)), MISSING_INDEX)
        category_paths = _normalize_categories(tf.where(is_known, "", category_names))
        has_title = ~tf.strings.regex_full_match(titles, _BLANK_PATTERN)
        new_ad_indices = tf.where(~is_known & has_title)[:, 0]
        return _Request(ad_ids, titles, category_paths, rows, nodes, categories, new_ad_indices)

    def _compute_queries(self, request: _Request) -> _TensorPair:
        """Returns [ads, width + 1] merged queries, and the categories to search; -1 for an empty list."""
        stored_queries = gather_rows(self._ad_queries, tf.maximum(request.nodes, 0))
        known_queries = stored_queries * tf.cast(request.categories >= 0, tf.float32)[:, tf.newaxis]

        def compute_new_queries() -> _TensorPair:
            encoded = self._encode_new_ads(request)
            categories = tf.where(encoded.is_familiar, encoded.categories, MISSING_INDEX)
            return merge_view_queries(encoded.queries, self._view_weights), categories

        return _update_new_ads(request, (known_queries, request.categories), compute_new_queries)

    def _rank_keywords(self, request: _Request, ranked_lists: RankedLists | TowerLists) -> _TensorPair:
        """Returns [ads, top_k] keyword ids and scores."""
        # Both kinds of ad share one trace.
        list_excluded_keywords = tf.function(self._list_excluded_keywords, autograph=False)
        identities = (request.ad_ids, request.category_paths, request.rows)

        keyword_ids, scores = ranked_lists.get_stored_lists(request.nodes)
        is_kept = ~is_excluded(keyword_ids, list_excluded_keywords(*identities, request.categories))
        is_kept &= (keyword_ids < self._keyword_count) | self._block_table.covers_composed_keywords()
        known_lists = select_first_keywords(keyword_ids, scores, is_kept & (keyword_ids >= 0), self._top_k)

        def rank_new_ads() -> _TensorPair:
            encoded = self._encode_new_ads(request)
            new_identities = [tf.gather(column, request.new_ad_indices) for column in identities]
            excluded = list_excluded_keywords(*new_identities, encoded.categories)
            category_paths = tf.gather(request.category_paths, request.new_ad_indices)
            return ranked_lists.rank_new_ads(encoded, excluded, category_paths)

        return _update_new_ads(request, known_lists, rank_new_ads)

    def _list_excluded_keywords(
        self, ad_ids: tf.Tensor, category_paths: tf.Tensor, rows: tf.Tensor, categories: tf.Tensor
    ) -> tf.RaggedTensor:
        blocked = self._block_table.get_blocked_keywords(ad_ids, category_paths, categories)
        excluded = Entries.concatenate_parts([self._exclusions.get_excluded_keywords(rows), blocked])
        return excluded.to_ragged_tensor(tf.size(ad_ids))

    def _encode_new_ads(self, request: _Request) -> EncodedAds:
        titles = tf.gather(request.titles, request.new_ad_indices)
        category_paths = tf.gather(request.category_paths, request.new_ad_indices)
        given_categories = self._category_paths.find_categories(category_paths)
        path_indices = self._category_paths.find_paths(category_paths)

        tags = self._category_tags.take_entries(given_categories).to_ragged_tensor(tf.size(titles))
        descriptions = tf.zeros_like(titles)  # Empty strings.
        return self._encoder.encode(titles, descriptions, tags.values, tags.row_splits, path_indices)


def _update_new_ads(
    request: _Request, known_values: _TensorPair, compute_new_values: Callable[[], _TensorPair]
) -> _TensorPair:
    """Replaces the new ads' rows of `known_values`. A request without a new ad skips the computation."""

    def update_values() -> _TensorPair:
        indices = request.new_ad_indices[:, tf.newaxis]
        first, second = (
            tf.tensor_scatter_nd_update(values, indices, new_values)
            for values, new_values in zip(known_values, compute_new_values(), strict=True)
        )
        return first, second

    return tf.cond(tf.size(request.new_ad_indices) > 0, update_values, lambda: known_values)


def _normalize_categories(names: tf.Tensor) -> tf.Tensor:
    paths = tf.strings.lower(names, "utf-8")
    for pattern, replacement in _CATEGORY_REPLACEMENTS:
        paths = tf.strings.regex_replace(paths, pattern, replacement)
    return paths


def _create_signature(
    function: Callable[..., _Outputs], input_names: Sequence[str]
) -> Callable[..., _Outputs]:
    """Wraps a function whose inputs are all string vectors."""
    specs = [tf.TensorSpec([None], tf.string, name) for name in input_names]
    return tf.function(function, input_signature=specs, autograph=False)
