"""The inputs of the two networks, and the candidates that the first selects for the second.

Stored networks depend on the order of the features. Each matrix is [features, count] float32.
"""

from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.composed.fragments import (
    find_misplaced_numbers,
    find_split_collocations,
    find_vague_spans,
)
from hetmatch_tf.rank.composed.hash_index import HashIndex
from hetmatch_tf.rank.composed.span_statistics import Count, SpanStatistics, find_first_occurrences
from hetmatch_tf.rank.composed.spans import Separator, Spans, hash_with_rows

# How many of a title's best spans are candidates alone, and how many are joined with each other.
SINGLE_SPANS = 20
PAIRED_SPANS = 10
# Two spans are joined only if the product of their ranks is at most this.
MAX_RANK_PRODUCT = 16
# A span that occurs nowhere else must be delimited: on one side up to this length, and else on both.
_MAX_ARBITRARY_TOKENS = 3

_SHORTER_OR_LONGER_COUNTS = [Count.TITLES, Count.KEYWORDS]
_START_COUNTS = [Count.TITLES, Count.LEFT_DELIMITED_TITLES, Count.KEYWORDS, Count.LEFT_DELIMITED_KEYWORDS]
_END_COUNTS = [Count.TITLES, Count.RIGHT_DELIMITED_TITLES, Count.KEYWORDS, Count.RIGHT_DELIMITED_KEYWORDS]
_EPSILON = 1e-9


@dataclass(frozen=True)
class SpanFeatures:
    """The spans of a batch of titles.

    Attributes:
        spans: The spans that may be part of a keyword.
        matrix: The input of the span network.
        own_feature_count: The first rows of `matrix`, which describe the span itself and not its neighbours.
        title_fractions: [spans] The span's fraction of its title's sum of squared IDF.
        is_vague: [spans] True for a span that may be a part of a keyword, but not a whole one.
    """

    spans: Spans
    matrix: np.ndarray
    own_feature_count: int
    title_fractions: np.ndarray
    is_vague: np.ndarray


@dataclass(frozen=True)
class Compositions:
    """Candidate keywords. Each array is [candidates], and two candidates may have the same text.

    Attributes:
        rows: The index of the title.
        first_spans: Span indices.
        second_spans: Span indices; -1 for a keyword of one span.
        has_space: True if a space joins the two spans.
        hashes: The hash of the text.
    """

    rows: np.ndarray
    first_spans: np.ndarray
    second_spans: np.ndarray
    has_space: np.ndarray
    hashes: np.ndarray

    def build_texts(self, spans: Spans) -> list[str]:
        """Returns the text of each candidate."""
        texts = spans.get_texts(self.first_spans)
        pairs = np.flatnonzero(self.second_spans >= 0)
        second_texts = spans.get_texts(self.second_spans[pairs])
        for index, has_space, text in zip(
            pairs.tolist(), self.has_space[pairs].tolist(), second_texts, strict=True
        ):
            texts[index] += f" {text}" if has_space else text
        return texts

    def compute_relevance(self, features: SpanFeatures) -> np.ndarray:
        """Returns the TF-IDF cosine of each candidate with its title."""
        fractions = np.append(features.title_fractions, 0)
        return np.sqrt(fractions[self.first_spans] + fractions[self.second_spans])


