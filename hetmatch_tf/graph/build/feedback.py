"""Reduces the `feedback` table to the latest decision on each pair, and to counts by version and rank."""

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.graph.build.nodes import NodeTables
from hetmatch_tf.graph.build.scratch_directory import ScratchDirectory, hash_ids
from hetmatch_tf.graph.feedback import ADOPTION_FILE, COUNT_COLUMNS, FEEDBACK_TABLE
from hetmatch_tf.policy.rejections import write_decisions

_DECISIONS_TABLE = f"{FEEDBACK_TABLE}/decisions"
_ADOPTION_TABLE = f"{FEEDBACK_TABLE}/adoption"
_PAIR_COLUMNS = ["ad_id", "keyword"]
_IS_SHOWN = pl.col("action") == "shown"


def assign_feedback_shards(scratch: ScratchDirectory, rows: pl.DataFrame) -> pl.DataFrame:
    """Sends all the rows of an ad to one shard.

    Args:
        scratch: The job's scratch directory.
        rows: Rows of the `feedback` table.

    Returns:
        The rows with their shard.
    """
    return scratch.assign_shards(rows.with_columns(key=hash_ids("ad_id")), "key").drop("key")


def reduce_feedback_shard(scratch: ScratchDirectory, shard_index: int, rows: pl.DataFrame) -> None:
    """Writes the decisions and the adoption counts of one shard.

    Args:
        scratch: The job's scratch directory.
        shard_index: The index of the shard.
        rows: All its rows, in the order of the table.
    """
    # Undated rows come first, and rows with equal times keep their order.
    rows = rows.sort("time", maintain_order=True)
    scratch.write_shard(_DECISIONS_TABLE, shard_index, _select_latest_decisions(rows))
    scratch.write_shard(_ADOPTION_TABLE, shard_index, _count_adoption(rows))


def write_feedback(
    scratch: ScratchDirectory, nodes: NodeTables, holdout_ads: pl.DataFrame, graph_directory: str
) -> None:
    """Stores the feedback with the graph, if the logs have any.

    Args:
        scratch: The directory with the first pipeline's output.
        nodes: The graph's nodes.
        holdout_ads: The result of `select_holdout_ads`. The decisions of its validation ads are marked.
        graph_directory: A local directory for the graph.
    """
    if not scratch.has_table(_DECISIONS_TABLE):
        return
    validation_keys = holdout_ads.filter("validation")["ad"].implode()
    decisions = scratch.read_table(_DECISIONS_TABLE).sort("ad_id", "order")
    decisions = decisions.with_columns(is_validation_ad=hash_ids("ad_id").is_in(validation_keys))
    write_decisions(
        graph_directory, decisions, nodes.tables["ad"]["ad_id"], nodes.tables["keyword"]["keyword"]
    )

    counts = scratch.read_table(_ADOPTION_TABLE).group_by("version", "rank").agg(pl.sum(*COUNT_COLUMNS))
    storage.write_table(f"{graph_directory}/{ADOPTION_FILE}", counts.sort("version", "rank"))


def _select_latest_decisions(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the `decisions` of `write_decisions`. `rows` are in chronological order."""
    decisions = rows.filter(~_IS_SHOWN).unique(_PAIR_COLUMNS, keep="last", maintain_order=True)
    return decisions.select(
        *_PAIR_COLUMNS,
        is_accepted=pl.col("action") == "accepted",
        order=pl.int_range(pl.len(), dtype=pl.Int64).over("ad_id"),
    )


def _count_adoption(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the table of `read_adoption_counts`. `rows` are in chronological order."""
    rows = _fill_decision_versions(rows)
    keys = [*_PAIR_COLUMNS, "version"]
    shown = rows.filter(_IS_SHOWN).group_by(keys).agg(shown_rank=pl.min("rank"), is_shown=True)
    decided = rows.filter(~_IS_SHOWN).unique(keys, keep="last", maintain_order=True)
    pairs = shown.join(decided.select(*keys, "action", "rank"), keys, "full", nulls_equal=True, coalesce=True)

    is_shown = pl.col("is_shown").fill_null(False)
    is_accepted = pl.col("action").eq_missing("accepted")
    conditions = {
        "shown": is_shown,
        "accepted": is_accepted,
        "rejected": pl.col("action").eq_missing("rejected"),
        "adopted": is_shown & is_accepted,
    }
    return pairs.group_by("version", rank=pl.coalesce("shown_rank", "rank")).agg(
        condition.sum().cast(pl.Int64).alias(name) for name, condition in conditions.items()
    )


def _fill_decision_versions(rows: pl.DataFrame) -> pl.DataFrame:
    """Gives a decision without a version that of its request, or else that which last showed its pair."""
    lacks_version = ~_IS_SHOWN & pl.col("version").is_null()
    pairs = rows.filter(lacks_version).select(_PAIR_COLUMNS)
    if pairs.is_empty():
        return rows
    shown_version = pl.when(_IS_SHOWN).then("version")
    request_version = shown_version.max().over(*_PAIR_COLUMNS, "request_id")
    version = pl.coalesce(
        pl.when(pl.col("request_id").is_not_null()).then(request_version),
        shown_version.forward_fill().over(_PAIR_COLUMNS),
    )
    # Window functions are slow, so they run only on the pairs that need them.
    incomplete_rows = rows.join(pairs, _PAIR_COLUMNS, "semi", maintain_order="left")
    filled_rows = incomplete_rows.with_columns(
        version=pl.when(lacks_version).then(version).otherwise("version")
    )
    return pl.concat([rows.join(pairs, _PAIR_COLUMNS, "anti", maintain_order="left"), filled_rows])
