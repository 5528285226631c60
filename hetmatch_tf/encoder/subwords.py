"""The pretrained encoder's tokenizer in standard TensorFlow ops, so that the SavedModel needs no other op.

It implements the two algorithms of BERT-family models. Both cut each word into pieces of a vocabulary.
WordPiece takes the longest piece at each position. Unigram takes the pieces with the largest total score.
"""

from typing import NamedTuple

import polars as pl

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.encoder.config import WORD_START, EncoderConfig
from hetmatch_tf.text.tokenizer import to_string_tensor

# Enough for `max_tokens` of any language. It bounds the work on a very long text.
_CHARACTERS_PER_TOKEN = 8
_NO_PIECE = -1
_IMPOSSIBLE_SCORE = -1e9
# Below the score of any piece, so that a character is unknown only if no piece covers it.
_UNKNOWN_SCORE = -100.0
# No character is replaced by this.
_UNCHANGED = " ? ?"
_PUNCTUATION = r"([\p{P}!-/:-@\[-`{-~])"


class _Lattice(NamedTuple):
    """Every piece that could start at each character of some words, which are concatenated.

    Attributes:
        pieces: [characters, max piece length] ids, or `_NO_PIECE`. Column `i` has length `i + 1`.
        remaining_lengths: [characters] The distance to the end of the word.
        word_splits: [words + 1] row splits of the characters.
        word_indices: [characters] The word of each character.
    """

    pieces: tf.Tensor
    remaining_lengths: tf.Tensor
    word_splits: tf.Tensor
    word_indices: tf.Tensor


