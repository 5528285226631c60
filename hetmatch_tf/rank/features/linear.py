"""The feature family `linear`."""

import numpy as np

from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_gap_to_best, compute_ratio_to_best
from hetmatch_tf.rank.similarity import compute_text_overlap


class LinearFeatures(FeatureFamily):
    """The keyword's linear classifier, and its own words, applied to the ad's title and description."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        names = ("score", "gap", "relative", "words_cosine", "words_coverage", "description_length")
        return [f"linear/{name}" for name in names]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        if self.context.linear_model is None:
            return {}
        table = candidates.table
        profiles = candidates.profiles
        id_count = self.context.id_count
        scores, _ = compute_text_overlap(
            profiles.document_words, candidates.keywords, table.linear_weights, id_count
        )
        cosines, coverage = compute_text_overlap(
            profiles.document_words, candidates.keywords, table.words, id_count
        )
        description_lengths = np.log1p(profiles.ads.description_words.lengths, dtype=np.float32)
        return {
            "linear/score": scores,
            "linear/gap": compute_gap_to_best(candidates, scores),
            "linear/relative": np.sqrt(compute_ratio_to_best(candidates, np.maximum(scores, 0))),
            "linear/words_cosine": cosines,
            "linear/words_coverage": coverage,
            "linear/description_length": candidates.repeat_per_pair(description_lengths),
        }
