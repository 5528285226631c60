"""The keywords that each ad rejected in the `feedback` table, with their close variants.

A rejection holds until the same keyword is accepted. It also refuses each close variant, unless that variant
was itself accepted later. Unlike a negative keyword, it refuses no longer query. A graph stores the
rejections of its own logs, and `Rejections.add_later_decisions` applies those of later logs to it.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.text.close_variants import (
    SPELLING_DEPENDENT_PATTERN,
    get_sequence_key,
    get_unordered_key,
    join_words,
    split_keyword,
)
from hetmatch_tf.text.normalization import map_distinct_values

DECISIONS_FILE = "feedback/decisions.parquet"
_MATCHES_FILE = "feedback/rejected_nodes.parquet"

# The keys that a keyword shares with its plurals and its other spacings.
_SPELLING_KEY_FUNCTIONS = (get_sequence_key, join_words)
# Text that is not a node is in no variant group, so its word order is ignored as well.
_TEXT_KEY_FUNCTIONS = (*_SPELLING_KEY_FUNCTIONS, get_unordered_key)
_CACHED_AD_COUNT = 1024
_NO_ORDER = -1
_PAIR_COLUMNS = ["ad_id", "keyword"]
_IS_REJECTED = ~pl.col("is_accepted")

# The columns of `write_decisions`, and `owner_id`: the advertiser of the ad, if it is known.
STORED_DECISION_SCHEMA = pl.Schema(
    {
        "ad_id": pl.String(),
        "keyword": pl.String(),
        "is_accepted": pl.Boolean(),
        "order": pl.Int64(),
        "owner_id": pl.String(),
    }
)


class _AdDecisions(NamedTuple):
    """The `order` of one ad's latest rejection of each key, and of its acceptance of each keyword."""

    rejections_by_key: dict[str, int]
    acceptances_by_keyword: dict[str, int]


