"""The block store and the decision store: the negatives and the rejections that apply to every version.

Each revision is one immutable file, so a reader needs no lock, and one listing shows whether it is current.
"""

import hashlib
import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import polars as pl

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.policy.rejections import STORED_DECISION_SCHEMA
from hetmatch_tf.policy.rule_tables import normalize_rules
from hetmatch_tf.registry.lock import DirectoryLock
from hetmatch_tf.registry.versions import MODELS

BLOCKS = "blocks"

_REVISION_PATTERN = re.compile(r"revision-(\d{10})-[0-9a-f]{8}\.parquet")
# A digest of the rules distinguishes the revisions of a directory that was deleted and created again.
_DIGEST_LENGTH = 8
_LOCK_RETRY_SECONDS = 0.05
_LOCK_TIMEOUT_SECONDS = 3600
_REMOTE_POLL_INTERVAL_SECONDS = 1.0


def get_output_path(version_directory: str) -> str:
    """Locates the output directory whose blocks apply to a version.

    Args:
        version_directory: The resolved path `OUT/models/N`.

    Returns:
        `OUT`.
    """
    return version_directory.rpartition(f"/{MODELS}/")[0]


@contextmanager
def wait_for_lock(directory: str) -> Iterator[None]:
    """Holds a directory's lock for the duration of the block, after any other holder has released it.

    Args:
        directory: A resolved path.

    Yields:
        None, once the lock is held.

    Raises:
        InputError: The lock was not released within an hour.
    """
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(DirectoryLock(directory).acquire())
                break
            except InputError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_LOCK_RETRY_SECONDS)
        yield


class BlockStore:
    """Reads and changes the rules of an output directory. It does not need the run's lock.

    The table of rules has the `RULE_COLUMNS`, `source` (where the rule was first seen) and `owner_id` (the
    advertiser of `ad_id`, if it was known).

    Args:
        output_path: The resolved path of an output directory.

    Attributes:
        directory: The store's directory.
    """

    def __init__(self, output_path: str) -> None:
        self.directory = f"{output_path}/{BLOCKS}"

    def find_revision(self) -> str | None:
        """Returns the file name of the latest revision, or None if no rule was ever stored."""
        return max(self._list_revisions(), default=None)

    def read_rules(self) -> pl.DataFrame:
        """Reads the latest revision.

        Returns:
            The table of rules. It is empty if there is no revision.

        Raises:
            InputError: The revision's file is damaged.
        """
        while revision := self.find_revision():
            path = f"{self.directory}/{revision}"
            try:
                return storage.read_table(path)
            except (OSError, pl.exceptions.PolarsError) as error:
                # A writer deletes a revision after it has stored the next one.
                if self.find_revision() == revision:
                    raise InputError(f"Cannot read the blocked keywords in {path}: {error}") from error
        return self._create_empty_table()

    def update_rules(self, update: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Stores a new revision, unless it would equal the latest one. Concurrent calls run in sequence.

        Args:
            update: Maps the latest table of rules to the new one.
        """
        with wait_for_lock(self.directory):
            old_rules = self.read_rules()
            new_rules = update(old_rules)
            if new_rules.equals(old_rules):
                return
            old_revisions = self._list_revisions()
            number = max(old_revisions.values(), default=0) + 1
            digest = hashlib.sha256(new_rules.write_csv().encode()).hexdigest()[:_DIGEST_LENGTH]
            storage.write_table(f"{self.directory}/revision-{number:010d}-{digest}.parquet", new_rules)
            for revision in old_revisions:
                storage.remove_file(f"{self.directory}/{revision}")

    def _create_empty_table(self) -> pl.DataFrame:
        return normalize_rules().with_columns(source=pl.lit("", pl.String), owner_id=pl.lit("", pl.String))

    def _list_revisions(self) -> dict[str, int]:
        """Returns the number of each revision, by file name."""
        matches = map(_REVISION_PATTERN.fullmatch, storage.list_names(self.directory))
        return {match[0]: int(match[1]) for match in matches if match}


class DecisionStore(BlockStore):
    """A store whose rules are the decisions of the latest `feedback` table, with `STORED_DECISION_SCHEMA`."""

    def __init__(self, output_path: str) -> None:
        self.directory = f"{output_path}/{BLOCKS}/decisions"

    def _create_empty_table(self) -> pl.DataFrame:
        return STORED_DECISION_SCHEMA.to_frame()


def find_store_revisions(output_path: str) -> list[str | None]:
    """Identifies the state of both stores.

    Args:
        output_path: The resolved path of an output directory.

    Returns:
        The result of `find_revision` for each store.
    """
    return [store_type(output_path).find_revision() for store_type in (BlockStore, DecisionStore)]


class BlockWatcher:
    """Provides the current rules to a loaded model."""

    def __init__(self, output_path: str, store_type: type[BlockStore] = BlockStore) -> None:
        """Reads the rules.

        Args:
            output_path: The resolved path of an output directory.
            store_type: The store to watch.

        Raises:
            InputError: The rules cannot be read.
        """
        self._store = store_type(output_path)
        self._revision = self._store.find_revision()
        self._rules = self._store.read_rules()
        self._interval_seconds = _REMOTE_POLL_INTERVAL_SECONDS if storage.is_remote(output_path) else 0
        self._poll_time = -math.inf
        self._has_failed = False

    def poll_rules(self) -> pl.DataFrame:
        """Checks for a new revision: on each call on a local disk, and once a second in an object store.

        Returns:
            The table of rules. It is the same object until they change. If the store is missing or
            unreadable, the last rules that were read remain.
        """
        if time.monotonic() - self._poll_time < self._interval_seconds:
            return self._rules
        try:
            revision = self._store.find_revision()
            if revision not in (None, self._revision):
                self._rules = self._store.read_rules()
                self._revision = revision
            self._has_failed = False
        except Exception as error:  # Each object store's client has its own error types.
            if not self._has_failed:
                progress.log_message(
                    f"Keeping the previous blocks; cannot read {self._store.directory}: {error}"
                )
            self._has_failed = True
        self._poll_time = time.monotonic()
        return self._rules
