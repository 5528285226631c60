"""The node tables in node order, with the links and categories that their own columns define."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.graph.account_tables import AD_BRANDS_FILE
from hetmatch_tf.graph.build.node_order import invert_order, order_by_category
from hetmatch_tf.graph.build.node_rows import NODE_TABLES
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory
from hetmatch_tf.graph.store import HASH_RANKS_DIRECTORY, ID_COLUMNS
from hetmatch_tf.logs import validate_id_overlap
from hetmatch_tf.logs.ad_brands import find_item_brands

# These are processed only by Beam tasks, shard by shard, so that no process holds them all.
_LONG_TEXT_COLUMNS = ("description", "properties")
_EVENT_TABLES = ("ad_clicks", "bids", "item_clicks", "co_clicks")


@dataclass(frozen=True)
class NodeTables:
    """All nodes, without their long texts. `MISSING_INDEX` marks an absent item or category.

    Attributes:
        tables: For each node type, one row for each node: `key`, its columns in the logs, and `in_TABLE`
            for each log table that names it. An ad without a title or a category has its item's. A keyword
            is `listed` if `keywords` or `auctions` names it, so that it is known without any click or bid.
        counts: The number of nodes of each type, including "advertiser".
        ad_items: The item node of each ad, of shape [ad_count].
        ad_advertisers: The advertiser index of each ad, of shape [ad_count].
        category_names: The lower-case categories of ads and keywords, largest first. [""] if there are none.
        categories: For each node type, the index of each node's category in the logs.
        hash_ranks: For each node type, the hash rank of each node. See `node_order.py`.
    """

    tables: dict[str, pl.DataFrame]
    counts: dict[str, int]
    ad_items: np.ndarray
    ad_advertisers: np.ndarray
    category_names: list[str]
    categories: dict[str, np.ndarray]
    hash_ranks: dict[str, np.ndarray]

    @classmethod
    def load(cls, scratch: ScratchDirectory) -> Self:
        """Reads the nodes that the first pipeline wrote.

        Args:
            scratch: The job's scratch directory.

        Returns:
            The node tables, in the order of their keys.
        """
        items = storage.spill_table(_read_nodes(scratch, "item", ["title", "category"]))
        ads = _read_nodes(scratch, "ad", ["title", "category", "advertiser_id", "item_id"])
        ads = storage.spill_table(_fill_from_items(ads, items))
        keywords = storage.spill_table(_read_keywords(scratch))
        tables = {"ad": ads, "item": items, "keyword": keywords}

        advertiser_keys = ads.select(build_advertiser_key()).to_series()
        distinct_advertiser_keys = advertiser_keys.unique().sort()
        counts = {node_type: len(table) for node_type, table in tables.items()}
        counts["advertiser"] = len(distinct_advertiser_keys)

        category_names = _list_categories_by_size(pl.concat([ads["category"], keywords["category"]]))
        categories = {
            node_type: find_indices(table["category"].str.to_lowercase(), pl.Series(category_names))
            for node_type, table in tables.items()
        }
        return cls(
            tables=tables,
            counts=counts,
            ad_items=find_indices(ads["item_id"], items["item_id"]),
            ad_advertisers=find_indices(advertiser_keys, distinct_advertiser_keys),
            category_names=category_names,
            categories=categories,
            hash_ranks={name: np.arange(len(table), dtype=np.int32) for name, table in tables.items()},
        )

    def sort_by_category(self, keyword_categories: np.ndarray) -> Self:
        """Puts the result of `load` in node order.

        Args:
            keyword_categories: [keywords] The category indices that order the keywords.

        Returns:
            The same nodes. Those of each category are contiguous.
        """
        sort_keys = self.categories | {"keyword": keyword_categories}
        orders = {node_type: order_by_category(categories) for node_type, categories in sort_keys.items()}
        # Index -1, which marks an ad without an item, selects the appended entry.
        item_nodes = np.append(invert_order(orders["item"]), np.int32(MISSING_INDEX))
        return replace(
            self,
            tables={
                node_type: storage.spill_table(self.tables[node_type][order])
                for node_type, order in orders.items()
            },
            ad_items=item_nodes[self.ad_items[orders["ad"]]],
            ad_advertisers=self.ad_advertisers[orders["ad"]],
            categories={node_type: self.categories[node_type][order] for node_type, order in orders.items()},
            hash_ranks=orders,
        )

    def check_unlisted_ids(self, files: dict[str, str]) -> list[str]:
        """Finds the ids that event tables name, but the logs' `ads` or `items` table lacks.

        Args:
            files: The path of one file of each table that the logs have.

        Returns:
            A note for each event table and node type that has such ids.

        Raises:
            InputError: None of an event table's ids is listed, which suggests that the id formats differ.
        """
        notes = []
        for node_type in ("ad", "item"):
            node_table = NODE_TABLES[node_type]
            if node_table not in files:
                continue
            nodes = self.tables[node_type]
            id_column = ID_COLUMNS[node_type]
            for event_table in _EVENT_TABLES:
                has_events = _is_in_table(nodes, event_table)
                unlisted_ids = nodes[id_column].filter(has_events & ~_is_in_table(nodes, node_table))
                if unlisted_ids.is_empty():
                    continue
                id_count = int(has_events.sum())
                listed_count = id_count - len(unlisted_ids)
                validate_id_overlap(
                    files[event_table], id_column, listed_count, id_count, node_table, unlisted_ids[0]
                )
                notes.append(
                    f"{len(unlisted_ids):,} {node_type} ids in {event_table} are not in {node_table}, "
                    "so have no text."
                )
        return notes

    def write_lookup_arrays(self, scratch: ScratchDirectory) -> None:
        """Writes the arrays that the last pipeline's tasks read.

        Args:
            scratch: The job's scratch directory.
        """
        for node_type, hash_ranks in self.hash_ranks.items():
            scratch.write_node_indices(node_type, invert_order(hash_ranks))
        scratch.write_array("ad_advertisers", self.ad_advertisers)

    def save(self, graph_directory: str, keyword_categories: np.ndarray) -> None:
        """Writes the node tables that both variants of the graph share.

        Args:
            graph_directory: The graph's directory.
            keyword_categories: The predicted category of each keyword, of shape [keyword_count].
        """
        ads = self.tables["ad"].drop("key", "^in_.*$")
        items = self.tables["item"].select("item_id")
        keywords = self.tables["keyword"].select(
            "keyword", "searches", "shop_count", category=keyword_categories
        )
        storage.write_table(f"{graph_directory}/ads.parquet", ads)
        storage.write_table(f"{graph_directory}/items.parquet", items)
        storage.write_table(f"{graph_directory}/keywords.parquet", keywords)
        for node_type, hash_ranks in self.hash_ranks.items():
            storage.write_array(f"{graph_directory}/{HASH_RANKS_DIRECTORY}/{node_type}.npy", hash_ranks)
        ad_brands = find_item_brands(ads, self.tables["item"])
        if not ad_brands.is_empty():
            storage.write_table(f"{graph_directory}/{AD_BRANDS_FILE}", ad_brands)


def _read_nodes(scratch: ScratchDirectory, node_type: str, string_columns: list[str]) -> pl.DataFrame:
    """Reads a node table. Those of `string_columns` that the logs lack are null."""
    string_schema = dict.fromkeys([ID_COLUMNS[node_type], *string_columns], pl.String)
    shards = [pl.DataFrame(schema={"key": pl.UInt64, **string_schema})]
    for path in scratch.list_shards(f"nodes/{node_type}"):
        shards.append(storage.read_table(path).drop(_LONG_TEXT_COLUMNS, strict=False))
    return pl.concat(shards, how="diagonal")


def _read_keywords(scratch: ScratchDirectory) -> pl.DataFrame:
    keywords = _read_nodes(scratch, "keyword", ["category"])
    absent_columns = {"searches", "shop_count"} - set(keywords.columns)
    return keywords.with_columns(
        *(pl.lit(None, pl.Float64).alias(column) for column in absent_columns),
        listed=_is_in_table(keywords, "keywords") | _is_in_table(keywords, "auctions"),
    )


def _fill_from_items(ads: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    advertised_items = ads.select("item_id").join(
        items.select("item_id", "title", "category"), "item_id", "left", maintain_order="left"
    )
    return ads.with_columns(
        ads[column].fill_null(advertised_items[column]) for column in ("title", "category")
    )


def _list_categories_by_size(categories: pl.Series) -> list[str]:
    sizes = categories.drop_nulls().str.to_lowercase().value_counts()
    names = sizes.sort("count", "category", descending=[True, False])["category"].to_list()
    return names or [""]


def _is_in_table(nodes: pl.DataFrame, log_table: str) -> pl.Series:
    """Returns, for each node, whether `log_table` names it."""
    column = f"in_{log_table}"
    if column not in nodes.columns:
        return pl.repeat(False, len(nodes), eager=True)
    return nodes[column].fill_null(False)
