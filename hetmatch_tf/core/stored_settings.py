"""Reads the settings of a stored model, so that a later change of defaults never changes that model."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

from hetmatch_tf.core.settings import Settings

Group = TypeVar("Group")

# What each setting means for a model that did not store it. Never change an entry. For a new setting, add the
# value that describes the models built before it existed, which is often not its default.
VALUES_WHEN_ABSENT: dict[str, Any] = {
    "columns": "",
    "date_order": "",
    "decimal": "",
    "encoding": "",
    "since": "",
    "until": "",
    "max_damaged_share": 0.05,
    "features": "",
    "warm_holdout": 0.15,
    "cold_holdout": 0.08,
    "holdout_ads": 30000,
    "encoder": "none",
    "seed": 0,
    "neighbours": 20,
    "block_ads": 2000,
    "block_nodes": 16000,
    "max_blocks": 400,
    "width": 128,
    "latent": 32,
    "siamese": 10,
    "convolution": "autoencoder",
    "metapaths": "all",
    "views": "all",
    "residual": True,
    "pooling": "mean",
    "similarity": "cosine",
    "scale": 13.0,
    "ad_ids": False,
    "term_dropout": 0.15,
    "steps": 0,
    "early_stopping": 0,
    "batch_ads": 2000,
    "learning_rate": 0.01,
    "table_rate": 0.03,
    "decay": True,
    "hide": 0.3,
    "cold_share": 0.15,
    "mute_share": 0.3,
    "negatives": 0,
    "refit": 0.5,
    "warm_start": False,
    "exact_below": 5000,
    "index_recall": 0.99,
    "ranker": "mlp",
    "objective": "clicks",
    # Such a model has no `smooth` stage, like a first version. Its successors from `score` may have one.
    "smooth_scores": True,
    "top_k": 100,
    "exclude": "bid",
    "fold_variants": False,
    "rules": "",
    "export_scann": False,
    "force_push": False,
    "keep_versions": 0,
    "manual_promotion": False,
    "min_shards": 1,
}


def restore_settings(stored_values: Mapping[str, Any]) -> Settings:
    """Rebuilds the settings that a model was built with.

    Args:
        stored_values: The settings in a version's manifest. Names that no longer exist are ignored.

    Returns:
        The stored values, completed from `VALUES_WHEN_ABSENT`. `rules` is empty, which selects the model's
        own copy of the rules: the file that it named may have changed.
    """
    stored_values = {**stored_values, "rules": ""}
    group_types = Settings.get_group_types()
    groups = {name: restore_group(group_type, stored_values) for name, group_type in group_types.items()}
    return Settings(**groups)


def restore_group(group_type: type[Group], stored_values: Mapping[str, Any]) -> Group:
    """Rebuilds one group of a model's settings.

    Args:
        group_type: A group of `Settings`, such as `TowerSettings`.
        stored_values: Stored settings by name. Those of other groups are ignored.

    Returns:
        The stored values, completed from `VALUES_WHEN_ABSENT`.
    """
    values = {**VALUES_WHEN_ABSENT, **stored_values}
    definitions = fields(group_type)  # type: ignore[arg-type]
    return group_type(**{definition.name: values[definition.name] for definition in definitions})
