"""Which keywords are paused."""

import numpy as np
import polars as pl
import pytest

from hetmatch_tf.plan.reasons.cuts import PauseReason
from hetmatch_tf.plan.source import AccountSource
from tests.plan.accounts import read_batch
from tests.plan.simulation import find_cuts

# A click-through rate of 5% and a conversion rate of 10%. Every click costs 1.
KEYWORDS = (
    "Keyword status,Keyword,Match type,Campaign,Ad group,Impr.,Clicks,Cost,Conversions\n"
    "Enabled,tent,Exact match,C,G,20000,1000,1000,100\n"
)
TERMS = (
    "Search term,Added/Excluded,Campaign,Ad group,Impr.,Clicks,Cost,Conversions\n"
    "tent,None,C,G,20000,1000,1000,100\n"
)


def build_keyword(impressions, clicks, conversions, text="tipi", status="Enabled", ad_group="G"):
    return f"{status},{text},Exact match,C,{ad_group},{impressions},{clicks},{clicks},{conversions}\n"


def find_reasons(directory, *reports, **settings):
    pauses, _ = find_cuts(directory, *reports, **settings)
    return pauses["reason_code"].to_list()


@pytest.mark.parametrize(
    ("keyword", "expected_reasons"),
    [
        (build_keyword(4000, 200, 0), [PauseReason.HIGH_COST]),
        (build_keyword(400, 20, 0), []),  # Not significant.
        (build_keyword(4000, 200, ""), []),
        (build_keyword(4000, 200, 0, status="Paused"), []),
        (build_keyword(5000, 5, 0), [PauseReason.LOW_CLICK_THROUGH]),
        (build_keyword(5000, 5, 1), []),
        (build_keyword(50, 0, 0), []),
        (build_keyword(0, 0, 0), [PauseReason.NO_IMPRESSIONS]),
        (build_keyword(0, 0, 0, ad_group="Other"), []),  # Its ad had no impressions either.
        (build_keyword("", "", ""), []),
    ],
)
def test_pause_requires_significant_metrics(tmp_path, keyword, expected_reasons):
    assert find_reasons(tmp_path, KEYWORDS + keyword) == expected_reasons


def test_pause_has_evidence_and_effect(tmp_path):
    pauses, _ = find_cuts(tmp_path, KEYWORDS + build_keyword(4000, 200, 0), max_cpa=15, log_days=20)
    pause = pauses.row(0, named=True)
    assert pause["reason"].startswith("All its traffic had 0 conversions from 200 clicks costing 200.00.")
    assert pause["reason"].endswith("the target is 15.00")
    assert pause["spend_change"] == -10
    assert -0.3 < pause["conversion_change"] < 0
    assert pause["money_at_stake"] == pytest.approx(200 + 15 * 20 * pause["conversion_change"])


@pytest.mark.parametrize(
    ("conversions", "expected_reasons"), [(900, []), (600, []), (300, [PauseReason.HIGH_COST])]
)
def test_keyword_slightly_over_target_is_left_to_bid_change(tmp_path, conversions, expected_reasons):
    assert (
        find_reasons(tmp_path, KEYWORDS + build_keyword(200_000, 10_000, conversions), max_cpa=10)
        == expected_reasons
    )


@pytest.mark.parametrize(("bid", "expected_reasons"), [("", [PauseReason.HIGH_COST]), ("1.00", [])])
def test_outlier_that_converts_is_paused_only_without_known_bid(tmp_path, bid, expected_reasons):
    header = "Keyword,Match type,Campaign,Ad group,Max. CPC,Clicks,Cost,Conversions"
    rows = [header, "tent,Exact match,C,G,1.00,10000,10000,2000", f"tipi,Exact match,C,G,{bid},3000,3000,180"]
    assert find_reasons(tmp_path, "\n".join(rows), max_cpa=10) == expected_reasons


def test_outlier_that_converts_is_left_to_automated_bidding(tmp_path):
    header = "Keyword,Match type,Campaign,Ad group,Campaign bid strategy type,Clicks,Cost,Conversions"
    rows = [
        header,
        "tent,Exact match,C,G,Target CPA,10000,10000,2000",
        "tipi,Exact match,C,G,Target CPA,3000,3000,180",
    ]
    assert find_reasons(tmp_path, "\n".join(rows), max_cpa=10) == []


def test_protected_keyword_is_not_paused(tmp_path):
    assert find_reasons(tmp_path, KEYWORDS + build_keyword(4000, 200, 0), protected=["tipi"]) == []


@pytest.mark.parametrize(("last_day", "expected_reasons"), [(13, []), (14, [PauseReason.NO_IMPRESSIONS])])
def test_no_impressions_pause_requires_two_weeks(tmp_path, last_day, expected_reasons):
    title = f'Search keyword report\n"May 1, 2026 - May {last_day}, 2026"\n'
    assert find_reasons(tmp_path, title + KEYWORDS + build_keyword(0, 0, 0)) == expected_reasons


