"""Compares two keywords as text: whether one is a plural, respacing, reordering or misspelling of the other.

Text alone cannot tell "milk chocolate" from "chocolate milk", or a misspelling from another word. A caller
that merges keywords must confirm a result with the logs, as `match/variant_groups.py` does.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from enum import IntEnum

from hetmatch_tf.text.normalization import normalize_keyword

Words = tuple[str, ...]


class VariantKind(IntEnum):
    """How two keywords differ. A higher value needs more evidence, and may include the lower differences."""

    SPACING = 1  # "x-box 360", "xbox360"
    PLURAL = 2  # "batteries", "battery"
    MISSPELLING = 3  # "ketle", "kettle"
    WORD_ORDER = 4  # "kettle glass", "glass kettle"
    GERMAN_PLURAL = 5  # "schuhe", "schuh". `compare_keywords` does not find it; see `german_plurals.py`.


_CACHE_SIZE = 65_536
_APOSTROPHES = re.compile(r"(?<=[^\W\d])['’](?=[^\W\d])")
_SEPARATORS = re.compile(
    r"[\s;!?()\[\]_®©，、。]+"
    r"|(?<!\d)[:,]|[:,](?!\d)|\.(?!\d)"  # Not in "1.5", "1,5" or "16:9".
    r"|(?<=[^\W\d])-|-(?!\d)"  # Not in "1-1/2" or "-5".
    r"|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])"  # "halo3", "2l"
)
_DIGIT = re.compile(r"\d")

_MIN_SINGULAR_LENGTH = 3
_IRREGULAR_SINGULARS = {
    "children": "child",
    "feet": "foot",
    "knives": "knife",
    "leaves": "leaf",
    "men": "man",
    "mens": "man",
    "mice": "mouse",
    "scarves": "scarf",
    "shelves": "shelf",
    "teeth": "tooth",
    "tvs": "tv",
    "women": "woman",
    "womens": "woman",
}
# Each of these is another thing than the word without its ending.
_NON_PLURALS = frozenset(
    {"canvas", "glasses", "goods", "jeans", "lens", "news", "shorts", "sims", "tights", "trunks"}
)
# The words on either side of these cannot change sides: "paris to rome".
_DIRECTIONAL_WORDS = frozenset(
    {"to", "from", "into", "for", "with", "without", "no", "not", "non", "on", "in", "over", "under", "of"}
    | {"zu", "nach", "von", "auf", "für", "mit", "ohne", "轉", "转", "到"}
)

# Removing these characters makes texts equal if `join_words` or `get_sequence_key` does. They are the
# punctuation, and every letter that `remove_plural` can change.
SPELLING_DEPENDENT_PATTERN = r"[^\p{L}\p{N}]|[aceifnorsuvy]"

_MIN_MISSPELLED_LENGTH = 4
_MIN_LENGTH_FOR_SUBSTITUTION = 5
_MIN_LENGTH_FOR_TWO_EDITS = 8
MAX_MISSPELLED_LENGTH = 30
# Roman numerals and clothing sizes.
_CODE = re.compile(r"[ivx]+|x+[sl]|x+(small|large)")
# In a script with a character for each syllable, one character makes another word.
_ALPHABETIC_WORD = re.compile(r"[a-z\u00df-\u024f\u0370-\u052f]+")


def compare_keywords(first: str, second: str) -> VariantKind | None:
    """Tells whether two keywords could be spellings of one query.

    Example:
        compare_keywords("Glass Kettles", "glass kettle")  # VariantKind.PLURAL
        compare_keywords("fifa 11", "fifa 12")  # None

    Args:
        first: A keyword, as typed.
        second: Another. The order of the arguments does not matter.

    Returns:
        The largest difference, or None if they are different keywords. Equal keywords give `SPACING`.
    """
    first_words = split_keyword(normalize_keyword(first))
    second_words = split_keyword(normalize_keyword(second))
    if kind := compare_words(first_words, second_words):
        return kind
    if len(first_words) != len(second_words):
        return None
    word_pairs = zip(first_words, second_words, strict=True)
    differences = [pair for pair in word_pairs if remove_plural(pair[0]) != remove_plural(pair[1])]
    return VariantKind.MISSPELLING if len(differences) == 1 and is_misspelling(*differences[0]) else None


def compare_words(first: Words, second: Words) -> VariantKind | None:
    """Does what `compare_keywords` does, without considering misspellings.

    Args:
        first: A result of `split_keyword`.
        second: Another.

    Returns:
        `SPACING`, `PLURAL`, `WORD_ORDER` or None.
    """
    if join_words(first) == join_words(second):
        return VariantKind.SPACING
    if get_sequence_key(first) == get_sequence_key(second):
        return VariantKind.PLURAL
    if get_unordered_key(first) == get_unordered_key(second):
        return VariantKind.WORD_ORDER
    return None


def split_keyword(text: str) -> Words:
    """Splits a keyword at spaces, at punctuation, and between letters and digits.

    Args:
        text: A normalized keyword.

    Returns:
        Its words. Symbols, and the punctuation of a number, stay. Text that is all punctuation is one word.
    """
    if text.replace(" ", "").isalpha():  # Most keywords, for which the patterns are needlessly slow.
        return tuple(text.split())
    return tuple(filter(None, _SEPARATORS.split(_APOSTROPHES.sub("", text)))) or (text,)


def join_words(words: Sequence[str]) -> str:
    """Computes the key that a keyword shares with its other spacings.

    Args:
        words: A result of `split_keyword`.

    Returns:
        The words without spaces, except between two numbers: "1 2" is not "12".
    """
    parts = [words[0]]
    for previous_word, word in itertools.pairwise(words):
        parts.append(f" {word}" if previous_word[-1].isdigit() and not word[0].isalpha() else word)
    return "".join(parts)


def get_sequence_key(words: Words) -> str:
    """Computes the key that a keyword shares with its plurals, in most spacings.

    Args:
        words: A result of `split_keyword`.

    Returns:
        The key.
    """
    return join_words([remove_plural(word) for word in words])


def get_unordered_key(words: Words) -> str:
    """Computes the key that a keyword shares with its plurals and with the reorderings that may be harmless.

    A number stays with the word before it if there are several numbers, so "2 x 4" is not "4 x 2". No word
    crosses a preposition, so "paris to rome" is not "rome to paris".

    Args:
        words: A result of `split_keyword`.

    Returns:
        The key.
    """
    has_several_numbers = sum(bool(_DIGIT.search(word)) for word in words) > 1
    segments: list[list[str]] = [[]]
    for word in words:
        if word in _DIRECTIONAL_WORDS:
            segments += [[word], []]
        elif has_several_numbers and segments[-1] and _DIGIT.search(word):
            segments[-1][-1] += f"\t{word}"
        else:
            segments[-1].append(remove_plural(word))
    return "\n".join(" ".join(sorted(segment)) for segment in segments)


@functools.lru_cache(maxsize=_CACHE_SIZE)
def remove_plural(word: str) -> str:
    """Reduces an English noun to a form that its singular and its plural share.

    A stemmer would also merge "heater" with "heat", or "lighting" with "light".

    Args:
        word: A lower-case word.

    Returns:
        The shared form. It need not be a word: "battery" and "batteries" give "batterie".
    """
    if word in _NON_PLURALS:
        return word
    word = _IRREGULAR_SINGULARS.get(word, word)
    if len(word) > _MIN_SINGULAR_LENGTH and word.endswith("s") and not word.endswith(("ss", "us")):
        word = word[:-1]
    if len(word) > _MIN_SINGULAR_LENGTH and word.endswith(("sse", "xe", "che", "she", "toe")):
        return word[:-1]
    if len(word) >= _MIN_SINGULAR_LENGTH and word[-1] == "y" and word[-2] not in "aeiou":
        return f"{word[:-1]}ie"
    return word


def is_misspelling(first: str, second: str) -> bool:
    """Tells whether one word could be a typing error for the other.

    Args:
        first: A lower-case word.
        second: Another. The order of the arguments does not matter.

    Returns:
        True if they differ by one edit, or by two in a long word. False for short words, numbers, sizes and
        words with different first letters, where an edit usually makes another word.
    """
    shorter_length, longer_length = sorted((len(first), len(second)))
    if first == second or not _MIN_MISSPELLED_LENGTH <= longer_length <= MAX_MISSPELLED_LENGTH:
        return False
    if not all(_ALPHABETIC_WORD.fullmatch(word) and not _CODE.fullmatch(word) for word in (first, second)):
        return False
    if first[0] != second[0] and first[:2] != second[1::-1]:
        return False
    if shorter_length == longer_length < _MIN_LENGTH_FOR_SUBSTITUTION and sorted(first) != sorted(second):
        return False
    return _is_within_edits(first, second, 2 if shorter_length >= _MIN_LENGTH_FOR_TWO_EDITS else 1)


def _is_within_edits(first: str, second: str, max_edits: int) -> bool:
    """An edit inserts, deletes or replaces a letter, or transposes two adjacent ones."""
    if first == second or max_edits == 0:
        return first == second
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    remainders = [(first[1:], second), (first, second[1:]), (first[1:], second[1:])]
    if first[:2] == second[1::-1]:
        remainders.append((first[2:], second[2:]))
    return any(_is_within_edits(*remainder, max_edits - 1) for remainder in remainders)
