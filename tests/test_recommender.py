"""The Python API on the shared trained model."""

import copy
import json

import numpy as np
import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.query import Principal, Query
from hetmatch_tf.rank.ranking import RankedKeywords
from tests.support import (
    SMALL_MODEL_SETTINGS,
    assert_same_ranking,
    get_keyword_scores,
    read_logs,
    run_in_subprocess,
)

STATISTIC_COLUMNS = ["searches", "competition", "bid_low", "bid_high"]
OTHER_ADVERTISER = Principal("another advertiser")


@pytest.fixture(scope="module")
def logs(logs_directory):
    return read_logs(logs_directory)


@pytest.fixture(scope="module")
def ads(logs):
    return logs["ads"]


@pytest.fixture(scope="module")
def stored_suggestions(model_directory):
    return pl.read_parquet(model_directory / "suggestions")


@pytest.fixture(scope="module")
def owned_ad(logs):
    """The `ads` row of an ad that has an advertiser, bids and negative keywords."""
    ads = logs["ads"].drop_nulls(["advertiser_id", "title", "category"])
    for table in ("bids", "negatives"):
        ads = ads.join(logs[table], "ad_id", "semi")
    return ads.sort("ad_id").row(0, named=True)


@pytest.fixture
def without_score_threshold(recommender, monkeypatch):
    """Keeps unlikely keywords in the lists, so that their content does not depend on the fitted threshold."""
    monkeypatch.setitem(recommender.ranking.summary, "min_score", 0)


def get_keywords(suggestions):
    return [suggestion["keyword"] for suggestion in suggestions]


def test_stored_lists_are_complete_distinct_and_sorted(
    stored_suggestions, ads, recommender, without_score_threshold
):
    lists = stored_suggestions.sort("rank").group_by("ad_id").agg("keyword", "rank", "score")
    assert set(lists["ad_id"]) == set(ads["ad_id"])
    top_k = SMALL_MODEL_SETTINGS["top_k"]
    # Only the fitted score threshold may shorten a list, and it seldom does.
    short_ad_ids = lists.filter(pl.col("rank").list.len() != top_k)["ad_id"]
    assert len(short_ad_ids) < 0.01 * len(lists)
    assert all(len(recommender.suggest(ad_id)) == top_k for ad_id in short_ad_ids)
    for _, keywords, ranks, scores in lists.rows():
        assert ranks == list(range(1, len(ranks) + 1))
        assert len(set(keywords)) == len(keywords)
        assert all(keywords)
        assert scores == sorted(scores, reverse=True)
        assert np.isfinite(scores).all()
    assert lists["keyword"].list.head(5).n_unique() > 0.9 * len(lists)


def test_stored_lists_omit_existing_bids(stored_suggestions, logs):
    assert stored_suggestions.join(logs["bids"], ["ad_id", "keyword"]).is_empty()


def test_stored_lists_equal_suggest(recommender, stored_suggestions, ads):
    for ad_id in ads["ad_id"].gather_every(40):
        stored = stored_suggestions.filter(ad_id=ad_id).to_dicts()
        assert_same_ranking(get_keyword_scores(recommender.suggest(ad_id)), get_keyword_scores(stored))


@pytest.mark.parametrize("rank", [True, False])
def test_suggest_many_result_does_not_depend_on_batch(recommender, ads, rank):
    sample = ads.gather_every(60)
    first_ad_id = sample["ad_id"][0]
    queries = [Query(ad_id, rank=rank) for ad_id in sample["ad_id"]]
    queries += [Query(title=title, rank=rank) for title in (*sample["title"], "电水壶 kettle")]
    queries += [
        Query(first_ad_id, rank=rank, exclude_keywords=["kettle", "mug"] * 50),
        Query(first_ad_id, rank=rank, top_k=3),
        Query(first_ad_id, rank=rank, exclude="seen"),
        Query(first_ad_id, rank=rank, keywords=["kettle", "mug"]),
        Query(first_ad_id, rank=not rank),
    ]
    # Reversed, so that each ad has another index in the batch than it has alone.
    batch_results = recommender.suggest_many(queries[::-1])[::-1]
    for query, batch_result in zip(queries, batch_results, strict=True):
        (single_result,) = recommender.suggest_many([query])
        assert_same_ranking(get_keyword_scores(batch_result), get_keyword_scores(single_result))


