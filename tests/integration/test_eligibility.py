"""--exclude, negative keywords and private queries hold in every interface."""

import shutil
from datetime import datetime

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.settings import SuggestSettings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.saved_model import export_saved_model
from hetmatch_tf.plan.accounts import select_ads
from hetmatch_tf.plan.graph_source import read_graph_source
from hetmatch_tf.plan.planner import Planner
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.query import Query
from hetmatch_tf.recommender import Recommender
from tests.support import (
    build_directory_once,
    build_rows,
    call_signature,
    create_stages,
    read_logs,
    write_logs,
)

pytestmark = pytest.mark.slow

TITLE = "Copper gooseneck kettle"
CATEGORY = "Test > Goosenecks"
TOP_K = 1000
OWN_BID = "copper kettle"
OWN_CLICK = "gooseneck kettle"
PRIVATE = {"copper kettle jo@example.com", "copper kettle 415-555-0123", "copper kettle for my aunt"}
GLOBALLY_BLOCKED = {"free copper kettle"}
NEGATIVES = {
    ("cheap kettle", "exact"): {"cheap kettle"},
    ("kettle lid", "phrase"): {"kettle lid", "copper kettle lid"},
    ("Used Kettle", "broad"): {"used kettle", "kettle copper used"},
}
BLOCKED = set().union(*NEGATIVES.values())
BID_ON_BUT_RARE = "rare copper kettle"
ALLOWED = {"cheap kettle copper", "lid kettle", "unused kettle", "kettle da29-00020b", BID_ON_BUT_RARE}
ALL_KEYWORDS = {OWN_BID, OWN_CLICK} | PRIVATE | GLOBALLY_BLOCKED | BLOCKED | ALLOWED
EXCLUDED = {"none": set(), "bid": {OWN_BID}, "seen": {OWN_BID, OWN_CLICK}}
MINIMAL_SETTINGS = {
    "encoder": "none",
    "width": 8,
    "latent": 2,
    "convolution": "none",
    "views": "click",
    "steps": 5,
}


def build_account_tables():
    """Rivals with one title get clicks from every keyword, so each is a likely suggestion for all."""
    rivals = [f"rival{index}" for index in range(4)]
    single_session_queries = {"copper kettle for my aunt", BID_ON_BUT_RARE}
    clicks = [
        (ad_id, keyword, "one" if keyword in single_session_queries else ad_id + keyword)
        for ad_id in rivals
        for keyword in sorted(ALL_KEYWORDS)
    ]
    clicks += [("mine", OWN_CLICK, "s1"), ("mine", "used kettle", "s2"), ("mine", "free copper kettle", "s3")]
    rules = [(ad, *rule) for ad in ("mine", "planned") for rule in NEGATIVES]
    clicks += [("removed", keyword, "s4") for keyword in sorted(ALLOWED - {BID_ON_BUT_RARE})]
    ads = build_rows("ad_id title category", *((ad, TITLE, CATEGORY) for ad in ("mine", "idle", *rivals)))
    tables = {
        "ads": [
            {"ad_id": "removed", "title": TITLE, "category": CATEGORY, "status": "removed"},
            {"ad_id": "scoped", "title": TITLE, "category": CATEGORY, "advertiser_id": "acme"},
            *ads,
        ],
        "ad_clicks": build_rows("ad_id keyword session_id", *clicks),
        "bids": build_rows("ad_id keyword", ("mine", OWN_BID), ("rival0", BID_ON_BUT_RARE)),
        "negatives": [
            *build_rows("ad_id keyword match_type", *rules, (None, "free", None)),
            *build_rows("advertiser_id keyword match_type", *(("acme", *rule) for rule in NEGATIVES)),
        ],
    }
    return {name: pl.DataFrame(rows) for name, rows in tables.items()}


@pytest.fixture(scope="module")
def runs_directory(shared_directory, logs_directory):
    def build_runs(directory):
        hetmatch_tf.run(
            write_logs(directory / "small-logs", **build_account_tables()),
            directory / "small",
            encoder="none",
        )
        tables = read_logs(logs_directory)
        for name, rows in build_account_tables().items():
            if name == "ad_clicks":
                rows = rows.with_columns(time=datetime(2020, 1, 1), count=1)
            tables[name] = pl.concat([tables[name], rows], how="diagonal_relaxed")
        logs = write_logs(directory / "logs", **tables)
        create_stages(logs, directory / "mlp", **MINIMAL_SETTINGS).run_stage("rank")
        shutil.copytree(directory / "mlp", directory / "ffm")
        create_stages(logs, directory / "ffm", ranker="ffm", **MINIMAL_SETTINGS).run_stage("rank")

    return build_directory_once(shared_directory / "eligibility", build_runs)


def load_recommender(runs_directory, model_name):
    if model_name == "small":
        return hetmatch_tf.load(runs_directory / model_name)
    stages = create_stages(
        runs_directory / "logs",
        runs_directory / ("mlp" if model_name == "none" else model_name),
        ranker=model_name,
        **MINIMAL_SETTINGS,
    )
    return Recommender(stages.run_model_stages(), SuggestSettings())


