"""The methods and recipes that a comparison can run.

A trained method is a flag file in `experiments/methods/` whose first line is `# Title: description`. A recipe
is a set of training settings that applies to all trained methods.
"""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetmatch_tf.core.errors import InputError

# Setting values by flag name.
Flags = dict[str, Any]
FlagFileReader = Callable[[Path], Flags]

EXPERIMENTS_DIRECTORY = Path(__file__).parent.parent / "experiments"
PAPER_RECIPE = "paper"
RECIPE_FILES = {"defaults": None, PAPER_RECIPE: EXPERIMENTS_DIRECTORY / "paper.flags"}

_CLASSICAL_HEADERS = {
    "popularity": "Popularity: the keywords of the ad's category that have the most ads.",
    "term_match": "Term-Match: TF-IDF cosine similarity between the ad's title and the keyword.",
    "random_walk": "Random walk: from the ad to its keywords, to their ads, and to those ads' keywords.",
    "matrix_factorisation": "Matrix factorisation: alternating least squares for implicit feedback.",
}
# In the order of the paper's Table 3.
_TRAINED_METHOD_NAMES = (
    "dssm",
    "han",
    "intentgc",
    "dssm_siamese",
    "han_siamese",
    "intentgc_siamese",
    "no_siamese",
    "click_view",
    "graphsage",
    "bid_metapaths",
    "item_metapaths",
    # These three must be adjacent: they share their towers, and only the latest training is cached.
    "hetmatch",
    "slpm",
    "pipeline",
)
METHOD_NAMES = (*_CLASSICAL_HEADERS, *_TRAINED_METHOD_NAMES)

# These flags define a method, so only a method's own file may set them.
IDENTITY_FLAGS = ("convolution", "metapaths", "views", "ranker")
# A comparison measures towers that have never seen the held-out pairs, and it publishes no version.
FIXED_FLAGS: Flags = {"refit": 0.0, "warm_start": False}


@dataclass(frozen=True)
class Method:
    """A baseline, an ablation or a user's flag file.

    Attributes:
        name: The identifier in `--methods`, in `comparison.csv` and in the paths of stored results.
        title: The label in tables and charts.
        description: One sentence for the report.
        flags: The settings in the method's file. None for a classical method, which has no towers.
    """

    name: str
    title: str
    description: str
    flags: Flags | None


def load_methods(names: Sequence[str], read_flag_file: FlagFileReader) -> list[Method]:
    """Loads the methods of the `--methods` flag.

    Args:
        names: Entries of `METHOD_NAMES` or paths of `.flags` files. Empty selects all built-in methods.
        read_flag_file: Parses a flag file.

    Returns:
        The distinct methods: the built-in ones in the order of `METHOD_NAMES`, and then the user's files.

    Raises:
        InputError: A name is unknown, a file is invalid, or two files have the same base name.
    """
    selected_names = dict.fromkeys(names or METHOD_NAMES)
    methods = [_load_built_in_method(name, read_flag_file) for name in METHOD_NAMES if name in selected_names]
    methods += [
        _load_user_method(name, read_flag_file) for name in selected_names if name not in METHOD_NAMES
    ]
    for name, count in Counter(method.name for method in methods).items():
        if count > 1:
            raise InputError(f"--methods has {count} files named {name}. Each file needs a distinct name.")
    return methods


def load_recipes(names: Sequence[str], read_flag_file: FlagFileReader) -> dict[str, Flags]:
    """Loads the recipes of the `--recipes` flag.

    Args:
        names: Keys of `RECIPE_FILES`. Empty selects all.
        read_flag_file: Parses a flag file.

    Returns:
        The settings of each recipe by name, in the order of `RECIPE_FILES`.

    Raises:
        InputError: A name is unknown.
    """
    for name in names:
        if name not in RECIPE_FILES:
            raise InputError(f"Unknown recipe {name!r}. --recipes takes {', '.join(RECIPE_FILES)} or both.")
    recipes = {}
    for name, path in RECIPE_FILES.items():
        if name in names or not names:
            recipes[name] = read_flag_file(path) if path else {}
    return recipes


def _load_built_in_method(name: str, read_flag_file: FlagFileReader) -> Method:
    if name in _CLASSICAL_HEADERS:
        header = _CLASSICAL_HEADERS[name]
        flags = None
    else:
        path = EXPERIMENTS_DIRECTORY / "methods" / f"{name}.flags"
        header = path.read_text("utf-8").splitlines()[0].removeprefix("# ")
        flags = read_flag_file(path)
    title, _, description = header.partition(": ")
    return Method(name, title, description[:1].upper() + description[1:], flags)


def _load_user_method(name: str, read_flag_file: FlagFileReader) -> Method:
    if not name.endswith(".flags"):
        close_matches = difflib.get_close_matches(name, METHOD_NAMES, n=1)
        hint = f" Did you mean {close_matches[0]}?" if close_matches else ""
        raise InputError(
            f"Unknown method {name!r}.{hint} --methods takes .flags files and: {', '.join(METHOD_NAMES)}."
        )
    path = Path(name).expanduser()
    flags = read_flag_file(path)
    description = " ".join(f"--{flag_name}={value}" for flag_name, value in flags.items())
    return Method(path.name, path.name, description, {"ranker": "none"} | flags)
