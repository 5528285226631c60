"""Matrix factorization for implicit feedback (Hu, Koren and Volinsky), by alternating least squares.

The `implicit` library implements the same algorithm, but installing it can require a C++ compiler.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray

_ALTERNATION_COUNT = 12
_CONJUGATE_GRADIENT_STEPS = 3
_INITIAL_STANDARD_DEVIATION = np.float32(0.01)
_EPSILON = np.float32(1e-20)  # Prevents 0 / 0 in a row that has converged.


def factorize_matrix(
    edges: RaggedArray, column_count: int, seed: int, factor_count: int, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Factorizes a binary matrix with confidence weights.

    Args:
        edges: For each row, the columns whose value is 1, weighted by confidence. Every other cell has the
            value 0 and the confidence 1.
        column_count: The number of columns of the matrix.
        seed: The seed of the initial factors.
        factor_count: The rank of the factorization.
        penalty: The L2 regularization coefficient.

    Returns:
        The float32 row factors, [len(edges), factor_count], and column factors, [column_count, factor_count].
        A row or column without edges has zero factors.
    """
    rng = np.random.default_rng(seed)
    transposed_edges = edges.transpose_rows(column_count)
    row_factors = _initialize_factors(edges, factor_count, rng)
    column_factors = _initialize_factors(transposed_edges, factor_count, rng)
    with threadpool_limits(1, "blas"):  # The matrix products are too small to benefit from threads.
        for _ in range(_ALTERNATION_COUNT):
            update_factors(row_factors, column_factors, edges, penalty, _CONJUGATE_GRADIENT_STEPS)
            update_factors(column_factors, row_factors, transposed_edges, penalty, _CONJUGATE_GRADIENT_STEPS)
    return row_factors, column_factors


def update_factors(
    factors: np.ndarray, fixed_factors: np.ndarray, edges: RaggedArray, penalty: float, step_count: int
) -> None:
    """Moves each row of `factors` toward its weighted least-squares solution, by conjugate gradients.

    With Y = `fixed_factors`, and a row's confidences C and binary values p, the row's system is
    (Y^T C Y + penalty I) x = Y^T C p. The systems of all rows are solved together.

    Args:
        factors: [rows, factor_count] float32. Updated in place.
        fixed_factors: [columns, factor_count] float32.
        edges: For each row, the columns whose value is 1, weighted by confidence.
        penalty: The L2 regularization coefficient.
        step_count: The number of conjugate gradient steps.
    """
    column_count, factor_count = fixed_factors.shape
    # Y^T C Y = Y^T Y + Y^T (C - I) Y. The first term is the same for all rows, and the second is sparse.
    regularizer = np.float32(penalty) * np.eye(factor_count, dtype=np.float32)
    regularized_gram = fixed_factors.T @ fixed_factors + regularizer

    def multiply_by_system_matrix(vectors: np.ndarray) -> np.ndarray:
        edge_terms = (edges.weights - 1) * ragged_ops.compute_dot_products(vectors, fixed_factors, edges)
        sparse_term = edges.replace_weights(edge_terms).to_csr_matrix(column_count) @ fixed_factors
        return vectors @ regularized_gram + sparse_term

    right_hand_side = edges.to_csr_matrix(column_count) @ fixed_factors
    residual = right_hand_side - multiply_by_system_matrix(factors)
    direction = residual.copy()
    squared_norm = _compute_row_dot_products(residual, residual)
    for _ in range(step_count):
        system_direction = multiply_by_system_matrix(direction)
        step_size = squared_norm / (_compute_row_dot_products(direction, system_direction) + _EPSILON)
        factors += step_size * direction
        residual -= step_size * system_direction
        previous_squared_norm = squared_norm
        squared_norm = _compute_row_dot_products(residual, residual)
        direction = residual + squared_norm / (previous_squared_norm + _EPSILON) * direction


def _initialize_factors(edges: RaggedArray, factor_count: int, rng: np.random.Generator) -> np.ndarray:
    factors = rng.standard_normal((len(edges), factor_count), np.float32) * _INITIAL_STANDARD_DEVIATION
    has_edges = edges.lengths > 0
    return factors * has_edges[:, None]


def _compute_row_dot_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns shape [rows, 1], which broadcasts over the factors."""
    return np.einsum("ij,ij->i", left, right)[:, None]
