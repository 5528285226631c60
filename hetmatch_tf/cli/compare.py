"""The `compare` command."""

from pathlib import Path

from hetmatch_tf.cli.data import LOGS_FLAG
from hetmatch_tf.cli.parsing import Arguments, Command, Flag, get_setting_flags
from hetmatch_tf.compare.methods import (
    FIXED_FLAGS,
    IDENTITY_FLAGS,
    METHOD_NAMES,
    RECIPE_FILES,
    Flags,
    load_methods,
    load_recipes,
)
from hetmatch_tf.compare.run import CSV_FILE_NAME, REPORT_FILE_NAME, run_comparison
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings

# All methods share one graph, so a flag file may not set the flags of the "read" and "graph" groups.
_FLAG_FILE_GROUPS = ("encode", "sample", "towers", "train", "rank")
_COMMAND_LINE_GROUPS = ("read", "graph", "encode", "sample", "towers", "train")


def read_flag_file(path: Path) -> Flags:
    """Parses and validates the flag file of a method or a recipe.

    Args:
        path: A file with one flag on each line.

    Returns:
        The settings that the file sets, by flag name.

    Raises:
        InputError: The file is unreadable, or it has an invalid value or a flag that a method may not set.
    """
    parser = Command(_run_compare_command, "", "", get_setting_flags(*_FLAG_FILE_GROUPS))
    try:
        flags = parser.parse_arguments("compare", [f"--flagfile={path}"]).explicit_settings
        Settings.from_values(**flags)  # Validates the values.
    except (InputError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None
    return flags


def _run_compare_command(arguments: Arguments) -> None:
    methods = load_methods(_split_names(arguments["methods"]), read_flag_file)
    recipes = load_recipes(_split_names(arguments["recipes"]), read_flag_file)
    output_path = arguments["out"].rstrip("/") or "/"
    markdown = run_comparison(
        logs_path=arguments["logs"],
        output_path=output_path,
        methods=methods,
        recipes=recipes,
        seed_count=arguments["seeds"],
        user_flags=arguments.explicit_settings,
        beam_options=arguments.extra_arguments,
    )
    print(markdown)
    print(f"\nSee {output_path}/{CSV_FILE_NAME} and {output_path}/{REPORT_FILE_NAME}")


def _split_names(comma_separated: str) -> list[str]:
    names = [name.strip() for name in comma_separated.split(",")]
    return [name for name in names if name]


def _list_command_flags() -> list[Flag]:
    setting_flags = [
        flag
        for flag in get_setting_flags(*_COMMAND_LINE_GROUPS)
        if flag.name not in IDENTITY_FLAGS and flag.name not in FIXED_FLAGS
    ]
    return [
        LOGS_FLAG,
        Flag("out", "", "The output directory. Its up-to-date results are reused.", required=True),
        Flag(
            "methods",
            "",
            "Comma-separated method names or paths of .flags files. Empty selects all built-in methods: "
            f"{', '.join(METHOD_NAMES)}.",
        ),
        Flag("recipes", ",".join(RECIPE_FILES), "Train with the default settings, the paper's, or both."),
        Flag("seeds", 3, "The number of trainings of each method, with consecutive seeds from --seed."),
        *setting_flags,
    ]


COMMANDS = {
    "compare": Command(
        _run_compare_command,
        """Train and evaluate the baselines and ablations of the HetMatch and SLPM papers.

        The settings below apply to every method and recipe. Repeat the command to resume it.""",
        "--logs DIR --out DIR [flags]",
        _list_command_flags(),
        "beam",
    )
}
