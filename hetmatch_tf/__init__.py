"""HetMatch tells an advertiser which search keywords to bid on.

    import hetmatch_tf

    hetmatch_tf.run("logs", "out")
    recommender = hetmatch_tf.load("out")
    recommender.suggest(title="Glass kettle, 1.7 l")

Importing this package does not import TensorFlow. `run` and `load` do, when they need it.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hetmatch_tf.core.errors import InputError, UnknownAdError
from hetmatch_tf.core.version import __version__

if TYPE_CHECKING:
    from hetmatch_tf.backtesting.result import BacktestResult
    from hetmatch_tf.pipeline.block import BlockResult
    from hetmatch_tf.recommender import Recommender

__all__ = ["InputError", "UnknownAdError", "__version__", "backtest", "block", "load", "run"]

_Path = str | os.PathLike[str]


def run(
    logs: _Path | Mapping[str, Any], out: _Path, beam_options: Sequence[str] = (), **settings: Any
) -> dict[str, Any]:
    """Runs every stage from logs to suggestions, as `hetmatch run` does.

    It prints progress to stderr. It does not change the process's allocator, random seeds or file
    descriptors.

    Args:
        logs: The logs directory, or a Polars or pandas frame for each table, as in `{"ad_clicks": frame}`.
        out: The output directory. Stages that are up to date in it are reused.
        beam_options: Beam's own flags, such as `["--runner=DaskRunner"]`.
        **settings: Any flag of `hetmatch run`, by name, such as `top_k=50`.

    Returns:
        The content of `metrics.json`. It is empty on a training worker other than the chief.

    Raises:
        InputError: The logs or a setting are invalid, or another run holds `out`.
        OSError: A file could not be read or written.
    """
    from hetmatch_tf.core.python_values import convert_value
    from hetmatch_tf.core.settings import Settings
    from hetmatch_tf.logs.frames import provide_logs_directory
    from hetmatch_tf.pipeline.run import run_job

    run_settings = Settings.from_values(**settings)
    beam_options = convert_value(beam_options)
    output_path = os.fspath(out)
    with provide_logs_directory(logs, output_path if beam_options else None) as logs_path:
        return run_job(logs_path, output_path, run_settings, beam_options)


def load(out: _Path, version: int | None = None) -> "Recommender":
    """Loads a trained model.

    Args:
        out: The output directory of a finished run.
        version: The number of a stored version. The default is the serving version.

    Returns:
        A recommender with the settings that the version was built with.

    Raises:
        InputError: `out` has no model, or not this version.
    """
    from hetmatch_tf.core.python_values import convert_value
    from hetmatch_tf.loading import load_recommender

    recommender = load_recommender(os.fspath(out), convert_value(version))
    recommender.open_files()
    return recommender


def block(
    out: _Path,
    keywords: Collection[str] = (),
    *,
    match_type: str | None = None,
    ad_id: str | None = None,
    advertiser_id: str | None = None,
    category: str | None = None,
    remove: bool = False,
) -> "BlockResult":
    """Blocks keywords in every version of a model, or lifts blocks, as `hetmatch block` does.

    Loaded recommenders and running servers apply the change. It works while a run is in progress.

    Args:
        out: The output directory of a finished run.
        keywords: The keywords. Without any, the call only lists the rules.
        match_type: "exact", "phrase" or "broad". None adds broad rules, and removes rules of every type.
        ad_id: Limits the rules to one ad.
        advertiser_id: Limits the rules to one advertiser's ads.
        category: Limits the rules to a category and its subcategories.
        remove: Whether to remove the rules that have exactly this scope, instead of adding them.

    Returns:
        The stored rules, and what changed.

    Raises:
        InputError: An argument is invalid, `out` has no model, or a published file cannot be replaced.
    """
    from hetmatch_tf.core.python_values import convert_id, convert_value
    from hetmatch_tf.pipeline.block import block_keywords

    return block_keywords(
        os.fspath(out),
        convert_value(keywords),
        match_type,
        convert_id(ad_id),
        convert_id(advertiser_id),
        category,
        remove,
    )


def backtest(
    model: _Path,
    logs: _Path,
    out: _Path | None = None,
    *,
    suggestions: Mapping[str, Any] | None = None,
    slice_by: str | Sequence[str] = (),
    version: int | None = None,
    **read_options: Any,
) -> "BacktestResult":
    """Measures a stored version and other systems' lists on later logs, as `hetmatch backtest` does.

    Args:
        model: The output directory of a finished run.
        logs: The later logs. Their rows from the training period are ignored.
        out: A directory for `backtest.csv` and `report.html`. None writes nothing.
        suggestions: Each other system's table of `ad_id`, `keyword`, and `rank` or `score`, by name: a path,
            or a Polars or pandas frame. `{"popularity": None}` is the built-in list, and the default.
        slice_by: Columns of the `ads` table, or "advertiser_size".
        version: The number of a stored version. The default is the serving version.
        **read_options: The flags for reading logs, by name, such as `until="2026-03-14"`.

    Returns:
        The result. Its `table` has the rows of `backtest.csv`.

    Raises:
        InputError: An argument or a file is invalid, or the later logs have no pair that is new to its ad.
    """
    from hetmatch_tf.backtesting.run import run_backtest
    from hetmatch_tf.core.python_values import convert_value

    return run_backtest(
        os.fspath(model),
        os.fspath(logs),
        None if out is None else os.fspath(out),
        suggestions,
        [slice_by] if isinstance(slice_by, str) else convert_value(slice_by),
        convert_value(version),
        {name: convert_value(value) for name, value in read_options.items()},
    )
