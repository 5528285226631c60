"""Appends JSON lines to a directory that runs read, and that other servers write, at the same time."""

import fcntl
import os
import secrets
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime

from hetmatch_tf.core import storage
from hetmatch_tf.serve import limits

FILE_SUFFIX = ".server.jsonl"
_FILE_ID_BYTES = 4
_MAX_FILE_BYTES = 64 * 1024 * 1024
# The directory's size is measured this often, because other servers add files and the operator deletes them.
_MEASUREMENT_INTERVAL_SECONDS = 60
_TAIL_BYTES = 64 * 1024


class SizeLimitError(OSError):
    """A write would exceed the directory's limit, or leave too little free disk space."""


class LineAppender:
    """Writes the files `DATE/TIME-ID.server.jsonl`, each of which has only whole lines and is never empty.

    A local file grows until the day ends or it is large. An object store cannot append, so there each write
    creates a file. No file is renamed or deleted while it has a line, because a run may be reading it. An
    instance is not thread-safe.
    """

    def __init__(self, directory: str, max_bytes: int, min_free_bytes: int = 0) -> None:
        """Repairs the files whose last write a crash interrupted.

        Args:
            directory: A local or remote directory. It need not exist.
            max_bytes: The limit on the total size of its files.
            min_free_bytes: The space that a write must leave on a local disk.

        Raises:
            OSError: The directory cannot be read.
        """
        self._directory = directory
        self._max_bytes = max_bytes
        self._min_free_bytes = min_free_bytes
        self._is_remote = storage.is_remote(directory)
        self._path = ""
        self._file_bytes = 0
        self._total_bytes = 0
        self._next_measurement_time = 0.0
        if not self._is_remote:
            for path in self._list_own_files():
                # The server that can write a file repairs it.
                with suppress(PermissionError, FileNotFoundError):
                    _remove_incomplete_line(path)

    def append_lines(self, content: bytes) -> None:
        """Stores all the lines durably, or none of them.

        Args:
            content: One or more lines, each with a line feed.

        Raises:
            OSError: The write failed or would exceed a limit.
        """
        self._validate_size(len(content))
        now = datetime.now(UTC)
        day_directory = f"{self._directory}/{now:%Y-%m-%d}"
        # After a failed write, the next one starts a new file.
        path, self._path = self._path, ""
        is_current = path.startswith(day_directory) and self._file_bytes < _MAX_FILE_BYTES
        if self._is_remote or not is_current or not _append_if_exists(path, content):
            path = f"{day_directory}/{now:%H%M%S}-{secrets.token_hex(_FILE_ID_BYTES)}{FILE_SUFFIX}"
            self._create_file(path, content)
            self._file_bytes = 0
        self._path = path
        self._file_bytes += len(content)
        self._total_bytes += len(content)

    def _list_own_files(self) -> list[str]:
        day_directories = [f"{self._directory}/{name}" for name in storage.list_names(self._directory)]
        paths = [
            f"{directory}/{name}" for directory in day_directories for name in storage.list_names(directory)
        ]
        return [path for path in paths if path.endswith(FILE_SUFFIX)]

    def _validate_size(self, byte_count: int) -> None:
        if time.monotonic() >= self._next_measurement_time:
            # A file that is deleted during the listing postpones the measurement.
            with suppress(FileNotFoundError):
                self._total_bytes = sum(file.size for file in storage.list_files(self._directory))
                self._next_measurement_time = time.monotonic() + _MEASUREMENT_INTERVAL_SECONDS
        if self._total_bytes + byte_count > self._max_bytes:
            limit = limits.format_mebibytes(self._max_bytes)
            raise SizeLimitError(f"The directory has reached --max_feedback_mb, which is {limit}.")
        if self._min_free_bytes and not self._is_remote:
            free_bytes = shutil.disk_usage(os.path.dirname(self._directory)).free
            if free_bytes - byte_count < self._min_free_bytes:
                raise SizeLimitError(
                    f"The disk has under {limits.format_mebibytes(self._min_free_bytes)} free."
                )

    def _create_file(self, path: str, content: bytes) -> None:
        with storage.create_file(path) as stream:
            stream.write(content)
            if not self._is_remote:
                stream.flush()
                os.fsync(stream.fileno())
        if not self._is_remote:
            _sync_directory(os.path.dirname(path))


def _append_if_exists(path: str, content: bytes) -> bool:
    """Returns False if the file has been moved or deleted. A failed write is undone."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return False
    with open(descriptor, "ab", buffering=0) as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        initial_size = os.fstat(descriptor).st_size
        try:
            remainder = memoryview(content)
            while remainder:
                remainder = remainder[stream.write(remainder) :]
            os.fsync(descriptor)
        except OSError:
            stream.truncate(initial_size)
            raise
    return True


def _remove_incomplete_line(path: str) -> None:
    with open(path, "r+b") as stream:
        # This waits for a write that another server has in progress.
        fcntl.flock(stream, fcntl.LOCK_EX)
        size = stream.seek(0, os.SEEK_END)
        complete_size = 0
        for tail_end in range(size, 0, -_TAIL_BYTES):
            tail_start = stream.seek(max(tail_end - _TAIL_BYTES, 0))
            line_end = stream.read(tail_end - tail_start).rfind(b"\n") + 1
            if line_end:
                complete_size = tail_start + line_end
                break
        if complete_size == 0:
            storage.remove_file(path)
        elif complete_size < size:
            stream.truncate(complete_size)


def _sync_directory(directory: str) -> None:
    """Makes a new file's name durable, on the file systems that can."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
