"""The source `title_words`."""

from hetmatch_tf.rank.context import AdProfiles
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.walks import WalkFrontier


class TitleWordsSource(CandidateSource):
    """Proposes, for each word of the ad's title, the usual keywords of the ads with that word."""

    def is_available(self) -> bool:
        """Returns whether the ads have titles."""
        return self.context.lexicon.has_ad_titles

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        lexicon = self.context.lexicon
        return lexicon.search_index("clicked", profiles.title_posting_rows, self.context.id_count)
