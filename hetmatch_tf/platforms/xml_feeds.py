"""Reads the records of an XML feed as a stream, without building the document's tree.

A first pass finds the element that is a record, whatever the root element is. It usually ends after one
block. A second pass collects the attributes and the child elements of each record.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lxml import etree

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.delimited import validate_column_count
from hetmatch_tf.logs.file_snapshot import FileSnapshot
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.platforms.column_mapping import ColumnMapping
from hetmatch_tf.platforms.layout import detect_layout
from hetmatch_tf.platforms.markup import INLINE_TAGS
from hetmatch_tf.platforms.record_sheets import convert_records, create_sheet
from hetmatch_tf.platforms.sheets import Sheet

# These take precedence over other elements with an id and a title, such as a shop's categories.
_RECORD_TAGS = ("item", "entry", "product", "offer", "shopitem", "row")
# An Atom entry has both its own `id` and Merchant Center's.
_MERCHANT_NAMESPACE = "{http://base.google.com/ns/1.0}"
_MAX_DEPTH = 100
_MAX_DISTINCT_TAG_COUNT = 10_000
# Bounds the size of one text, comment or attribute. The parser's own limit is 10 MB.
_MAX_BYTES_BETWEEN_TAGS = 1 << 23
_BYTES_PER_PARSER_CALL = 1 << 16


def read_feed(path: str, encoding: str, mapping: ColumnMapping) -> Sheet:
    """Reads an XML file, plain or gzipped.

    Args:
        path: The file.
        encoding: The value of `--encoding`. If it is empty, the file's own declaration applies.
        mapping: The entries of `--columns`.

    Returns:
        The sheet. The 1-based index of a record serves as its line number.

    Raises:
        InputError: The file is not XML, exceeds a limit, or has no recognized records.
    """
    survey = _StructureSurvey(path, mapping)
    for _ in _parse_blocks(path, encoding, survey):
        if survey.has_conventional_record():
            break
    collector = _RecordCollector(path, survey.select_record_tag())
    size = sum(_parse_blocks(path, encoding, collector))
    sheet = create_sheet(path, convert_records(path, collector.records, size), mapping)
    return replace(sheet, default_decimal_mark="")


class _ParserTarget:
    """The base of the handlers of the parser's events. It enforces the limit on nesting.

    Attributes:
        bytes_since_tag: The number of bytes that have been parsed since the last start tag.
    """

    def __init__(self, path: str) -> None:
        self.bytes_since_tag = 0
        self._path = path
        self._open_tags: list[str] = []

    def close(self) -> None:
        """Handles the end of the document."""

    def _push_tag(self, name: str) -> str:
        """Records a start tag, and returns it without its namespace."""
        self.bytes_since_tag = 0
        self._open_tags.append(_remove_namespace(name))
        if len(self._open_tags) > _MAX_DEPTH:
            raise InputError(f"{self._path}: has elements nested over the limit of {_MAX_DEPTH} levels.")
        return self._open_tags[-1]


@dataclass
class _ElementSummary:
    """The elements with one tag: the depth of the first, their number, and their attributes and children."""

    depth: int
    count: int = 0
    keys: dict[str, None] = field(default_factory=dict)


class _StructureSurvey(_ParserTarget):
    """Finds the tag of the records."""

    def __init__(self, path: str, mapping: ColumnMapping) -> None:
        super().__init__(path)
        self._mapping = mapping
        self._summaries: dict[str, _ElementSummary] = {}

    def start(self, name: str, attributes: dict[str, str]) -> None:
        """Handles a start tag."""
        tag = self._push_tag(name)
        if len(self._open_tags) > 1:
            parent_keys = self._summaries[self._open_tags[-2]].keys
            parent_keys[tag] = None
            validate_column_count(self._path, len(parent_keys))
        summary = self._summaries.setdefault(tag, _ElementSummary(len(self._open_tags)))
        summary.count += 1
        summary.keys |= dict.fromkeys(map(_remove_namespace, attributes))
        validate_column_count(self._path, len(summary.keys))
        if len(self._summaries) > _MAX_DISTINCT_TAG_COUNT:
            raise InputError(f"{self._path}: has over {_MAX_DISTINCT_TAG_COUNT:,} distinct tags.")

    def end(self, _name: str) -> None:
        """Handles an end tag."""
        self._open_tags.pop()

    def has_conventional_record(self) -> bool:
        """Tests whether an element with one of `_RECORD_TAGS` has recognized fields."""
        return any(tag.lower() in _RECORD_TAGS and self._is_recognized(tag) for tag in self._summaries)

    def select_record_tag(self) -> str:
        """Returns the most probable tag. If none has recognized fields, it serves the error message."""

        def rank_tag(tag: str) -> tuple[bool, bool, bool, int, int]:
            summary = self._summaries[tag]
            is_conventional = tag.lower() in _RECORD_TAGS
            is_repeated = summary.count > 1
            if self._is_recognized(tag):
                return True, is_conventional, is_repeated, -summary.depth, summary.count
            return False, is_conventional, is_repeated and bool(summary.keys), len(summary.keys), 0

        return max(self._summaries, key=rank_tag)

    def _is_recognized(self, tag: str) -> bool:
        return detect_layout(list(self._summaries[tag].keys), self._mapping) is not None


class _RecordCollector(_ParserTarget):
    """Collects the outermost elements that have a tag.

    Attributes:
        records: For each record so far, the text of each attribute and child element. Of several children
            with one tag, the first is kept.
    """

    def __init__(self, path: str, record_tag: str) -> None:
        super().__init__(path)
        self.records: list[dict[str, str]] = []
        self._record_tag = record_tag
        self._record_depth = 0  # Zero outside a record.
        self._children: list[tuple[str, list[str]]] = []

    def start(self, name: str, attributes: dict[str, str]) -> None:
        """Handles a start tag."""
        tag = self._push_tag(name)
        if not self._record_depth:
            if tag == self._record_tag:
                self._record_depth = len(self._open_tags)
                self._children = [(key, [value]) for key, value in attributes.items()]
        elif len(self._open_tags) == self._record_depth + 1:
            self._children.append((name, []))
        elif tag not in INLINE_TAGS:
            self.data(" ")

    def end(self, _name: str) -> None:
        """Handles an end tag."""
        if len(self._open_tags) == self._record_depth:
            self._children.sort(key=lambda child: not child[0].startswith(_MERCHANT_NAMESPACE))
            record: dict[str, str] = {}
            for name, texts in self._children:
                record.setdefault(_remove_namespace(name), "".join(texts))
            self.records.append(record)
            self._record_depth = 0
        self._open_tags.pop()

    def data(self, text: str) -> None:
        """Handles text."""
        if 0 < self._record_depth < len(self._open_tags):
            _, texts = self._children[-1]
            texts.append(text)


def _remove_namespace(name: str) -> str:
    return name.rpartition("}")[2]


def _parse_blocks(path: str, encoding: str, target: _ParserTarget) -> Iterator[int]:
    """Sends the parser's events to `target`, and yields the size of each block that has been parsed."""
    # The parser reads no external entity, and limits the expansion of internal ones.
    parser = etree.XMLParser(
        target=target, resolve_entities="internal", encoding="utf-8" if encoding else None
    )
    try:
        for block in _read_blocks(path, encoding):
            target.bytes_since_tag += len(block)
            parser.feed(block)
            if target.bytes_since_tag > _MAX_BYTES_BETWEEN_TAGS:
                raise InputError(
                    f"{path}: has a text or a tag over the limit of {_MAX_BYTES_BETWEEN_TAGS:,} bytes."
                )
            yield len(block)
        parser.close()
    except etree.XMLSyntaxError as error:
        is_encoding_error = error.code in (
            etree.ErrorTypes.ERR_INVALID_ENCODING,
            etree.ErrorTypes.ERR_UNSUPPORTED_ENCODING,
        )
        hint = " Name the file's --encoding." if is_encoding_error else ""
        raise InputError(f"{path}: cannot be read as XML: {' '.join(error.msg.split())}.{hint}") from None


def _read_blocks(path: str, encoding: str) -> Iterator[bytes]:
    """Yields the decompressed bytes, which are converted to UTF-8 only if `encoding` is set."""
    file = TextFile.from_path(path, encoding) if encoding else TextFile(FileSnapshot.from_path(path), "utf-8")
    blocks = file.read_blocks(block_size=_BYTES_PER_PARSER_CALL)
    # Feeds that a template generates often have a blank line before the declaration, which XML forbids.
    first_block = next(blocks, b"")
    if first_block.startswith(codecs.BOM_UTF8):
        yield codecs.BOM_UTF8 + first_block.removeprefix(codecs.BOM_UTF8).lstrip()
    else:
        yield first_block.lstrip()
    yield from blocks
