"""The ad tower and the keyword tower. One forward pass serves a block, the whole graph and a new ad."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from hetmatch_tf.core import schema
from hetmatch_tf.core.schema import NODE_TYPES, Metapath
from hetmatch_tf.core.settings import TowerSettings
from hetmatch_tf.core.tensorflow_imports import keras, tf, tfgnn
from hetmatch_tf.core.tower_config import TowerSpec, compute_search_view_weights, compute_view_weights
from hetmatch_tf.core.view_merging import merge_view_queries
from hetmatch_tf.model.autoencoder_convolution import AutoencoderConvolution
from hetmatch_tf.model.baseline_convolutions import AttentionConvolution, IntentConvolution, SageConvolution
from hetmatch_tf.model.features import (
    EmbeddingTable,
    NodeFeatures,
    NumberEmbedding,
    PartialEmbeddingTable,
    TagEmbedding,
    TextEmbedding,
    WordEmbeddings,
)
from hetmatch_tf.model.node_fusion import NodeFusion
from hetmatch_tf.model.pooling import NEIGHBOURS, Edges, build_one_hop_graph
from hetmatch_tf.model.semantic_attention import SemanticAttention
from hetmatch_tf.model.siamese_neighbours import SiameseNeighbours
from hetmatch_tf.model.text_projection import TextProjection
from hetmatch_tf.model.view_transform import ViewTransform

TOWER_NODE_TYPES = ("ad", "keyword")
_BASELINE_CONVOLUTIONS = {"sage": SageConvolution, "han": AttentionConvolution, "intentgc": IntentConvolution}
_TEXT_WEIGHTS = {"title": 1.0, "description": 0.3}
_MIN_SQUARED_NORM = 1e-4

# Computes new node states from the current ones, [nodes, width], and a one-hop graph for each `Hop`.
Update = Callable[[tf.Tensor, Sequence[tfgnn.GraphTensor]], tf.Tensor]


class Hop(NamedTuple):
    """The neighbours that an update reads.

    Attributes:
        relation: The edge set that leads to them.
        neighbour_limit: The maximum number of neighbours of a node.
        neighbour_states: Their states, as the `StateReader` represents them.
    """

    relation: str
    neighbour_limit: int
    neighbour_states: Any


class StateReader(Protocol):
    """Applies the towers' layers to the nodes of a graph, all at once or in chunks.

    A reader chooses its own representation of node states. The towers only pass states back to it.
    """

    def fuse_features(self, node_type: str, /) -> Any:
        """Computes states from features alone. The towers call this repeatedly, so cache the result.

        Args:
            node_type: "ad", "item" or "keyword".

        Returns:
            The result of `Towers.fuse_features` for all nodes of that type.
        """

    def update_states(self, node_type: str, update: Update, states: Any, hops: Sequence[Hop], /) -> Any:
        """Applies one graph layer.

        Args:
            node_type: The type of the nodes to update.
            update: The function that computes their new states.
            states: Their current states.
            hops: The neighbours that `update` reads.

        Returns:
            The new states of all nodes of that type.
        """


class Towers(keras.layers.Layer):
    """Computes a query for each ad and view, and a key for each keyword. Their dot product is the score.

    Example:
        states = towers.compute_states(BlockReader(towers, block))
        queries = towers.compute_queries(states["ad"])  # [ads, views, width + 1]
        keys = towers.compute_keys(states["keyword"], keyword_ids)  # [keywords, width + 1]

    Args:
        spec: The sizes and features of the graph.
        settings: The architecture.
    """

    def __init__(self, spec: TowerSpec, settings: TowerSettings) -> None:
        super().__init__(name="towers")
        self.spec = spec
        self.settings = settings
        # Each layer's `name` is part of the names of its stored weight files, so it must not change.
        # The order of creation decides which initializer seed each weight gets.
        self._create_feature_layers()
        self._create_graph_layers()
        self._create_view_layers()

    def _create_feature_layers(self) -> None:
        counts = self.spec.counts
        width = self.settings.width
        residual = self.settings.residual
        self.text = TextEmbedding(counts["term"], width, name="text")
        self.tags = TagEmbedding(counts["tag"], width, name="tags")
        self.numbers = None
        if self.spec.boundaries:
            self.numbers = NumberEmbedding(self.spec.boundaries, width, name="numbers")
        node_types_with_ids = NODE_TYPES if self.settings.ad_ids else ("keyword",)
        self.id_tables = {node_type: self._create_id_table(node_type) for node_type in node_types_with_ids}
        self.keyword_bias = EmbeddingTable(counts["keyword"], 1, name="keyword_bias")
        self.projections = {}
        if self.spec.vector_dimension:
            self.projections = {
                kind: TextProjection(self.spec.vector_dimension, width, name=f"{kind}_projection")
                for kind in ("title", "keyword")
            }
        hidden_width = self.settings.latent if residual else width
        self.fusions = {
            node_type: NodeFusion(
                self._count_features(node_type), width, hidden_width, residual, name=f"{node_type}_fusion"
            )
            for node_type in NODE_TYPES
        }

    def _create_id_table(self, node_type: str) -> EmbeddingTable:
        node_count = self.spec.counts[node_type]
        name = f"{node_type}_ids"
        if node_type == "keyword" and self.spec.keyword_id_rows:
            row_count = min(self.spec.keyword_id_rows, node_count)
            return PartialEmbeddingTable(row_count, self.settings.width, name=name)
        return EmbeddingTable(node_count, self.settings.width, name=name)

    def _create_graph_layers(self) -> None:
        width = self.settings.width
        # Each suffix of a metapath has one convolution, which all metapaths with that suffix share.
        metapaths = [path for node_type in TOWER_NODE_TYPES for path in self.get_metapaths(node_type)]
        suffixes = {path[start:] for path in metapaths for start in range(len(path))}
        names = [_format_convolution_name(suffix) for suffix in sorted(suffixes)]
        self.convolutions = {name: self._create_convolution(name) for name in names}
        self.attentions = {
            node_type: SemanticAttention(width, name=f"{node_type}_attention")
            for node_type in TOWER_NODE_TYPES
        }
        self.siamese_layers = {
            node_type: SiameseNeighbours(width, gated=self.settings.residual, name=f"{node_type}_siamese")
            for node_type in TOWER_NODE_TYPES
        }

    def _create_view_layers(self) -> None:
        width = self.settings.width
        residual = self.settings.residual
        self.view_transforms = {
            view: ViewTransform(width, width, residual, name=f"{view}_view")
            for view in self.get_view_weights()
        }
        self.keyword_transform = None
        if not residual:
            self.keyword_transform = ViewTransform(width, width, residual=False, name="keyword_view")

    def _create_convolution(self, name: str) -> keras.layers.Layer:
        settings = self.settings
        if settings.convolution in _BASELINE_CONVOLUTIONS:
            layer_type = _BASELINE_CONVOLUTIONS[settings.convolution]
            return layer_type(settings.width, settings.pooling, settings.residual, name=name)
        return AutoencoderConvolution(
            settings.width, settings.latent, settings.pooling, settings.residual, name=name
        )

    def _count_features(self, node_type: str) -> int:
        feature_count = len(self.spec.fields[node_type])
        if node_type in self.id_tables:
            feature_count += 1
        if node_type == "keyword" and self.numbers is not None:
            feature_count += 1
        if self.projections:
            feature_count += 1
        return feature_count

    @property
    def table_variables(self) -> list[tf.Variable]:
        """The variables of the embedding tables, whose gradients are sparse."""
        return [layer.table for layer in self.submodules if isinstance(layer, EmbeddingTable)]

    @property
    def search_view_weights(self) -> dict[str, float]:
        """The nonzero weights of `get_view_weights`, in the order of the views of `compute_queries`."""
        return compute_search_view_weights(self.spec, self.settings)

    def get_view_weights(self) -> dict[str, float]:
        """Returns each trained view's weight in the merged keyword list. The weights sum to 1."""
        return compute_view_weights(self.spec, self.settings)

    def get_metapaths(self, node_type: str) -> list[Metapath]:
        """Returns the metapaths of one tower.

        Args:
            node_type: "ad" or "keyword".

        Returns:
            The enabled metapaths that start at that node type. Empty for the convolution "none".
        """
        if self.settings.convolution == "none":
            return []
        metapaths = schema.get_tower_metapaths(self.spec.relations, self.settings.metapaths)
        return [path for path in metapaths if schema.get_endpoint_types(path[0])[0] == node_type]

    def get_input_relations(self) -> list[str]:
        """Returns the sorted names of the edge sets that `compute_states` reads."""
        relations: set[str] = set()
        for node_type in TOWER_NODE_TYPES:
            for metapath in self.get_metapaths(node_type):
                relations.update(metapath)
        if self.settings.siamese:
            relations.update(schema.get_siamese_relations(self.spec.relations).values())
        return sorted(relations)

    def fuse_features(self, node_type: str, features: NodeFeatures, words: WordEmbeddings) -> tf.Tensor:
        """Computes node states from features alone (section 4.1).

        Args:
            node_type: "ad", "item" or "keyword".
            features: The nodes' features, as in `schemas/graph_schema.pbtxt`. New nodes have no `id`.
                With a text encoder, they also have `vector`. In training, `id_weight` and `vector_weight`
                are factors that mask those two features.
            words: The result of `self.text.embed_words` for the words that the text fields index.

        Returns:
            States of shape [nodes, width].
        """
        embeddings = []
        for field in self.spec.fields[node_type]:
            if field == "tags":
                embeddings.append(self.tags(features[field]))
            else:
                embeddings.append(self.text.embed_texts(features[field], words, _TEXT_WEIGHTS[field]))
        if node_type in self.id_tables:
            if "id" in features:
                embeddings.append(
                    _apply_mask(self.id_tables[node_type](features["id"]), features, "id_weight")
                )
            else:
                embeddings.append(tf.zeros_like(embeddings[0]))
        if node_type == "keyword" and self.numbers is not None:
            embeddings.append(self.numbers(dict(features)))
        if self.projections:
            projected = self.projections["keyword" if node_type == "keyword" else "title"](features["vector"])
            embeddings.append(_apply_mask(projected, features, "vector_weight"))
        return self.fusions[node_type](embeddings)

    def compute_states(self, reader: StateReader) -> dict[str, Any]:
        """Computes equation 7's z for every ad and keyword.

        Args:
            reader: The reader of a block or a graph.

        Returns:
            The states of "ad" and "keyword", as the reader represents them.
        """
        attended_states = {}
        for node_type in TOWER_NODE_TYPES:
            update = functools.partial(self._attend_to_metapaths, node_type)
            fused_states = reader.fuse_features(node_type)
            hops = self.compute_first_hops(node_type, reader)
            attended_states[node_type] = reader.update_states(node_type, update, fused_states, hops)
        if not self.settings.siamese:
            return attended_states

        states = {}
        for node_type, relation in schema.get_siamese_relations(self.spec.relations).items():
            _, neighbour_type = schema.get_endpoint_types(relation)
            update = functools.partial(_apply_graph_layer, self.siamese_layers[node_type])
            hop = Hop(relation, self.settings.siamese, attended_states[neighbour_type])
            states[node_type] = reader.update_states(node_type, update, attended_states[node_type], [hop])
        return states

    def compute_first_hops(self, node_type: str, reader: StateReader) -> list[Hop]:
        """Computes the input of the last convolution of each metapath of one tower.

        Args:
            node_type: "ad" or "keyword".
            reader: The reader of a block or a graph.

        Returns:
            For each of `get_metapaths(node_type)`, its first relation and the states of the neighbours.
        """
        suffix_states: dict[Metapath, Any] = {}
        return [self._compute_hop(path, reader, suffix_states) for path in self.get_metapaths(node_type)]

    def _compute_hop(self, path: Metapath, reader: StateReader, suffix_states: dict[Metapath, Any]) -> Hop:
        """Convolves along `path[1:]`. The cache `suffix_states` computes a shared suffix once."""
        relation = path[0]
        suffix = path[1:]
        _, neighbour_type = schema.get_endpoint_types(relation)
        if not suffix:
            return Hop(relation, self.spec.neighbours, reader.fuse_features(neighbour_type))
        if suffix not in suffix_states:
            update = functools.partial(_apply_graph_layer, self._get_convolution(suffix))
            fused_states = reader.fuse_features(neighbour_type)
            next_hop = self._compute_hop(suffix, reader, suffix_states)
            suffix_states[suffix] = reader.update_states(neighbour_type, update, fused_states, [next_hop])
        return Hop(relation, self.spec.neighbours, suffix_states[suffix])

    def compute_metapath_states(self, node_type: str, graphs: Sequence[tfgnn.GraphTensor]) -> list[tf.Tensor]:
        """Applies the last convolution of each metapath of one tower.

        Args:
            node_type: "ad" or "keyword".
            graphs: A one-hop graph for each result of `compute_first_hops`.

        Returns:
            One tensor of shape [nodes, width] for each metapath.
        """
        return [
            self._get_convolution(path)(graph, edge_set_name=NEIGHBOURS)
            for path, graph in zip(self.get_metapaths(node_type), graphs, strict=True)
        ]

    def _get_convolution(self, path: Metapath) -> keras.layers.Layer:
        return self.convolutions[_format_convolution_name(path)]

    def _attend_to_metapaths(
        self, node_type: str, states: tf.Tensor, graphs: Sequence[tfgnn.GraphTensor]
    ) -> tf.Tensor:
        if not graphs:
            return states
        return self.attentions[node_type](self.compute_metapath_states(node_type, graphs))

    def compute_isolated_states(self, fused_states: tf.Tensor) -> tf.Tensor:
        """Computes equation 7's z for ads that have no edge.

        Args:
            fused_states: The result of `fuse_features`, of shape [ads, width].

        Returns:
            States of shape [ads, width].
        """
        if self.settings.residual and self.settings.convolution == "autoencoder":
            # Without neighbours, each of these layers returns its input.
            return fused_states
        no_indices = tf.zeros([0], tf.int32)
        graph = build_one_hop_graph(fused_states, Edges(no_indices, no_indices, tf.zeros([0])), fused_states)
        return self._attend_to_metapaths("ad", fused_states, [graph for _ in self.get_metapaths("ad")])

    def compute_view_queries(self, view: str, states: tf.Tensor) -> tf.Tensor:
        """Computes the queries of one view. The dot product with a key is the exponent of equation 8.

        Args:
            view: A key of `get_view_weights()`.
            states: Ad states of shape [ads, width].

        Returns:
            Queries of shape [ads, width + 1]. The last column is 1, and multiplies the keyword bias.
        """
        vectors = self.settings.scale * self._normalize_for_similarity(self.view_transforms[view](states))
        return tf.concat([vectors, tf.ones_like(vectors[:, :1])], 1)

    def compute_queries(self, states: tf.Tensor) -> tf.Tensor:
        """Computes the queries of the views in `search_view_weights`.

        Args:
            states: Ad states of shape [ads, width].

        Returns:
            Queries of shape [ads, views, width + 1].
        """
        return tf.stack([self.compute_view_queries(view, states) for view in self.search_view_weights], 1)

    def merge_queries(self, view_queries: Any) -> Any:
        """Merges each ad's view queries by `search_view_weights`.

        Args:
            view_queries: [ads, views, width + 1], as a NumPy array or a tensor.

        Returns:
            [ads, width + 1] float32 queries, of the same kind.
        """
        return merge_view_queries(view_queries, list(self.search_view_weights.values()))

    def compute_keys(self, states: tf.Tensor, keyword_ids: tf.Tensor) -> tf.Tensor:
        """Computes the keys. All views share them, so that one index serves every view.

        Args:
            states: Keyword states of shape [keywords, width].
            keyword_ids: The keywords' node indices in the graph, of shape [keywords].

        Returns:
            Keys of shape [keywords, width + 1]. The last column is the keyword bias, or 0 for the
            similarity "dot".
        """
        if self.keyword_transform is not None:
            states = self.keyword_transform(states)
        vectors = self._normalize_for_similarity(states)
        bias_weight = 1.0 if self.settings.similarity == "cosine" else 0.0
        return tf.concat([vectors, self.keyword_bias(keyword_ids) * bias_weight], 1)

    def _normalize_for_similarity(self, vectors: tf.Tensor) -> tf.Tensor:
        if self.settings.similarity == "cosine":
            return tf.math.l2_normalize(vectors, 1, epsilon=_MIN_SQUARED_NORM)
        return vectors


