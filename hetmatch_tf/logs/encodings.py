"""Identifies the encoding of a text file with one call of chardet."""

import codecs
import re

import chardet

from hetmatch_tf.core.errors import InputError

BYTES_PER_DETECTION = 1 << 20
# chardet does not tell code pages apart in a file of mostly ids and numbers, so the others need `--encoding`.
_CANDIDATE_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Text in another code page decodes as cp1252 without an error, but to sequences that no Western word has.
_IMPLAUSIBLE_CP1252 = re.compile(
    rb"""
      (?<![A-Za-z]) [\xc0-\xff]{3} (?![a-z])     # cp1251: a word without an ASCII letter.
    | (?: [\xb0-\xff][\xa1-\xff] ){2}            # GBK: two characters.
    | [\x81-\x83][\x40-\xfc][\x81-\x9f]          # Shift-JIS: a kana and another character.
    | [\x95-\x9f][\x5b-\x60\x7b-\x7e][\x88-\x9f] # Shift-JIS: two kanji, which yield only punctuation.
    | [a-z]{2} [\xb3\xb9\xbf\xec\xf9] [a-z]      # cp1250: a Polish or Czech letter within a word.
    """,
    re.VERBOSE,
)


def detect_encoding(path: str, prefix: bytes) -> str:
    """Identifies a Unicode encoding or cp1252.

    Args:
        path: The file, for the error message.
        prefix: Its first `BYTES_PER_DETECTION` bytes.

    Returns:
        The name of a Python codec.

    Raises:
        InputError: The bytes are not text, or are evidently in another code page.
    """
    result = chardet.detect(prefix, max_bytes=BYTES_PER_DETECTION, include_encodings=_CANDIDATE_ENCODINGS)
    if not result["encoding"]:
        raise InputError(f"{path}: is not text. If it is, name its --encoding.")
    encoding = codecs.lookup(result["encoding"]).name
    if encoding == "cp1252" and _IMPLAUSIBLE_CP1252.search(prefix):
        raise InputError(
            f"{path}: is not UTF-8, and its encoding is uncertain. Save it as UTF-8, or name it, as in "
            "--encoding=cp1252 (Western European), cp1250 (Central European), cp1251 (Cyrillic), "
            "cp932 (Shift-JIS) or gb18030 (GBK)."
        )
    return encoding
