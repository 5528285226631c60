"""Converts the HTML in a catalogue's titles and descriptions to plain text."""

import html
import html.entities
import re

import polars as pl
from lxml import etree
from lxml.html import defs

from hetmatch_tf.text.normalization import map_distinct_values

# These tags may occur inside a word. Every other tag separates words.
INLINE_TAGS = frozenset(("a", "b", "big", "em", "font", "i", "small", "span", "strong", "sub", "sup", "u"))
_NON_TEXT_TAGS = ("script", "style", "head", "template")
# Text is parsed as HTML only if it has a comment, an end tag, or a start tag that HTML defines with no
# attribute or with an assigned one. "a < b", "a<b and c>d" and "size <XL>" therefore do not change.
_TAG_PATTERN = re.compile(
    rf"(?i)<!--|</[a-z][a-z0-9:]*\s*>|<(?:{'|'.join(sorted(defs.tags))})(?:\s*/?>|\s+[a-z:-]+\s*=)"
)
# The semicolon is required, so that "cut&copy" does not change.
_ENTITY_PATTERN = re.compile(r"&(?:[a-zA-Z][a-zA-Z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});")
# Each program that handles a feed may escape its markup once more.
_MAX_ESCAPE_LEVELS = 4


def strip_markup(texts: pl.Series) -> pl.Series:
    """Removes tags, comments, scripts and styles, and decodes character references.

    Args:
        texts: A string column. Its markup may be escaped, as in "&lt;p&gt;".

    Returns:
        The plain texts. A value with markup has its whitespace collapsed, and becomes null if no text
        remains. Other values do not change.
    """
    has_markup = texts.str.contains(_TAG_PATTERN.pattern) | texts.str.contains(_ENTITY_PATTERN.pattern)
    indices = has_markup.arg_true()
    if indices.is_empty():
        return texts
    return texts.clone().scatter(indices, map_distinct_values(texts.gather(indices), _convert_to_plain_text))


def _convert_to_plain_text(text: str) -> str:
    for _ in range(_MAX_ESCAPE_LEVELS):
        text = _extract_text(text) if _TAG_PATTERN.search(text) else _ENTITY_PATTERN.sub(_decode_entity, text)
    return " ".join(text.split())


def _decode_entity(match: re.Match[str]) -> str:
    """Decodes a character reference. `html.unescape` alone would also decode a prefix of an unknown name."""
    reference = match[0]
    if reference.startswith("&#"):
        return html.unescape(reference)
    return html.entities.html5.get(reference.removeprefix("&"), reference)


def _extract_text(markup: str) -> str:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    root = etree.fromstring(f"<body>{markup}".encode(), parser)
    etree.strip_elements(root, *_NON_TEXT_TAGS, with_tail=False)
    texts = []
    for event, element in etree.iterwalk(root, events=("start", "end")):
        if element.tag not in INLINE_TAGS:
            texts.append(" ")
        texts.append((element.text if event == "start" else element.tail) or "")
    return "".join(texts)
