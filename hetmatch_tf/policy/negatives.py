"""The `negatives` table, compiled against a graph's ads and keywords."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.match_types import find_blocked_keywords

_RULE_COLUMNS = ["keyword", "match_type"]
_TABLE_SCHEMA = dict.fromkeys(("keyword", "ad_id", "match_type"), pl.String)


@dataclass(frozen=True)
class Negatives:
    """Negative keywords as rules. A rule is a distinct (keyword, match_type), identified by its index.

    Attributes:
        rules: One row for each rule: `keyword`, `match_type`, and `is_global` if it applies to every ad.
            None for a graph of release 0.1.0, which did not store the text of its rules.
        rules_by_ad: For each ad node, the rules that name it.
        keywords_by_rule: For each rule, the keyword nodes that it blocks.
        future_ad_rules: Columns `ad_id` and `rule`, for ads that only `negatives` names. Such an ad may be
            scored later as a new ad, and its rules must apply then.
    """

    rules: pl.DataFrame | None
    rules_by_ad: RaggedArray
    keywords_by_rule: RaggedArray
    future_ad_rules: pl.DataFrame

    @classmethod
    def from_table(cls, table: pl.DataFrame | None, ad_ids: pl.Series, keywords: pl.Series) -> Self:
        """Compiles a `negatives` table.

        Args:
            table: Columns `keyword`, `match_type` and `ad_id` (null for every ad). None if the logs lack it.
            ad_ids: The graph's ad ids, in node order.
            keywords: The graph's keyword texts, in node order.

        Returns:
            The compiled rules.
        """
        if table is None:
            table = pl.DataFrame(schema=_TABLE_SCHEMA)
        rules = table.group_by(_RULE_COLUMNS).agg(is_global=pl.col("ad_id").is_null().any())
        rules = rules.sort(_RULE_COLUMNS)

        ad_rules = (
            table.drop_nulls("ad_id")
            .join(rules.with_row_index("rule"), _RULE_COLUMNS, nulls_equal=True)
            .select("ad_id", "rule")
            .unique()
            .sort("ad_id", "rule")
        )
        ad_nodes = find_indices(ad_rules["ad_id"], ad_ids)
        is_known = ad_nodes >= 0
        known_ad_rules = ad_rules["rule"].to_numpy()[is_known]
        return cls(
            rules=rules,
            rules_by_ad=RaggedArray.from_pairs(ad_nodes[is_known], known_ad_rules, len(ad_ids)),
            keywords_by_rule=find_blocked_keywords(rules, keywords),
            future_ad_rules=ad_rules.filter(~is_known),
        )

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads the rules of a graph.

        Args:
            directory: The graph's local directory.

        Returns:
            The compiled rules.
        """
        rules_path = f"{directory}/negative_rules.parquet"
        return cls(
            rules=storage.read_table(rules_path) if storage.path_exists(rules_path) else None,
            rules_by_ad=RaggedArray.load(f"{directory}/ad_negatives"),
            keywords_by_rule=RaggedArray.load(f"{directory}/negative_keywords"),
            future_ad_rules=storage.read_table(f"{directory}/future_negatives.parquet"),
        )

    def save(self, directory: str) -> None:
        """Stores the rules with a graph.

        Args:
            directory: The graph's directory.
        """
        if self.rules is not None:
            storage.write_table(f"{directory}/negative_rules.parquet", self.rules)
        self.rules_by_ad.save(f"{directory}/ad_negatives")
        self.keywords_by_rule.save(f"{directory}/negative_keywords")
        storage.write_table(f"{directory}/future_negatives.parquet", self.future_ad_rules)

    @functools.cached_property
    def rules_by_future_ad(self) -> dict[str, list[int]]:
        """`future_ad_rules` by ad id."""
        grouped = self.future_ad_rules.group_by("ad_id", maintain_order=True).agg(pl.col("rule"))
        return dict(grouped.rows())

    def find_globally_blocked(self, keyword_count: int) -> np.ndarray:
        """Marks the keywords that a rule blocks for every ad.

        Args:
            keyword_count: The number of keywords that the rules were compiled against.

        Returns:
            A Boolean array of shape [keyword_count].

        Raises:
            ValueError: `rules` is None.
        """
        if self.rules is None:
            raise ValueError("rules is None: use the stored `blocked` column of this graph's keywords.")
        global_rules = self.rules["is_global"].arg_true().to_numpy()
        is_blocked = np.zeros(keyword_count, bool)
        is_blocked[self.keywords_by_rule.take_rows(global_rules).values] = True
        return is_blocked
