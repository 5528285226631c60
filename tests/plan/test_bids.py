"""Bid changes. Each account has too few keywords for the pooled model, so the rates are known."""

import random

import polars as pl
import pytest

from hetmatch_tf.plan.bids import find_bid_advice, find_bid_changes
from hetmatch_tf.plan.brands import add_term_classes
from hetmatch_tf.plan.conversion import fit_conversion_model
from hetmatch_tf.plan.rows import conform_rows
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from tests.plan.accounts import read_batch

# Every keyword converts on 10% of its clicks. At a target of 10, a click is worth 1.
KEYWORD = {
    "ad_id": "a",
    "match_type": "broad",
    "status": "enabled",
    "clicks": 10_000.0,
    "conversions": 1_000.0,
}


def build_keyword(text, bid, click_cost, **fields):
    keyword = KEYWORD | {"keyword": text, "bid": bid} | fields
    return keyword | {"cost": click_cost * keyword["clicks"]}


def plan_bids(keywords, ad_fields=None, other_rows=(), terms=(), find_rows=find_bid_changes, **options):
    options = {"max_cpa": 10.0} | options
    tables = {
        "ads": pl.DataFrame([{"ad_id": "a", "platform": "amazon", "currency": "USD"} | (ad_fields or {})]),
        "bids": pl.DataFrame(keywords),
        **({"ad_clicks": pl.DataFrame(terms)} if terms else {}),
    }
    settings = PlanSettings(**options)
    batch = add_term_classes(read_batch(AccountSource.from_tables(tables), **options), settings)
    others = (
        pl.DataFrame([{"ad": 0} | row for row in other_rows]) if other_rows else pl.DataFrame(schema=["ad"])
    )
    return find_rows(fit_conversion_model(batch, settings), batch, settings, conform_rows(others))


def get_bids(rows):
    return dict(rows.select("keyword", "bid").rows())


def test_bids_move_toward_target_in_bounded_steps():
    keywords = [
        build_keyword("tea", 2.0, 2.0),
        build_keyword("mug", 2.0, 1.25),
        build_keyword("cup", 1.0, 1.0),
        build_keyword("pot", 0.4, 0.4),
        build_keyword("jug", 0.9, 0.5),
    ]
    assert get_bids(plan_bids(keywords)) == pytest.approx(
        {"tea": 1.5, "mug": 1.6, "pot": 0.5, "jug": 1.0}, abs=0.011
    )
    assert get_bids(plan_bids(keywords, max_bid_change=0.1, max_bid=0.42)) == {
        "tea": 1.8,
        "mug": 1.8,
        "pot": 0.42,
    }
    assert plan_bids(keywords, max_bid_change=0.0).is_empty()


def test_row_states_effect_and_reason():
    row = plan_bids([build_keyword("tea", 2.0, 2.0)], log_days=10).row(0, named=True)
    assert row["spend_change"] == pytest.approx(2_000 * (0.75 * 0.75 - 1))
    assert row["conversion_change"] == pytest.approx(-25)
    assert row["money_at_stake"] == pytest.approx(2_500)
    assert row["reason"] == (
        "Lower the bid of 2.00 by 25%. "
        "All its traffic had 1000 conversions from 10000 clicks costing 20000.00. "
        "A conversion is estimated to cost 20.00; the target is 10.00"
    )


def test_bid_that_was_lowered_since_the_clicks_is_not_lowered_again():
    assert plan_bids([build_keyword("tea", 1.0, 2.0)]).is_empty()


def test_bid_is_not_raised_without_target_or_for_own_brand():
    keywords = [build_keyword("tea", 0.4, 0.4), build_keyword("acme tea", 0.4, 0.4)]
    assert plan_bids(keywords, max_cpa=0.0).is_empty()
    assert get_bids(plan_bids(keywords, brand="acme")) == {"tea": 0.5}


def test_thin_evidence_changes_no_bid():
    keywords = [
        build_keyword("tea", 1.0, 1.0),
        build_keyword("mug", 9.0, 9.0, clicks=2.0, conversions=0.0),
        build_keyword("cup", 0.1, 0.1, clicks=20.0, conversions=2.0),
        build_keyword("pot", 1.2, 1.2, clicks=30.0, conversions=3.0),
    ]
    assert plan_bids(keywords).is_empty()


@pytest.mark.parametrize(
    ("keyword_fields", "ad_fields", "other_rows"),
    [
        ({"status": "paused"}, {}, []),
        ({}, {"bid_strategy": "automated"}, []),
        ({}, {"campaign_status": "paused"}, []),
        ({}, {}, [{"action": "pause", "keyword": "tea", "match_type": "broad"}]),
    ],
)
def test_paused_or_automated_target_keeps_its_bid(keyword_fields, ad_fields, other_rows):
    assert plan_bids([build_keyword("tea", 2.0, 2.0, **keyword_fields)], ad_fields, other_rows).is_empty()


def test_bid_is_not_lowered_for_waste_that_a_negative_removes():
    term = {
        "ad_id": "a",
        "bid_keyword": "tea",
        "bid_match_type": "broad",
        "count": 10_000.0,
        "conversions": 1_000.0,
    }
    terms = [term | {"keyword": "tea", "cost": 10_000.0}, term | {"keyword": "rare tea", "cost": 30_000.0}]
    keywords = [build_keyword("tea", 3.0, 2.0, clicks=20_000.0, conversions=2_000.0)]
    negative = {"action": "negative", "keyword": "rare", "match_type": "phrase", "target_kind": "keyword"}
    assert get_bids(plan_bids(keywords, terms=terms)) == {"tea": 2.25}
    assert plan_bids(keywords, terms=terms, other_rows=[negative]).is_empty()


def test_unknown_bid_gets_only_relative_advice():
    keywords = [build_keyword("tea", None, 2.0)]
    assert plan_bids(keywords, {"default_bid": 3.0}).is_empty()
    advice = plan_bids(keywords, find_rows=find_bid_advice).row(0, named=True)
    assert advice["bid"] is None
    assert advice["reason"].startswith("Lower the bid by 25%.")


def test_empty_bid_in_report_with_bids_is_default_of_ad_group():
    rows = plan_bids([build_keyword("tea", None, 2.0), build_keyword("mug", 1.0, 1.0)], {"default_bid": 4.0})
    assert rows.select("keyword", "current_bid", "bid").rows() == [("tea", 4.0, 3.0)]


@pytest.mark.parametrize(
    ("platform", "currency", "unit", "minimum"), [("amazon", "JPY", 1, 2), ("microsoft", "USD", 0.01, 0.05)]
)
def test_rounded_bids_keep_to_step_and_platform_limits(platform, currency, unit, minimum):
    generator = random.Random(0)
    bids = [unit * generator.randint(1, 30) for _ in range(100)]
    keywords = [build_keyword(f"tea {index}", bid, bid) for index, bid in enumerate(bids)]
    for click_value in (unit / 10, 100 * unit):
        rows = plan_bids(keywords, {"platform": platform, "currency": currency}, max_cpa=10.0 * click_value)
        assert len(rows) > 50
        for bid, current_bid in rows.select("bid", "current_bid").rows():
            assert bid >= minimum
            assert bid / unit == pytest.approx(round(bid / unit))
            assert 0 < abs(bid / current_bid - 1) <= 0.25 + 1e-9
            assert (bid > current_bid) == (click_value > unit)
