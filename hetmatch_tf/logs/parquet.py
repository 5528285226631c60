"""Reads Parquet files, one range of rows at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.logs import file_part
from hetmatch_tf.logs.batch import DAMAGED_SCHEMA, LINE_COLUMN, Batch
from hetmatch_tf.logs.file_snapshot import FileSnapshot
from hetmatch_tf.logs.text_files import MAX_COMPRESSION_RATIO

_ROWS_PER_SAMPLE = 10_000
# The metadata does not give the decoded size of dictionary-encoded values. Record batches therefore start
# small, and grow only while their values are short.
_INITIAL_ROWS_PER_RECORD_BATCH = 16
_RECORD_BATCH_GROWTH_FACTOR = 8
_MAX_ROWS_PER_RECORD_BATCH = 1 << 13
_BYTES_PER_RECORD_BATCH = 1 << 24
# The encoded size counts all columns, including those that are not read.
_ENCODED_BYTES_PER_PART = 1 << 28
_MAX_DECODED_BYTES_PER_PART = 1 << 29
# Logs need at least a byte for each row, and one repeated row a few hundred times less.
_MAX_ROWS_PER_BYTE = 10
_MAX_ROWS_AT_ANY_RATIO = 5_000_000


@dataclass(frozen=True)
class ParquetPart:
    """A `FilePart` of a Parquet file.

    Attributes:
        snapshot: The bytes of the file.
        start: The 0-based index of the part's first row.
        estimated_row_count: The number of rows, which is exact for Parquet.
    """

    snapshot: FileSnapshot
    start: int
    estimated_row_count: int
    default_decimal_mark = "."

    @property
    def path(self) -> str:
        """The path of the file."""
        return self.snapshot.path

    def read_rows(self, columns: dict[str, str], sample_only: bool = False) -> Batch:
        """Implements `FilePart.read_rows`. Values keep their Parquet types, and no row is damaged."""
        row_count = self.estimated_row_count
        if sample_only:
            row_count = min(row_count, _ROWS_PER_SAMPLE)
        file_columns = list(columns.values())
        with _open_file(self.snapshot) as file:
            schema = pa.schema([file.schema_arrow.field(name) for name in file_columns])
            record_batches = _read_row_range(file, file_columns, self.start, self.start + row_count)
            rows = pl.DataFrame(pa.Table.from_batches(self._limit_size(record_batches), schema))
            rows = rows.select(**{column: pl.nth(index) for index, column in enumerate(columns)})
        return Batch(rows.rechunk().with_row_index(LINE_COLUMN, self.start + 1), DAMAGED_SCHEMA.to_frame())

    def _limit_size(self, record_batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yields the batches, and raises an InputError once they exceed the limit."""
        size = 0
        for batch in record_batches:
            size += batch.nbytes
            if size > _MAX_DECODED_BYTES_PER_PART:
                raise InputError(
                    f"{self.path}: the rows from {self.start + 1:,} expand to over "
                    f"{_MAX_DECODED_BYTES_PER_PART:,} bytes. If its content is correct, divide it into "
                    "smaller files, or write it without dictionary encoding."
                )
            yield batch


def open_parquet(path: str) -> tuple[list[str], list[ParquetPart]]:
    """Reads the metadata of a Parquet file, and divides the file into parts.

    Args:
        path: The file.

    Returns:
        The column names and the parts. A file without rows has one empty part.

    Raises:
        InputError: The file cannot be read as Parquet, or expands beyond the limit.
    """
    snapshot = FileSnapshot.from_path(path)
    with _open_file(snapshot) as file:
        header = file.schema_arrow.names
        row_count = file.metadata.num_rows
        row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    _validate_expansion(snapshot, row_count, sum(group.total_byte_size for group in row_groups))

    part_size = file_part.ROWS_PER_PART
    for group in row_groups:
        if group.total_byte_size > _BYTES_PER_RECORD_BATCH:
            part_size = min(
                part_size, math.ceil(group.num_rows * _ENCODED_BYTES_PER_PART / group.total_byte_size)
            )
    starts = range(0, max(row_count, 1), part_size)
    return header, [ParquetPart(snapshot, start, min(part_size, row_count - start)) for start in starts]


def _validate_expansion(snapshot: FileSnapshot, row_count: int, uncompressed_size: int) -> None:
    if row_count > max(_MAX_ROWS_AT_ANY_RATIO, snapshot.size * _MAX_ROWS_PER_BYTE):
        raise InputError(
            f"{snapshot.path}: has {row_count:,} rows in {snapshot.size:,} bytes, over the limit of "
            f"{_MAX_ROWS_PER_BYTE} rows for each byte. If its content is correct, replace repeated rows "
            "with a count column, or divide it into smaller files."
        )
    if uncompressed_size > max(_ENCODED_BYTES_PER_PART, snapshot.size * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"{snapshot.path}: expands from {snapshot.size:,} to {uncompressed_size:,} bytes, over the limit "
            f"of {MAX_COMPRESSION_RATIO} times its size. If its content is correct, write it uncompressed."
        )


@contextmanager
def _open_file(snapshot: FileSnapshot) -> Iterator[pq.ParquetFile]:
    """Opens a file, and converts a read error in the `with` block to an InputError."""
    with snapshot.open_stream() as stream:
        snapshot.validate_ends(stream)
        try:
            yield pq.ParquetFile(stream)
        except (OSError, pa.ArrowException, pl.exceptions.PolarsError) as error:
            raise InputError(f"{snapshot.path}: cannot be read as Parquet: {error}") from None


def _read_row_range(
    file: pq.ParquetFile, columns: list[str], start: int, stop: int
) -> Iterator[pa.RecordBatch]:
    """Yields the rows [start, stop), without decoding the row groups before them."""
    group_end = 0
    for group_index in range(file.num_row_groups):
        batch_start = group_end
        group_end += file.metadata.row_group(group_index).num_rows
        if group_end <= start:
            continue
        for batch in file.iter_batches(
            _INITIAL_ROWS_PER_RECORD_BATCH, row_groups=[group_index], columns=columns
        ):
            if batch_start + len(batch) > start:
                before_stop = batch.slice(0, stop - batch_start)
                yield before_stop.slice(max(start - batch_start, 0)).select(columns)
            batch_start += len(batch)
            if batch_start >= stop:
                return
            file.reader.set_batch_size(_compute_next_batch_size(batch))


def _compute_next_batch_size(batch: pa.RecordBatch) -> int:
    fitting_row_count = len(batch) * _BYTES_PER_RECORD_BATCH // max(batch.get_total_buffer_size(), 1)
    return max(
        min(fitting_row_count, len(batch) * _RECORD_BATCH_GROWTH_FACTOR, _MAX_ROWS_PER_RECORD_BATCH), 1
    )
