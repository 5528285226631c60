"""The directories that make up a model, and the manifest that marks each one as complete."""

from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """Describes a stage's or a version's directory. It is written last, so it also marks completion.

    Attributes:
        kind: The stage's name, or "model" for a version.
        fingerprint: A digest of the settings and the inputs.
        settings: The settings that the result depends on, by name.
        inputs: The fingerprint of each input, by name.
        seconds: How long the stage took.
        size: The total bytes of the directory's files, without the manifest and the inventory.
        format_version: The version of the storage format.
    """

    kind: str
    fingerprint: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    seconds: float = 0.0
    size: int = 0
    format_version: int = FORMAT_VERSION

    def write(self, directory: str) -> None:
        """Writes the manifest.

        Args:
            directory: The directory that it describes.
        """
        storage.write_json(f"{directory}/{MANIFEST_FILE}", asdict(self))

    @classmethod
    def read(cls, directory: str) -> Self | None:
        """Reads a directory's manifest.

        Args:
            directory: A local or remote path.

        Returns:
            The manifest, or None if the directory has none.

        Raises:
            InputError: The manifest is truncated, or another program or a newer HetMatch wrote it.
        """
        path = f"{directory}/{MANIFEST_FILE}"
        if not storage.path_exists(path):
            return None
        content = storage.read_json_object(path) or {}
        format_version = content.get("format_version")
        if isinstance(format_version, int) and format_version > FORMAT_VERSION:
            raise InputError(f"{directory} is in format {format_version}, from a newer HetMatch. Upgrade.")
        if format_version is not None:
            with suppress(TypeError):
                return cls(**content)
        raise InputError(
            f"{path} is truncated, or HetMatch did not write it. "
            f"Move {directory} away, or choose another directory."
        )

    @classmethod
    def read_if_valid(cls, directory: str) -> Self | None:
        """Reads the manifest of a directory that may belong to another program.

        Args:
            directory: A local or remote path.

        Returns:
            The manifest, or None if it is missing or `read` refuses it.
        """
        try:
            return cls.read(directory)
        except InputError:
            return None

    @classmethod
    def read_required(cls, directory: str) -> Self:
        """Reads the manifest of a directory that must be complete.

        Args:
            directory: A local or remote path.

        Returns:
            The manifest.

        Raises:
            InputError: The manifest is missing, or `read` refuses it.
        """
        manifest = cls.read(directory)
        if manifest is None:
            raise InputError(
                f"{directory} has no {MANIFEST_FILE}. `hetmatch run` with a new --out rebuilds it."
            )
        return manifest


def compute_content_size(directory: str) -> int:
    """Measures a directory, so that a lost or truncated file can be detected.

    Args:
        directory: A local or remote path.

    Returns:
        The total bytes of the files below it, without its own manifest.
    """
    manifest_path = f"{directory}/{MANIFEST_FILE}"
    return sum(file.size for file in storage.list_files(directory) if file.path != manifest_path)


@dataclass(frozen=True)
class Artifacts:
    """The stage directories that a `Recommender` reads.

    Attributes:
        graph: The stored graph.
        train: The towers' weights.
        embed: The embeddings and search indexes.
        evidence: The ranker's lookup tables. None with `--ranker=none`.
        rank: The ranker. None with `--ranker=none`.
        encode: The text encoder and the nodes' text vectors. None with `--encoder=none`.
        rules: The business rules. None for a model without any.
        smooth: The previous version's scores. None for a model whose scores are not smoothed.
    """

    graph: str
    train: str
    embed: str
    evidence: str | None = None
    rank: str | None = None
    encode: str | None = None
    rules: str | None = None
    smooth: str | None = None

    @classmethod
    def from_directory(cls, directory: str) -> Self:
        """Finds the complete stages of a model.

        Args:
            directory: An output directory or a version's directory.

        Returns:
            The paths of the stages that have a manifest.
        """
        paths = {stage.name: f"{directory}/{stage.name}" for stage in fields(cls)}
        return cls(**{name: path for name, path in paths.items() if Manifest.read(path)})
