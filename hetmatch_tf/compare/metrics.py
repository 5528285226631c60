"""Computes a method's metrics on the validation pairs. Their names are the columns of `comparison.csv`.

Every metric derives from a table of *ranks*, with one row for each validation pair. Its column `list` is the
keyword's rank in the method's list, `union` is the smallest K at which Recall@3K finds the pair, and a column
such as `click_view` is the rank in one view's list.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.evaluate.blessing import BLESSING_CUTOFF
from hetmatch_tf.evaluate.recall import RECALL_CUTOFFS, RankingMethod, compute_pair_ranks, get_slice_masks
from hetmatch_tf.evaluate.stage import (
    PAPER_VIEW_COUNT,
    compute_union_ranks,
    compute_view_ranks,
    create_tower_method,
)
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.matcher import Matcher

PRECISION_COLUMN = f"precision_at_{BLESSING_CUTOFF}"
_MAX_CUTOFF = max(RECALL_CUTOFFS)

# Metric values by column name. The value of an empty slice is None.
Metrics = dict[str, float | None]
# Creates a ranking method whose lists have at most the given length.
MethodFactory = Callable[[int], RankingMethod]


class AdTotals(NamedTuple):
    """A metric as a ratio of sums over the validation ads.

    Attributes:
        hits: [ads] numbers of pairs found.
        trials: [ads] numbers of pairs for a recall, or of list positions for the precision.
    """

    hits: np.ndarray
    trials: np.ndarray


def format_recall_column(cutoff: int | str = BLESSING_CUTOFF, slice_name: str = "all") -> str:
    """Returns the column name of Recall@K.

    Args:
        cutoff: K.
        slice_name: A slice of the pairs, such as "cold", or a view, such as "click_view".

    Returns:
        A name such as "recall_at_20" or "cold_recall_at_20".
    """
    prefix = "" if slice_name == "all" else f"{slice_name}_"
    return f"{prefix}recall_at_{cutoff}"


def format_union_recall_column(cutoff: int | str, slice_name: str = "all") -> str:
    """Returns the column name of the paper's Recall@3K, the recall of the union of each view's top K.

    Args:
        cutoff: K.
        slice_name: A slice of the pairs, such as "cold".

    Returns:
        A name such as "recall_at_3x20".
    """
    return format_recall_column(f"{PAPER_VIEW_COUNT}x{cutoff}", slice_name)


def compute_list_ranks(create_method: MethodFactory, pairs: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Evaluates a method that has one list for each ad and no views. Its Recall@3K uses its top 3K.

    Args:
        create_method: Creates the ranking method.
        pairs: The validation pairs, with the columns `ad` and `keyword`.
        graph: The training variant of the graph.

    Returns:
        The ranks, with the columns `list` and `union`.
    """
    ranks = compute_pair_ranks(create_method(_MAX_CUTOFF), pairs, graph)
    long_list_ranks = compute_pair_ranks(create_method(PAPER_VIEW_COUNT * _MAX_CUTOFF), pairs, graph)
    return pl.DataFrame({"list": ranks, "union": compute_union_ranks([long_list_ranks])})


def compute_tower_ranks(matcher: Matcher, pairs: pl.DataFrame) -> pl.DataFrame:
    """Evaluates trained towers without a ranker.

    Args:
        matcher: The towers and their index, on the training variant of the graph.
        pairs: The validation pairs, with the columns `ad` and `keyword`.

    Returns:
        The ranks, with the columns `list` and `union`, and one for each view.
    """
    ranks_by_view = compute_view_ranks(matcher, pairs)
    columns = {
        "list": compute_pair_ranks(create_tower_method(matcher, _MAX_CUTOFF), pairs, matcher.graph),
        "union": compute_union_ranks(list(ranks_by_view.values())),
    }
    return pl.DataFrame(columns | {f"{view}_view": ranks for view, ranks in ranks_by_view.items()})


def count_hits_by_ad(ranks: pl.DataFrame, pairs: pl.DataFrame) -> dict[str, AdTotals]:
    """Computes each ad's part of every metric.

    Args:
        ranks: The result of `compute_list_ranks` or `compute_tower_ranks`.
        pairs: The validation pairs, with the columns `ad`, `cold` and `head`.

    Returns:
        By column name: precision, Recall@K and Recall@3K for each slice, and Recall@K for each view.
    """
    _, ad_rows = np.unique(pairs["ad"].to_numpy(), return_inverse=True)
    slice_masks = get_slice_masks(pairs)

    def count_hits(rank_column: str, cutoff: int, slice_name: str) -> AdTotals:
        is_in_slice = slice_masks[slice_name]
        is_hit = is_in_slice & (ranks[rank_column].to_numpy() <= cutoff)
        return AdTotals(np.bincount(ad_rows, is_hit), np.bincount(ad_rows, is_in_slice))

    top_hits = count_hits("list", BLESSING_CUTOFF, "all").hits
    totals = {PRECISION_COLUMN: AdTotals(top_hits, np.full(len(top_hits), BLESSING_CUTOFF))}
    for rank_column, format_column in (("list", format_recall_column), ("union", format_union_recall_column)):
        for slice_name in slice_masks:
            for cutoff in RECALL_CUTOFFS:
                totals[format_column(cutoff, slice_name)] = count_hits(rank_column, cutoff, slice_name)
    for view_column in ranks.drop("list", "union").columns:
        for cutoff in RECALL_CUTOFFS:
            totals[format_recall_column(cutoff, view_column)] = count_hits(view_column, cutoff, "all")
    return totals


def compute_metrics(ranks: pl.DataFrame, pairs: pl.DataFrame) -> Metrics:
    """Sums the result of `count_hits_by_ad`, which takes the same arguments, over the ads."""
    return {
        column: float(hits.sum() / trials.sum()) if trials.any() else None
        for column, (hits, trials) in count_hits_by_ad(ranks, pairs).items()
    }
