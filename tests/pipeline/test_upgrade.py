"""After an upgrade every stage is out of date. Commands that apply a model must still not train it."""

import os
import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hetmatch_tf.evaluate import blessing
from hetmatch_tf.pipeline import ownership
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.train import workers
from tests.pipeline.support import (
    list_serving_versions,
    parse_built_stages,
    read_metrics,
    read_service_state,
    read_suggestions,
    run_cli,
)
from tests.support import find_differing_files

pytestmark = pytest.mark.slow

ARCHIVE_PATH = Path(__file__).parents[1] / "compatibility/format_1.tar.xz"
# The flags that the archive's serving version, version 2, was built with.
RELEASE_FLAGS = ["--steps=30", "--width=8", "--latent=4", "--top_k=20", "--exact_below=256"]


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """The logs and the output directory that release 0.1.0 wrote. Read only."""
    directory = tmp_path_factory.mktemp("upgrade")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def output_directory(release_directory, tmp_path):
    return shutil.copytree(release_directory / "out", tmp_path / "out")


@pytest.fixture
def path_flags(release_directory, output_directory):
    return [f"--logs={release_directory}/logs", f"--out={output_directory}"]


@pytest.fixture
def release_suggestions(release_directory):
    return read_suggestions(release_directory / "out")


def assert_suggestions_match(actual, expected):
    """Compares the release's columns. `expected_clicks` is rounded to 3 decimals, so the last may differ."""
    assert not expected.is_empty()
    assert_frame_equal(actual.select(expected.columns), expected, rel_tol=1e-3, abs_tol=1.5e-3)


def assert_release_versions_unchanged(output_directory, release_directory):
    assert list_serving_versions(output_directory) == [1, 2]
    for pattern in ("models/**/*", "serving/**/*", "service.json"):
        assert not find_differing_files(output_directory, release_directory / "out", pattern)
    # Publishing the rows again, as after the logs' negatives are stored, adds the column `version`.
    assert read_suggestions(output_directory).equals(read_suggestions(release_directory / "out"))


@pytest.mark.parametrize(
    "arguments", [["score"], ["score", *RELEASE_FLAGS], ["export", *RELEASE_FLAGS]], ids=" ".join
)
def test_command_on_same_logs_changes_nothing(
    release_directory, output_directory, path_flags, arguments, training_guard, capsys
):
    output = run_cli(capsys, *arguments, *path_flags)
    assert "Version 2 is in service" in output
    assert parse_built_stages(output) == []
    assert_release_versions_unchanged(output_directory, release_directory)


def test_score_after_interrupted_run_does_not_train(
    release_directory, output_directory, path_flags, training_guard, capsys
):
    assert parse_built_stages(run_cli(capsys, "graph", *path_flags, *RELEASE_FLAGS)) == ["graph"]
    assert parse_built_stages(run_cli(capsys, "score", *path_flags)) == []
    assert_release_versions_unchanged(output_directory, release_directory)


def test_score_rejects_ranker_that_requires_training(path_flags, training_guard, capsys):
    assert "scoring does not train" in run_cli(
        capsys, "score", *path_flags, "--ranker=ffm", expected_status=2
    )


def test_score_with_new_top_k_pushes_truncated_suggestions(
    output_directory, path_flags, release_suggestions, training_guard, capsys
):
    assert parse_built_stages(run_cli(capsys, "score", *path_flags, "--top_k=5")) == ["score", "export"]
    assert read_service_state(output_directory) == {"version": 3, "suggestions": 3}
    assert_suggestions_match(
        read_suggestions(output_directory), release_suggestions.filter(pl.col("rank") <= 5)
    )


@pytest.mark.extended
def test_export_with_new_top_k_pushes_version_without_scores(
    output_directory, path_flags, release_suggestions, training_guard, capsys
):
    output = run_cli(capsys, "export", *path_flags, *RELEASE_FLAGS, "--top_k=5")
    assert parse_built_stages(output) == ["export"]
    assert "still those of version 2" in output
    assert list_serving_versions(output_directory) == [1, 2, 3]
    assert Version.load(str(output_directory)).settings.suggest.top_k == 5
    assert read_suggestions(output_directory).equals(release_suggestions)
    # Version 3 stores `fold_variants`, but the default must still not apply to its model.
    assert parse_built_stages(run_cli(capsys, "export", *path_flags, *RELEASE_FLAGS, "--top_k=5")) == []

    assert parse_built_stages(run_cli(capsys, "score", *path_flags)) == ["score"]
    assert read_service_state(output_directory) == {"version": 3, "suggestions": 3}


