"""Serializes a block as a `tf.Example`, in TF-GNN's encoding of `schemas/graph_schema.pbtxt`."""

import dataclasses

import numpy as np
import polars as pl

from hetmatch_tf.core import schema
from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.graph.store import get_first_neighbours
from hetmatch_tf.graph.vocabulary import NodeTexts
from hetmatch_tf.sample.block import MAX_LABELS_PER_SEED, Block, BlockSampler

KEYWORD_NUMERIC_FEATURES = ("bid_count", "bid_price", "shop_count")
# Long descriptions would take most of a training step, and a neighbour is only one of many in a mean.
MAX_NEIGHBOUR_DESCRIPTION_WORDS = 16
# For a shorter feature, calling a TensorFlow op takes longer than the encoding.
_MIN_OP_ENCODED_VALUES = 10_000


def encode_block(sampler: BlockSampler, block: Block, held_out: pl.DataFrame | None = None) -> bytes:
    """Serializes a block with its features, edges and labels.

    Args:
        sampler: The sampler that produced `block`.
        block: The nodes to include. Edges to other nodes are omitted.
        held_out: For a validation block, the `ad` and `keyword` nodes of its seeds' held-out pairs.

    Returns:
        A serialized `tf.Example`. The same arguments give the same bytes.
    """
    encoder = _BlockEncoder(sampler, block)
    encoder.add_node_sets()
    encoder.add_ad_features()
    encoder.add_item_features()
    encoder.add_keyword_features()
    encoder.add_relations()
    encoder.add_labels()
    if held_out is not None:
        encoder.add_held_out_pairs(held_out)
    return encoder.serialize_example()


