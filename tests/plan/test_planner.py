"""Reports through the importer and the planner, without a trained model.

Most cases are accounts in which a simple rule would propose a change that costs the advertiser money.
"""

import io
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.review import format_review
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.plan.source import AccountSource
from hetmatch_tf.plan.uploads import prepare_unreviewed_upload
from tests.plan import reports

GOOGLE_TERMS = "Search term,Match type,Campaign,Ad group,Keyword,Impr.,Clicks,Cost,Conversions\n"
GOOGLE_KEYWORDS = "Keyword,Match type,Campaign,Ad group,Status,Max. CPC,Impr.,Clicks,Cost,Conversions\n"
AMAZON_TERMS = (
    "Campaign Name,Ad Group Name,Targeting,Match Type,Customer Search Term,"
    "Impressions,Clicks,Spend,7 Day Total Sales,7 Day Total Orders (#)\n"
)


@pytest.fixture
def plan_reports(tmp_path):
    """Returns a function that imports reports, and returns their only `BatchPlan`."""

    def compute_plan(*contents, **setting_values):
        source = reports.read_source(tmp_path, *contents)
        settings = PlanSettings(**setting_values)
        (plan,) = Planner(source, settings).plan_batches(select_ads(source, settings))
        return plan

    return compute_plan


def list_changes(plan, action):
    return sorted(plan.rows.filter(action=action).select("campaign", "keyword").rows())


def test_keyword_whose_close_variant_converts_is_kept(plan_reports):
    plan = plan_reports(
        GOOGLE_TERMS
        + "wool sock,Exact match,Socks,Wool,[wool sock],1500,70,140.00,0\n"
        + "wool socks,Exact match (close variant),Socks,Wool,[wool sock],2500,120,120.00,45\n"
        + "boot sock,Exact match,Socks,Wool,[boot sock],2000,110,190.00,12\n"
    )
    assert plan.rows.filter(pl.col("action") != "bid").is_empty()


def test_query_goes_to_ad_group_of_its_product_and_not_of_same_name(plan_reports):
    product = "Sponsored Products"
    columns = ["Product", "Campaign ID", "Ad Group ID"]
    metrics = ["Impressions", "Clicks", "Spend", "Sales", "Orders"]
    settings = [
        [*columns, "Entity", "Keyword ID", "Campaign Name", "Ad Group Name", "Targeting Type", "State",
         "Keyword Text", "Match Type", *metrics],
        [product, "1", "", "Campaign", "", "Lamp auto", "", "Auto", "enabled"],
        [product, "1", "11", "Ad Group", "", "", "Ad group 1", "", "enabled"],
        [product, "2", "", "Campaign", "", "Cat beds", "", "Manual", "paused"],
        [product, "2", "21", "Ad Group", "", "", "Ad group 1", "", "enabled"],
        [product, "2", "21", "Keyword", "211", "", "", "", "enabled", "cat bed", "Exact", 90, 9, 5, 40, 1],
        [product, "3", "", "Campaign", "", "Lamp manual", "", "Manual", "enabled"],
        [product, "3", "31", "Ad Group", "", "", "Lamps", "", "enabled"],
        [product, "3", "31", "Keyword", "311", "", "", "", "enabled", "desk lamp", "Exact", 90, 9, 5, 40, 1],
    ]  # fmt: skip
    terms = [
        [*columns, "Customer Search Term", *metrics],
        [product, "1", "11", "brass desk lamp", 500, 25, 12, 180, 6],
    ]
    plan = plan_reports({"Sponsored Products Campaigns": settings, "SP Search Term Report": terms})
    assert list_changes(plan, "add") == [("Lamp manual", "brass desk lamp")]
    assert list_changes(plan, "negative") == [("Lamp auto", "brass desk lamp")]
    assert plan.rows.filter(action="negative")["match_type"].to_list() == ["exact"]


def test_one_expensive_click_sets_no_bid_and_close_variants_are_not_added(plan_reports):
    plan = plan_reports(
        GOOGLE_TERMS
        + "boiler service,Exact match,Heat,Service,[boiler service],5000,250,1000.00,25\n"
        + "boiler services,Exact match (close variant),Heat,Service,[boiler service],70,5,20.00,0\n"
        + "service boiler,Exact match (close variant),Heat,Service,[boiler service],12,1,4.00,1\n"
        + "noisy boiler cost,Broad match,Heat,Service,plumber,4,1,75.00,1\n",
        min_conversions=1,
    )
    assert set(plan.rows["keyword"]) <= {"noisy boiler cost"}
    assert (plan.rows["bid"].drop_nulls() <= 8).all()


def test_brand_keyword_does_not_set_baseline(plan_reports):
    plan = plan_reports(
        AMAZON_TERMS
        + "Soap,Bar soap,quillon soap,EXACT,quillon soap,1200,280,56.00,1800,90\n"
        + "Soap,Bar soap,olive bar soap,PHRASE,olive bar soap,250,5,4.00,0,0\n"
        + "Dishes,Dishes,soap dish,EXACT,soap dish,90000,380,290.00,880,44\n"
    )
    assert plan.rows.filter(pl.col("action").is_in(["pause", "negative"])).is_empty()
    assert any(notice.startswith("Assumed to be your brand: 'quillon'.") for notice in plan.notices)


