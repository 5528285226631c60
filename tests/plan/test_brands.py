"""Own brands, rival brands and generic terms."""

import polars as pl
import pytest

from hetmatch_tf.plan.brands import add_term_classes
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from tests.plan.accounts import read_batch

ORDINARY_METRICS = (2000, 40, 40.0, 4)
# Ten times the click-through, at a tenth of the cost per conversion.
BRAND_METRICS = (500, 100, 30.0, 30)
GENERIC_ROWS = [
    ("Footwear", "Outdoor", query, query, ORDINARY_METRICS)
    for query in ("hiking boots", "walking boots", "winter boots sale", "trail sandals")
]


def classify_terms(rows, brand_column=None, **settings):
    """Returns the class of each query that is not generic.

    A row is a campaign, an ad group, a keyword, a query, and impressions, clicks, cost and conversions.
    """
    columns = [
        "campaign",
        "ad_group",
        "bid_keyword",
        "keyword",
        "impressions",
        "count",
        "cost",
        "conversions",
    ]
    clicks = pl.DataFrame([(*row[:4], *row[4]) for row in rows], columns, orient="row")
    clicks = clicks.with_columns(ad_id=pl.format("{}/{}", "campaign", "ad_group"))
    ads = clicks.select("ad_id", "campaign", "ad_group").unique()
    ads = ads.with_columns(advertiser_id=pl.lit("shop"), brand=pl.lit(brand_column, pl.String))
    batch = read_batch(AccountSource.from_tables({"ads": ads, "ad_clicks": clicks}))
    terms = add_term_classes(batch, PlanSettings(**settings)).terms
    assert len(terms) == len(batch.terms)
    return dict(terms.filter(pl.col("term_class") != "generic").select("term", "term_class").rows())


def build_campaign(campaign, queries, metrics=ORDINARY_METRICS, ad_group="Main"):
    return [(campaign, ad_group, query, query, metrics) for query in queries]


def test_named_brand_matches_spacings_accents_and_misspellings():
    expected = ["velmora", "velmora boots", "boots vélmora", "vel mora", "velmora's", "velmroa boots"]
    rows = build_campaign("Misc", [*expected, "velvet boots", "travelmorale"])
    assert classify_terms(rows, brand="Velmora GmbH") == dict.fromkeys(expected, "own brand")


def test_own_brand_takes_precedence_over_rival():
    rows = build_campaign("Misc", ["stone peak boots", "stonepeak vs velmora", "korrin", "stone boots"])
    assert classify_terms(rows, brand="velmora", rival_brands="Stone Peak, Korrin") == {
        "stone peak boots": "rival brand",
        "stonepeak vs velmora": "own brand",
        "korrin": "rival brand",
    }


def test_product_word_is_no_misspelling_of_brand():
    rows = build_campaign("Sandals", ["sandalo", "sandalo sale", "sandalo shop", "sandal"])
    rows += build_campaign("Misc", ["base", "bose", "bose sale"])
    actual = classify_terms(rows, brand="Sandalo, Bose")
    assert actual.keys() == {"sandalo", "sandalo sale", "sandalo shop", "bose", "bose sale"}


@pytest.mark.parametrize(
    ("brand", "expected"), [("Velmora", ["velmora boots"]), ("Generic", []), ("Leather", [])]
)
def test_brand_column_names_own_brand_unless_it_is_common(brand, expected):
    rows = build_campaign("Misc", ["velmora boots", "generic boots", "leather boots"])
    assert list(classify_terms(rows, brand_column=brand)) == expected


@pytest.mark.parametrize("campaign", ["Brand", "UK_Search_Branded", "SP | BrandDefense", "Marke"])
def test_brand_campaign_names_its_common_word(campaign):
    brand_queries = ["velmora boots", "velmora gaiters", "gaiters velmora", "velmora"]
    rows = GENERIC_ROWS + build_campaign(campaign, brand_queries)
    rows += [(campaign, "Main", "velmora gaiters", "gaiters", ORDINARY_METRICS)]
    assert classify_terms(rows) == dict.fromkeys(brand_queries, "own brand")


@pytest.mark.parametrize(
    "campaign",
    ["Non-Brand", "nonbrand", "NonBrand", "Unbranded", "Sponsored Brands", "Brandy", "Brand awareness"],
)
def test_other_campaign_names_no_brand(campaign):
    assert classify_terms(GENERIC_ROWS + build_campaign(campaign, ["gaiters", "gaiters for snow"])) == {}


@pytest.mark.parametrize(
    "queries", [["boots", "boots for snow"], ["leather gaiters", "leather laces"], ["laces", "socks", "wax"]]
)
def test_brand_campaign_of_product_words_names_no_brand(queries):
    assert classify_terms(GENERIC_ROWS + build_campaign("Brand", queries)) == {}


def test_competitor_campaign_names_rivals_and_no_product():
    rival_queries = ["korrin boots", "korrin gaiters", "gaiters korrin", "stone peak boots", "stone peak"]
    rows = GENERIC_ROWS + build_campaign("Competitor brands", [*rival_queries, "hiking boots"])
    rows += [("Competitor brands", "Main", "korrin gaiters", "gaiters", ORDINARY_METRICS)]
    rows += build_campaign("Misc", ["stone polish"], (10, 1, 1.0, 0))
    assert classify_terms(rows) == dict.fromkeys(rival_queries, "rival brand")


def test_metrics_reveal_brand_but_not_its_product():
    rows = GENERIC_ROWS + build_campaign("Footwear", ["velmora boots", "velmora gaiters"], BRAND_METRICS)
    rows += build_campaign("Footwear", ["gaiters", "velmorra"], (10, 1, 1.0, 0))
    expected = ["velmora boots", "velmora gaiters", "velmorra"]
    assert classify_terms(rows) == dict.fromkeys(expected, "own brand")
    assert classify_terms(rows, brand="Korrin") == {}


@pytest.mark.parametrize(
    ("query", "ad_group", "metrics"),
    [
        ("crampon", "Crampons", BRAND_METRICS),
        ("waterproof socks", "Main", BRAND_METRICS),
        ("crampon", "Main", (5000, 100, 30.0, 30)),
        ("crampon", "Main", (500, 100, 300.0, 30)),
        ("crampon", "Main", (10, 3, 1.0, 2)),
    ],
    ids=["ad_group_name", "descriptive", "ordinary_click_through", "ordinary_cost", "few_conversions"],
)
def test_successful_product_word_is_no_brand(query, ad_group, metrics):
    assert classify_terms(GENERIC_ROWS + build_campaign("Footwear", [query], metrics, ad_group)) == {}


def test_brand_applies_only_to_its_account():
    ads = pl.DataFrame({"ad_id": ["a", "b"], "brand": ["Velmora", "Korrin"]})
    bids = pl.DataFrame({"ad_id": ["a", "b"], "keyword": ["velmora boots"] * 2})
    batch = read_batch(AccountSource.from_tables({"ads": ads, "bids": bids}))
    targets = add_term_classes(batch, PlanSettings()).targets
    assert targets.sort("ad")["term_class"].to_list() == ["own brand", "generic"]
