"""Writes `serving/`, `suggestions/` and `service.json` from the stored versions and the block store.

The rules are read under the publication lock, so a later publication cannot undo an earlier block.

TF Serving loads a directory only once. When the blocks of the serving version change, its SavedModel is
therefore also published under a new, higher number: its alias.
"""

import filecmp
import os
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.export.block_asset import BLOCK_ASSET_PATH
from hetmatch_tf.pipeline import batch_rows, ownership
from hetmatch_tf.pipeline.blocked_version import BlockedVersion, read_block_asset
from hetmatch_tf.pipeline.output_directory import PUBLISHED_NAMES
from hetmatch_tf.pipeline.publication_lock import PUBLICATION, PublicationDirectory
from hetmatch_tf.pipeline.refill import list_refill_shards
from hetmatch_tf.registry import experiments, inventory, versions
from hetmatch_tf.registry.blocks import BlockStore, DecisionStore, find_store_revisions
from hetmatch_tf.registry.experiments import Experiment
from hetmatch_tf.registry.versions import MODELS, SERVICE_FILE, SERVING, SUGGESTIONS, Version

# The SavedModels that replace those of release 0.1.0, by the fingerprint of their version.
_EXPORTS_DIRECTORY = f"{PUBLICATION}/exports"
# The latest alias: its `number`, and its `version`.
_ALIAS_FILE = f"{PUBLICATION}/alias.json"
# What `suggestions/` were made from, and their files.
_SUGGESTIONS_FILE = f"{PUBLICATION}/suggestions.json"
_SAVED_MODEL_FILE = "saved_model.pb"


def get_next_version_number(output_path: str) -> int:
    """Chooses the number of a new version or alias. Use it under `lock_publication`.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        A number above those of all versions, aliases and outside tables. Other programs' paths are skipped.
    """
    parents = (MODELS, versions.PENDING, *versions.RETIRED_DIRECTORIES)
    used_numbers = [
        number
        for parent in parents
        for number in versions.list_numbered_directories(f"{output_path}/{parent}")
        if Manifest.read_if_valid(f"{output_path}/{parent}/{number}")
        or has_lost_manifest(output_path, f"{parent}/{number}")
    ]
    for experiment in experiments.list_experiments(output_path):
        used_numbers += experiment.version_numbers
    alias = storage.read_json_object(f"{output_path}/{_ALIAS_FILE}") or {}
    number = max([*used_numbers, alias.get("number", 0)]) + 1
    while any(
        ownership.list_foreign_files(output_path, f"{parent}/{number}") for parent in (*parents, SERVING)
    ):
        number += 1
    return number


def has_lost_manifest(output_path: str, name: str) -> bool:
    """Tests a version's directory. In an object store, one without a manifest is an unfinished push.

    Args:
        output_path: The resolved path of an output directory.
        name: The version's directory, relative to it.

    Returns:
        Whether the directory has HetMatch's files but no manifest.
    """
    if storage.is_remote(output_path) or Manifest.read_if_valid(f"{output_path}/{name}"):
        return False
    return bool(ownership.list_owned_files(output_path, name))


def is_saved_model_published(output_path: str, version: Version, number: int) -> bool:
    """Compares a directory in `serving/` with a version's SavedModel, except for the block asset.

    Args:
        output_path: The resolved path of an output directory.
        version: The version.
        number: The version's number, or its alias.

    Returns:
        Whether the directory needs no new copy.
    """
    source_directory = _find_saved_model(output_path, version)
    target_directory = f"{output_path}/{SERVING}/{number}"
    names = set(storage.list_names(source_directory)) - {os.path.dirname(BLOCK_ASSET_PATH)}
    return all(
        (_is_file_equal if name.endswith(".pb") else storage.is_independent_copy)(
            f"{source_directory}/{name}", f"{target_directory}/{name}"
        )
        for name in names
    )


def _is_file_equal(source_path: str, target_path: str) -> bool:
    """An object store writes a file atomically, so there it is enough that the file exists."""
    if not storage.path_exists(target_path):
        return False
    return storage.is_remote(source_path) or filecmp.cmp(source_path, target_path)