def assert_policy_holds(suggest_keywords, exclude):
    ads = [("mine", "", ""), ("idle", "", ""), ("", TITLE, CATEGORY), ("planned", TITLE, CATEGORY)]
    ads += [("scoped", "", ""), ("removed", TITLE, CATEGORY)]
    mine, idle, new, planned, scoped, removed = (set(keywords) for keywords in suggest_keywords(ads))
    public = ALL_KEYWORDS - PRIVATE - GLOBALLY_BLOCKED
    assert not (mine | idle | new | planned) & (PRIVATE | GLOBALLY_BLOCKED)
    assert mine & public == public - BLOCKED - EXCLUDED[exclude]
    assert idle & public == new & public == public
    assert planned & public == scoped & public == public - BLOCKED
    assert removed == set()


@pytest.mark.parametrize("model_name", ["mlp", "ffm", "none", "small"])
def test_policy_holds_for_every_ranker_and_the_fallback(runs_directory, model_name):
    recommender = load_recommender(runs_directory, model_name)
    if recommender.ranking:
        # Only the policy may remove a keyword, not the fitted score threshold.
        recommender.ranking.summary["min_score"] = 0
    for exclude in EXCLUDED:

        def suggest_keywords(ads, exclude=exclude):
            queries = [Query(*ad, top_k=TOP_K, exclude=exclude) for ad in ads]
            return [
                [*table["keyword"], *table["variants"].explode()]
                for table in recommender.suggest_tables(queries)
            ]

        assert_policy_holds(suggest_keywords, exclude)
    scored = recommender.suggest("idle", keywords=[*PRIVATE, OWN_BID])
    # A ranker scores the private query without contact details as new text.
    expected_sources = {OWN_BID: "logs"}
    if recommender.ranking:
        expected_sources["copper kettle for my aunt"] = "composed"
    assert {suggestion["keyword"]: suggestion["source"] for suggestion in scored} == expected_sources
    assert recommender.suggest("removed", keywords=[OWN_BID]) == []
    ads = select_ads(read_graph_source(recommender.graph), PlanSettings())
    assert ads.filter(~pl.col("is_enabled"))["ad_id"].to_list() == ["removed"]


@pytest.mark.parametrize(("model_name", "exclude"), [("none", "seen"), ("none", "none"), ("small", "bid")])
def test_policy_holds_in_saved_model_and_files_omit_private_queries(
    runs_directory, tmp_path, model_name, exclude
):
    export_saved_model(
        load_recommender(runs_directory, model_name).matcher,
        str(tmp_path),
        SuggestSettings(TOP_K, exclude),
        with_scann=False,
    )
    loaded = tf.saved_model.load(str(tmp_path))
    assert_policy_holds(lambda ads: call_signature(loaded.signatures["serving_default"], ads), exclude)
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert OWN_BID.encode() in content
    assert not any(query.encode() in content for query in PRIVATE)


def test_ranked_saved_model_offers_what_serve_offers_except_private_queries(runs_directory):
    directory = runs_directory / "small" / "serving" / "1"
    loaded = tf.saved_model.load(str(directory))
    ads = [(ad_id, "", "") for ad_id in ("rival1", "mine", "idle", "scoped", "removed")]
    ads += [("", TITLE, CATEGORY), ("planned", TITLE, CATEGORY)]
    suggestion_lists = hetmatch_tf.load(runs_directory / "small").suggest_many([Query(*ad) for ad in ads])
    served = [{row["keyword"] for row in suggestions} for suggestions in suggestion_lists]
    assert served[0] & PRIVATE  # The ad's own query.
    assert served[-2] & BLOCKED and not served[-1] & BLOCKED
    rankings = call_signature(loaded.signatures["serving_default"], ads)
    assert [set(ranking) for ranking in rankings] == [keywords - PRIVATE for keywords in served]
    content = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
    assert not any(query.encode() in content for query in PRIVATE)


def test_plan_is_empty_if_every_ad_is_removed(runs_directory):
    recommender = load_recommender(runs_directory, "small")
    source = read_graph_source(recommender.graph)
    ads = select_ads(source, PlanSettings()).filter(ad_id="removed")
    (plan,) = Planner(source, PlanSettings(), recommender).plan_batches(ads)
    assert plan.rows.is_empty()


def test_small_account_reports_fallback_and_batch_output_follows_policy(runs_directory):
    notes = (runs_directory / "small" / "metrics.json").read_text()
    assert "Too few pairs to train the towers" in notes and "Too few pairs to train a ranker" in notes
    suggestions = pl.read_parquet(runs_directory / "small" / "suggestions")
    assert set(suggestions.filter(ad_id="mine")["keyword"]) == ALLOWED | {OWN_CLICK}
    assert "removed" not in suggestions["ad_id"]
    others = suggestions.filter(~pl.col("ad_id").str.starts_with("rival"))
    assert not set(others["keyword"]) & PRIVATE
    assert not suggestions["keyword"].str.contains("@|555|free").any()
