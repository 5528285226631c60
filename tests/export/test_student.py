"""The student's fit, on functions whose values are known."""

import numpy as np

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.student import fit_student


def test_student_learns_nonlinear_function_and_ignores_constant_feature():
    features = np.random.default_rng(0).normal(size=(10_000, 3)).astype(np.float32)
    features[:, 2] = 7
    log_odds = 2 * np.abs(features[:, 0]) - features[:, 1] - 4
    student = fit_student(features, log_odds)
    predictions = student.predict_log_odds(tf.constant([[1, 0, 7], [-1, 1, 7], [0.5, -1, 100]], tf.float32))
    np.testing.assert_allclose(predictions, [-2, -3, -2], atol=0.2)


def test_student_without_examples_is_finite():
    student = fit_student(np.zeros((0, 2), np.float32), np.zeros(0, np.float32))
    assert np.isfinite(student.predict_log_odds(tf.ones([1, 2]))).all()
