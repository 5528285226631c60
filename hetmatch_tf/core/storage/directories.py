"""Copies, moves and deletes directories, in an order that never makes a partial one appear complete."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from hetmatch_tf.core.storage.files import (
    create_file,
    list_files,
    list_relative_files,
    open_file,
    remove_file,
)
from hetmatch_tf.core.storage.paths import get_store, is_remote

# Lists the files of a stage or a version. It is the first file to be copied and the last to be deleted.
INVENTORY_FILE = ".inventory.json"

# The files that mark a directory as complete.
_COMPLETION_MARKERS = ("/manifest.json", "/saved_model.pb")
_COPY_BUFFER_BYTES = 4 << 20
_CONCURRENT_REQUEST_COUNT = 8


def _group_write_batches(paths: Iterable[str]) -> list[list[str]]:
    """Groups files in a safe order for copying: inventories, content, then markers from the deepest up.

    Object stores cannot rename a directory, so there the completion marker must be written last.
    """
    inventory_paths, content_paths, marker_paths = [], [], []
    for path in paths:
        if path.endswith(f"/{INVENTORY_FILE}"):
            inventory_paths.append(path)
        elif path.endswith(_COMPLETION_MARKERS):
            marker_paths.append(path)
        else:
            content_paths.append(path)
    marker_paths.sort(key=lambda path: -path.count("/"))
    batches = [inventory_paths, content_paths, *([path] for path in marker_paths)]
    return [batch for batch in batches if batch]


def _list_write_batches(directory: str) -> list[list[str]]:
    return _group_write_batches(file.path for file in list_files(directory))


def _run_requests(request: Callable[[str], None], paths: list[str]) -> None:
    """Calls `request` for each path concurrently. The first error cancels the calls that have not started."""
    with ThreadPoolExecutor(_CONCURRENT_REQUEST_COUNT) as executor:
        list(executor.map(request, paths))


def remove_listed_files(directory: str, relative_paths: Iterable[str]) -> None:
    """Deletes some files of a directory, completion markers first, and the directories that this empties.

    Args:
        directory: A local or remote path.
        relative_paths: The files to delete, relative to `directory`.
    """
    for batch in reversed(_group_write_batches(f"{directory}/{path}" for path in relative_paths)):
        for path in batch:
            remove_file(path)
            parent = os.path.dirname(path)
            while parent.startswith(directory) and remove_empty_directory(parent):
                parent = os.path.dirname(parent)


def remove_empty_directory(directory: str) -> bool:
    """Deletes a directory only if it is empty.

    Args:
        directory: A local or remote path. An object store has no empty directories.

    Returns:
        Whether it was deleted.
    """
    if not is_remote(directory):
        with suppress(OSError):
            os.rmdir(directory)
            return True
    return False


def remove_directory(directory: str) -> None:
    """Deletes a directory and its content.

    Args:
        directory: A local or remote path. It need not exist. Of a symbolic link, only the link is
            deleted.
    """
    if is_remote(directory):
        for batch in reversed(_list_write_batches(directory)):
            _run_requests(remove_file, batch)
    elif os.path.islink(directory):
        os.unlink(directory)
    elif os.path.exists(directory):
        shutil.rmtree(directory)


def copy_directory(source: str, target: str, use_hard_links: bool = False) -> None:
    """Copies a directory, within the object store where possible.

    Args:
        source: A local or remote directory.
        target: The local or remote directory to copy its files into.
        use_hard_links: Whether to link local files where possible. Neither copy may then be edited.
    """

    def copy_path(path: str) -> None:
        _copy_file(path, target + path.removeprefix(source), use_hard_links)

    for batch in _list_write_batches(source):
        if is_remote(source) or is_remote(target):
            _run_requests(copy_path, batch)
        else:
            for path in batch:
                copy_path(path)


def _copy_file(source: str, target: str, use_hard_link: bool) -> None:
    if is_remote(target) and not is_remote(source):
        get_store(target).upload_file(source, target)
        return
    if is_remote(target) and get_store(source) is get_store(target):
        get_store(target).copy_file(source, target)
        return
    is_local = not is_remote(source) and not is_remote(target)
    if is_local and use_hard_link:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        # Linking fails across devices, and on a file system without hard links.
        with suppress(OSError):
            os.link(source, target)
            return
    with open_file(source) as reader, create_file(target) as writer:
        shutil.copyfileobj(reader, writer, _COPY_BUFFER_BYTES)
    if is_local:
        # With equal modification times, `is_independent_copy` need not read the files.
        with suppress(OSError):
            status = os.stat(source)
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def is_independent_copy(source: str, target: str) -> bool:
    """Checks that a directory has an unchanged copy of each file of another, and no hard link to one.

    Args:
        source: A local or remote directory.
        target: A directory on the same file system. It need not exist, and may have additional files.

    Returns:
        Whether all files match: by size in an object store, and also by content on a local disk.
    """
    target_files = list_relative_files(target)
    for path, source_file in list_relative_files(source).items():
        target_file = target_files.get(path)
        if target_file is None or target_file.size != source_file.size:
            return False
        if is_remote(source):
            continue
        if os.path.samefile(source_file.path, target_file.path):
            return False
        if not filecmp.cmp(source_file.path, target_file.path):
            return False
    return True


def move_directory(source: str, target: str) -> None:
    """Renames a directory. This is atomic on a local disk.

    Args:
        source: The directory to move.
        target: A path on the same file system that does not exist yet.
    """
    if is_remote(source):
        copy_directory(source, target)
        remove_directory(source)
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.rename(source, target)
