import itertools

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.ad_directory import AdDirectory
from hetmatch_tf.policy.business_rules import BusinessRules
from hetmatch_tf.policy.eligibility import Eligibility, EligibilityPolicy
from hetmatch_tf.policy.keyword_caps import SlotRequests, allocate_slots
from hetmatch_tf.policy.negatives import Negatives
from hetmatch_tf.policy.rule_patterns import KeywordPairs
from hetmatch_tf.policy.rules_file import parse_rules

ADS = pl.DataFrame(
    {
        "ad_id": ["kettle-ad", "toy-ad", "rival-ad"],
        "advertiser_id": ["acme", "acme", "zenith"],
        "category": ["Home > Kitchen", "Toys", "Home"],
    }
)
KEYWORDS = pl.DataFrame(
    {
        "keyword": ["kettle", "kettles", "tea pot", "free kettle", "aunt's kettle"],
        "searches": [500, 20, None, 900, 1],
        "contact": False,
        "blocked": [False, False, False, True, False],
        "known": True,
        "offered": [True, True, True, False, False],
    }
)
GROUPS = np.array([0, 0, 2, 3, 4], np.int32)
NO_TEXTS = pl.Series(dtype=pl.String)


def create_policy(text, caps=None):
    rules = BusinessRules(parse_rules(text, "r.toml"), KEYWORDS, GROUPS, caps)
    no_edges = RaggedArray.create_empty(len(ADS))
    negatives = Negatives.from_table(None, ADS["ad_id"], KEYWORDS["keyword"])
    return EligibilityPolicy(AdDirectory(ADS), KEYWORDS, negatives, no_edges, no_edges, business_rules=rules)


def list_eligible(policy, ad_id):
    keywords = [*KEYWORDS["keyword"], "red kettle"]
    codes = policy.check_keywords([ad_id] * len(keywords), keywords)
    return [keyword for keyword, code in zip(keywords, codes, strict=True) if code == Eligibility.ELIGIBLE]


def test_allow_lists_of_one_scope_add_up_and_those_of_different_scopes_intersect():
    policy = create_policy("""
        [[rule]]
        advertiser_id = "acme"
        allow = ["tea pot"]
        [[rule]]
        advertiser_id = "acme"
        allow = ["kettle"]
        match_type = "phrase"
        [[rule]]
        category = "home"
        allow = ["kettles", "tea pot", "red kettle", "blue mug"]
    """)
    assert list_eligible(policy, "toy-ad") == ["kettle", "tea pot", "red kettle"]
    assert list_eligible(policy, "rival-ad") == ["kettles", "tea pot", "red kettle"]
    assert list_eligible(policy, "kettle-ad") == ["tea pot", "red kettle"]
    assert list_eligible(policy, None) == ["kettle", "kettles", "tea pot", "red kettle"]
    allowed = policy.business_rules.list_allowed_keywords(np.arange(3))
    assert (allowed.nodes.tolist(), allowed.texts) == ([2], ["red kettle"])


def test_negatives_and_privacy_win_over_an_allow_list():
    keywords = ["free kettle", "aunt's kettle", "jo@example.com"]
    policy = create_policy("""[[rule]]\nallow = ["free kettle", "aunt's kettle", "jo@example.com"]""")
    codes = policy.check_keywords(["toy-ad"] * 4, [*keywords, "kettle"])
    assert [code.name for code in codes] == [
        "GLOBAL_NEGATIVE",
        "PRIVATE_QUERY",
        "CONTACT_DETAILS",
        "NOT_ALLOWED",
    ]
    assert "aunt's kettle" not in policy.business_rules.list_allowed_keywords(np.arange(1)).texts


def test_highest_minimum_applies_and_an_unknown_volume_fails():
    policy = create_policy("""
        [[rule]]
        min_searches = 20
        min_score = 0.3
        [[rule]]
        category = "Toys"
        min_searches = 21
        min_score = 0.1
    """)
    assert list_eligible(policy, "kettle-ad") == ["kettle", "kettles"]
    assert list_eligible(policy, "toy-ad") == ["kettle"]
    ad_rules = policy.create_scope(np.arange(3)).business_rules
    assert policy.business_rules.get_min_scores(ad_rules).tolist() == [0.3] * 3


