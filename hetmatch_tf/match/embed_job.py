"""The embed stage: Beam jobs that compute every node's vector, and then the indexes over the keywords."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.memory import release_memory, run_within_budget
from hetmatch_tf.core.parallel import map_in_threads
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.core.settings import IndexSettings
from hetmatch_tf.core.storage.temporary_space import create_temporary_directory
from hetmatch_tf.core.tower_config import compute_search_view_weights, read_config
from hetmatch_tf.core.view_merging import merge_view_queries
from hetmatch_tf.dataflow.runner import Shared, beam, run_pipeline
from hetmatch_tf.dataflow.threaded_dofn import ThreadedDoFn
from hetmatch_tf.graph.category_centroids import compute_category_centroids
from hetmatch_tf.graph.store import FULL, Graph
from hetmatch_tf.match.brands import write_brand_index
from hetmatch_tf.match.embed import ChunkEmbedder, EmbeddingTask
from hetmatch_tf.match.familiarity import write_familiarity
from hetmatch_tf.match.index import TUNING_QUERY_COUNT, build_indexes
from hetmatch_tf.match.matcher import CENTROIDS_FILE, FAMILIARITY_DIRECTORY, KEYS_FILE, QUERIES_FILE
from hetmatch_tf.match.variant_groups import write_variant_groups
from hetmatch_tf.model.saving import load_towers
from hetmatch_tf.model.towers import Towers

# Unless the user names a runner, a smaller graph's tasks run on threads. Starting Beam's jobs would take
# about a second for each variant.
MIN_BEAM_NODES = 200_000


@dataclass(frozen=True)
class EmbeddingJob:
    """What the stage embeds.

    Attributes:
        artifacts: The model's directories, of which `graph`, `encode` and `train` are read.
        variant: The graph variant.
        beam_options: Beam's command-line options.
    """

    artifacts: Artifacts
    variant: str
    beam_options: Sequence[str] = ()

    def open_graph(self) -> Graph:
        """Opens the graph variant."""
        return Graph.from_artifacts(self.artifacts, self.variant)

    @property
    def towers_directory(self) -> str:
        """The directory of the variant's towers."""
        return f"{self.artifacts.train}/{self.variant}"

    def load_towers(self, for_new_ads: bool = False) -> Towers:
        """Loads the variant's towers. See `saving.load_towers`."""
        return load_towers(self.towers_directory, for_new_ads)


def write_embeddings(job: EmbeddingJob, output_directory: str, settings: IndexSettings) -> None:
    """Runs the embed stage for one graph variant. `Matcher` reads the result.

    Args:
        job: The model.
        output_directory: Receives `queries.npy`, `keys.npy` and, for the full variant, the ScaNN indexes,
            the groups of close variants and the brand index.
        settings: Which categories get a ScaNN index, and its target recall.
    """
    with storage.create_local_output(output_directory) as local_directory:
        write_node_vectors(job, local_directory, output_directory)
        graph = job.open_graph()
        if graph.text_vectors:
            write_familiarity(graph, f"{local_directory}/{FAMILIARITY_DIRECTORY}")
            storage.write_array(f"{local_directory}/{CENTROIDS_FILE}", compute_category_centroids(graph))
        # The training variant answers only the held-out ads, which are few enough to search exactly.
        if graph.variant == FULL:
            run_within_budget(
                graph.counts["keyword"],
                lambda: write_variant_groups(graph, local_directory),
                lambda: write_brand_index(graph, local_directory),
                lambda: _write_search_indexes(job, graph, local_directory, settings),
            )


def write_node_vectors(job: EmbeddingJob, output_directory: str, shared_directory: str) -> None:
    """Runs the rounds of a `ChunkEmbedder`, each as one Beam job or, for a small graph, on threads.

    Args:
        job: The model.
        output_directory: Receives the result of `ChunkEmbedder.write_vectors`.
        shared_directory: A directory that all workers can reach, for the states between layers.
    """
    graph = job.open_graph()
    node_count = sum(graph.counts[node_type] for node_type in NODE_TYPES)
    uses_beam = bool(job.beam_options) or node_count >= MIN_BEAM_NODES
    with _create_state_directory(job, shared_directory) as state_directory:
        embedder = ChunkEmbedder(job.load_towers(for_new_ads=uses_beam), graph, state_directory)
        if uses_beam:
            _run_tasks(embedder.list_task_rounds(), _EmbedChunks(job, state_directory), job.beam_options)
        else:
            for tasks in embedder.list_task_rounds():
                list(map_in_threads(embedder.run_task, tasks))
        embedder.write_vectors(output_directory)


class _EmbedChunks(ThreadedDoFn):
    """Runs the tasks of any round."""

    def __init__(self, job: EmbeddingJob, state_directory: str) -> None:
        self._job = job
        self._state_directory = state_directory
        self._shared_handle = Shared()

    def setup(self) -> None:
        """Loads the towers once for all threads, bundles and rounds of a worker process."""
        self._embedder = self._shared_handle.acquire(
            lambda: ChunkEmbedder(self._job.load_towers(), self._job.open_graph(), self._state_directory)
        )

    def process_task(self, task: EmbeddingTask) -> list[None]:
        self._embedder.run_task(task)
        return []


@contextmanager
def _create_state_directory(job: EmbeddingJob, shared_directory: str) -> Iterator[str]:
    """States go to an object store only if workers on other machines may need them."""
    if storage.is_remote(shared_directory) and not job.beam_options:
        with create_temporary_directory() as directory:
            yield directory
        return
    directory = f"{shared_directory}/states"
    yield directory
    storage.remove_directory(directory)
    storage.remove_local_copies(lambda download: download.source.startswith(directory))


def _run_tasks(
    rounds: list[list[EmbeddingTask]], embed_chunks: _EmbedChunks, beam_options: Sequence[str]
) -> None:
    for tasks in rounds:
        with run_pipeline(beam_options) as pipeline:
            _ = pipeline | beam.Create(tasks) | "Embed" >> beam.ParDo(embed_chunks)
    # Beam keeps the last shared object alive. Sharing an empty set instead releases the towers.
    Shared().acquire(set)
    release_memory()


def _write_search_indexes(job: EmbeddingJob, graph: Graph, directory: str, settings: IndexSettings) -> None:
    # A category's ads are in the order of a hash of their ids, so its first ones are a uniform sample.
    is_sampled = pl.int_range(pl.len()).over("category") < TUNING_QUERY_COUNT
    ads = np.flatnonzero(pl.DataFrame({"category": graph.ad_categories}).select(is_sampled).to_series())
    view_weights = list(compute_search_view_weights(*read_config(job.towers_directory)).values())
    view_queries = storage.map_array(f"{directory}/{QUERIES_FILE}")[ads]
    queries = merge_view_queries(view_queries, view_weights)
    keys = storage.map_array(f"{directory}/{KEYS_FILE}")
    members = graph.shared_category_keywords
    build_indexes(members, keys, queries, graph.ad_categories[ads], directory, settings)
