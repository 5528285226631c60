"""The main job: runs the stages, decides whether to bless the model, and pushes a blessed one."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.memory import limit_mapped_memory
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import open_logs
from hetmatch_tf.pipeline import metrics, repair, service
from hetmatch_tf.pipeline.fingerprints import is_built_from
from hetmatch_tf.pipeline.follower import FollowerDirectory
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.ranking_inputs import validate_ranking_inputs
from hetmatch_tf.pipeline.rescore import keep_legacy_settings
from hetmatch_tf.pipeline.rescoring_stages import RescoringStages
from hetmatch_tf.pipeline.stages import Stages
from hetmatch_tf.pipeline.verdict import decide_verdict
from hetmatch_tf.registry import inventory, versions
from hetmatch_tf.registry.versions import Version
from hetmatch_tf.train import workers

REFRESHED_LOGS_NOTE = (
    "This model has since been applied to refreshed logs. They stay, unless you --force_push."
)
_STALE_MODEL_NOTE = "The model in service does not know these logs' ads or bids."


def run_job(
    logs_path: str,
    output_path: str,
    settings: Settings,
    beam_options: Sequence[str] = (),
    last_stage: str = "score",
    base_version: Version | None = None,
    finalize: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Runs the stages up to `last_stage`, reusing those that are up to date.

    Args:
        logs_path: The directory of logs.
        output_path: The output directory.
        settings: The run's settings.
        beam_options: Command-line options for Beam.
        last_stage: "graph", "sample", "train", "evaluate", "export" or "score". The last two push a blessed
            model.
        base_version: A version of any run. Training starts from its weights, and blessing compares the model
            with it instead of with the serving version.
        finalize: Receives the content of `metrics.json` while the chief still holds the lock.

    Returns:
        The content of `metrics.json`. It is empty if the job stops before `evaluate`, and on every training
        worker but the chief.

    Raises:
        InputError: The logs or an option are invalid, or another run holds the output directory's lock.
        OSError: The disk is full, or a training worker was lost.
    """
    if beam_options:
        from hetmatch_tf.dataflow.runner import validate_beam_options

        validate_beam_options(beam_options)

    is_chief = workers.get_worker_role().is_chief
    output_directory = OutputDirectory(output_path) if is_chief else FollowerDirectory(output_path)
    logs = open_logs(logs_path, settings.read)
    warm_start_directory = base_version.directory if base_version else None
    stages = Stages(logs, output_directory, settings, beam_options, warm_start_directory)
    if not is_chief:
        if last_stage not in ("graph", "sample"):
            stages.run_stage("train")
        return {}

    with (
        _remove_stage_copies_on_exit(output_directory.path),
        output_directory.acquire_lock(),
        service.apply_blocks_on_exit(output_directory.path),
    ):
        service.validate_saved_model_copies(output_directory.path)
        repair.restore_versions(output_directory)
        stages.run_stage("graph")
        validate_ranking_inputs(settings, stages.get_path("graph"))
        _log_graph_summary(stages.get_path("graph"))
        if last_stage in ("graph", "sample", "train"):
            stages.run_stage(last_stage)
            return {}

        # The run's stages are built first, because a damaged version may be restored from them.
        stages.run_stage("evaluate")
        repair_notes = repair.repair_versions(output_directory)
        serving_version = versions.get_serving_version(output_directory.path)
        verdict = decide_verdict(stages, base_version or serving_version)
        if last_stage == "evaluate":
            service.publish_versions(output_directory)
        else:
            notes = _update_serving_version(stages, serving_version, verdict, last_stage == "score")
            verdict = verdict | {"notes": verdict["notes"] + notes}
            service.publish_versions(output_directory, settings.push.keep_versions)
        run_metrics = _write_reports(stages, verdict | {"notes": verdict["notes"] + repair_notes})
        if finalize:
            finalize(run_metrics)
        return run_metrics


@contextmanager
def _remove_stage_copies_on_exit(output_path: str) -> Iterator[None]:
    """Deletes the downloaded stages. A version's copy stays, because a recommender may be using it."""

    def is_stage_copy(download: storage.Download) -> bool:
        is_version = download.source.startswith(f"{output_path}/{versions.MODELS}/")
        return download.source.startswith(f"{output_path}/") and not is_version

    try:
        yield
    finally:
        storage.remove_local_copies(is_stage_copy)


