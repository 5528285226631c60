"""Runs tasks on a thread pool."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

_PENDING_TASKS_PER_THREAD = 2


@functools.cache
def get_cpu_count() -> int:
    """Returns the number of CPUs that this process may use, given its affinity and its container's quota."""
    # Imported here, so that `--help` does not pay for it.
    import joblib

    return joblib.cpu_count()


def map_in_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], max_threads: int = 256
) -> Iterator[Result]:
    """Applies a function to each task, with one thread for each CPU.

    This helps only if `function` releases the GIL, as kernels, NumPy, Polars and TensorFlow do. Only a few
    results are computed ahead of the consumer, so memory does not grow with the number of tasks.

    Args:
        function: A thread-safe function of one task.
        tasks: The tasks. They are read lazily.
        max_threads: The maximum number of threads.

    Yields:
        The results, in the order of `tasks`.
    """
    thread_count = min(get_cpu_count(), max_threads)
    # BLAS's own threads would busy-wait while ours wait for a CPU.
    with ThreadPoolExecutor(thread_count) as pool, _get_blas_controller().limit(limits=1):
        pending: deque[Future[Result]] = deque()
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > _PENDING_TASKS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_concurrently(*functions: Callable[[], Any]) -> list[Any]:
    """Calls independent functions as `map_in_threads` does, and returns their results in order."""
    return list(map_in_threads(lambda function: function(), functions))


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    """Cached, because finding the loaded libraries takes longer than a small job does."""
    return ThreadpoolController().select(user_api="blas")
