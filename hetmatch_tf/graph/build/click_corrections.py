"""Corrections to click rows that depend on all the logs: session limits and outlying times.

The first pipeline finds them. If there are any, it runs again and applies them to each split as it is read,
so that every node, edge and statistic derives from the same corrected rows.
"""

from dataclasses import dataclass
from datetime import date
from typing import Self

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.graph.build.click_period import find_outlying_days
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory, hash_ids
from hetmatch_tf.graph.build.session_limits import find_excessive_sessions

# The node type that each click table's rows name.
CLICK_TABLES = {"ad_clicks": "ad", "item_clicks": "item"}


@dataclass(frozen=True)
class ClickCorrections:
    """The corrections that a set of logs needs. It is small when pickled.

    Attributes:
        sessions_path: The file with the result of `find_excessive_sessions`. None if that is empty.
        outlying_days: The days whose ad clicks count as undated.
        notes: One sentence for each kind of correction.
    """

    sessions_path: str | None
    outlying_days: list[date]
    notes: list[str]

    @classmethod
    def find(cls, scratch: ScratchDirectory, profile: pl.DataFrame, directory: str) -> Self | None:
        """Finds the corrections, and stores the sessions for the workers.

        Args:
            scratch: The directory that the first pipeline wrote from uncorrected rows.
            profile: The result of `read_input_profile` for `scratch`.
            directory: A directory outside `scratch` that all workers can reach.

        Returns:
            The corrections, or None if the logs need none.
        """
        sessions = find_excessive_sessions(scratch)
        outlying_days = find_outlying_days(profile)
        sessions_path = None
        notes = []
        if not sessions.is_empty():
            sessions_path = f"{directory}/sessions.arrow"
            storage.write_table(sessions_path, sessions)
            notes += _format_session_notes(sessions)
        if outlying_days:
            row_count = profile.filter(pl.col("day").is_in(outlying_days), table="ad_clicks")["rows"].sum()
            notes.append(
                f"{row_count:,} row(s) of ad_clicks have an outlying time, such as {outlying_days[0]}, "
                "and count as undated."
            )
        return cls(sessions_path, outlying_days, notes) if notes else None

    def correct_rows(self, table: str, rows: pl.DataFrame) -> pl.DataFrame:
        """Applies the corrections to one split.

        Args:
            table: The name of the split's log table.
            rows: The undamaged rows of the split.

        Returns:
            The corrected rows, with the same columns.
        """
        if table == "ad_clicks" and self.outlying_days:
            is_outlying = pl.col("time").dt.date().is_in(self.outlying_days)
            rows = rows.with_columns(pl.when(~is_outlying).then("time"))
        if table in CLICK_TABLES and self.sessions_path:
            sessions = storage.read_table(self.sessions_path)
            automated_keys = sessions.filter("is_automated")["session"].implode()
            session = hash_ids("session_id")
            rows = rows.filter(session.is_null() | ~session.is_in(automated_keys))
            # The listed sessions that remain are placeholders.
            rows = rows.with_columns(
                pl.when(~session.is_in(sessions["session"].implode())).then("session_id")
            )
        return rows


def _format_session_notes(sessions: pl.DataFrame) -> list[str]:
    notes = []
    automated_clicks = sessions.filter("is_automated")["clicks"]
    if not automated_clicks.is_empty():
        notes.append(
            f"Ignored {automated_clicks.sum():,.0f} clicks of {len(automated_clicks):,} automated "
            "session(s), above the cap on a session's clicks in all, on one pair, or on one query's ads."
        )
    if placeholder_clicks := sessions.filter(~pl.col("is_automated"))["clicks"].sum():
        notes.append(
            f"{placeholder_clicks:,.0f} clicks have a placeholder such as 0 or 'unknown' as session_id, "
            "and count as clicks without a session."
        )
    return notes
