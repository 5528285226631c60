"""The stages that apply a trained model to other settings or to refreshed logs. They never train."""

import functools
from collections.abc import Sequence

from hetmatch_tf.core import progress, storage
from hetmatch_tf.core.manifests import Manifest
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import LogDirectory
from hetmatch_tf.pipeline import block_rules, builders, service
from hetmatch_tf.pipeline.fingerprints import is_built_from
from hetmatch_tf.pipeline.output_directory import OutputDirectory
from hetmatch_tf.pipeline.rules_source import RULES_STAGE, RulesSource, find_rules_source, read_rules_digest
from hetmatch_tf.pipeline.smoothing_source import (
    SMOOTH_STAGE,
    SmoothingSource,
    StoredSmoothing,
    find_smoothing_source,
)
from hetmatch_tf.pipeline.stages import StageDefinition, Stages
from hetmatch_tf.registry import versions
from hetmatch_tf.registry.blocks import get_output_path
from hetmatch_tf.registry.inventory import is_stage_intact
from hetmatch_tf.registry.versions import Version

# The stages that are valid for one graph only.
_GRAPH_DEPENDENT_STAGES = ("graph", "encode", "train", "embed", "evidence")
# The groups of settings that change the SavedModel or the suggestions of a trained model.
_OUTPUT_SETTINGS_GROUPS = ("smooth", "suggest", "export", "rank")


class RescoringStages(Stages):
    """Adopts a version's stages, and builds in scratch space those that the settings or the logs change.

    Adopted stages are used as they are, even if an earlier release of HetMatch built them.

    Args:
        output_directory: The locked directory that provides scratch space and receives a pushed version.
        version: The trained model.
        settings: The version's settings, with any changes that need no training.
        beam_options: Command-line options for Beam.
        logs: Refreshed logs. None keeps the version's graph.
    """

    graph_variants = ("full",)

    def __init__(
        self,
        output_directory: OutputDirectory,
        version: Version,
        settings: Settings,
        beam_options: Sequence[str] = (),
        logs: LogDirectory | None = None,
    ) -> None:
        scratch_directory = OutputDirectory(output_directory.create_scratch_path("rescoring"))
        super().__init__(logs, scratch_directory, settings, beam_options)
        self._push_directory = output_directory
        self._version = version
        self._trained_directory = versions.get_trained_directory(version.directory)

        remap_weights = functools.partial(builders.build_remapped_train_stage, self._trained_directory)
        self._definitions["train"] = StageDefinition("train", ("graph", "encode"), (), remap_weights)
        encode_texts = functools.partial(builders.build_refreshed_encode_stage, self._trained_directory)
        self._definitions["encode"] = StageDefinition("encode", ("graph",), (), encode_texts)
        self._adopt_unchanged_stages()

    @functools.cached_property
    def rules_source(self) -> RulesSource | None:
        """The rules of `--rules`, or else those of the version."""
        setting = self.settings.rules.rules
        return find_rules_source(setting, self._version.directory, [self._push_directory.path])

    @functools.cached_property
    def smoothing_source(self) -> SmoothingSource | None:
        """The version's own `smooth` stage or, for refreshed logs, its suggestions."""
        return find_smoothing_source(self.get_path("graph"), self.settings, self._version)

    @property
    def changes_rules(self) -> bool:
        """Whether `rules_source` differs from the version's rules."""
        digest = self.rules_source.digest if self.rules_source else None
        return digest != read_rules_digest(self._version.directory)

    def push_version(self, include_scores: bool = True) -> None:
        """Stores the stages as the next version, with the verdict of the trained model.

        Args:
            include_scores: Whether to run the `score` stage too.
        """
        verdict = storage.read_json(f"{self._version.directory}/{versions.VERDICT}")
        service.push_version(self._push_directory, self, verdict, include_scores, self._trained_directory)

    def _adopt_unchanged_stages(self) -> None:
        self.adopt_stages(self._trained_directory, "rank", "evaluate")

        source_directory = self._find_graph_source()
        if source_directory is None:
            progress.log_message(
                f"Applying version {self._version.number} to the refreshed logs, without training."
            )
            return
        self.adopt_stages(source_directory, *_GRAPH_DEPENDENT_STAGES)
        if isinstance(self.smoothing_source, StoredSmoothing):
            self.adopt_stages(self.smoothing_source.directory, SMOOTH_STAGE)
        if self.logs is not None:
            self._record_negatives()

        requested_values = self.settings.to_flat_dict(*_OUTPUT_SETTINGS_GROUPS)
        stored_values = self._version.settings.to_flat_dict(*_OUTPUT_SETTINGS_GROUPS)
        is_unchanged = requested_values == stored_values and not self.changes_rules
        if source_directory == self._version.directory and is_unchanged:
            self.adopt_stages(source_directory, RULES_STAGE)
            intact_names = [
                name for name in ("export", "score") if is_stage_intact(f"{source_directory}/{name}")
            ]
            self.adopt_stages(source_directory, *intact_names)

    def _record_negatives(self) -> None:
        """Scoring into another directory only reads the model's directory."""
        if self._push_directory.path == get_output_path(self._version.directory):
            block_rules.record_negatives(self._push_directory.path, self.get_path("graph"))

    def _find_graph_source(self) -> str | None:
        """Returns the directory in the version that already has a graph of the logs, if one does."""
        if self.logs is None:
            return self._version.directory
        for directory in (self._version.directory, self._trained_directory):
            if is_built_from(directory, self.logs):
                return directory
        return None

    def _get_external_inputs(self, name: str) -> dict[str, str]:
        if name in ("encode", "train"):
            return {name: Manifest.read_required(f"{self._trained_directory}/{name}").fingerprint}
        return super()._get_external_inputs(name)

    def _list_earlier_encode_directories(self) -> list[str]:
        return [f"{self._version.directory}/encode"]

    def _get_fingerprint_salt(self, name: str) -> str:
        """Remapped weights depend on neither a warm start nor the worker count."""
        return ""
