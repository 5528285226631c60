"""The one place that decides what an ad may be offered."""

import functools
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.kernels import validate_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.ad_directory import AdDirectory
from hetmatch_tf.policy.block_list import BlockList
from hetmatch_tf.policy.business_rules import BusinessRules
from hetmatch_tf.policy.keyword_flags import KEYWORD_FLAGS
from hetmatch_tf.policy.match_types import find_blocked_keywords
from hetmatch_tf.policy.negatives import Negatives
from hetmatch_tf.policy.rejections import Rejections
from hetmatch_tf.policy.rule_patterns import KeywordPairs
from hetmatch_tf.policy.rule_tables import IS_COMPILED, RULE_COLUMNS, normalize_rules, subtract_rules
from hetmatch_tf.policy.scopes import AdIdentity
from hetmatch_tf.text.contact_details import has_contact_details
from hetmatch_tf.text.normalization import normalize_keyword


class Eligibility(IntEnum):
    """The reason code of an (ad, keyword) pair. Where several apply, the first one here is reported."""

    REMOVED_AD = 9  # The ad's status is "removed".
    CONTACT_DETAILS = 1  # The text has an e-mail address or a phone number.
    GLOBAL_NEGATIVE = 2  # A negative keyword blocks it for every ad.
    AD_NEGATIVE = 3  # A negative keyword of the ad, its advertiser or its category blocks it.
    REJECTED = 10  # The `feedback` table says that the ad rejected it, or a close variant of it.
    NEGATIVES_UNAVAILABLE = 4  # New text, and the graph does not store the text of its negatives.
    NOT_IN_VARIANT = 5  # Only held-out pairs have the keyword, and this is the training variant.
    PRIVATE_QUERY = 6  # One session typed it, and it did not lead to this ad.
    NOT_ALLOWED = 11  # A business rule gives the ad an allow list that lacks it.
    TOO_FEW_SEARCHES = 12  # Its search volume is unknown, or is below a rule's `min_searches`.
    CAP_REACHED = 13  # Other ads have all the slots of a rule's `max_ads_per_keyword`.
    ALREADY_BID = 7  # The ad bids on it, and `exclude` is "bid".
    ALREADY_SEEN = 8  # The ad bids on it or has clicks from it, and `exclude` is "seen".
    ELIGIBLE = 0


NEGATIVE_CODES = (Eligibility.GLOBAL_NEGATIVE, Eligibility.AD_NEGATIVE)
# The refusals that can arise after a version has stored its lists.
WITHDRAWAL_CODES = (*NEGATIVE_CODES, Eligibility.REJECTED)


@dataclass(frozen=True)
class AdScope:
    """What the policy needs to know about a batch of ads.

    Attributes:
        nodes: [ads] node indices; -1 for a new ad.
        negative_rules: For each ad, the negative rules that name it.
        block_list: The block list when the scope was created, so that one request uses one revision.
        block_rules: For each ad, the rules of `block_list` whose scope contains it, except the global ones.
        rejections: The rejections when the scope was created.
        rejection_rows: [ads] The row of each ad in `rejections`.
        business_rules: For each ad, the business rules that apply to it. None applies no such rule.
    """

    nodes: np.ndarray
    negative_rules: RaggedArray
    block_list: BlockList
    block_rules: RaggedArray
    rejections: Rejections
    rejection_rows: np.ndarray
    business_rules: RaggedArray | None = None

    def without_business_rules(self) -> "AdScope":
        """Returns the same ads, for which the policy then ignores the business rules."""
        return replace(self, business_rules=None)

    def take_rows(self, rows: np.ndarray) -> "AdScope":
        """Selects some of the ads.

        Args:
            rows: [count] indices into the batch.

        Returns:
            The scope of those ads.
        """
        negative_rules = self.negative_rules.take_rows(rows)
        block_rules = self.block_rules.take_rows(rows)
        business_rules = None if self.business_rules is None else self.business_rules.take_rows(rows)
        return AdScope(
            self.nodes[rows],
            negative_rules,
            self.block_list,
            block_rules,
            self.rejections,
            self.rejection_rows[rows],
            business_rules,
        )


