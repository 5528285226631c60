"""The ads and pairs that every method is measured on."""

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY, KEY_COLUMNS, KeywordKeys
from hetmatch_tf.backtesting.later_logs import LaterLogs
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph

_PAIRS_PER_CHUNK = 1_000_000


class PairTable:
    """Pairs with a lookup by ad.

    Args:
        pairs: A table with the ad index in the Int32 column `ad`.
        ad_count: The number of ads.

    Attributes:
        rows: The pairs by ascending `ad`, with their row index in `pair`.
        counts: [ads] The number of pairs of each ad.
    """

    def __init__(self, pairs: pl.DataFrame, ad_count: int) -> None:
        self.rows = pairs.sort("ad", maintain_order=True).with_row_index("pair")
        self.counts = np.bincount(self.rows["ad"].to_numpy(), minlength=ad_count)
        self._pairs_by_ad = RaggedArray.from_lengths(self.counts, np.arange(len(pairs), dtype=np.int32))

    def select_rows(self, ads: np.ndarray) -> pl.DataFrame:
        """Returns the rows of the ad indices `ads`, in that order."""
        return self.rows[self._pairs_by_ad.take_rows(ads).values]

    def sum_by_ad(self, values: np.ndarray) -> np.ndarray:
        """Converts [pairs] `values` to [ads] sums."""
        return np.bincount(self.rows["ad"].to_numpy(), values, len(self.counts))


class GroundTruth:
    """The later pairs, divided into those that the ad already had and those that are new to it.

    An ad's index is its node in the graph. The ads that only the later logs have follow those.

    Args:
        graph: The version's full graph.
        keys: The keys of its keywords.
        later_logs: The later logs.

    Attributes:
        keys: The argument.
        known_ad_count: The number of ads in the graph.
        new_ads: The rows of `later_logs.ads` for the ads that have a later pair and are not in the graph.
        ad_ids: [ads] The id of each ad.
        later_pairs: All later pairs: `ad`, `KEY_COLUMNS`, `clicks`, `dated_clicks` and `conversions`.
        new_pairs: For each of `KEY_COLUMNS`, the later pairs whose key the ad had no click from and no bid
            on. The exact ones also have `is_new_keyword`. The variant ones have one row for each key.
        is_measured: [ads] Boolean. False for a removed ad without a later pair.
        known_counts: [ads] The number of keywords that each ad had in the earlier logs.
    """

    def __init__(self, graph: Graph, keys: KeywordKeys, later_logs: LaterLogs) -> None:
        self.keys = keys
        self._known_keywords = graph.policy.get_excluded_history("seen")
        known_ids = graph.read_ids("ad")
        self.known_ad_count = len(known_ids)
        new_ads = later_logs.ads.join(known_ids.to_frame(), "ad_id", "anti")
        self.new_ads = new_ads.join(later_logs.pairs, "ad_id", "semi").sort("ad_id")
        self.ad_ids = pl.concat([known_ids, self.new_ads["ad_id"]], rechunk=True)
        ad_count = len(self.ad_ids)

        pairs = later_logs.pairs.with_columns(ad=find_indices(later_logs.pairs["ad_id"], self.ad_ids))
        # The order of a join varies between runs, and sums of floats must not.
        self.later_pairs = PairTable(keys.add_keys(pairs.drop("ad_id")).sort("ad", EXACT_KEY), ad_count)
        self.new_pairs = {key: PairTable(self._select_new_pairs(key), ad_count) for key in KEY_COLUMNS}

        nodes = self.get_nodes(np.arange(ad_count))
        self.is_measured = ~graph.policy.find_removed_ads(nodes) | (self.later_pairs.counts > 0)
        self.known_counts = np.pad(self._known_keywords.lengths, (0, len(self.new_ads)))

    def get_nodes(self, ads: np.ndarray) -> np.ndarray:
        """Converts the ad indices `ads` to nodes, with `MISSING_INDEX` for a new ad."""
        return np.where(ads < self.known_ad_count, ads, MISSING_INDEX)

    def list_known_pairs(self, ads: np.ndarray) -> pl.DataFrame:
        """Lists what some ads bid on or had clicks from in the earlier logs.

        Args:
            ads: Distinct ad indices.

        Returns:
            The columns `ad` and `KEY_COLUMNS`, in the order of `ads`.
        """
        keywords = self._known_keywords.take_rows(self.get_nodes(ads))
        pair_ads = ads[keywords.row_indices].astype(np.int32)
        return pl.DataFrame({"ad": pair_ads, **self.keys.get_node_keys(keywords.values)})

    def _select_new_pairs(self, key: str) -> pl.DataFrame:
        chunks = []
        for chunk in self.later_pairs.rows.iter_slices(_PAIRS_PER_CHUNK):
            known_pairs = self.list_known_pairs(chunk["ad"].unique().to_numpy())
            chunks.append(chunk.join(known_pairs, ["ad", key], "anti", maintain_order="left"))
        pairs = pl.concat(chunks).drop("pair")
        if key != EXACT_KEY:
            return pairs.select("ad", key).unique(maintain_order=True)
        return pairs.with_columns(is_new_keyword=self.keys.find_nodes(pairs[EXACT_KEY]) == MISSING_INDEX)
