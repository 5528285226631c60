"""Experiments and the history of versions, on trained models."""

import json
import shutil
import tarfile
import time
from datetime import UTC, datetime

import polars as pl
import pytest

import hetmatch_tf
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.pipeline import service
from hetmatch_tf.pipeline.experiment import start_experiment, stop_experiment
from hetmatch_tf.pipeline.history import read_history
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.serve import watcher as watcher_module
from hetmatch_tf.serve.metrics import ServerMetrics
from hetmatch_tf.serve.watcher import VersionWatcher
from tests.compatibility.test_format_1 import ARCHIVE_PATH
from tests.evaluate.test_experiment_readout import is_treated
from tests.pipeline.support import (
    build_arguments,
    list_serving_versions,
    read_service_state,
    read_suggestions,
    run_cli,
)
from tests.serve.support import run_test_server, wait_until
from tests.support import call_signature, run_in_subprocess

pytestmark = pytest.mark.slow

TABLE_KEYWORDS = ["zebra lamp", "call 312-555-0187", "=quartz stool", "velvet oar"]
OPERATOR_TOKEN = "operator-token"


@pytest.fixture
def output_directory(second_run_directory, tmp_path):
    """A writable directory with versions 1 and 2."""
    return shutil.copytree(second_run_directory, tmp_path / "out")


@pytest.fixture(scope="module")
def ads(second_logs_directory):
    """The `ads` table, with `is_treated` for the salt "salt"."""
    table = pl.read_parquet(second_logs_directory / "ads.parquet")
    return table.with_columns(
        is_treated=pl.Series([is_treated(f"+{owner}") for owner in table["advertiser_id"]])
    )


@pytest.fixture
def table_path(ads, tmp_path):
    """An outside table with `TABLE_KEYWORDS` for every ad, in reverse order of rows."""
    rows = [(ad_id, text, rank) for ad_id in ads["ad_id"] for rank, text in enumerate(TABLE_KEYWORDS, 1)]
    table = pl.DataFrame(rows, ["ad_id", "keyword", "rank"], orient="row")
    table.reverse().write_csv(tmp_path / "incumbent.csv")
    return tmp_path / "incumbent.csv"


def read_rows(directory):
    return pl.read_parquet(directory / "*.parquet").sort("ad_id", "rank")


def select_arm_rows(rows, ads, is_treated):
    return rows.join(ads.filter(is_treated=is_treated), "ad_id", "semi", maintain_order="left")


def test_arms_survive_rollback_and_pruning_until_stop(output_directory, ads, capsys):
    model_flag = f"--model={output_directory}"
    stored_rows = [
        read_suggestions(output_directory, f"models/{number}/score/suggestions") for number in (1, 2)
    ]
    run_cli(capsys, "experiment", "start", model_flag, "--control=1", "--treatment=2", "--salt=salt")
    expected = pl.concat(
        select_arm_rows(rows, ads, number == 2).with_columns(version=pl.lit(number, pl.Int32))
        for number, rows in enumerate(stored_rows, 1)
    ).sort("ad_id", "rank")
    assert read_rows(output_directory / "suggestions").equals(expected)

    assert "arm of experiment 1" in run_cli(capsys, "rollback", model_flag, expected_status=2)
    output = run_cli(
        capsys, "experiment", "start", model_flag, "--control=2", "--treatment=2", expected_status=2
    )
    assert "Experiment 1 is running" in output
    shutil.copytree(output_directory / "models/2", output_directory / "models/3")
    service.publish_versions(OutputDirectory(str(output_directory)), keep_versions=1)
    assert read_service_state(output_directory) == {"version": 3, "suggestions": None, "experiment": 1}
    assert read_rows(output_directory / "suggestions").equals(expected)
    assert read_history(str(output_directory))["arm"].to_list() == ["control", "treatment", None]

    run_cli(capsys, "experiment", "stop", model_flag)
    assert read_service_state(output_directory) == {"version": 3, "suggestions": 3}
    assert read_suggestions(output_directory).equals(stored_rows[1])


