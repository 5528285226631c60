"""`--features` and `--objective` through every interface, on generated logs with planted dependences."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import hetmatch_tf
from experiments.benchmarks.planted_columns import NOISE_FEATURES, PLANTED_FEATURES, generate_tables
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.pipeline.rescore import rescore_model
from hetmatch_tf.plan.model_suggestions import _request_suggestions
from hetmatch_tf.plan.settings import PlanSettings
from hetmatch_tf.serve.model import ServingModel
from tests.serve.support import run_test_server
from tests.support import (
    SMALL_MODEL_SETTINGS,
    assert_same_ranking,
    build_directory_once,
    call_signature,
    get_keyword_scores,
    write_logs,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]

NEW_AD = {"title": "Product1", "category": "Products 1"}
NEW_AD_FEATURES = {"price": 200.0, "region": "Region 2", "image_vector": [1.0, -1.0] * 8}


@pytest.fixture(scope="module")
def tables():
    return generate_tables(1200)


@pytest.fixture(scope="module")
def output_directory(shared_directory, tables):
    def run_pipeline(directory):
        logs = write_logs(directory / "logs", **tables)
        features = ",".join(PLANTED_FEATURES + NOISE_FEATURES)
        hetmatch_tf.run(
            logs,
            directory / "out",
            **SMALL_MODEL_SETTINGS,
            encoder="none",
            features=features,
            objective="sales",
        )

    return build_directory_once(shared_directory / "planted_columns", run_pipeline) / "out"


@pytest.fixture(scope="module")
def model(output_directory):
    return hetmatch_tf.load(output_directory)


def compute_keyword_values(tables):
    """Each keyword's sales for a click, in units of the ad's price."""
    clicks = tables["ad_clicks"].join(tables["ads"], "ad_id")
    values = clicks.group_by("keyword").agg((pl.col("sales") / pl.col("price")).sum() / pl.sum("count"))
    return dict(values.rows())


def test_planted_columns_are_used_and_noise_is_not(output_directory):
    metrics = json.loads((output_directory / "metrics.json").read_text())
    features = metrics["ranking"]["features"]
    assert [name for name in features if features[name]["used"]] == list(PLANTED_FEATURES)
    assert [features[name]["kind"] for name in PLANTED_FEATURES] == [
        *("numeric", "categorical", "vector", "categorical")
    ]
    recalls = metrics["validation"]["objective"]["weighted_recall"]
    assert recalls["suggestions"]["20"] > 1.5 * recalls["towers"]["20"]


def test_price_of_new_ad_selects_the_keywords_of_similar_prices(model, tables):
    clicks = tables["ad_clicks"].join(tables["ads"], "ad_id")
    median_prices = dict(clicks.group_by("keyword").agg(pl.median("price")).rows())

    def compute_median_price(price):
        suggestions = model.suggest(**NEW_AD, features={"price": price}, top_k=10)
        return np.median([median_prices[row["keyword"]] for row in suggestions if row["source"] == "logs"])

    assert compute_median_price(70) > 1.5 * compute_median_price(13)


def test_missing_values_leave_the_list_unchanged(model):
    features = {"price": None, "region": "unknown", "image_vector": []}
    assert model.suggest(**NEW_AD, features=features) == model.suggest(**NEW_AD)
    with pytest.raises(InputError, match=r"Did you mean 'ads\.price'"):
        model.suggest(**NEW_AD, features={"prize": 1})


def test_http_agrees_with_python_and_isolates_an_invalid_value(model):
    invalid_ad = NEW_AD | {"features": {"image_vector": [1]}}
    serving_model = ServingModel(model)
    with run_test_server(lambda: serving_model) as client:
        assert client.post("/v1/suggest", json=invalid_ad).status_code == 422
        response = client.post(
            "/v1/suggest/batch", json={"ads": [invalid_ad, NEW_AD | {"features": NEW_AD_FEATURES}]}
        )
    problem, answer = response.json()["results"]
    assert "a list of 16 finite numbers" in problem["detail"]
    expected = model.suggest(**NEW_AD, features=NEW_AD_FEATURES)
    assert_same_ranking(get_keyword_scores(answer["suggestions"]), get_keyword_scores(expected))


def test_scored_ads_table_agrees_with_python(model, output_directory, tables, tmp_path):
    given_row = NEW_AD | NEW_AD_FEATURES | {"image_vector": str(NEW_AD_FEATURES["image_vector"])}
    rows = [
        {"ad_id": "given"} | given_row,
        {"ad_id": "bare"} | NEW_AD,
        {"ad_id": "item", "item_id": "item-1"} | NEW_AD,
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "ads.csv")
    directory = rescore_model(
        str(output_directory), str(tmp_path / "out"), None, str(tmp_path / "ads.csv"), {}
    )
    scored = pl.read_parquet(f"{directory}/*.parquet")
    item_features = {"image_vector": tables["items"]["image_vector"][1]}
    for ad_id, features in {"given": NEW_AD_FEATURES, "bare": None, "item": item_features}.items():
        expected = model.suggest(**NEW_AD, features=features)
        assert_same_ranking(
            get_keyword_scores(scored.filter(ad_id=ad_id).to_dicts()), get_keyword_scores(expected)
        )


def test_refreshed_logs_supply_new_values(model, output_directory, tables, tmp_path):
    ads = pl.concat(
        [tables["ads"], pl.DataFrame([{"ad_id": "later", "price": 200.0} | NEW_AD])], how="diagonal"
    )
    logs = write_logs(tmp_path / "logs", **tables | {"ads": ads})
    pl.DataFrame({"ad_id": ["later"]}).write_csv(tmp_path / "ads.csv")
    directory = rescore_model(
        str(output_directory), str(tmp_path / "out"), str(logs), str(tmp_path / "ads.csv"), {}
    )
    keywords = set(pl.read_parquet(f"{directory}/*.parquet")["keyword"])
    overlaps = [
        len(keywords.intersection(get_keyword_scores(model.suggest(**NEW_AD, features={"price": price}))))
        for price in (200, 5)
    ]
    assert overlaps[0] > overlaps[1] + 10

    shutil.rmtree(logs)
    write_logs(logs, **tables | {"ads": ads.with_columns(price=pl.lit("high"))})
    with pytest.raises(InputError, match=r"ads\.price is categorical in the refreshed logs"):
        rescore_model(str(output_directory), str(tmp_path / "out"), str(logs), None, {})


@pytest.mark.parametrize("settings", [{"objective": "clicks"}, {"features": "ads.price"}])
def test_scoring_cannot_change_the_settings(output_directory, tmp_path, settings):
    with pytest.raises(InputError, match="The model was built with"):
        rescore_model(str(output_directory), str(tmp_path), None, None, settings)


def test_odds_of_scores_are_expected_clicks_times_value(model, tables):
    values = compute_keyword_values(tables)
    keywords = [keyword for keyword in values if keyword.startswith("product1 ")]
    rows = pl.DataFrame(model.suggest(**NEW_AD, keywords=keywords)).filter(pl.col("expected_clicks") > 0.002)
    implied_values = rows["score"] / (1 - rows["score"]) / rows["expected_clicks"]
    assert np.corrcoef(implied_values, [values[keyword] for keyword in rows["keyword"]])[0, 1] > 0.7
    assert 0.7 < implied_values.mean() < 1.4


def test_composed_keyword_is_scored_as_text_without_history(model):
    probabilities = np.array([0.01, 0.1, 0.5])
    odds = np.exp(model.ranking.convert_log_odds(np.full(3, -1), np.log(probabilities / (1 - probabilities))))
    assert odds / probabilities == pytest.approx(odds[0] / probabilities[0], rel=1e-4)
    # A clicked pair has 5 clicks in the 4 weeks of the logs.
    assert odds[0] / probabilities[0] == pytest.approx(5 / 4, rel=0.3)


def test_min_score_of_plan_selects_same_keywords_as_for_clicks(model, output_directory):
    click_model = hetmatch_tf.load(output_directory)
    click_model.ranking._objective = None
    click_model.ranking.objective = "clicks"
    ad_nodes = np.arange(100)
    settings = PlanSettings(min_score=0.05, max_add=200)
    rows, expected = (_request_suggestions(source, ad_nodes, settings) for source in (model, click_model))
    assert len(expected) > 100
    assert set(rows.select("ad", "keyword").rows()) == set(expected.select("ad", "keyword").rows())
    all_rows = _request_suggestions(model, ad_nodes, PlanSettings(min_score=0, max_add=200))
    assert (all_rows["score"] >= settings.min_score).sum() > len(expected)


def test_saved_model_follows_the_objective(model, output_directory, tables):
    saved_model = tf.saved_model.load(str(next((output_directory / "serving").glob("[0-9]*"))))
    ads = [("ad-1", "", ""), ("", NEW_AD["title"], NEW_AD["category"])]
    known_ranking, new_ranking = call_signature(saved_model.signatures["serving_default"], ads)
    assert_same_ranking(known_ranking, get_keyword_scores(model.suggest("ad-1")))
    expected_keywords = get_keyword_scores(model.suggest(**NEW_AD, top_k=10))
    assert len(expected_keywords.keys() & list(new_ranking)[:10]) >= 6
