"""Negatives and blocks that name an ad, an advertiser or a category."""

import itertools
import random

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.ad_directory import AdDirectory
from hetmatch_tf.policy.eligibility import Eligibility, EligibilityPolicy
from hetmatch_tf.policy.negatives import Negatives
from hetmatch_tf.policy.rule_tables import IS_COMPILED, RULE_COLUMNS, normalize_rules
from tests.support import build_rows

CATEGORY_NAMES = ["home > kitchen", "home > kitchenware", "garden"]
ADS = build_rows(
    "ad_id advertiser_id category model_category status",
    ("a1", "acme", "Home > Kitchen", "home > kitchen", "enabled"),
    ("a2", "acme", "Home > Kitchenware", "home > kitchenware", "paused"),
    ("b1", "bolt", "Home > Kitchen > Kettles", "home > kitchen", None),
    ("b2", "bolt", None, "garden", None),
    ("unowned", None, "Garden", "garden", None),
    ("removed", "acme", "Garden", "garden", "removed"),
)
ACTIVE_AD_IDS = [ad["ad_id"] for ad in ADS[:-1]]
KEYWORDS = ["red kettle", "blue kettle", "red mug"]


def create_policy(graph_rules=(), stored_rules=(), owner_id=None):
    graph_table, stored_table = (
        normalize_rules(pl.DataFrame(list(rules), dict.fromkeys(RULE_COLUMNS, pl.String)))
        for rules in (graph_rules, stored_rules)
    )
    ads = pl.DataFrame(ADS)
    negatives = Negatives.from_table(graph_table.filter(IS_COMPILED), ads["ad_id"], pl.Series(KEYWORDS))
    is_blocked = negatives.find_globally_blocked(len(KEYWORDS))
    keywords = pl.DataFrame({"keyword": KEYWORDS, "blocked": is_blocked, "offered": ~is_blocked})
    keywords = keywords.with_columns(contact=False, known=True, private=False)
    history = RaggedArray.create_empty(len(ADS))
    policy = EligibilityPolicy(
        AdDirectory(ads, CATEGORY_NAMES), keywords, negatives, history, history, graph_table
    )
    stored_table = stored_table.with_columns(owner_id=pl.lit(owner_id, pl.String))
    policy.follow_blocks(lambda: stored_table)
    return policy


def is_new_ad_blocked(policy, row, category_index=2):
    scope = policy.create_scope_from_rows([row], np.array([category_index]))
    is_excluded = 0 in policy.get_excluded_keywords(scope, "none")[0]
    assert is_excluded == bool(policy.check_nodes(scope, RaggedArray.from_lists([[0]]))[0])
    assert is_excluded == bool(policy.check_new_texts(scope, np.array([0]), pl.Series(["red pan"]))[0])
    return is_excluded


@pytest.mark.parametrize("origin", ["graph_rules", "stored_rules"])
@pytest.mark.parametrize(
    ("scope", "expected_ids"),
    [
        ({}, ACTIVE_AD_IDS),
        ({"ad_id": "a2"}, ["a2"]),
        ({"advertiser_id": "acme"}, ["a1", "a2"]),
        ({"category": "HOME"}, ["a1", "a2", "b1"]),
        ({"category": "home>kitchen"}, ["a1", "b1"]),
        ({"category": "Home > Kitchen > Kettles"}, ["b1"]),
        ({"category": "Kitchen"}, []),
        ({"category": "Garden"}, ["b2", "unowned"]),
        ({"advertiser_id": "bolt", "category": "Home"}, ["b1"]),
        ({"ad_id": "a1", "advertiser_id": "acme", "category": "Garden"}, ["a1"]),
        ({"ad_id": "a1", "advertiser_id": "bolt"}, []),
        ({"ad_id": "unowned", "advertiser_id": "bolt"}, ["unowned"]),
    ],
)
def test_rule_applies_to_known_ads_in_its_scope(origin, scope, expected_ids):
    policy = create_policy(**{origin: [{"keyword": "red", **scope}]})
    code = Eligibility.AD_NEGATIVE if scope else Eligibility.GLOBAL_NEGATIVE
    expected_codes = [code if ad_id in expected_ids else Eligibility.ELIGIBLE for ad_id in ACTIVE_AD_IDS]
    for keyword in ("red kettle", "not a node, red"):
        assert policy.check_keywords(ACTIVE_AD_IDS, [keyword] * len(ACTIVE_AD_IDS)) == expected_codes