def test_modified_broad_keyword_is_paused_and_paused_campaign_is_unchanged(plan_reports):
    plan = plan_reports(
        GOOGLE_KEYWORDS
        + "+ash +shelf,Broad match,Shelves,Ash,Eligible,1.50,6000,220,330.00,0\n"
        + "[elm shelf],Exact match,Old shelves,Elm,Campaign paused,1.50,6000,220,330.00,0\n"
        + "[wall shelf],Exact match,Shelves,Wall,Eligible,1.50,6000,220,330.00,55\n"
    )
    assert list_changes(plan, "pause") == [("Shelves", "+ash +shelf")]
    assert "Old shelves" not in plan.rows["campaign"]

    stream = io.BytesIO()
    prepare_unreviewed_upload(format_review(plan.rows), "google").write_file(stream)
    (row,) = pl.read_csv(stream.getvalue()).filter(Status="Paused").iter_rows(named=True)
    assert "+ash +shelf" in row["Keyword"]
    assert not row["Keyword"].startswith("+")


def test_additions_are_spelled_as_typed(plan_reports):
    queries = ["norvo™ pan", "ταψί μαγειρικής pan", "¾ quart pan", "große pfanne pan"]
    rows = "".join(f"{query},Cookware,Pans,400,35,14.00,7\n" for query in queries)
    plan = plan_reports("Search term,Campaign,Ad group,Impr.,Clicks,Cost,Conversions\n" + rows)
    assert sorted(plan.rows.filter(action="add")["keyword"]) == sorted(queries)


def test_clicks_inside_attribution_window_cause_no_change(plan_reports):
    rows = "".join(
        f"2026-04-0{day},Pans,Steel,steel pan,BROAD,{query},500,{clicks},{clicks * 1.2},0,0\n"
        for day in (1, 2)
        for query, clicks in (("free steel pan", 35), ("steel pan handle", 22), ("steel pan", 12))
    )
    plan = plan_reports(f"Date,{AMAZON_TERMS}{rows}", max_cpa=5)
    assert plan.rows.is_empty()
    assert any(notice.startswith("2 days are too few for orders to be attributed") for notice in plan.notices)
    assert not any("judged by clicks" in notice for notice in plan.notices)


def test_yen_bids_are_whole(plan_reports):
    plan = plan_reports(
        f"Currency,{AMAZON_TERMS}"
        + "JPY,Pans,Steel,pan,BROAD,steel pan,500,13,430,9000,4\n"
        + "JPY,Pans,Steel,pan,BROAD,iron pan,500,11,300,8000,3\n"
        + "JPY,Pans,Steel,pan,BROAD,pan,500,35,1100,11000,4\n"
    )
    bids = plan.rows.filter(action="add")["bid"]
    assert len(bids) == 2
    assert bids.to_list() == bids.round().to_list()


def test_automated_bidding_gets_no_bid_change(plan_reports):
    plan = plan_reports(
        "Keyword,Match type,Campaign,Ad group,Campaign bid strategy type,Max. CPC,"
        "Impr.,Clicks,Cost,Conversions\n"
        "steel pan,Exact match,Smart,Pans,Maximize conversions,auto: 1.10,90000,3000,3000.00,250\n"
        "iron pan,Exact match,Smart,Pans,Maximize conversions, --,90000,3000,3000.00,250\n"
        "copper pan,Exact match,Manual,Pans,Manual CPC,1.10 (enhanced),90000,3000,3000.00,250\n",
        max_cpa=10,
    )
    assert list_changes(plan, "bid") == [("Manual", "copper pan")]
    assert plan.bid_advice.is_empty()


def test_shopping_campaign_gets_no_keyword(plan_reports):
    plan = plan_reports(
        "Search term,Campaign,Campaign type,Ad group,Impr.,Clicks,Cost,Conversions\n"
        "small waffle iron,Irons,Search,Waffle irons,350,24,17.00,5\n"
        "waffle iron,Irons,Search,Waffle irons,800,45,42.00,6\n"
        "enamel bread bin,Catalogue,Shopping,All,450,28,13.00,6\n"
    )
    assert ("Irons", "small waffle iron") in list_changes(plan, "add")
    assert "enamel bread bin" not in plan.rows["keyword"]


def test_query_stays_out_of_other_portfolio(plan_reports):
    plan = plan_reports(
        f"Portfolio name,{AMAZON_TERMS}"
        + "Kitchen,Kitchen auto,Kitchen,close-match,-,digital kitchen scale,450,22,11.00,120.00,6\n"
        + "Bath,Bath manual,Bath scale,digital bath scale,EXACT,digital bath scale,800,38,28.00,210.00,7\n"
    )
    assert "digital kitchen scale" not in plan.rows["keyword"]


