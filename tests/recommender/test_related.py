"""The ads for a keyword, similar keywords and similar ads."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf import InputError, UnknownAdError
from hetmatch_tf.query import OPERATOR, Principal, Query
from hetmatch_tf.recommender import related_search

NEW_TEXT = "a nice kettle made of glass"


def list_values(rows, name):
    return [row[name] for row in rows]


def score_all_ads(recommender, ad_ids, keyword, principal=OPERATOR):
    """Returns (ad id, suggestion) for each ad that `keywords=[keyword]` scores, best first."""
    queries = [Query(ad_id, keywords=[keyword]) for ad_id in ad_ids]
    lists = recommender.suggest_many(queries, principal=principal)
    pairs = [(ad_id, rows[0]) for ad_id, rows in zip(ad_ids, lists, strict=True) if rows]
    return sorted(pairs, key=lambda pair: (-pair[1]["score"], pair[0]))


@pytest.fixture(scope="module")
def bids(logs_directory):
    return pl.read_parquet(logs_directory / "bids.parquet")


@pytest.fixture(scope="module")
def keyword(bids):
    """The keyword with the most bids."""
    return bids["keyword"].mode().min()


@pytest.fixture(scope="module")
def own_ad_ids(ads, advertiser):
    return ads.filter(advertiser_id=advertiser.advertiser_id)["ad_id"].to_list()


@pytest.fixture(autouse=True)
def reduce_candidates(monkeypatch):
    """Makes the search select a small fraction of the 600 ads."""
    monkeypatch.setattr(related_search, "MIN_CANDIDATE_ADS", 100)


@pytest.mark.parametrize("is_logged", [True, False])
def test_ads_for_keyword_are_the_best_of_all_ads(recommender, ads, keyword, is_logged):
    text = keyword if is_logged else f"nice {keyword} for me"
    assert (text in recommender.graph.keywords["keyword"]) == is_logged
    expected = score_all_ads(recommender, ads["ad_id"].to_list(), text)[:5]
    actual = recommender.find_ads_for_keyword(np.str_(text.upper()), np.int64(5))
    assert list_values(actual, "ad_id") == [ad_id for ad_id, _ in expected]
    assert list_values(actual, "score") == pytest.approx([row["score"] for _, row in expected], abs=1e-5)
    assert list_values(actual, "rank") == [1, 2, 3, 4, 5]


def test_advertiser_gets_own_ads_with_own_reasons(recommender, keyword, advertiser, own_ad_ids):
    expected = score_all_ads(recommender, own_ad_ids, keyword, advertiser)
    actual = recommender.find_ads_for_keyword(keyword, 1000, principal=advertiser)
    assert len(actual) > 1
    assert {ad["ad_id"]: ad["reason"] for ad in actual} == {ad_id: row["reason"] for ad_id, row in expected}
    assert recommender.find_ads_for_keyword(keyword, principal=Principal("no ads")) == []


def test_exclude_omits_the_bidders(recommender, keyword, bids):
    bidder_ids = set(bids.filter(keyword=keyword)["ad_id"])
    assert bidder_ids & set(list_values(recommender.find_ads_for_keyword(keyword), "ad_id"))
    ad_ids = list_values(recommender.find_ads_for_keyword(keyword, exclude="bid"), "ad_id")
    assert len(ad_ids) == 20
    assert bidder_ids.isdisjoint(ad_ids)


@pytest.mark.parametrize("is_logged", [True, False])
def test_blocks_apply_to_ads_for_keyword(recommender, keyword, block_keyword, is_logged):
    text = keyword if is_logged else NEW_TEXT
    best_ad = recommender.find_ads_for_keyword(text)[0]
    block_keyword(text, category=best_ad["category"])
    other_ads = recommender.find_ads_for_keyword(text)
    assert len(other_ads) == 20
    assert best_ad["category"] not in list_values(other_ads, "category")
    block_keyword(text)
    assert recommender.find_ads_for_keyword(text) == []


def test_removed_ad_is_in_no_result(recommender, keyword, remove_ad):
    best_ad = recommender.find_ads_for_keyword(keyword)[0]
    assert best_ad["ad_id"] in list_values(recommender.find_similar_ads(title=best_ad["title"]), "ad_id")
    remove_ad(best_ad["ad_id"])
    assert best_ad["ad_id"] not in list_values(recommender.find_ads_for_keyword(keyword), "ad_id")
    assert best_ad["ad_id"] not in list_values(recommender.find_similar_ads(title=best_ad["title"]), "ad_id")


def test_similar_ads_share_the_category(recommender, ads):
    for ad in ads.gather_every(100).iter_rows(named=True):
        similar_ads = recommender.find_similar_ads(ad["ad_id"], top_k=5)
        assert list_values(similar_ads, "category") == [ad["category"]] * 5
        assert ad["ad_id"] not in list_values(similar_ads, "ad_id")
        assert list_values(similar_ads, "score") == sorted(list_values(similar_ads, "score"), reverse=True)


def test_similar_ads_of_an_advertiser_are_their_own(recommender, ads, advertiser, own_ad_ids):
    similar_ads = recommender.find_similar_ads(own_ad_ids[0], top_k=1000, principal=advertiser)
    assert sorted(list_values(similar_ads, "ad_id")) == sorted(own_ad_ids[1:])

    other_id = next(ad_id for ad_id in ads["ad_id"] if ad_id not in own_ad_ids)
    with pytest.raises(UnknownAdError):
        recommender.find_similar_ads(other_id, principal=advertiser)
    expected = recommender.find_similar_ads("absent", "Glass kettle", principal=advertiser)
    assert recommender.find_similar_ads(other_id, "Glass kettle", principal=advertiser) == expected


def test_similar_keywords_of_new_text_name_its_product(recommender):
    keywords = list_values(recommender.find_similar_keywords(NEW_TEXT, 5), "keyword")
    assert sum("kettle" in keyword for keyword in keywords) >= 4, keywords


def test_similar_keywords_omit_private_queries_and_the_keyword(recommender, keyword):
    texts = recommender.graph.keywords["keyword"]
    private_queries = texts.filter(~recommender.graph.policy.is_shared).to_list()
    assert private_queries
    for text in (keyword, private_queries[0]):
        rows = recommender.find_similar_keywords(text, 1000)
        spellings = {spelling for row in rows for spelling in [row["keyword"], *row["variants"]]}
        assert len(spellings) > 100
        assert spellings.isdisjoint([text, *private_queries])


def test_blocked_keyword_is_replaced(recommender, keyword, block_keyword, advertiser):
    def list_keywords(top_k, principal):
        return list_values(recommender.find_similar_keywords(keyword, top_k, principal=principal), "keyword")

    keywords = list_keywords(6, OPERATOR)
    block_keyword(keywords[0], advertiser_id=advertiser.advertiser_id)
    assert list_keywords(5, advertiser) == keywords[1:]
    assert list_keywords(5, Principal("other")) == keywords[:5]
    block_keyword(keywords[0])
    assert list_keywords(5, OPERATOR) == keywords[1:]


def test_unfamiliar_text_has_no_similar_keywords_or_ads(recommender):
    assert recommender.find_similar_keywords("Tax advice for dentists") == []
    assert recommender.find_similar_ads(title="Tax advice for dentists") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keyword": " "}, "keyword must not be blank"),
        ({"keyword": ["mug"]}, "keyword must be a string"),
        ({"keyword": "x" * 10_001}, "the limit is 10,000"),
        ({"keyword": "mug", "top_k": 0}, "top_k must be an integer from 1 to 1000"),
        ({"keyword": "mug", "exclude": "all"}, "exclude must be one of"),
    ],
)
def test_invalid_argument_is_named(recommender, arguments, message):
    with pytest.raises(InputError, match=message):
        recommender.find_ads_for_keyword(**arguments)
