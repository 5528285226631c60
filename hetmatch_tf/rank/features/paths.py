"""The feature family `paths` (SLPM section 3.1.1)."""

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_ratio_to_best
from hetmatch_tf.rank.sources import list_source_names
from hetmatch_tf.rank.walks import PATH_COUNT, PROBABILITY, PROXIMITY, SUPPORT

_SUFFIXES = ("count", "walk", "relative", "near", "support")
# Most probabilities are so small that log(1 + x) would otherwise be linear.
_PROBABILITY_SCALE = 1000


class PathFeatures(FeatureFamily):
    """How strongly each source, walks included, connects the ad with the keyword."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        return [f"paths/{source}_{suffix}" for source in list_source_names() for suffix in _SUFFIXES]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        keywords = candidates.keywords
        keyword_degrees = np.exp(candidates.table.get_statistic("ads", keywords.values))
        columns = {}
        for source, measures in candidates.source_measures.items():
            path_counts = measures[PATH_COUNT]
            probabilities = measures[PROBABILITY]
            # A count is normalized by the paths that leave the ad and by those that enter the keyword.
            ad_path_counts = RaggedArray(keywords.starts, keywords.values, path_counts).sum_weights()
            ad_degrees = candidates.repeat_per_pair(ad_path_counts + 1)
            normalized_counts = path_counts / np.sqrt(ad_degrees * keyword_degrees)
            columns[f"paths/{source}_count"] = np.sqrt(normalized_counts)
            columns[f"paths/{source}_walk"] = np.log(1 + _PROBABILITY_SCALE * probabilities)
            columns[f"paths/{source}_relative"] = np.sqrt(compute_ratio_to_best(candidates, probabilities))
            columns[f"paths/{source}_near"] = np.sqrt(measures[PROXIMITY])
            columns[f"paths/{source}_support"] = np.log(1 + measures[SUPPORT])
        return columns
