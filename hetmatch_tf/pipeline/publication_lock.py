"""The lock of `serving/`, `suggestions/` and the set of versions.

A run holds the output directory's lock for hours, and `hetmatch block` cannot wait for it. Publishing
therefore has a lock and scratch space of its own.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from hetmatch_tf.core import storage
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.registry.blocks import wait_for_lock

PUBLICATION = ".publication"
_SCRATCH_DIRECTORY = f"{PUBLICATION}/work"


@contextmanager
def lock_publication(output_path: str) -> Iterator[None]:
    """Waits until no other command publishes or changes the set of versions, and excludes the others.

    Args:
        output_path: The resolved path of an output directory.

    Yields:
        None, once the lock is held.
    """
    with wait_for_lock(f"{output_path}/{PUBLICATION}"):
        try:
            yield
        finally:
            storage.remove_directory(f"{output_path}/{_SCRATCH_DIRECTORY}")


class PublicationDirectory(OutputDirectory):
    """An output directory with scratch space that a concurrent run does not clear."""

    def create_scratch_path(self, name: str) -> str:
        """Chooses an unused path, which is deleted when the publication lock is released.

        Args:
            name: The prefix of the path's last component.

        Returns:
            A path that does not exist yet.
        """
        return f"{self.path}/{_SCRATCH_DIRECTORY}/{os.path.basename(super().create_scratch_path(name))}"
