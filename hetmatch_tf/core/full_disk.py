"""Reports a full disk with one message, whichever library raised the error."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from hetmatch_tf.core.errors import InputError

_FULL_DISK_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def find_full_disk_message(error: Exception) -> str | None:
    """Tests whether the disk space, a quota or the file size limit caused an error.

    Args:
        error: Any error.

    Returns:
        The system's description of the cause, or None if the error has another cause.
    """
    # Beam, Polars and TensorFlow each wrap the system's error in their own, and keep only its text.
    error_text = "".join(traceback.format_exception(error, limit=0))
    return next((message for message in _FULL_DISK_MESSAGES if message in error_text), None)


@contextmanager
def translate_full_disk_errors(directory: str, advice: str) -> Iterator[None]:
    """Replaces an error that a full disk caused. Other errors pass through unchanged.

    Args:
        directory: The directory that the block writes to.
        advice: The end of the message, which says what is intact and how to continue.

    Yields:
        None.

    Raises:
        OSError: The block exceeded the disk space, a quota or the file size limit.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if message := find_full_disk_message(error):
            raise OSError(f"{message}, while writing {directory}. {advice}") from error
        raise
