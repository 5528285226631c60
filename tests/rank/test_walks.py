"""Compares path counts and random walks with products of dense matrices."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hetmatch_tf.core.kernels import get_scratch_array
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank import walks
from hetmatch_tf.rank.network_embedding import train_network_embeddings
from hetmatch_tf.rank.walks import WalkFrontier
from tests.support import hypothesis_settings

AD_COUNT = 5
KEYWORD_COUNT = 7
WEIGHT_MATRICES = arrays(
    np.float32, (AD_COUNT, KEYWORD_COUNT), elements=st.sampled_from([0, 0, 1, 2, 9]), fill=st.nothing()
)


def build_edges(matrix):
    return RaggedArray.from_matrix(scipy.sparse.csr_array(matrix)).sort_by_weight()


def normalize_rows(matrix):
    return matrix / np.maximum(matrix.sum(1, keepdims=True), 1)


@hypothesis_settings
@given(WEIGHT_MATRICES, WEIGHT_MATRICES)
def test_walk_equals_matrix_product_without_start_ad(clicks, bids):
    hops = [(build_edges(clicks), False), (build_edges(clicks.T), True), (build_edges(bids), False)]
    frontier = walks.walk_metapath(np.arange(AD_COUNT), hops, KEYWORD_COUNT)

    is_other_ad = 1 - np.eye(AD_COUNT)
    rival_paths = (np.sign(clicks) @ np.sign(clicks.T)) * is_other_ad
    rival_probabilities = normalize_rows(clicks) @ normalize_rows(clicks.T) * is_other_ad
    relative_probabilities = rival_probabilities / np.maximum(rival_probabilities.max(1, keepdims=True), 1e-9)
    bid_degrees = np.maximum(np.sign(bids).sum(1), 1)
    expected_measures = {
        walks.PATH_COUNT: rival_paths @ np.sign(bids),
        walks.SUPPORT: np.sign(rival_paths) @ np.sign(bids),
        walks.PROBABILITY: rival_probabilities @ normalize_rows(bids),
        walks.PROXIMITY: (relative_probabilities**3 / bid_degrees**0.25) @ np.sign(bids),
    }
    for measure, expected in expected_measures.items():
        actual = frontier.rows.replace_weights(frontier.measures[:, measure]).to_csr_matrix(KEYWORD_COUNT)
        np.testing.assert_allclose(actual.toarray(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("node_count", [5000, 50_000])
def test_walk_size_is_independent_of_graph_size(node_count):
    hub_edges = RaggedArray.from_lengths(np.array([node_count]), np.arange(node_count))
    self_edges = RaggedArray.from_lengths(np.ones(node_count, int), np.arange(node_count))
    hops = [(RaggedArray.from_lists([[0]]), False), (hub_edges, True), (self_edges, False)]
    frontier = walks.walk_metapath(np.array([0, -1]), hops, node_count)
    assert frontier.rows.lengths.tolist() == [40, 0]


def test_take_rows_keeps_measures_aligned():
    nodes = RaggedArray.from_lengths(np.array([2, 1, 2]), np.arange(10, 15), np.arange(1, 6))
    frontier = WalkFrontier.from_nodes(nodes).take_rows(np.array([0, 2]))
    assert frontier.rows.lengths.tolist() == [2, 2]
    assert frontier.rows.values.tolist() == [10, 11, 13, 14]
    assert frontier.measures[:, walks.PROBABILITY].tolist() == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("node", "target", "message"),
    [(-1, 1, "frontier"), (1, 1, "frontier"), (0, -1, "edges"), (0, 4, "edges"), (0, 2**30, "edges")],
)
def test_follow_edges_rejects_out_of_range_ids_and_clears_scratch(node, target, message):
    frontier = WalkFrontier.from_nodes(RaggedArray.from_lists([[node]]))
    with pytest.raises(IndexError, match=message):
        frontier.follow_edges(RaggedArray.from_lists([[2, target]]), id_count=4)
    assert not get_scratch_array(4).any()


def test_follow_edges_rejects_skipped_nodes_of_wrong_length():
    frontier = WalkFrontier.from_nodes(RaggedArray.from_lists([[0], [0]]))
    with pytest.raises(ValueError, match="skipped_nodes must have length 2, not 1"):
        frontier.follow_edges(RaggedArray.from_lists([[1]]), id_count=4, skipped_nodes=np.array([0]))


def test_network_embeddings_cluster_keywords_with_shared_contexts():
    random = np.random.default_rng(0)
    # Four groups of 30 keywords, two in each network. The last keyword is in no network.
    groups = np.arange(121) // 30
    has_context = (groups[:, None] == np.arange(160) // 40) & (random.random((121, 160)) < 0.5)
    networks = [
        build_edges((has_context & (groups[:, None] // 2 == network)).astype(np.float32))
        for network in (0, 1)
    ]
    vectors = train_network_embeddings(networks, seed=0)

    similarities = vectors[:120] @ vectors[:120].T - 2 * np.eye(120)
    assert (groups[similarities.argmax(1)] == groups[:120]).mean() > 0.95
    np.testing.assert_allclose(np.linalg.norm(vectors[:120], axis=1), 1, atol=1e-5)
    assert not vectors[120].any()


def test_network_embeddings_reject_negative_context():
    with pytest.raises(IndexError, match="networks"):
        train_network_embeddings([RaggedArray.from_lists([[0, -1]])], seed=0)
