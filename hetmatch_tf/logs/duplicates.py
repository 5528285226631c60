"""Finds the files of a table that have the same rows, whatever their name, format, compression or row order.

Three tests of increasing cost apply, each only to the files that the one before could not tell apart: the
row count, which is already known; the first rows; and a digest of all rows.
"""

import itertools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import polars as pl

from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.logs.batch import LINE_COLUMN, Batch
from hetmatch_tf.logs.check_result import Problem, ProblemCode
from hetmatch_tf.logs.conversion import convert_rows
from hetmatch_tf.logs.partitions import Partition
from hetmatch_tf.logs.splits import Split, convert_splits, unpack_splits
from hetmatch_tf.logs.text_files import TextPart

# The row count of a text file includes its blank lines, which a program may add or remove when it saves.
_MAX_ROW_COUNT_DIFFERENCE = 2
# Up to this size, reading all rows costs about as much as reading the first ones.
_MAX_SMALL_FILE_ROWS = 5_000
# Up to this size, different files may agree by chance in the table's columns, so all columns are compared.
_MAX_TINY_FILE_ROWS = 20
_LEADING_ROW_COUNT = 10
# A value in one of these columns ties a row to one occasion, so it cannot recur in a later partition.
_OCCASION_COLUMNS = ("time", "session_id", "page_id", "auction_id")


@dataclass(frozen=True)
class TableFile:
    """An opened file of a table.

    Attributes:
        splits: Its splits. There is at least one.
        header: Its column names.
        unread_columns: The names in `header` whose values are not read.
        partition: What its parent directories say about the time of its rows.
    """

    splits: list[Split]
    header: list[str]
    unread_columns: tuple[str, ...]
    partition: Partition

    @property
    def path(self) -> str:
        """The path of the file."""
        return self.splits[0].path

    @property
    def estimated_row_count(self) -> int:
        """The number of rows. For a text file it is the number of lines, which may be larger."""
        return sum(split.estimated_row_count for split in self.splits)


class _Content(NamedTuple):
    """A summary of a file's rows that does not depend on their order or their format."""

    row_count: int
    damaged_count: int
    row_hash_sum: int
    has_occasions: bool


def find_duplicate_files(files: Sequence[TableFile]) -> list[Problem]:
    """Compares the files of one table.

    Args:
        files: The files, from the oldest to the latest.

    Returns:
        A `DUPLICATE_FILE` problem for each file that must not be read, and an `IDENTICAL_PARTITIONS` problem
        for each file that is read although an earlier partition has the same rows. They are in file order.

    Raises:
        InputError: A file cannot be read.
    """
    file_indices = {file.path: index for index, file in enumerate(files)}
    problems = []
    groups = [_select_candidates(similar_files) for similar_files in _group_by_row_count(files)]
    # In file order, consecutive files have the same format, and are converted together.
    contents = _summarize_contents(sorted(itertools.chain(*groups), key=lambda file: file_indices[file.path]))
    for candidates in groups:
        for equal_files in _group_equal_files(candidates, contents):
            equal_files.sort(key=lambda file: file_indices[file.path])
            problems += _resolve_equal_files(equal_files, contents[equal_files[0].path].has_occasions)
    return sorted(problems, key=lambda problem: file_indices[problem.source])


def _group_by_row_count(files: Sequence[TableFile]) -> Iterator[list[TableFile]]:
    """Yields the groups of two or more files that may be duplicates, judging by their metadata."""
    files_by_scope = defaultdict(list)
    for file in files:
        files_by_scope[file.partition if _is_daily_snapshot(file) else None].append(file)

    for scope_files in files_by_scope.values():
        groups: list[list[TableFile]] = []
        previous_count = 0
        for file in sorted(scope_files, key=lambda file: file.estimated_row_count):
            if not groups or file.estimated_row_count - previous_count > _MAX_ROW_COUNT_DIFFERENCE:
                groups.append([])
            groups[-1].append(file)
            previous_count = file.estimated_row_count
        yield from (group for group in groups if len(group) > 1)


def _is_daily_snapshot(file: TableFile) -> bool:
    """Tests for a file that lists a state, such as the ads, which is often the same as the day before."""
    split = file.splits[0]
    return file.partition.is_dated and not TABLES[split.table].events and "time" not in split.columns


def _select_candidates(files: list[TableFile]) -> list[TableFile]:
    """Omits each large file whose first rows and whose text size are both unique among `files`."""
    if files[0].estimated_row_count <= _MAX_SMALL_FILE_ROWS:
        return files
    keys_by_file = [_list_comparison_keys(file) for file in files]
    key_counts = Counter(key for keys in keys_by_file for key in keys)
    return [
        file
        for file, keys in zip(files, keys_by_file, strict=True)
        if any(key_counts[key] > 1 for key in keys)
    ]


