"""The build function of each stage.

Each function imports its own dependencies, so TensorFlow and Beam load only when a stage has work to do.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.memory import release_memory, run_within_budget
from hetmatch_tf.core.settings import Settings
from hetmatch_tf.logs import LogDirectory
from hetmatch_tf.pipeline.rules_source import RulesSource
from hetmatch_tf.pipeline.smoothing_source import SmoothingSource
from hetmatch_tf.registry import versions
from hetmatch_tf.train import workers
from hetmatch_tf.train.job import TrainingJob

if TYPE_CHECKING:
    from hetmatch_tf.encoder.stage import EncodingJob
    from hetmatch_tf.export.stored_lists import StoredLists
    from hetmatch_tf.graph.store import Graph


@dataclass(frozen=True)
class BuildContext:
    """What a build function may read, and where it writes.

    Attributes:
        target_directory: The directory to fill.
        checkpoint_directory: Scratch space that persists if the build is interrupted.
        stage_paths: The directory of each stage, by name. Only the stage's direct and indirect inputs are
            certain to be up to date.
        artifacts: The directories of the stages that make up the model.
        logs: The logs. None if the graph was adopted from another directory.
        settings: The run's settings.
        beam_options: Command-line options for Beam.
        graph_variants: The graph variants to compute embeddings and ranking indexes for.
        warm_start_directory: The stages of the model that training starts from, or None.
        earlier_encode_directories: Encode stages whose encoder and vectors may be reused, latest first.
        score_directory: An up-to-date `score` stage whose lists the export may reuse, or None.
        rules_source: The business rules. Only the `rules` stage receives them.
        smoothing_source: The scores to smooth toward. Only the `smooth` stage receives them.
    """

    target_directory: str
    checkpoint_directory: str
    stage_paths: Mapping[str, str]
    artifacts: Artifacts
    logs: LogDirectory | None
    settings: Settings
    beam_options: Sequence[str]
    graph_variants: Sequence[str]
    warm_start_directory: str | None
    earlier_encode_directories: Sequence[str] = ()
    score_directory: str | None = None
    rules_source: RulesSource | None = None
    smoothing_source: SmoothingSource | None = None

    def open_graph(self, variant: str) -> "Graph":
        """Opens the graph stage, with the text vectors if the model has them.

        Args:
            variant: "train" or "full".

        Returns:
            The graph.
        """
        from hetmatch_tf.graph.store import Graph

        return Graph.from_artifacts(self.artifacts, variant)


def build_graph_stage(context: BuildContext) -> None:
    """Converts the logs to a stored graph.

    Args:
        context: The inputs and the target directory. It must have `logs`.
    """
    from hetmatch_tf.graph.build.job import build_graph

    assert context.logs is not None
    build_graph(context.logs, context.target_directory, context.settings, context.beam_options)


def build_encode_stage(context: BuildContext) -> None:
    """Stores the text encoder, and the vector of each node's text.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.encoder.stage import encode_nodes
    from hetmatch_tf.graph.category_centroids import write_revised_categories
    from hetmatch_tf.graph.store import Graph

    encode_nodes(
        Graph(context.stage_paths["graph"]).read_encoder_texts(),
        context.settings.encode.encoder,
        _create_encoding_job(context),
    )
    write_revised_categories(context.stage_paths["graph"], context.target_directory)


def build_refreshed_encode_stage(trained_directory: str, context: BuildContext) -> None:
    """Encodes a new graph's texts exactly as a trained model's were.

    Args:
        trained_directory: The directory with the `encode` stage of the trained model.
        context: The inputs and the target directory.
    """
    from hetmatch_tf.encoder.stage import encode_nodes_like
    from hetmatch_tf.graph.category_centroids import write_revised_categories
    from hetmatch_tf.graph.store import Graph

    texts = Graph(context.stage_paths["graph"]).read_encoder_texts()
    encode_nodes_like(texts, f"{trained_directory}/encode", _create_encoding_job(context))
    write_revised_categories(context.stage_paths["graph"], context.target_directory)


def _create_encoding_job(context: BuildContext) -> "EncodingJob":
    from hetmatch_tf.encoder.stage import EncodingJob

    return EncodingJob(
        context.target_directory,
        context.earlier_encode_directories,
        context.checkpoint_directory,
        context.beam_options,
    )


def build_sample_stage(context: BuildContext) -> None:
    """Samples the graph into training blocks.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.sample.job import write_blocks

    write_blocks(
        context.stage_paths["graph"], context.target_directory, context.settings.sample, context.beam_options
    )


def build_train_stage(context: BuildContext) -> None:
    """Trains the towers, and writes their weights for each graph variant.

    Args:
        context: The inputs and the target directory.
    """
    warm_start_paths = None
    if directory := context.warm_start_directory:
        # The `full` towers were refitted on the held-out pairs, and would leak them into this evaluation.
        warm_start_paths = (f"{directory}/train/train", f"{directory}/graph")
    job = TrainingJob(
        context.stage_paths["graph"],
        context.stage_paths["sample"],
        context.target_directory,
        context.checkpoint_directory,
        warm_start_paths,
        context.artifacts.encode,
    )
    workers.run_training(job, context.settings)


def build_remapped_train_stage(trained_directory: str, context: BuildContext) -> None:
    """Maps trained weights to a new graph's vocabulary, without training. New terms start at zero.

    Args:
        trained_directory: The directory with the `graph` and `train` stages of the trained model.
        context: The inputs and the target directory.
    """
    from hetmatch_tf.graph.store import FULL, Graph
    from hetmatch_tf.model.saving import remap_towers, save_towers

    old_graph = Graph(f"{trained_directory}/graph")
    new_graph = context.open_graph(FULL)
    towers = remap_towers(f"{trained_directory}/train/{FULL}", old_graph, new_graph)
    save_towers(towers, f"{context.target_directory}/{FULL}")


def build_embed_stage(context: BuildContext) -> None:
    """Computes the embeddings and search indexes of each graph variant.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.match.embed_job import EmbeddingJob, write_embeddings

    for variant in context.graph_variants:
        job = EmbeddingJob(context.artifacts, variant, context.beam_options)
        write_embeddings(job, f"{context.target_directory}/{variant}", context.settings.index)
        release_memory()


