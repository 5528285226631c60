"""Which of an account's own queries are added, watched or omitted."""

import polars as pl
import pytest

from hetmatch_tf.plan.addition_codes import Omission, WatchReason
from hetmatch_tf.plan.junk import is_junk
from hetmatch_tf.plan.reasons.additions import OMISSION_LABELS
from hetmatch_tf.plan.stems import add_known_stem_fraction
from tests.plan.addition_support import (
    AUTOMATIC,
    build_batch,
    define_ad,
    define_query,
    get_omissions,
    get_watch_codes,
    list_changes,
    plan_additions,
)


def define_clicked_query(text, clicks, **columns):
    return define_query(text, clicks, cost=clicks, conversions=None, **columns)


def test_variants_of_any_keyword_in_account_are_omitted():
    variants = ["canvas tents", "tent canvas", "canvastent", "canvass tent", "the canvas tent", "bell tents"]
    served_query = define_query("cotton tent", bid_keyword="canvas tent", bid_match_type="exact")
    additions = plan_additions(
        define_ad("Tents", [*variants, served_query, "tipi", "canvas tent pegs"], ["canvas tent"]),
        define_ad("Old", keywords=["tipi", "+bell +tent"], match_type="broad", status="paused"),
    )
    assert list_changes(additions) == {("add", 0, "canvas tent pegs")}
    assert get_omissions(additions) == {
        **dict.fromkeys([*variants, "cotton tent"], Omission.VARIANT_OF_KEYWORD),
        "tipi": Omission.ALREADY_IN_ACCOUNT,
    }


def test_variants_of_query_share_one_row_and_their_evidence():
    queries = [
        define_query("dome tnet", 2, 1, 1),
        define_query("dome tent", 10, 5, 1),
        define_query("dome tents", 12, 6, 0),
        # Together these cost 15 for each conversion.
        define_query("tipi tent", 4, 2, 2),
        define_query("tipi tents", 56, 28, 0),
    ]
    additions = plan_additions(define_ad("Tents", queries), max_cpa=10)
    evidence = additions.rows.select("keyword", "clicks", "cost", "conversions").rows()
    assert evidence == [("dome tent", 24, 12, 2)]
    assert "in 3 spellings" in additions.rows["reason"][0]
    assert get_omissions(additions) == dict.fromkeys(["tipi tent", "tipi tents"], Omission.UNPROFITABLE)


def test_evidence_must_meet_target_and_min_conversions():
    queries = [
        define_query("dome tent", 100, 50, 25),
        define_query("tipi", 8, 4, 1),
        define_query("yurt", 1, 0.5, 2),
        define_query("bivvy", 30, 20.5, 4),
        define_query("bell tent", 30, 15, 0),
        # It meets the target, but at a rate far above that of the account.
        define_query("roof tent", 2, 9, 2),
    ]
    additions = plan_additions(define_ad("Tents", queries), max_cpa=5)
    assert list_changes(additions) == {("add", 0, "dome tent")}
    assert get_omissions(additions) == {"bivvy": Omission.UNPROFITABLE, "bell tent": Omission.NO_CONVERSIONS}
    assert get_watch_codes(additions) == {
        "tipi": WatchReason.TOO_FEW_CONVERSIONS,
        "yurt": WatchReason.TOO_FEW_CONVERSIONS,
        "roof tent": WatchReason.EXPECTED_OVER_TARGET,
    }
    assert ("add", 0, "tipi") in list_changes(plan_additions(define_ad("Tents", queries), min_conversions=1))


def test_without_costs_conversion_rate_must_not_be_poor():
    # The account converts 10% of its clicks, and `poor_ratio` is 0.33.
    queries = [define_query("dome tent", 100, None, 18), define_query("tipi", 100, None, 2)]
    additions = plan_additions(define_ad("Tents", queries))
    assert additions.rows.select("keyword", "bid").rows() == [("dome tent", None)]
    assert get_omissions(additions) == {"tipi": Omission.UNPROFITABLE}


def test_account_with_zero_conversions_gets_no_addition():
    queries = [define_query(text, 50, 40, 0) for text in ("free tent", "dome tent")]
    additions = plan_additions(define_ad("Tents", queries, ["tent"]))
    assert additions.rows.is_empty()
    assert set(get_omissions(additions).values()) == {Omission.NO_CONVERSIONS}


