"""Reads the encode stage: the vectors of the nodes' texts, and the encoder for any other text."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import numpy as np

from hetmatch_tf.core import storage
from hetmatch_tf.core.lazy_tensorflow import tf
from hetmatch_tf.encoder.config import EncoderConfig
from hetmatch_tf.encoder.whitening import Whitening

if TYPE_CHECKING:
    from hetmatch_tf.encoder.whitened_encoder import WhitenedEncoder

# The subdirectories of the stage.
ENCODER = "encoder"
WHITENING = "whitening"
CACHE = "cache"


class TextVectors:
    """The output of the encode stage. All vectors have unit length, or are zero for an empty text.

    Args:
        directory: The stage's directory. A remote one is downloaded.

    Attributes:
        config: The encoder's description.
        whitening: The transform that has been applied to the vectors.
        keywords: [keywords, dimension] float32 memory-mapped vectors.
    """

    def __init__(self, directory: str) -> None:
        self._directory = storage.get_local_copy(directory)
        self.config = EncoderConfig.load(f"{self._directory}/{ENCODER}")
        self.whitening = Whitening.load(f"{self._directory}/{WHITENING}")
        self._vectors = {
            node_type: storage.map_array(f"{self._directory}/{node_type}s.npy")
            for node_type in ("ad", "item", "keyword")
        }
        self.keywords = self._vectors["keyword"]
        self._encoder: WhitenedEncoder | None = None
        self._encoder_lock = threading.Lock()

    def take_vectors(self, node_type: str, nodes: np.ndarray) -> np.ndarray:
        """Reads the vectors of some nodes.

        Args:
            node_type: "ad", "item" or "keyword". The text of an ad or an item is its title, or its
                description if it has no title.
            nodes: [count] node indices.

        Returns:
            [count, dimension] float32 vectors.
        """
        return self.get_stored_vectors(node_type, nodes).astype(np.float32, copy=False)

    def take_raw_vectors(self, node_type: str, nodes: np.ndarray) -> np.ndarray:
        """Does what `take_vectors` does, and undoes the whitening.

        Args:
            node_type: "ad", "item" or "keyword".
            nodes: [count] node indices.

        Returns:
            [count, dimension] float32 vectors, as the encoder computed them.
        """
        return self.whitening.restore_vectors(self.take_vectors(node_type, nodes), node_type)

    def get_stored_vectors(self, node_type: str, nodes: np.ndarray) -> np.ndarray:
        """Does what `take_vectors` does, without converting the type.

        Args:
            node_type: "ad", "item" or "keyword".
            nodes: [count] node indices.

        Returns:
            [count, dimension] vectors: float32 for keywords, and otherwise float16.
        """
        return self._vectors[node_type][nodes]

    def get_encoder(self) -> WhitenedEncoder:
        """Returns the encoder, and loads it on the first call. A known ad never needs it."""
        from hetmatch_tf.encoder.text_encoder import TextEncoder
        from hetmatch_tf.encoder.whitened_encoder import WhitenedEncoder

        with self._encoder_lock, tf.init_scope():
            if self._encoder is None:
                self._encoder = WhitenedEncoder(TextEncoder(f"{self._directory}/{ENCODER}"), self.whitening)
            return self._encoder
