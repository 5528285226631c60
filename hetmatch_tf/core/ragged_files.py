"""Builds ragged arrays that do not fit in memory, one chunk of rows at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.ragged import RaggedArray, compute_row_starts
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory

ROWS_PER_CHUNK = 50_000
_MAX_MERGED_CHUNKS = 64

# Computes the rows that have some [count] indices.
RowFunction = Callable[[np.ndarray], RaggedArray]


def iterate_row_ranges(row_count: int, chunk_size: int = ROWS_PER_CHUNK) -> Iterator[np.ndarray]:
    """Yields the indices below `row_count`, in one or more consecutive chunks of at most `chunk_size`."""
    for start in range(0, max(row_count, 1), chunk_size):
        yield np.arange(start, min(start + chunk_size, row_count))


@contextmanager
def create_ragged_files(prefix: str) -> Iterator[Callable[[RaggedArray], None]]:
    """Writes the files of `RaggedArray.save` in parts.

    Args:
        prefix: The start of the files' paths.

    Yields:
        A function that appends rows.
    """
    value_count = 0
    with (
        storage.create_array_file(f"{prefix}.starts.npy", np.int64) as append_starts,
        storage.create_array_file(f"{prefix}.values.npy", np.int32) as append_values,
        storage.create_array_file(f"{prefix}.weights.npy", np.float32) as append_weights,
    ):

        def append_rows(rows: RaggedArray) -> None:
            nonlocal value_count
            append_starts(value_count + rows.starts[1:])
            append_values(rows.values)
            append_weights(rows.weights)
            value_count += len(rows.values)

        append_starts(np.zeros(1))
        yield append_rows


def save_row_chunks(prefix: str, chunks: Iterable[RaggedArray]) -> int:
    """Writes the files that `RaggedArray.concat_rows(chunks).save` would, holding one chunk at a time.

    Args:
        prefix: The start of the files' paths.
        chunks: Consecutive rows.

    Returns:
        The number of values.
    """
    value_count = 0
    with create_ragged_files(prefix) as append_rows:
        for chunk in chunks:
            append_rows(chunk)
            value_count += len(chunk.values)
    return value_count


def concat_row_chunks(chunks: Iterable[RaggedArray]) -> RaggedArray:
    """Does what `RaggedArray.concat_rows` does, and spills a large result while `chunks` are computed."""
    remaining_chunks = iter(chunks)
    held_chunks = [RaggedArray.create_empty(0)]
    held_bytes = 0
    for chunk in remaining_chunks:
        held_chunks.append(chunk)
        held_bytes += chunk.values.nbytes
        if held_bytes >= storage.MIN_SPILLED_BYTES:
            with create_temporary_directory() as directory:
                save_row_chunks(f"{directory}/rows", itertools.chain(held_chunks, remaining_chunks))
                return RaggedArray.load(f"{directory}/rows")
    return RaggedArray.concat_rows(held_chunks)


def compute_rows(function: RowFunction, row_count: int, chunk_size: int = ROWS_PER_CHUNK) -> RaggedArray:
    """Applies `function` to `iterate_row_ranges`, and `concat_row_chunks` to its results."""
    return concat_row_chunks(map(function, iterate_row_ranges(row_count, chunk_size)))


def count_values(function: RowFunction, row_count: int, value_count: int) -> np.ndarray:
    """Counts how often each value occurs. `np.bincount` would first copy all values as int64.

    Args:
        function: Gives the rows.
        row_count: The number of rows.
        value_count: An exclusive upper bound on their values.

    Returns:
        [value_count] int64 counts.
    """
    counts = np.zeros(value_count, np.int64)
    for rows in iterate_row_ranges(row_count):
        np.add.at(counts, function(rows).values, 1)
    return counts


def stack_rows(parts: Sequence[RaggedArray]) -> RaggedArray:
    """Does what `RaggedArray.concat_rows` does, and spills a large result."""
    return RaggedArray(
        compute_row_starts(np.concatenate([part.lengths for part in parts])),
        storage.concatenate_arrays([part.values for part in parts]),
        storage.concatenate_arrays([part.weights for part in parts]),
    )


def transpose_top_k(function: RowFunction, row_count: int, column_count: int, limit: int) -> RaggedArray:
    """Transposes a large array, and keeps each column's entries of largest weight.

    Args:
        function: Gives the rows.
        row_count: The number of rows.
        column_count: An exclusive upper bound on their values.
        limit: The maximum number of entries for each column.

    Returns:
        For each column, row indices by descending weight. The lower index wins a tie.
    """
    columns = RaggedArray.create_empty(column_count)
    # Each chunk copies `columns`, so a larger array has larger chunks and not more of them.
    for rows in iterate_row_ranges(row_count, max(ROWS_PER_CHUNK, row_count // _MAX_MERGED_CHUNKS + 1)):
        entries = function(rows).transpose_rows(column_count)
        entries = ragged_ops.select_top_k(entries.replace_values(rows[entries.values]), limit)
        if len(columns.values):
            entries = ragged_ops.select_top_k(RaggedArray.concat_columns(columns, entries), limit)
        columns = entries
    return columns
