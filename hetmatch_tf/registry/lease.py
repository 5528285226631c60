"""A lease on a directory: a file that names its holder and its expiry time.

In an object store, taking a lease reads and then writes that file, so contenders first exclude each other.
Each one writes a claim, lists the claims, and proceeds only if there is no other. Of two concurrent
contenders, at least one lists the other's claim. This needs only consistent listings. A conditional write
would not be safe on the compatible servers that ignore its precondition.
"""

import os
import random
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hetmatch_tf.core import storage

LEASE_FILE = ".lease"
LEASE_SECONDS = 120
CLAIMS_DIRECTORY = ".lease-claims"
_CLAIM_PATTERN = re.compile(r"(?P<expiry_time>[0-9]+)-[0-9a-f]+")
# The upper bound of the random delay after each attempt whose claim met another.
_BACKOFF_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 1.6, 1.6)
_HOLDER_ID_BYTES = 8


class Lease:
    """One contender's view of a directory's lease.

    Args:
        directory: A resolved local or remote path.

    Attributes:
        directory: The same path.
    """

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._path = f"{directory}/{LEASE_FILE}"
        self._holder_id = os.urandom(_HOLDER_ID_BYTES).hex()

    def read_holder(self) -> str | None:
        """Returns the id of the holder, or None if the lease is absent or has expired."""
        holder_id, remaining_seconds = self._read_state()
        return holder_id if remaining_seconds > 0 else None

    def is_lost(self) -> bool:
        """Returns whether another contender has replaced or deleted the lease that this one wrote."""
        return self._read_state()[0] != self._holder_id

    def write_expiry(self) -> None:
        """Writes the lease unconditionally. The caller must have excluded other contenders."""
        storage.write_json(self._path, {"holder": self._holder_id, "until": time.time() + LEASE_SECONDS})

    def try_acquire(self) -> bool:
        """Takes the lease if it is absent or has expired.

        Returns:
            Whether this contender now holds it.
        """
        for backoff_seconds in _BACKOFF_SECONDS:
            if self.read_holder():
                return False
            with self._place_claim() as is_only_claim:
                if is_only_claim and not self.read_holder():
                    self.write_expiry()
                    return True
            time.sleep(random.SystemRandom().uniform(0, backoff_seconds))
        return False

    def renew_expiry(self) -> None:
        """Extends the lease, unless it is lost."""
        holder_id, remaining_seconds = self._read_state()
        if holder_id != self._holder_id:
            return
        if remaining_seconds > LEASE_SECONDS / 2:
            self.write_expiry()
            return
        # The lease may expire before the write, so another contender may be taking it.
        with self._place_claim() as is_only_claim:
            if is_only_claim and not self.is_lost():
                self.write_expiry()

    def remove_file(self) -> None:
        """Deletes the lease, unless it is lost, or has expired so that another contender may be taking it."""
        if self.read_holder() == self._holder_id:
            storage.remove_file(self._path)

    def _read_state(self) -> tuple[str | None, float]:
        """Returns the holder's id and the seconds until the expiry."""
        content = storage.read_json_object(self._path) or {}
        return content.get("holder"), content.get("until", 0) - time.time()

    @contextmanager
    def _place_claim(self) -> Iterator[bool]:
        """Yields whether there is no other unexpired claim."""
        claims_directory = f"{self.directory}/{CLAIMS_DIRECTORY}"
        claim_name = f"{int(time.time() + LEASE_SECONDS) + 1}-{self._holder_id}"
        try:
            storage.write_text(f"{claims_directory}/{claim_name}", "")
            is_only_claim = True
            for match in map(_CLAIM_PATTERN.fullmatch, storage.list_names(claims_directory)):
                if match is None or match[0] == claim_name:
                    continue
                if int(match["expiry_time"]) > time.time():
                    is_only_claim = False
                else:
                    storage.remove_file(f"{claims_directory}/{match[0]}")
            yield is_only_claim
        finally:
            storage.remove_file(f"{claims_directory}/{claim_name}")
