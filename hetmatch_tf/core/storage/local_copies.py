"""Local copies of remote directories, for libraries that need local files."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from hetmatch_tf.core.storage.directories import copy_directory
from hetmatch_tf.core.storage.files import list_files
from hetmatch_tf.core.storage.paths import is_remote
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory, get_process_directory


@dataclass(frozen=True)
class Download:
    """Describes a local copy of a remote directory.

    Attributes:
        source: The remote directory.
        request_time: The `time.monotonic()` at which `get_local_copy` last returned the copy.
    """

    source: str
    request_time: float


# By local path.
_DOWNLOADS: dict[str, Download] = {}


def get_local_copy(directory: str) -> str:
    """Makes a complete directory readable by libraries that need local files.

    Args:
        directory: A local or remote directory. A remote one is downloaded once per process.

    Returns:
        A local path, which is `directory` itself if that is local.
    """
    if not is_remote(directory):
        return directory
    listing_digest = hashlib.sha256(repr((directory, list_files(directory))).encode()).hexdigest()
    cached_directory = f"{get_process_directory()}/{listing_digest}"
    if not os.path.exists(cached_directory):
        with create_temporary_directory() as parent_directory:
            download_directory = f"{parent_directory}/download"
            os.mkdir(download_directory)
            copy_directory(directory, download_directory)
            try:
                os.rename(download_directory, cached_directory)
            except OSError:
                if not os.path.exists(cached_directory):  # Otherwise another thread finished first.
                    raise
    _DOWNLOADS[cached_directory] = Download(directory, time.monotonic())
    return cached_directory


def remove_local_copies(is_unused: Callable[[Download], bool]) -> None:
    """Deletes directories that `get_local_copy` has downloaded in this process.

    Args:
        is_unused: Selects the downloads to delete.
    """
    for cached_directory, download in _DOWNLOADS.copy().items():
        if is_unused(download):
            _DOWNLOADS.pop(cached_directory, None)
            shutil.rmtree(cached_directory, ignore_errors=True)


@contextmanager
def create_local_output(directory: str) -> Iterator[str]:
    """Makes a directory writable by libraries that need local files.

    Args:
        directory: The local or remote directory to fill.

    Yields:
        A local path. For a remote `directory`, its files are uploaded when the block ends.
    """
    if not is_remote(directory):
        os.makedirs(directory, exist_ok=True)
        yield directory
        return
    with create_temporary_directory() as local_directory:
        yield local_directory
        copy_directory(local_directory, directory)
