"""The rules of `--rules`, compiled against a graph. `EligibilityPolicy` applies them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.keyword_caps import FULL_FOR_ALL_ADS, FULL_FOR_KNOWN_ADS, RANKED_SLOT, KeywordCaps
from hetmatch_tf.policy.rule_patterns import PATTERN_SCHEMA, KeywordPairs, PairTable, PatternIndex
from hetmatch_tf.policy.rule_scopes import RuleScopes
from hetmatch_tf.policy.rules_file import BusinessRule

# Of a longer allow list, the ranker scores the towers' best this many, in addition to its own candidates.
MAX_ALLOWED_CANDIDATES = 500
# Keeps the logarithm of a probability finite.
MIN_PROBABILITY = 1e-30

_RULES_FILE = "rules.json"
_GROUPS_FILE = "keyword_groups.npy"
_CACHED_ALLOW_LISTS = 256


class Refusals(NamedTuple):
    """Boolean masks of shape [pairs]: the pairs that each kind of rule refuses."""

    is_not_allowed: np.ndarray
    has_few_searches: np.ndarray
    is_cap_reached: np.ndarray

    @property
    def is_refused(self) -> np.ndarray:
        """The union of the masks."""
        return self.is_not_allowed | self.has_few_searches | self.is_cap_reached


class AllowedKeywords(NamedTuple):
    """What all the allow lists of an ad have in common.

    Attributes:
        nodes: Shared keyword nodes that reach the ad's `min_searches`.
        texts: The listed texts that are not nodes. A private query is a node, so it is never among them.
    """

    nodes: np.ndarray
    texts: list[str]


def write_rules(directory: str, rules: Sequence[BusinessRule], groups: np.ndarray) -> None:
    """Writes what `BusinessRules.load` reads, except the allocation of the caps.

    Args:
        directory: The directory of a rules stage.
        rules: The rules.
        groups: See `BusinessRules`.
    """
    storage.write_json(f"{directory}/{_RULES_FILE}", [dataclasses.asdict(rule) for rule in rules])
    storage.write_array(f"{directory}/{_GROUPS_FILE}", groups)


class BusinessRules:
    """Evaluates rules for (ad, keyword) pairs. Every rule that contains an ad applies. It is thread-safe.

    `ad_rules` is always a result of `scopes.find_rules`: one row of rule indices for each ad.

    Args:
        rules: The rules.
        keywords: The graph's `keyword`, `searches` and `offered` columns, in node order.
        groups: [keywords] The node that represents each node's close variants. Boosts and caps apply to a
            whole group.
        caps: The allocation. It is required if a rule has a cap.

    Attributes:
        rules: The rules.
        scopes: Their scopes.
        groups: See the argument.
        caps: See the argument.
        allow_lists: The allow lists. The first rule of each scope that has any holds their union.
        boosts: The logarithms of the boosts.
        min_scores: [rules] floors; minus infinity for a rule without one.
        min_searches: [rules] minimum search volumes, or 0.
        max_ads: [rules] caps, or 0.
        searches: [keywords + 1] search volumes; 0 if unknown. Node -1 reads the last entry.
    """

    def __init__(
        self,
        rules: Sequence[BusinessRule],
        keywords: pl.DataFrame,
        groups: np.ndarray,
        caps: KeywordCaps | None = None,
    ) -> None:
        self.rules = rules
        self.scopes = RuleScopes(rules)
        self.groups = groups
        self.caps = caps
        self._texts = keywords["keyword"]
        self._is_shared = np.append(keywords["offered"].to_numpy(), False)
        nodes = np.arange(len(keywords), dtype=np.int32)
        self.allow_lists = PatternIndex(_list_allow_patterns(rules), len(rules), self._texts, nodes)
        self.boosts = PatternIndex(_list_boost_patterns(rules), len(rules), self._texts, groups)
        self.min_scores = np.array([rule.min_score or -np.inf for rule in rules])
        self.min_searches = np.array([rule.min_searches for rule in rules])
        self.max_ads = np.array([rule.max_ads_per_keyword for rule in rules])
        self.searches = np.append(keywords["searches"].cast(pl.Float64).fill_null(0).to_numpy(), 0)
        self._full_keywords = PairTable(caps.full_keywords) if caps else None
        self._allowed_keywords: dict[tuple[int, ...], AllowedKeywords] = {}

    @classmethod
    def load(cls, directory: str, keywords: pl.DataFrame) -> Self:
        """Reads a rules stage.

        Args:
            directory: The stage's local or remote directory.
            keywords: See the class.

        Returns:
            The compiled rules.
        """
        directory = storage.get_local_copy(directory)
        rules = [BusinessRule(**values) for values in storage.read_json(f"{directory}/{_RULES_FILE}")]
        has_caps = any(rule.max_ads_per_keyword for rule in rules)
        groups = storage.map_array(f"{directory}/{_GROUPS_FILE}")
        return cls(rules, keywords, groups, KeywordCaps.load(directory) if has_caps else None)

    @functools.cached_property
    def node_indices(self) -> dict[str, int]:
        """The node of every keyword, by its text."""
        return dict(zip(self._texts.to_list(), itertools.count()))

    def check_pairs(self, ad_nodes: np.ndarray, ad_rules: RaggedArray, pairs: KeywordPairs) -> Refusals:
        """Applies the rules that need no score.

        Args:
            ad_nodes: [ads] node indices; -1 for a new ad.
            ad_rules: The rules of each ad.
            pairs: The pairs.

        Returns:
            The refused pairs. A cap refuses a full keyword to every ad without one of its slots.
        """
        pairs = self._resolve_shared_texts(pairs)
        matches = self.allow_lists.look_up_weights(ad_rules, pairs)
        min_searches = _compute_row_maxima(ad_rules, self.min_searches, 0)[pairs.ad_indices]
        return Refusals(
            is_not_allowed=matches.filter_values(matches.weights == 0).lengths > 0,
            has_few_searches=self.searches[pairs.nodes] < min_searches,
            is_cap_reached=self._is_cap_reached(ad_nodes, ad_rules, pairs),
        )

    def get_min_scores(self, ad_rules: RaggedArray) -> np.ndarray:
        """Returns the [ads] highest floor of each ad; minus infinity for an ad without one."""
        return _compute_row_maxima(ad_rules, self.min_scores, -np.inf)

    def compute_log_boosts(self, ad_rules: RaggedArray, pairs: KeywordPairs) -> np.ndarray:
        """Returns the [pairs] logarithm of the product of each pair's boosts."""
        return self.boosts.look_up_weights(ad_rules, pairs).sum_weights()

    def count_ranked_slots(self, ad_nodes: np.ndarray, ad_rules: RaggedArray) -> np.ndarray:
        """Returns the [ads] number of keywords that each ad competed for and won; infinity without a cap."""
        if self.caps is None:
            return np.full(len(ad_nodes), np.inf)
        slots = self.caps.slots.take_rows(ad_nodes)
        counts = slots.filter_values(slots.weights == RANKED_SLOT).lengths
        return np.where(self._needs_slots(ad_nodes, ad_rules), counts, np.inf)

    def find_missing_slots(
        self, ad_nodes: np.ndarray, ad_rules: RaggedArray, pairs: KeywordPairs
    ) -> np.ndarray:
        """Marks the pairs that a list must omit, because a known ad with a cap has no slot for the keyword.

        Args:
            ad_nodes: [ads] node indices; -1 for a new ad.
            ad_rules: The rules of each ad.
            pairs: The pairs.

        Returns:
            A Boolean array of shape [pairs].
        """
        needs_slot = self._needs_slots(ad_nodes, ad_rules)[pairs.ad_indices]
        if not needs_slot.any():
            return needs_slot
        return needs_slot & ~self._has_slot(ad_nodes, pairs.ad_indices, self._find_keys(pairs))

    def list_allowed_keywords(self, rules: np.ndarray) -> AllowedKeywords | None:
        """Intersects allow lists.

        Args:
            rules: The rules of one ad.

        Returns:
            The keywords, or None if none of the rules has an allow list.
        """
        if not self.allow_lists.has_patterns[rules].any():
            return None
        key = tuple(rules.tolist())
        allowed = self._allowed_keywords.get(key)
        if allowed is None:
            if len(self._allowed_keywords) >= _CACHED_ALLOW_LISTS:
                self._allowed_keywords.clear()
            allowed = self._allowed_keywords[key] = self._intersect_allow_lists(rules)
        return allowed

    def _intersect_allow_lists(self, rules: np.ndarray) -> AllowedKeywords:
        list_rules = rules[self.allow_lists.has_patterns[rules]]
        nodes = functools.reduce(np.intersect1d, (self.allow_lists.matches.rows[rule] for rule in list_rules))
        min_searches = self.min_searches[rules].max()
        nodes = nodes[self._is_shared[nodes] & (self.searches[nodes] >= min_searches)]
        if min_searches:
            return AllowedKeywords(nodes, [])

        patterns = self.allow_lists.patterns.filter(pl.col("rule").is_in(list_rules.tolist()))
        listed_texts = patterns.filter(match_type="exact")["keyword"].unique(maintain_order=True)
        texts = pl.Series([text for text in listed_texts if text not in self.node_indices], dtype=pl.String)
        pairs = KeywordPairs(np.zeros(len(texts), np.int64), np.full(len(texts), MISSING_INDEX), texts)
        matches = self.allow_lists.look_up_weights(RaggedArray.from_lists([list_rules.tolist()]), pairs)
        return AllowedKeywords(nodes, texts.filter(matches.sum_weights() == len(list_rules)).to_list())

    def _resolve_shared_texts(self, pairs: KeywordPairs) -> KeywordPairs:
        """Gives a node to each text that is a shared keyword. A private query stays text."""
        indices = np.flatnonzero(pairs.nodes == MISSING_INDEX)
        if pairs.texts is None or len(indices) == 0:
            return pairs
        found_nodes = np.array([self.node_indices.get(text, MISSING_INDEX) for text in pairs.texts[indices]])
        nodes = pairs.nodes.copy()
        nodes[indices] = np.where(self._is_shared[found_nodes], found_nodes, MISSING_INDEX)
        return pairs._replace(nodes=nodes)

    def _needs_slots(self, ad_nodes: np.ndarray, ad_rules: RaggedArray) -> np.ndarray:
        return (ad_nodes != MISSING_INDEX) & (_compute_row_maxima(ad_rules, self.max_ads, 0) > 0)

    def _is_cap_reached(self, ad_nodes: np.ndarray, ad_rules: RaggedArray, pairs: KeywordPairs) -> np.ndarray:
        cap_rules = ad_rules.filter_values(self.max_ads[ad_rules.values] > 0).take_rows(pairs.ad_indices)
        if self._full_keywords is None or len(cap_rules.values) == 0:
            return np.zeros(len(pairs.nodes), bool)
        keys = self._find_keys(pairs)
        levels = self._full_keywords.look_up_weights(cap_rules.values, keys[cap_rules.row_indices])
        min_levels = np.where(ad_nodes == MISSING_INDEX, FULL_FOR_ALL_ADS, FULL_FOR_KNOWN_ADS)
        is_full = levels >= min_levels[pairs.ad_indices].repeat(cap_rules.lengths)
        has_slot = self._has_slot(ad_nodes, pairs.ad_indices, keys)
        return (cap_rules.filter_values(is_full).lengths > 0) & ~has_slot

    def _has_slot(self, ad_nodes: np.ndarray, ad_indices: np.ndarray, keys: np.ndarray) -> np.ndarray:
        assert self.caps is not None
        return PairTable(self.caps.slots.take_rows(ad_nodes)).look_up_weights(ad_indices, keys) > 0

    def _find_keys(self, pairs: KeywordPairs) -> np.ndarray:
        """Returns the [pairs] keyword keys of `keyword_caps`; -1 for a text that no ad competed for."""
        keys = self.groups[pairs.nodes].astype(np.int64)
        indices = np.flatnonzero(~self._is_shared[pairs.nodes])
        texts = self._texts[pairs.nodes[indices]] if pairs.texts is None else pairs.texts[indices]
        keys[indices] = [self._text_keys.get(text, MISSING_INDEX) for text in texts]
        return keys

    @functools.cached_property
    def _text_keys(self) -> dict[str, int]:
        assert self.caps is not None
        return dict(zip(self.caps.texts.to_list(), itertools.count(len(self._texts))))


