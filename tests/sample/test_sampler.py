import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.settings import SampleSettings
from hetmatch_tf.sample.block import BlockSampler
from hetmatch_tf.sample.groups import group_seed_ads
from tests.support import build_test_graph


def test_inclusion_probability_matches_sampling_frequency(tmp_path):
    # One ad with one label, and 400 keywords in its category that can be candidates only as negatives.
    searches = np.repeat([1, 16], 200)
    tables = {
        "ad_clicks": [{"ad_id": "a", "keyword": "label"}],
        "keywords": pl.DataFrame({"keyword": [f"k{index}" for index in range(400)], "searches": searches}),
    }
    graph = build_test_graph(tmp_path, tables)
    keyword_searches = graph.get_keyword_statistic("searches")

    trial_count = 50
    sample_counts = np.zeros(graph.counts["keyword"])
    probabilities = np.zeros(graph.counts["keyword"])
    for seed in range(trial_count):
        block = BlockSampler(graph, SampleSettings(seed=seed, block_nodes=100)).sample_block(np.array([0]))
        sample_counts[block.nodes["keyword"]] += 1
        probabilities[block.nodes["keyword"]] = block.inclusion_probabilities

    # The 40 candidates leave 39 for negatives, over a total weight of 200 * 1 + 200 * 4 + 1 for the label.
    for search_count, expected in {0: 1, 1: 39 / 1001, 16: 4 * 39 / 1001}.items():
        is_selected = keyword_searches == search_count
        assert probabilities[is_selected & (sample_counts > 0)] == pytest.approx(expected)
        assert sample_counts[is_selected].mean() / trial_count == pytest.approx(expected, rel=0.15)


def test_sample_block_prefers_labels_with_largest_weight(tmp_path):
    clicks = [{"ad_id": "a", "keyword": f"k{count}", "count": count} for count in range(1, 201)]
    graph = build_test_graph(tmp_path, {"ad_clicks": clicks})
    block = BlockSampler(graph, SampleSettings(block_nodes=30)).sample_block(np.array([0]))
    candidates = block.nodes["keyword"][block.inclusion_probabilities > 0]
    # A third of the budget goes to labels.
    expected = {f"k{count}" for count in range(191, 201)}
    assert expected <= set(graph.read_ids("keyword").gather(candidates))


def test_group_seed_ads_groups_ads_that_share_keyword(tmp_path):
    clicks = [{"ad_id": str(index), "keyword": f"k{index // 10}"} for index in range(200)]
    graph = build_test_graph(tmp_path, {"ad_clicks": clicks})
    groups = group_seed_ads(graph, np.arange(200), SampleSettings(block_nodes=40), max_groups=100)
    ad_ids = graph.read_ids("ad").cast(pl.Int64)
    expected = [list(range(start, start + 10)) for start in range(0, 200, 10)]
    assert sorted(sorted(ad_ids.gather(group)) for group in groups) == expected
