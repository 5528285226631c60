"""Admits one writer to a directory: by a file lock on a local disk, and by a lease in an object store."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import filelock

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.registry.lease import LEASE_SECONDS, Lease

LOCK_FILE = ".lock"
_RENEWALS_PER_LEASE = 8


class DirectoryLock:
    """The exclusive write lock of a directory.

    The lease is also written on a local disk, because training workers on other machines read it to learn
    whether the chief is alive.

    Args:
        directory: A resolved local or remote path.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._held_lease: Lease | None = None

    def read_lease_holder(self) -> str | None:
        """Returns the id of the lease's holder, or None if the lease is absent or has expired."""
        return Lease(self._directory).read_holder()

    def is_taken_over(self) -> bool:
        """Returns whether this lock's lease expired and another run then acquired it."""
        if self._held_lease is None or not storage.is_remote(self._directory):
            return False
        return self._held_lease.is_lost()

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Holds the lock for the duration of the block. It does not wait for another holder.

        Yields:
            None, once the lock is held.

        Raises:
            InputError: Another run holds the lock.
        """
        message = f"Another run is using {self._directory}. Wait for it, or choose another --out."
        lease = Lease(self._directory)
        with ExitStack() as stack:
            if not storage.is_remote(self._directory):
                os.makedirs(self._directory, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(f"{self._directory}/{LOCK_FILE}", blocking=False))
                except filelock.Timeout:
                    raise InputError(message) from None
                lease.write_expiry()
            elif not lease.try_acquire():
                raise InputError(f"{message} A killed run's lease expires after {LEASE_SECONDS} seconds.")
            stack.enter_context(self._hold_lease(lease))
            yield

    @contextmanager
    def _hold_lease(self, lease: Lease) -> Iterator[None]:
        self._held_lease = lease
        stop_event = threading.Event()
        renewal_thread = threading.Thread(target=_renew_lease_until, args=[lease, stop_event], daemon=True)
        renewal_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            renewal_thread.join()
            self._held_lease = None
            lease.remove_file()


def _renew_lease_until(lease: Lease, stop_event: threading.Event) -> None:
    while not stop_event.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
        with suppress(OSError):  # The next renewal still precedes the expiry.
            if storage.is_remote(lease.directory):
                lease.renew_expiry()
            else:
                lease.write_expiry()
