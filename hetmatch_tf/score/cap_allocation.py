"""Scores the ads that have a cap as if they had none, and lets them compete for each keyword's slots."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.settings import MAX_TOP_K, Settings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.policy.business_rules import compute_priorities
from hetmatch_tf.policy.keyword_caps import KeywordCaps, SlotRequests, allocate_slots
from hetmatch_tf.policy.rule_patterns import KeywordPairs
from hetmatch_tf.score.job import score_ads

# The keywords beyond `top_k` that an ad competes for. They replace those that it loses.
EXTRA_CANDIDATES = 100


def allocate_caps(
    graph: Graph,
    artifacts: Artifacts,
    caps: np.ndarray,
    scratch_directory: str,
    settings: Settings,
    beam_options: Sequence[str],
) -> KeywordCaps:
    """Decides which ads get each keyword.

    Args:
        graph: The graph of `artifacts`.
        artifacts: A model whose rules have no caps.
        caps: [rules] The `max_ads_per_keyword` of each of those rules, or 0.
        scratch_directory: Receives the uncapped lists.
        settings: The run's settings.
        beam_options: Command-line options for Beam.

    Returns:
        The allocation.
    """
    ad_nodes = np.arange(graph.counts["ad"])
    ad_rules = graph.policy.create_scope(ad_nodes).business_rules
    assert ad_rules is not None
    has_cap = ad_rules.filter_values(caps[ad_rules.values] > 0).lengths > 0
    has_cap &= ~graph.policy.find_removed_ads(ad_nodes)

    top_k = settings.suggest.top_k
    suggest = dataclasses.replace(settings.suggest, top_k=min(top_k + EXTRA_CANDIDATES, MAX_TOP_K))
    null_columns = dict.fromkeys(("title", "description", "status"), pl.lit(None, pl.String))
    ads = graph.ads.filter(has_cap).select("ad_id").with_columns(**null_columns)
    score_ads(artifacts, scratch_directory, dataclasses.replace(settings, suggest=suggest), beam_options, ads)

    parts = [*_read_ranked_pairs(graph, ad_rules, scratch_directory, artifacts.rank is not None)]
    parts.append(_list_own_pairs(graph, ad_nodes[has_cap], settings.suggest.exclude))
    # The order of the shards must not decide a tie.
    pairs = pl.concat(parts).sort("ad", maintain_order=True)
    texts = pairs["text"].drop_nulls().unique().sort()
    text_keys = graph.counts["keyword"] + pl.col("text").rank("dense").cast(pl.Int32) - 1
    pairs = pairs.select("ad", pl.coalesce(text_keys, "key").alias("key"), "priority", "is_private")
    pairs = pairs.unique(["ad", "key"], keep="first", maintain_order=True)
    requests = SlotRequests(*(column.to_numpy() for column in pairs.iter_columns()))
    return allocate_slots(requests, ad_rules, caps, top_k, texts)


def _read_ranked_pairs(
    graph: Graph, ad_rules: RaggedArray, directory: str, has_probabilities: bool
) -> Iterator[pl.DataFrame]:
    rules = graph.policy.business_rules
    assert rules is not None
    for file in storage.list_files(directory):
        table = storage.read_table(file.path, ["ad_id", "keyword", "score", "source"])
        nodes = find_indices(table["keyword"], graph.keywords["keyword"])
        nodes[(table["source"] == "composed").to_numpy()] = MISSING_INDEX
        pairs = KeywordPairs(find_indices(table["ad_id"], graph.ads["ad_id"]), nodes, table["keyword"])
        log_boosts = rules.compute_log_boosts(ad_rules, pairs)
        priorities = compute_priorities(table["score"].to_numpy(), log_boosts, has_probabilities)
        # A boost reorders only a part of a long list, but an ad must be served in the order of its list.
        yield _describe_pairs(graph, pairs, priorities).with_columns(pl.col("priority").cum_min().over("ad"))


def _list_own_pairs(graph: Graph, ad_nodes: np.ndarray, exclude: str) -> pl.DataFrame:
    """Returns the keywords that `exclude` omits, which a request with another `exclude` can list."""
    keywords = graph.policy.get_excluded_history(exclude).take_rows(ad_nodes)
    texts = graph.keywords["keyword"].gather(keywords.values)
    pairs = KeywordPairs(ad_nodes[keywords.row_indices], keywords.values, texts)
    return _describe_pairs(graph, pairs, np.full(len(texts), -np.inf))


def _describe_pairs(graph: Graph, pairs: KeywordPairs, priorities: np.ndarray) -> pl.DataFrame:
    """Only a keyword that is not shared has a `text`, which then replaces its `key`."""
    assert graph.policy.business_rules is not None
    is_node = pairs.nodes != MISSING_INDEX
    is_shared = is_node & graph.policy.is_shared[pairs.nodes]
    table = pl.DataFrame(
        {
            "ad": pairs.ad_indices.astype(np.int32),
            "key": graph.policy.business_rules.groups[pairs.nodes].astype(np.int32),
            "text": pairs.texts,
            "priority": priorities.astype(np.float32),
            "is_private": is_node & ~is_shared,
        }
    )
    return table.with_columns(text=pl.when(pl.Series(~is_shared)).then("text"))
