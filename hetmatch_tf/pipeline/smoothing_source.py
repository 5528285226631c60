"""Decides which earlier scores a model's scores are smoothed toward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.evaluate.input_volume import InputVolume
from hetmatch_tf.graph.click_history import HISTORY_DIRECTORY
from hetmatch_tf.match.variant_groups import has_variant_groups
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.blocks import get_output_path
from hetmatch_tf.registry.inventory import is_stage_intact
from hetmatch_tf.registry.versions import Version

SMOOTH_STAGE = "smooth"
# The name of the previous version's `score` stage among the inputs of the `smooth` stage.
PREVIOUS_SCORES_INPUT = "previous_scores"

# The weight of scores whose logs end one day earlier. It is raised to the power of the number of days.
DAILY_WEIGHT = 0.75
# Older scores would have a weight below 0.06.
MAX_AGE_DAYS = 10
# Probabilities of a click within two periods are comparable if the periods differ by at most this factor.
MAX_HORIZON_RATIO = 1.5

# A change of these settings is meant to change the lists, so it must take effect at once.
_MODEL_SETTINGS_GROUPS = ("graph", "encode", "sample", "towers", "train", "rank")
# These settings of those groups give another fit of the same model.
_REFIT_SETTINGS = ("seed", "steps", "warm_start")


@dataclass(frozen=True)
class StoredSmoothing:
    """The `smooth` stage of a version that has the same graph. Reusing it keeps a rerun from smoothing twice.

    Attributes:
        directory: The directory that contains the stage.
        scores_fingerprint: The fingerprint of the `score` stage that it was built from.
    """

    directory: str
    scores_fingerprint: str


@dataclass(frozen=True)
class PreviousScores:
    """The stored suggestions of a version that has earlier logs.

    Attributes:
        version: The version.
        scores_fingerprint: The fingerprint of its `score` stage.
        weight: The weight of its scores, for an ad whose own keywords have not changed.
    """

    version: Version
    scores_fingerprint: str
    weight: float


SmoothingSource = StoredSmoothing | PreviousScores


def find_smoothing_source(
    graph_directory: str,
    settings: Settings,
    serving_version: Version | None,
    pending_versions: Sequence[Version] = (),
) -> SmoothingSource | None:
    """Finds what the `smooth` stage is built from.

    Args:
        graph_directory: The new model's complete `graph` stage.
        settings: The new model's settings.
        serving_version: The version that the model would replace, if there is one.
        pending_versions: Versions that may already have the same graph. Their own scores are never used.

    Returns:
        The source, or None if the model has no `smooth` stage.
    """
    if not settings.smooth.smooth_scores or settings.rank.ranker == "none" or serving_version is None:
        return None
    fingerprint = Manifest.read_required(graph_directory).fingerprint
    same_graph_directories = [
        directory
        for version in (serving_version, *pending_versions)
        if _is_same_model(version, settings)
        for directory in (version.directory, versions.get_trained_directory(version.directory))
        if _read_fingerprint(f"{directory}/graph") == fingerprint
    ]
    for directory in same_graph_directories:
        if manifest := Manifest.read(f"{directory}/{SMOOTH_STAGE}"):
            return StoredSmoothing(directory, manifest.inputs[PREVIOUS_SCORES_INPUT])
    if serving_version.manifest.inputs["graph"] == fingerprint:
        return None
    return _find_previous_scores(graph_directory, settings, serving_version)


def _find_previous_scores(
    graph_directory: str, settings: Settings, serving_version: Version
) -> PreviousScores | None:
    version = _find_scored_version(serving_version)
    if version is None or "rank" not in version.manifest.inputs or not _is_same_model(version, settings):
        return None
    # The scores of release 0.1.0 are not calibrated.
    if not has_variant_groups(f"{versions.get_trained_directory(version.directory)}/embed"):
        return None
    previous_graph_directory = f"{version.directory}/graph"
    horizons = [_read_horizon_days(directory) for directory in (previous_graph_directory, graph_directory)]
    if max(horizons) > MAX_HORIZON_RATIO * min(horizons):
        return None
    # Scores from later logs would leak those logs into a backtest.
    age_days = _count_days_between(previous_graph_directory, graph_directory)
    score_directory = f"{version.directory}/score"
    if not 0 <= age_days <= MAX_AGE_DAYS or not is_stage_intact(score_directory):
        return None
    weight = DAILY_WEIGHT ** max(age_days, 1)
    return PreviousScores(version, Manifest.read_required(score_directory).fingerprint, weight)


def _find_scored_version(serving_version: Version) -> Version | None:
    """Returns the latest version up to `serving_version` with suggestions. `hetmatch export` stores none."""
    stored_versions = versions.read_versions(
        f"{get_output_path(serving_version.directory)}/{versions.MODELS}"
    )
    earlier_versions = [version for version in stored_versions if version.number < serving_version.number]
    return next(filter(Version.has_suggestions, [serving_version, *reversed(earlier_versions)]), None)


def _is_same_model(version: Version, settings: Settings) -> bool:
    stored_values = _get_model_settings(version.settings)
    # `score --ranker=none` keeps the trained ranker, which a later command may switch on again.
    if rank_manifest := Manifest.read(f"{versions.get_trained_directory(version.directory)}/rank"):
        stored_values["ranker"] = rank_manifest.settings["ranker"]
    return stored_values == _get_model_settings(settings)


def _get_model_settings(settings: Settings) -> dict[str, Any]:
    values = settings.to_flat_dict(*_MODEL_SETTINGS_GROUPS) | {"features": settings.read.features}
    return {name: value for name, value in values.items() if name not in _REFIT_SETTINGS}


def _read_fingerprint(stage_directory: str) -> str | None:
    manifest = Manifest.read(stage_directory)
    return manifest.fingerprint if manifest else None


def _read_horizon_days(graph_directory: str) -> float:
    """Returns `ClickHistory.horizon_days`, or 0 for a graph without a click history."""
    metadata = storage.read_json_object(f"{graph_directory}/{HISTORY_DIRECTORY}/metadata.json")
    return metadata["horizon_days"] if metadata else 0


def _count_days_between(previous_graph_directory: str, graph_directory: str) -> int:
    """Subtracts the last days with clicks of two graphs. Returns 0 if either has no click times."""
    last_days = []
    for directory in (previous_graph_directory, graph_directory):
        volume = InputVolume.read(directory)
        days = volume.list_active_days("ad_clicks") if volume else []
        if not days:
            return 0
        last_days.append(days[-1])
    return (last_days[1] - last_days[0]).days
