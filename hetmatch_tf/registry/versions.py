"""Reads the model versions of an output directory. The model in `models/N` never changes."""

import re
from dataclasses import dataclass
from typing import Self

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.stored_settings import restore_settings

# Paths in an output directory.
MODELS = "models"
WITHDRAWN = f"{MODELS}/withdrawn"
DAMAGED = f"{MODELS}/damaged"
PENDING = f"{MODELS}/pending"
RETIRED_DIRECTORIES = (WITHDRAWN, DAMAGED)
SERVING = "serving"
SUGGESTIONS = "suggestions"
AD_SUGGESTIONS = "ad_suggestions"
SERVICE_FILE = "service.json"

# Paths in a version's directory.
TRAINED = "trained"
VERDICT = "verdict.json"
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"

_NUMBER_PATTERN = re.compile(r"[1-9][0-9]*")


@dataclass(frozen=True)
class Version:
    """A stored model version.

    Attributes:
        number: The version number. Numbers start at 1 and are never reused.
        directory: The directory that holds the version's stages.
        manifest: The version's settings, and the fingerprint of each of its stages.
    """

    number: int
    directory: str
    manifest: Manifest

    @classmethod
    def load(cls, output_directory: str, number: int | None = None) -> Self:
        """Reads a version's manifest.

        Args:
            output_directory: The `--out` of a run.
            number: The version number, which may be a pending one. None or 0 selects the serving version.

        Returns:
            The version.

        Raises:
            InputError: The directory has no such version.
        """
        number, directory = resolve_version_directory(output_directory, number)
        return cls(number, directory, Manifest.read_required(directory))

    @property
    def settings(self) -> Settings:
        """The settings that the version was built with, whatever the current defaults are."""
        return restore_settings(self.manifest.settings)

    @property
    def is_pending(self) -> bool:
        """Whether the version waits for `hetmatch promote`."""
        return self.directory.endswith(f"/{PENDING}/{self.number}")

    @property
    def relative_path(self) -> str:
        """The version's directory, relative to the output directory."""
        return f"{MODELS}/{self.directory.rpartition(f'/{MODELS}/')[2]}"

    def has_stage(self, stage: Manifest) -> bool:
        """Checks whether the version contains a stage's result.

        Args:
            stage: The manifest of a stage.

        Returns:
            Whether the version's stage of that name has the same fingerprint.
        """
        return self.manifest.inputs.get(stage.kind) == stage.fingerprint

    def has_suggestions(self) -> bool:
        """Returns whether the version has a `score` stage. `hetmatch export` pushes a version without one."""
        return Manifest.read(f"{self.directory}/score") is not None


def list_numbered_directories(directory: str) -> list[int]:
    """Lists the subdirectories whose names are numbers.

    Args:
        directory: A path, which need not exist.

    Returns:
        The numbers, in ascending order.
    """
    return sorted(int(name) for name in storage.list_names(directory) if _NUMBER_PATTERN.fullmatch(name))


def list_versions(output_directory: str) -> list[int]:
    """Lists the complete versions that are neither pending nor withdrawn.

    Args:
        output_directory: A resolved path.

    Returns:
        The version numbers, in ascending order. The last one is the serving version.
    """
    models_directory = f"{output_directory}/{MODELS}"
    numbers = list_numbered_directories(models_directory)
    return [number for number in numbers if Manifest.read(f"{models_directory}/{number}")]


def get_serving_version(output_directory: str) -> Version | None:
    """Reads the version with the highest number.

    Args:
        output_directory: A resolved path.

    Returns:
        The serving version, or None if the directory has no version.
    """
    return Version.load(output_directory) if list_versions(output_directory) else None


def list_withdrawn_versions(output_directory: str) -> list[Version]:
    """Reads the versions that were rolled back.

    Args:
        output_directory: A resolved path.

    Returns:
        The versions, in ascending order of their numbers.
    """
    return read_versions(f"{output_directory}/{WITHDRAWN}")


def list_pending_versions(output_directory: str) -> list[Version]:
    """Reads the versions that wait for promotion.

    Args:
        output_directory: A resolved path.

    Returns:
        The versions, in ascending order of their numbers.
    """
    # In an object store, an interrupted promotion leaves the version in both directories.
    return [
        version
        for version in read_versions(f"{output_directory}/{PENDING}")
        if not any(
            Manifest.read_if_valid(f"{output_directory}/{parent}/{version.number}")
            for parent in (MODELS, *RETIRED_DIRECTORIES)
        )
    ]


def list_loadable_versions(output_directory: str) -> list[Version]:
    """Reads the versions that `Version.load` finds.

    Args:
        output_directory: A resolved path.

    Returns:
        The versions of `list_versions`, followed by the pending ones.
    """
    return [*read_versions(f"{output_directory}/{MODELS}"), *list_pending_versions(output_directory)]


def read_versions(parent_directory: str) -> list[Version]:
    """Reads the complete versions in one directory.

    Args:
        parent_directory: `models/`, or one of its subdirectories. It need not exist.

    Returns:
        The versions, in ascending order of their numbers.
    """
    stored_versions = []
    for number in list_numbered_directories(parent_directory):
        directory = f"{parent_directory}/{number}"
        if manifest := Manifest.read(directory):
            stored_versions.append(Version(number, directory, manifest))
    return stored_versions


def resolve_version_directory(output_directory: str, number: int | None = None) -> tuple[int, str]:
    """Locates a version.

    Args:
        output_directory: The `--out` of a run.
        number: The version number. None or 0 selects the serving version.

    Returns:
        The version's number and its directory.

    Raises:
        InputError: The directory has no such version.
    """
    output_directory = storage.resolve_path(output_directory)
    numbers = list_versions(output_directory)
    if numbers and (not number or number in numbers):
        number = number or numbers[-1]
        return number, f"{output_directory}/{MODELS}/{number}"

    pending_numbers = [version.number for version in list_pending_versions(output_directory)]
    if number and number in pending_numbers:
        return number, f"{output_directory}/{PENDING}/{number}"
    if not numbers and not pending_numbers:
        raise InputError(
            f"{output_directory} holds no model. --model is the --out of a finished `hetmatch run`."
        )
    if not number:
        raise InputError(
            f"{output_directory} has no version in service. Version {pending_numbers[-1]} is pending: "
            "`hetmatch promote` puts it in service."
        )
    available = ", ".join(map(str, sorted(numbers + pending_numbers)))
    raise InputError(f"{output_directory} has no version {number}. It has {available}.")


def get_trained_directory(version_directory: str) -> str:
    """Locates the stages that a version was trained and evaluated with.

    Args:
        version_directory: A version's directory.

    Returns:
        Its `trained` subdirectory if `hetmatch score` derived the version from another, or else itself.
    """
    trained_directory = f"{version_directory}/{TRAINED}"
    return trained_directory if storage.path_exists(trained_directory) else version_directory
