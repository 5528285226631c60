"""A title's words and terms, and the sparse tables that they are compared with, in TensorFlow ops.

A "token" is a word id, or the number of words plus a term id. A "document" is an ad or an item.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.frozen_variables import create_frozen_variable
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import RowFunction, concat_row_chunks, iterate_row_ranges, stack_rows
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.tables import SortedKeys, WeightedTable
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.lexicon import MAX_POSTINGS, find_stop_words
from hetmatch_tf.text.tokenizer import to_string_tensor

# What `compare_keywords` compares a title with: the fields of `KeywordTable` of the same names.
COMPARISON_NAMES = ("words", "terms", "centroids", "linear_weights")
# The inverted indexes: keywords by their own words, keywords by their linear classifiers, and documents.
TERM_MATCH_INDEX, LINEAR_INDEX, DOCUMENT_INDEX = range(3)

_INDEX_COUNT = 3
_MAX_INDEXED_LINEAR_WEIGHTS = 50
_HASH_BUCKETS = 2**62
_EPSILON = 1e-12


class Title(NamedTuple):
    """One title's known tokens.

    Attributes:
        words: [words] int32 word ids, in order.
        tokens: [tokens] distinct int32 tokens.
        weights: [tokens] TF-IDF weights. The words have unit length, and so have the terms.
    """

    words: tf.Tensor
    tokens: tf.Tensor
    weights: tf.Tensor


class TextIndex(tf.Module):
    """Stores hashes of words, and nothing about a keyword that is not shared."""

    def __init__(self, context: RankingContext, documents: RaggedArray) -> None:
        """Builds the tables.

        Args:
            context: The ranker's data.
            documents: For each category, its documents that have a shared keyword.
        """
        super().__init__()
        graph = context.graph
        vocabulary = graph.vocabulary
        self._word_count = len(vocabulary.words)
        self._token_count = self._word_count + len(vocabulary.hashes)
        self._word_hashes = SortedKeys(_hash_words(to_string_tensor(vocabulary.words.to_list())).numpy())
        self._idf = create_frozen_variable(np.append(vocabulary.word_idf, vocabulary.idf).astype(np.float32))

        keyword_count = graph.counts["keyword"]
        shared_nodes = np.where(graph.policy.is_shared, np.arange(keyword_count), MISSING_INDEX)

        def take_shared_rows(name: str, keywords: np.ndarray) -> RaggedArray:
            rows = getattr(context.node_table, name).take_rows(shared_nodes[keywords])
            return rows.replace_values(rows.values + self._word_count) if name == "terms" else rows

        self._keyword_texts = WeightedTable(
            concat_row_chunks(
                take_shared_rows(name, keywords)
                for name in COMPARISON_NAMES
                for keywords in iterate_row_ranges(keyword_count)
            )
        )
        self._comparison_offsets = [index * keyword_count for index in range(len(COMPARISON_NAMES))]

        def take_linear_weights(keywords: np.ndarray) -> RaggedArray:
            weights = take_shared_rows("linear_weights", keywords)
            return ragged_ops.select_top_k(weights, _MAX_INDEXED_LINEAR_WEIGHTS)

        titles = stack_rows([context.lexicon.words["ad"], context.lexicon.words["item"]])
        keywords = graph.shared_category_keywords
        indexes: dict[int, tuple[RaggedArray, RowFunction]] = {
            TERM_MATCH_INDEX: (keywords, functools.partial(take_shared_rows, "words")),
            LINEAR_INDEX: (keywords, take_linear_weights),
            DOCUMENT_INDEX: (documents, titles.take_rows),
        }
        self._store_postings(indexes, find_stop_words(graph))

    def find_words(self, words: tf.Tensor) -> tf.Tensor:
        """Looks up words.

        Args:
            words: [words] strings from the tokenizer.

        Returns:
            [words] int32 word ids; -1 for an unknown word.
        """
        return self._word_hashes.find_keys(_hash_words(words))

    def create_title(self, words: tf.Tensor, terms: tf.Tensor) -> Title:
        """Computes `compute_tf_idf` for one title's words and for its terms.

        Args:
            words: [words] The result of `find_words`.
            terms: [terms] int32 term ids.

        Returns:
            The title.
        """
        known_words = tf.gather_nd(words, tf.where(words >= 0))
        tokens = tf.unique(tf.concat([known_words, terms + self._word_count], axis=0)).y
        idf = tf.gather(self._idf, tokens)
        kinds = tf.cast(tokens >= self._word_count, tf.int32)
        squared_norms = tf.math.unsorted_segment_sum(tf.square(idf), kinds, 2)
        return Title(known_words, tokens, idf * tf.gather(tf.math.rsqrt(squared_norms + _EPSILON), kinds))

    def search_postings(self, title: Title, category: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Reads the postings of a title's words in all indexes.

        Args:
            title: The title.
            category: A scalar category index. -1 has no postings.

        Returns:
            Three tensors of shape [postings]: the index, such as `LINEAR_INDEX`; the keyword node or the
            document; and the product of its weight and the word's.
        """
        index_ids = tf.range(_INDEX_COUNT, dtype=tf.int64)[tf.newaxis]
        tokens = tf.cast(title.tokens, tf.int64)[:, tf.newaxis]
        keys = self._compute_posting_keys(index_ids, tf.cast(category, tf.int64), tokens)
        rows, nodes, weights = self._postings.take_weighted_entries(
            self._posting_keys.find_keys(tf.reshape(keys, [-1]))
        )
        return rows % _INDEX_COUNT, nodes, weights * tf.gather(title.weights, rows // _INDEX_COUNT)

    def compare_keywords(self, title: Title, nodes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Compares a title with keywords.

        Args:
            title: The title.
            nodes: [keywords] int32 keyword nodes.

        Returns:
            [keywords, 2 * len(COMPARISON_NAMES)] float32: the dot product and the coverage of
            `compute_text_overlap` for each comparison. Then [keywords, 3] float32: the number of the
            keyword's words that the title lacks, the fraction of the title from the first match on, and the
            fraction up to the last match.
        """
        keyword_count = tf.size(nodes)
        table_rows = tf.reshape(nodes[:, tf.newaxis] + self._comparison_offsets, [-1])
        rows, tokens, weights = self._keyword_texts.take_weighted_entries(table_rows)
        dense_title = tf.scatter_nd(title.tokens[:, tf.newaxis], title.weights, [self._token_count])
        title_weights = tf.gather(dense_title, tokens)
        sums = [
            tf.math.unsorted_segment_sum(values * weights, rows, tf.size(table_rows))
            for values in (title_weights, tf.sign(title_weights) * weights)
        ]
        overlaps = tf.reshape(tf.stack(sums, axis=1), [keyword_count, 2 * len(COMPARISON_NAMES)])

        # The first rows of the table have the keywords' own words. The appended -1 matches no word.
        word_rows, words = self._keyword_texts.take_entries(nodes)
        is_match = tf.cast(words[:, tf.newaxis] == tf.concat([title.words, [-1]], axis=0), tf.float32)
        title_length = tf.cast(tf.size(title.words), tf.float32)
        positions = tf.range(title_length + 1)
        is_missing = 1 - tf.reduce_max(is_match, axis=1)
        extents = [
            tf.math.unsorted_segment_max(tf.reduce_max(is_match * counts, axis=1), word_rows, keyword_count)
            for counts in (title_length - positions, positions + 1)
        ]
        fractions = [tf.maximum(extent, 0) / tf.maximum(title_length, 1) for extent in extents]
        missing_counts = tf.math.unsorted_segment_sum(is_missing, word_rows, keyword_count)
        return overlaps, tf.stack([tf.math.log1p(missing_counts), *fractions], axis=1)

    def _compute_posting_keys(
        self, index_id: tf.Tensor, categories: tf.Tensor, tokens: tf.Tensor
    ) -> tf.Tensor:
        """Takes int64 tensors or NumPy arrays."""
        return (categories * self._token_count + tokens) * _INDEX_COUNT + index_id

    def _store_postings(
        self, indexes: dict[int, tuple[RaggedArray, RowFunction]], stop_words: np.ndarray
    ) -> None:
        """Indexes the words of each category's members. Each index has its members, and their words."""
        key_parts = []

        def build_postings(task: tuple[int, int]) -> tuple[np.ndarray, RaggedArray]:
            index_id, category = task
            members, take_words = indexes[index_id]
            words, postings = _build_postings(members[category], take_words, stop_words)
            return self._compute_posting_keys(index_id, category, words), postings

        def iterate_postings() -> Iterator[RaggedArray]:
            tasks = [
                (index_id, category)
                for index_id, (members, _) in indexes.items()
                for category in range(len(members))
            ]
            for keys, postings in map_in_threads(build_postings, tasks):
                key_parts.append(keys)
                yield postings

        self._postings = WeightedTable(concat_row_chunks(iterate_postings()))
        self._posting_keys = SortedKeys(np.concatenate(key_parts))


def _build_postings(
    nodes: np.ndarray, take_words: RowFunction, stop_words: np.ndarray
) -> tuple[np.ndarray, RaggedArray]:
    """Returns the distinct int64 words of `nodes`, and a row of postings for each."""
    words = take_words(nodes)
    words = words.filter_values((words.weights > 0) & ~np.isin(words.values, stop_words))
    distinct_words, rows = np.unique(words.values, return_inverse=True)
    postings = RaggedArray.from_pairs(rows, nodes[words.row_indices], len(distinct_words), words.weights)
    return distinct_words.astype(np.int64), ragged_ops.select_top_k(postings, MAX_POSTINGS)


def _hash_words(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(words, _HASH_BUCKETS)
