import itertools

import polars as pl
import pytest

from tests.support import build_rows, build_test_graph, get_named_edges

CATEGORY_SIZES = {"tea": 12, "mugs": 8, "lamps": 5, None: 3}


def create_tables():
    ads = [(f"{name}{index}", name) for name, size in CATEGORY_SIZES.items() for index in range(size)]
    pairs = [(ad_id, keyword) for ad_id, name in ads for keyword in (f"{name} {ad_id[-1]}", "sale")]
    pairs += [("lamps0", "gift"), ("lamps1", "gift"), ("tea0", "gift")]
    return {
        "ads": pl.DataFrame(build_rows("ad_id category", *ads)).with_columns(title="ad_id"),
        "ad_clicks": build_rows("ad_id keyword", *pairs),
    }


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return build_test_graph(tmp_path_factory.mktemp("categories"), create_tables(), min_shards=3)


@pytest.fixture(scope="module")
def uncategorized_graph(tmp_path_factory):
    tables = create_tables()
    tables["ads"] = tables["ads"].drop("category")
    return build_test_graph(tmp_path_factory.mktemp("no_categories"), tables)


def test_ads_are_numbered_by_category_with_uncategorized_ones_last(graph):
    runs = [(name, len(list(ads))) for name, ads in itertools.groupby(graph.ads["category"])]
    assert runs == list(CATEGORY_SIZES.items())


def test_keyword_is_numbered_with_category_of_most_of_its_ads(graph):
    categories = {"sale": "tea", "gift": "lamps"}
    names = [categories.get(keyword, keyword.split()[0]) for keyword in graph.read_ids("keyword")]
    assert [name for name, _ in itertools.groupby(names)] == ["tea", "mugs", "lamps", "none"]


def test_categories_do_not_change_order_of_tied_neighbours(graph, uncategorized_graph):
    def list_ads(source):
        edges = get_named_edges(source, "keyword_click", "keyword", "ad")
        return [ad_id for keyword, ad_id in edges if keyword == "sale"]

    assert list_ads(graph) == list_ads(uncategorized_graph) != graph.read_ids("ad").to_list()


def test_categories_do_not_change_sample_of_ads(graph, uncategorized_graph):
    def sample_ids(source):
        ads = source.ads.with_row_index("ad")
        return set(source.sample_ads(pl.concat([ads, ads]), 9)["ad_id"])

    assert sample_ids(graph) == sample_ids(uncategorized_graph)
    assert len(sample_ids(graph)) == 9


def test_texts_follow_their_nodes(graph):
    nodes = graph.ads.with_row_index()["index"].to_numpy().astype(int)
    assert graph.read_raw_texts("ad", nodes)["title"].to_list() == graph.read_ids("ad").to_list()
    first_words = graph.vocabulary.words[graph.get_texts("ad").title.truncate_rows(1).values]
    assert first_words.to_list() == graph.ads["category"].fill_null("none").to_list()
