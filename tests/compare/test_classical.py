"""The classical methods and their metrics, on real graphs."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.compare import classical
from hetmatch_tf.compare.classical import CLASSICAL_METHODS, ClassicalMethod, fit_random_walk
from hetmatch_tf.compare.metrics import compute_list_ranks, compute_metrics
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate.recall import get_validation_pairs
from tests.support import build_test_graph

pytestmark = pytest.mark.slow

# From ad "start", the walk reaches keyword "a", and then the ads "short" and "long" with equal probability.
# It ends at "b" with probability 1/4, and at "c" and at "d" with 1/6 each. It does not reach "e".
# Five ads have "e", four have "b", three have "a", two have "d" and one has "c".
BIDS_BY_AD = {
    "start": "a",
    "short": "ab",
    "long": "acd",
    "other 1": "bde",
    "other 2": "be",
    "other 3": "be",
    "other 4": "e",
    "other 5": "e",
    "cold": "",
}


def build_bid_graph(directory, **tables):
    tables["ads"] = [{"ad_id": ad_id, "title": "title"} for ad_id in BIDS_BY_AD]
    tables["bids"] = [
        {"ad_id": ad_id, "keyword": keyword} for ad_id, keywords in BIDS_BY_AD.items() for keyword in keywords
    ]
    return build_test_graph(directory, tables)


def fit_with_initial_hyperparameters(name, graph):
    method = CLASSICAL_METHODS[name]
    hyperparameters = {key: values[0] for key, values in method.search_space.items()}
    return method.fit_graph(graph, 0, hyperparameters)


def rank_keyword_texts(graph, method, ad_id):
    ad_nodes = np.array([graph.read_ids("ad").index_of(ad_id)])
    return graph.read_ids("keyword").gather(method(ad_nodes)[0]).to_list()


@pytest.fixture(scope="module")
def bid_graph(tmp_path_factory):
    return build_bid_graph(tmp_path_factory.mktemp("bids"))


def test_random_walk_orders_by_probability_then_popularity(bid_graph):
    method = fit_random_walk(bid_graph, damping=0)(4)
    assert rank_keyword_texts(bid_graph, method, "start") in (["b", "c", "d", "e"], ["b", "d", "c", "e"])


def test_random_walk_damping_divides_by_ad_count(bid_graph):
    # The scores are 1/6 for "c", 1/12 for "d" and 1/16 for "b".
    method = fit_random_walk(bid_graph, damping=1)(4)
    assert rank_keyword_texts(bid_graph, method, "start") == ["c", "d", "b", "e"]


@pytest.mark.parametrize("name", ["random_walk", "matrix_factorisation"])
def test_classical_method_ranks_cold_ad_by_popularity(name, bid_graph):
    method = fit_with_initial_hyperparameters(name, bid_graph)(4)
    assert rank_keyword_texts(bid_graph, method, "cold") == ["e", "b", "a", "d"]


def test_classical_methods_apply_global_and_ad_negatives(tmp_path):
    negatives = [
        {"ad_id": None, "keyword": "b", "match_type": "exact"},
        {"ad_id": "start", "keyword": "c", "match_type": "exact"},
    ]
    graph = build_bid_graph(tmp_path, negatives=negatives)
    for name in CLASSICAL_METHODS:
        method = fit_with_initial_hyperparameters(name, graph)(4)
        assert sorted(rank_keyword_texts(graph, method, "start")) == ["d", "e"], name


def test_list_metrics_match_manual_calculation(training_graph):
    def create_method(top_k):
        """Ranks keyword node n at rank n + 1."""
        return lambda ad_nodes: RaggedArray.from_lists([range(min(top_k, 99))] * len(ad_nodes))

    pairs = pl.DataFrame(
        {"ad": [0, 0, 0, 1], "keyword": [0, 19, 59, 60], "cold": [False, False, False, True], "head": True}
    )
    metrics = compute_metrics(compute_list_ranks(create_method, pairs, training_graph), pairs)
    assert metrics["precision_at_20"] == 2 / 40
    assert metrics["recall_at_20"] == 2 / 4
    assert metrics["recall_at_3x20"] == 3 / 4
    assert metrics["cold_recall_at_3x20"] == 0
    assert metrics["cold_recall_at_3x50"] == 1
    assert metrics["tail_recall_at_20"] is None


def test_tune_hyperparameters_ignores_validation_pairs(training_graph):
    def fit_oracle(graph, returns_validation_pairs):
        pairs = graph.get_target_pairs(validation=bool(returns_validation_pairs))
        rows = RaggedArray.from_pairs(pairs["ad"].to_numpy(), pairs["keyword"].to_numpy(), graph.counts["ad"])
        return lambda top_k: lambda ad_nodes: rows.take_rows(ad_nodes, top_k)

    method = ClassicalMethod(fit_oracle, {"returns_validation_pairs": (1, 0)})
    assert method.tune_hyperparameters(training_graph) == {"returns_validation_pairs": 0}


def test_tune_hyperparameters_limits_ad_count(training_graph, monkeypatch):
    monkeypatch.setattr(classical, "MAX_EVALUATED_ADS", 3)
    ranked_ads = set()

    def record_ads(ad_nodes):
        ranked_ads.update(ad_nodes.tolist())
        return RaggedArray.create_empty(len(ad_nodes))

    method = ClassicalMethod(lambda graph, unused: lambda top_k: record_ads, {"unused": (0,)})
    method.tune_hyperparameters(training_graph)
    assert len(ranked_ads) == 3


@pytest.mark.parametrize("name", ["random_walk", "matrix_factorisation"])
def test_classical_method_returns_distinct_eligible_keywords(name, training_graph):
    ad_nodes = np.arange(0, training_graph.counts["ad"], 7)
    create_popularity_method = fit_with_initial_hyperparameters("popularity", training_graph)
    eligible = create_popularity_method(training_graph.counts["keyword"])(ad_nodes)
    ranked = fit_with_initial_hyperparameters(name, training_graph)(20)(ad_nodes)
    for index in range(len(ad_nodes)):
        assert len(set(ranked[index])) == len(ranked[index]) == min(20, len(eligible[index]))
        assert set(ranked[index]) <= set(eligible[index])


@pytest.mark.parametrize("name", ["random_walk", "matrix_factorisation"])
def test_classical_method_outperforms_popularity_on_warm_ads(name, training_graph):
    def compute_warm_recall(method_name):
        create_method = fit_with_initial_hyperparameters(method_name, training_graph)
        pairs = get_validation_pairs(training_graph)
        return compute_metrics(compute_list_ranks(create_method, pairs, training_graph), pairs)[
            "warm_recall_at_20"
        ]

    assert compute_warm_recall(name) > compute_warm_recall("popularity")
