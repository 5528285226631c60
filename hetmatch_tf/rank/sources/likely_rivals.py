"""The source `likely_rivals`."""

from hetmatch_tf.rank.context import AdProfiles
from hetmatch_tf.rank.sources.base import CandidateSource
from hetmatch_tf.rank.walks import WalkFrontier, extend_walk


class LikelyRivalsSource(CandidateSource):
    """Proposes the keywords of the ads that have the towers' best keywords for this ad.

    This is the walk `rivals`, with the towers' keywords in place of the own keywords that a new ad lacks.
    """

    def propose_keywords(self, profiles: AdProfiles) -> WalkFrontier:
        """See `CandidateSource.propose_keywords`."""
        graph = self.context.graph
        hops = [(graph.get_edges("keyword_link"), True), (graph.get_edges("ad_link"), False)]
        frontier = WalkFrontier.from_nodes(profiles.likely_keywords)
        return extend_walk(frontier, profiles.ads.nodes, hops, self.context.id_count)