@pytest.mark.parametrize("has_table_arm", [True, pytest.param(False, marks=pytest.mark.extended)])
def test_suggest_command_follows_split(output_directory, ads, table_path, capsys, has_table_arm):
    start_experiment(str(output_directory), str(table_path) if has_table_arm else 1, 2, salt="salt")
    ad_id = ads.filter(is_treated=False)["ad_id"][0]

    def suggest(*flags):
        output = run_cli(
            capsys, "suggest", f"--model={output_directory}", f"--ad_id={ad_id}", "--format=json", *flags
        )
        answer, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
        return [(row["keyword"], answer["version"]) for row in answer["suggestions"]]

    rows = read_rows(output_directory / "suggestions").filter(ad_id=ad_id)
    assert set(rows["version"]) == {3 if has_table_arm else 1}
    assert suggest("--top_k=3") == rows.select("keyword", "version").head(3).rows()
    assert suggest("--version=2")[0][1] == 2


@pytest.mark.extended
def test_server_and_batch_rows_agree_with_outside_table(output_directory, ads, table_path, monkeypatch):
    control_ad, treated_ad = (ads.filter(is_treated=value).row(0, named=True) for value in (False, True))
    tokens = {"control-token": control_ad["advertiser_id"], "treated-token": treated_ad["advertiser_id"]}
    monkeypatch.setattr(watcher_module, "POLL_INTERVAL_SECONDS", 0.05)
    metrics = ServerMetrics()
    watcher = VersionWatcher(str(output_directory), metrics)

    with (
        run_test_server(watcher.get_model, OPERATOR_TOKEN, metrics, tokens) as client,
        watcher.poll_in_background(),
    ):

        def suggest(token, *requests):
            headers = {"Authorization": f"Bearer {token}"}
            return client.post("/v1/suggest/batch", json={"ads": requests}, headers=headers).json()["results"]

        start_experiment(str(output_directory), str(table_path), 2, salt="salt")
        wait_until(lambda: watcher.describe_model() == "versions 3 and 2 in experiment 1")
        hetmatch_tf.block(output_directory, ["zebra"], advertiser_id=control_ad["advertiser_id"])
        rows = read_rows(output_directory / "suggestions")
        assert set(select_arm_rows(rows, ads, is_treated=False)["version"]) == {3}
        assert set(select_arm_rows(rows, ads, is_treated=True)["version"]) == {2}
        assert rows.filter(ad_id=control_ad["ad_id"])["keyword"].to_list() == TABLE_KEYWORDS[2:]

        ad_ids = ads["ad_id"].head(40)
        answers = suggest(OPERATOR_TOKEN, *({"ad_id": ad_id} for ad_id in ad_ids))
        served_rows = {
            (ad_id, row["keyword"], row["rank"], answer["version"])
            for ad_id, answer in zip(ad_ids, answers, strict=True)
            for row in answer["suggestions"]
        }
        batch_rows = rows.filter(pl.col("ad_id").is_in(ad_ids.implode()))
        assert served_rows == set(batch_rows.select("ad_id", "keyword", "rank", "version").rows())

        other_control_ad = ads.filter(
            ~pl.col("is_treated"), pl.col("advertiser_id") != tokens["control-token"]
        )
        foreign_request = {"ad_id": other_control_ad["ad_id"][0]}
        own_request = {"ad_id": control_ad["ad_id"], "exclude_keywords": ["=Quartz Stools", " "]}
        own, foreign, new = suggest(
            "control-token", own_request, foreign_request, foreign_request | {"title": "x"}
        )
        assert [(row["keyword"], row["rank"]) for row in own["suggestions"]] == [("velvet oar", 1)]
        assert "does not know" in foreign["detail"]
        assert (new["version"], new["known"], new["suggestions"]) == (3, False, [])
        assert suggest("treated-token", foreign_request | {"title": "x"})[0]["version"] == 2
        assert metrics.registry.get_sample_value("hetmatch_empty_lists_total", {"version": "3"}) == 1

        stop_experiment(str(output_directory))
        wait_until(lambda: suggest("control-token", own_request)[0]["version"] == 2)
    assert 0 < metrics.registry.get_sample_value("hetmatch_empty_list_share") < 0.1
    stored_time = (output_directory / "models/2/manifest.json").stat().st_mtime
    assert metrics.registry.get_sample_value("hetmatch_model_age_seconds") == pytest.approx(
        time.time() - stored_time, abs=60
    )
    # The generated logs cover 28 days from 2 March 2026.
    data_age = time.time() - datetime(2026, 3, 30, tzinfo=UTC).timestamp()
    assert metrics.registry.get_sample_value("hetmatch_data_age_seconds") == pytest.approx(data_age, abs=60)


