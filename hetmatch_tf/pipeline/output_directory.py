"""A run's output directory. Whatever interrupts a run, each subdirectory is either complete or absent."""

import ctypes
import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.full_disk import translate_full_disk_errors
from hetmatch_tf.core.manifests import Manifest, compute_content_size
from hetmatch_tf.core.memory import limit_mapped_memory, release_memory
from hetmatch_tf.pipeline import ownership
from hetmatch_tf.pipeline.fingerprints import create_stage_manifest
from hetmatch_tf.pipeline.ownership import MARKER_FILE
from hetmatch_tf.registry import inventory
from hetmatch_tf.registry.lease import LEASE_FILE
from hetmatch_tf.registry.lock import LOCK_FILE, DirectoryLock
from hetmatch_tf.registry.versions import MODELS, SERVICE_FILE, SERVING, SUGGESTIONS

_SCRATCH_DIRECTORY = ".work"
_CHECKPOINT_DIRECTORY = "checkpoints"
_SCRATCH_SUFFIX_BYTES = 4
_SCRATCH_NAME_PATTERN = re.compile(rf".+-[0-9a-f]{{{2 * _SCRATCH_SUFFIX_BYTES}}}")
_FULL_DISK_ADVICE = (
    "The serving version is intact. Free some disk space there or in the temporary directory (TMPDIR), "
    "and repeat the command to resume."
)

# The paths that publishing a version replaces, and those that a run replaces.
PUBLISHED_NAMES = (SUGGESTIONS, SERVICE_FILE)
_RUN_NAMES = (
    *("graph", "encode", "sample", "train", "embed", "evidence", "rank", "evaluate", "export", "score"),
    *("smooth", "metrics.json", "report.html"),
    *PUBLISHED_NAMES,
)
# A directory that HetMatch has not written to is refused if it contains one of these.
_RESERVED_NAMES = {*_RUN_NAMES, MODELS, SERVING, _SCRATCH_DIRECTORY}

# Arguments of Linux's `renameat2`.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

# Takes the directory to fill and the stage's fingerprint.
BuildFunction = Callable[[str, str], None]


def log_stage_status(stage_name: str, status: str) -> None:
    """Writes a progress line.

    Args:
        stage_name: The text of the first column.
        status: The text of the second column, such as "reused".
    """
    progress.log_message(f"{stage_name:<9} {status}")


