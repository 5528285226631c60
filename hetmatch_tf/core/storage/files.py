"""Lists, reads, writes and deletes individual files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hetmatch_tf.core.storage.paths import get_store, is_remote
from hetmatch_tf.core.storage.store import FileInfo
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory

_TEMPORARY_FILE_PATTERN = re.compile(r"/\.[^/]*\.[0-9a-f]{12}\.tmp$")
_TEMPORARY_SUFFIX_BYTES = 6


def list_files(directory: str) -> list[FileInfo]:
    """Lists a directory recursively.

    Args:
        directory: A local or remote path. It need not exist.

    Returns:
        Every file below it, sorted by path.

    Raises:
        OSError: The store cannot list `directory`.
    """
    files = []
    if is_remote(directory):
        files = get_store(directory).list_files(directory)
    else:
        for parent, _, names in os.walk(directory, followlinks=True):
            for name in names:
                status = os.stat(f"{parent}/{name}")
                files.append(FileInfo(f"{parent}/{name}", status.st_size, status.st_mtime))
    return sorted(files, key=lambda file: file.path)


def list_relative_files(directory: str) -> dict[str, FileInfo]:
    """Lists a directory recursively, by relative path.

    Args:
        directory: A local or remote path. It need not exist.

    Returns:
        Every file below it, by its path relative to `directory`.
    """
    return {file.path.removeprefix(f"{directory}/"): file for file in list_files(directory)}


def list_names(directory: str) -> list[str]:
    """Lists one level of a directory.

    Args:
        directory: A local or remote path. It need not exist.

    Returns:
        The sorted names of its files and subdirectories.

    Raises:
        OSError: The store cannot list `directory`.
    """
    if is_remote(directory):
        return sorted(get_store(directory).list_names(directory))
    return sorted(os.listdir(directory)) if os.path.isdir(directory) else []


def path_exists(path: str) -> bool:
    """Tests for a file or a directory.

    Args:
        path: A local or remote path.

    Returns:
        Whether it exists. A remote directory exists if it contains a file.
    """
    if is_remote(path):
        return get_store(path).has_path(path)
    return os.path.exists(path)


def open_file(path: str) -> BinaryIO:
    """Opens a file for reading.

    Args:
        path: A local or remote file.

    Returns:
        A seekable stream of its bytes, not decompressed.

    Raises:
        OSError: The file cannot be opened.
    """
    if is_remote(path):
        return get_store(path).open_file(path)
    return open(path, "rb")


def read_bytes(path: str) -> bytes:
    """Reads a whole file, without a separate request for its size.

    Args:
        path: A local or remote file.

    Returns:
        Its content, not decompressed.

    Raises:
        FileNotFoundError: `path` does not exist.
    """
    return get_store(path).read_bytes(path) if is_remote(path) else Path(path).read_bytes()


@contextmanager
def create_file(path: str) -> Iterator[BinaryIO]:
    """Writes a file atomically, so that a retried or killed task leaves no partial file.

    Args:
        path: The file to create or replace. Missing parent directories are created.

    Yields:
        A binary stream. The file appears when the block ends.
    """
    if is_remote(path):
        with create_temporary_directory() as spool_directory:
            spool_path = f"{spool_directory}/upload"
            with open(spool_path, "wb") as stream:
                yield stream
            get_store(path).upload_file(spool_path, path)
        return
    directory, name = os.path.split(os.path.abspath(path))
    os.makedirs(directory, exist_ok=True)
    temporary_path = Path(directory, f".{name}.{os.urandom(_TEMPORARY_SUFFIX_BYTES).hex()}.tmp")
    try:
        with temporary_path.open("wb") as stream:
            yield stream
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_file(path: str) -> None:
    """Deletes a file.

    Args:
        path: A local or remote file. It need not exist.
    """
    if is_remote(path):
        get_store(path).remove_file(path)
    else:
        Path(path).unlink(missing_ok=True)


def remove_temporary_files(directory: str) -> None:
    """Deletes the temporary files of `create_file` calls that were killed.

    Args:
        directory: The directory to search recursively.
    """
    if is_remote(directory):
        return
    for file in list_files(directory):
        if _TEMPORARY_FILE_PATTERN.search(file.path):
            remove_file(file.path)
