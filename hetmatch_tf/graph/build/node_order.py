"""Numbers the nodes by category, so that a task that works on one category reads contiguous rows.

A node's *hash rank* is its index in the order of the keys. Within a category, nodes keep that order. Ties
between edges are broken by it too, because a node index would favour the largest categories.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory

_VOTES_TABLE = "keyword_categories"
_VOTING_NODE_TYPES = ("ad", "item")


@dataclass(frozen=True)
class KeywordCategoryVotes:
    """The mapper and the reducer that find the category in which each keyword has the most pairs.

    Attributes:
        scratch: The directory with the first pipeline's pairs, the node keys and the held-out pairs.
    """

    scratch: ScratchDirectory

    def write_voter_categories(self, categories: dict[str, np.ndarray]) -> None:
        """Stores what `map_shard` reads. Call it before any task runs.

        Args:
            categories: For each node type, the category index of each node, by hash rank.
        """
        for node_type in _VOTING_NODE_TYPES:
            self.scratch.write_array(f"{node_type}_categories", categories[node_type])

    def list_tasks(self) -> list[tuple[str, str]]:
        """Returns the node type and the path of each shard of pairs."""
        return [
            (node_type, path)
            for node_type in _VOTING_NODE_TYPES
            for path in self.scratch.list_shards(f"{node_type}_pairs")
        ]

    def map_shard(self, task: tuple[str, str]) -> Iterator[tuple[str, pl.DataFrame]]:
        """Counts the pairs of one shard by keyword and category.

        Args:
            task: An entry of `list_tasks`.

        Yields:
            A channel name, and the counts, sharded by keyword.
        """
        node_type, path = task
        pairs = storage.read_table(path, [node_type, "keyword"])
        if node_type == "ad":
            # The training variant shares the node order, and must have no trace of these pairs.
            held_out = storage.read_table(self.scratch.held_out_path, ["ad", "keyword"])
            pairs = pairs.join(held_out, ["ad", "keyword"], "anti")
        hash_ranks = self.scratch.find_hash_ranks(node_type, pairs[node_type]).to_numpy()
        votes = pairs.select(
            "keyword", category=self.scratch.map_array(f"{node_type}_categories")[hash_ranks]
        )
        counts = votes.filter(pl.col("category") != MISSING_INDEX).group_by("keyword", "category").len()
        yield _VOTES_TABLE, self.scratch.assign_shards(counts, "keyword")

    def reduce_shard(self, channel: str, shard_index: int, counts: pl.DataFrame) -> None:
        """Writes the commonest category of each keyword of one shard.

        Args:
            channel: The name that `map_shard` gave.
            shard_index: The index of the shard.
            counts: All the rows of the shard.
        """
        totals = counts.group_by("keyword", "category").agg(pl.sum("len"))
        ordered = totals.sort("len", "category", descending=[True, False])
        self.scratch.write_shard(channel, shard_index, ordered.unique("keyword", keep="first").drop("len"))

    def fill_categories(self, own_categories: np.ndarray) -> np.ndarray:
        """Applies the result of the job.

        Args:
            own_categories: [keywords] The categories that the logs give, by hash rank.

        Returns:
            A copy in which a keyword without a category has that of its pairs, if they have any.
        """
        voted_categories = np.full_like(own_categories, MISSING_INDEX)
        for path in self.scratch.list_shards(_VOTES_TABLE):
            votes = storage.read_table(path)
            hash_ranks = self.scratch.find_hash_ranks("keyword", votes["keyword"]).to_numpy()
            voted_categories[hash_ranks] = votes["category"].to_numpy()
        return np.where(own_categories == MISSING_INDEX, voted_categories, own_categories)


def order_by_category(categories: np.ndarray) -> np.ndarray:
    """Chooses the order of the nodes of one type.

    Args:
        categories: [nodes] The category index of each node, by hash rank. It may hold `MISSING_INDEX`.

    Returns:
        [nodes] int32 hash ranks, by ascending category. The nodes without a category come last.
    """
    return np.lexsort((categories, categories == MISSING_INDEX)).astype(np.int32)


def invert_order(order: np.ndarray) -> np.ndarray:
    """Returns the index that each value has in `order`, a permutation of shape [nodes]."""
    indices = np.empty_like(order)
    indices[order] = np.arange(len(order), dtype=order.dtype)
    return indices
