"""The training loop.

The first phase trains on the training graph, and validation selects the best checkpoint. The second phase,
the refit, continues from that checkpoint on the full graph.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.memory import release_memory
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import FULL, TRAIN, Graph
from hetmatch_tf.model.base import seed_initializers
from hetmatch_tf.model.saving import copy_matching_weights, create_towers, infer_tower_spec, save_towers
from hetmatch_tf.model.towers import Towers
from hetmatch_tf.sample.groups import is_single_block
from hetmatch_tf.sample.job import VALIDATION
from hetmatch_tf.train import blocks
from hetmatch_tf.train.checkpoints import Checkpoints, HistoryEntry
from hetmatch_tf.train.early_stopping import find_stop_step
from hetmatch_tf.train.job import TrainingJob
from hetmatch_tf.train.objective import MatchingModel
from hetmatch_tf.train.optimizer import TowerOptimizer
from hetmatch_tf.train.schedule import Schedule
from hetmatch_tf.train.validation import RecallValidator, compute_mean_attention


class StepResult(NamedTuple):
    """The metrics of one step on all replicas.

    Attributes:
        loss: The mean loss of a positive pair.
        pair_count: The number of positive pairs.
    """

    loss: float
    pair_count: float


class Trainer:
    """Trains the towers. It sets no global seed and consumes no global random state.

    Args:
        job: The input and output directories.
        settings: The settings of the run.
        strategy: The distribution strategy. Every worker must create a trainer and call `run`.

    Attributes:
        block_paths: The block files of "train", "validation" and "full".
        schedule: The number of steps and their learning rates.
        towers: The towers, which are untrained or warm-started until `run` is called.
        optimizer: Their optimizer.
        validator: Measures their validation recall.
    """

    def __init__(self, job: TrainingJob, settings: Settings, strategy: tf.distribute.Strategy) -> None:
        self._job = job
        self._settings = settings
        self._strategy = strategy
        # Of several workers, only the chief validates and writes.
        self._is_chief = strategy.extended.should_checkpoint

        graph = Graph(job.graph_directory, TRAIN, job.encode_directory)
        self._graph = graph
        self.block_paths = {
            split: blocks.list_block_files(job.sample_directory, split) for split in (TRAIN, VALIDATION, FULL)
        }
        self.schedule = Schedule.from_graph(
            graph,
            settings,
            has_train_blocks=bool(self.block_paths[TRAIN]),
            has_full_blocks=bool(self.block_paths[FULL]),
        )
        # A single block holds every keyword, and the paper's sampled negatives have no correction.
        corrects_sampling = not is_single_block(graph, settings.sample) and not settings.train.negatives
        with strategy.scope():
            self.towers = self._create_towers(graph)
            self.optimizer = TowerOptimizer(self.towers.table_variables, settings.train)
            self._model = MatchingModel(self.towers, corrects_sampling)
            self._model.optimizer = self.optimizer
        self.validator = RecallValidator(
            self.towers,
            self.block_paths[VALIDATION],
            graph.text_vectors,
            within_category=settings.train.negatives > 0,
        )
        self._checkpoints = Checkpoints(
            job.checkpoint_directory, self.towers, self.optimizer, self.schedule.steps
        )

    def run(self) -> None:
        """Trains from the latest checkpoint, if any, and writes the output directory.

        It holds `train/` with the best towers of the first phase, `full/` with the refitted towers,
        `training.json` and `tensorboard/`.

        Raises:
            InputError: If the loss is not finite.
        """
        first_step = self._checkpoints.restore_latest()
        if first_step:
            progress.log_message(f"  resuming from step {first_step}")
        self._stop_if_converged()
        while first_step < self.schedule.total_steps:
            first_step = self._run_steps(first_step)
        self._synchronize_workers()
        if self._is_chief:
            self._write_outputs()

    def create_step_function(self, first_step: int) -> Callable[[float], StepResult]:
        """Creates the function that trains on successive examples.

        Args:
            first_step: The step whose example is read first.

        Returns:
            A function that takes a learning rate and runs the next step on every replica.
        """
        strategy = self._strategy
        examples = self._create_example_iterator(first_step)

        @tf.autograph.experimental.do_not_convert
        def run_replica_step(example: blocks.TrainingExample) -> tuple[tf.Tensor, tf.Tensor]:
            pair_count = tf.add_n([tf.shape(labels.positives)[0] for labels in example.labels.values()])
            return self._model.train_step(example)["loss"], tf.cast(pair_count, tf.float32)

        @tf.function(autograph=False)
        def run_distributed_step() -> tuple[tf.Tensor, tf.Tensor]:
            loss, pair_count = strategy.run(run_replica_step, (next(examples),))
            return strategy.reduce("SUM", loss, None), strategy.reduce("SUM", pair_count, None)

        # AddN accumulates into whichever input is released first, so ops that run concurrently round
        # differently from run to run. Sequential ops are deterministic, and each still uses all cores.
        is_single_cpu = strategy.num_replicas_in_sync == 1 and not tf.config.list_logical_devices("GPU")
        executor_type = "SINGLE_THREADED_EXECUTOR" if is_single_cpu else None

        def run_step(learning_rate: float) -> StepResult:
            self.optimizer.learning_rate.assign(learning_rate)
            with tf.experimental.function_executor_type(executor_type):
                loss, pair_count = run_distributed_step()
            return StepResult(float(loss), float(pair_count))

        return run_step

    def _create_towers(self, graph: Graph) -> Towers:
        spec = infer_tower_spec(graph, self._settings.sample.neighbours)
        with seed_initializers(self._settings.sample.seed):
            towers = create_towers(graph, spec, self._settings.towers)
        if self._job.warm_start_directories:
            towers_directory, graph_directory = self._job.warm_start_directories
            copy_matching_weights(towers, graph, towers_directory, Graph(graph_directory))
        return towers

    def _create_example_iterator(self, first_step: int) -> Iterator[blocks.TrainingExample]:
        seed = self._settings.sample.seed
        replica_count = self._strategy.num_replicas_in_sync
        paths = [
            *blocks.shuffle_epochs(self.block_paths[TRAIN], self.schedule.steps * replica_count, seed),
            *blocks.shuffle_epochs(self.block_paths[FULL], self.schedule.refit_steps * replica_count, seed),
        ]

        def create_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
            first_index = first_step * replica_count + context.input_pipeline_id
            indices = range(first_index, len(paths), context.num_input_pipelines)
            dataset = blocks.create_training_dataset(
                paths, indices, self.towers, self._settings.train, seed, self._graph
            )
            # For a finite dataset, a strategy needs an empty GraphTensor, which it cannot create.
            return dataset.repeat()

        return iter(self._strategy.distribute_datasets_from_function(create_worker_dataset))

    def _run_steps(self, first_step: int) -> int:
        """Trains until the schedule ends or early stopping shortens it. Returns the completed steps."""
        schedule = self.schedule
        checkpoint_steps = schedule.list_checkpoint_steps()
        run_step = self.create_step_function(first_step)
        progress_bar = progress.create_progress_bar(
            range(first_step, schedule.total_steps),
            "training",
            initial=first_step,
            total=schedule.total_steps,
        )

        results = []
        start_time = time.perf_counter()
        for step in progress_bar:
            if step == schedule.steps:
                # The refit starts from the best checkpoint, which the chief must have written.
                self._synchronize_workers()
                self._checkpoints.restore_best()
            result = run_step(schedule.get_learning_rate(step))
            if not math.isfinite(result.loss):
                raise InputError(
                    f"Training diverged at step {step}: the loss is {result.loss}. "
                    f"Lower --learning_rate ({schedule.settings.learning_rate}) and "
                    f"--table_rate ({schedule.settings.table_rate})."
                )
            results.append(result)
            progress_bar.set_postfix(loss=f"{result.loss:.3f}", refresh=False)
            if step + 1 not in checkpoint_steps:
                continue
            if self._is_chief:
                self._save_checkpoint(step + 1, results, time.perf_counter() - start_time)
            if self._stop_if_converged():
                return step + 1
            results = []
            start_time = time.perf_counter()
        return schedule.total_steps

    def _stop_if_converged(self) -> bool:
        """Shortens the schedule if the validation recall has converged. Returns whether it did."""
        if not self._settings.train.early_stopping:
            return False
        # All workers must stop at the same step, so they decide from the chief's history.
        self._synchronize_workers()
        self._checkpoints.read_history()
        stop_step = find_stop_step(self._checkpoints.history, self._settings.train.early_stopping)
        if stop_step is None or stop_step >= self.schedule.steps:
            return False
        self.schedule = self.schedule.truncate(stop_step)
        self._checkpoints.last_validated_step = stop_step
        return True

    def _save_checkpoint(self, step: int, results: list[StepResult], seconds: float) -> None:
        # The refit trains on the validation pairs, so it has no validation recall.
        recall = self.validator.compute_recall() if step <= self.schedule.steps else None
        entry = HistoryEntry(
            step=step,
            loss=sum(result.loss for result in results) / len(results),
            recall=recall,
            pairs=sum(result.pair_count for result in results),
            seconds=seconds,
        )
        release_memory()  # Saving copies the tables, on top of the heap that the steps have left.
        self._checkpoints.save_checkpoint(entry)

    def _synchronize_workers(self) -> None:
        """Blocks until every worker has called this method."""
        ones = self._strategy.run(lambda: tf.ones([]))
        self._strategy.reduce("SUM", ones, None).numpy()

    def _write_outputs(self) -> None:
        directory = self._job.output_directory
        if not self.schedule.refit_steps:
            self._checkpoints.restore_best()
        save_towers(self.towers, f"{directory}/{FULL}")
        self._write_metrics(f"{directory}/training.json")
        storage.copy_directory(self._checkpoints.tensorboard_directory, f"{directory}/tensorboard")

        # The ranker and the evaluation need towers that were not trained on the held-out pairs.
        if self.schedule.refit_steps:
            self._checkpoints.restore_best()
            save_towers(self.towers, f"{directory}/{TRAIN}")
        else:
            storage.copy_directory(f"{directory}/{FULL}", f"{directory}/{TRAIN}")

    def _write_metrics(self, path: str) -> None:
        attention = {}
        if self.block_paths[TRAIN]:
            (first_block,) = blocks.read_blocks(self.block_paths[TRAIN][:1], self._graph.text_vectors)
            attention = compute_mean_attention(self.towers, first_block)
        metrics = {
            "steps": self.schedule.steps,
            "best_step": self._checkpoints.best_step,
            "refit_steps": self.schedule.refit_steps,
            "history": self._checkpoints.history,
            "attention": attention,
        }
        storage.write_json(path, metrics)
