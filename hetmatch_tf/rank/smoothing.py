"""Shrinks a known ad's scores toward those of the previous version, so that retraining moves its list less.

The previous scores were smoothed in turn, so a score is an exponential moving average of log-odds. The unit
is a group of close variants, because a stored list has one score for each group. No group that contains one
of the ad's own keywords is smoothed: its score follows the ad's clicks at once.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hetmatch_tf.core import ragged_ops, storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import save_row_chunks

# The most by which smoothed log-odds differ from the model's own. A larger change is not retraining noise.
MAX_OFFSET = 1.5


class PreviousLists(NamedTuple):
    """The lists that the previous version gave some ads, in the node indices of the current graph.

    Attributes:
        ad_nodes: [ads] distinct ad nodes.
        log_odds: One row for each ad, of keyword groups weighted by their previous log-odds. A group's first
            entry counts. A weight of NaN exempts the group from smoothing.
        unlisted_bounds: [ads] An upper bound on the previous log-odds of a group that the row lacks. It is
            infinite if there is none.
        weights: [ads] The weight of the previous log-odds, from 0 to 1.
    """

    ad_nodes: np.ndarray
    log_odds: RaggedArray
    unlisted_bounds: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class ScoreSmoother:
    """The memory-mapped `smooth` stage. It is thread-safe.

    Attributes:
        log_odds: The rows of all `PreviousLists.log_odds`, in the order in which they were written.
        ad_rows: [ad nodes + 1] Each ad's row of `log_odds`, or -1. Index -1 is a new ad, as in the next two.
        unlisted_bounds: [ad nodes + 1] See `PreviousLists`.
        weights: [ad nodes + 1] See `PreviousLists`. It is 0 for an ad without a row.
        groups: [keyword nodes] The node that identifies each keyword's group.
        is_exempt_group: [keyword nodes] Boolean. True for a group that is smoothed for no ad.
    """

    log_odds: RaggedArray
    ad_rows: np.ndarray
    unlisted_bounds: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    is_exempt_group: np.ndarray

    @classmethod
    def load(cls, directory: str) -> Self:
        """Opens what `write_smoother` wrote to a local or remote `directory`."""
        directory = storage.get_local_copy(directory)
        log_odds = RaggedArray.load(f"{directory}/log_odds")
        names = ("ad_rows", "unlisted_bounds", "weights", "groups", "is_exempt_group")
        return cls(log_odds, **{name: storage.map_array(f"{directory}/{name}.npy") for name in names})

    def compute_offsets(
        self, ad_nodes: np.ndarray, candidates: RaggedArray, own_keywords: RaggedArray
    ) -> np.ndarray:
        """Computes what to add to the log-odds of candidates.

        Args:
            ad_nodes: [ads] node indices; -1 for a new ad.
            candidates: One row for each ad, of keyword nodes weighted by the model's log-odds. -1 is text
                that is not a node.
            own_keywords: One row for each ad, of the nodes that it bids on or has clicks from.

        Returns:
            [len(candidates.values)] float32 offsets of at most `MAX_OFFSET` in magnitude. The members of a
            group have the same offset.
        """
        keyword_count = len(self.groups)
        is_node = candidates.values != MISSING_INDEX
        nodes = candidates.filter_values(is_node)
        groups = nodes.replace_values(self.groups[nodes.values])
        pair_ads = ad_nodes[groups.row_indices]
        log_odds = _compute_group_maxima(groups, keyword_count)

        previous_log_odds = np.minimum(log_odds, self.unlisted_bounds[pair_ads])
        previous_lists = self.log_odds.take_rows(self.ad_rows[ad_nodes])
        entries = ragged_ops.find_values(groups, previous_lists, keyword_count)
        is_listed = entries != MISSING_INDEX
        previous_log_odds[is_listed] = previous_lists.weights[entries[is_listed]]

        own_groups = own_keywords.replace_values(self.groups[own_keywords.values])
        is_own = ragged_ops.find_values(groups, own_groups, keyword_count) != MISSING_INDEX
        is_exempt = is_own | self.is_exempt_group[groups.values] | np.isnan(previous_log_odds)
        differences = np.where(is_exempt, 0, previous_log_odds - log_odds)
        offsets = np.zeros(len(is_node), np.float32)
        offsets[is_node] = np.clip(self.weights[pair_ads] * differences, -MAX_OFFSET, MAX_OFFSET)
        return offsets


def write_smoother(
    directory: str,
    shards: Iterable[PreviousLists],
    ad_count: int,
    groups: np.ndarray,
    is_exempt_group: np.ndarray,
) -> None:
    """Writes the files of a `ScoreSmoother`, with one shard's lists in memory at a time.

    Args:
        directory: The local or remote directory to fill.
        shards: The previous lists. No ad is in two shards.
        ad_count: The number of ad nodes.
        groups: See `ScoreSmoother`.
        is_exempt_group: See `ScoreSmoother`.
    """
    ad_rows = np.full(ad_count + 1, MISSING_INDEX, np.int32)
    unlisted_bounds = np.full(ad_count + 1, np.inf, np.float32)
    weights = np.zeros(ad_count + 1, np.float32)

    def register_shards() -> Iterator[RaggedArray]:
        row_count = 0
        for shard in shards:
            ad_rows[shard.ad_nodes] = row_count + np.arange(len(shard.ad_nodes))
            unlisted_bounds[shard.ad_nodes] = shard.unlisted_bounds
            weights[shard.ad_nodes] = shard.weights
            row_count += len(shard.ad_nodes)
            yield shard.log_odds

    save_row_chunks(f"{directory}/log_odds", register_shards())
    arrays = {
        "ad_rows": ad_rows,
        "unlisted_bounds": unlisted_bounds,
        "weights": weights,
        "groups": groups,
        "is_exempt_group": is_exempt_group,
    }
    for name, array in arrays.items():
        storage.write_array(f"{directory}/{name}.npy", array)


def _compute_group_maxima(groups: RaggedArray, keyword_count: int) -> np.ndarray:
    """For each entry, the largest weight of the entries in its row that have the same value."""
    first_entries = ragged_ops.find_values(groups, groups, keyword_count)
    maxima = groups.weights.copy()
    np.maximum.at(maxima, first_entries, groups.weights)
    return maxima[first_entries]
