"""Reads and writes text, JSON, tables and arrays."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.storage.files import create_file, open_file, read_bytes


def write_text(path: str, text: str) -> None:
    """Writes a text file in UTF-8.

    Args:
        path: A local or remote file.
        text: The content.
    """
    with create_file(path) as stream:
        stream.write(text.encode())


def write_json(path: str, value: Any) -> None:
    """Writes a JSON file.

    Args:
        path: A local or remote file.
        value: The content.

    Raises:
        ValueError: `value` contains NaN or infinity, which other JSON parsers refuse.
    """
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: str) -> Any:
    """Reads a JSON file.

    Args:
        path: A local or remote file.

    Returns:
        The parsed content.
    """
    return json.loads(read_bytes(path))


def read_json_object(path: str) -> dict[str, Any] | None:
    """Reads a JSON file that may be absent or truncated.

    Args:
        path: A local or remote file.

    Returns:
        The parsed content, or None if the file does not exist or does not contain a JSON object.
    """
    try:
        content = read_json(path)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def write_table(path: str, table: pl.DataFrame) -> None:
    """Writes a table.

    Args:
        path: A name ending in `.arrow` selects Arrow IPC, which is larger but much faster. Any other
            selects Parquet.
        table: The table to write.
    """
    with create_file(path) as stream:
        if path.endswith(".arrow"):
            table.write_ipc(stream)
        else:
            table.write_parquet(stream, compression="snappy")


def read_table(path: str, columns: list[str] | None = None) -> pl.DataFrame:
    """Reads a file that `write_table` wrote.

    Args:
        path: An Arrow or Parquet file.
        columns: The columns to read. None reads all.

    Returns:
        The table.
    """
    read_stream = pl.read_ipc if path.endswith(".arrow") else pl.read_parquet
    with open_file(path) as stream:
        return read_stream(stream, columns=columns)


def write_array(path: str, array: np.ndarray) -> None:
    """Writes an array in NumPy's `.npy` format.

    Args:
        path: A local or remote file.
        array: An array of any shape, without Python objects.
    """
    with create_file(path) as stream:
        # Given a real file, NumPy writes to its descriptor and does not report that the disk is full.
        np.save(SimpleNamespace(write=stream.write), array, allow_pickle=False)


@contextmanager
def create_array_file(
    path: str, dtype: DTypeLike, row_shape: tuple[int, ...] = ()
) -> Iterator[Callable[[np.ndarray], object]]:
    """Writes an array in parts, without knowing its length first.

    Args:
        path: A local or remote `.npy` file.
        dtype: The type that each part is converted to.
        row_shape: The shape of the array without its first axis.

    Yields:
        A function that appends rows.
    """
    element_type = np.dtype(dtype)
    with create_file(path) as stream:

        def write_header(row_count: int) -> None:
            # NumPy pads a header so that its size does not depend on the length of the first axis.
            header = {"descr": element_type.str, "fortran_order": False, "shape": (row_count, *row_shape)}
            np.lib.format.write_array_header_1_0(stream, header)

        write_header(0)
        header_size = stream.tell()
        yield lambda rows: stream.write(np.ascontiguousarray(rows, element_type).data)
        row_count = (stream.tell() - header_size) // (element_type.itemsize * math.prod(row_shape))
        stream.seek(0)
        write_header(row_count)
