"""Enumerates the spans of texts, and identifies each by a hash of its characters.

A span is a run of consecutive tokens. A token is a word, or one character of a script without spaces. The
hash is polynomial, so that of a span, or of two joined spans, is computed without building a string.
"""

import copy
import functools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from hetmatch_tf.core.ragged import compute_row_starts
from hetmatch_tf.text.normalization import normalize_keyword
from hetmatch_tf.text.stop_words import STOP_WORDS
from hetmatch_tf.text.words import UNSPACED_CHARACTER, UNSPACED_SCRIPTS, WORD_CHARACTERS

# A word counts as `_WORD_SIZE` and an unspaced character as 1, so a span has up to 4 words or 8 characters.
MAX_SPAN_SIZE = 8
MAX_SPAN_CHARACTERS = 39
MAX_TITLE_CHARACTERS = 200
_WORD_SIZE = 2

_FIRST_CHARACTER = rf"[\p{{L}}\p{{N}}--[{UNSPACED_SCRIPTS}]]"
_NEXT_CHARACTER = rf"[{WORD_CHARACTERS}--[{UNSPACED_SCRIPTS}]]"
# "1.7", "1/2" and "men's" are single tokens, because a part of one would misstate the title.
_INFIX = r"\d[.,]\d|\p{Latin}['’]\p{Latin}"
_WORD = rf"(?:\d+/\d+|{_INFIX}|{_FIRST_CHARACTER})(?:{_INFIX}|{_NEXT_CHARACTER})*(?:(?:\++|#)\B)?"
# Every character of a text is in exactly one match.
_PIECE_PATTERN = rf"{UNSPACED_CHARACTER}|{_WORD}|(?s:.)"
_CONNECTOR_CODES = [ord(character) for character in "-&."]
# Anything like an e-mail address or a phone number, with the letters that are attached to it.
_CONTACT_PATTERN = (
    r"[a-z0-9._+-]+(?:@| @ |\s?[(\[]at[)\]]\s?)[a-z0-9.-]+"
    r"|[a-z]*(?:\d(?:[ ()./_+\p{Dash}]{0,3}\d){7,}|\d{3,}[.-]\d{4,})[a-z0-9]*"
)

_HASH_BASE = 0x9E3779B97F4A7C15
_INVERSE_HASH_BASE = pow(_HASH_BASE, -1, 2**64)
_ROW_HASH_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_BASE_POWERS = np.array(
    [pow(_HASH_BASE, power, 2**64) for power in range(MAX_SPAN_CHARACTERS + 2)], np.uint64
)

_SPAN_ATTRIBUTES = (
    "first_tokens",
    "token_counts",
    "last_tokens",
    "rows",
    "starts",
    "ends",
    "hashes",
    "left_separators",
    "right_separators",
)


class Separator(IntEnum):
    """What is between two tokens."""

    NONE = 0
    SPACE = 1
    CONNECTOR = 2  # As in "t-shirt".
    BREAK = 3  # Other punctuation, or the end of the text. No span crosses it.


@dataclass(frozen=True)
class Tokens:
    """The tokens of a batch of texts, in order. Each array is [tokens].

    Attributes:
        rows: The index of the token's text.
        starts: Its offset in the concatenation of the texts.
        ends: The offset after its last character.
        left_separators: The `Separator` before it.
        is_unspaced: True for a character of a script without spaces.
        is_number: True if it starts with a digit.
        has_digit: True if any of its characters is a digit.
        is_stop_word: True for a word such as "of".
    """

    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    left_separators: np.ndarray
    is_unspaced: np.ndarray
    is_number: np.ndarray
    has_digit: np.ndarray
    is_stop_word: np.ndarray

    def find_attached_characters(self) -> np.ndarray:
        """Marks the unspaced characters that directly follow another one."""
        return (self.left_separators == Separator.NONE) & self.is_unspaced & np.roll(self.is_unspaced, 1)


