import random
from dataclasses import replace

import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from tests.model.support import SMALL_SPEC, create_small_towers


@pytest.mark.parametrize("convolution", ["autoencoder", "sage", "han", "intentgc"])
def test_initial_weights_depend_only_on_seed(convolution):
    global_state = random.getstate()
    first, repeated, other = (
        create_small_towers(seed, convolution=convolution, residual=False).get_weights() for seed in (0, 0, 1)
    )
    assert random.getstate() == global_state
    for first_values, repeated_values, other_values in zip(first, repeated, other, strict=True):
        np.testing.assert_array_equal(first_values, repeated_values)
        if first_values.std() > 0:
            assert (first_values != other_values).all()

    first_elements = [values.flat[0] for values in first if values.std() > 0]
    assert len(set(first_elements)) == len(first_elements), "Two weights have the same seed."


def test_table_variables_are_the_embedding_tables():
    towers = create_small_towers(ad_ids=True)
    shapes = sorted(tuple(variable.shape) for variable in towers.table_variables)
    # Tags, item ids, ad ids, the keyword bias, keyword ids and terms.
    assert shapes == [(2, 4), (2, 4), (3, 4), (5, 1), (5, 4), (7, 4)]


def test_view_without_path_from_ads_is_trained_but_not_listed():
    relations = ["ad_click", "keyword_click", "ad_bid", "keyword_bid", "item_click"]
    towers = create_small_towers(spec=replace(SMALL_SPEC, relations=relations))
    assert towers.get_view_weights() == pytest.approx({"click": 1 / 1.15, "bid": 0.15 / 1.15, "item": 0})
    assert list(towers.search_view_weights) == ["click", "bid"]
    assert towers.compute_queries(tf.ones([3, 4])).shape == (3, 2, 5)


def test_score_is_scaled_cosine_plus_keyword_bias():
    towers = create_small_towers(scale=10.0)
    towers.keyword_bias.table.assign([[0.0], [0.0], [0.25], [0.0], [0.0]])
    query = towers.compute_view_queries("click", tf.constant([[3.0, 4.0, 0.0, 0.0]]))
    key = towers.compute_keys(tf.constant([[0.0, 2.0, 0.0, 0.0]]), tf.constant([2]))
    assert float(tf.reduce_sum(query * key)) == pytest.approx(10 * 4 / 5 + 0.25)
