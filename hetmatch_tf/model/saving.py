"""Creates towers for a graph, and saves, loads and transfers weights as NumPy files, without pickles."""

from collections.abc import Collection
from dataclasses import asdict, replace

import numpy as np
import polars as pl

from hetmatch_tf.core import storage
from hetmatch_tf.core.errors import InputError
from hetmatch_tf.core.indexing import MISSING_INDEX, find_indices
from hetmatch_tf.core.schema import NODE_TYPES
from hetmatch_tf.core.settings import TowerSettings
from hetmatch_tf.core.tensorflow_imports import keras, tf
from hetmatch_tf.core.tower_config import TowerSpec, read_config
from hetmatch_tf.graph.store import Graph
from hetmatch_tf.graph.text_features import TEXT_FIELDS
from hetmatch_tf.model.base import skip_initializers
from hetmatch_tf.model.features import compute_quantile_boundaries
from hetmatch_tf.model.towers import Towers
from hetmatch_tf.sample.encode import KEYWORD_NUMERIC_FEATURES

# Only this many keywords, those with the most ads and items, have an id embedding. The towers' size then does
# not grow with the graph, and a rarer keyword's id would seldom be trained anyway.
MAX_KEYWORD_IDS = 300_000

_KEYWORD_ID_TABLE = "keyword_ids.0"
_KEYWORD_ROW_NODES = "keyword_ids.1"
_TERM_TABLE = "text.0"
_TAG_TABLE = "tags.0"
# The stored weights that have one row for each node, and the type of those nodes.
_NODE_TABLES = {
    "ad_ids.0": "ad",
    "item_ids.0": "item",
    _KEYWORD_ID_TABLE: "keyword",
    "keyword_bias.0": "keyword",
}


def infer_tower_spec(graph: Graph, neighbour_limit: int) -> TowerSpec:
    """Derives the towers' sizes and features from a graph.

    Args:
        graph: The graph to train on.
        neighbour_limit: The maximum number of neighbours that a convolution reads for a node.

    Returns:
        A spec with the title and every other feature that has data.
    """
    fields = {node_type: _find_text_fields(graph, node_type) for node_type in NODE_TYPES}
    boundaries = {}
    for name in KEYWORD_NUMERIC_FEATURES:
        values = graph.get_keyword_statistic(name)
        if values.any():
            boundaries[name] = compute_quantile_boundaries(values)
    spec = TowerSpec(graph.relations, _get_table_sizes(graph), fields, boundaries, neighbour_limit)
    if graph.counts["keyword"] > MAX_KEYWORD_IDS:
        spec = replace(spec, keyword_id_rows=MAX_KEYWORD_IDS)
    if graph.text_vectors is None:
        return spec
    encoder = graph.text_vectors.config
    return replace(spec, vector_dimension=encoder.dimension, encoder_revision=encoder.revision)


def create_towers(graph: Graph, spec: TowerSpec, settings: TowerSettings) -> Towers:
    """Creates untrained towers. Call this within `seed_initializers` for reproducible weights.

    Args:
        graph: The graph whose vocabulary gives the IDF weights.
        spec: The sizes and features of that graph.
        settings: The architecture.

    Returns:
        The towers.
    """
    towers = Towers(spec, settings)
    towers.text.idf.assign(graph.vocabulary.idf)
    if spec.keyword_id_rows:
        degrees = graph.get_edges("keyword_link").lengths + graph.get_direct_edges("keyword_item").lengths
        order = np.lexsort((graph.get_hash_ranks("keyword"), -degrees))
        towers.id_tables["keyword"].row_nodes.assign(np.sort(order[: spec.keyword_id_rows]))
    if graph.text_vectors:
        for projection in towers.projections.values():
            projection.initialize_from_axes(graph.text_vectors.whitening.axes)
    return towers


def get_named_weights(model: keras.layers.Layer) -> dict[str, tf.Variable]:
    """Maps the name of each stored weight to its variable.

    Args:
        model: A layer whose weights all belong to sublayers that were given an explicit `name`.

    Returns:
        The variables by `<name of the direct sublayer>.<index in its weights>`. Unlike Keras's variable
        names, these do not depend on what else the process has built.
    """
    layers = model.submodules
    nested_layers = {nested_layer for layer in layers for nested_layer in layer.submodules}
    return {
        f"{layer.name}.{index}": weight
        for layer in layers
        if layer not in nested_layers
        for index, weight in enumerate(layer.weights)
    }


def save_weights(model: keras.layers.Layer, directory: str) -> None:
    """Writes one `.npy` file for each of `get_named_weights(model)`.

    Args:
        model: The layer to save.
        directory: The directory to write to.
    """
    for name, weight in get_named_weights(model).items():
        storage.write_array(f"{directory}/{name}.npy", weight.numpy())


def load_weights(model: keras.layers.Layer, directory: str, skipped_names: Collection[str] = ()) -> None:
    """Assigns the weights that `save_weights` wrote.

    Args:
        model: A layer with the architecture of the saved one.
        directory: A local directory of weight files.
        skipped_names: The stored weights to leave unread.

    Raises:
        InputError: If a weight has no file, a file has no weight, or their shapes differ.
    """
    weights = get_named_weights(model)
    stored_names = {
        name.removesuffix(".npy")
        for name in storage.list_names(directory)
        # File managers and archivers add hidden files, such as `._text.0.npy`.
        if name.endswith(".npy") and not name.startswith(".")
    }
    if stored_names != weights.keys():
        raise InputError(
            f"The weight files in {directory} do not match the model. "
            f"Missing: {sorted(weights.keys() - stored_names)}. "
            f"Unexpected: {sorted(stored_names - weights.keys())}. Restore the directory or train again."
        )
    for name, weight in weights.items():
        if name in skipped_names:
            continue
        values = storage.map_array(f"{directory}/{name}.npy")
        if values.shape != tuple(weight.shape):
            raise InputError(
                f"{directory}/{name}.npy has shape {values.shape}, but the model expects "
                f"{tuple(weight.shape)}. Restore the directory or train again."
            )
        weight.assign(values)


