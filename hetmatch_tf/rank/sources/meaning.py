"""The sources `similar_meanings` and `meaning_match`, which compare the text encoder's vectors."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.context import AdProfiles
from hetmatch_tf.rank.keyword_table import KeywordTable
from hetmatch_tf.rank.meaning import reduce_vectors
from hetmatch_tf.rank.similarity import compute_row_max_and_mean
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.walks import WalkFrontier

MATCHED_KEYWORDS = 40
# A difference in cosine of this size changes a neighbour's vote by a factor of e.
_TEMPERATURE = 0.12


class _MeaningSource(CandidateSource):
    def is_available(self) -> bool:
        """Returns whether the model has a text encoder and the ads have titles."""
        return self.context.meaning_index is not None and self.context.lexicon.has_ad_titles


class SimilarMeaningsSource(_MeaningSource):
    """Proposes the keywords of the ads and items whose titles mean the same as this ad's."""

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        assert self.context.meaning_index is not None
        documents = profiles.similar_documents
        votes = documents.replace_weights(np.exp(documents.weights / _TEMPERATURE)).normalize_weights()
        document_keywords = self.context.meaning_index.document_keywords
        return WalkFrontier.from_nodes(votes).follow_edges(document_keywords, self.context.id_count)


class MeaningMatchSource(_MeaningSource):
    """Proposes the keywords that mean the same as the ad's title, whether or not they have clicks."""

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        assert self.context.meaning_index is not None
        ads = profiles.ads
        keywords = self.context.meaning_index.search_keywords(
            ads.text_vectors, ads.categories, MATCHED_KEYWORDS
        )
        return WalkFrontier.from_nodes(keywords.filter_values(keywords.weights > 0))

    def measure_new_keywords(
        self, profiles: AdProfiles, keywords: RaggedArray, table: KeywordTable
    ) -> np.ndarray | None:
        """See `CandidateSource.measure_new_keywords`."""
        text_vectors = self.context.graph.text_vectors
        assert text_vectors is not None
        titles = reduce_vectors(text_vectors, profiles.ads.text_vectors)
        cosines = ragged_ops.compute_dot_products(
            titles, reduce_vectors(text_vectors, table.text_vectors), keywords
        )
        # A search returns a keyword only if it is as near as the farthest of a full result.
        matches = self.propose_keywords(profiles).rows
        negated_minimums, _ = compute_row_max_and_mean(matches, -matches.weights)
        thresholds = np.where(matches.lengths < MATCHED_KEYWORDS, 0, -negated_minimums)
        is_matched = cosines > thresholds[keywords.row_indices]
        return WalkFrontier.from_nodes(keywords.replace_weights(cosines)).measures.T * is_matched
