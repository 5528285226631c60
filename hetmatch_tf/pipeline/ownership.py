"""Decides which files in an output directory HetMatch wrote. No other file may be deleted or replaced.

Stages and versions have inventories. `suggestions/`, `ad_suggestions/` and `serving/N/` are read by other
programs and contain no metadata, so their files are listed in records at the top of the output directory.
"""

import os
import re
from collections.abc import Iterable

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.registry import inventory, versions
from hetmatch_tf.registry.versions import AD_SUGGESTIONS, MODELS, SERVICE_FILE, SERVING, SUGGESTIONS

MARKER_FILE = ".hetmatch"
_PUBLICATION_RECORD = ".published.json"
# `ad_suggestions/` is written under the run's lock and not the publication lock, so it has its own record.
_AD_SUGGESTIONS_RECORD = ".ad_suggestions.json"

# The single files that commands overwrite, and a pattern that HetMatch's own content matches.
_CONTENT_SIGNATURES = {
    SERVICE_FILE: rb'\A\{\s*"version": \d+,\s*"suggestions":',
    "metrics.json": rb'"suggestions_version":',
    "report.html": rb"<title>HetMatch ",
    "comparison.csv": rb"\A[^\n]*method[^\n]*recall_at_20",
    "intervals.csv": rb"\Amethod,recipe,metric,",
    ".lease": rb'"holder":',
    ".lock": rb"\A\Z",
}
_SIGNATURE_BYTES = 4096
_FILE_MANAGER_CACHES = (".DS_Store", "Thumbs.db")

# What release 0.1.0, which kept no record, wrote in the published directories.
_LEGACY_SHARD_PATTERN = re.compile(r"part-\d{5}\.parquet")
_LEGACY_SHARD_COLUMNS = ["ad_id", "keyword", "rank", "score", "expected_clicks"]
_LEGACY_SAVED_MODEL_PATTERN = re.compile(
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)"
    r"|assets\.extra/tf_serving_warmup_requests"
)


def validate_replaceable(output_path: str, names: Iterable[str]) -> None:
    """Checks that replacing some paths would lose no file of another program.

    Args:
        output_path: The resolved path of an output directory.
        names: Files or subdirectories, relative to `output_path`. They need not exist.

    Raises:
        InputError: One of them is, or contains, a file that HetMatch did not write.
    """
    for name in names:
        if foreign_paths := list_foreign_files(output_path, name):
            raise InputError(
                f"{foreign_paths[0]} is not recorded as written by HetMatch, and this command would replace "
                f"it. Move it out of {output_path}, or choose another --out."
            )


def list_foreign_files(output_path: str, name: str) -> list[str]:
    """Lists the files at or below a path that HetMatch did not write.

    Args:
        output_path: The resolved path of an output directory.
        name: A file or a subdirectory, relative to `output_path`. It need not exist.

    Returns:
        Their full paths, sorted.
    """
    path = f"{output_path}/{name}"
    if name in _CONTENT_SIGNATURES:
        return [] if _is_replaceable_file(path, _CONTENT_SIGNATURES[name]) else [path]
    if os.path.isfile(path):
        return [path]
    foreign_paths = storage.list_relative_files(path).keys() - list_owned_files(output_path, name)
    return [f"{path}/{relative_path}" for relative_path in sorted(foreign_paths)]


def list_owned_files(output_path: str, name: str) -> set[str]:
    """Lists the files in a subdirectory that HetMatch wrote, and file managers' caches among them.

    Args:
        output_path: The resolved path of an output directory.
        name: The subdirectory, relative to `output_path`. It need not exist.

    Returns:
        The paths of those that exist, relative to the subdirectory.
    """
    paths = set(storage.list_relative_files(f"{output_path}/{name}"))
    written_paths = _filter_written_files(output_path, name, paths)
    if not written_paths:
        return set()
    # Opening one of our directories in a file manager must not stop the next run.
    return written_paths | {path for path in paths if os.path.basename(path) in _FILE_MANAGER_CACHES}


def _filter_written_files(output_path: str, name: str, paths: set[str]) -> set[str]:
    if not is_published_name(name):
        return paths & inventory.list_recorded_files(f"{output_path}/{name}")
    record = _read_publication_record(output_path, name)
    if name in record:
        return paths.intersection(record[name])
    return {path for path in paths if _is_legacy_publication(output_path, name, path)}


def is_published_name(name: str) -> bool:
    """Tests whether a subdirectory's files are listed in the publication record.

    Args:
        name: A subdirectory, relative to the output directory.

    Returns:
        True for `suggestions`, `ad_suggestions` and `serving/N`.
    """
    return name in (SUGGESTIONS, AD_SUGGESTIONS) or name.startswith(f"{SERVING}/")


def record_published_files(output_path: str, name: str, paths: Iterable[str]) -> None:
    """Replaces one entry of the publication record.

    Args:
        output_path: The resolved path of a locked output directory.
        name: A subdirectory for which `is_published_name` is true.
        paths: The files that HetMatch owns in it, relative to it. No paths remove the entry.
    """
    record = _read_publication_record(output_path, name) | {name: sorted(paths)}
    storage.write_json(
        _get_record_path(output_path, name), {key: value for key, value in record.items() if value}
    )


def _get_record_path(output_path: str, name: str) -> str:
    return f"{output_path}/{_AD_SUGGESTIONS_RECORD if name == AD_SUGGESTIONS else _PUBLICATION_RECORD}"


def _read_publication_record(output_path: str, name: str) -> dict[str, list[str]]:
    return storage.read_json_object(_get_record_path(output_path, name)) or {}


def _is_replaceable_file(path: str, signature: bytes) -> bool:
    """Returns whether `path` is absent, is empty, or matches `signature`."""
    if not storage.path_exists(path):
        return True
    if os.path.isdir(path):
        return False
    with storage.open_file(path) as stream:
        prefix = stream.read(_SIGNATURE_BYTES)
    return not prefix or re.search(signature, prefix) is not None


def _is_legacy_publication(output_path: str, name: str, path: str) -> bool:
    """Returns whether the file `path` in the subdirectory `name` was published without a record."""
    if not storage.path_exists(f"{output_path}/{MARKER_FILE}"):
        return False
    if name.startswith(f"{SERVING}/"):
        number = os.path.basename(name)
        parents = (MODELS, *versions.RETIRED_DIRECTORIES)
        has_version = any(Manifest.read_if_valid(f"{output_path}/{parent}/{number}") for parent in parents)
        # The user may have deleted the serving version's directory in `models/`.
        service_state = storage.read_json_object(f"{output_path}/{SERVICE_FILE}") or {}
        was_serving = str(service_state.get("version")) == number
        return (has_version or was_serving) and _LEGACY_SAVED_MODEL_PATTERN.fullmatch(path) is not None
    if not _LEGACY_SHARD_PATTERN.fullmatch(path):
        return False
    if name == SUGGESTIONS and any(
        storage.path_exists(f"{output_path}/{MODELS}/{number}/score/{SUGGESTIONS}/{path}")
        for number in versions.list_versions(output_path)
    ):
        return True
    try:
        with storage.open_file(f"{output_path}/{name}/{path}") as stream:
            return set(_LEGACY_SHARD_COLUMNS) <= set(pl.read_parquet_schema(stream))
    except pl.exceptions.PolarsError:
        return False
