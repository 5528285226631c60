"""One process-wide context for blocks that nest, or that overlap in several threads."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class SharedContext:
    """Enters a context when the first block starts, and exits it when the last one ends."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[None]]) -> None:
        """Stores `create_context`, which is called whenever a block starts while no other is active."""
        self._create_context = create_context
        self._lock = threading.Lock()
        self._holder_count = 0
        self._exit_stack = ExitStack()

    def __enter__(self) -> None:
        """Starts a block."""
        with self._lock:
            if self._holder_count == 0:
                self._exit_stack.enter_context(self._create_context())
            self._holder_count += 1

    def __exit__(self, *_: object) -> None:
        """Ends a block."""
        with self._lock:
            self._holder_count -= 1
            if self._holder_count == 0:
                self._exit_stack.close()
