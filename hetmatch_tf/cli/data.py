"""The commands that write or check a logs directory."""

from hetmatch_tf.cli.parsing import Arguments, Command, Flag, get_setting_flags
from hetmatch_tf.core.errors import InputError

LOGS_FLAG = Flag("logs", "", "The logs directory.", required=True)
_OUTPUT_FLAG = Flag("out", "", "The logs directory to write.", required=True)
_REPLACE_FLAG = Flag(
    "replace", False, "Discard the rows of an earlier import whose files are not named again."
)

# Each command imports its modules when it runs, so that `--help` and the other commands start quickly.


def _run_generate(arguments: Arguments) -> None:
    from hetmatch_tf.generate import generate

    row_counts = generate(arguments["ads"], arguments["out"], arguments.settings.sample.seed)
    print(f"Wrote {sum(row_counts.values()):,} generated rows to {arguments['out']}:")
    for table, row_count in row_counts.items():
        print(f"  {table:<12}{row_count:>12,}")


def _run_check(arguments: Arguments) -> None:
    from hetmatch_tf.cli.check_formatting import format_check_result
    from hetmatch_tf.logs.check import check_logs

    result = check_logs(arguments["logs"], arguments.settings.read)
    print(format_check_result(result))


def _run_import(arguments: Arguments) -> None:
    from hetmatch_tf.platforms import import_reports
    from hetmatch_tf.platforms.result_formatting import format_import_result

    if not arguments.extra_arguments:
        raise InputError("Name the reports to import: hetmatch import FILE... --out DIR")
    result = import_reports(
        arguments.extra_arguments, arguments["out"], arguments.settings.read, replace=arguments["replace"]
    )
    print(format_import_result(result))


COMMANDS = {
    "generate": Command(
        _run_generate,
        "Write the logs of a generated marketplace.",
        "--ads N --out DIR [--seed S]",
        [Flag("ads", 2000, "The number of ads."), _OUTPUT_FLAG, Flag("seed", 0, "The random seed.")],
    ),
    "import": Command(
        _run_import,
        "Turn ad-platform reports into a logs directory.",
        "FILE... --out DIR",
        [
            _OUTPUT_FLAG,
            _REPLACE_FLAG,
            *(flag for flag in get_setting_flags("read") if flag.name != "features"),
        ],
        "files",
    ),
    "check": Command(
        _run_check,
        "Read the logs, and print counts and problems.",
        "--logs DIR",
        [LOGS_FLAG, *get_setting_flags("read")],
    ),
}
