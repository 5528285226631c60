"""Declares and parses commands. Each has its own absl flags, so another command's flag is an error."""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from absl import flags

from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings

_DEFINE_FUNCTIONS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    type(None): flags.DEFINE_string,
    tuple: flags.DEFINE_multi_string,
}
_HELP_WIDTH = 100
_HELP_INDENT = " " * 6


@dataclass(frozen=True)
class Flag:
    """A command-line flag.

    Attributes:
        name: The name, without leading dashes.
        default: The default value. Its type is the flag's type. None is a string that may be omitted,
            and a tuple is a string that may be repeated.
        help: The description in `--help`.
        required: Whether the user must give a value other than the default.
        choices: The permitted values, if the flag is an enumeration.
    """

    name: str
    default: Any
    help: str
    required: bool = False
    choices: Sequence[str] = ()


MODEL_FLAG = Flag("model", "", "The --out of a run.", required=True)


def get_setting_flags(*group_names: str) -> list[Flag]:
    """Converts settings to flags.

    Args:
        *group_names: Groups of `Settings`, such as "train". Without any, all groups are included.

    Returns:
        One flag for each setting in the groups.
    """
    group_types = Settings.get_group_types()
    setting_flags = []
    for group_name in group_names or group_types:
        for definition in fields(group_types[group_name]):
            metadata = definition.metadata
            choices = metadata.get("choices", ())
            setting_flags.append(Flag(definition.name, definition.default, metadata["help"], choices=choices))
    return setting_flags


@dataclass(frozen=True)
class Arguments:
    """A parsed command line. `arguments[name]` is the value of a flag.

    Attributes:
        values: The value of each of the command's flags, by name.
        explicit_settings: The settings that the user named, by name.
        extra_arguments: The arguments that are not the command's flags: file names, or Beam's options.
    """

    values: dict[str, Any]
    explicit_settings: dict[str, Any]
    extra_arguments: list[str]

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def settings(self) -> Settings:
        """The named settings, validated and completed with the defaults."""
        return Settings.from_values(**self.explicit_settings)


@dataclass(frozen=True)
class Command:
    """A subcommand of `hetmatch`.

    Attributes:
        action: Executes the command.
        summary: The description in `--help`. Its first line also appears in the list of commands.
        usage: The synopsis that follows the command's name.
        flags: The flags that the command accepts.
        extra_argument_type: What it accepts besides its flags: "files", "keywords", "beam" (Beam's
            options), or "".
    """

    action: Callable[[Arguments], None]
    summary: str
    usage: str
    flags: list[Flag] = field(default_factory=list)
    extra_argument_type: str = ""

    def format_help(self, name: str) -> str:
        """Describes the command and its flags.

        Args:
            name: The command's name.

        Returns:
            The output of `--help`.
        """
        lines = [f"usage: hetmatch {name} {self.usage}", "", inspect.cleandoc(self.summary), ""]
        for flag in self.flags:
            lines += _format_flag_help(flag)
        lines += _format_flag_help(Flag("flagfile", "", "A file with one flag on each line."))
        if self.extra_argument_type == "beam":
            lines += ["", "Beam's own options, such as --runner, pass through."]
        return "\n".join(lines)

    def parse_arguments(self, name: str, argv: Sequence[str]) -> Arguments:
        """Parses a command line.

        Args:
            name: The command's name.
            argv: The arguments that follow the name.

        Returns:
            The parsed arguments.

        Raises:
            InputError: A flag is unknown, missing or of the wrong type, or an argument is unexpected.
        """
        flag_values = _define_flags(self.flags)
        try:
            _, *extra_arguments = flag_values([name, *argv], known_only=self.extra_argument_type == "beam")
        except flags.Error as error:
            raise InputError(f"{str(error).rstrip('.')}. `hetmatch {name} --help` lists the flags.") from None

        usage = f"Usage: hetmatch {name} {self.usage}"
        if extra_arguments and not self.extra_argument_type:
            raise InputError(f"Unexpected argument {extra_arguments[0]!r}. {usage}")
        if extra_arguments and self.extra_argument_type == "beam":
            from hetmatch_tf.dataflow.runner import validate_beam_options

            validate_beam_options(extra_arguments, [flag.name for flag in self.flags])

        values = flag_values.flag_values_dict()
        for flag in self.flags:
            if flag.required and values[flag.name] == flag.default:
                raise InputError(f"--{flag.name} is required. {usage}")

        explicit_settings = {
            setting_name: values[setting_name]
            for setting_name in Settings.get_definitions()
            if setting_name in flag_values and flag_values[setting_name].present
        }
        return Arguments(values, explicit_settings, extra_arguments)


def _define_flags(command_flags: Sequence[Flag]) -> flags.FlagValues:
    flag_values = flags.FlagValues()
    flag_values.set_gnu_getopt(True)  # Flags may follow file names.
    for flag in command_flags:
        if flag.choices:
            flags.DEFINE_enum(flag.name, flag.default, flag.choices, flag.help, flag_values=flag_values)
        else:
            define_flag = _DEFINE_FUNCTIONS[type(flag.default)]
            define_flag(flag.name, flag.default, flag.help, flag_values=flag_values)
    return flag_values


def _format_flag_help(flag: Flag) -> list[str]:
    heading = f"  --{flag.name}"
    if flag.choices:
        heading += "=" + "|".join(flag.choices)
    description = flag.help
    if flag.default not in ("", None, ()):
        description += f" Default: {str(flag.default).lower()}."
    lines = textwrap.wrap(
        description, _HELP_WIDTH, initial_indent=_HELP_INDENT, subsequent_indent=_HELP_INDENT
    )
    return [heading, *lines]
