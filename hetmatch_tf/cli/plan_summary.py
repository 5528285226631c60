"""Formats what the `plan` command prints."""

from collections import Counter
from typing import Any

import polars as pl

from hetmatch_tf.cli.suggest import replace_control_characters
from hetmatch_tf.plan.addition_codes import Omission
from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.notices import format_notices
from hetmatch_tf.plan.output import RowSummary, WriteSummary
from hetmatch_tf.plan.planner import BatchPlan
from hetmatch_tf.plan.reasons.additions import OMISSION_LABELS
from hetmatch_tf.plan.settings import PlanSettings

_ACTION_HEADINGS = {
    Action.ADD: "To add",
    Action.NEGATIVE: "Negatives to add",
    Action.BID: "Bids to change",
    Action.PAUSE: "To pause",
}
_OMISSION_HEADING = "Clicked queries that are not added:"


class Findings:
    """What the batches of a plan found besides their rows."""

    def __init__(self, settings: PlanSettings) -> None:
        """Starts without any batch.

        Args:
            settings: The settings of the plan.
        """
        self._settings = settings
        self._watched_queries = RowSummary()
        self._harmful_negatives = RowSummary()
        self._omission_counts: Counter[str] = Counter()
        self._account_summaries: list[pl.DataFrame] = []
        self._addition_notices: list[str] = []

    def record_plan(self, plan: BatchPlan) -> None:
        """Adds one batch.

        Args:
            plan: Its plan.
        """
        ad_names = plan.batch.ads.select("ad", "ad_id", "campaign", "ad_group")
        harmful_negatives = plan.harmful_negatives.select("ad", "match_type", "reason", keyword="negative")
        self._harmful_negatives.record_rows(harmful_negatives.join(ad_names, "ad", maintain_order="left"))
        self._watched_queries.record_rows(plan.watch_list.join(ad_names, "ad", maintain_order="left"))
        omission_counts = plan.omitted_queries["omission_code"].value_counts()
        self._omission_counts.update(
            {OMISSION_LABELS[Omission(code)]: count for code, count in omission_counts.rows()}
        )
        self._account_summaries.append(plan.account_summaries)
        self._addition_notices += plan.addition_notices

    def format_lines(self) -> list[str]:
        """Returns the lines to print, after at least one call of `record_plan`."""
        lines = []
        if self._harmful_negatives.row_count:
            lines += _format_row_summary("Existing negatives to reconsider", self._harmful_negatives)
        if self._watched_queries.row_count:
            lines += _format_row_summary("To watch", self._watched_queries)
        if self._omission_counts:
            counts = sorted(self._omission_counts.items(), key=lambda item: (-item[1], item[0]))
            lines += [_OMISSION_HEADING, *(f"  {label}: {count:,}" for label, count in counts)]
        notices = format_notices(pl.concat(self._account_summaries), self._settings) + self._addition_notices
        return lines + [replace_control_characters(notice) for notice in dict.fromkeys(notices)]


def format_written_rows(summary: WriteSummary) -> list[str]:
    """Lists the counts and first rows of the written files.

    Args:
        summary: The result of a writer.

    Returns:
        The lines to print.
    """
    lines = []
    for action, heading in _ACTION_HEADINGS.items():
        lines += _format_row_summary(heading, summary.actions[action])
    if summary.refusals.row_count:
        lines += _format_row_summary("Refused", summary.refusals, "refused")
    return lines


def _format_row_summary(heading: str, summary: RowSummary, explanation_column: str = "reason") -> list[str]:
    lines = [f"{heading}: {summary.row_count:,}"]
    for row in summary.examples:
        lines.append(replace_control_characters(f"  {_format_subject(row)} - {row[explanation_column]}"))
    if summary.row_count > len(summary.examples):
        lines.append("  ...")
    return lines


def _format_subject(row: dict[str, Any]) -> str:
    ad_name = " > ".join(filter(None, (row["campaign"], row["ad_group"]))) or row["ad_id"]
    match_type = f" ({row['match_type']})" if row.get("match_type") else ""
    return f"{ad_name}: {row['keyword']}{match_type}"
