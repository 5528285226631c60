"""Tools for loops that NumPy cannot express. Numba compiles them, caches them on disk, and releases the GIL.

A kernel does not check array bounds. The Python function that calls it must validate every index that it
passes, for example with `validate_indices`. Kernels cast indices to unsigned types in hot loops, which avoids
Numba's test for a negative index.
"""

import threading
from typing import Any

import numba
import numpy as np
from llvmlite import ir

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
# Allows sums to be vectorized. Their order is still the same in every call.
summing_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

# How many rows ahead a loop requests the memory that it will read.
PREFETCH_DISTANCE = 6
_VALUES_PER_CACHE_LINE = 16
# The arguments of `llvm.prefetch` after the address: a read, with the highest locality, of data.
_PREFETCH_OPTIONS = (0, 3, 1)

_thread_state = threading.local()


@numba.extending.intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """In a kernel, starts to load one element into the CPU cache.

    Args:
        _: Numba's typing context, which callers do not pass.
        array: A contiguous array.
        index: An index into `array.flat`. An out-of-range one is safe.

    Returns:
        The signature and the code generator that Numba expects of an intrinsic.
    """

    def emit_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, arguments[1:]), ir.IntType(8).as_pointer())
        options = [ir.IntType(32)(option) for option in _PREFETCH_OPTIONS]
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, *options])

    return numba.void(array, numba.int64), emit_code


@numba.njit(inline="always")
def prefetch_row(
    starts: np.ndarray, values: np.ndarray, weights: np.ndarray, rows: np.ndarray, index: int
) -> None:
    """Prefetches a later row of a ragged array. In a large graph, each row is otherwise a cache miss.

    Args:
        starts: The ragged array's row starts.
        values: Its values.
        weights: Its weights.
        rows: The rows that the loop visits, in order.
        index: The loop's current index in `rows`.
    """
    last_index = len(rows) - 1
    prefetch_element(starts, rows[min(index + 2 * PREFETCH_DISTANCE, last_index)])
    row_start = starts[rows[min(index + PREFETCH_DISTANCE, last_index)]]
    for offset in (row_start, row_start + _VALUES_PER_CACHE_LINE):
        prefetch_element(values, offset)
        prefetch_element(weights, offset)


@numba.njit(inline="always")
def prefetch_vector(vectors: np.ndarray, rows: np.ndarray, index: int) -> None:
    """Prefetches a later row of a matrix.

    Args:
        vectors: A C-contiguous [count, dimension] matrix.
        rows: The rows that the loop visits, in order.
        index: The loop's current index in `rows`.
    """
    dimension = vectors.shape[1]
    row_start = rows[min(index + PREFETCH_DISTANCE, len(rows) - 1)] * dimension
    for offset in range(row_start, row_start + dimension, _VALUES_PER_CACHE_LINE):
        prefetch_element(vectors, offset)


def get_scratch_array(size: int) -> np.ndarray:
    """Returns this thread's reusable lookup table.

    Args:
        size: The largest index that the kernel uses.

    Returns:
        An int32 array of zeros with more than `size` entries. The kernel must reset what it sets.
    """
    if len(getattr(_thread_state, "scratch", ())) <= size:
        _thread_state.scratch = np.zeros(size + 1, np.int32)
    return _thread_state.scratch


def validate_indices(name: str, indices: np.ndarray, maximum: int, minimum: int = 0) -> None:
    """Checks indices before a kernel uses them.

    Args:
        name: The parameter's name, for the error message.
        indices: A one-dimensional integer array.
        maximum: The largest valid index.
        minimum: The smallest valid index.

    Raises:
        IndexError: An index is out of range.
    """
    if not _is_in_range(indices, minimum, maximum):
        raise IndexError(
            f"{name} must be from {minimum} to {maximum}, but range from {indices.min()} to {indices.max()}."
        )


@kernel
def _is_in_range(indices: np.ndarray, minimum: int, maximum: int) -> bool:
    # No early exit, so that the loop is vectorized.
    is_valid = True
    for position in range(len(indices)):
        is_valid &= (indices[position] >= minimum) & (indices[position] <= maximum)
    return is_valid