class _BlockEncoder:
    """Fills one `tf.Example`. A local index is the index of a node within the block's nodes of its type."""

    def __init__(self, sampler: BlockSampler, block: Block) -> None:
        self._sampler = sampler
        self._graph = sampler.graph
        self._block = block
        self._example = tf.train.Example()
        self._local_indices = {}
        for node_type, nodes in block.nodes.items():
            # The extra last entry makes `MISSING_INDEX` map to itself.
            local_indices = np.full(self._graph.counts[node_type] + 1, MISSING_INDEX, np.int32)
            local_indices[nodes] = np.arange(len(nodes))
            self._local_indices[node_type] = local_indices
        # Items without an ad are seeds too: they are trained on their own clicks.
        self._is_seed_item = ~sampler.is_advertised[block.nodes["item"]]

    def add_node_sets(self) -> None:
        """Adds the size, the ids and the text features of each node set, and the words that they use."""
        nodes = self._block.nodes
        texts_by_type = NodeTexts.compact_vocabulary([self._take_texts(name) for name in NODE_TYPES])
        word_terms = texts_by_type[0].word_terms
        self._add_feature("nodes/word.#size", [len(word_terms)])
        self._add_ragged_feature("nodes/word.terms", word_terms)
        for node_type, texts in zip(NODE_TYPES, texts_by_type, strict=True):
            self._add_feature(f"nodes/{node_type}.#size", [len(nodes[node_type])])
            self._add_feature(f"nodes/{node_type}.id", nodes[node_type])
            for field, encoded_field in texts.get_fields().items():
                self._add_ragged_feature(f"nodes/{node_type}.{field}", encoded_field)

    def add_ad_features(self) -> None:
        ads = self._block.nodes["ad"]
        # An ad shares the `owner` of its item, if that is in the block. Any other ad has its own.
        ad_items = get_first_neighbours(self._graph.get_direct_edges("ad_item"), ads)
        item_owners = self._local_indices["item"][ad_items]
        unshared_owners = len(self._block.nodes["item"]) + np.arange(len(ads))
        owners = np.where(item_owners == MISSING_INDEX, unshared_owners, item_owners)
        self._add_feature("nodes/ad.owner", owners)
        self._add_feature("nodes/ad.seed", np.isin(ads, self._block.seeds))
        self._add_feature("nodes/ad.category", self._graph.ad_categories[ads])

    def add_item_features(self) -> None:
        self._add_feature("nodes/item.owner", np.arange(len(self._block.nodes["item"])))
        self._add_feature("nodes/item.seed", self._is_seed_item)

    def add_keyword_features(self) -> None:
        keywords = self._block.nodes["keyword"]
        for name in KEYWORD_NUMERIC_FEATURES:
            self._add_feature(f"nodes/keyword.{name}", self._graph.get_keyword_statistic(name)[keywords])
        self._add_feature("nodes/keyword.category", self._graph.keywords["category"].to_numpy()[keywords])
        self._add_feature("nodes/keyword.negative_weight", self._sampler.negative_weights[keywords])
        self._add_feature("nodes/keyword.inclusion", self._block.inclusion_probabilities)

    def add_relations(self) -> None:
        for relation in self._sampler.relations:
            source_type, _ = schema.get_endpoint_types(relation)
            sources = self._block.nodes[source_type]
            edges = self._graph.get_edges(relation).take_rows(sources, self._sampler.stored_neighbour_count)
            self._add_edge_set(relation, sources, edges, has_weights=True)

    def add_labels(self) -> None:
        seeds = self._block.seeds
        for view in schema.get_view_weights(self._graph.relations):
            self._add_edge_set(f"{view}_labels", seeds, self._sampler.get_labels(view, seeds))
        seed_items = self._block.nodes["item"][self._is_seed_item]
        item_labels = self._graph.get_direct_edges("item_click").take_rows(seed_items, MAX_LABELS_PER_SEED)
        self._add_edge_set("lone_item_labels", seed_items, item_labels)

    def add_held_out_pairs(self, held_out: pl.DataFrame) -> None:
        seeds = self._block.seeds
        seed_indices = np.searchsorted(seeds, held_out["ad"].to_numpy())
        keywords_by_seed = RaggedArray.from_pairs(seed_indices, held_out["keyword"].to_numpy(), len(seeds))
        self._add_edge_set("held_out", seeds, keywords_by_seed)

    def serialize_example(self) -> bytes:
        """Marks the schema's remaining edge sets as empty, and serializes the example."""
        for edge_set in schema.load_graph_schema().edge_sets:
            size_feature = f"edges/{edge_set}.#size"
            if size_feature not in self._example.features.feature:
                self._add_feature(size_feature, [0])
        return self._example.SerializeToString(deterministic=True)

    def _take_texts(self, node_type: str) -> NodeTexts:
        """Reads the texts of the block's nodes. Only a seed keeps its whole description."""
        nodes = self._block.nodes[node_type]
        texts = self._graph.get_texts(node_type).take_nodes(nodes)
        is_seed = self._is_seed_item if node_type == "item" else np.isin(nodes, self._block.seeds)
        words = texts.description
        is_kept = is_seed[words.row_indices] | (words.column_indices < MAX_NEIGHBOUR_DESCRIPTION_WORDS)
        return dataclasses.replace(texts, description=words.filter_values(is_kept))

    def _add_edge_set(
        self, name: str, sources: np.ndarray, neighbours: RaggedArray, has_weights: bool = False
    ) -> None:
        """Adds an edge from `sources[i]` to each node in row i of `neighbours` that is in the block."""
        source_type, target_type = schema.get_endpoint_types(name)
        local_sources = self._local_indices[source_type][sources]
        local_neighbours = neighbours.replace_values(self._local_indices[target_type][neighbours.values])
        edges = local_neighbours.filter_values(local_neighbours.values != MISSING_INDEX)
        self._add_feature(f"edges/{name}.#size", [len(edges.values)])
        self._add_feature(f"edges/{name}.#source", local_sources[edges.row_indices])
        self._add_feature(f"edges/{name}.#target", edges.values)
        if has_weights:
            self._add_feature(f"edges/{name}.weight", edges.weights)

    def _add_ragged_feature(self, name: str, rows: RaggedArray) -> None:
        self._add_feature(name, rows.values)
        self._add_feature(f"{name}.d1", rows.lengths)

    def _add_feature(self, name: str, values: np.ndarray | list[int]) -> None:
        feature = self._example.features.feature[name]
        array = np.asarray(values)
        if np.issubdtype(array.dtype, np.floating):
            value_list = feature.float_list
            array = array.astype(np.float32)
        else:
            value_list = feature.int64_list
            array = array.astype(np.int64)
        if len(array) < _MIN_OP_ENCODED_VALUES:
            value_list.SetInParent()
            value_list.value.extend(array.tolist())
            return
        # `value_list.value.extend` would create a Python object for each number, and hold the GIL.
        messages = tf.io.encode_proto(
            sizes=[[len(array)]],
            values=[array[np.newaxis]],
            field_names=["value"],
            message_type=value_list.DESCRIPTOR.full_name,
        )
        value_list.ParseFromString(messages.numpy()[0])
