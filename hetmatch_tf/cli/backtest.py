"""The `backtest` command."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hetmatch_tf.cli.parsing import MODEL_FLAG, Arguments, Command, Flag, get_setting_flags
from hetmatch_tf.core.errors import InputError

if TYPE_CHECKING:
    from hetmatch_tf.backtesting.result import BacktestResult

_COLUMN_GAP = "   "


def format_backtest_summary(result: "BacktestResult") -> str:
    """Summarizes a backtest for the terminal.

    Args:
        result: The result.

    Returns:
        The main metrics against each other method, the notes and the conclusions.
    """
    from hetmatch_tf.backtesting.result import METRIC_LABELS, format_estimate

    period = f" on the clicks from {result.period}" if result.period else ""
    lines = [f"Version {result.version}{period}, with 95% intervals over ads", ""]
    for method in result.methods[1:]:
        rows = [["", result.methods[0], method, "difference"]]
        for metric, label in METRIC_LABELS.items():
            estimates = [result.get_estimate(metric), result.get_estimate(metric, method)]
            if not math.isnan(estimates[0].value):
                difference = format_estimate(result.get_estimate(metric, minus=method), "+.3f")
                rows.append([label, *map(format_estimate, estimates), difference])
        lines += [*_align_columns(rows), ""]
    sentences = [
        result.describe_pairs(),
        *result.notes,
        result.describe_forecast(),
        *result.format_conclusions(),
        *result.format_exceptions(),
    ]
    return "\n".join([*lines, *filter(None, sentences)])


def _align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [_COLUMN_GAP.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _parse_incumbents(entries: Sequence[str]) -> dict[str, str | None]:
    incumbents: dict[str, str | None] = {}
    for entry in entries:
        name, separator, path = entry.partition("=")
        if name in incumbents:
            raise InputError(f"--suggestions names {name!r} twice. Give each table its own name.")
        if separator and not path:
            raise InputError(f"--suggestions {entry}: the file is missing. Write NAME=FILE.")
        incumbents[name] = path or None
    return incumbents


def _run_backtest_command(arguments: Arguments) -> None:
    from hetmatch_tf.backtesting.output import CSV_FILE_NAME, REPORT_FILE_NAME
    from hetmatch_tf.backtesting.run import run_backtest

    slice_by = [name.strip() for names in arguments["slice_by"] for name in names.split(",") if name.strip()]
    result = run_backtest(
        model_path=arguments["model"],
        logs_path=arguments["logs"],
        output_path=arguments["out"],
        incumbents=_parse_incumbents(arguments["suggestions"]),
        slice_by=slice_by,
        version_number=arguments["version"],
        read_settings=arguments.explicit_settings,
    )
    directory = arguments["out"].rstrip("/")
    print(format_backtest_summary(result))
    print(f"See {directory}/{REPORT_FILE_NAME} and {directory}/{CSV_FILE_NAME}")


COMMANDS = {
    "backtest": Command(
        _run_backtest_command,
        "Measure a stored version, and other systems' suggestions, on later logs.",
        "--model DIR --logs LATER [--suggestions NAME=FILE]... [--slice_by COLUMN]... --out DIR",
        [
            MODEL_FLAG,
            Flag("logs", "", "The later logs. Rows from the training period are ignored.", required=True),
            Flag("out", "", "The directory in which to write report.html and backtest.csv.", required=True),
            Flag(
                "suggestions",
                (),
                "NAME=FILE: another system's table of ad_id, keyword, and rank or score. It may be repeated. "
                "`popularity` alone is the built-in list, which is also the default.",
            ),
            Flag(
                "slice_by",
                (),
                "A column of the ads table, or advertiser_size. It may be repeated. The default is "
                "category and advertiser_size.",
            ),
            Flag("version", 0, "The number of a stored version. 0 is the version in service."),
            *(flag for flag in get_setting_flags("read") if flag.name != "features"),
        ],
    )
}
