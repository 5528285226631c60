"""Pushing, publishing, pruning and rolling back versions, with stubs for the build functions."""

import json
import os

import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import stored_settings
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.pipeline import fingerprints
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rescore import inherit_settings
from hetmatch_tf.pipeline.resume import Action
from hetmatch_tf.pipeline.rollback import roll_back_version
from hetmatch_tf.registry.versions import Version
from tests.pipeline.support import (
    list_serving_versions,
    read_service_state,
    write_minimal_logs,
)
from tests.support import create_stages


def simulate_upgrade(monkeypatch):
    monkeypatch.setattr(fingerprints, "_compute_program_fingerprint", lambda: "upgraded")


def test_push_adds_scores_without_new_version(job):
    job.push_version(include_scores=False, top_k=1)
    assert read_service_state(job.output_directory) == {"version": 1, "suggestions": None}
    job.push_version(top_k=1)
    assert read_service_state(job.output_directory) == {"version": 1, "suggestions": 1}
    assert job.read_suggestions() == "top_k=1"


def test_pruning_keeps_source_of_suggestions(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    job.push_version(include_scores=False, top_k=3)
    job.push_version(include_scores=False, top_k=4, keep_versions=1)
    assert list_serving_versions(job.output_directory) == [2, 4]
    assert sorted(os.listdir(job.output_directory / "models")) == ["2", "4"]
    assert read_service_state(job.output_directory) == {"version": 4, "suggestions": 2}
    assert job.read_suggestions() == "top_k=2"


def test_withdrawn_version_number_is_not_reused(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    assert job.roll_back_version() == 1
    assert job.read_suggestions() == "top_k=1"
    job.push_version(top_k=3)
    assert list_serving_versions(job.output_directory) == [1, 3]


def test_pruning_deletes_only_older_withdrawn_versions(job):
    job.push_version(top_k=1)
    job.push_version(top_k=2)
    job.roll_back_version()
    job.push_version(top_k=3, keep_versions=2)
    assert os.listdir(job.output_directory / "models/withdrawn") == ["2"]
    job.push_version(top_k=4, keep_versions=2)
    assert os.listdir(job.output_directory / "models/withdrawn") == []


def test_service_state_is_absent_while_suggestions_are_replaced(job, monkeypatch):
    job.push_version(top_k=1)
    replace_directory = OutputDirectory.replace_directory
    state_file_observations = []

    def observe_and_replace(output_directory, source_directory, name):
        if name == "suggestions":
            state_file_observations.append((job.output_directory / "service.json").exists())
        replace_directory(output_directory, source_directory, name)

    monkeypatch.setattr(OutputDirectory, "replace_directory", observe_and_replace)
    job.push_version(top_k=2)
    assert state_file_observations == [False]


def test_rollback_rejects_directory_without_model(tmp_path):
    with pytest.raises(InputError, match="holds no model"):
        roll_back_version(str(tmp_path))
    assert os.listdir(tmp_path) == []


def test_version_settings_ignore_current_defaults(job, monkeypatch):
    job.push_version(top_k=7)
    manifest_path = job.output_directory / "models/1/manifest.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["settings"]["siamese"]
    manifest["settings"]["removed_setting"] = 1
    manifest_path.write_text(json.dumps(manifest))
    monkeypatch.setitem(stored_settings.VALUES_WHEN_ABSENT, "siamese", 3)

    settings = Version.load(str(job.output_directory)).settings
    assert settings.towers.siamese == 3
    assert settings.suggest.top_k == 7


@pytest.mark.parametrize("has_new_logs", [False, True])
def test_inherit_settings_omits_command_settings(has_new_logs):
    time_window = {"since": "2020-01-01", "until": "2020-02-01"}
    stored_values = {"steps": 5, "top_k": 7, "force_push": True, "min_shards": 2, **time_window}
    version = Version(1, "unused", Manifest("model", "fingerprint", stored_values, {}))

    settings = inherit_settings(version, {"top_k": 9}, has_new_logs)
    assert settings.train.steps == 5
    assert settings.suggest.top_k == 9
    assert not settings.push.force_push
    assert settings.cluster.min_shards == 1
    assert settings.read.since == ("" if has_new_logs else "2020-01-01")
    assert settings.read.until == ("" if has_new_logs else "2020-02-01")


def test_score_and_export_continue_run_with_current_train_stage(job):
    assert job.decide_score_action().action is Action.CONTINUE_RUN
    job.push_version(include_scores=False, steps=5)
    decision = job.decide_score_action()
    assert decision.action is Action.CONTINUE_RUN
    assert decision.settings.train.steps == 5
    assert job.decide_export_action(steps=5).action is Action.CONTINUE_RUN


@pytest.mark.parametrize(
    ("settings", "expected_score_action", "expected_export_action"),
    [
        ({}, Action.REUSE_MODEL, Action.CONTINUE_RUN),
        ({"steps": 5, "top_k": 3}, Action.REUSE_MODEL, Action.REUSE_MODEL),
        ({"steps": 5, "ranker": "ffm"}, Action.REUSE_MODEL, Action.CONTINUE_RUN),
        ({"steps": 6}, Action.CONTINUE_RUN, Action.CONTINUE_RUN),
    ],
)
def test_upgrade_reuses_model_unless_settings_describe_another(
    job, monkeypatch, settings, expected_score_action, expected_export_action
):
    job.push_version(steps=5)
    simulate_upgrade(monkeypatch)
    assert job.decide_score_action(**settings).action is expected_score_action
    assert job.decide_export_action(**settings).action is expected_export_action


def test_export_keeps_a_former_default_unless_the_new_one_is_named(job, monkeypatch):
    job.push_version(refit=0.5)
    simulate_upgrade(monkeypatch)
    assert job.decide_export_action().action is Action.REUSE_MODEL
    assert job.decide_export_action(refit=Settings().train.refit).action is Action.CONTINUE_RUN


def test_score_continues_run_only_if_graph_has_the_new_logs(job, tmp_path):
    job.push_version()
    job.logs_directory = write_minimal_logs(tmp_path / "new-logs", "toaster")
    assert job.decide_score_action().action is Action.REFRESH_LOGS
    assert job.decide_export_action().action is Action.CONTINUE_RUN
    create_stages(job.logs_directory, job.output_directory).run_stage("graph")
    assert job.decide_score_action().action is Action.CONTINUE_RUN
