"""The normal forms of keywords, categories and column names."""

import re
import unicodedata
from collections.abc import Callable

import polars as pl

# Matches all trimmed text that `normalize_keyword` might change by more than lowering ASCII letters.
_NON_ASCII_OR_DOUBLE_SPACE = r"[^ -~]|  "


def normalize_keyword(text: str) -> str:
    """Converts a keyword to the form that all its spellings share.

    Args:
        text: The keyword as typed.

    Returns:
        The text in NFKC form, case-folded, trimmed, and with single spaces.
    """
    # Case folding can undo composition, so a second NFKC makes the result a fixed point.
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(folded.split())


def normalize_keywords(texts: pl.Series) -> pl.Series:
    """Applies `normalize_keyword` to a column.

    Args:
        texts: Strings that are already trimmed.

    Returns:
        The normalized strings.
    """
    lowered = texts.str.to_lowercase()
    slow_path_indices = texts.str.contains(_NON_ASCII_OR_DOUBLE_SPACE).arg_true()
    if slow_path_indices.is_empty():
        return lowered
    normalized = map_distinct_values(texts[slow_path_indices], normalize_keyword)
    return lowered.scatter(slow_path_indices, normalized)


def normalize_category(text: str) -> str:
    """Converts a category path to its standard spelling.

    Args:
        text: Levels separated by ">".

    Returns:
        The path as "A > B > C", in NFC form and without empty levels.
    """
    levels = (" ".join(level.split()) for level in unicodedata.normalize("NFC", text).split(">"))
    return " > ".join(level for level in levels if level)


def normalize_column_name(name: str) -> str:
    """Makes `Ad ID`, `adId` and `ad_id` compare equal.

    Args:
        name: A column name.

    Returns:
        The name in lower case, without separators.
    """
    return re.sub(r"[^\w%]|_", "", normalize_keyword(name))


def map_distinct_values(texts: pl.Series, function: Callable[[str], str | None]) -> pl.Series:
    """Applies a Python function to a column, with one call for each distinct value.

    Args:
        texts: A string column.
        function: Maps a value to its replacement.

    Returns:
        The replacements. An empty string becomes null, and a null stays null.
    """
    distinct_texts = texts.drop_nulls().unique()
    if distinct_texts.is_empty():
        return texts
    replacements = pl.Series([function(text) or None for text in distinct_texts], dtype=pl.String)
    return texts.replace(distinct_texts, replacements)
