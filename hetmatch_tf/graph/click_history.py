"""Reads how recent the ad clicks are. `graph/build/click_history.py` writes these files.

The history of the full variant ends with the logs. That of the training variant ends at the cutoff of the
held-out pairs, and omits the ads that simulate new ads. Undated clicks are in neither.

"Recent clicks" are exponentially decayed clicks, scaled so that their total is that of the clicks after the
cutoff. They are therefore a naive forecast for a period of `horizon_days`.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.ragged import RaggedArray

HISTORY_DIRECTORY = "click_history"


class Activity(NamedTuple):
    """The click history of some ads or keywords. Each attribute is [count] float32, and 0 without clicks.

    Attributes:
        clicks: The clicks, without decay.
        recent_clicks: The decayed clicks.
        trend: The smoothed log ratio of the node's share of the recent clicks to its share of all clicks.
        inactivity: Of all clicks since the node's first, minus the log of the share that precedes the node's
            inactive period. Times `clicks`, it is about minus the log of the probability that steady traffic
            has such a period.
    """

    clicks: np.ndarray
    recent_clicks: np.ndarray
    trend: np.ndarray
    inactivity: np.ndarray


class ClickHistory:
    """The memory-mapped click history of one graph variant.

    Args:
        graph_directory: The graph's local directory.
        variant: The graph variant.

    Attributes:
        half_life_days: The age at which a click counts half.
        horizon_days: The length of the period after the cutoff.
        clicks: One row for each ad, of keyword nodes weighted by their clicks.
        recent_clicks: The same rows, weighted by their recent clicks.
    """

    def __init__(self, graph_directory: str, variant: str) -> None:
        self._directory = f"{graph_directory}/{HISTORY_DIRECTORY}"
        metadata = storage.read_json(f"{self._directory}/metadata.json")
        self.half_life_days: float = metadata["half_life_days"]
        self.horizon_days: float = metadata["horizon_days"]
        prefix = f"{self._directory}/{variant}"
        self.clicks = RaggedArray.load(f"{prefix}/clicks")
        self.recent_clicks = self.clicks.replace_weights(storage.map_array(f"{prefix}/recent_clicks.npy"))
        self._activity = {name: storage.map_array(f"{prefix}/{name}s.npy") for name in ("ad", "keyword")}

    def get_activity(self, node_type: str, nodes: np.ndarray) -> Activity:
        """Looks up the history of some nodes.

        Args:
            node_type: "ad" or "keyword".
            nodes: [count] node indices. `MISSING_INDEX` reads the stored last row, which is zero.

        Returns:
            Their history.
        """
        return Activity(*self._activity[node_type][nodes].T)

    def read_later_clicks(self) -> RaggedArray:
        """Returns one row for each ad, of keyword nodes weighted by their clicks after the cutoff."""
        return RaggedArray.load(f"{self._directory}/later_clicks")

    def read_holdout_ads(self) -> pl.DataFrame:
        """Returns the result of `select_holdout_ads`, with node indices in `ad`, by hash rank."""
        return storage.read_table(f"{self._directory}/holdout_ads.parquet")
