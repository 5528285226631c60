"""Splits: units of work that any process can read alone, in bounded memory."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import polars as pl

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.core.tables import TABLES, Table
from hetmatch_tf.logs.batch import DAMAGED_SCHEMA, LINE_COLUMN, Batch
from hetmatch_tf.logs.column_rules import ColumnRules
from hetmatch_tf.logs.conversion import convert_rows
from hetmatch_tf.logs.delimited import DelimitedPart
from hetmatch_tf.logs.file_part import FilePart
from hetmatch_tf.logs.formats import ValueFormats, validate_unambiguous
from hetmatch_tf.logs.text_files import TextFile, TextPart
from hetmatch_tf.logs.totals import split_total_rows
from hetmatch_tf.logs.validation import validate_negatives

# Each part of a non-seekable file is decoded from the start of the file, which is slow for many parts.
_MAX_PARTS_WITHOUT_COPY = 4
# The fixed cost of a conversion dominates below this size, so smaller splits are converted together.
_ROWS_PER_GROUP = 20_000


@dataclass(frozen=True)
class Split:
    """A range of rows of one file, with everything that `read_split` needs. It is picklable.

    Attributes:
        table: The name of the table, such as "ad_clicks".
        part: The range of rows.
        columns: For each column of the table that the file has, its name in the file.
        options: The read options.
        formats: How the file writes numbers and dates.
        partition_date: The start of the month, day or hour that the file's parent directories name, if any.
        rules: How columns outside the table's definition change the rows.
        header: All column names of the file, if `--features` names a column of the table.
    """

    table: str
    part: FilePart
    columns: dict[str, str]
    options: ReadOptions
    formats: ValueFormats
    partition_date: datetime | None
    rules: ColumnRules = field(default_factory=ColumnRules)
    header: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        """The path of the file."""
        return self.part.path

    @property
    def estimated_row_count(self) -> int:
        """The number of rows. For a text file it is the number of lines, which may be larger."""
        return self.part.estimated_row_count


def read_split(split: Split) -> Batch:
    """Reads and converts the rows of a split.

    Args:
        split: An element of `LogDirectory.splits`, or of the result of `open_table`.

    Returns:
        The valid rows within `--since` and `--until`, with all the table's columns, and the damaged rows.

    Raises:
        InputError: The file cannot be read, has been replaced, has an ambiguous date or number, has a
            value that changes what its row means, or has a damaged row of `negatives`.
    """
    return next(read_splits([split]))


def read_splits(splits: Iterable[Split]) -> Iterator[Batch]:
    """Reads many splits, at a lower cost for each small one than `read_split`.

    Args:
        splits: Any splits.

    Yields:
        The result of `read_split` for each.

    Raises:
        InputError: As for `read_split`.
    """
    for split, batch in convert_splits(splits):
        yield _apply_times(split, batch)


def read_split_with_columns(split: Split, columns: dict[str, str]) -> pl.DataFrame:
    """Reads the valid rows of a split, with columns that the table does not define.

    Args:
        split: The split.
        columns: For each additional column, its name in the file. No key may be a column of the table.

    Returns:
        The rows of `read_split`, with `LINE_COLUMN` and the unconverted values of `columns`.

    Raises:
        InputError: As for `read_split`.
    """
    table_columns = split.columns | split.rules.raw_columns
    # A reader returns each column of the file once.
    raw_names = {file_column: name for name, file_column in (columns | table_columns).items()}
    additional_columns = {name: source for name, source in columns.items() if raw_names[source] == name}
    raw_batch = split.part.read_rows(table_columns | additional_columns)
    table_batch = replace(raw_batch, rows=raw_batch.rows.drop(additional_columns))
    rows = _apply_times(split, _convert_batch(split, table_batch, keep_line_column=True)).rows
    raw_values = pl.DataFrame({name: raw_batch.rows[raw_names[source]] for name, source in columns.items()})
    return rows.hstack(raw_values[raw_batch.rows[LINE_COLUMN].search_sorted(rows[LINE_COLUMN], "left")])


def convert_splits(splits: Iterable[Split]) -> Iterator[tuple[Split, Batch]]:
    """Reads and converts splits, without their partition's date and without the date window.

    Args:
        splits: Any splits.

    Yields:
        Each split with its rows, in the order of `splits`.

    Raises:
        InputError: As for `read_split`.
    """
    for group in group_small_splits(splits):
        raw_batches = [split.part.read_rows(split.columns | split.rules.raw_columns) for split in group]
        batches = _convert_together(group, raw_batches)
        for split, raw_batch, batch in zip(group, raw_batches, batches, strict=True):
            yield split, batch or _convert_batch(split, raw_batch)


def group_small_splits(splits: Iterable[Split]) -> Iterator[list[Split]]:
    """Groups consecutive splits whose rows are converted in the same way.

    Args:
        splits: Any splits.

    Yields:
        Lists that have either one split, or at most `_ROWS_PER_GROUP` rows.
    """
    for _, similar_splits in itertools.groupby(
        splits, key=lambda split: (split.table, type(split.part), split.columns, split.formats, split.rules)
    ):
        group: list[Split] = []
        row_count = 0
        for split in similar_splits:
            if group and row_count + split.estimated_row_count > _ROWS_PER_GROUP:
                yield group
                group = []
                row_count = 0
            group.append(split)
            row_count += split.estimated_row_count
        yield group


def _convert_together(splits: list[Split], raw_batches: list[Batch]) -> list[Batch | None]:
    """Converts a group in one pass. A split that has an invalid value or a total row gets None."""
    no_batches: list[Batch | None] = [None] * len(splits)
    dtypes = raw_batches[0].rows.dtypes
    if (
        len(splits) == 1
        or splits[0].table == "negatives"
        or any(raw.rows.dtypes != dtypes for raw in raw_batches)
    ):
        return no_batches
    raw_rows = pl.concat([raw.rows for raw in raw_batches], rechunk=True).drop(LINE_COLUMN)
    try:
        merged_batch = Batch(raw_rows.with_row_index(LINE_COLUMN), DAMAGED_SCHEMA.to_frame())
        rows = _convert_batch(splits[0], merged_batch, keep_line_column=True).rows
    except InputError:
        # The separate conversions raise it with the correct path and line.
        return no_batches

    raw_offsets = pl.Series(
        [0, *itertools.accumulate(raw.rows.height for raw in raw_batches)], dtype=pl.UInt32
    )
    offsets = rows[LINE_COLUMN].search_sorted(raw_offsets, side="left").to_list()
    rows = rows.drop(LINE_COLUMN)
    return [
        Batch(rows.slice(start, stop - start), raw.damaged) if stop - start == raw.rows.height else None
        for raw, (start, stop) in zip(raw_batches, itertools.pairwise(offsets), strict=True)
    ]


def _convert_batch(split: Split, raw_batch: Batch, keep_line_column: bool = False) -> Batch:
    table = split.rules.adjust_defaults(TABLES[split.table])
    raw_rows = raw_batch.rows
    if isinstance(split.part, DelimitedPart):
        raw_rows, _ = split_total_rows(raw_rows, table, allow_unlabeled=split.part.has_total_row)
    raw_rows = split.rules.apply_value_rules(split.path, raw_rows)
    validate_unambiguous(split.formats, split.path, raw_rows, table.columns)
    batch = convert_rows(
        split.path, Batch(raw_rows, raw_batch.damaged), table, split.formats, keep_line_column
    )
    if split.table == "negatives":
        validate_negatives(split.path, batch, raw_rows)
    total_row_count = raw_batch.rows.height - raw_rows.height
    return Batch(split.rules.convert_micros(batch.rows), batch.damaged, total_row_count=total_row_count)


def _apply_times(split: Split, batch: Batch) -> Batch:
    """Applies the date of the split's partition, and the date window."""
    table = TABLES[split.table]
    if "time" not in table.columns:
        return batch
    rows = batch.rows
    time = pl.col("time")
    if split.partition_date and rows["time"].has_nulls():
        rows = rows.with_columns(time.fill_null(split.partition_date))
    if split.options.since or split.options.until:
        rows = rows.filter(time.is_null() | time.is_between(*get_window(table, split.options)))
    return replace(batch, rows=rows, outside_window_count=batch.rows.height - rows.height)


