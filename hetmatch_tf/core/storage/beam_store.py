"""Accesses any other URL scheme through the Beam file system that is registered for it."""

import errno
import functools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.storage.store import FileInfo, StoreError


class BeamStore:
    """A `Store` whose writes are as atomic as those of the scheme's Beam file system.

    Args:
        file_systems: Beam's `FileSystems` class.
    """

    def __init__(self, file_systems: Any) -> None:
        self._file_systems = file_systems

    def list_files(self, directory: str) -> list[FileInfo]:
        """Returns every file below `directory`."""
        with _translate_errors("list", directory):
            (matches,) = self._file_systems.match([f"{directory}/**"])
        return [
            FileInfo(match.path, match.size_in_bytes, match.last_updated_in_seconds)
            for match in matches.metadata_list
        ]

    def list_names(self, directory: str) -> set[str]:
        """Returns the names of the files and subdirectories of `directory`."""
        return {file.path.removeprefix(f"{directory}/").split("/")[0] for file in self.list_files(directory)}

    def has_path(self, path: str) -> bool:
        """Returns whether `path` is a file, or a directory that contains a file."""
        return self._has_file(path) or bool(self.list_files(path))

    def open_file(self, path: str) -> BinaryIO:
        """Returns a seekable stream. Raises `FileNotFoundError` if `path` does not exist."""
        if not self._has_file(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        with _translate_errors("read", path):
            return self._file_systems.open(path, compression_type="uncompressed")

    def read_bytes(self, path: str) -> bytes:
        """Returns the whole file. Raises `FileNotFoundError` if `path` does not exist."""
        with self.open_file(path) as stream, _translate_errors("read", path):
            return stream.read()

    def upload_file(self, local_path: str, path: str) -> None:
        """Creates or replaces `path` with the content of `local_path`."""
        with (
            open(local_path, "rb") as reader,
            _translate_errors("write", path),
            self._file_systems.create(path, compression_type="uncompressed") as writer,
        ):
            shutil.copyfileobj(reader, writer)

    def copy_file(self, source: str, target: str) -> None:
        """Copies a file within this store."""
        with _translate_errors("copy", source):
            self._file_systems.copy([source], [target])

    def remove_file(self, path: str) -> None:
        """Deletes `path` if it exists."""
        if self._has_file(path):
            with _translate_errors("delete", path):
                self._file_systems.delete([path])

    def _has_file(self, path: str) -> bool:
        with _translate_errors("access", path):
            return self._file_systems.exists(path)


def get_beam_store(path: str) -> BeamStore:
    """Selects the store of a URL. The paths of one scheme share one instance.

    Args:
        path: A remote path.

    Returns:
        The store.

    Raises:
        InputError: Beam has no file system for the scheme of `path`.
    """
    try:
        return _create_store(path.partition("://")[0])
    except ValueError:
        raise InputError(
            f"{path}: there is no file system for this scheme. Use a local path, s3://, gs:// or azfs://."
        ) from None


@functools.cache
def _create_store(scheme: str) -> BeamStore:
    # Importing Beam takes a second, which commands on other paths need not pay.
    from apache_beam.io.filesystems import FileSystems

    FileSystems.get_filesystem(f"{scheme}://")
    return BeamStore(FileSystems)


@contextmanager
def _translate_errors(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A file system may raise its client's own exception classes.
        raise StoreError(f"Cannot {action} {path}: {error}") from error
