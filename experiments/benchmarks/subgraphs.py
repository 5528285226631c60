"""The usual way to feed a graph network: a subgraph for each example, merged into a batch of components.

It runs our own towers. A node is computed once within a subgraph, and only at the layers that the root needs,
which is less work than updating every node at every layer. Words are embedded once for the whole batch.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.schema import NODE_TYPES, get_endpoint_types
from hetmatch_tf.core.tensorflow_imports import tf, tfgnn
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.graph.text_features import TEXT_FIELDS
from hetmatch_tf.graph.vocabulary import NodeTexts
from hetmatch_tf.model.pooling import Edges, build_one_hop_graph
from hetmatch_tf.model.towers import Hop, Towers, Update
from hetmatch_tf.sample.encode import KEYWORD_NUMERIC_FEATURES

Batch = dict[str, Any]  # A nested structure of vectors.

# A node instance is one int64: its subgraph's index in the high bits, and its node index in the low bits.
_NODE_BITS = 32
_NODE_MASK = 2**_NODE_BITS - 1


@dataclass(frozen=True)
class SourceGraph:
    """A graph to sample subgraphs from.

    Attributes:
        get_edges: Returns a relation's edges, given its name.
        texts: The text features of each node type.
        numeric_features: The id and the numeric features of each node type, by name.
    """

    get_edges: Callable[[str], RaggedArray]
    texts: dict[str, NodeTexts]
    numeric_features: dict[str, dict[str, np.ndarray]]

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        """Returns a source over the whole stored `graph`."""
        features = {node: {"id": np.arange(graph.counts[node])} for node in NODE_TYPES}
        features["keyword"] |= {name: graph.get_keyword_statistic(name) for name in KEYWORD_NUMERIC_FEATURES}
        return cls(graph.get_edges, {node: graph.get_texts(node) for node in NODE_TYPES}, features)

    @classmethod
    def from_block(cls, block: tfgnn.GraphTensor) -> Self:
        """Returns a source over the nodes and edges of one training `block`."""

        def read_ragged_feature(node: str, name: str) -> RaggedArray:
            feature = block.node_sets[node][name]
            return RaggedArray.from_lengths(feature.row_lengths().numpy(), feature.values.numpy())

        features = {node: {"id": block.node_sets[node]["id"].numpy()} for node in NODE_TYPES}
        for name in KEYWORD_NUMERIC_FEATURES:
            features["keyword"][name] = block.node_sets["keyword"][name].numpy()

        edges = {}
        for name, edge_set in block.edge_sets.items():
            sources, targets, weights = (tensor.numpy() for tensor in Edges.from_edge_set(edge_set))
            source_count = len(features[get_endpoint_types(name)[0]]["id"])
            edges[name] = RaggedArray.from_pairs(sources, targets, source_count, weights)

        word_terms = read_ragged_feature("word", "terms")
        texts = {}
        for node in NODE_TYPES:
            fields = {field: read_ragged_feature(node, field) for field in TEXT_FIELDS}
            texts[node] = NodeTexts(word_terms=word_terms, **fields)
        return cls(edges.__getitem__, texts, features)


@dataclass(frozen=True)
class _LayerCall:
    update: Update
    input_state: int
    hops: Sequence[Hop]


class SubgraphModel:
    """Runs the towers on batches of subgraphs.

    As a `StateReader` it only records the towers' layer calls. Each state gets an index, and the first ones
    are the node types' fused features.
    """

    def __init__(self, towers: Towers) -> None:
        self._towers = towers
        self._calls: dict[int, _LayerCall] = {}
        self._root_states = towers.compute_states(self) | {"item": self.fuse_features("item")}

    def fuse_features(self, node: str) -> int:
        """Returns the index of the first state of the node type `node`."""
        return NODE_TYPES.index(node)

    def update_states(self, node: str, update: Update, input_state: int, hops: Sequence[Hop]) -> int:
        """Records a layer call, and returns the index of its output state."""
        output_state = len(NODE_TYPES) + len(self._calls)
        self._calls[output_state] = _LayerCall(update, input_state, hops)
        return output_state

    def sample_batch(self, source: SourceGraph, roots: dict[str, tuple[np.ndarray, np.ndarray]]) -> Batch:
        """Samples the neighbourhoods that the roots' states depend on.

        Args:
            source: The graph to sample from.
            roots: For each node type, the [roots] subgraph indices and the [roots] node indices.

        Returns:
            The input of `compute_root_states`, as NumPy arrays.
        """
        root_instances = {
            node: subgraphs.astype(np.int64) << _NODE_BITS | nodes
            for node, (subgraphs, nodes) in roots.items()
        }
        requests = defaultdict(list)
        for node, state in self._root_states.items():
            requests[state].append(root_instances[node])

        # From the last layer to the first, each state requests the instances that it reads.
        instances = {}
        sampled_hops = defaultdict(list)
        for state, call in reversed(self._calls.items()):
            instances[state] = np.unique(np.concatenate(requests[state]))
            requests[call.input_state].append(instances[state])
            for relation, limit, neighbour_state in call.hops:
                edges = source.get_edges(relation).take_rows(instances[state] & _NODE_MASK, limit)
                targets = instances[state][edges.row_indices] & ~_NODE_MASK | edges.values
                requests[neighbour_state].append(targets)
                sampled_hops[state].append((edges, neighbour_state, targets))
        input_nodes = {}
        for node in NODE_TYPES:
            state = self.fuse_features(node)
            instances[state] = np.unique(np.concatenate(requests[state]))
            input_nodes[node] = instances[state] & _NODE_MASK

        def find_rows(state: int, requested: np.ndarray) -> np.ndarray:
            return np.searchsorted(instances[state], requested).astype(np.int32)

        def build_edge_sets(state: int) -> list[Edges]:
            return [
                Edges(edges.row_indices, find_rows(neighbour_state, targets), edges.weights)
                for edges, neighbour_state, targets in sampled_hops[state]
            ]

        return _gather_features(source, input_nodes) | {
            "roots": {
                node: find_rows(state, root_instances[node]) for node, state in self._root_states.items()
            },
            "input_rows": [
                find_rows(call.input_state, instances[state]) for state, call in self._calls.items()
            ],
            "edges": [build_edge_sets(state) for state in self._calls],
        }

    def compute_root_states(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Runs the recorded layer calls.

        Args:
            batch: The result of `sample_batch`, as tensors.

        Returns:
            [roots, width] states by node type: the towers' for ads and keywords, the fused ones for items.
        """
        words = self._towers.text.embed_words(_to_ragged_tensor(batch["words"]))
        states = []
        for node in NODE_TYPES:
            texts = {field: _to_ragged_tensor(parts) for field, parts in batch["texts"][node].items()}
            states.append(self._towers.fuse_features(node, texts | batch["numeric_features"][node], words))

        for call, rows, edge_sets in zip(
            self._calls.values(), batch["input_rows"], batch["edges"], strict=True
        ):
            inputs = tf.gather_nd(states[call.input_state], rows[:, None])
            graphs = [
                build_one_hop_graph(inputs, edges, states[neighbour_state])
                for edges, (_, _, neighbour_state) in zip(edge_sets, call.hops, strict=True)
            ]
            states.append(call.update(inputs, graphs))
        return {
            node: tf.gather_nd(states[state], batch["roots"][node][:, None])
            for node, state in self._root_states.items()
        }