class EligibilityPolicy:
    """Decides which keywords an ad may be offered, and gives a reason code for each refusal.

        policy = graph.policy
        codes = policy.check_keywords(["ad-1", "ad-1"], ["glass kettle", "call 312-555-0187"])
        # [Eligibility.ELIGIBLE, Eligibility.CONTACT_DETAILS]

    `check_keywords` takes text. `check_pairs` and `check_nodes` give the same answer for node indices. A
    search cannot afford to test every keyword, so it scans those in `is_shared` and skips those in
    `get_excluded_keywords`. The SavedModel holds the same two tables. Business rules are not in those
    tables: `rank.ruled_lists` applies them to the results of a search, with their floors and boosts.

    Attributes:
        ads: The graph's ads.
        negatives: The compiled negative keywords.
        rejections: The keywords that each ad rejected in the graph's own logs.
        business_rules: The rules of `--rules`, or None.
        is_shared: [keywords] Boolean. True where any ad may be offered the keyword, unless the block list
            has a rule against it.
    """

    def __init__(
        self,
        ads: AdDirectory,
        keywords: pl.DataFrame,
        negatives: Negatives,
        bid_keywords: RaggedArray,
        seen_keywords: RaggedArray,
        graph_rules: pl.DataFrame | None = None,
        rejections: Rejections | None = None,
        business_rules: BusinessRules | None = None,
    ) -> None:
        """Creates the policy of one graph variant.

        Args:
            ads: The graph's ads.
            keywords: The column `keyword` and the `KEYWORD_FLAGS`, in node order.
            negatives: The compiled negative keywords.
            bid_keywords: For each ad node, the keyword nodes that it bids on.
            seen_keywords: For each ad node, the keyword nodes that it bids on or has clicks from.
            graph_rules: The graph's negatives, from `normalize_rules`. Those that `negatives` cannot
                express go in the block list.
            rejections: See the attribute. None if no rejection applies.
            business_rules: See the attribute.
        """
        self.ads = ads
        self.negatives = negatives
        self.business_rules = business_rules
        self.rejections = rejections or Rejections(len(ads.ad_ids), len(keywords))
        self._ad_ids = ads.ad_ids
        self._keyword_texts = keywords["keyword"]
        self._keyword_count = len(keywords)
        self._bid_keywords = bid_keywords
        self._seen_keywords = seen_keywords
        self._flags = {name: keywords[name].to_numpy() for name in KEYWORD_FLAGS}
        self.is_shared: np.ndarray = self._flags["offered"]
        self._graph_rules = normalize_rules() if graph_rules is None else graph_rules
        self._poll_rules: Callable[[], pl.DataFrame | None] = lambda: None
        self._polled_rules: pl.DataFrame | None = None
        self._block_list: BlockList | None = None
        self._block_list_lock = threading.Lock()
        self._poll_decisions: Callable[[], pl.DataFrame | None] = lambda: None
        self._polled_decisions: pl.DataFrame | None = None
        self._current_rejections = self.rejections
        self._rejections_lock = threading.Lock()
        self._variant_heads: np.ndarray | None = None

    def set_variant_heads(self, heads: np.ndarray) -> None:
        """Extends all rejections, including later ones, to the variants that only the logs can confirm.

        Args:
            heads: [keywords] `VariantGroups.heads`.
        """
        self._variant_heads = heads
        for rejections in {self.rejections, self._current_rejections}:
            rejections.add_variant_groups(heads, self.is_shared)

    def follow_decisions(self, poll_decisions: Callable[[], pl.DataFrame]) -> None:
        """Applies a decision store's rejections to every later scope, in addition to the graph's own.

        Args:
            poll_decisions: Returns the store's table. It must be the same object until the table changes.
        """
        self._poll_decisions = poll_decisions
        self.get_rejections()

    def get_rejections(self) -> Rejections:
        """Returns the graph's rejections and the current ones of the store. Any thread may call this."""
        with self._rejections_lock:
            decisions = self._poll_decisions()
            if decisions is not None and decisions is not self._polled_decisions:
                rejections = self.rejections.add_later_decisions(decisions, self._ad_ids, self._keyword_texts)
                if rejections is not self.rejections and self._variant_heads is not None:
                    rejections.add_variant_groups(self._variant_heads, self.is_shared)
                self._current_rejections = rejections
                self._polled_decisions = decisions
            return self._current_rejections

    def follow_blocks(self, poll_rules: Callable[[], pl.DataFrame]) -> None:
        """Applies a block store's rules to every later scope, in addition to the graph's negatives.

        Args:
            poll_rules: Returns the store's table. It must be the same object until the rules change.
        """
        self._poll_rules = poll_rules
        self.get_block_list()

    def get_block_list(self) -> BlockList:
        """Returns the current rules that `negatives` does not have. Any thread may call this."""
        with self._block_list_lock:
            stored_rules = self._poll_rules()
            if self._block_list is None or stored_rules is not self._polled_rules:
                self._block_list = self._create_block_list(stored_rules)
                self._polled_rules = stored_rules
            return self._block_list

    def find_removed_ads(self, ad_nodes: np.ndarray) -> np.ndarray:
        """Marks the ads that may be offered nothing.

        Args:
            ad_nodes: [ads] node indices; -1 for a new ad.

        Returns:
            A Boolean array of shape [ads].
        """
        return self.ads.find_removed_ads(ad_nodes)

    def create_scope(self, ad_nodes: np.ndarray) -> AdScope:
        """Looks up the negatives of known ads.

        Args:
            ad_nodes: [ads] node indices. -1 is an ad without negatives.

        Returns:
            The scope of the ads.
        """
        block_list = self.get_block_list()
        block_rules = _find_block_rules(
            block_list, len(ad_nodes), lambda: self.ads.identify_known_ads(ad_nodes)
        )
        negative_rules = self.negatives.rules_by_ad.take_rows(ad_nodes)
        business_rules = self._find_business_rules(lambda: self.ads.identify_known_ads(ad_nodes))
        rejections = self.get_rejections()
        return AdScope(
            ad_nodes, negative_rules, block_list, block_rules, rejections, ad_nodes, business_rules
        )

    def create_new_ad_scope(self, ad_ids: Sequence[str | None]) -> AdScope:
        """Looks up the negatives of ads that are not in the graph, and of which only the id is known.

        Args:
            ad_ids: The id of each ad, or None. The `negatives` table may name it.

        Returns:
            The scope of the ads.
        """
        identities = [AdIdentity(ad_id) for ad_id in ad_ids]
        return self._create_new_ad_scope(identities, self.get_block_list(), self.get_rejections())

    def create_scope_from_rows(
        self, rows: Sequence[Mapping[str, str | None]], categories: np.ndarray
    ) -> AdScope:
        """Looks up the negatives of ads that are answered from their text.

        Args:
            rows: For each ad, any of `ad_id`, `advertiser_id` and `category`. An `ad_id` that belongs to
                another advertiser does not select that ad's negatives.
            categories: [ads] indices of the categories that the model uses for them.

        Returns:
            The scope of the ads.
        """
        block_list = self.get_block_list()
        rejections = self.get_rejections()
        owner_ids = ChainMap(block_list.owner_ids, rejections.owner_ids)
        identities = [
            self.ads.identify_new_ad(row, category, owner_ids)
            for row, category in zip(rows, categories.tolist(), strict=True)
        ]
        return self._create_new_ad_scope(identities, block_list, rejections)

    def check_keywords(
        self, ad_ids: Sequence[str | None], keywords: Sequence[str], exclude: str = "none"
    ) -> list[Eligibility]:
        """Decides (ad id, keyword text) pairs. Neither the ad nor the keyword has to be in the graph.

        Args:
            ad_ids: The ad of each pair; None for a new ad without an id.
            keywords: The keyword of each pair, in any spelling.
            exclude: Which of an ad's own keywords to refuse: "bid", "seen" or "none".

        Returns:
            The reason code of each pair.

        Raises:
            ValueError: `ad_ids` and `keywords` differ in length, or `exclude` is not one of its choices.
        """
        if len(ad_ids) != len(keywords):
            raise ValueError(f"ad_ids has {len(ad_ids)} values and keywords has {len(keywords)}.")
        texts = pl.Series([normalize_keyword(keyword) for keyword in keywords], dtype=pl.String)
        codes = self.check_texts(pl.Series(ad_ids, dtype=pl.String), texts, exclude)
        return [Eligibility(code) for code in codes.tolist()]

    def check_texts(self, ad_ids: pl.Series, texts: pl.Series, exclude: str = "none") -> np.ndarray:
        """Does what `check_keywords` does, for the columns of a large table.

        Args:
            ad_ids: [pairs] ids; null for a new ad without one.
            texts: [pairs] normalized keywords.
            exclude: See `check_nodes`.

        Returns:
            [pairs] int8 `Eligibility` codes.
        """
        # Consecutive pairs of one ad share a row of the scope.
        ad_indices = ad_ids.rle_id().to_numpy().astype(np.int64)
        first_pairs = np.flatnonzero(np.diff(ad_indices, prepend=-1))
        scope = self._create_scope_from_ids(ad_ids.gather(first_pairs))
        keyword_nodes = find_indices(texts, self._keyword_texts)
        is_node = keyword_nodes >= 0

        codes = np.empty(len(texts), np.int8)
        node_rows = RaggedArray.from_pairs(ad_indices[is_node], keyword_nodes[is_node], len(first_pairs))
        codes[is_node] = self.check_nodes(scope, node_rows, exclude)
        new_pairs = np.flatnonzero(~is_node)
        codes[new_pairs] = self.check_new_texts(scope, ad_indices[new_pairs], texts[new_pairs])
        return codes

    def check_pairs(
        self,
        ad_nodes: np.ndarray,
        keyword_nodes: np.ndarray,
        exclude: str = "none",
        own_queries: bool = False,
    ) -> np.ndarray:
        """Decides (ad node, keyword node) pairs in any order.

        Args:
            ad_nodes: [pairs] node indices; -1 for an ad that is not in the graph.
            keyword_nodes: [pairs] node indices.
            exclude: See `check_nodes`.
            own_queries: See `check_nodes`.

        Returns:
            [pairs] int8 `Eligibility` codes.
        """
        order = np.argsort(ad_nodes, kind="stable")
        distinct_ads, pair_counts = np.unique(ad_nodes, return_counts=True)
        keywords = RaggedArray.from_lengths(pair_counts, keyword_nodes[order])
        codes = np.empty(len(order), np.int8)
        codes[order] = self.check_nodes(self.create_scope(distinct_ads), keywords, exclude, own_queries)
        return codes

    def check_nodes(
        self, scope: AdScope, keywords: RaggedArray, exclude: str = "none", own_queries: bool = False
    ) -> np.ndarray:
        """Decides each ad's list of keyword nodes.

        Args:
            scope: The ads.
            keywords: One row of keyword nodes for each ad.
            exclude: Which of an ad's own keywords to refuse: "bid", "seen" or "none".
            own_queries: True if the keywords come from the advertiser's own search terms, so that none is
                private to someone else.

        Returns:
            [len(keywords.values)] int8 `Eligibility` codes.

        Raises:
            IndexError: A keyword node is not in the graph.
            ValueError: `exclude` is not one of its choices.
        """
        nodes = keywords.values
        validate_indices("keywords.values", nodes, self._keyword_count - 1)
        is_private = ~self.is_shared[nodes] & (not own_queries)
        if is_private.any():
            is_private &= ~self._is_in_history(scope, keywords, "seen")
        is_blocked_for_all = self._flags["blocked"][nodes] | scope.block_list.is_globally_blocked[nodes]
        history_code = Eligibility.ALREADY_BID if exclude == "bid" else Eligibility.ALREADY_SEEN
        return _select_first_code(
            {
                Eligibility.REMOVED_AD: self.find_removed_ads(scope.nodes).repeat(keywords.lengths),
                Eligibility.CONTACT_DETAILS: self._flags["contact"][nodes],
                Eligibility.GLOBAL_NEGATIVE: is_blocked_for_all,
                Eligibility.AD_NEGATIVE: self._is_blocked_for_ad(scope, keywords),
                Eligibility.REJECTED: scope.rejections.mark_nodes(scope.rejection_rows, keywords),
                Eligibility.NOT_IN_VARIANT: ~self._flags["known"][nodes],
                Eligibility.PRIVATE_QUERY: is_private,
                **self._check_business_rules(scope, lambda: KeywordPairs(keywords.row_indices, nodes)),
                history_code: self._is_in_history(scope, keywords, exclude),
            }
        )

    def check_new_texts(self, scope: AdScope, ad_indices: np.ndarray, texts: pl.Series) -> np.ndarray:
        """Decides pairs whose keyword is not a node of the graph.

        Args:
            scope: The ads.
            ad_indices: [pairs] index of each pair's ad in `scope`.
            texts: [pairs] normalized keywords.

        Returns:
            [pairs] int8 `Eligibility` codes.
        """
        has_contact = pl.select(has_contact_details(pl.lit(texts))).to_series().to_numpy()
        block_rules = scope.block_rules.take_rows(ad_indices)
        is_blocked_for_all, is_blocked_for_ad = _match_texts(scope.block_list.rules, block_rules, texts)
        if self.negatives.rules is not None:
            negative_rules = scope.negative_rules.take_rows(ad_indices)
            is_global_negative, is_ad_negative = _match_texts(self.negatives.rules, negative_rules, texts)
            is_blocked_for_all |= is_global_negative
            is_blocked_for_ad |= is_ad_negative
        lacks_rule_texts = self.negatives.rules is None and len(self.negatives.keywords_by_rule) > 0
        return _select_first_code(
            {
                Eligibility.REMOVED_AD: self.find_removed_ads(scope.nodes[ad_indices]),
                Eligibility.CONTACT_DETAILS: has_contact,
                Eligibility.GLOBAL_NEGATIVE: is_blocked_for_all,
                Eligibility.AD_NEGATIVE: is_blocked_for_ad,
                Eligibility.REJECTED: scope.rejections.mark_texts(scope.rejection_rows[ad_indices], texts),
                Eligibility.NEGATIVES_UNAVAILABLE: np.full(len(texts), lacks_rule_texts),
                **self._check_business_rules(
                    scope, lambda: KeywordPairs(ad_indices, np.full(len(texts), MISSING_INDEX), texts)
                ),
            }
        )

    def filter_eligible(self, scope: AdScope, keywords: RaggedArray, exclude: str = "none") -> RaggedArray:
        """Removes the keywords that `check_nodes` refuses.

        Args:
            scope: The ads.
            keywords: One row of keyword nodes for each ad.
            exclude: See `check_nodes`.

        Returns:
            The eligible entries of `keywords`.
        """
        return keywords.filter_values(self.check_nodes(scope, keywords, exclude) == Eligibility.ELIGIBLE)

    def filter_shared(self, keywords: RaggedArray) -> RaggedArray:
        """Removes the keywords that not every ad may be offered.

        Args:
            keywords: Rows of keyword nodes.

        Returns:
            The entries of `keywords` that are in `is_shared`.
        """
        return keywords.filter_values(self.is_shared[keywords.values])

    def get_excluded_keywords(self, scope: AdScope, exclude: str) -> RaggedArray:
        """Lists the keywords that a search must skip for each ad.

        Args:
            scope: The ads.
            exclude: See `check_nodes`.

        Returns:
            One row of keyword nodes for each ad: those that `exclude` names, those that it rejected, and
            those that its own negatives or the block list block. A node may occur twice.
        """
        history = self.get_excluded_history(exclude).take_rows(scope.nodes)
        history = scope.rejections.append_keywords(scope.rejection_rows, history)
        blocked = scope.negative_rules.expand_values(self.negatives.keywords_by_rule)
        block_list = scope.block_list
        if block_list.rules.is_empty():
            return RaggedArray.concat_columns(history, blocked)
        ad_count = len(scope.nodes)
        global_keywords = block_list.global_keywords
        global_rows = RaggedArray.from_lengths(
            np.full(ad_count, len(global_keywords)), np.tile(global_keywords, ad_count)
        )
        scoped_rows = scope.block_rules.expand_values(block_list.keywords_by_rule)
        return RaggedArray.concat_columns(history, blocked, global_rows, scoped_rows)

    def get_excluded_history(self, exclude: str) -> RaggedArray:
        """Lists the keywords that the `exclude` setting removes.

        Args:
            exclude: "bid", "seen" or "none".

        Returns:
            One row of keyword nodes for each ad node of the graph.

        Raises:
            ValueError: `exclude` is not one of its choices.
        """
        if exclude == "bid":
            return self._bid_keywords
        if exclude == "seen":
            return self._seen_keywords
        if exclude == "none":
            return self._empty_history
        raise ValueError(f"exclude must be bid, seen or none, not {exclude!r}.")

    @functools.cached_property
    def _empty_history(self) -> RaggedArray:
        return RaggedArray.create_empty(len(self._ad_ids))

    @functools.cached_property
    def _rules_by_keyword(self) -> RaggedArray:
        return self.negatives.keywords_by_rule.transpose_rows(self._keyword_count)

    def _create_block_list(self, stored_rules: pl.DataFrame | None) -> BlockList:
        rules = self._graph_rules.filter(~IS_COMPILED)
        if stored_rules is None:
            return BlockList(rules, self._keyword_texts, owner_ids={})
        added_rules = subtract_rules(stored_rules, self._graph_rules).select(RULE_COLUMNS)
        owner_ids = dict(stored_rules.select("ad_id", "owner_id").drop_nulls().iter_rows())
        return BlockList(pl.concat([rules, added_rules]), self._keyword_texts, owner_ids)

    def _create_new_ad_scope(
        self, ads: Sequence[AdIdentity], block_list: BlockList, rejections: Rejections
    ) -> AdScope:
        own_ids = ["" if ad.is_id_foreign else ad.ad_id or "" for ad in ads]
        rules = RaggedArray.from_lists(
            [self.negatives.rules_by_future_ad.get(ad_id, []) for ad_id in own_ids]
        )
        block_rules = _find_block_rules(block_list, len(ads), lambda: ads)
        rejection_rows = rejections.find_future_rows(own_ids)
        business_rules = self._find_business_rules(lambda: ads)
        nodes = np.full(len(ads), MISSING_INDEX)
        return AdScope(nodes, rules, block_list, block_rules, rejections, rejection_rows, business_rules)

    def _find_business_rules(self, identify_ads: Callable[[], Sequence[AdIdentity]]) -> RaggedArray | None:
        return self.business_rules.scopes.find_rules(identify_ads()) if self.business_rules else None

    def _check_business_rules(
        self, scope: AdScope, list_pairs: Callable[[], KeywordPairs]
    ) -> dict[Eligibility, np.ndarray]:
        """Returns conditions for `_select_first_code`. It calls `list_pairs` only if there are rules."""
        if self.business_rules is None or scope.business_rules is None:
            return {}
        refusals = self.business_rules.check_pairs(scope.nodes, scope.business_rules, list_pairs())
        return {
            Eligibility.NOT_ALLOWED: refusals.is_not_allowed,
            Eligibility.TOO_FEW_SEARCHES: refusals.has_few_searches,
            Eligibility.CAP_REACHED: refusals.is_cap_reached,
        }

    def _create_scope_from_ids(self, ad_ids: pl.Series) -> AdScope:
        nodes = find_indices(ad_ids, self._ad_ids)
        known_ads = self.create_scope(nodes)
        new_ad_ids = [ad_id if node < 0 else None for ad_id, node in zip(ad_ids, nodes.tolist(), strict=True)]
        identities = [AdIdentity(ad_id) for ad_id in new_ad_ids]
        new_ads = self._create_new_ad_scope(identities, known_ads.block_list, known_ads.rejections)
        return AdScope(
            nodes,
            RaggedArray.concat_columns(known_ads.negative_rules, new_ads.negative_rules),
            known_ads.block_list,
            RaggedArray.concat_columns(known_ads.block_rules, new_ads.block_rules),
            known_ads.rejections,
            np.where(nodes < 0, new_ads.rejection_rows, nodes),
            known_ads.business_rules,  # Node -1 has those without a scope.
        )

    def _is_in_history(self, scope: AdScope, keywords: RaggedArray, exclude: str) -> np.ndarray:
        history = self.get_excluded_history(exclude).take_rows(scope.nodes)
        return ragged_ops.find_values(keywords, history, self._keyword_count) >= 0

    def _is_blocked_for_ad(self, scope: AdScope, keywords: RaggedArray) -> np.ndarray:
        # A broad rule blocks many keywords, but a keyword matches few rules, so the lookup goes that way.
        is_blocked = np.zeros(len(keywords.values), bool)
        if len(scope.negative_rules.values):
            rules_by_pair = self._rules_by_keyword.take_rows(keywords.values)
            rule_count = len(self.negatives.keywords_by_rule)
            is_blocked |= _has_ad_rule(rules_by_pair, keywords.starts, scope.negative_rules, rule_count)
        if len(scope.block_rules.values):
            rules_by_pair = scope.block_list.rules_by_keyword.take_rows(keywords.values)
            rule_count = len(scope.block_list.rules)
            is_blocked |= _has_ad_rule(rules_by_pair, keywords.starts, scope.block_rules, rule_count)
        return is_blocked


