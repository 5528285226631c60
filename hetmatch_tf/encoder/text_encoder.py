"""The pretrained encoder: text in, one vector out."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
import safetensors.numpy

from hetmatch_tf.core import storage
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.encoder.config import PIECES_FILE, REPLACEMENTS_FILE, WEIGHTS_FILE, EncoderConfig
from hetmatch_tf.encoder.subwords import SubwordTokenizer
from hetmatch_tf.encoder.transformer import Transformer
from hetmatch_tf.text.tokenizer import to_string_tensor

# Larger batches are no faster, because their states no longer fit in the CPU cache.
_TOKENS_PER_BATCH = 512
# A text with only the start token and the end token.
_EMPTY_TOKEN_COUNT = 2


class TextEncoder(tf.Module):
    """Maps texts to vectors whose dot product measures similarity of meaning.

    A vector has unit length. An empty text has zeros. The module can be part of a SavedModel.

    Example:
        encoder = TextEncoder("out/encode/encoder")
        kettle, boiler = encoder.encode_texts(pl.Series(["Glass kettle", "Wasserkocher"]))

    Attributes:
        dimension: The length of a vector.
    """

    def __init__(self, directory: str) -> None:
        """Loads a stored encoder, without using the network.

        Args:
            directory: A local directory that `convert_checkpoint` wrote.
        """
        super().__init__()
        config = EncoderConfig.load(directory)
        self.dimension = config.dimension
        pieces = storage.read_table(f"{directory}/{PIECES_FILE}")
        replacements = storage.read_table(f"{directory}/{REPLACEMENTS_FILE}")
        self._tokenizer = SubwordTokenizer(config, pieces, replacements)
        self._transformer = Transformer(config, safetensors.numpy.load_file(f"{directory}/{WEIGHTS_FILE}"))

    def encode_tensor(self, texts: tf.Tensor) -> tf.Tensor:
        """Encodes a small batch inside a `tf.function`.

        Args:
            texts: [texts] strings.

        Returns:
            [texts, dimension] float32 vectors.
        """
        tokens = self._tokenizer.tokenize_texts(texts)
        return self._embed_tokens(tokens.to_tensor(), tf.cast(tokens.row_lengths(), tf.int32))

    def encode_texts(self, texts: pl.Series) -> np.ndarray:
        """Encodes many texts on all CPUs.

        Args:
            texts: Strings. A null is an empty text.

        Returns:
            [texts, dimension] float32 vectors.
        """
        tokens = self.tokenize_texts(texts)
        embed_function = self._embed_function

        def encode_batch(rows: np.ndarray) -> np.ndarray:
            batch = tokens.take_rows(rows)
            padded_tokens = tf.constant(batch.values.reshape(len(rows), -1))
            return embed_function(padded_tokens, tf.constant(batch.lengths, tf.int32)).numpy()

        vectors = np.empty((len(texts), self.dimension), np.float32)
        batches = list(_group_by_length(tokens.lengths))
        for rows, batch_vectors in zip(batches, map_in_threads(encode_batch, batches), strict=True):
            vectors[rows] = batch_vectors
        return vectors

    def tokenize_texts(self, texts: pl.Series) -> RaggedArray:
        """Converts texts to the network's input.

        Args:
            texts: Strings. A null is an empty text.

        Returns:
            One row of token ids for each text.
        """
        tokens = self._tokenize_function(to_string_tensor(texts.fill_null("").to_numpy()))
        return RaggedArray.from_lengths(np.diff(tokens.row_splits.numpy()), tokens.values.numpy())

    def _embed_tokens(self, tokens: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        has_text = tf.cast(lengths > _EMPTY_TOKEN_COUNT, tf.float32)
        return self._transformer.embed_tokens(tokens, lengths) * has_text[:, tf.newaxis]

    @functools.cached_property
    def _tokenize_function(self) -> Callable[..., tf.RaggedTensor]:
        return _trace_function(self._tokenizer.tokenize_texts, tf.TensorSpec([None], tf.string))

    @functools.cached_property
    def _embed_function(self) -> Callable[..., tf.Tensor]:
        specs = (tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int32))
        return _trace_function(self._embed_tokens, *specs)


def _trace_function(function: Callable[..., tf.Tensor], *specs: tf.TensorSpec) -> Callable[..., tf.Tensor]:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _group_by_length(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the row indices of batches whose texts have one length, so that no work is spent on padding."""
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        batch_size = max(_TOKENS_PER_BATCH // length, 1)
        for start in range(0, len(rows), batch_size):
            yield rows[start : start + batch_size]
