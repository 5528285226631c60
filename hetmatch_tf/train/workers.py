"""Trains in this process, or on the workers that `TF_CONFIG` names.

TensorFlow must create a multi-worker strategy before any other op, and from then on one worker's exit fails
the others. So each worker trains in a child process, which runs this module and exits after training.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import traceback
from dataclasses import dataclass
from pathlib import Path

from hetmatch_tf.core import progress
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.train.job import TrainingJob

_FAILURE_EXIT_CODE = 1
_INPUT_ERROR_EXIT_CODE = 2
_EXAMPLE_TF_CONFIG = (
    '{"cluster": {"worker": ["host0:2222", "host1:2222"]}, "task": {"type": "worker", "index": 0}}'
)


@dataclass(frozen=True)
class WorkerRole:
    """The role of this process in training.

    Attributes:
        worker_count: The number of workers, including the chief.
        is_chief: Whether this process writes the output directory.
    """

    worker_count: int = 1
    is_chief: bool = True


def get_worker_role() -> WorkerRole:
    """Reads this process's role from the environment variable `TF_CONFIG`.

    Returns:
        The role. The chief is the task of type `chief`, or else the first worker. Without a cluster, this
        process is the only worker.

    Raises:
        InputError: If `TF_CONFIG` is malformed, has other task types, or does not include this task.
    """
    tf_config = os.environ.get("TF_CONFIG") or "{}"
    try:
        return _parse_worker_role(tf_config)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            "TF_CONFIG must name only a chief and workers, and this task among them, as in "
            f"{_EXAMPLE_TF_CONFIG}. Received: {tf_config}"
        ) from error


def run_training(job: TrainingJob, settings: Settings) -> None:
    """Trains the towers, together with the other workers if `TF_CONFIG` names any.

    Args:
        job: The input and output directories.
        settings: The settings of the run.

    Raises:
        InputError: If `TF_CONFIG` is invalid or training diverges.
        OSError: If a worker fails. Training resumes when all workers are started again.
    """
    worker_count = get_worker_role().worker_count
    if worker_count > 1:
        progress.log_message(f"  training starts when all {worker_count} workers have joined")
        _train_in_child_process(job, settings)
        return

    # Imported here, so that reading the role does not load TensorFlow.
    from hetmatch_tf.core.tensorflow_imports import tf
    from hetmatch_tf.train.trainer import Trainer

    # The default strategy uses the first GPU, if there is one.
    Trainer(job, settings, tf.distribute.get_strategy()).run()


def _parse_worker_role(tf_config: str) -> WorkerRole:
    config = json.loads(tf_config)
    cluster = config.get("cluster")
    if not cluster:
        return WorkerRole()
    if not cluster.keys() <= {"chief", "worker"}:
        raise ValueError(f"Unsupported task types: {sorted(cluster)}")
    task_type = config["task"]["type"]
    task_index = int(config["task"]["index"])
    if not 0 <= task_index < len(cluster[task_type]):
        raise ValueError(f"The cluster has no {task_type} with index {task_index}")
    chief_type = "chief" if "chief" in cluster else "worker"
    worker_count = sum(len(addresses) for addresses in cluster.values())
    return WorkerRole(worker_count, is_chief=task_type == chief_type and task_index == 0)


def _train_in_child_process(job: TrainingJob, settings: Settings) -> None:
    with tempfile.NamedTemporaryFile("r") as error_file:
        arguments = json.dumps([dataclasses.asdict(job), settings.to_flat_dict(), error_file.name])
        command = [sys.executable, "-P", "-m", __name__, arguments]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
            exit_code = child.wait()
        error_message = error_file.read()
    if exit_code == _INPUT_ERROR_EXIT_CODE:
        raise InputError(error_message)
    if exit_code:
        cause = error_message or "a worker was lost"
        raise OSError(f"Training stopped: {cause}. Start all workers again to resume it.")


def _exit_with_parent() -> None:
    """Exits when the parent closes stdin, because the parent holds the lock of the output directory."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(_FAILURE_EXIT_CODE)


def _run_child_process(arguments: str) -> None:
    job_values, settings_values, error_path = json.loads(arguments)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    from hetmatch_tf.core.process import silence_native_logs
    from hetmatch_tf.core.tensorflow_imports import tf

    with silence_native_logs():
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    # Imported after the strategy exists, because an import may run an op.
    from hetmatch_tf.train.trainer import Trainer

    try:
        Trainer(TrainingJob(**job_values), Settings.from_values(**settings_values), strategy).run()
    except Exception as error:
        if not isinstance(error, InputError | OSError | tf.errors.OpError):
            traceback.print_exc()
        Path(error_path).write_text(str(error))
        # A normal exit would wait for workers that may have failed.
        os._exit(_INPUT_ERROR_EXIT_CODE if isinstance(error, InputError) else _FAILURE_EXIT_CODE)


if __name__ == "__main__":
    _run_child_process(sys.argv[1])
