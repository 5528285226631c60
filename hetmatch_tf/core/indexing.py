"""Converts ids to row indices with a Polars join, and samples rows."""

import numpy as np
import polars as pl

MISSING_INDEX = -1


def find_indices(values: pl.Series, vocabulary: pl.Series) -> np.ndarray:
    """Finds the index of each value in a vocabulary.

    Args:
        values: The ids to look up. Nulls are never found.
        vocabulary: Distinct ids of the same type.

    Returns:
        A writable int32 array of shape [len(values)], with `MISSING_INDEX` for an absent value.
    """
    indexed_vocabulary = vocabulary.to_frame("value").with_row_index("index")
    joined = values.to_frame("value").join(indexed_vocabulary, "value", "left", maintain_order="left")
    return joined["index"].cast(pl.Int32).fill_null(MISSING_INDEX).to_numpy(writable=True)


class SortedVocabulary:
    """Does what `find_indices` does, for many chunks of values and one large vocabulary.

    `find_indices` hashes the whole vocabulary on each call. This sorts it once, and then uses binary search.
    """

    def __init__(self, vocabulary: pl.Series) -> None:
        """Sorts `vocabulary`, which has distinct ids and no null."""
        self._order = vocabulary.arg_sort().cast(pl.Int32).to_numpy()
        self._sorted_ids = vocabulary.gather(self._order).rechunk()

    def find_indices(self, values: pl.Series) -> np.ndarray:
        """Returns [len(values)] int32 indices, with `MISSING_INDEX` for an absent value."""
        positions = self._sorted_ids.search_sorted(values.drop_nulls().unique(), "left").unique().to_numpy()
        positions = positions[positions < len(self._order)]
        # Index -1 selects the appended entry.
        indices = np.append(self._order[positions], np.int32(MISSING_INDEX))
        return indices[find_indices(values, self._sorted_ids.gather(positions))]


def sample_evenly(values: np.ndarray, max_count: int) -> np.ndarray:
    """Returns at most `max_count` of `values`, at even intervals."""
    count = min(len(values), max_count)
    return values[np.arange(count) * len(values) // max(count, 1)]
