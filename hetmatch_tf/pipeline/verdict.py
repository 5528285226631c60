"""Gathers what blessing compares, and combines its checks of the input, the ranker and the recall."""

from typing import Any

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.evaluate.input_volume import read_table_if_valid
from hetmatch_tf.pipeline.input_check import check_input, get_version_number
from hetmatch_tf.pipeline.stages import Stages
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.versions import DAMAGED, MODELS, VERDICT, Version

_RANKS_FILE = "ranks.parquet"


def decide_verdict(stages: Stages, reference_version: Version | None) -> dict[str, Any]:
    """Runs the stages up to `evaluate`, and judges their model. A stored model is not judged twice.

    Args:
        stages: The stages of the run.
        reference_version: The version to compare with. If it is None, the model is compared with what remains
            of the latest damaged version, or else it is a first model.

    Returns:
        The result of `decide_blessing`, with `input_changes` from `check_input`, and `input_notes`.
    """
    evaluation = stages.run_stage("evaluate")
    output_path = stages.output_directory.path
    reference_directory = (
        reference_version.directory if reference_version else _find_damaged_directory(output_path)
    )
    input_check = check_input(stages.get_path("graph"), reference_directory)
    input_fields: dict[str, Any] = {"input_changes": input_check.changes, "input_notes": input_check.notes}

    if reference_version and reference_version.has_stage(evaluation):
        return input_fields | read_verdict(reference_version) | {"input_notes": input_check.notes}
    for version in versions.list_withdrawn_versions(output_path):
        if version.has_stage(evaluation):
            note = f"This is version {version.number}, which was rolled back."
            return read_verdict(version) | input_fields | {"blessed": False, "notes": [note]}

    verdict = _compare_recall(stages, reference_version, reference_directory) | input_fields
    reasons = [*_check_ranker(stages, reference_directory), *input_check.rejection_reasons]
    return verdict | {"blessed": verdict["blessed"] and not reasons, "notes": verdict["notes"] + reasons}


def read_verdict(version: Version) -> dict[str, Any]:
    """Reads a version's verdict, or reconstructs it if its file is missing or truncated.

    Args:
        version: The version.

    Returns:
        The verdict. A reconstructed one has no comparison with an earlier version, and is blessed unless the
        version was pushed with `--force_push`.
    """
    if verdict := storage.read_json_object(f"{version.directory}/{VERDICT}"):
        return verdict
    from hetmatch_tf.evaluate.blessing import decide_blessing

    pair_ranks = read_table_if_valid(f"{version.directory}/evaluate/{_RANKS_FILE}")
    verdict = {"weak": True, "versus_serving": None, "notes": []}
    if pair_ranks is not None:
        verdict = decide_blessing(pair_ranks)
    return verdict | {"blessed": not version.settings.push.force_push}


def _find_damaged_directory(output_path: str) -> str | None:
    """Returns the latest version that was retired as damaged or has lost its manifest, if there is one."""
    directories = [
        f"{output_path}/{parent}/{number}"
        for parent in (MODELS, DAMAGED)
        for number in versions.list_numbered_directories(f"{output_path}/{parent}")
    ]
    # In an object store, a version in `models/` without a manifest is an unfinished push.
    if storage.is_remote(output_path):
        directories = [directory for directory in directories if Manifest.read_if_valid(directory)]
    own_directories = [
        directory
        for directory in directories
        if any(Manifest.read_if_valid(f"{directory}{suffix}") for suffix in ("", "/graph", "/evaluate"))
    ]
    return max(own_directories, key=get_version_number, default=None)


def _compare_recall(
    stages: Stages, reference_version: Version | None, reference_directory: str | None
) -> dict[str, Any]:
    from hetmatch_tf.evaluate.blessing import EvaluatedModel, decide_blessing, decide_replacement
    from hetmatch_tf.graph.store import TRAIN
    from hetmatch_tf.recommender import Recommender

    pair_ranks = storage.read_table(f"{stages.get_path('evaluate')}/{_RANKS_FILE}")
    if reference_directory is None:
        return decide_blessing(pair_ranks)
    reference_ranks_path = f"{reference_directory}/evaluate/{_RANKS_FILE}"
    if reference_version is None:
        is_ranked = stages.has_ranker and storage.path_exists(f"{reference_directory}/rank")
        number = get_version_number(reference_directory)
        return decide_replacement(pair_ranks, read_table_if_valid(reference_ranks_path), number, is_ranked)

    candidate_recommender = Recommender(stages.run_model_stages(), stages.settings.suggest, TRAIN)
    reference_recommender = Recommender.from_version(reference_version, TRAIN)
    candidate_model = EvaluatedModel(candidate_recommender, pair_ranks)
    reference_model = EvaluatedModel(reference_recommender, storage.read_table(reference_ranks_path))
    return decide_blessing(pair_ranks, (candidate_model, reference_model))


def _check_ranker(stages: Stages, reference_directory: str | None) -> list[str]:
    """Returns a rejection reason if the logs no longer suffice to train the ranker that the user asks for."""
    from hetmatch_tf.rank.predictor import RANKER_FILE_NAME

    if reference_directory is None or not stages.has_ranker:
        return []
    had_ranker = storage.path_exists(f"{reference_directory}/rank/{RANKER_FILE_NAME}")
    if not had_ranker or storage.path_exists(f"{stages.get_path('rank')}/{RANKER_FILE_NAME}"):
        return []
    number = get_version_number(reference_directory)
    return [f"It has no ranker, which version {number} has: these logs have too few pairs to train one."]
