"""Summarizes the `feedback` table by version and by rank."""

import math
from typing import NamedTuple

import polars as pl

from hetmatch_tf.graph.feedback import COUNT_COLUMNS

# The label of each range of ranks, by its last rank.
_RANK_LABELS = {
    1: "1",
    2: "2",
    3: "3",
    5: "4–5",
    10: "6–10",
    20: "11–20",
    50: "21–50",
    100: "51–100",
    math.inf: "Over 100",
}
_UNKNOWN_LABEL = "Not recorded"
_EARLIER_VERSIONS_LABEL = "Earlier"
_MAX_LISTED_VERSIONS = 14


class AdoptionRow(NamedTuple):
    """The feedback on one version or one range of ranks. `read_adoption_counts` defines the counts."""

    label: str
    shown: int
    accepted: int
    rejected: int
    adopted: int

    @property
    def rate(self) -> float | None:
        """The fraction of the shown pairs that were accepted. None if none was shown."""
        return self.adopted / self.shown if self.shown else None


class AdoptionSummary(NamedTuple):
    """The tables of the report's section on adoption.

    Attributes:
        by_version: A row for each of the latest versions, latest first, and one for all earlier ones.
        by_rank: A row for each range of ranks that has feedback.
        rank_labels: The ranges of ranks at which any keyword was shown.
        rates_by_version: For each label of `by_version`, the adoption rate at each of `rank_labels`.
    """

    by_version: list[AdoptionRow]
    by_rank: list[AdoptionRow]
    rank_labels: list[str]
    rates_by_version: dict[str, list[float | None]]


def summarize_adoption(counts: pl.DataFrame | None) -> AdoptionSummary | None:
    """Groups the counts for display.

    Args:
        counts: The result of `read_adoption_counts`.

    Returns:
        The summary, or None if there is no feedback.
    """
    if counts is None or counts.is_empty():
        return None
    # Names follow numbers.
    counts = counts.sort(
        pl.col("version").cast(pl.Int64, strict=False), "version", descending=True, nulls_last=True
    )
    listed_versions = counts["version"].drop_nulls().unique(maintain_order=True).head(_MAX_LISTED_VERSIONS)
    is_listed = pl.col("version").is_in(listed_versions.implode()) | pl.col("version").is_null()
    version_label = pl.when(is_listed).then("version").otherwise(pl.lit(_EARLIER_VERSIONS_LABEL))
    rank = pl.col("rank")
    rank_label = pl.coalesce(
        pl.when(rank <= last_rank).then(pl.lit(label)) for last_rank, label in _RANK_LABELS.items()
    )
    counts = counts.with_columns(
        version_label=version_label.fill_null(_UNKNOWN_LABEL),
        rank_label=rank_label.fill_null(_UNKNOWN_LABEL),
    )

    by_rank = _sum_counts(counts.sort("rank", nulls_last=True), "rank_label")
    rank_labels = [row.label for row in by_rank if row.shown and row.label != _UNKNOWN_LABEL]
    rates_by_version = {}
    for (label,), version_counts in counts.group_by("version_label", maintain_order=True):
        rates = {row.label: row.rate for row in _sum_counts(version_counts, "rank_label")}
        rates_by_version[str(label)] = [rates.get(rank_label) for rank_label in rank_labels]
    return AdoptionSummary(_sum_counts(counts, "version_label"), by_rank, rank_labels, rates_by_version)


def _sum_counts(counts: pl.DataFrame, label_column: str) -> list[AdoptionRow]:
    sums = counts.group_by(label_column, maintain_order=True).agg(pl.sum(*COUNT_COLUMNS))
    return [AdoptionRow(*row) for row in sums.iter_rows()]
