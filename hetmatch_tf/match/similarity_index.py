"""Cosine search over any subset of one node type, by a compiled scan of 8-bit vectors."""

import threading
from collections.abc import Callable

import numpy as np

from hetmatch_tf.core.chunks import split_rows
from hetmatch_tf.core.kernels import summing_kernel, validate_indices

_MAX_CODE = 127
# The scan keeps this many more nodes than were requested, so that quantization rarely loses a result.
_RESCORING_MARGIN = 200


class SimilarityIndex:
    """Finds the nodes whose vectors have the largest dot products with a query. It is thread-safe.

    Unlike ScaNN, it needs no training and searches any subset, such as one advertiser's ads. It stores one
    byte for each node and dimension, on the first search of a subset that is too large to score directly.

    Args:
        compute_vectors: Takes [count] nodes, and returns their [count, dimension] float32 vectors.
        node_count: The number of nodes.
    """

    def __init__(self, compute_vectors: Callable[[np.ndarray], np.ndarray], node_count: int) -> None:
        self._compute_vectors = compute_vectors
        self._node_count = node_count
        self._quantized: tuple[np.ndarray, np.ndarray] | None = None
        self._lock = threading.Lock()

    def quantize_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the [nodes, dimension] int8 codes and their [nodes] scales, which it computes once."""
        with self._lock:
            if self._quantized is None:
                dimension = self._compute_vectors(np.arange(0)).shape[1]
                codes = np.empty((self._node_count, dimension), np.int8)
                scales = np.empty(self._node_count, np.float32)
                for nodes in split_rows(np.arange(self._node_count)):
                    vectors = self._compute_vectors(nodes)
                    scales[nodes] = np.abs(vectors).max(axis=1, initial=np.finfo(np.float32).eps) / _MAX_CODE
                    codes[nodes] = np.rint(vectors / scales[nodes, np.newaxis])
                self._quantized = (codes, scales)
            return self._quantized

    def search_nodes(self, query: np.ndarray, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Searches a subset of the nodes.

        Args:
            query: A [dimension] float32 vector.
            nodes: The distinct nodes to search.
            count: The maximum number of results.

        Returns:
            The best nodes, and their unquantized scores in descending order. The lower node wins a tie.

        Raises:
            IndexError: A node is out of range.
        """
        validate_indices("nodes", nodes, self._node_count - 1)
        rescored_count = count + _RESCORING_MARGIN
        if len(nodes) > rescored_count:
            codes, scales = self.quantize_vectors()
            estimates = _scan_codes(query.reshape(codes.shape[1]), codes, scales, nodes)
            nodes = nodes[np.argpartition(-estimates, rescored_count)[:rescored_count]]
        # Unlike a matrix product, this gives equal vectors equal scores.
        scores = (self._compute_vectors(nodes) * query).sum(axis=1)
        order = np.lexsort((nodes, -scores))[:count]
        return nodes[order], scores[order]


@summing_kernel
def _scan_codes(query: np.ndarray, codes: np.ndarray, scales: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    scores = np.empty(len(nodes), np.float32)
    for index in range(len(nodes)):
        node = np.uint64(nodes[index])
        total = np.float32(0)
        for column in range(len(query)):
            total += query[column] * np.float32(codes[node, column])
        scores[index] = total * scales[node]
    return scores
