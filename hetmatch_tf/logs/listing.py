"""Lists a table's directory. Unlike `os.walk`, it never omits an entry that cannot be read."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.file_snapshot import convert_read_errors

# Hidden files, job markers such as _SUCCESS, directory markers of object stores, and other metadata.
_METADATA_PATH = re.compile(
    r"/[_.]|\$folder\$$|/$|/lost\+found$|(?i:/readme[^/]*|\.crc|/thumbs\.db|/desktop\.ini)$"
)


@dataclass
class Listing:
    """The content of a directory, without metadata. Each path is relative, and starts with a slash.

    Attributes:
        file_sizes: The size in bytes of each file.
        empty_directories: The local directories that contain only metadata, or nothing.
    """

    file_sizes: dict[str, int] = field(default_factory=dict)
    empty_directories: list[str] = field(default_factory=list)


def list_directory(directory: str, is_selected: Callable[[str], bool]) -> Listing:
    """Lists a directory recursively, and follows symbolic links.

    Args:
        directory: A local or remote path. If it is not a directory, the listing is empty.
        is_selected: Takes a relative path, with a final slash if it may be a directory, and returns whether
            to include it. An entry that is not selected is not accessed.

    Returns:
        The listing.

    Raises:
        InputError: A selected entry cannot be read, is a dangling link, or is a link to its own ancestor.
    """
    listing = Listing()
    if storage.is_remote(directory):
        with convert_read_errors(directory):
            files = storage.list_files(directory)
        for file in files:
            relative_path = file.path[len(directory) :]
            if relative_path and not _METADATA_PATH.search(relative_path) and is_selected(relative_path):
                listing.file_sizes[relative_path] = file.size
    elif os.path.isdir(directory):
        _add_local_entries(listing, directory, "", is_selected, ancestors=[])
    return listing


def validate_local_entry(path: str) -> None:
    """Checks that an entry of a directory leads to a file or a directory.

    Args:
        path: Any path. A remote or absent one is valid.

    Raises:
        InputError: `path` is a symbolic link whose target cannot be reached.
    """
    if os.path.islink(path) and not os.path.exists(path):
        raise InputError(f"{path}: is a link to {os.readlink(path)}, which is missing or cannot be read.")


def _add_local_entries(
    listing: Listing, root: str, relative_path: str, is_selected: Callable[[str], bool], ancestors: list[str]
) -> None:
    """Adds a subdirectory of `root` to `listing`. `ancestors` has the real paths of its parents."""
    directory = root + relative_path
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        raise InputError(f"{directory}: is a link to {real_path}, which contains it. Remove the link.")
    with convert_read_errors(directory):
        entry_paths = [f"{relative_path}/{name}" for name in sorted(os.listdir(directory))]
    entry_paths = [entry_path for entry_path in entry_paths if not _METADATA_PATH.search(entry_path)]
    if not entry_paths:
        listing.empty_directories.append(relative_path)

    for entry_path in entry_paths:
        if not is_selected(f"{entry_path}/"):
            continue
        path = root + entry_path
        validate_local_entry(path)
        if os.path.isdir(path):
            _add_local_entries(listing, root, entry_path, is_selected, [*ancestors, real_path])
        else:
            with convert_read_errors(path):
                listing.file_sizes[entry_path] = os.path.getsize(path)
