"""Describes the stored versions of an output directory. It does not import TensorFlow."""

from datetime import UTC, datetime, time, timedelta
from typing import Any

import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import MANIFEST_FILE
from hetmatch_tf.evaluate.input_volume import InputVolume
from hetmatch_tf.registry import churn, experiments, versions
from hetmatch_tf.registry.versions import DAMAGED, MODELS, Version

HISTORY_SCHEMA: dict[str, Any] = {
    "version": pl.Int32,
    "status": pl.String,
    "arm": pl.String,
    "created": pl.Datetime("us", "UTC"),
    "recall@20": pl.Float64,
    "pairs": pl.Int64,
    "pairs_left_out": pl.Int64,
    "data_end": pl.Datetime("us", "UTC"),
    "data_age_days": pl.Float64,
    "churn": pl.Float64,
    "previous_version": pl.Int32,
    "report": pl.String,
}
_RECALL_CUTOFF = "20"
_DAY = timedelta(days=1)


def read_history(output_path: str) -> pl.DataFrame:
    """Lists every version, and the outside table of each experiment.

    Args:
        output_path: The `--out` of a run.

    Returns:
        One row for each version in ascending order, with `HISTORY_SCHEMA`. An unknown value is null.

    Raises:
        InputError: The directory has no version.
    """
    path = storage.resolve_path(output_path)
    promoted_versions = versions.read_versions(f"{path}/{MODELS}")
    versions_by_status = {
        "superseded": promoted_versions[:-1],
        "serving": promoted_versions[-1:],
        "pending": versions.list_pending_versions(path),
        "withdrawn": versions.list_withdrawn_versions(path),
    }
    rows = [
        {"status": status, **_describe_version(version)}
        for status, stored_versions in versions_by_status.items()
        for version in stored_versions
    ]
    for number in versions.list_numbered_directories(f"{path}/{DAMAGED}"):
        rows.append({"version": number, "status": "damaged"})
    if not rows:
        versions.resolve_version_directory(path)
    for experiment in experiments.list_experiments(path):
        if arm := experiment.table_arm:
            start_time = datetime.fromisoformat(experiment.start_time)
            rows.append({"version": arm.version, "status": "table", "created": start_time})

    if running_experiment := experiments.read_running_experiment(path):
        arms = {"control": running_experiment.control, "treatment": running_experiment.treatment}
        for row in rows:
            names = [name for name, arm in arms.items() if arm.version == row["version"]]
            row["arm"] = " and ".join(names) or None
    return pl.DataFrame(rows, HISTORY_SCHEMA).sort("version")


def read_creation_time(version: Version) -> datetime:
    """Finds when a version was stored.

    Args:
        version: The version.

    Returns:
        The modification time of its manifest, in UTC.
    """
    return datetime.fromtimestamp(storage.list_relative_files(version.directory)[MANIFEST_FILE].modified, UTC)


def read_data_end(version: Version) -> datetime | None:
    """Finds how recent a version's logs are.

    Args:
        version: The version.

    Returns:
        In UTC, the end of the last day on which `ad_clicks` has more than stray rows, or the version's
        creation time if that is earlier. For logs without such days, and for a version of release 0.1.0, the
        latest time of a click or a bid. None if the logs have no times or the graph is damaged.
    """
    graph_directory = f"{version.directory}/graph"
    volume = InputVolume.read(graph_directory)
    data_end: datetime | None
    if volume and (days := volume.list_active_days("ad_clicks")):
        data_end = datetime.combine(days[-1], time.min) + _DAY
    else:
        data_end = _read_last_pair_time(graph_directory)
    return data_end and min(data_end.replace(tzinfo=UTC), read_creation_time(version))


def _read_last_pair_time(graph_directory: str) -> datetime | None:
    files = storage.list_files(f"{graph_directory}/ad_pairs")
    try:
        last_times = [storage.read_table(file.path, ["last_time"]).max().item() for file in files]
    except pl.exceptions.PolarsError:
        return None
    return max(filter(None, last_times), default=None)


def _describe_version(version: Version) -> dict[str, Any]:
    row: dict[str, Any] = {"version": version.number, "created": read_creation_time(version)}
    if validation := storage.read_json_object(f"{version.directory}/evaluate/validation.json"):
        recalls = validation["recall"].get("suggestions") or validation["recall"].get("towers")
        row["recall@20"] = recalls["all"][_RECALL_CUTOFF] if recalls else None
        row["pairs"] = validation["pairs"]["all"]
        row["pairs_left_out"] = validation.get("pairs_with_unknown_keyword")
    if data_end := read_data_end(version):
        row["data_end"] = data_end
        row["data_age_days"] = (datetime.now(UTC) - data_end) / _DAY
    if version_churn := churn.read_churn(version):
        row["churn"] = version_churn.share
        row["previous_version"] = version_churn.previous_version
    if storage.path_exists(report_path := f"{version.directory}/{versions.REPORT_FILE}"):
        row["report"] = report_path
    return row
