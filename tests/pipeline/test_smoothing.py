"""Which earlier scores a version is smoothed toward, and that every interface gives the smoothed lists."""

import dataclasses
import shutil
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import scipy.special

import hetmatch_tf
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.graph.click_history import Activity
from hetmatch_tf.graph.store import TRAIN
from hetmatch_tf.pipeline import smoothing_source, smoothing_stage
from hetmatch_tf.pipeline.smoothing_source import StoredSmoothing, find_smoothing_source
from hetmatch_tf.pipeline.smoothing_stage import ListConverter, find_traffic_changes
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.registry.churn import compare_lists
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.serve.model import ServingModel
from tests.pipeline.support import (
    SMALL_SETTINGS,
    list_serving_versions,
    read_suggestions,
    run_cli,
)
from tests.serve.support import run_test_server
from tests.support import (
    assert_same_ranking,
    build_rows,
    build_test_graph,
    call_signature,
    get_keyword_scores,
)

pytestmark = pytest.mark.slow

KEYWORDS = ["kettle", "mug", "teapot", "toaster"]
AD_IDS = ["unchanged", "retitled", "moved", "sold", "clicked", "bidder", "negative", "rejecter"]
PREVIOUS_LOG_ODDS = {"mug": -1.0, "teapot": -2.0}
WEIGHT = 0.6


def build_graph(directory, is_previous):
    """Each ad has clicks from "kettle". Its id says how it differs between the two graphs."""
    ads = {ad_id: {"title": "Glass kettle", "category": "Kitchen", "advertiser_id": "a"} for ad_id in AD_IDS}
    ads["other"] = {"title": "Kitchen set", "category": "Kitchen", "advertiser_id": "c"}
    clicks = [*((ad_id, "kettle") for ad_id in AD_IDS), *(("other", keyword) for keyword in KEYWORDS)]
    bids = [("other", keyword) for keyword in KEYWORDS]
    tables = {}
    if is_previous:
        bids.append(("bidder", "toaster"))
        tables["negatives"] = build_rows("ad_id keyword", ("negative", "toaster"))
        feedback = ("rejecter", "toaster", "rejected", datetime(2026, 3, 1))
        tables["feedback"] = build_rows("ad_id keyword action time", feedback)
    else:
        ads["retitled"]["title"] = "Steel kettle"
        ads["moved"]["category"] = "Camping"
        ads["sold"]["advertiser_id"] = "b"
        clicks += [("clicked", "mug"), ("clicked", "toaster")]
        bids.append(("other", "whisk"))
    tables["ads"] = [{"ad_id": ad_id, **columns} for ad_id, columns in ads.items()]
    tables["ad_clicks"] = build_rows("ad_id keyword", *clicks)
    tables["bids"] = build_rows("ad_id keyword", *bids)
    return build_test_graph(directory, tables, encoder="none")


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    return [build_graph(tmp_path_factory.mktemp("graph"), is_previous) for is_previous in (True, False)]


@pytest.fixture(scope="module")
def converter(graphs):
    return ListConverter(*graphs, np.arange(graphs[1].counts["keyword"]), WEIGHT)


def convert_list(converter, graph, ad_id):
    """Returns the ad's {keyword: log-odds}, bound and weight, or None if it has no converted list."""
    scores = scipy.special.expit(list(PREVIOUS_LOG_ODDS.values()))
    suggestions = pl.DataFrame({"ad_id": ad_id, "keyword": list(PREVIOUS_LOG_ODDS), "score": scores})
    lists = converter.convert_lists(suggestions)
    if len(lists.ad_nodes) == 0:
        return None
    assert graph.read_ids("ad")[lists.ad_nodes].to_list() == [ad_id]
    texts = graph.read_ids("keyword")[lists.log_odds.values]
    log_odds = dict(zip(texts, lists.log_odds.weights.tolist(), strict=True))
    return log_odds, lists.unlisted_bounds.item(), lists.weights.item()


def test_unchanged_ad_keeps_its_list(converter, graphs):
    assert convert_list(converter, graphs[1], "unchanged") == (PREVIOUS_LOG_ODDS, -2, WEIGHT)


