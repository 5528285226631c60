"""The limits of the tokenizer, and its shared instance. Only creating that imports TensorFlow."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hetmatch_tf.core.lazy_tensorflow import tf

if TYPE_CHECKING:
    import polars as pl

    from hetmatch_tf.text.tokenizer_ops import Tokenizer

# The words that are read from a title or a keyword, and from a description. The second limit is above the
# 5,000 characters that product feeds allow.
MAX_WORDS = 64
MAX_DESCRIPTION_WORDS = 1024
# This bounds the work on a text with few separators.
MAX_CHARACTERS_PER_WORD = 16
# Converting a text takes two Python objects, which are several times its size.
_TEXTS_PER_CHUNK = 50_000
_CREATION_LOCK = threading.Lock()


def get_tokenizer() -> Tokenizer:
    """Returns the process's tokenizer, and creates it on the first call."""
    # Without the lock, two threads would each create one, and the cache would drop one that is in use.
    with _CREATION_LOCK:
        return _create_tokenizer()


@functools.cache
def _create_tokenizer() -> Tokenizer:
    from hetmatch_tf.text.tokenizer_ops import Tokenizer

    with tf.init_scope():
        return Tokenizer()


def to_string_tensor(texts: Sequence[str] | np.ndarray | pl.Series) -> tf.Tensor:
    """Converts strings to a tensor, also where the list is empty.

    Args:
        texts: The strings.

    Returns:
        A [texts] string tensor.
    """
    if len(texts) <= _TEXTS_PER_CHUNK:
        return tf.constant(np.asarray(texts, dtype=object), tf.string)
    starts = range(0, len(texts), _TEXTS_PER_CHUNK)
    return tf.concat([to_string_tensor(texts[start : start + _TEXTS_PER_CHUNK]) for start in starts], axis=0)
