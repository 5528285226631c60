"""The rules that are not compiled into a graph: scoped negatives, and blocks that were added later."""

import functools

import numpy as np
import polars as pl

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.policy.rule_tables import PATTERN_COLUMNS, SCOPE_COLUMNS
from hetmatch_tf.policy.scopes import ScopeIndex


class BlockList:
    """An immutable set of rules, matched against a graph's keywords. As in `Negatives`, a rule is an index.

    Attributes:
        rules: One row for each distinct `keyword` and `match_type`, with `is_global`.
        table: The rows that the list was created from, with their `rule`.
        scope_index: The rules that are not for every ad, by scope.
        keywords_by_rule: For each rule, the keyword nodes that it blocks.
        global_keywords: The keyword nodes that are blocked for every ad, in ascending order.
        owner_ids: The advertiser of each ad id for which one was recorded with a rule.
    """

    def __init__(self, table: pl.DataFrame, keywords: pl.Series, owner_ids: dict[str, str]) -> None:
        """Matches the rules.

        Args:
            table: A table from `normalize_rules`.
            keywords: The graph's keyword texts, in node order.
            owner_ids: See the attribute.
        """
        is_global = pl.all_horizontal(pl.col(SCOPE_COLUMNS).is_null()).any()
        self.rules = table.group_by(PATTERN_COLUMNS).agg(is_global=is_global).sort(PATTERN_COLUMNS)
        self.table = table.join(self.rules.with_row_index("rule"), PATTERN_COLUMNS)
        self.scope_index = ScopeIndex(self.table)
        self.keywords_by_rule = find_blocked_keywords(self.rules, keywords)
        global_rules = self.rules["is_global"].arg_true().to_numpy()
        self.global_keywords = np.unique(self.keywords_by_rule.take_rows(global_rules).values)
        self.owner_ids = owner_ids
        self._keyword_count = len(keywords)

    @functools.cached_property
    def rules_by_keyword(self) -> RaggedArray:
        """For each keyword node, the rules that block it."""
        return self.keywords_by_rule.transpose_rows(self._keyword_count)

    @functools.cached_property
    def is_globally_blocked(self) -> np.ndarray:
        """[keywords] Boolean. True for the nodes in `global_keywords`."""
        is_blocked = np.zeros(self._keyword_count, bool)
        is_blocked[self.global_keywords] = True
        return is_blocked
