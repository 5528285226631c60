"""Splits text in any script into words, and words into hashed terms, with TensorFlow ops.

The graph stage, the recommender and the SavedModel all run these ops, so they cannot disagree. The character
classes come from `words.py`. For the model's benefit, the tokenizer also folds accents, splits digits from
letters, drops symbols, and adds the character pairs of scripts without spaces.
"""

import unicodedata

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.text.tokenizer import MAX_CHARACTERS_PER_WORD, MAX_WORDS
from hetmatch_tf.text.words import UNSPACED_CHARACTER, WORD_CHARACTERS

MAX_TERMS_PER_WORD = 64
NGRAM_LENGTH = 4
_HASH_BUCKETS = 2**62
_FOLDED_CODE_POINTS = range(0x30000)
_COMBINING_ACCENTS = range(0x0300, 0x0370)
# Marks the ends of a character's expansion in `_expand_unspaced_characters`.
_MARKER = "\x01"
# No character folds to this.
_UNCHANGED = " ?"


def _fold_character(character: str) -> str:
    # Decomposed, so that a letter followed by its accent folds as the accented letter does.
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return "".join(part for part in decomposed if ord(part) not in _COMBINING_ACCENTS)


def _build_fold_table() -> dict[str, str]:
    """Returns the characters that folding changes. TensorFlow has no op for NFKD or for case folding."""
    folds = {}
    for code_point in _FOLDED_CODE_POINTS:
        character = chr(code_point)
        # Every process that tokenizes builds this table, and this test rules out most characters quickly.
        is_plain = unicodedata.is_normalized("NFKD", character) and character.casefold() == character
        if is_plain and code_point not in _COMBINING_ACCENTS:
            continue
        if (folded := _fold_character(character)) != character:
            folds[character] = folded
    folds[_MARKER] = " "
    return folds


class Tokenizer(tf.Module):
    """The tokenizer's ops and their lookup table. `get_tokenizer` returns the shared instance."""

    def __init__(self) -> None:
        super().__init__()
        folds = _build_fold_table()
        initializer = tf.lookup.KeyValueTensorInitializer(list(folds), list(folds.values()))
        self._folds = tf.lookup.StaticHashTable(initializer, default_value=_UNCHANGED)

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec(None, tf.int32)], autograph=False
    )
    def split_words(
        self, texts: tf.Tensor, word_limits: tf.Tensor | int = MAX_WORDS
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Splits texts into folded words.

        Args:
            texts: [texts] strings.
            word_limits: The maximum number of words of each text, as a scalar or of shape [texts].

        Returns:
            The [words] strings, and the [texts + 1] int64 row splits.
        """
        limits = tf.broadcast_to(word_limits, tf.shape(texts))
        texts = tf.strings.substr(texts, 0 * limits, MAX_CHARACTERS_PER_WORD * limits, unit="UTF8_CHAR")
        is_ascii = tf.reduce_all(tf.strings.regex_full_match(texts, r"[\x00-\x7f]*"))
        folded = tf.cond(
            is_ascii,
            lambda: tf.strings.lower(texts),
            lambda: _expand_unspaced_characters(self._fold_texts(texts)),
        )
        # Separators become a space, and a run of digits gets a space on each side.
        spaced = tf.strings.regex_replace(folded, rf"[^{WORD_CHARACTERS} ]+|([0-9]+)", r" \1 ")
        words = tf.raw_ops.StringSplitV2(input=spaced, sep="")

        is_within_limit = words.indices[:, 1] < tf.gather(tf.cast(limits, tf.int64), words.indices[:, 0])
        text_indices = tf.boolean_mask(words.indices[:, 0], is_within_limit)
        row_splits = tf.searchsorted(text_indices, tf.range(tf.size(texts, tf.int64) + 1), out_type=tf.int64)
        return tf.boolean_mask(words.values, is_within_limit), row_splits

    def _fold_texts(self, texts: tf.Tensor) -> tf.Tensor:
        characters = tf.strings.unicode_split(texts, "UTF-8")
        folded = self._folds.lookup(characters.values)
        folded = tf.where(folded == _UNCHANGED, characters.values, folded)
        return tf.strings.unsorted_segment_join(folded, characters.value_rowids(), tf.size(texts))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def hash_terms(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Hashes each word's terms: "pots" has the terms "<pots>", "<pot", "pots" and "ots>".

        Args:
            words: [words] strings from `split_words`.

        Returns:
            The [terms] non-negative int64 hashes, and the [words + 1] int64 row splits.
        """
        delimited = "<" + words + ">"
        lengths = tf.strings.length(delimited, unit="UTF8_CHAR")
        ngram_counts = lengths - NGRAM_LENGTH + 1
        term_counts = tf.where(ngram_counts > 1, tf.minimum(ngram_counts + 1, MAX_TERMS_PER_WORD), 1)
        row_splits, positions = tf.raw_ops.RaggedRange(starts=0, limits=term_counts, deltas=1)
        word_indices = tf.searchsorted(row_splits[1:], tf.range(tf.size(positions, tf.int64)), side="right")

        # The term at position 0 is the whole word.
        term_starts = tf.maximum(positions - 1, 0)
        term_lengths = tf.where(positions == 0, tf.gather(lengths, word_indices), NGRAM_LENGTH)
        terms = tf.strings.substr(
            tf.gather(delimited, word_indices), term_starts, term_lengths, unit="UTF8_CHAR"
        )
        return tf.strings.to_hash_bucket_fast(terms, _HASH_BUCKETS), row_splits


def _expand_unspaced_characters(texts: tf.Tensor) -> tf.Tensor:
    """Rewrites a run "ABC" of a script without spaces as "A AB B BC C"."""
    # Each character is written three times: to join its left neighbour, alone, and to join its right one.
    tripled = tf.strings.regex_replace(texts, f"({UNSPACED_CHARACTER})", rf"{_MARKER}\1 \1 \1{_MARKER}")
    joined = tf.strings.regex_replace(tripled, _MARKER * 2, "")
    unpaired_copy = f"{_MARKER}{UNSPACED_CHARACTER}|{UNSPACED_CHARACTER}{_MARKER}"
    return tf.strings.regex_replace(joined, unpaired_copy, " ")
