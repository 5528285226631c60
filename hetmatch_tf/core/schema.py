"""The graph schema and the metapaths of `schemas/`, resolved against the relations that the logs have."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from hetmatch_tf.core.schema_files import SCHEMA_DIRECTORY, read_definitions

METAPATHS = read_definitions("metapaths.toml")
NODE_TYPES = ("ad", "item", "keyword")
# The relations of a stored graph, and the node type that each leads to. The graph schema lists only those
# that the towers read.
RELATION_TARGETS = {
    "ad_advertiser": "advertiser",
    "ad_bid": "keyword",
    "ad_click": "keyword",
    "ad_co_click": "item",
    "ad_conversion": "keyword",
    "ad_item": "item",
    "ad_link": "keyword",
    "ad_undated_click": "keyword",
    "advertiser_bid": "keyword",
    "item_click": "keyword",
    "item_co_click": "ad",
    "keyword_advertiser": "advertiser",
    "keyword_auction": "keyword",
    "keyword_bid": "ad",
    "keyword_click": "ad",
    "keyword_co_click": "keyword",
    "keyword_item": "item",
    "keyword_link": "ad",
    "keyword_session": "keyword",
}

# The relations to follow, in order.
Metapath = tuple[str, ...]


@functools.cache
def load_graph_schema() -> Any:
    """Returns the TF-GNN `GraphSchema` of a training block. This imports TensorFlow."""
    from hetmatch_tf.core.tensorflow_imports import tfgnn

    return tfgnn.parse_schema((SCHEMA_DIRECTORY / "graph_schema.pbtxt").read_text(encoding="utf-8"))


@functools.cache
def load_graph_spec() -> Any:
    """Returns the `GraphTensorSpec` of a training block. This imports TensorFlow."""
    from hetmatch_tf.core.tensorflow_imports import tfgnn

    return tfgnn.create_graph_spec_from_schema_pb(load_graph_schema())


def get_endpoint_types(edge_set: str) -> tuple[str, str]:
    """Looks up the node types that an edge set connects.

    Args:
        edge_set: The name of an edge set of the graph schema.

    Returns:
        The source type and the target type.

    Raises:
        KeyError: The schema has no such edge set.
    """
    # Indexing the protocol buffer's map would add a missing key to the cached schema.
    definition = load_graph_schema().edge_sets.get(edge_set)
    if definition is None:
        raise KeyError(f"The graph schema has no edge set {edge_set!r}.")
    return definition.source, definition.target


def resolve_metapath(path: Sequence[str], relations: Collection[str]) -> Metapath | None:
    """Replaces each missing relation of a path with its fallback from `[fallbacks]`.

    Args:
        path: The relations of a metapath.
        relations: The relations that the graph has.

    Returns:
        The path over available relations, or None if a step has neither data nor a fallback.
    """
    fallbacks = METAPATHS["fallbacks"]
    resolved = []
    for relation in path:
        while relation not in relations:
            if relation not in fallbacks:
                return None
            relation = fallbacks[relation]
        resolved.append(relation)
    return tuple(resolved)


def get_tower_metapaths(relations: Collection[str], group: str = "all") -> list[Metapath]:
    """Lists the metapaths that the towers can use.

    Args:
        relations: The relations that the graph has.
        group: A group of `[towers]`, or "all".

    Returns:
        The distinct resolved paths, in the order of the file.
    """
    metapaths = []
    for group_name, paths in METAPATHS["towers"].items():
        if group not in (group_name, "all"):
            continue
        for path in paths:
            resolved = resolve_metapath(path, relations)
            if resolved and resolved not in metapaths:
                metapaths.append(resolved)
    return metapaths


def get_siamese_relations(relations: Collection[str]) -> dict[str, str]:
    """Finds the relation that gives each tower its Siamese neighbours.

    Args:
        relations: The relations that the graph has.

    Returns:
        The resolved relation, by node type.
    """
    paths = {node: resolve_metapath([relation], relations) for node, relation in METAPATHS["siamese"].items()}
    return {node: path[0] for node, path in paths.items() if path}


def get_view_weights(relations: Collection[str]) -> dict[str, float]:
    """Lists the views that have labels.

    Args:
        relations: The relations that the graph has.

    Returns:
        Each view's weight in the merged list, not normalized. The weight is 0 for a view whose labels no ad
        reaches, such as the item view without `item_id` in `ads`: it is trained, but not searched.
    """
    weights = {}
    for name, view in METAPATHS["views"].items():
        label_path = view["labels"]
        if label_path[-1] in relations:
            is_reachable = all(relation in relations for relation in label_path)
            weights[name] = view["share"] if is_reachable else 0.0
    return weights
