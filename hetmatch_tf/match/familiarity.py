"""Tells whether a title resembles anything that the logs have clicks or bids for.

The towers order keywords for any input, so they cannot say that none fits. This test can. It adds two kinds
of evidence: how near the encoder puts the title to the logs' texts, and how common its words are in them.
It uses the vectors before whitening, which removes exactly what one trade has in common. A "similarity" is
a cosine on a scale from 0 for unrelated texts to 1 for equal ones.
"""

from typing import Self

import numpy as np

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.chunks import split_rows
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import count_values
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.text.tokenizer import to_string_tensor

# The threshold refuses at most this fraction of the logs' own titles.
MAX_REFUSED_FRACTION = 0.01
# A title with this score is on a related subject, even if the logs' own titles are much closer together.
MAX_THRESHOLD = 0.35
# A title below this score is unrelated, even if small or diverse logs have such titles themselves.
MIN_THRESHOLD = 0.12
# One reference this similar is enough, so that a subject with few ads is familiar too.
CLOSE_SIMILARITY = 0.6
MAX_TITLE_REFERENCES = 4096
MAX_KEYWORD_REFERENCES = 1024

# This many times more texts are read than are needed, because several ads may have one title.
_OVERSAMPLING = 4
_MAX_NEIGHBOURS = 10
_REFERENCES_PER_NEIGHBOUR = 80
# A word counts for a title if more texts than the neutral count have it, and otherwise against it.
_NEUTRAL_TEXT_COUNT = 3
_MAX_TEXT_COUNT = 10
_TEXT_COUNT_SMOOTHING = 0.3
_WORD_WEIGHT = 0.03
_BUCKETS_PER_WORD = 16
# A reference with a higher similarity is the title itself.
_SAME_TEXT_SIMILARITY = 0.998
_ARRAY_NAMES = ("references", "word_counts")
_PARAMETERS_FILE = "parameters.json"


