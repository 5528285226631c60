"""`BusinessRules` for new ads, in TensorFlow ops. The stored lists of known ads already obey the rules."""

import unicodedata
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core.frozen_variables import create_frozen_variable
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.block_table import list_ancestors
from hetmatch_tf.export.search import KeywordSearch
from hetmatch_tf.export.selection import is_excluded
from hetmatch_tf.export.tables import Entries, IndexTable, RaggedTable, SortedKeys
from hetmatch_tf.match.matcher import Matcher
from hetmatch_tf.policy.keyword_caps import FULL_FOR_ALL_ADS
from hetmatch_tf.policy.rule_patterns import KEY_STRIDE
from hetmatch_tf.policy.scopes import AdIdentity


class RuleEffects(NamedTuple):
    """What the rules say about some keywords. Each tensor has the shape [ads, candidates]."""

    is_permitted: tf.Tensor  # Boolean. False for padding too.
    log_boosts: tf.Tensor


class RuleTable(tf.Module):
    """A copy of the rules that name no advertiser, because a request has none.

    `ad_rules` is always a result of `find_rules`: an [ads, rules] Boolean matrix.
    """

    def __init__(self, matcher: Matcher, search: KeywordSearch) -> None:
        """Copies the compiled rules into variables. It stores nothing about a keyword that is not shared.

        Args:
            matcher: A model whose policy has `business_rules`.
            search: The towers' search.
        """
        super().__init__()
        policy = matcher.policy
        rules = policy.business_rules
        assert rules is not None
        self._search = search
        self._rule_count = len(rules.rules)
        is_used = np.array([not rule.advertiser_ids for rule in rules.rules])

        def select_used_entries(keywords: RaggedArray) -> RaggedArray:
            is_node = keywords.values < matcher.keyword_count
            return policy.filter_shared(keywords.filter_values(is_used[keywords.row_indices] & is_node))

        # Standard ops cannot normalize a request's text, so both Unicode forms are keys.
        named_paths = {path for rule in rules.rules for path in rule.categories}
        paths = sorted({"", *named_paths, *(unicodedata.normalize("NFD", path) for path in named_paths)})
        self._paths = IndexTable(paths)
        self._rules_by_path, self._rules_by_category = (
            RaggedTable(rules.scopes.find_rules([AdIdentity(categories=(name,)) for name in names]))
            for names in (paths, policy.ads.category_names)
        )

        allowed = select_used_entries(rules.allow_lists.matches.rows)
        full_keywords = rules.caps.full_keywords if rules.caps else RaggedArray.create_empty(len(is_used))
        self._allowed = _PairTable(allowed)
        self._boosts = _PairTable(select_used_entries(rules.boosts.matches.rows))
        self._full_keywords = _PairTable(select_used_entries(full_keywords))
        self._has_allow_list = create_frozen_variable(rules.allow_lists.has_patterns)
        self._thins_lists = create_frozen_variable((rules.min_searches > 0) | (rules.max_ads > 0))
        self._min_scores = create_frozen_variable(rules.min_scores.astype(np.float32))
        self._min_searches = create_frozen_variable(rules.min_searches.astype(np.float64))

        # These tables by node have a first entry for node -1.
        is_shared = policy.is_shared
        self._searches = create_frozen_variable(np.append(0, np.where(is_shared, rules.searches[:-1], 0)))
        groups = np.append(MISSING_INDEX, np.where(is_shared, rules.groups, MISSING_INDEX))
        self._groups = create_frozen_variable(groups.astype(np.int32))
        members = matcher.index.members
        member_indices = np.full(matcher.keyword_count + 1, MISSING_INDEX, np.int32)
        member_indices[members.values + 1] = np.arange(len(members.values))
        self._member_indices = create_frozen_variable(member_indices)

        # `search` has no key for a keyword that is in no category.
        extra_nodes = np.setdiff1d(allowed.values, members.values)
        self._extra_nodes = SortedKeys(extra_nodes.astype(np.int64))
        extra_keys = np.vstack([np.zeros(matcher.keys.shape[1]), matcher.keys[extra_nodes]])
        self._extra_keys = create_frozen_variable(extra_keys.astype(np.float32))
        # A row for each rule, and then one for each category.
        self._pools = RaggedTable(RaggedArray.concat_rows([allowed, members]))

    def find_rules(self, category_paths: tf.Tensor, categories: tf.Tensor) -> tf.Tensor:
        """Looks up new ads.

        Args:
            category_paths: [ads] normalized, lower-case paths that were given, or empty strings.
            categories: [ads] indices of the categories that the model uses.

        Returns:
            [ads, rules] Boolean.
        """
        ancestors = list_ancestors(category_paths)
        paths = Entries(ancestors.rows, self._paths.find_keys(ancestors.values))
        rules = Entries.concatenate_parts(
            [
                paths.expand_values(self._rules_by_path.take_entries),
                self._rules_by_category.take_entries(categories),
            ]
        )
        shape = [tf.size(categories), self._rule_count]
        return tf.scatter_nd(tf.stack(rules, axis=1), tf.ones_like(rules.rows), shape) > 0

    def has_allow_list(self, ad_rules: tf.Tensor) -> tf.Tensor:
        """Returns an [ads] Boolean tensor."""
        return tf.reduce_any(ad_rules & self._has_allow_list, axis=1)

    def get_min_scores(self, ad_rules: tf.Tensor) -> tf.Tensor:
        """Returns the [ads] highest floor of each ad; minus infinity for an ad without one."""
        return tf.reduce_max(tf.where(ad_rules, self._min_scores, -np.inf), axis=1)

    def evaluate_keywords(self, ad_rules: tf.Tensor, nodes: tf.Tensor) -> RuleEffects:
        """Applies the rules that need no score.

        Args:
            ad_rules: [ads, rules] Boolean.
            nodes: [ads, candidates] int32 shared keyword nodes, or -1.

        Returns:
            The effects.
        """
        ad_indices, rules = tf.unstack(tf.where(ad_rules), num=2, axis=1)
        rule_nodes = tf.gather(nodes, ad_indices)
        rule_groups = tf.gather(self._groups, rule_nodes + 1)
        rules = rules[:, tf.newaxis]
        is_unlisted = self._allowed.look_up_weights(rules, rule_nodes) == 0
        is_refused = tf.gather(self._has_allow_list, rules) & is_unlisted
        is_refused |= tf.gather(self._searches, rule_nodes + 1) < tf.gather(self._min_searches, rules)
        is_refused |= self._full_keywords.look_up_weights(rules, rule_groups) == FULL_FOR_ALL_ADS

        def sum_by_ad(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(values, ad_indices, tf.shape(nodes)[0])

        is_permitted = (sum_by_ad(tf.cast(is_refused, tf.int32)) == 0) & (nodes >= 0)
        return RuleEffects(is_permitted, sum_by_ad(self._boosts.look_up_weights(rules, rule_groups)))

    def gather_keys(self, nodes: tf.Tensor) -> tf.Tensor:
        """Returns the [count, dimension] keys of [count] nodes that are allowed or in a category, or -1."""
        member_keys = self._search.gather_keys(tf.gather(self._member_indices, nodes + 1))
        extra_indices = self._extra_nodes.find_keys(tf.cast(nodes, tf.int64))
        return member_keys + tf.gather(self._extra_keys, extra_indices + 1)

    def propose_keywords(
        self, ad_rules: tf.Tensor, queries: tf.Tensor, categories: tf.Tensor, excluded: tf.RaggedTensor
    ) -> tf.Tensor:
        """Finds the towers' best permitted keywords, in an ad's allow list or else in its category.

        Args:
            ad_rules: [ads, rules] Boolean.
            queries: [ads, dimension] merged queries.
            categories: [ads] category indices. An ad with category -1 gets no keywords.
            excluded: [ads, None] keyword ids to skip.

        Returns:
            [ads, search.top_k] nodes, padded with -1. An ad whose rules refuse nothing has none.
        """
        first_lists = tf.argmax(tf.cast(ad_rules & self._has_allow_list, tf.int32), 1, tf.int32)
        is_thinned = tf.reduce_any(ad_rules & self._thins_lists, axis=1)
        pools = tf.where(is_thinned, self._rule_count + categories, MISSING_INDEX)
        pools = tf.where(self.has_allow_list(ad_rules), first_lists, pools)
        pools = tf.where(categories >= 0, pools, MISSING_INDEX)
        top_k = self._search.top_k

        def search_pool(row: tf.Tensor) -> tf.Tensor:
            rows = row[tf.newaxis]
            nodes = self._pools.take_entries(tf.gather(pools, rows)).values[tf.newaxis]
            is_kept = self.evaluate_keywords(tf.gather(ad_rules, rows), nodes).is_permitted
            nodes = tf.gather_nd(nodes, tf.where(is_kept & ~is_excluded(nodes, tf.gather(excluded, rows))))
            scores = tf.linalg.matvec(self.gather_keys(nodes), queries[row])
            best_nodes = tf.gather(nodes, tf.math.top_k(scores, tf.minimum(top_k, tf.size(nodes))).indices)
            padding = [[0, top_k - tf.size(best_nodes)]]
            return tf.ensure_shape(tf.pad(best_nodes, padding, constant_values=MISSING_INDEX), [top_k])

        return tf.map_fn(search_pool, tf.range(tf.size(categories)))


class _PairTable(tf.Module):
    """`rule_patterns.PairTable` in variables."""

    def __init__(self, rows: RaggedArray) -> None:
        super().__init__()
        self._keys = SortedKeys(rows.row_indices.astype(np.int64) * KEY_STRIDE + rows.values)
        # The first entry is for an absent key.
        self._weights = create_frozen_variable(np.append(np.float32(0), rows.weights))

    def look_up_weights(self, rows: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """Takes [count, 1] int64 rows and [count, candidates] int32 values."""
        keys = rows * KEY_STRIDE + tf.cast(values, tf.int64)
        indices = self._keys.find_keys(tf.reshape(keys, [-1]))
        return tf.reshape(tf.gather(self._weights, indices + 1), tf.shape(keys))
