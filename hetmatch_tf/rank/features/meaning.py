"""The feature family `meaning`."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_gap_to_best
from hetmatch_tf.rank.similarity import compute_row_max_and_mean, compute_vector_similarity

_COMPARISONS = ("title", "centroid", "own_mean", "own_best")
_NEAREST_DOCUMENTS = 5
# Limits the rounding error where one keyword has nearly all the weight.
_MIN_REMAINING_WEIGHT = np.float32(0.05)
_EPSILON = np.float32(1e-6)


class MeaningFeatures(FeatureFamily):
    """The text encoder's cosines: of the keyword and its ads with the ad's title and its own keywords."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        gap_names = [f"{name}_gap" for name in _COMPARISONS]
        other_names = ("centroid_product", "cohesion", "likely", "nearest_title", "nearest_titles")
        return [f"meaning/{name}" for name in (*_COMPARISONS, *gap_names, *other_names)]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        if self.context.meaning_index is None:
            return {}
        columns = self._compare_with_own_keywords(candidates)
        columns["likely"] = self._compare_with_likely_keywords(candidates)
        if self.context.lexicon.has_ad_titles:
            columns |= self._compare_with_title(candidates)
        for name in _COMPARISONS:
            if name in columns:
                columns[f"{name}_gap"] = compute_gap_to_best(candidates, columns[name])
        return {f"meaning/{name}": values for name, values in columns.items()}

    def _compare_with_own_keywords(self, candidates: Candidates) -> FeatureColumns:
        vectors = candidates.table.text_vectors
        node_vectors = self.context.node_table.text_vectors
        mean, largest, _ = compute_vector_similarity(
            candidates.profiles.own_keywords, node_vectors, candidates.keywords, vectors, vectors.shape[1]
        )
        return {"own_mean": mean, "own_best": largest}

    def _compare_with_likely_keywords(self, candidates: Candidates) -> np.ndarray:
        """The mean cosine with the towers' best keywords, except the keyword itself."""
        node_vectors = self.context.node_table.text_vectors
        likely = candidates.profiles.likely_keywords
        likely = likely.replace_weights(np.sqrt(likely.weights)).normalize_weights()
        mean_vectors = likely.to_csr_matrix(len(node_vectors)) @ node_vectors
        products = ragged_ops.compute_dot_products(
            mean_vectors, candidates.table.text_vectors, candidates.keywords
        )
        self_weights = candidates.look_up_node_weights(likely, len(node_vectors))
        means = (products - self_weights) / np.maximum(1 - self_weights, _MIN_REMAINING_WEIGHT)
        return means.clip(-1, 1)

    def _compare_with_title(self, candidates: Candidates) -> FeatureColumns:
        table = candidates.table
        keywords = candidates.keywords
        titles = candidates.profiles.ads.text_vectors
        products = ragged_ops.compute_dot_products(titles, table.text_centroids, keywords)
        cohesion = table.text_cohesion[keywords.values]

        documents = candidates.profiles.similar_documents.truncate_rows(_NEAREST_DOCUMENTS)
        nearest_cosines, mean_cosines = compute_row_max_and_mean(documents, documents.weights)
        return {
            "title": ragged_ops.compute_dot_products(titles, table.text_vectors, keywords),
            "centroid": products / np.maximum(cohesion, _EPSILON),
            "centroid_product": products,
            "cohesion": cohesion,
            "nearest_title": candidates.repeat_per_pair(nearest_cosines),
            "nearest_titles": candidates.repeat_per_pair(mean_cosines),
        }
