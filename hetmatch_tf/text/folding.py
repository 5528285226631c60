"""Folds the spellings of a word into one form, for comparison with negative keywords."""

import itertools
import re

import polars as pl

from hetmatch_tf.text.words import UNSPACED_SCRIPTS, WORD_CHARACTERS

INVISIBLE_CHARACTER = r"[\p{Default_Ignorable_Code_Point}\p{Cf}\p{Cc}]"

_SPACED_CHARACTER = rf"[{WORD_CHARACTERS}--[{UNSPACED_SCRIPTS}]]"
_WORD_END = rf"($|[^{WORD_CHARACTERS}]|[{UNSPACED_SCRIPTS}])"
# Matches all text that a function of this module might change.
_PREFILTER = r"[^a-z0-9 ]|tm"

# NFKC has already turned "™" into "tm". These words end in "tm" by themselves.
_WORDS_ENDING_IN_TM = "astm|lstm|paytm|iitm|motm|potm|ritm|rytm|algoritm|algorytm|logaritm"
_LETTERS_WITHOUT_DECOMPOSITION = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ё": "е"}
# Arabic vowel signs and tatweel, and Hebrew points, which most writers omit.
_OPTIONAL_MARK = r"[\u064b-\u0652\u0640[\p{Hebrew}&&\p{M}]]"

_ZERO_WIDTH_SPACE = "[\u200b\u2060\ufeff]"
# Limits one keyword to 80 variants.
_MAX_ZERO_WIDTH_SPACES = 12


def remove_decorations(texts: pl.Expr) -> pl.Expr:
    """Removes invisible characters and trademark signs, and reads a "+" between words as a space.

    Args:
        texts: A string expression of normalized keywords.

    Returns:
        A string expression.
    """
    return (
        texts.str.replace_all(INVISIBLE_CHARACTER, "")
        .str.normalize("NFC")
        .str.replace_all("[’‘ʼ`′]| \u0301", "'")  # NFKC turns "´" into a space and U+0301.
        .str.replace_all("[®©]", " ")
        .str.replace_all(rf"\b({_WORDS_ENDING_IN_TM})\b|(\w\w|\w[+#]+)tm{_WORD_END}", "${1}${2}${3}")
        .str.replace_all(r"\b\+\b", " ")
    )


def fold_diacritics(texts: pl.Expr) -> pl.Expr:
    """Removes the accents of Latin and Greek letters, and optional marks in Cyrillic, Arabic and Hebrew.

    Marks that make another letter stay: Japanese dakuten, Indic and Thai vowel signs, and the breve of "й".

    Args:
        texts: A string expression of normalized keywords.

    Returns:
        A string expression.
    """
    return (
        texts.str.normalize("NFD")
        .str.replace_all(r"([\p{Latin}\p{Greek}0-9])\p{M}+", "${1}")
        .str.normalize("NFC")
        .str.replace_all(r"(\p{Cyrillic})\p{M}+", "${1}")  # In NFC, only stress marks are separate.
        .str.replace_all(_OPTIONAL_MARK, "")
        .str.replace_many(_LETTERS_WITHOUT_DECOMPOSITION)
    )


def expand_variants(texts: pl.DataFrame) -> pl.DataFrame:
    """Lists the ways to read each keyword. A negative blocks a keyword if it matches any of them.

    A zero-width space may or may not separate words. Possessive suffixes and symbols may be ignored.

    Args:
        texts: The columns `index` and `text` (normalized).

    Returns:
        One or more rows for each `index`: `accented_text`, the variant after `remove_decorations`, and
        `text`, the same after `fold_diacritics`.
    """
    text = pl.col("text")
    needs_folding = texts["text"].str.contains(_PREFILTER)
    plain_texts = texts.filter(~needs_folding).with_columns(accented_text=text)
    if not needs_folding.any():
        return plain_texts
    variants = texts.filter(needs_folding)
    variants = pl.concat([variants, _expand_zero_width_spaces(variants)])
    variants = variants.with_columns(remove_decorations(text))
    variants = pl.concat([variants, variants.with_columns(_remove_suffixes_and_symbols(text))]).unique()
    folded = variants.with_columns(fold_diacritics(text), accented_text=text)
    return pl.concat([plain_texts, folded])


def _remove_suffixes_and_symbols(texts: pl.Expr) -> pl.Expr:
    """Removes "'s" and symbols. Currency signs stay, and so does the suffix of one letter, as in "c++"."""
    return (
        texts.str.replace_all(rf"\b's{_WORD_END}", "${1}")
        .str.replace_all(r"(\w\w|^| )\++", "${1} ")
        .str.replace_all(r"[\p{S}--[\p{Sc}+]]", " ")
    )


def _expand_zero_width_spaces(texts: pl.DataFrame) -> pl.DataFrame:
    """Returns the variants of `texts` in which zero-width spaces separate words."""
    texts = texts.filter(pl.col("text").str.contains(f"{_SPACED_CHARACTER}{_ZERO_WIDTH_SPACE}"))
    rows = [(index, variant) for index, text in texts.iter_rows() for variant in _list_segmentations(text)]
    return pl.DataFrame(rows, texts.schema, orient="row")


def _list_segmentations(text: str) -> list[str]:
    """Reads all zero-width spaces as spaces, then each one or two of them, which delimit any one word."""
    offsets = [match.start() for match in re.finditer(_ZERO_WIDTH_SPACE, text)][:_MAX_ZERO_WIDTH_SPACES]
    variants = [re.sub(_ZERO_WIDTH_SPACE, " ", text)]
    for start, end in itertools.combinations_with_replacement(offsets, 2):
        variants.append(f"{text[:start]} {text[start:end]} {text[end:]}")
    return variants
