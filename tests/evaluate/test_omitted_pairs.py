"""Each printed recall states the held-out pairs that it leaves out."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.cli.runs import format_run_summary
from hetmatch_tf.evaluate import recall, stage
from hetmatch_tf.evaluate.blessing import decide_blessing
from hetmatch_tf.graph.store import Graph


@pytest.mark.parametrize(
    ("max_ads", "hash_ranks", "expected_count"),
    [(10, [0, 1, 2, 3, 4], 3), (2, [0, 1, 2, 3, 4], 2), (2, [3, 4, 1, 0, 2], 1)],
)
def test_omitted_pairs_are_counted_among_the_evaluated_ads(monkeypatch, max_ads, hash_ranks, expected_count):
    graph = Graph.__new__(Graph)
    graph.get_hash_ranks = {"ad": np.array(hash_ranks)}.get
    graph.held_out = pl.DataFrame(
        {
            "ad": [0, 0, 1, 2, 2, 3, 3, 4],
            "known": [True, False, False, True, False, True, False, False],
            "target": [True, True, True, True, False, True, True, True],
            "validation": [True] * 7 + [False],
        }
    )
    monkeypatch.setattr(recall, "MAX_EVALUATED_ADS", max_ads)
    assert recall.count_omitted_pairs(graph) == expected_count


def test_recall_of_all_pairs_counts_omitted_pairs_as_misses():
    recalls = stage._compute_recalls_of_all_pairs(np.array([1, 15, 300]), omitted_count=7)
    assert (recalls["5"], recalls["20"], recalls["200"]) == (0.1, 0.2, 0.2)


def test_run_summary_states_omitted_pairs_and_recall_of_all_pairs(tmp_path):
    ranks = {"suggestions": [1] * 36 + [99] * 64, "popularity": 99, recall.OMITTED_COUNT_COLUMN: 200}
    slice_names = ("all", "warm", "cold")
    metrics = {
        "validation": {
            "pairs": {"all": 100},
            "pairs_with_unknown_keyword": 200,
            "recall": {"suggestions": {name: {"20": 0.36} for name in slice_names}},
            "ceiling": dict.fromkeys(slice_names, 1.0),
        },
        "verdict": decide_blessing(pl.DataFrame(ranks))["notes"],
        "notes": [],
        "version": 1,
        "in_service": None,
    }
    summary = format_run_summary(metrics, str(tmp_path))
    assert "With the 200 left-out pairs as misses, the suggestions find 0.120 of all 300." in summary
    assert "the best baseline. Recall leaves out 200 held-out pairs" in summary
