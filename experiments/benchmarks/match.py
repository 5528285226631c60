"""Queries/s for the top 100 in an ad's category: an index for each category, beside one for all keywords.

The peer is TFRS's ScaNN layer. It has no filter, so it fetches more than it needs and drops the others.
"""

import bisect
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import hetmatch_tf
from experiments.benchmarks.common import (
    BenchmarkContext,
    BenchmarkResult,
    measure_seconds,
    measure_warm_seconds,
)
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.process import silence_native_logs
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf, tfrs
from hetmatch_tf.match.index import KeywordIndex, build_indexes

TOP_K = 100
TARGET_RECALL = 0.95
QUERY_COUNT = 20_000
BATCH_SIZE = 1000
RECALL_QUERY_COUNT = 512  # Recall is measured on this many queries, and the peer is tuned on the very same.
PEER_SECONDS = 5
MAX_FETCHED = 50_000


@dataclass(frozen=True)
class SearchProblem:
    """An index, with [queries, dimension] query vectors and the [queries] category of each."""

    index: KeywordIndex
    queries: np.ndarray
    categories: np.ndarray

    @functools.cached_property
    def _exact_results(self) -> list[np.ndarray]:
        keys = self.index.keys
        members = self.index.members
        queries = zip(self.queries[:RECALL_QUERY_COUNT], self.categories, strict=False)
        return [
            members[category][np.argsort(-(keys[members[category]] @ query))[:TOP_K]]
            for query, category in queries
        ]

    def compute_recall(self, found: RaggedArray) -> float:
        """Returns the fraction of the exact top keywords that `found` has, over the first queries."""
        hits = sum(
            np.isin(exact_keywords, found[row]).sum()
            for row, exact_keywords in enumerate(self._exact_results)
        )
        return float(hits / sum(map(len, self._exact_results)))


def _load_problem(model_directory: str, count: int) -> SearchProblem:
    matcher = hetmatch_tf.load(model_directory).matcher
    ads = matcher.build_known_ad_batch(np.random.default_rng(0).integers(len(matcher.queries), size=count))
    return SearchProblem(matcher.index, matcher.merge_queries(ads.queries), ads.categories)


