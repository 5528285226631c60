"""`EligibilityPolicy.get_excluded_keywords` in TensorFlow ops."""

import numpy as np

from hetmatch_tf.core.indexing import MISSING_INDEX
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.core.ragged_files import compute_rows
from hetmatch_tf.core.tensorflow_imports import tf
from hetmatch_tf.export.tables import Entries, RaggedTable
from hetmatch_tf.policy.eligibility import EligibilityPolicy


class ExclusionTable(tf.Module):
    """A copy of the policy's exclusions, for the SavedModel. It makes no decision of its own.

    It has a row for each ad node, followed by a row for each future ad: an id that only `negatives` or
    `feedback` names. Rules are expanded to keywords on each request, because many ads may share a broad rule.
    """

    def __init__(self, policy: EligibilityPolicy, exclude: str, future_ad_ids: list[str]) -> None:
        """Copies the policy's tables into variables.

        Args:
            policy: The graph's policy.
            exclude: Which of an ad's own keywords to exclude: "bid", "seen" or "none".
            future_ad_ids: The ids of the rows after the ad nodes.
        """
        super().__init__()
        history = policy.get_excluded_history(exclude)
        known_ads = policy.create_scope(np.arange(len(history)))
        future_ads = policy.create_new_ad_scope(future_ad_ids)
        rejection_rows = np.concatenate([known_ads.rejection_rows, future_ads.rejection_rows])

        def get_history_and_rejections(rows: np.ndarray) -> RaggedArray:
            ad_nodes = np.where(rows < len(history), rows, MISSING_INDEX)
            return policy.rejections.append_keywords(rejection_rows[rows], history.take_rows(ad_nodes))

        self._history_by_ad = RaggedTable(compute_rows(get_history_and_rejections, len(rejection_rows)))
        self._rules_by_ad = RaggedTable(
            RaggedArray.concat_rows([known_ads.negative_rules, future_ads.negative_rules])
        )
        self._keywords_by_rule = RaggedTable(policy.negatives.keywords_by_rule)

    def get_excluded_keywords(self, ad_rows: tf.Tensor) -> Entries:
        """Lists the keywords that a search must skip.

        Args:
            ad_rows: [ads] row indices; -1 for an ad without a row.

        Returns:
            Keyword nodes, with a row for each ad. A node may occur twice.
        """
        blocked = self._rules_by_ad.take_entries(ad_rows).expand_values(self._keywords_by_rule.take_entries)
        return Entries.concatenate_parts([self._history_by_ad.take_entries(ad_rows), blocked])
