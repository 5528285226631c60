"""SLPM section 3.2: a field-aware factorization machine over numeric features."""

from typing import Any

from hetmatch_tf.core.tensorflow_imports import keras, tf
from hetmatch_tf.model.base import Layer, draw_initializer_seed, register_serializable

_INITIAL_STANDARD_DEVIATION = 0.02


@register_serializable
class FieldAwareMachine(Layer):
    """Computes w0 + sum of w_i x_i + sum over i < j of (V[i, f_j] . V[j, f_i]) x_i x_j.

    Attributes:
        offset: [1] w0.
        linear: [features, 1] w.
        factors: [features, fields, factors] V.
    """

    def __init__(self, fields: list[int], factors: int = 4, **kwargs: Any) -> None:
        """Creates the weights.

        Args:
            fields: The field index f_i of each feature.
            factors: The length of each vector V[i, f].
            **kwargs: Arguments of `keras.layers.Layer`.
        """
        super().__init__({"fields": fields, "factors": factors}, **kwargs)
        self._fields = tuple(fields)
        feature_count = len(fields)
        field_count = max(fields) + 1
        self.offset = self.add_vector("offset", 1)
        self.linear = self.add_matrix("linear", feature_count, 1, zero=True)
        initializer = keras.initializers.RandomNormal(
            stddev=_INITIAL_STANDARD_DEVIATION, seed=draw_initializer_seed()
        )
        self.factors = self.add_weight(
            "factors", (feature_count, field_count, factors), initializer=initializer
        )

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """Scores pairs.

        Args:
            features: [pairs, features] x.

        Returns:
            [pairs, 1] scores.
        """
        feature_count, field_count, factor_count = self.factors.shape
        field_indicators = tf.one_hot(self._fields, field_count)

        # Summing within fields first makes the cost linear in the number of features:
        # field_sums[f, g] is the sum of V[i, g] x_i over the features i of field f.
        projection = tf.reshape(
            field_indicators[:, :, None, None] * self.factors[:, None], [feature_count, -1]
        )
        field_sums = features @ projection
        columns = tf.reshape(tf.range(field_count**2 * factor_count), [field_count, field_count, -1])
        transposed_columns = tf.reshape(tf.transpose(columns, [1, 0, 2]), [-1])
        transposed_sums = features @ tf.gather(projection, transposed_columns, axis=1)
        all_interactions = tf.reduce_sum(field_sums * transposed_sums, 1, keepdims=True)

        # That sum runs over all (i, j), so it has each pair twice, and each feature with itself.
        squared_norms = tf.einsum("if,ifk->i", field_indicators, tf.square(self.factors))
        self_interactions = tf.square(features) @ squared_norms[:, None]
        return self.offset + features @ self.linear + (all_interactions - self_interactions) / 2
