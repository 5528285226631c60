"""Runs trials. A trial trains and evaluates one experiment with one seed; only its result is stored."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from hetmatch_tf.compare.classical import CLASSICAL_METHODS
from hetmatch_tf.compare.experiments import Experiment
from hetmatch_tf.compare.intervals import MetricSample, collect_samples
from hetmatch_tf.compare.metrics import compute_list_ranks, compute_metrics, compute_tower_ranks
from hetmatch_tf.compare.results import ExperimentResult, TrialResult
from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.evaluate.recall import get_validation_pairs
from hetmatch_tf.evaluate.stage import create_suggestion_method
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.stages import Stages, get_fingerprints
from hetmatch_tf.recommender import Recommender
from hetmatch_tf.report.samples import sample_suggestions

_RANKS_FILE_NAME = "ranks.parquet"


class TrialRunner:
    """Runs trials, and caches their results under `results/` in the comparison's output directory.

    All trials run the stages of `hetmatch run` in one working directory, so each reuses the stages that it
    has in common with the previous trial.

    Attributes:
        graph: The training variant of the graph.
        pairs: The validation pairs that every trial is evaluated on.
    """

    def __init__(self, stages: Stages, beam_options: Sequence[str]) -> None:
        """Runs the graph stage, unless it is up to date.

        Args:
            stages: The stages of the comparison's output directory. The caller must hold its lock.
            beam_options: The Beam flags for the stages of each trial.
        """
        self._output_directory = stages.output_directory
        self._beam_options = beam_options
        self._input_fingerprints = get_fingerprints([stages.run_stage("graph")])
        # As a checkpoint directory, it survives an interruption and is deleted when the comparison completes.
        self._working_directory = OutputDirectory(self._output_directory.get_checkpoint_directory("trials"))
        self.graph = Graph(stages.get_path("graph"), TRAIN)
        self.pairs = get_validation_pairs(self.graph)

    def run_experiments(
        self, experiments: Sequence[Experiment], seeds: Sequence[int]
    ) -> list[ExperimentResult]:
        """Runs all trials, seed by seed, so that an interrupted comparison has every method's first seeds.

        Args:
            experiments: The result of `plan_experiments`.
            seeds: The random seeds. A deterministic method uses only the first.

        Returns:
            One result for each experiment, in order.
        """
        runnable = [each for each in experiments if not each.unsupported_reason and not each.duplicate_of]
        schedule = [
            (experiment, seed)
            for seed in seeds
            for experiment in runnable
            if seed == seeds[0] or _is_stochastic(experiment)
        ]
        progress.log_message(
            f"{len(schedule)} results to compute or reuse, on {len(self.pairs):,} held-out pairs"
        )
        trials: dict[tuple[str, str], dict[int, TrialResult]] = {}
        for experiment, seed in schedule:
            trials.setdefault(_get_result_key(experiment), {})[seed] = self.run_trial(experiment, seed)
        self._output_directory.drop_checkpoints()

        results = []
        for experiment in experiments:
            trials_by_seed = trials.get(_get_result_key(experiment), {})
            samples = self._read_samples(experiment, trials_by_seed)
            results.append(ExperimentResult(experiment, list(trials_by_seed.values()), samples))
        return results

    def run_trial(self, experiment: Experiment, seed: int) -> TrialResult:
        """Runs one trial, unless its result is already stored for the same graph and settings.

        Args:
            experiment: A supported experiment.
            seed: The random seed.

        Returns:
            The result, including `seconds`.
        """
        stage_name = _get_stage_name(experiment, seed)
        if experiment.settings is None:
            run_classical_trial = functools.partial(self._run_classical_trial, experiment.method.name, seed)
            return self._load_or_compute(stage_name, {}, run_classical_trial)
        settings = replace(experiment.settings, sample=replace(experiment.settings.sample, seed=seed))
        stage_settings = settings.to_flat_dict("encode", "sample", "towers", "train", "rank")
        run_trained_trial = functools.partial(self._run_trained_trial, settings)
        return self._load_or_compute(stage_name, stage_settings, run_trained_trial)

    def _read_samples(
        self, experiment: Experiment, trials_by_seed: Mapping[int, TrialResult]
    ) -> dict[str, MetricSample]:
        if not trials_by_seed or any("failed" in trial for trial in trials_by_seed.values()):
            return {}
        stage_names = [_get_stage_name(experiment, seed) for seed in trials_by_seed]
        paths = [f"{self._output_directory.path}/{name}/{_RANKS_FILE_NAME}" for name in stage_names]
        return collect_samples([storage.read_table(path) for path in paths], self.pairs)

    def _store_ranks(self, ranks: pl.DataFrame, directory: str) -> TrialResult:
        """Stores the ranks, from which the intervals are computed, and returns their metrics."""
        storage.write_table(f"{directory}/{_RANKS_FILE_NAME}", ranks)
        return {"figures": compute_metrics(ranks, self.pairs)}

    def _load_or_compute(
        self,
        stage_name: str,
        stage_settings: dict[str, Any],
        compute_result: Callable[[str], Mapping[str, Any]],
    ) -> Any:
        """Caches the JSON object of `compute_result(directory)` as a stage, and adds its `seconds`."""

        def write_result(directory: str, _fingerprint: str) -> None:
            storage.write_json(f"{directory}/result.json", compute_result(directory))

        manifest = self._output_directory.build_stage(
            stage_name, stage_settings, self._input_fingerprints, write_result
        )
        result = storage.read_json(f"{self._output_directory.path}/{stage_name}/result.json")
        return result | {"seconds": manifest.seconds}

    def _run_classical_trial(self, method_name: str, seed: int, directory: str) -> TrialResult:
        hyperparameters = self._tune_classical_method(method_name)
        create_method = CLASSICAL_METHODS[method_name].fit_graph(self.graph, seed, hyperparameters)
        result = self._store_ranks(compute_list_ranks(create_method, self.pairs, self.graph), directory)
        description = ", ".join(f"{name} {value:g}" for name, value in hyperparameters.items())
        return result | {"note": f"Tuned to {description}." if hyperparameters else ""}

    def _tune_classical_method(self, method_name: str) -> dict[str, float]:
        """Returns the best hyperparameters. They are cached, so all seeds share one search."""
        method = CLASSICAL_METHODS[method_name]
        if not method.search_space:
            return {}
        # Lists, because the stage's settings are compared with the JSON in its manifest.
        search_space = {name: list(values) for name, values in method.search_space.items()}
        tuning = self._load_or_compute(
            f"results/tuning/{method_name}",
            search_space,
            lambda _directory: {"best": method.tune_hyperparameters(self.graph)},
        )
        return tuning["best"]

    def _run_trained_trial(self, settings: Settings, directory: str) -> TrialResult:
        stages = Stages(None, self._working_directory, settings, self._beam_options)
        stages.adopt_stages(self._output_directory.path, "graph")
        stages.graph_variants = (TRAIN,)
        try:
            stages.run_stage("train")
        except InputError as error:  # Training diverged. That is a result, so the comparison continues.
            return {"figures": {}, "failed": str(error)}

        training = storage.read_json(f"{stages.get_path('train')}/training.json")
        recommender = Recommender(stages.run_model_stages(), settings.suggest, TRAIN)
        if not recommender.ranking:
            result = self._store_ranks(compute_tower_ranks(recommender.matcher, self.pairs), directory)
            return result | {"steps": training["steps"], "training": training}

        # As in a run, a ranker that is clearly worse than a simpler ordering is replaced by it.
        ordering = recommender.ranking.summary["order"]
        note = ""
        if ordering != settings.rank.ranker:
            note = f"With seed {settings.sample.seed} the order is that of the {ordering}, not the ranker's."
        create_method = functools.partial(create_suggestion_method, recommender)
        result = self._store_ranks(compute_list_ranks(create_method, self.pairs, self.graph), directory)
        return result | {"steps": training["steps"], "note": note, "samples": sample_suggestions(recommender)}


def _is_stochastic(experiment: Experiment) -> bool:
    return not experiment.is_classical or CLASSICAL_METHODS[experiment.method.name].is_stochastic


def _get_stage_name(experiment: Experiment, seed: int) -> str:
    recipe, method_name = _get_result_key(experiment)
    return f"results/{recipe}/{method_name}/seed-{seed}"


def _get_result_key(experiment: Experiment) -> tuple[str, str]:
    """Returns (recipe, method name). A duplicate has the key of its original."""
    method = experiment.duplicate_of or experiment.method
    return experiment.recipe, method.name
