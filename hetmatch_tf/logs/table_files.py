"""Opens the files of one table, and divides them into splits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import NUMBER_KINDS, TABLES, Table
from hetmatch_tf.logs.check_result import Problem, ProblemCode
from hetmatch_tf.logs.column_rules import match_header
from hetmatch_tf.logs.delimited import DelimitedPart, open_delimited
from hetmatch_tf.logs.duplicates import TableFile, find_duplicate_files
from hetmatch_tf.logs.file_order import compute_file_order
from hetmatch_tf.logs.file_part import FilePart
from hetmatch_tf.logs.file_snapshot import FileSnapshot
from hetmatch_tf.logs.formats import (
    ValueFormats,
    describe_ambiguity,
    infer_common_formats,
    infer_formats,
    validate_unambiguous,
)
from hetmatch_tf.logs.header import build_column_lookup
from hetmatch_tf.logs.json_lines import open_json_lines
from hetmatch_tf.logs.parquet import open_parquet
from hetmatch_tf.logs.records import split_line
from hetmatch_tf.logs.shards import Shard, find_shards, split_file_name
from hetmatch_tf.logs.splits import Split, get_window, group_small_splits
from hetmatch_tf.logs.text_files import TextFile
from hetmatch_tf.logs.totals import compare_totals, get_total_pattern
from hetmatch_tf.logs.unrelated_columns import find_unrelated_columns
from hetmatch_tf.text.normalization import normalize_column_name

# This many rows of each file are kept in memory, to report an ambiguous value before any split is read.
_RETAINED_ROWS_PER_FILE = 100
# The formats of files up to this size are inferred together, from all their rows.
_MAX_SMALL_FILE_ROWS = 2_000
_MAX_EXCERPT_LENGTH = 120
# The score of a line that has every required column and at least two columns. It is the header.
_COMPLETE_HEADER_SCORE = 1_000


@dataclass(frozen=True)
class OpenedTable:
    """The result of `inspect_table`.

    Attributes:
        splits: The splits, in the order of `compute_file_order` and then of row. A duplicate file has none.
        snapshots: The files that were opened, including duplicates.
        problems: The problems of the files. See `format_file_notes`.
    """

    splits: list[Split]
    snapshots: list[FileSnapshot]
    problems: list[Problem]


def inspect_table(path: str, table: str, options: ReadOptions) -> OpenedTable:
    """Validates the headers of a table's files, omits duplicate files, and divides the others into splits.

    Args:
        path: One file, or a directory of shards. Partitions outside the date window are not opened.
        table: The name of the table, a key of `TABLES`.
        options: The read options.

    Returns:
        The splits, and the problems that do not stop a command.

    Raises:
        InputError: A file cannot be read, lacks a required column, or has an ambiguous date or number.
    """
    definition = TABLES[table]
    path = storage.resolve_path(path)
    shards, problems = find_shards(path, *get_window(definition, options))
    order = compute_file_order([shard.path[len(path) :] for shard in shards], options.date_order)
    files = [_open_shard(shards[index], definition, options) for index in order]

    first_parts = [(file.splits[0].part, file.splits[0].columns) for file in files]
    unrelated_columns = find_unrelated_columns(first_parts, definition, options)
    problems += [Problem(ProblemCode.UNRELATED_COLUMN, table, column) for column in unrelated_columns]
    files = _resolve_formats([_drop_columns(file, unrelated_columns) for file in files])
    if unread_columns := tuple(dict.fromkeys(name for file in files for name in file.unread_columns)):
        problems.append(Problem(ProblemCode.UNREAD_COLUMNS, table, values=unread_columns))

    for file in files:
        needs_partition_date = "time" in definition.columns and "time" not in file.splits[0].columns
        if needs_partition_date and file.partition.has_invalid_date:
            problems.append(Problem(ProblemCode.INVALID_PARTITION_DATE, file.path))
        problems += _find_layout_problems(file)
    # Files that differ only in a feature are no duplicates. Of an id's rows, the latest counts.
    if not _list_feature_columns(definition, options):
        problems += find_duplicate_files(files)

    duplicate_paths = {problem.source for problem in problems if problem.code == ProblemCode.DUPLICATE_FILE}
    splits = [split for file in files if file.path not in duplicate_paths for split in file.splits]
    return OpenedTable(splits, [file.splits[0].part.snapshot for file in files], problems)


def open_table(path: str, table: str, options: ReadOptions) -> list[Split]:
    """Divides a table into splits.

    Args:
        path: One file, or a directory of shards.
        table: The name of the table, a key of `TABLES`.
        options: The read options.

    Returns:
        The splits of `inspect_table`.

    Raises:
        InputError: As for `inspect_table`.
    """
    return inspect_table(path, table, options).splits


def _open_shard(shard: Shard, table: Table, options: ReadOptions) -> TableFile:
    header, parts = open_table_file(shard.path, table, options)

    def read_sample(name: str) -> pl.Series:
        return parts[0].read_rows({"value": name}, sample_only=True).rows["value"]

    match = match_header(shard.path, header, table, options, read_sample)
    formats = ValueFormats(options.decimal_mark, options.date_order)
    feature_keys = set(map(normalize_column_name, _list_feature_columns(table, options)))
    names = tuple(header) if feature_keys else ()
    splits = [
        Split(table.name, part, match.columns, options, formats, shard.partition.start, match.rules, names)
        for part in parts
    ]
    unread_columns = [
        name for name in match.unread_columns if normalize_column_name(name) not in feature_keys
    ]
    return TableFile(splits, header, tuple(unread_columns), shard.partition)


def _list_feature_columns(table: Table, options: ReadOptions) -> list[str]:
    return [spec.column for spec in options.feature_specs if spec.table == table.name]


def _find_layout_problems(file: TableFile) -> list[Problem]:
    """Checks the title lines and the total rows of a delimited file."""
    split = file.splits[0]
    part = split.part
    if not isinstance(part, DelimitedPart):
        return []
    problems = []
    full_lines = [line for line in part.title_lines if _has_row_width(line, part)]
    if full_lines:
        excerpt = full_lines[0][:_MAX_EXCERPT_LENGTH]
        problems.append(
            Problem(ProblemCode.SKIPPED_TITLE_LINES, file.path, count=len(full_lines), values=(excerpt,))
        )
    if part.has_total_row:
        raw_parts = (file_split.part.read_rows(split.columns).rows for file_split in file.splits)
        problems += compare_totals(file.path, raw_parts, TABLES[split.table], split.formats)
    return problems


def _has_row_width(line: str, part: DelimitedPart) -> bool:
    fields = split_line(line, part.separator)
    value_count = sum(bool(value.strip()) for value in fields)
    is_separator_hint = line.startswith("sep=")
    return len(fields) == len(part.header) and 2 * value_count > len(fields) and not is_separator_hint


def _drop_columns(file: TableFile, dropped_columns: list[str]) -> TableFile:
    if not dropped_columns:
        return file
    columns = {name: source for name, source in file.splits[0].columns.items() if name not in dropped_columns}
    return replace(file, splits=[replace(split, columns=columns) for split in file.splits])


def open_table_file(path: str, table: Table, options: ReadOptions) -> tuple[list[str], Sequence[FilePart]]:
    """Opens one file with the reader for its extension.

    Args:
        path: The file.
        table: The table's definition, by which the header of a delimited file is recognized.
        options: The read options.

    Returns:
        The column names and the parts.

    Raises:
        InputError: The file cannot be read.
    """
    _, file_format = split_file_name(path)
    if file_format in ("parquet", "pq"):
        return open_parquet(path)
    file = TextFile.from_path(path, options.encoding)
    if file_format in ("jsonl", "ndjson", "json"):
        other_keys = [*options.get_column_renames(table), *_list_feature_columns(table, options)]
        return open_json_lines(file, expected_keys=[*table.columns, *other_keys])

    lookup = build_column_lookup(table, options)

    def score_header(names: list[str]) -> int:
        columns = {lookup[key] for key in map(normalize_column_name, names) if key in lookup}
        return (
            _COMPLETE_HEADER_SCORE
            if len(columns) > 1 and columns.issuperset(table.required)
            else len(columns)
        )

    return open_delimited(file, score_header, get_total_pattern(table), _COMPLETE_HEADER_SCORE)


def _resolve_formats(files: list[TableFile]) -> list[TableFile]:
    """Gives all splits of a file the same formats. A file that determines none uses the other files'."""
    small_splits = [file.splits[0] for file in files if _is_small(file)]
    common_formats = None
    if len(small_splits) > 1:
        column_kinds = TABLES[small_splits[0].table].columns
        common_formats = infer_common_formats(
            small_splits[0].formats, _generate_samples(small_splits), column_kinds
        )
    inferences = [
        (common_formats, None) if common_formats and _is_small(file) else _infer_file_formats(file.splits)
        for file in files
    ]
    table_decimal_mark = _get_unanimous_value(formats.decimal_mark for formats, _ in inferences)
    table_date_order = _get_unanimous_value(formats.date_order for formats, _ in inferences)

    resolved_files = []
    for file, (file_formats, sample) in zip(files, inferences, strict=True):
        first_split = file.splits[0]
        formats = ValueFormats(
            file_formats.decimal_mark or table_decimal_mark or first_split.part.default_decimal_mark,
            file_formats.date_order or table_date_order,
        )
        if sample is not None:
            validate_unambiguous(formats, first_split.path, sample, TABLES[first_split.table].columns)
        splits = [replace(split, formats=formats) for split in file.splits]
        resolved_files.append(replace(file, splits=splits))
    return resolved_files


