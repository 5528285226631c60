"""The baselines on a graph that is small enough to rank by hand."""

import numpy as np
import pytest

from hetmatch_tf.evaluate import baselines
from tests.support import build_rows, build_test_graph

pytestmark = pytest.mark.slow

AD_COUNTS = {"sale": 9, "free mug": 8, "free pot": 7, "mug": 5, "kettle": 3, "glass kettle": 1}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """The ad "target" already has clicks from "sale", and has the negative keyword "free"."""
    clicks = [(f"ad-{index}", keyword) for keyword, count in AD_COUNTS.items() for index in range(count)]
    tables = {
        "ads": build_rows("ad_id title", ("target", "Glass kettle")),
        "ad_clicks": build_rows("ad_id keyword", *clicks, ("target", "sale")),
        "negatives": build_rows("ad_id keyword", ("target", "free")),
    }
    return build_test_graph(tmp_path_factory.mktemp("baselines"), tables)


def rank_for_target(graph, method):
    ads = np.array([graph.read_ids("ad").index_of("target")])
    return graph.read_ids("keyword").gather(method(ads)[0]).to_list()


def test_popularity_orders_unseen_keywords_by_ad_count(graph):
    assert rank_for_target(graph, baselines.create_popularity_method(graph, 2)) == ["mug", "kettle"]


def test_term_match_orders_unseen_keywords_by_title_similarity(graph):
    method = baselines.create_term_match_method(graph, 3)
    assert rank_for_target(graph, method) == ["glass kettle", "kettle", "mug"]
