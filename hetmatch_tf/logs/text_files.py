"""Reads a text file, plain or gzipped, as UTF-8 bytes in ranges of whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO, Self, cast

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import file_part
from hetmatch_tf.logs.batch import LINE_COLUMN
from hetmatch_tf.logs.encodings import BYTES_PER_DETECTION, detect_encoding
from hetmatch_tf.logs.file_snapshot import FileSnapshot, create_changed_file_error
from hetmatch_tf.logs.line_index import LineIndex, trim_lines

BYTES_PER_BLOCK = 1 << 22
BYTES_PER_SAMPLE = 1 << 18
_BYTES_PER_PART = 1 << 26
_MAX_LINE_BYTES = 1 << 20
# Logs compress by a factor of about 5 to 20, and one repeated line by several hundred. A gzip file may exceed
# the ratio only while its text is small enough for every command to hold in memory.
MAX_COMPRESSION_RATIO = 100
_MAX_BYTES_AT_ANY_RATIO = 1 << 26
_MAX_LINES_AT_ANY_RATIO = 1_000_000
# A span in which no record boundary is found ends at a line feed once it is this many times too large.
_MAX_SPAN_OVERSIZE_FACTOR = 2
_BYTES_PER_TAIL = 1 << 11


@dataclass(frozen=True)
class Span:
    """A range of whole lines.

    Attributes:
        start: The offset of the first byte, in the text as UTF-8.
        size: The length in UTF-8 bytes.
        first_line: The 1-based number of the first line.
        line_count: The number of lines.
        checksum: The CRC-32 of the UTF-8 bytes.
        is_unterminated: Whether the last line has no line feed, which is possible only at the end of a file.
        tail: The last `_BYTES_PER_TAIL` bytes of the file. Only its last span has them.
    """

    start: int
    size: int
    first_line: int
    line_count: int
    checksum: int
    is_unterminated: bool = False
    tail: bytes = b""


@dataclass(frozen=True)
class TextFile:
    """A text file and its encoding. All offsets count bytes of the decompressed text as UTF-8.

    Attributes:
        snapshot: The bytes to read. A name that ends in `.gz` means gzip.
        encoding: The name of a Python codec.
        line_terminator: The byte that ends each line.
        decoded_copy: An uncompressed UTF-8 copy that `read_range` uses instead, because it is seekable.
    """

    snapshot: FileSnapshot
    encoding: str
    line_terminator: bytes = b"\n"
    decoded_copy: "TextFile | None" = None

    @classmethod
    def from_path(cls, path: str, encoding: str) -> Self:
        """Detects the encoding and the line terminator from the start of a file.

        Args:
            path: The file.
            encoding: The value of `--encoding`. If it is empty, the encoding is detected.

        Returns:
            The file.

        Raises:
            InputError: The file cannot be read, is not text, or needs `encoding`.
        """
        snapshot = FileSnapshot.from_path(path)
        with _open_stream(snapshot) as stream:
            prefix = stream.read(BYTES_PER_DETECTION)
        codec_name = codecs.lookup(encoding or detect_encoding(path, prefix)).name
        if codec_name in ("ascii", "utf-8-sig"):
            codec_name = "utf-8"
        # Classic Mac OS programs end lines with a carriage return alone.
        has_bare_carriage_returns = prefix.count(b"\r") > 2 * prefix.count(b"\n")
        return cls(snapshot, codec_name, b"\r" if has_bare_carriage_returns else b"\n")

    @property
    def path(self) -> str:
        """The path of the file."""
        return self.snapshot.path

    @property
    def uses_code_page(self) -> bool:
        """Whether the encoding is not a Unicode one. Code pages cannot be detected reliably."""
        return not self.encoding.startswith("utf")

    @property
    def is_gzipped(self) -> bool:
        """Whether the file is compressed."""
        return _is_gzipped(self.path)

    @property
    def is_seekable(self) -> bool:
        """Whether a range can be read without decoding everything before it."""
        return self.encoding == "utf-8" and not self.is_gzipped

    def create_decoded_copy(self, path: str) -> Self:
        """Writes the text as uncompressed UTF-8.

        Args:
            path: Where to write the copy.

        Returns:
            This file with `decoded_copy` set. Messages still name the original path.
        """
        with storage.create_file(path) as stream:
            for block in self.read_blocks():
                stream.write(block)
        return replace(self, decoded_copy=TextFile(FileSnapshot.from_path(path), "utf-8"))

    def read_blocks(self, start: int = 0, block_size: int | None = None) -> Iterator[bytes]:
        """Reads the text to its end.

        Args:
            start: The offset to start at.
            block_size: The approximate size of each block. The default is `BYTES_PER_BLOCK`.

        Yields:
            Consecutive blocks of UTF-8, in which a line feed ends each line.

        Raises:
            InputError: The file cannot be read, or is a gzip file that expands beyond the limit.
        """
        blocks = self._decode_blocks(start, BYTES_PER_BLOCK if block_size is None else block_size)
        return _limit_expansion(self.snapshot, blocks) if self.is_gzipped else blocks

    def _decode_blocks(self, start: int, block_size: int) -> Iterator[bytes]:
        with _open_stream(self.snapshot) as stream:
            if self.encoding == "utf-8":
                stream.seek(start)
                while block := stream.read(block_size):
                    yield block if self.line_terminator == b"\n" else block.replace(b"\r", b"\n")
                return
            decoder = io.TextIOWrapper(stream, self.encoding, errors="replace")
            bytes_to_skip = start
            while block := decoder.read(block_size).encode():
                if bytes_to_skip < len(block):
                    yield block[bytes_to_skip:]
                bytes_to_skip = max(bytes_to_skip - len(block), 0)

    def read_range(self, start: int, size: int) -> bytes:
        """Reads a range of the text.

        Args:
            start: The offset of the first byte.
            size: The number of bytes.

        Returns:
            UTF-8 bytes, fewer than `size` if the text ends first.

        Raises:
            InputError: The file cannot be read.
        """
        source = self.decoded_copy or self
        blocks = []
        # The size of a seekable file is known, so one read suffices.
        block_size = size if source.is_seekable else min(size, BYTES_PER_BLOCK)
        for block in source.read_blocks(start, block_size):
            blocks.append(block[:size])
            size -= len(blocks[-1])
            if not size:
                break
        return b"".join(blocks)

    def split_into_spans(
        self, start: int, first_line: int, find_record_end: Callable[[bytes], int]
    ) -> list[Span]:
        """Divides the text into spans of bounded size that end at record boundaries.

        Args:
            start: The offset of the first record.
            first_line: The 1-based line number at `start`.
            find_record_end: Returns an offset in a block at which a record ends, or 0 if it finds none.

        Returns:
            Consecutive spans that cover the text from `start`. There is at least one.

        Raises:
            InputError: The file cannot be read, or a line is too long.
        """
        spans = []
        size = 0
        line_count = 0
        quote_count = 0
        checksum = 0
        tail = b""
        partial_line_size = 0  # The number of bytes since the last line feed.
        for block in self.read_blocks(start):
            has_line_feed = b"\n" in block
            continuation_size = block.index(b"\n") if has_line_feed else len(block)
            if partial_line_size + continuation_size > _MAX_LINE_BYTES:
                raise InputError(
                    f"{self.path}: line {first_line + line_count:,} is over the limit of "
                    f"{_MAX_LINE_BYTES:,} bytes."
                )
            if has_line_feed:
                partial_line_size = len(block) - block.rindex(b"\n") - 1
            else:
                partial_line_size += len(block)
            size += len(block)
            line_count += _count_byte(block, b"\n")
            tail = (tail + block[-_BYTES_PER_TAIL:])[-_BYTES_PER_TAIL:]

            fill_ratio = max(size / _BYTES_PER_PART, line_count / file_part.ROWS_PER_PART)
            record_end = find_record_end(block) if fill_ratio >= 1 else 0
            if not record_end and fill_ratio >= _MAX_SPAN_OVERSIZE_FACTOR:
                record_end = _find_unquoted_line_end(block, quote_count)
            quote_count += _count_byte(block, b'"')
            if record_end:
                remaining_size = len(block) - record_end
                remaining_line_count = block.count(b"\n", record_end)
                checksum = zlib.crc32(block[:record_end], checksum)
                span = Span(
                    start, size - remaining_size, first_line, line_count - remaining_line_count, checksum
                )
                spans.append(span)
                start += span.size
                first_line += span.line_count
                size = remaining_size
                line_count = remaining_line_count
                quote_count = block.count(b'"', record_end)
                checksum = 0
            checksum = zlib.crc32(block[record_end:], checksum)

        if partial_line_size:
            line_count += 1
        if size or not spans:
            spans.append(Span(start, size, first_line, line_count, checksum, partial_line_size > 0))
        spans[-1] = replace(spans[-1], tail=tail)
        return spans


@dataclass(frozen=True)
class TextPart:
    """The base of the `FilePart` classes for text formats.

    Attributes:
        file: The file.
        span: The part's lines.
    """

    file: TextFile
    span: Span

    @property
    def path(self) -> str:
        """The path of the file."""
        return self.file.path

    @property
    def snapshot(self) -> FileSnapshot:
        """The bytes of the file that are read."""
        return self.file.snapshot

    @property
    def estimated_row_count(self) -> int:
        """The number of lines."""
        return self.span.line_count

    def read_bytes(self, sample_only: bool) -> bytes:
        """Reads the part's text.

        Args:
            sample_only: Whether to read only the whole lines in the first `BYTES_PER_SAMPLE` bytes.

        Returns:
            UTF-8, which is not validated. A last line without a line feed is omitted if the file has grown,
            because it was incomplete.

        Raises:
            InputError: The file cannot be read, or the part's bytes have changed.
        """
        size = min(self.span.size, BYTES_PER_SAMPLE) if sample_only else self.span.size
        content = self.file.read_range(self.span.start, size)
        is_whole_span = size == self.span.size
        if is_whole_span and zlib.crc32(content) != self.span.checksum:
            raise create_changed_file_error(self.path)
        if not is_whole_span or (self.span.is_unterminated and self.snapshot.has_grown()):
            return content[: content.rfind(b"\n") + 1]
        return content

    def read_lines(self, sample_only: bool) -> pl.DataFrame:
        """Reads the part's lines.

        Args:
            sample_only: As for `read_bytes`.

        Returns:
            The columns `LINE_COLUMN` and `text`. Bytes that are invalid in the encoding become U+FFFD.

        Raises:
            InputError: As for `read_bytes`.
        """
        lines = trim_lines(LineIndex(self.read_bytes(sample_only)).raw_lines)
        return lines.to_frame().with_row_index(LINE_COLUMN, self.span.first_line)


def _count_byte(block: bytes, byte: bytes) -> int:
    """Counts with SIMD instructions, which `bytes.count` does not use."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte[0]))


