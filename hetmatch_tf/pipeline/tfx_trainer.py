"""The entry point for TFX's Trainer: `Trainer(run_fn="hetmatch_tf.pipeline.tfx_trainer.run_fn", ...)`."""

import functools
from typing import Any

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import HeldBackError, InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.pipeline import follower
from hetmatch_tf.pipeline.run import run_job
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.lock import DirectoryLock
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.train import workers

# A SavedModel has no training weights, so this file in it names the version that has them.
_ORIGIN_FILE = "assets.extra/hetmatch_origin.json"
# `storage.copy_directory` writes this file last.
_SAVED_MODEL_FILE = "saved_model.pb"
# TFX's Trainer for Vertex AI reads its own options from `custom_config`, and passes them on to `run_fn`.
_TFX_OPTION_PREFIX = "ai_platform_"


class ModelNotBlessedError(HeldBackError):
    """The trained model failed blessing, and was not exported. The message has the reasons."""


def run_fn(fn_args: Any) -> None:
    """Runs the stages in `model_run_dir`, and writes a blessed model's SavedModel to `serving_model_dir`.

    On every training worker, it returns only when the SavedModel is complete.

    Args:
        fn_args: TFX's `FnArgs`. `train_files` is one pattern, `LOGS/*`. `train_steps` sets `--steps`, and
            `base_model` is an earlier `serving_model_dir` to warm-start from and to compare with.
            `custom_config` holds settings by the names of their flags, and may hold `logs` and
            `beam_options`.

    Raises:
        InputError: A field of `fn_args` or the logs are invalid.
        ModelNotBlessedError: The model is not blessed, and `custom_config` does not set `force_push`.
        OSError: The disk is full, or a worker was lost. On a follower: the chief exported no model.
    """
    config = {
        name: value
        for name, value in (fn_args.custom_config or {}).items()
        if not name.startswith(_TFX_OPTION_PREFIX)
    }
    logs_path = config.pop("logs", None) or _get_logs_path(fn_args.train_files or [])
    beam_options = config.pop("beam_options", ())
    if fn_args.train_steps:
        config["steps"] = fn_args.train_steps
    settings = Settings.from_values(**config)
    base_version = _load_base_version(fn_args.base_model) if fn_args.base_model else None
    run_directory = storage.resolve_path(fn_args.model_run_dir)
    export_directory = storage.resolve_path(fn_args.serving_model_dir)

    is_retry = Manifest.read(f"{run_directory}/train") is not None
    # The export is written under the lock, because followers take the lock's release as the chief's exit.
    export_model = functools.partial(_export_model, run_directory, export_directory, settings.push.force_push)
    run_job(logs_path, run_directory, settings, beam_options, "export", base_version, export_model)
    if not workers.get_worker_role().is_chief:
        # In a retry, a follower can reuse every stage and get here before the chief has started.
        _wait_for_export(run_directory, export_directory, has_chief_started=not is_retry)


def _get_logs_path(train_files: list[str]) -> str:
    """TFX passes the pattern `DIRECTORY/*` for each training split."""
    if len(train_files) != 1 or not train_files[0].endswith("/*"):
        raise InputError(
            f"train_files must be one pattern, LOGS/*, not {train_files}. Or give custom_config['logs']."
        )
    return train_files[0].removesuffix("/*")


def _read_origin(saved_model_directory: str) -> str | None:
    """Returns the directory of the version that a SavedModel was exported from, if `run_fn` exported it."""
    origin_path = f"{saved_model_directory}/{_ORIGIN_FILE}"
    return storage.read_json(origin_path)["version"] if storage.path_exists(origin_path) else None


def _load_base_version(base_model: str) -> Version:
    version_directory = _read_origin(storage.resolve_path(base_model))
    if version_directory is None or not storage.path_exists(version_directory):
        raise InputError(
            f"base_model={base_model} is not from this run_fn, or its model_run_dir was deleted."
        )
    run_directory, _, number = version_directory.rpartition(f"/{versions.MODELS}/")
    return Version.load(run_directory, int(number))


def _export_model(
    run_directory: str, export_directory: str, force_push: bool, metrics: dict[str, Any]
) -> None:
    """Copies the serving version's SavedModel, or raises `ModelNotBlessedError`."""
    if not metrics["blessed"] and not force_push:
        raise ModelNotBlessedError(
            f"The model is not blessed, so serving_model_dir={export_directory} was not written. "
            f"{' '.join(metrics['verdict'])} See {run_directory}/report.html. "
            "custom_config={'force_push': True} overrides the verdict."
        )
    version = Version.load(run_directory)
    # An earlier attempt's export must not appear complete while it is overwritten.
    storage.remove_file(f"{export_directory}/{_SAVED_MODEL_FILE}")
    storage.write_json(f"{export_directory}/{_ORIGIN_FILE}", {"version": version.directory})
    # Only the published copy has the blocks.
    storage.copy_directory(f"{run_directory}/{versions.SERVING}/{version.number}", export_directory)


def _wait_for_export(run_directory: str, export_directory: str, has_chief_started: bool) -> None:
    """Blocks until the chief has released its lock, and raises `OSError` if it exported no model."""
    progress.log_message("export    waiting for the chief")

    def find_export(is_chief_alive: bool) -> str | None:
        is_complete = not is_chief_alive and _is_export_current(run_directory, export_directory)
        return export_directory if is_complete else None

    if follower.wait_for_chief(DirectoryLock(run_directory), find_export, has_chief_started) is None:
        raise OSError(
            f"The chief exported no model to serving_model_dir={export_directory}. "
            "It failed, or the model is not blessed. Check the chief's output."
        )


def _is_export_current(run_directory: str, export_directory: str) -> bool:
    """Returns whether the SavedModel is complete, and has the weights of the run's `train` stage."""
    if not storage.path_exists(f"{export_directory}/{_SAVED_MODEL_FILE}"):
        return False
    version = versions.get_serving_version(run_directory)
    train_manifest = Manifest.read(f"{run_directory}/train")
    if version is None or train_manifest is None:
        return False
    return version.has_stage(train_manifest) and _read_origin(export_directory) == version.directory