def _gather_features(source: SourceGraph, nodes_by_type: dict[str, np.ndarray]) -> Batch:
    all_texts = NodeTexts.compact_vocabulary(
        [source.texts[node].take_nodes(nodes) for node, nodes in nodes_by_type.items()]
    )
    batch: Batch = {"words": _to_components(all_texts[0].word_terms), "texts": {}, "numeric_features": {}}
    for (node, nodes), texts in zip(nodes_by_type.items(), all_texts, strict=True):
        batch["texts"][node] = {field: _to_components(getattr(texts, field)) for field in TEXT_FIELDS}
        features = source.numeric_features[node]
        batch["numeric_features"][node] = {name: values[nodes] for name, values in features.items()}
    return batch


def _to_components(rows: RaggedArray) -> tuple[np.ndarray, np.ndarray]:
    return rows.values, rows.starts


def _to_ragged_tensor(components: tuple[tf.Tensor, tf.Tensor]) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_splits(*components, validate=False)


def convert_to_tensors(batch: Batch) -> Batch:
    """Returns `batch` with each array as a constant tensor."""
    return tf.nest.map_structure(tf.constant, batch)


def compile_function(function: Callable[[Batch], Any], example_batch: Batch) -> Callable[[Batch], Any]:
    """Traces `function` for batches like `example_batch` of any size, and calls it once to warm it up."""
    spec = tf.nest.map_structure(
        lambda tensor: tf.TensorSpec([None] * len(tensor.shape), tensor.dtype), example_batch
    )
    traced_function = tf.function(function, input_signature=[spec], autograph=False)
    traced_function(example_batch)
    return traced_function
