"""Groups the keywords that are close variants of each other, in time linear in the keywords.

A group's "head" is its commonest shared spelling. Every other member is compared with the head itself, so a
chain of small differences cannot join two different keywords.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import count_values
from hetmatch_tf.graph.store import FULL, Graph
from hetmatch_tf.match.spelling import find_corrections
from hetmatch_tf.match.variant_evidence import VariantEvidence
from hetmatch_tf.text.close_variants import (
    VariantKind,
    Words,
    compare_words,
    get_sequence_key,
    get_unordered_key,
    join_words,
    remove_plural,
    split_keyword,
)
from hetmatch_tf.text.german_plurals import contains_german, find_singulars

_DIRECTORY = "variants"
_ARRAY_NAMES = ("heads", "unordered_keys", "sequence_keys", "sequence_nodes")
# Bounds the comparisons of each keyword.
_MAX_HEADS_PER_KEY = 4
# A spelling with a misspelled word is a head only if it is over this many times as common as the others.
_MISSPELLING_PENALTY = 4
_KEY_BYTES = 8
_KEY_FUNCTIONS = (get_sequence_key, get_unordered_key, join_words)


@dataclass(frozen=True)
class VariantGroups:
    """The groups of one graph variant. "Shared" keywords are those in `EligibilityPolicy.is_shared`.

    Attributes:
        members: For each head of several keywords, its group's shared keywords: the head, and then the
            others, commonest first. The other rows are empty.
        heads: [keywords] The head of each keyword's group. It is private only if the whole group is.
        unordered_keys: [keywords] The hash of each keyword's `get_unordered_key`.
        sequence_keys: The distinct hashes of the shared keywords' `get_sequence_key`, in ascending order.
        sequence_nodes: The commonest shared keyword with each of `sequence_keys`.
    """

    members: RaggedArray
    heads: np.ndarray
    unordered_keys: np.ndarray
    sequence_keys: np.ndarray
    sequence_nodes: np.ndarray

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """Computes the groups.

        Args:
            graph: The graph variant.

        Returns:
            The groups.
        """
        texts = graph.keywords["keyword"].to_list()
        is_shared = graph.policy.is_shared
        frequencies = _compute_frequencies(graph)
        word_frequencies = _sum_by_word(texts, frequencies)
        title_counts = _count_title_words(graph)
        singulars = find_singulars(word_frequencies) if contains_german(title_counts) else {}
        corrections = find_corrections(word_frequencies, title_counts, singulars)
        sequence_keys, unordered_keys = compute_text_keys(texts)

        is_misspelled = np.array([not corrections.keys().isdisjoint(split_keyword(text)) for text in texts])
        priorities = np.where(is_misspelled, frequencies / _MISSPELLING_PENALTY, frequencies)
        text_ranks = graph.keywords["keyword"].rank("ordinal").to_numpy()
        order = np.lexsort((text_ranks, is_misspelled, -priorities, ~is_shared)).astype(np.int32)
        heads = _assign_heads(texts, order, corrections, singulars, VariantEvidence(graph))

        shared_nodes = order[is_shared[order]]
        member_nodes = shared_nodes[np.bincount(heads, minlength=len(texts))[heads[shared_nodes]] > 1]
        is_head = heads[member_nodes] == member_nodes
        member_nodes = member_nodes[np.lexsort((-frequencies[member_nodes], ~is_head))]
        members = RaggedArray.from_pairs(heads[member_nodes], member_nodes, len(texts))
        distinct_keys, first_indices = np.unique(sequence_keys[shared_nodes], return_index=True)
        return cls(members, heads, unordered_keys, distinct_keys, shared_nodes[first_indices])

    @classmethod
    def load(cls, graph: Graph, embeddings_directory: str) -> Self:
        """Memory-maps what `write_variant_groups` wrote, or computes it if the stage lacks it.

        Args:
            graph: The graph variant.
            embeddings_directory: The embed stage's directory.

        Returns:
            The groups.
        """
        directory = f"{storage.get_local_copy(f'{embeddings_directory}/{graph.variant}')}/{_DIRECTORY}"
        if not storage.list_names(directory):
            return cls.from_graph(graph)
        arrays = (storage.map_array(f"{directory}/{name}.npy") for name in _ARRAY_NAMES)
        return cls(RaggedArray.load(f"{directory}/members"), *arrays)

    def find_shared_nodes(self, sequence_keys: np.ndarray) -> np.ndarray:
        """Finds a shared keyword that differs from each text only by plurals and spacing.

        Args:
            sequence_keys: [texts] The first result of `compute_text_keys`.

        Returns:
            [texts] keyword nodes, with `MISSING_INDEX` where there is none.
        """
        if not len(self.sequence_keys):
            return np.full(len(sequence_keys), MISSING_INDEX)
        indices = np.searchsorted(self.sequence_keys, sequence_keys).clip(max=len(self.sequence_keys) - 1)
        is_found = self.sequence_keys[indices] == sequence_keys
        return np.where(is_found, self.sequence_nodes[indices], MISSING_INDEX)


def write_variant_groups(graph: Graph, output_directory: str) -> None:
    """Computes and stores the groups.

    Args:
        graph: The graph variant.
        output_directory: The variant's directory in the embed stage.
    """
    groups = VariantGroups.from_graph(graph)
    groups.members.save(f"{output_directory}/{_DIRECTORY}/members")
    for name in _ARRAY_NAMES:
        storage.write_array(f"{output_directory}/{_DIRECTORY}/{name}.npy", getattr(groups, name))


def has_variant_groups(embeddings_directory: str) -> bool:
    """Tells whether the embed stage in `embeddings_directory` stores groups. That of 0.1.0 does not."""
    return bool(storage.list_names(f"{embeddings_directory}/{FULL}/{_DIRECTORY}"))


def extend_rejections_to_groups(graph: Graph, embeddings_directory: str) -> None:
    """Makes a rejection cover its keyword's whole group, if the embed stage stores groups.

    Args:
        graph: The graph variant, whose policy is changed.
        embeddings_directory: The embed stage's directory. Only the groups are downloaded.
    """
    directory = f"{embeddings_directory}/{graph.variant}/{_DIRECTORY}"
    if storage.list_names(directory):
        graph.policy.set_variant_heads(storage.map_array(f"{storage.get_local_copy(directory)}/heads.npy"))


def compute_text_keys(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Hashes texts, so that they can be compared with stored keywords.

    Args:
        texts: Normalized keywords.

    Returns:
        The [texts] int64 hashes of `get_sequence_key`, and those of `get_unordered_key`.
    """
    keys = np.frombuffer(b"".join(map(_hash_text_keys, texts)), ">i8").astype(np.int64)
    return keys[0::2], keys[1::2]


