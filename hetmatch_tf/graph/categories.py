"""Predicts categories from text, for the candidate sets of the paper's section 3."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse

from hetmatch_tf.core import storage
from hetmatch_tf.core.lazy_tensorflow import tf
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.vocabulary import NodeTexts, Vocabulary

CATEGORIES_PER_TERM = 6
# A term that occurs this many times votes with half its full strength.
_HALF_STRENGTH_COUNT = 2
# These two bound the size of a batch's [texts, categories] vote matrix, and the number of its texts.
_VOTE_CELLS_PER_BATCH = 1 << 23
_MAX_TEXTS_PER_BATCH = 1 << 15
_MIN_DIVISOR = 1e-30


@dataclass(frozen=True)
class CategoryClassifier:
    """Each term votes for the categories whose texts contain it.

    A vote is stronger if the term is rare, and if it is concentrated in one category.

    Attributes:
        names: The category names, largest category first, so that a text without votes gets the largest.
        choices: The category indices that each term votes for, of shape [term_count, CATEGORIES_PER_TERM].
        strengths: The weight of each of those votes, of the same shape.
    """

    names: list[str]
    choices: np.ndarray
    strengths: np.ndarray

    @classmethod
    def from_word_counts(
        cls, names: list[str], vocabulary: Vocabulary, word_counts: scipy.sparse.csr_array
    ) -> Self:
        """Trains a classifier.

        Args:
            names: The category names, largest category first.
            vocabulary: The graph's vocabulary.
            word_counts: How often each word occurs in each category, of shape [word_count, category_count].

        Returns:
            The classifier.
        """
        term_count = len(vocabulary.hashes)
        word_term_matrix = vocabulary.word_terms.to_csr_matrix(term_count)
        term_category_counts = RaggedArray.from_matrix((word_term_matrix.T @ word_counts).tocsr())

        # Dividing by the square root of its size keeps a large category from winning every shared term.
        size_penalties = np.sqrt(np.maximum(word_counts.sum(0), 1))
        penalized_counts = term_category_counts.weights / size_penalties[term_category_counts.values]
        fractions = term_category_counts.replace_weights(penalized_counts).normalize_weights()
        top_categories = fractions.sort_by_weight().truncate_rows(CATEGORIES_PER_TERM)

        cells = (top_categories.row_indices, top_categories.column_indices)
        choices = np.zeros((term_count, CATEGORIES_PER_TERM), np.int32)
        choices[cells] = top_categories.values
        top_fractions = np.zeros(choices.shape, np.float32)
        top_fractions[cells] = top_categories.weights

        term_totals = term_category_counts.sum_weights()
        purities = top_fractions[:, 0]
        term_weights = vocabulary.idf * term_totals / (term_totals + _HALF_STRENGTH_COUNT) * purities
        return cls(names, choices, top_fractions * term_weights[:, None])

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads a stored classifier.

        Args:
            directory: The local directory that `save` wrote.

        Returns:
            The classifier.
        """
        return cls(
            names=storage.read_json(f"{directory}/names.json"),
            choices=storage.map_array(f"{directory}/choices.npy"),
            strengths=storage.map_array(f"{directory}/strengths.npy"),
        )

    def save(self, directory: str) -> None:
        """Stores the classifier.

        Args:
            directory: The directory to write.
        """
        storage.write_json(f"{directory}/names.json", self.names)
        storage.write_array(f"{directory}/choices.npy", self.choices)
        storage.write_array(f"{directory}/strengths.npy", self.strengths)

    def predict_categories(self, texts: NodeTexts, top_k: int = 1) -> RaggedArray:
        """Classifies texts by their titles.

        Args:
            texts: The texts to classify.
            top_k: The number of categories for each text. It is capped at the number of categories.

        Returns:
            For each text, its category indices by descending vote total. The weight of a category is its
            total as a fraction of the first category's, or 0 if the text has no votes.
        """
        text_count = len(texts.title)
        category_count = len(self.names)
        if category_count == 1:
            return RaggedArray.from_lengths(np.ones(text_count, np.int64), np.zeros(text_count))

        predictions = [RaggedArray.create_empty(0)]
        for _, votes in self.iterate_votes(texts):
            predictions.append(self._select_top_categories(votes, min(top_k, category_count)))
        return RaggedArray.concat_rows(predictions)

    def iterate_votes(self, texts: NodeTexts) -> Iterator[tuple[np.ndarray, tf.Tensor]]:
        """Counts the votes of titles, in batches of bounded memory.

        Args:
            texts: The texts to classify.

        Yields:
            The indices of a batch's texts, and their vote totals, of shape [batch_size, category_count].
        """
        text_count = len(texts.title)
        batch_size = max(min(_VOTE_CELLS_PER_BATCH // len(self.names), _MAX_TEXTS_PER_BATCH), 1)
        for start in range(0, text_count, batch_size):
            indices = np.arange(start, min(start + batch_size, text_count))
            terms = texts.take_nodes(indices).get_title_terms()
            votes = count_votes(
                choices=self.choices[terms.values],
                strengths=self.strengths[terms.values],
                text_indices=terms.row_indices,
                text_count=len(terms),
                category_count=len(self.names),
            )
            yield indices, votes

    @staticmethod
    def _select_top_categories(votes: tf.Tensor, top_k: int) -> RaggedArray:
        top_categories = tf.math.top_k(votes, top_k)
        top_votes = top_categories.values.numpy()
        confidences = top_votes / np.maximum(top_votes[:, :1], _MIN_DIVISOR)
        return RaggedArray.from_lengths(
            np.full(len(top_votes), top_k), top_categories.indices.numpy().ravel(), confidences.ravel()
        )


def count_votes(
    choices: tf.Tensor,
    strengths: tf.Tensor,
    text_indices: tf.Tensor,
    text_count: tf.Tensor,
    category_count: int,
) -> tf.Tensor:
    """Sums the votes of some terms by text. It uses only TensorFlow ops, so it can be exported.

    Args:
        choices: The terms' rows of `CategoryClassifier.choices`, of shape [terms, CATEGORIES_PER_TERM].
        strengths: The terms' rows of `CategoryClassifier.strengths`, of the same shape.
        text_indices: The index of the text that contains each term, of shape [terms].
        text_count: The number of texts.
        category_count: The number of categories.

    Returns:
        The vote totals, of shape [text_count, category_count].
    """
    cell_indices = tf.cast(text_indices, tf.int32)[:, None] * category_count + choices
    totals = tf.math.unsorted_segment_sum(strengths, cell_indices, text_count * category_count)
    return tf.reshape(totals, [text_count, category_count])
