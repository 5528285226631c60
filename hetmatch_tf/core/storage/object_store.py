"""Accesses a bucket of S3, GCS or Azure through fsspec.

It avoids the fsspec methods that expand glob patterns (`rm`, `copy`, `cat`) or hide errors (`exists`).
"""

import errno
import functools
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.storage.clients import PROVIDERS
from hetmatch_tf.core.storage.store import FileInfo, StoreError
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory

_READ_BUFFER_BYTES = 1 << 20
_COPY_BUFFER_BYTES = 8 << 20


class ObjectStore:
    """The `Store` of one bucket.

    Args:
        bucket_url: A result of `parse_bucket_url`.

    Raises:
        InputError: The store's extra is not installed.
    """

    def __init__(self, bucket_url: str) -> None:
        self._bucket_url = bucket_url
        self._bucket_name = bucket_url.rpartition("/")[2]
        self._provider = PROVIDERS[bucket_url.partition("://")[0]]
        self._is_bucket_verified = False
        with self._translate_errors("connect to", bucket_url):
            try:
                self._client = self._provider.create_client(bucket_url)
            except ImportError as error:
                extra = self._provider.extra
                raise InputError(
                    f"{bucket_url} needs the [{extra}] extra ({error}). "
                    f'In the HetMatch source directory, run: pip install ".[{extra}]"'
                ) from None

    def list_files(self, directory: str) -> list[FileInfo]:
        """Returns every file below `directory`."""
        entries = self._list_entries(directory, self._client.find)
        return [
            FileInfo(f"{directory}/{path}", entry["size"], entry[self._provider.modified_field].timestamp())
            for path, entry in entries.items()
            if _is_file(path, entry)
        ]

    def list_names(self, directory: str) -> set[str]:
        """Returns the names of the files and non-empty subdirectories of `directory`."""
        return {
            name.rstrip("/")
            for name, entry in self._list_entries(directory, self._client.ls).items()
            if _is_file(name, entry) or self._contains_file(f"{directory}/{name.rstrip('/')}")
        }

    def has_path(self, path: str) -> bool:
        """Returns whether `path` is a file, or a directory that contains a file."""
        try:
            with self._translate_errors("access", path):
                entry = self._client.info(self._get_key(path))
        except FileNotFoundError:
            return False
        return _is_file(entry["name"], entry) or self._contains_file(path)

    def open_file(self, path: str) -> BinaryIO:
        """Returns a seekable stream. Raises `FileNotFoundError` if `path` does not exist."""
        with self._translate_errors("read", path):
            entry = self._client.info(self._get_key(path))
            if entry["type"] != "file":
                raise FileNotFoundError(path)
        reader = _RangeReader(functools.partial(self.read_bytes, path), path, entry["size"])
        return io.BufferedReader(reader, _READ_BUFFER_BYTES)

    def read_bytes(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        """Returns the bytes from `start` to `end`, by default all. Raises `FileNotFoundError` if absent."""
        with self._translate_errors("read", path):
            return self._client.cat_file(self._get_key(path), start=start, end=end)

    def upload_file(self, local_path: str, path: str) -> None:
        """Creates or replaces `path` atomically with the content of `local_path`."""
        with self._translate_errors("write", path):
            self._client.put_file(local_path, self._get_key(path))

    def copy_file(self, source: str, target: str) -> None:
        """Copies a file within the bucket."""
        if self._provider.has_synchronous_copy:
            with self._translate_errors("copy", source):
                self._client.cp_file(self._get_key(source), self._get_key(target))
            return
        with create_temporary_directory() as directory:
            local_path = f"{directory}/copy"
            with self.open_file(source) as reader, open(local_path, "wb") as writer:
                shutil.copyfileobj(reader, writer, _COPY_BUFFER_BYTES)
            self.upload_file(local_path, target)

    def remove_file(self, path: str) -> None:
        """Deletes `path` if it exists."""
        # Given the bucket's own URL, a client would delete the bucket.
        if path.rstrip("/") != self._bucket_url:
            with suppress(FileNotFoundError), self._translate_errors("delete", path):
                self._client.rm_file(self._get_key(path))

    def _get_key(self, path: str) -> str:
        return self._bucket_name + path.removeprefix(self._bucket_url)

    def _contains_file(self, directory: str) -> bool:
        """Searches until the first file. A hierarchical store keeps a directory after its last file."""
        entries = self._list_entries(directory, self._client.ls)
        return any(_is_file(name, entry) for name, entry in entries.items()) or any(
            self._contains_file(f"{directory}/{name.rstrip('/')}") for name in entries
        )

    def _list_entries(self, directory: str, list_method: Callable[..., Any]) -> dict[str, dict[str, Any]]:
        """Returns the entries that `list_method` finds below `directory`, by relative path."""
        key = self._get_key(directory).rstrip("/")
        try:
            with self._translate_errors("list", directory):
                listing = list_method(key, detail=True)
                if not listing:
                    raise FileNotFoundError(directory)
        except FileNotFoundError:
            return {}
        entries = listing.values() if isinstance(listing, dict) else listing
        # If `directory` is a file, a client returns that file: as an entry or, in adlfs, as a string.
        return {
            entry["name"].removeprefix(f"{key}/"): entry
            for entry in entries
            if isinstance(entry, dict) and entry["name"].rstrip("/").startswith(f"{key}/")
        }

    @contextmanager
    def _translate_errors(self, action: str, path: str) -> Iterator[None]:
        """Converts a client's errors to `FileNotFoundError` for a missing object, or else `StoreError`."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The three clients share no exception class.
            if not isinstance(error, FileNotFoundError):
                raise self._create_error(action, path, error) from error
            self._verify_bucket(action, path)
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None

    def _verify_bucket(self, action: str, path: str) -> None:
        """Raises `StoreError` if the bucket is missing, which the clients report like a missing object."""
        if self._is_bucket_verified:
            return
        try:
            try:
                self._client.info(self._bucket_name)
            except FileNotFoundError:  # gcsfs also raises this for an empty bucket with private metadata.
                self._client.ls(self._bucket_name)
        except FileNotFoundError:
            raise StoreError(
                f"Cannot {action} {path}: the bucket {self._bucket_name} does not exist."
            ) from None
        except Exception:  # Credentials that are limited to a prefix may not inspect the bucket.
            pass
        self._is_bucket_verified = True

    def _create_error(self, action: str, path: str, error: Exception) -> StoreError:
        cause = str(error).partition("\n")[0].rstrip(". ")
        return StoreError(
            f"Cannot {action} {path}: {type(error).__name__}: {cause}. Check the connection, the "
            f"permissions and the credentials ({self._provider.credential_variables})."
        )


def _is_file(name: str, entry: dict[str, Any]) -> bool:
    # Consoles and Hadoop represent a directory by an empty object whose name ends in a slash.
    return entry["type"] == "file" and not name.endswith("/")


class _RangeReader(io.RawIOBase):
    """Reads an object of a known size with range requests."""

    def __init__(self, read_bytes: Callable[..., bytes], path: str, size: int) -> None:
        self._read_bytes = read_bytes
        self._path = path
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self._path)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._read_until(min(self._position + len(buffer), self._size))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        if self._position > 0:
            return self._read_until(self._size)
        # Without a range, the result is one whole revision even if the object has just been replaced.
        content = self._read_bytes()
        self._position = self._size = len(content)
        return content

    def _read_until(self, end: int) -> bytes:
        if end <= self._position:
            return b""
        content = self._read_bytes(self._position, end)
        if len(content) != end - self._position:
            raise StoreError(f"Cannot read {self._path}: it was replaced while it was being read.")
        self._position = end
        return content


@functools.cache
def get_object_store(bucket_url: str) -> ObjectStore:
    """Connects to a bucket once per process.

    Args:
        bucket_url: A result of `parse_bucket_url`.

    Returns:
        The store.
    """
    return ObjectStore(bucket_url)
