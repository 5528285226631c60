"""Reads what a graph stores of the `feedback` table. `policy.rejections` reads the rejections."""

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.policy.rejections import DECISIONS_FILE, STORED_DECISION_SCHEMA, read_decisions

FEEDBACK_TABLE = "feedback"
ADOPTION_FILE = "feedback/adoption.parquet"
COUNT_COLUMNS = ("shown", "accepted", "rejected", "adopted")

LABEL_SCHEMA = pl.Schema({"ad": pl.Int32(), "node": pl.Int32(), "is_accepted": pl.Boolean()})


def read_adoption_counts(graph_directory: str) -> pl.DataFrame | None:
    """Reads how each version's suggestions were received.

    Args:
        graph_directory: A graph's directory.

    Returns:
        One row for each `version` and `rank`, either of which may be null. `COUNT_COLUMNS` count distinct
        pairs of an ad and a keyword. A pair has the best rank at which the version showed it, and its latest
        decision under that version. It is `adopted` if it is both shown and accepted. None if the logs had no
        feedback.
    """
    path = f"{graph_directory}/{ADOPTION_FILE}"
    return storage.read_table(path) if storage.path_exists(path) else None


def read_decisions_to_store(graph_directory: str) -> pl.DataFrame | None:
    """Reads the decisions that apply to other versions too: all those of each ad that has a rejection.

    Args:
        graph_directory: A graph's directory.

    Returns:
        A table with `STORED_DECISION_SCHEMA`. None if the logs had no `feedback` table.
    """
    if FEEDBACK_TABLE not in storage.read_json(f"{graph_directory}/facts.json")["columns"]:
        return None
    decisions = read_decisions(graph_directory)
    if decisions is None:
        return STORED_DECISION_SCHEMA.to_frame()
    ads = storage.read_table(f"{graph_directory}/ads.parquet", ["ad_id", "advertiser_id"])
    decisions = decisions.filter(~pl.col("is_accepted").all().over("ad_id"))
    decisions = decisions.join(ads.rename({"advertiser_id": "owner_id"}), "ad_id", "left")
    return decisions.select(STORED_DECISION_SCHEMA.names()).sort("ad_id", "order")


def read_feedback_labels(graph_directory: str) -> pl.DataFrame:
    """Reads the decisions that the ranker may be fitted on. Those of validation ads are omitted.

    Args:
        graph_directory: A graph's directory.

    Returns:
        `ad` and `node`, which are an ad node and a keyword node, and `is_accepted`. It may be empty.
    """
    path = f"{graph_directory}/{DECISIONS_FILE}"
    if not storage.path_exists(path):
        return LABEL_SCHEMA.to_frame()
    is_in_graph = (pl.col("ad") != MISSING_INDEX) & (pl.col("node") != MISSING_INDEX)
    decisions = storage.read_table(path, [*LABEL_SCHEMA, "is_validation_ad"])
    return decisions.filter(is_in_graph, ~pl.col("is_validation_ad")).select(LABEL_SCHEMA.names())
