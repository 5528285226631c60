"""Merges the per-view queries of an ad into one query, so that one search serves all views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetmatch_tf.core.lazy_tensorflow import tf


def merge_view_queries(queries: Any, view_weights: Sequence[float]) -> Any:
    """Returns the weighted sum of each ad's view queries.

    A score is a dot product, so the merged query's score is the weighted sum of the views' scores.

    Args:
        queries: A float32 or float16 NumPy array or tensor of shape [ads, views, dimensions].
        view_weights: One weight for each view, such as `list(towers.search_view_weights.values())`.

    Returns:
        A float32 array or tensor (as `queries` is) of shape [ads, dimensions].

    Raises:
        ValueError: If the number of weights is not the number of views.
    """
    view_count = queries.shape[1]
    if view_count is not None and view_count != len(view_weights):
        raise ValueError(
            f"view_weights must have one weight for each of the {view_count} views of queries. "
            f"Received: view_weights={list(view_weights)}"
        )
    # One view at a time, so that the float16 queries of all ads are not converted at once.
    return sum(
        _cast_to_float32(queries[:, view]) * np.float32(weight) for view, weight in enumerate(view_weights)
    )


def _cast_to_float32(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values.astype(np.float32, copy=False)
    return tf.cast(values, tf.float32)
