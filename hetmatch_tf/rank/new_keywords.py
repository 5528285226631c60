"""Turns the text that a source proposes into candidates, whether or not the graph has that keyword."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.lazy_tensorflow import tf
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.vocabulary import find_terms
from hetmatch_tf.policy.eligibility import AdScope, Eligibility
from hetmatch_tf.rank.clicks import compute_prior_mean_clicks
from hetmatch_tf.rank.context import RankingContext
from hetmatch_tf.rank.keyword_statistics import compute_text_statistics
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.lexicon import MAX_POSTINGS, compute_tf_idf
from hetmatch_tf.rank.walks import WalkFrontier
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.tokenizer import get_tokenizer, to_string_tensor

# The vector of new text is the mean of this many nodes' vectors.
NEIGHBOURS_PER_TEXT = 8
# These bound the text encoder's time and memory for a request.
_MAX_ENCODED_CHARACTERS = 80
_TEXTS_PER_ENCODER_CALL = 64

# For each ad, a positive weight for each proposed text.
TextProposals = Sequence[Mapping[str, float]]
# For each ad, normalized keywords.
TextLists = Sequence[Sequence[str]]


class NewKeywordEncoder:
    """Assigns ids to proposed text, checks it against the policy, and builds its rows of a `KeywordTable`.

    Within one batch, a "keyword id" is a node id, or the number of nodes plus an index into that batch's new
    texts. Lookup tables are built on first use, so a model without a text source pays nothing.
    """

    def __init__(self, context: RankingContext) -> None:
        """Creates the encoder of the graph variant in `context`."""
        self._context = context
        self._graph = context.graph
        self._node_table = context.node_table

    def assign_keyword_ids(self, proposals: TextProposals, new_texts: dict[str, int]) -> RaggedArray:
        """Converts proposed text to keyword ids.

        Args:
            proposals: A source's proposals, in any spelling. Blank text is dropped, and of several spellings
                of one keyword, the largest weight counts.
            new_texts: The keyword id of each of the batch's new texts, in order of id. Updated in place.

        Returns:
            One row of weighted keyword ids for each ad.
        """
        normalized = [_normalize_proposals(weights_by_text) for weights_by_text in proposals]
        texts = [text for weights_by_text in normalized for text in weights_by_text]
        weights = [weight for weights_by_text in normalized for weight in weights_by_text.values()]
        keyword_ids = find_indices(pl.Series(texts, dtype=pl.String), self._node_table.texts)
        for index in np.flatnonzero(keyword_ids == MISSING_INDEX):
            next_id = len(self._node_table) + len(new_texts)
            keyword_ids[index] = new_texts.setdefault(texts[index], next_id)
        lengths = np.array([len(weights_by_text) for weights_by_text in normalized], np.int64)
        return RaggedArray.from_lengths(lengths, keyword_ids, np.array(weights))

    def check_eligibility(self, scope: AdScope, keyword_ids: RaggedArray, new_texts: list[str]) -> np.ndarray:
        """Asks the policy about new text.

        Args:
            scope: The ads.
            keyword_ids: One row for each ad, of keyword ids that are not nodes.
            new_texts: The batch's new texts.

        Returns:
            [len(keyword_ids.values)] Boolean. True where the ad may be offered the text.
        """
        text_indices = keyword_ids.values - len(self._node_table)
        pair_texts = pl.Series([new_texts[index] for index in text_indices], dtype=pl.String)
        codes = self._graph.policy.check_new_texts(scope, keyword_ids.row_indices, pair_texts)
        return codes == Eligibility.ELIGIBLE

    def build_table(self, texts: pl.Series, uses_encoder: bool = False) -> KeywordTable:
        """Describes keywords that are not nodes.

        Args:
            texts: At least one normalized text.
            uses_encoder: True runs the text encoder, if the model has one. False gives zero text vectors.

        Returns:
            One row for each text. It has no counts, centroid or network vector. Its tower vector is the mean
            of those of the nodes with the most similar words, or zero if no node shares a word with it.
        """
        node_table = self._node_table
        word_sequences, term_sequences = self._tokenize_texts(texts)
        words = compute_tf_idf(word_sequences, self._word_idf)
        statistics = compute_text_statistics(texts, word_sequences.lengths, node_table.statistic_names)
        zeros = np.zeros(len(texts), np.float32)
        no_vectors = np.zeros((len(texts), node_table.text_vectors.shape[1]), np.float32)
        return KeywordTable(
            texts=texts,
            nodes=np.full(len(texts), MISSING_INDEX, np.int32),
            vectors=self._estimate_vectors(words),
            network_vectors=np.zeros((len(texts), node_table.network_vectors.shape[1]), np.float32),
            statistics=statistics.to_numpy(order="c"),
            mean_clicks=np.full(len(texts), self._prior_mean_clicks, np.float32),
            word_sequences=word_sequences,
            words=words,
            terms=compute_tf_idf(term_sequences, self._graph.vocabulary.idf),
            centroids=RaggedArray.create_empty(len(texts)),
            cohesion=zeros,
            literalness=zeros,
            linear_weights=RaggedArray.create_empty(len(texts)),
            text_vectors=self._encode_texts(texts)
            if uses_encoder and self._graph.text_vectors
            else no_vectors,
            text_centroids=no_vectors,
            text_cohesion=zeros,
            statistic_names=node_table.statistic_names,
        )

    def _tokenize_texts(self, texts: pl.Series) -> tuple[RaggedArray, RaggedArray]:
        """The word ids and the term ids of each text."""
        vocabulary = self._graph.vocabulary
        words, word_splits = get_tokenizer().split_words(to_string_tensor(texts.to_list()))
        terms, term_splits = find_terms(words, self._term_hashes)
        # If unknown words were dropped, a title could appear to contain the whole keyword.
        unknown_word_id = len(vocabulary.words)
        word_ids = np.array([vocabulary.word_indices.get(word, unknown_word_id) for word in words.numpy()])
        is_public_word, is_public_term = self._public_masks
        word_ids = np.where(is_public_word[word_ids.astype(np.int64)], word_ids, unknown_word_id)
        word_starts = word_splits.numpy()
        term_starts = term_splits.numpy()[word_starts]
        word_sequences = RaggedArray.from_lengths(np.diff(word_starts), word_ids)
        term_sequences = RaggedArray.from_lengths(np.diff(term_starts), terms.numpy())
        return word_sequences, term_sequences.filter_values(is_public_term[term_sequences.values])

    @functools.cached_property
    def _public_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """Marks the words and the terms of ads, items and shared keywords.

        The vocabulary also has those of private queries. If new text used them, its score would reveal that.
        """
        graph = self._graph
        vocabulary = graph.vocabulary
        is_public_word = np.zeros(len(vocabulary.words) + 1, bool)
        for node_type in ("ad", "item"):
            texts = graph.get_texts(node_type)
            is_public_word[texts.title.values] = True
            is_public_word[texts.description.values] = True
        shared_nodes = np.flatnonzero(graph.policy.is_shared)
        is_public_word[self._node_table.word_sequences.take_rows(shared_nodes).values] = True
        is_public_term = np.zeros(len(vocabulary.hashes), bool)
        is_public_term[vocabulary.word_terms.take_rows(np.flatnonzero(is_public_word)).values] = True
        return is_public_word, is_public_term

    def _encode_texts(self, texts: pl.Series) -> np.ndarray:
        """The text encoder's vectors. Texts of similar length share a call, which minimizes padding."""
        prefixes = texts.str.head(_MAX_ENCODED_CHARACTERS)
        order = np.argsort(prefixes.str.len_bytes().to_numpy(), kind="stable")
        vectors = np.empty((len(texts), self._node_table.text_vectors.shape[1]), np.float32)
        for start in range(0, len(texts), _TEXTS_PER_ENCODER_CALL):
            rows = order[start : start + _TEXTS_PER_ENCODER_CALL]
            vectors[rows] = self._encode_function(to_string_tensor(prefixes[rows].to_list())).numpy()
        return vectors

    @functools.cached_property
    def _encode_function(self) -> Callable[[tf.Tensor], tf.Tensor]:
        assert self._graph.text_vectors is not None
        encoder = self._graph.text_vectors.get_encoder()
        function = tf.function(lambda texts: encoder.encode_tensor(texts, "keyword")[0], autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None], tf.string))

    def _estimate_vectors(self, words: RaggedArray) -> np.ndarray:
        similar_nodes = WalkFrontier.from_nodes(words).follow_edges(
            self._nodes_by_word, self._context.id_count, MAX_POSTINGS, normalize=False
        )
        neighbours = ragged_ops.select_top_k(similar_nodes.rows, NEIGHBOURS_PER_TEXT).normalize_weights()
        return neighbours.to_csr_matrix(len(self._node_table)) @ self._node_table.vectors

    @functools.cached_property
    def _term_hashes(self) -> tf.Tensor:
        return tf.constant(self._graph.vocabulary.hashes)

    @functools.cached_property
    def _word_idf(self) -> np.ndarray:
        """The vocabulary's IDF, followed by that of the unknown word, which is as rare as any."""
        vocabulary = self._graph.vocabulary
        return np.append(vocabulary.word_idf, vocabulary.idf.max())

    @functools.cached_property
    def _nodes_by_word(self) -> RaggedArray:
        """The keyword nodes with each word. A private query must not influence another advertiser's list."""
        nodes_by_word = self._node_table.words.transpose_rows(len(self._word_idf))
        return ragged_ops.select_top_k(self._graph.policy.filter_shared(nodes_by_word), MAX_POSTINGS)

    @functools.cached_property
    def _prior_mean_clicks(self) -> float:
        return compute_prior_mean_clicks(self._graph)


def _normalize_proposals(weights_by_text: Mapping[str, float]) -> dict[str, float]:
    normalized: dict[str, float] = {}
    for text, weight in weights_by_text.items():
        if not 0 < weight < np.inf:
            raise ValueError(f"The weight of proposed text {text!r} must be positive, not {weight}.")
        keyword = normalize_keyword(text)
        if keyword:
            normalized[keyword] = max(weight, normalized.get(keyword, weight))
    return normalized
