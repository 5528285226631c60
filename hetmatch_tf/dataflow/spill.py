"""The files of a shuffle. Each holds all the batches that one task wrote."""

import io
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import polars as pl

from hetmatch_tf.core import storage

_ATTEMPT_ID_BYTES = 6

Key = TypeVar("Key")


class BatchReference(NamedTuple):
    """Locates a batch. References sort in the order of the shuffle's input.

    Attributes:
        task_index: The position of the task that wrote the batch.
        batch_index: The position of the batch among those of its task.
        path: The task's file.
        offset: The position of the batch's first byte in that file.
        byte_count: The size of the batch.
    """

    task_index: int
    batch_index: int
    path: str
    offset: int
    byte_count: int


def write_batches(
    directory: str, task_index: int, batches: Iterable[tuple[Key, pl.DataFrame]]
) -> Iterator[tuple[Key, BatchReference]]:
    """Writes the batches of one task to one file.

    Args:
        directory: A directory that all workers can reach.
        task_index: The position of the task.
        batches: Each batch with its key. A retry of the task must give the same sequence of keys.

    Yields:
        The key and the reference of each batch. They are valid once the iterator is exhausted.
    """
    # A retry may lay out its file differently, so it must not replace the file of the first attempt.
    attempt_id = os.urandom(_ATTEMPT_ID_BYTES).hex()
    path = f"{directory}/{task_index:06d}-{attempt_id}.arrows"
    offset = 0
    with storage.create_file(path) as stream:
        for batch_index, (key, batch) in enumerate(batches):
            content = _serialize_batch(batch)
            stream.write(content)
            yield key, BatchReference(task_index, batch_index, path, offset, len(content))
            offset += len(content)


def read_batches(references: Iterable[BatchReference]) -> pl.DataFrame:
    """Reads batches as one table.

    Args:
        references: At least one reference, in any order. A retried task has one from each attempt.

    Returns:
        The rows of each batch once, in input order. A column that only some batches have is null elsewhere.
    """
    distinct_references = {
        (reference.task_index, reference.batch_index): reference for reference in sorted(references)
    }
    return pl.concat(map(_read_batch, distinct_references.values()), how="diagonal", rechunk=True)


def _serialize_batch(batch: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # The oldest layout copies only this batch's strings, not the buffers that it shares with other batches.
    batch.write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def _read_batch(reference: BatchReference) -> pl.DataFrame:
    with storage.open_file(reference.path) as stream:
        stream.seek(reference.offset)
        return pl.read_ipc_stream(stream.read(reference.byte_count))
