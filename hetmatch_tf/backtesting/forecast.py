"""Compares the version's `expected_clicks` with the clicks that its suggestions then got."""

import threading

import numpy as np
import polars as pl

from hetmatch_tf.backtesting.ground_truth import GroundTruth
from hetmatch_tf.backtesting.keyword_keys import EXACT_KEY
from hetmatch_tf.backtesting.pair_ranks import MAIN_CUTOFF
from hetmatch_tf.graph.build.scratch_directory import hash_ids
from hetmatch_tf.rank.clicks import PERIOD_DAYS

# The metrics' suffixes: for all rows of the lists, and for the first rows that are new to the ad.
ALL_ROWS = ""
TOP_ROWS = f"@{MAIN_CUTOFF}"
# The lower bounds of the bins that rows are grouped in, by their forecast for the later period.
BIN_EDGES = (0.0, 0.01, 0.1, 1.0, 10.0)


class ForecastTotals:
    """Accumulates forecast and actual clicks. Several threads may add the lists of different ads.

    Args:
        truth: The later pairs.
        day_count: The length of the later period, to which the forecasts are scaled.

    Attributes:
        ad_totals: For `ALL_ROWS` and `TOP_ROWS`, the [2, ads] forecast and actual clicks.
        bin_totals: [2, bins] The forecast and the actual clicks of all rows, by `BIN_EDGES`.
    """

    def __init__(self, truth: GroundTruth, day_count: float) -> None:
        self._truth = truth
        self._scale = day_count / PERIOD_DAYS
        self._lock = threading.Lock()
        self.ad_totals = {rows: np.zeros((2, len(truth.ad_ids))) for rows in (ALL_ROWS, TOP_ROWS)}
        self.bin_totals = np.zeros((2, len(BIN_EDGES)))

    def add_lists(self, lists: pl.DataFrame, row_ranks: np.ndarray) -> None:
        """Adds the rows that have a forecast. Like that, a row's clicks include those of its variants.

        Args:
            lists: The argument of `PairRanks.add_lists`, with `expected_clicks` and `variants`.
            row_ranks: Its result.
        """
        forecasts = lists["expected_clicks"].to_numpy() * self._scale
        has_forecast = ~np.isnan(forecasts)
        clicks = np.stack([forecasts, self._sum_actual_clicks(lists)])[:, has_forecast]
        ads = lists["ad"].to_numpy()[has_forecast]
        is_top = row_ranks[has_forecast] <= MAIN_CUTOFF
        bins = np.digitize(clicks[0], BIN_EDGES[1:])
        with self._lock:
            for index, values in enumerate(clicks):
                np.add.at(self.ad_totals[ALL_ROWS][index], ads, values)
                np.add.at(self.ad_totals[TOP_ROWS][index], ads[is_top], values[is_top])
                np.add.at(self.bin_totals[index], bins, values)

    def _sum_actual_clicks(self, lists: pl.DataFrame) -> np.ndarray:
        lists = lists.with_row_index("row")
        folded_rows = lists.select("row", "ad", "variants").filter(pl.col("variants").list.len() > 0)
        variants = folded_rows.explode("variants").select("row", "ad", hash_ids("variants").alias(EXACT_KEY))
        spellings = pl.concat([lists.select("row", "ad", EXACT_KEY), variants])
        pairs = self._truth.later_pairs.select_rows(lists["ad"].unique().to_numpy())
        clicked = spellings.join(pairs.select("ad", EXACT_KEY, "dated_clicks"), ["ad", EXACT_KEY])
        return np.bincount(clicked["row"].to_numpy(), clicked["dated_clicks"].to_numpy(), len(lists))
