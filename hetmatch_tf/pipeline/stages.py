"""The table of stages, and `Stages.run_stage`, which brings one stage and its inputs up to date."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hetmatch_tf.core.manifests import Artifacts, Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.encoder.selection import compute_revision, is_directory_name
from hetmatch_tf.logs import LogDirectory
from hetmatch_tf.pipeline import block_rules, builders
from hetmatch_tf.pipeline.fingerprints import create_stage_manifest
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rules_source import RULES_STAGE, SOURCE_FILE, RulesSource, find_rules_source
from hetmatch_tf.pipeline.smoothing_source import (
    PREVIOUS_SCORES_INPUT,
    SMOOTH_STAGE,
    SmoothingSource,
    find_smoothing_source,
)
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.inventory import is_stage_intact
from hetmatch_tf.train import workers


@dataclass(frozen=True)
class StageDefinition:
    """One row of the table of stages.

    Attributes:
        name: The stage's name, which is also its subdirectory.
        inputs: The stages whose fingerprints are part of this stage's fingerprint.
        settings_groups: The groups of `Settings` that are part of the fingerprint.
        build: Writes the stage.
        extra_settings: Single settings of other groups that are part of the fingerprint.
    """

    name: str
    inputs: tuple[str, ...]
    settings_groups: tuple[str, ...]
    build: Callable[[builders.BuildContext], None]
    extra_settings: tuple[str, ...] = ()


# The stages of a trained model, and those of them that `--ranker=none` omits.
MODEL_STAGES = ("graph", "encode", "train", "embed", "evidence", "rank")
RANKER_STAGES = ("evidence", "rank")
# The optional stages that change a trained model's lists. Evaluation reads neither.
_LIST_STAGES = (SMOOTH_STAGE, RULES_STAGE)

STAGE_DEFINITIONS = (
    StageDefinition("graph", (), ("read", "graph"), builders.build_graph_stage),
    StageDefinition("encode", ("graph",), ("encode",), builders.build_encode_stage),
    StageDefinition("sample", ("graph",), ("sample",), builders.build_sample_stage),
    StageDefinition("train", ("encode", "sample"), ("towers", "train"), builders.build_train_stage),
    StageDefinition("embed", ("train",), ("index",), builders.build_embed_stage),
    StageDefinition(
        "evidence",
        ("graph", "encode"),
        (),
        builders.build_evidence_stage,
        extra_settings=("seed", "objective"),
    ),
    StageDefinition("rank", ("embed", "evidence"), ("rank",), builders.build_rank_stage),
    StageDefinition("evaluate", MODEL_STAGES, (), builders.build_evaluate_stage),
    StageDefinition(SMOOTH_STAGE, ("embed",), (), builders.build_smooth_stage),
    StageDefinition(RULES_STAGE, (*MODEL_STAGES, SMOOTH_STAGE), ("suggest",), builders.build_rules_stage),
    StageDefinition("score", (*MODEL_STAGES, *_LIST_STAGES), ("suggest",), builders.build_score_stage),
    # It reuses the lists of `score` if that is up to date, and otherwise computes the same ones.
    StageDefinition(
        "export", (*MODEL_STAGES, *_LIST_STAGES), ("suggest", "export"), builders.build_export_stage
    ),
)


class Stages:
    """Runs the stages of one job. Only the methods whose names start with `run_` build anything.

    Args:
        logs: The logs. None requires adopting the `graph` stage from another directory.
        output_directory: Where the stages are stored.
        settings: The job's settings.
        beam_options: Command-line options for Beam.
        warm_start_version_directory: The directory of a version, of any run, that training starts from. It
            takes precedence over `--warm_start`, which starts from the serving version.

    Attributes:
        graph_variants: The graph variants that the `embed` and `evidence` stages process.
        manifests: The stages that have been run or adopted so far, by name, in that order.
    """

    graph_variants: tuple[str, ...] = ("train", "full")

    def __init__(
        self,
        logs: LogDirectory | None,
        output_directory: OutputDirectory,
        settings: Settings,
        beam_options: Sequence[str] = (),
        warm_start_version_directory: str | None = None,
    ) -> None:
        self.logs = logs
        self.output_directory = output_directory
        self.settings = settings
        self.beam_options = list(beam_options)
        self.manifests: dict[str, Manifest] = {}
        self._warm_start_version_directory = warm_start_version_directory
        self._definitions = {definition.name: definition for definition in STAGE_DEFINITIONS}
        self._adopted_paths: dict[str, str] = {}

    @property
    def has_ranker(self) -> bool:
        """Whether the model includes the `evidence` and `rank` stages."""
        return self.settings.rank.ranker != "none"

    @property
    def model_stage_names(self) -> list[str]:
        """The stages that a `Recommender` reads with these settings. `graph` must be up to date."""
        return [name for name in (*MODEL_STAGES, *_LIST_STAGES) if self._is_enabled(name)]

    @functools.cached_property
    def rules_source(self) -> RulesSource | None:
        """The job's business rules. They are read once, so an edit during the job has no effect."""
        directory = self._find_inherited_rules_directory()
        return find_rules_source(self.settings.rules.rules, directory, [self.output_directory.path])

    @functools.cached_property
    def smoothing_source(self) -> SmoothingSource | None:
        """What the `smooth` stage is built from. The `graph` stage must be up to date."""
        path = self.output_directory.path
        return find_smoothing_source(
            self.get_path("graph"),
            self.settings,
            versions.get_serving_version(path),
            versions.list_pending_versions(path),
        )

    def get_path(self, name: str) -> str:
        """Locates a stage or a file, without building it.

        Args:
            name: A stage's name, or any other path relative to the output directory.

        Returns:
            The full path. That of an adopted stage is outside the output directory.
        """
        return self._adopted_paths.get(name, f"{self.output_directory.path}/{name}")

    def adopt_stages(self, source_directory: str, *names: str) -> None:
        """Uses stages of another directory as they are, without checking their settings or inputs.

        Args:
            source_directory: An output directory or a version's directory.
            *names: The stages to adopt. Those that `source_directory` lacks are ignored.
        """
        for name in names:
            path = f"{source_directory}/{name}"
            if manifest := Manifest.read(path):
                self._adopted_paths[name] = path
                self.manifests[name] = manifest

    def run_stage(self, name: str) -> Manifest:
        """Brings a stage's inputs up to date, and then the stage. Each is reused if possible.

        Args:
            name: A name in `STAGE_DEFINITIONS`.

        Returns:
            The stage's manifest.

        Raises:
            InputError: The logs or the settings are invalid.
            ValueError: `name` is not a stage, or the graph must be built and `logs` is None.
        """
        if name in self.manifests:
            return self.manifests[name]
        definition = self._get_definition(name)
        # A mistake in the rules must be reported before the slow stages run.
        checks_rules = (
            name == "graph" and workers.get_worker_role().is_chief and self.rules_source is not None
        )

        inputs = self._get_external_inputs(name)
        for input_name in self._list_input_stages(definition):
            inputs[input_name] = self.run_stage(input_name).fingerprint

        def build_stage(target_directory: str, fingerprint: str) -> None:
            definition.build(self._create_build_context(name, target_directory, fingerprint))

        self.manifests[name] = self.output_directory.build_stage(
            name, self._get_stage_settings(definition), inputs, build_stage, self._get_fingerprint_salt(name)
        )
        if name == "graph" and workers.get_worker_role().is_chief:
            self._record_negatives()
        if checks_rules:
            self._validate_rules()
        if name == "train" and workers.get_worker_role().is_chief:
            self.output_directory.drop_checkpoints()
        return self.manifests[name]

    def run_model_stages(self) -> Artifacts:
        """Brings the stages that a `Recommender` reads up to date.

        Returns:
            Their directories.
        """
        self.run_stage("graph")
        for name in self.model_stage_names:
            self.run_stage(name)
        return self._get_artifacts()

    def find_reusable_stage(self, name: str) -> Manifest | None:
        """Checks whether `run_stage` would build nothing.

        Args:
            name: A name in `STAGE_DEFINITIONS`.

        Returns:
            The stage's manifest if it and all its inputs are up to date, or else None.
        """
        if name in self.manifests:
            return self.manifests[name]
        definition = self._get_definition(name)
        inputs = self._get_external_inputs(name)
        for input_name in self._list_input_stages(definition):
            input_manifest = self.find_reusable_stage(input_name)
            if input_manifest is None:
                return None
            inputs[input_name] = input_manifest.fingerprint
        expected = create_stage_manifest(name, self._get_stage_settings(definition), inputs)
        return self.output_directory.find_cached_manifest(expected)

    def _record_negatives(self) -> None:
        """The logs' negatives hold from now on, whether or not this job's model is pushed."""
        block_rules.record_negatives(
            self.output_directory.path, self.get_path("graph"), self._warm_start_version_directory
        )

    def _find_inherited_rules_directory(self) -> str:
        """Returns the directory whose rules apply if `--rules` is omitted."""
        path = self.output_directory.path
        candidates = versions.list_loadable_versions(path)
        if not self.settings.push.manual_promotion:
            # Rules that nobody has promoted must not replace those in service.
            candidates = [version for version in candidates if not version.is_pending] or candidates
        if candidates:
            return max(candidates, key=lambda version: version.number).directory
        return self._warm_start_version_directory or path

    def _validate_rules(self) -> None:
        from hetmatch_tf.graph.store import Graph
        from hetmatch_tf.pipeline.rules_check import validate_rules

        assert self.rules_source is not None
        validate_rules(self.rules_source, Graph(self.get_path("graph")), self.has_ranker)

    def _get_definition(self, name: str) -> StageDefinition:
        if name not in self._definitions:
            raise ValueError(f"name must be one of {', '.join(self._definitions)}. Received: {name!r}.")
        return self._definitions[name]

    def _list_input_stages(self, definition: StageDefinition) -> Iterator[str]:
        """It is lazy, because whether `smooth` is enabled depends on the result of `graph`."""
        return filter(self._is_enabled, definition.inputs)

    def _is_enabled(self, name: str) -> bool:
        if name == "encode":
            return self.settings.encode.encoder != "none"
        if name == RULES_STAGE:
            return self.rules_source is not None
        if name == SMOOTH_STAGE:
            return self.smoothing_source is not None
        return self.has_ranker or name not in RANKER_STAGES

    def _get_stage_settings(self, definition: StageDefinition) -> dict[str, Any]:
        all_values = self.settings.to_flat_dict()
        values = {name: all_values[name] for name in definition.extra_settings}
        for group_name in definition.settings_groups:
            values |= self.settings.to_flat_dict(group_name)
        return values

    def _get_external_inputs(self, name: str) -> dict[str, str]:
        """Returns the fingerprints of a stage's inputs that are not stages of this job."""
        if name == "encode" and is_directory_name(self.settings.encode.encoder):
            return {"encoder": compute_revision(self.settings.encode.encoder)}
        if name == RULES_STAGE and self.rules_source:
            return {SOURCE_FILE: self.rules_source.digest}
        if name == SMOOTH_STAGE and self.smoothing_source:
            return {PREVIOUS_SCORES_INPUT: self.smoothing_source.scores_fingerprint}
        if name != "graph":
            return {}
        if self.logs is None:
            raise ValueError("logs is None, so the graph stage must be adopted from another directory.")
        return {"logs": self.logs.fingerprint}

    def _get_fingerprint_salt(self, name: str) -> str:
        """The initial weights and the worker count change the trained weights, but do not invalidate them."""
        if name != "train":
            return ""
        initial_fingerprint = ""
        if directory := self._find_warm_start_directory():
            initial_fingerprint = Manifest.read_required(f"{directory}/train").fingerprint
        return f"{initial_fingerprint}/{workers.get_worker_role().worker_count}"

    def _find_warm_start_directory(self) -> str | None:
        """Returns the directory with the `graph` and `train` stages that training starts from, if any."""
        if self._warm_start_version_directory:
            return versions.get_trained_directory(self._warm_start_version_directory)
        if not self.settings.train.warm_start:
            return None
        serving_version = versions.get_serving_version(self.output_directory.path)
        if serving_version is None:
            return None
        directory = versions.get_trained_directory(serving_version.directory)
        is_intact = all(is_stage_intact(f"{directory}/{name}") for name in ("graph", "train"))
        return directory if is_intact else None

    def _list_earlier_encode_directories(self) -> list[str]:
        """Returns the intact encode stages of the last run and of the model that this run follows."""
        directories = [self.output_directory.path, self._warm_start_version_directory]
        if serving_version := versions.get_serving_version(self.output_directory.path):
            directories.append(serving_version.directory)
        paths = [f"{directory}/encode" for directory in directories if directory]
        return [path for path in paths if Manifest.read_if_valid(path) and is_stage_intact(path)]

    def _find_score_directory(self) -> str | None:
        return self.get_path("score") if self.find_reusable_stage("score") else None

    def _get_artifacts(self) -> Artifacts:
        """Omits each of `_LIST_STAGES` until it is up to date, so that no earlier stage reads it."""
        names = [name for name in MODEL_STAGES if self._is_enabled(name)]
        names += [name for name in _LIST_STAGES if name in self.manifests]
        return Artifacts(**{name: self.get_path(name) for name in names})

    def _create_build_context(
        self, name: str, target_directory: str, fingerprint: str
    ) -> builders.BuildContext:
        return builders.BuildContext(
            target_directory=target_directory,
            checkpoint_directory=self.output_directory.get_checkpoint_directory(fingerprint),
            stage_paths={stage_name: self.get_path(stage_name) for stage_name in self._definitions},
            artifacts=self._get_artifacts(),
            logs=self.logs,
            settings=self.settings,
            beam_options=self.beam_options,
            graph_variants=self.graph_variants,
            warm_start_directory=self._find_warm_start_directory() if name == "train" else None,
            earlier_encode_directories=self._list_earlier_encode_directories() if name == "encode" else (),
            score_directory=self._find_score_directory() if name == "export" else None,
            rules_source=self.rules_source if name == RULES_STAGE else None,
            smoothing_source=self.smoothing_source if name == SMOOTH_STAGE else None,
        )


def get_fingerprints(manifests: Iterable[Manifest]) -> dict[str, str]:
    """Converts stages to the `inputs` of another manifest.

    Args:
        manifests: The manifests of some stages.

    Returns:
        The fingerprint of each stage, by the stage's name.
    """
    return {manifest.kind: manifest.fingerprint for manifest in manifests}
