"""Reads a finished graph. Edges and text features are memory-mapped, not loaded."""

import functools
import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph import raw_texts
from hetmatch_tf.graph.click_history import ClickHistory
from hetmatch_tf.policy.ad_directory import AdDirectory
from hetmatch_tf.policy.business_rules import BusinessRules
from hetmatch_tf.policy.eligibility import EligibilityPolicy
from hetmatch_tf.policy.negatives import Negatives
from hetmatch_tf.policy.rejections import Rejections
from hetmatch_tf.policy.rule_tables import read_graph_rules

# `Graph.policy` needs none of these modules.
if TYPE_CHECKING:
    from hetmatch_tf.encoder.text_vectors import TextVectors
    from hetmatch_tf.graph.categories import CategoryClassifier
    from hetmatch_tf.graph.category_fallback import CategoryFallback
    from hetmatch_tf.graph.vocabulary import NodeTexts, Vocabulary

# The graph is stored in two variants: with every edge, and with nothing that derives from a held-out pair.
FULL = "full"
TRAIN = "train"
VARIANTS = (TRAIN, FULL)

ID_COLUMNS = {"ad": "ad_id", "item": "item_id", "keyword": "keyword"}
# In the encode stage: the categories of all ads, for each variant in which the encoder changed one.
REVISED_CATEGORIES = "ad_categories"
HASH_RANKS_DIRECTORY = "hash_ranks"
_RAW_TEXTS_PER_CHUNK = 200_000


def get_source_type(relation: str) -> str:
    """Finds the node type whose neighbours a relation lists.

    Args:
        relation: A relation, such as "ad_click".

    Returns:
        Its source type, such as "ad".
    """
    return relation.partition("_")[0]


def get_first_neighbours(edges: RaggedArray, nodes: np.ndarray) -> np.ndarray:
    """Finds the neighbour with the largest edge weight of each node.

    Args:
        edges: A relation, as `Graph.get_edges` returns it.
        nodes: Source nodes of shape [count]. It may hold `MISSING_INDEX`.

    Returns:
        Target nodes of shape [count], with `MISSING_INDEX` for a node without neighbours.
    """
    first_edges = edges.take_rows(nodes, 1)
    neighbours = np.full(len(nodes), MISSING_INDEX)
    neighbours[first_edges.row_indices] = first_edges.values
    return neighbours