class Spans:
    """All spans of a batch of texts, ordered by first token and then by length.

    Args:
        texts: Normalized texts without nulls.

    Attributes:
        text_count: The number of texts.
        text_starts: [texts + 1] The offset of each text in their concatenation.
        tokens: Their tokens.
        first_tokens: [spans] indices into `tokens`.
        token_counts: [spans] lengths in tokens.
        last_tokens: [spans] indices into `tokens`.
        rows: [spans] The index of the span's text.
        starts: [spans] offsets in the concatenation of the texts.
        ends: [spans] offsets after the last character.
        hashes: [spans] uint64. It equals the result of `hash_texts` for the span's text.
        left_separators: [spans] The `Separator` before the span.
        right_separators: [spans] The `Separator` after it.
    """

    def __init__(self, texts: pl.Series) -> None:
        self._text, codes, self.text_starts = _concat_texts(texts)
        self.text_count = len(texts)
        self.tokens = _split_tokens(texts, codes, self.text_starts)
        self.first_tokens, self.token_counts = _enumerate_spans(self.tokens)
        self.last_tokens = self.first_tokens + self.token_counts - 1
        self.rows = self.tokens.rows[self.first_tokens]
        self.starts = self.tokens.starts[self.first_tokens]
        self.ends = self.tokens.ends[self.last_tokens]
        self.hashes = _hash_substrings(codes, self.starts, self.ends)
        separators = np.append(self.tokens.left_separators, Separator.BREAK)
        self.left_separators = separators[self.first_tokens]
        self.right_separators = separators[self.last_tokens + 1]

    def __len__(self) -> int:
        return len(self.rows)

    def find_spans(self, first_tokens: np.ndarray, token_counts: np.ndarray | int) -> np.ndarray:
        """Looks up spans by their tokens.

        Args:
            first_tokens: [count] token indices, from -1 to the number of tokens.
            token_counts: Lengths, from 0 to `MAX_SPAN_SIZE` + 1.

        Returns:
            [count] span indices; -1 where the tokens are not a span.
        """
        return self._index_table[first_tokens, token_counts]

    def take_spans(self, indices: np.ndarray) -> "Spans":
        """Returns the spans at the ascending `indices`, with the same texts and tokens."""
        subset = copy.copy(self)
        for name in _SPAN_ATTRIBUTES:
            setattr(subset, name, getattr(self, name)[indices])
        subset.__dict__.pop("_index_table", None)
        return subset

    @functools.cached_property
    def _index_table(self) -> np.ndarray:
        """The last row and the two outer columns stay -1, for lookups beyond the ends."""
        table = np.full((len(self.tokens.rows) + 1, MAX_SPAN_SIZE + 2), -1, np.int32)
        table[self.first_tokens, self.token_counts] = np.arange(len(self))
        return table

    def find_complete_spans(self) -> np.ndarray:
        """Marks the spans that may be part of a keyword, unlike "dark of the", and the "t" of "t-shirt"."""
        tokens = self.tokens
        follows_word = np.roll(~tokens.is_unspaced, 1)
        is_compound = (tokens.left_separators == Separator.CONNECTOR) & ~tokens.is_unspaced & follows_word
        is_bad_start = tokens.is_stop_word | is_compound
        is_bad_end = tokens.is_stop_word | np.roll(is_compound, -1)
        return ~is_bad_start[self.first_tokens] & ~is_bad_end[self.last_tokens]

    def get_texts(self, indices: np.ndarray) -> list[str]:
        """Returns the text of each span in `indices`."""
        bounds = zip(self.starts[indices].tolist(), self.ends[indices].tolist(), strict=True)
        return [self._text[start:end] for start, end in bounds]

    def hash_pairs(
        self, first_spans: np.ndarray, second_spans: np.ndarray, has_space: np.ndarray
    ) -> np.ndarray:
        """Hashes joined spans.

        Args:
            first_spans: [pairs] span indices.
            second_spans: [pairs] span indices.
            has_space: [pairs] Boolean. True puts a space between the two.

        Returns:
            [pairs] The result of `hash_texts` for each joined text.
        """
        first_lengths = self.ends[first_spans] - self.starts[first_spans]
        space_hashes = _BASE_POWERS[first_lengths] * np.uint64(ord(" ")) * has_space
        second_hashes = _BASE_POWERS[first_lengths + has_space] * self.hashes[second_spans]
        return self.hashes[first_spans] + space_hashes + second_hashes


def prepare_titles(titles: pl.Series) -> pl.Series:
    """Converts titles to the texts that keywords are composed from.

    Args:
        titles: Titles as given. A null is an empty title.

    Returns:
        The normalized titles, without a word that extends beyond `MAX_TITLE_CHARACTERS`. Contact details are
        removed, because the policy would not recognize a fragment of them.
    """
    texts = pl.Series([normalize_keyword(title or "") for title in titles.to_list()], dtype=pl.String)
    texts = texts.str.replace_all(_CONTACT_PATTERN, ";")
    long_indices = np.flatnonzero(texts.str.len_chars().to_numpy() > MAX_TITLE_CHARACTERS)
    if len(long_indices) == 0:
        return texts
    prefixes = texts[long_indices].str.head(MAX_TITLE_CHARACTERS + 1)
    return texts.scatter(long_indices, prefixes.str.replace(rf"(?:{_NEXT_CHARACTER}|[.,/'’])*$", ""))


