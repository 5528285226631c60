"""Finds the files of a table, and the partition of each."""

import posixpath
import re
from dataclasses import dataclass
from datetime import datetime

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs.check_result import Problem, ProblemCode
from hetmatch_tf.logs.listing import Listing, list_directory, validate_local_entry
from hetmatch_tf.logs.partitions import Partition, parse_partition

SUPPORTED_FORMATS = "parquet, csv, tsv or jsonl"

_FILE_NAME = re.compile(
    r"(?P<stem>.*?)\.(?:(?P<binary>parquet|pq)|(?P<text>csv|tsv|jsonl|ndjson|json)(?:\.gz)?)", re.IGNORECASE
)
# The output of one worker of a distributed job, such as part-00003, part-r-00003, 000003_0 or 3-of-8.
_WORKER_FILE_NAME = re.compile(r"^part[-_.](?:[a-z]-)?\d|^\d{1,6}(?:_\d+)?\.|\d-of-\d")


@dataclass(frozen=True)
class Shard:
    """One file of a table.

    Attributes:
        path: The path of the file.
        partition: What its parent directories say about the time of its rows.
    """

    path: str
    partition: Partition


def split_file_name(name: str) -> tuple[str, str]:
    """Splits a file name into its stem and its format.

    Args:
        name: A file name or a path.

    Returns:
        For example ("ads", "csv") for ads.csv.gz, or (name, "") if the format is not supported.
    """
    match = _FILE_NAME.fullmatch(name)
    if not match:
        return name, ""
    return match["stem"], (match["binary"] or match["text"]).lower()


def find_shards(path: str, first_time: datetime, last_time: datetime) -> tuple[list[Shard], list[Problem]]:
    """Lists the files of a table.

    Args:
        path: One file, or a directory with files at any depth.
        first_time: The start of the date window. Partitions outside the window are not accessed.
        last_time: The end of the date window.

    Returns:
        The shards in order of path, without metadata files, and an `EMPTY_ENTRY` problem for each empty
        directory and each empty file of a distributed job.

    Raises:
        InputError: There is no file, or an entry is unreadable, empty or of an unsupported format.
    """
    has_excluded_partitions = False

    def is_in_window(relative_path: str) -> bool:
        nonlocal has_excluded_partitions
        is_selected = parse_partition(relative_path).overlaps_window(first_time, last_time)
        has_excluded_partitions |= not is_selected
        return is_selected

    validate_local_entry(path)
    listing = list_directory(path, is_in_window)
    has_entries = bool(listing.file_sizes) or has_excluded_partitions
    if not has_entries and _has_supported_format(path) and storage.path_exists(path):
        return [Shard(path, Partition())], []

    shards = []
    for relative_path, size in sorted(listing.file_sizes.items()):
        if not _has_supported_format(relative_path):
            raise InputError(
                f"{path}{relative_path}: is not a {SUPPORTED_FORMATS} file. "
                "Rename it, or move it out of the table."
            )
        if size:
            shards.append(Shard(path + relative_path, parse_partition(relative_path)))
    problems = _find_empty_entries(path, listing)
    if shards or has_excluded_partitions:
        return shards, problems
    if storage.path_exists(path):
        raise InputError(
            f"{path}: is neither a {SUPPORTED_FORMATS} file nor a directory with rows in such files."
        )
    raise InputError(f"{path}: no such file or directory.")


def _find_empty_entries(path: str, listing: Listing) -> list[Problem]:
    """Reports the empty entries. Raises an InputError for an empty file that may be a failed delivery."""
    empty_files = sorted(relative_path for relative_path, size in listing.file_sizes.items() if not size)
    filled_directories = {posixpath.dirname(name) for name, size in listing.file_sizes.items() if size}
    for relative_path in empty_files:
        directory, name = posixpath.split(relative_path)
        # A distributed job writes an empty file for each worker that had no rows.
        is_job_complete = directory in filled_directories or storage.path_exists(
            f"{path}{directory}/_SUCCESS"
        )
        if not (_WORKER_FILE_NAME.search(name) and is_job_complete):
            raise InputError(
                f"{path}{relative_path}: the file is empty. Deliver it again, or delete it if it has no rows."
            )
    empty_paths = sorted([*empty_files, *listing.empty_directories])
    return [Problem(ProblemCode.EMPTY_ENTRY, path + relative_path) for relative_path in empty_paths]


def _has_supported_format(name: str) -> bool:
    _, file_format = split_file_name(name)
    return bool(file_format)
