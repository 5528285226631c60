"""The ad group that receives a query, and the negative at its source."""

import itertools

import polars as pl
import pytest

from hetmatch_tf.plan import destinations
from hetmatch_tf.plan.ad_roles import add_ad_roles
from hetmatch_tf.plan.addition_codes import Omission, WatchReason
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

TENT = {"keywords": ["dome tent", "family tent"]}
GOOGLE = {"platform": "google"}
ASIN = "B0RIVAL001"
# Each case has the source, whose first query is routed, the other ads, and the expected destination.
CASES = {
    "same product word": (("Auto", ["beach tent"], AUTOMATIC), {"Manual": TENT}, "Manual"),
    "accessory": (("Auto", ["dome tent pegs"], AUTOMATIC), {"Manual": {"keywords": ["dome tent"]}}, None),
    "qualified product": (("Auto", ["tent for dogs"], AUTOMATIC), {"Manual": TENT}, "Manual"),
    "other kind of product": (
        ("Auto", ["wool ski socks"], AUTOMATIC),
        {"Manual": {"keywords": ["wool baby socks", "baby socks", "socks"]}},
        None,
    ),
    "source names another kind": (
        ("Ski auto", ["ski socks"], AUTOMATIC),
        {"Baby": {"keywords": ["socks"]}},
        None,
    ),
    "source sells another product": (
        ("Stoves auto", ["beach tent", "gas stove", "small stove"], AUTOMATIC),
        {"Manual": TENT},
        None,
    ),
    "catch-all source": (
        ("Auto", ["beach tent", "gas stove", "small stove"], AUTOMATIC),
        {"Manual": TENT, "Stoves": {"keywords": ["stove"]}},
        "Manual",
    ),
    "generic name": (("Auto", ["lantern"], AUTOMATIC), {"Manual": TENT}, None),
    "undeclared brand": (
        ("Tentix auto", ["tentix lantern"], AUTOMATIC),
        {"Tentix manual": {"keywords": ["tentix", "tentix stove", "tentix pan"]}},
        None,
    ),
    "declared brand": (
        ("Auto", ["lantern vorlo"], AUTOMATIC),
        {"Manual": {"keywords": ["stove vorlo", "pan vorlo"], "brand": "Vorlo"}},
        None,
    ),
    "same name": (
        ("SP Tents auto 1/2/2026", ["beach shelter"], AUTOMATIC),
        {"Tent - exact": TENT},
        "Tent - exact",
    ),
    "same portfolio": (
        ("Auto", ["beach tent"], AUTOMATIC | {"portfolio": "Camp"}),
        {
            "A": {"keywords": ["dome tent"], "portfolio": "Camp"},
            "B": {"keywords": ["pan"], "portfolio": "Camp"},
        },
        "A",
    ),
    "other portfolio": (
        ("Auto", ["beach tent"], AUTOMATIC | {"portfolio": "Toys"}),
        {"Manual": TENT | {"portfolio": "Camp"}},
        None,
    ),
    "same advertised product": (
        ("Auto", ["shelter"], AUTOMATIC | {"advertised_products": "B0OWN00001"}),
        {"A": {"keywords": ["big shelter"]}, "B": TENT | {"advertised_products": "B0OWN00001; B0OWN00002"}},
        "B",
    ),
    "other product in name": (("Auto_b0own00001", ["beach tent"], AUTOMATIC), {"B0OWN00002": TENT}, None),
    "two products fit equally": (
        ("Auto", ["big tent"], AUTOMATIC),
        {"Camping": TENT, "Toys": {"keywords": ["play tent", "kids tent"]}},
        None,
    ),
    "most specific keywords": (
        ("Auto", ["big play tent"], AUTOMATIC),
        {"Camping": TENT, "Toys": {"keywords": ["play tent"]}},
        "Toys",
    ),
    "paused": (("Auto", ["beach tent"], AUTOMATIC), {"Manual": TENT | {"status": "paused"}}, None),
    "other account": (("Auto", ["beach tent"], AUTOMATIC), {"Manual": TENT | {"advertiser_id": "x"}}, None),
    "other match type": (
        ("Auto", ["beach tent"], AUTOMATIC),
        {"Manual": TENT | {"match_type": "broad"}},
        None,
    ),
    "product targeting": (("Tents auto", ["beach tent"], AUTOMATIC), {"Tents": {"products": [ASIN]}}, None),
    "source takes it": (("Tents", ["beach tent"], {"keywords": ["tipi"]}), {"Manual": TENT}, "Tents"),
    "broad source with exact sibling": (
        ("Research", ["beach tent"], {"keywords": ["tent"], "match_type": "broad"}),
        {"Manual": TENT},
        "Manual",
    ),
    "broad source alone": (("Tents", ["beach tent"], TENT | {"match_type": "broad"}), {}, "Tents"),
    "source named broad": (("Tents > Broad", ["beach tent"], TENT | {"match_type": "broad"}), {}, None),
    "shopping": (("Tents", ["beach tent"], GOOGLE | {"campaign_type": "shopping"}), {}, None),
    "performance max": (("Tents", ["beach tent"], GOOGLE | {"campaign_type": "performance max"}), {}, None),
    "dynamic": (("Tents", ["beach tent"], GOOGLE | {"campaign_type": "dynamic search"}), {}, None),
    "shopping by name": (("Tents | Shopping", ["beach tent"], GOOGLE), {}, None),
    "search named shopping": (
        ("Shopping bags", ["jute bag"], GOOGLE | {"keywords": ["bag"]}),
        {},
        "Shopping bags",
    ),
    "asin by name": (
        ("Tents auto", [ASIN], AUTOMATIC),
        {
            "Tents": TENT,
            "Stoves PAT": {"products": ["B0RIVAL002"]},
            "Tents PAT": {"products": ["B0RIVAL003"]},
        },
        "Tents PAT",
    ),
    "asin by brand": (
        ("Tentix auto", [ASIN, "tentix lantern"], AUTOMATIC),
        {"Tentix PAT": {"products": ["B0RIVAL002"]}},
        None,
    ),
    "asin without evidence": (("Auto", [ASIN], AUTOMATIC), {"Products": {"products": ["B0RIVAL002"]}}, None),
}


