"""Writes the logs directory. It replaces only files that an earlier import wrote and that are unmodified."""

import hashlib
import io
import json
import secrets
from collections.abc import Collection
from contextlib import ExitStack

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.full_disk import find_full_disk_message
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.directory import is_table_entry
from hetmatch_tf.platforms.replacement import ImportContent

# Maps the name of each file that the import wrote to its SHA-256 digest.
_MANIFEST_NAME = "_import.json"
# Holds `ImportContent.sources`.
_SOURCES_NAME = "_import_sources.json"
_DAMAGED_ROWS_TABLE = "_damaged_rows"
_STAGING_SUFFIX_BYTES = 6


def read_earlier_import(output_directory: str) -> ImportContent:
    """Reads what `write_logs` would replace.

    Args:
        output_directory: A resolved path. It need not exist.

    Returns:
        The unmodified tables of the import that is in the directory, if any, and its sources.

    Raises:
        InputError: The directory has an invalid manifest.
    """
    names = _find_replaceable_files(output_directory, storage.list_names(output_directory))
    tables = {
        table: storage.read_table(f"{output_directory}/{table}.parquet")
        for table in TABLES
        if f"{table}.parquet" in names
    }
    sources = storage.read_json(f"{output_directory}/{_SOURCES_NAME}") if _SOURCES_NAME in names else {}
    return ImportContent({name: table for name, table in tables.items() if table.height}, sources)


def write_logs(output_directory: str, imported: ImportContent, damaged: pl.DataFrame) -> None:
    """Writes tables as Parquet. No file appears until all have been written.

    Args:
        output_directory: A resolved path. It may exist, and may hold other files.
        imported: The tables and their sources.
        damaged: The damaged rows, as in `Batch.damaged`.

    Raises:
        InputError: The directory cannot be written, or has a table of the same name that the user created
            or modified.
        OSError: The disk is full.
    """
    existing_names = storage.list_names(output_directory)
    replaceable_names = _find_replaceable_files(output_directory, existing_names)
    new_tables = imported.tables | {_DAMAGED_ROWS_TABLE: damaged}
    _validate_no_conflicts(output_directory, set(existing_names) - replaceable_names, new_tables)

    # An earlier import's table that this import lacks is overwritten with an empty one.
    empty_tables = {
        name: table.dtypes.to_frame()
        for name, table in TABLES.items()
        if f"{name}.parquet" in replaceable_names
    }
    contents = {
        f"{name}.parquet": _serialize_table(table) for name, table in (empty_tables | new_tables).items()
    }
    contents[_SOURCES_NAME] = json.dumps(imported.sources, indent=1).encode()
    digests = {name: _compute_digest(content) for name, content in contents.items()}
    contents[_MANIFEST_NAME] = json.dumps(digests, indent=1).encode()

    staging_directory = f"{output_directory}.{secrets.token_hex(_STAGING_SUFFIX_BYTES)}.tmp"
    try:
        if storage.path_exists(output_directory):
            _write_files(output_directory, contents)
        else:
            _write_files(staging_directory, contents)
            storage.move_directory(staging_directory, output_directory)
    except OSError as error:
        if find_full_disk_message(error):
            raise
        raise InputError(
            f"{output_directory}: cannot be written as a directory: {error.strerror or error}."
        ) from None
    finally:
        if storage.path_exists(staging_directory):
            storage.remove_directory(staging_directory)


def _find_replaceable_files(directory: str, names: list[str]) -> set[str]:
    """Returns those of `names` whose content has the digest that an earlier import recorded."""
    if _MANIFEST_NAME not in names:
        return set()
    manifest_path = f"{directory}/{_MANIFEST_NAME}"
    try:
        digests = dict(storage.read_json(manifest_path))
    except (ValueError, TypeError):
        raise InputError(f"{manifest_path}: is not what an import wrote. Choose another --out.") from None

    replaceable_names = set()
    for name in digests.keys() & names:
        with storage.open_file(f"{directory}/{name}") as stream:
            if _compute_digest(stream.read()) == digests[name]:
                replaceable_names.add(name)
    return replaceable_names


def _validate_no_conflicts(directory: str, user_names: set[str], table_names: Collection[str]) -> None:
    for name in sorted(user_names):
        if any(is_table_entry(name, table_name) for table_name in table_names):
            raise InputError(
                f"{directory}/{name}: is your own file, and this import writes that table. "
                "Move it, or choose another --out."
            )


def _serialize_table(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer, compression="snappy")
    return buffer.getvalue()


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write_files(directory: str, contents: dict[str, bytes]) -> None:
    """Keeps every file open until all are written, because a file gets its final name when it is closed."""
    with ExitStack() as stack:
        for name, content in contents.items():
            stream = stack.enter_context(storage.create_file(f"{directory}/{name}"))
            stream.write(content)
            stream.flush()