class Rejections:
    """Looks up the rejections of a batch of ads.

    An ad is identified by its *row*: the node of a known ad, a later index for each of `future_ad_ids`, and
    -1 for any other ad.

    Attributes:
        future_ad_ids: The ids that have a rejection and are not in the graph.
        owner_ids: The advertiser of each of those ids that later logs know.
    """

    def __init__(
        self,
        ad_count: int,
        keyword_count: int,
        decisions: pl.DataFrame | None = None,
        matches: pl.DataFrame | None = None,
    ) -> None:
        """Indexes the rejections.

        Args:
            ad_count: The number of ad nodes.
            keyword_count: The number of keyword nodes.
            decisions: The table that `write_decisions` stored. None if nothing is rejected.
            matches: `ad_id`, `node` and `order`, for each keyword node that a rejection matches.
        """
        self.future_ad_ids: list[str] = []
        self.owner_ids: dict[str, str] = {}
        self._ad_count = ad_count
        self._keyword_count = keyword_count
        self._source_decisions = decisions
        self._source_matches = matches
        self._future_rows: dict[str, int] = {}
        self._keywords = RaggedArray.create_empty(0)
        self._is_empty = decisions is None or matches is None
        if decisions is None or matches is None:
            return

        rejecting_ads = decisions.filter(_IS_REJECTED).select("ad_id", "ad").unique().sort("ad_id")
        is_future = pl.col("ad") == MISSING_INDEX
        future_row = ad_count + is_future.cum_sum().cast(pl.Int64) - 1
        rows = rejecting_ads.select("ad_id", row=pl.when(is_future).then(future_row).otherwise("ad"))
        self._future_rows = dict(rows.filter(pl.col("row") >= ad_count).iter_rows())
        self.future_ad_ids = list(self._future_rows)
        self._row_count = ad_count + len(self.future_ad_ids)

        self._decisions = decisions.join(rows, "ad_id").sort("row", "order").rechunk()
        self._decision_indices = RaggedArray.from_pairs(
            self._decisions["row"].to_numpy(), np.arange(len(self._decisions)), self._row_count
        )
        self._matches = matches.join(rows, "ad_id").select("row", "node", "order")
        self._keywords = self._group_keywords(self._matches)
        self._get_ad_decisions = functools.lru_cache(_CACHED_AD_COUNT)(self._read_ad_decisions)

    @classmethod
    def load(cls, directory: str, ad_count: int, keyword_count: int) -> Self:
        """Reads the rejections of a graph.

        Args:
            directory: The graph's local directory. It need not have any feedback.
            ad_count: The number of its ad nodes.
            keyword_count: The number of its keyword nodes.

        Returns:
            The rejections.
        """
        if not storage.path_exists(f"{directory}/{_MATCHES_FILE}"):
            return cls(ad_count, keyword_count)
        decisions = storage.read_table(f"{directory}/{DECISIONS_FILE}")
        return cls(ad_count, keyword_count, decisions, storage.read_table(f"{directory}/{_MATCHES_FILE}"))

    @property
    def is_empty(self) -> bool:
        """Whether no ad has a rejection."""
        return self._is_empty

    def add_later_decisions(
        self, stored_decisions: pl.DataFrame, ad_ids: pl.Series, keywords: pl.Series
    ) -> "Rejections":
        """Adds the rejections of later logs. The graph's own rejections hold, even if they were lifted.

        Args:
            stored_decisions: A table with `STORED_DECISION_SCHEMA`.
            ad_ids: The graph's ad ids, in node order.
            keywords: The graph's keyword texts, in node order.

        Returns:
            This object if it has every stored rejection. Otherwise a new one, without variant groups.
        """
        later_decisions = select_later_decisions(stored_decisions, self._source_decisions)
        if later_decisions.is_empty():
            return self
        decisions = _add_nodes(later_decisions, ad_ids, keywords)
        matches = match_rejections(decisions, keywords)
        if self._source_decisions is not None and self._source_matches is not None:
            later_order = pl.col("order") + len(self._source_decisions)
            tables = [self._source_decisions, decisions.with_columns(later_order)]
            decisions = pl.concat(tables, how="diagonal").unique(_PAIR_COLUMNS, keep="last")
            matches = pl.concat([self._source_matches, matches.with_columns(later_order)])

        rejections = Rejections(self._ad_count, self._keyword_count, decisions, matches)
        future_ads = decisions.filter(ad=MISSING_INDEX).select("ad_id", "owner_id").drop_nulls()
        rejections.owner_ids = dict(future_ads.iter_rows())
        return rejections

    def list_node_pairs(self) -> pl.DataFrame:
        """Returns the `ad_id` and the keyword `node` of each pair that `mark_nodes` marks."""
        if self._is_empty:
            return pl.DataFrame(schema={"ad_id": pl.String, "node": pl.Int32})
        pairs = pl.DataFrame({"row": self._keywords.row_indices, "node": self._keywords.values})
        ads = self._decisions.select("row", "ad_id").unique()
        return (
            pairs.cast({"row": ads.schema["row"], "node": pl.Int32}).join(ads, "row").select("ad_id", "node")
        )

    def add_variant_groups(self, heads: np.ndarray, is_shared: np.ndarray) -> None:
        """Extends each rejection to the variants that only the logs can confirm, such as misspellings.

        Args:
            heads: [keywords] `VariantGroups.heads`.
            is_shared: [keywords] `EligibilityPolicy.is_shared`. A private query extends only to private ones,
                so that a list does not reveal whether somebody typed it.
        """
        if self._is_empty:
            return
        keywords = pl.DataFrame({"head": heads, "is_shared": is_shared})
        keywords = keywords.with_columns(node=pl.int_range(pl.len(), dtype=pl.Int32))
        groups = (
            self._matches.join(keywords, "node").group_by("row", "head", "is_shared").agg(pl.max("order"))
        )
        members = groups.join(keywords, "head", suffix="_member")
        members = members.filter(pl.col("is_shared") | ~pl.col("is_shared_member"))
        self._keywords = self._group_keywords(
            pl.concat([self._matches, members.select(self._matches.columns)])
        )

    def find_future_rows(self, ad_ids: Sequence[str]) -> np.ndarray:
        """Looks up ads that are answered from their text.

        Args:
            ad_ids: The id of each ad; empty for none.

        Returns:
            [ads] rows.
        """
        return np.array([self._future_rows.get(ad_id, MISSING_INDEX) for ad_id in ad_ids], np.int64)

    def append_keywords(self, rows: np.ndarray, keywords: RaggedArray) -> RaggedArray:
        """Adds the rejected keyword nodes to each ad's list.

        Args:
            rows: [ads] rows.
            keywords: One row of keyword nodes for each ad.

        Returns:
            The longer lists. A node may occur twice.
        """
        if self._is_empty:
            return keywords
        return RaggedArray.concat_columns(keywords, self._keywords.take_rows(rows))

    def mark_nodes(self, rows: np.ndarray, keywords: RaggedArray) -> np.ndarray:
        """Marks the keyword nodes that their ad rejected.

        Args:
            rows: [ads] rows.
            keywords: One row of keyword nodes for each ad.

        Returns:
            A Boolean array of shape [len(keywords.values)].
        """
        if self._is_empty:
            return np.zeros(len(keywords.values), bool)
        return ragged_ops.find_values(keywords, self._keywords.take_rows(rows), self._keyword_count) >= 0

    def mark_texts(self, rows: np.ndarray, texts: pl.Series) -> np.ndarray:
        """Marks the pairs whose ad rejected their text.

        Args:
            rows: [pairs] The row of each pair's ad.
            texts: [pairs] normalized keywords.

        Returns:
            A Boolean array of shape [pairs].
        """
        is_rejected = np.zeros(len(texts), bool)
        if self._is_empty:
            return is_rejected
        indices = np.flatnonzero(self._decision_indices.take_rows(rows, 1).lengths)
        for index, row, text in zip(indices, rows[indices].tolist(), texts[indices], strict=True):
            decisions = self._get_ad_decisions(row)
            rejection_order = max(
                decisions.rejections_by_key.get(key, _NO_ORDER) for key in list_spelling_keys(text)
            )
            is_rejected[index] = rejection_order > decisions.acceptances_by_keyword.get(text, _NO_ORDER)
        return is_rejected

    def _group_keywords(self, matches: pl.DataFrame) -> RaggedArray:
        """Lists each row's matched nodes, without those that were accepted after the rejection."""
        acceptances = self._decisions.filter("is_accepted").select("row", "node", acceptance_order="order")
        matches = matches.join(acceptances, ["row", "node"], "left")
        matches = matches.filter(pl.col("order") > pl.col("acceptance_order").fill_null(_NO_ORDER))
        pairs = matches.select("row", "node").unique().sort("row", "node")
        return RaggedArray.from_pairs(pairs["row"].to_numpy(), pairs["node"].to_numpy(), self._row_count)

    def _read_ad_decisions(self, row: int) -> _AdDecisions:
        decisions = _AdDecisions({}, {})
        table = self._decisions[self._decision_indices[row]]
        for keyword, is_accepted, order in table["keyword", "is_accepted", "order"].iter_rows():
            if is_accepted:
                decisions.acceptances_by_keyword[keyword] = order
            else:
                decisions.rejections_by_key.update(dict.fromkeys(list_spelling_keys(keyword), order))
        return decisions


