"""Removes blocked spellings from the `variants` of stored suggestions, without a model."""

import numpy as np
import polars as pl

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.policy.eligibility import WITHDRAWAL_CODES
from hetmatch_tf.rank.reasons import MODEL_REASON, format_own_clicks_reason


def remove_blocked_variants(table: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Takes the blocked spellings out of each row's `variants` and out of its figures.

    Args:
        table: Suggestions with `ad_id`, whose `keyword` is not blocked. One of format 1 has no `variants`.
        graph: The graph that they come from, with a policy that follows the blocks.

    Returns:
        The table. A row that loses a spelling has the `searches` and logged clicks of the others. Its
        `expected_clicks` is null, because the parts of that sum are not stored.
    """
    if "variants" not in table.columns:
        return table
    folded = table.with_row_index("row").filter(pl.col("variants").list.len() > 0)
    spellings = folded.select("row", "ad_id", text=pl.concat_list("keyword", "variants")).explode("text")
    is_blocked = np.isin(graph.policy.check_texts(spellings["ad_id"], spellings["text"]), WITHDRAWAL_CODES)
    if not is_blocked.any():
        return table
    spellings = spellings.with_columns(is_blocked=is_blocked).filter(pl.col("is_blocked").any().over("row"))

    is_kept = ~pl.col("is_blocked")
    searches = pl.col("searches").filter(is_kept)
    rows = (
        _add_logged_figures(spellings, graph)
        .group_by("row")
        .agg(
            variants=pl.col("text").filter(is_kept).slice(1),
            searches=pl.when(searches.count() > 0).then(searches.sum()),
            clicks=pl.col("clicks").filter(is_kept).sum(),
            previous_clicks=pl.sum("clicks"),
        )
    )
    previous_reasons = table["reason"].gather(rows["row"])
    reasons = map(_update_reason, previous_reasons, rows["previous_clicks"], rows["clicks"])
    updates = rows.select(
        "row", "variants", "searches", expected_clicks=None, reason=pl.Series(list(reasons))
    ).cast({name: table.schema[name] for name in ("searches", "expected_clicks")})
    return table.with_row_index("row").update(updates, on="row", include_nulls=True).drop("row")


def _add_logged_figures(spellings: pl.DataFrame, graph: Graph) -> pl.DataFrame:
    """Adds each spelling's `searches`, and the `clicks` that it brought its ad."""
    nodes = find_indices(spellings["text"], graph.keywords["keyword"])
    ad_nodes = find_indices(spellings["ad_id"], graph.read_ids("ad"))
    pairs = RaggedArray.from_lengths(np.ones(len(nodes), np.int64), nodes)
    clicks = ragged_ops.look_up_weights(pairs, graph.get_click_counts(ad_nodes), graph.counts["keyword"])
    return spellings.with_columns(searches=graph.keywords["searches"].gather(nodes), clicks=clicks)


def _update_reason(reason: str, previous_clicks: float, clicks: float) -> str:
    """A boost's suffix follows the sentence, and stays."""
    previous_reason = format_own_clicks_reason(previous_clicks)
    if not previous_reason or not reason.startswith(previous_reason):
        return reason
    return (format_own_clicks_reason(clicks) or MODEL_REASON) + reason.removeprefix(previous_reason)