def build_evidence_stage(context: BuildContext) -> None:
    """Computes the ranker's lookup tables for each graph variant.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.rank.stage import write_ranking_indexes

    def write_variant(variant: str) -> None:
        graph = context.open_graph(variant)
        directory = f"{context.target_directory}/{variant}"
        write_ranking_indexes(graph, directory, context.settings.sample.seed, context.settings.rank.objective)

    run_within_budget(
        context.open_graph(context.graph_variants[0]).counts["keyword"],
        *(functools.partial(write_variant, variant) for variant in context.graph_variants),
    )


def build_rank_stage(context: BuildContext) -> None:
    """Trains the ranker on held-out pairs.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.graph.store import TRAIN
    from hetmatch_tf.match.matcher import Matcher
    from hetmatch_tf.rank.stage import fit_ranking

    paths = context.stage_paths
    settings = context.settings
    matcher = Matcher(context.open_graph(TRAIN), paths["train"], paths["embed"])
    fit_ranking(
        matcher, paths["evidence"], settings.rank.ranker, settings.sample.seed, context.target_directory
    )


def build_evaluate_stage(context: BuildContext) -> None:
    """Measures the model and the baselines on the validation pairs.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.evaluate.stage import evaluate_model
    from hetmatch_tf.graph.store import TRAIN
    from hetmatch_tf.recommender import Recommender

    recommender = Recommender(context.artifacts, context.settings.suggest, TRAIN)
    validation_metrics, pair_ranks = evaluate_model(recommender)
    storage.write_json(f"{context.target_directory}/validation.json", validation_metrics)
    storage.write_table(f"{context.target_directory}/ranks.parquet", pair_ranks)


def build_smooth_stage(context: BuildContext) -> None:
    """Stores the previous version's scores, which the model's own are smoothed toward.

    Args:
        context: The inputs and the target directory. It must have `smoothing_source`.
    """
    from hetmatch_tf.pipeline.smoothing_stage import write_smooth_stage

    assert context.smoothing_source is not None
    write_smooth_stage(context.smoothing_source, context.artifacts, context.target_directory)


def build_rules_stage(context: BuildContext) -> None:
    """Stores the business rules, and decides which ads get the keywords that a rule caps.

    Args:
        context: The inputs and the target directory. It must have `rules_source`.
    """
    from hetmatch_tf.pipeline.rules_stage import write_rules_stage

    assert context.rules_source is not None
    write_rules_stage(
        context.rules_source,
        context.artifacts,
        context.target_directory,
        context.settings,
        context.beam_options,
    )


def build_export_stage(context: BuildContext) -> None:
    """Exports the model as a SavedModel.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.export.ranked_lists import RankedModel
    from hetmatch_tf.export.saved_model import export_saved_model
    from hetmatch_tf.recommender import Recommender

    settings = context.settings
    artifacts = context.artifacts
    stored_lists = _compute_stored_lists(context) if artifacts.rank or artifacts.rules else None
    recommender = Recommender(artifacts, settings.suggest)
    ranked_model = (
        RankedModel(recommender, artifacts, stored_lists) if stored_lists and artifacts.rank else None
    )
    export_saved_model(
        recommender.matcher,
        f"{context.target_directory}/saved_model",
        settings.suggest,
        settings.export.export_scann,
        ranked_model,
        tower_lists=None if ranked_model else stored_lists,
    )


def _compute_stored_lists(context: BuildContext) -> "StoredLists":
    """Reads the known ads' lists from the `score` stage. Without one, it scores them into temporary files."""
    from hetmatch_tf.export.stored_lists import read_stored_lists
    from hetmatch_tf.graph.store import Graph

    if context.score_directory is None:
        build_score_stage(context)
    directory = f"{context.score_directory or context.target_directory}/{versions.SUGGESTIONS}"
    stored_lists = read_stored_lists(
        Graph(context.artifacts.graph), directory, context.settings.suggest.top_k
    )
    if context.score_directory is None:
        storage.remove_directory(directory)
    return stored_lists


def build_score_stage(context: BuildContext) -> None:
    """Writes the suggestions of every ad in the graph.

    Args:
        context: The inputs and the target directory.
    """
    from hetmatch_tf.score.job import score_ads

    suggestions_directory = f"{context.target_directory}/{versions.SUGGESTIONS}"
    score_ads(context.artifacts, suggestions_directory, context.settings, context.beam_options)
