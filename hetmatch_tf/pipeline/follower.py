"""The output directory of a follower: a training worker other than the chief. A follower never writes."""

import time
from collections.abc import Callable
from typing import TypeVar

from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.pipeline.output_directory import BuildFunction, OutputDirectory, log_stage_status
from hetmatch_tf.registry.lock import DirectoryLock

CHIEF_TIMEOUT_SECONDS = 600
_POLL_INTERVAL_SECONDS = 0.5

Result = TypeVar("Result")


class FollowerDirectory(OutputDirectory):
    """Computes the same fingerprints as the chief, and so knows whether the chief will train."""

    def _build_missing_stage(self, expected: Manifest, build: BuildFunction) -> Manifest:
        """Takes part in training, and waits for the chief to build any other stage."""
        if expected.kind != "train":
            return self._wait_for_stage(expected)
        build(self.create_scratch_path(expected.kind), expected.fingerprint)
        return expected

    def _wait_for_stage(self, expected: Manifest) -> Manifest:
        log_stage_status(expected.kind, "waiting for the chief")
        manifest = wait_for_chief(self.lock, lambda _: self.find_cached_manifest(expected))
        if manifest is None:
            raise OSError(
                f"No chief is writing {self.path}/{expected.kind}. Check the chief's output, "
                "and give every worker the same command, --logs and --out."
            )
        return manifest


def wait_for_chief(
    lock: DirectoryLock, find_result: Callable[[bool], Result | None], has_chief_started: bool = False
) -> Result | None:
    """Polls until the chief has written a result, or can no longer write it.

    Args:
        lock: The lock that the chief holds while it runs.
        find_result: Receives whether the chief holds the lock. Returns the result, or None to keep waiting.
        has_chief_started: Whether the chief is known to have taken the lock already.

    Returns:
        The result. None if the chief has exited without it, or has not started in `CHIEF_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + CHIEF_TIMEOUT_SECONDS
    while True:
        # The lease is read first, so a chief that finishes between the two reads is no failure.
        is_chief_alive = lock.read_lease_holder() is not None
        if (result := find_result(is_chief_alive)) is not None:
            return result
        if is_chief_alive:
            has_chief_started = True
        elif has_chief_started or time.monotonic() > deadline:
            return None
        time.sleep(_POLL_INTERVAL_SECONDS)
