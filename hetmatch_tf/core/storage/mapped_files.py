"""Arrays and tables that are backed by files, so that only the parts in use need memory.

To *spill* is to move a large value into a temporary file without a name, which ends with its last reference.
"""

import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

# A smaller value stays in memory.
MIN_SPILLED_BYTES = 32 << 20
# Without it, Linux refuses a private mapping that is larger than memory. Python names it from 3.13.
_MAP_NORESERVE = 0x4000

_MAPPINGS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
# It guards `_MAPPINGS`, and NumPy's parser of headers, which in Python 3.11 is not thread-safe.
_LOCK = threading.Lock()


def map_array(local_path: str) -> np.ndarray:
    """Memory-maps an array, so that only the parts that are used are read.

    Args:
        local_path: A local `.npy` file.

    Returns:
        The array. Do not write to it: that does not change the file, and `release_mapped_pages` undoes it.
        It is flagged as writable only so that Numba compiles no second version of each kernel.
    """
    with _LOCK:
        layout = np.load(local_path, mmap_mode="r", allow_pickle=False)
    with open(local_path, "rb") as file:
        mapping = _map_file(file.fileno(), mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return np.ndarray(layout.shape, layout.dtype, mapping, layout.offset, layout.strides)


def allocate_array(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Does what `np.zeros` does, and spills a large array. Write such an array roughly in order.

    Args:
        shape: The shape.
        dtype: A numeric type.

    Returns:
        A writable array of zeros.

    Raises:
        OSError: The temporary directory is full.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count < MIN_SPILLED_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        # In a sparse file, a full disk would kill the process at some later write.
        os.posix_fallocate(file.fileno(), 0, byte_count)
        return np.frombuffer(_map_file(file.fileno()), dtype).reshape(shape)


def concatenate_arrays(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Does what `np.concatenate` does, into the result of `allocate_array`."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=allocate_array(shape, np.result_type(*parts)))


def spill_table(table: pl.DataFrame) -> pl.DataFrame:
    """Returns an equal table. A large one is spilled, and has a single chunk."""
    if table.estimated_size() < MIN_SPILLED_BYTES:
        return table
    import pyarrow as pa

    with tempfile.TemporaryFile() as file:
        table.rechunk().write_ipc(file, record_batch_size=len(table))
        file.flush()
        buffer = pa.py_buffer(_map_file(file.fileno()))
    return pl.DataFrame(pa.ipc.open_file(buffer).read_all())


def is_mapped(array: np.ndarray) -> bool:
    """Tests whether a file backs `array`."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, mmap.mmap)


def release_mapped_pages() -> None:
    """Removes the pages of all these files from the process's resident memory.

    The operating system keeps them in its page cache while it has room, so reading them again is quick.
    """
    with _LOCK:
        mappings = list(_MAPPINGS)
    for mapping in mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


def _map_file(descriptor: int, flags: int = mmap.MAP_SHARED) -> mmap.mmap:
    mapping = mmap.mmap(descriptor, 0, flags)
    with _LOCK:
        _MAPPINGS.add(mapping)
    return mapping
