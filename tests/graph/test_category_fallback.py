import numpy as np
import pytest

from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.category_paths import CategoryPathTable
from hetmatch_tf.graph.category_fallback import CategoryFallback
from tests.support import build_rows, build_test_graph

IS_SEARCHABLE_BY_NAME = {
    "toys": True,
    "home > kitchen > kettles": True,
    "home > kitchen > pans": True,
    "home > kitchen > woks": False,
    "home > kitchen tools": True,
    "toys > kites": False,
    "garden": False,
}
NAMES = list(IS_SEARCHABLE_BY_NAME)


@pytest.fixture(scope="module")
def fallback():
    return CategoryFallback(NAMES, np.array(list(IS_SEARCHABLE_BY_NAME.values())))


@pytest.mark.parametrize(
    ("name", "votes", "expected"),
    [
        ("toys", {"home > kitchen > pans": 9}, "toys"),
        ("toys > kites", {"home > kitchen > pans": 9}, "toys"),
        ("toys > unknown > unknown > unknown", {"home > kitchen > pans": 9}, "toys"),
        ("home > kitchen > woks", {"home > kitchen > pans": 1, "toys": 3}, "home > kitchen > pans"),
        ("home > kitchen > woks", {"home > kitchen > pans": 1, "toys": 5}, "toys"),
        ("home > kitchen", {"home > kitchen > pans": 1, "home > kitchen tools": 2}, "home > kitchen > pans"),
        ("home > kitchen > unknown", {}, "home > kitchen > kettles"),
        ("garden", {"garden": 9, "home > kitchen tools": 1}, "home > kitchen tools"),
        ("unknown", {"toys > kites": 9, "home > kitchen > pans": 1}, "toys"),
        ("", {"home > kitchen > pans": 1}, "home > kitchen > pans"),
        ("", {}, "toys"),
    ],
)
def test_category_falls_back_to_ancestor_or_prediction(fallback, name, votes, expected):
    path = fallback.find_path(name)
    assert CategoryPathTable(fallback).find_paths(tf.constant([name])).numpy().tolist() == [path]
    vote_matrix = tf.constant([[votes.get(category, 0) for category in NAMES]], tf.float32)
    (category,) = fallback.select_categories(tf.constant([path]), vote_matrix)
    assert NAMES[category] == expected


def test_every_category_is_kept_if_none_is_searchable():
    fallback = CategoryFallback(["a", "b"], np.zeros(2, bool))
    assert fallback.select_categories(tf.constant([1, 0]), tf.zeros([2, 2])).numpy().tolist() == [1, 0]


def test_known_ad_without_category_clicks_searches_fallback_and_keeps_its_candidates(tmp_path):
    ads = build_rows(
        "ad_id title category",
        ("kettle", "glass kettle", "Home > Kettles"),
        ("toy", "wooden train", "Toys"),
        ("kite", "kite", "Toys > Kites"),
        ("teapot", "glass teapot", "Home > Teapots"),
        ("offer", "wooden train set", "Offers"),
        ("lamp", "lamp", "Lamps"),
    )
    tables = {
        "ads": ads,
        "ad_clicks": build_rows("ad_id keyword", ("kettle", "glass kettle"), ("toy", "wooden train")),
        "bids": build_rows("ad_id keyword", ("teapot", "teapot")),
        "keywords": build_rows("keyword category", ("lamp", "Lamps"), ("kite", None)),
    }
    graph = build_test_graph(tmp_path, tables)
    categories = dict(zip(graph.read_ids("ad"), graph.ad_categories.tolist(), strict=True))
    assert {ad_id: graph.classifier.names[category] for ad_id, category in categories.items()} == {
        "kettle": "home > kettles",
        "toy": "toys",
        "kite": "toys",
        "teapot": "home > kettles",
        "offer": "toys",
        "lamp": "lamps",
    }
    keywords = graph.read_ids("keyword")
    assert set(keywords[graph.shared_category_keywords[categories["kite"]]]) == {"kite", "wooden train"}
    assert set(keywords[graph.shared_category_keywords[categories["teapot"]]]) == {"teapot", "glass kettle"}
    assert graph.ads.filter(ad_id="kite")["category"].item() == "Toys > Kites"
