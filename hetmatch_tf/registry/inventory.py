"""The inventory of a stage or a version: the path and size of each file that HetMatch wrote in it.

Directories from release 0.1.0 have no inventory. Their manifests record only the total size, so their files
are identified by that size, their names and their modification times.
"""

import os
import re

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import MANIFEST_FILE, Manifest
from hetmatch_tf.core.storage import INVENTORY_FILE, FileInfo
from hetmatch_tf.registry.versions import VERDICT

_METADATA_FILES = (MANIFEST_FILE, INVENTORY_FILE)
# TensorBoard logs, which no command reads, and a bound on their total size in one stage.
_EVENT_FILE_MARK = ".tfevents."
_MAX_EVENT_FILE_BYTES = 2048
# Matches the name of every file in a stage that has no inventory.
_LEGACY_NAME_PATTERN = re.compile(
    r"\.(npy|parquet|json|pb|pbtxt)$|\.tfrecord|variables\.(index|data-)|\.tfevents\.|_warmup_requests$"
)


def write_inventory(directory: str) -> None:
    """Records the files that a directory now contains.

    Args:
        directory: A stage or a version in scratch space.
    """
    sizes = {path: file.size for path, file in _list_content_files(directory).items()}
    storage.write_json(f"{directory}/{INVENTORY_FILE}", sizes)


def add_file(directory: str, name: str, content: bytes) -> None:
    """Writes a file in a stored version, unless the file exists or the version has no inventory.

    Args:
        directory: The version's directory.
        name: The file's name.
        content: The file's content.
    """
    recorded_sizes = _read_inventory(directory)
    if recorded_sizes is None or storage.path_exists(f"{directory}/{name}"):
        return
    # The inventory is written first, so that an interruption leaves no file that appears to be a user's.
    storage.write_json(f"{directory}/{INVENTORY_FILE}", recorded_sizes | {name: len(content)})
    with storage.create_file(f"{directory}/{name}") as stream:
        stream.write(content)


def is_stage_intact(directory: str) -> bool:
    """Checks a stage for missing and truncated files.

    Args:
        directory: A stage's directory. It need not exist.

    Returns:
        Whether it has a manifest, and each file that HetMatch wrote has its recorded size. An inventory's
        TensorBoard logs may be absent.
    """
    manifest = Manifest.read_if_valid(directory)
    if manifest is None:
        return False
    files = _list_content_files(directory)
    recorded_sizes = _read_inventory(directory)
    if recorded_sizes is None:
        return sum(files[path].size for path in _infer_legacy_files(directory, manifest)) == manifest.size
    required_sizes = {path: size for path, size in recorded_sizes.items() if _EVENT_FILE_MARK not in path}
    return all(path in files and files[path].size == size for path, size in required_sizes.items())


def has_lost_content(directory: str) -> bool:
    """Checks whether a stage is certainly damaged. This is the condition for retiring its version.

    Without an inventory, a different total size can also mean an added file, or deleted TensorBoard logs.

    Args:
        directory: A stage's directory. It need not exist.

    Returns:
        Whether a file that the model needs is missing or truncated.
    """
    manifest = Manifest.read_if_valid(directory)
    if manifest is None or _read_inventory(directory) is not None:
        return not is_stage_intact(directory)
    files = _list_content_files(directory)
    missing_bytes = manifest.size - sum(file.size for file in files.values())
    lacks_event_files = "training.json" in files and not any(_EVENT_FILE_MARK in path for path in files)
    return missing_bytes > (_MAX_EVENT_FILE_BYTES if lacks_event_files else 0)


def list_recorded_files(directory: str) -> set[str]:
    """Lists the files that the inventories and manifests in or below a directory attribute to HetMatch.

    Args:
        directory: A stage or a version, which may be incomplete. It need not exist.

    Returns:
        Paths relative to `directory`. They include the paths of files that have since been deleted.
    """
    paths = storage.list_relative_files(directory)
    parents = {os.path.dirname(path) for path in paths if os.path.basename(path) in _METADATA_FILES}
    recorded_paths: set[str] = set()
    for parent in parents:
        child_paths = _list_own_files(f"{directory}/{parent}" if parent else directory)
        recorded_paths.update(os.path.join(parent, path) for path in child_paths)
    return recorded_paths


def _list_own_files(directory: str) -> set[str]:
    """Returns the files of one stage or version, according to its own inventory or manifest."""
    recorded_sizes = _read_inventory(directory)
    if recorded_sizes is not None:
        return {*recorded_sizes, *_METADATA_FILES}
    manifest = Manifest.read_if_valid(directory)
    if manifest is None:
        return set()
    if manifest.kind == "model":
        return {VERDICT, *_METADATA_FILES}
    return {*_infer_legacy_files(directory, manifest), *_METADATA_FILES}


def _infer_legacy_files(directory: str, manifest: Manifest) -> set[str]:
    """Returns the files of a stage without an inventory, or none if they cannot be told from added ones."""
    files = _list_content_files(directory)
    candidates = {path: file for path, file in files.items() if _LEGACY_NAME_PATTERN.search(path)}
    if sum(file.size for file in candidates.values()) > manifest.size:
        # The manifest was written last, so a later file was added or edited by another program.
        completion_time = storage.list_relative_files(directory)[MANIFEST_FILE].modified
        candidates = {path: file for path, file in candidates.items() if file.modified <= completion_time}
    return set(candidates) if sum(file.size for file in candidates.values()) <= manifest.size else set()


def _list_content_files(directory: str) -> dict[str, FileInfo]:
    files = storage.list_relative_files(directory)
    return {path: file for path, file in files.items() if path not in _METADATA_FILES}


def _read_inventory(directory: str) -> dict[str, int] | None:
    return storage.read_json_object(f"{directory}/{INVENTORY_FILE}")
