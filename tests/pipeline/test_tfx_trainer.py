import json
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from hetmatch_tf import InputError
from hetmatch_tf.core import storage
from hetmatch_tf.pipeline import follower, tfx_trainer
from hetmatch_tf.pipeline.tfx_trainer import ModelNotBlessedError, run_fn
from hetmatch_tf.registry.lock import DirectoryLock
from tests.pipeline.support import SMALL_SETTINGS, read_metrics


def create_fn_args(logs_directory, run_directory, saved_model_directory, **overrides):
    """Returns the fields of `tfx.v1.components.FnArgs` that a Trainer sets."""
    fields = {
        "train_files": [f"{logs_directory}/*"],
        "eval_files": [f"{logs_directory}/*"],
        "model_run_dir": str(run_directory),
        "serving_model_dir": str(saved_model_directory),
        "train_steps": None,
        "eval_steps": None,
        "base_model": None,
        "hyperparameters": None,
        "custom_config": None,
    }
    return SimpleNamespace(**(fields | overrides))


def set_worker_index(monkeypatch, index):
    cluster = {"worker": ["127.0.0.1:0", "127.0.0.1:0"]}
    task = {"type": "worker", "index": index}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))


def run_follower(fn_args, monkeypatch, *chief_actions):
    """Runs `run_fn` as a follower. Instead of each sleep, it calls the next of `chief_actions`."""
    pending_actions = list(chief_actions)

    def run_next_action(_):
        assert pending_actions, "The follower kept waiting after the chief exited."
        set_worker_index(monkeypatch, 0)
        pending_actions.pop(0)()

    monkeypatch.setattr(follower, "time", SimpleNamespace(sleep=run_next_action, monotonic=time.monotonic))
    set_worker_index(monkeypatch, 1)
    run_fn(fn_args)
    assert not pending_actions, "The follower returned before the chief exited."


@pytest.fixture
def fn_args(first_logs_directory, output_directory, tmp_path):
    """The arguments of a Trainer whose stages are all up to date."""
    export_directory = tmp_path / "model/Format-Serving"
    return create_fn_args(
        first_logs_directory, output_directory, export_directory, custom_config=SMALL_SETTINGS
    )


@pytest.mark.extended
@pytest.mark.slow
def test_run_fn_exports_unblessed_model_only_with_force_push(
    fn_args, second_logs_directory, second_run_directory, tmp_path, monkeypatch, training_guard
):
    run_fn(fn_args)
    run_directory = shutil.copytree(second_run_directory, tmp_path / "new-run")
    for name in ("models", "serving", "suggestions"):
        shutil.rmtree(run_directory / name)
    export_directory = tmp_path / "new-model/Format-Serving"
    overrides = {"base_model": fn_args.serving_model_dir, "custom_config": dict(SMALL_SETTINGS)}
    new_args = create_fn_args(second_logs_directory, run_directory, export_directory, **overrides)
    # The run directory has no version, so only a comparison with `base_model` can reject the model.
    monkeypatch.setattr("hetmatch_tf.evaluate.blessing.is_worse", lambda *_, **__: True)

    for _ in range(2):  # A retry must not find the model in the run directory and accept it.
        with pytest.raises(ModelNotBlessedError, match="clearly worse than version 1"):
            run_fn(new_args)
        assert not export_directory.exists()
        assert not (run_directory / "serving").exists()
        assert read_metrics(run_directory)["in_service"] is None

    new_args.custom_config["force_push"] = True
    run_fn(new_args)
    assert (export_directory / "saved_model.pb").exists()
    assert read_metrics(run_directory)["blessed"] is False

    del new_args.custom_config["force_push"]
    with pytest.raises(ModelNotBlessedError):
        run_fn(new_args)


@pytest.mark.slow
def test_follower_returns_after_chief_exports_under_lock(fn_args, monkeypatch, training_guard):
    copy_directory = storage.copy_directory
    lease_holders = []

    def record_lease_and_copy(source, target):
        if target == fn_args.serving_model_dir:
            lease_holders.append(DirectoryLock(fn_args.model_run_dir).read_lease_holder())
        copy_directory(source, target)

    monkeypatch.setattr(storage, "copy_directory", record_lease_and_copy)
    fn_args.custom_config = SMALL_SETTINGS | {"ai_platform_enable_vertex": True}
    run_follower(fn_args, monkeypatch, lambda: None, lambda: run_fn(fn_args))
    assert Path(fn_args.serving_model_dir, "saved_model.pb").exists()
    assert len(lease_holders) == 1
    assert lease_holders[0] is not None


@pytest.mark.slow
@pytest.mark.parametrize("export_state", ["absent", "partial", "stale"])
def test_follower_fails_when_chief_exits_without_export(fn_args, export_state, monkeypatch):
    if export_state != "absent":
        run_fn(fn_args)
    if export_state == "partial":
        Path(fn_args.serving_model_dir, "saved_model.pb").unlink()

    def exit_chief():
        if export_state == "stale":  # The chief trained other weights than the exported ones.
            manifest_path = f"{fn_args.model_run_dir}/train/manifest.json"
            storage.write_json(manifest_path, storage.read_json(manifest_path) | {"fingerprint": "other"})
        chief_stack.close()

    with ExitStack() as chief_stack:
        chief_stack.enter_context(DirectoryLock(fn_args.model_run_dir).acquire())
        with pytest.raises(OSError, match="The chief exported no model"):
            run_follower(fn_args, monkeypatch, exit_chief)


@pytest.mark.slow
def test_follower_times_out_without_chief(fn_args, monkeypatch):
    monkeypatch.setattr(follower, "CHIEF_TIMEOUT_SECONDS", 0)
    with pytest.raises(OSError, match="The chief exported no model"):
        run_follower(fn_args, monkeypatch)


def test_follower_fails_immediately_if_chief_exited_after_training(tmp_path, monkeypatch):
    monkeypatch.setattr(tfx_trainer, "run_job", lambda *_: {})
    with pytest.raises(OSError, match="The chief exported no model"):
        run_follower(create_fn_args(tmp_path / "logs", tmp_path / "run", tmp_path / "model"), monkeypatch)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train_files": ["a/*", "b/*"]}, "one pattern"),
        ({"custom_config": {"stepz": 1}}, "Did you mean 'steps'"),
        ({"base_model": "nonexistent"}, "not from this run_fn"),
    ],
)
def test_run_fn_rejects_invalid_fields(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        run_fn(create_fn_args(tmp_path / "logs", tmp_path / "run", tmp_path / "model", **overrides))
