"""The `audit` command."""

from typing import TYPE_CHECKING

from hetmatch_tf.cli.parsing import Arguments, Command, Flag, get_setting_flags
from hetmatch_tf.cli.plan import SETTING_FLAGS, parse_plan_settings
from hetmatch_tf.core.errors import InputError

if TYPE_CHECKING:
    from hetmatch_tf.audit import Audit

_USAGE = "FILE... --out BOOK.xlsx [--previous BOOK.xlsx] [flags]"
_TRAIN_CHOICES = {"auto": None, "always": True, "never": False}
_MAX_PRINTED_ACCOUNTS = 5
_LABEL_WIDTH = 17


def _run_audit(arguments: Arguments) -> None:
    # Imported here, so that `--help` and the other commands do not load the planner.
    from hetmatch_tf.audit import save_audit

    if not arguments.extra_arguments:
        raise InputError(f"Name the reports to audit: hetmatch audit {_USAGE}")
    audit = save_audit(
        arguments.extra_arguments,
        arguments["out"],
        parse_plan_settings(arguments),
        arguments.settings,
        previous=arguments["previous"] or None,
        train=_TRAIN_CHOICES[arguments["train"]],
        replace=arguments["replace"],
    )
    print("\n".join(_format_audit(audit, arguments["out"])))


def _format_audit(audit: "Audit", output_path: str) -> list[str]:
    from hetmatch_tf.audit.figures import format_account_name, list_figures

    lines = []
    for account in audit.summary.head(_MAX_PRINTED_ACCOUNTS).iter_rows(named=True):
        lines.append(format_account_name(account))
        lines += [
            f"  {figure.label:<{_LABEL_WIDTH}}{figure.format_value()}" for figure in list_figures(account)
        ]
    if audit.summary.height > _MAX_PRINTED_ACCOUNTS:
        lines.append(f"The workbook has all {audit.summary.height:,} accounts.")
    lines += ["", *audit.notices, "", f"Wrote {output_path}"]
    if audit.rows.height:
        lines.append("Fill in its accept columns, and then run `hetmatch apply` on it.")
    return lines


COMMANDS = {
    "audit": Command(
        _run_audit,
        "Audit ad-platform reports, and write a workbook of changes to accept or reject.",
        _USAGE,
        [
            Flag("out", "", "The workbook to write.", required=True),
            Flag("previous", "", "The last audit's workbook, with your decisions."),
            Flag("replace", False, "Overwrite --out even if it holds decisions, or is not an audit."),
            Flag(
                "train",
                "auto",
                "Whether to train a model that suggests new keywords. auto trains for a large account.",
                choices=tuple(_TRAIN_CHOICES),
            ),
            *SETTING_FLAGS,
            *(flag for flag in get_setting_flags("read", "encode") if flag.name != "features"),
        ],
        "files",
    )
}
