"""Seeds/s: our blocks beside TF-GNN's Beam sampler, on the same runner, metapaths and fan-out.

The peer samples uniformly, so it is given only each node's top m edges, and finds the neighbours that we do.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.benchmarks.common import (
    BenchmarkContext,
    BenchmarkResult,
    measure_seconds,
    measure_warm_seconds,
)
from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.dataflow.runner import beam, run_pipeline
from hetmatch_tf.graph.store import TRAIN, Graph
from hetmatch_tf.sample.job import write_blocks
from hetmatch_tf.train.blocks import read_blocks

PEER_SEED_COUNT = 1000


def _encode_edge(source: int, target: int, weight: float) -> tf.train.Example:
    example = tf.train.Example()
    features = example.features.feature
    features[tfgnn.SOURCE_NAME].bytes_list.value.append(b"%d" % source)
    features[tfgnn.TARGET_NAME].bytes_list.value.append(b"%d" % target)
    features["weight"].float_list.value.append(weight)
    return example


class BeamSampler:
    """Samples ids and edge weights. Joining the nodes' text as well would slow it down."""

    def __init__(self, graph: Graph, neighbours: int, directory: str) -> None:
        from tensorflow_gnn.experimental import sampler
        from tensorflow_gnn.experimental.sampler.beam import sampler as beam_sampler

        self._graph = graph
        self._neighbours = neighbours
        self._directory = directory
        self._paths = [
            path
            for path in schema.get_tower_metapaths(graph.relations)
            if schema.get_endpoint_types(path[0])[0] == "ad"
        ]
        model, self._edge_feeds = beam_sampler.get_sampling_model(*self._build_specs())
        self._program, artifacts = sampler.create_program(model)
        beam_sampler.save_artifacts(artifacts, f"{directory}/artifacts")

    def _build_specs(self) -> tuple[Any, Any]:
        from tensorflow_gnn.sampler import SamplingSpec, SamplingStrategy

        graph_schema = tfgnn.GraphSchema()
        spec = SamplingSpec()
        spec.seed_op.op_name = "seed"
        spec.seed_op.node_set_name = "ad"
        for prefix in sorted({path[: hop + 1] for path in self._paths for hop in range(len(path))}):
            spec.sampling_ops.add(
                op_name="-".join(prefix),
                input_op_names=["-".join(prefix[:-1]) or "seed"],
                edge_set_name=prefix[-1],
                sample_size=self._neighbours,
                strategy=SamplingStrategy.RANDOM_UNIFORM,
            )
            graph_schema.edge_sets[prefix[-1]].CopyFrom(schema.load_graph_schema().edge_sets[prefix[-1]])
            for node in schema.get_endpoint_types(prefix[-1]):
                graph_schema.node_sets.get_or_create(node)
        return graph_schema, spec

    def build_feeds(self, seeds: np.ndarray) -> dict[str, list[tf.train.Example]]:
        """Only the edges that these seeds reach, in the sampler's own input format."""
        reached_edges = defaultdict[str, set](set)
        for path in self._paths:
            nodes = seeds
            for relation in path:
                edges = self._graph.get_edges(relation).take_rows(nodes, self._neighbours)
                reached_edges[relation].update(
                    zip(nodes[edges.row_indices], edges.values, edges.weights, strict=True)
                )
                nodes = np.unique(edges.values)
        return {
            f"edges/{name}": [_encode_edge(*edge) for edge in sorted(edges)]
            for name, edges in reached_edges.items()
        }

    def write_samples(self, feeds: dict[str, list[tf.train.Example]], seeds: np.ndarray) -> None:
        """Writes one `tf.Example` for each seed."""
        from tensorflow_gnn.experimental.sampler.beam import executor_lib

        roots = [(b"S%d" % seed, [[np.array([b"%d" % seed], object), np.array([1])]]) for seed in seeds]
        with run_pipeline([]) as pipeline:
            edge_collections = {
                name: pipeline | name >> beam.Create(feed, False) for name, feed in feeds.items()
            }
            examples = executor_lib.execute(
                self._program,
                {"Input": pipeline | "Seeds" >> beam.Create(roots, False)},
                feeds={layer: edge_collections[name] for layer, name in self._edge_feeds.items()},
                artifacts_path=f"{self._directory}/artifacts",
            )
            coder = beam.coders.ProtoCoder(tf.train.Example)
            examples | beam.Values() | beam.io.WriteToTFRecord(f"{self._directory}/samples", coder)


def run_benchmark(context: BenchmarkContext) -> Iterator[BenchmarkResult]:
    """Yields seeds/s on the graph of `context`."""
    settings = context.settings.sample
    graph = Graph(context.prepare_graph(), TRAIN)
    blocks = read_blocks([file.path for file in storage.list_files(context.prepare_blocks())])
    our_seed_count = sum(int(tf.reduce_sum(block.node_sets["ad"]["seed"])) for block in blocks)
    our_rate = our_seed_count / measure_warm_seconds(
        lambda: write_blocks(context.prepare_graph(), f"{context.scratch_directory}/blocks", settings), 1
    )

    labeled_ads = np.flatnonzero(graph.get_edges("ad_link").lengths)
    seeds = np.random.default_rng(0).permutation(labeled_ads)[: int(PEER_SEED_COUNT * context.effort)]
    sampler = BeamSampler(graph, settings.neighbours, f"{context.scratch_directory}/beam_sampler")
    sampler.write_samples(sampler.build_feeds(seeds[:1]), seeds[:1])
    run_peer = functools.partial(sampler.write_samples, sampler.build_feeds(seeds))
    startup_seconds = measure_seconds(lambda: run_peer(seeds[:1]))
    total_seconds = measure_seconds(lambda: run_peer(seeds))
    note = (
        f"Ours: {our_seed_count:,} seeds in all blocks, start-up counted. Peer: {len(seeds):,} seeds in "
        f"{total_seconds:.1f} s, less the {startup_seconds:.1f} s that one seed takes on the same graph. "
        "It skips the text, the keywords' metapaths and the Siamese neighbours."
    )
    peer_rate = (
        (len(seeds) - 1) / (total_seconds - startup_seconds) if total_seconds > startup_seconds else None
    )
    yield BenchmarkResult("sample", "TF-GNN's Beam sampler", our_rate, peer_rate, "seeds/s", note)
