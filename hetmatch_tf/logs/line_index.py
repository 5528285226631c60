"""Random access to the lines of a large text, without copying it."""

from collections.abc import Sequence
from typing import overload

import numpy as np
import polars as pl
import pyarrow as pa

_BYTE_ORDER_MARK = "\ufeff"
_LINE_END_CHARACTERS = "\n\r\x1a"
# Each temporary mask fits in the processor's cache.
_BYTES_PER_SCAN = 1 << 18
_LINES_PER_SCAN = 1 << 12


class LineIndex(Sequence[str]):
    """The lines of a text, as `trim_line` returns them. Only those that are accessed are decoded.

    Attributes:
        content: The text as UTF-8, with U+FFFD in place of invalid bytes.
        offsets: The start of each line in `content`, followed by the end of the last.
        raw_lines: A string series of the lines, each with its terminator.
    """

    def __init__(self, content: bytes) -> None:
        try:
            self._build_index(content)
        except pa.ArrowInvalid:
            self._build_index(content.decode(errors="replace").encode())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...

    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return [self[line_index] for line_index in range(len(self))[index]]
        return trim_line(self.content[self.offsets[index] : self.offsets[index + 1]].decode())

    def count_character(self, character: str) -> np.ndarray:
        """Counts one character in each line.

        Args:
            character: An ASCII character.

        Returns:
            One integer for each line.
        """
        counts = np.zeros(len(self), np.uint32)
        if character.encode() not in self.content:
            return counts
        data = np.frombuffer(self.content, np.uint8)
        for start in range(0, len(self), _LINES_PER_SCAN):
            offsets = self.offsets[start : start + _LINES_PER_SCAN + 1]
            is_match = (data[offsets[0] : offsets[-1]] == ord(character)).view(np.uint8)
            line_starts = offsets[:-1] - offsets[0]
            counts[start : start + _LINES_PER_SCAN] = np.add.reduceat(is_match, line_starts, dtype=np.uint32)
        return counts

    def find_crlf_lines(self) -> np.ndarray:
        """Finds the lines that end with a carriage return and a line feed.

        Returns:
            A Boolean for each line.
        """
        return self.raw_lines.str.ends_with("\r\n").to_numpy()

    def _build_index(self, content: bytes) -> None:
        """Sets the attributes, or raises `pa.ArrowInvalid` if `content` is not UTF-8."""
        data = np.frombuffer(content, np.uint8)
        boundaries = [np.zeros(1, np.int64)]
        for start in range(0, len(data), _BYTES_PER_SCAN):
            boundaries.append(
                np.flatnonzero(data[start : start + _BYTES_PER_SCAN] == ord("\n")) + (start + 1)
            )
        if content and not content.endswith(b"\n"):
            boundaries.append(np.array([len(content)], np.int64))
        self.content = content
        self.offsets = np.concatenate(boundaries)
        lines = pa.LargeStringArray.from_buffers(len(self), pa.py_buffer(self.offsets), pa.py_buffer(content))
        lines.validate(full=True)
        self.raw_lines = pl.Series("text", lines)


def trim_line(line: str) -> str:
    """Removes a byte-order mark, the line terminator, and the DOS end-of-file character.

    Args:
        line: One line of text.

    Returns:
        The remaining text.
    """
    return line.removeprefix(_BYTE_ORDER_MARK).rstrip(_LINE_END_CHARACTERS)


def trim_lines(lines: pl.Series) -> pl.Series:
    """Applies `trim_line` to a column.

    Args:
        lines: Lines of text.

    Returns:
        The remaining texts.
    """
    return lines.str.strip_prefix(_BYTE_ORDER_MARK).str.strip_chars_end(_LINE_END_CHARACTERS)