def test_score_ads_uses_release_model(
    release_directory, output_directory, path_flags, release_suggestions, tmp_path, training_guard, capsys
):
    known_ad_ids = release_suggestions["ad_id"].unique().sort().head(3).to_list()
    title = pl.read_parquet(release_directory / "logs/ads.parquet")["title"][0]
    pl.DataFrame({"ad_id": [*known_ad_ids, "new-ad"], "title": title}).write_csv(tmp_path / "ads.csv")

    run_cli(capsys, "score", *path_flags, f"--ads={tmp_path}/ads.csv")
    suggestions = read_suggestions(output_directory, "ad_suggestions")
    is_known = pl.col("ad_id").is_in(known_ad_ids)
    assert_suggestions_match(suggestions.filter(is_known), release_suggestions.filter(is_known))
    assert suggestions.filter(ad_id="new-ad").height == 20
    assert_release_versions_unchanged(output_directory, release_directory)


def test_rollback_and_score_do_not_train(
    release_directory, output_directory, path_flags, training_guard, capsys
):
    shutil.rmtree(output_directory / "models/1/score")
    assert parse_built_stages(run_cli(capsys, "rollback", "--model", output_directory)) == ["score"]
    assert parse_built_stages(run_cli(capsys, "score", *path_flags)) == []
    assert read_service_state(output_directory) == {"version": 1, "suggestions": 1}
    expected = read_suggestions(release_directory / "out/models/1/score")
    assert_suggestions_match(read_suggestions(output_directory), expected)


def test_score_repairs_release_version(
    output_directory, path_flags, release_suggestions, training_guard, capsys
):
    variables_name = "variables/variables.data-00000-of-00001"
    os.truncate(output_directory / "models/2/score/suggestions/part-00000.parquet", 100)
    os.truncate(output_directory / "score/suggestions/part-00000.parquet", 100)
    os.truncate(output_directory / "suggestions/part-00000.parquet", 100)
    (output_directory / "models/2/export/saved_model" / variables_name).unlink()
    (output_directory / "serving/2" / variables_name).unlink()

    assert parse_built_stages(run_cli(capsys, "score", *path_flags)) == ["score"]
    assert read_service_state(output_directory) == {"version": 2, "suggestions": 2}
    assert_suggestions_match(read_suggestions(output_directory), release_suggestions)
    assert not find_differing_files(output_directory / "serving/2", output_directory / "export/saved_model")


def test_every_release_file_is_recognized(release_directory):
    path = str(release_directory / "out")
    names = [
        "graph",
        "train",
        "export",
        "models/1",
        "serving/1",
        "suggestions",
        "report.html",
        "metrics.json",
    ]
    assert [ownership.list_foreign_files(path, name) for name in names] == [[]] * len(names)


@pytest.mark.extended
def test_unblessed_first_run_keeps_release_model(
    release_directory, output_directory, path_flags, monkeypatch, capsys
):
    decide_blessing = blessing.decide_blessing
    monkeypatch.setattr(
        blessing, "decide_blessing", lambda *inputs: decide_blessing(*inputs) | {"blessed": False}
    )
    cheap_flags = ["--encoder=none", "--steps=1", "--convolution=none", "--siamese=0", "--ranker=none"]
    output = run_cli(capsys, "run", *path_flags, *RELEASE_FLAGS, *cheap_flags)

    assert "NOT BLESSED" in output
    assert "does not know these logs" not in output, "Version 2 was trained on these logs."
    assert read_metrics(output_directory)["versus_serving"]["version"] == 2
    assert_release_versions_unchanged(output_directory, release_directory)

    monkeypatch.setattr(workers, "run_training", lambda *_: pytest.fail("The towers were trained."))
    assert parse_built_stages(run_cli(capsys, "score", *path_flags)) == []
    assert_release_versions_unchanged(output_directory, release_directory)