def test_first_boost_of_a_rule_applies_to_all_variants_and_rules_multiply():
    policy = create_policy("""
        [[rule]]
        match_type = "phrase"
        boost = { "red kettle" = 5, "kettle" = 2 }
        [[rule]]
        category = ["Home", "Home > Kitchen"]
        boost = { "kettles" = 3, "tea pot" = 0.5 }
    """)
    texts = pl.Series(["kettle", "kettles", "tea pot", "big red kettle"] * 2)
    pairs = KeywordPairs(np.repeat([0, 1], 4), np.tile([0, 1, 2, -1], 2), texts)
    log_boosts = policy.business_rules.compute_log_boosts(
        policy.create_scope(np.arange(2)).business_rules, pairs
    )
    assert np.exp(log_boosts) == pytest.approx([6, 6, 0.5, 5, 2, 2, 1, 5])


def test_full_keyword_is_refused_to_other_ads_and_a_private_query_is_never_full():
    # Key 5 is the private query. The first two ads lose "kettle", and fill their one row with the next.
    requests = SlotRequests(
        ad_nodes=np.array([0, 0, 1, 1, 2, 2]),
        keys=np.array([0, 5, 0, 2, 0, 2]),
        priorities=np.array([0.5, 0.4, 0.6, 0.1, 0.9, 0.8]),
        is_private=np.array([False, True, False, False, False, False]),
    )
    ad_rules = RaggedArray.from_lists([[0]] * 3)
    caps = allocate_slots(requests, ad_rules, np.array([1]), 1, pl.Series(["aunt's kettle"]))
    assert [caps.slots[ad].tolist() for ad in range(3)] == [[5], [2], [0]]

    policy = create_policy("[[rule]]\nmax_ads_per_keyword = 1", caps)
    assert list_eligible(policy, "rival-ad") == ["kettle", "kettles", "red kettle"]
    assert list_eligible(policy, "toy-ad") == ["tea pot", "red kettle"]
    scope = policy.create_new_ad_scope([None])
    codes = policy.check_new_texts(scope, np.zeros(3, int), pl.Series(["kettles", "aunt's kettle", "unseen"]))
    assert codes.tolist() == [Eligibility.CAP_REACHED, Eligibility.ELIGIBLE, Eligibility.ELIGIBLE]


def test_spare_slot_excludes_known_ads_but_not_new_ones():
    # Both ads list another keyword, and the first gets the spare slot of "tea pot".
    requests = SlotRequests(
        np.array([0, 0, 1, 1]), np.array([0, 2, 3, 2]), np.array([0.9, 0.5, 0.9, 0.4]), np.zeros(4, bool)
    )
    caps = allocate_slots(requests, RaggedArray.from_lists([[0]] * 3), np.array([1]), 1, NO_TEXTS)
    policy = create_policy("[[rule]]\nmax_ads_per_keyword = 1", caps)
    codes = policy.check_keywords(["kettle-ad", "toy-ad", None], ["tea pot"] * 3)
    assert [code.name for code in codes] == ["ELIGIBLE", "CAP_REACHED", "ELIGIBLE"]


@pytest.mark.parametrize("seed", range(10))
def test_allocation_obeys_overlapping_caps_and_is_stable(seed):
    random = np.random.default_rng(seed)
    ad_count, keyword_count, top_k = 12, 8, 3
    caps = random.integers(1, 6, 3)
    in_scope = random.random((ad_count, len(caps))) < 0.6
    scores = random.random((ad_count, keyword_count))
    ads, keys = (indices.ravel() for indices in np.indices(scores.shape))
    requests = SlotRequests(ads, keys, scores.ravel(), np.zeros(len(ads), bool))
    ad_rules = RaggedArray.from_lists([np.flatnonzero(row).tolist() for row in in_scope])
    slots = allocate_slots(requests, ad_rules, caps, top_k, NO_TEXTS).slots

    has_slot = slots.to_csr_matrix(keyword_count).toarray() > 0
    assert (in_scope.T.astype(int) @ has_slot <= caps[:, np.newaxis]).all()
    slot_scores = np.where(has_slot, scores, -1)
    last_scores = np.sort(slot_scores)[:, -top_k]
    is_listed = has_slot & (slot_scores >= last_scores[:, np.newaxis])
    for ad, key in itertools.product(range(ad_count), range(keyword_count)):
        if not has_slot[ad, key] and scores[ad, key] > last_scores[ad]:
            better_ads = is_listed[:, key] & (scores[:, key] > scores[ad, key])
            assert (in_scope[better_ads].sum(axis=0) == caps)[in_scope[ad]].any()
