"""A ratio means something only if the peer computes what we do."""

import numpy as np
import polars as pl
import pytest

import hetmatch_tf
from experiments.benchmarks import embed, graph
from experiments.benchmarks.common import BenchmarkContext, BenchmarkResult
from hetmatch_tf.core import schema
from hetmatch_tf.model.saving import load_towers
from tests.pipeline.support import build_first_run
from tests.support import get_named_edges

NEIGHBOUR_COUNT = 3


@pytest.mark.parametrize("peer", [graph.count_with_polars, graph.count_row_by_row])
def test_graph_peer_matches_our_counts_and_top_edges(peer, logs_directory, recommender, tmp_path):
    ours = recommender.matcher.graph
    peer(
        graph.write_tables(
            graph.read_pair_tables(BenchmarkContext(str(logs_directory), "")), tmp_path / "logs"
        ),
        str(tmp_path),
        NEIGHBOUR_COUNT,
    )

    for relation in (name for names in graph.RELATIONS.values() for name in names):
        actual = pl.read_parquet(tmp_path / f"{relation}.parquet").select("source", "target", "weight").rows()
        source_type, target_type = schema.get_endpoint_types(relation)
        weights = get_named_edges(ours, relation, source_type, target_type)
        assert all(weights[source, target] == weight for source, target, weight in actual)
        # Ties may go either way, so the top m are compared by their weights.
        top = ours.get_edges(relation).truncate_rows(NEIGHBOUR_COUNT)
        assert 0 < len(top.values) < len(weights)
        expected = zip(ours.read_ids(source_type).gather(top.row_indices), top.weights.tolist(), strict=True)
        assert sorted((source, weight) for source, _, weight in actual) == sorted(expected)


@pytest.mark.slow
@pytest.mark.extended
def test_subgraph_peer_matches_stored_embeddings(shared_directory):
    """The stage benchmarks compare towers without a text encoder."""
    model_directory = build_first_run(shared_directory)
    matcher = hetmatch_tf.load(model_directory).matcher
    peer = embed.SubgraphEmbedder(load_towers(f"{model_directory}/train/full"), matcher.graph)
    ads, keywords = np.arange(0, len(matcher.queries), 40), np.arange(0, len(matcher.keys), 40)

    queries, keys = peer.embed_batch(
        peer.sample_batch(np.concatenate([ads, len(matcher.queries) + keywords]))
    )

    np.testing.assert_allclose(queries, matcher.queries[ads], atol=1e-3)
    np.testing.assert_allclose(keys, matcher.keys[keywords], atol=1e-4)


@pytest.mark.parametrize(
    ("ours", "peer", "unit", "cells"),
    [(3000, 150, "rows/s", "3,000 | 150 | 20x"), (8, 2, "s", "8 | 2 | 0.25x"), (8, None, "s", "8 | - | -")],
)
def test_result_ratio_is_above_one_when_ours_is_faster(ours, peer, unit, cells):
    assert (
        str(BenchmarkResult("stage", "way", ours, peer, unit, "note"))
        == f"| stage | way | {cells} | {unit} | note |"
    )