def write_decisions(directory: str, decisions: pl.DataFrame, ad_ids: pl.Series, keywords: pl.Series) -> None:
    """Stores the advertisers' decisions with a graph, and matches the rejections against its keywords.

    Args:
        directory: The graph's directory.
        decisions: The latest decision on each pair: `ad_id`, `keyword` (normalized), `is_accepted`, and
            `order`, which is larger for a later decision of the same ad. The stored table also has `ad` and
            `node`: the nodes of the ad and of the keyword, or -1.
        ad_ids: The graph's ad ids, in node order.
        keywords: The graph's keyword texts, in node order.
    """
    decisions = _add_nodes(decisions, ad_ids, keywords)
    storage.write_table(f"{directory}/{DECISIONS_FILE}", decisions)
    if not decisions["is_accepted"].all():
        storage.write_table(f"{directory}/{_MATCHES_FILE}", match_rejections(decisions, keywords))


def read_decisions(directory: str) -> pl.DataFrame | None:
    """Reads what `write_decisions` stored.

    Args:
        directory: A local or remote graph.

    Returns:
        The table, or None if the graph's logs had no feedback.
    """
    path = f"{directory}/{DECISIONS_FILE}"
    return storage.read_table(path) if storage.path_exists(path) else None


def select_later_decisions(
    stored_decisions: pl.DataFrame, graph_decisions: pl.DataFrame | None
) -> pl.DataFrame:
    """Finds the stored decisions that can change a graph's lists.

    Args:
        stored_decisions: A table with `STORED_DECISION_SCHEMA`.
        graph_decisions: The result of `read_decisions`.

    Returns:
        The stored rejections that the graph lacks, and the acceptances of the same ads that it lacks.
    """
    decisions = stored_decisions
    if graph_decisions is not None:
        decisions = decisions.join(graph_decisions, [*_PAIR_COLUMNS, "is_accepted"], "anti")
        decisions = decisions.join(graph_decisions.filter(_IS_REJECTED), _PAIR_COLUMNS, "anti")
    return decisions.filter(_IS_REJECTED.any().over("ad_id"))


