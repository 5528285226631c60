"""The interface that the storage functions need from a remote file system."""

from dataclasses import dataclass
from typing import BinaryIO, Protocol


class StoreError(OSError):
    """A request to an object store failed for a reason other than a missing object."""


@dataclass(frozen=True)
class FileInfo:
    """One entry of a directory listing.

    Attributes:
        path: The full path.
        size: The size in bytes.
        modified: The modification time, in seconds since the epoch.
    """

    path: str
    size: int
    modified: float


class Store(Protocol):
    """The operations on `scheme://` paths. Each raises `StoreError` if its request fails."""

    def list_files(self, directory: str) -> list[FileInfo]:
        """Returns every file below `directory`."""

    def list_names(self, directory: str) -> set[str]:
        """Returns the names of the files and subdirectories of `directory`."""

    def has_path(self, path: str) -> bool:
        """Returns whether `path` is a file, or a directory that contains a file."""

    def open_file(self, path: str) -> BinaryIO:
        """Returns a seekable stream. Raises `FileNotFoundError` if `path` does not exist."""

    def read_bytes(self, path: str) -> bytes:
        """Returns the whole file. Raises `FileNotFoundError` if `path` does not exist."""

    def upload_file(self, local_path: str, path: str) -> None:
        """Creates or replaces `path` with the content of `local_path`."""

    def copy_file(self, source: str, target: str) -> None:
        """Copies a file within this store."""

    def remove_file(self, path: str) -> None:
        """Deletes `path` if it exists."""
