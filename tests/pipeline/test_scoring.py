import gc
import pickle
import shutil
import weakref

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hetmatch_tf
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import Settings, SuggestSettings
from hetmatch_tf.graph.store import TRAIN
from hetmatch_tf.query import Query
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.score import job
from tests.pipeline.support import (
    IS_NEW_AD,
    build_arguments,
    list_serving_versions,
    read_metrics,
    read_suggestions,
    remove_suggestions,
    run_cli,
)
from tests.support import build_rows, find_differing_files, read_logs, write_logs

pytestmark = pytest.mark.slow

AD_COLUMNS = ["ad_id", "title", "description", "category", "brand", "properties", "shop"]


@pytest.fixture
def recommender_references(monkeypatch):
    """A weak reference to each `Recommender` that the scoring job loads."""
    references = []

    def load_recommender(*arguments, **options):
        recommender = Recommender(*arguments, **options)
        references.append(weakref.ref(recommender))
        return recommender

    monkeypatch.setattr(job, "Recommender", load_recommender)
    return references


def assert_matches_suggest(suggestions, output_directory, ads):
    """Compares batch suggestions with the serving version's answer for each ad, given as `Query` fields."""
    assert ads
    recommender = hetmatch_tf.load(output_directory)
    for ad in ads:
        actual = suggestions.filter(ad_id=ad["ad_id"]).drop("ad_id")
        assert not actual.is_empty()
        assert_frame_equal(actual, recommender.suggest_tables([Query(**ad)])[0], abs_tol=1e-4)


def compute_new_ad_recall(suggestions, clicks):
    clicked_pairs = clicks.filter(IS_NEW_AD).select("ad_id", "keyword").unique()
    return clicked_pairs.join(suggestions, ["ad_id", "keyword"]).height / clicked_pairs.height


def test_score_ads_table_matches_suggest(
    first_run_directory, second_logs_directory, output_directory, tmp_path, training_guard, capsys
):
    original_suggestions = read_suggestions(first_run_directory)
    ads = read_logs(second_logs_directory)["ads"].select(AD_COLUMNS)
    ads = ads.filter(IS_NEW_AD | pl.col("ad_id").str.ends_with("1"))
    known_ad_ids = set(ads["ad_id"]) & set(original_suggestions["ad_id"])
    assert 0 < len(known_ad_ids) < ads.height
    ads.write_csv(tmp_path / "ads.csv")
    command = ["score", "--model", output_directory, "--ads", tmp_path / "ads.csv"]

    assert "ad_suggestions" in run_cli(capsys, *command, "--min_shards=3")
    suggestions = read_suggestions(output_directory, "ad_suggestions")
    assert set(suggestions["ad_id"]) == set(ads["ad_id"])
    assert_matches_suggest(suggestions, output_directory, ads.to_dicts())
    assert read_suggestions(output_directory).equals(original_suggestions)

    run_cli(capsys, *command, "--out", tmp_path / "other")
    assert_frame_equal(read_suggestions(tmp_path / "other"), suggestions, abs_tol=1e-4)