def save_towers(towers: Towers, directory: str) -> None:
    """Writes `towers.json` and `weights/`.

    Args:
        towers: The towers to save.
        directory: The directory to write to.
    """
    config = {"shape": asdict(towers.spec), "settings": asdict(towers.settings)}
    storage.write_json(f"{directory}/towers.json", config)
    save_weights(towers, f"{directory}/weights")


def load_towers(directory: str, for_new_ads: bool = False) -> Towers:
    """Loads saved towers.

    Args:
        directory: A directory that `save_towers` wrote.
        for_new_ads: Whether to omit the tables with a row for each node, which are most of the bytes.
            The result can then encode only ads without an id.

    Returns:
        The towers.

    Raises:
        InputError: If the weight files do not match `towers.json`.
    """
    local_directory = storage.get_local_copy(directory)
    spec, settings = read_config(local_directory)
    if for_new_ads:
        spec = replace(spec, counts=spec.counts | dict.fromkeys(NODE_TYPES, 0))
    with skip_initializers():
        towers = Towers(spec, settings)
    skipped_names = [*_NODE_TABLES, _KEYWORD_ROW_NODES] if for_new_ads else []
    load_weights(towers, f"{local_directory}/weights", skipped_names)
    return towers


def remap_towers(old_directory: str, old_graph: Graph, graph: Graph) -> Towers:
    """Loads trained towers for the vocabulary and the nodes of another graph.

    Args:
        old_directory: A directory that `save_towers` wrote.
        old_graph: The graph that those towers were built for.
        graph: The new graph.

    Returns:
        Towers for `graph`. Terms, tags and nodes that `old_graph` lacks have zero embeddings.
    """
    old_spec, settings = read_config(old_directory)
    towers = create_towers(graph, replace(old_spec, counts=_get_table_sizes(graph)), settings)
    term_table = towers.text.terms.table
    term_table.assign(tf.zeros_like(term_table))
    copy_matching_weights(towers, graph, old_directory, old_graph)
    return towers


def copy_matching_weights(towers: Towers, graph: Graph, old_directory: str, old_graph: Graph) -> None:
    """Copies every saved trainable weight whose name and shape still match.

    The rows of an embedding table are matched by term, tag or node id. Other rows keep their values. So
    do the projections of the text vectors, if the encoder has changed.

    Args:
        towers: The towers to modify.
        graph: The graph that `towers` was built for.
        old_directory: A directory that `save_towers` wrote.
        old_graph: The graph that the saved towers were built for.
    """
    local_directory = storage.get_local_copy(old_directory)
    weights_directory = f"{local_directory}/weights"
    old_spec, _ = read_config(local_directory)
    has_same_encoder = old_spec.encoder_revision == towers.spec.encoder_revision
    has_added_encoder = towers.spec.vector_dimension > old_spec.vector_dimension == 0
    for name, weight in get_named_weights(towers).items():
        if "_projection." in name and not has_same_encoder:
            continue
        path = f"{weights_directory}/{name}.npy"
        if not weight.trainable or not storage.path_exists(path):
            continue
        old_values = storage.map_array(path)
        if has_added_encoder and name.endswith("_fusion.0"):
            # The rows of the added feature come last.
            old_values = np.pad(old_values, [(0, towers.settings.width), (0, 0)])
        row_keys = _read_row_keys(graph, name)
        old_row_keys = _read_row_keys(old_graph, name)
        if name == _KEYWORD_ID_TABLE and row_keys is not None and old_row_keys is not None:
            if towers.spec.keyword_id_rows:
                row_keys = row_keys[towers.id_tables["keyword"].row_nodes.numpy()]
            if old_spec.keyword_id_rows:
                old_row_keys = old_row_keys[
                    storage.map_array(f"{weights_directory}/{_KEYWORD_ROW_NODES}.npy")
                ]
        if row_keys is None or old_row_keys is None:
            if old_values.shape == weight.shape:
                weight.assign(old_values)
        elif old_values.shape[1:] == weight.shape[1:]:
            old_indices = find_indices(row_keys, old_row_keys)
            indices = np.flatnonzero(old_indices != MISSING_INDEX)
            weight.scatter_update(tf.IndexedSlices(tf.constant(old_values[old_indices[indices]]), indices))


def _read_row_keys(graph: Graph, weight_name: str) -> pl.Series | None:
    """Returns what identifies each row of an embedding table, or None for any other weight."""
    if weight_name == _TERM_TABLE:
        return pl.Series(graph.vocabulary.hashes)
    if weight_name == _TAG_TABLE:
        return graph.vocabulary.tags
    if weight_name in _NODE_TABLES:
        return graph.read_ids(_NODE_TABLES[weight_name])
    return None


def _get_table_sizes(graph: Graph) -> dict[str, int]:
    node_counts = {node_type: graph.counts[node_type] for node_type in NODE_TYPES}
    return node_counts | {"term": len(graph.vocabulary.hashes), "tag": len(graph.vocabulary.tags)}


def _find_text_fields(graph: Graph, node_type: str) -> list[str]:
    texts = graph.get_texts(node_type)
    return [field for field in TEXT_FIELDS if field == "title" or len(getattr(texts, field).values)]
