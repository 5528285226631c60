"""Equations 8 and 9 as a TensorFlow Recommenders task: the negative log-likelihood of the positive pairs."""

from collections.abc import Callable
from typing import NamedTuple

from hetmatch_tf.core.tensorflow_imports import keras, tf, tfrs
from hetmatch_tf.train.labels import Labels

_EXCLUDED_SCORE_OFFSET = -1e4
_LOG_EPSILON = 1e-30
# The softmax takes the queries in chunks, because the allocator would page in a whole matrix at each step.
_CHUNK_COUNT = 4

_GradientFunction = Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


class _ChunkLoss(NamedTuple):
    """The loss of some queries, and its gradients with respect to those queries and to all candidates."""

    loss: tf.Tensor
    query_gradient: tf.Tensor
    candidate_gradient: tf.Tensor


class MultiPositiveRetrieval(keras.layers.Layer, tfrs.tasks.Task):
    """A softmax retrieval loss in which a query has any number of positive candidates.

    `tfrs.tasks.Retrieval` expects one positive in each row, on the diagonal, so it would repeat an ad's
    softmax for each of its keywords.

    Example:
        loss = MultiPositiveRetrieval()(queries, keys, labels)  # A scalar.
    """

    def __init__(self) -> None:
        super().__init__()
        self._sampling_correction = tfrs.layers.loss.SamplingProbablityCorrection()

    def call(
        self,
        query_embeddings: tf.Tensor,
        candidate_embeddings: tf.Tensor,
        labels: Labels,
        candidate_sampling_probability: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Computes the loss.

        Args:
            query_embeddings: A tensor of shape [queries, dimensions].
            candidate_embeddings: A tensor of shape [candidates, dimensions].
            labels: Labels whose keyword indices refer to `candidate_embeddings`. With sampled negatives,
                each positive has its own softmax over itself and its negatives. Otherwise each query has one
                softmax over all candidates except its visible ones.
            candidate_sampling_probability: The probability with which each candidate was sampled, of shape
                [candidates]. Its logarithm is subtracted from the scores, so that frequently sampled
                keywords are not penalized more. None applies no correction.

        Returns:
            The sum of the losses of the positives, as a scalar.
        """
        queries = query_embeddings
        candidates = candidate_embeddings
        if candidate_sampling_probability is not None:
            # As one more dimension of the vectors, the correction needs no pass over the matrix of scores.
            no_scores = tf.zeros_like(candidate_sampling_probability)
            corrections = self._sampling_correction(no_scores, candidate_sampling_probability)
            queries = tf.concat([queries, tf.ones_like(queries[:, :1])], 1)
            candidates = tf.concat([candidates, corrections[:, tf.newaxis]], 1)
        if labels.negatives.shape[1] == 0:
            loss = _compute_full_softmax_loss(queries, candidates, labels.positives, labels.visible)
            return tf.ensure_shape(loss, [])
        return _compute_sampled_softmax_loss(queries, candidates, labels.positives, labels.negatives)


def exclude_pairs(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """Lowers some scores so far that their softmax probability is 0.

    Args:
        scores: A tensor of shape [queries, candidates].
        pairs: (query, candidate) indices of shape [pairs, 2].

    Returns:
        The modified scores.
    """
    offsets = tf.fill(tf.shape(pairs)[:1], _EXCLUDED_SCORE_OFFSET)
    return tf.tensor_scatter_nd_add(scores, pairs, offsets)


def _compute_sampled_softmax_loss(
    queries: tf.Tensor, candidates: tf.Tensor, positives: tf.Tensor, negatives: tf.Tensor
) -> tf.Tensor:
    # Column 0 is the positive.
    candidate_indices = tf.concat([positives[:, 1:], negatives], 1)
    flat_indices = positives[:, :1] * tf.shape(candidates)[0] + candidate_indices
    scores = tf.gather(tf.reshape(tf.matmul(queries, candidates, transpose_b=True), [-1]), flat_indices)
    return -tf.reduce_sum(tf.nn.log_softmax(scores)[:, 0])


# TensorFlow keeps every graph in which `tf.custom_gradient` was traced until the process ends. This function
# is traced once, into a graph of its own that references no model's variables.
@tf.function(
    input_signature=[
        tf.TensorSpec([None, None], tf.float32),
        tf.TensorSpec([None, None], tf.float32),
        tf.TensorSpec([None, 2], tf.int32),
        tf.TensorSpec([None, 2], tf.int32),
    ],
    autograph=False,
)
def _compute_full_softmax_loss(
    queries: tf.Tensor, candidates: tf.Tensor, positives: tf.Tensor, visible: tf.Tensor
) -> tf.Tensor:
    """Computes the loss together with its gradients, so that no matrix of scores outlives its chunk."""

    @tf.custom_gradient
    def compute_loss(queries: tf.Tensor, candidates: tf.Tensor) -> tuple[tf.Tensor, _GradientFunction]:
        bounds = tf.range(_CHUNK_COUNT + 1) * tf.shape(queries)[0] // _CHUNK_COUNT
        loss = tf.zeros([])
        query_gradients = []
        candidate_gradient = tf.zeros_like(candidates)
        for index in range(_CHUNK_COUNT):
            start, stop = bounds[index], bounds[index + 1]
            # The dependency keeps an executor from computing the scores of all chunks first.
            with tf.control_dependencies([loss, candidate_gradient]):
                chunk = _compute_chunk_loss(
                    queries[start:stop],
                    candidates,
                    _select_chunk_pairs(positives, start, stop),
                    _select_chunk_pairs(visible, start, stop),
                )
            loss += chunk.loss
            query_gradients.append(chunk.query_gradient)
            candidate_gradient += chunk.candidate_gradient
        query_gradient = tf.concat(query_gradients, 0)
        return loss, lambda upstream: (upstream * query_gradient, upstream * candidate_gradient)

    return compute_loss(queries, candidates)


def _select_chunk_pairs(pairs: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
    """Returns the pairs of the queries from `start` to `stop`, with those queries numbered from 0."""
    is_in_chunk = (pairs[:, 0] >= start) & (pairs[:, 0] < stop)
    return tf.gather_nd(pairs, tf.where(is_in_chunk)) - [start, 0]


def _compute_chunk_loss(
    queries: tf.Tensor, candidates: tf.Tensor, positives: tf.Tensor, visible: tf.Tensor
) -> _ChunkLoss:
    """Each op on the matrix of scores is its only consumer or only reads it, so none copies it."""
    scores = exclude_pairs(tf.matmul(queries, candidates, transpose_b=True), visible)
    probabilities = tf.nn.softmax(scores)
    ones = tf.ones_like(positives[:, 0], tf.float32)
    loss = -tf.reduce_sum(tf.math.log(tf.gather_nd(probabilities, positives) + _LOG_EPSILON))

    # The gradient of the scores is each query's probabilities times its number of positives, minus 1 at
    # each positive. Both terms are applied to the vectors, which are far smaller than that matrix.
    query_indices, candidate_indices = positives[:, :1], positives[:, 1:]
    counts = tf.math.unsorted_segment_sum(ones, positives[:, 0], tf.shape(queries)[0])[:, tf.newaxis]
    query_gradient = tf.tensor_scatter_nd_sub(
        counts * (probabilities @ candidates), query_indices, tf.gather_nd(candidates, candidate_indices)
    )
    candidate_gradient = tf.tensor_scatter_nd_sub(
        tf.matmul(probabilities, counts * queries, transpose_a=True),
        candidate_indices,
        tf.gather_nd(queries, query_indices),
    )
    return _ChunkLoss(loss, query_gradient, candidate_gradient)