def _generate_problem(context: BenchmarkContext, count: int) -> SearchProblem:
    """Unit vectors around topics, which lie around categories of very uneven sizes."""
    random = np.random.default_rng(0)
    width = context.settings.towers.width
    sizes = 1 / np.arange(3, 3 + min(300, context.keyword_count // 1000))
    topic_categories = random.choice(len(sizes), context.keyword_count // 200, p=sizes / sizes.sum())
    topics = random.normal(size=(len(sizes), width))[topic_categories] + random.normal(
        size=(len(topic_categories), width)
    )

    def draw_vectors(vector_count: int) -> tuple[np.ndarray, np.ndarray]:
        topic_indices = random.integers(len(topics), size=vector_count)
        vectors = topics.astype(np.float32)[topic_indices] + random.standard_normal(
            (vector_count, width), np.float32
        )
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), topic_categories[topic_indices]

    keys, keyword_categories = draw_vectors(context.keyword_count)
    queries, categories = draw_vectors(count)
    members = RaggedArray.from_pairs(keyword_categories, np.arange(len(keys)), len(sizes))
    index_directory = f"{context.scratch_directory}/index"
    build_indexes(members, keys, *draw_vectors(QUERY_COUNT), index_directory, context.settings.index)
    return SearchProblem(KeywordIndex(members, keys, index_directory), queries, categories)


def _search_by_category(problem: SearchProblem) -> RaggedArray:
    def search_batch(ads: np.ndarray) -> RaggedArray:
        return problem.index.search_keywords(
            problem.queries[ads], problem.categories[ads], TOP_K, RaggedArray.create_empty(len(ads))
        )

    order = np.argsort(problem.categories)
    batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
    return RaggedArray.concat_rows(list(map_in_threads(search_batch, batches))).take_rows(np.argsort(order))


class SearchParameters(NamedTuple):
    """How many results ScaNN fetches, how many it rescores, and how many leaves it searches."""

    fetched: int
    reordered: int
    leaves: int


class OverFetchSearcher:
    """The peer: one ScaNN index of all keywords, whose results are filtered by category."""

    def __init__(self, problem: SearchProblem) -> None:
        from scann import scann_ops

        self._problem = problem
        members = problem.index.members
        self.shared_keywords = np.unique(members.values)
        self.leaves = math.isqrt(len(self.shared_keywords))
        layer = tfrs.layers.factorized_top_k.ScaNN(
            k=TOP_K, num_leaves=self.leaves, num_leaves_to_search=self.leaves, num_reordering_candidates=TOP_K
        )
        with silence_native_logs():
            layer.index(tf.constant(problem.index.keys[self.shared_keywords], tf.float32))
            # The layer fixes its search parameters when it is built, and has no public way to change them.
            # Its own op accepts any, so that one index serves for tuning.
            self._searcher = scann_ops.searcher_from_module(layer._serialized_searcher)
        self._is_member = np.zeros((len(members), len(self.shared_keywords)), bool)
        self._is_member[members.row_indices, np.searchsorted(self.shared_keywords, members.values)] = True

    def search_keywords(
        self, parameters: SearchParameters, ads: slice = slice(RECALL_QUERY_COUNT)
    ) -> RaggedArray:
        """Returns the top keywords of the queries in the slice `ads`, searched with `parameters`."""
        found = self._searcher.search_batched_parallel(self._problem.queries[ads], *parameters)
        indices = found.indices.numpy()
        scores = found.distances.numpy()
        mask = self._is_member[self._problem.categories[ads, None], indices] & ~np.isnan(scores)
        return RaggedArray.from_lengths(mask.sum(1), self.shared_keywords[indices[mask]]).truncate_rows(TOP_K)

    def compute_recall(self, parameters: SearchParameters) -> float:
        """Returns the recall of a search with `parameters`, against exact search."""
        return self._problem.compute_recall(self.search_keywords(parameters))

    def _minimize_leaves(self, max_parameters: SearchParameters) -> SearchParameters:
        leaf_counts = sorted({math.ceil(max_parameters.leaves / 1.1**exponent) for exponent in range(80)})
        candidates = [max_parameters._replace(leaves=leaves) for leaves in leaf_counts]
        return candidates[
            bisect.bisect_left(candidates, TARGET_RECALL, hi=len(candidates) - 1, key=self.compute_recall)
        ]

    def tune_parameters(self) -> SearchParameters:
        """Returns the fastest parameters that reach `TARGET_RECALL`, or else the largest that were tried."""
        seconds_by_parameters: dict[SearchParameters, float] = {}
        fetched = TOP_K
        limit = min(MAX_FETCHED, len(self.shared_keywords))
        successful_steps = 0
        # Fetching more lets it search fewer leaves, but only for a few steps.
        while successful_steps < 3 and fetched <= limit:
            for reordered in (4 * fetched, 2 * fetched, fetched):
                if (
                    self.compute_recall(max_parameters := SearchParameters(fetched, reordered, self.leaves))
                    < TARGET_RECALL
                ):
                    break
                parameters = self._minimize_leaves(max_parameters)
                seconds_by_parameters[parameters] = min(
                    measure_seconds(functools.partial(self.search_keywords, parameters)) for _ in range(2)
                )
            fetched = int(fetched * 1.5)
            successful_steps += bool(seconds_by_parameters)
        return min(seconds_by_parameters, key=seconds_by_parameters.__getitem__, default=max_parameters)

    def measure_query_rate(self, parameters: SearchParameters, budget_seconds: float) -> float:
        """Returns queries/s with `parameters`, measured for about `budget_seconds`."""
        query_count = 0
        start_time = time.perf_counter()
        while query_count < len(self._problem.queries) and time.perf_counter() < start_time + budget_seconds:
            query_count += len(self.search_keywords(parameters, slice(query_count, query_count + BATCH_SIZE)))
        return query_count / (time.perf_counter() - start_time)


def run_benchmark(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yields queries/s on the model of `context`, or on generated vectors if it has none."""
    count = max(int(QUERY_COUNT * context.effort), RECALL_QUERY_COUNT)
    problem = (
        _load_problem(context.model_directory, count)
        if context.model_directory
        else _generate_problem(context, count)
    )
    our_recall = problem.compute_recall(_search_by_category(problem))
    our_rate = count / measure_warm_seconds(lambda: _search_by_category(problem))

    peer = OverFetchSearcher(problem)
    parameters = peer.tune_parameters()
    recall = peer.compute_recall(parameters)
    origin = f"from {context.model_directory}" if context.model_directory else "generated vectors"
    note = (
        f"{len(peer.shared_keywords):,} keywords in {len(problem.index.members):,} categories, "
        f"{origin}; {BATCH_SIZE:,} queries per batch. "
        f"Recall against exact search: ours {our_recall:.3f}, the peer {recall:.3f} "
        f"with {parameters.leaves} of {peer.leaves} leaves, "
        f"{parameters.reordered:,} rescored and {parameters.fetched:,} fetched."
    )
    if min(our_recall, recall) < TARGET_RECALL:
        note += f" A recall is below {TARGET_RECALL}, so the rates do not compare."
    yield BenchmarkResult(
        "match",
        "TFRS's ScaNN layer",
        our_rate,
        peer.measure_query_rate(parameters, PEER_SECONDS * context.effort),
        "queries/s",
        note,
    )