def compute_span_features(all_spans: Spans, statistics: SpanStatistics, ad_nodes: np.ndarray) -> SpanFeatures:
    """Describes each span by its counts, its position, and the counts of the spans that overlap it.

    Args:
        all_spans: The spans of a batch of titles.
        statistics: The counts.
        ad_nodes: [titles] node indices; -1 for a new ad.

    Returns:
        The features of the plausible spans.
    """
    first_occurrences = find_first_occurrences(all_spans)
    counts = statistics.get_title_span_counts(all_spans, ad_nodes, first_occurrences)
    # Index -1 reads the last column, which is zero.
    log_counts = np.zeros((len(Count), len(all_spans) + 1), np.float32)
    np.log1p(counts, out=log_counts[:, :-1], dtype=np.float32)

    span_indices = np.flatnonzero(_find_plausible_spans(all_spans, counts))
    spans = all_spans.take_spans(span_indices)
    tokens = spans.tokens
    first, last, lengths = spans.first_tokens, spans.last_tokens, spans.token_counts
    own_features = [
        *log_counts.take(span_indices, axis=1),
        np.log(lengths, dtype=np.float32),
        np.log(spans.ends - spans.starts, dtype=np.float32),
        np.log1p(spans.starts - spans.text_starts[spans.rows], dtype=np.float32),
        np.bincount(first_occurrences)[first_occurrences[span_indices]] > 1,
        tokens.is_unspaced[first],
        tokens.is_unspaced[last],
        tokens.is_number[first],
        _sum_over_spans(spans, tokens.left_separators == Separator.SPACE, first + 1),
        spans.left_separators == Separator.NONE,
        spans.right_separators == Separator.NONE,
    ]
    context_features = [np.log1p(spans.text_starts[spans.rows + 1] - spans.ends, dtype=np.float32)]
    for separator in (Separator.SPACE, Separator.CONNECTOR):
        context_features += [spans.left_separators == separator, spans.right_separators == separator]

    edge_lengths = np.minimum(lengths, 2)
    overlapping_spans: list[tuple[np.ndarray, np.ndarray | int, list[Count]]] = [
        (first, lengths - 1, _SHORTER_OR_LONGER_COUNTS),
        (first + 1, lengths - 1, _SHORTER_OR_LONGER_COUNTS),
        (first, lengths + 1, _SHORTER_OR_LONGER_COUNTS),
        (first - 1, lengths + 1, _SHORTER_OR_LONGER_COUNTS),
        (first - 1, 2, _SHORTER_OR_LONGER_COUNTS),
        (last, 2, _SHORTER_OR_LONGER_COUNTS),
        (first, 1, _START_COUNTS),
        (first, edge_lengths, _START_COUNTS),
        (last, 1, _END_COUNTS),
        (last + 1 - edge_lengths, edge_lengths, _END_COUNTS),
    ]
    for first_tokens, token_counts, columns in overlapping_spans:
        indices = all_spans.find_spans(first_tokens, token_counts)
        context_features += [log_counts[column].take(indices) for column in columns]

    token_log_counts = log_counts[Count.TITLES][all_spans.find_spans(np.arange(len(tokens.rows)), 1)]
    squared_idf = np.square(np.log(len(statistics.ad_nodes) + 2) - token_log_counts)
    title_totals = np.bincount(tokens.rows, squared_idf, spans.text_count)
    title_fractions = _sum_over_spans(spans, squared_idf, first) / (title_totals[spans.rows] + _EPSILON)
    matrix = np.array([*own_features, *context_features], np.float32)
    is_vague = find_vague_spans(spans, counts[Count.KEYWORDS, span_indices])
    return SpanFeatures(spans, matrix, len(own_features), title_fractions, is_vague)


def select_compositions(features: SpanFeatures, span_log_odds: np.ndarray) -> Compositions:
    """Lists each title's best spans, and the ordered pairs of the very best.

    Args:
        features: The spans of a batch of titles.
        span_log_odds: [spans] The output of the span network.

    Returns:
        The candidates. Two spans are joined without a space only next to a script that has none.
    """
    spans = features.spans
    best_spans = select_best_distinct(spans.rows, spans.hashes, span_log_odds, spans.text_count, SINGLE_SPANS)
    paired_spans = best_spans.truncate_rows(PAIRED_SPANS)
    partners = paired_spans.take_rows(paired_spans.row_indices)
    first, second = paired_spans.values[partners.row_indices], partners.values
    is_disjoint = (spans.ends[first] <= spans.starts[second]) | (spans.ends[second] <= spans.starts[first])
    rank_products = (paired_spans.column_indices[partners.row_indices] + 1) * (partners.column_indices + 1)
    is_unspaced = spans.tokens.is_unspaced
    # "hero guitar" adds nothing to "guitar hero".
    is_swapped = (spans.starts[first] == spans.ends[second] + 1) & ~is_unspaced[spans.first_tokens[first]]
    is_joined = is_disjoint & ~is_swapped & (rank_products <= MAX_RANK_PRODUCT)
    is_joined &= ~find_misplaced_numbers(spans, first, second)
    first, second = first[is_joined], second[is_joined]

    allows_no_space = is_unspaced[spans.last_tokens[first]] | is_unspaced[spans.first_tokens[second]]
    has_space = np.arange(len(first) + allows_no_space.sum()) < len(first)
    first = np.concatenate([first, first[allows_no_space]])
    second = np.concatenate([second, second[allows_no_space]])

    singles = best_spans.values[~features.is_vague[best_spans.values]]
    first_spans = np.concatenate([singles, first])
    return Compositions(
        rows=spans.rows[first_spans],
        first_spans=first_spans,
        second_spans=np.concatenate([np.full(len(singles), -1), second]),
        has_space=np.concatenate([np.zeros(len(singles), bool), has_space]),
        hashes=np.concatenate([spans.hashes[singles], spans.hash_pairs(first, second, has_space)]),
    )


