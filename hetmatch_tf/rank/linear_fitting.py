"""Fits one sparse linear classifier for each keyword, on the words of the documents.

Each classifier minimizes `|w|^2 / 2` plus `LOSS_WEIGHT` times a squared hinge loss, which asks for a score of
at least 1 on the keyword's documents and at most 0 on the others. A document without any of the classifier's
words already scores 0, so only the negatives that score highest are searched for and trained on. The cost of
a keyword is therefore bounded, whatever the number of documents.
"""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.kernels import prefetch_row, summing_kernel, validate_indices
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import concat_row_chunks, iterate_row_ranges, transpose_top_k
from hetmatch_tf.rank.walks import WalkFrontier

LOSS_WEIGHT = 1.0
MAX_WEIGHTS_PER_KEYWORD = 100
MAX_POSITIVES = 1000

# Each round adds the documents that the classifier so far confuses with the positives.
_MINING_ROUNDS = 2
_MIN_NEGATIVES_PER_ROUND = 60
_NEGATIVES_PER_POSITIVE = 2
_SEARCH_WORDS = 30
_DOCUMENTS_PER_WORD = 300
_EPOCHS = 4
# A classifier that only finds negatives need not converge.
_MINING_EPOCHS = 2
_KEYWORDS_PER_CHUNK = 128


def fit_linear_classifiers(
    documents: RaggedArray, keyword_documents: RaggedArray, word_count: int
) -> RaggedArray:
    """Fits all classifiers, on all CPUs.

    Args:
        documents: One row of distinct word ids for each document, with weights of unit length.
        keyword_documents: One row of distinct documents for each keyword, the most important first. A
            document that no row has is unlabeled, and is not used as a negative.
        word_count: An exclusive upper bound on word ids.

    Returns:
        One row for each keyword, with its largest word weights. They may be negative.
    """
    validate_indices("documents", documents.values, word_count - 1)
    validate_indices("keyword_documents", keyword_documents.values, len(documents) - 1)
    is_labeled = np.zeros(len(documents), bool)
    for keywords in iterate_row_ranges(len(keyword_documents)):
        is_labeled[keyword_documents.take_rows(keywords).values] = True

    def take_labeled_documents(rows: np.ndarray) -> RaggedArray:
        return documents.take_rows(np.where(is_labeled[rows], rows, MISSING_INDEX))

    postings = transpose_top_k(take_labeled_documents, len(documents), word_count, _DOCUMENTS_PER_WORD)

    def fit_chunk(keywords: np.ndarray) -> RaggedArray:
        return _fit_keywords(documents, postings, keyword_documents.take_rows(keywords))

    chunks = iterate_row_ranges(len(keyword_documents), _KEYWORDS_PER_CHUNK)
    return concat_row_chunks(map_in_threads(fit_chunk, chunks))


def _fit_keywords(documents: RaggedArray, postings: RaggedArray, all_positives: RaggedArray) -> RaggedArray:
    """An example is a document whose weight is its label: 1 or -1."""
    document_count = len(documents)
    positives = all_positives.truncate_rows(MAX_POSITIVES)
    examples = positives.replace_weights(np.ones(len(positives.values)))
    negative_counts = np.maximum(_NEGATIVES_PER_POSITIVE * positives.lengths, _MIN_NEGATIVES_PER_ROUND)

    for _ in range(_MINING_ROUNDS):
        weights = _solve_classifiers(documents, examples, len(postings), _MINING_EPOCHS)
        search_words = ragged_ops.select_top_k(weights, _SEARCH_WORDS)
        matches = WalkFrontier.from_nodes(search_words.filter_values(search_words.weights > 0)).follow_edges(
            postings, document_count, _DOCUMENTS_PER_WORD, normalize=False
        )
        visited = RaggedArray.concat_columns(all_positives, examples)
        negatives = ragged_ops.select_top_k_excluding(matches.rows, visited, negative_counts, document_count)
        negatives = negatives.replace_weights(np.full(len(negatives.values), -1))
        examples = RaggedArray.concat_columns(examples, negatives)

    weights = _solve_classifiers(documents, examples, len(postings), _EPOCHS)
    largest = ragged_ops.find_top_k_indices(
        weights.replace_weights(abs(weights.weights)), MAX_WEIGHTS_PER_KEYWORD
    )
    lengths = np.minimum(weights.lengths, MAX_WEIGHTS_PER_KEYWORD)
    return RaggedArray.from_lengths(lengths, weights.values[largest], weights.weights[largest])


def _solve_classifiers(
    documents: RaggedArray, examples: RaggedArray, word_count: int, epoch_count: int
) -> RaggedArray:
    """Returns the nonzero word weights of each row of `examples`."""
    # Coordinate descent converges faster in a shuffled order. This one does not depend on the other rows.
    shuffled = examples.replace_values(np.arange(len(examples.values)))
    order = shuffled.replace_weights(np.sin(examples.values * 12.9898) * 1e4 % 1).sort_by_weight().values
    capacity = int((documents.starts[examples.values + 1] - documents.starts[examples.values]).sum())
    starts, words, weights = _run_coordinate_descent(
        documents.starts,
        documents.values,
        documents.weights,
        examples.starts,
        examples.values[order],
        examples.weights[order],
        np.zeros(word_count, np.float32),
        capacity,
        epoch_count,
        np.float32(0.5 / LOSS_WEIGHT),
    )
    return RaggedArray(starts, words, weights)


@summing_kernel
def _run_coordinate_descent(
    document_starts: np.ndarray,
    words: np.ndarray,
    word_weights: np.ndarray,
    starts: np.ndarray,
    examples: np.ndarray,
    labels: np.ndarray,
    dense_weights: np.ndarray,
    capacity: int,
    epoch_count: int,
    ridge: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Dual coordinate descent (Hsieh et al., ICML 2008). `dense_weights` is all zero between rows."""
    multipliers = np.zeros(len(examples), np.float32)
    new_starts = np.zeros(len(starts), np.int64)
    new_words = np.empty(capacity, np.int32)
    new_weights = np.empty(capacity, np.float32)
    count = 0
    for row in range(len(starts) - 1):
        for _ in range(epoch_count):
            for index in range(starts[row], starts[row + 1]):
                prefetch_row(document_starts, words, word_weights, examples, index)
                # Unsigned indices avoid Numba's test for negative ones.
                first = np.uint64(document_starts[examples[index]])
                end = np.uint64(document_starts[examples[index] + 1])
                score = np.float32(0)
                for entry in range(first, end):
                    score += dense_weights[np.uint32(words[entry])] * word_weights[entry]
                label = labels[index]
                gradient = label * score - max(label, np.float32(0)) + ridge * multipliers[index]
                change = max(-gradient / (np.float32(1) + ridge), -multipliers[index])
                if change != 0:
                    multipliers[index] += change
                    for entry in range(first, end):
                        dense_weights[np.uint32(words[entry])] += change * label * word_weights[entry]

        for example in examples[starts[row] : starts[row + 1]]:
            for word in words[document_starts[example] : document_starts[example + 1]]:
                # Every word is written and only the nonzero ones are counted, so the loop has no branch.
                weight = dense_weights[np.uint32(word)]
                new_words[np.uint64(count)] = word
                new_weights[np.uint64(count)] = weight
                dense_weights[np.uint32(word)] = 0
                count += weight != 0
        new_starts[row + 1] = count
    return new_starts, new_words[:count], new_weights[:count]
