"""Adam for the layers and row-wise Adagrad for the embedding tables.

Keras's Adam rewrites every row of a table at each step and keeps two more copies of it. Row-wise Adagrad
updates only the rows that a block read and keeps one number for each row, so the cost of a step depends on
the size of the block and not on the size of the graph.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from hetmatch_tf.core.settings import TrainSettings
from hetmatch_tf.core.tensorflow_imports import keras, tf

_ADAGRAD_EPSILON = 1e-8


class TowerOptimizer:
    """Applies gradients on one or several replicas. Create it in the scope of the distribution strategy.

    Args:
        tables: The embedding tables, whose gradients are `tf.IndexedSlices`.
        settings: `table_rate / learning_rate` is the ratio of Adagrad's learning rate to Adam's. If
            `table_rate` is 0, Adam updates the tables too.

    Attributes:
        learning_rate: A scalar variable with Adam's learning rate. It is 0 until the caller assigns it.
    """

    def __init__(self, tables: Sequence[tf.Variable], settings: TrainSettings) -> None:
        learning_rate = tf.Variable(0.0, trainable=False)
        self.learning_rate = learning_rate
        self._table_rate_factor = settings.table_rate / settings.learning_rate
        # The legacy class updates a variable with one fused kernel. The newer one takes several passes.
        self._adam = keras.optimizers.legacy.Adam(lambda: learning_rate)
        adagrad_tables = tables if settings.table_rate else []
        # For each row, the sum over steps of its mean squared gradient.
        self._accumulators = {
            table.ref(): tf.Variable(tf.zeros([table.shape[0], 1]), trainable=False)
            for table in adagrad_tables
        }

    def get_checkpoint_items(self) -> dict[str, Any]:
        """Returns the optimizer's state, as keyword arguments for `tf.train.Checkpoint`."""
        return {"adam": self._adam, "adagrad_accumulators": list(self._accumulators.values())}

    def reset_state(self) -> None:
        """Discards the statistics of all earlier gradients."""
        for variable in [*self._adam.variables(), *self._accumulators.values()]:
            variable.assign(tf.zeros_like(variable))

    def apply_gradients(self, gradients_and_variables: Iterable[tuple[Any, tf.Variable]]) -> None:
        """Sums the gradients over the replicas and updates the variables. Call it on every replica.

        Args:
            gradients_and_variables: (gradient, variable) pairs. A variable without a gradient is skipped.
        """
        adam_pairs = []
        adagrad_pairs = []
        for gradient, variable in gradients_and_variables:
            if gradient is None:
                continue
            if variable.ref() in self._accumulators:
                adagrad_pairs.append((gradient, variable))
            else:
                adam_pairs.append((_convert_to_dense(gradient, variable), variable))

        replica_context = tf.distribute.get_replica_context()
        # Keras's aggregation traces a `tf.custom_gradient`, which keeps the model in memory until the process
        # ends. A single replica has nothing to aggregate, and several train in processes of their own.
        has_other_replicas = replica_context.num_replicas_in_sync > 1
        self._adam.apply_gradients(adam_pairs, experimental_aggregate_gradients=has_other_replicas)
        if adagrad_pairs:
            replica_context.merge_call(self._update_tables, args=(adagrad_pairs,))

    def _update_tables(
        self, strategy: tf.distribute.Strategy, gradients_and_tables: Sequence[tuple[Any, tf.Variable]]
    ) -> None:
        """Runs once for all replicas, and applies the summed gradient to each copy of a table."""
        gradients = strategy.extended.batch_reduce_to(tf.distribute.ReduceOp.SUM, gradients_and_tables)
        learning_rate = self._table_rate_factor * self.learning_rate
        for gradient, (_, table) in zip(gradients, gradients_and_tables, strict=True):
            arguments = (self._accumulators[table.ref()], gradient, learning_rate)
            strategy.extended.update(table, _apply_rowwise_adagrad, args=arguments, group=False)


def _convert_to_dense(gradient: Any, variable: tf.Variable) -> tf.Tensor:
    """Adam rewrites all rows of a table in any case, and only a dense gradient gets its fused kernel."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, variable.shape[0])


def _apply_rowwise_adagrad(
    table: tf.Variable, accumulator: tf.Variable, gradient: tf.IndexedSlices, learning_rate: tf.Tensor
) -> None:
    # A row that was read several times has several slices, which must be summed before squaring.
    rows, inverse_indices = tf.unique(gradient.indices)
    row_gradients = tf.cond(
        tf.size(rows) == tf.size(inverse_indices),
        lambda: gradient.values,
        lambda: tf.math.unsorted_segment_sum(gradient.values, inverse_indices, tf.size(rows)),
    )

    mean_squares = tf.einsum("ij,ij->i", row_gradients, row_gradients)[:, tf.newaxis] / table.shape[1]
    accumulated_squares = tf.gather(accumulator, rows) + mean_squares
    accumulator.scatter_update(tf.IndexedSlices(accumulated_squares, rows))

    step_sizes = learning_rate * tf.math.rsqrt(accumulated_squares + _ADAGRAD_EPSILON)
    table.scatter_sub(tf.IndexedSlices(row_gradients * step_sizes, rows))
