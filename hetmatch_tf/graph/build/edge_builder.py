"""The last pipeline: converts keys to node indices, derives edges, and sorts them by weight.

It writes these scratch tables:

    VARIANT/edges/RELATION   `source`, `target` and `weight`, by source and then by descending weight.
    VARIANT/statistics       See `compute_keyword_statistics`.
    text_features/NODE_TYPE  A directory of `TextFeatures` for each shard. The rows are in node order.
    node_click_times         See `write_click_times`.

It also writes the parts of the graph that stay sharded: `ad_pairs/`, `bids/`, `accounts/` and `raw_texts/`.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.schema import NODE_TYPES, RELATION_TARGETS
from hetmatch_tf.dataflow.shuffle import SHARD_COLUMN
from hetmatch_tf.graph.account_tables import ACCOUNTS_DIRECTORY
from hetmatch_tf.graph.build import relations
from hetmatch_tf.graph.build.click_history import CLICK_TIMES_TABLE, write_click_times
from hetmatch_tf.graph.build.edge_sums import sum_duplicate_edges
from hetmatch_tf.graph.build.pairs import SESSION_COLUMNS, TIME_COLUMNS
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory
from hetmatch_tf.graph.build.statistics import compute_keyword_statistics
from hetmatch_tf.graph.raw_texts import RAW_TEXT_NODE_TYPES, write_raw_text_shard
from hetmatch_tf.graph.store import FULL, TRAIN, get_source_type
from hetmatch_tf.graph.text_features import extract_text_features

MAX_PROJECTED_NEIGHBOURS = 50
# These can have many times as many edges as the logs have rows, and only their top edges are ever read.
_PROJECTED_RELATIONS = {"keyword_co_click", "keyword_session", "keyword_auction"}
# These can receive an edge several times. The other relations come from pairs that are already distinct.
_SUMMED_RELATIONS = {
    *_PROJECTED_RELATIONS,
    "ad_co_click",
    "item_co_click",
    "advertiser_bid",
    "keyword_advertiser",
}

_EVENT_TABLES = ("ad_pairs", "item_pairs", "co_clicks", "pages", "sessions", "auctions", "bids")
_STATISTICS_CHANNEL = "statistics"
_NODE_TABLE_PREFIX = "nodes/"
# The columns of a pair that only the keyword statistics read.
_PRIVACY_COLUMNS = (*SESSION_COLUMNS, "sessionless_clicks", "has_known_owner")


@dataclass(frozen=True)
class EdgeBuilder:
    """The mapper and the reducer of the last pipeline.

    Attributes:
        scratch: The directory with the first pipeline's tables, the node keys and the held-out pairs.
        graph_directory: The graph's directory.
        node_counts: The number of nodes of each type, including "advertiser".
        has_clicks_and_bids: Whether the logs have both clicks on ads and bids.
        has_several_advertisers: Whether `count_owners` is above 1.
        has_period: Whether any click on an ad is dated.
        account_tables: The tables of `graph.account_tables` that have rows.
    """

    scratch: ScratchDirectory
    graph_directory: str
    node_counts: dict[str, int]
    has_clicks_and_bids: bool
    has_several_advertisers: bool
    has_period: bool
    account_tables: list[str]

    def list_tasks(self) -> list[tuple[str, str]]:
        """Returns the table name and the path of each shard to map."""
        table_names = [
            *_EVENT_TABLES,
            CLICK_TIMES_TABLE,
            *(_NODE_TABLE_PREFIX + node_type for node_type in NODE_TYPES),
        ]
        table_names += [f"{ACCOUNTS_DIRECTORY}/{name}" for name in self.account_tables]
        return [(name, path) for name in table_names for path in self.scratch.list_shards(name)]

    def map_shard(self, task: tuple[str, str]) -> Iterator[tuple[str, pl.DataFrame]]:
        """Processes one shard of the first pipeline's output.

        Args:
            task: An entry of `list_tasks`.

        Yields:
            A relation name with edges that are sharded by source, "statistics" with pairs that are sharded
            by keyword, or the name of a table of nodes or of click times with its rows, sharded by node.
        """
        table_name, path = task
        shard_name = PurePosixPath(path).stem
        rows = storage.read_table(path)
        if table_name.startswith(_NODE_TABLE_PREFIX):
            yield table_name, self._assign_node_shards(table_name.removeprefix(_NODE_TABLE_PREFIX), rows)
            return
        if table_name == CLICK_TIMES_TABLE:
            yield table_name, self._assign_shards(self.scratch.replace_keys_with_ranks(rows), "ad", "ad")
            return
        if table_name.startswith(ACCOUNTS_DIRECTORY):
            storage.write_table(f"{self.graph_directory}/{table_name}/{shard_name}.parquet", rows)
            return

        rows = self._prepare_events(table_name, rows)
        if table_name in ("ad_pairs", "bids"):  # `plan` reads these.
            stored_rows = rows.drop("is_held_out", *_PRIVACY_COLUMNS, strict=False)
            stored_rows = self.scratch.replace_ranks_with_nodes(stored_rows)
            storage.write_table(f"{self.graph_directory}/{table_name}/{shard_name}.parquet", stored_rows)
        if table_name in ("ad_pairs", "item_pairs"):
            metrics = rows.drop("ad", "item", *TIME_COLUMNS, strict=False)
            yield _STATISTICS_CHANNEL, self._assign_shards(metrics, "keyword", "keyword")
        if derive_edges := self._get_edge_functions().get(table_name):
            for relation, edges in derive_edges(rows):
                yield relation, self._assign_shards(edges, "source", get_source_type(relation))

    def reduce_shard(self, channel: str, shard_index: int, rows: pl.DataFrame) -> None:
        """Writes one shard of texts or, in both variants, of a relation or of the keyword statistics.

        Args:
            channel: A name that `map_shard` gave.
            shard_index: The index of the shard.
            rows: All the rows that `map_shard` assigned to this shard.
        """
        if channel == _STATISTICS_CHANNEL:
            self._write_statistics(shard_index, rows)
        elif channel == CLICK_TIMES_TABLE:
            write_click_times(self.scratch, shard_index, rows)
        elif channel.startswith(_NODE_TABLE_PREFIX):
            self._write_texts(channel.removeprefix(_NODE_TABLE_PREFIX), shard_index, rows.sort("node"))
        else:
            self._write_edges(channel, shard_index, rows)

    def _get_edge_functions(self) -> dict[str, Callable[[pl.DataFrame], relations.RelationEdges]]:
        """Returns the function that derives edges from each scratch table. `ad_pairs` covers the bids."""
        return {
            "ad_pairs": functools.partial(
                relations.derive_ad_pair_edges,
                has_clicks_and_bids=self.has_clicks_and_bids,
                has_advertisers=self.node_counts["advertiser"] < self.node_counts["ad"],
                has_period=self.has_period,
            ),
            "item_pairs": relations.derive_item_pair_edges,
            "co_clicks": relations.derive_co_click_edges,
            "pages": relations.derive_page_edges,
            "sessions": relations.derive_session_edges,
            "auctions": relations.derive_auction_edges,
        }

    def _assign_node_shards(self, node_type: str, nodes: pl.DataFrame) -> pl.DataFrame:
        indexed_nodes = nodes.with_columns(node=self.scratch.find_hash_ranks(node_type, nodes["key"]))
        return self._assign_shards(indexed_nodes, "node", node_type)

    def _write_texts(self, node_type: str, shard_index: int, nodes: pl.DataFrame) -> None:
        shard_name = f"{shard_index:05d}"
        features = extract_text_features(nodes, node_type)
        features.save(f"{self.scratch.path}/text_features/{node_type}/{shard_name}")
        if node_type in RAW_TEXT_NODE_TYPES:
            write_raw_text_shard(self.graph_directory, node_type, shard_name, nodes)

    def _prepare_events(self, table_name: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds `is_held_out`, replaces keys with hash ranks, and adds the owner's columns to pairs."""
        rows = self.scratch.replace_keys_with_ranks(self._mark_held_out_rows(rows))
        if table_name == "ad_pairs":
            ad_nodes = self.scratch.find_nodes("ad", rows["ad"]).to_numpy()
            return rows.with_columns(
                advertiser=self.scratch.map_array("ad_advertisers")[ad_nodes],
                has_known_owner=self.scratch.map_array("ad_has_known_owner")[ad_nodes],
            )
        if table_name == "item_pairs":
            return rows.with_columns(advertiser=pl.lit(None, pl.Int32), has_known_owner=False)
        return rows

    def _mark_held_out_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Marks the rows of held-out pairs or, in a table without keywords, of ads that lose all edges."""
        if "ad" not in rows.columns:
            return rows.with_columns(is_held_out=False)
        held_out = storage.read_table(self.scratch.held_out_path)
        if "keyword" not in rows.columns:
            new_ads = held_out.filter("new_ad")["ad"].unique()
            return rows.with_columns(is_held_out=pl.col("ad").is_in(new_ads.implode()))
        marked_rows = rows.join(held_out.select("ad", "keyword", is_held_out=True), ["ad", "keyword"], "left")
        return marked_rows.with_columns(pl.col("is_held_out").fill_null(False))

    def _assign_shards(self, rows: pl.DataFrame, node_column: str, node_type: str) -> pl.DataFrame:
        """Converts one column from hash ranks to node indices. A shard is a range of those indices."""
        rows = rows.with_columns(self.scratch.find_nodes(node_type, rows[node_column]))
        nodes = pl.col(node_column).cast(pl.Int64)
        shard_index = nodes * self.scratch.shard_count // self.node_counts[node_type]
        return rows.with_columns(shard_index.alias(SHARD_COLUMN))

    def _write_statistics(self, shard_index: int, pairs: pl.DataFrame) -> None:
        in_keywords = self.scratch.map_array("keyword_in_keywords")[pairs["keyword"].to_numpy()]
        pairs = pairs.with_columns(in_keywords=in_keywords)
        full_statistics = compute_keyword_statistics(pairs, self.has_several_advertisers)
        self.scratch.write_shard(f"{FULL}/statistics", shard_index, full_statistics)

        # Only the keywords of held-out pairs have other statistics in the training variant.
        affected_keywords = pairs.filter("is_held_out")["keyword"].unique()
        is_affected = pl.col("keyword").is_in(affected_keywords.implode())
        training_pairs = pairs.filter(is_affected, ~pl.col("is_held_out"))
        recomputed_statistics = compute_keyword_statistics(training_pairs, self.has_several_advertisers)
        train_statistics = pl.concat([full_statistics.filter(~is_affected), recomputed_statistics])
        self.scratch.write_shard(f"{TRAIN}/statistics", shard_index, train_statistics)

    def _write_edges(self, relation: str, shard_index: int, edges: pl.DataFrame) -> None:
        if relation in _SUMMED_RELATIONS:
            edges = sum_duplicate_edges(edges)
        max_neighbours = MAX_PROJECTED_NEIGHBOURS if relation in _PROJECTED_RELATIONS else None

        def sort_edges(weight_column: str) -> pl.DataFrame:
            ordered = _sort_edges(edges, weight_column, max_neighbours)
            return ordered.with_columns(
                self.scratch.find_nodes(RELATION_TARGETS[relation], ordered["target"])
            )

        sorted_edges = sort_edges("weight")
        self.scratch.write_shard(f"{FULL}/edges/{relation}", shard_index, sorted_edges)
        if not edges["weight"].equals(edges["train_weight"]):
            sorted_edges = sort_edges("train_weight")
        self.scratch.write_shard(f"{TRAIN}/edges/{relation}", shard_index, sorted_edges)


def _sort_edges(edges: pl.DataFrame, weight_column: str, max_neighbours: int | None) -> pl.DataFrame:
    """Sorts the edges of positive weight by source, descending weight and target.

    A node's top m neighbours are then its first m, for any m.
    """
    edges = edges.select("source", "target", weight_column).filter(pl.col(weight_column) > 0)
    sources = edges["source"].to_numpy()
    first_source = int(sources.min()) if len(sources) else 0
    last_source = int(sources.max()) if len(sources) else 0
    neighbours = RaggedArray.from_weighted_pairs(
        sources - first_source,
        edges["target"].to_numpy(),
        last_source - first_source + 1,
        edges[weight_column].to_numpy(),
        max_neighbours,
    )
    return pl.DataFrame(
        {
            "source": neighbours.row_indices + first_source,
            "target": neighbours.values,
            "weight": neighbours.weights,
        }
    )
