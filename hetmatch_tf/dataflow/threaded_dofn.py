"""Uses all of a worker's cores on runners that pass it the tasks of a bundle one at a time."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from hetmatch_tf.core.memory import limit_mapped_memory
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.dataflow.runner import beam

# Each task holds a shard in memory, and Polars already spreads parts of a task over all cores.
MAX_CONCURRENT_TASKS = 4


class ThreadedDoFn(beam.DoFn):
    """Collects the tasks of a bundle, and processes them on a thread pool when the bundle ends.

    Beam's own multi-threaded mode is not used, because it opens unauthenticated ports.
    """

    def process_task(self, task: Any) -> Iterable[Any]:
        """Processes one task. Subclasses implement this, and it must be thread-safe.

        Args:
            task: An element of the input PCollection.

        Returns:
            The task's output elements.
        """
        raise NotImplementedError

    def start_bundle(self) -> None:
        """Starts an empty task queue."""
        self._queued_tasks: list[Any] = []

    def process(self, task: Any) -> None:
        """Queues a task for `finish_bundle`.

        Args:
            task: An element of the bundle.
        """
        self._queued_tasks.append(task)

    def finish_bundle(self) -> Iterator[Any]:
        """Processes the queued tasks, and yields their outputs as windowed values."""
        with limit_mapped_memory():
            results = list(map_in_threads(self._collect_outputs, self._queued_tasks, MAX_CONCURRENT_TASKS))
        for output in itertools.chain.from_iterable(results):
            yield beam.window.GlobalWindows.windowed_value(output)

    def _collect_outputs(self, task: Any) -> list[Any]:
        """`process_task` may be a generator, which must run on the pool's thread."""
        return list(self.process_task(task))
