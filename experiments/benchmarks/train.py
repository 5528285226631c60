"""Compares training on blocks with training on one subgraph for each pair (the peer).

It reports the time to reach the same validation recall, and pairs/s. Both sides start from the same weights,
and share the layers, the masking, the optimizer and the validation. The peer's softmax is over the keywords
of its batch, corrected for their frequency, as TensorFlow Recommenders advises. Validation is not timed, and
neither is the peer's subgraph sampling.
"""

import functools
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from experiments.benchmarks.common import BenchmarkContext, BenchmarkResult, measure_seconds
from experiments.benchmarks.subgraphs import (
    Batch,
    SourceGraph,
    SubgraphModel,
    compile_function,
    convert_to_tensors,
)
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.tensorflow_imports import tf, tfrs
from hetmatch_tf.graph.store import TRAIN
from hetmatch_tf.sample.job import VALIDATION
from hetmatch_tf.train import blocks
from hetmatch_tf.train.job import TrainingJob
from hetmatch_tf.train.objective import compute_loss_weights
from hetmatch_tf.train.trainer import Trainer
from hetmatch_tf.train.validation import VALIDATION_TOP_K

PEER_SECONDS = 40
PEER_VALIDATION_COUNT = 8
# Within so short a time, the peer gains more from additional steps than from a larger batch.
PEER_PAIRS_PER_BATCH = 32
THROUGHPUT_STEP_COUNT = 20
# More examples than the peer can consume within its time budget.
_PEER_EXAMPLE_COUNT = 100_000


class Measurement(NamedTuple):
    """One point of a learning curve.

    Attributes:
        seconds: The training time so far.
        pair_count: The number of positive pairs so far.
        recall: The validation recall.
    """

    seconds: float
    pair_count: int
    recall: float


class BlockTraining:
    """HetMatch's own training step, after one warm-up step that changes no weight.

    Args:
        context: The benchmark's inputs.
    """

    def __init__(self, context: BenchmarkContext) -> None:
        self._trainer = _create_trainer(context)
        self._run_step = self._trainer.create_step_function(first_step=0)
        self._run_step(0.0)
        self._trainer.optimizer.reset_state()

    def train_to_recall(self, target_recall: float) -> Measurement:
        """Trains with the default schedule, and validates after every step.

        Args:
            target_recall: The validation recall at which to stop.

        Returns:
            The last measurement. Its recall is below `target_recall` if the schedule ended first.
        """
        schedule = self._trainer.schedule
        seconds = 0.0
        pair_count = 0
        recall = 0.0
        for step in range(schedule.steps):
            start_time = time.perf_counter()
            pair_count += int(self._run_step(schedule.get_learning_rate(step)).pair_count)
            seconds += time.perf_counter() - start_time
            recall = _compute_recall(self._trainer)
            if recall >= target_recall:
                break
        return Measurement(seconds, pair_count, recall)

    def measure_throughput(self) -> float:
        """Returns pairs/s over consecutive steps, so that the input pipeline cannot prefetch in a pause."""
        learning_rate = self._trainer.schedule.get_learning_rate(0)
        start_time = time.perf_counter()
        pair_count = sum(self._run_step(learning_rate).pair_count for _ in range(THROUGHPUT_STEP_COUNT))
        return pair_count / (time.perf_counter() - start_time)