def match_rejections(decisions: pl.DataFrame, keywords: pl.Series) -> pl.DataFrame:
    """Finds the plurals and the other spacings of the rejected keywords.

    Args:
        decisions: `ad_id`, `keyword`, `is_accepted` and `order`.
        keywords: Normalized texts.

    Returns:
        `ad_id`, `node` (an index into `keywords`) and the `order` of the latest rejection that matches it.
    """
    rejections = decisions.filter(_IS_REJECTED)
    nodes = keywords.to_frame("keyword").with_columns(node=pl.int_range(pl.len(), dtype=pl.Int32))
    # The keys are computed in Python, so a coarser key first discards most of the keywords.
    coarse_key = pl.col("keyword").str.replace_all(SPELLING_DEPENDENT_PATTERN, "")
    nodes = nodes.filter(coarse_key.is_in(rejections.select(coarse_key).to_series().implode()))
    node_keys = _add_spelling_keys(nodes).select("key", "node")
    matches = _add_spelling_keys(rejections).select("key", "ad_id", "order").join(node_keys, "key")
    return matches.group_by("ad_id", "node").agg(pl.max("order")).sort("ad_id", "node")


def list_spelling_keys(text: str) -> list[str]:
    """Computes the keys by which a rejection matches text.

    Args:
        text: A normalized keyword.

    Returns:
        Keys, of which it shares at least one with each of its plurals, spacings and word orders.
    """
    words = split_keyword(text)
    return [get_key(words) for get_key in _TEXT_KEY_FUNCTIONS]


def _add_nodes(decisions: pl.DataFrame, ad_ids: pl.Series, keywords: pl.Series) -> pl.DataFrame:
    return decisions.with_columns(
        ad=find_indices(decisions["ad_id"], ad_ids), node=find_indices(decisions["keyword"], keywords)
    )


def _add_spelling_keys(table: pl.DataFrame) -> pl.DataFrame:
    """Repeats each row for each distinct `key` of its `keyword`."""

    def join_keys(text: str) -> str:
        words = split_keyword(text)
        return "\n".join({get_key(words) for get_key in _SPELLING_KEY_FUNCTIONS})

    keys = map_distinct_values(table["keyword"], join_keys).str.split("\n")
    return table.with_columns(key=keys).explode("key")