def test_suggest_many_accepts_no_queries(recommender):
    assert recommender.suggest_many([]) == []


@pytest.mark.parametrize("rank", [True, False])
@pytest.mark.parametrize(
    ("ad", "expected_word"),
    [
        ({"title": "ＧＬＡＳＳ ＫＥＴＴＬＥ"}, "kettle"),
        ({"title": "Glass kettle", "category": "No > Such"}, "kettle"),
        ({"title": "Something blue", "category": "home>lighting >LAMPS"}, "lamp"),
    ],
)
def test_suggest_follows_new_ad_title_or_given_category(recommender, ad, expected_word, rank):
    keywords = get_keywords(recommender.suggest(top_k=10, rank=rank, **ad))
    assert sum(expected_word in keyword for keyword in keywords) > 5


@pytest.mark.parametrize("rank", [True, False])
def test_suggest_does_not_guess_for_title_without_words(recommender, ads, rank):
    queries = [Query(title=ads["title"][0], rank=rank), Query(title="!!!", rank=rank)]
    titled, blank = recommender.suggest_tables(queries)
    assert blank.is_empty()
    assert len(titled) > 0


def test_unranked_suggest_returns_every_eligible_keyword_of_category(recommender, owned_ad):
    graph = recommender.graph
    node = graph.read_ids("ad").index_of(owned_ad["ad_id"])
    candidates = graph.keywords[graph.category_keywords[graph.ad_categories[node]]].filter("offered")
    codes = graph.policy.check_keywords([owned_ad["ad_id"]] * len(candidates), candidates["keyword"])
    expected = candidates["keyword"].filter(np.array(codes) == Eligibility.ELIGIBLE)

    suggestions = recommender.suggest(owned_ad["ad_id"], top_k=1000, exclude="none", rank=False)
    assert sorted(get_keywords(suggestions)) == sorted(expected)


def test_suggest_replaces_exclude_keywords_with_next_best(recommender, ads):
    ad_id = ads["ad_id"][0]
    best_keywords = get_keywords(recommender.suggest(ad_id, top_k=8, rank=False))
    excluded = [keyword.upper() for keyword in best_keywords[:3]]
    suggestions = recommender.suggest(ad_id, top_k=5, rank=False, exclude_keywords=excluded)
    assert get_keywords(suggestions) == best_keywords[3:]


@pytest.mark.parametrize("rank", [True, False])
def test_suggest_scores_each_requested_keyword_once(recommender, rank):
    ad = {"title": "Glass kettle", "rank": rank, "top_k": 1}
    suggestions = recommender.suggest(**ad, keywords=["mug", "KETTLE", "kettle", "no such keyword"])
    assert get_keywords(suggestions) == ["kettle", "mug", *["no such keyword"] * rank]
    assert recommender.suggest(**ad, keywords=[]) == []


def test_suggest_requires_text_for_unknown_id(recommender):
    with pytest.raises(hetmatch_tf.UnknownAdError, match="'unknown'"):
        recommender.suggest("unknown")
    assert recommender.suggest("unknown", "Glass kettle") == recommender.suggest(title="Glass kettle")


def test_suggest_validates_options(recommender):
    with pytest.raises(hetmatch_tf.InputError, match="top_k"):
        recommender.suggest(title="mug", top_k=0)


