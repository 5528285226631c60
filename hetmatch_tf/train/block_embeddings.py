"""The towers' forward pass over one block, for the loss and for validation."""

from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.model.towers import BlockReader, Towers
from hetmatch_tf.train.block_indexing import mark_candidates

_EXCLUDED_BIAS = -1e4


class BlockEmbeddings:
    """The states of a block's ads and the keys of its candidate keywords.

    Args:
        towers: The towers to apply.
        block: A graph of `schemas/graph_schema.pbtxt`.

    Attributes:
        ad_states: A tensor of shape [ads, width].
        keys: A tensor of shape [candidates, width + 1].
        sampling_probabilities: The probability that each candidate is in the block, of shape [candidates].
    """

    def __init__(self, towers: Towers, block: tfgnn.GraphTensor) -> None:
        self._towers = towers
        self._reader = BlockReader(towers, block)
        states = towers.compute_states(self._reader)
        self.ad_states = states["ad"]

        keywords = block.node_sets["keyword"]
        is_candidate = mark_candidates(block)
        candidates = tf.where(is_candidate)[:, 0]
        candidate_states = gather_states(states["keyword"], candidates)
        self.keys = towers.compute_keys(candidate_states, tf.gather(keywords["id"], candidates))
        if "id_weight" in keywords.features:
            self.keys = _mask_biases(self.keys, keywords, candidates)
        self.sampling_probabilities = tf.gather(keywords["inclusion"], candidates)
        self._key_indices = tf.cumsum(tf.cast(is_candidate, tf.int32), exclusive=True)

    def compute_item_states(self) -> tf.Tensor:
        """Returns the items' states as ads without edges, of shape [items, width]."""
        return self._towers.compute_isolated_states(self._reader.fuse_features("item"))

    def find_key_indices(self, keywords: tf.Tensor) -> tf.Tensor:
        """Converts keyword indices of the block to row indices of `keys`.

        Args:
            keywords: Indices of candidate keywords, of any shape.

        Returns:
            An int32 tensor of the same shape.
        """
        return tf.gather(self._key_indices, keywords)

    def reindex_pairs(self, pairs: tf.Tensor) -> tf.Tensor:
        """Applies `find_key_indices` to the second column.

        Args:
            pairs: (query, candidate keyword) pairs of shape [pairs, 2].

        Returns:
            (query, row of `keys`) pairs of the same shape.
        """
        return tf.stack([pairs[:, 0], self.find_key_indices(pairs[:, 1])], 1)


def _mask_biases(keys: tf.Tensor, keywords: tfgnn.NodeSet, candidates: tf.Tensor) -> tf.Tensor:
    """Zeroes the bias of a cold keyword, and removes an unlabeled keyword from the softmax.

    That nobody has clicked a keyword yet does not show that it is unrelated to any ad.
    """
    vectors, biases = tf.split(keys, [keys.shape[1] - 1, 1], axis=1)
    biases *= tf.gather(keywords["id_weight"], candidates)[:, tf.newaxis]
    is_unlabeled = tf.gather(keywords["is_unlabeled"], candidates)[:, tf.newaxis]
    return tf.concat([vectors, tf.where(is_unlabeled, _EXCLUDED_BIAS, biases)], axis=1)


def gather_states(states: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Selects rows with a dense gradient, which the preceding layers need. `tf.gather` has a sparse one.

    Args:
        states: A tensor of shape [nodes, width].
        indices: Row indices of shape [rows].

    Returns:
        A tensor of shape [rows, width].
    """
    return tf.gather_nd(states, indices[:, None])
