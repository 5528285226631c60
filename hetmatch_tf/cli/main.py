"""The entry point: selects the command, and prints an error that the user can fix as one message."""

import difflib
import importlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence

from hetmatch_tf.cli.parsing import Command
from hetmatch_tf.core.errors import HeldBackError, InputError
from hetmatch_tf.core.process import configure_process
from hetmatch_tf.core.version import __version__

# The module of `cli` that defines each command, in the order of `--help`.
_COMMAND_MODULES = {
    "demo": "demo",
    "audit": "audit",
    **dict.fromkeys(["generate", "import", "check"], "data"),
    **dict.fromkeys(["run", "graph", "sample", "train", "evaluate", "export", "score", "rollback"], "runs"),
    **{
        name: name
        for name in ("backtest", "compare", "suggest", "serve", "plan", "apply", "block", "vectors")
    },
    **dict.fromkeys(["versions", "promote", "experiment"], "rollout"),
}


class _LazyCommands(Mapping[str, Command]):
    """Imports a command's module on first use, so that `audit` does not wait for the pipeline's imports."""

    def __getitem__(self, name: str) -> Command:
        return importlib.import_module(f"hetmatch_tf.cli.{_COMMAND_MODULES[name]}").COMMANDS[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMAND_MODULES)

    def __len__(self) -> int:
        return len(_COMMAND_MODULES)


COMMANDS = _LazyCommands()

EXIT_SUCCESS = 0
EXIT_SYSTEM_ERROR = 1
EXIT_INPUT_ERROR = 2
EXIT_HELD_BACK = 3
EXIT_INTERRUPTED = 130

_HELP_FLAGS = {"-h", "--help", "-help", "--helpfull", "--helpshort"}


def main(argv: Sequence[str] | None = None) -> int:
    """Tunes the process, and runs a command.

    Args:
        argv: The command's name and its arguments. None reads them from `sys.argv`.

    Returns:
        The exit status: one of the `EXIT_` constants.
    """
    configure_process()
    try:
        _dispatch_command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. The flush of stdout at exit must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except HeldBackError as error:
        print(f"hetmatch: {error}", file=sys.stderr)
        return EXIT_HELD_BACK
    except (InputError, OSError) as error:
        print(f"hetmatch: {error}", file=sys.stderr)
        return EXIT_INPUT_ERROR if isinstance(error, InputError) else EXIT_SYSTEM_ERROR
    except KeyboardInterrupt:
        print("hetmatch: interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    return EXIT_SUCCESS


def _dispatch_command(argv: Sequence[str]) -> None:
    name, *command_argv = argv or ["--help"]
    if name in _HELP_FLAGS or name == "help":
        print(_format_overview())
    elif name == "--version":
        print(__version__)
    elif name not in COMMANDS:
        close_names = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f" Did you mean {close_names[0]}?" if close_names else ""
        raise InputError(f"Unknown command {name!r}.{hint} `hetmatch --help` lists the commands.")
    elif _HELP_FLAGS.intersection(command_argv):
        print(COMMANDS[name].format_help(name))
    else:
        command = COMMANDS[name]
        command.action(command.parse_arguments(name, command_argv))


def _format_overview() -> str:
    lines = [
        "HetMatch tells an advertiser which search keywords to bid on.",
        "",
        "usage: hetmatch COMMAND [flags]",
        "",
        *(f"  {name:<12}{command.summary.splitlines()[0]}" for name, command in COMMANDS.items()),
        "",
        "`hetmatch COMMAND --help` lists a command's flags.",
    ]
    return "\n".join(lines)
