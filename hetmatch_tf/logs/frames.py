"""Presents frames as a logs directory, so that the same readers validate frames and files."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.frames import convert_frame
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory

_TABLE_NAME = re.compile(r"[^\W_][\w -]{0,49}")
_SHARED_DIRECTORY = ".frames"
_DIGEST_LENGTH = 20


@contextmanager
def provide_logs_directory(logs: Any, shared_directory: str | None = None) -> Iterator[str]:
    """Writes each frame as a Parquet file. Equal frames give equal bytes, and so an equal fingerprint.

    Args:
        logs: A Polars or pandas frame for each table name. Or a path, which is yielded as it is.
        shared_directory: A directory that Beam's workers can read, if they may run on other machines. The
            files then stay in a subdirectory of it until a call with other frames succeeds, because the
            fingerprint of a remote file includes its modification time.

    Yields:
        A logs directory. An `InputError` in the `with` block names `logs["ads"]` in place of its file.

    Raises:
        InputError: `logs` is neither a path nor a mapping from names to frames, or is empty.
    """
    if isinstance(logs, str | os.PathLike):
        yield os.fspath(logs)
        return
    if not isinstance(logs, Mapping):
        raise InputError(
            f'logs must be a directory, or a dict such as {{"ad_clicks": frame}}, not {type(logs).__name__}.'
        )
    if not logs:
        raise InputError('logs has no tables. Clicks or bids are needed, as in {"ad_clicks": frame}.')
    with create_temporary_directory() as temporary_directory:
        directory = storage.resolve_path(temporary_directory)
        for name, frame in logs.items():
            if not isinstance(name, str) or not _TABLE_NAME.fullmatch(name):
                raise InputError(f"A key of logs must be a table name, such as 'ad_clicks', not {name!r}.")
            storage.write_table(f"{directory}/{name}.parquet", convert_frame(f'logs["{name}"]', frame))
        if shared_directory is None:
            with _rename_files_in_errors(directory):
                yield directory
        else:
            with _share_files(directory, shared_directory) as copy, _rename_files_in_errors(copy):
                yield copy


@contextmanager
def _share_files(directory: str, shared_directory: str) -> Iterator[str]:
    """Yields a copy of `directory` that is named by its content, and then deletes the other copies."""
    parent_directory = f"{storage.resolve_path(shared_directory)}/{_SHARED_DIRECTORY}"
    digest = _compute_directory_digest(directory)
    copy = f"{parent_directory}/{digest}"
    if storage.list_relative_files(copy).keys() != storage.list_relative_files(directory).keys():
        for name in os.listdir(directory):
            with open(f"{directory}/{name}", "rb") as source, storage.create_file(f"{copy}/{name}") as target:
                shutil.copyfileobj(source, target)
    yield copy
    for name in storage.list_names(parent_directory):
        if name != digest:
            storage.remove_directory(f"{parent_directory}/{name}")


def _compute_directory_digest(directory: str) -> str:
    digest = hashlib.sha256()
    for name in sorted(os.listdir(directory)):
        digest.update(name.encode())
        with open(f"{directory}/{name}", "rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:_DIGEST_LENGTH]


@contextmanager
def _rename_files_in_errors(directory: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = re.sub(rf"{re.escape(directory)}/([\w -]+)\.parquet", r'logs["\1"]', str(error))
        error.args = (message.replace(directory, "logs"),)
        raise
