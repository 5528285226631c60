"""Embeds all nodes layer by layer, so that each state is computed once (section 4.6, Acceleration)."""

import gc
from typing import NamedTuple

import numpy as np

from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.graph.text_features import TEXT_FIELDS
from hetmatch_tf.graph.vocabulary import NodeTexts
from hetmatch_tf.match.layer_plan import LayerPlan
from hetmatch_tf.match.matcher import KEYS_FILE, QUERIES_FILE
from hetmatch_tf.match.state_files import StateFiles
from hetmatch_tf.model.pooling import Edges, build_one_hop_graph
from hetmatch_tf.model.towers import Hop, Towers

NODES_PER_CHUNK = 16_384
# A graph with more nodes stores its states and queries in float16, which halves their size.
MAX_FLOAT32_NODES = 1_000_000

# Writing the result in node order reads this many rows at a time.
_NODES_PER_OUTPUT_CHUNK = 65_536


class EmbeddingTask(NamedTuple):
    """One layer of a `LayerPlan`, for one chunk of its nodes."""

    layer_index: int
    chunk_index: int


class ChunkEmbedder:
    """Applies the towers' layers to chunks of a graph. States pass between layers as files.

    Example:
        for tasks in embedder.list_task_rounds():
            for task in tasks:  # In any order, on any worker.
                embedder.run_task(task)
        embedder.write_vectors("out/embed/full")

    Args:
        towers: The trained towers. Only `run_task` reads their tables of nodes.
        graph: The graph variant to embed.
        state_directory: An empty directory that all workers can reach.
        chunk_size: The maximum number of nodes in one call of a layer.
    """

    def __init__(
        self, towers: Towers, graph: Graph, state_directory: str, chunk_size: int = NODES_PER_CHUNK
    ) -> None:
        self._towers = towers
        self._graph = graph
        self._plan = LayerPlan(towers)
        node_count = sum(graph.counts[node_type] for node_type in NODE_TYPES)
        self._state_dtype = np.float16 if node_count > MAX_FLOAT32_NODES else np.float32
        categories = {
            "ad": graph.ad_categories,
            "item": graph.item_categories,
            "keyword": graph.keywords["category"].to_numpy(),
        }
        self._files = {
            node_type: StateFiles(state_directory, categories[node_type], chunk_size)
            for node_type in NODE_TYPES
        }

    def list_task_rounds(self) -> list[list[EmbeddingTask]]:
        """Returns all tasks. Those of a round read only what earlier rounds have written."""
        layers = self._plan.layers
        rounds: list[list[EmbeddingTask]] = [[] for _ in range(max(layer.depth for layer in layers) + 1)]
        for layer_index, layer in enumerate(layers):
            chunk_indices = range(self._files[layer.node_type].chunk_count)
            rounds[layer.depth] += [EmbeddingTask(layer_index, index) for index in chunk_indices]
        return rounds

    def run_task(self, task: EmbeddingTask) -> None:
        """Computes and stores one chunk. A tower's last layer stores queries or keys. It is thread-safe.

        Args:
            task: An element of `list_task_rounds`.
        """
        layer = self._plan.layers[task.layer_index]
        files = self._files[layer.node_type]
        nodes = files.get_chunk_nodes(task.chunk_index)
        if layer.update is None:
            states = self._fuse_features(layer.node_type, nodes)
        else:
            states = _cast_to_float32(files.read_states(layer.input_layer, nodes))
            states = layer.update(states, [self._build_hop_graph(nodes, states, hop) for hop in layer.hops])

        dtype = self._state_dtype
        if task.layer_index == self._plan.output_layers["ad"]:
            states = self._towers.compute_queries(states)
        elif task.layer_index == self._plan.output_layers["keyword"]:
            states = self._towers.compute_keys(states, tf.constant(nodes))
            dtype = np.float32  # Kernels read the keys, and Numba has no float16.
        files.write_chunk(task.layer_index, task.chunk_index, tf.cast(states, dtype).numpy())
        gc.collect(generation=1)  # Building a GraphTensor leaves a reference cycle with its tensors.

    def write_vectors(self, output_directory: str) -> None:
        """Writes the results of all tasks in node order.

        Args:
            output_directory: Receives the ads' queries, [ads, views, width + 1], and the keywords' float32
                keys, [keywords, width + 1]. The queries are float16 above `MAX_FLOAT32_NODES` nodes.
        """
        for node_type, name in (("ad", QUERIES_FILE), ("keyword", KEYS_FILE)):
            files = self._files[node_type]
            layer_index = self._plan.output_layers[node_type]
            nodes = np.arange(self._graph.counts[node_type])
            no_rows = files.read_states(layer_index, nodes[:0])
            path = f"{output_directory}/{name}"
            with storage.create_array_file(path, no_rows.dtype, no_rows.shape[1:]) as append_rows:
                for start in range(0, len(nodes), _NODES_PER_OUTPUT_CHUNK):
                    chunk_nodes = nodes[start : start + _NODES_PER_OUTPUT_CHUNK]
                    append_rows(files.read_states(layer_index, chunk_nodes))

    def _fuse_features(self, node_type: str, nodes: np.ndarray) -> tf.Tensor:
        graph = self._graph
        (texts,) = NodeTexts.compact_vocabulary([graph.get_texts(node_type).take_nodes(nodes)])
        features = {field: _convert_to_ragged_tensor(getattr(texts, field)) for field in TEXT_FIELDS}
        features["id"] = tf.constant(nodes)
        if node_type == "keyword":
            for name in self._towers.spec.boundaries:
                features[name] = tf.constant(graph.get_keyword_statistic(name)[nodes])
        if graph.text_vectors:
            features["vector"] = _cast_to_float32(graph.text_vectors.get_stored_vectors(node_type, nodes))
        word_embeddings = self._towers.text.embed_words(_convert_to_ragged_tensor(texts.word_terms))
        return self._towers.fuse_features(node_type, features, word_embeddings)

    def _build_hop_graph(self, nodes: np.ndarray, states: tf.Tensor, hop: Hop) -> tfgnn.GraphTensor:
        relation, max_neighbours, layer_index = hop
        _, neighbour_type = schema.get_endpoint_types(relation)
        neighbours = self._graph.get_edges(relation).take_rows(nodes, max_neighbours)
        distinct_neighbours, targets = tf.unique(neighbours.values)
        neighbour_states = self._files[neighbour_type].read_states(layer_index, distinct_neighbours.numpy())
        edges = Edges(tf.constant(neighbours.row_indices), targets, tf.constant(neighbours.weights))
        return build_one_hop_graph(states, edges, _cast_to_float32(neighbour_states))


def _convert_to_ragged_tensor(array: RaggedArray) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(array.values, array.starts, validate=False)


def _cast_to_float32(states: np.ndarray) -> tf.Tensor:
    return tf.cast(states, tf.float32)
