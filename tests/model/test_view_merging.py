import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.core.view_merging import merge_view_queries


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
def test_merge_returns_float32_weighted_sum(convert, dtype):
    queries = convert(np.array([[[2048, 4], [1, -8]]], dtype))
    merged = merge_view_queries(queries, [0.75, 0.25])
    assert type(merged) is type(queries)
    # float16 cannot represent 1536.25.
    np.testing.assert_array_equal(np.asarray(merged), np.array([[1536.25, 1]], np.float32), strict=True)


def test_merge_rejects_wrong_weight_count():
    with pytest.raises(ValueError, match=r"2 views.*view_weights=\[1.0\]"):
        merge_view_queries(np.zeros((1, 2, 3), np.float32), [1.0])