class SubwordTokenizer(tf.Module):
    """Converts text to the token ids that the pretrained network expects. It ignores letter case."""

    def __init__(self, config: EncoderConfig, pieces: pl.DataFrame, replacements: pl.DataFrame) -> None:
        """Creates the lookup tables.

        Args:
            config: The encoder's description.
            pieces: The columns `piece` and `score`, in order of id. A piece that starts a word has the
                prefix `WORD_START`. Special tokens have a null `piece`, so that no text can produce them.
            replacements: The columns `character` and `replacement`, which normalize text.
        """
        super().__init__()
        self._algorithm = config.algorithm
        self._unknown_id = config.unknown_id
        self._boundary_ids = (config.start_id, config.end_id)
        self._max_tokens = config.max_tokens

        vocabulary = pieces.with_row_index("id").drop_nulls("piece")
        self._max_piece_length = int(vocabulary["piece"].str.len_chars().to_numpy().max())
        piece_ids = tf.constant(vocabulary["id"].cast(pl.Int32).to_numpy())
        self._piece_ids = _create_table(vocabulary["piece"], piece_ids, _NO_PIECE)
        self._scores = tf.Variable(pieces["score"].cast(pl.Float32).to_numpy(), trainable=False)
        replacement_values = to_string_tensor(replacements["replacement"].to_numpy())
        self._replacements = _create_table(replacements["character"], replacement_values, _UNCHANGED)

    def tokenize_texts(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Tokenizes a batch.

        Args:
            texts: [texts] strings.

        Returns:
            [texts, None] int32 ids: at most `max_tokens`, including the start token and the end token.
        """
        words = self._split_words(texts)
        distinct_words, word_indices = tf.unique(words.values)
        word_tokens = tf.gather(self._tokenize_words(distinct_words), word_indices)
        text_splits = tf.gather(word_tokens.row_splits, words.row_splits)
        tokens = tf.RaggedTensor.from_row_splits(word_tokens.values, text_splits, validate=False)

        start_ids, end_ids = (tf.fill([tf.size(texts), 1], token) for token in self._boundary_ids)
        return tf.concat([start_ids, tokens[:, : self._max_tokens - 2], end_ids], axis=1)

    def _split_words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.substr(texts, 0, _CHARACTERS_PER_TOKEN * self._max_tokens, unit="UTF8_CHAR")
        characters = tf.strings.unicode_split(texts, "UTF-8")
        replaced = self._replacements.lookup(characters.values)
        replaced = tf.where(replaced == _UNCHANGED, characters.values, replaced)
        normalized = tf.strings.unsorted_segment_join(replaced, characters.value_rowids(), tf.size(texts))
        if self._algorithm == "WordPiece":
            normalized = tf.strings.regex_replace(normalized, _PUNCTUATION, r" \1 ")
        words = tf.strings.split(normalized)
        return words.with_values(WORD_START + words.values)

    def _tokenize_words(self, words: tf.Tensor) -> tf.RaggedTensor:
        lattice = self._build_lattice(words)
        if self._algorithm == "WordPiece":
            lengths = tf.where(lattice.pieces == _NO_PIECE, 1, tf.range(1, self._max_piece_length + 1))
            piece_lengths = tf.reduce_max(lengths, axis=1)
        else:
            piece_lengths = self._find_best_lengths(lattice)

        starts = _find_piece_starts(lattice, piece_lengths)
        tokens = tf.gather_nd(lattice.pieces, tf.stack([starts, tf.gather(piece_lengths, starts) - 1], 1))
        word_indices = tf.gather(lattice.word_indices, starts)
        return self._merge_unknown_tokens(tokens, word_indices, tf.size(words))

    def _build_lattice(self, words: tf.Tensor) -> _Lattice:
        word_lengths = tf.strings.length(words, unit="UTF8_CHAR")
        offsets = tf.ragged.range(word_lengths, row_splits_dtype=tf.int32)
        word_indices = offsets.value_rowids()
        remaining_lengths = tf.gather(word_lengths, word_indices) - offsets.values
        suffixes = tf.strings.substr(
            tf.gather(words, word_indices),
            offsets.values,
            tf.minimum(remaining_lengths, self._max_piece_length),
            unit="UTF8_CHAR",
        )

        fits_in_word = tf.range(self._max_piece_length) < remaining_lengths[:, tf.newaxis]
        cells = tf.cast(tf.where(fits_in_word), tf.int32)  # [cells, 2]: a character, and a length - 1.
        candidates = tf.strings.substr(
            tf.gather(suffixes, cells[:, 0]), tf.zeros_like(cells[:, 1]), cells[:, 1] + 1, unit="UTF8_CHAR"
        )
        # `scatter_nd` pads with 0, so the ids are shifted by one to pad with `_NO_PIECE`.
        pieces = tf.scatter_nd(cells, self._piece_ids.lookup(candidates) + 1, tf.shape(fits_in_word)) - 1
        return _Lattice(pieces, remaining_lengths, offsets.row_splits, word_indices)

    def _find_best_lengths(self, lattice: _Lattice) -> tf.Tensor:
        """Returns the best piece length at each character, by the Viterbi algorithm from each word's end."""
        lengths = tf.range(1, self._max_piece_length + 1)
        missing_scores = tf.where(lengths == 1, _UNKNOWN_SCORE, _IMPOSSIBLE_SCORE)
        known_scores = tf.gather(self._scores, tf.maximum(lattice.pieces, 0))
        piece_scores = tf.where(lattice.pieces == _NO_PIECE, missing_scores, known_scores)

        # `suffix_scores` has an extra last element of 0, which follows the last piece of every word.
        character_count = tf.size(lattice.remaining_lengths)
        next_characters = tf.range(character_count)[:, tf.newaxis] + lengths
        is_inside_word = lengths < lattice.remaining_lengths[:, tf.newaxis]
        next_characters = tf.where(is_inside_word, next_characters, character_count)

        def score_suffixes(suffix_length: tf.Tensor, suffix_scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.where(lattice.remaining_lengths == suffix_length)
            following_scores = tf.gather(suffix_scores, tf.gather_nd(next_characters, rows))
            best_scores = tf.reduce_max(tf.gather_nd(piece_scores, rows) + following_scores, axis=1)
            return suffix_length + 1, tf.tensor_scatter_nd_update(suffix_scores, rows, best_scores)

        max_word_length = tf.reduce_max(lattice.remaining_lengths)
        _, suffix_scores = tf.while_loop(
            lambda suffix_length, _: suffix_length <= max_word_length,
            score_suffixes,
            (1, tf.zeros([character_count + 1])),
        )
        total_scores = piece_scores + tf.gather(suffix_scores, next_characters)
        return tf.argmax(total_scores, axis=1, output_type=tf.int32) + 1

    def _merge_unknown_tokens(
        self, tokens: tf.Tensor, word_indices: tf.Tensor, word_count: tf.Tensor
    ) -> tf.RaggedTensor:
        """A run of unknown characters becomes one unknown token. For WordPiece, the whole word does."""
        is_unknown = tokens == _NO_PIECE
        if self._algorithm == "WordPiece":
            unknown_counts = tf.math.unsorted_segment_sum(
                tf.cast(is_unknown, tf.int32), word_indices, word_count
            )
            is_unknown = tf.gather(unknown_counts, word_indices) > 0
        follows_unknown = tf.concat([[False], is_unknown], 0)[:-1]
        is_same_word = tf.concat([[_NO_PIECE], word_indices], 0)[:-1] == word_indices
        is_kept = ~(is_unknown & follows_unknown & is_same_word)

        kept_tokens = tf.boolean_mask(tf.where(is_unknown, self._unknown_id, tokens), is_kept)
        kept_words = tf.boolean_mask(word_indices, is_kept)
        row_splits = tf.searchsorted(kept_words, tf.range(word_count + 1), out_type=tf.int64)
        return tf.RaggedTensor.from_row_splits(kept_tokens, row_splits, validate=False)


def _find_piece_starts(lattice: _Lattice, piece_lengths: tf.Tensor) -> tf.Tensor:
    """Follows `piece_lengths` from the start of each word. Returns the visited characters, ascending."""

    def visit_pieces(starts: tf.Tensor, is_start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_start = tf.tensor_scatter_nd_update(is_start, starts[:, tf.newaxis], tf.ones_like(starts))
        lengths = tf.gather(piece_lengths, starts)
        has_next_piece = lengths < tf.gather(lattice.remaining_lengths, starts)
        return tf.boolean_mask(starts + lengths, has_next_piece), is_start

    _, is_start = tf.while_loop(
        lambda starts, _: tf.size(starts) > 0,
        visit_pieces,
        (lattice.word_splits[:-1], tf.zeros_like(piece_lengths)),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None])),
    )
    return tf.cast(tf.where(is_start > 0)[:, 0], tf.int32)


def _create_table(keys: pl.Series, values: tf.Tensor, default_value: int | str) -> tf.lookup.StaticHashTable:
    initializer = tf.lookup.KeyValueTensorInitializer(to_string_tensor(keys.to_numpy()), values)
    return tf.lookup.StaticHashTable(initializer, default_value)
