"""Compares new logs with those of the serving version, for `run` and for `score --logs`."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from hetmatch_tf.core import progress
from hetmatch_tf.core.errors import HeldBackError
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.evaluate.input_differences import list_input_differences
from hetmatch_tf.evaluate.input_rules import list_input_anomalies
from hetmatch_tf.evaluate.input_volume import Counts, InputVolume
from hetmatch_tf.evaluate.outage import detect_outage, is_history_sufficient
from hetmatch_tf.pipeline.metrics import read_graph_statistics
from hetmatch_tf.pipeline.ranking_inputs import validate_unchanged_ranking
from hetmatch_tf.pipeline.stages import Stages
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.versions import Version


@dataclass(frozen=True)
class InputCheck:
    """The result of comparing the logs.

    Attributes:
        changes: The `version` compared with, and the result of `list_input_differences`. None without one.
        rejection_reasons: The reasons to hold the logs back, as sentences.
        notes: Warnings that are no such reason.
    """

    changes: dict[str, Any] | None
    rejection_reasons: list[str]
    notes: list[str]


def check_input(graph_directory: str, reference_directory: str | None) -> InputCheck:
    """Judges the logs of a new graph.

    Args:
        graph_directory: The intact `graph` stage of the new logs.
        reference_directory: The directory of the version to compare with, which may be damaged. None for a
            first model.

    Returns:
        The result. Logs are accepted if they are ordinary after the reference's logs or, if `--force_push`
        put those in service, after the logs before them.
    """
    volume = InputVolume.read(graph_directory)
    assert volume is not None
    reference = InputVolume.read(f"{reference_directory}/graph") if reference_directory else None
    history = _read_history(reference_directory) if reference_directory and reference else []
    outage = detect_outage(volume, history, datetime.now(UTC).date())
    notes = [outage.format_note()] if outage else []
    if reference_directory is None or reference is None:
        return InputCheck(None, [], notes)

    reasons = list_input_anomalies(volume, reference)
    if reasons:
        unforced_volume = _find_unforced_volume(reference_directory, reference)
        if unforced_volume and not list_input_anomalies(volume, unforced_volume):
            reasons = []
    if outage and outage.is_blocking:
        reasons, notes = [*notes, *reasons], []
    changes = {
        "version": get_version_number(reference_directory),
        **list_input_differences(volume, reference),
    }
    return InputCheck(changes, reasons, notes)


def validate_refreshed_logs(stages: Stages, version: Version, is_push: bool) -> None:
    """Builds the graph of refreshed logs, prints how they differ from a version's, and judges them.

    Args:
        stages: The stages that apply `version` to the logs. Without logs, only the settings are checked.
        version: The serving version.
        is_push: Whether the result would replace that version. If not, anomalies are only printed.

    Raises:
        HeldBackError: The logs have an anomaly, `is_push` is true, and `--force_push` is not set.
        InputError: `--objective`, the columns of `--features` or their kinds are not the model's.
    """
    graph_manifest = stages.run_stage("graph")
    graph_directory = stages.get_path("graph")
    validate_unchanged_ranking(stages.settings, graph_directory, version)
    if stages.logs is None or version.has_stage(graph_manifest):
        return
    statistics = read_graph_statistics(graph_directory)
    graph_notes = list(statistics["notes"])
    if row_count := statistics["damaged_rows"]:
        # The graph is in scratch space, so the path of its damaged rows would not last.
        graph_notes.append(f"{row_count:,} damaged rows were left out; `hetmatch check` lists them.")
    check = check_input(graph_directory, version.directory)
    for line in [*graph_notes, *format_input_changes(check.changes), *check.notes]:
        progress.log_message(line)
    if check.rejection_reasons and is_push and not stages.settings.push.force_push:
        raise HeldBackError("\n".join(check.rejection_reasons))
    for reason in check.rejection_reasons:
        progress.log_message(reason)


def format_input_changes(changes: dict[str, Any] | None) -> list[str]:
    """Summarizes the differences for the terminal.

    Args:
        changes: `InputCheck.changes`.

    Returns:
        A heading, and a line for each table whose totals changed. No lines if there is none.
    """
    lines = []
    for entry in changes["tables"] if changes else ():
        old, new = entry["old"], entry["new"]
        if old is None or new is None:
            description = f"new, with {new['rows']:,} rows" if old is None else "missing"
        else:
            names = [name for name in Counts._fields if None not in (old[name], new[name])]
            description = ", ".join(
                f"{name} {old[name]:,} -> {new[name]:,}" for name in names if old[name] != new[name]
            )
        if description:
            lines.append(f"  {entry['table']}: {description}")
    return [f"The logs, against those of version {changes['version']}:", *lines] if changes and lines else []


def get_version_number(version_directory: str) -> int:
    """Identifies a version that may have lost its manifest.

    Args:
        version_directory: A version's directory.

    Returns:
        The version's number.
    """
    return int(version_directory.rpartition("/")[2])


def _iterate_versions(reference_directory: str) -> Iterator[tuple[str, InputVolume]]:
    """Yields the directory and the logs of the reference and of each version before it, latest first."""
    parent_directory = reference_directory.rpartition("/")[0]
    for number in reversed(versions.list_numbered_directories(parent_directory)):
        directory = f"{parent_directory}/{number}"
        if number <= get_version_number(reference_directory) and (
            volume := InputVolume.read(f"{directory}/graph")
        ):
            yield directory, volume


def _read_history(reference_directory: str) -> list[InputVolume]:
    history = []
    for _, volume in _iterate_versions(reference_directory):
        history.append(volume)
        if not volume.daily_counts or is_history_sufficient(history):
            break
    return history


def _find_unforced_volume(reference_directory: str, reference: InputVolume) -> InputVolume | None:
    """Returns the latest logs that passed on their own, if `--force_push` put `reference` in service."""
    is_forced = False
    for directory, volume in _iterate_versions(reference_directory):
        manifest = Manifest.read_if_valid(directory)
        has_force_push = bool(manifest and manifest.settings.get("force_push"))
        if volume.fingerprint == reference.fingerprint:
            is_forced = has_force_push  # The earliest of these versions introduced the logs.
        elif not is_forced:
            return None
        elif not has_force_push:
            return volume
    return None