def route_queries(batch, queries):
    return destinations.add_destinations(queries, batch, add_ad_roles(batch, "exact"), {})


@pytest.fixture(scope="module")
def destination_names():
    """Routes all cases in one batch, with an advertiser for each."""
    ads = []
    first_queries = {}
    for case, ((source_name, queries, source_columns), other_ads, _) in CASES.items():
        first_queries[len(ads)] = queries[0]
        for name, columns in {source_name: {"queries": queries, **source_columns}, **other_ads}.items():
            tables = define_ad(name, **{"advertiser_id": case, **columns})
            ads.append(
                {table: [row | {"ad_id": str(len(ads))} for row in rows] for table, rows in tables.items()}
            )
    batch = build_batch(*ads)
    routes = route_queries(
        batch, batch.terms.filter(pl.col("term") == pl.col("ad").replace_strict(first_queries))
    )
    names = [ad["ads"][0]["title"] for ad in ads]
    destination_ads = routes.sort("ad")["destination"]
    return {case: None if ad is None else names[ad] for case, ad in zip(CASES, destination_ads, strict=True)}


@pytest.mark.parametrize("case", CASES)
def test_destination_sells_same_product_and_takes_target(destination_names, case):
    assert destination_names[case] == CASES[case][-1]


def test_comparisons_are_linear_when_all_ads_share_word(monkeypatch):
    products = ["".join(letters) for letters in itertools.product("bdfgk", "aou", "lmnpr", "tvxz")]
    queries = [f"tentix big {product} bag" for product in products]
    manual_ads = [define_ad(product, keywords=[f"tentix {product} bag"]) for product in products]
    batch = build_batch(define_ad("Auto", queries, **AUTOMATIC), *manual_ads)
    comparisons = []
    find_evidence = destinations._find_evidence
    monkeypatch.setattr(
        destinations, "_find_evidence", lambda *args: comparisons.append(1) or find_evidence(*args)
    )
    routes = route_queries(batch, batch.terms)
    assert dict(routes.select("term", "destination").rows()) == {
        query: index + 1 for index, query in enumerate(queries)
    }
    assert len(comparisons) == len(queries)