@pytest.mark.extended
def test_rejections_of_latest_run_hold_in_both_arms_and_after_rollback(
    output_directory, second_logs_directory, ads, table_path, tmp_path, capsys
):
    start_experiment(str(output_directory), str(table_path), 1, salt="salt")
    recommender = hetmatch_tf.load(output_directory, version=1)
    initial_rows = read_rows(output_directory / "suggestions")
    is_rejected = pl.col("rank") <= 2
    feedback = initial_rows.filter(is_rejected).select("ad_id", "keyword", action=pl.lit("rejected"))
    logs_directory = shutil.copytree(second_logs_directory, tmp_path / "logs")
    feedback.write_csv(logs_directory / "feedback.csv")
    run_cli(capsys, *build_arguments("graph", logs_directory, output_directory))

    def list_pairs(rows):
        return set(rows.select("ad_id", "keyword").rows())

    def list_exported_pairs(relative_path):
        signature = tf.saved_model.load(str(output_directory / relative_path)).signatures["serving_default"]
        lists = call_signature(signature, [(ad_id, "", "") for ad_id in ads["ad_id"]])
        return {(ad_id, text) for ad_id, texts in zip(ads["ad_id"], lists, strict=True) for text in texts}

    rejected_pairs = list_pairs(feedback)
    rows = read_rows(output_directory / "suggestions")
    assert set(rows["version"]) == {1, 3}
    assert list_pairs(rows).isdisjoint(rejected_pairs)
    assert list_pairs(rows.filter(version=3)) == list_pairs(initial_rows.filter(~is_rejected, version=3))
    treated_ads = rows.filter(version=1).select("ad_id").unique()
    loaded_rows = recommender.suggest_many(treated_ads)
    assert list_pairs(loaded_rows).isdisjoint(rejected_pairs)
    assert len(loaded_rows) > len(rows.filter(version=1))

    # Logs that have lost the table lift nothing.
    run_cli(capsys, *build_arguments("graph", second_logs_directory, output_directory))
    stop_experiment(str(output_directory))
    run_cli(capsys, "rollback", f"--model={output_directory}")
    assert list_pairs(read_suggestions(output_directory)).isdisjoint(rejected_pairs)
    exported_pairs = list_exported_pairs(f"serving/{list_serving_versions(output_directory)[-1]}")
    stored_pairs = list_exported_pairs("models/1/export/saved_model")
    assert stored_pairs & rejected_pairs
    assert exported_pairs.isdisjoint(rejected_pairs)
    assert exported_pairs >= stored_pairs & list_pairs(rows)

    feedback.with_columns(action=pl.lit("accepted")).write_csv(logs_directory / "feedback.csv")
    run_cli(capsys, *build_arguments("graph", logs_directory, output_directory))
    assert read_suggestions(output_directory).equals(
        read_suggestions(output_directory, "models/1/score/suggestions")
    )


