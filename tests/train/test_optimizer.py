import numpy as np

from hetmatch_tf.core.settings import TrainSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.train.optimizer import TowerOptimizer

# Row 0 has two slices, which sum to [1, 7] with a mean square of 25. Row 1 has none.
SPARSE_GRADIENT = tf.IndexedSlices(tf.constant([[1.0, 3.0], [2.0, -2.0], [0.0, 4.0]]), tf.constant([0, 2, 0]))
NORMALIZED_GRADIENT = np.array([[1 / 5, 7 / 5], [0, 0], [1, -1]])


def create_optimizer(tables, table_rate=0.03):
    optimizer = TowerOptimizer(tables, TrainSettings(learning_rate=0.01, table_rate=table_rate))
    optimizer.learning_rate.assign(0.1)
    return optimizer


def test_optimizer_applies_rowwise_adagrad_to_listed_tables_and_adam_to_others():
    table = tf.Variable(tf.zeros([3, 2]), name="embeddings")
    unused_table = tf.Variable(tf.zeros([3, 2]))
    vector = tf.Variable(tf.zeros([2]), name="table")
    optimizer = create_optimizer([table, unused_table])
    pairs = [(SPARSE_GRADIENT, table), (None, unused_table), (tf.constant([5.0, -2.0]), vector)]

    optimizer.apply_gradients(pairs)
    optimizer.apply_gradients(pairs)

    # For a constant gradient, Adagrad's step n is divided by sqrt(n), and Adam's step is its learning rate.
    np.testing.assert_allclose(table, -0.3 * (1 + 1 / np.sqrt(2)) * NORMALIZED_GRADIENT, atol=1e-5)
    np.testing.assert_allclose(vector, [-0.2, 0.2], atol=1e-5)
    assert not unused_table.numpy().any()


def test_optimizer_applies_adam_to_tables_if_table_rate_is_zero():
    table = tf.Variable(tf.zeros([3, 2]))
    create_optimizer([table], table_rate=0.0).apply_gradients([(SPARSE_GRADIENT, table)])
    np.testing.assert_allclose(table, -0.1 * np.sign(NORMALIZED_GRADIENT), atol=1e-5)


def test_reset_state_discards_earlier_gradients():
    table = tf.Variable(tf.zeros([3, 2]))
    vector = tf.Variable(0.0)
    optimizer = create_optimizer([table])

    optimizer.apply_gradients([(SPARSE_GRADIENT, table), (tf.constant(9.0), vector)])
    optimizer.reset_state()
    optimizer.apply_gradients([(SPARSE_GRADIENT, table), (tf.constant(-1.0), vector)])

    np.testing.assert_allclose(table, -0.6 * NORMALIZED_GRADIENT, atol=1e-5)
    np.testing.assert_allclose(vector, 0, atol=1e-5)
