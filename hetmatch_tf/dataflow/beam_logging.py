"""Keeps Beam's warnings out of the output without a lasting change to the caller's logging configuration."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

BEAM_LOGGER_NAME = "apache_beam"


@contextmanager
def suppress_beam_warnings() -> Iterator[None]:
    """Limits Beam's logger to errors within the block, unless the caller has set its level.

    It also stops Beam from configuring the root logger. Beam calls `logging.basicConfig`, which would leave
    a handler behind and make the caller's own later call of `basicConfig` do nothing.
    """
    root_logger = logging.getLogger()
    beam_logger = logging.getLogger(BEAM_LOGGER_NAME)
    with ExitStack() as cleanup:
        if not root_logger.handlers:
            # `basicConfig` skips a root logger that has a handler. Python uses this one where there is none.
            placeholder_handler = logging.lastResort or logging.NullHandler()
            root_logger.addHandler(placeholder_handler)
            cleanup.callback(root_logger.removeHandler, placeholder_handler)
        if beam_logger.level == logging.NOTSET:
            beam_logger.setLevel(logging.ERROR)
            cleanup.callback(beam_logger.setLevel, logging.NOTSET)
        yield


@contextmanager
def suppress_import_warnings() -> Iterator[None]:
    """Like `suppress_beam_warnings`, but also drops the warnings that are logged directly on the root logger.

    While it is imported, Beam warns there about cloud clients that are not installed.
    """

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    root_logger = logging.getLogger()
    root_logger.addFilter(is_error)
    try:
        with suppress_beam_warnings():
            yield
    finally:
        root_logger.removeFilter(is_error)
