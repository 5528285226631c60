import numpy as np
import pytest

from hetmatch_tf.match.similarity_index import SimilarityIndex


@pytest.mark.parametrize("seed", range(3))
def test_search_equals_exact_search_of_the_subset(seed):
    random = np.random.default_rng(seed)
    vectors = random.normal(size=(5000, 24)).astype(np.float32) * random.random((5000, 1), np.float32)
    vectors[0] = 0
    subset = np.flatnonzero(random.random(5000) < 0.7)
    query = random.normal(size=24).astype(np.float32)
    expected = sorted(subset.tolist(), key=lambda node: -float(vectors[node] @ query))[:10]

    nodes, scores = SimilarityIndex(vectors.__getitem__, 5000).search_nodes(query, subset, 10)
    assert nodes.tolist() == expected
    assert scores == pytest.approx(vectors[expected] @ query, abs=1e-5)


def test_later_search_computes_a_bounded_number_of_vectors():
    vectors = np.random.default_rng(0).normal(size=(20_000, 4)).astype(np.float32)
    row_counts = []

    def compute_vectors(nodes):
        row_counts.append(len(nodes))
        return vectors[nodes]

    index = SimilarityIndex(compute_vectors, len(vectors))
    index.quantize_vectors()
    row_counts.clear()
    index.search_nodes(vectors[0], np.arange(len(vectors)), 10)
    assert 10 <= sum(row_counts) < 500


def test_out_of_range_node_is_refused():
    index = SimilarityIndex(np.ones((3, 2), np.float32).__getitem__, 3)
    with pytest.raises(IndexError):
        index.search_nodes(np.ones(2, np.float32), np.array([-1]), 1)
