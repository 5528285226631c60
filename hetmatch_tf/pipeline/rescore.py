"""Applies a trained model to new ads, refreshed logs or other output settings, without training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import open_logs
from hetmatch_tf.match.variant_groups import has_variant_groups
from hetmatch_tf.pipeline import batch_rows, repair, service
from hetmatch_tf.pipeline.input_check import validate_refreshed_logs
from hetmatch_tf.pipeline.output_directory import PUBLISHED_NAMES, OutputDirectory
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.registry import experiments, versions
from hetmatch_tf.registry.blocks import BlockStore
from hetmatch_tf.registry.experiments import Experiment
from hetmatch_tf.registry.versions import AD_SUGGESTIONS, Version


def rescore_model(
    model_path: str,
    output_path: str,
    logs_path: str | None,
    ads_path: str | None,
    explicit_settings: dict[str, Any],
    beam_options: Sequence[str] = (),
    include_scores: bool = True,
) -> str | None:
    """Writes suggestions with the serving version of a model.

    Scoring all ads in the model's own directory pushes a new version, so that `suggest`, `serve` and the
    SavedModel agree with the suggestions. Otherwise, a running experiment selects each ad's version.

    Args:
        model_path: The output directory of the run that trained the model.
        output_path: The directory that receives the suggestions. It may be `model_path`.
        logs_path: Refreshed logs. None keeps the model's graph.
        ads_path: An `ads` table with the ads to score. None scores every ad in the graph.
        explicit_settings: The settings that the user named. The others are the model's own.
        beam_options: Command-line options for Beam.
        include_scores: False pushes the new version without suggestions, as `hetmatch export` does.

    Returns:
        The directory of the suggestions. None if the new version is not published, because it is pending or
        an experiment is running.

    Raises:
        InputError: An input is invalid, a setting requires training, or `output_path` belongs to another
            model or is locked.
        HeldBackError: The refreshed logs would replace the serving version's, and fail the input check.
    """
    output_directory = OutputDirectory(output_path)
    version = Version.load(model_path)
    _validate_rescoring_settings(version, explicit_settings)
    settings = inherit_settings(version, explicit_settings, has_new_logs=bool(logs_path))
    ads = _read_ads(ads_path, version, explicit_settings) if ads_path else None
    logs = open_logs(logs_path, settings.read) if logs_path else None

    is_model_directory = output_directory.path == storage.resolve_path(model_path)
    has_versions = bool(versions.list_versions(output_directory.path))
    if has_versions and not is_model_directory and ads is None:
        raise InputError(
            f"{output_directory.path} holds another run's model and suggestions. Choose another --out."
        )
    # The suggestions for a few ads must not replace those for all ads.
    result_name = AD_SUGGESTIONS if has_versions and ads is not None else versions.SUGGESTIONS
    is_push = is_model_directory and ads is None

    with (
        output_directory.acquire_lock(PUBLISHED_NAMES if is_push else [result_name]),
        service.apply_blocks_on_exit(output_directory.path),
    ):
        if Version.load(model_path) != version:
            raise InputError(f"Another run has just changed the model in {model_path}. Repeat the command.")
        if is_model_directory:
            service.validate_saved_model_copies(output_directory.path)
            repair.repair_version(output_directory, version)
        else:
            repair.validate_model_stages(version)
        stages = RescoringStages(output_directory, version, settings, beam_options, logs)
        validate_refreshed_logs(stages, version, is_push)
        if is_push:
            stages.push_version(include_scores)
            service.publish_versions(output_directory, settings.push.keep_versions)
            if settings.push.manual_promotion or experiments.read_running_experiment(output_directory.path):
                return None
        else:
            scratch_path = output_directory.create_scratch_path("scores")
            model_path = storage.resolve_path(model_path)
            if experiment := experiments.read_running_experiment(model_path):
                arm_stages = _create_arm_stages(experiment, version, stages, explicit_settings)
                tables = _score_experiment(experiment, arm_stages, ads, stages)
            else:
                tables = _score_version(version.number, stages, ads, model_path)
            batch_rows.write_shards(tables, scratch_path)
            output_directory.replace_directory(scratch_path, result_name)
    return f"{output_directory.path}/{result_name}"


def inherit_settings(version: Version, explicit_settings: dict[str, Any], has_new_logs: bool) -> Settings:
    """Combines a version's settings with those that the user named.

    The groups `push` and `cluster` describe one command and not the model, so they are not inherited.

    Args:
        version: The trained model.
        explicit_settings: Values that take precedence, by name.
        has_new_logs: Whether the logs are not the version's. Then `since` and `until` are not inherited.

    Returns:
        The complete settings.

    Raises:
        InputError: A value in `explicit_settings` is invalid.
    """
    omitted_names = set(version.settings.to_flat_dict("push", "cluster"))
    if has_new_logs:
        omitted_names |= {"since", "until"}
    stored_values = version.settings.to_flat_dict()
    inherited_values = {name: value for name, value in stored_values.items() if name not in omitted_names}
    return Settings.from_values(**(inherited_values | explicit_settings))


def keep_legacy_settings(version: Version, settings: Settings) -> Settings:
    """Prevents a default that is newer than a model from changing that model's lists.

    Args:
        version: The trained model.
        settings: A command's settings, in which an omitted one has its default.

    Returns:
        `settings`, with the version's own `fold_variants` if release 0.1.0 trained the model.
    """
    if has_variant_groups(f"{versions.get_trained_directory(version.directory)}/embed"):
        return settings
    fold_variants = version.settings.suggest.fold_variants
    return replace(settings, suggest=replace(settings.suggest, fold_variants=fold_variants))


def _score_version(
    number: int, stages: RescoringStages, ads: pl.DataFrame | None, model_path: str
) -> Iterator[pl.DataFrame]:
    """Scores `ads`, or all ads, under the blocks of `model_path`. The shards have the column `version`."""
    from hetmatch_tf.score.job import score_ads

    directory = stages.output_directory.create_scratch_path("scores")
    score_ads(stages.run_model_stages(), directory, stages.settings, stages.beam_options, ads, model_path)
    return batch_rows.iterate_shards(directory, number)


def _create_arm_stages(
    experiment: Experiment,
    serving_version: Version,
    serving_stages: RescoringStages,
    explicit_settings: dict[str, Any],
) -> dict[int, RescoringStages]:
    """Applies the command's logs and settings to each model version of an experiment."""
    stages_by_version = {serving_version.number: serving_stages}
    logs = serving_stages.logs
    for version in experiment.load_versions():
        if version != serving_version:
            _validate_rescoring_settings(version, explicit_settings)
            repair.validate_model_stages(version)
            settings = inherit_settings(version, explicit_settings, has_new_logs=logs is not None)
            stages_by_version[version.number] = RescoringStages(
                serving_stages.output_directory, version, settings, serving_stages.beam_options, logs
            )
    return stages_by_version


