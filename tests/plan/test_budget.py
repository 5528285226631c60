"""Starting bids, forecasts and budgets."""

import functools

import hypothesis
import polars as pl
import pytest
from hypothesis import strategies as st

from hetmatch_tf.plan.addition_codes import Omission
from hetmatch_tf.plan.budget import apply_limits
from hetmatch_tf.plan.forecasts import add_forecasts
from tests.plan.addition_support import (
    build_batch,
    build_cuts,
    define_ad,
    define_query,
    get_omissions,
    plan_additions,
)
from tests.support import hypothesis_settings

MAX_ADD = 4
PAUSE = {"ad": 0, "action": "pause", "keyword": "b", "cost": 8.0}
CANDIDATE_SCHEMA = {
    **dict.fromkeys(["ad", "account", "source_ad"], pl.Int32),
    **dict.fromkeys(["clicks", "cost", "rate", "max_cpa", "market_bid"], pl.Float64),
    **dict.fromkeys(["expected_clicks", "bought_clicks"], pl.Float64),
}


def build_candidates(rows):
    """Each row is (ad, expected_spend, is_own_query)."""
    values = [(ad, spend, 1 if is_own_query else None) for ad, spend, is_own_query in rows]
    schema = {"ad": pl.Int32, "expected_spend": pl.Float64, "clicks": pl.Float64}
    return pl.DataFrame(values, schema, orient="row").with_row_index()


@functools.cache
def build_budgeted_batch(budget, log_days):
    """Ad 0 has `budget` and spends 20 in all. Ad 1 has no budget."""
    queries = [define_query("a", cost=12), define_query("b", cost=8)]
    return build_batch(define_ad("A", queries, budget=budget), define_ad("B"), log_days=log_days)


@hypothesis.settings(hypothesis_settings, max_examples=25)
@hypothesis.given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(1, 9), st.booleans())), st.sampled_from([0, 5, 10, 30])
)
@hypothesis.example([(0, 3, False), (0, 3, False), (0, 1, False), (0, 6, True)], 10)
def test_apply_limits_selects_maximal_set_within_budget(candidate_rows, budget):
    # Ad 0 spends 10 per day, of which a pause saves 4.
    candidates = build_candidates(candidate_rows)
    selected = apply_limits(candidates, build_budgeted_batch(budget, 2), build_cuts(PAUSE), MAX_ADD)
    assert len(selected.filter(ad=1)) == min(MAX_ADD, len(candidates.filter(ad=1)))

    def is_within_limits(rows):
        total_spend = rows["expected_spend"].sum()
        new_spend = rows.filter(pl.col("clicks").is_null())["expected_spend"].sum()
        return len(rows) <= MAX_ADD and total_spend <= budget and new_spend <= max(budget - 6, 0)

    selected_rows = selected.filter(ad=0).select(candidates.columns)
    skipped_rows = candidates.filter(ad=0).join(selected_rows, "index", "anti")
    assert is_within_limits(selected_rows)
    assert not any(is_within_limits(selected_rows.vstack(row)) for row in skipped_rows.iter_slices(1))


def test_zero_budget_rejects_keyword_with_unknown_spend():
    candidates = build_candidates([(0, None, False), (1, None, False)])
    assert apply_limits(candidates, build_budgeted_batch(0, 2), build_cuts(), MAX_ADD)["ad"].to_list() == [1]


def test_paused_cost_counts_once_across_match_types():
    # The ad spends its whole budget. Pausing "b" frees 8, although two paused rows have that cost.
    candidates = build_candidates([(0, 9, False), (0, 8, False)])
    selected = apply_limits(candidates, build_budgeted_batch(20, 1), build_cuts(PAUSE, PAUSE), MAX_ADD)
    assert selected["expected_spend"].to_list() == [8]


@pytest.fixture(scope="module")
def compute_forecast():
    batch = build_batch(
        define_ad("0", [define_query("a", 100, 100), define_query("b", 1, 50)], [{"keyword": "a", "bid": 2}]),
        define_ad("1", [define_query("a", 10, 5)]),
        define_ad("2"),
        define_ad("3", keywords=[{"keyword": "b", "bid": 4}]),
        define_ad("4", advertiser_id="without prices"),
        define_ad("5", [define_query("a", 100, 100)], bid_strategy="automated"),
        define_ad("6", [define_query("a", 100, 3000)], currency="JPY"),
        log_days=10,
    )

    def compute(ad=0, max_bid=0, **values):
        source_ad = ad if "clicks" in values else None
        row = {
            "ad": ad,
            "account": batch.ads.filter(ad=ad)["account"].item(),
            "source_ad": source_ad,
            **values,
        }
        candidates = pl.DataFrame([row], CANDIDATE_SCHEMA).with_columns(term=pl.lit("new query"))
        return add_forecasts(candidates, batch, max_bid).row(0, named=True)

    return compute


@pytest.mark.parametrize(
    ("values", "expected_bid"),
    [
        # The usual cost per click of ad 0 is 1, and counts as 3 clicks.
        ({"clicks": 3, "cost": 1, "market_bid": 7}, 0.67),
        ({"clicks": 1, "cost": 50}, 1.13),  # One click counts as at most 1.5.
        ({"clicks": 97, "cost": 194}, 1.97),
        ({"clicks": 97, "cost": 194, "rate": 0.1, "max_cpa": 12.99}, 1.29),
        ({"clicks": 3, "cost": 0, "market_bid": 7}, 7),
        ({"clicks": 1000, "cost": 1}, 0.02),  # Amazon's minimum.
        ({"ad": 0}, 2),  # The ad's median bid.
        ({"ad": 1}, 0.5),  # The ad's cost per click.
        ({"ad": 2}, 3),  # The account's median bid.
        ({"ad": 0, "max_bid": 0.29}, 0.29),
        ({"ad": 4}, None),
        ({"ad": 4, "max_bid": 0.999}, 0.99),
        ({"ad": 5, "clicks": 9, "cost": 9, "max_bid": 0.5}, None),
        ({"ad": 6, "clicks": 7, "cost": 200}, 29),
    ],
)
def test_starting_bid(compute_forecast, values, expected_bid):
    assert compute_forecast(**values)["bid"] == expected_bid


@pytest.mark.parametrize(("bought_clicks", "expected_changes"), [(27, [0.135, 0]), (0, [1.485, 0.54])])
def test_only_traffic_that_is_not_bought_yet_is_gain(compute_forecast, bought_clicks, expected_changes):
    # 2.7 clicks per day cost 0.50 each. The bid is (27 * 0.50 + 3 * 1) / 30 = 0.55.
    forecast = compute_forecast(
        clicks=27, cost=13.5, rate=0.2, expected_clicks=27, bought_clicks=bought_clicks
    )
    assert [forecast["expected_conversions"], forecast["expected_spend"]] == pytest.approx([0.54, 1.485])
    assert [forecast["spend_change"], forecast["conversion_change"]] == pytest.approx(expected_changes)
    assert forecast["money_at_stake"] == 13.5


def test_query_is_omitted_if_minimum_bid_exceeds_max_bid():
    additions = plan_additions(
        define_ad("Tents", ["dome tent"], platform="microsoft", currency="USD"), max_bid=0.04
    )
    assert get_omissions(additions) == {"dome tent": Omission.BELOW_MINIMUM_BID}


def test_budget_without_dates_has_notice():
    (notice,) = plan_additions(define_ad("Tents", ["dome tent"], budget=50.0)).notices
    assert "--log_days" in notice
