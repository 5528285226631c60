"""Which queries and bid statistics reach other advertisers."""

import pytest

from hetmatch_tf.policy.eligibility import Eligibility
from tests.support import build_rows, build_test_graph

# Ads a1 and a2 have one owner. The `ads` table lacks u1 and u2.
OWNERS = {"a1": "a", "a2": "a", "b1": "b", "c1": "c", "ownerless": None}
# For each query: its (ad_id, count, session_id) rows, and whether it is shared in the logs of several
# advertisers and in those of one owner.
CASES = {
    "red dress for jane doe wedding": ([("a1", 1, None)], False, True),
    "many clicks for one advertiser": ([("a1", 500, None), ("a2", 500, None)], False, True),
    "one page": ([("a1", 2, None), ("b1", 1, None)], False, True),
    "nine clicks": ([("a1", 5, None), ("b1", 4, None)], False, True),
    "ten clicks": ([("a1", 5, None), ("b1", 5, None)], True, True),
    "unknown owners": (
        [("a1", 9, None), ("u1", 9, None), ("u2", 9, None), ("ownerless", 9, None)],
        False,
        True,
    ),
    "impressions for a rival": ([("a1", 50, None), ("b1", 0, None)], False, True),
    "one session": ([("a1", 5, "s1"), ("a2", 5, "s1"), ("b1", 5, "s1")], False, False),
    "two sessions": ([("a1", 1, "s2"), ("a1", 1, "s3")], True, True),
    "a session and a click": ([("a1", 1, "s4"), ("b1", 1, None)], False, False),
    "a session and a report": ([("a1", 1, "s5"), ("b1", 30, None)], False, True),
    "a session and two reports": ([("a1", 1, "s6"), ("a1", 30, None), ("b1", 30, None)], True, True),
    "listed": ([("a1", 1, None)], True, True),
    "listed with one session": ([("a1", 1, "s7")], False, False),
    "bid": ([("a1", 1, "s8")], True, True),
    "auctioned": ([("a1", 1, None)], False, True),
}


@pytest.mark.parametrize("owners", ["several", "one and unnamed", "one", "none"])
def test_query_is_shared_only_with_evidence_of_several_people(tmp_path, owners):
    advertiser_ids = {"several": OWNERS, "one": dict.fromkeys(OWNERS, "a"), "none": dict.fromkeys(OWNERS)}
    advertiser_ids["one and unnamed"] = dict.fromkeys(OWNERS) | {"a1": "a", "a2": "a"}
    clicks = [(query, *row) for query, (rows, _, _) in CASES.items() for row in rows]
    tables = {
        "ads": build_rows("ad_id advertiser_id", *advertiser_ids[owners].items()),
        "ad_clicks": build_rows("keyword ad_id count session_id", *clicks),
        "keywords": [{"keyword": "listed"}, {"keyword": "listed with one session"}],
        "bids": [{"ad_id": "b1", "keyword": "bid"}],
        "auctions": [{"auction_id": "1", "keyword": "auctioned"}],
    }
    policy = build_test_graph(tmp_path, tables).policy

    is_shared = {query: case[2 if owners in ("one", "none") else 1] for query, case in CASES.items()}
    if owners == "one and unnamed":  # b1 is not known to have another owner than a1.
        is_shared |= {"ten clicks": False, "a session and two reports": False}
    expected = {query: "ELIGIBLE" if is_shared[query] else "PRIVATE_QUERY" for query in CASES}
    for ad_id in ("c1", None):
        codes = policy.check_keywords([ad_id] * len(CASES), list(CASES))
        assert {query: code.name for query, code in zip(CASES, codes, strict=True)} == expected
    assert set(policy.check_keywords(["a1"] * len(CASES), list(CASES))) == {Eligibility.ELIGIBLE}


@pytest.mark.parametrize("has_advertiser_ids", [True, False])
def test_ads_without_known_owner_are_not_separate_bidders(tmp_path, has_advertiser_ids):
    ads = [(f"a{index}", f"v{index}" if has_advertiser_ids else None) for index in range(5)]
    unknown_ads = [f"u{index}" for index in range(5)]
    if has_advertiser_ids:
        ads += [(ad_id, None) for ad_id in unknown_ads[:2]]
    bids = [(ad_id, keyword, 7.3) for ad_id in unknown_ads for keyword in ("none", "four", "five")]
    bids += [(f"a{index}", "five", price) for index, price in enumerate([1.0, 2.0, 6.0, 10.0, 20.0])]
    bids += [(f"a{index}", "four", 1.0) for index in range(4)]
    tables = {"ads": build_rows("ad_id advertiser_id", *ads), "bids": build_rows("ad_id keyword bid", *bids)}
    statistics = build_test_graph(tmp_path, tables).keywords.select(
        "keyword", "bidders", "bid_low", "bid_high"
    )
    assert sorted(statistics.rows()) == [("five", 5, 3, 12), ("four", 4, None, None), ("none", 1, None, None)]


def test_each_ad_is_a_bidder_in_logs_without_ads_table(tmp_path):
    bids = [{"ad_id": f"a{index}", "keyword": "tea"} for index in range(3)]
    assert build_test_graph(tmp_path, {"bids": bids}).keywords["bidders"].to_list() == [3]