class Publisher:
    """One publication. Create and use it under `lock_publication`. Each method is idempotent.

    Args:
        output_path: The resolved path of an output directory.
    """

    def __init__(self, output_path: str) -> None:
        self._path = output_path
        self._directory = PublicationDirectory(output_path)
        self._revisions = find_store_revisions(output_path)
        self._rules = BlockStore(output_path).read_rules()
        self._decisions = DecisionStore(output_path).read_rules()

    def publish_saved_models(self, numbers: Collection[int]) -> None:
        """Makes `serving/` hold the SavedModels of some versions, with the current blocks.

        Args:
            numbers: The versions. The highest is the serving version.

        Raises:
            InputError: A file of another program would be replaced, or the serving version is damaged.
        """
        storage.remove_temporary_files(f"{self._path}/{SERVING}")
        serving_number, *older_numbers = sorted(numbers, reverse=True)
        published_numbers = self._publish_serving_version(self._load_version(serving_number))
        for number in older_numbers:
            model = self._load_version(number)
            # A SavedModel that cannot be given the blocks is withheld until its version is repaired.
            if model.is_graph_readable:
                self._publish_saved_model(model.version, number, self._prepare_block_asset(model))
                published_numbers.append(number)

        for number in versions.list_numbered_directories(f"{self._path}/{SERVING}"):
            if number not in published_numbers:
                self._directory.discard_directory(f"{SERVING}/{number}")
        fingerprints = {Version.load(self._path, number).manifest.fingerprint for number in numbers}
        for name in set(storage.list_names(f"{self._path}/{_EXPORTS_DIRECTORY}")) - fingerprints:
            storage.remove_directory(f"{self._path}/{_EXPORTS_DIRECTORY}/{name}")

    def publish_suggestions(self, serving_number: int, scored_number: int | None) -> None:
        """Writes `suggestions/` with the current blocks, and `service.json`.

        Args:
            serving_number: The serving version.
            scored_number: The version that the suggestions come from, or None. During an experiment,
                they come from its arms instead.

        Raises:
            InputError: A file of another program would be replaced, or a scored version is damaged.
        """
        state = {"version": serving_number, "suggestions": scored_number}
        state_path = f"{self._path}/{SERVICE_FILE}"
        experiment = experiments.read_running_experiment(self._path)
        if experiment:
            state |= {"suggestions": None, "experiment": experiment.number}
            models = [
                BlockedVersion(version, self._rules, self._decisions)
                for version in experiment.load_versions()
            ]
        else:
            models = [self._load_version(scored_number)] if scored_number else []
        if storage.read_json_object(state_path) == state and self._are_suggestions_current(
            models, experiment
        ):
            return
        ownership.validate_replaceable(self._path, PUBLISHED_NAMES)

        scratch_path = self._directory.create_scratch_path(SUGGESTIONS)
        is_intact = all(inventory.is_stage_intact(_get_score_directory(model)) for model in models)
        if experiment:
            self._write_experiment_suggestions(experiment, models, scratch_path)
        elif models and is_intact:
            tables = self._iterate_suggestions(models[0])
            batch_rows.write_shards(tables, scratch_path)
        elif models and models[0].has_additions:
            # Filtering the published files is the only way to apply the blocks if the stored ones are lost.
            models[0].write_suggestions(f"{self._path}/{SUGGESTIONS}", [], scratch_path)
        # The state file is absent during the move, so that it never describes suggestions that are not there.
        storage.remove_file(state_path)
        if storage.path_exists(scratch_path):
            self._directory.replace_directory(scratch_path, SUGGESTIONS)
        if models and is_intact:
            record = self._describe_suggestions(models, experiment)
            storage.write_json(f"{self._path}/{_SUGGESTIONS_FILE}", record)
        storage.write_json(state_path, state)

    def _are_suggestions_current(self, models: list[BlockedVersion], experiment: Experiment | None) -> bool:
        if not models:
            return True
        stored_record = storage.read_json_object(f"{self._path}/{_SUGGESTIONS_FILE}")
        if stored_record == self._describe_suggestions(models, experiment):
            return True
        # Release 0.1.0 published a copy of the stored files, without the column `version`.
        return (
            experiment is None
            and not models[0].has_additions
            and storage.is_independent_copy(
                f"{_get_score_directory(models[0])}/{SUGGESTIONS}", f"{self._path}/{SUGGESTIONS}"
            )
        )

    def _iterate_suggestions(self, model: BlockedVersion) -> Iterator[pl.DataFrame]:
        """Yields the shards of a version with the current blocks, and with the column `version`."""
        directory = f"{_get_score_directory(model)}/{SUGGESTIONS}"
        if model.has_additions:
            filtered_directory = self._directory.create_scratch_path("filtered")
            model.write_suggestions(directory, self._list_refill_shards(model), filtered_directory)
            directory = filtered_directory
        return batch_rows.iterate_shards(directory, model.version.number)

    def _write_experiment_suggestions(
        self, experiment: Experiment, models: list[BlockedVersion], target_directory: str
    ) -> None:
        for model in models:
            if not inventory.is_stage_intact(_get_score_directory(model)):
                raise InputError(
                    f"{_get_score_directory(model)} has missing or truncated files, and is an arm of "
                    f"experiment {experiment.number}. `hetmatch run` repairs it."
                )
        tables_by_version = {model.version.number: self._iterate_suggestions(model) for model in models}
        tables = batch_rows.iterate_experiment_rows(
            experiment, experiment.read_assignments(), tables_by_version, self._rules
        )
        batch_rows.write_shards(tables, target_directory)

    def _load_version(self, number: int) -> BlockedVersion:
        return BlockedVersion(Version.load(self._path, number), self._rules, self._decisions)

    def _list_refill_shards(self, model: BlockedVersion) -> list[storage.FileInfo]:
        fingerprint = Manifest.read_required(_get_score_directory(model)).fingerprint
        return list_refill_shards(self._path, fingerprint, self._rules)

    def _describe_suggestions(
        self, models: list[BlockedVersion], experiment: Experiment | None
    ) -> dict[str, Any]:
        files = storage.list_relative_files(f"{self._path}/{SUGGESTIONS}")
        owned_paths = ownership.list_owned_files(self._path, SUGGESTIONS)
        return {
            "experiment": experiment and experiment.number,
            "scores": {
                str(model.version.number): Manifest.read_required(_get_score_directory(model)).fingerprint
                for model in models
            },
            "revision": self._revisions,
            "refill": [shard.modified for model in models for shard in self._list_refill_shards(model)],
            "files": {
                path: [file.size, file.modified] for path, file in files.items() if path in owned_paths
            },
        }

    def _publish_serving_version(self, model: BlockedVersion) -> list[int]:
        """Returns the version's numbers in `serving/`: its own, and any alias."""
        version = model.version
        asset = self._prepare_block_asset(model)
        alias = storage.read_json_object(f"{self._path}/{_ALIAS_FILE}") or {}
        latest_number = version.number
        if alias.get("version") == version.number and self._is_loadable(alias["number"]):
            latest_number = alias["number"]

        if (
            self._is_loadable(latest_number)
            and read_block_asset(f"{self._path}/{SERVING}/{latest_number}") != asset
        ):
            latest_number = get_next_version_number(self._path)
            storage.write_json(
                f"{self._path}/{_ALIAS_FILE}", {"version": version.number, "number": latest_number}
            )
        # The alias comes first. After an interruption, the old asset in `serving/N` shows that it is due.
        numbers = sorted({latest_number, version.number}, reverse=True)
        for number in numbers:
            self._publish_saved_model(version, number, asset)
        return numbers

    def _is_loadable(self, number: int) -> bool:
        return storage.path_exists(f"{self._path}/{SERVING}/{number}/{_SAVED_MODEL_FILE}")

    def _prepare_block_asset(self, model: BlockedVersion) -> str | None:
        """Computes a version's asset. If it needs one and its SavedModel has none, exports it again."""
        asset = model.create_block_asset(_find_saved_model(self._path, model.version))
        if asset is not None or not model.hides_shared_keyword():
            return asset
        scratch_path = self._directory.create_scratch_path("export")
        export_directory = _get_replacement_directory(self._path, model.version)
        model.export_saved_model(scratch_path)
        storage.remove_directory(export_directory)
        storage.move_directory(scratch_path, export_directory)
        return model.create_block_asset(export_directory)

    def _publish_saved_model(self, version: Version, number: int, asset: str | None) -> None:
        name = f"{SERVING}/{number}"
        if not is_saved_model_published(self._path, version, number):
            self._copy_saved_model(version, name, asset)
        if (
            asset is not None
            and self._is_loadable(number)
            and read_block_asset(f"{self._path}/{name}") != asset
        ):
            storage.write_text(f"{self._path}/{name}/{BLOCK_ASSET_PATH}", asset)

    def _copy_saved_model(self, version: Version, name: str, asset: str | None) -> None:
        scratch_path = self._directory.create_scratch_path("copy")
        is_intact = inventory.is_stage_intact(f"{version.directory}/export")
        is_alias = name != f"{SERVING}/{version.number}"
        if (
            is_alias
            and self._is_loadable(version.number)
            and (not is_intact or is_saved_model_published(self._path, version, version.number))
        ):
            storage.copy_directory(
                f"{self._path}/{SERVING}/{version.number}", scratch_path, use_hard_links=True
            )
        elif is_intact:
            storage.copy_directory(_find_saved_model(self._path, version), scratch_path)
        else:
            return
        if asset is not None:
            storage.write_text(f"{scratch_path}/{BLOCK_ASSET_PATH}", asset)
        self._directory.replace_directory(scratch_path, name)


def _get_score_directory(model: BlockedVersion) -> str:
    return f"{model.version.directory}/score"


def _get_replacement_directory(output_path: str, version: Version) -> str:
    return f"{output_path}/{_EXPORTS_DIRECTORY}/{version.manifest.fingerprint}"


def _find_saved_model(output_path: str, version: Version) -> str:
    """Returns the directory that `serving/N` is a copy of."""
    replacement_directory = _get_replacement_directory(output_path, version)
    if storage.path_exists(f"{replacement_directory}/{_SAVED_MODEL_FILE}"):
        return replacement_directory
    return f"{version.directory}/export/saved_model"
