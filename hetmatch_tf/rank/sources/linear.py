"""The source `linear`."""

from hetmatch_tf.rank.context import AdProfiles
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.walks import WalkFrontier


class LinearSource(CandidateSource):
    """Proposes the keywords whose linear classifiers score the ad's title and description highest."""

    def is_available(self) -> bool:
        """Returns whether the model has the classifiers."""
        return self.context.linear_model is not None

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        assert self.context.linear_model is not None
        return self.context.linear_model.search_keywords(profiles.document_words, self.context.id_count)
