"""Nodes/s: layer-wise inference over the whole graph, beside one subgraph for each node."""

import functools
from collections.abc import Iterator

import numpy as np

from experiments.benchmarks.common import (
    BenchmarkContext,
    BenchmarkResult,
    measure_seconds,
    measure_warm_seconds,
)
from experiments.benchmarks.subgraphs import (
    Batch,
    SourceGraph,
    SubgraphModel,
    compile_function,
    convert_to_tensors,
)
from hetmatch_tf.core.manifests import Artifacts
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.match.embed_job import EmbeddingJob, write_node_vectors
from hetmatch_tf.model.saving import create_towers, infer_tower_spec, save_towers
from hetmatch_tf.model.towers import Towers

PEER_NODE_COUNT = 1024
BATCH_SIZES = (16, 64)


class SubgraphEmbedder:
    """The peer: embeds each node from a subgraph of its own.

    Attributes:
        embed_batch: Maps a batch from `sample_batch` to its ads' queries and its keywords' keys.
    """

    def __init__(self, towers: Towers, graph: Graph) -> None:
        self._towers = towers
        self._model = SubgraphModel(towers)
        self._source = SourceGraph.from_graph(graph)
        self._ad_count = graph.counts["ad"]
        example_batch = self.sample_batch(np.array([0, self._ad_count]))
        self.embed_batch = compile_function(self._compute_embeddings, example_batch)

    def sample_batch(self, nodes: np.ndarray) -> Batch:
        """Samples a subgraph for each of `nodes`, in which keyword k is `ad count + k`."""
        ad_subgraphs = np.flatnonzero(nodes < self._ad_count)
        keyword_subgraphs = np.flatnonzero(nodes >= self._ad_count)
        keyword_nodes = nodes[keyword_subgraphs] - self._ad_count
        no_nodes = np.zeros(0, np.int64)
        roots = {
            "ad": (ad_subgraphs, nodes[ad_subgraphs]),
            "keyword": (keyword_subgraphs, keyword_nodes),
            "item": (no_nodes, no_nodes),
        }
        return convert_to_tensors(self._model.sample_batch(self._source, roots) | {"keywords": keyword_nodes})

    def _compute_embeddings(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        states = self._model.compute_root_states(batch)
        queries = self._towers.compute_queries(states["ad"])
        keys = self._towers.compute_keys(states["keyword"], batch["keywords"])
        return queries, keys


def run_benchmark(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yields nodes/s on the graph of `context`. The peer gets its faster batch size."""
    graph = Graph(context.prepare_graph())
    settings = context.settings
    # The weights' values do not change the work, so the towers need no training.
    towers = create_towers(graph, infer_tower_spec(graph, settings.sample.neighbours), settings.towers)
    node_count = graph.counts["ad"] + graph.counts["keyword"]
    directory = f"{context.scratch_directory}/embed"
    save_towers(towers, f"{directory}/{graph.variant}")
    job = EmbeddingJob(Artifacts(graph.directory, train=directory, embed=directory), graph.variant)
    our_rate = node_count / measure_warm_seconds(lambda: write_node_vectors(job, directory, directory))

    peer = SubgraphEmbedder(towers, graph)
    nodes = np.random.default_rng(0).permutation(node_count)[: int(PEER_NODE_COUNT * context.effort)]
    seconds_by_size = {}
    for size in BATCH_SIZES:
        batches = map(peer.sample_batch, np.split(nodes, range(size, len(nodes), size)))
        seconds_by_size[size] = sum(
            measure_seconds(functools.partial(peer.embed_batch, batch)) for batch in batches
        )
    best_size = min(seconds_by_size, key=seconds_by_size.__getitem__)
    peer_rate = len(nodes) / seconds_by_size[best_size]
    note = (
        f"Ours: all {node_count:,} ads and keywords. Peer: {len(nodes):,} of them at random, "
        f"{best_size} per batch, its sampling not counted."
    )
    yield BenchmarkResult("embed", "one subgraph per node", our_rate, peer_rate, "nodes/s", note)
