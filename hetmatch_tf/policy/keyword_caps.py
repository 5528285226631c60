"""Allocates the slots of `max_ads_per_keyword`, and stores the result.

A cap gives each keyword a number of slots. A "keyword key" identifies what has slots: it is the node that
represents a shared keyword's close variants, or the number of nodes plus an index into `KeywordCaps.texts`.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.kernels import kernel
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.rule_patterns import KEY_STRIDE

# The weights of `KeywordCaps.slots`.
RANKED_SLOT = 2
BID_SLOT = 1
# The weights of `KeywordCaps.full_keywords`.
FULL_FOR_ALL_ADS = 2
FULL_FOR_KNOWN_ADS = 1

_REFUSED, _LISTED, _SPARE = range(3)


class SlotRequests(NamedTuple):
    """The distinct (ad, keyword) pairs that compete for slots. Each array has the shape [pairs].

    Attributes:
        ad_nodes: The ads.
        keys: The keyword keys.
        priorities: The highest is served first, and of equal ones the first. Minus infinity marks a keyword
            that is in no list because the ad bids on it.
        is_private: True for a private query.
    """

    ad_nodes: np.ndarray
    keys: np.ndarray
    priorities: np.ndarray
    is_private: np.ndarray


@dataclass(frozen=True)
class KeywordCaps:
    """The allocation of a model version.

    Attributes:
        slots: For each ad node, the keyword keys that it may be offered, weighted by `RANKED_SLOT` or
            `BID_SLOT`. Only the row of an ad with a cap has a meaning.
        full_keywords: For each rule, the keyword keys without a free slot. The weight is `FULL_FOR_ALL_ADS`
            if the stored lists use all the slots, and otherwise `FULL_FOR_KNOWN_ADS`.
        texts: The composed keywords and private queries that have a key.
    """

    slots: RaggedArray
    full_keywords: RaggedArray
    texts: pl.Series

    @classmethod
    def load(cls, directory: str) -> Self:
        """Reads the allocation from the local directory of a rules stage."""
        return cls(
            RaggedArray.load(f"{directory}/slots"),
            RaggedArray.load(f"{directory}/full_keywords"),
            storage.read_table(f"{directory}/slot_texts.parquet").to_series(),
        )

    def save(self, directory: str) -> None:
        """Writes the allocation to the directory of a rules stage."""
        self.slots.save(f"{directory}/slots")
        self.full_keywords.save(f"{directory}/full_keywords")
        storage.write_table(f"{directory}/slot_texts.parquet", self.texts.to_frame("keyword"))


def allocate_slots(
    requests: SlotRequests, ad_rules: RaggedArray, caps: np.ndarray, top_k: int, texts: pl.Series
) -> KeywordCaps:
    """Serves the requests by descending priority, until a keyword has no slot or an ad has `top_k` keywords.

    No ad is then left without a keyword that it prefers, while an ad with a lower priority has that keyword.
    The remaining slots go to the requests beyond `top_k`, so that the cap also holds for longer lists.

    Args:
        requests: The pairs.
        ad_rules: For each ad node, the rules that apply to it.
        caps: [rules] `max_ads_per_keyword`, or 0.
        top_k: The length of the stored lists.
        texts: See `KeywordCaps`.

    Returns:
        The allocation.
    """
    pair_rules = ad_rules.filter_values(caps[ad_rules.values] > 0).take_rows(requests.ad_nodes)
    entry_keys = pair_rules.values.astype(np.int64) * KEY_STRIDE + requests.keys.repeat(pair_rules.lengths)
    counter_keys, counters = np.unique(entry_keys, return_inverse=True)
    counter_rules, counter_keywords = np.divmod(counter_keys, KEY_STRIDE)
    capacities = caps[counter_rules].astype(np.int64)

    is_ranked = np.isfinite(requests.priorities)
    order = np.argsort(-requests.priorities, kind="stable")
    states = _serve_requests(
        order,
        requests.ad_nodes.astype(np.int32),
        is_ranked,
        pair_rules.starts,
        counters,
        capacities.copy(),
        np.full(len(ad_rules), top_k),
    )

    def find_full_counters(is_counted: np.ndarray) -> np.ndarray:
        # A refusal must not reveal a private query, so those do not make a keyword full.
        counted_entries = (is_counted & ~requests.is_private).repeat(pair_rules.lengths)
        return np.bincount(counters[counted_entries], minlength=len(capacities)) >= capacities

    has_slot = states != _REFUSED
    is_full = find_full_counters(has_slot & is_ranked)
    levels = np.where(find_full_counters(states == _LISTED), FULL_FOR_ALL_ADS, FULL_FOR_KNOWN_ADS)
    full_keywords = RaggedArray.from_pairs(
        counter_rules[is_full], counter_keywords[is_full], len(caps), levels[is_full].astype(np.float32)
    )
    weights = np.where(is_ranked[has_slot], np.float32(RANKED_SLOT), np.float32(BID_SLOT))
    slots = RaggedArray.from_pairs(
        requests.ad_nodes[has_slot], requests.keys[has_slot], len(ad_rules), weights
    )
    return KeywordCaps(slots, full_keywords, texts)


@kernel
def _serve_requests(
    order: np.ndarray,
    ad_nodes: np.ndarray,
    is_ranked: np.ndarray,
    counter_starts: np.ndarray,
    counters: np.ndarray,
    free_slots: np.ndarray,
    free_rows: np.ndarray,
) -> np.ndarray:
    states = np.full(len(order), _REFUSED, np.int8)
    for state in (_LISTED, _SPARE):
        for pair in order:
            fits_list = is_ranked[pair] and free_rows[ad_nodes[pair]] > 0
            is_served = states[pair] == _REFUSED and (fits_list or state == _SPARE)
            for entry in range(counter_starts[pair], counter_starts[pair + 1]):
                is_served = is_served and free_slots[counters[entry]] > 0
            if is_served:
                states[pair] = state
                free_rows[ad_nodes[pair]] -= 1
                for entry in range(counter_starts[pair], counter_starts[pair + 1]):
                    free_slots[counters[entry]] -= 1
    return states