def _find_block_rules(
    block_list: BlockList, ad_count: int, identify_ads: Callable[[], Sequence[AdIdentity]]
) -> RaggedArray:
    """Returns `AdScope.block_rules`. It calls `identify_ads` only if a rule has a scope."""
    scope_index = block_list.scope_index
    if scope_index.scopes.is_empty():
        return RaggedArray.create_empty(ad_count)
    return scope_index.find_scopes(identify_ads()).expand_values(scope_index.rules_by_scope)


def _match_texts(
    rules: pl.DataFrame, ad_rules: RaggedArray, texts: pl.Series
) -> tuple[np.ndarray, np.ndarray]:
    """Marks the texts that a global rule blocks, and those that a rule in their row of `ad_rules` blocks."""
    if rules.is_empty():
        return np.zeros(len(texts), bool), np.zeros(len(texts), bool)
    rules_by_text = find_blocked_keywords(rules, texts).transpose_rows(len(texts))
    is_global_rule = rules["is_global"].to_numpy()[rules_by_text.values]
    is_blocked_for_all = rules_by_text.filter_values(is_global_rule).lengths > 0
    one_pair_per_ad = np.arange(len(texts) + 1)
    return is_blocked_for_all, _has_ad_rule(rules_by_text, one_pair_per_ad, ad_rules, len(rules))


def _has_ad_rule(
    rules_by_pair: RaggedArray, pair_starts: np.ndarray, ad_rules: RaggedArray, rule_count: int
) -> np.ndarray:
    """Marks the pairs that match a rule of their ad. `pair_starts` has the first pair of each ad."""
    rules_by_ad = RaggedArray(rules_by_pair.starts[pair_starts], rules_by_pair.values, rules_by_pair.weights)
    is_ad_rule = ragged_ops.find_values(rules_by_ad, ad_rules, rule_count) >= 0
    return rules_by_pair.filter_values(is_ad_rule).lengths > 0


def _select_first_code(conditions: dict[Eligibility, np.ndarray]) -> np.ndarray:
    """For each pair, the first code whose mask is true; `ELIGIBLE` if there is none."""
    codes = np.full(len(next(iter(conditions.values()))), Eligibility.ELIGIBLE, np.int8)
    for code, mask in reversed(conditions.items()):
        codes[mask] = code
    return codes
