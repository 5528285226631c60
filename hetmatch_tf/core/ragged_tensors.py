"""Operations on ragged tensors that TensorFlow's own functions do slowly."""

from hetmatch_tf.core.tensorflow_imports import tf

_COLUMN_BITS = 32


def compute_row_indices(row_lengths: tf.Tensor) -> tf.Tensor:
    """Returns the int32 row of each value. `value_rowids` pads every row to the length of the longest.

    Args:
        row_lengths: [rows] integers.

    Returns:
        [sum of `row_lengths`] ascending row indices.
    """
    # A cell's number has its row in the high bits. This takes a third of the time of a cumulative sum.
    rows = tf.range(tf.size(row_lengths, tf.int64))
    first_cells = tf.bitwise.left_shift(rows, _COLUMN_BITS)
    cells = tf.ragged.range(first_cells, first_cells + tf.cast(row_lengths, tf.int64)).values
    return tf.cast(tf.bitwise.right_shift(cells, _COLUMN_BITS), tf.int32)