def _list_comparison_keys(file: TableFile) -> list[tuple[str, int]]:
    """Returns a key that a converted copy shares, and for a text file one that a sorted copy shares."""
    split = file.splits[0]
    raw_sample = split.part.read_rows(split.columns, sample_only=True)
    sample = convert_rows(split.path, raw_sample, TABLES[split.table], split.formats).rows
    keys = [("leading_rows", _sum_row_hashes(sample.head(_LEADING_ROW_COUNT)))]
    text_size = sum(split.part.span.size for split in file.splits if isinstance(split.part, TextPart))
    if text_size:
        keys.append(("text_size", text_size))
    return keys


def _summarize_contents(files: list[TableFile]) -> dict[str, _Content]:
    """Reads all rows, without the partition's date or the window. Returns the summaries by path."""
    contents = {file.path: _Content(0, 0, 0, has_occasions=False) for file in files}
    for split, batch in _convert_files(files):
        rows = batch.rows
        has_occasions = any(rows[name].count() for name in _OCCASION_COLUMNS if name in rows.columns)
        previous = contents[split.path]
        contents[split.path] = _Content(
            previous.row_count + rows.height,
            previous.damaged_count + batch.damaged.height,
            previous.row_hash_sum + _sum_row_hashes(rows),
            previous.has_occasions or has_occasions,
        )
    return contents


def _group_equal_files(files: list[TableFile], contents: dict[str, _Content]) -> Iterator[list[TableFile]]:
    """Yields the groups of non-empty files that have the same rows."""
    file_counts = Counter(contents[file.path] for file in files)
    files_by_key = defaultdict(list)
    for file in files:
        content = contents[file.path]
        if content.row_count and file_counts[content] > 1:
            other_values = _read_other_values(file) if content.row_count <= _MAX_TINY_FILE_ROWS else ()
            files_by_key[content, other_values].append(file)
    yield from files_by_key.values()


def _convert_files(files: list[TableFile]) -> Iterator[tuple[Split, Batch]]:
    yield from convert_splits(file.splits[0] for file in files if len(file.splits) == 1)
    for file in files:
        if len(file.splits) > 1:
            with tempfile.TemporaryDirectory() as scratch_directory:
                yield from convert_splits(unpack_splits(file.splits, scratch_directory))


def _sum_row_hashes(rows: pl.DataFrame) -> int:
    # A copy may store numbers in single precision.
    columns = [column.cast(pl.Float32) if column.dtype == pl.Float64 else column for column in rows]
    return int(pl.DataFrame(columns).hash_rows().cast(pl.Int128).sum())


def _read_other_values(file: TableFile) -> tuple[tuple[str, ...], ...]:
    """Returns the sorted first rows of the named columns that the table does not define, as text."""
    split = file.splits[0]
    names = sorted(
        name
        for name in set(file.header) - set(split.columns.values())
        if name and file.header.count(name) == 1
    )
    if not names:
        return ()
    columns = {str(index): name for index, name in enumerate(names)}
    rows = split.part.read_rows(columns, sample_only=True).rows.drop(LINE_COLUMN)
    return tuple(sorted(tuple(map(str, row)) for row in rows.iter_rows()))


def _resolve_equal_files(files: list[TableFile], has_occasions: bool) -> list[Problem]:
    """Decides which of the files with the same rows are read. `files` has the oldest first."""
    is_event_table = TABLES[files[0].splits[0].table].events
    if is_event_table:
        # A copy usually has a later partition or a longer name than the original.
        files = sorted(files, key=lambda file: (file.partition.start or datetime.max, len(file.path)))
    else:
        # The last row of an id takes precedence, so the last file must remain.
        files = files[::-1]

    original = files[0]
    kept_files = {original.partition: original}
    problems = []
    for file in files[1:]:
        if has_occasions or not file.partition.is_dated or file.partition in kept_files:
            kept_file = kept_files.get(file.partition, original)
            problems.append(Problem(ProblemCode.DUPLICATE_FILE, file.path, values=(kept_file.path,)))
            continue
        # Undated rows may really recur. Reading them adds their time range as well, so no rate is inflated.
        kept_files[file.partition] = file
        if is_event_table:
            problems.append(Problem(ProblemCode.IDENTICAL_PARTITIONS, file.path, values=(original.path,)))
    return problems
