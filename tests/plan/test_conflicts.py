"""No two rows of a plan repeat or contradict each other."""

import polars as pl
import pytest

from hetmatch_tf.plan.conflicts import remove_conflicts
from hetmatch_tf.plan.rows import conform_rows

ADS = pl.DataFrame({"ad": [0, 1, 2], "platform": ["amazon"] * 3}).cast({"ad": pl.Int32})
COLUMNS = ["ad", "action", "keyword", "match_type", "move_id"]
MOVE = [(1, "add", "red tent", "exact", "m"), (0, "negative", "red tent", "exact", "m")]
OTHER_MOVE = [(2, "add", "red tents", "exact", "n"), (1, "negative", "red tents", "exact", "n")]


@pytest.mark.parametrize(
    ("rows", "expected_indices"),
    [
        (MOVE, [0, 1]),
        ([(0, "pause", "Tent", "exact", None), (0, "bid", "tent", "exact", None)], [0]),
        ([(0, "pause", "tent", "exact", None), (0, "bid", "tent", "broad", None)], [0, 1]),
        ([(0, "pause", "loose-match", None, None), (0, "bid", "loose-match", None, None)], [0]),
        ([(1, "pause", "red tent", "exact", None), *MOVE], [0]),
        ([(1, "negative", "red", "phrase", None), *MOVE], [0]),
        ([(2, "negative", "red", "phrase", None), *MOVE], [0, 1, 2]),
        ([(0, "negative", "red tent", "exact", None), *MOVE], [0, 1]),
        ([*MOVE, *OTHER_MOVE], [0, 1, 2]),
        ([], []),
    ],
    ids=[
        "move",
        "bid_of_paused_keyword",
        "bid_of_other_match_type",
        "bid_of_paused_automatic_target",
        "addition_of_paused_keyword",
        "blocked_addition",
        "negative_of_other_ad",
        "repeated_negative",
        "source_negative_blocks_other_addition",
        "empty",
    ],
)
def test_conflicting_rows_are_removed(rows, expected_indices):
    table = conform_rows(pl.DataFrame(rows, COLUMNS, orient="row"))
    assert remove_conflicts(table, ADS).select(COLUMNS).rows() == [rows[index] for index in expected_indices]
