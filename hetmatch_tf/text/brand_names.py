"""Finds brand names in text, in any case and spacing, and with or without accents."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from hetmatch_tf.text.stop_words import STOP_WORDS

_UNSPACED_RANGE = r"\u2e80-\u9fff"
# A name may have a model number attached, as in "htc728". Two letters before a digit are usually a code.
_WORD = re.compile(rf"[{_UNSPACED_RANGE}]|[a-z]{{3,}}(?=\d)|[^\W_{_UNSPACED_RANGE}]+")
_ACCENT = re.compile(r"[\u0300-\u036f]")
_LEGAL_FORMS = frozenset({"ag", "co", "company", "corp", "corporation", "gmbh", "inc", "llc", "ltd"})
# What sellers write where there is no brand.
_PLACEHOLDERS = frozenset(
    {"doesnotapply", "generic", "markenlos", "na", "nobrand", "noname", "none", "null", "oem", "other"}
    | {"unbranded", "unknown", "various", "其他", "无品牌", "無品牌", "自有品牌"}
)
# Shoppers add these to any query, so titles do not show how common they are.
_QUERY_WORDS = frozenset(
    {"best", "buy", "cheap", "deal", "deals", "discount", "free", "gift", "good", "home", "new", "online"}
    | {"price", "sale", "shop", "store", "top", "used"}
)


def split_name(text: str) -> list[str]:
    """Splits text into the words that brand names are matched on.

    Args:
        text: A brand, a title or a keyword.

    Returns:
        Its lower-case words without accents. "and" is omitted, as "&" and "+" are.
    """
    decomposed = unicodedata.normalize("NFKD", text.replace("™", " ")).casefold()
    composed = unicodedata.normalize("NFC", _ACCENT.sub("", decomposed))
    return [word for word in _WORD.findall(composed) if word != "and"]


def get_brand_key(brand: str | None) -> str | None:
    """Converts the value of a `brand` column to the form that its spellings share.

    Args:
        brand: The value.

    Returns:
        Its words without spaces or a final legal form. None for a placeholder such as "Unbranded".
    """
    words = split_name(brand or "")
    while len(words) > 1 and words[-1] in _LEGAL_FORMS:
        words.pop()
    key = "".join(words)
    return key if key and key not in _PLACEHOLDERS else None


def is_common_word(key: str) -> bool:
    """Tells whether a brand's name is too common to indicate the brand in any logs.

    Args:
        key: A result of `get_brand_key`.

    Returns:
        True for a single character, a number, a stop word or a word such as "best".
    """
    return len(key) == 1 or key.isdigit() or key in STOP_WORDS or key in _QUERY_WORDS


class BrandMatcher:
    """Searches word lists for a set of names, in time that does not depend on the size of the set.

    Args:
        keys: Results of `get_brand_key`.
    """

    def __init__(self, keys: Iterable[str]) -> None:
        self._indices = {key: index for index, key in enumerate(keys)}
        self._prefixes = {key[:length] for key in self._indices for length in range(1, len(key))}

    def find_names(self, words: list[str]) -> Iterator[tuple[int, int]]:
        """Finds the shortest name that starts at each word, so "Bosch Professional" is "Bosch" if both exist.

        Args:
            words: A result of `split_name`.

        Yields:
            The index of the name's first word, and the name's index in `keys`.
        """
        for start in range(len(words)):
            key = ""
            for end in range(start, len(words)):
                key += words[end]
                if key in self._indices:
                    yield start, self._indices[key]
                    break
                if key not in self._prefixes:
                    break