def test_refreshed_logs_update_outputs_and_persist(
    first_run_directory,
    first_logs_directory,
    second_logs_directory,
    output_directory,
    tmp_path,
    training_guard,
    capsys,
):
    original_suggestions = read_suggestions(first_run_directory)
    new_bid = original_suggestions.select("ad_id", "keyword").head(1)
    blocked_keyword = original_suggestions["keyword"][-1]
    tables = read_logs(second_logs_directory)
    tables["bids"] = pl.concat([tables["bids"], new_bid], how="diagonal")
    tables["negatives"] = build_rows("keyword match_type", (blocked_keyword, "exact"))
    refresh_command = ["score", "--logs", write_logs(tmp_path / "logs", **tables), "--out", output_directory]

    assert "Version 2 is in service" in run_cli(capsys, *refresh_command)
    suggestions = read_suggestions(output_directory)
    ad_ids = tables["ads"]["ad_id"]
    assert set(suggestions["ad_id"]) == set(ad_ids) > set(original_suggestions["ad_id"])
    assert blocked_keyword not in suggestions["keyword"]
    assert suggestions.join(new_bid, ["ad_id", "keyword"]).is_empty()
    assert_matches_suggest(suggestions, output_directory, [{"ad_id": ad_id} for ad_id in ad_ids[::13]])
    assert compute_new_ad_recall(original_suggestions, tables["ad_clicks"]) == 0
    assert compute_new_ad_recall(suggestions, tables["ad_clicks"]) > 0.2

    # Neither the same refresh nor a command on the original logs changes the serving version.
    run_cli(capsys, *refresh_command)
    run_cli(capsys, *build_arguments("evaluate", first_logs_directory, output_directory))
    for name in ("export", "run"):
        output = run_cli(capsys, *build_arguments(name, first_logs_directory, output_directory))
        assert "applied to refreshed logs" in output
    shutil.rmtree(output_directory / "train")  # Now `score` cannot continue the run without training.
    output = run_cli(capsys, "score", "--logs", first_logs_directory, "--out", output_directory)
    assert "applied to refreshed logs" in output
    assert list_serving_versions(output_directory) == [1, 2]
    assert read_metrics(output_directory)["in_service"] == 2
    assert read_suggestions(output_directory).equals(suggestions)

    # The next run's model is compared with this model as it was trained.
    original_model = Recommender.from_version(Version.load(str(output_directory), 1), TRAIN)
    refreshed_model = Recommender.from_version(Version.load(str(output_directory), 2), TRAIN)
    np.testing.assert_array_equal(refreshed_model.matcher.keys, original_model.matcher.keys)

    # The rollback restores version 1, but not the keyword that the refreshed logs block.
    run_cli(capsys, "rollback", "--model", output_directory)
    expected = remove_suggestions(original_suggestions, pl.col("keyword") == blocked_keyword)
    assert read_suggestions(output_directory).equals(expected)


def test_score_with_new_settings_pushes_version_matching_suggest(output_directory, training_guard, capsys):
    run_cli(capsys, "score", "--model", output_directory, "--ranker=none", "--exclude=seen", "--top_k=4")
    suggestions = read_suggestions(output_directory)
    assert list_serving_versions(output_directory) == [1, 2]
    assert suggestions["rank"].max() == 4
    assert suggestions["expected_clicks"].is_null().all()
    ads = [{"ad_id": ad_id} for ad_id in suggestions["ad_id"][::200]]
    assert_matches_suggest(suggestions, output_directory, ads)


@pytest.mark.parametrize("flag", ["--steps=99", "--ranker=ffm"])
def test_score_rejects_setting_that_requires_training(first_run_directory, output_directory, flag, capsys):
    output = run_cli(capsys, "score", "--model", output_directory, flag, expected_status=2)
    assert "scoring does not train" in output
    assert not find_differing_files(output_directory, first_run_directory, "suggestions/*")


def test_score_rejects_output_directory_of_another_model(first_run_directory, output_directory, capsys):
    command = ["score", "--model", first_run_directory, "--out", output_directory]
    assert "another run's" in run_cli(capsys, *command, expected_status=2)


def test_score_shard_loads_model_once_per_process(first_run_directory, tmp_path, recommender_references):
    shard_count = 3
    artifacts = Artifacts.from_directory(str(first_run_directory))
    serialized_dofn = pickle.dumps(
        job.ShardScoringFn(artifacts, SuggestSettings(), str(tmp_path), shard_count)
    )
    for shard_index in range(shard_count):
        dofn = pickle.loads(serialized_dofn)
        dofn.setup()
        assert list(dofn.process((shard_index, np.array([shard_index]))))
        del dofn
        gc.collect()
    assert len(recommender_references) == 1


def test_score_ads_releases_model(first_run_directory, tmp_path, recommender_references):
    job.score_ads(Artifacts.from_directory(str(first_run_directory)), str(tmp_path), Settings())
    gc.collect()
    assert list(tmp_path.glob("*.parquet"))
    assert [reference() for reference in recommender_references] == [None]
