"""The temporary directory that holds this process's downloads, pending uploads and scratch files.

The process deletes it at exit. It also holds a file lock, by which the next process detects and deletes the
directory of one that was killed.
"""

import atexit
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

import filelock

_NAME_PREFIX = "hetmatch-transfers-"
_ID_BYTES = 8
_OWNER_ONLY_MODE = 0o700
_CREATION_LOCK = threading.Lock()
# The lock of each directory, by path. It has at most one entry.
_DIRECTORY_LOCKS: dict[str, filelock.BaseFileLock] = {}


def get_process_directory() -> str:
    """Returns this process's directory. The first call also deletes those of dead processes."""
    with _CREATION_LOCK:
        if not _DIRECTORY_LOCKS:
            _remove_abandoned_directories()
            directory = f"{tempfile.gettempdir()}/{_NAME_PREFIX}{os.urandom(_ID_BYTES).hex()}"
            # The lock precedes the directory, so that no other process finds the directory unlocked.
            lock = _create_lock(directory)
            lock.acquire()
            _DIRECTORY_LOCKS[directory] = lock
            atexit.register(_remove_directory, directory)
        (directory,) = _DIRECTORY_LOCKS
    os.makedirs(directory, _OWNER_ONLY_MODE, exist_ok=True)
    return directory


def create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Returns a context manager for a new subdirectory of this process's directory."""
    return tempfile.TemporaryDirectory(dir=get_process_directory())


@contextmanager
def clean_up_on_sigterm() -> Iterator[None]:
    """Deletes this process's directory before the default action of SIGTERM, which skips `atexit`.

    Yields:
        None. It has no effect outside the main thread, or if SIGTERM already has a handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _clean_up_and_terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _clean_up_and_terminate(signal_number: int, _frame: FrameType | None) -> None:
    for directory in list(_DIRECTORY_LOCKS):
        _remove_directory(directory)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def _create_lock(directory: str) -> filelock.BaseFileLock:
    return filelock.FileLock(f"{directory}.lock", blocking=False, thread_local=False)


def _remove_directory(directory: str) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    Path(f"{directory}.lock").unlink(missing_ok=True)


def _remove_abandoned_directories() -> None:
    for path in Path(tempfile.gettempdir()).glob(_NAME_PREFIX + "[0-9a-f]" * (2 * _ID_BYTES)):
        with suppress(OSError):  # The lock of a live process raises `filelock.Timeout`, an `OSError`.
            if path.lstat().st_uid == os.getuid():
                with _create_lock(str(path)):
                    _remove_directory(str(path))
