"""The report's statistics of the graph and of dropped input."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hetmatch_tf.core.indexing import sample_evenly
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.report import dropped_input
from hetmatch_tf.report.dropped_input import list_dropped_input
from hetmatch_tf.report.graph_statistics import (
    SparsityStatistics,
    compute_sparsity,
    plot_eligible_keywords,
)
from tests.support import build_rows, build_test_graph, hypothesis_settings


@pytest.fixture(scope="module")
def graph_with_withheld_keywords(tmp_path_factory):
    """Ten keywords: one with contact details, two blocked, three private, and four eligible for all ads."""
    clicks = build_rows(
        "ad_id keyword session_id",
        ("1", "cheap me@example.com", "a"),  # Also blocked and private; only the first reason counts.
        ("1", "cheap kettle", "a"),
        ("1", "cheap mug", "a"),
        ("1", "private one", "a"),
        ("1", "private two", "a"),
        ("2", "private three", "b"),
        ("1", "kettle", "a"),
        ("2", "kettle", "b"),
        ("1", "mug", "a"),
        ("1", "mug", "b"),
        ("2", "cup", "a"),
        ("2", "cup", "b"),
        (None, "damaged row", "a"),
    )
    tables = {
        "ad_clicks": clicks,
        "keywords": [{"keyword": "teapot"}],
        "negatives": build_rows("ad_id keyword match_type", (None, "cheap", "broad"), ("1", "cup", "exact")),
    }
    return build_test_graph(tmp_path_factory.mktemp("withheld"), tables, max_damaged_share=0.5)


@pytest.mark.parametrize(
    ("ad_count", "get_keywords", "expected", "expected_is_sparse"),
    [
        pytest.param(300, lambda ad: [ad % 7, 7 + ad % 5], (600, 2, 1.0), False, id="connected"),
        pytest.param(99, lambda ad: [0, 1], (198, 2, 1.0), True, id="too_few_pairs"),
        pytest.param(300, lambda ad: [ad % 7], (300, 1, 0.0), True, id="one_keyword_per_ad"),
        pytest.param(300, lambda ad: [2 * ad, 2 * ad + 1], (600, 2, 0.0), True, id="no_common_keywords"),
        pytest.param(300, lambda ad: [0, 1] if ad < 75 else [2], (375, 1, 0.25), True, id="few_connected"),
    ],
)
def test_compute_sparsity_counts_connected_ads(ad_count, get_keywords, expected, expected_is_sparse):
    links = RaggedArray.from_lists([get_keywords(ad) for ad in range(ad_count)])
    graph = SimpleNamespace(
        get_edges=lambda _relation: links, get_keyword_statistic=lambda _name: np.bincount(links.values)
    )
    statistics = compute_sparsity(graph)
    assert statistics == SparsityStatistics(*expected)
    assert statistics.is_sparse == expected_is_sparse


@hypothesis_settings
@given(count=st.integers(1, 10**7), limit=st.integers(1, 500))
def test_even_sample_covers_range_without_duplicates(count, limit):
    indices = sample_evenly(np.arange(count), limit).tolist()
    assert len(set(indices)) == len(indices) == min(count, limit)
    assert min(indices) == 0
    spacing = count / len(indices)
    assert count - spacing - 1 <= max(indices) < count


@pytest.mark.slow
def test_list_dropped_input_counts_each_keyword_under_one_reason(graph_with_withheld_keywords):
    damaged, contact, blocked, private = list_dropped_input(graph_with_withheld_keywords)
    assert (damaged.label, damaged.size) == ("Rows of ad_clicks.parquet", 1)
    assert [contact.size, blocked.size, private.size] == [1, 2, 3]
    assert "e-mail" in contact.reason
    assert "negative keyword" in blocked.reason
    assert "single session" in private.reason


@pytest.mark.slow
def test_list_dropped_input_merges_damage_groups_beyond_limit(graph_with_withheld_keywords, monkeypatch):
    monkeypatch.setattr(dropped_input, "MAX_DAMAGE_GROUPS", 0)
    first_group = list_dropped_input(graph_with_withheld_keywords)[0]
    assert (first_group.label, first_group.size) == ("Other rows", 1)


@pytest.mark.slow
def test_plot_eligible_keywords_omits_withheld_keywords(graph_with_withheld_keywords):
    svg = plot_eligible_keywords(graph_with_withheld_keywords).svg
    assert re.findall(r">(\d+)</text>", svg) == ["10", "4", "3", "1"]
