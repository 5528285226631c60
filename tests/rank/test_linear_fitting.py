import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank import linear_fitting
from hetmatch_tf.rank.documents import compute_document_words


def fit_dense_weights(documents, keyword_documents):
    ragged_documents = RaggedArray.from_matrix(scipy.sparse.csr_array(documents.astype(np.float32)))
    word_count = documents.shape[1]
    labels = RaggedArray.from_lists(keyword_documents)
    weights = linear_fitting.fit_linear_classifiers(ragged_documents, labels, word_count)
    return weights.to_csr_matrix(word_count).toarray()


@pytest.mark.parametrize("seed", range(5))
def test_weights_are_close_to_minimum_of_stated_objective(seed):
    random = np.random.default_rng(seed)
    documents = np.array([random.permutation(30) < 4 for _ in range(50)]) / 2
    is_positive = np.arange(50) < 8
    weights, _ = fit_dense_weights(documents, [list(range(8)), list(range(8, 50))])

    def compute_objective(candidate):
        scores = documents @ candidate
        violations = np.maximum(np.where(is_positive, 1 - scores, scores), 0)
        return candidate @ candidate / 2 + linear_fitting.LOSS_WEIGHT * violations @ violations

    minimum = scipy.optimize.minimize(compute_objective, np.zeros(30)).fun
    assert compute_objective(weights) == pytest.approx(minimum, rel=0.02)


def test_unlabeled_document_is_not_negative():
    # One positive of unit length: w^2 / 2 + c (1 - w)^2 is smallest at 2c / (1 + 2c).
    weights = fit_dense_weights(np.array([[1.0, 0], [1.0, 0]]), [[0], []])
    loss_weight = linear_fitting.LOSS_WEIGHT
    np.testing.assert_allclose(weights, [[2 * loss_weight / (1 + 2 * loss_weight), 0], [0, 0]], atol=1e-6)


def test_document_words_join_title_and_description():
    titles = RaggedArray.from_lists([[0], [0], []])
    descriptions = RaggedArray.from_lists([[1], [], [1, 1]])
    words = compute_document_words(titles, descriptions, np.ones(2, np.float32))
    expected = [[0.5**0.5, 0.5**0.5], [1, 0], [0, 1]]
    np.testing.assert_allclose(words.to_csr_matrix(2).toarray(), expected, atol=1e-5)
