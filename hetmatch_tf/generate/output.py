"""Writes the simulated marketplace as a logs directory."""

import os
import secrets
from collections.abc import Iterable

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.generate.catalog import create_leaf_categories
from hetmatch_tf.generate.simulation import SimulatedCategory, simulate_categories

ROWS_PER_SHARD = 500_000
# Lists the size of each written file, so that a later call can tell its own output from a user's data.
MANIFEST_NAME = ".generated.json"
_RANDOM_SUFFIX_BYTES = 6


def generate(ads: int, out: str, seed: int = 0) -> dict[str, int]:
    """Writes the logs of a synthetic marketplace. The directory appears only when it is complete.

    Args:
        ads: The number of ads, at least 10.
        out: The logs directory. It must be new, empty, or the unchanged output of an earlier call, which is
            then replaced.
        seed: The random seed, at least 0. The same `ads` and `seed` give the same files.

    Returns:
        The number of rows in each table, by table name.

    Raises:
        InputError: `ads` or `seed` is too small, or `out` holds other files or cannot be written.
    """
    categories = create_leaf_categories(ads, seed)
    output_directory = _resolve_directory(out)
    _validate_replaceable(output_directory)
    parent_directory, name = output_directory.rsplit("/", 1)
    temporary_directory = f"{parent_directory}/.{name}.{secrets.token_hex(_RANDOM_SUFFIX_BYTES)}.tmp"
    try:
        row_counts = _write_tables(temporary_directory, simulate_categories(categories, seed))
        storage.write_json(f"{temporary_directory}/{MANIFEST_NAME}", _list_file_sizes(temporary_directory))
        # Checked again, because files may have been added during a long simulation.
        _validate_replaceable(output_directory)
        storage.remove_directory(output_directory)
        storage.move_directory(temporary_directory, output_directory)
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {output_directory}: {cause}. Choose another --out.") from error
    finally:
        storage.remove_directory(temporary_directory)
    return row_counts


def _resolve_directory(path: str) -> str:
    if storage.is_remote(path):
        return path.rstrip("/")
    return os.path.realpath(storage.resolve_path(path))


def _validate_replaceable(directory: str) -> None:
    """Raises `InputError` unless `directory` can be deleted without losing a user's files."""
    if os.path.isfile(directory):
        raise InputError(f"{directory} is a file. --out must be a new or empty directory.")
    if storage.list_names(directory) and not _is_generated_output(directory):
        raise InputError(
            f"{directory} holds files that were not generated. --out must be a new or empty directory."
        )
    if directory == os.getcwd():
        raise InputError(
            f"{directory} is the working directory, which cannot be replaced. Set --out to a subdirectory."
        )


def _is_generated_output(directory: str) -> bool:
    """True if the manifest lists every file in `directory` with its current size."""
    if MANIFEST_NAME not in storage.list_names(directory):
        return False
    try:
        manifest = storage.read_json(f"{directory}/{MANIFEST_NAME}")
    except ValueError:
        return False
    if not isinstance(manifest, dict):
        return False
    return all(manifest.get(path) == size for path, size in _list_file_sizes(directory).items())


def _list_file_sizes(directory: str) -> dict[str, int]:
    """Returns the size of each file but the manifest, by relative path."""
    sizes = {file.path.removeprefix(f"{directory}/"): file.size for file in storage.list_files(directory)}
    sizes.pop(MANIFEST_NAME, None)
    return sizes


def _write_tables(directory: str, simulations: Iterable[SimulatedCategory]) -> dict[str, int]:
    """Returns the number of rows in each table."""
    writers: dict[str, _TableWriter] = {}
    for simulation in simulations:
        for table_name, rows in simulation.tables.items():
            if table_name not in writers:
                writers[table_name] = _TableWriter(f"{directory}/{table_name}")
            writers[table_name].append_rows(rows)
    for writer in writers.values():
        writer.write_remaining_rows()
    return {table_name: writer.row_count for table_name, writer in writers.items()}


class _TableWriter:
    """Writes `base_path.parquet`, or shards in `base_path/` once the table exceeds `ROWS_PER_SHARD`."""

    def __init__(self, base_path: str) -> None:
        self.row_count = 0
        self._base_path = base_path
        self._shard_count = 0
        self._buffered_tables: list[pl.DataFrame] = []

    def append_rows(self, rows: pl.DataFrame) -> None:
        if sum(len(table) for table in self._buffered_tables) >= ROWS_PER_SHARD:
            self._write_shard()
        self._buffered_tables.append(rows)
        self.row_count += len(rows)

    def write_remaining_rows(self) -> None:
        if self._shard_count:
            self._write_shard()
        else:
            self._flush_buffer(f"{self._base_path}.parquet")

    def _write_shard(self) -> None:
        self._flush_buffer(f"{self._base_path}/part-{self._shard_count:05d}.parquet")
        self._shard_count += 1

    def _flush_buffer(self, path: str) -> None:
        storage.write_table(path, pl.concat(self._buffered_tables, rechunk=True))
        self._buffered_tables = []