def test_scoring_and_readout_follow_split(
    output_directory, second_logs_directory, ads, table_path, tmp_path, capsys
):
    model_flag = f"--model={output_directory}"
    run_cli(
        capsys, "experiment", "start", model_flag, f"--control={table_path}", "--treatment=2", "--salt=salt"
    )
    known_ads = ads.unique("is_treated", keep="first").sort("is_treated")
    new_ads = known_ads.with_columns(ad_id="new-" + pl.col("ad_id"))
    pl.concat([known_ads, new_ads]).drop("is_treated").write_parquet(tmp_path / "ads.parquet")
    run_cli(capsys, "score", model_flag, "--ads", tmp_path / "ads.parquet")
    versions_by_ad = dict(read_rows(output_directory / "ad_suggestions").select("ad_id", "version").rows())
    assert versions_by_ad == {known_ads["ad_id"][0]: 3, known_ads["ad_id"][1]: 2, new_ads["ad_id"][1]: 2}

    flags = [f"--logs={second_logs_directory}", "--since=2026-03-20"]
    assert "95% interval" in run_cli(capsys, "experiment", model_flag, *flags)
    metrics = json.loads(run_cli(capsys, "experiment", model_flag, *flags, "--format=json").splitlines()[0])
    clicks = pl.read_parquet(second_logs_directory / "ad_clicks.parquet").filter(
        pl.col("time") >= datetime(2026, 3, 20)
    )
    advertiser_count = ads.filter("is_treated")["advertiser_id"].n_unique()
    expected_spend = select_arm_rows(clicks, ads, is_treated=True)["cost"].sum() / advertiser_count
    assert next(row for row in metrics if row["metric"] == "spend")["treatment"] == pytest.approx(
        expected_spend
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["start", "--control=1"], "--treatment is required"),
        (["start", "--control=1", "--treatment=9"], "has no version 9"),
        (["start", "--control=a.csv", "--treatment=b.csv"], "must be a version number"),
        (["start", "--control=1", "--treatment=2", "--treatment_share=50"], "below 1"),
        (["start", "--control=1", "--treatment=2", "--treatment_share=1e-9"], "needs advertisers in both"),
        (["--control=1"], "applies only to `hetmatch experiment start`"),
        (["begin"], "Unexpected argument"),
        (["stop"], "has no experiment"),
    ],
)
def test_invalid_arguments_start_nothing(output_directory, capsys, flags, message):
    assert message in run_cli(capsys, "experiment", f"--model={output_directory}", *flags, expected_status=2)
    assert not (output_directory / "experiments").exists()


def test_versions_keep_their_metrics_and_churn(output_directory, first_run_directory, second_run_directory):
    run_directories = [first_run_directory, second_run_directory]
    for number, run_directory in enumerate(run_directories, 1):
        for name in ("metrics.json", "report.html"):
            assert (output_directory / f"models/{number}" / name).read_bytes() == (
                run_directory / name
            ).read_bytes()
    old_lists, new_lists = (
        dict(read_suggestions(directory).group_by("ad_id").agg("keyword").rows())
        for directory in run_directories
    )
    shares = [
        len(set(new_lists[ad]) - set(old_lists[ad])) / len(new_lists[ad])
        for ad in old_lists.keys() & new_lists
    ]

    service.publish_versions(OutputDirectory(str(output_directory)), keep_versions=1)
    assert not (output_directory / "models/1").exists()
    (row,) = read_history(str(output_directory)).to_dicts()
    assert (row["status"], row["previous_version"]) == ("serving", 1)
    assert row["churn"] == pytest.approx(sum(shares) / len(shares))
    validation = json.loads((output_directory / "metrics.json").read_text())["validation"]
    assert row["recall@20"] == validation["recall"]["suggestions"]["all"]["20"]


def test_versions_lists_format_1_without_tensorflow(tmp_path):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    code = """
        import sys
        from hetmatch_tf.cli.main import main
        assert main(["versions", "--model", sys.argv[1], "--format=json"]) == 0
        assert not {"tensorflow", "apache_beam"} & sys.modules.keys()
    """
    first, second = json.loads(run_in_subprocess(code, tmp_path / "out"))
    assert (first["status"], first["churn"], second["status"]) == ("superseded", None, "serving")
    assert 0 < second["churn"] < 1
    assert 0 < first["recall@20"] < 1
    last_click_time = pl.read_parquet(tmp_path / "logs/ad_clicks.parquet")["time"].max()
    assert first["data_end"].startswith(last_click_time.date().isoformat())
