"""Resolves paths, and maps each URL to its store."""

import os
import threading

from hetmatch_tf.core.storage import clients
from hetmatch_tf.core.storage.beam_store import get_beam_store
from hetmatch_tf.core.storage.object_store import get_object_store
from hetmatch_tf.core.storage.store import Store

_STORE_LOCK = threading.Lock()


def is_remote(path: str) -> bool:
    """Tests whether a path is in an object store.

    Args:
        path: Any path.

    Returns:
        True if it has a scheme, such as `gs://`.
    """
    return "://" in path


def resolve_path(path: str | os.PathLike[str]) -> str:
    """Converts a user's path to a form that means the same on every worker.

    Args:
        path: A local or remote path.

    Returns:
        An absolute path without a trailing slash.

    Raises:
        InputError: The URL is incomplete, its scheme is unknown, or its extra is not installed.
    """
    path = os.fspath(path)
    if not is_remote(path):
        return os.path.abspath(os.path.expanduser(path))
    get_store(path)
    return path.rstrip("/")


def get_store(path: str) -> Store:
    """Selects the store of a URL. The paths of one bucket share one instance.

    Args:
        path: A remote path.

    Returns:
        The store.

    Raises:
        InputError: The URL is incomplete, its scheme is unknown, or its extra is not installed.
    """
    with _STORE_LOCK:
        if path.partition("://")[0] in clients.PROVIDERS:
            return get_object_store(clients.parse_bucket_url(path))
        return get_beam_store(path)
