import numpy as np
import polars as pl
import pytest
import scipy.sparse

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.graph.build.candidate_sets import find_confidence_threshold, merge_memberships
from hetmatch_tf.graph.store import TRAIN, Graph
from tests.support import build_rows, build_test_graph, read_logs


@pytest.fixture(scope="module")
def graph(logs_directory, tmp_path_factory):
    """The training variant of logs in which a quarter of the ads, and all keywords, lack a category."""
    tables = read_logs(logs_directory)
    keeps_category = pl.int_range(pl.len()) % 4 > 0
    reduced_tables = {
        "ads": tables["ads"].drop("item_id").with_columns(pl.when(keeps_category).then("category")),
        "ad_clicks": tables["ad_clicks"],
        "keywords": tables["keywords"].select("keyword"),
    }
    return Graph(build_test_graph(tmp_path_factory.mktemp("categories"), reduced_tables).directory, TRAIN)


def get_ad_category_names(graph):
    names = np.array(graph.classifier.names)[graph.ad_categories]
    return dict(zip(graph.read_ids("ad"), names, strict=True))


@pytest.mark.slow
def test_candidate_sets_cover_validation_pairs(graph):
    pairs = graph.get_target_pairs(validation=True).select("ad", "keyword").rows()
    assert len(pairs) > 200
    is_covered = [keyword in graph.category_keywords[graph.ad_categories[ad]] for ad, keyword in pairs]
    assert np.mean(is_covered) >= 0.95
    # Giving every keyword to every category would also cover them.
    assert graph.category_keywords.lengths.mean() < 0.7 * graph.counts["keyword"]


@pytest.mark.slow
def test_classifier_recovers_removed_ad_categories(graph, logs_directory):
    ads = read_logs(logs_directory)["ads"]
    expected = ads.select("ad_id", pl.col("category").str.to_lowercase()).drop_nulls().rows()
    actual = get_ad_category_names(graph)
    assert np.mean([actual[ad_id] == name for ad_id, name in expected]) > 0.98


def test_ad_category_is_predicted_from_title_then_description_and_keywords(tmp_path):
    ads = build_rows(
        "ad_id title description category",
        ("sofa1", "sofa", None, "Furniture"),
        ("sofa2", "sofa", None, "Furniture"),
        ("kettle", "kettle", None, "Kitchen"),
        ("by_title", "kettle", "sofa sofa sofa", None),
        ("by_description", None, "kettle", None),
        ("by_keyword", None, None, None),
        ("without_votes", "zebra", None, None),
    )
    clicks = build_rows("ad_id keyword", ("by_keyword", "kettle"), ("by_title", "sofa"), ("sofa1", "sofa"))
    categories = get_ad_category_names(build_test_graph(tmp_path, {"ads": ads, "ad_clicks": clicks}))
    assert {categories[ad_id] for ad_id in ("by_title", "by_description", "by_keyword")} == {"kitchen"}
    assert categories["without_votes"] == "furniture"


def test_keyword_without_clicks_is_candidate_in_each_likely_category(tmp_path):
    products = {"kettle": "kitchen", "lamp": "lighting", "sofa": "furniture"}
    ads = [(f"{name}{index}", name, category) for name, category in products.items() for index in range(2)]
    tables = {
        "ads": build_rows("ad_id title category", *ads),
        "ad_clicks": build_rows("ad_id keyword", *[(ad_id, title) for ad_id, title, _ in ads]),
        "keywords": build_rows("keyword", ("sofa lamp",)),
    }
    graph = build_test_graph(tmp_path, tables)
    keyword = graph.keywords["keyword"].index_of("sofa lamp")
    names = [
        name for index, name in enumerate(graph.classifier.names) if keyword in graph.category_keywords[index]
    ]
    assert sorted(names) == ["furniture", "lighting"]


def test_merge_memberships_prefers_logs_and_defaults_to_first_prediction():
    logged_counts = scipy.sparse.csr_array(np.array([[0, 3], [0, 0], [0, 0]]))
    predictions = RaggedArray.from_lengths([2, 2, 2], [0, 1, 1, 0, 1, 0], [1, 0.25, 1, 0.5, 0, 0])
    memberships = merge_memberships(logged_counts, predictions).sort("keyword", "category")
    assert memberships.rows() == [(0, 0, 1), (0, 1, 1), (1, 0, 0.5), (1, 1, 1), (2, 1, 1)]


@pytest.mark.parametrize(
    ("pair_count", "expected_threshold"),
    [
        (100, 903),  # 97 pairs have a higher confidence.
        (2000, 2),  # Only 1,000 pairs are reachable, and 998 of them have a higher confidence.
        (0, 1),
    ],
)
def test_find_confidence_threshold_reaches_coverage_target(pair_count, expected_threshold):
    keywords = np.arange(1000)
    memberships = pl.DataFrame({"keyword": keywords, "category": 0, "confidence": 1000.0 - keywords})
    pairs = pl.DataFrame({"keyword": np.arange(pair_count), "category": np.zeros(pair_count, np.int32)})
    assert find_confidence_threshold(memberships, pairs) == expected_threshold
