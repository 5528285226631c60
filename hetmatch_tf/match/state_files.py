"""Stores the node states between two layers, with one file for each layer and chunk of nodes."""

import math

import numpy as np

from hetmatch_tf.core import storage


class StateFiles:
    """The states of one node type. Their rows are sorted by category.

    The nodes of a category share their words and neighbours, so a chunk gathers few distinct ones.

    Args:
        directory: A directory that all workers can reach.
        categories: [nodes] The category of each node.
        max_chunk_size: The maximum number of rows in a chunk.

    Attributes:
        chunk_count: The number of chunks. Without nodes it is 1, and that chunk gives the states a shape.
    """

    def __init__(self, directory: str, categories: np.ndarray, max_chunk_size: int) -> None:
        self._directory = directory
        self._nodes_by_row = np.argsort(categories, kind="stable").astype(np.int32)
        self._rows_by_node = np.empty_like(self._nodes_by_row)
        self._rows_by_node[self._nodes_by_row] = np.arange(len(categories))
        # The chunks depend neither on the CPU count nor on the runner, so the rounding does not either.
        row_count = max(len(categories), 1)
        self._chunk_size = math.ceil(row_count / math.ceil(row_count / max_chunk_size))
        self.chunk_count = math.ceil(row_count / self._chunk_size)

    def get_chunk_nodes(self, chunk_index: int) -> np.ndarray:
        """Returns the node of each row of a chunk."""
        start = chunk_index * self._chunk_size
        return self._nodes_by_row[start : start + self._chunk_size]

    def write_chunk(self, layer_index: int, chunk_index: int, states: np.ndarray) -> None:
        """Stores one chunk of a layer.

        Args:
            layer_index: The layer.
            chunk_index: The chunk.
            states: One row for each of `get_chunk_nodes(chunk_index)`.
        """
        storage.write_array(f"{self._directory}/{layer_index}/{chunk_index}.npy", states)

    def read_states(self, layer_index: int, nodes: np.ndarray) -> np.ndarray:
        """Reads rows of a complete layer. Only one file is mapped at a time.

        Args:
            layer_index: The layer.
            nodes: [count] node indices, in any order.

        Returns:
            One row for each of `nodes`, in the stored type.
        """
        directory = storage.get_local_copy(f"{self._directory}/{layer_index}")
        chunk_indices, offsets = np.divmod(self._rows_by_node[nodes], self._chunk_size)
        order = np.argsort(chunk_indices, kind="stable")
        positions_by_chunk = np.split(order, np.flatnonzero(np.diff(chunk_indices[order])) + 1)

        parts = []
        for positions in positions_by_chunk:
            chunk_index = chunk_indices[positions[0]] if len(positions) else 0
            parts.append(storage.map_array(f"{directory}/{chunk_index}.npy")[offsets[positions]])
        if len(parts) == 1:
            return parts[0]
        states = np.empty((len(nodes), *parts[0].shape[1:]), parts[0].dtype)
        for positions, part in zip(positions_by_chunk, parts, strict=True):
            states[positions] = part
        return states
