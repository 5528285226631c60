"""Identifies the rows of a review table across runs, and applies the user's decisions to them."""

import hashlib
import json

import polars as pl

from hetmatch_tf.plan.codes import Action
from hetmatch_tf.plan.review import IDENTITY_COLUMNS

IS_BID_EDITABLE = pl.col("action").is_in([Action.ADD.value, Action.BID.value])
# The other rows refer to an existing keyword or to a product, whose text is its identity.
IS_KEYWORD_EDITABLE = pl.col("action").is_in([Action.ADD.value, Action.NEGATIVE.value]) & (
    pl.col("target_kind") == "keyword"
)

_ROW_ID_BYTES = 12
_DECISION_SCHEMA = pl.Schema(
    {"accept": pl.String(), "bid": pl.Float64(), "keyword": pl.String(), "match_type": pl.String()}
)


def compute_row_ids(rows: pl.DataFrame) -> pl.Series:
    """Derives an id that a row has in every run that proposes it.

    Args:
        rows: An unedited review table.

    Returns:
        The unique `row_id` of each row. Raising a bid and lowering it have different ids.
    """
    identities = rows.select(*IDENTITY_COLUMNS, is_raise=pl.col("bid") > pl.col("current_bid"))
    identities = identities.with_columns(occurrence=pl.int_range(pl.len()).over(identities.columns))
    row_ids = [
        hashlib.blake2b(json.dumps(identity).encode(), digest_size=_ROW_ID_BYTES).hexdigest()
        for identity in identities.iter_rows()
    ]
    return pl.Series("row_id", row_ids, pl.String)


def apply_decisions(rows: pl.DataFrame, decisions_json: str) -> pl.DataFrame:
    """Edits a review table as the user would in a spreadsheet.

    Args:
        rows: An unedited review table.
        decisions_json: A JSON object from `row_id` to `AuditDecision`.

    Returns:
        The table with the decisions. An edit of a field that is not editable in its row is ignored.
    """
    decisions = json.loads(decisions_json)
    edits = pl.from_dicts([decisions.get(row_id, {}) for row_id in compute_row_ids(rows)], _DECISION_SCHEMA)
    editable_fields = {
        "bid": IS_BID_EDITABLE,
        "keyword": IS_KEYWORD_EDITABLE,
        "match_type": IS_KEYWORD_EDITABLE,
    }
    return rows.with_columns(
        edits["accept"],
        *(
            pl.coalesce(pl.when(is_editable).then(edits[name]), name).alias(name)
            for name, is_editable in editable_fields.items()
        ),
    )