def test_suggestion_table_has_null_statistics_for_keyword_that_is_not_a_node(recommender):
    keywords = recommender.graph.keywords.with_row_index("node")
    keyword = keywords.drop_nulls(["searches", "bid_low"]).row(0, named=True)
    ranked = RankedKeywords(
        keywords=RaggedArray.from_lengths(
            np.array([2, 1]), np.array([-1, keyword["node"], -1]), np.array([0.75, 0.5, 0.25])
        ),
        expected_clicks=np.array([np.nan, 1.23456, 2]),
        reasons=pl.Series(["first", "second", "third"]),
        texts=pl.Series(["new text", keyword["keyword"], "other text"]),
    )
    table = recommender.build_suggestion_table(ranked)
    released_columns = ["keyword", "rank", "score", "expected_clicks", *STATISTIC_COLUMNS, "reason"]
    assert table.columns == [*released_columns, "source", "variants", "rival_brand"]
    assert table["source"].to_list() == ["composed", "logs", "composed"]
    assert table.select(released_columns).drop(STATISTIC_COLUMNS).rows() == [
        ("new text", 1, 0.75, None, "first"),
        (keyword["keyword"], 2, 0.5, 1.2346, "second"),
        ("other text", 1, 0.25, None, "third"),
    ]
    rounded_bids = [float(f"{keyword[name]:.2g}") for name in ("bid_low", "bid_high")]
    assert table.select(STATISTIC_COLUMNS).rows() == [
        (None, None, None, None),
        (keyword["searches"], keyword["bidders"], *rounded_bids),
        (None, None, None, None),
    ]


def drop_reasons(suggestions):
    """An advertiser's reasons omit the evidence from other ads, so they differ from the operator's."""
    return [{name: value for name, value in row.items() if name != "reason"} for row in suggestions]


def test_principal_owner_gets_operator_result(recommender, owned_ad):
    owner = Principal(owned_ad["advertiser_id"])
    recommender.validate_query(Query(owned_ad["ad_id"]), principal=owner)
    suggestions = recommender.suggest(owned_ad["ad_id"], principal=owner)
    assert drop_reasons(suggestions) == drop_reasons(recommender.suggest(owned_ad["ad_id"]))


@pytest.mark.parametrize("method", ["suggest", "suggest_many", "suggest_tables", "validate_query"])
def test_principal_gets_unknown_ad_error_for_ad_of_other_advertiser(recommender, owned_ad, method):
    def get_error_message(ad_id):
        arguments = {
            "suggest": ad_id,
            "suggest_many": [Query(ad_id)],
            "suggest_tables": [Query(ad_id)],
            "validate_query": Query(ad_id),
        }
        with pytest.raises(hetmatch_tf.UnknownAdError) as error:
            getattr(recommender, method)(arguments[method], principal=OTHER_ADVERTISER)
        return str(error.value).replace(ad_id, "AD_ID")

    assert get_error_message(owned_ad["ad_id"]) == get_error_message("no-such-ad")


@pytest.mark.parametrize("rank", [True, False])
@pytest.mark.usefixtures("without_score_threshold")
def test_principal_gets_no_history_or_negatives_for_ad_of_other_advertiser(recommender, owned_ad, rank):
    ad_id = owned_ad["ad_id"]
    ad = {"title": owned_ad["title"], "category": owned_ad["category"], "rank": rank, "top_k": 1000}
    suggestions = recommender.suggest(ad_id, **ad, principal=OTHER_ADVERTISER)
    assert suggestions == recommender.suggest("no-such-ad", **ad, principal=OTHER_ADVERTISER)
    assert drop_reasons(suggestions) == drop_reasons(recommender.suggest("no-such-ad", **ad))

    # The list has keywords that the owner would not get, so it does not reveal them by omission.
    keywords = get_keywords(suggestions)
    owner_codes = recommender.graph.policy.check_keywords([ad_id] * len(keywords), keywords, "bid")
    assert set(owner_codes) >= {Eligibility.AD_NEGATIVE, Eligibility.ALREADY_BID}

    all_keywords = recommender.graph.read_ids("keyword").to_list()
    scored = recommender.suggest(ad_id, **ad, keywords=all_keywords, principal=OTHER_ADVERTISER)
    assert drop_reasons(scored) == drop_reasons(
        recommender.suggest("no-such-ad", **ad, keywords=all_keywords)
    )