def get_window(table: Table, options: ReadOptions) -> tuple[datetime, datetime]:
    """Applies `--since` and `--until` to a table.

    Args:
        table: The table's definition.
        options: The read options.

    Returns:
        The first and the last time to keep. Only events have a first: an old bid is still valid.
    """
    start, end = options.window
    return (start if table.events else datetime.min), end


def unpack_splits(splits: Sequence[Split], scratch_directory: str) -> list[Split]:
    """Decodes each large gzipped or non-UTF-8 file once, so that its splits can seek.

    Args:
        splits: The splits of any files.
        scratch_directory: Where to write the decoded copies. It must exist until the splits are read.

    Returns:
        The equivalent of `splits`, reading from the copies.

    Raises:
        InputError: A file cannot be read.
    """
    copies: dict[TextFile, TextFile] = {}
    for file, part_count in count_parts_by_text_file(splits).items():
        if part_count > _MAX_PARTS_WITHOUT_COPY and not file.is_seekable:
            copies[file] = file.create_decoded_copy(f"{scratch_directory}/{len(copies)}.txt")

    unpacked_splits = []
    for split in splits:
        if isinstance(split.part, TextPart) and split.part.file in copies:
            unpacked_splits.append(replace(split, part=replace(split.part, file=copies[split.part.file])))
        else:
            unpacked_splits.append(split)
    return unpacked_splits


def count_parts_by_text_file(splits: Sequence[Split]) -> Counter[TextFile]:
    """Finds the text files that splits read.

    Args:
        splits: The splits of any files.

    Returns:
        The number of splits of each text file.
    """
    return Counter(split.part.file for split in splits if isinstance(split.part, TextPart))