class Graph:
    """One variant of a stored graph. Each part is read on first use.

    Args:
        directory: The graph stage's directory. A remote one is downloaded.
        variant: `FULL` or `TRAIN`.
        encode_directory: The encode stage's directory, if the model has a text encoder.
        rules_directory: The rules stage's directory, if the model has business rules. The training variant
            ignores them, so they affect neither evaluation nor blessing.

    Attributes:
        directory: The local directory.
        variant: `FULL` or `TRAIN`.
        metadata: The content of `facts.json`.
        counts: The number of nodes of each type, including "advertiser".
        relations: The names of the relations that have edges in the full variant.
    """

    def __init__(
        self,
        directory: str,
        variant: str = FULL,
        encode_directory: str | None = None,
        rules_directory: str | None = None,
    ) -> None:
        self.directory = storage.get_local_copy(directory)
        self.variant = variant
        self.metadata: dict[str, Any] = storage.read_json(f"{self.directory}/facts.json")
        self.counts: dict[str, int] = self.metadata["counts"]
        self.relations: list[str] = self.metadata["relations"]
        self._encode_directory = encode_directory
        self._rules_directory = rules_directory if variant == FULL else None
        self._ragged_arrays: dict[str, RaggedArray] = {}
        self._empty_edges: dict[str, RaggedArray] = {}
        self._keyword_statistics: dict[str, np.ndarray] = {}

    @classmethod
    def from_artifacts(cls, artifacts: Artifacts, variant: str = FULL) -> Self:
        """Opens a model's graph, with the text vectors and the categories that the model uses.

        Args:
            artifacts: The model's stage directories.
            variant: `FULL` or `TRAIN`.

        Returns:
            The graph.
        """
        return cls(artifacts.graph, variant, artifacts.encode, artifacts.rules)

    def get_ragged_array(self, name: str) -> RaggedArray:
        """Memory-maps a stored ragged array, once.

        Args:
            name: Its path within the graph, such as "categories/tags".

        Returns:
            The array.
        """
        if name not in self._ragged_arrays:
            self._ragged_arrays[name] = RaggedArray.load(f"{self.directory}/{name}")
        return self._ragged_arrays[name]

    def get_edges(self, relation: str) -> RaggedArray:
        """Returns a relation's edges, or those of its fallback under `[fallbacks]` in `metapaths.toml`.

        Args:
            relation: A relation name, such as "ad_click".

        Returns:
            One row for each source node, with its neighbours by descending weight and ties by hash rank.
            All rows are empty if the graph has neither the relation nor a fallback. The weights are model
            inputs. For logged clicks, use `get_click_counts`.
        """
        resolved_path = schema.resolve_metapath([relation], self.relations)
        if not resolved_path:
            return self.get_empty_edges(get_source_type(relation))
        return self.get_ragged_array(f"{self.variant}/{resolved_path[0]}")

    def get_direct_edges(self, relation: str) -> RaggedArray:
        """Returns a relation's edges without any fallback.

        Args:
            relation: A relation name, such as "ad_click".

        Returns:
            The same as `get_edges`, but all rows are empty if the graph lacks this relation.
        """
        if relation not in self.relations:
            return self.get_empty_edges(get_source_type(relation))
        return self.get_edges(relation)

    def get_empty_edges(self, node_type: str) -> RaggedArray:
        """Provides the edges of a relation without data.

        Args:
            node_type: The source node type.

        Returns:
            One empty row for each node of that type.
        """
        if node_type not in self._empty_edges:
            self._empty_edges[node_type] = RaggedArray.create_empty(self.counts[node_type])
        return self._empty_edges[node_type]

    def get_click_counts(self, ad_nodes: np.ndarray) -> RaggedArray:
        """Returns the clicks that the logs record for some ads.

        A number that is shown to users as clicks must come from here, not from `get_edges`. The "ad_click"
        weights equal these counts, but only this method guarantees it: an edge weight is a model input that
        may be decayed or capped, and `get_edges` falls back to bids where the logs have no clicks.

        Args:
            ad_nodes: Ad nodes of shape [count]. `MISSING_INDEX` gives an empty row.

        Returns:
            One row for each ad. Its values are the clicked keywords, and its weights are their click counts
            in this variant, in descending order.
        """
        return self.get_direct_edges("ad_click").take_rows(ad_nodes)

    def get_texts(self, node_type: str) -> "NodeTexts":
        """Memory-maps the encoded text features of a node type.

        Args:
            node_type: "ad", "item" or "keyword".

        Returns:
            The features of all its nodes.
        """
        from hetmatch_tf.graph.vocabulary import NodeTexts

        return NodeTexts(
            title=self.get_ragged_array(f"texts/{node_type}_title"),
            description=self.get_ragged_array(f"texts/{node_type}_description"),
            tags=self.get_ragged_array(f"texts/{node_type}_tags"),
            word_terms=self.vocabulary.word_terms,
        )

    def read_raw_texts(self, node_type: str, nodes: np.ndarray) -> pl.DataFrame:
        """Reads titles and descriptions as the logs gave them. Only the requested rows are kept in memory.

        Args:
            node_type: "ad" or "item".
            nodes: Node indices of shape [count], in any order. `MISSING_INDEX` gives a row of nulls.

        Returns:
            The string columns `title` and `description`, with one row for each of `nodes`. An ad that lacks
            one has its item's. A missing text is null. So is every text of a format 1 graph, which did not
            store them.

        Raises:
            ValueError: `node_type` is neither "ad" nor "item".
        """
        if node_type not in raw_texts.RAW_TEXT_NODE_TYPES:
            raise ValueError(f"node_type must be one of {raw_texts.RAW_TEXT_NODE_TYPES}, not {node_type!r}.")
        texts = raw_texts.read_raw_texts(self.directory, node_type, nodes)
        if node_type == "item":
            return texts
        item_nodes = get_first_neighbours(self.get_direct_edges("ad_item"), nodes)
        item_texts = raw_texts.read_raw_texts(self.directory, "item", item_nodes)
        return texts.select(pl.coalesce(column, item_texts[column]) for column in texts.columns)

    def read_encoder_texts(self) -> dict[str, pl.Series]:
        """Reads what the text encoder represents each node by.

        Returns:
            For "ad" and "item", the title, or else the description, or null. For "keyword", its text.
        """
        texts = {"keyword": self.read_ids("keyword")}
        for node_type in raw_texts.RAW_TEXT_NODE_TYPES:
            nodes = np.arange(self.counts[node_type])
            chunks = np.array_split(nodes, len(nodes) // _RAW_TEXTS_PER_CHUNK + 1)
            tables = (self.read_raw_texts(node_type, chunk) for chunk in chunks)
            texts[node_type] = pl.concat(table["title"].fill_null(table["description"]) for table in tables)
        return texts

    def has_column(self, table: str, column: str = "keyword") -> bool:
        """Tests what the logs contained.

        Args:
            table: The name of an input table.
            column: The name of one of its columns.

        Returns:
            True if the logs had that table with that column.
        """
        return column in self.metadata["columns"].get(table, ())

    def read_ids(self, node_type: str) -> pl.Series:
        """Reads the ids of a node type. The id of a keyword is its text.

        Args:
            node_type: "ad", "item" or "keyword".

        Returns:
            The ids, in node order.
        """
        table = storage.read_table(f"{self.directory}/{node_type}s.parquet", [ID_COLUMNS[node_type]])
        return table.to_series()

    @functools.cached_property
    def vocabulary(self) -> "Vocabulary":
        """The words, terms and tags that the text features refer to."""
        from hetmatch_tf.graph.vocabulary import Vocabulary

        return Vocabulary.load(f"{self.directory}/vocabulary")

    @functools.cached_property
    def classifier(self) -> "CategoryClassifier":
        """The classifier that predicts a category from a title."""
        from hetmatch_tf.graph.categories import CategoryClassifier

        return CategoryClassifier.load(f"{self.directory}/categories")

    @functools.cached_property
    def ads(self) -> pl.DataFrame:
        """The `ads` table in node order, including the ads that only other tables name.

        It omits the long columns `description` (see `read_raw_texts`) and `properties`.
        """
        return storage.spill_table(storage.read_table(f"{self.directory}/ads.parquet"))

    @functools.cached_property
    def keywords(self) -> pl.DataFrame:
        """One row for each keyword node.

        The columns `keyword`, `searches`, `shop_count` and `category` are the same in both variants. The
        statistics (see `compute_keyword_statistics`) and flags (see `add_eligibility_flags`) are not.
        """
        shared_columns = storage.read_table(f"{self.directory}/keywords.parquet")
        variant_columns = storage.read_table(f"{self.directory}/{self.variant}/keywords.parquet")
        return storage.spill_table(shared_columns.hstack(variant_columns))

    def get_keyword_statistic(self, name: str) -> np.ndarray:
        """Converts a numeric column of `keywords` to an array.

        Args:
            name: The column's name.

        Returns:
            [keywords] float32 values, with 0 for null.
        """
        if name not in self._keyword_statistics:
            self._keyword_statistics[name] = self.keywords[name].cast(pl.Float32).fill_null(0).to_numpy()
        return self._keyword_statistics[name]

    @functools.cached_property
    def text_vectors(self) -> "TextVectors | None":
        """The vector of each node's text. None without `encode_directory`."""
        if self._encode_directory is None:
            return None
        from hetmatch_tf.encoder.text_vectors import TextVectors

        return TextVectors(self._encode_directory)

    @functools.cached_property
    def ad_categories(self) -> np.ndarray:
        """The given or predicted category of each ad, as an index into `classifier.names`."""
        revised_directory = f"{self._encode_directory}/{REVISED_CATEGORIES}"
        if self._encode_directory and storage.path_exists(f"{revised_directory}/{self.variant}.npy"):
            return storage.map_array(f"{storage.get_local_copy(revised_directory)}/{self.variant}.npy")
        return storage.map_array(f"{self.directory}/{self.variant}/ad_categories.npy")

    @functools.cached_property
    def category_fallback(self) -> "CategoryFallback":
        """Chooses the category of an ad whose own is unknown or has no clicks."""
        from hetmatch_tf.graph.category_fallback import CategoryFallback, read_searchable_categories

        is_searchable = read_searchable_categories(f"{self.directory}/{self.variant}")
        if is_searchable is None:
            is_searchable = self.shared_category_keywords.lengths > 0
        return CategoryFallback(self.classifier.names, is_searchable)

    @functools.cached_property
    def item_categories(self) -> np.ndarray:
        """The given or predicted category of each item, as an index into `classifier.names`."""
        return storage.map_array(f"{self.directory}/categories/items.npy")

    @functools.cached_property
    def category_keywords(self) -> RaggedArray:
        """Each category's keyword nodes in ascending order, weighted by the confidence that they belong."""
        return self.get_ragged_array(f"{self.variant}/candidates")

    @functools.cached_property
    def shared_category_keywords(self) -> RaggedArray:
        """`category_keywords`, with only the keywords that any ad may be offered."""
        return self.policy.filter_shared(self.category_keywords)

    @functools.cached_property
    def policy(self) -> EligibilityPolicy:
        """Decides which keywords an ad may be offered."""
        category_names = storage.read_json(f"{self.directory}/categories/names.json")
        ads = self.ads.with_columns(model_category=pl.Series(category_names).gather(self.ad_categories))
        if self.variant == TRAIN:
            # A removed ad's history still trains and measures the model.
            ads = ads.drop("status", strict=False)
        # The ranker learns from rejected candidates, and validation must not benefit from their removal.
        rejections = None
        if self.variant == FULL:
            rejections = Rejections.load(self.directory, self.counts["ad"], self.counts["keyword"])
        business_rules = None
        if self._rules_directory:
            business_rules = BusinessRules.load(self._rules_directory, self.keywords)
        return EligibilityPolicy(
            ads=AdDirectory(ads, category_names),
            keywords=self.keywords,
            business_rules=business_rules,
            negatives=Negatives.load(self.directory),
            bid_keywords=self.get_direct_edges("ad_bid"),
            seen_keywords=self.get_edges("ad_link"),
            graph_rules=read_graph_rules(self.directory),
            rejections=rejections,
        )

    @functools.cached_property
    def click_history(self) -> ClickHistory | None:
        """How recent the ad clicks are. None for format 1, and if too few dated pairs recur to tell."""
        return ClickHistory(self.directory, self.variant) if self.metadata.get("half_life_days") else None

    @functools.cached_property
    def held_out(self) -> pl.DataFrame:
        """The pairs that the training variant omits.

        It has the columns of `choose_held_out_pairs`, with node indices in `ad` and `keyword`, and two more.
        `target`: suggestions should find the pair, because it was clicked (or bid on, in logs without
        clicks). `known`: its keyword occurs in the training variant.
        """
        return storage.read_table(f"{self.directory}/held_out.parquet")

    def get_target_pairs(self, validation: bool, max_ads: float = math.inf) -> pl.DataFrame:
        """Selects the held-out pairs that suggestions should find.

        Pairs with a keyword that the training variant lacks are omitted, because no model can suggest it.

        Args:
            validation: True for the pairs that measure a run. False for the pairs that fit the ranker and
                select the checkpoint. No ad has pairs of both kinds.
            max_ads: The maximum number of ads. See `sample_ads`.

        Returns:
            Rows of `held_out`.
        """
        pairs = self.held_out.filter("target", "known", pl.col("validation") == validation)
        return self.sample_ads(pairs, max_ads)

    def get_hash_ranks(self, node_type: str) -> np.ndarray:
        """Returns each node's index in the order of a hash of the ids.

        Nodes are numbered by category, so the first ones are no sample. Those of lowest hash rank are a
        uniform one, which changes little from one night's logs to the next.

        Args:
            node_type: "ad", "item" or "keyword".

        Returns:
            A permutation of shape [nodes]. A graph of format 1 is numbered in this order.
        """
        path = f"{self.directory}/{HASH_RANKS_DIRECTORY}/{node_type}.npy"
        return storage.map_array(path) if storage.path_exists(path) else np.arange(self.counts[node_type])

    def sample_ads(self, table: pl.DataFrame, max_ads: float) -> pl.DataFrame:
        """Keeps all rows of the ads of lowest hash rank.

        Args:
            table: Rows with ad nodes in `ad`.
            max_ads: The maximum number of distinct ads.

        Returns:
            Rows of `table`, in their order.
        """
        hash_ranks = pl.Series(self.get_hash_ranks("ad")[table["ad"].to_numpy()])
        return table.filter(hash_ranks.rank("dense") <= max_ads)
