"""The interface of a candidate source."""

from abc import ABC, abstractmethod

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.context import AdProfiles, RankingContext
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.new_keywords import TextProposals
from hetmatch_tf.rank.walks import WalkFrontier


class CandidateSource(ABC):
    """Proposes keywords for ads. One instance serves all threads, so it must not change after `__init__`.

    A source need not filter what it proposes. `CandidateGenerator` takes the keywords with the largest
    weights, and applies the exclusions, the category and the eligibility policy.

    Attributes:
        context: The data of the graph variant.
    """

    def __init__(self, context: RankingContext) -> None:
        """Creates the source of the graph variant in `context`."""
        self.context = context

    def is_available(self) -> bool:
        """Returns whether these logs have the data that the source needs. If not, its features are zero."""
        return True

    @abstractmethod
    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier | TextProposals:
        """Proposes keywords for a batch. An ad's proposals must not depend on the other ads in the batch.

        Args:
            profiles: The ads.

        Returns:
            For each ad, either keyword nodes (see `WalkFrontier.from_nodes`) or a mapping from keyword text
            to weight. Weights are positive, and larger is better.
        """

    def measure_new_keywords(
        self, profiles: AdProfiles, keywords: RaggedArray, table: KeywordTable
    ) -> np.ndarray | None:
        """Computes what the source would report for requested texts, if they were nodes without edges.

        Args:
            profiles: The ads.
            keywords: One row for each ad, of row indices of `table`.
            table: The keywords of the batch.

        Returns:
            [MEASURE_COUNT, pairs] `WalkFrontier.measures`. None, the default, if it needs edges to reach one.
        """
        return None
