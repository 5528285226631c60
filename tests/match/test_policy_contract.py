"""No method returns an (ad, keyword) pair that `EligibilityPolicy.check_keywords` refuses.

Each method is asked for as many keywords as it can return, so that a refused keyword cannot hide below the
end of a list.
"""

import numpy as np
import pytest

from hetmatch_tf.core.settings import MAX_TOP_K, SuggestSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.evaluate import baselines
from hetmatch_tf.export.saved_model import export_saved_model
from hetmatch_tf.policy.eligibility import Eligibility
from hetmatch_tf.query import Query
from tests.support import call_signature

REFUSALS_WITHOUT_HISTORY = {
    Eligibility.CONTACT_DETAILS,
    Eligibility.GLOBAL_NEGATIVE,
    Eligibility.AD_NEGATIVE,
    Eligibility.PRIVATE_QUERY,
}


@pytest.fixture(scope="module")
def graph(recommender):
    return recommender.graph


@pytest.fixture(scope="module")
def ad_nodes(graph):
    """Every ad that has negative keywords, and a sample of the others."""
    all_nodes = np.arange(graph.counts["ad"])
    has_negatives = graph.policy.create_scope(all_nodes).negative_rules.lengths > 0
    return np.flatnonzero(has_negatives | (all_nodes % 15 == 0))


@pytest.fixture(scope="module")
def ads(graph, ad_nodes):
    """(ad_id, title, category) of each of `ad_nodes`, and then of new ads with the same texts."""
    table = graph.ads[ad_nodes].select("ad_id", "title", "category").fill_null("")
    new_ads = [("new", title, category) for _, title, category in table.rows()[::4] if title]
    return table.rows() + new_ads


def check_keyword_lists(graph, ad_ids, keyword_lists, exclude):
    """Returns the distinct reason codes of each ad's keywords."""
    pair_ad_ids = []
    pair_keywords = []
    for ad_id, keywords in zip(ad_ids, keyword_lists, strict=True):
        assert len(keywords) > 0
        pair_ad_ids += [ad_id] * len(keywords)
        pair_keywords += list(keywords)
    return set(graph.policy.check_keywords(pair_ad_ids, pair_keywords, exclude))


def get_ad_ids(ads):
    return [ad_id for ad_id, _, _ in ads]


@pytest.mark.parametrize(
    ("exclude", "history_code"), [("bid", Eligibility.ALREADY_BID), ("seen", Eligibility.ALREADY_SEEN)]
)
def test_candidate_sets_have_every_kind_of_refusal(graph, ad_nodes, exclude, history_code):
    """Without such pairs, the other tests of this module could not fail."""
    texts = graph.read_ids("keyword")
    keyword_lists = [texts.gather(graph.category_keywords[graph.ad_categories[node]]) for node in ad_nodes]
    codes = check_keyword_lists(graph, graph.read_ids("ad").gather(ad_nodes), keyword_lists, exclude)
    assert codes == {Eligibility.ELIGIBLE, history_code, *REFUSALS_WITHOUT_HISTORY}


@pytest.mark.parametrize("exclude", ["bid", "seen", "none"])
@pytest.mark.parametrize("rank", [True, False])
def test_recommender_returns_only_eligible_pairs(recommender, graph, ads, rank, exclude):
    queries = [Query(*ad, top_k=MAX_TOP_K, exclude=exclude, rank=rank) for ad in ads]
    keyword_lists = [table["keyword"] for table in recommender.suggest_tables(queries)]
    assert check_keyword_lists(graph, get_ad_ids(ads), keyword_lists, exclude) == {Eligibility.ELIGIBLE}


@pytest.mark.parametrize("rank", [True, False])
def test_recommender_scores_exactly_the_eligible_requested_keywords(recommender, graph, ads, rank):
    keywords = graph.read_ids("keyword").to_list()
    sampled_ads = ads[::5]
    tables = recommender.suggest_tables([Query(*ad, keywords=keywords, rank=rank) for ad in sampled_ads])
    # The ranker scores another advertiser's private query as it does any new text.
    scored_codes = {Eligibility.ELIGIBLE, Eligibility.PRIVATE_QUERY} if rank else {Eligibility.ELIGIBLE}
    seen_codes = set()
    for ad_id, table in zip(get_ad_ids(sampled_ads), tables, strict=True):
        codes = graph.policy.check_keywords([ad_id] * len(keywords), keywords)
        pairs = list(zip(keywords, codes, strict=True))
        assert sorted(table["keyword"]) == sorted(text for text, code in pairs if code in scored_codes)
        logged_keywords = table.filter(source="logs")["keyword"]
        assert sorted(logged_keywords) == sorted(text for text, code in pairs if code == Eligibility.ELIGIBLE)
        seen_codes.update(codes)
    assert seen_codes >= REFUSALS_WITHOUT_HISTORY


@pytest.mark.parametrize(
    "create_method", [baselines.create_popularity_method, baselines.create_term_match_method]
)
def test_baseline_returns_only_eligible_pairs(graph, ad_nodes, create_method):
    keyword_nodes = create_method(graph, MAX_TOP_K)(ad_nodes)
    texts = graph.read_ids("keyword")
    keyword_lists = [texts.gather(keyword_nodes[row]) for row in range(len(ad_nodes))]
    ad_ids = graph.read_ids("ad").gather(ad_nodes)
    assert check_keyword_lists(graph, ad_ids, keyword_lists, "seen") == {Eligibility.ELIGIBLE}


def test_saved_model_returns_only_eligible_pairs(recommender, graph, ads, tmp_path):
    settings = SuggestSettings(top_k=MAX_TOP_K, exclude="seen")
    export_saved_model(recommender.matcher, str(tmp_path), settings, with_scann=False)
    saved_model = tf.saved_model.load(str(tmp_path))
    rankings = call_signature(saved_model.signatures["serving_default"], ads)
    assert check_keyword_lists(graph, get_ad_ids(ads), rankings, "seen") == {Eligibility.ELIGIBLE}
