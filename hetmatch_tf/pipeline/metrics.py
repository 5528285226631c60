"""Collects the content of `metrics.json` from the files that the stages wrote."""

from typing import Any

from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.tables import TABLES
from hetmatch_tf.pipeline import service
from hetmatch_tf.pipeline.stages import Stages
from hetmatch_tf.registry import versions

_AD_FEATURES = ("title", "description", "category", "brand", "properties", "shop")
_INPUT_STATISTICS = ("rows", "damaged_rows", "counts", "edges", "days")
_UNTRAINED_NOTE = "Too few pairs to train the towers: they match by shared terms and neighbours only."


def read_graph_statistics(graph_directory: str) -> dict[str, Any]:
    """Reads the summary that the `graph` stage wrote.

    Args:
        graph_directory: The stage's directory.

    Returns:
        The content of its `facts.json`.
    """
    return storage.read_json(f"{graph_directory}/facts.json")


def list_disabled_components(graph_statistics: dict[str, Any]) -> list[str]:
    """Lists the tables, metapaths, views, walks and ad features for which the logs have no data.

    Args:
        graph_statistics: The result of `read_graph_statistics`.

    Returns:
        One line for each type of component of which any is disabled.
    """
    relations = graph_statistics["relations"]
    columns_by_table = graph_statistics["columns"]
    tower_metapaths = [metapath for group in schema.METAPATHS["towers"].values() for metapath in group]
    walks = schema.METAPATHS["walks"]
    view_weights = schema.get_view_weights(relations)

    def is_disabled(metapath: list[str]) -> bool:
        return not schema.resolve_metapath(metapath, relations)

    disabled_names = {
        "tables absent": [
            name for name, table in TABLES.items() if name not in columns_by_table and not table.auxiliary
        ],
        "metapaths off": [" > ".join(metapath) for metapath in tower_metapaths if is_disabled(metapath)],
        "views off": [view for view in schema.METAPATHS["views"] if view not in view_weights],
        "ranker's walks off": [name for name, metapath in walks.items() if is_disabled(metapath)],
        "ad features off": [name for name in _AD_FEATURES if name not in columns_by_table.get("ads", ())],
    }
    return [f"{label}: {', '.join(names)}" for label, names in disabled_names.items() if names]


def list_graph_notes(graph_statistics: dict[str, Any], graph_directory: str) -> list[str]:
    """Lists what the user should know about the logs.

    Args:
        graph_statistics: The result of `read_graph_statistics`.
        graph_directory: The directory of the `graph` stage.

    Returns:
        The stage's notes, and the location of the damaged rows if there are any.
    """
    notes = list(graph_statistics["notes"])
    if row_count := graph_statistics["damaged_rows"]:
        notes.append(
            f"{row_count:,} damaged rows were left out; {graph_directory}/damaged_rows.parquet has them."
        )
    return notes


def collect_metrics(stages: Stages, verdict: dict[str, Any]) -> dict[str, Any]:
    """Summarizes a run.

    Args:
        stages: Stages that have run at least as far as `evaluate`.
        verdict: The result of `decide_verdict`.

    Returns:
        The content of `metrics.json`.
    """
    graph_directory = stages.get_path("graph")
    graph_statistics = read_graph_statistics(graph_directory)
    training = storage.read_json(stages.get_path("train/training.json"))
    ranking = storage.read_json(stages.get_path("rank/ranking.json")) if stages.has_ranker else None

    notes = [] if training["steps"] else [_UNTRAINED_NOTE]
    notes += verdict["input_notes"]
    notes += list_graph_notes(graph_statistics, graph_directory)
    if ranking:
        notes += ranking["notes"]

    output_path = stages.output_directory.path
    serving_version = versions.get_serving_version(output_path)
    serving_number = serving_version.number if serving_version else None
    evaluation = stages.manifests["evaluate"]
    is_model_serving = serving_version is not None and serving_version.has_stage(evaluation)
    pending_numbers = [
        version.number
        for version in versions.list_pending_versions(output_path)
        if version.has_stage(evaluation)
    ]
    return {
        "version": serving_number if is_model_serving else None,
        "in_service": serving_number,
        "suggestions_version": service.find_last_scored_version(output_path),
        "pending_version": max(pending_numbers, default=None),
        "blessed": verdict["blessed"],
        "weak": verdict["weak"],
        "verdict": verdict["notes"],
        "versus_serving": verdict["versus_serving"],
        "input_changes": verdict["input_changes"],
        "notes": notes,
        "switched_off": list_disabled_components(graph_statistics),
        "validation": storage.read_json(stages.get_path("evaluate/validation.json")),
        "index": _summarize_index(stages.get_path("embed")),
        "ranking": ranking,
        "training": training,
        "input": {name: graph_statistics[name] for name in _INPUT_STATISTICS},
        "seconds": {name: manifest.seconds for name, manifest in stages.manifests.items()},
        "settings": stages.settings.to_flat_dict(),
    }


def _summarize_index(embed_directory: str) -> dict[str, Any]:
    tuning_by_category = storage.read_json(f"{embed_directory}/full/scann.json")
    return {
        "scann_categories": len(tuning_by_category),
        "scann_recall": min((tuning["recall"] for tuning in tuning_by_category.values()), default=None),
        "scann": tuning_by_category,
    }
