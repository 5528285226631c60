"""Adapts the encoder's vectors to one set of logs, so that a cosine reflects what tells its texts apart.

The vectors of one trade all point in nearly the same direction, and differ mostly along a few axes. The
transform subtracts the mean and shrinks those axes. It does not rotate, so that it changes little from one
night to the next and a warm start remains valid.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from hetmatch_tf.core import storage

# Full whitening has the exponent 0.5, and amplifies noise.
_EXPONENT = 0.25
# Added to each variance, as a fraction of their mean.
_MIN_RELATIVE_VARIANCE = 0.1
# The mean of few texts is shrunk toward zero, as if there were this many more.
_PRIOR_TEXT_COUNT = 10
_EPSILON = 1e-12


@dataclass(frozen=True)
class Whitening:
    """A fitted transform. All arrays are float32.

    Attributes:
        title_mean: [dimension] The mean vector of titles.
        keyword_mean: [dimension] The mean vector of keywords.
        matrix: [dimension, dimension] A symmetric matrix.
        axes: [dimension, dimension] The principal axes as columns, by descending variance.
    """

    title_mean: np.ndarray
    keyword_mean: np.ndarray
    matrix: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit_vectors(cls, titles: np.ndarray, keywords: np.ndarray) -> Self:
        """Fits the transform.

        Args:
            titles: A [titles, dimension] sample of the encoder's vectors. It may be empty.
            keywords: A [keywords, dimension] sample.

        Returns:
            The transform.
        """
        means = [sample.sum(0) / (len(sample) + _PRIOR_TEXT_COUNT) for sample in (titles, keywords)]
        centered = np.concatenate([titles - means[0], keywords - means[1]])
        sample_count, dimension = centered.shape
        variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64))
        relative_variances = np.maximum(variances, 0) / max(variances.mean(), _EPSILON)
        # With fewer texts than dimensions, most variances are unknown and the matrix is nearly a scalar.
        prior_variance = _MIN_RELATIVE_VARIANCE + dimension / max(sample_count, 1)
        matrix = (axes * (relative_variances + prior_variance) ** -_EXPONENT) @ axes.T
        return cls(*(array.astype(np.float32) for array in (*means, matrix, axes[:, ::-1])))

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads a stored transform.

        Args:
            directory: The local directory that `save` wrote.

        Returns:
            The transform.
        """
        return cls(*(storage.map_array(f"{directory}/{field.name}.npy") for field in fields(cls)))

    def save(self, directory: str) -> None:
        """Stores the transform.

        Args:
            directory: The directory to write.
        """
        for field in fields(self):
            storage.write_array(f"{directory}/{field.name}.npy", getattr(self, field.name))

    def get_mean(self, node_type: str) -> np.ndarray:
        """Selects the mean for a kind of text.

        Args:
            node_type: "ad", "item" or "keyword".

        Returns:
            The [dimension] mean.
        """
        return self.keyword_mean if node_type == "keyword" else self.title_mean

    def restore_vectors(self, whitened: np.ndarray, node_type: str) -> np.ndarray:
        """Inverts `whiten_vectors`, so that the encoder's own vectors need not be stored for each node.

        Args:
            whitened: [texts, dimension] results of `whiten_vectors`.
            node_type: The kind of text. See `get_mean`.

        Returns:
            [texts, dimension] vectors of unit length. A zero vector stays zero.
        """
        mean = self.get_mean(node_type)
        directions = whitened @ np.linalg.inv(self.matrix)
        directions /= np.sqrt(np.square(directions).sum(axis=1, keepdims=True) + _EPSILON)
        # The positive solution of |mean + distance * direction| = 1.
        products = directions @ mean
        distances = np.sqrt(products**2 + 1 - mean @ mean) - products
        return (mean + distances[:, np.newaxis] * directions) * whitened.any(axis=1, keepdims=True)


def whiten_vectors(vectors: Any, mean: Any, matrix: Any) -> Any:
    """Applies the transform to NumPy arrays, or to tensors inside a `tf.function`.

    Args:
        vectors: [texts, dimension] float32 vectors of the encoder, of unit length or zero.
        mean: The result of `Whitening.get_mean`.
        matrix: `Whitening.matrix`.

    Returns:
        [texts, dimension] vectors of unit length. A zero vector stays zero.
    """
    ones = np.ones((matrix.shape[0], 1), np.float32)
    has_text = (vectors * vectors) @ ones
    whitened = (vectors - has_text * mean) @ matrix
    return whitened / ((whitened * whitened) @ ones + _EPSILON) ** 0.5
