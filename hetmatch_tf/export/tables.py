"""Lookup tables that a SavedModel can store."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.frozen_variables import create_frozen_variable, gather_rows
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_tensors import compute_row_indices
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.text.tokenizer import to_string_tensor


class Entries(NamedTuple):
    """The values of some rows as flat tensors. They take far fewer ops to trace than a `tf.RaggedTensor`.

    Attributes:
        rows: [entries] The int32 row of each value, in any order.
        values: [entries] values.
    """

    rows: tf.Tensor
    values: tf.Tensor

    @classmethod
    def concatenate_parts(cls, parts: Sequence["Entries"]) -> "Entries":
        """Joins the entries of the same rows.

        Args:
            parts: At least one.

        Returns:
            All their entries.
        """
        return cls(*(tf.concat(tensors, axis=0) for tensors in zip(*parts, strict=True)))

    def expand_values(self, look_up: Callable[[tf.Tensor], "Entries"]) -> "Entries":
        """Replaces each value with a row of another table.

        Args:
            look_up: Returns one row for each of [count] values.

        Returns:
            The entries of those rows, in the rows of the values that they replace.
        """
        expanded = look_up(self.values)
        return Entries(tf.gather(self.rows, expanded.rows), expanded.values)

    def to_ragged_tensor(self, row_count: tf.Tensor) -> tf.RaggedTensor:
        """Groups the values by row.

        Args:
            row_count: The scalar number of rows.

        Returns:
            [row_count, None] values.
        """
        order = tf.math.top_k(-self.rows, tf.size(self.rows)).indices
        lengths = tf.math.unsorted_segment_sum(
            tf.ones_like(self.rows, tf.int64), self.rows + 1, row_count + 1
        )
        return tf.RaggedTensor.from_row_splits(
            tf.gather(self.values, order), tf.cumsum(lengths), validate=False
        )


class RaggedTable(tf.Module):
    """The values of a `RaggedArray`, stored in variables."""

    def __init__(self, array: RaggedArray) -> None:
        """Copies an array into variables.

        Args:
            array: The rows. Their weights are not stored.
        """
        super().__init__()
        # An empty row comes first, for index -1.
        self._starts = create_frozen_variable(np.append(0, array.starts))
        # One unused value keeps the variable from being empty.
        self._values = create_frozen_variable(
            storage.concatenate_arrays([array.values, np.zeros(1, np.int32)])
        )

    def take_entries(self, rows: tf.Tensor) -> Entries:
        """Gathers rows.

        Args:
            rows: [rows] indices. Index -1 gives an empty row.

        Returns:
            The values in order, each with its index into `rows`.
        """
        row_indices, value_indices = self._find_values(rows)
        return Entries(row_indices, gather_rows(self._values, value_indices))

    def _find_values(self, rows: tf.Tensor) -> Entries:
        splits, value_indices = tf.raw_ops.RaggedRange(
            starts=gather_rows(self._starts, rows + 1), limits=gather_rows(self._starts, rows + 2), deltas=1
        )
        return Entries(compute_row_indices(splits[1:] - splits[:-1]), value_indices)


class WeightedTable(RaggedTable):
    """A `RaggedTable` that also stores the weights."""

    def __init__(self, array: RaggedArray) -> None:
        """Copies an array into variables.

        Args:
            array: The rows.
        """
        super().__init__(array)
        self._weights = create_frozen_variable(
            storage.concatenate_arrays([array.weights, np.zeros(1, np.float32)])
        )

    def take_weighted_entries(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Gathers rows.

        Args:
            rows: [rows] indices. Index -1 gives an empty row.

        Returns:
            The two tensors of `take_entries`, and the [entries] float32 weights.
        """
        row_indices, value_indices = self._find_values(rows)
        return (
            row_indices,
            gather_rows(self._values, value_indices),
            gather_rows(self._weights, value_indices),
        )


class SortedKeys(tf.Module):
    """Finds int64 keys by binary search. Unlike a hash table, it adds no constant to the graph."""

    def __init__(self, keys: np.ndarray) -> None:
        """Sorts the keys into a variable.

        Args:
            keys: [keys] distinct int64 values below the largest int64.
        """
        super().__init__()
        order = np.argsort(keys)
        # The last key bounds every search.
        self._keys = create_frozen_variable(np.append(keys[order], np.iinfo(np.int64).max))
        self._indices = create_frozen_variable(np.append(order, MISSING_INDEX).astype(np.int32))

    def find_keys(self, keys: tf.Tensor) -> tf.Tensor:
        """Looks up keys.

        Args:
            keys: [count] int64 values.

        Returns:
            [count] int32 indices into the constructor's `keys`; -1 for any other value.
        """
        sorted_keys = self._keys.value()
        positions = tf.searchsorted(sorted_keys, keys)
        return tf.where(
            tf.gather(sorted_keys, positions) == keys, gather_rows(self._indices, positions), MISSING_INDEX
        )


class IndexTable(tf.Module):
    """Maps strings to indices. The entries are saved with the variables, outside the graph's 2 GB."""

    def __init__(
        self, keys: Sequence[str] | pl.Series, indices: Sequence[int] | np.ndarray | None = None
    ) -> None:
        """Copies the entries into a hash table.

        Args:
            keys: Distinct strings.
            indices: The value of each key. By default it is the key's index in `keys`.
        """
        super().__init__()
        values = tf.range(len(keys)) if indices is None else tf.constant(indices, tf.int32)
        self._table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, MISSING_INDEX)
        self._table.insert(to_string_tensor(keys), values)

    def find_keys(self, keys: tf.Tensor) -> tf.Tensor:
        """Returns the int32 index of each string in `keys`, or -1."""
        return tf.ensure_shape(self._table.lookup(keys), keys.shape)
