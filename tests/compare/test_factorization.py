"""Alternating least squares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.compare.factorization import factorize_matrix, update_factors
from hetmatch_tf.core.ragged import RaggedArray
from tests.support import hypothesis_settings


@hypothesis_settings
@given(seed=st.integers(0, 1000))
def test_update_factors_converges_to_weighted_least_squares(seed):
    rng = np.random.default_rng(seed)
    is_edge = rng.random((5, 9)) < 0.3
    confidences = 1 + is_edge * rng.uniform(1, 9, is_edge.shape)
    fixed_factors = rng.normal(size=(9, 3))
    edges = RaggedArray.from_pairs(*np.nonzero(is_edge), 5, confidences[is_edge])
    penalty = 2

    factors = np.zeros((5, 3), np.float32)
    update_factors(factors, fixed_factors.astype(np.float32), edges, penalty, step_count=5)

    for row_index, weights in enumerate(confidences):
        system_matrix = (fixed_factors.T * weights) @ fixed_factors + penalty * np.eye(3)
        expected = np.linalg.solve(system_matrix, fixed_factors.T @ (weights * is_edge[row_index]))
        np.testing.assert_allclose(factors[row_index], expected, atol=1e-3)


def test_factorize_matrix_predicts_missing_edge_within_cluster():
    # Two clusters. Row 0 lacks column 2 of the first, and the last row has no edges.
    edges = RaggedArray.from_lists([[0, 1], *[[0, 1, 2]] * 4, *[[3, 4, 5]] * 6, []])
    row_factors, column_factors = factorize_matrix(
        edges.replace_weights(edges.weights * 5), column_count=6, seed=0, factor_count=2, penalty=0.1
    )
    scores = row_factors @ column_factors.T
    assert scores[0, 2] > 0.5
    assert scores[0, 3:].max() < 0.1
    assert not scores[-1].any()
