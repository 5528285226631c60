"""Finds a keyword by its raw text, in TensorFlow ops."""

import functools
import unicodedata

import numpy as np
import polars as pl

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.tables import IndexTable
from hetmatch_tf.text.tokenizer import to_string_tensor

# Every character that folding changes is below this code point.
_FOLDED_CODE_POINT_LIMIT = 0x30000
# No character folds to the empty string.
_UNCHANGED = ""


class KeywordLookup(tf.Module):
    """Equates the texts that `normalize_keyword` equates.

    Standard ops cannot compose characters, so both sides are compared in the decomposed form, which a table
    gives for each character. Only the order of several combining marks on one letter is not normalized.
    """

    def __init__(self, texts: pl.Series) -> None:
        """Creates the tables.

        Args:
            texts: Distinct normalized keywords.
        """
        super().__init__()
        folded_texts = texts.map_elements(_fold_text, pl.String)
        # The entry for "" keeps the table from being empty.
        keys = pl.concat([pl.Series([""]), folded_texts])
        indices = np.append(MISSING_INDEX, np.arange(len(texts)))
        is_kept = keys.is_last_distinct()
        self._indices = IndexTable(keys.filter(is_kept), indices[is_kept.to_numpy()])

        # A character whose folded form is in no keyword cannot be part of a match.
        alphabet = set(keys.str.join("").item()) | {" "}
        folds = {character: folded for character, folded in _list_folds() if alphabet.issuperset(folded)}
        initializer = tf.lookup.KeyValueTensorInitializer(
            to_string_tensor(list(folds)), to_string_tensor(list(folds.values()))
        )
        self._folds = tf.lookup.StaticHashTable(initializer, default_value=_UNCHANGED)

    def find_keywords(self, raw_texts: tf.Tensor) -> tf.Tensor:
        """Looks up texts in any case, spacing and Unicode form.

        Args:
            raw_texts: [keywords] strings.

        Returns:
            [keywords] int32 indices into the constructor's `texts`; -1 for any other text.
        """
        characters = tf.strings.unicode_split(raw_texts, "UTF-8")
        folded = self._folds.lookup(characters.values)
        folded = tf.where(folded == _UNCHANGED, characters.values, folded)
        texts = tf.strings.unsorted_segment_join(folded, characters.value_rowids(), tf.size(raw_texts))
        return self._indices.find_keys(tf.strings.strip(tf.strings.regex_replace(texts, " +", " ")))


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


@functools.cache
def _list_folds() -> list[tuple[str, str]]:
    """Returns each character that folding changes, with the result. All whitespace becomes a space."""
    characters = map(chr, range(_FOLDED_CODE_POINT_LIMIT))
    folds = ((character, " " if character.isspace() else _fold_text(character)) for character in characters)
    return [(character, folded) for character, folded in folds if folded != character]
