"""Applies the policy to keywords that are listed for their own sake, and not offered to an ad."""

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.policy.eligibility import AdScope, Eligibility, EligibilityPolicy

# A cap limits how many ads get a keyword. It would hide exactly the popular keywords.
_LISTABLE_CODES = (Eligibility.ELIGIBLE, Eligibility.CAP_REACHED)


def filter_listable_keywords(policy: EligibilityPolicy, scope: AdScope, keywords: RaggedArray) -> RaggedArray:
    """Does what `policy.filter_eligible` does, and ignores `max_ads_per_keyword`.

    Args:
        policy: The model's policy.
        scope: The hypothetical ads whose rules apply.
        keywords: One row of keyword nodes for each ad.

    Returns:
        The entries of `keywords` that no other rule refuses.
    """
    return keywords.filter_values(np.isin(policy.check_nodes(scope, keywords), _LISTABLE_CODES))
