"""Lists the towers' layers, so that any worker can compute any layer for any chunk of nodes."""

from collections.abc import Sequence
from typing import NamedTuple

from hetmatch_tf.model.towers import Hop, Towers, Update


class PlannedLayer(NamedTuple):
    """One layer, applied to all nodes of one type.

    Attributes:
        node_type: "ad", "item" or "keyword".
        depth: 0 for a layer that reads only features. Any other reads only layers of a lower depth.
        update: The function of a graph layer. None fuses the nodes' features.
        input_layer: The index of the layer with the states that `update` receives.
        hops: The neighbours that `update` reads. Their `neighbour_states` are indices of layers.
    """

    node_type: str
    depth: int = 0
    update: Update | None = None
    input_layer: int = 0
    hops: Sequence[Hop] = ()


class LayerPlan:
    """A `StateReader` that records the layers, and represents states by their layer's index.

    The same architecture gives the same indices in every process.

    Args:
        towers: The towers to record.

    Attributes:
        layers: The layers, each after its inputs.
        output_layers: For "ad" and "keyword", the index of the last layer.
    """

    def __init__(self, towers: Towers) -> None:
        self.layers: list[PlannedLayer] = []
        self._fusion_layers: dict[str, int] = {}
        self.output_layers: dict[str, int] = towers.compute_states(self)

    def fuse_features(self, node_type: str) -> int:
        """See `StateReader.fuse_features`."""
        if node_type not in self._fusion_layers:
            self._fusion_layers[node_type] = self._add_layer(PlannedLayer(node_type))
        return self._fusion_layers[node_type]

    def update_states(self, node_type: str, update: Update, states: int, hops: Sequence[Hop]) -> int:
        """See `StateReader.update_states`."""
        input_layers = [states, *(hop.neighbour_states for hop in hops)]
        depth = 1 + max(self.layers[index].depth for index in input_layers)
        return self._add_layer(PlannedLayer(node_type, depth, update, states, hops))

    def _add_layer(self, layer: PlannedLayer) -> int:
        self.layers.append(layer)
        return len(self.layers) - 1
