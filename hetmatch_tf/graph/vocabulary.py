"""The terms and tags that have embeddings, shared by all node types, and texts encoded with them.

A term is a whole word or one of its character n-grams, identified by its hash.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.lazy_tensorflow import tf
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.text_features import TextFeatures
from hetmatch_tf.text.tokenizer import get_tokenizer, to_string_tensor

MAX_TERMS = 300_000
MAX_TAGS = 200_000
# The first term. It keeps the vocabulary from being empty, and never matches, because no hash is negative.
_SENTINEL_HASH = -1
_WORDS_PER_CHUNK = 50_000


@dataclass(frozen=True)
class NodeTexts:
    """The encoded text features of some nodes. Each distinct word is split into terms only once.

    Attributes:
        title: For each node, the words of its title, as row indices of `word_terms`.
        description: For each node, the words of its description, as row indices of `word_terms`.
        tags: For each node, its tags, as indices into `Vocabulary.tags`.
        word_terms: For each word, its terms, as indices into `Vocabulary.hashes`.
    """

    title: RaggedArray
    description: RaggedArray
    tags: RaggedArray
    word_terms: RaggedArray

    @classmethod
    def compact_vocabulary(cls, node_texts: Sequence[NodeTexts]) -> list[Self]:
        """Drops the words that some texts do not use.

        Args:
            node_texts: One or more sets of texts with the same `word_terms`.

        Returns:
            The same texts, in the same order. They share one `word_terms` that has only their words.
        """
        all_word_terms = node_texts[0].word_terms
        is_used = np.zeros(len(all_word_terms), bool)
        for texts in node_texts:
            is_used[texts.title.values] = True
            is_used[texts.description.values] = True
        word_terms = all_word_terms.take_rows(np.flatnonzero(is_used))
        compact_indices = np.cumsum(is_used) - 1

        def reindex_words(words: RaggedArray) -> RaggedArray:
            return words.replace_values(compact_indices[words.values])

        return [
            cls(reindex_words(texts.title), reindex_words(texts.description), texts.tags, word_terms)
            for texts in node_texts
        ]

    def get_fields(self) -> dict[str, RaggedArray]:
        """Returns the features by their names in `TEXT_FIELDS`."""
        return {"title": self.title, "description": self.description, "tags": self.tags}

    def take_nodes(self, nodes: np.ndarray) -> NodeTexts:
        """Selects the texts of some nodes.

        Args:
            nodes: [count] row indices. `MISSING_INDEX` gives empty texts.

        Returns:
            The texts of `count` nodes, over the same words.
        """
        return NodeTexts(
            title=self.title.take_rows(nodes),
            description=self.description.take_rows(nodes),
            tags=self.tags.take_rows(nodes),
            word_terms=self.word_terms,
        )

    def get_title_terms(self) -> RaggedArray:
        """Returns the terms of each node's title, with repeats."""
        return self.title.expand_values(self.word_terms)


