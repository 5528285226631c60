"""Counts the input that a model does not use: damaged rows and withheld keywords."""

from typing import NamedTuple

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.policy.eligibility import Eligibility

MAX_DAMAGE_GROUPS = 12
_WITHHELD_REASONS = {
    Eligibility.CONTACT_DETAILS: "an e-mail address or a phone number is in the text",
    Eligibility.GLOBAL_NEGATIVE: "a negative keyword for every ad matches",
    Eligibility.PRIVATE_QUERY: "from a single session and never bid on, so possibly private",
}


class DroppedInput(NamedTuple):
    """A group of rows or keywords that were dropped for the same reason.

    Attributes:
        label: What was dropped, such as "Rows of bids.csv".
        size: The number of rows or keywords.
        reason: Why they were dropped.
    """

    label: str
    size: int
    reason: str


def list_dropped_input(graph: Graph) -> list[DroppedInput]:
    """Summarizes the damaged rows and the withheld keywords, without their text, which may be private.

    Args:
        graph: The graph.

    Returns:
        The non-empty groups: damaged rows by file and reason, largest first, and then keywords by reason.
    """
    groups = [*_count_damaged_rows(graph), *_count_withheld_keywords(graph)]
    return [group for group in groups if group.size]


def _count_damaged_rows(graph: Graph) -> list[DroppedInput]:
    damaged_rows = storage.read_table(f"{graph.directory}/damaged_rows.parquet", ["file", "line", "reason"])
    counts = (
        damaged_rows.group_by(pl.col("file").str.split("/").list.last(), "reason")
        .agg(row_count=pl.len(), first_line=pl.min("line"))
        .sort("row_count", "file", "reason", descending=[True, False, False])
    )
    groups = [
        DroppedInput(f"Rows of {file_name}", row_count, f"{reason} (first at line {first_line:,})")
        for file_name, reason, row_count, first_line in counts.head(MAX_DAMAGE_GROUPS).iter_rows()
    ]
    other_row_count = int(counts["row_count"][MAX_DAMAGE_GROUPS:].sum())
    return [*groups, DroppedInput("Other rows", other_row_count, "damaged; see damaged_rows.parquet")]


def _count_withheld_keywords(graph: Graph) -> list[DroppedInput]:
    # An ad outside the graph has no history and no negatives, so only the rules for all ads apply to it.
    keyword_nodes = np.arange(graph.counts["keyword"])
    codes = graph.policy.check_pairs(np.full(len(keyword_nodes), MISSING_INDEX), keyword_nodes)
    return [
        DroppedInput("Keywords withheld", int((codes == code).sum()), reason)
        for code, reason in _WITHHELD_REASONS.items()
    ]
