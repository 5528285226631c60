"""Decides whether `score` and `export` continue a run, or use the serving model as it is.

Both commands are the last stages of a run, so they train if the `train` stage is out of date. An upgrade
makes every stage out of date, although the serving model still works. They must not train that model again.
"""

import enum
from dataclasses import dataclass
from typing import Any

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.stored_settings import VALUES_WHEN_ABSENT
from hetmatch_tf.logs import LogDirectory, open_logs
from hetmatch_tf.pipeline.fingerprints import is_built_from
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rescore import inherit_settings
from hetmatch_tf.pipeline.stages import Stages
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.versions import Version

# The groups of settings that the towers' weights depend on. The logs' fingerprint covers the group `read`.
_TOWER_SETTINGS_GROUPS = ("graph", "encode", "sample", "towers", "train")
_MODEL_SETTINGS_GROUPS = (*_TOWER_SETTINGS_GROUPS, "index", "rank")


class Action(enum.Enum):
    """What a command does with its `--logs`."""

    CONTINUE_RUN = enum.auto()  # Run the remaining stages, including training if it is out of date.
    REUSE_MODEL = enum.auto()  # Use the serving model, which was trained on these logs.
    REFRESH_LOGS = enum.auto()  # Apply the serving model to these logs.


@dataclass(frozen=True)
class Decision:
    """How to execute `score` or `export`.

    Attributes:
        action: What to do with the logs.
        settings: The settings for `Action.CONTINUE_RUN`.
        is_refreshed: For `Action.REUSE_MODEL`, whether the model has since been applied to other logs.
    """

    action: Action
    settings: Settings
    is_refreshed: bool = False


def decide_score_action(logs_path: str, output_path: str, explicit_settings: dict[str, Any]) -> Decision:
    """Interprets `hetmatch score --logs --out`. Settings that the user omits are the serving model's.

    Args:
        logs_path: The directory of logs.
        output_path: The output directory.
        explicit_settings: The settings that the user named.

    Returns:
        The decision. Nothing has been written.

    Raises:
        InputError: The logs or a setting are invalid.
    """
    output_directory = OutputDirectory(output_path)
    version = versions.get_serving_version(output_directory.path)
    if version is None:
        return Decision(Action.CONTINUE_RUN, Settings.from_values(**explicit_settings))

    inherited_settings = inherit_settings(version, explicit_settings, has_new_logs=False)
    if _has_trained_stages(output_directory, version):
        # Omitting the run's flags must not retrain the model with the defaults.
        settings = inherited_settings
    else:
        settings = Settings.from_values(**explicit_settings)

    logs = open_logs(logs_path, settings.read)
    if not is_built_from(output_directory.path, logs):
        return Decision(Action.REFRESH_LOGS, settings)
    if not _has_same_settings(version, inherited_settings, _TOWER_SETTINGS_GROUPS):
        return Decision(Action.CONTINUE_RUN, settings)
    return _avoid_retraining(logs, output_directory, settings, version)


def decide_export_action(logs_path: str, output_path: str, explicit_settings: dict[str, Any]) -> Decision:
    """Interprets `hetmatch export`. Settings that the user omits are the defaults, as for `hetmatch run`.

    Args:
        logs_path: The directory of logs.
        output_path: The output directory.
        explicit_settings: The settings that the user named, by name.

    Returns:
        `Action.CONTINUE_RUN` or `Action.REUSE_MODEL`. Nothing has been written.

    Raises:
        InputError: The logs are invalid.
    """
    settings = Settings.from_values(**explicit_settings)
    version = versions.get_serving_version(storage.resolve_path(output_path))
    if version is None:
        return Decision(Action.CONTINUE_RUN, settings)
    model_settings = _keep_former_defaults(version, explicit_settings)
    if not _has_same_settings(version, model_settings, _MODEL_SETTINGS_GROUPS):
        return Decision(Action.CONTINUE_RUN, settings)

    logs = open_logs(logs_path, settings.read)
    if not is_built_from(versions.get_trained_directory(version.directory), logs):
        return Decision(Action.CONTINUE_RUN, settings)
    return _avoid_retraining(logs, OutputDirectory(output_path), model_settings, version)


def _keep_former_defaults(version: Version, explicit_settings: dict[str, Any]) -> Settings:
    """A default that has changed since `version` was built is no reason to train that model again."""
    values = {}
    for name, stored_value in version.settings.to_flat_dict(*_MODEL_SETTINGS_GROUPS).items():
        # The default encoder stands for any encoder.
        if stored_value == VALUES_WHEN_ABSENT[name] or name == "encoder":
            values[name] = stored_value
    return Settings.from_values(**values | explicit_settings)


def _avoid_retraining(
    logs: LogDirectory, output_directory: OutputDirectory, settings: Settings, version: Version
) -> Decision:
    """Continues the run, unless that would train on the logs that `version` was trained on."""
    is_trained_on_logs = is_built_from(versions.get_trained_directory(version.directory), logs)
    if not is_trained_on_logs or Stages(logs, output_directory, settings).find_reusable_stage("train"):
        return Decision(Action.CONTINUE_RUN, settings)
    return Decision(Action.REUSE_MODEL, settings, is_refreshed=not is_built_from(version.directory, logs))


def _has_trained_stages(output_directory: OutputDirectory, version: Version) -> bool:
    """Returns whether the latest run's `graph` and `train` stages are those of `version`."""
    trained_directory = versions.get_trained_directory(version.directory)
    return all(
        Manifest.read(f"{output_directory.path}/{name}") == Manifest.read(f"{trained_directory}/{name}")
        for name in ("graph", "train")
    )


def _has_same_settings(version: Version, settings: Settings, group_names: tuple[str, ...]) -> bool:
    return settings.to_flat_dict(*group_names) == version.settings.to_flat_dict(*group_names)
