"""Stores what an interrupted training resumes from: its latest state, its best weights and its history."""

from typing import TypedDict

from hetmatch_tf.core import storage
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.model.saving import load_weights, save_weights
from hetmatch_tf.model.towers import Towers
from hetmatch_tf.train.optimizer import TowerOptimizer
from hetmatch_tf.train.validation import VALIDATION_TOP_K


class HistoryEntry(TypedDict):
    """The metrics of one checkpoint, as stored in `history.json` and `metrics.json`.

    Attributes:
        step: The number of completed steps.
        loss: The mean loss since the previous checkpoint.
        recall: The validation recall. None during the refit, or if there are no validation pairs.
        pairs: The number of positive pairs since the previous checkpoint.
        seconds: The training time since the previous checkpoint.
    """

    step: int
    loss: float
    recall: float | None
    pairs: float
    seconds: float


class Checkpoints:
    """Saves and restores checkpoints.

    `history.json` is written last and identifies the other files, so the directory holds a complete
    checkpoint whenever the process is killed.

    Args:
        directory: The checkpoint directory.
        towers: The towers to save and restore.
        optimizer: Their optimizer.
        last_validated_step: The end of the first phase. A later checkpoint is never the best one.

    Attributes:
        history: One entry for each checkpoint, in step order.
        last_validated_step: The argument. Early stopping lowers it.
    """

    def __init__(
        self, directory: str, towers: Towers, optimizer: TowerOptimizer, last_validated_step: int
    ) -> None:
        self._directory = directory
        self._towers = towers
        self.last_validated_step = last_validated_step
        self._checkpoint = tf.train.Checkpoint(towers=towers, **optimizer.get_checkpoint_items())
        self.history: list[HistoryEntry] = []

    @property
    def best_step(self) -> int | None:
        """The step with the highest validation recall, and the latest of ties. None without checkpoints."""
        entries = [entry for entry in self.history if entry["step"] <= self.last_validated_step]
        if not entries:
            return None
        return max(entries, key=lambda entry: (entry["recall"] or 0, entry["step"]))["step"]

    @property
    def tensorboard_directory(self) -> str:
        """The directory of the TensorBoard event files."""
        return f"{self._directory}/tensorboard"

    def restore_latest(self) -> int:
        """Restores the towers and the optimizer, and returns their number of completed steps, or 0."""
        self.read_history()
        if not self.history:
            return 0
        step = self.history[-1]["step"]
        state_directory = storage.get_local_copy(f"{self._directory}/state-{step}")
        # Adam creates its variables at the first step, which a completed run never takes.
        self._checkpoint.read(f"{state_directory}/state").expect_partial()
        return step

    def restore_best(self) -> None:
        """Restores the towers' weights of `best_step`, if there is one."""
        self.read_history()
        if self.best_step is not None:
            load_weights(self._towers, storage.get_local_copy(f"{self._directory}/best-{self.best_step}"))

    def save_checkpoint(self, entry: HistoryEntry) -> None:
        """Saves the current state, and deletes the checkpoints that are neither the latest nor the best.

        Args:
            entry: The metrics of the current state.
        """
        step = entry["step"]
        self.history.append(entry)
        if self.best_step == step:
            save_weights(self._towers, f"{self._directory}/best-{step}")
        with storage.create_local_output(f"{self._directory}/state-{step}") as state_directory:
            self._checkpoint.write(f"{state_directory}/state")
        self._write_summaries(entry)
        storage.write_json(f"{self._directory}/history.json", self.history)

        retained_names = {f"state-{step}", f"best-{self.best_step}"}
        for name in storage.list_names(self._directory):
            if name.startswith(("state-", "best-")) and name not in retained_names:
                storage.remove_directory(f"{self._directory}/{name}")

    def read_history(self) -> None:
        """Loads `history`, which another worker may have written."""
        path = f"{self._directory}/history.json"
        self.history = storage.read_json(path) if storage.path_exists(path) else []

    def _write_summaries(self, entry: HistoryEntry) -> None:
        with storage.create_local_output(self.tensorboard_directory) as log_directory:
            writer = tf.summary.create_file_writer(log_directory)
            with writer.as_default(entry["step"]):
                tf.summary.scalar("loss", entry["loss"])
                if entry["recall"] is not None:
                    tf.summary.scalar(f"validation_recall_at_{VALIDATION_TOP_K}", entry["recall"])
            writer.close()
