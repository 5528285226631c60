"""The feature family `towers`."""

import numpy as np

from hetmatch_tf.core import ragged_ops, schema
from hetmatch_tf.rank.candidates import Candidates
from hetmatch_tf.rank.features.base import FeatureColumns, FeatureFamily
from hetmatch_tf.rank.features.normalization import compute_gap_to_best


class TowerFeatures(FeatureFamily):
    """The towers' score, the keyword's bias, and how far each view's score is from the merged one."""

    @classmethod
    def list_feature_names(cls) -> list[str]:
        """See `FeatureFamily.list_feature_names`."""
        names = ["score", "gap", "log_share", "bias", *schema.METAPATHS["views"]]
        return [f"towers/{name}" for name in names]

    def compute_features(self, candidates: Candidates) -> FeatureColumns:
        """See `FeatureFamily.compute_features`."""
        matcher = self.context.matcher
        keywords = candidates.keywords
        vectors = candidates.table.vectors
        view_queries = candidates.profiles.ads.queries

        merged_queries = matcher.merge_queries(view_queries)
        scores = ragged_ops.compute_dot_products(merged_queries, vectors, keywords)
        gaps = compute_gap_to_best(candidates, scores)
        # `log_share` is the log-softmax of the scores over the keywords that are new to the ad.
        softmax_totals = keywords.replace_weights(np.exp(gaps) * ~candidates.is_own).sum_weights()
        log_totals = np.log(np.maximum(softmax_totals, 1))
        columns = {
            "towers/score": scores,
            "towers/gap": gaps,
            "towers/log_share": gaps - candidates.repeat_per_pair(log_totals),
            "towers/bias": vectors[keywords.values, -1],
        }
        if len(matcher.views) > 1:
            for index, view in enumerate(matcher.views):
                view_scores = ragged_ops.compute_dot_products(view_queries[:, index], vectors, keywords)
                columns[f"towers/{view}"] = view_scores - scores
        return columns