def _find_unquoted_line_end(block: bytes, preceding_quote_count: int) -> int:
    """Returns the offset after the first line feed outside quotation marks, or else after the last one."""
    quote_count = preceding_quote_count
    offset = 0
    for line in io.BytesIO(block[: block.rfind(b"\n") + 1]):
        offset += len(line)
        quote_count += line.count(b'"')
        if quote_count % 2 == 0:
            break
    return offset


def _limit_expansion(snapshot: FileSnapshot, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the blocks of a gzip file, and raises an InputError once they exceed the limit."""
    size = 0
    line_count = 0
    for block in blocks:
        size += len(block)
        line_count += block.count(b"\n")
        is_large = size > _MAX_BYTES_AT_ANY_RATIO or line_count > _MAX_LINES_AT_ANY_RATIO
        if is_large and size > snapshot.size * MAX_COMPRESSION_RATIO:
            raise InputError(
                f"{snapshot.path}: expands from {snapshot.size:,} to at least {size:,} bytes, over the limit "
                f"of {MAX_COMPRESSION_RATIO} times its size. If its content is correct, decompress it first."
            )
        yield block


def _is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


@contextmanager
def _open_stream(snapshot: FileSnapshot) -> Iterator[BinaryIO]:
    """Opens the decompressed bytes, and converts a read error in the `with` block to an InputError."""
    with snapshot.open_stream() as stream:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if _is_gzipped(snapshot.path) else stream