def test_principal_is_checked_for_each_query_of_batch(recommender, ads, owned_ad):
    other_ad_id = ads.filter(pl.col("advertiser_id") != owned_ad["advertiser_id"])["ad_id"][0]
    queries = [Query(owned_ad["ad_id"], "Glass kettle"), Query(other_ad_id, "Glass kettle")]
    own, other = recommender.suggest_many(queries, principal=Principal(owned_ad["advertiser_id"]))
    assert drop_reasons(own) == drop_reasons(recommender.suggest(owned_ad["ad_id"]))
    assert drop_reasons(other) == drop_reasons(recommender.suggest(title="Glass kettle"))


def test_principal_cannot_read_ad_without_advertiser(recommender, owned_ad):
    ad_id = owned_ad["ad_id"]
    anonymous = copy.copy(recommender)
    anonymous.graph = copy.copy(recommender.graph)
    anonymous.graph.ads = recommender.graph.ads.with_columns(advertiser_id=pl.lit(None, pl.String))
    assert anonymous.find_ad_node(ad_id) == recommender.graph.read_ids("ad").index_of(ad_id)
    for advertiser_id in (owned_ad["advertiser_id"], ad_id, ""):
        assert anonymous.find_ad_node(ad_id, principal=Principal(advertiser_id)) == -1


def test_run_rejects_unknown_setting_before_writing(tmp_path):
    with pytest.raises(hetmatch_tf.InputError, match="Did you mean 'top_k'"):
        hetmatch_tf.run(tmp_path / "logs", tmp_path / "out", topk=5)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.extended
def test_api_works_in_program_that_uses_keras_3(logs_directory, tmp_path):
    code = """
        import json, sys
        import keras, tensorflow as tf
        caller_model = tf.keras.Sequential([keras.layers.Dense(1)])

        import hetmatch_tf
        settings = {"steps": 5, "width": 8, "latent": 2, "metapaths": "item", "views": "click"}
        hetmatch_tf.run(sys.argv[1], sys.argv[2], ranker="none", **settings)
        print(json.dumps(hetmatch_tf.load(sys.argv[2]).suggest(title="Glass kettle", top_k=5)))

        assert keras.__version__.startswith("3")
        assert isinstance(tf.keras.Sequential(), type(caller_model))
        caller_model(tf.ones([1, 1]))
    """
    assert len(json.loads(run_in_subprocess(code, logs_directory, tmp_path / "out"))) == 5


def test_build_suggestion_table_lists_variants_and_sums_their_searches(recommender, logs):
    searches = dict(logs["keywords"].select("keyword", "searches").rows())
    texts = recommender.graph.keywords["keyword"]
    nodes = texts.is_in(list(searches)).arg_true()[:4].to_list()
    ranked = RankedKeywords(
        RaggedArray.from_lists([nodes[:2]]), None, pl.Series(["r", "r"]), texts[nodes[:2]]
    )
    table = recommender.build_suggestion_table(ranked, RaggedArray.from_lists([[], nodes[2:]]))
    assert table["variants"].to_list() == [[], texts[nodes[2:]].to_list()]
    expected = [searches[texts[nodes[0]]], sum(searches[text] for text in texts[nodes[1:]])]
    assert table["searches"].to_list() == expected


@pytest.mark.usefixtures("without_score_threshold")
def test_rival_brand_matches_brands_of_logs(recommender, ads):
    brands = set(ads["brand"].drop_nulls().str.to_lowercase())
    branded_ads = ads.drop_nulls("brand").head(10).to_dicts()
    known_queries = [Query(ad["ad_id"], top_k=200) for ad in branded_ads]
    new_queries = [Query(title=ad["title"], brand=ad["brand"], top_k=200) for ad in branded_ads]
    rival_count = 0
    for ad, rows in zip(2 * branded_ads, recommender.suggest_many(known_queries + new_queries), strict=True):
        rival_brands = brands - {ad["brand"].lower()}
        expected = [not rival_brands.isdisjoint(row["keyword"].split()) for row in rows]
        assert [row["rival_brand"] for row in rows] == expected
        rival_count += sum(expected)
    assert rival_count > 20