def test_without_conversions_column_clicks_and_words_decide():
    queries = [
        define_clicked_query("tent", 1000, impressions=20_000),
        define_clicked_query("dome tents", 3, impressions=60),
        define_clicked_query("blue tent", 2, impressions=60),
        # At the usual rate of 5%, a third of the expected clicks is 3.3.
        define_clicked_query("red tent", 3, impressions=203),
        define_clicked_query("weather", 20, impressions=400),
    ]
    other_queries = [define_clicked_query(text, 9) for text in ("summer dresses", "电热水壶", "天气")]
    additions = plan_additions(
        define_ad("A", queries, ["tent"]), define_ad("B", other_queries, ["dress", "水壶"])
    )
    assert set(additions.rows["keyword"]) == {"dome tents", "summer dresses", "电热水壶"}
    assert get_omissions(additions) == {
        "tent": Omission.ALREADY_IN_ACCOUNT,
        "blue tent": Omission.TOO_FEW_CLICKS,
        "red tent": Omission.LOW_CLICK_THROUGH_RATE,
        "weather": Omission.NO_KNOWN_STEM,
        "天气": Omission.NO_KNOWN_STEM,
    }


def test_known_stems_include_those_with_quarter_of_clicks():
    def define_clicked_ad(name, stove_clicks):
        clicks = {"dome tent": 5, "family tent": 5, "stove": stove_clicks}
        return define_ad(name, [define_clicked_query(text, count) for text, count in clicks.items()])

    titled_ads = [define_ad("Red Dress", ["x"]), define_ad("Untitled", title=None)]
    batch = build_batch(define_clicked_ad("A", 30), define_clicked_ad("B", 31), *titled_ads)
    rows = pl.DataFrame(
        {
            "ad": pl.Series([0, 1, 2, 3], dtype=pl.Int32),
            "term": ["dome tent"] * 2 + ["red summer dresses"] * 2,
        }
    )
    assert add_known_stem_fraction(rows, batch)["known_stem_fraction"].to_list() == [0.5, 0, 2 / 3, None]


def test_keyword_is_spelled_as_typed_and_unusable_text_is_omitted():
    spellings = ["großes zelt", "tentix™ tent", "¾ tent", "σκηνές tent"]
    unusable_texts = ["dome+tent", "green, large tent", "=tent", "t" * 81]
    queries = [*spellings, *unusable_texts, "tent 020 7946 0018"]
    additions = plan_additions(define_ad("Tents", queries, platform="google"))
    assert set(additions.rows["keyword"]) == set(spellings)
    assert get_omissions(additions) == {
        **dict.fromkeys(unusable_texts, Omission.UNUSABLE_TEXT),
        "tent 020 7946 0018": Omission.CONTACT_DETAILS,
    }


def test_junk_is_told_from_unusual_queries():
    junk = [
        *("a+b", "tent\ufffc", "zelt f\ufffdr zwei", "dome%20tent", "bed &amp; tent", "???", "tent 🙂"),
        *("https://shop.example/tent", "www.tents.example", "tents.com", "Tentix 2 person tent, waterpr..."),
        *("Tentix tent (green", "Tentix tent | green", "family tent with", "family tent,", "a " * 11),
    ]
    queries = [
        "c++ book",
        "tent 3+ people",
        "2.5 m tent",
        "men's t-shirt",
        "b&q tent",
        "10x10",
        "帐篷",
        "plug in",
    ]
    texts = pl.DataFrame({"text": junk + queries})
    assert texts.filter(is_junk(pl.col("text")))["text"].to_list() == junk


def test_existing_and_proposed_negatives_block_additions():
    cuts = [
        {"ad": 0, "action": "negative", "keyword": "Kids", "match_type": "phrase", "target_kind": "keyword"},
        {
            "ad": 1,
            "action": "negative",
            "keyword": "red tents",
            "match_type": "exact",
            "target_kind": "keyword",
        },
    ]
    blocked_texts = ["used tent", "toy tent", "kids tent", "red tent", "B0BLOCKED1"]
    additions = plan_additions(
        define_ad("Tents auto", [*blocked_texts, "dome tent"], negatives=["used"], **AUTOMATIC),
        define_ad("Tents manual", keywords=["tent"], negatives=["toy"]),
        define_ad("Tents products", products=["B0EXISTING"], negatives=["B0BLOCKED1"]),
        cuts=cuts,
    )
    assert list_changes(additions) == {("add", 1, "dome tent"), ("negative", 0, "dome tent")}
    assert get_omissions(additions) == dict.fromkeys(blocked_texts, Omission.INELIGIBLE)


@pytest.mark.parametrize(("max_add", "expected_keywords"), [(0, []), (1, ["camp kit"])])
def test_keyword_goes_to_one_ad_within_max_add(max_add, expected_keywords):
    additions = plan_additions(
        define_ad("Tents", [define_query("camp kits", conversions=4)]),
        define_ad("Stoves", [define_query("camp kit", conversions=6), define_query("burner", conversions=4)]),
        max_add=max_add,
    )
    assert additions.rows.select("ad", "keyword").rows() == [(1, keyword) for keyword in expected_keywords]
    assert (
        get_omissions(additions)["camp kits"] == get_omissions(additions)["burner"] == Omission.NOT_SELECTED
    )


def test_every_omission_has_label():
    assert set(OMISSION_LABELS) == set(Omission)