def find_terms(words: tf.Tensor, hashes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Finds the terms of some words in a vocabulary. It uses only TensorFlow ops, so it can be exported.

    Args:
        words: Strings of shape [word_count].
        hashes: The vocabulary's term hashes in ascending order, of shape [term_count].

    Returns:
        The indices into `hashes` of all known terms, word by word, and their row splits of shape
        [word_count + 1].
    """
    term_hashes, row_splits = get_tokenizer().hash_terms(words)
    term_indices = tf.minimum(tf.searchsorted(hashes, term_hashes), tf.size(hashes) - 1)
    is_known = tf.gather(hashes, term_indices) == term_hashes
    preceding_known_counts = tf.concat([[0], tf.cumsum(tf.cast(is_known, tf.int64))], 0)
    return tf.boolean_mask(term_indices, is_known), tf.gather(preceding_known_counts, row_splits)


@dataclass(frozen=True)
class Vocabulary:
    """The words, terms and tags of a graph.

    Attributes:
        words: Every word of a title, a description or a keyword, sorted.
        word_terms: For each word, its terms, as indices into `hashes`.
        hashes: The term hashes in ascending order, of shape [term_count].
        idf: The inverse document frequency of each term, of shape [term_count].
        tags: The tags that occur more than once, by descending frequency.
    """

    words: pl.Series
    word_terms: RaggedArray
    hashes: np.ndarray
    idf: np.ndarray
    tags: pl.Series

    @classmethod
    def from_text_features(cls, shards: Iterable[tuple[str, TextFeatures]]) -> Self:
        """Builds the vocabulary of all nodes, reading one shard at a time.

        Args:
            shards: One or more pairs of a node type and a result of `extract_text_features`.

        Returns:
            A vocabulary of at most `MAX_TERMS` terms and `MAX_TAGS` tags.
        """
        shard_word_counts = []
        shard_tag_counts = []
        for node_type, features in shards:
            # A word has no count if it occurs only beyond the word limit of a text.
            counts = features.word_counts.filter(pl.col("count") > 0)
            shard_word_counts.append(counts.with_columns(in_keywords=node_type == "keyword"))
            shard_tag_counts.append(_count_list_values(features.tags.to_frame(), "tags"))

        word_counts = _sum_counts(pl.concat(shard_word_counts), "word").sort("word")
        words = word_counts["word"]
        term_hashes, term_counts = _hash_terms(words)
        hashes, idf = _select_terms(word_counts, term_hashes, term_counts)
        word_terms = RaggedArray.from_lengths(term_counts, find_indices(term_hashes, pl.Series(hashes)))
        word_terms = word_terms.filter_values(word_terms.values != MISSING_INDEX)
        return cls(words, word_terms, hashes, idf, _select_tags(pl.concat(shard_tag_counts)))

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads a stored vocabulary.

        Args:
            directory: The local directory that `save` wrote.

        Returns:
            The vocabulary.
        """
        return cls(
            words=storage.read_table(f"{directory}/words.parquet").to_series(),
            word_terms=RaggedArray.load(f"{directory}/word_terms"),
            hashes=storage.map_array(f"{directory}/hashes.npy"),
            idf=storage.map_array(f"{directory}/idf.npy"),
            tags=storage.read_table(f"{directory}/tags.parquet").to_series(),
        )

    def save(self, directory: str) -> None:
        """Stores the vocabulary.

        Args:
            directory: The directory to write.
        """
        storage.write_table(f"{directory}/words.parquet", self.words.to_frame())
        storage.write_table(f"{directory}/tags.parquet", self.tags.to_frame())
        storage.write_array(f"{directory}/hashes.npy", self.hashes)
        storage.write_array(f"{directory}/idf.npy", self.idf)
        self.word_terms.save(f"{directory}/word_terms")

    def encode_field(self, features: TextFeatures, field: str) -> RaggedArray:
        """Converts one feature of a shard to indices.

        Args:
            features: One of the shards that the vocabulary was built from.
            field: One of `TEXT_FIELDS`.

        Returns:
            For each node, indices into `tags` or into `words`.
        """
        if field == "tags":
            return self.encode_tags(features.tags)
        shard_words: RaggedArray = getattr(features, field)
        word_indices = find_indices(features.word_counts["word"], self.words)
        return shard_words.replace_values(word_indices[shard_words.values])

    def encode_tags(self, tag_lists: pl.Series) -> RaggedArray:
        """Converts tags to indices.

        Args:
            tag_lists: A list of strings for each node.

        Returns:
            For each node, indices into `tags`. Unknown tags are dropped.
        """
        return _encode_lists(tag_lists, self.tags)

    @functools.cached_property
    def word_indices(self) -> dict[bytes, int]:
        """The index of each word, by its UTF-8 bytes, which is how the tokenizer returns it."""
        return {word.encode(): index for index, word in enumerate(self.words)}

    @functools.cached_property
    def word_idf(self) -> np.ndarray:
        """For each word, the largest IDF of its terms. A word without terms has the largest IDF of all."""
        idf = np.zeros(len(self.words), np.float32)
        np.maximum.at(idf, self.word_terms.row_indices, self.idf[self.word_terms.values])
        return np.where(idf > 0, idf, self.idf.max())


def _encode_lists(string_lists: pl.Series, known_strings: pl.Series) -> RaggedArray:
    lengths = string_lists.list.len()
    strings = string_lists.filter(lengths > 0).explode().cast(pl.String)
    encoded = RaggedArray.from_lengths(lengths.to_numpy(), find_indices(strings, known_strings))
    return encoded.filter_values(encoded.values != MISSING_INDEX)


def _count_list_values(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Returns each distinct value in the lists of `column`, with its `count`."""
    return table.select(column).explode(column).drop_nulls().group_by(column).len("count")


def _sum_counts(counts: pl.DataFrame, key_column: str) -> pl.DataFrame:
    return counts.group_by(key_column).agg(pl.sum("count"), pl.any("in_keywords"))


def _select_tags(shard_tag_counts: pl.DataFrame) -> pl.Series:
    tag_counts = shard_tag_counts.group_by("tags").sum()
    repeated_tags = tag_counts.filter(pl.col("count") > 1)
    return repeated_tags.sort("count", "tags", descending=True)["tags"].head(MAX_TAGS)


def _hash_terms(words: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Returns the hashes of all words' terms, and the number of terms of each word."""

    def hash_chunk(start: int) -> tuple[np.ndarray, np.ndarray]:
        chunk = to_string_tensor(words.slice(start, _WORDS_PER_CHUNK).to_numpy())
        hashes, row_splits = get_tokenizer().hash_terms(chunk)
        return hashes.numpy(), np.diff(row_splits.numpy())

    chunks = map_in_threads(hash_chunk, range(0, max(len(words), 1), _WORDS_PER_CHUNK))
    hashes, term_counts = map(np.concatenate, zip(*chunks, strict=True))
    return pl.Series(hashes), term_counts


def _select_terms(
    word_counts: pl.DataFrame, term_hashes: pl.Series, terms_per_word: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted hashes and the IDF of the most frequent terms."""
    word_indices = np.repeat(np.arange(len(word_counts)), terms_per_word)
    occurrences = word_counts.drop("word")[word_indices].with_columns(hash=term_hashes)
    term_counts = _sum_counts(occurrences, "hash")

    # A term that occurs once is useful only in a keyword, where the text of a new ad can match it.
    useful_terms = term_counts.filter((pl.col("count") > 1) | pl.col("in_keywords"))
    selected_terms = useful_terms.sort("count", "hash", descending=True).head(MAX_TERMS).sort("hash")

    hashes = np.append(_SENTINEL_HASH, selected_terms["hash"].to_numpy())
    frequencies = np.append(1, selected_terms["count"].to_numpy())
    # Smoothed IDF, with twice the largest frequency in place of the number of documents.
    idf = 1 + np.log((2 * frequencies.max() + 1) / (frequencies + 1))
    return hashes, idf.astype(np.float32)