class Familiarity(tf.Module):
    """The reference texts, the word counts and the threshold. It can be part of a SavedModel."""

    def __init__(
        self, references: np.ndarray, word_counts: np.ndarray, unrelated_cosine: float, threshold: float
    ) -> None:
        """Copies the arrays into variables.

        Args:
            references: [references, dimension] vectors of the encoder, before whitening.
            word_counts: [buckets] The number of texts that have a word, by the word's hash.
            unrelated_cosine: The encoder's cosine of unrelated texts.
            threshold: The lowest score of a familiar title.
        """
        super().__init__()
        self._references = tf.Variable(references.astype(np.float32), trainable=False)
        self._word_counts = tf.Variable(word_counts, trainable=False)
        self._unrelated_cosine = unrelated_cosine
        self._threshold = threshold
        reference_count = len(references)
        neighbour_count = np.clip(reference_count // _REFERENCES_PER_NEIGHBOUR, 1, _MAX_NEIGHBOURS)
        self._neighbour_count = int(min(neighbour_count, reference_count))

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads what `write_familiarity` wrote.

        Args:
            directory: A local directory.

        Returns:
            The test.
        """
        references, word_counts = (storage.map_array(f"{directory}/{name}.npy") for name in _ARRAY_NAMES)
        return cls(references, word_counts, **storage.read_json(f"{directory}/{_PARAMETERS_FILE}"))

    def is_familiar(self, vectors: tf.Tensor, words: tf.RaggedTensor) -> tf.Tensor:
        """Applies the test.

        Args:
            vectors: [titles, dimension] vectors of the encoder, before whitening. Zero is an empty title.
            words: [titles, None] strings from the tokenizer.

        Returns:
            [titles] Boolean.
        """
        similarities = self._compute_similarities(vectors)
        scores = self._compute_scores(similarities, words, own_text_count=0)
        has_close_reference = tf.reduce_any(similarities >= CLOSE_SIMILARITY, axis=1)
        return (has_close_reference | (scores >= self._threshold)) & tf.reduce_any(vectors != 0, axis=1)

    def score_own_titles(self, vectors: tf.Tensor, words: tf.RaggedTensor) -> tf.Tensor:
        """Scores titles of the logs as if each of them were new.

        Args:
            vectors: See `is_familiar`.
            words: See `is_familiar`.

        Returns:
            [titles] The scores that `is_familiar` compares with the threshold.
        """
        similarities = self._compute_similarities(vectors)
        other_similarities = tf.where(similarities < _SAME_TEXT_SIMILARITY, similarities, 0)
        return self._compute_scores(other_similarities, words, own_text_count=1)

    def _compute_similarities(self, vectors: tf.Tensor) -> tf.Tensor:
        cosines = tf.matmul(vectors, self._references, transpose_b=True)
        return (cosines - self._unrelated_cosine) / (1 - self._unrelated_cosine)

    def _compute_scores(
        self, similarities: tf.Tensor, words: tf.RaggedTensor, own_text_count: int
    ) -> tf.Tensor:
        nearest = tf.math.top_k(similarities, self._neighbour_count).values
        mean_similarities = tf.reduce_sum(nearest, axis=1) / max(self._neighbour_count, 1)

        buckets = _hash_words(words.values, self._word_counts.shape[0])
        text_counts = tf.nn.relu(tf.cast(tf.gather(self._word_counts, buckets), tf.float32) - own_text_count)
        capped_counts = tf.minimum(text_counts + _TEXT_COUNT_SMOOTHING, _MAX_TEXT_COUNT)
        word_scores = tf.math.log(capped_counts / _NEUTRAL_TEXT_COUNT)
        sums = tf.math.unsorted_segment_sum(word_scores, words.value_rowids(), words.nrows())
        # The words of a title are not independent evidence, so their sum grows with the square root.
        divisors = tf.sqrt(tf.cast(words.row_lengths() + 1, tf.float32))
        return mean_similarities + _WORD_WEIGHT * sums / divisors


def write_familiarity(graph: Graph, output_directory: str) -> None:
    """Fits the test, and applies it to the graph's ads.

    Args:
        graph: The graph variant. It must have text vectors.
        output_directory: Receives what `Familiarity.load` reads, and `is_familiar.npy` with one Boolean for
            each ad node. It describes the title alone.
    """
    assert graph.text_vectors is not None
    has_keywords = graph.get_edges("ad_link").lengths > 0
    nodes = {
        "ad": np.flatnonzero(has_keywords),
        "item": np.flatnonzero(graph.get_direct_edges("item_click").lengths > 0),
        "keyword": np.flatnonzero(graph.policy.is_shared),
    }
    title_vectors, title_words = _sample_texts(graph, nodes, ("ad", "item"), MAX_TITLE_REFERENCES)
    keyword_vectors, _ = _sample_texts(graph, nodes, ("keyword",), MAX_KEYWORD_REFERENCES)
    references = np.concatenate([title_vectors, keyword_vectors]).astype(np.float16)
    word_counts = _count_texts_by_word(graph, nodes)
    unrelated_cosine = graph.text_vectors.config.unrelated_cosine

    uncalibrated = Familiarity(references, word_counts, unrelated_cosine, threshold=0)
    own_scores = uncalibrated.score_own_titles(tf.constant(title_vectors), _spell_words(graph, title_words))
    parameters = {"unrelated_cosine": unrelated_cosine, "threshold": choose_threshold(own_scores.numpy())}
    for name, array in zip(_ARRAY_NAMES, (references, word_counts), strict=True):
        storage.write_array(f"{output_directory}/{name}.npy", array)
    storage.write_json(f"{output_directory}/{_PARAMETERS_FILE}", parameters)

    familiarity = Familiarity(references, word_counts, **parameters)
    # An ad with keywords of its own is never refused, so its title need not be tested.
    is_familiar = has_keywords.copy()
    for ads in split_rows(np.flatnonzero(~has_keywords)):
        vectors = tf.constant(graph.text_vectors.take_raw_vectors("ad", ads))
        words = _spell_words(graph, graph.get_texts("ad").title.take_rows(ads))
        is_familiar[ads] = familiarity.is_familiar(vectors, words)
    storage.write_array(f"{output_directory}/is_familiar.npy", is_familiar)


def choose_threshold(own_scores: np.ndarray) -> float:
    """Chooses the score below which a title is refused.

    Args:
        own_scores: [titles] The result of `Familiarity.score_own_titles`.

    Returns:
        A threshold from `MIN_THRESHOLD` to `MAX_THRESHOLD`.
    """
    if not len(own_scores):
        return MIN_THRESHOLD
    quantile = np.quantile(own_scores, MAX_REFUSED_FRACTION, method="lower")
    return float(np.clip(quantile, MIN_THRESHOLD, MAX_THRESHOLD))


def _sample_texts(
    graph: Graph, nodes: dict[str, np.ndarray], node_types: tuple[str, ...], count: int
) -> tuple[np.ndarray, RaggedArray]:
    """Returns the vectors and the title words of up to `count` distinct texts, from the first types first."""
    assert graph.text_vectors is not None
    sample = {}
    for node_type in node_types:
        order = np.argsort(graph.get_hash_ranks(node_type)[nodes[node_type]])
        sample[node_type] = nodes[node_type][order[: _OVERSAMPLING * count]]
    vectors = np.concatenate([graph.text_vectors.take_raw_vectors(*entry) for entry in sample.items()])
    words = RaggedArray.concat_rows(
        [graph.get_texts(node_type).title.take_rows(rows) for node_type, rows in sample.items()]
    )
    # Equal texts have equal sums, and other texts almost never do.
    _, distinct_rows = np.unique(vectors.sum(axis=1, dtype=np.float64), return_index=True)
    rows = np.sort(distinct_rows[vectors[distinct_rows].any(axis=1)])[:count]
    return vectors[rows], words.take_rows(rows)


def _count_texts_by_word(graph: Graph, nodes: dict[str, np.ndarray]) -> np.ndarray:
    """Returns [buckets] uint8 counts. They stop one above the cap, which leaves room for the own text."""
    words = graph.vocabulary.words
    counts_by_type = {
        node_type: _count_rows_by_word(graph.get_texts(node_type).title, rows, len(words))
        for node_type, rows in nodes.items()
    }
    # An ad often has the title of its item, which is still one text.
    counts = np.maximum(counts_by_type["ad"], counts_by_type["item"]) + counts_by_type["keyword"]

    is_used = counts > 0
    bucket_counts = np.zeros(_BUCKETS_PER_WORD * (is_used.sum() + 1), np.uint8)
    buckets = _hash_words(to_string_tensor(words.filter(is_used).to_numpy()), len(bucket_counts))
    capped_counts = np.minimum(counts[is_used], _MAX_TEXT_COUNT + 1).astype(np.uint8)
    np.maximum.at(bucket_counts, buckets.numpy(), capped_counts)
    return bucket_counts


def _count_rows_by_word(titles: RaggedArray, rows: np.ndarray, word_count: int) -> np.ndarray:
    def get_distinct_words(indices: np.ndarray) -> RaggedArray:
        return ragged_ops.deduplicate_values(titles.take_rows(rows[indices]), word_count)

    return count_values(get_distinct_words, len(rows), word_count)


def _hash_words(words: tf.Tensor, bucket_count: int) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(words, bucket_count)


def _spell_words(graph: Graph, words: RaggedArray) -> tf.RaggedTensor:
    """Converts vocabulary indices to the strings that the tokenizer gave."""
    strings = to_string_tensor(graph.vocabulary.words.gather(words.values).to_numpy())
    return tf.RaggedTensor.from_row_splits(strings, words.starts, validate=False)
