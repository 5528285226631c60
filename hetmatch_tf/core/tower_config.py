"""The arguments of the towers, and what follows from them alone. Reading them needs no TensorFlow."""

from dataclasses import dataclass

from hetmatch_tf.core import schema, storage
from hetmatch_tf.core.settings import TowerSettings
from hetmatch_tf.core.stored_settings import restore_group


@dataclass(frozen=True)
class TowerSpec:
    """The properties of the towers that depend on the data. The field names are stored in `towers.json`.

    Attributes:
        relations: The edge sets that have data.
        counts: The number of nodes of each type, and the number of `term` and `tag` entries.
        fields: For each node type, the text fields that have data.
        boundaries: The bucket boundaries of each numeric keyword feature that has data.
        neighbours: The maximum number of neighbours that a convolution reads for a node.
        vector_dimension: The length of the text encoder's vectors; 0 without an encoder.
        encoder_revision: The revision of that encoder.
        keyword_id_rows: The number of keywords that have an id embedding; 0 if all have one.
    """

    relations: list[str]
    counts: dict[str, int]
    fields: dict[str, list[str]]
    boundaries: dict[str, list[float]]
    neighbours: int
    vector_dimension: int = 0
    encoder_revision: str = ""
    keyword_id_rows: int = 0


def compute_view_weights(spec: TowerSpec, settings: TowerSettings) -> dict[str, float]:
    """Does what `Towers.get_view_weights` does, from the towers' arguments."""
    weights = schema.get_view_weights(spec.relations)
    views = list(weights) if settings.views == "all" else list(weights)[:1]
    total_weight = sum(weights[view] for view in views)
    return {view: weights[view] / total_weight for view in views}


def compute_search_view_weights(spec: TowerSpec, settings: TowerSettings) -> dict[str, float]:
    """Returns the nonzero results of `compute_view_weights`, in the order of the views of a query."""
    return {view: weight for view, weight in compute_view_weights(spec, settings).items() if weight}


def read_config(directory: str) -> tuple[TowerSpec, TowerSettings]:
    """Reads the architecture of saved towers.

    Args:
        directory: A directory that `save_towers` wrote.

    Returns:
        The spec and the settings. A setting that is not stored has the value of the models built before it
        existed, not its current default.
    """
    config = storage.read_json(f"{directory}/towers.json")
    return TowerSpec(**config["shape"]), restore_group(TowerSettings, config["settings"])
