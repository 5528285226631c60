"""Detects e-mail addresses, phone numbers and payment card numbers in keywords."""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterator

import polars as pl

from hetmatch_tf.text.check_digits import is_barcode, is_card_number
from hetmatch_tf.text.folding import INVISIBLE_CHARACTER
from hetmatch_tf.text.phone_numbers import is_phone_number

# Every keyword with contact details matches this prefilter: 7 digits, or a spelling of "@".
_PREFILTER = r"(\d\D*){7}|@|%40|(?-u:\b)at(?-u:\b)"

_MAIL_PROVIDER = (
    "(gmail|googlemail|outlook|hotmail|msn|yahoo|ymail|icloud|aol|proton|protonmail|gmx|yandex|qq|naver)"
)
_EMAIL_FORMS = (
    r"[\w.+-]+ ?@ ?[\w-]+(\.[\w-]+)*\.\p{L}{2,}",
    rf"\w ?@ ?{_MAIL_PROVIDER}([^a-z]|com|$)",  # sam@outlook
    r"\p{L}[._]\w+@\p{L}{2}",  # sam.lee@acme
    r"\w@[\w-]+[ ,](com|net|org)\b",  # sam@acme com
    rf"\w at {_MAIL_PROVIDER}[. ]\s?(com?|net|de|fr|ru|me)\b",  # sam at gmail.com
)

_PHONE_LABELS = (
    # Up to two words may follow these labels, as in "call me on".
    r"\b(call|tel|telephone|phone number|phone no|whatsapp|fax)\b\W*(\w+\W+){0,2}\d{3}[ .-]?\d{4}",
    r"(\b(call|tel|tlf|phone|t[eé]l[eé](ph|f)on[eo]?|whatsapp|wechat|sms|contact|телефон|тел)"
    r"|电话|電話|手机号|手機號|전화)\W{0,3}\d([ .-]?\d){7}",
)
# Not "parts", which ends the names of shops.
_PART_NUMBER_LABEL = r"\b(?:part|p/n|pn|model|sku|mpn|oem|isbn|upc|ean|item|serial)(?: no| number)?[ :#.]+"

# (pattern, replacement) pairs, applied in order.
_SEPARATOR_REPLACEMENTS = (
    (INVISIBLE_CHARACTER, ""),
    (r"[\p{Dash}⁃]", "-"),
    (r"(\d)[ー·•・]", "${1}-"),
    (r"%40| ?[(\[{] ?at ?[)\]}] ?", "@"),
    (r" ?[(\[{] ?dot ?[)\]}] ?| dot |。", "."),
)
_NUMBER_REPLACEMENTS = (
    (r"(\d{3}|\d\d[ .-]\d\d)(x|ext\.?)\d{1,5}\b", "${1};"),  # An extension.
    (r"([a-z]{4})-?(\d)", "${1} ${2}"),  # 4 letters are a word, and fewer are part of a code.
    (r"(\d)-?([a-z]{4})", "${1} ${2}"),
    (r"[0-9-]*([a-z]-*\d|\d-*[a-z])[a-z0-9-]*", ";"),  # A code of letters and digits: "da29-00020b".
)

_NUMBER_SEQUENCE = re.compile(rf"({_PART_NUMBER_LABEL}(?=\d))?((?:\+ ?)?\(?\d+(?:[ ()./_+-]{{1,3}}\d+)*)")
# Digits joined by ".", "_" or "-" are one token, so that no substring of a part number is tested.
_NUMBER_TOKEN = re.compile(r"(?:\+ ?)?\(?\d+(?:[._-]+\d+)*")
_MIN_DIGIT_COUNT = 8
_MAX_DIGIT_COUNT = 19
# In a sequence of more than `_MAX_DIGIT_COUNT_OF_SHORT_SEQUENCE` digits, 8 or 9 often match by chance.
_MAX_DIGIT_COUNT_OF_SHORT_SEQUENCE = 12
_MIN_DIGIT_COUNT_IN_LONG_SEQUENCE = 10


def has_contact_details(keyword: pl.Expr) -> pl.Expr:
    """Tests keywords for an e-mail address, a phone number or a payment card number.

    Args:
        keyword: A string expression of normalized keywords.

    Returns:
        A Boolean expression.
    """
    return keyword.map_batches(_detect_contact_details, return_dtype=pl.Boolean, is_elementwise=True)


def _detect_contact_details(keywords: pl.Series) -> pl.Series:
    """Runs the full check on the keywords that match `_PREFILTER`."""
    is_candidate = keywords.str.contains(_PREFILTER)
    candidate_indices = is_candidate.arg_true()
    if candidate_indices.is_empty():
        return is_candidate
    texts = _convert_digits_to_ascii(keywords[candidate_indices])
    texts = _apply_replacements(texts, _SEPARATOR_REPLACEMENTS)
    has_email = texts.str.contains("|".join(_EMAIL_FORMS))
    unlabeled_texts = texts.str.replace_all(rf"{_PART_NUMBER_LABEL}\d[\d-]*", ";")
    has_labeled_phone = unlabeled_texts.str.contains("|".join(_PHONE_LABELS))
    number_texts = _apply_replacements(texts, _NUMBER_REPLACEMENTS)
    has_number = pl.Series([_has_personal_number(text) for text in number_texts])
    return is_candidate.scatter(candidate_indices, has_email | has_labeled_phone | has_number)


def _apply_replacements(texts: pl.Series, replacements: tuple[tuple[str, str], ...]) -> pl.Series:
    for pattern, replacement in replacements:
        texts = texts.str.replace_all(pattern, replacement)
    return texts


def _convert_digits_to_ascii(texts: pl.Series) -> pl.Series:
    """Converts the digits that NFKC keeps, such as Arabic-Indic and Devanagari ones."""
    if not texts.str.contains(r"[\d--0-9]").any():
        return texts
    return texts.str.replace_many(_build_digit_table())


@functools.cache
def _build_digit_table() -> dict[str, str]:
    digits = filter(str.isdecimal, map(chr, range(sys.maxunicode)))
    return {digit: str(unicodedata.decimal(digit)) for digit in digits}


def _has_personal_number(text: str) -> bool:
    """Tests `text`, after `_NUMBER_REPLACEMENTS`, for a phone number or a card number."""
    for part_number_label, sequence in _NUMBER_SEQUENCE.findall(text):
        if is_barcode(sequence):
            continue
        for offset, number in _iterate_numbers(sequence):
            if is_card_number(number):
                return True
            is_part_number = bool(part_number_label) and offset == 0
            if not is_part_number and not is_barcode(number) and is_phone_number(number):
                return True
    return False


def _iterate_numbers(sequence: str) -> Iterator[tuple[int, str]]:
    """Yields the offset and text of each range of tokens, because a size may be adjacent to a number."""
    tokens = list(_NUMBER_TOKEN.finditer(sequence))
    is_short = sum(map(str.isdecimal, sequence)) <= _MAX_DIGIT_COUNT_OF_SHORT_SEQUENCE
    min_digit_count = _MIN_DIGIT_COUNT if is_short else _MIN_DIGIT_COUNT_IN_LONG_SEQUENCE
    for first_index, first_token in enumerate(tokens):
        digit_count = 0
        for last_token in tokens[first_index : first_index + _MAX_DIGIT_COUNT]:
            digit_count += sum(map(str.isdecimal, last_token.group()))
            if min_digit_count <= digit_count <= _MAX_DIGIT_COUNT:
                yield first_token.start(), sequence[first_token.start() : last_token.end()]
