"""Samples fixed-length training lists from each ad's candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray

LIST_LENGTH = 64
MAX_POSITIVES = LIST_LENGTH // 2
MAX_REJECTIONS = LIST_LENGTH // 4
# A rejected pair counts as this many other negatives, of which it is only known that nobody clicked them.
REJECTION_WEIGHT = 5.0

# The expected number of negatives, as a fraction of the free slots. The margin makes truncation rare.
_FILL_FRACTION = 0.85
# Negatives are drawn from a mixture of a softmax over the prior and a uniform distribution.
_SOFTMAX_WEIGHT = 0.8
_UNIFORM_WEIGHT = 0.2
_INVERSE_TEMPERATURE = 0.7


@dataclass(frozen=True)
class ListwiseExamples:
    """One zero-padded list of candidates for each ad. All arrays are float32.

    Attributes:
        features: [ads, LIST_LENGTH, features].
        prior_log_odds: [ads, LIST_LENGTH] The blend's log-odds.
        labels: [ads, LIST_LENGTH] 1 for a target pair, else 0.
        weights: [ads, LIST_LENGTH] The number of candidates that an entry represents; 0 for padding.
    """

    features: np.ndarray
    prior_log_odds: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


def sample_examples(
    pairs: RaggedArray,
    matrix: np.ndarray,
    prior_log_odds: np.ndarray,
    is_target: np.ndarray,
    random: np.random.Generator,
    is_rejected: np.ndarray | None = None,
) -> ListwiseExamples:
    """Builds a list for each ad that has a positive or a rejected pair.

    A list has those pairs and, if it has a positive, a sample of the other negatives.

    Args:
        pairs: One row for each ad, of the indices of the pairs that may be used.
        matrix: [features, pairs].
        prior_log_odds: [pairs] The blend's log-odds. A negative with a higher one is sampled more often.
        is_target: [pairs] Boolean labels.
        random: The random generator.
        is_rejected: [pairs] Boolean. True for a negative that the ad rejected. None if there is none.

    Returns:
        The lists.
    """
    if is_rejected is None:
        is_rejected = np.zeros_like(is_target)
    is_explicit = is_target | is_rejected
    explicit_counts = pairs.replace_weights(is_explicit[pairs.values]).sum_weights()
    usable_pairs = pairs.take_rows(np.flatnonzero(explicit_counts))
    positives = usable_pairs.filter_values(is_target[usable_pairs.values])
    positives = _sample_uniformly(positives, MAX_POSITIVES, 1.0, random)
    rejections = usable_pairs.filter_values(is_rejected[usable_pairs.values])
    rejections = _sample_uniformly(rejections, MAX_REJECTIONS, REJECTION_WEIGHT, random)

    # A rejection alone says nothing about the ad's other candidates.
    is_negative = ~is_explicit[usable_pairs.values] & (positives.lengths > 0).repeat(usable_pairs.lengths)
    free_slots = LIST_LENGTH - positives.lengths - rejections.lengths
    negatives = _sample_negatives(usable_pairs.filter_values(is_negative), prior_log_odds, free_slots, random)
    lists = RaggedArray.concat_columns(positives, rejections, negatives).truncate_rows(LIST_LENGTH)
    return ListwiseExamples(
        features=_pad_lists(lists, matrix[:, lists.values].T),
        prior_log_odds=_pad_lists(lists, prior_log_odds[lists.values]),
        labels=_pad_lists(lists, is_target[lists.values]),
        weights=_pad_lists(lists, lists.weights),
    )


def concat_examples(parts: Sequence[ListwiseExamples]) -> ListwiseExamples:
    """Joins batches of training lists.

    Args:
        parts: One or more batches.

    Returns:
        The lists of all of them, in order.
    """
    return ListwiseExamples(
        features=storage.concatenate_arrays([part.features for part in parts]),
        prior_log_odds=np.concatenate([part.prior_log_odds for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        weights=np.concatenate([part.weights for part in parts]),
    )


def _sample_uniformly(
    pairs: RaggedArray, limit: int, weight: float, random: np.random.Generator
) -> RaggedArray:
    """At most `limit` pairs of each row, each with `weight`."""
    shuffled = pairs.replace_weights(random.random(len(pairs.values))).sort_by_weight()
    sample = shuffled.truncate_rows(limit)
    return sample.replace_weights(np.full(len(sample.values), weight))


def _sample_negatives(
    negatives: RaggedArray, prior_log_odds: np.ndarray, free_slots: np.ndarray, random: np.random.Generator
) -> RaggedArray:
    """Keeps each negative independently, weighted by its inverse probability so that the loss is unbiased."""
    lengths = negatives.lengths
    exponentials = np.exp(_INVERSE_TEMPERATURE * prior_log_odds[negatives.values])
    softmax = negatives.replace_weights(exponentials).normalize_weights().weights
    mixture = _SOFTMAX_WEIGHT * softmax + _UNIFORM_WEIGHT / np.repeat(lengths, lengths)
    expected_counts = np.repeat(_FILL_FRACTION * free_slots, lengths)
    probabilities = np.minimum(expected_counts * mixture, 1)
    is_kept = random.random(len(probabilities)) < probabilities
    return negatives.replace_weights(1 / probabilities).filter_values(is_kept)


def _pad_lists(lists: RaggedArray, values: np.ndarray) -> np.ndarray:
    """[len(lists.values), ...] -> [len(lists), LIST_LENGTH, ...]."""
    padded = np.zeros((len(lists), LIST_LENGTH, *values.shape[1:]), np.float32)
    padded[lists.row_indices, lists.column_indices] = values
    return padded
