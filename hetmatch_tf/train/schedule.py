"""The number of training steps and the learning rate of each."""

import math
from dataclasses import dataclass, replace
from typing import Self

from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.core.settings import Settings, TrainSettings
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.sample.groups import is_single_block

# With fewer ad-keyword edges than this, the towers keep their initial weights unless `steps` is set.
MIN_EDGES = 200
MIN_STEPS = 40
MAX_STEPS = 20_000
# A step on a single block computes every node, so a smaller graph can afford more steps.
MAX_SINGLE_BLOCK_STEPS = 80
_SINGLE_BLOCK_NODE_VISITS = 1_200_000
# Any graph gets this many epochs, and some steps more for the layers that all nodes share.
_EPOCH_COUNT = 1.4
_EXTRA_STEPS = 25
# Where ads have many keywords, the graph layers go on improving after those epochs.
_STEPS_PER_ROOT_EDGE = 0.16
_WARM_UP_STEPS = 5
_REFIT_RATE_FACTOR = 0.5
# The number of checkpoints in the first phase, or within `early_stopping` steps. The refit has one.
_VALIDATION_COUNT = 5
# A checkpoint takes as long as about five steps, so a short default schedule has fewer, but at least two.
_MIN_STEPS_PER_VALIDATION = 40


def compute_default_steps(graph: Graph, settings: Settings) -> int:
    """Derives the number of training steps from the size of the graph.

    Args:
        graph: The training graph.
        settings: The source of `block_nodes`, `batch_ads` and `early_stopping`, with which the result is the
            limit.

    Returns:
        A number from `MIN_STEPS` to `MAX_STEPS`, or 0 if the graph has fewer than `MIN_EDGES` edges.
    """
    links = graph.get_edges("ad_link")
    if len(links.values) < MIN_EDGES:
        return 0
    if settings.train.early_stopping:
        return MAX_STEPS
    ad_count = int((links.lengths > 0).sum())
    steps = _EXTRA_STEPS + _EPOCH_COUNT * ad_count / settings.train.batch_ads
    steps = max(steps, _STEPS_PER_ROOT_EDGE * math.sqrt(len(links.values)))
    if is_single_block(graph, settings.sample):
        node_count = sum(graph.counts[node_type] for node_type in NODE_TYPES)
        steps = max(steps, min(_SINGLE_BLOCK_NODE_VISITS / node_count, MAX_SINGLE_BLOCK_STEPS))
    return min(max(MIN_STEPS, math.ceil(steps)), MAX_STEPS)


@dataclass(frozen=True)
class Schedule:
    """The two phases of training.

    Attributes:
        steps: The number of steps on the training graph.
        refit_steps: The number of further steps on the full graph.
        settings: The source of the peak learning rate, `decay` and `early_stopping`.
    """

    steps: int
    refit_steps: int
    settings: TrainSettings

    @classmethod
    def from_graph(
        cls, graph: Graph, settings: Settings, has_train_blocks: bool, has_full_blocks: bool
    ) -> Self:
        """Creates the schedule of a graph.

        Args:
            graph: The training graph.
            settings: The settings of the run.
            has_train_blocks: Whether there are blocks of the training graph. Without them there is no step.
            has_full_blocks: Whether there are blocks of the full graph. Without them there is no refit.

        Returns:
            The schedule.
        """
        if not has_train_blocks:
            return cls(0, 0, settings.train)
        steps = settings.train.steps or compute_default_steps(graph, settings)
        refit_steps = round(steps * settings.train.refit) if has_full_blocks else 0
        return cls(steps, refit_steps, settings.train)

    @property
    def total_steps(self) -> int:
        """The number of steps of both phases."""
        return self.steps + self.refit_steps

    def list_checkpoint_steps(self) -> set[int]:
        """Returns the numbers of completed steps after which a checkpoint is saved."""
        period = min(self.settings.early_stopping or self.steps, self.steps)
        count_per_period = _VALIDATION_COUNT
        if not (self.settings.early_stopping or self.settings.steps):
            count_per_period = min(max(period // _MIN_STEPS_PER_VALIDATION, 2), _VALIDATION_COUNT)
        count = self.steps * count_per_period // period
        steps = {math.ceil(period * (index + 1) / count_per_period) for index in range(count)}
        return steps | {self.steps, self.total_steps}

    def truncate(self, steps: int) -> Self:
        """Ends the first phase early, and shortens the refit in proportion.

        Args:
            steps: The new length of the first phase.

        Returns:
            The shorter schedule.
        """
        refit_steps = round(steps * self.settings.refit) if self.refit_steps else 0
        return replace(self, steps=steps, refit_steps=refit_steps)

    def get_learning_rate(self, step: int) -> float:
        """Returns the learning rate of a step.

        Args:
            step: An index below `total_steps`.

        Returns:
            Without `decay`, the peak rate. With it, the rate warms up linearly and then decays linearly to
            zero. The refit restarts at half the peak rate and decays to zero again.
        """
        peak_rate = self.settings.learning_rate
        if not self.settings.decay:
            return peak_rate
        if step < self.steps:
            warm_up_factor = (step + 1) / _WARM_UP_STEPS
            decay_factor = 1 - step / self.steps
            return peak_rate * min(warm_up_factor, decay_factor)
        refit_fraction = (step - self.steps) / self.refit_steps
        return peak_rate * _REFIT_RATE_FACTOR * (1 - refit_fraction)