def test_moved_keyword_and_asin_are_linked_to_negatives_at_their_sources():
    additions = plan_additions(
        define_ad("Tents auto", ["beach tent", ASIN, "B0RIVAL002"], **AUTOMATIC),
        define_ad("Tents broad", ["beach tents"], ["tent"], match_type="broad"),
        define_ad("Tents exact > Best", ["roof tent"], **TENT),
        define_ad("Tents PAT", products=["B0RIVAL002"]),
        define_ad("Lanterns auto", ["beach tent", "gas lantern", "led lantern"], **AUTOMATIC),
    )
    moves = additions.rows.group_by("move_id").agg(
        pl.concat_str("action", "ad", "keyword", separator=" ").sort()
    )
    assert dict(moves.rows()).pop(None) == ["add 2 roof tent"]
    assert sorted(moves.drop_nulls("move_id")["action"].to_list()) == [
        ["add 2 beach tent", "negative 0 beach tent", "negative 1 beach tent"],
        [f"add 3 {ASIN}", f"negative 0 {ASIN}"],
    ]
    kinds = set(additions.rows.select("target_kind", "match_type").rows())
    assert kinds == {("keyword", "exact"), ("product", None)}
    assert get_omissions(additions) == {"B0RIVAL002": Omission.ALREADY_IN_ACCOUNT}
    assert "Tents exact > Best" in additions.rows.filter(ad=1)["reason"].item()


def test_query_without_destination_is_watched_and_not_negated():
    additions = plan_additions(
        define_ad("Lanterns auto", ["gas lantern"], **AUTOMATIC),
        define_ad("Stoves", ["gas stove"], status="paused"),
        define_ad("Tents", **TENT),
    )
    assert additions.rows.is_empty()
    assert get_watch_codes(additions) == {"gas lantern": WatchReason.NO_AD_GROUP}
    assert "No enabled ad group" in additions.watch_list["reason"].item()
    assert get_omissions(additions) == {"gas stove": Omission.INACTIVE_AD}


@pytest.mark.parametrize(("platform", "expected_sources"), [("amazon", []), ("microsoft", [0])])
def test_negative_must_not_block_converting_query_that_stays(platform, expected_sources):
    # The plural stays, because its text is unusable. Only Amazon's exact negatives block plurals.
    additions = plan_additions(
        define_ad("Tents auto", ["beach tent", "beach tents,"], platform=platform, **AUTOMATIC),
        define_ad("Tents manual", platform=platform, **TENT),
    )
    assert additions.rows.filter(action="add")["keyword"].to_list() == ["beach tent"]
    assert additions.rows.filter(action="negative")["ad"].to_list() == expected_sources


@pytest.mark.parametrize(
    ("source_columns", "settings"),
    [
        ({"campaign_type": "shopping"}, {}),
        ({"products": [ASIN]}, {}),
        ({"status": "paused"}, {}),
        (AUTOMATIC, {"max_bid": 0.1}),
    ],
)
def test_source_gets_no_negative_where_it_would_not_move_traffic(source_columns, settings):
    source = define_ad("Tents research", [define_query("beach tent", 20, 10)], **source_columns)
    additions = plan_additions(source, define_ad("Tents manual", **TENT), **settings)
    assert list_changes(additions) == {("add", 1, "beach tent")}
    assert additions.rows["move_id"].item() is None