def _score_experiment(
    experiment: Experiment,
    stages_by_version: dict[int, RescoringStages],
    ads: pl.DataFrame | None,
    serving_stages: RescoringStages,
) -> Iterator[pl.DataFrame]:
    """Scores each ad with the version of its arm."""
    graph_owners = experiments.read_owners(serving_stages.get_path("graph"))
    if ads is None:
        assignments = experiment.read_assignments(graph_owners)
    else:
        assignments = experiment.read_assignments(ads, graph_owners).join(ads, "ad_id", "semi")

    tables_by_version = {}
    for number in experiment.model_numbers:
        arm_ads = None if ads is None else ads.join(assignments.filter(version=number), "ad_id", "semi")
        stages = stages_by_version[number]
        tables_by_version[number] = _score_version(number, stages, arm_ads, experiment.output_path)
    if ads is not None and experiment.table_arm:
        # `score_ads` omits these ads in the other arm.
        assignments = assignments.join(ads.filter(status="removed"), "ad_id", "anti")
    rules = BlockStore(experiment.output_path).read_rules()
    suggest_settings = stages_by_version[experiment.model_numbers[-1]].settings.suggest
    return batch_rows.iterate_experiment_rows(
        experiment, assignments, tables_by_version, rules, suggest_settings
    )


def _read_ads(path: str, version: Version, explicit_settings: dict[str, Any]) -> pl.DataFrame:
    """Reads the table of `--ads`. The model's `until` does not apply to it, because new ads are later."""
    from hetmatch_tf.score.ad_features import read_ads_with_features

    options = inherit_settings(version, explicit_settings, has_new_logs=True).read
    return read_ads_with_features(path, options, f"{version.directory}/graph")


def _validate_rescoring_settings(version: Version, explicit_settings: dict[str, Any]) -> None:
    """Rejects a setting that only training could apply."""
    fixed_values = version.settings.to_flat_dict("graph", "encode", "sample", "towers", "train", "index")
    # A trained ranker can be switched off and on again, but not replaced.
    if explicit_settings.get("ranker") != "none":
        rank_manifest = Manifest.read(f"{versions.get_trained_directory(version.directory)}/rank")
        fixed_values["ranker"] = rank_manifest.settings["ranker"] if rank_manifest else "none"

    for name in sorted(fixed_values.keys() & explicit_settings.keys()):
        if explicit_settings[name] != fixed_values[name]:
            raise InputError(
                f"The model was built with --{name}={fixed_values[name]}, and scoring does not train. "
                f"`hetmatch run` builds one with --{name}={explicit_settings[name]}."
            )
