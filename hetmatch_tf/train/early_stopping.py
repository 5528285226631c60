"""Decides when the validation recall has converged."""

from collections.abc import Sequence

from hetmatch_tf.train.checkpoints import HistoryEntry

# A smaller gain is within the noise between checkpoints, and would prolong training without end.
MIN_RECALL_GAIN = 0.002


def find_stop_step(history: Sequence[HistoryEntry], early_stopping_steps: int) -> int | None:
    """Finds the checkpoint at which the first phase of training ends.

    Args:
        history: The checkpoints so far, in step order.
        early_stopping_steps: The number of steps without a gain of `MIN_RECALL_GAIN` that ends training.
            0 never ends it.

    Returns:
        The step of that checkpoint, or None if training has not converged.
    """
    if not early_stopping_steps:
        return None
    best_recall = -1.0
    gain_step = 0
    for entry in history:
        recall = entry["recall"] or 0.0
        if recall >= best_recall + MIN_RECALL_GAIN:
            best_recall = recall
            gain_step = entry["step"]
        elif entry["step"] - gain_step >= early_stopping_steps:
            return entry["step"]
    return None
