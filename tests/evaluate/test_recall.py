"""Recall@K on lists that are small enough to count by hand."""

from types import SimpleNamespace

import numpy as np
import polars as pl

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.evaluate import stage
from hetmatch_tf.evaluate.recall import MISSED_RANK, compute_pair_ranks, compute_recalls

GRAPH = SimpleNamespace(ad_categories=np.array([1, 0, 1]), counts={"keyword": 5})


def rank_pairs(lists_by_ad, pairs):
    def get_lists(ads):
        return RaggedArray.from_lists([lists_by_ad[ad] for ad in ads])

    table = pl.DataFrame(pairs, schema={"ad": pl.Int32, "keyword": pl.Int32}, orient="row")
    return compute_pair_ranks(get_lists, table, GRAPH).tolist()


def test_pair_ranks_are_list_positions_from_one():
    lists_by_ad = {0: [4, 2, 1], 1: [], 2: [3, 0]}
    pairs = [(2, 0), (0, 1), (0, 3), (1, 4), (0, 4)]
    assert rank_pairs(lists_by_ad, pairs) == [2, 3, MISSED_RANK, MISSED_RANK, 1]


def test_pair_ranks_count_suggestions_that_are_not_nodes():
    lists_by_ad = {0: [-1, 4, -1, 1], 2: [-1, 3]}
    pairs = [(0, 4), (0, 1), (2, 3), (2, 4)]
    assert rank_pairs(lists_by_ad, pairs) == [2, 4, 2, MISSED_RANK]


def test_pair_ranks_never_match_keyword_that_is_not_a_node():
    assert rank_pairs({0: [-1, 4]}, [(0, -1), (0, 4)]) == [MISSED_RANK, 2]
    assert rank_pairs({}, [(0, -1)]) == [MISSED_RANK]


def test_pair_ranks_accept_no_pairs():
    assert rank_pairs({}, []) == []


def test_recalls_pool_pairs_and_report_none_for_empty_slice():
    ranks = np.array([3, MISSED_RANK, 1, MISSED_RANK, 2])
    pairs = pl.DataFrame({"head": [False, False, True, True, False], "cold": False})
    assert compute_recalls(ranks, pairs, (1, 2, 100)) == {
        "all": {"1": 0.2, "2": 0.4, "100": 0.6},
        "warm": {"1": 0.2, "2": 0.4, "100": 0.6},
        "cold": {"1": None, "2": None, "100": None},
        "head": {"1": 0.5, "2": 0.5, "100": 0.5},
        "tail": {"1": 0.0, "2": 0.33333, "100": 0.66667},
    }


def test_recall_at_3k_gives_single_view_whole_budget(monkeypatch):
    def create_tower_method(matcher, count, view):
        return lambda ads: RaggedArray.from_lists([range(count) for _ in ads])

    monkeypatch.setattr(stage, "create_tower_method", create_tower_method)
    matcher = SimpleNamespace(views=["click"], graph=GRAPH)
    pairs = pl.DataFrame({"ad": 0, "keyword": [0, 1, 2, 3], "head": False, "cold": False})
    recalls = stage.compute_view_recalls(matcher, pairs, [1])
    assert recalls["by_view"]["click"]["all"] == {"1": 0.25}
    assert recalls["at_3k"]["all"] == {"1": 0.75}
