"""Counts how often each span occurs in titles and in keywords, and at which boundaries.

Only the keywords that every ad may be offered are read, so a private query has no effect on a count.
"""

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.rank.composed.hash_index import HashIndex
from hetmatch_tf.rank.composed.spans import Separator, Spans, hash_texts, hash_with_rows, prepare_titles

SPANS_DIRECTORY = "spans"
# Larger logs are sampled, which bounds the time and the size of the table.
MAX_COUNTED_ADS = 20_000
MAX_COUNTED_KEYWORDS = 100_000
MAX_KEYWORDS_PER_AD = 30

# A span of fewer titles has no title counts. Most spans occur once, and are then not stored.
_MIN_TITLE_COUNT = 2
# Splitting takes about 20 kB for each title with its keywords.
_TEXTS_PER_CHUNK = 2_500


class Count(IntEnum):
    """The columns of `SpanStatistics.counts`. "Delimited" means next to a separator or an end of the text."""

    TITLES = 0
    LEFT_DELIMITED_TITLES = 1
    RIGHT_DELIMITED_TITLES = 2
    DELIMITED_TITLES = 3
    LINKED_TITLES = 4  # The ads that have the span in their title and in one of their keywords.
    KEYWORDS = 5
    LEFT_DELIMITED_KEYWORDS = 6
    RIGHT_DELIMITED_KEYWORDS = 7
    DELIMITED_KEYWORDS = 8
    PREFIX_KEYWORDS = 9
    SUFFIX_KEYWORDS = 10


_TITLE_COLUMNS = slice(Count.TITLES, Count.LINKED_TITLES)


@dataclass(frozen=True)
class SpanStatistics:
    """The counts of one graph variant.

    Attributes:
        hashes: [spans] distinct uint64 hashes.
        counts: [spans + 1, len(Count)] int32. The last row is zero.
        logged_hashes: The hashes of the keywords that every ad may be offered.
        ad_nodes: The ads whose titles were counted, in ascending order.
    """

    hashes: np.ndarray
    counts: np.ndarray
    logged_hashes: np.ndarray
    ad_nodes: np.ndarray

    @classmethod
    def load(cls, evidence_directory: str) -> "SpanStatistics":
        """Memory-maps what `write_span_statistics` wrote to a variant's local `evidence_directory`."""
        paths = (
            f"{evidence_directory}/{SPANS_DIRECTORY}/{field.name}.npy" for field in dataclasses.fields(cls)
        )
        return cls(*map(storage.map_array, paths))

    def get_counts(self, hashes: np.ndarray) -> np.ndarray:
        """Returns the [len(hashes), len(Count)] counts of any texts."""
        return self.counts.take(self._span_index.find_indices(hashes), axis=0)

    def get_title_span_counts(
        self, spans: Spans, ad_nodes: np.ndarray, first_occurrences: np.ndarray
    ) -> np.ndarray:
        """Looks up the spans of titles. An ad's own title is not counted, as it is not for a new ad.

        Args:
            spans: The spans of the titles.
            ad_nodes: [titles] node indices; -1 for a new ad.
            first_occurrences: The result of `find_first_occurrences`.

        Returns:
            [len(Count), spans] counts.
        """
        counts = np.ascontiguousarray(self.get_counts(spans.hashes).T)
        is_counted = np.isin(ad_nodes, self.ad_nodes)
        if is_counted.any():
            own_counts = _mark_boundaries(spans).take(first_occurrences, axis=1)
            counts[_TITLE_COLUMNS] -= own_counts & is_counted[spans.rows]
        counts[_TITLE_COLUMNS] *= counts[Count.TITLES] >= _MIN_TITLE_COUNT
        return counts

    def is_logged(self, hashes: np.ndarray) -> np.ndarray:
        """Marks the hashes of the keywords that every ad may be offered."""
        return self._logged_index.find_indices(hashes) >= 0

    @functools.cached_property
    def _span_index(self) -> HashIndex:
        return HashIndex(self.hashes)

    @functools.cached_property
    def _logged_index(self) -> HashIndex:
        return HashIndex(self.logged_hashes)


def find_first_occurrences(spans: Spans) -> np.ndarray:
    """Returns, for each span, the index of the first span of the same text that equals it."""
    return HashIndex(hash_with_rows(spans.rows, spans.hashes)).first_indices


def get_shared_links(graph: Graph, ad_nodes: np.ndarray) -> RaggedArray:
    """Returns the strongest keyword nodes of each ad, among those that every ad may be offered."""
    links = graph.policy.filter_shared(graph.get_edges("ad_link").take_rows(ad_nodes))
    return links.truncate_rows(MAX_KEYWORDS_PER_AD)


def select_counted_ads(graph: Graph) -> np.ndarray:
    """Returns the ascending node indices of a sample of the ads that have a title."""
    return sample_evenly(np.flatnonzero(graph.ads["title"].is_not_null().to_numpy()), MAX_COUNTED_ADS)


def write_span_statistics(graph: Graph, output_directory: str) -> None:
    """Counts and stores the spans of one graph variant.

    Args:
        graph: The graph variant.
        output_directory: That variant's directory of the evidence stage.
    """
    ad_nodes = select_counted_ads(graph)
    statistics = SpanCounter(graph, ad_nodes).count_spans(
        np.ones(len(ad_nodes), bool), graph.policy.is_shared
    )
    for field in dataclasses.fields(statistics):
        path = f"{output_directory}/{SPANS_DIRECTORY}/{field.name}.npy"
        storage.write_array(path, getattr(statistics, field.name))


