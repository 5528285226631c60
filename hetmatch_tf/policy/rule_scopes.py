"""Finds the business rules that apply to an ad."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.rules_file import BusinessRule
from hetmatch_tf.policy.scopes import AdIdentity, ScopeIndex

_ANY_VALUE = (None,)
_SCOPE_SCHEMA = pl.Schema({"rule": pl.Int32, "advertiser_id": pl.String, "category": pl.String})


class RuleScopes:
    """The scopes of some rules. They contain the same ads as the scopes of negative keywords do.

    Args:
        rules: The rules. A rule is identified by its index.
    """

    def __init__(self, rules: Sequence[BusinessRule]) -> None:
        rows = [
            (index, *scope)
            for index, rule in enumerate(rules)
            for scope in itertools.product(rule.advertiser_ids or _ANY_VALUE, rule.categories or _ANY_VALUE)
        ]
        table = pl.DataFrame(rows, _SCOPE_SCHEMA, orient="row").with_columns(ad_id=pl.lit(None, pl.String))
        self._index = ScopeIndex(table)
        self._rule_count = len(rules)
        self._global_rules = np.flatnonzero([not (rule.advertiser_ids or rule.categories) for rule in rules])

    def find_rules(self, ads: Sequence[AdIdentity]) -> RaggedArray:
        """Looks up ads.

        Args:
            ads: The ads.

        Returns:
            For each ad, the distinct rules whose scope contains it.
        """
        global_rules = RaggedArray.from_lengths(
            np.full(len(ads), len(self._global_rules)), np.tile(self._global_rules, len(ads))
        )
        scoped_rules = self._index.find_scopes(ads).expand_values(self._index.rules_by_scope)
        rules = RaggedArray.concat_columns(global_rules, scoped_rules)
        return ragged_ops.deduplicate_values(rules, self._rule_count)