class BlockReader:
    """The `StateReader` of one block. It represents states as tensors of shape [nodes, width].

    Args:
        towers: The towers whose layers to apply.
        block: A graph of `schemas/graph_schema.pbtxt`.
    """

    def __init__(self, towers: Towers, block: tfgnn.GraphTensor) -> None:
        self._towers = towers
        self._block = block
        self._words = towers.text.embed_words(block.node_sets["word"]["terms"])
        self._fused_states: dict[str, tf.Tensor] = {}

    def fuse_features(self, node_type: str) -> tf.Tensor:
        """See `StateReader.fuse_features`."""
        if node_type not in self._fused_states:
            features = self._block.node_sets[node_type].features
            self._fused_states[node_type] = self._towers.fuse_features(node_type, features, self._words)
        return self._fused_states[node_type]

    def update_states(
        self, node_type: str, update: Update, states: tf.Tensor, hops: Sequence[Hop]
    ) -> tf.Tensor:
        """See `StateReader.update_states`."""
        return update(states, self.build_hop_graphs(states, hops))

    def build_hop_graphs(self, states: tf.Tensor, hops: Sequence[Hop]) -> list[tfgnn.GraphTensor]:
        """Builds the graphs that an update reads.

        Args:
            states: The states of the nodes to update, of shape [nodes, width].
            hops: The neighbours to read.

        Returns:
            A one-hop graph for each hop, with each node's edges of highest weight.
        """
        graphs = []
        for hop in hops:
            edges = Edges.from_edge_set(self._block.edge_sets[hop.relation])
            top_edges = edges.select_top_edges(hop.neighbour_limit)
            graphs.append(build_one_hop_graph(states, top_edges, hop.neighbour_states))
        return graphs


def _apply_mask(embeddings: tf.Tensor, features: NodeFeatures, weight_name: str) -> tf.Tensor:
    return embeddings * features[weight_name][:, tf.newaxis] if weight_name in features else embeddings


def _format_convolution_name(path: Metapath) -> str:
    return "-".join(path)


def _apply_graph_layer(
    layer: keras.layers.Layer, states: tf.Tensor, graphs: Sequence[tfgnn.GraphTensor]
) -> tf.Tensor:
    """Adapts a layer to `Update`. The only graph already holds `states`."""
    (graph,) = graphs
    return layer(graph, edge_set_name=NEIGHBOURS)
