"""Stores an audit's decisions in SQLite, which keeps them out of the server's memory and releases the GIL."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

_CREATE_TABLES = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS proposals (row_id TEXT PRIMARY KEY, proposed_bid REAL);
CREATE TABLE IF NOT EXISTS decisions (row_id TEXT PRIMARY KEY, proposed_bid REAL, decision TEXT);
"""
_INSERT_PROPOSALS = "INSERT INTO proposals SELECT key, value FROM json_each(?)"
# CROSS JOIN fixes the order of the loops, so that each row_id is one index lookup.
_UPSERT_DECISIONS = """
INSERT OR REPLACE INTO decisions
SELECT row_id, proposed_bid, value FROM json_each(?, '$.decisions') CROSS JOIN proposals ON row_id = key
"""
_SELECT_DECISIONS = """
SELECT json_group_object(row_id, json(
    CASE
        WHEN json_extract(decision, '$.accept') = 'yes'
            AND json_extract(decision, '$.bid') IS NULL
            AND decisions.proposed_bid IS NOT proposals.proposed_bid
        THEN json_remove(decision, '$.accept')
        ELSE decision
    END
))
FROM decisions JOIN proposals USING (row_id)
"""


class DecisionDatabase:
    """The decisions of one audit, over all of its runs.

    A decision applies while the current result has its row. An acceptance of the proposed bid applies only
    while that bid is proposed, so that no run can change the amount that the user agreed to. A decision that
    does not apply is kept, and applies again if a later run restores its row.
    """

    def __init__(self, path: Path) -> None:
        """Refers to the database file `path`, which the first call creates."""
        self._path = path

    def replace_proposals(self, proposed_bids_json: str) -> None:
        """Registers the rows of a new result.

        Args:
            proposed_bids_json: A JSON object from each `row_id` to its bid, which may be null.
        """
        with self._open_transaction() as connection:
            connection.execute("DELETE FROM proposals")
            connection.execute(_INSERT_PROPOSALS, [proposed_bids_json])

    def write_decisions(self, message_json: str) -> None:
        """Replaces the decisions of some rows. It ignores a `row_id` that the current result lacks.

        Args:
            message_json: A validated `AuditDecisions` message.
        """
        with self._open_transaction() as connection:
            connection.execute(_UPSERT_DECISIONS, [message_json])

    def read_decisions(self) -> str:
        """Returns the decisions that apply, as a JSON object from `row_id` to `AuditDecision`."""
        with self._open_transaction() as connection:
            return connection.execute(_SELECT_DECISIONS).fetchone()[0]

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path)) as connection, connection:
            connection.executescript(_CREATE_TABLES)
            yield connection
