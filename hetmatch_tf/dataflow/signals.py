"""Turns SIGINT and SIGTERM into exceptions within a block, so that a remote job can be cancelled."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import NoReturn

from hetmatch_tf.core import progress

# A shell reports a process that signal N terminated with the exit status 128 + N.
_SIGNAL_EXIT_STATUS_BASE = 128

SignalHandler = Callable[[int, FrameType | None], object]


def get_raising_handlers() -> dict[int, SignalHandler]:
    """Chooses handlers for SIGINT and SIGTERM that let `except` and `finally` blocks run.

    Returns:
        The current handler of each signal, or one that raises `SystemExit` instead of the default action.
        An ignored signal is omitted. The result is empty outside the main thread, which alone may set a
        handler.
    """
    if threading.current_thread() is not threading.main_thread():
        return {}
    handlers: dict[int, SignalHandler] = {}
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        handler = signal.getsignal(signal_number)
        if callable(handler):
            handlers[signal_number] = handler
        elif handler == signal.SIG_DFL:
            handlers[signal_number] = _raise_system_exit
    return handlers


@contextmanager
def install_handlers(handlers: Mapping[int, SignalHandler]) -> Iterator[None]:
    """Sets signal handlers for the duration of the block.

    Args:
        handlers: The handler of each signal number.

    Yields:
        None. The previous handlers are restored afterwards, even if the block has set others.
    """
    with ExitStack() as cleanup:
        for signal_number, handler in handlers.items():
            previous_handler = signal.signal(signal_number, handler)
            cleanup.callback(signal.signal, signal_number, previous_handler)
        yield


@contextmanager
def defer_signal(handlers: Mapping[int, SignalHandler], operation: str) -> Iterator[None]:
    """Delays the first signal until the block ends. A second signal is handled immediately.

    Args:
        handlers: The handler of each signal number to delay.
        operation: What the block does, such as "job submission", for the message about the delay.

    Yields:
        None.
    """
    pending_signals: list[int] = []

    def record_signal(signal_number: int, frame: FrameType | None) -> None:
        if pending_signals:
            pending_signals.clear()
            handlers[signal_number](signal_number, frame)
            return
        pending_signals.append(signal_number)
        progress.log_message(f"  Waiting for the {operation}. A second signal may leave the job running.")

    try:
        with install_handlers(dict.fromkeys(handlers, record_signal)):
            yield
    finally:
        for signal_number in pending_signals:
            handlers[signal_number](signal_number, None)


def _raise_system_exit(signal_number: int, _frame: FrameType | None) -> NoReturn:
    raise SystemExit(_SIGNAL_EXIT_STATUS_BASE + signal_number)