def compute_priorities(scores: np.ndarray, log_boosts: np.ndarray, are_probabilities: bool) -> np.ndarray:
    """Computes the sort keys of boosted keywords.

    Args:
        scores: [pairs] scores.
        log_boosts: [pairs] results of `BusinessRules.compute_log_boosts`.
        are_probabilities: False for the towers' scores, which are logarithms of unnormalized probabilities.

    Returns:
        [pairs] logarithms of each probability times its boost.
    """
    return (np.log(np.maximum(scores, MIN_PROBABILITY)) if are_probabilities else scores) + log_boosts


def _compute_row_maxima(ad_rules: RaggedArray, rule_values: np.ndarray, initial_value: float) -> np.ndarray:
    maxima = np.full(len(ad_rules), initial_value, np.float64)
    np.maximum.at(maxima, ad_rules.row_indices, rule_values[ad_rules.values])
    return maxima


def _list_allow_patterns(rules: Sequence[BusinessRule]) -> pl.DataFrame:
    first_rules: dict[tuple[tuple[str, ...], ...], int] = {}
    rows = []
    for index, rule in enumerate(rules):
        if rule.allow:
            first_rule = first_rules.setdefault((tuple(rule.advertiser_ids), tuple(rule.categories)), index)
            rows += [(first_rule, text, rule.match_type, 1.0) for text in rule.allow]
    return pl.DataFrame(rows, PATTERN_SCHEMA, orient="row")


def _list_boost_patterns(rules: Sequence[BusinessRule]) -> pl.DataFrame:
    rows = [
        (index, text, rule.match_type, math.log(factor))
        for index, rule in enumerate(rules)
        for text, factor in rule.boost.items()
    ]
    return pl.DataFrame(rows, PATTERN_SCHEMA, orient="row")