@pytest.mark.parametrize(
    ("impressions", "expected_reasons"), [(499, []), (500, [PauseReason.NO_IMPRESSIONS])]
)
def test_no_impressions_pause_requires_minimum_ad_impressions(tmp_path, impressions, expected_reasons):
    header = KEYWORDS.splitlines(keepends=True)[0]
    report = header + build_keyword(impressions, 20, 2, "tent") + build_keyword(0, 0, 0)
    assert find_reasons(tmp_path, report) == expected_reasons


@pytest.mark.parametrize(("year", "expected_reasons"), [(2024, []), (2026, [PauseReason.NO_IMPRESSIONS])])
def test_ad_must_have_been_shown_in_period_of_keyword_report(tmp_path, year, expected_reasons):
    terms = f'Search terms report\n"May 1, {year} - May 31, {year}"\n{TERMS}'
    header = KEYWORDS.splitlines(keepends=True)[0]
    keywords = f'Search keyword report\n"May 1, 2026 - May 31, 2026"\n{header}{build_keyword(0, 0, 0)}'
    assert find_reasons(tmp_path, terms, keywords) == expected_reasons


@pytest.mark.parametrize(
    ("match_type", "other_term", "is_paused"),
    [("Exact", "canvas tipi", True), ("Exact", "tipis", False), ("Broad", "canvas tipi", False)],
)
def test_keyword_without_metrics_is_judged_only_if_its_terms_are_known(
    tmp_path, match_type, other_term, is_paused
):
    terms = f"{TERMS}tipi,None,C,G,4000,200,200,0\n{other_term},None,C,G,4000,200,200,40\n"
    keywords = f"Keyword,Match type,Campaign,Ad group\ntipi,{match_type} match,C,G\n"
    assert bool(find_reasons(tmp_path, terms, keywords)) == is_paused


def test_search_terms_are_no_baseline_for_click_through(tmp_path):
    terms = TERMS + "".join(f"rare {index},None,C,G,1,1,1,0\n" for index in range(5))
    keywords = KEYWORDS.splitlines(keepends=True)[0] + build_keyword(5000, 5, 0)
    assert find_reasons(tmp_path, terms, keywords) == []


@pytest.mark.parametrize(("poor_count", "seed"), [(0, 0), (0, 1), (20, 0), (20, 1)])
def test_false_discoveries_are_limited_over_account(tmp_path, poor_count, seed):
    """A sound keyword's conversions cost 20 each, and a poor one's 1,000."""
    keyword_count = 1000
    random = np.random.default_rng(seed)
    is_poor = np.arange(keyword_count) < poor_count
    impressions = np.where(is_poor, 8000, random.integers(1, 8000, keyword_count))
    clicks = random.binomial(impressions, 0.05)
    conversions = random.binomial(clicks, np.where(is_poor, 0.001, 0.05))
    rows = [
        build_keyword(*values, f"k{index}")
        for index, values in enumerate(zip(impressions, clicks, conversions, strict=True))
    ]
    report = KEYWORDS.splitlines(keepends=True)[0] + "".join(rows)
    pauses, _ = find_cuts(tmp_path, report, max_cpa=30, max_pause=keyword_count)
    is_right = pauses["keyword"].str.slice(1).cast(int) < poor_count
    assert is_right.sum() == poor_count
    assert (~is_right).sum() <= 0.1 * len(pauses)


def test_max_pause_keeps_costliest_keywords(tmp_path):
    rows = build_keyword(4000, 200, 0) + build_keyword(4000, 300, 0, "yurt") + build_keyword(0, 0, 0, "bivvy")
    pauses, _ = find_cuts(tmp_path, KEYWORDS + rows, max_pause=2)
    assert pauses["keyword"].to_list() == ["yurt", "tipi"]


@pytest.mark.parametrize(
    ("listed_keywords", "expected_statuses"), [([], [None]), (["tent"], [None, "removed"])]
)
def test_keyword_counts_as_removed_only_if_other_bids_are_listed(listed_keywords, expected_statuses):
    tables = {
        "ads": pl.DataFrame({"ad_id": ["a"]}),
        "ad_clicks": pl.DataFrame({"ad_id": "a", "keyword": ["red tipi"], "bid_keyword": "tipi"}),
        "bids": pl.DataFrame({"keyword": listed_keywords}, {"keyword": pl.String}).with_columns(
            ad_id=pl.lit("a")
        ),
    }
    assert read_batch(AccountSource.from_tables(tables)).targets["status"].to_list() == expected_statuses