def hash_texts(texts: pl.Series) -> np.ndarray:
    """Hashes whole texts. Stored statistics depend on the function.

    Args:
        texts: Strings without nulls.

    Returns:
        [texts] uint64 hashes.
    """
    _, codes, starts = _concat_texts(texts)
    return _hash_substrings(codes, starts[:-1], starts[1:])


def hash_with_rows(rows: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Returns one uint64 key for each (row, hash) pair."""
    return hashes + rows.astype(np.uint64) * _ROW_HASH_FACTOR


def _concat_texts(texts: pl.Series) -> tuple[str, np.ndarray, np.ndarray]:
    """Returns the concatenation, its code points, and the [texts + 1] offsets."""
    text = "".join(texts.to_list())
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    return text, codes, compute_row_starts(texts.str.len_chars().to_numpy())


def _hash_substrings(codes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Computes the sum of `code * base ** index` over each substring, modulo 2 ** 64."""
    prefix_sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * _compute_powers(_HASH_BASE, len(codes)), out=prefix_sums[1:])
    return (prefix_sums[ends] - prefix_sums[starts]) * _compute_powers(_INVERSE_HASH_BASE, len(codes) + 1)[
        starts
    ]


def _compute_powers(base: int, count: int) -> np.ndarray:
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return np.cumprod(factors)


def _split_tokens(texts: pl.Series, codes: np.ndarray, text_starts: np.ndarray) -> Tokens:
    pieces = texts.str.extract_all(_PIECE_PATTERN).explode().drop_nulls()
    offsets = compute_row_starts(pieces.str.len_chars().to_numpy())
    is_unspaced = pieces.str.contains(f"^{UNSPACED_CHARACTER}").to_numpy()
    is_token = is_unspaced | pieces.str.contains(f"^{_FIRST_CHARACTER}").to_numpy()
    starts = offsets[:-1][is_token]
    ends = offsets[1:][is_token]
    rows = np.searchsorted(text_starts, starts, side="right") - 1

    gap_lengths = starts - np.roll(ends, 1)
    previous_codes = codes[starts - 1]
    separators = np.full(len(starts), Separator.BREAK, np.int8)
    separators[gap_lengths == 0] = Separator.NONE
    separators[(gap_lengths == 1) & (previous_codes == ord(" "))] = Separator.SPACE
    separators[(gap_lengths == 1) & np.isin(previous_codes, _CONNECTOR_CODES)] = Separator.CONNECTOR
    separators[np.diff(rows, prepend=-1) > 0] = Separator.BREAK
    is_number = (codes[starts] >= ord("0")) & (codes[starts] <= ord("9"))
    has_digit = pieces.str.contains("[0-9]").to_numpy()[is_token]
    # An unspaced character is often part of a longer word, as "和" is of "和服".
    is_stop_word = pieces.is_in(list(STOP_WORDS)).to_numpy() & ~is_unspaced
    return Tokens(
        rows, starts, ends, separators, is_unspaced[is_token], is_number, has_digit, is_stop_word[is_token]
    )


def _enumerate_spans(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """Returns each span's first token and its number of tokens."""
    token_count = len(tokens.rows)
    segments = np.cumsum(tokens.left_separators == Separator.BREAK)
    size_offsets = compute_row_starts(np.where(tokens.is_unspaced, 1, _WORD_SIZE))
    # Each is the exclusive end of the longest span that one limit allows.
    end_tokens = np.minimum.reduce(
        [
            np.searchsorted(segments, segments, side="right"),
            np.searchsorted(size_offsets[1:], size_offsets[:-1] + MAX_SPAN_SIZE, side="right"),
            np.searchsorted(tokens.ends, tokens.starts + MAX_SPAN_CHARACTERS, side="right"),
        ]
    )
    span_counts = end_tokens - np.arange(token_count)
    first_tokens = np.arange(token_count).repeat(span_counts)
    return first_tokens, np.arange(len(first_tokens)) - compute_row_starts(span_counts)[first_tokens] + 1
