"""The child process of `jobs.run_worker`, which runs one task at a low priority under resource limits.

Usage: python -m hetmatch_tf.serve.audits.worker JOB_DIRECTORY MAX_MEMORY_BYTES

It must be the leader of a process group, which it kills when its standard input closes.
"""

import os
import resource
import signal
import sys
import threading
from pathlib import Path

# A tenth of the server's CPU weight. At the lowest priority, an audit on a busy machine would time out.
_NICE_INCREMENT = 10


def _exit_with_server() -> None:
    """The server never writes to the pipe, so the read returns only when the server has exited."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


def _limit_resources(max_memory_bytes: int) -> None:
    os.nice(_NICE_INCREMENT)
    inherited_limit, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if inherited_limit == resource.RLIM_INFINITY or inherited_limit > max_memory_bytes:
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, max_memory_bytes))
    # A core dump would copy the user's data out of the private directory.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


if __name__ == "__main__":
    _limit_resources(int(sys.argv[2]))
    threading.Thread(target=_exit_with_server, daemon=True).start()

    # Imported last, because a thread inherits the priority that is set when it starts.
    from hetmatch_tf.serve.audits.tasks import run_task

    run_task(Path(sys.argv[1]))
