"""Pending versions, and the list of versions."""

import os

import polars as pl
import pytest

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.pipeline import service
from hetmatch_tf.pipeline.promotion import promote_version
from hetmatch_tf.registry.churn import compare_lists
from hetmatch_tf.registry.versions import Version
from tests.pipeline.stub_job import read_files
from tests.pipeline.support import list_serving_versions, read_service_state, run_cli


def read_published_files(job):
    files = read_files(job.output_directory)
    return {path: content for path, content in files.items() if path.startswith(("serv", "suggestions"))}


def test_pending_version_changes_nothing_until_promotion(job, capsys):
    job.push_version(top_k=1)
    expected_files = read_published_files(job)
    job.push_version(top_k=2, manual_promotion=True, keep_versions=1)
    job.push_version(top_k=2)  # Omitting the flag does not bypass the promotion of the same model.
    assert read_published_files(job) == expected_files
    assert Version.load(str(job.output_directory)).number == 1
    assert Version.load(str(job.output_directory), 2).settings.suggest.top_k == 2

    assert "Version 2 is in service." in run_cli(capsys, "promote", "--model", job.output_directory)
    assert job.read_suggestions() == "top_k=2"
    assert list_serving_versions(job.output_directory) == [1, 2]
    assert job.roll_back_version() == 1


def test_first_version_can_be_pending_and_gain_scores(job):
    job.push_version(include_scores=False, top_k=1, manual_promotion=True)
    job.push_version(top_k=1, manual_promotion=True)
    assert read_published_files(job) == {}
    with pytest.raises(InputError, match="Version 1 is pending"):
        Version.load(str(job.output_directory))
    assert promote_version(str(job.output_directory)) == 1
    assert read_service_state(job.output_directory) == {"version": 1, "suggestions": 1}


def test_older_pending_version_needs_its_number_and_gets_new_one(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2, manual_promotion=True)
    job.push_version(top_k=3, manual_promotion=True)
    output_path = str(job.output_directory)
    assert [promote_version(output_path), promote_version(output_path)] == [3, 3]
    with pytest.raises(InputError, match="Version 1 is not pending"):
        promote_version(output_path, 1)
    assert promote_version(output_path, 2) == 4
    assert job.read_suggestions() == "top_k=2"


def test_repeated_promotion_completes_interrupted_one(job, monkeypatch):
    job.push_version(top_k=1)
    job.push_version(top_k=2, manual_promotion=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(service, "publish_versions", lambda _: 1 / 0)
        promote_version(str(job.output_directory))
    assert promote_version(str(job.output_directory)) == 2
    assert job.read_suggestions() == "top_k=2"


def test_pruning_counts_pending_versions_separately(job):
    job.push_version(top_k=1)
    for top_k in (2, 3, 4):
        job.push_version(top_k=top_k, manual_promotion=True, keep_versions=2)
    assert sorted(os.listdir(job.output_directory / "models/pending")) == ["3", "4"]
    assert list_serving_versions(job.output_directory) == [1]


@pytest.mark.parametrize("command", ["promote", "versions"])
def test_command_rejects_directory_without_model(tmp_path, capsys, command):
    assert "holds no model" in run_cli(capsys, command, "--model", tmp_path, expected_status=2)
    assert os.listdir(tmp_path) == []


def test_churn_is_mean_share_of_new_keywords_over_common_ads():
    def build_rows(**keywords_by_ad):
        rows = [(ad_id, keyword) for ad_id, keywords in keywords_by_ad.items() for keyword in keywords]
        return pl.DataFrame(rows, ["ad_id", "keyword"], orient="row")

    previous_rows = build_rows(first="abcd", second="ab", removed="a")
    assert compare_lists(previous_rows, build_rows(first="dcbx", second="xy", added="a")) == (1 / 4 + 1) / 2
    assert compare_lists(previous_rows, build_rows(added="a")) is None
