"""Counts the damaged rows of many files in bounded memory."""

from collections import Counter
from collections.abc import Mapping

import polars as pl

from hetmatch_tf.core.read_options import ReadOptions
from hetmatch_tf.logs.batch import DAMAGED_SCHEMA
from hetmatch_tf.logs.validation import EXAMPLES_PER_ERROR, validate_damaged_share

MAX_RECORDED_ROWS = 100_000


class DamageCollector:
    """Counts every damaged row, and records the first `MAX_RECORDED_ROWS` and the first few of each file.

    Attributes:
        counts_by_path: The number of damaged rows of each file.
    """

    def __init__(self) -> None:
        self.counts_by_path: Counter[str] = Counter()
        # Python values, because a slice of a data frame would retain the buffers of all its rows.
        self._records: list[tuple[str, int, str, str]] = []

    @property
    def row_count(self) -> int:
        """The number of damaged rows, recorded or not."""
        return self.counts_by_path.total()

    @property
    def rows(self) -> pl.DataFrame:
        """The recorded rows, as in `Batch.damaged`."""
        return pl.DataFrame(self._records, DAMAGED_SCHEMA, orient="row")

    def add_rows(self, damaged: pl.DataFrame) -> None:
        """Adds the damaged rows of one batch.

        Args:
            damaged: `Batch.damaged`, whose rows all come from one file.
        """
        if damaged.is_empty():
            return
        path = damaged["file"][0]
        missing_example_count = EXAMPLES_PER_ERROR - self.counts_by_path[path]
        record_count = max(MAX_RECORDED_ROWS - len(self._records), missing_example_count, 0)
        self._records += damaged.head(record_count).rows()
        self.counts_by_path[path] += damaged.height

    def validate_share(self, valid_row_counts: Mapping[str, int], options: ReadOptions) -> None:
        """Checks the fraction of damaged rows in each file.

        Args:
            valid_row_counts: The number of valid rows by path, including those outside the date window.
            options: The read options, with the limit `max_damaged_share`.

        Raises:
            InputError: A file is over the limit.
        """
        validate_damaged_share(self.rows, valid_row_counts, options, self.counts_by_path)