class OutputDirectory:
    """Builds stages in scratch space, and moves them into a directory atomically.

    Args:
        path: A local or remote path, which need not exist.

    Attributes:
        path: The resolved path.
        lock: The directory's write lock.
    """

    def __init__(self, path: str) -> None:
        self.path = storage.resolve_path(path)
        self.lock = DirectoryLock(self.path)

    @contextmanager
    def acquire_lock(self, replaced_names: Sequence[str] = _RUN_NAMES) -> Iterator[None]:
        """Reserves the directory for one run, and clears its scratch space before and after.

        If the first run in a directory fails before it stores a result, the directory is left as it was.

        Args:
            replaced_names: The files and subdirectories that the run may replace, relative to `path`.

        Yields:
            None, once the lock is held.

        Raises:
            InputError: The path is a file, another run has locked it, or one of `replaced_names` holds
                another program's files.
            OSError: The disk is full.
        """
        is_new = not storage.path_exists(self.path)
        existing_names = storage.list_names(self.path)
        self._validate_ownership(existing_names)
        with translate_full_disk_errors(self.path, _FULL_DISK_ADVICE), self.lock.acquire():
            try:
                ownership.validate_replaceable(self.path, replaced_names)
                if MARKER_FILE not in existing_names:
                    storage.write_text(f"{self.path}/{MARKER_FILE}", "HetMatch writes to this directory.\n")
                self._clear_scratch_space()
                yield
            except BaseException:
                if MARKER_FILE not in existing_names and not self.lock.is_taken_over():
                    self._revert_first_run(existing_names, is_new)
                raise
            finally:
                if not self.lock.is_taken_over():
                    self._clear_scratch_space()

    def create_scratch_path(self, name: str) -> str:
        """Chooses an unused path on the directory's own file system.

        Args:
            name: The prefix of the path's last component.

        Returns:
            A path that does not exist yet. It is deleted when the lock is released.
        """
        suffix = os.urandom(_SCRATCH_SUFFIX_BYTES).hex()
        return f"{self.path}/{_SCRATCH_DIRECTORY}/{os.path.basename(name)}-{suffix}"

    def get_checkpoint_directory(self, fingerprint: str) -> str:
        """Locates scratch space that persists until `drop_checkpoints`, so that interrupted work can resume.

        Args:
            fingerprint: Identifies the work.

        Returns:
            The same path for the same fingerprint.
        """
        return f"{self.path}/{_SCRATCH_DIRECTORY}/{_CHECKPOINT_DIRECTORY}/{fingerprint}"

    def drop_checkpoints(self) -> None:
        """Deletes every checkpoint directory."""
        storage.remove_directory(f"{self.path}/{_SCRATCH_DIRECTORY}/{_CHECKPOINT_DIRECTORY}")

    def discard_directory(self, name: str) -> None:
        """Deletes the files that HetMatch wrote in a subdirectory, and keeps any others.

        An interruption cannot leave a part that appears complete.

        Args:
            name: The subdirectory, relative to `path`.
        """
        owned_paths = ownership.list_owned_files(self.path, name)
        if not owned_paths:
            return
        if ownership.list_foreign_files(self.path, name):
            storage.remove_listed_files(f"{self.path}/{name}", owned_paths)
        else:
            self._remove_directory(name)
        if ownership.is_published_name(name):
            ownership.record_published_files(self.path, name, ())

    def replace_directory(self, source_directory: str, name: str) -> None:
        """Moves a complete directory to its final path.

        On a local disk, a reader always finds either the old content or the new content.

        Args:
            source_directory: The new content, in scratch space.
            name: The subdirectory to create or replace, relative to `path`.

        Raises:
            InputError: The subdirectory contains a file that HetMatch did not write.
            OSError: Another run has taken over the lease.
        """
        if self.lock.is_taken_over():
            raise OSError(f"Another run has taken over {self.path}, so this one stops.")
        ownership.validate_replaceable(self.path, [name])
        if not ownership.is_published_name(name):
            self._move_directory(source_directory, name)
            return
        # The record lists both sets of files during the move, so that it is valid after an interruption.
        old_paths = ownership.list_owned_files(self.path, name)
        new_paths = set(storage.list_relative_files(source_directory))
        ownership.record_published_files(self.path, name, old_paths | new_paths)
        self._move_directory(source_directory, name)
        ownership.record_published_files(self.path, name, new_paths)

    def replace_with_copy(self, source_directory: str, name: str) -> None:
        """Does what `replace_directory` does, and keeps the source.

        A published directory gets its own copy of each file, so that editing it cannot change a version.

        Args:
            source_directory: The new content. Its files must never change, as the copy may be hard links.
            name: The subdirectory to create or replace, relative to `path`.

        Raises:
            InputError: The subdirectory contains a file that HetMatch did not write.
            OSError: Another run has taken over the lease.
        """
        copy_directory = self.create_scratch_path("copy")
        storage.copy_directory(
            source_directory, copy_directory, use_hard_links=not ownership.is_published_name(name)
        )
        self.replace_directory(copy_directory, name)

    def find_cached_manifest(self, expected: Manifest) -> Manifest | None:
        """Looks for a stored stage that can be reused.

        Args:
            expected: The stage's name, settings and inputs.

        Returns:
            The stored manifest if its settings and inputs match and its files have their recorded
            sizes, or else None.
        """
        directory = f"{self.path}/{expected.kind}"
        stored = Manifest.read(directory)
        if stored is None or stored.settings != expected.settings or stored.inputs != expected.inputs:
            return None
        return stored if inventory.is_stage_intact(directory) else None

    def build_stage(
        self,
        name: str,
        settings: dict[str, Any],
        inputs: dict[str, str],
        build: BuildFunction,
        fingerprint_salt: str = "",
    ) -> Manifest:
        """Builds a stage, unless it is already stored with these settings and inputs.

        Args:
            name: The stage's subdirectory, relative to `path`.
            settings: The settings that the result depends on, by name.
            inputs: The fingerprint of each input, by name.
            build: Writes the stage. It receives the directory to fill and the stage's fingerprint.
            fingerprint_salt: Anything that changes the result but is no reason to build it again.

        Returns:
            The manifest of the reused or new stage.
        """
        expected = create_stage_manifest(name, settings, inputs, fingerprint_salt)
        if cached := self.find_cached_manifest(expected):
            log_stage_status(name, "reused")
            return cached
        return self._build_missing_stage(expected, build)

    def _build_missing_stage(self, expected: Manifest, build: BuildFunction) -> Manifest:
        name = expected.kind
        scratch_path = self.create_scratch_path(name)
        start_time = time.monotonic()
        progress.show_running_stage(name)
        with limit_mapped_memory():
            build(scratch_path, expected.fingerprint)
        release_memory()
        storage.remove_temporary_files(scratch_path)
        seconds = round(time.monotonic() - start_time, 2)

        manifest = dataclasses.replace(expected, seconds=seconds, size=compute_content_size(scratch_path))
        inventory.write_inventory(scratch_path)
        manifest.write(scratch_path)
        self.replace_directory(scratch_path, name)
        log_stage_status(name, f"{seconds:.1f} s")
        return manifest

    def _validate_ownership(self, existing_names: list[str]) -> None:
        if os.path.isfile(self.path):
            raise InputError(f"--out={self.path} is a file. Give a directory.")
        if MARKER_FILE in existing_names:
            return
        if conflicts := sorted(_RESERVED_NAMES.intersection(existing_names)):
            raise InputError(
                f"{self.path}/{conflicts[0]} exists and a run would replace it. Choose another --out."
            )
        ownership.validate_replaceable(self.path, [LOCK_FILE, LEASE_FILE])

    def _revert_first_run(self, existing_names: list[str], is_new: bool) -> None:
        """Deletes the marker and the lock's files, unless the run has stored a result."""
        added_names = set(storage.list_names(self.path)).difference(existing_names)
        if any(ownership.list_owned_files(self.path, name) for name in added_names - {_SCRATCH_DIRECTORY}):
            return
        storage.remove_directory(f"{self.path}/{_SCRATCH_DIRECTORY}")
        for name in (MARKER_FILE, LEASE_FILE, LOCK_FILE):
            if name in added_names:
                storage.remove_file(f"{self.path}/{name}")
        if is_new:
            storage.remove_empty_directory(self.path)

    def _move_directory(self, source_directory: str, name: str) -> None:
        target_directory = f"{self.path}/{name}"
        if storage.path_exists(target_directory):
            if not storage.is_remote(target_directory) and _exchange_paths(
                source_directory, target_directory
            ):
                storage.remove_directory(source_directory)
                return
            self._remove_directory(name)
        storage.move_directory(source_directory, target_directory)

    def _remove_directory(self, name: str) -> None:
        directory = f"{self.path}/{name}"
        if storage.is_remote(directory):
            storage.remove_directory(directory)  # This deletes the manifest first.
            return
        scratch_path = self.create_scratch_path("old")
        storage.move_directory(directory, scratch_path)
        storage.remove_directory(scratch_path)

    def _clear_scratch_space(self) -> None:
        """Deletes the paths that `create_scratch_path` chose."""
        for name in storage.list_names(f"{self.path}/{_SCRATCH_DIRECTORY}"):
            if _SCRATCH_NAME_PATTERN.fullmatch(name):
                storage.remove_directory(f"{self.path}/{_SCRATCH_DIRECTORY}/{name}")


def _exchange_paths(first_path: str, second_path: str) -> bool:
    """Swaps two local paths atomically. Returns False if the C library or the file system cannot."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    status = renameat2(
        _AT_FDCWD, os.fsencode(first_path), _AT_FDCWD, os.fsencode(second_path), _RENAME_EXCHANGE
    )
    return status == 0
