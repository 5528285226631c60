"""The commands `versions`, `promote` and `experiment`."""

import math
from typing import TYPE_CHECKING, Any

import polars as pl

from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag, get_setting_flags
from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.expressions import build_advertiser_key
from hetmatch_tf.core.spreadsheet import escape_formulas
from hetmatch_tf.registry import experiments, versions
from hetmatch_tf.registry.experiments import CONTROL, TREATMENT, Experiment

if TYPE_CHECKING:
    from hetmatch_tf.evaluate.experiment_readout import Readout

_FORMAT_FLAG = Flag("format", "table", "The output format.", choices=("table", "csv", "json"))
_DEFAULT_TREATMENT_SHARE = 0.5
_START_FLAGS = [
    Flag("control", "", "For `start`: a version number, or a table with ad_id, keyword and rank."),
    Flag("treatment", "", "For `start`: the same for the other arm. At most one arm may be a table."),
    Flag(
        "treatment_share", _DEFAULT_TREATMENT_SHARE, "For `start`: the treatment's share of the advertisers."
    ),
    Flag("salt", "", "For `start`: the text that determines the split. By default it is random."),
]
_READOUT_FLAGS = [
    Flag("logs", "", "The logs to measure the arms on. Without them, the command describes the experiment."),
    Flag("number", 0, "The experiment to read. 0 is the latest."),
    _FORMAT_FLAG,
]
_UNKNOWN_CELL = "-"


def format_rollout_status(output_path: str) -> list[str]:
    """Says what differs from serving the latest version to every advertiser.

    Args:
        output_path: The `--out` of a run.

    Returns:
        A line for the latest pending version, if it is newer than the serving version, and one for a running
        experiment.
    """
    path = storage.resolve_path(output_path)
    lines = []
    serving_number = max(versions.list_versions(path), default=0)
    for version in versions.list_pending_versions(path)[-1:]:
        if version.number > serving_number:
            lines.append(f"Version {version.number} is pending. `hetmatch promote` puts it in service.")
    if experiment := experiments.read_running_experiment(path):
        lines.append(
            f"Experiment {experiment.number} is running: suggestions/ and servers use its arms, versions "
            f"{experiment.control.version} and {experiment.treatment.version}, "
            "until `hetmatch experiment stop`."
        )
    return lines


