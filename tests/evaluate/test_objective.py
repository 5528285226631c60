"""Outcomes of pairs, and blessing by a model's own objective."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.evaluate.blessing import EvaluatedModel, decide_blessing, is_worse
from hetmatch_tf.evaluate.objective import PairWeights
from hetmatch_tf.graph.outcomes import look_up_outcomes, read_pair_outcomes
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.pipeline.ranking_inputs import validate_ranking_inputs
from hetmatch_tf.rank.columns.inputs import write_keyword_summaries
from hetmatch_tf.rank.objective import Objective, write_objective
from tests.support import build_test_graph


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """Each of 60 ads has two rows for each of 5 keywords. Only "keyword 0" has sales."""
    clicks = [
        {"ad_id": f"ad-{ad}", "keyword": f"keyword {keyword}", "sales": sales * (keyword == 0)}
        for ad in range(60)
        for keyword in range(5)
        for sales in (30.0, -10.0)
    ]
    ads = [{"ad_id": f"ad-{ad}", "region": ad % 2} for ad in range(60)]
    tables = {"ads": ads, "ad_clicks": clicks}
    return build_test_graph(tmp_path_factory.mktemp("graph"), tables, features="ads.region:categorical")


def test_sales_of_a_pair_are_net_of_refunds(graph):
    keywords = [graph.read_ids("keyword").index_of(f"keyword {index}") for index in range(2)]
    pairs = pl.DataFrame({"ad": 7, "keyword": [*keywords, -1]})
    assert look_up_outcomes(graph, pairs, "sales").tolist() == [20, 0, 0]


def test_training_variant_omits_held_out_pairs(graph, tmp_path):
    training_graph = Graph(graph.directory, TRAIN)
    write_objective(training_graph, "sales", str(tmp_path))
    write_keyword_summaries(training_graph, str(tmp_path))
    pairs = Objective.load(str(tmp_path)).pair_log_values
    held_out_pairs = set(graph.held_out.select("ad", "keyword").rows())
    assert held_out_pairs
    assert held_out_pairs.isdisjoint(zip(pairs.row_indices.tolist(), pairs.values.tolist(), strict=True))
    assert np.load(tmp_path / "columns/0/sizes.npy").sum() == 300 - len(held_out_pairs)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"objective": "conversions"}, "needs the column conversions in ad_clicks"),
        ({"objective": "sales", "ranker": "none"}, "--objective=sales applies to the ranker"),
        ({"features": "ads.region", "ranker": "none"}, "--features applies to the ranker"),
    ],
)
def test_unsupported_setting_is_an_error(graph, values, message):
    with pytest.raises(InputError, match=message):
        validate_ranking_inputs(Settings.from_values(**values), graph.directory)


def test_objective_needs_enough_pairs(graph, monkeypatch):
    monkeypatch.setattr("hetmatch_tf.graph.outcomes.MIN_OUTCOME_PAIRS", 61)
    with pytest.raises(InputError, match=r"needs at least 61 clicked pairs .* but the logs have 60"):
        validate_ranking_inputs(Settings.from_values(objective="sales"), graph.directory)


def test_model_with_fewer_hits_and_more_sales_is_better():
    has_sales = np.arange(400) < 100
    ranks = pl.DataFrame(
        {"suggestions": np.where(has_sales, 1, 99), "popularity": np.where(has_sales, 99, 1)}
    )
    assert decide_blessing(ranks)["weak"]
    verdict = decide_blessing(ranks.with_columns(sales=has_sales * 25.0))
    assert not verdict["weak"]
    assert verdict["notes"][0].startswith("Sales-weighted Recall@20 is 1.000, against 0.000")


@pytest.mark.parametrize(("outcome_columns", "is_blessed"), [({}, False), ({"sales": 1.0}, True)])
def test_new_version_is_judged_by_its_own_objective(graph, monkeypatch, outcome_columns, is_blessed):
    pairs = read_pair_outcomes(graph).with_columns(is_serving_pair=True)
    has_sales = pairs["sales"].to_numpy() > 0
    monkeypatch.setattr("hetmatch_tf.evaluate.blessing.find_unseen_pairs", lambda graphs: [pairs, pairs])
    monkeypatch.setattr("hetmatch_tf.evaluate.blessing._compute_hits", lambda model, pairs, rank: model.hits)
    ranks = pl.DataFrame({"towers": [1] * 100, "suggestions": 1, "popularity": 99} | outcome_columns)
    new, old = (
        EvaluatedModel(SimpleNamespace(graph=graph, ranking=None, version=7, hits=hits), ranks)
        for hits in (has_sales, ~has_sales)
    )
    assert decide_blessing(ranks, (new, old))["blessed"] == is_blessed


def test_one_large_order_is_no_significant_loss():
    weights = PairWeights.from_outcomes(np.array([1000.0, *[1.0] * 99]), "sales").values
    assert not is_worse(weights * (np.arange(100) > 0), weights)
    assert is_worse(weights * (np.arange(100) == 0), weights)