class SpanCounter:
    """Splits titles and keywords once, and counts the spans of any subset of them.

    Args:
        graph: The graph variant.
        ad_nodes: Ascending indices of ads that have a title.
    """

    def __init__(self, graph: Graph, ad_nodes: np.ndarray) -> None:
        self._ad_nodes = ad_nodes
        texts = graph.keywords["keyword"]
        self._keyword_hashes = np.concatenate(
            [hash_texts(texts[nodes]) for nodes in _split_chunks(np.arange(len(texts)))]
        )
        title_chunks = (
            _find_title_spans(graph, ad_nodes, rows) for rows in _split_chunks(np.arange(len(ad_nodes)))
        )
        self._title_rows, title_hashes, self._title_flags = _concat_chunks(title_chunks)

        keyword_nodes = sample_evenly(np.flatnonzero(graph.policy.is_shared), MAX_COUNTED_KEYWORDS)
        keyword_chunks = (_find_keyword_spans(graph, nodes) for nodes in _split_chunks(keyword_nodes))
        self._keyword_nodes, keyword_hashes, self._keyword_flags = _concat_chunks(keyword_chunks)

        self._hashes, indices = np.unique(np.concatenate([title_hashes, keyword_hashes]), return_inverse=True)
        self._title_indices, self._keyword_indices = np.split(indices, [len(title_hashes)])

    def count_spans(self, is_ad_counted: np.ndarray, is_keyword_counted: np.ndarray) -> SpanStatistics:
        """Computes the statistics of a subset.

        Args:
            is_ad_counted: A Boolean mask over `ad_nodes`.
            is_keyword_counted: A Boolean mask over the keyword nodes. It must be false for a private query.

        Returns:
            The statistics.
        """
        title_flags = self._title_flags & is_ad_counted[self._title_rows, np.newaxis]
        keyword_flags = self._keyword_flags & is_keyword_counted[self._keyword_nodes, np.newaxis]
        indices_by_column = [self._title_indices[flags] for flags in title_flags.T]
        indices_by_column += [self._keyword_indices[flags] for flags in keyword_flags.T]
        columns = [np.bincount(indices, minlength=len(self._hashes)) for indices in indices_by_column]
        is_stored = (columns[Count.TITLES] >= _MIN_TITLE_COUNT) | (columns[Count.KEYWORDS] > 0)
        return SpanStatistics(
            hashes=self._hashes[is_stored],
            counts=np.column_stack([np.append(column[is_stored], 0) for column in columns]).astype(np.int32),
            logged_hashes=self._keyword_hashes[is_keyword_counted],
            ad_nodes=self._ad_nodes[is_ad_counted],
        )


class _Occurrences(NamedTuple):
    """[spans] The text that contains each span, the span's hash, and [spans, columns] what it counts for."""

    text_indices: np.ndarray
    hashes: np.ndarray
    flags: np.ndarray


def _find_title_spans(graph: Graph, ad_nodes: np.ndarray, rows: np.ndarray) -> _Occurrences:
    """The distinct spans of each title of `ad_nodes[rows]`."""
    titles = Spans(prepare_titles(graph.ads["title"][ad_nodes[rows]]))
    is_first = find_first_occurrences(titles) == np.arange(len(titles))
    title_rows, hashes = titles.rows[is_first], titles.hashes[is_first]
    links = get_shared_links(graph, ad_nodes[rows])
    linked = Spans(graph.keywords["keyword"][links.values])
    linked_keys = HashIndex(hash_with_rows(links.row_indices[linked.rows], linked.hashes))
    is_linked = linked_keys.find_indices(hash_with_rows(title_rows, hashes)) >= 0
    flags = np.column_stack([*_mark_boundaries(titles)[:, is_first], is_linked])
    return _Occurrences(rows[title_rows], hashes, flags)


def _find_keyword_spans(graph: Graph, keyword_nodes: np.ndarray) -> _Occurrences:
    keywords = Spans(graph.keywords["keyword"][keyword_nodes])
    is_prefix = keywords.starts == keywords.text_starts[keywords.rows]
    is_suffix = keywords.ends == keywords.text_starts[keywords.rows + 1]
    flags = np.column_stack([*_mark_boundaries(keywords), is_prefix, is_suffix])
    return _Occurrences(keyword_nodes[keywords.rows], keywords.hashes, flags)


def _split_chunks(indices: np.ndarray) -> list[np.ndarray]:
    """One chunk or more."""
    return np.array_split(indices, len(indices) // _TEXTS_PER_CHUNK + 1)


def _concat_chunks(chunks: Iterable[_Occurrences]) -> _Occurrences:
    return _Occurrences(*map(np.concatenate, zip(*chunks, strict=True)))


def _mark_boundaries(spans: Spans) -> np.ndarray:
    """[4, spans] Boolean: always true, delimited on the left, on the right, and on both sides."""
    is_left = spans.left_separators != Separator.NONE
    is_right = spans.right_separators != Separator.NONE
    return np.stack([np.ones(len(spans), bool), is_left, is_right, is_left & is_right])
