"""The interface that the reader of each file format implements."""

from typing import Protocol

from hetmatch_tf.logs.batch import Batch
from hetmatch_tf.logs.file_snapshot import FileSnapshot

# The approximate size of a part. It bounds the memory that one reader needs.
ROWS_PER_PART = 1_000_000


class FilePart(Protocol):
    """A contiguous range of one file's rows. It is picklable, so that any worker can read it."""

    @property
    def path(self) -> str:
        """The path of the file."""

    @property
    def snapshot(self) -> FileSnapshot:
        """The bytes of the file that are read."""

    @property
    def estimated_row_count(self) -> int:
        """The number of rows. For a text file it is the number of lines, which may be larger."""

    @property
    def default_decimal_mark(self) -> str:
        """The decimal mark that the file format implies if the numbers do not determine one, or ""."""

    def read_rows(self, columns: dict[str, str], sample_only: bool = False) -> Batch:
        """Reads raw, unconverted values.

        Args:
            columns: For each column to return, its name in the file.
            sample_only: Whether to read only the start of the part.

        Returns:
            A batch whose rows have the keys of `columns` and `LINE_COLUMN`.

        Raises:
            InputError: The file cannot be read, or has been replaced since it was opened.
        """
