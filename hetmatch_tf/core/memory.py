"""Keeps the resident memory of a batch job low. Dask and cluster schedulers stop a worker by that figure."""

import ctypes
import gc
import mmap
import os
import re
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hetmatch_tf.core.parallel import run_concurrently
from hetmatch_tf.core.process import is_process_configured
from hetmatch_tf.core.shared_context import SharedContext
from hetmatch_tf.core.storage import release_mapped_pages

# Below this, a process is left alone, so that a small run pays nothing.
RESIDENT_BUDGET_BYTES = 1_400_000_000
# Releasing fewer pages than this would mostly release those that are about to be read again.
_MIN_RELEASED_BYTES = 100_000_000
_POLL_SECONDS = 0.01
_LIBRARY_PATH = re.compile(r"\.so[.\d]*$")
_MAX_CONCURRENT_KEYWORDS = 300_000


def release_memory() -> None:
    """Releases free heap pages after a large stage, so that the stages' peaks do not add up."""
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 <= RESIDENT_BUDGET_BYTES:
        return
    import pyarrow

    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    release_mapped_pages()
    # The libraries of a program that calls the Python API are not ours to unmap.
    if is_process_configured():
        release_library_pages()


def release_library_pages() -> None:
    """Unmaps the unmodified pages of shared libraries. A page that is needed again comes from the page cache.

    Importing TensorFlow touches 300 MB of its libraries, and most of that is never read again.
    """
    import psutil

    libc = ctypes.CDLL(None)
    for region in psutil.Process().memory_maps(grouped=False):
        # A writable or relocated region has content that its file lacks.
        if (
            _LIBRARY_PATH.search(region.path)
            and "w" not in region.perms
            and not region.anonymous + region.swap
        ):
            start, end = (int(address, 16) for address in region.addr.split("-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


def run_within_budget(keyword_count: int, *functions: Callable[[], Any]) -> list[Any]:
    """Calls independent steps of a stage: concurrently, unless their peaks would add up to too much.

    Args:
        keyword_count: The size of the graph that the steps work on.
        *functions: The steps.

    Returns:
        Their results, in order.
    """
    if keyword_count <= _MAX_CONCURRENT_KEYWORDS:
        return run_concurrently(*functions)
    results = []
    for function in functions:
        results.append(function())
        release_memory()
    return results


@contextmanager
def _run_polling_thread() -> Iterator[None]:
    is_finished = threading.Event()
    thread = threading.Thread(target=_poll_mapped_memory, args=(is_finished,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_finished.set()
        thread.join()


def _poll_mapped_memory(is_finished: threading.Event) -> None:
    lowest_file_bytes = 0
    with open("/proc/self/statm", "rb", buffering=0) as statm:
        while not is_finished.wait(_POLL_SECONDS):
            resident_bytes, file_bytes = _read_resident_bytes(statm.fileno())
            lowest_file_bytes = min(lowest_file_bytes, file_bytes)
            releasable_bytes = file_bytes - lowest_file_bytes
            if resident_bytes > RESIDENT_BUDGET_BYTES and releasable_bytes > _MIN_RELEASED_BYTES:
                release_mapped_pages()
                _, lowest_file_bytes = _read_resident_bytes(statm.fileno())


# Shared, because each further thread would slow a job by about 3%.
_polling_thread = SharedContext(_run_polling_thread)


@contextmanager
def limit_mapped_memory() -> Iterator[None]:
    """Releases memory-mapped pages whenever the process exceeds `RESIDENT_BUDGET_BYTES` in the block.

    A job that passes over a stored graph would otherwise end with all of it resident. Blocks may nest, and
    those of several threads may overlap.
    """
    with _polling_thread:
        yield


def _read_resident_bytes(statm_descriptor: int) -> tuple[int, int]:
    """Returns the process's resident bytes, and those of them that files back."""
    _, resident_pages, file_pages, *_ = os.pread(statm_descriptor, mmap.PAGESIZE, 0).split()
    return int(resident_pages) * mmap.PAGESIZE, int(file_pages) * mmap.PAGESIZE
