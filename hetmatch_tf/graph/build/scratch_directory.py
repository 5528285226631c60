"""The temporary files that the graph's pipelines share, and the keys that shard them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.dataflow.shuffle import SHARD_COLUMN

# The number of values that half of a 64-bit key can take.
_HALF_KEY_RANGE = 2**32


def hash_ids(column: str, salt: int = 0) -> pl.Expr:
    """Converts ids to keys. See `node_order.py` for how keys relate to node indices.

    Args:
        column: The name of a column of ids.
        salt: The seed of the hash.

    Returns:
        A UInt64 expression, which is null where the id is null.
    """
    ids = pl.col(column)
    return pl.when(ids.is_not_null()).then(ids.hash(salt))


@dataclass(frozen=True)
class ScratchDirectory:
    """Sharded tables and per-node arrays that exist only while the graph is built.

    Attributes:
        path: The directory, which all workers can reach.
        shard_count: The number of shards of each table. A shard without rows has no file.
    """

    path: str
    shard_count: int

    @property
    def held_out_path(self) -> str:
        """The file of the held-out pairs, by key."""
        return f"{self.path}/held_out.arrow"

    @property
    def spill_directory(self) -> str:
        """The directory of the running pipeline's shuffle."""
        return f"{self.path}/spill"

    def assign_shards(self, table: pl.DataFrame, key_column: str) -> pl.DataFrame:
        """Assigns each row to a shard. A shard is a range of keys, so sorted shards concatenate in order.

        Args:
            table: The rows.
            key_column: The name of a column of keys from `hash_ids`.

        Returns:
            The table with `SHARD_COLUMN`.
        """
        # Only the upper half of the key is multiplied, so that the product does not overflow.
        upper_bits = pl.col(key_column) // _HALF_KEY_RANGE
        shard_index = upper_bits * self.shard_count // _HALF_KEY_RANGE
        return table.with_columns(shard_index.alias(SHARD_COLUMN))

    def write_shard(self, table_name: str, shard_index: int, rows: pl.DataFrame) -> None:
        """Writes one shard of a table.

        Args:
            table_name: The table's relative path.
            shard_index: The index of the shard.
            rows: The shard's content.
        """
        storage.write_table(f"{self.path}/{table_name}/{shard_index:05d}.arrow", rows)

    def list_shards(self, table_name: str) -> list[str]:
        """Lists the shards of a table.

        Args:
            table_name: The table's relative path.

        Returns:
            Their paths, in shard order.
        """
        directory = f"{self.path}/{table_name}"
        return [f"{directory}/{name}" for name in storage.list_names(directory) if name.endswith(".arrow")]

    def has_table(self, table_name: str) -> bool:
        """Tests whether a table was written.

        Args:
            table_name: The table's relative path.

        Returns:
            True if it has any shard.
        """
        return bool(self.list_shards(table_name))

    def read_table(self, table_name: str) -> pl.DataFrame:
        """Reads all shards of a table.

        Args:
            table_name: The relative path of a table that has at least one shard.

        Returns:
            The concatenated shards.
        """
        return pl.concat(map(storage.read_table, self.list_shards(table_name)))

    def write_array(self, name: str, array: np.ndarray) -> None:
        """Stores an array for all workers.

        Args:
            name: The array's name.
            array: One entry for each node of a type.
        """
        storage.write_array(f"{self.path}/arrays/{name}/values.npy", array)

    def map_array(self, name: str) -> np.ndarray:
        """Memory-maps an array that `write_array` stored. Every worker may call this.

        Args:
            name: The array's name.

        Returns:
            The array.
        """
        # Each array has its own directory, so that a worker downloads only those that it reads.
        local_directory = storage.get_local_copy(f"{self.path}/arrays/{name}")
        return storage.map_array(f"{local_directory}/values.npy")

    def write_node_keys(self, node_type: str, keys: pl.Series) -> None:
        """Stores the keys of a node type, for `find_hash_ranks`.

        Args:
            node_type: "ad", "item" or "keyword".
            keys: The keys of all its nodes, in ascending order.
        """
        self.write_array(f"{node_type}_keys", keys.to_numpy())

    def write_node_indices(self, node_type: str, nodes: np.ndarray) -> None:
        """Stores the order of a node type, for `find_nodes`.

        Args:
            node_type: "ad", "item" or "keyword".
            nodes: [nodes] The node index of each hash rank.
        """
        self.write_array(f"{node_type}_nodes", nodes)

    def find_hash_ranks(self, node_type: str, keys: pl.Series) -> pl.Series:
        """Converts keys to their indices among the sorted keys.

        Args:
            node_type: "ad", "item" or "keyword".
            keys: Nulls, or keys that were passed to `write_node_keys`.

        Returns:
            An Int32 series with the name of `keys`, which is null where the key is null.
        """
        node_keys = pl.Series(self.map_array(f"{node_type}_keys"))
        # The node keys are sorted, and a join would first build a hash table of them in every task. For
        # 500,000 keys among a million nodes, this search takes under half the CPU time of `find_indices`.
        hash_ranks = node_keys.search_sorted(keys).cast(pl.Int32)
        return pl.select(pl.when(keys.is_not_null()).then(hash_ranks).alias(keys.name)).to_series()

    def find_nodes(self, node_type: str, hash_ranks: pl.Series) -> pl.Series:
        """Converts hash ranks to node indices.

        Args:
            node_type: A node type. Advertisers have no hash ranks, so their indices are returned unchanged.
            hash_ranks: A result of `find_hash_ranks`.

        Returns:
            An Int32 series with the name and the nulls of `hash_ranks`.
        """
        if node_type not in NODE_TYPES:
            return hash_ranks
        return pl.Series(hash_ranks.name, self.map_array(f"{node_type}_nodes")).gather(hash_ranks)

    def replace_keys_with_ranks(self, table: pl.DataFrame) -> pl.DataFrame:
        """Applies `find_hash_ranks` to those of the columns `ad`, `item` and `keyword` that `table` has."""
        node_types = [node_type for node_type in NODE_TYPES if node_type in table.columns]
        return table.with_columns(self.find_hash_ranks(name, table[name]) for name in node_types)

    def replace_ranks_with_nodes(self, table: pl.DataFrame) -> pl.DataFrame:
        """Applies `find_nodes` to those of the columns `ad`, `item` and `keyword` that `table` has."""
        node_types = [node_type for node_type in NODE_TYPES if node_type in table.columns]
        return table.with_columns(self.find_nodes(name, table[name]) for name in node_types)

    def replace_keys_with_nodes(self, table: pl.DataFrame) -> pl.DataFrame:
        """Converts the keys in the columns `ad`, `item` and `keyword` of `table` to node indices."""
        return self.replace_ranks_with_nodes(self.replace_keys_with_ranks(table))
