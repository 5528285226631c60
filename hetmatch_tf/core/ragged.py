"""One weighted list of integers for each row: a node's neighbours, a text's words, an ad's candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse

from hetmatch_tf.core import storage
from hetmatch_tf.core.kernels import kernel, prefetch_row, validate_indices
from hetmatch_tf.core.sorting import order_by_row, sort_rows

_MIN_NORM = 1e-30


def compute_row_starts(lengths: np.ndarray) -> np.ndarray:
    """Converts row lengths to offsets.

    Args:
        lengths: [rows] integers or Booleans.

    Returns:
        [rows + 1] int64 offsets. The last is the total length.
    """
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


@dataclass(frozen=True)
class RaggedArray:
    """Compressed sparse rows. Row i is `values[starts[i]:starts[i + 1]]`, and each value has a weight.

        neighbours = RaggedArray.from_lists([[4, 2], [], [7]])
        neighbours[0]                           # array([4, 2])
        neighbours.take_rows(np.array([2, 0]))  # [[7], [4, 2]]

    No method modifies an array.

    Attributes:
        starts: [rows + 1] int64 offsets.
        values: [entries] int32 values, usually node indices.
        weights: [entries] float32 weights.
    """

    starts: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Creates an array from values that are already in row order.

        Args:
            lengths: [rows] number of values in each row.
            values: [entries] values.
            weights: [entries] weights. The default is 1.

        Returns:
            An array with copies of the arguments.
        """
        weights = np.ones(len(values), np.float32) if weights is None else np.array(weights, np.float32)
        return cls(compute_row_starts(lengths), np.array(values, np.int32), weights)

    @classmethod
    def create_empty(cls, row_count: int) -> Self:
        """Creates an array without values.

        Args:
            row_count: The number of rows.

        Returns:
            An array whose rows are all empty.
        """
        return cls.from_lengths(np.zeros(row_count, np.int64), np.zeros(0))

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        """Creates an array from Python lists.

        Args:
            lists: The values of each row.

        Returns:
            An array with weights of 1.
        """
        lengths = np.array([len(row) for row in lists], np.int64)
        values = np.array([value for row in lists for value in row])
        return cls.from_lengths(lengths, values)

    @classmethod
    def from_pairs(
        cls, rows: np.ndarray, values: np.ndarray, row_count: int, weights: np.ndarray | None = None
    ) -> Self:
        """Groups (row, value) pairs by row, and keeps their order within a row.

        Args:
            rows: [entries] row of each pair.
            values: [entries] value of each pair.
            row_count: The number of rows of the result.
            weights: [entries] weight of each pair. The default is 1.

        Returns:
            The grouped pairs.
        """
        rows = np.array(rows, np.int32)
        lengths = np.bincount(rows, minlength=row_count)
        order = order_by_row(compute_row_starts(lengths), rows)
        return cls.from_lengths(lengths, values[order], None if weights is None else weights[order])

    @classmethod
    def from_weighted_pairs(
        cls,
        rows: np.ndarray,
        values: np.ndarray,
        row_count: int,
        weights: np.ndarray,
        limit: int | None = None,
    ) -> Self:
        """Groups (row, value) pairs by row, and sorts each row by descending weight, then by value.

        Args:
            rows: [entries] row of each pair.
            values: [entries] non-negative value of each pair.
            row_count: The number of rows of the result.
            weights: [entries] weight of each pair.
            limit: The number of leading entries to keep in each row. None keeps all.

        Returns:
            The grouped pairs.
        """
        limit = len(rows) if limit is None else limit
        lengths = np.bincount(rows, minlength=row_count)
        triples = (np.array(rows, np.int32), np.array(values, np.int32), np.array(weights, np.float32))
        sorted_values, sorted_weights = sort_rows(compute_row_starts(lengths), *triples, limit)
        return cls.from_lengths(np.minimum(lengths, limit), sorted_values, sorted_weights)

    @classmethod
    def from_matrix(cls, matrix: scipy.sparse.csr_array) -> Self:
        """Creates an array from a sparse matrix.

        Args:
            matrix: A [rows, columns] matrix.

        Returns:
            An array with the column indices as values, and the data as weights.
        """
        return cls.from_lengths(np.diff(matrix.indptr), matrix.indices, matrix.data)

    @classmethod
    def concat_rows(cls, parts: Sequence["RaggedArray"]) -> Self:
        """Stacks arrays vertically.

        Args:
            parts: One or more arrays.

        Returns:
            The rows of the first part, then those of the second, and so on.
        """
        return cls(
            compute_row_starts(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    @classmethod
    def concat_columns(cls, *parts: "RaggedArray") -> "RaggedArray":
        """Joins arrays row by row.

        Args:
            *parts: One or more arrays with the same number of rows.

        Returns:
            An array whose row i is row i of the first part, then row i of the second, and so on.
        """
        nonempty_parts = [part for part in parts if len(part.values)]
        if len(nonempty_parts) <= 1:
            return nonempty_parts[0] if nonempty_parts else parts[0]
        rows = np.concatenate([part.row_indices for part in nonempty_parts])
        values = np.concatenate([part.values for part in nonempty_parts])
        weights = np.concatenate([part.weights for part in nonempty_parts])
        return cls.from_pairs(rows, values, len(nonempty_parts[0]), weights)

    @classmethod
    def load(cls, local_prefix: str) -> Self:
        """Memory-maps the files that `save` wrote.

        Args:
            local_prefix: Their local path, without `.starts.npy` and the other suffixes.

        Returns:
            The stored array.
        """
        return cls(
            starts=storage.map_array(f"{local_prefix}.starts.npy"),
            values=storage.map_array(f"{local_prefix}.values.npy"),
            weights=storage.map_array(f"{local_prefix}.weights.npy"),
        )

    def save(self, prefix: str) -> None:
        """Writes the array as three `.npy` files.

        Args:
            prefix: The start of their paths.
        """
        storage.write_array(f"{prefix}.starts.npy", self.starts)
        storage.write_array(f"{prefix}.values.npy", self.values)
        storage.write_array(f"{prefix}.weights.npy", self.weights)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int | np.integer) -> np.ndarray:
        return self.values[self.starts[row] : self.starts[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        """[rows] number of values in each row."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def row_indices(self) -> np.ndarray:
        """[entries] row of each value."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @property
    def column_indices(self) -> np.ndarray:
        """[entries] index of each value within its row."""
        return np.arange(len(self.values)) - np.repeat(self.starts[:-1], self.lengths)

    def take_rows(self, rows: np.ndarray, limit: int | None = None) -> "RaggedArray":
        """Gathers rows.

        Args:
            rows: [count] row indices. -1 gives an empty row.
            limit: The maximum number of values to keep from the start of each row.

        Returns:
            An array of `count` rows.

        Raises:
            IndexError: A row index is out of range.
        """
        rows = np.array(rows, np.int64)
        validate_indices("rows", rows, maximum=len(self) - 1, minimum=-1)
        limit = len(self.values) if limit is None else limit
        return RaggedArray(*_gather_rows(self.starts, self.values, self.weights, rows, limit))

    def expand_values(self, lookup: "RaggedArray", limit: int | None = None) -> "RaggedArray":
        """Replaces each value with a row of another array, as in following edges for one hop.

        Args:
            lookup: One row for each possible value.
            limit: The maximum number of values to take from each row of `lookup`.

        Returns:
            An array with as many rows as this one, and the values and weights of `lookup`.

        Raises:
            IndexError: A value is not a row of `lookup`.
        """
        expanded = lookup.take_rows(self.values, limit)
        return RaggedArray(expanded.starts[self.starts], expanded.values, expanded.weights)

    def truncate_rows(self, limit: int) -> "RaggedArray":
        """Shortens each row.

        Args:
            limit: The maximum number of values per row.

        Returns:
            The first `limit` entries of each row.
        """
        return self.take_rows(np.arange(len(self)), limit)

    def filter_values(self, mask: np.ndarray) -> "RaggedArray":
        """Selects entries.

        Args:
            mask: [entries] Booleans.

        Returns:
            The same number of rows, with the entries where `mask` is true.
        """
        kept_before = compute_row_starts(mask)
        return RaggedArray(kept_before[self.starts], self.values[mask], self.weights[mask])

    def replace_values(self, values: np.ndarray) -> "RaggedArray":
        """Changes the values.

        Args:
            values: [entries] integers.

        Returns:
            An array with the same rows and weights.
        """
        return RaggedArray(self.starts, values.astype(np.int32), self.weights)

    def replace_weights(self, weights: np.ndarray) -> "RaggedArray":
        """Changes the weights.

        Args:
            weights: [entries] numbers.

        Returns:
            An array with the same rows and values.
        """
        return RaggedArray(self.starts, self.values, weights.astype(np.float32))

    def sort_by_weight(self) -> "RaggedArray":
        """Returns each row sorted by descending weight, then by value."""
        return RaggedArray.from_weighted_pairs(self.row_indices, self.values, len(self), self.weights)

    def sum_weights(self) -> np.ndarray:
        """Returns the [rows] float32 sum of each row's weights."""
        return _sum_row_weights(self.starts, self.weights)

    def normalize_weights(self, norm: int = 1) -> "RaggedArray":
        """Scales each row's non-negative weights to unit length.

        Args:
            norm: 1 makes the weights sum to one, and 2 makes their squares do so.

        Returns:
            The scaled array. A row of zeros stays zero.
        """
        row_norms = self.replace_weights(self.weights**norm).sum_weights() ** (1 / norm)
        divisors = np.repeat(np.maximum(row_norms, _MIN_NORM), self.lengths)
        return self.replace_weights(self.weights / divisors)

    def transpose_rows(self, column_count: int) -> "RaggedArray":
        """Swaps rows and values, as in reversing edges.

        Args:
            column_count: The number of possible values.

        Returns:
            One row for each possible value, with the rows that contain it in ascending order.
        """
        return RaggedArray.from_matrix(self.to_csr_matrix(column_count).T.tocsr())

    def to_csr_matrix(self, column_count: int) -> scipy.sparse.csr_array:
        """Converts the array to a sparse matrix.

        Args:
            column_count: The number of possible values.

        Returns:
            A [rows, column_count] matrix with the weights as data and the values as column indices.
        """
        shape = (len(self), column_count)
        # A copy, because SciPy sorts in place, which would undo the order by weight.
        return scipy.sparse.csr_array((self.weights, self.values, self.starts), shape, copy=True)


@kernel
def _gather_rows(
    starts: np.ndarray, values: np.ndarray, weights: np.ndarray, rows: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    source_starts = np.empty(len(rows), np.int64)
    new_starts = np.zeros(len(rows) + 1, np.int64)
    for index, row in enumerate(rows):
        # Row -1 starts and ends at `starts[0]`.
        source_starts[index] = starts[max(row, 0)]
        length = min(starts[row + 1] - source_starts[index], limit)
        new_starts[index + 1] = new_starts[index] + length

    new_values = np.empty(new_starts[-1], values.dtype)
    new_weights = np.empty(new_starts[-1], weights.dtype)
    for index in range(len(rows)):
        prefetch_row(starts, values, weights, rows, index)
        source = np.uint64(source_starts[index])
        for target in range(np.uint64(new_starts[index]), np.uint64(new_starts[index + 1])):
            new_values[target] = values[source]
            new_weights[target] = weights[source]
            source += np.uint64(1)
    return new_starts, new_values, new_weights


@kernel
def _sum_row_weights(starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.empty(len(starts) - 1, np.float32)
    for row in range(len(sums)):
        total = 0.0
        for weight in weights[starts[row] : starts[row + 1]]:
            total += weight
        sums[row] = total
    return sums