class PairTraining:
    """The peer's training step, after one warm-up step that changes no weight.

    Args:
        context: The benchmark's inputs.
    """

    def __init__(self, context: BenchmarkContext) -> None:
        self._trainer = _create_trainer(context)
        self._model = SubgraphModel(self._trainer.towers)
        self._generator = np.random.default_rng(0)
        self._task = tfrs.tasks.Retrieval(remove_accidental_hits=True)
        # The task needs AutoGraph, and the rest of the step is traced without it.
        self._call_task = tf.autograph.to_graph(tfrs.tasks.Retrieval.call, recursive=False)

        paths = blocks.shuffle_epochs(self._trainer.block_paths[TRAIN], _PEER_EXAMPLE_COUNT, seed=0)
        examples = blocks.create_training_dataset(
            paths, range(len(paths)), self._trainer.towers, context.settings.train, seed=0
        )
        self._batches = filter(None, map(self._sample_batch, examples.repeat()))
        # The optimizer's learning rate is still 0.
        self._run_step = compile_function(self._train_on_batch, next(self._batches))
        self._trainer.optimizer.reset_state()

    def measure_learning_curve(self, budget_seconds: float) -> list[Measurement]:
        """Trains with the default learning rate schedule, scaled to a time budget.

        Args:
            budget_seconds: The total training time.

        Returns:
            A measurement of the untrained towers, followed by up to `PEER_VALIDATION_COUNT` others.
        """
        schedule = self._trainer.schedule
        curve = [Measurement(0.0, 0, _compute_recall(self._trainer))]
        seconds = 0.0
        pair_count = 0
        while seconds < budget_seconds:
            batch = next(self._batches)
            equivalent_step = int(schedule.steps * seconds / budget_seconds)
            self._trainer.optimizer.learning_rate.assign(schedule.get_learning_rate(equivalent_step))
            seconds += measure_seconds(functools.partial(self._run_step, batch))
            pair_count += len(batch["view_indices"])
            next_validation_seconds = budget_seconds * min(len(curve) / PEER_VALIDATION_COUNT, 1)
            if seconds >= next_validation_seconds:
                curve.append(Measurement(seconds, pair_count, _compute_recall(self._trainer)))
        return curve

    def _sample_batch(self, example: blocks.TrainingExample) -> Batch | None:
        """Samples some of an example's positives, each with its own subgraph of the masked block."""
        positives, visible_keys = _collect_pairs(example)
        if not len(positives):
            return None
        selected = self._generator.permutation(positives)[:PEER_PAIRS_PER_BATCH]
        # Sorting by node puts the ads before the items.
        nodes, keywords, view_indices = selected[np.argsort(selected[:, 0])].T

        source = SourceGraph.from_block(example.block)
        ad_count = len(source.numeric_features["ad"]["id"])
        subgraph_indices = np.arange(len(nodes))
        is_ad = nodes < ad_count
        roots = {
            "ad": (subgraph_indices[is_ad], nodes[is_ad]),
            "item": (subgraph_indices[~is_ad], nodes[~is_ad] - ad_count),
            "keyword": (subgraph_indices, keywords),
        }
        batch = self._model.sample_batch(source, roots)

        keyword_frequencies = np.bincount(positives[:, 1]) / len(positives)
        is_visible = np.isin(_encode_pairs(nodes[:, None], keywords), visible_keys)
        batch["view_indices"] = view_indices
        batch["keyword_ids"] = source.numeric_features["keyword"]["id"][keywords]
        batch["sampling_probabilities"] = keyword_frequencies[keywords].astype(np.float32)
        batch["score_mask"] = ~is_visible | np.eye(len(nodes), dtype=bool)
        return convert_to_tensors(batch)

    def _train_on_batch(self, batch: Batch) -> tf.Tensor:
        towers = self._trainer.towers
        loss_weights = compute_loss_weights(towers.get_view_weights())
        pair_weights = tf.gather(list(loss_weights.values()), batch["view_indices"])
        with tf.GradientTape() as tape:
            states = self._model.compute_root_states(batch)
            query_states = tf.concat([states["ad"], towers.compute_isolated_states(states["item"])], 0)
            view_queries = [towers.compute_view_queries(view, query_states) for view in loss_weights]
            view_indicators = tf.one_hot(batch["view_indices"], len(loss_weights))
            loss = self._call_task(
                self._task,
                tf.einsum("pvd,pv->pd", tf.stack(view_queries, 1), view_indicators),
                towers.compute_keys(states["keyword"], batch["keyword_ids"]),
                sample_weight=pair_weights / tf.reduce_sum(pair_weights),
                candidate_sampling_probability=batch["sampling_probabilities"],
                candidate_ids=batch["keyword_ids"],
                score_mask=batch["score_mask"],
                compute_metrics=False,
            )
        gradients = tape.gradient(loss, towers.trainable_variables)
        self._trainer.optimizer.apply_gradients(zip(gradients, towers.trainable_variables, strict=True))
        return loss


def run_benchmark(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Runs both trainings.

    Args:
        context: The benchmark's inputs.

    Yields:
        The time to reach the peer's best recall, and then pairs/s.

    Raises:
        InputError: If the logs are too small to train on and validate.
    """
    peer_name = "one subgraph per pair"
    peer_curve = PairTraining(context).measure_learning_curve(PEER_SECONDS * context.effort)
    peer_best = max(peer_curve, key=lambda measurement: measurement.recall)
    peer_last = peer_curve[-1]
    training = BlockTraining(context)
    ours = training.train_to_recall(peer_best.recall)

    yield BenchmarkResult(
        "train, to the same recall",
        peer_name,
        ours.seconds if ours.recall >= peer_best.recall else None,
        peer_best.seconds or None,
        "s",
        f"Recall@{VALIDATION_TOP_K} is {peer_curve[0].recall:.3f} untrained. The peer's best in "
        f"{peer_last.seconds:.0f} s is {peer_best.recall:.3f}, after {peer_best.pair_count:,} pairs; "
        f"ours has {ours.recall:.3f} after {ours.pair_count:,}. Neither is the recall of a full training.",
    )
    yield BenchmarkResult(
        "train",
        peer_name,
        training.measure_throughput(),
        peer_last.pair_count / peer_last.seconds,
        "pairs/s",
        f"The peer has {PEER_PAIRS_PER_BATCH} pairs per batch, and its sampling is not counted.",
    )


def _create_trainer(context: BenchmarkContext) -> Trainer:
    job = TrainingJob(
        graph_directory=context.prepare_graph(),
        sample_directory=context.prepare_blocks(),
        output_directory=f"{context.scratch_directory}/train",
        checkpoint_directory=f"{context.scratch_directory}/checkpoints",
    )
    trainer = Trainer(job, context.settings, tf.distribute.get_strategy())
    if not (trainer.schedule.steps and trainer.block_paths[VALIDATION]):
        raise InputError(f"The logs in {context.logs_directory} are too small to train on and validate.")
    return trainer


def _compute_recall(trainer: Trainer) -> float:
    return trainer.validator.compute_recall() or 0.0


def _collect_pairs(example: blocks.TrainingExample) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positives as rows of (node, keyword, view index), and the keys of the visible pairs."""
    positive_lists = []
    visible_key_lists = []
    for view_index, labels in enumerate(example.labels.values()):
        query_nodes = labels.query_nodes.numpy().astype(np.int64)
        positives = labels.positives.numpy()
        visible = labels.visible.numpy()
        view_indices = np.full(len(positives), view_index)
        positive_lists.append(np.column_stack([query_nodes[positives[:, 0]], positives[:, 1], view_indices]))
        visible_key_lists.append(_encode_pairs(query_nodes[visible[:, 0]], visible[:, 1]))
    return np.concatenate(positive_lists), np.concatenate(visible_key_lists)


def _encode_pairs(nodes: np.ndarray, keywords: np.ndarray) -> np.ndarray:
    """Packs each int64 node and its keyword into one key."""
    return nodes << 32 | keywords
