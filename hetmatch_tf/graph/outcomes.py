"""The conversions and the sales of each clicked pair of an ad and a keyword."""

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import find_indices
from hetmatch_tf.graph.account_tables import ACCOUNTS_DIRECTORY
from hetmatch_tf.graph.store import Graph

DEFAULT_OBJECTIVE = "clicks"
# With fewer pairs that have an outcome, every estimated rate would be the overall rate.
MIN_OUTCOME_PAIRS = 20

_OUTCOME_COLUMNS = ("clicks", "conversions", "sales")


def read_pair_outcomes(graph: Graph) -> pl.DataFrame:
    """Sums the rows of `ad_clicks` for each pair, including the held-out pairs.

    Args:
        graph: Either variant.

    Returns:
        One row for each pair with a click, sorted by the node indices `ad` and `keyword`. `clicks`,
        `conversions` and `sales` are 0 where the logs have none, or where refunds exceed the sales.
    """
    has_sales = graph.has_column("ad_clicks", "sales")
    # Only the rows that a plan reads have sales.
    directory = f"{graph.directory}/{f'{ACCOUNTS_DIRECTORY}/ad_clicks' if has_sales else 'ad_pairs'}"
    keys = ["ad_id" if has_sales else "ad", "keyword"]
    shards = []
    for file in storage.list_files(directory):
        rows = storage.read_table(file.path).rename({"count": "clicks"}, strict=False)
        rows = rows.with_columns(pl.lit(0.0).alias(name) for name in _OUTCOME_COLUMNS if name not in rows)
        # An ad's rows are all in one shard.
        shards.append(rows.group_by(keys).agg(pl.sum(*_OUTCOME_COLUMNS).clip(0)).filter(pl.col("clicks") > 0))
    pairs = pl.concat(shards)
    if has_sales:
        pairs = pairs.with_columns(
            ad=find_indices(pairs["ad_id"], graph.read_ids("ad")),
            keyword=find_indices(pairs["keyword"], graph.read_ids("keyword")),
        )
    return pairs.select(pl.col("ad", "keyword").cast(pl.Int32), *_OUTCOME_COLUMNS).sort("ad", "keyword")


def read_objective_outcomes(graph: Graph, objective: str) -> pl.DataFrame:
    """Does what `read_pair_outcomes` does, and checks that the logs support an objective.

    Args:
        graph: Either variant.
        objective: "conversions" or "sales".

    Returns:
        The result of `read_pair_outcomes`.

    Raises:
        InputError: `ad_clicks` lacks that column, or fewer than `MIN_OUTCOME_PAIRS` pairs have a value in it.
    """
    if not graph.has_column("ad_clicks", objective):
        raise InputError(
            f"--objective={objective} needs the column {objective} in ad_clicks, which the logs lack. "
            f"If yours has another name, pass --columns=ad_clicks.YOURS={objective}."
        )
    outcomes = read_pair_outcomes(graph)
    pair_count = (outcomes[objective] > 0).sum()
    if pair_count < MIN_OUTCOME_PAIRS:
        raise InputError(
            f"--objective={objective} needs at least {MIN_OUTCOME_PAIRS} clicked pairs of an ad and a "
            f"keyword with {objective} in ad_clicks, but the logs have {pair_count}."
        )
    return outcomes


def look_up_outcomes(graph: Graph, pairs: pl.DataFrame, objective: str) -> np.ndarray:
    """Reads the outcomes of some pairs.

    Args:
        graph: Either variant.
        pairs: Node indices in the columns `ad` and `keyword`. They may be -1.
        objective: "conversions" or "sales".

    Returns:
        [pairs] float64 totals; 0 for a pair that the logs have none for.
    """
    keys = pairs.select(pl.col("ad", "keyword").cast(pl.Int32))
    outcomes = keys.join(read_pair_outcomes(graph), ["ad", "keyword"], "left", maintain_order="left")
    return outcomes[objective].fill_null(0).to_numpy()