def _is_small(file: TableFile) -> bool:
    return len(file.splits) == 1 and file.estimated_row_count <= _MAX_SMALL_FILE_ROWS


def _generate_samples(splits: list[Split]) -> Iterator[pl.DataFrame]:
    """Yields the raw number and time columns of each group of splits."""
    for group in group_small_splits(splits):
        if columns := _select_formatted_columns(group[0]):
            samples = [split.part.read_rows(columns).rows for split in group]
            if any(sample.dtypes != samples[0].dtypes for sample in samples):
                yield from samples
            else:
                yield pl.concat(samples, rechunk=True)


def _select_formatted_columns(split: Split) -> dict[str, str]:
    """Returns the entries of `split.columns` that hold numbers or times."""
    column_kinds = TABLES[split.table].columns
    return {
        column: file_column
        for column, file_column in split.columns.items()
        if column_kinds[column] in (*NUMBER_KINDS, "time")
    }


def _infer_file_formats(splits: list[Split]) -> tuple[ValueFormats, pl.DataFrame]:
    """Returns the formats of one file, and its first raw rows.

    The rest of the file is read only while its start has an ambiguous value.
    """
    first_split = splits[0]
    column_kinds = TABLES[first_split.table].columns
    columns = _select_formatted_columns(first_split)
    if not columns:
        return first_split.formats, pl.DataFrame()

    sample = first_split.part.read_rows(columns, sample_only=True).rows
    formats = infer_formats(first_split.formats, first_split.path, sample, column_kinds)
    for split in splits:
        if not describe_ambiguity(formats, sample, column_kinds):
            break
        formats = infer_formats(formats, split.path, split.part.read_rows(columns).rows, column_kinds)
    return formats, sample.head(_RETAINED_ROWS_PER_FILE)


def _get_unanimous_value(values: Iterable[str]) -> str:
    """Returns the only distinct non-empty value, or "" if there are none or several."""
    distinct = set(values) - {""}
    return distinct.pop() if len(distinct) == 1 else ""
