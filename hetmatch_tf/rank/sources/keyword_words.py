"""The source `keyword_words`."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.context import AdProfiles
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.sources.shared_words import measure_shared_words
from hetmatch_tf.rank.walks import WalkFrontier

MAX_QUERY_WORDS = 12


class KeywordWordsSource(CandidateSource):
    """Proposes the keywords that share words with the ad's own keywords."""

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        return self.context.lexicon.search_index(
            "keywords", self._build_query(profiles), self.context.id_count
        )

    def measure_new_keywords(
        self, profiles: AdProfiles, keywords: RaggedArray, table: KeywordTable
    ) -> np.ndarray | None:
        """See `CandidateSource.measure_new_keywords`."""
        return measure_shared_words(
            self.context, self._build_query(profiles), profiles.ads.categories, keywords, table
        )

    def _build_query(self, profiles: AdProfiles) -> RaggedArray:
        words = ragged_ops.select_top_k(profiles.own_words, MAX_QUERY_WORDS)
        return self.context.lexicon.find_posting_rows(words, profiles.ads.categories)
