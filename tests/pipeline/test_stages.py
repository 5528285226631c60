"""The table of stages, with stubs for the build functions."""

import inspect

import pytest

from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.pipeline import fingerprints
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.stages import Stages
from tests.pipeline.support import STAGE_NAMES, install_stub_builders, write_minimal_logs
from tests.support import create_stages

ALL_STAGE_NAMES = ["graph", "encode", *STAGE_NAMES[1:]]


@pytest.fixture
def built_names(monkeypatch):
    return install_stub_builders(monkeypatch)


@pytest.fixture
def minimal_logs(tmp_path):
    return write_minimal_logs(tmp_path / "logs")


def run_all_stages(logs_directory, output_directory, **settings):
    stages = create_stages(logs_directory, output_directory, **settings)
    for name in ("evaluate", "score", "export"):
        stages.run_stage(name)
    return stages


def test_stages_build_nothing_on_attribute_access(minimal_logs, tmp_path, built_names):
    stages = create_stages(minimal_logs, tmp_path / "out")
    inspect.getmembers(stages)
    assert stages.get_path("train") == f"{tmp_path}/out/train"
    assert stages.find_reusable_stage("score") is None
    assert built_names == []
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("graph", "graph"),
        ("evidence", "graph encode evidence"),
        ("export", "graph encode sample train embed evidence rank export"),
        ("score", "graph encode sample train embed evidence rank score"),
    ],
)
def test_run_stage_builds_only_its_inputs_once(minimal_logs, tmp_path, built_names, name, expected):
    stages = create_stages(minimal_logs, tmp_path / "out")
    assert stages.run_stage(name).kind == name
    assert built_names == list(stages.manifests) == expected.split()


@pytest.mark.parametrize(
    ("changed_settings", "expected"),
    [
        ({"keep_versions": 3, "force_push": True, "min_shards": 4}, ""),
        ({"export_scann": True}, "export"),
        ({"exclude": "seen"}, "score export"),
        ({"ranker": "ffm"}, "rank evaluate score export"),
        ({"ranker": "none"}, "evaluate score export"),
        ({"exact_below": 300}, "embed rank evaluate score export"),
        ({"steps": 21}, "train embed rank evaluate score export"),
        ({"width": 16}, "train embed rank evaluate score export"),
        ({"neighbours": 5}, "sample train embed rank evaluate score export"),
        ({"seed": 1}, "sample train embed evidence rank evaluate score export"),
        ({"encoder": "other/model"}, "encode train embed evidence rank evaluate score export"),
        ({"encoder": "none"}, "train embed evidence rank evaluate score export"),
        ({"cold_holdout": 0.1}, " ".join(ALL_STAGE_NAMES)),
        ({"max_damaged_share": 0.1}, " ".join(ALL_STAGE_NAMES)),
    ],
)
def test_changed_setting_rebuilds_only_dependent_stages(
    minimal_logs, tmp_path, built_names, changed_settings, expected
):
    run_all_stages(minimal_logs, tmp_path / "out")
    built_names.clear()
    run_all_stages(minimal_logs, tmp_path / "out", **changed_settings)
    assert built_names == expected.split()


def test_changed_logs_rebuild_every_stage(minimal_logs, tmp_path, built_names):
    run_all_stages(minimal_logs, tmp_path / "out")
    run_all_stages(write_minimal_logs(tmp_path / "other-logs", "toaster"), tmp_path / "out")
    assert built_names == ALL_STAGE_NAMES * 2


def test_changed_program_rebuilds_every_stage(minimal_logs, tmp_path, built_names, monkeypatch):
    run_all_stages(minimal_logs, tmp_path / "out")
    monkeypatch.setattr(fingerprints, "_compute_program_fingerprint", lambda: "upgraded")
    run_all_stages(minimal_logs, tmp_path / "out")
    assert built_names == ALL_STAGE_NAMES * 2


def test_worker_count_changes_train_fingerprint_without_rebuilding(
    minimal_logs, tmp_path, built_names, monkeypatch
):
    single_worker_manifest = create_stages(minimal_logs, tmp_path / "out").run_stage("train")
    tf_config = '{"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 0}}'
    monkeypatch.setenv("TF_CONFIG", tf_config)
    assert create_stages(minimal_logs, tmp_path / "out").run_stage("train") == single_worker_manifest
    two_worker_manifest = create_stages(minimal_logs, tmp_path / "other").run_stage("train")
    assert two_worker_manifest.fingerprint != single_worker_manifest.fingerprint


def test_checkpoints_are_deleted_only_after_train_stage(minimal_logs, tmp_path, built_names):
    checkpoint_directory = tmp_path / "out/.work/checkpoints/job"
    checkpoint_directory.mkdir(parents=True)
    stages = create_stages(minimal_logs, tmp_path / "out")
    stages.run_stage("sample")
    assert checkpoint_directory.exists()
    stages.run_stage("train")
    assert not checkpoint_directory.exists()


def test_find_reusable_stage_requires_current_inputs(minimal_logs, tmp_path, built_names):
    manifest = create_stages(minimal_logs, tmp_path / "out").run_stage("train")
    assert create_stages(minimal_logs, tmp_path / "out").find_reusable_stage("train") == manifest
    assert create_stages(minimal_logs, tmp_path / "out").find_reusable_stage("embed") is None
    assert create_stages(minimal_logs, tmp_path / "out", seed=1).find_reusable_stage("train") is None


def test_adopted_stage_is_read_from_its_source(minimal_logs, tmp_path, built_names):
    create_stages(minimal_logs, tmp_path / "source").run_stage("graph")
    stages = Stages(
        None, OutputDirectory(str(tmp_path / "out")), Settings.from_values(encoder="none", ranker="none")
    )
    stages.adopt_stages(str(tmp_path / "source"), "graph", "train")
    expected = Artifacts(f"{tmp_path}/source/graph", f"{tmp_path}/out/train", f"{tmp_path}/out/embed")
    assert stages.run_model_stages() == expected
    assert built_names == ["graph", "sample", "train", "embed"]


@pytest.mark.parametrize(("name", "message"), [("trian", "Received: 'trian'"), ("sample", "logs is None")])
def test_run_stage_rejects_invalid_request(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        Stages(None, OutputDirectory(str(tmp_path)), Settings()).run_stage(name)
