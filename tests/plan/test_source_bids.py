"""The starting bid of a query whose current bid is known."""

import pytest

from tests.plan.addition_support import AUTOMATIC, define_ad, define_query, plan_additions


def plan_addition(source_bid, **settings):
    """Returns the addition of a query that costs 0.50 a click and converts on a quarter of its clicks."""
    query = define_query("dome tent", 100, 50, 25, bid_keyword="tent", bid_match_type="broad")
    keywords = [
        {"keyword": "tent", "match_type": "broad", "bid": source_bid},
        {"keyword": "tipi", "bid": 2.0},
    ]
    return plan_additions(define_ad("Tents", [query], keywords), **settings).rows.row(0, named=True)


@pytest.mark.parametrize(
    ("source_bid", "settings", "expected_bid"),
    [
        (1.4, {"max_cpa": 20}, 1.4),
        (None, {"max_cpa": 20}, 0.5),
        (0.3, {"max_cpa": 20}, 0.5),
        (1.4, {"max_cpa": 20, "max_bid": 0.9}, 0.9),
        (90.0, {"max_cpa": 4}, 1.0),
    ],
)
def test_addition_keeps_the_source_bid_within_its_limits(source_bid, settings, expected_bid):
    assert plan_addition(source_bid, **settings)["bid"] == pytest.approx(expected_bid, abs=0.011)


def test_unchanged_bid_forecasts_unchanged_spend():
    addition = plan_addition(1.4, max_cpa=20)

    assert (addition["expected_spend"], addition["spend_change"]) == (50, 0)


@pytest.mark.parametrize(("bid_strategy", "expected_bid"), [("manual", 1.2), ("automated", 0.5)])
def test_moved_query_keeps_a_manual_default_bid(bid_strategy, expected_bid):
    query = define_query("dome tent", 100, 50, 25, bid_keyword="close-match")
    additions = plan_additions(
        define_ad("Tents auto", [query], default_bid=1.2, bid_strategy=bid_strategy, **AUTOMATIC),
        define_ad("Tents exact", keywords=["canvas tent"]),
        max_cpa=20,
    )

    assert additions.rows.filter(action="add").select("ad", "bid").rows() == [(1, expected_bid)]
