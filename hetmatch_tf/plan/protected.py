"""Reads the list of keywords that are never paused."""

import codecs
import re

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.text.normalization import normalize_keyword

MAX_FILE_MEBIBYTES = 16
_MAX_FILE_BYTES = MAX_FILE_MEBIBYTES * 2**20
# The punctuation of [exact], "phrase" and +broad +keywords.
_MATCH_TYPE_PUNCTUATION = re.compile(r'^["\[]+|["\]]+$|(?<![^\s])\+(?=\w)')


def read_protected_keywords(path: str) -> list[str]:
    """Reads a text file with one keyword per line.

    Args:
        path: A UTF-8 or UTF-16 file. An empty string gives no keywords.

    Returns:
        The sorted, normalized keywords. Each is listed as written and without match type punctuation.

    Raises:
        InputError: The file cannot be read, is too large or has another encoding.
    """
    if not path:
        return []
    keywords = set()
    for line in _read_text(path).splitlines():
        keyword = normalize_keyword(line)
        keywords.add(keyword)
        keywords.add(_MATCH_TYPE_PUNCTUATION.sub("", keyword).strip())
    keywords.discard("")
    return sorted(keywords)


def _read_text(path: str) -> str:
    try:
        with storage.open_file(storage.resolve_path(path)) as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path}: {cause}. --protected must name a file of keywords.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path}: the --protected file must be at most {MAX_FILE_MEBIBYTES} MiB.")

    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf_16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: the --protected file is not UTF-8 or UTF-16. Save it as UTF-8.") from None
