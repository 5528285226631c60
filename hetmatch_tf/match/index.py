"""One keyword index for each category: ScaNN for a large category, exact search for the others."""

import importlib
import math
import threading
from collections.abc import Callable
from typing import Any

import cachetools
import numpy as np

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.process import silence_native_logs
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.settings import IndexSettings
from hetmatch_tf.match.exact_search import search_exactly
from hetmatch_tf.match.scann_search import (
    SearchParameters,
    create_scann_builder,
    search_approximately,
    tune_searcher,
)

TUNING_QUERY_COUNT = 256
# A category is searched exactly if its ScaNN index misses `index_recall` by more than this. Recall is
# measured on other queries than it is tuned on, so about half of all indexes miss it slightly.
MAX_RECALL_SHORTFALL = 0.04

# A matrix product and a vector product may round close scores into different orders. A few extra
# candidates make the final, pairwise scores decide.
_EXTRA_CANDIDATES = 4
# ScaNN fetches at most this many extra candidates per result, to replace excluded keywords.
_MAX_EXCLUSIONS_PER_RESULT = 4
# A search for this fraction of a category, or more, is exact.
_MAX_SCANN_FRACTION = 0.25
# A batch job visits categories in order, so it needs only the latest ones. These are about 100 MB.
_MAX_CACHED_KEYWORDS = 200_000


def build_indexes(
    members: RaggedArray,
    keys: np.ndarray,
    queries: np.ndarray,
    categories: np.ndarray,
    output_directory: str,
    settings: IndexSettings,
) -> dict[str, SearchParameters]:
    """Builds a ScaNN index for each large category, and tunes it on that category's queries.

    Args:
        members: For each category, its keyword nodes in ascending order.
        keys: [keywords, dimension] float32 vectors.
        queries: [ads, dimension] vectors to tune on.
        categories: [ads] category indices.
        output_directory: Receives `scann/CATEGORY/` for each index, and `scann.json`.
        settings: The minimum category size, and the target recall.

    Returns:
        The content of `scann.json`: the result of `tune_searcher` by category index, for the indexes that
        are within `MAX_RECALL_SHORTFALL` of the target recall.
    """

    def build_index(category: int) -> SearchParameters:
        category_keys = keys[members[category]]
        searcher = create_scann_builder(_import_scann().scann_ops_pybind, category_keys).build()
        tuning_queries = _select_tuning_queries(queries, categories, category)
        parameters = tune_searcher(searcher, category_keys, tuning_queries, settings.index_recall)
        with storage.create_local_output(f"{output_directory}/scann/{category}") as local_directory:
            searcher.serialize(local_directory, relative_path=True)
        return parameters

    large_categories = np.flatnonzero(members.lengths >= settings.exact_below).tolist()
    with silence_native_logs():
        results = list(map_in_threads(build_index, large_categories))
    tuning = {
        str(category): parameters
        for category, parameters in zip(large_categories, results, strict=True)
        if parameters["recall"] >= settings.index_recall - MAX_RECALL_SHORTFALL
    }
    storage.write_json(f"{output_directory}/scann.json", tuning)
    return tuning


