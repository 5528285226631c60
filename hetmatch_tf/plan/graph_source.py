"""Reads an `AccountSource` from a model's graph."""

from typing import TYPE_CHECKING

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.graph.account_tables import ACCOUNTS_DIRECTORY, AD_BRANDS_FILE
from hetmatch_tf.plan.source import MAX_UNDATED_SHARE, AccountSource, count_days, fill_brands
from hetmatch_tf.policy.rule_tables import read_graph_rules

if TYPE_CHECKING:
    from hetmatch_tf.graph.store import Graph

_PAIR_METRICS = ("impressions", "cost", "conversions")
_OPTIONAL_METRICS = ("cost", "conversions", "sales")


def read_graph_source(graph: "Graph") -> AccountSource:
    """Opens the tables of a graph for planning. Their rows are read batch by batch.

    Args:
        graph: The full variant of a graph of any release.

    Returns:
        The source, whose `ad` is the graph's ad node. For imported reports, it has the same data as
        `AccountSource.from_tables`.
    """
    ads = graph.ads
    if storage.path_exists(f"{graph.directory}/{AD_BRANDS_FILE}"):
        ads = fill_brands(ads, storage.read_table(f"{graph.directory}/{AD_BRANDS_FILE}"))
    tables = _scan_tables(graph)
    # A graph of release 0.1.0 lacks the key. It stored the empty cells of a report as zero.
    is_from_reports = "account_tables" in graph.metadata and graph.has_column("ads", "platform")
    if is_from_reports:
        return AccountSource(ads, tables, count_days(tables))
    tables = {name: _mask_unrecorded_metrics(table, ads) for name, table in tables.items()}
    return AccountSource(ads, tables, _read_logged_days(graph))


def _scan_tables(graph: "Graph") -> dict[str, pl.LazyFrame]:
    tables = {
        name: _scan_directory(graph, f"{ACCOUNTS_DIRECTORY}/{name}")
        for name in graph.metadata.get("account_tables", ())
    }
    if "ad_clicks" not in tables and graph.has_column("ad_clicks"):
        tables["ad_clicks"] = _scan_clicked_pairs(graph)
    if graph.metadata["rows"].get("bids"):
        tables["bids"] = _replace_nodes_with_ids(_scan_directory(graph, "bids"), graph)
    tables["negatives"] = read_graph_rules(graph.directory).lazy()
    return tables


def _scan_directory(graph: "Graph", name: str) -> pl.LazyFrame:
    paths = [file.path for file in storage.list_files(f"{graph.directory}/{name}")]
    return pl.scan_parquet(paths, glob=False)


def _replace_nodes_with_ids(rows: pl.LazyFrame, graph: "Graph") -> pl.LazyFrame:
    """A filter on `ad_id` is pushed into the join, so only the selected rows get their texts."""
    ad_ids = graph.ads.lazy().select("ad_id", ad=pl.int_range(pl.len(), dtype=pl.Int32)).collect()
    texts = graph.keywords["keyword"]
    keyword = pl.col("keyword").map_batches(texts.gather, pl.String, is_elementwise=True)
    return rows.join(ad_ids.lazy(), "ad").with_columns(keyword).drop("ad")


def _scan_clicked_pairs(graph: "Graph") -> pl.LazyFrame:
    """Presents `ad_pairs` as rows of `ad_clicks`, each a total from its first day to its last."""
    metrics = [metric for metric in _PAIR_METRICS if graph.has_column("ad_clicks", metric)]
    pairs = _scan_directory(graph, "ad_pairs").filter((pl.col("clicks") > 0) | (pl.col("impressions") > 0))
    pairs = pairs.select(
        "ad",
        "keyword",
        *metrics,
        count="clicks",
        period_start=pl.col("first_click").dt.truncate("1d"),
        period_end=pl.col("last_time").dt.truncate("1d"),
    )
    return _replace_nodes_with_ids(pairs, graph)


def _mask_unrecorded_metrics(table: pl.LazyFrame, ads: pl.DataFrame) -> pl.LazyFrame:
    """Sets a metric to null where an advertiser's total is zero: it is taken not to record the metric."""
    metrics = [metric for metric in _OPTIONAL_METRICS if metric in table.collect_schema()]
    if not metrics:
        return table
    advertisers = AccountSource(ads, {}, None).scan_table("ads").select("ad_id", owner=build_advertiser_key())
    totals = advertisers.join(table.group_by("ad_id").agg(pl.col(metrics).sum()), "ad_id")
    is_recorded = totals.select(
        "ad_id", (pl.col(metrics).sum().over("owner") > 0).name.prefix("has_")
    ).collect()
    table = table.join(is_recorded.lazy(), "ad_id")
    return table.with_columns(pl.when(f"has_{metric}").then(metric) for metric in metrics).drop("^has_.*$")


def _read_logged_days(graph: "Graph") -> float | None:
    if "undated_share" in graph.metadata:  # A graph of release 0.1.0 lacks it.
        return graph.metadata["days"] if graph.metadata["undated_share"] <= MAX_UNDATED_SHARE else None
    pairs = _scan_directory(graph, "ad_pairs")
    undated_pairs = pairs.filter(pl.col("clicks") > 0, pl.col("last_time").is_null())
    return graph.metadata["days"] if undated_pairs.head(1).collect().is_empty() else None
