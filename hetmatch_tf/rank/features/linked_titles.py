"""The feature family `linked_titles`."""

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_ratio_to_best
from hetmatch_tf.rank.similarity import compute_row_max_and_mean, compute_text_overlap

MAX_ADS_PER_KEYWORD = 6
_EPSILON = np.float32(1e-6)


class LinkedTitleFeatures(FeatureFamily):
    """How similar the ad's title is to the titles of the ads that already have the keyword."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        return [
            "terms/centroid_cosine",
            "terms/centroid_relative",
            "terms/centroid_coverage",
            "terms/centroid_cohesion",
            "terms/centroid_literalness",
            "terms/holders_best",
            "terms/holders_mean",
        ]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        if not self.context.lexicon.has_ad_titles:
            return {}
        return self._compare_with_centroids(candidates) | self._compare_with_ads(candidates)

    def _compare_with_centroids(self, candidates: Candidates) -> FeatureColumns:
        table = candidates.table
        keywords = candidates.keywords
        products, coverage = compute_text_overlap(
            candidates.profiles.title_words, keywords, table.centroids, self.context.id_count
        )
        cohesion = table.cohesion[keywords.values]
        cosines = products / np.maximum(cohesion, _EPSILON)
        return {
            "terms/centroid_cosine": cosines,
            "terms/centroid_relative": compute_ratio_to_best(candidates, cosines),
            "terms/centroid_coverage": coverage / np.maximum(cohesion**2, _EPSILON),
            "terms/centroid_cohesion": cohesion,
            "terms/centroid_literalness": table.literalness[keywords.values],
        }

    def _compare_with_ads(self, candidates: Candidates) -> FeatureColumns:
        context = self.context
        nodes = candidates.nodes
        ads_by_pair = context.graph.get_edges("keyword_link").take_rows(nodes.values, MAX_ADS_PER_KEYWORD)
        # The same values, with one row for each ad of the batch.
        ads_by_row = RaggedArray(ads_by_pair.starts[nodes.starts], ads_by_pair.values, ads_by_pair.weights)
        cosines, _ = compute_text_overlap(
            candidates.profiles.title_words, ads_by_row, context.lexicon.words["ad"], context.id_count
        )
        max_cosines, mean_cosines = compute_row_max_and_mean(ads_by_pair, cosines)
        return {"terms/holders_best": max_cosines, "terms/holders_mean": mean_cosines}
