"""Undated clicks are no part of a rate over the dated period."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.rank.labels import compute_click_labels


def test_click_labels_omit_undated_clicks_only_in_a_dated_period():
    held_out = pl.DataFrame(
        {"clicks": [9.0, 4.0, 0.0, 3.0], "undated_clicks": [7.0, 4.0, None, 3.0], "days": [14, 14, 14, None]}
    )
    clicks, periods = compute_click_labels(held_out)
    assert clicks.to_list() == [2, 0, 0, 3]
    assert periods.to_list() == [2, 0, 2, 1]


def test_observed_click_rate_without_forecast_omits_undated_clicks(recommender, monkeypatch):
    graph = recommender.graph
    monkeypatch.delitem(recommender.ranking.summary, "forecast")
    clicks = graph.get_direct_edges("ad_click")
    index = int(np.argmax(clicks.weights))
    ad_id = graph.read_ids("ad")[int(clicks.row_indices[index])]
    keyword = graph.read_ids("keyword")[int(clicks.values[index])]
    # Three quarters of every pair's clicks become undated.
    undated_clicks = clicks.replace_weights(clicks.weights * np.float32(0.75))
    monkeypatch.setattr(graph, "relations", [*graph.relations, "ad_undated_click"])
    monkeypatch.setitem(graph._ragged_arrays, "full/ad_undated_click", undated_clicks)

    (suggestion,) = recommender.suggest(ad_id, keywords=[keyword])
    expected = clicks.weights[index] / 4 * 7 / graph.metadata["days"]
    assert suggestion["expected_clicks"] == pytest.approx(expected, abs=1e-3)
