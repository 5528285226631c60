"""The feature family `embeddings` (SLPM sections 3.1.2 and 3.1.3)."""

import numpy as np

from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_gap_to_best
from hetmatch_tf.rank.similarity import compute_vector_similarity

_FIELDS = ("semantic", "network")
_SUFFIXES = ("mean", "best", "second", "gap")


class EmbeddingFeatures(FeatureFamily):
    """How close the keyword is to the ad's own keywords, by the towers' and by the network embeddings."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        return [f"{field}/{suffix}" for field in _FIELDS for suffix in _SUFFIXES]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        node_table = self.context.node_table
        table = candidates.table
        own_keywords = candidates.profiles.own_keywords
        # The last column of a key is its bias.
        semantic_dimension = table.vectors.shape[1] - 1
        semantic = compute_vector_similarity(
            own_keywords, node_table.vectors, candidates.keywords, table.vectors, semantic_dimension
        )
        network_dimension = table.network_vectors.shape[1]
        network = compute_vector_similarity(
            own_keywords,
            node_table.network_vectors,
            candidates.keywords,
            table.network_vectors,
            network_dimension,
        )
        semantic_columns = _build_columns(candidates, "semantic", semantic)
        return semantic_columns | _build_columns(candidates, "network", network)


def _build_columns(candidates: Candidates, field: str, similarity: np.ndarray) -> FeatureColumns:
    mean, largest, second_largest = similarity
    return {
        f"{field}/mean": mean,
        f"{field}/best": largest,
        f"{field}/second": second_largest,
        f"{field}/gap": compute_gap_to_best(candidates, mean),
    }