def _log_graph_summary(graph_directory: str) -> None:
    statistics = metrics.read_graph_statistics(graph_directory)
    node_counts = [
        f"{statistics['counts'][node_type]:,} {node_type}s" for node_type in ("ad", "keyword", "item")
    ]
    lines = [
        ", ".join(node_counts),
        *metrics.list_disabled_components(statistics),
        *metrics.list_graph_notes(statistics, graph_directory),
    ]
    for line in lines:
        progress.log_message(f"  {line}")


def _update_serving_version(
    stages: Stages, serving_version: Version | None, verdict: dict[str, Any], include_scores: bool
) -> list[str]:
    """Pushes the run's model, or else keeps the serving model. Returns notes for the user."""
    if _is_push_allowed(stages, serving_version, verdict):
        service.push_version(stages.output_directory, stages, verdict, include_scores)
        action = "stored" if stages.settings.push.manual_promotion else "put in service"
        return [] if verdict["blessed"] else [f"It was {action} with --force_push."]
    if serving_version is None:
        return []

    notes = _apply_output_settings(stages, serving_version, include_scores)
    assert stages.logs is not None
    if serving_version.has_stage(stages.manifests["evaluate"]):
        notes.append(REFRESHED_LOGS_NOTE)
    elif not is_built_from(serving_version.directory, stages.logs):
        notes.append(_STALE_MODEL_NOTE)
    return notes


def _is_push_allowed(stages: Stages, serving_version: Version | None, verdict: dict[str, Any]) -> bool:
    if stages.settings.push.force_push:
        return True
    if serving_version and serving_version.has_stage(stages.manifests["evaluate"]):
        # The model is serving already. If that is on refreshed logs, a push would revert to older ones.
        return serving_version.has_stage(stages.manifests["graph"])
    return verdict["blessed"]


def _apply_output_settings(stages: Stages, serving_version: Version, include_scores: bool) -> list[str]:
    """Gives the serving model the run's `--top_k` and similar settings, which apply to any model."""
    is_manual = stages.settings.push.manual_promotion
    settings = dataclasses.replace(
        serving_version.settings,
        suggest=keep_legacy_settings(serving_version, stages.settings).suggest,
        smooth=stages.settings.smooth,
        rules=stages.settings.rules,
        export=stages.settings.export,
        push=dataclasses.replace(serving_version.settings.push, manual_promotion=is_manual),
        cluster=stages.settings.cluster,
    )
    rescoring_stages = RescoringStages(
        stages.output_directory, serving_version, settings, stages.beam_options
    )
    rescoring_stages.push_version(include_scores)

    old_values = serving_version.settings.to_flat_dict()
    new_values = settings.to_flat_dict("smooth", "suggest", "export")
    changed_flags = [f"--{name}={value}" for name, value in new_values.items() if value != old_values[name]]
    if rescoring_stages.changes_rules:
        changed_flags.append(f"--rules={settings.rules.rules}")
    subject = "A pending copy of the model in service" if is_manual else "The model in service now"
    return [f"{subject} runs with {' '.join(changed_flags)}."] if changed_flags else []


def _write_reports(stages: Stages, verdict: dict[str, Any]) -> dict[str, Any]:
    """Writes `metrics.json` and `report.html`, also in the model's versions, and returns the metrics."""
    from hetmatch_tf.report import write_run_report

    run_metrics = metrics.collect_metrics(stages, verdict)
    storage.write_json(stages.get_path("metrics.json"), run_metrics)
    artifacts = stages.run_model_stages()
    with limit_mapped_memory():
        write_run_report(artifacts, run_metrics, stages.get_path("report.html"), stages.output_directory.path)
    for number in filter(None, (run_metrics["version"], run_metrics["pending_version"])):
        version = Version.load(stages.output_directory.path, number)
        for name in (versions.METRICS_FILE, versions.REPORT_FILE):
            inventory.add_file(version.directory, name, storage.read_bytes(stages.get_path(name)))
    return run_metrics
