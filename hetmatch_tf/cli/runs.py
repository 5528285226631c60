"""The commands that write to a run's output directory."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from hetmatch_tf.cli.data import LOGS_FLAG
from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag, get_setting_flags
from hetmatch_tf.cli.rollout import format_rollout_status
from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import HeldBackError, InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.pipeline import service
from hetmatch_tf.pipeline.input_check import format_input_changes
from hetmatch_tf.pipeline.rescore import keep_legacy_settings, rescore_model
from hetmatch_tf.pipeline.resume import Action, Decision, decide_export_action, decide_score_action
from hetmatch_tf.pipeline.rollback import roll_back_version
from hetmatch_tf.pipeline.run import REFRESHED_LOGS_NOTE, run_job
from hetmatch_tf.registry import versions
from hetmatch_tf.train import workers

OUT_FLAG = Flag(
    "out", "", "The output directory. Stages that are up to date in it are reused.", required=True
)
_HELD_BACK_FLAG = Flag(
    "fail_if_held_back", False, "Exit with status 3 if the new model or the refreshed logs are held back."
)

_SLICES = ("all", "warm", "cold")
_RECALL_CUTOFF = "20"
_LABEL_WIDTH = 40
_VALUE_WIDTH = 8


def format_run_summary(metrics: dict[str, Any], output_path: str) -> str:
    """Summarizes a run for the terminal.

    Args:
        metrics: The content of `metrics.json`.
        output_path: The output directory, as the user wrote it.

    Returns:
        The recall table, the verdict, the serving version and the paths of the results.
    """
    lines = ["", *_format_recall_table(metrics["validation"])]
    lines += [*format_input_changes(metrics.get("input_changes")), *metrics["verdict"], *metrics["notes"]]
    if metrics["version"] is None and not metrics.get("pending_version"):
        if metrics["blessed"]:
            lines.append("The model is blessed. `hetmatch export` or `hetmatch run` puts it in service.")
        elif metrics["in_service"] is None:
            lines.append("NOT BLESSED: no version is in service. --force_push overrides this.")
        else:
            lines.append("NOT BLESSED: the earlier model stays in service. --force_push overrides this.")
    if metrics["in_service"] is not None:
        lines += _format_serving_status(metrics["in_service"], metrics["suggestions_version"])
    lines += format_rollout_status(output_path)

    result_paths = [
        f"{output_path.rstrip('/')}/{name}"
        for name in (versions.SUGGESTIONS, "report.html")
        if storage.path_exists(f"{storage.resolve_path(output_path)}/{name}")
    ]
    lines.append("See " + " and ".join(result_paths))
    return "\n".join(lines)


def _format_recall_table(validation: dict[str, Any]) -> list[str]:
    pair_count = validation["pairs"]["all"]
    if not pair_count:
        return []
    title = f"Recall@{_RECALL_CUTOFF} on {pair_count:,} held-out pairs"
    lines = [title.ljust(_LABEL_WIDTH) + "".join(name.rjust(_VALUE_WIDTH) for name in _SLICES)]
    for method, recalls in validation["recall"].items():
        if recalls:
            recall_by_slice = {name: recalls[name][_RECALL_CUTOFF] for name in _SLICES}
            lines.append(_format_recall_row(method.replace("_", " "), recall_by_slice))
    lines.append(_format_recall_row("ceiling of the candidate sets", validation["ceiling"]))
    return [*lines, *_format_recall_of_all_pairs(validation), ""]


def _format_recall_of_all_pairs(validation: dict[str, Any]) -> list[str]:
    omitted_count = validation.get("pairs_with_unknown_keyword")
    if not omitted_count:
        return []
    pair_count = validation["pairs"]["all"]
    total_count = pair_count + omitted_count
    recall = validation["recall"]["suggestions"]["all"][_RECALL_CUTOFF] * pair_count / total_count
    return [
        f"With the {omitted_count:,} left-out pairs as misses, the suggestions find {recall:.3f} of all "
        f"{total_count:,}. `hetmatch backtest` measures later logs."
    ]


def _format_recall_row(label: str, recall_by_slice: Mapping[str, float | None]) -> str:
    row = f"  {label}".ljust(_LABEL_WIDTH)
    for name in _SLICES:
        recall = recall_by_slice[name]
        cell = "-" if recall is None else f"{recall:.3f}"
        row += cell.rjust(_VALUE_WIDTH)
    return row


def _format_serving_status(serving_number: int, scored_number: int | None) -> list[str]:
    lines = [f"Version {serving_number} is in service."]
    if scored_number is None:
        lines.append("It has no suggestions. `hetmatch score` writes them.")
    elif scored_number != serving_number:
        lines.append(
            f"The suggestions are still those of version {scored_number}. `hetmatch score` writes them."
        )
    return lines


def _print_serving_status(output_path: str) -> None:
    resolved_path = storage.resolve_path(output_path)
    if serving_version := versions.get_serving_version(resolved_path):
        scored_number = service.find_last_scored_version(resolved_path)
        print("\n".join(_format_serving_status(serving_version.number, scored_number)))
    for line in format_rollout_status(output_path):
        print(line)


def _run_stages(last_stage: str, arguments: Arguments, settings: Settings | None = None) -> None:
    output_path = arguments["out"]
    metrics = run_job(
        arguments["logs"], output_path, settings or arguments.settings, arguments.extra_arguments, last_stage
    )
    if not metrics:
        return
    print(format_run_summary(metrics, output_path))
    if not metrics["blessed"] and metrics["version"] is None and not metrics["pending_version"]:
        _fail_if_requested(arguments, "The new model was held back.")


def _fail_if_requested(arguments: Arguments, message: str) -> None:
    if arguments[_HELD_BACK_FLAG.name]:
        raise HeldBackError(message)


def _run_export_command(arguments: Arguments) -> None:
    decision = decide_export_action(arguments["logs"], arguments["out"], arguments.explicit_settings)
    if decision.action is Action.CONTINUE_RUN:
        _run_stages("export", arguments, decision.settings)
    else:
        # As in a run, a setting that the user omits has its default.
        values = keep_legacy_settings(
            versions.Version.load(arguments["out"]), decision.settings
        ).to_flat_dict()
        _reuse_serving_model(arguments, decision, values | arguments.explicit_settings, include_scores=False)


def _run_score_command(arguments: Arguments) -> None:
    """Acts as the last stage of a run if given only `--logs` and `--out`, and otherwise never trains."""
    if not arguments["out"] and not arguments["model"]:
        raise InputError("--out is required. `hetmatch score --help` shows the usage.")
    if not arguments["logs"] or arguments["ads"] or arguments["model"]:
        _apply_serving_model(arguments)
        return

    decision = decide_score_action(arguments["logs"], arguments["out"], arguments.explicit_settings)
    if decision.action is Action.CONTINUE_RUN:
        _run_stages("score", arguments, decision.settings)
    elif decision.action is Action.REUSE_MODEL:
        _reuse_serving_model(arguments, decision, arguments.explicit_settings, include_scores=True)
    else:
        _apply_serving_model(arguments)


def _apply_serving_model(arguments: Arguments) -> None:
    if not workers.get_worker_role().is_chief:
        return
    model_path = arguments["model"] or arguments["out"]
    output_path = arguments["out"] or arguments["model"]
    try:
        suggestions_directory = rescore_model(
            model_path,
            output_path,
            arguments["logs"],
            arguments["ads"],
            arguments.explicit_settings,
            arguments.extra_arguments,
        )
    except HeldBackError as error:
        print(error)
        print("NOT BLESSED: the earlier logs stay in service. --force_push overrides this.")
        _print_serving_status(output_path)
        _fail_if_requested(arguments, "The refreshed logs were held back.")
        return
    if suggestions_directory:
        print(f"Wrote {suggestions_directory}")
    if not arguments["ads"]:
        _print_serving_status(output_path)


def _reuse_serving_model(
    arguments: Arguments, decision: Decision, explicit_settings: dict[str, Any], include_scores: bool
) -> None:
    if not workers.get_worker_role().is_chief:
        return
    progress.log_message(
        "Reusing the model in service, which was trained on these logs. `hetmatch run` retrains."
    )
    logs_path = None
    if decision.is_refreshed and decision.settings.push.force_push:
        logs_path = arguments["logs"]
    elif decision.is_refreshed:
        print(REFRESHED_LOGS_NOTE)

    output_path = arguments["out"]
    suggestions_directory = rescore_model(
        output_path,
        output_path,
        logs_path,
        None,
        explicit_settings,
        arguments.extra_arguments,
        include_scores,
    )
    if include_scores and suggestions_directory:
        print(f"Wrote {suggestions_directory}")
    _print_serving_status(output_path)


def _run_rollback_command(arguments: Arguments) -> None:
    serving_number = roll_back_version(arguments["model"])
    print(f"Version {serving_number} is in service.", *format_rollout_status(arguments["model"]), sep="\n")


def _create_run_command(action: Callable[[Arguments], None], summary: str) -> Command:
    """Declares a command that takes the flags of `hetmatch run`."""
    command_flags = [LOGS_FLAG, OUT_FLAG, _HELD_BACK_FLAG, *get_setting_flags()]
    return Command(action, summary, "--logs DIR --out DIR [flags]", command_flags, "beam")


def _create_stage_command(last_stage: str, summary: str) -> Command:
    return _create_run_command(functools.partial(_run_stages, last_stage), summary)


COMMANDS = {
    "run": _create_stage_command("score", "The main job: every stage, from logs to suggestions."),
    "graph": _create_stage_command("graph", "Build the graph."),
    "sample": _create_stage_command("sample", "Run as far as sampling the training blocks."),
    "train": _create_stage_command("train", "Run as far as training the towers."),
    "evaluate": _create_stage_command(
        "evaluate", "Run as far as evaluating the model and deciding on blessing."
    ),
    "export": _create_run_command(_run_export_command, "Run as far as putting a blessed model in service."),
    "score": Command(
        _run_score_command,
        "Write suggestions: for a run's ads, or for new ads or refreshed logs without retraining.",
        "--out DIR [--logs DIR] [--ads FILE] [--model DIR] [flags]",
        [
            Flag("logs", "", "The run's logs, or refreshed ones."),
            Flag("ads", "", "An ads table. Only its ads are scored; new ones from their text."),
            Flag("model", "", "The --out of a run, if it is not --out."),
            Flag("out", "", "The directory in which to write suggestions."),
            _HELD_BACK_FLAG,
            *get_setting_flags(),
        ],
        "beam",
    ),
    "rollback": Command(
        _run_rollback_command,
        "Put the version before the current one back in service.",
        "--model DIR",
        [MODEL_FLAG],
    ),
}
