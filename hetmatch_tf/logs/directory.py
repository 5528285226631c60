"""Finds the tables of a logs directory."""

import functools
import hashlib
from dataclasses import dataclass

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.check_result import Problem
from hetmatch_tf.logs.feature_tables import validate_feature_headers
from hetmatch_tf.logs.file_snapshot import FileSnapshot, convert_read_errors
from hetmatch_tf.logs.notes import (
    MAX_LISTED_NAMES,
    format_encoding_note,
    format_file_notes,
    format_ignored_names_note,
)
from hetmatch_tf.logs.shards import SUPPORTED_FORMATS, split_file_name
from hetmatch_tf.logs.splits import Split, count_parts_by_text_file, unpack_splits
from hetmatch_tf.logs.table_files import inspect_table
from hetmatch_tf.text.normalization import normalize_column_name

# A run needs rows in at least one of these tables.
PRIMARY_TABLES = ("ad_clicks", "bids")
_MAX_REPORTED_ENCODINGS = 3


@dataclass(frozen=True)
class LogDirectory:
    """An opened logs directory.

    Attributes:
        path: The absolute path or the URL of the directory.
        options: The read options.
        splits: The splits of all tables, in schema order. Pass each to `read_split`.
        ignored_names: The entries of the directory that are not named after a table.
        file_problems: The problems that `inspect_table` finds, such as unread columns and duplicate files.
        snapshots: The files that were opened, including duplicates.
        remote_files: The listing of a remote directory, from before any file was opened.
    """

    path: str
    options: ReadOptions
    splits: list[Split]
    ignored_names: list[str]
    file_problems: list[Problem]
    snapshots: list[FileSnapshot]
    remote_files: list[storage.FileInfo]

    @functools.cached_property
    def columns(self) -> dict[str, frozenset[str]]:
        """For each table that is present, the columns that at least one of its files provides."""
        columns: dict[str, frozenset[str]] = {}
        for split in self.splits:
            split_columns = set(split.columns)
            if split.rules.has_click_flag:
                split_columns.add("count")
            if split.partition_date and "time" in TABLES[split.table].columns:
                split_columns.add("time")
            columns[split.table] = columns.get(split.table, frozenset()) | split_columns
        return columns

    @property
    def guessed_encodings(self) -> dict[str, str]:
        """The encoding by path, for the first few files that were assumed to use a code page."""
        if self.options.encoding:
            return {}
        files = [file for file in count_parts_by_text_file(self.splits) if file.uses_code_page]
        return {file.path: file.encoding for file in files[:_MAX_REPORTED_ENCODINGS]}

    @property
    def notes(self) -> list[str]:
        """`guessed_encodings`, `ignored_names` and `file_problems` as messages for a run's report."""
        notes = [format_encoding_note(path, encoding) for path, encoding in self.guessed_encodings.items()]
        if self.ignored_names:
            notes.append(format_ignored_names_note(self.ignored_names))
        return notes + format_file_notes(self.file_problems)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the options and of the bytes that `splits` read, without any that were appended later.

        For remote files it hashes size and time instead. It raises `InputError` if a file has been replaced.
        """
        digest = hashlib.sha256(self.options.format_fingerprint_text().encode())
        if storage.is_remote(self.path):
            paths = {snapshot.path for snapshot in self.snapshots}
            digest.update(repr([file for file in self.remote_files if file.path in paths]).encode())
            return digest.hexdigest()
        for snapshot in sorted(self.snapshots, key=lambda snapshot: snapshot.path):
            relative_path = snapshot.path[len(self.path) :]
            digest.update(relative_path.encode(errors="replace"))
            for block in snapshot.read_blocks():
                digest.update(block)
        return digest.hexdigest()

    def unpack_splits(self, scratch_directory: str) -> list[Split]:
        """Decodes each large gzipped or non-UTF-8 file once, so that its splits can seek.

        Args:
            scratch_directory: Where to write the decoded copies. It must exist until the splits are read.

        Returns:
            The equivalent of `splits`, reading from the copies.

        Raises:
            InputError: A file cannot be read.
        """
        return unpack_splits(self.splits, scratch_directory)


def open_logs(path: str, options: ReadOptions) -> LogDirectory:
    """Finds the tables of a logs directory, and validates their headers.

    Args:
        path: A local directory, or a URL that Beam can read.
        options: The read options.

    Returns:
        The directory with its splits.

    Raises:
        InputError: The directory has no clicks or bids, a file or a partition is unreadable or invalid,
            `options` has a date window and no table has dates, or a column of `--features` is absent.
    """
    path = storage.resolve_path(path)
    with convert_read_errors(path):
        names = [name for name in storage.list_names(path) if not name.startswith((".", "_"))]
        # A file that is replaced after this listing has another fingerprint in the next run.
        remote_files = storage.list_files(path) if storage.is_remote(path) else []
    if not names:
        cause = "is not a directory that holds logs" if storage.path_exists(path) else "no such directory"
        raise InputError(f"{path}: {cause}.")
    names_by_table = _match_table_names(path, names)
    if not names_by_table.keys() & PRIMARY_TABLES:
        raise InputError(
            f"{path}: has neither ad_clicks nor bids, as a {SUPPORTED_FORMATS} file or a directory of them. "
            f"It holds {', '.join(names[:MAX_LISTED_NAMES])}. "
            "For an ad platform's reports, use `hetmatch import`."
        )

    tables = [inspect_table(f"{path}/{name}", table, options) for table, name in names_by_table.items()]
    splits = [split for table in tables for split in table.splits]
    _validate_splits(path, splits, options)
    validate_feature_headers(splits, options)
    ignored_names = [name for name in names if name not in names_by_table.values()]
    file_problems = [problem for table in tables for problem in table.problems]
    snapshots = [snapshot for table in tables for snapshot in table.snapshots]
    return LogDirectory(path, options, splits, ignored_names, file_problems, snapshots, remote_files)


def is_table_entry(name: str, table: str) -> bool:
    """Tests whether a directory entry holds a table. Case, spaces and punctuation are ignored.

    Args:
        name: The name of a file or a subdirectory, such as "Ad Clicks.csv".
        table: The name of a table, such as "ad_clicks".

    Returns:
        Whether the entry is named after the table.
    """
    stem, _ = split_file_name(name)
    return normalize_column_name(stem) == normalize_column_name(table)


def _match_table_names(path: str, names: list[str]) -> dict[str, str]:
    """Returns the directory entry of each table that is present."""
    names_by_table = {}
    for table in TABLES:
        matches = [name for name in names if is_table_entry(name, table)]
        if len(matches) > 1:
            raise InputError(f"{path}: both {matches[0]} and {matches[1]} are the table {table}. Keep one.")
        if matches:
            names_by_table[table] = matches[0]
    return names_by_table


def _validate_splits(path: str, splits: list[Split], options: ReadOptions) -> None:
    has_window = bool(options.since or options.until)
    primary_splits = [split for split in splits if split.table in PRIMARY_TABLES]
    if not any(split.estimated_row_count for split in primary_splits):
        empty_path = primary_splits[0].path if primary_splits else path
        qualifier = " between --since and --until" if has_window else ""
        raise InputError(f"{empty_path}: has no rows{qualifier}. Clicks or bids are needed.")
    # The time of an ad only orders its rows.
    has_times = any("time" in split.columns for split in splits if split.table != "ads")
    if has_window and not has_times and not any(split.partition_date for split in splits):
        raise InputError(f"{path}: --since and --until need a time column or directories named by date.")
