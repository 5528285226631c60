"""Fixes the bytes of a file that a command reads, although another process may append to or replace it."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Self, cast

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError

_BYTES_PER_END = 1 << 16
_BYTES_PER_BLOCK = 1 << 22


@dataclass(frozen=True)
class FileSnapshot:
    """The bytes that a file had when it was first opened. Bytes that are appended later are not read.

    Attributes:
        path: The path of the file.
        size: Its size in bytes at that time.
        checksum: The CRC-32 of both ends of those bytes, which hold a CSV header or a Parquet footer.
    """

    path: str
    size: int
    checksum: int

    @classmethod
    def from_path(cls, path: str) -> Self:
        """Records the current state of a file.

        Args:
            path: A local or remote file.

        Returns:
            The snapshot.

        Raises:
            InputError: The file cannot be read.
        """
        with convert_read_errors(path), storage.open_file(path) as stream:
            size = _get_size(stream)
            return cls(path, size, _compute_checksum(stream, size))

    @contextmanager
    def open_stream(self) -> Iterator[BinaryIO]:
        """Opens the first `size` bytes.

        Yields:
            A seekable stream.

        Raises:
            InputError: The file cannot be opened, or a read in the `with` block fails.
        """
        with convert_read_errors(self.path), storage.open_file(self.path) as stream:
            yield cast(BinaryIO, _PrefixStream(stream, self.size))

    def read_blocks(self) -> Iterator[bytes]:
        """Reads the first `size` bytes.

        Yields:
            Consecutive blocks, not decompressed.

        Raises:
            InputError: The file cannot be read, or has been replaced.
        """
        with self.open_stream() as stream:
            while block := stream.read(_BYTES_PER_BLOCK):
                yield block
            self.validate_ends(stream)

    def has_grown(self) -> bool:
        """Tests whether bytes have been appended.

        Returns:
            Whether the file is now larger than `size`.

        Raises:
            InputError: The file cannot be read.
        """
        with convert_read_errors(self.path), storage.open_file(self.path) as stream:
            return _get_size(stream) > self.size

    def validate_ends(self, stream: BinaryIO) -> None:
        """Checks that a stream has the snapshot's first and last bytes.

        Args:
            stream: The result of `open_stream`. Its position changes.

        Raises:
            InputError: The file has been replaced or truncated.
        """
        if _compute_checksum(stream, self.size) != self.checksum:
            raise create_changed_file_error(self.path)


class _PrefixStream(io.BufferedIOBase):
    """A read-only view of the first `size` bytes of a seekable stream."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream = stream
        self._size = size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self._stream.seek(self._size + offset)
        else:
            self._stream.seek(offset, whence)
        return self._stream.tell()

    def read(self, size: int | None = -1) -> bytes:
        remaining_size = max(self._size - self._stream.tell(), 0)
        return self._stream.read(remaining_size if size is None or size < 0 else min(size, remaining_size))

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)


def create_changed_file_error(path: str) -> InputError:
    """Describes a file whose bytes differ from those that the command has already read.

    Args:
        path: The file.

    Returns:
        The error to raise.
    """
    return InputError(
        f"{path}: was replaced or edited while it was being read. Repeat the command when it is complete."
    )


@contextmanager
def convert_read_errors(path: str) -> Iterator[None]:
    """Converts an I/O, decompression or decoding error in the `with` block.

    Args:
        path: The file or the directory to name in the message.

    Raises:
        InputError: The block raised such an error.
    """
    try:
        yield
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _get_size(stream: BinaryIO) -> int:
    stream.seek(0, io.SEEK_END)
    return stream.tell()


def _compute_checksum(stream: BinaryIO, size: int) -> int:
    end_size = min(size, _BYTES_PER_END)
    checksum = 0
    for offset in sorted({0, size - end_size}):
        stream.seek(offset)
        checksum = zlib.crc32(stream.read(end_size), checksum)
    return checksum
