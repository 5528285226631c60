import dataclasses
import itertools

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.ad_directory import AdDirectory
from hetmatch_tf.policy.eligibility import Eligibility, EligibilityPolicy
from hetmatch_tf.policy.keyword_flags import add_eligibility_flags
from hetmatch_tf.policy.negatives import Negatives
from tests.support import build_rows, run_in_subprocess

AD_IDS = ["shop", "rival"]
KEYWORDS = ["kettle", "tea pot", "used kettle", "free kettle", "jo@example.com", "aunt's kettle", "held out"]
NEGATIVES = build_rows(
    "ad_id keyword match_type",
    (None, "free", None),
    ("shop", "used", "broad"),
    ("planned", "tea pot", "phrase"),
)


def create_policy(has_rule_text=True):
    """`shop` bids on "kettle" and has clicks from "tea pot". Only `rival` received "aunt's kettle"."""
    ad_ids = pl.Series(AD_IDS)
    negatives = Negatives.from_table(pl.DataFrame(NEGATIVES), ad_ids, pl.Series(KEYWORDS))
    keywords = pl.DataFrame({"keyword": KEYWORDS}).with_columns(
        text="keyword",
        blocked=negatives.find_globally_blocked(len(KEYWORDS)),
        listed=False,
        has_pairs=pl.when(pl.col("keyword") != "held out").then(True),
        private=pl.col("keyword") == "aunt's kettle",
    )
    return EligibilityPolicy(
        AdDirectory(ad_ids.to_frame("ad_id")),
        add_eligibility_flags(keywords),
        negatives if has_rule_text else dataclasses.replace(negatives, rules=None),
        bid_keywords=RaggedArray.from_lists([[0], []]),
        seen_keywords=RaggedArray.from_lists([[0, 1, 2], [5]]),
    )


CASES = [
    ("shop", "  KETTLE ", "none", Eligibility.ELIGIBLE),
    ("shop", "kettle", "bid", Eligibility.ALREADY_BID),
    ("shop", "tea pot", "bid", Eligibility.ELIGIBLE),
    ("shop", "tea pot", "seen", Eligibility.ALREADY_SEEN),
    ("rival", "kettle", "seen", Eligibility.ELIGIBLE),
    ("shop", "used kettle", "seen", Eligibility.AD_NEGATIVE),
    ("rival", "used kettle", "none", Eligibility.ELIGIBLE),
    ("planned", "tea pot", "none", Eligibility.AD_NEGATIVE),
    (None, "tea pot", "seen", Eligibility.ELIGIBLE),
    (None, "free kettle", "none", Eligibility.GLOBAL_NEGATIVE),
    ("rival", "jo@example.com", "none", Eligibility.CONTACT_DETAILS),
    ("rival", "aunt's kettle", "none", Eligibility.ELIGIBLE),
    ("shop", "aunt's kettle", "none", Eligibility.PRIVATE_QUERY),
    (None, "aunt's kettle", "none", Eligibility.PRIVATE_QUERY),
    ("shop", "held out", "none", Eligibility.NOT_IN_VARIANT),
    # Text that is not a keyword node.
    ("shop", "copper kettle", "seen", Eligibility.ELIGIBLE),
    ("shop", "Copper kettle, used", "none", Eligibility.AD_NEGATIVE),
    ("rival", "copper kettle, used", "none", Eligibility.ELIGIBLE),
    ("planned", "red tea pot", "none", Eligibility.AD_NEGATIVE),
    ("planned", "pot for tea", "none", Eligibility.ELIGIBLE),
    ("shop", "free used mug", "none", Eligibility.GLOBAL_NEGATIVE),
    ("shop", "free mug 415-555-0123", "none", Eligibility.CONTACT_DETAILS),
]


@pytest.mark.parametrize("exclude", ["none", "bid", "seen"])
def test_check_keywords_returns_reason_codes(exclude):
    ad_ids, keywords, _, expected = zip(*(case for case in CASES if case[2] == exclude), strict=True)
    assert create_policy().check_keywords(ad_ids, keywords, exclude) == list(expected)


@pytest.mark.parametrize("exclude", ["none", "bid", "seen"])
def test_search_tables_agree_with_reason_codes(exclude):
    policy = create_policy()
    excluded = policy.get_excluded_keywords(policy.create_scope(np.array([0, 1, -1])), exclude)
    pairs = list(itertools.product(np.flatnonzero(policy.is_shared), [0, 1, -1]))
    keyword_nodes, ad_nodes = np.array(pairs).T
    is_eligible = policy.check_pairs(ad_nodes, keyword_nodes, exclude) == Eligibility.ELIGIBLE
    assert is_eligible.tolist() == [keyword not in excluded[ad % 3] for keyword, ad in pairs]
    assert policy.is_shared.tolist() == [True, True, True, False, False, False, False]


def test_own_queries_are_not_private_but_still_obey_negatives():
    codes = create_policy().check_pairs(np.array([0, 0]), np.array([5, 2]), own_queries=True)
    assert codes.tolist() == [Eligibility.ELIGIBLE, Eligibility.AD_NEGATIVE]


def test_new_text_is_refused_when_rule_text_is_not_stored():
    codes = create_policy(has_rule_text=False).check_keywords(["rival"] * 2, ["kettle", "copper kettle"])
    assert codes == [Eligibility.ELIGIBLE, Eligibility.NEGATIVES_UNAVAILABLE]


def test_negatives_survive_save_and_load(tmp_path):
    create_policy().negatives.save(str(tmp_path))
    negatives = Negatives.load(str(tmp_path))
    assert negatives.rules.rows() == [
        ("free", None, True),
        ("tea pot", "phrase", False),
        ("used", "broad", False),
    ]
    assert negatives.rules_by_future_ad == {"planned": [1]}
    assert negatives.rules_by_ad[0].tolist() == [2]
    assert negatives.keywords_by_rule[2].tolist() == [2]


def test_invalid_arguments_are_rejected():
    policy = create_policy()
    assert policy.check_keywords([], []) == []
    with pytest.raises(IndexError, match="-1"):
        policy.check_pairs(np.array([0]), np.array([-1]))
    with pytest.raises(ValueError, match="not 'all'"):
        policy.check_keywords(["shop"], ["kettle"], "all")
    with pytest.raises(ValueError, match="ad_ids has 1 values and keywords has 2"):
        policy.check_keywords(["shop"], ["kettle", "mug"])


@pytest.mark.slow
def test_policy_does_not_import_tensorflow():
    code = "import sys, hetmatch_tf.policy.eligibility; print('tensorflow' in sys.modules)"
    assert run_in_subprocess(code).strip() == "False"