def _hash_text_keys(text: str) -> bytes:
    """Returns the concatenated digests of the two keys."""
    words = split_keyword(text)
    if len(words) == 1:  # Both keys are the word's singular.
        return _hash_key(remove_plural(words[0])) * 2
    return _hash_key(get_sequence_key(words)) + _hash_key(get_unordered_key(words))


def _hash_key(key: str) -> bytes:
    """Unlike `hash`, the result is the same in every process."""
    return hashlib.blake2b(key.encode(), digest_size=_KEY_BYTES).digest()


def _compute_frequencies(graph: Graph) -> np.ndarray:
    """[keywords] How common each spelling is. `searches` may omit a keyword, and then its clicks count."""
    get_statistic = graph.get_keyword_statistic
    clicks = get_statistic("clicks") + get_statistic("item_clicks")
    traffic = np.maximum(get_statistic("searches"), clicks)
    return np.where(traffic > 0, traffic, get_statistic("bid_count"))


def _sum_by_word(texts: Sequence[str], frequencies: np.ndarray) -> dict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for text, frequency in zip(texts, np.maximum(frequencies, 1).tolist(), strict=True):
        for word in split_keyword(text):
            totals[word] += frequency
    return totals


def _count_title_words(graph: Graph) -> Counter[str]:
    """Returns the `title_counts` of `find_corrections`."""
    words = graph.vocabulary.words
    counts = np.zeros(len(words), np.int64)
    for node_type in ("ad", "item"):
        texts = graph.get_texts(node_type)
        for field in (texts.title, texts.description):
            counts += count_values(field.take_rows, len(field), len(words))
    totals: Counter[str] = Counter()
    for word, count in zip(words.filter(counts > 0), counts[counts > 0].tolist(), strict=True):
        for part in split_keyword(word):
            totals[remove_plural(part)] += count
    return totals


def _assign_heads(
    texts: Sequence[str],
    order: np.ndarray,
    corrections: Mapping[str, str],
    singulars: Mapping[str, str],
    evidence: VariantEvidence,
) -> np.ndarray:
    """Visits the keywords in `order`. Each joins the first earlier head that the logs confirm."""

    def correct_words(words: Words) -> Words:
        return tuple(corrections.get(word, word) for word in words)

    def reduce_words(words: Words) -> Words:
        return tuple(singulars.get(word, word) for word in correct_words(words))

    def is_variant(head: int, node: int) -> bool:
        word_lists = [split_keyword(texts[head]), split_keyword(texts[node])]
        kind = compare_words(*word_lists)
        if kind is None and (corrected_kind := compare_words(*map(correct_words, word_lists))):
            kind = max(corrected_kind, VariantKind.MISSPELLING)
        if kind is None and compare_words(*map(reduce_words, word_lists)):
            kind = VariantKind.GERMAN_PLURAL
        return kind is not None and evidence.is_confirmed(kind, head, node)

    def list_keys(text: str) -> list[str]:
        words = split_keyword(text)
        reduced_words = reduce_words(words)
        # A correction can hide a spacing, if "dishwasher" is split into a word and an apparent misspelling.
        return [get_sequence_key(words), *(get_key(reduced_words) for get_key in _KEY_FUNCTIONS)]

    keys = np.fromiter((hash(key) for node in order.tolist() for key in list_keys(texts[node])), np.int64)
    keys = keys.reshape(len(order), len(_KEY_FUNCTIONS) + 1)
    heads = np.arange(len(texts), dtype=np.int32)
    positions_by_key: defaultdict[int, list[int]] = defaultdict(list)
    for position in _find_rows_with_common_key(keys).tolist():
        node = int(order[position])
        node_keys = set(keys[position].tolist())
        head_positions = sorted({other for key in node_keys for other in positions_by_key[key]})
        heads[node] = next((head for head in order[head_positions].tolist() if is_variant(head, node)), node)
        for key in node_keys:
            if heads[node] == node and len(positions_by_key[key]) < _MAX_HEADS_PER_KEY:
                positions_by_key[key].append(position)
    return heads


def _find_rows_with_common_key(keys: np.ndarray) -> np.ndarray:
    """The ascending indices of the rows that have a value which another row has."""
    sorted_keys = np.sort(keys, axis=1)
    is_first_in_row = np.ones(keys.shape, bool)
    is_first_in_row[:, 1:] = sorted_keys[:, 1:] != sorted_keys[:, :-1]
    values, row_counts = np.unique(sorted_keys[is_first_in_row], return_counts=True)
    is_common = pl.Series(keys.ravel()).is_in(pl.Series(values[row_counts > 1]).implode()).to_numpy()
    return np.flatnonzero(is_common.reshape(keys.shape).any(axis=1))