def compute_composition_features(
    compositions: Compositions, features: SpanFeatures, span_log_odds: np.ndarray, statistics: SpanStatistics
) -> np.ndarray:
    """Describes each candidate by its spans, by how they are joined, and by the counts of its whole text.

    Args:
        compositions: The candidates.
        features: The features of their titles' spans.
        span_log_odds: [spans] The output of the span network.
        statistics: The counts.

    Returns:
        The input of the composition network.
    """
    spans = features.spans
    first, second = compositions.first_spans, compositions.second_spans
    is_pair = second >= 0
    probabilities = np.exp(-np.logaddexp(0, -span_log_odds))
    log_totals = np.log(np.bincount(spans.rows, probabilities, spans.text_count) + _EPSILON)
    # Index -1 reads the last column, which is zero.
    span_matrix = np.zeros((features.own_feature_count + 1, len(spans) + 1), np.float32)
    span_matrix[:-1, :-1] = features.matrix[: features.own_feature_count]
    span_matrix[-1, :-1] = span_log_odds

    distances = spans.first_tokens[second] - spans.last_tokens[first]
    is_adjacent = is_pair & (distances == 1)
    counts = statistics.get_counts(compositions.hashes)
    joint_features = [
        is_pair,
        compositions.has_space,
        is_pair & (distances > 0),
        is_adjacent,
        is_adjacent & (spans.starts[second] - spans.ends[first] == compositions.has_space),
        is_pair * np.log1p(np.abs(distances), dtype=np.float32),
        log_totals[compositions.rows],
        np.log1p(counts[:, Count.KEYWORDS], dtype=np.float32),
        is_pair * np.log(np.maximum(counts[:, Count.TITLES], 1), dtype=np.float32),
        statistics.is_logged(compositions.hashes),
    ]
    parts = [span_matrix.take(first, axis=1), span_matrix.take(second, axis=1)]
    return np.concatenate([*parts, np.array(joint_features, np.float32)])


def select_best_distinct(
    rows: np.ndarray, hashes: np.ndarray, scores: np.ndarray, row_count: int, limit: int
) -> RaggedArray:
    """Selects the best texts of each row. Of equal texts, only the best counts.

    Args:
        rows: [count] row indices.
        hashes: [count] The hashes of the texts.
        scores: [count] Larger is better.
        row_count: The number of rows.
        limit: The maximum length of a row.

    Returns:
        Indices into the arguments, weighted by score, best first.
    """
    # The margin is for duplicates. It spares a sort of all the texts.
    entries = RaggedArray.from_pairs(rows, np.arange(len(rows)), row_count, scores)
    best = ragged_ops.select_top_k(entries, 2 * limit)
    first_indices = HashIndex(hash_with_rows(best.row_indices, hashes[best.values])).first_indices
    is_first = first_indices == np.arange(len(first_indices))
    return best.filter_values(is_first).truncate_rows(limit)


def _find_plausible_spans(spans: Spans, counts: np.ndarray) -> np.ndarray:
    """Marks the spans that are worth scoring. Most spans of an unspaced title start or end inside a word."""
    is_left_delimited = spans.left_separators != Separator.NONE
    is_right_delimited = spans.right_separators != Separator.NONE
    is_short = spans.token_counts <= _MAX_ARBITRARY_TOKENS
    is_bounded = (is_left_delimited & is_right_delimited) | (
        is_short & (is_left_delimited | is_right_delimited)
    )
    return (
        spans.find_complete_spans()
        & ~_find_truncated_spans(spans, counts)
        & ~find_split_collocations(spans, counts)
        & (is_bounded | (counts[Count.TITLES] > 0) | (counts[Count.KEYWORDS] > 0))
    )


def _find_truncated_spans(spans: Spans, counts: np.ndarray) -> np.ndarray:
    """Marks the spans that lack just the outer character of an unspaced run, as "花熊" does of "梨花熊".

    A span that other texts delimit on that side is a word of its own, and is not marked.
    """
    is_attached = spans.tokens.find_attached_characters()
    has_attached_successor = np.roll(is_attached, -1)
    omits_first = is_attached & ~np.roll(is_attached, 1)
    omits_last = has_attached_successor & ~np.roll(has_attached_successor, -1)
    is_known_start = (counts[Count.LEFT_DELIMITED_TITLES] > 0) | (counts[Count.LEFT_DELIMITED_KEYWORDS] > 0)
    is_known_end = (counts[Count.RIGHT_DELIMITED_TITLES] > 0) | (counts[Count.RIGHT_DELIMITED_KEYWORDS] > 0)
    return (omits_first[spans.first_tokens] & ~is_known_start) | (
        omits_last[spans.last_tokens] & ~is_known_end
    )


def _sum_over_spans(spans: Spans, token_values: np.ndarray, first_tokens: np.ndarray) -> np.ndarray:
    """Sums `token_values` from each of `first_tokens` to the last token of the same span."""
    prefix_sums = np.append(0, np.cumsum(token_values, dtype=np.float64))
    return prefix_sums[spans.last_tokens + 1] - prefix_sums[first_tokens]