def test_first_truncated_score_bounds_the_others(converter, graphs, monkeypatch):
    monkeypatch.setattr(smoothing_stage, "MAX_STORED_KEYWORDS", 1)
    assert convert_list(converter, graphs[1], "unchanged") == ({"mug": -1}, -2, WEIGHT)


@pytest.mark.parametrize("ad_id", ["retitled", "moved", "sold"])
def test_edited_ad_is_not_smoothed(converter, graphs, ad_id):
    assert convert_list(converter, graphs[1], ad_id) is None


def test_new_clicked_keywords_lower_the_weight(converter, graphs):
    # One of three own keywords is in both graphs.
    assert convert_list(converter, graphs[1], "clicked")[2] == pytest.approx(WEIGHT * (1 + 1) / (3 + 1))


@pytest.mark.parametrize("ad_id", ["bidder", "negative", "rejecter"])
def test_keyword_that_is_no_longer_excluded_is_exempt(converter, graphs, ad_id):
    expected = pytest.approx(PREVIOUS_LOG_ODDS | {"toaster": np.nan}, nan_ok=True)
    assert convert_list(converter, graphs[1], ad_id)[0] == expected


def test_new_keyword_is_exempt(converter, graphs):
    assert graphs[1].read_ids("keyword").filter(converter.find_exempt_groups()).to_list() == ["whisk"]


def test_changed_traffic_is_found():
    # The keywords are steady, stopped, resumed, surging, collapsing, and too rare to count as stopped.
    clicks = np.array([100, 100, 100, 100, 100, 2])
    previous_activity = Activity(clicks, clicks, np.zeros(6), np.array([0.01, 0, 0.1, 0, 0, 0.4]))
    activity = Activity(clicks, clicks, np.array([0.2, 0, 0, 1, -1, 0]), np.array([0.02, 0.1, 0, 0, 0, 0.5]))
    assert find_traffic_changes(previous_activity, activity).tolist() == [False, *[True] * 4, False]


def find_source(run_directory, graph_number, serving_number, **settings):
    return find_smoothing_source(
        f"{run_directory}/models/{graph_number}/graph",
        Settings.from_values(**SMALL_SETTINGS | settings),
        Version.load(str(run_directory), serving_number),
    )


@pytest.mark.parametrize("settings", [{}, {"seed": 1, "steps": 5, "warm_start": True, "top_k": 3}])
def test_weight_decays_with_the_days_between_the_logs(
    second_run_directory, first_logs_directory, second_logs_directory, settings
):
    first_day, second_day = (
        pl.read_parquet(directory / "ad_clicks.parquet")["time"].max().date()
        for directory in (first_logs_directory, second_logs_directory)
    )
    source = find_source(second_run_directory, 2, 1, **settings)
    assert source.version.number == 1
    assert source.weight == pytest.approx(0.75 ** ((second_day - first_day) / timedelta(days=1)))


@pytest.mark.parametrize("serving_number", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {"smooth_scores": False},
        {"objective": "conversions"},
        {"ranker": "ffm"},
        {"ranker": "none"},
        {"width": 16},
        {"warm_holdout": 0.3},
    ],
)
def test_other_settings_are_not_smoothed(second_run_directory, serving_number, settings):
    assert find_source(second_run_directory, 2, serving_number, **settings) is None


@pytest.mark.parametrize(("name", "limit"), [("MAX_AGE_DAYS", 2), ("MAX_HORIZON_RATIO", 1)])
def test_scores_beyond_a_limit_are_not_used(second_run_directory, monkeypatch, name, limit):
    monkeypatch.setattr(smoothing_source, name, limit)
    assert find_source(second_run_directory, 2, 1) is None


def test_scores_from_later_logs_are_not_used(second_run_directory):
    assert find_source(second_run_directory, 1, 2) is None


def test_same_logs_are_not_smoothed_twice(second_run_directory):
    assert find_source(second_run_directory, 1, 1, seed=1) is None
    assert isinstance(find_source(second_run_directory, 2, 2, seed=1), StoredSmoothing)


def suggest_all(recommender):
    ad_ids = recommender.graph.read_ids("ad")
    return recommender.suggest_batch(recommender.matcher.build_known_ad_batch(np.arange(len(ad_ids))), ad_ids)


