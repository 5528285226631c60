"""Which terms and phrases are excluded, and which existing negatives are reported."""

import polars as pl
import pytest

from hetmatch_tf.plan.negative_conflicts import find_harmful_negatives
from tests.plan.accounts import import_source, read_batch
from tests.plan.simulation import find_cuts, simulate_report

GOOGLE = "Search term,Campaign,Ad group,Keyword,Clicks,Cost,Conversions\nkettle,C,G,kettle,1000,1000,100\n"
AMAZON = (
    "Customer Search Term,Campaign Name,Ad Group Name,Targeting,M"
    "atch Type,Clicks,Spend,7 Day Total Orders (#)\n"
    "kettle,C,G,close-match,-,1000,1000,100\n"
)


def find_negative_rows(directory, *reports, **settings):
    _, negatives = find_cuts(directory, *reports, max_cpa=15, **settings)
    return negatives.select("keyword", "match_type").rows()


def test_wasteful_term_is_excluded_as_it_was_typed(tmp_path):
    rows = "weißer kessel,C,G,kettle,150,150,0\nred kettle,C,G,kettle,5,5,0\n"
    assert find_negative_rows(tmp_path, GOOGLE + rows) == [("weißer kessel", "exact")]


def test_wasteful_product_is_excluded(tmp_path):
    _, negatives = find_cuts(tmp_path, AMAZON + "b0abcd1234,C,G,close-match,-,150,150,0\n", max_cpa=15)
    assert negatives.select("keyword", "target_kind").rows() == [("B0ABCD1234", "product")]


def test_term_that_platform_would_refuse_is_not_excluded(tmp_path):
    assert find_negative_rows(tmp_path, AMAZON + "urn 50% off,C,G,close-match,-,150,150,0\n") == []


def test_converting_term_is_not_excluded_whatever_it_costs(tmp_path):
    assert find_negative_rows(tmp_path, GOOGLE + "kettle repair,C,G,kettle,300,300,1\n") == []


def test_own_brand_term_is_not_excluded(tmp_path):
    assert (
        find_negative_rows(tmp_path, GOOGLE + "zorblat login,C,G,kettle,150,150,0\n", brand="zorblat") == []
    )


@pytest.mark.parametrize(
    ("report", "target", "expected"),
    [(GOOGLE, "kettle", [("tea urn", "exact")]), (AMAZON, "close-match,-", [])],
)
def test_negative_must_not_block_converting_plural_on_its_platform(tmp_path, report, target, expected):
    rows = f"tea urn,C,G,{target},150,150,0\ntea urns,C,G,{target},5,5,1\n"
    assert find_negative_rows(tmp_path, report + rows) == expected


def test_negative_does_not_block_active_keyword(tmp_path):
    rows = "urn,C,G,urn,150,150,0\nsteel urn,C,G,urn,1000,1000,100\n"
    assert find_negative_rows(tmp_path, GOOGLE + rows) == []


def test_term_of_paused_keyword_or_existing_negative_needs_no_negative(tmp_path):
    rows = "steel urn,C,G,urn,150,150,0\nkettle repair,C,G,kettle,150,150,0\n"
    existing = "Negative keyword,Campaign,Match type\nrepair,C,Phrase match\n"
    pauses, negatives = find_cuts(tmp_path, GOOGLE + rows, existing, max_cpa=15)
    assert pauses["keyword"].to_list() == ["urn"]
    assert negatives.is_empty()


def test_recent_clicks_give_no_negative(tmp_path):
    header, row = GOOGLE.splitlines()
    report = f"Day,{header}\n2026-05-01,{row}\n2026-05-30,kettle repair,C,G,kettle,150,150,0\n"
    assert find_negative_rows(tmp_path, report) == []
    assert find_negative_rows(tmp_path, report, attribution_days=0) == [("kettle repair", "exact")]


def test_phrase_replaces_its_terms_in_each_ad_that_had_it(tmp_path):
    report = simulate_report(seed=0, rate_by_word={"free": 0})
    _, negatives = find_cuts(tmp_path, report, max_cpa=15)
    phrases = negatives.filter(match_type="phrase")
    assert phrases.select("ad", "keyword").sort("ad").rows() == [(ad, "free") for ad in range(4)]
    assert not negatives.filter(match_type="exact")["keyword"].str.contains("free").any()
    free_terms = pl.read_csv(report.encode()).filter(pl.col("Search term").str.contains("free"))
    assert phrases["spend_change"].sum() == -free_terms["Cost"].sum()


def test_phrase_that_does_well_in_other_ads_is_not_excluded(tmp_path):
    failures = "".join(f"best mug {letter},Kitchen,mug,mug,20,20,0\n" for letter in "abc")
    successes = "best jug,Kitchen,jug,jug,300,300,45\n"
    report = simulate_report(seed=0, rate_by_word={"free": 0}) + failures + successes
    _, negatives = find_cuts(tmp_path, report, max_cpa=15)
    assert set(negatives.filter(match_type="phrase")["keyword"]) <= {"free", "best mug"}


def test_phrase_is_omitted_in_ad_where_it_converted(tmp_path):
    report = simulate_report(seed=0, rate_by_word={"free": 0}) + "lead free mug,Kitchen,mug,mug,1,1,1\n"
    _, negatives = find_cuts(tmp_path, report, max_cpa=15)
    # The ads are jug, kettle, mug and teapot.
    assert sorted(negatives.filter(keyword="free")["ad"]) == [0, 1, 3]


@pytest.mark.parametrize("seed", range(3))
def test_account_with_one_true_rate_gets_no_cut(tmp_path, seed):
    pauses, negatives = find_cuts(tmp_path, simulate_report(seed))
    assert (len(pauses), len(negatives)) == (0, 0)


def test_harmful_negatives_are_reported_unless_they_move_a_query(tmp_path):
    rows = (
        "lead free kettle,C,G,kettle,9,9,2\n"
        "urn,C,G,kettle,9,9,3\nurn,C,Urns,[urn],9,9,1\nfree mug,C,G,kettle,9,9,0\n"
    )
    existing = (
        "Negative keyword,Campaign,Ad group,Match type\n"
        "free,C,G,Phrase match\nurn,C,G,Exact match\nkettle,C,G,Exact match\n"
    )
    harmful = find_harmful_negatives(read_batch(import_source(tmp_path, GOOGLE + rows, existing)))
    assert harmful.select("negative", "blocked_text", "blocked_kind", "conversions").rows() == [
        ("kettle", "kettle", "converting query", 100),
        ("free", "lead free kettle", "converting query", 2),
        ("kettle", "kettle", "active keyword", None),
    ]