@pytest.mark.parametrize("origin", ["graph_rules", "stored_rules"])
@pytest.mark.parametrize(
    ("scope", "row", "expected"),
    [
        ({"advertiser_id": "acme"}, {"advertiser_id": "acme"}, True),
        ({"advertiser_id": "acme"}, {"advertiser_id": "bolt"}, False),
        ({"advertiser_id": "acme"}, {}, False),
        ({"category": "Garden"}, {}, True),
        ({"category": "Toys"}, {"category": "toys>Kites"}, True),
        ({"category": "Toys"}, {"category": "Toyshop"}, False),
        ({"ad_id": "new"}, {"ad_id": "new", "advertiser_id": "bolt"}, True),
        ({"ad_id": "new", "advertiser_id": "acme"}, {"ad_id": "new"}, True),
        ({"ad_id": "new", "advertiser_id": "acme"}, {"ad_id": "new", "advertiser_id": "acme"}, True),
        ({"ad_id": "new", "advertiser_id": "acme"}, {"ad_id": "new", "advertiser_id": "bolt"}, False),
        ({"ad_id": "a1"}, {"ad_id": "a1", "advertiser_id": "bolt"}, False),
        ({"ad_id": "unowned"}, {"ad_id": "unowned", "advertiser_id": "bolt"}, False),
    ],
)
def test_rule_applies_to_new_ads_in_its_scope(origin, scope, row, expected):
    assert is_new_ad_blocked(create_policy(**{origin: [{"keyword": "red", **scope}]}), row) == expected


@pytest.mark.parametrize("is_in_graph", [False, True])
def test_recorded_owner_hides_rules_of_ad_that_version_lacks(is_in_graph):
    rules = [{"keyword": "red", "ad_id": "absent"}]
    policy = create_policy(rules if is_in_graph else [], rules, owner_id="acme")
    rows = [{"ad_id": "absent", "advertiser_id": advertiser_id} for advertiser_id in (None, "acme", "bolt")]
    assert [is_new_ad_blocked(policy, row) for row in rows] == [True, True, False]


def test_removed_ad_is_refused_every_keyword():
    codes = create_policy().check_keywords(["removed", "removed", "a2", None], ["red mug", "pan"] * 2)
    assert codes == [Eligibility.REMOVED_AD] * 2 + [Eligibility.ELIGIBLE] * 2


def is_rule_matched(rule, ad, keyword):
    """A direct statement of the scope rules, for broad rules of one word."""
    paths = [f"{(ad[name] or '').lower()} > " for name in ("category", "model_category")]
    return (
        rule["keyword"] in keyword.split()
        and rule["ad_id"] in (None, ad["ad_id"])
        and (
            rule["advertiser_id"] in (None, ad["advertiser_id"])
            or (rule["ad_id"] and not ad["advertiser_id"])
        )
        and (
            rule["ad_id"]
            or not rule["category"]
            or any(path.startswith(f"{rule['category']} > ") for path in paths)
        )
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_rules_agree_with_direct_evaluation(seed):
    generator = random.Random(seed)
    choices = {
        "keyword": ["red", "blue", "mug", "kettle"],
        "ad_id": [None] * 5 + ACTIVE_AD_IDS,
        "advertiser_id": [None, "acme", "bolt"],
        "category": [None, "home", *CATEGORY_NAMES],
    }
    rules = [{name: generator.choice(values) for name, values in choices.items()} for _ in range(6)]
    policy = create_policy(rules[:4], rules[2:])
    pairs = list(itertools.product(range(len(ACTIVE_AD_IDS)), range(len(KEYWORDS))))
    generator.shuffle(pairs)
    expected = [any(is_rule_matched(rule, ADS[ad], KEYWORDS[node]) for rule in rules) for ad, node in pairs]

    codes = policy.check_keywords(
        [ACTIVE_AD_IDS[ad] for ad, _ in pairs], [KEYWORDS[node] for _, node in pairs]
    )
    assert [code != Eligibility.ELIGIBLE for code in codes] == expected
    excluded = policy.get_excluded_keywords(policy.create_scope(np.arange(len(ADS))), "none")
    assert [node in excluded[ad] or not policy.is_shared[node] for ad, node in pairs] == expected
