"""The text encoder with its whitening, for text that the encode stage has not stored."""

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.encoder.text_encoder import TextEncoder
from hetmatch_tf.encoder.whitening import Whitening, whiten_vectors


class WhitenedEncoder(tf.Module):
    """Computes the vectors that the stage stores, for new text. It can be part of a SavedModel."""

    def __init__(self, encoder: TextEncoder, whitening: Whitening) -> None:
        """Combines an encoder with the transform that was fitted to its vectors."""
        super().__init__()
        self._encoder = encoder
        self._matrix = tf.Variable(whitening.matrix, trainable=False)
        self._title_mean = tf.Variable(whitening.title_mean, trainable=False)
        self._keyword_mean = tf.Variable(whitening.keyword_mean, trainable=False)

    def encode_tensor(self, texts: tf.Tensor, node_type: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Encodes a small batch inside a `tf.function`.

        Args:
            texts: [texts] strings.
            node_type: "keyword", or "ad" for titles.

        Returns:
            The vectors after whitening and before it, each [texts, dimension] and of unit length. An empty
            text has zeros.
        """
        mean = self._keyword_mean if node_type == "keyword" else self._title_mean
        raw_vectors = self._encoder.encode_tensor(texts)
        return whiten_vectors(raw_vectors, mean, self._matrix), raw_vectors