def _format_rows(rows: list[list[str]], left_column_count: int) -> str:
    """Aligns a heading and its rows. The first `left_column_count` columns are aligned left."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(width) if index < left_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _format_value(value: Any, format_spec: str) -> str:
    return _UNKNOWN_CELL if value is None else format(value, format_spec)


def _print_data(table: pl.DataFrame, output_format: str) -> None:
    if output_format == "csv":
        print(escape_formulas(table).write_csv(), end="")
    else:
        print(table.write_json())


def _format_history(history: pl.DataFrame) -> str:
    rows = [["version", "status", "created (UTC)", "recall@20", "pairs", "left out", "data age", "churn"]]
    for row in history.iter_rows(named=True):
        data_age = row["data_age_days"]
        rows.append(
            [
                str(row["version"]),
                ", ".join(filter(None, (row["status"], row["arm"]))),
                _format_value(row["created"], "%Y-%m-%d %H:%M"),
                _format_value(row["recall@20"], ".3f"),
                _format_value(row["pairs"], ","),
                _format_value(row["pairs_left_out"], ","),
                _UNKNOWN_CELL if data_age is None else f"{data_age:,.1f} days",
                _UNKNOWN_CELL
                if row["churn"] is None
                else f"{row['churn']:.1%} from {row['previous_version']}",
            ]
        )
    legend = (
        "Recall is on each version's own held-out pairs, and leaves out those whose keyword was new.\n"
        "Churn is the share of each ad's top 20 that changed."
    )
    return f"{_format_rows(rows, left_column_count=3)}\n\n{legend}"


def _run_versions_command(arguments: Arguments) -> None:
    from hetmatch_tf.pipeline.history import read_history

    history = read_history(arguments["model"])
    if arguments["format"] == "table":
        print(_format_history(history))
    else:
        _print_data(history, arguments["format"])


def _run_promote_command(arguments: Arguments) -> None:
    from hetmatch_tf.pipeline.promotion import promote_version

    serving_number = promote_version(arguments["model"], arguments["version"])
    print(f"Version {serving_number} is in service.", *format_rollout_status(arguments["model"]), sep="\n")


def _format_experiment(experiment: Experiment) -> str:
    from hetmatch_tf.cli.suggest import replace_control_characters

    period = f"is running since {experiment.start_time}"
    if experiment.end_time:
        period = f"ran from {experiment.start_time} to {experiment.end_time}"
    lines = [f"Experiment {experiment.number} {period}."]
    assignments = experiment.read_assignments()
    for name, arm in ((CONTROL, experiment.control), (TREATMENT, experiment.treatment)):
        ads = assignments.filter(arm=name)
        advertiser_count = ads.select(build_advertiser_key().n_unique()).item()
        source = f"version {arm.version}" + (f", a copy of {arm.table}" if arm.table else "")
        lines.append(f"  {name}: {advertiser_count:,} advertisers with {len(ads):,} ads get {source}")
    if assignments["advertiser_id"].count() == 0:
        lines.append("The logs have no advertiser_id, so each ad is its own advertiser.")
    return "\n".join(map(replace_control_characters, lines))


def _format_lift(lift: float | None) -> str:
    return "+inf" if lift == math.inf else _format_value(lift, "+.1%")


def _format_readout(readout: "Readout") -> str:
    rows = [["metric", CONTROL, TREATMENT, "lift", "95% interval", "significant"]]
    for row in readout.metrics.iter_rows(named=True):
        format_spec = ".2%" if row["metric"] == "adoption_rate" else ",.2f"
        rows.append(
            [
                row["metric"].replace("_", " ") + ("*" if row["adjusted"] else ""),
                _format_value(row[CONTROL], format_spec),
                _format_value(row[TREATMENT], format_spec),
                _format_lift(row["lift"]),
                f"{_format_lift(row['low'])} to {_format_lift(row['high'])}"
                if row["low"] is not None
                else "",
                "yes" if row["significant"] else "no",
            ]
        )
    lines = [_format_rows(rows, left_column_count=1), "", "Counts and spend are means for each advertiser."]
    if readout.metrics["adjusted"].any():
        lines.append("* The lift allows for each arm's level in the 28 days before the experiment.")
    return "\n".join(lines)


def _parse_arm(arguments: Arguments, name: str) -> int | str:
    text = arguments[name]
    if not text:
        raise InputError(f"--{name} is required: a version number, or the path of a table.")
    return int(text) if text.isdecimal() else text


def _print_readout(experiment: Experiment, arguments: Arguments) -> None:
    from hetmatch_tf.core.progress import log_message
    from hetmatch_tf.pipeline.experiment import read_out_experiment

    readout = read_out_experiment(experiment, arguments["logs"], arguments.settings.read)
    remarks = [*readout.notes, *(f"WARNING: {warning}" for warning in readout.warnings)]
    if arguments["format"] == "table":
        print(_format_experiment(experiment), "", _format_readout(readout), *remarks, sep="\n")
        return
    _print_data(readout.metrics, arguments["format"])
    for remark in remarks:
        log_message(remark)


def _validate_experiment_flags(arguments: Arguments, action: str) -> None:
    """Rejects a flag that `action` would ignore."""
    unused_flags = [] if action == "start" else list(_START_FLAGS)
    if action:
        unused_flags += _READOUT_FLAGS
    for flag in unused_flags:
        if arguments[flag.name] != flag.default:
            command = "`hetmatch experiment start`" if flag in _START_FLAGS else "the readout"
            raise InputError(f"--{flag.name} applies only to {command}.")


def _run_experiment_command(arguments: Arguments) -> None:
    from hetmatch_tf.pipeline.experiment import load_experiment, start_experiment, stop_experiment

    action = " ".join(arguments.extra_arguments)
    if action not in ("", "start", "stop"):
        raise InputError(f"Unexpected argument {action!r}. Give start, stop, or neither for the readout.")
    _validate_experiment_flags(arguments, action)
    model_path = arguments["model"]
    if action == "start":
        experiment = start_experiment(
            model_path,
            _parse_arm(arguments, CONTROL),
            _parse_arm(arguments, TREATMENT),
            arguments["treatment_share"],
            arguments["salt"],
            arguments.settings.read,
        )
        print(_format_experiment(experiment))
    elif action == "stop":
        print(_format_experiment(stop_experiment(model_path)))
        print(f"Version {versions.Version.load(model_path).number} is in service for every advertiser.")
    elif arguments["logs"]:
        _print_readout(load_experiment(model_path, arguments["number"]), arguments)
    else:
        print(_format_experiment(load_experiment(model_path, arguments["number"])))


COMMANDS = {
    "versions": Command(
        _run_versions_command,
        "List the stored versions, with their status, recall, data age and churn.",
        "--model DIR [--format F]",
        [MODEL_FLAG, _FORMAT_FLAG],
    ),
    "promote": Command(
        _run_promote_command,
        "Put a version in service that --manual_promotion left pending.",
        "--model DIR [--version N]",
        [MODEL_FLAG, Flag("version", 0, "The pending version. 0 is the latest.")],
    ),
    "experiment": Command(
        _run_experiment_command,
        """Start or stop an A/B test over advertisers, or read out its result.

        With --logs, it reports adoption, clicks and spend by arm. --since and --until replace the
        experiment's own period.""",
        "[start | stop] --model DIR [--control A --treatment B] [--logs DIR] [flags]",
        [MODEL_FLAG, *_START_FLAGS, *_READOUT_FLAGS, *get_setting_flags("read")],
        "keywords",
    ),
}