def load_unsmoothed(run_directory, *variant):
    version = Version.load(str(run_directory))
    artifacts = dataclasses.replace(Artifacts.from_directory(version.directory), smooth=None)
    return Recommender(artifacts, version.settings.suggest, *variant)


def test_smoothing_lowers_churn_and_keeps_the_forecast(first_run_directory, second_run_directory):
    previous_rows = read_suggestions(first_run_directory).select("ad_id", "keyword")
    rows = read_suggestions(second_run_directory)
    unsmoothed_rows = suggest_all(load_unsmoothed(second_run_directory))
    assert compare_lists(previous_rows, rows) < compare_lists(previous_rows, unsmoothed_rows)
    for column in ("score", "expected_clicks"):
        assert rows[column].sum() == pytest.approx(unsmoothed_rows[column].sum(), rel=0.05)


def test_log_odds_are_a_weighted_mean(first_run_directory, second_run_directory):
    def select_log_odds(rows, name):
        return rows.select("ad_id", "keyword", (pl.col("score") / (1 - pl.col("score"))).log().alias(name))

    key = ["ad_id", "keyword"]
    pairs = (
        select_log_odds(read_suggestions(first_run_directory), "previous")
        .join(select_log_odds(suggest_all(load_unsmoothed(second_run_directory)), "own"), key)
        .join(select_log_odds(read_suggestions(second_run_directory), "smoothed"), key)
        .filter((pl.col("previous") - pl.col("own")).abs() > 0.1)
    )
    weights = (pairs["smoothed"] - pairs["own"]) / (pairs["previous"] - pairs["own"])
    # The second logs end 4 days after the first. Own keywords have a weight of 0.
    assert (weights.min(), weights.max()) == pytest.approx((0, 0.75**4), abs=1e-3)


def test_training_variant_ignores_the_previous_version(second_run_directory):
    recommender = Recommender.from_version(Version.load(str(second_run_directory)), TRAIN)
    assert suggest_all(recommender).equals(suggest_all(load_unsmoothed(second_run_directory, TRAIN)))


def test_interfaces_agree_after_the_previous_version_is_deleted(
    second_run_directory, second_logs_directory, tmp_path, training_guard
):
    from hetmatch_tf.core.tensorflow_imports import tf

    directory = shutil.copytree(second_run_directory, tmp_path / "out")
    hetmatch_tf.run(second_logs_directory, directory, **SMALL_SETTINGS, keep_versions=1)
    assert list_serving_versions(directory) == [2]
    assert not (directory / "models/1").exists()

    rows = read_suggestions(second_run_directory)
    recommender = hetmatch_tf.load(directory)
    serving_model = ServingModel(recommender)
    saved_model = tf.saved_model.load(str(directory / "serving/2"))
    with run_test_server(lambda: serving_model) as client:
        for ad_id in rows["ad_id"].unique(maintain_order=True)[::40]:
            expected = get_keyword_scores(rows.filter(ad_id=ad_id).to_dicts())
            assert_same_ranking(get_keyword_scores(recommender.suggest(ad_id)), expected)
            response = client.post("/v1/suggest", json={"ad_id": ad_id}).json()
            assert_same_ranking(get_keyword_scores(response["suggestions"]), expected)
            (exported,) = call_signature(saved_model.signatures["serving_default"], [(ad_id, "", "")])
            # The SavedModel omits private queries.
            is_shared = recommender.graph.policy.is_shared
            shared = {
                text: score
                for text, score in expected.items()
                if (node := recommender.find_keyword_node(text)) < 0 or is_shared[node]
            }
            assert_same_ranking(exported, shared)


@pytest.mark.extended
def test_score_switches_smoothing_off_and_on(second_run_directory, tmp_path, training_guard, capsys):
    directory = shutil.copytree(second_run_directory, tmp_path / "out")
    columns = ["ad_id", "rank", "keyword"]
    run_cli(capsys, "score", "--model", directory, "--nosmooth_scores", "--keep_versions=1")
    unsmoothed_rows = suggest_all(load_unsmoothed(second_run_directory)).sort("ad_id", "rank")
    assert read_suggestions(directory)[columns].equals(unsmoothed_rows[columns])
    run_cli(capsys, "score", "--model", directory, "--smooth_scores")
    assert read_suggestions(directory).equals(read_suggestions(second_run_directory))
