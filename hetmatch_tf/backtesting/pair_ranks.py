"""Finds the new pairs in one method's lists. Every method goes through this, so all get the same rules."""

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.key_lists import KeyLists, find_ranks
from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY, KEY_COLUMNS
from hetmatch_tf.evaluate.recall import MISSED_RANK

CUTOFFS = (5, 10, 20, 50)
MAIN_CUTOFF = 20


class PairRanks:
    """Accumulates the result of one method. Several threads may add the lists of different ads.

    Args:
        truth: The ads and their new pairs.

    Attributes:
        ranks: For each of `KEY_COLUMNS`, the rank of each row of `truth.new_pairs`, or `MISSED_RANK`.
        row_counts: [ads] The length of each list as it was given.
        new_row_counts: [ads] Its length without the ad's known keywords and without repeated ones.
    """

    def __init__(self, truth: GroundTruth) -> None:
        self._truth = truth
        self.ranks = {key: np.full(len(pairs.rows), MISSED_RANK) for key, pairs in truth.new_pairs.items()}
        self.row_counts = np.zeros(len(truth.ad_ids), np.int64)
        self.new_row_counts = np.zeros(len(truth.ad_ids), np.int64)

    def add_lists(self, lists: pl.DataFrame) -> np.ndarray:
        """Removes each ad's known and repeated keywords, renumbers the others, and records the hits.

        Args:
            lists: The complete lists of some ads, with the Int32 `ad` and `KEY_COLUMNS`. The rows of an ad
                are consecutive, best first.

        Returns:
            [rows] The rank of each row by its exact key, or `MISSED_RANK` for a removed row.
        """
        runs = lists["ad"].rle().struct.unnest()
        ads = runs["value"].to_numpy()
        self.row_counts[ads] = runs["len"].to_numpy()
        known_pairs = self._truth.list_known_pairs(ads)
        row_ranks = {key: self._record_ranks(ads, lists, known_pairs, key) for key in KEY_COLUMNS}
        ad_rows = np.arange(len(ads)).repeat(self.row_counts[ads])
        self.new_row_counts[ads] = np.bincount(
            ad_rows[row_ranks[EXACT_KEY] != MISSED_RANK], minlength=len(ads)
        )
        return row_ranks[EXACT_KEY]

    def _record_ranks(
        self, ads: np.ndarray, lists: pl.DataFrame, known_pairs: pl.DataFrame, key: str
    ) -> np.ndarray:
        """Stores the ranks of the new pairs of `ads` under one key, and returns those of the rows."""
        new_pairs = self._truth.new_pairs[key]
        pairs = new_pairs.select_rows(ads)
        row_ranks, pair_ranks = find_ranks(
            KeyLists(self._truth.known_counts[ads], known_pairs[key].to_numpy()),
            KeyLists(self.row_counts[ads], lists[key].to_numpy()),
            KeyLists(new_pairs.counts[ads], pairs[key].to_numpy()),
        )
        self.ranks[key][pairs["pair"].to_numpy()] = pair_ranks
        return row_ranks
