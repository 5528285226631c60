"""Detects missing and truncated files in stored versions, and restores them without training."""

import dataclasses
import os

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.publication_lock import lock_publication
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.pipeline.verdict import read_verdict
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.inventory import has_lost_content, is_stage_intact
from hetmatch_tf.registry.versions import DAMAGED, TRAINED, VERDICT, Version

# The stages that can be rebuilt from the other stages of their version.
_DERIVED_STAGES = ("export", "score")


def restore_versions(output_directory: OutputDirectory) -> None:
    """Restores the damaged stages of which an intact copy exists, before a run replaces those copies.

    Args:
        output_directory: A locked directory.
    """
    for version in versions.list_loadable_versions(output_directory.path):
        for name in _list_damaged_stages(version):
            _restore_stage(output_directory, version, name)


def repair_versions(output_directory: OutputDirectory) -> list[str]:
    """Repairs every version, and moves those that cannot be repaired to `models/damaged/`.

    Args:
        output_directory: A locked directory.

    Returns:
        A note for the user about each version that was moved.
    """
    path = output_directory.path
    notes = []
    for version in versions.list_loadable_versions(path):
        number = version.number
        if damaged_names := _repair_stages(output_directory, version):
            with lock_publication(path):
                storage.move_directory(version.directory, f"{path}/{DAMAGED}/{number}")
            notes.append(
                f"Version {number} has missing or truncated files in {', '.join(damaged_names)} and no "
                f"intact copy of them exists. It was moved to {path}/{DAMAGED}/{number}."
            )
    return notes


def repair_version(output_directory: OutputDirectory, version: Version) -> None:
    """Repairs one version.

    Args:
        output_directory: The locked directory that holds the version.
        version: The version.

    Raises:
        InputError: A stage cannot be restored without training.
    """
    _repair_stages(output_directory, version)
    validate_model_stages(version)


def validate_model_stages(version: Version) -> None:
    """Checks the stages of a version that cannot be rebuilt from its other stages.

    Args:
        version: The version.

    Raises:
        InputError: One of them has a missing or truncated file.
    """
    for name in _list_damaged_stages(version):
        if _requires_training(version, name):
            raise InputError(
                f"{version.directory}/{name} has missing or truncated files. "
                "`hetmatch run` repairs or replaces the version."
            )


def _repair_stages(output_directory: OutputDirectory, version: Version) -> list[str]:
    """Returns the stages that prevent a repair, or an empty list if the version is now intact."""
    unrestored_names = [
        name for name in _list_damaged_stages(version) if not _restore_stage(output_directory, version, name)
    ]
    if irreparable_names := [name for name in unrestored_names if _requires_training(version, name)]:
        return irreparable_names
    _repair_verdict(version)
    for name in unrestored_names:
        if name in _DERIVED_STAGES:
            _rebuild_stage(output_directory, version, name)
    return []


def _repair_verdict(version: Version) -> None:
    path = f"{version.directory}/{VERDICT}"
    if not storage.read_json_object(path):
        storage.write_json(path, read_verdict(version))
        progress.log_message(f"Repaired {path}, which was missing or truncated.")


def _requires_training(version: Version, name: str) -> bool:
    """Returns whether a stage of `version` has lost content that only a new run can replace."""
    return name not in _DERIVED_STAGES and has_lost_content(f"{version.directory}/{name}")


def _list_damaged_stages(version: Version) -> list[str]:
    """Returns paths relative to the version's directory."""
    names = list(version.manifest.inputs)
    if version.has_suggestions():
        names.append("score")
    trained_names = [f"{TRAINED}/{name}" for name in storage.list_names(f"{version.directory}/{TRAINED}")]
    names += [name for name in trained_names if Manifest.read_if_valid(f"{version.directory}/{name}")]
    return [name for name in names if not is_stage_intact(f"{version.directory}/{name}")]


def _restore_stage(output_directory: OutputDirectory, version: Version, name: str) -> bool:
    """Copies an intact stage with the same fingerprint into the version. Returns False if none exists."""
    path = output_directory.path
    manifest = Manifest.read_if_valid(f"{version.directory}/{name}")
    fingerprint = manifest.fingerprint if manifest else version.manifest.inputs.get(name)
    version_directories = [stored.directory for stored in versions.list_loadable_versions(path)]
    trained_directories = [f"{directory}/{TRAINED}" for directory in version_directories]

    for directory in (path, *version_directories, *trained_directories):
        source_directory = f"{directory}/{os.path.basename(name)}"
        source_manifest = Manifest.read_if_valid(source_directory)
        if (
            source_manifest
            and source_manifest.fingerprint == fingerprint
            and is_stage_intact(source_directory)
        ):
            _replace_stage(output_directory, version, name, source_directory)
            return True
    return False


def _rebuild_stage(output_directory: OutputDirectory, version: Version, name: str) -> None:
    stages = RescoringStages(output_directory, version, version.settings)
    manifest = stages.run_stage(name)
    if name in version.manifest.inputs:
        # The version keeps its identity, even if an upgrade has changed the stage's fingerprint.
        dataclasses.replace(manifest, fingerprint=version.manifest.inputs[name]).write(stages.get_path(name))
    _replace_stage(output_directory, version, name, stages.get_path(name))


def _replace_stage(
    output_directory: OutputDirectory, version: Version, name: str, source_directory: str
) -> None:
    output_directory.replace_with_copy(source_directory, f"{version.relative_path}/{name}")
    progress.log_message(f"Repaired {version.directory}/{name}, which had missing or truncated files.")
