"""Detects search terms that make no keyword, because no second shopper would type them."""

import polars as pl

_JUNK_PATTERNS = (
    # An object or a byte that could not be decoded, and control or private-use characters.
    r"[\ufffc\ufffd\p{Cc}\p{Co}\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]",
    r"[ÃÂ][\u00a0-\u00bf]|â€",  # UTF-8 that was decoded with a code page.
    r"\p{Emoji_Presentation}",
    r"^[^\p{L}\p{N}]*$",
    # The query string of a link, or markup.
    r"\w\+\w|(^|\s)\+\w|%[0-9A-Fa-f]{2}|&#?\w+;",
    r"(?i)://|\bwww\.|\w\.(com|net|org|co\.uk|html?)\b|\w\.\p{L}{2,}/",
    # A product title that was pasted or cut off.
    r"(\.\.|…|[,;:(\[/&–—-])\s*$|\.\.\.|…|\s[|–—-]\s",
    r"\([^)]*$|^[^(]*\)",
    r"(?i)\s(and|for|with|the|of|für|und|pour|avec|para)$",
)
# A longer search term is a pasted title, whatever the platform accepts.
_MAX_WORD_COUNT = 10


def is_junk(text: pl.Expr) -> pl.Expr:
    """Tests search terms for links, encoding errors and pasted titles.

    Args:
        text: A string expression of terms as they were typed.

    Returns:
        A Boolean expression.
    """
    pattern = "|".join(f"(?:{pattern})" for pattern in _JUNK_PATTERNS)
    return text.str.contains(pattern) | (text.str.count_matches(r"\S+") > _MAX_WORD_COUNT)
