"""The sources `similar_titles` and `similar_items`: nearest neighbours by title, and then their keywords."""

import numpy as np

from hetmatch_tf.core import ragged_ops
from hetmatch_tf.core.ragged import RaggedArray
from hetmatch_tf.rank.context import AdProfiles, RankingContext
from hetmatch_tf.rank.similarity import compute_text_overlap
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.walks import WalkFrontier

MAX_NEIGHBOURS = 40
# The index has truncated postings, so its scores are approximate. This many are rescored exactly.
SHORTLIST_LENGTH = 2 * MAX_NEIGHBOURS


class SimilarAdsSource(CandidateSource):
    """Proposes the keywords of the ads whose titles are most similar to this ad's."""

    def is_available(self) -> bool:
        """Returns whether the ads have titles."""
        return self.context.lexicon.has_ad_titles

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        shortlist = _search_shortlist(self.context, profiles, "ads")
        is_other_ad = shortlist.values != np.repeat(profiles.ads.nodes, shortlist.lengths)
        neighbours = _select_neighbours(self.context, profiles, shortlist.filter_values(is_other_ad), "ad")
        return neighbours.follow_edges(self.context.graph.get_edges("ad_link"), self.context.id_count)


class SimilarItemsSource(CandidateSource):
    """Proposes the clicked keywords of the items whose titles are most similar to the ad's."""

    def is_available(self) -> bool:
        """Returns whether the ads have titles and the logs have item clicks."""
        return self.context.lexicon.has_ad_titles and "item_click" in self.context.graph.relations

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        shortlist = _search_shortlist(self.context, profiles, "items")
        neighbours = _select_neighbours(self.context, profiles, shortlist, "item")
        return neighbours.follow_edges(self.context.graph.get_edges("item_click"), self.context.id_count)


def _search_shortlist(context: RankingContext, profiles: AdProfiles, index_name: str) -> RaggedArray:
    matches = context.lexicon.search_index(index_name, profiles.title_posting_rows, context.id_count)
    return ragged_ops.select_top_k(matches.rows, SHORTLIST_LENGTH)


def _select_neighbours(
    context: RankingContext, profiles: AdProfiles, shortlist: RaggedArray, node_type: str
) -> WalkFrontier:
    """The most similar nodes of the shortlist, weighted by the squared cosine of the titles."""
    titles = context.lexicon.words[node_type]
    cosines, _ = compute_text_overlap(profiles.title_words, shortlist, titles, context.id_count)
    neighbours = ragged_ops.select_top_k(shortlist.replace_weights(cosines**2), MAX_NEIGHBOURS)
    return WalkFrontier.from_nodes(neighbours)
