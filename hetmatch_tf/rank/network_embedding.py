"""SLPM section 3.1.2: second-order embeddings, learned jointly over the four bipartite networks."""

from collections.abc import Sequence

import numpy as np

from hetmatch_tf.core.kernels import prefetch_vector, summing_kernel, validate_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import iterate_row_ranges
from hetmatch_tf.rank.bounds import validate_length

# Each relation leads from a keyword to its contexts.
NETWORK_RELATIONS = ("keyword_advertiser", "keyword_auction", "keyword_co_click", "keyword_session")
DIMENSION = 32
NEGATIVES_PER_SAMPLE = 3
LEARNING_RATE = 0.06
SAMPLES_PER_EDGE = 25
MAX_SAMPLES = 24_000_000
EPOCHS = 6

# The distance between the samples whose contexts serve as one sample's negatives.
_NEGATIVE_STRIDE = 7


def train_network_embeddings(
    networks: Sequence[RaggedArray], seed: int, keyword_order: np.ndarray | None = None
) -> np.ndarray:
    """Learns a vector for each keyword, such that keywords with the same contexts are close.

    Args:
        networks: For each network, one row of weighted context ids for each keyword.
        seed: The seed of the initial vectors and of edge sampling.
        keyword_order: The order in which keywords receive random numbers, so that the vectors need not depend
            on how the keywords are numbered. By default, that of the rows.

    Returns:
        [keywords, DIMENSION] float32 vectors of unit length; zero for a keyword that is in no network.

    Raises:
        IndexError: A context id is negative.
        ValueError: The networks differ in their number of rows.
    """
    random = np.random.default_rng(seed)
    keyword_count = len(networks[0])
    if keyword_order is None:
        keyword_order = np.arange(keyword_count)
    vectors = np.empty((keyword_count, DIMENSION), np.float32)
    for indices in iterate_row_ranges(keyword_count):
        vectors[keyword_order[indices]] = random.random((len(indices), DIMENSION), np.float32)
    vectors -= 0.5
    vectors /= np.float32(np.sqrt(DIMENSION))

    networks = [edges for edges in networks if len(edges.values)]
    context_tables = []
    for edges in networks:
        context_count = int(edges.values.max()) + 1
        validate_length("Each of networks", len(edges), keyword_count)
        validate_indices("networks", edges.values, context_count - 1)
        context_tables.append(np.zeros((context_count, DIMENSION), np.float32))

    edge_count = sum(len(edges.values) for edges in networks)
    epoch_samples_per_edge = min(SAMPLES_PER_EDGE, MAX_SAMPLES / max(edge_count, 1)) / EPOCHS
    is_trained = np.zeros(keyword_count, bool)
    sample_rates = [epoch_samples_per_edge / _compute_mean_root_weight(edges) for edges in networks]
    for epoch in range(EPOCHS):
        learning_rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for edges, context_vectors, sample_rate in zip(networks, context_tables, sample_rates, strict=True):
            keywords, contexts = _sample_edges(edges, keyword_order, sample_rate, random)
            _apply_sgd_updates(vectors, context_vectors, keywords, contexts, learning_rate)
            is_trained[keywords] = True
    vectors *= (is_trained / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)))[:, np.newaxis]
    return vectors


def _compute_mean_root_weight(edges: RaggedArray) -> float:
    chunks = map(edges.take_rows, iterate_row_ranges(len(edges)))
    return sum(float(np.sqrt(chunk.weights).sum()) for chunk in chunks) / len(edges.values)


def _sample_edges(
    edges: RaggedArray, keyword_order: np.ndarray, sample_rate: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the keywords and contexts of shuffled edges, each repeated by the square root of its weight."""
    keyword_parts = []
    context_parts = []
    for indices in iterate_row_ranges(len(edges)):
        keywords = keyword_order[indices].astype(np.int32)
        chunk = edges.take_rows(keywords)
        expected_counts = np.sqrt(chunk.weights) * np.float32(sample_rate)
        # Adding uniform noise before truncation rounds without bias.
        counts = (expected_counts + random.random(len(chunk.values), np.float32)).astype(np.int32)
        keyword_parts.append(keywords[chunk.row_indices].repeat(counts))
        context_parts.append(chunk.values.repeat(counts))
    order = random.permutation(sum(map(len, keyword_parts)))
    return np.concatenate(keyword_parts)[order], np.concatenate(context_parts)[order]


@summing_kernel
def _apply_sgd_updates(
    vectors: np.ndarray,
    context_vectors: np.ndarray,
    keywords: np.ndarray,
    contexts: np.ndarray,
    learning_rate: float,
) -> None:
    """Negative sampling replaces the softmax. Samples are shuffled, so later ones supply the negatives."""
    update = np.empty(DIMENSION, np.float32)
    for sample in range(len(keywords)):
        prefetch_vector(vectors, keywords, sample)
        prefetch_vector(context_vectors, contexts, sample + NEGATIVES_PER_SAMPLE * _NEGATIVE_STRIDE)
        vector = vectors[keywords[sample]]
        update[:] = 0
        for offset in range(NEGATIVES_PER_SAMPLE + 1):
            index = sample + offset * _NEGATIVE_STRIDE
            if index >= len(contexts):  # A division would take as long as the rest of the loop.
                index %= len(contexts)
            context_vector = context_vectors[contexts[index]]
            product = np.float32(0)
            for axis in range(DIMENSION):
                product += vector[axis] * context_vector[axis]
            label = np.float32(offset == 0)
            probability = np.float32(1) / (np.float32(1) + np.exp(-product))
            step_size = np.float32(learning_rate) * (label - probability)
            for axis in range(DIMENSION):
                update[axis] += step_size * context_vector[axis]
                context_vector[axis] += step_size * vector[axis]
        for axis in range(DIMENSION):
            vector[axis] += update[axis]
