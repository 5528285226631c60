"""A preload script for Dask workers. It logs file accesses, and kills its worker when the test asks."""

import os
import re
import signal
import sys
from pathlib import Path


def dask_setup(worker):
    directory = Path(os.environ["PROBE_DIRECTORY"])
    log_descriptor = os.open(directory / f"{worker.name}.events", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    kill_pattern_path = directory / f"{worker.name}.kill_pattern"

    def record_event(event, arguments):
        if event == "os.rename":
            target_path = str(arguments[1])
            if kill_pattern_path.exists() and re.search(kill_pattern_path.read_text(), target_path):
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(log_descriptor, f"wrote {target_path}\n".encode())
        elif event == "open":
            os.write(log_descriptor, f"opened {arguments[0]}\n".encode())

    sys.addaudithook(record_event)
