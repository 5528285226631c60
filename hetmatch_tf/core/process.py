"""Tuning of the whole process. Only a program that owns its process opts in; the Python API never does."""

import atexit
import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hetmatch_tf.core.shared_context import SharedContext

# glibc's parameter numbers for `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
# Linux's option number for `prctl`.
_PR_SET_THP_DISABLE = 41

_RETAINED_HEAP_BYTES = 256 << 20
_MMAP_ABOVE_BYTES = 64 << 20
_ALLOCATIONS_PER_COLLECTION = 100_000
_STDERR_DESCRIPTOR = 2


@contextmanager
def _redirect_stderr() -> Iterator[None]:
    """Points the stderr descriptor at the null device."""
    sys.stderr.flush()
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)


# Shared, because a second redirection would save the null device.
_redirection = SharedContext(_redirect_stderr)
_is_configured = threading.Event()


def configure_process() -> None:
    """Tunes the allocator and the garbage collector, and enables `silence_native_logs`.

    The `hetmatch` command calls this first. Your own script may too, before it starts any thread, to get the
    command's speed and peak memory. It cannot be undone.
    """
    _configure_allocator()
    _configure_garbage_collector()
    _is_configured.set()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def is_process_configured() -> bool:
    """Returns whether `configure_process` has been called."""
    return _is_configured.is_set()


@contextmanager
def silence_native_logs() -> Iterator[None]:
    """Discards what is written to stderr in the block. It does nothing without `configure_process`.

    TensorFlow and ScaNN write start-up messages from C++ directly to the descriptor, before any log level
    applies. Blocks in several threads may overlap.
    """
    if not _is_configured.is_set():
        yield
        return
    with _redirection:
        yield


def _configure_allocator() -> None:
    """Uses one heap for all threads, and keeps freed memory in it.

    Otherwise each training step page-faults its large tensors in again, and each thread's heap has a peak
    of its own.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, _RETAINED_HEAP_BYTES)
    libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_ABOVE_BYTES)
    libc.mallopt(_M_ARENA_MAX, 1)
    # NumPy and Arrow request huge pages. Any small block in a freed range would then keep 2 MB resident.
    libc.prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _configure_garbage_collector() -> None:
    """Collects rarely: importing and tracing create millions of objects, and nearly all stay alive."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
