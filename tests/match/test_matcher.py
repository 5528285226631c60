"""`Matcher` on the shared trained model."""

import numpy as np
import pytest

from hetmatch_tf.core.ragged import RaggedArray


@pytest.fixture(scope="module")
def matcher(recommender):
    return recommender.matcher


@pytest.fixture(scope="module")
def categorized_ads(recommender):
    return recommender.graph.ads.drop_nulls("category").head(60)


def get_category_names(matcher, ads):
    return [matcher.graph.classifier.names[category] for category in ads.categories]


@pytest.mark.parametrize("field", ["title", "description"])
def test_new_ad_batch_predicts_category_from_text(matcher, categorized_ads, field):
    ads = matcher.build_new_ad_batch([{field: title} for title in categorized_ads["title"]])
    expected = categorized_ads["category"].str.to_lowercase().to_numpy()
    assert (np.array(get_category_names(matcher, ads)) == expected).sum() >= 50


def test_new_ad_batch_prefers_given_category_then_title_then_description(matcher):
    ad = {"title": "Glass kettle", "description": "Denim jacket"}
    ads = matcher.build_new_ad_batch([ad, ad | {"category": " home>lighting > LAMPS"}])
    assert get_category_names(matcher, ads) == ["home > kitchen > kettles", "home > lighting > lamps"]


def test_new_ad_in_unknown_category_falls_back_to_parent(matcher):
    categories = ["Home > Lighting > Lamps > Solar", "Home > Kitchen > No such", "No such"]
    ads = matcher.build_new_ad_batch([{"title": "glass kettle", "category": name} for name in categories])
    assert matcher.get_category_names(ads) == ["home > lighting > lamps", *["home > kitchen > kettles"] * 2]


def test_new_ad_batch_ignores_tags_of_unknown_category(matcher):
    # "Home" and "Lighting" are known tags, but the path is not a category.
    ad = {"title": "Glass kettle"}
    ads = matcher.build_new_ad_batch([ad, ad | {"category": "Home > Lighting > No such"}])
    np.testing.assert_allclose(ads.queries[1], ads.queries[0], atol=1e-5)


def test_new_ad_batch_has_words_and_terms_of_known_ad_with_same_title(matcher):
    nodes = matcher.graph.ads["title"].is_not_null().arg_true().head(20).to_numpy()
    titles = matcher.graph.ads["title"].gather(nodes)
    known_ads = matcher.build_known_ad_batch(nodes)
    new_ads = matcher.build_new_ad_batch([{"title": title, "description": "Brass lamp"} for title in titles])
    for row in range(len(nodes)):
        assert new_ads.words[row].tolist() == known_ads.words[row].tolist() != []
        assert new_ads.terms[row].tolist() == known_ads.terms[row].tolist() != []


def test_score_keywords_returns_weighted_sum_of_view_scores(matcher):
    weights = np.array(list(matcher.towers.search_view_weights.values()))
    assert len(set(weights)) > 1
    keyword_lists = [[0, 5, 9], [7]]
    ads = matcher.build_known_ad_batch(np.array([3, 4]))
    expected = [
        weights @ (queries @ matcher.keys[keyword])
        for queries, keywords in zip(ads.queries, keyword_lists, strict=True)
        for keyword in keywords
    ]
    actual = matcher.score_keywords(ads, RaggedArray.from_lists(keyword_lists))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_match_keywords_searches_with_query_of_given_view(matcher):
    ads = matcher.build_known_ad_batch(np.array([3]))
    members = matcher.index.members[ads.categories[0]]
    for view_index, view in enumerate(["click", "bid", "item"]):
        expected_scores = np.sort(matcher.keys[members] @ ads.queries[0, view_index])[::-1][:5]
        actual = matcher.match_keywords(ads, 5, RaggedArray.create_empty(1), view)
        np.testing.assert_allclose(actual.weights, expected_scores, atol=1e-4)


def test_only_ad_without_edges_familiar_text_or_category_is_unfamiliar(matcher):
    linked_nodes = np.flatnonzero(matcher.graph.get_edges("ad_link").lengths)
    assert not matcher.build_known_ad_batch(linked_nodes).is_unfamiliar.any()
    ads = [
        {"title": "!!!"},
        {"title": "Glass kettle"},
        {"title": "!!!", "category": "Home > Lighting > Lamps"},
    ]
    assert matcher.build_new_ad_batch(ads).is_unfamiliar.tolist() == [True, False, False]