class KeywordIndex:
    """Finds the best keywords for a query within its category. No result depends on the rest of its batch.

    Attributes:
        members: For each category, its keyword nodes in ascending order.
        keys: [keywords, dimension] float32 vectors.
        tuning: The search parameters of each category that uses ScaNN, by its index as a string.
    """

    def __init__(self, members: RaggedArray, keys: np.ndarray, directory: str | None = None) -> None:
        """Opens the index. A category's keys or its ScaNN index are loaded on first use.

        Args:
            members: See the attribute.
            keys: See the attribute.
            directory: A local directory that `build_indexes` wrote. With None, every search is exact.
        """
        self.members = members
        self.keys = keys
        self.tuning: dict[str, SearchParameters] = {}
        if directory:
            self.tuning = storage.read_json(f"{directory}/scann.json")
        self._directory = directory
        # Even the largest category must fit, beside the one that another thread is still searching.
        self._create_cache(max(_MAX_CACHED_KEYWORDS, 2 * int(members.lengths.max(initial=0))))

    def retain_all_categories(self) -> None:
        """Evicts nothing from now on, for a caller whose ads come in any order."""
        self._create_cache(math.inf)

    def load_searchers(self) -> None:
        """Loads every ScaNN index now, so that no request waits for one. See `retain_all_categories`."""
        for category in self.tuning:
            self._get_searcher(int(category))

    def _create_cache(self, max_keywords: float) -> None:
        """Each entry is a category's number of keywords, and its keys or its searcher."""
        self._cache: cachetools.LRUCache = cachetools.LRUCache(max_keywords, getsizeof=lambda entry: entry[0])
        self._cache_lock = threading.Lock()

    def _get_cached(self, kind: str, category: int, load: Callable[[], Any]) -> Any:
        with self._cache_lock:
            if (kind, category) not in self._cache:
                self._cache[kind, category] = (len(self.members[category]), load())
            return self._cache[kind, category][1]

    def _get_category_keys(self, category: int) -> np.ndarray:
        return self._get_cached("keys", category, lambda: self.keys[self.members[category]])

    def _get_searcher(self, category: int) -> Any:
        return self._get_cached(
            "scann", category, lambda: _load_searcher(f"{self._directory}/scann/{category}")
        )

    def search_keywords(
        self, queries: np.ndarray, categories: np.ndarray, count: int, excluded: RaggedArray
    ) -> RaggedArray:
        """Finds the keywords that have the largest dot products with each query.

        Args:
            queries: [ads, dimension] vectors.
            categories: [ads] indices of the category to search.
            count: The number of keywords for each ad.
            excluded: For each ad, the keyword nodes to skip.

        Returns:
            For each ad, keyword nodes weighted by their exact scores, best first. A row is shorter than
            `count` only if its category has no more keywords.
        """
        queries = np.ascontiguousarray(queries, np.float32)
        candidates = self._find_candidates(queries, categories, count, excluded)
        candidates = ragged_ops.exclude_values(candidates, excluded, len(self.keys))
        scores = ragged_ops.compute_dot_products(queries, self.keys, candidates)
        return ragged_ops.select_top_k(candidates.replace_weights(scores), count)

    def _find_candidates(
        self, queries: np.ndarray, categories: np.ndarray, count: int, excluded: RaggedArray
    ) -> RaggedArray:
        """Returns enough of each ad's best keyword nodes that `count` remain without the excluded ones."""
        if len(queries) == 0:
            return RaggedArray.create_empty(0)
        order = np.argsort(categories, kind="stable")
        group_starts = np.flatnonzero(np.diff(categories[order])) + 1
        groups = []
        for rows in np.split(order, group_starts):
            category = int(categories[rows[0]])
            groups.append(self._search_category(queries[rows], category, count, excluded.take_rows(rows)))
        if len(groups) == 1:
            return groups[0]
        return RaggedArray.concat_rows(groups).take_rows(np.argsort(order))

    def _search_category(
        self, queries: np.ndarray, category: int, count: int, excluded: RaggedArray
    ) -> RaggedArray:
        """`_find_candidates` for ads of one category."""
        if str(category) in self.tuning:
            rows = [
                self._search_with_scann(query, category, count, excluded[row])
                for row, query in enumerate(queries)
            ]
            lengths = np.array([len(row) for row in rows])
            member_indices = np.concatenate(rows)
        else:
            matrix = self._search_exactly(queries, category, count, excluded)
            lengths = np.full(len(queries), matrix.shape[1])
            member_indices = matrix.ravel()
        return RaggedArray.from_lengths(lengths, self.members[category][member_indices])

    def _search_with_scann(
        self, query: np.ndarray, category: int, count: int, excluded: np.ndarray
    ) -> np.ndarray:
        """Returns indices into the category's members. Falls back to exact search if ScaNN finds too few."""
        members = self.members[category]
        # Of very many exclusions, few are near the query.
        max_extra_count = _MAX_EXCLUSIONS_PER_RESULT * count
        fetch_count = count + min(len(excluded), max_extra_count)

        if fetch_count < _MAX_SCANN_FRACTION * len(members):
            parameters = self.tuning[str(category)]
            member_indices = search_approximately(
                self._get_searcher(category), parameters, query, fetch_count
            )
            required_count = fetch_count
            if len(excluded) > max_extra_count:
                member_indices = member_indices[~np.isin(members[member_indices], excluded)]
                required_count = count
            if len(member_indices) >= required_count:
                return member_indices

        excluded_row = RaggedArray.from_lengths(np.array([len(excluded)]), excluded)
        return self._search_exactly(query[np.newaxis], category, count, excluded_row)[0]

    def _search_exactly(
        self, queries: np.ndarray, category: int, count: int, excluded: RaggedArray
    ) -> np.ndarray:
        """Returns [ads, candidates] indices into the category's members."""
        members = self.members[category]
        fetch_count = count + _EXTRA_CANDIDATES
        if len(members) <= fetch_count:
            return np.tile(np.arange(len(members)), (len(queries), 1))

        member_indices = np.minimum(np.searchsorted(members, excluded.values), len(members) - 1)
        is_member = members[member_indices] == excluded.values
        excluded_members = excluded.replace_values(member_indices).filter_values(is_member)
        return search_exactly(queries, self._get_category_keys(category), fetch_count, excluded_members)


def _select_tuning_queries(queries: np.ndarray, categories: np.ndarray, category: int) -> np.ndarray:
    """Returns `TUNING_QUERY_COUNT` evenly spaced queries of a category, repeated if it has fewer."""
    rows = np.flatnonzero(categories == category)
    if len(rows) <= 1:  # Tuning and measuring need different queries.
        rows = np.arange(len(queries))
    stride = max(len(rows) // TUNING_QUERY_COUNT, 1)
    return queries[np.resize(rows[::stride], TUNING_QUERY_COUNT)].astype(np.float32)


def _load_searcher(directory: str) -> Any:
    with silence_native_logs():
        return _import_scann().scann_ops_pybind.load_searcher(directory)


def _import_scann() -> Any:
    """ScaNN imports TensorFlow, which must be configured first."""
    importlib.import_module("hetmatch_tf.core.tensorflow_imports")
    return importlib.import_module("scann")
