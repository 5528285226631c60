"""Progress messages. They go to stderr, so that results on stdout can be piped."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_TERMINAL_INTERVALS = {"mininterval": 0.2}
_LOG_FILE_INTERVALS = {"mininterval": 60, "maxinterval": 60, "delay": 60}
_BAR_COLUMNS = 90


def log_message(message: str) -> None:
    """Writes one line, above any progress bar.

    Args:
        message: The text, without a line break.
    """
    tqdm.write(message, file=sys.stderr)


def show_running_stage(stage_name: str) -> None:
    """On a terminal, shows what is running, on a line that the next message overwrites.

    Args:
        stage_name: The name of the stage.
    """
    if sys.stderr.isatty():
        print(f"{stage_name:<9} ...", end="\r", file=sys.stderr, flush=True)


def create_progress_bar(iterable: Iterable[Any], label: str, **options: Any) -> tqdm:
    """Wraps an iterable in a progress bar. In a log file, the bar is written at most once a minute.

    Args:
        iterable: The work items.
        label: The text before the bar.
        **options: Further arguments of `tqdm`.

    Returns:
        An iterable over the same items.
    """
    intervals = _TERMINAL_INTERVALS if sys.stderr.isatty() else _LOG_FILE_INTERVALS
    return tqdm(iterable, f"  {label}", leave=False, ncols=_BAR_COLUMNS, **intervals, **options)
