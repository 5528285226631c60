"""The source `term_match`."""

import numpy as np

from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.context import AdProfiles
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.sources.shared_words import measure_shared_words
from hetmatch_tf.rank.walks import WalkFrontier


class TermMatchSource(CandidateSource):
    """Proposes the keywords that share words with the ad's title."""

    def is_available(self) -> bool:
        """Returns whether the ads have titles."""
        return self.context.lexicon.has_ad_titles

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        lexicon = self.context.lexicon
        return lexicon.search_index("keywords", profiles.title_posting_rows, self.context.id_count)

    def measure_new_keywords(
        self, profiles: AdProfiles, keywords: RaggedArray, table: KeywordTable
    ) -> np.ndarray | None:
        """See `CandidateSource.measure_new_keywords`."""
        return measure_shared_words(
            self.context, profiles.title_posting_rows, profiles.ads.categories, keywords, table
        )