def test_keywords_of_ad_that_was_not_shown_in_their_period_are_kept(plan_reports):
    plan = plan_reports(
        'Search terms report\n"March 1, 2024 - May 31, 2026"\n'
        "Search term,Match type,Campaign,Ad group,Clicks,Impr.,Cost\n"
        "steel pan,Exact match,Cookware,Pans,70,900,35.00\n"
        "iron pan,Exact match,Cookware,Pans,15,300,8.00\n",
        'Search keyword report\n"March 1, 2026 - May 31, 2026"\n'
        "Keyword status,Keyword,Match type,Campaign,Ad group,Impr.,Clicks,Cost\n"
        "Enabled,[steel pan],Exact match,Cookware,Pans,0,0,0.00\n"
        "Enabled,[iron pan],Exact match,Cookware,Pans,0,0,0.00\n",
    )
    assert list_changes(plan, "pause") == []


def test_rows_are_ordered_by_money_and_ranked_within_ad_and_action(plan_reports):
    rows = plan_reports(reports.GOOGLE_TERMS, reports.GOOGLE_KEYWORDS, max_cpa=12).rows
    assert set(rows["action"]) == {"add", "negative", "bid", "pause"}
    assert rows["money_at_stake"].drop_nulls().round(4).is_sorted(descending=True)
    for group in rows.partition_by("ad", "action"):
        assert group["rank"].to_list() == list(range(1, len(group) + 1))
    assert rows.filter(ad_group="Tents")["existing_keyword_count"].unique().to_list() == [5]
    assert rows["is_daily_forecast"].all()


@pytest.mark.parametrize(
    ("settings", "expected_notice"),
    [
        ({"max_cpa": 12}, "The target is a cost per conversion of at most 12.00."),
        ({"max_acos": 0.3}, "The target is a cost of at most 30% of sales (ACoS)."),
        ({"min_roas": 4}, "The target is sales of at least 4 times the cost (ROAS)."),
        ({}, "No target was given, so the plan assumes a cost"),
    ],
)
def test_first_notice_states_target(plan_reports, settings, expected_notice):
    plan = plan_reports(AMAZON_TERMS + "Pans,Steel,pan,BROAD,steel pan,500,40,30.00,120.00,6\n", **settings)
    assert plan.notices[0].startswith(expected_notice)
    assert any("no better than the account's average" in notice for notice in plan.notices)


def test_target_without_its_metric_is_refused(plan_reports):
    with pytest.raises(InputError, match="--max_acos needs cost and sales, but the logs have no sales"):
        plan_reports(reports.GOOGLE_TERMS, max_acos=0.3)


def test_notices_of_many_accounts_are_counted():
    ad_ids = [f"ad-{index}" for index in range(50)]
    clicks = pl.DataFrame({"ad_id": ad_ids, "conversions": [2.0] * 40 + [None] * 10})
    clicks = clicks.with_columns(keyword=pl.lit("steel pan"), count=20.0, cost=10.0)
    source = AccountSource.from_tables({"ads": clicks.select("ad_id"), "ad_clicks": clicks})
    (plan,) = Planner(source, PlanSettings()).plan_batches(select_ads(source, PlanSettings()))
    assert len(plan.notices) < 10
    assert plan.notices[0].startswith("40 of 50 accounts: No target was given")
    assert any(notice.startswith("10 of 50 accounts: Without conversions") for notice in plan.notices)


def generate_report_rows(seed):
    """Returns rows for `AMAZON_TERMS`. Its ad groups share queries, and the word "spare" never converts."""
    generator = random.Random(seed)
    sources = [("Auto", "close-match", "-"), ("Broad", "pan", "BROAD"), ("Exact", "steel pan", "EXACT")]
    modifiers = ["iron", "copper", "small", "deep", "spare", "red", "tall", "quillon"]
    rows = {}
    for _ in range(150):
        name, target, match_type = generator.choice(sources)
        words = [*generator.sample(modifiers, generator.randint(1, 2)), generator.choice(["pan", "pans"])]
        query = target if match_type == "EXACT" else " ".join(words)
        clicks = generator.randint(1, 30)
        orders = sum("spare" not in query and generator.random() < 0.15 for _ in range(clicks))
        key = f"Pans {name},Pans {name},{target},{match_type},{query}"
        rows[key] = f"{key},{clicks * 40},{clicks},{clicks * 0.5},{orders * 20},{orders}\n"
    return list(rows.values())


@pytest.mark.parametrize("seed", range(2))
def test_rows_are_consistent_and_independent_of_report_order(plan_reports, seed):
    report_rows = generate_report_rows(seed)
    rows = plan_reports(AMAZON_TERMS + "".join(report_rows), brand="quillon").rows
    assert rows.select("ad", "keyword", "match_type").is_unique().all()
    additions = rows.filter(action="add")
    negatives = rows.filter(action="negative")
    assert len(additions) > 5
    assert set() < set(negatives["move_id"].drop_nulls()) <= set(additions["move_id"])
    for addition, negative in additions.join(negatives, "ad").select("keyword", "keyword_right").rows():
        assert f" {negative} " not in f" {addition} "

    reordered_rows = plan_reports(AMAZON_TERMS + "".join(reversed(report_rows)), brand="quillon").rows
    assert_frame_equal(format_review(reordered_rows), format_review(rows))
