"""The definition of a word, for negative keywords, plans and the tokenizer."""

import polars as pl
import snowballstemmer

# The tokenizer builds its patterns from the next three, so they must be valid in RE2 as well as in Polars.
# Stored vocabularies depend on them.
WORD_CHARACTERS = r"\p{L}\p{N}\p{M}"
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
UNSPACED_CHARACTER = rf"[{UNSPACED_SCRIPTS}]\p{{M}}*"

_WORD_PATTERN = "|".join(
    [
        UNSPACED_CHARACTER,
        r"\p{L}#\B",  # c#
        rf"[{WORD_CHARACTERS}--[{UNSPACED_SCRIPTS}]]+(?:\++\B)?",  # kettle, 2l, c++
        r"\p{S}",
    ]
)
# A change between katakana and another script is a word boundary in Japanese.
_UNSPACED_TERM_PATTERN = (
    r"\p{Katakana}[\p{Katakana}ー\p{M}]*"
    rf"|[{UNSPACED_SCRIPTS}--\p{{Katakana}}][{UNSPACED_SCRIPTS}\p{{M}}--\p{{Katakana}}]*"
)


def split_words(texts: pl.Expr) -> pl.Expr:
    """Splits text into words.

    A word is a run of letters, digits and combining marks. In a script without spaces, each character is a
    word. So is each symbol, such as "$". Names like "c++" and "c#" keep their suffix.

    Args:
        texts: A string expression.

    Returns:
        An expression with a list of words for each text, in order and with repeats.
    """
    return texts.str.extract_all(_WORD_PATTERN)


def extract_unspaced_terms(texts: pl.Expr) -> pl.Expr:
    """Extracts the runs of characters in scripts without spaces, such as "中古" and "パソコン".

    Args:
        texts: A string expression.

    Returns:
        An expression with a list of terms for each text, in order.
    """
    return texts.str.extract_all(_UNSPACED_TERM_PATTERN)


def extract_stems(texts: pl.Expr) -> pl.Expr:
    """Reduces text to word stems, so that "dress" and "dresses" compare equal.

    Args:
        texts: A string expression.

    Returns:
        An expression with a list of the distinct English Snowball stems of each text, in lower case and
        without symbols.
    """
    words = split_words(texts.str.to_lowercase())
    words = words.list.filter(pl.element().str.contains(rf"[{WORD_CHARACTERS}]"))
    stems = words.map_batches(_stem_word_lists, return_dtype=pl.List(pl.String), is_elementwise=True)
    return stems.list.unique()


def _stem_word_lists(word_lists: pl.Series) -> pl.Series:
    """Calls the stemmer once for each distinct word."""
    words = word_lists.explode().drop_nulls().unique()
    # A stemmer holds state, so threads must not share one.
    stemmer = snowballstemmer.stemmer("english")
    stems = pl.Series(stemmer.stemWords(words.to_list()), dtype=pl.String)
    return word_lists.list.eval(pl.element().replace(words, stems))
